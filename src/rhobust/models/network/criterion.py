"""Adversarial training for your own loop."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rhobust._utils.errors import InputError
from rhobust.losses import Loss
from rhobust.models.base import UnreadableError
from rhobust.models.network.attack import training_attack
from rhobust.models.network.bounds import margin_bounds
from rhobust.models.network.reading.live import LiveGraph
from rhobust.models.network.schedule import Stage, check_loss
from rhobust.models.network.scores import Scorer, class_labels, placement, probing, rival_margins, unwrapped
from rhobust.threat import Threat
from rhobust.threat.steps import Neighbourhood, rounded_move


class AdversarialLoss(nn.Module):
    """A margin loss on each row's worst case: ``criterion(model, x, y, progress=step / steps).backward()``.

    The model may be any module with one output (above 0 is class 1) or one per class, also under autocast or
    inside ``DistributedDataParallel``. ``y`` holds class indices. The model's modes, and the global random
    state, are left as they were.

    Args:
        threat: any continuous threat, resolved. Its ``attackers`` are class indices.
        loss: None leads from cross-entropy to ``CALIBRATED`` as ``progress`` goes from 0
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
        if inner not in ("attack", "interval"):
            raise InputError(f"inner must be 'attack' or 'interval', not {inner!r}.")
        if reduction not in ("mean", "sum", "none"):
            raise InputError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
        check_loss(loss)
        self.threat, self.loss, self.inner, self.steps = threat, loss, inner, steps
        self.reduction, self.warmup = reduction, warmup
        self._calls = 0
        self._subjects: dict[tuple, _Subject] = {}

    def forward(self, model: nn.Module, x: Tensor, y: Tensor, progress: float | None = None) -> Tensor:
        """The loss on a batch. ``progress`` is the share of training that is done."""
        if progress is not None and not 0 <= progress <= 1 + 1e-6:
            raise InputError(f"progress must be between 0 and 1, such as step / total_steps, not {progress}.")
        key = (model, tuple(x.shape[1:]))
        if key not in self._subjects:
            self._subjects = {key: _Subject(model, x, self.threat)}
        subject, self._calls = self._subjects[key], self._calls + 1
        attacked = self.inner == "attack"
        stage = Stage.at(progress, self.loss, self.warmup, 0.15 if attacked else 0.4, attacked)
        around, labels = subject.batch(x, y, stage.radius)
        if not attacked:
            values = stage.worst_case(subject.bounded(around, labels))
        else:
            inputs = subject.attacked(around, labels, self.steps, self._calls, stage.sharpness)
            if stage.clean:  # one pass for both, as DistributedDataParallel and batch norm prefer
                scores = subject.score(torch.cat([inputs, around.x.to(inputs.dtype)]))
                worst, clean = rival_margins(scores, labels.repeat(2)).chunk(2)
                values = stage.worst_case(worst) + stage.as_it_stands(clean)
            else:
                values = stage.worst_case(rival_margins(subject.score(inputs), labels))
        return (
            values.mean() if self.reduction == "mean" else values.sum() if self.reduction == "sum" else values
        )


def worst_case_input(
    model: nn.Module, x: Tensor, y: Tensor, threat: Threat, steps: int = 5, seed: int | None = None
) -> Tensor:
    """Inputs near ``x`` with a high cross-entropy, detached, for people who write their whole objective.

    Without a ``seed``, the random start is drawn from Torch's global random state.
    """
    _check(threat, steps)
    subject, seed = _Subject(model, x, threat), int(torch.randint(2**31, ())) if seed is None else seed
    around, labels = subject.batch(x, y, 1.0)
    inputs = subject.attacked(around, labels, steps, seed)
    return rounded_move(
        around.x, inputs - around.x, around.region.low, around.region.high, inputs.dtype
    ).reshape(x.shape)


def _check(threat: Threat, steps: int) -> None:
    if not isinstance(threat, Threat):
        raise InputError(f"threat must be a Threat, such as Threat(0.1), not {threat!r}.")
    threat.check_continuous()
    threat.check_resolved()
    if not (isinstance(steps, int) and steps >= 1):
        raise InputError(f"steps must be a whole number of at least 1, not {steps!r}.")


class _Subject:
    """A model under a threat, with all that stays the same from batch to batch."""

    def __init__(self, model: nn.Module, x: Tensor, threat: Threat) -> None:
        self._inner, self._shape = unwrapped(model), tuple(x.shape[1:])
        self._region = threat.region(self._shape or 1)
        self._live: LiveGraph | None = None
        self.score, self._probe = Scorer(model, self._shape), Scorer(self._inner, self._shape)
        with probing(self._inner), torch.no_grad():
            self._classes = self._probe(x[:1].to(**placement(self._inner, x))).shape[1]
        self._movers = (
            None if threat.attackers is None else torch.as_tensor(threat.movers(range(self._classes)))
        )

    def batch(self, x: Tensor, y: Tensor, share: float) -> tuple[Neighbourhood, Tensor]:
        """The rows' neighbourhood and their labels, checked and placed where the model is."""
        place = placement(self._inner, x)
        self._dtype, device = place["dtype"], place["device"]
        rows = x.detach().to(device, torch.promote_types(self._dtype, torch.float32)).reshape(len(x), -1)
        labels = class_labels(torch.as_tensor(y).to(device), len(x), self._classes)
        moves = None if self._movers is None else self._movers.to(device)[labels]
        around = Neighbourhood.around(rows, self._region, moves, share)
        if around.outside():
            self._region.check(rows.cpu().numpy())
        return around, labels

    def attacked(
        self, around: Neighbourhood, labels: Tensor, steps: int, seed: int, sharpness: float = 1
    ) -> Tensor:
        """The attack's inputs, found in evaluation mode and outside DistributedDataParallel."""
        with probing(self._inner):
            own = nn.functional.one_hot(labels, self._classes).to(around.x.dtype)
            inputs = training_attack(
                lambda rows: self._probe(rows.to(self._dtype)), around, own, steps, seed, sharpness
            )
        return inputs.to(self._dtype)

    def bounded(self, around: Neighbourhood, labels: Tensor) -> Tensor:
        """Lower bounds on the margins, by intervals."""
        try:
            self._live = self._live or LiveGraph(
                self._inner, around.x.reshape(-1, *self._shape).to(self._dtype)
            )
        except UnreadableError as error:
            raise InputError(f"There are no interval bounds: {error}. Use inner='attack'.") from None
        # A pass through the model itself keeps up batch norm's statistics and DistributedDataParallel's hooks.
        clean = self.score(around.x.to(self._dtype))
        with torch.autocast(around.x.device.type, enabled=False):
            return margin_bounds(self._live.graph(), around, labels) + 0 * clean
