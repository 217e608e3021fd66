"""Adversarial training for your own loop."""

import torch
from torch import Tensor, nn

from rhobust._utils.errors import InputError
from rhobust.models.base import UnreadableError
from rhobust.models.network import schedule
from rhobust.models.network.attack.pgd import training_attack
from rhobust.models.network.bounds.intervals import Intervals
from rhobust.models.network.reading.live import LiveGraph
from rhobust.models.network.running import placement, probing, unwrapped
from rhobust.models.network.schedule import MarginLoss, Overshoot, Stage, check_loss
from rhobust.models.network.scores import Scorer, class_labels, rival_margins
from rhobust.threat import Threat, check_threat
from rhobust.threat.steps import Neighbourhood

#: Progress may pass 1 by this much, through rounding.
_PROGRESS_SLACK = 1e-6


class AdversarialLoss(nn.Module):
    """A margin loss on each row's worst case: ``criterion(model, x, y, progress=step / steps).backward()``.

    The model may be any module with one output (above 0 is class 1) or one per class, also under autocast or
    inside ``DistributedDataParallel``. ``y`` holds class indices. The model's modes, and the global random
    state, are left as they were.

    Args:
        threat: any continuous threat, resolved. Its ``attackers`` are class indices.
        loss: None leads from cross-entropy to a calibrated loss as ``progress`` goes from 0 to 1: to
            ``CALIBRATED`` on an attack, and to ``CALIBRATED_LOGISTIC`` on intervals. Without ``progress`` it is
            ``CALIBRATED_LOGISTIC`` throughout. Otherwise a non-increasing loss, or any function of a tensor of
            margins, used alone. ``losses.Logistic()`` is cross-entropy training, in bits.
        inner: the worst case comes from an "attack", or from "interval" bounds, which train for certificates.
        steps: of the attack.
        reduction: "mean", "sum" or "none".
        warmup: whether a given loss, too, starts from cross-entropy and a growing radius. Without
            ``progress`` it then stays halfway between the two.
    """

    def __init__(
        self,
        threat: Threat,
        loss: MarginLoss | None = None,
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
        self._trainees: dict[tuple[nn.Module, torch.Size], _Trainee] = {}

    def forward(self, model: nn.Module, x: Tensor, y: Tensor, progress: float | None = None) -> Tensor:
        """The loss on a batch. ``progress`` is the share of training that is done."""
        if progress is not None and not 0 <= progress <= 1 + _PROGRESS_SLACK:
            raise InputError(f"progress must be between 0 and 1, such as step / total_steps, not {progress}.")
        key = (model, x.shape[1:])
        if key not in self._trainees:
            self._trainees = {key: _Trainee(model, x, self.threat)}
        self._calls += 1
        stage = self._stage(None if progress is None else float(progress))
        losses = self._on_attack if self.inner == "attack" else self._on_bounds
        values = losses(self._trainees[key], x, y, stage)
        if self.reduction == "none":
            return values
        return values.mean() if self.reduction == "mean" else values.sum()

    def _stage(self, progress: float | None) -> Stage:
        attacked = self.inner == "attack"
        if self.loss is not None:
            ramp = schedule.ATTACK_RAMP if attacked else schedule.BOUNDS_RAMP
            return schedule.towards(self.loss, progress if self.warmup else 1.0, ramp)
        if progress is None:
            return schedule.unscheduled()
        return schedule.on_attacks(progress) if attacked else schedule.on_bounds(progress)

    def _on_attack(self, trainee: "_Trainee", x: Tensor, y: Tensor, stage: Stage) -> Tensor:
        around, labels = trainee.batch(x, y, stage.radius)
        inputs = around.inputs(trainee.attack(around, labels, self.steps, self._calls, stage.sharpness))
        if not stage.needs_clean:
            return stage.objective(rival_margins(trainee.score(inputs), labels))
        # One pass for both, as DistributedDataParallel and batch norm prefer.
        scores = trainee.score(torch.cat([inputs, around.x]))
        return stage.objective(*rival_margins(scores, labels.repeat(2)).chunk(2))

    def _on_bounds(self, trainee: "_Trainee", x: Tensor, y: Tensor, stage: Stage) -> Tensor:
        around, labels = trainee.batch(x, y, stage.radius * (1 + stage.overshoot * trainee.overshoot.extra))
        scores = trainee.score(around.x) if stage.needs_clean or trainee.needs_passes else None
        with torch.autocast(around.x.device.type, enabled=False):
            intervals = trainee.intervals(around)
            worst, dormancy = intervals.margins(labels), intervals.dormancy() if stage.revival else 0.0
        clean = None
        if scores is not None:
            worst, clean = worst + 0 * scores, rival_margins(scores, labels)
        if stage.overshoot and worst.requires_grad:  # a batch for validation has no say
            trainee.overshoot.update(worst)
        return stage.objective(worst, clean) + stage.revival * dormancy


def worst_case_input(
    model: nn.Module, x: Tensor, y: Tensor, threat: Threat, steps: int = 5, seed: int | None = None
) -> Tensor:
    """Inputs near ``x`` with a high cross-entropy, detached, for people who write their whole objective.

    They have the model's type, and are rounded towards ``x``. Without a ``seed``, the random start is drawn
    from Torch's global random state.
    """
    _check(threat, steps)
    seed = int(torch.randint(2**31, ())) if seed is None else seed
    trainee = _Trainee(model, x, threat)
    around, labels = trainee.batch(x, y, 1.0)
    delta = trainee.attack(around, labels, steps, seed)
    exact = Neighbourhood.around(x.detach().cpu().double().reshape(len(x), -1), around.region)
    return exact.allowed_inputs(delta.cpu().double(), trainee.dtype).to(delta.device).reshape(x.shape)


def _check(threat: Threat, steps: int) -> None:
    check_threat(threat)
    threat.check_continuous()
    threat.check_resolved()
    if not (isinstance(steps, int) and steps >= 1):
        raise InputError(f"steps must be a whole number of at least 1, not {steps!r}.")


class _Trainee:
    """A model under a threat, with all that lasts from batch to batch.

    Attributes:
        dtype: the type in which the model took its latest batch.
        needs_passes: whether each batch must go through the model itself, even where no loss depends on that:
            for a wrapper's hooks, or for running statistics.
    """

    def __init__(self, model: nn.Module, x: Tensor, threat: Threat) -> None:
        self._inner, self._shape = unwrapped(model), tuple(x.shape[1:])
        self._region = threat.region(self._shape or 1)
        self._live: LiveGraph | None = None
        self._scorer, self._inner_scorer = Scorer(model, self._shape), Scorer(self._inner, self._shape)
        self.needs_passes = model is not self._inner or any(True for _ in model.buffers())
        place = placement(self._inner, x)
        self.dtype, self.overshoot = place["dtype"], Overshoot()
        with probing(self._inner), torch.no_grad():
            self._classes = self._inner_scorer(x[:1].to(**place)).shape[1]
        self._movers = None if threat.attackers is None else torch.tensor(threat.movers(range(self._classes)))

    def batch(self, x: Tensor, y: Tensor, share: float) -> tuple[Neighbourhood, Tensor]:
        """The rows' neighbourhood and their labels, checked and placed where the model is."""
        place = placement(self._inner, x)
        self.dtype, device = place["dtype"], place["device"]
        rows = x.detach().to(device, torch.promote_types(self.dtype, torch.float32)).reshape(len(x), -1)
        labels = class_labels(torch.as_tensor(y).to(device), len(x), self._classes)
        moves = None if self._movers is None else self._movers.to(device)[labels]
        around = Neighbourhood.around(rows, self._region, moves, share)
        if around.outside():
            self._region.check(rows.cpu().numpy())
        return around, labels

    def score(self, rows: Tensor) -> Tensor:
        """A pass through the model as the user gave it, in its own modes."""
        return self._scorer(rows.to(self.dtype))

    def attack(
        self, around: Neighbourhood, labels: Tensor, steps: int, seed: int, sharpness: float = 1
    ) -> Tensor:
        """The attack's δ, found in evaluation mode and outside DistributedDataParallel."""

        def score(rows: Tensor) -> Tensor:
            return self._inner_scorer(rows.to(self.dtype))

        with probing(self._inner):
            own = nn.functional.one_hot(labels, self._classes).to(around.x.dtype)
            return training_attack(score, around, own, steps, seed, sharpness)

    def intervals(self, around: Neighbourhood) -> Intervals:
        """On the model's weights as they are now."""
        if self._live is None:
            try:
                self._live = LiveGraph(self._inner, around.x.reshape(-1, *self._shape).to(self.dtype))
            except UnreadableError as error:
                raise InputError(f"There are no interval bounds: {error}. Use inner='attack'.") from None
        return Intervals(self._live.graph(), around)
