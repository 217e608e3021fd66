"""What is minimised at each point of training.

A bounded loss has no gradient for a row that is far wrong, so a network that starts on one collapses.
Training therefore starts on cross-entropy and a small radius, and moves over.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from rhobust._utils.errors import InputError
from rhobust.losses import Formula, Loss

#: Where the default ends. The sigmoid lets hopeless rows go; the logistic part leaves them a small gradient.
#: With two classes its worst-case form is calibrated for networks, as ``theory.audit`` confirms.
CALIBRATED = Formula("3*sigmoid(0.25 - steepness*t) + 0.2*softplus(-2*t)", steepness=4)


@dataclass(frozen=True)
class Stage:
    """The objective at one moment.

    Attributes:
        radius: the share of the threat's radius in force.
        blend: the weight that has moved from cross-entropy to ``loss``.
        clean: the weight of a penalty on rows that are wrong even without an attack.
        sharpness: s, by which cross-entropy multiplies the scores. The soft margin over the rivals is
            −log Σ exp(−s·margin)/s.
        soft: whether ``loss`` sees the soft margin, and not the least one.
    """

    loss: Callable[[Tensor], Tensor]
    radius: float = 1.0
    blend: float = 1.0
    clean: float = 0.0
    sharpness: float = 1.0
    soft: bool = True

    @classmethod
    def at(cls, progress: float | None, loss: Any, warmup: bool, ramp: float, attacked: bool) -> "Stage":
        """``ramp`` is the progress at which the radius is full. Without progress, the blend stays halfway.

        A short attack falls short of the worst case, so where the margins are ``attacked`` ones the default
        gives it a little more radius. That and the clean term fade out at the end.
        """
        done = ramp + 0.2 if progress is None else float(progress)

        def share(start: float, stop: float) -> float:
            return min(max((done - start) / (stop - start), 0.0), 1.0)

        radius, blend = share(0, ramp), share(ramp + 0.05, ramp + 0.35)
        if loss is not None:
            soft = isinstance(loss, Loss) and loss.outline.convex
            return cls(loss, radius, blend, soft=soft) if warmup else cls(loss, soft=soft)
        steepness = round(2 + 2 * share(ramp + 0.35, 1), 1)  # in steps, since each value is compiled
        aids = attacked * share(1, 0.9)
        return cls(_calibrated(steepness), radius * (1 + 0.05 * aids), blend, 0.4 * aids, 1 + radius)

    def worst_case(self, margins: Tensor) -> Tensor:
        """Each row's loss, from its worst-case margins (rows, classes)."""
        if margins.requires_grad:  # gradients too small for the type would slow every product behind them
            margins.register_hook(lambda gradient: gradient.hardshrink(1e-15))
        against = torch.logsumexp(margins * -self.sharpness, dim=1)  # its softplus is the cross-entropy
        if not self.blend:
            return F.softplus(against)
        target = self.loss(against / -self.sharpness if self.soft else margins.amin(dim=1))
        return target if self.blend == 1 else F.softplus(against).lerp(target, self.blend)

    def as_it_stands(self, margins: Tensor) -> Tensor:
        """Each row's penalty, from its margins without an attack: a smooth hinge at 0."""
        return self.clean * F.softplus(-margins.amin(dim=1).clamp(max=5), beta=6)


@cache
def _calibrated(steepness: float) -> Loss:
    return CALIBRATED.replace(steepness=steepness)


def check_loss(loss: Any) -> None:
    """Refuse what cannot be applied to a worst-case margin."""
    if isinstance(loss, Loss):
        loss.check()
        if not loss.outline.non_increasing:
            raise InputError(
                f"The least margin is the worst case only for a loss that never rises, and {loss!r} does."
            )
    elif not (loss is None or callable(loss)):
        raise InputError(f"loss must be one of rhobust.losses or a function of the margin, not {loss!r}.")
