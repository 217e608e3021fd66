"""Adversarial training for your own loop."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rhobust.errors import InputError
from rhobust.losses import Formula, Loss
from rhobust.threat import Region, Threat
from rhobust.threat.steps import Neighbourhood
from rhobust.torch.attack import training_attack
from rhobust.torch.bounds import Bounds
from rhobust.torch.chain import Chain, UnknownLayerError
from rhobust.torch.scores import Scorer, class_labels, combined, placement, probing, rival_margins, unwrapped

#: What the default leads to. It levels off for hopeless rows, yet still has a gradient for all others.
TARGET = Formula("(1 - sigmoid(t - shift)**q)/q", shift=1, q=0.7)
TUNE = dict(a=0.35, b=0.7, share=1.0, soft=True, ramp=0.15)


class AdversarialLoss(nn.Module):
    """A margin loss on each row's worst case: ``criterion(model, x, y, progress=step / steps).backward()``.

    The model may be any module with one output (above 0 is class 1) or one per class, also under autocast or
    inside ``DistributedDataParallel``. ``y`` holds class indices. The model's modes, and the global random
    state, are left as they were.

    Args:
        threat: any continuous threat, resolved. Its ``attackers`` are class indices.
        loss: None leads from cross-entropy to ``TARGET``, a calibrated loss, as ``progress`` goes from 0
            to 1. Otherwise a non-increasing loss, or any function of a tensor of margins, used alone.
            ``losses.Logistic()`` is cross-entropy training, in bits.
        inner: the worst case comes from an "attack", or from "interval" bounds, which train for certificates.
        steps: of the attack.
        reduction: "mean", "sum" or "none".
        warmup: whether a given loss, too, starts from cross-entropy and a growing radius.
    """

    def __init__(
        self,
        threat: Threat,
        loss: Loss | Callable[[Tensor], Tensor] | None = None,
        inner: str = "attack",
        steps: int = 5,
        reduction: str = "mean",
        warmup: bool = False,
    ) -> None:
        super().__init__()
        _check(threat, steps)
        if inner not in ("attack", "interval") or reduction not in ("mean", "sum", "none"):
            raise InputError(
                f"inner is 'attack' or 'interval', and reduction 'mean', 'sum' or 'none'; not {inner!r} and {reduction!r}."
            )
        if isinstance(loss, Loss):
            loss.check()
            if not loss.outline.non_increasing:
                raise InputError(
                    f"The least margin is the worst case only for a loss that never rises, and {loss!r} does."
                )
        elif not (loss is None or callable(loss)):
            raise InputError(f"loss must be one of rhobust.losses or a function of the margin, not {loss!r}.")
        self.threat, self.loss, self.inner, self.steps = threat, loss, inner, steps
        self.reduction, self.warmup = reduction, warmup or loss is None
        self._calls = 0
        self._regions: dict[tuple, Region] = {}
        self._chains: dict[tuple, Chain] = {}

    def forward(self, model: nn.Module, x: Tensor, y: Tensor, progress: float | None = None) -> Tensor:
        """The loss on a batch. ``progress`` is the share of training that is done."""
        if progress is not None and not 0 <= progress <= 1 + 1e-6:
            raise InputError(f"progress must be between 0 and 1, such as step / total_steps, not {progress}.")
        shape, inner, ramp = tuple(x.shape[1:]), unwrapped(model), TUNE["ramp"]
        if shape not in self._regions:
            self._regions[shape] = self.threat.region(shape or 1)
        share = min(1.0, float(progress) / ramp) if self.warmup and progress is not None else 1.0
        self._calls += 1
        batch = _Batch(inner, x, y, self.threat, self._regions[shape], share)
        if self.inner == "attack":
            margins = rival_margins(
                Scorer(model, shape)(batch.attacked(self.steps, self._calls)), batch.labels
            )
        else:
            margins = self._bounded(model, inner, batch, shape)
        values = self._values(margins, progress)
        return (
            values.mean() if self.reduction == "mean" else values.sum() if self.reduction == "sum" else values
        )

    def _bounded(self, model: nn.Module, inner: nn.Module, batch: "_Batch", shape: tuple[int, ...]) -> Tensor:
        around = batch.around
        if (inner, shape) not in self._chains:
            try:
                self._chains = {(inner, shape): Chain(inner, around.x.reshape(-1, *shape).to(batch.dtype))}
            except UnknownLayerError as error:
                raise InputError(f"Interval bounds do not know {error}. Use inner='attack'.") from None
        # Through the model itself, so that batch norm's statistics and DistributedDataParallel keep up.
        clean = rival_margins(Scorer(model, shape)(around.x.to(batch.dtype)), batch.labels)
        with torch.autocast(around.x.device.type, enabled=False):
            bounds = Bounds(self._chains[inner, shape].layers(around.x.dtype), around, shape).propagate()
            return bounds.margins(batch.labels, clean < torch.inf, "interval") + 0 * clean.amin(
                dim=1, keepdim=True
            )

    def _values(self, margins: Tensor, progress: float | None) -> Tensor:
        loss = self.loss or TARGET
        soft = (self.loss is None and TUNE["soft"]) or (isinstance(loss, Loss) and loss.outline.convex)
        if not self.warmup:
            return loss(combined(margins, soft))
        done = (
            0.5
            if progress is None
            else min(1.0, max(0.0, (float(progress) - TUNE["a"]) / (TUNE["b"] - TUNE["a"])))
        )
        done *= TUNE["share"]
        blended = combined(margins, soft=True)
        entropy = nn.functional.softplus(-blended)
        return (
            torch.lerp(entropy, loss(blended if soft else combined(margins, False)), done)
            if done
            else entropy
        )


def worst_case_input(
    model: nn.Module, x: Tensor, y: Tensor, threat: Threat, steps: int = 5, seed: int | None = None
) -> Tensor:
    """Inputs near ``x`` with a high cross-entropy, detached, for people who write their whole objective.

    Without a ``seed``, the random start is drawn from Torch's global random state.
    """
    _check(threat, steps)
    batch = _Batch(unwrapped(model), x, y, threat, threat.region(tuple(x.shape[1:]) or 1), 1.0)
    return batch.attacked(steps, int(torch.randint(2**31, ())) if seed is None else seed).reshape(x.shape)


def _check(threat: Threat, steps: int) -> None:
    if not isinstance(threat, Threat):
        raise InputError(f"threat must be a Threat, such as Threat(0.1), not {threat!r}.")
    threat.check_continuous()
    threat.check_resolved()
    if not (isinstance(steps, int) and steps >= 1):
        raise InputError(f"steps must be a whole number of at least 1, not {steps!r}.")


class _Batch:
    """Rows and labels, checked and placed where the model is."""

    def __init__(
        self, model: nn.Module, x: Tensor, y: Tensor, threat: Threat, region: Region, share: float
    ) -> None:
        place = placement(model, x)
        self.model, self.dtype, self.score = model, place["dtype"], Scorer(model, tuple(x.shape[1:]))
        with probing(model), torch.no_grad():
            rows = (
                x.detach()
                .to(place["device"], torch.promote_types(self.dtype, torch.float32), copy=True)
                .reshape(len(x), -1)
            )
            classes = self.score(rows[:1].to(self.dtype)).shape[1]
            self.labels = class_labels(torch.as_tensor(y).to(rows.device, copy=True), len(x), classes)
            moves = (
                None
                if threat.attackers is None
                else torch.as_tensor(threat.movers(range(classes))).to(rows.device)[self.labels]
            )
            self.around = Neighbourhood.around(rows, region, moves, share)
            if self.around.outside():
                region.check(rows.cpu().numpy())

    def attacked(self, steps: int, seed: int) -> Tensor:
        with probing(self.model):
            inputs = training_attack(
                lambda rows: self.score(rows.to(self.dtype)), self.around, self.labels, steps, seed
            )
        return inputs.detach().to(self.dtype)
