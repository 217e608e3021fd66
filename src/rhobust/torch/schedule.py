"""What is minimised at each point of training.

A bounded loss has no gradient for a row that is far wrong, so a network that starts on one collapses.
Training therefore starts on cross-entropy and a small radius, and moves over.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from rhobust.errors import InputError
from rhobust.losses import Formula, Loss
from rhobust.torch.scores import combined

#: Where the default ends. The sigmoid lets hopeless rows go; the logistic part leaves them a small gradient.
#: With two classes its worst-case form is calibrated for networks, as ``theory.audit`` confirms.
CALIBRATED = Formula("2.4*sigmoid(0.5 - t) + 0.2*softplus(-t)")


@dataclass(frozen=True)
class Stage:
    """The objective at one moment.

    Attributes:
        radius: the share of the threat's radius in force.
        blend: the weight that has moved from cross-entropy to ``loss``.
        clean: the weight of a penalty on rows that are wrong even without an attack.
        soft: whether ``loss`` sees −log Σ exp(−margin) over the rivals, and not the least margin.
    """

    loss: Callable[[Tensor], Tensor]
    radius: float
    blend: float
    clean: float
    soft: bool

    @classmethod
    def at(cls, progress: float | None, loss: Any, warmup: bool, ramp: float) -> "Stage":
        """``ramp`` is the progress at which the radius is full. Without progress, the blend stays halfway."""
        default = loss is None
        soft = default or (isinstance(loss, Loss) and loss.outline.convex)
        if not (warmup or default):
            return cls(loss, 1.0, 1.0, 0.0, soft)
        if progress is None:
            return cls(loss or CALIBRATED, 1.0, 0.5, 0.1 * default, soft)
        done = min(float(progress), 1.0)
        blend = min(max((done - ramp - 0.05) / 0.3, 0.0), 1.0)
        return cls(loss or CALIBRATED, min(done / ramp, 1.0), blend, min(0.1, 1 - done) * default, soft)

    def worst_case(self, margins: Tensor) -> Tensor:
        """Each row's loss, from its worst-case margins (rows, classes)."""
        if margins.requires_grad:  # gradients too small for the type would slow every product behind them
            margins.register_hook(lambda gradient: gradient.hardshrink(1e-15))
        smooth = combined(margins, soft=True)
        if not self.blend:
            return F.softplus(-smooth)
        target = self.loss(smooth if self.soft else combined(margins, soft=False))
        return target if self.blend == 1 else torch.lerp(F.softplus(-smooth), target, self.blend)

    def as_it_stands(self, margins: Tensor) -> Tensor:
        """Each row's penalty, from its margins without an attack: a smooth hinge at 0."""
        return self.clean * F.softplus(-combined(margins, soft=False).clamp(max=10), beta=3)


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
