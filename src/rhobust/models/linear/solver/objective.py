"""The mean loss of worst-case margins, and its gradient, for many starts at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rhobust._utils.arrays import Array, is_sparse
from rhobust.losses import Loss
from rhobust.losses.numeric import Program, program
from rhobust.models.linear.solver.block import Block
from rhobust.models.linear.solver.curvature import Preconditioner
from rhobust.models.linear.solver.descent import Slope
from rhobust.models.linear.solver.margins import Attack, Margins
from rhobust.models.linear.solver.preconditioner import Jacobi, Moments
from rhobust.models.linear.solver.sample import Sample

#: A rival that is further behind than this has no share in a soft minimum worth the cost of denormal numbers.
_FAR_BEHIND = 30
_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Objective:
    """Σ weight·φ(margin) + ridge·‖w‖²/2, with w in standardised units.

    Attributes:
        strength: the share of the attacker's drop that counts, for all starts or for each.
        soft: whether rival classes combine by −log Σ exp(−margin), and not by their minimum. The logistic
            loss of that is the cross-entropy.
        smoothing, normalised: see ``Attack``.
        tilt: the slopes of a linear term, which corrects a sample's objective towards that of all rows.
    """

    sample: Sample
    loss: Loss
    strength: Array | float = 1.0
    ridge: float = 0.0
    normalised: bool = False
    soft: bool = False
    smoothing: float = 0.0
    tilt: Array | None = None

    @cached_property
    def _program(self) -> Program:
        return program(self.loss.expression, with_slope=True)

    @cached_property
    def _monotone(self) -> bool:
        return self.loss.outline.non_increasing

    def _attack(self, theta: Array, starts: Array | slice) -> Attack:
        each = (
            self.strength[starts]
            if isinstance(self.strength, np.ndarray)
            else np.full(len(theta), self.strength)
        )
        return Attack(each, self.smoothing, self.normalised, None if self._monotone else self.loss)

    def _losses(self, block: Block, margins: Margins) -> tuple[Array, Array]:
        """The block's part of the value, and its slopes in the margins."""
        margin, shares = _nearest(margins.values, self.soft)
        losses, slopes = self._program(margin)
        slopes = (slopes * block.weights)[:, None]
        value = (losses * block.weights).sum(axis=1, dtype=float)
        return value, slopes if shares is None else np.multiply(shares, slopes, out=shares)

    def __call__(self, theta: Array, starts: Array | slice = _ALL) -> Slope:
        """The value and slopes at θ, whose rows are the given starts."""
        attack = self._attack(theta, starts)

        def part(block: Block) -> tuple[Array, Array, Array | None]:
            margins = Margins(self.sample, block, theta, attack)
            value, slopes = self._losses(block, margins)
            return value, *margins.backward(slopes)

        gradient = self.ridge * theta
        gradient[..., -1] = 0
        value, kinks = (gradient * theta).sum(axis=(1, 2)) / 2, None
        if self.tilt is not None:
            value += (self.tilt * theta).sum(axis=(1, 2))
            gradient += self.tilt
        for own_value, own_gradient, own_kinks in self.sample.map(part):
            value += own_value
            gradient += own_gradient
            if own_kinks is not None:
                kinks = own_kinks if kinks is None else kinks + own_kinks
        gradient *= self.sample.problem.free
        return Slope(np.where(np.isfinite(gradient).all(axis=(1, 2)), value, np.inf), gradient, kinks)

    def preconditioner(self, theta: Array, starts: Array) -> Preconditioner | None:
        """A guess at the inverse Hessian near θ. Standardised dense rows of two classes need none."""
        problem = self.sample.problem
        if problem.classes == 2 and not is_sparse(problem.X):
            return None
        attack = self._attack(theta, starts)

        def part(block: Block) -> Moments:
            return Moments.of(block, self._losses(block, Margins(self.sample, block, theta, attack))[1])

        return Jacobi(self.sample, theta, Moments.total(self.sample.map(part)), self.ridge, attack)

    def margins(self, theta: Array) -> Array:
        """The margin against the nearest rival, shaped (starts, rows)."""
        attack = self._attack(theta, _ALL)

        def part(block: Block) -> tuple[Array, Array]:
            return block.members, Margins(self.sample, block, theta, attack).values.min(axis=1)

        result: Array = np.empty((len(theta), len(self.sample)), self.sample.dtype)
        for members, margins in self.sample.map(part):
            result[:, members] = margins
        return result

    def errors(self, theta: Array) -> Array:
        """The weight of the rows that each start gets wrong."""
        return np.array([self.sample.weights[wrong].sum() for wrong in ~(self.margins(theta) > 0)])


def _nearest(margins: Array, soft: bool) -> tuple[Array, Array | None]:
    """The margin against the nearest rival, and each rival's share in it."""
    if margins.shape[1] == 1:
        return margins[:, 0], None
    least = margins.min(axis=1, keepdims=True)
    if soft:
        shares = least - margins
        near = shares > -_FAR_BEHIND
        np.exp(np.maximum(shares, -_FAR_BEHIND, out=shares), out=shares)
        shares *= near
    else:
        shares = (margins == least).astype(margins.dtype)
    total = shares.sum(axis=1, keepdims=True)
    shares *= 1 / total
    return (least - np.log(total) if soft else least)[:, 0], shares
