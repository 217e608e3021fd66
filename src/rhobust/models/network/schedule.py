"""What is minimised at each point of training, whose ``progress`` goes from 0 to 1.

A bounded loss has no gradient for a row that is far wrong, so a network that starts on one collapses.
Training therefore starts on cross-entropy and a small radius, and moves over to a calibrated loss.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from rhobust._utils.errors import InputError
from rhobust.losses import Formula, Loss

#: One of ``rhobust.losses``, or any function of a tensor of margins.
MarginLoss = Loss | Callable[[Tensor], Tensor]

#: The factor on the scores in the cross-entropy that the defaults keep a part of.
_SHARPNESS = 2
#: The sigmoid's first and last steepness. A flat one still reaches the rows that are somewhat wrong.
_STEEPNESS = (2, 4)

#: The sigmoid lets hopeless rows go, and the logistic part leaves them a small gradient. With two classes the
#: worst-case form of this loss, and of the next, is calibrated for networks, as ``theory.audit`` proves.
CALIBRATED = Formula("3*sigmoid(0.25 - steepness*t) + 0.2*softplus(-2*t)", steepness=_STEEPNESS[1])
#: Cross-entropy with a step at the boundary that is just high enough to calibrate it. Wrong rows keep their
#: whole gradient, so it needs no warm-up, and it does not give up the classes that bounds find hard at first.
CALIBRATED_LOGISTIC = Formula("softplus(-sharpness*t) + sigmoid(1 - 3*sharpness*t)", sharpness=_SHARPNESS)

#: The progress at which the radius is full: soon for an attack, later for bounds, which start very loose.
ATTACK_RAMP, TABLE_RAMP, BOUNDS_RAMP = 0.15, 0.2, 0.5
#: Counted from the end of the ramp, the progress over which cross-entropy gives way to a bounded loss.
_BLEND = (0.05, 0.35)
#: The progress over which all aids fade out. What follows is the calibrated loss alone, at the stated radius.
_FADE = (0.93, 0.97)
#: A short attack falls short of the worst case, so it gets this much more radius.
_ATTACK_SURPLUS = 0.05
#: The weight of the hinge that keeps clean accuracy, how sharp its corner is, and where it has gone to zero.
_HINGE_WEIGHT, _HINGE_SHARPNESS, _HINGE_END = 0.4, 6, 5
#: The progress from which ``RobustMLPClassifier`` minimises ``CALIBRATED`` itself, while its rate is still high.
_TABLE_STEEPEST = 0.8

#: Bounds widen fastest at small radii, and units die if the radius outruns the weights. So it grows as this power.
_RADIUS_POWER = 1.5
#: Tight bounds need small weights, and those give small scores. Scaling the scores up, mostly late in the ramp,
#: spares the optimiser from growing them again.
_BOUNDS_SHARPNESS, _SHARPNESS_POWER = 10, 3
_SHARP_LOGISTIC = CALIBRATED_LOGISTIC.replace(sharpness=_BOUNDS_SHARPNESS)
#: The share of the weight on the clean cross-entropy at the start. It is gone by the end of the ramp.
_CLEAN_SHARE = 0.9
#: The weight on dormant ReLUs, and the progress at which it is full.
_REVIVAL_WEIGHT, _REVIVAL_RAMP = 0.5, 0.01
#: The first weight on the gap between the margins and their bounds. It tightens them before the radius bites.
_GAP_WEIGHT = 0.3
#: The progress that the step of ``CALIBRATED_LOGISTIC`` takes to grow after the ramp.
_STEP_GROWTH = 0.2

#: Smaller gradients are denormal in the layers behind them, which slows every product.
_LEAST_GRADIENT = 1e-15


@dataclass(frozen=True)
class Stage:
    """The objective at one moment.

    Attributes:
        radius: the share of the threat's radius in force.
        blend: the weight that has moved from cross-entropy to ``loss``.
        sharpness: s, by which cross-entropy multiplies the scores. The soft margin over the rivals is
            −log Σ exp(−s·margin)/s.
        soft: whether ``loss`` sees the soft margin, and not the least one.
        hinge: the weight of a penalty on rows that are wrong even without an attack.
        clean: the share of the weight that lies on the cross-entropy without an attack.
        gap: the weight of a penalty on how far the worst-case margins lie below the clean ones.
        overshoot: the weight of ``Overshoot``'s extra radius.
        revival: the weight of a penalty on ReLUs that are hardly ever surely on, or surely off.
    """

    loss: MarginLoss
    radius: float = 1.0
    blend: float = 1.0
    sharpness: float = 1.0
    soft: bool = True
    hinge: float = 0.0
    clean: float = 0.0
    gap: float = 0.0
    overshoot: float = 0.0
    revival: float = 0.0

    @property
    def needs_clean(self) -> bool:
        """Whether the objective depends on the margins without an attack."""
        return bool(self.hinge or self.clean or self.gap)

    def objective(self, worst: Tensor, clean: Tensor | None = None) -> Tensor:
        """Each row's loss, from its worst-case and its clean margins (rows, classes)."""
        values = self._on_worst_case(worst)
        if clean is None:
            return values
        if self.clean:
            values = values.lerp(F.softplus(self._soft_deficit(clean)).to(values.dtype), self.clean)
        if self.hinge:
            least = clean.amin(dim=1).clamp(max=_HINGE_END)
            values = values + self.hinge * F.softplus(-least, beta=_HINGE_SHARPNESS)
        if self.gap:
            gaps = (clean - worst).where(worst.isfinite(), 0).clamp(min=0)
            values = values + self.gap * gaps.mean(dim=1)
        return values

    def _on_worst_case(self, margins: Tensor) -> Tensor:
        deficit = self._soft_deficit(margins)
        if not self.blend:
            return F.softplus(deficit)
        target = self.loss(deficit / -self.sharpness if self.soft else margins.amin(dim=1))
        return target if self.blend == 1 else F.softplus(deficit).lerp(target, self.blend)

    def _soft_deficit(self, margins: Tensor) -> Tensor:
        """−s times the soft margin. Its softplus is the cross-entropy."""
        if margins.requires_grad:
            margins.register_hook(lambda gradient: gradient.hardshrink(_LEAST_GRADIENT))
        return torch.logsumexp(margins * -self.sharpness, dim=1)


def on_attacks(progress: float) -> Stage:
    """The default where the worst case comes from an attack. It ends on ``CALIBRATED``."""
    ramp, aids = _share(progress, 0, ATTACK_RAMP), 1 - _share(progress, *_FADE)
    return Stage(
        _steepening(_share(progress, ATTACK_RAMP + _BLEND[1], _FADE[1])),
        radius=ramp * (1 + _ATTACK_SURPLUS * aids),
        blend=_share(progress - ATTACK_RAMP, *_BLEND),
        sharpness=_between(1, _SHARPNESS, ramp),
        hinge=_HINGE_WEIGHT * aids,
    )


def on_bounds(progress: float) -> Stage:
    """The default where the worst case comes from intervals. It ends on a sharp ``CALIBRATED_LOGISTIC``."""
    ramp, aids = _share(progress, 0, BOUNDS_RAMP), 1 - _share(progress, *_FADE)
    return Stage(
        _SHARP_LOGISTIC,
        radius=ramp**_RADIUS_POWER,
        blend=_share(progress - BOUNDS_RAMP, 0, _STEP_GROWTH),
        sharpness=_between(1, _BOUNDS_SHARPNESS, ramp**_SHARPNESS_POWER),
        clean=_CLEAN_SHARE * (1 - ramp),
        gap=_GAP_WEIGHT * (1 - ramp),
        overshoot=aids,
        revival=_REVIVAL_WEIGHT * _share(progress, 0, _REVIVAL_RAMP) * aids,
    )


def on_tables(progress: float) -> Stage:
    """The default of ``RobustMLPClassifier``, whose bounds are tight from the start. It ends on ``CALIBRATED``."""
    ramp = _share(progress, 0, TABLE_RAMP)
    return Stage(
        _steepening(_share(progress, TABLE_RAMP + _BLEND[1], _TABLE_STEEPEST)),
        radius=ramp,
        blend=_share(progress - TABLE_RAMP, *_BLEND),
        sharpness=_between(1, _SHARPNESS, ramp),
    )


def unscheduled() -> Stage:
    """The default where progress is not known, so that any batch may be the last."""
    return Stage(CALIBRATED_LOGISTIC, sharpness=_SHARPNESS)


def towards(loss: MarginLoss, progress: float | None, ramp: float) -> Stage:
    """From cross-entropy and a growing radius to the user's loss. Without progress it stays halfway."""
    soft = isinstance(loss, Loss) and loss.outline.convex
    if progress is None:
        return Stage(loss, blend=0.5, soft=soft)
    return Stage(loss, _share(progress, 0, ramp), _share(progress - ramp, *_BLEND), soft=soft)


class Overshoot:
    """Extra radius for a network that proves nearly all of its training rows, which helps it prove new ones.

    Where many rows stay unproved anyway, more radius only costs accuracy. So it follows their share.

    Attributes:
        extra: as a share of the radius.
    """

    #: The share of unproved rows that it steers for, its change for each unit of deviation, and its limit.
    _UNPROVED, _GAIN, _MOST = 0.1, 0.02, 0.75

    def __init__(self) -> None:
        self.extra = 0.0

    def update(self, worst: Tensor) -> None:
        """Take in one batch's lower bounds on the margins."""
        unproved = float((~(worst > 0).all(dim=1)).float().mean())
        self.extra = min(max(self.extra + self._GAIN * (self._UNPROVED - unproved), 0.0), self._MOST)


def _share(progress: float, start: float, stop: float) -> float:
    return min(max((progress - start) / (stop - start), 0.0), 1.0)


def _between(first: float, last: float, share: float) -> float:
    return first + (last - first) * share


def _steepening(share: float) -> Loss:
    """``CALIBRATED`` on the way to its own steepness, in tenths, since each value is compiled."""
    return _calibrated(round(_between(*_STEEPNESS, share), 1))


@cache
def _calibrated(steepness: float) -> Loss:
    return CALIBRATED.replace(steepness=steepness)


def check_loss(loss: object) -> None:
    """Refuse what cannot be applied to a worst-case margin."""
    if isinstance(loss, Loss):
        loss.check()
        if not loss.outline.non_increasing:
            raise InputError(
                f"The least margin is the worst case only for a loss that never rises, and {loss!r} does."
            )
    elif not (loss is None or callable(loss)):
        raise InputError(f"loss must be one of rhobust.losses or a function of the margin, not {loss!r}.")
