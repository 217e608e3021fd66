"""Properties of a loss that the theorems ask for, found from its values and never from its name."""

from fractions import Fraction
from functools import cached_property

import numpy as np

from rhobust.losses import Loss, RhoMargin
from rhobust.losses.outline import FAR
from rhobust.losses.precise import Precise, exact, precise_value


class Facts:
    """A loss on the whole line. One that is not defined everywhere has none of the properties."""

    def __init__(self, loss: Loss) -> None:
        self.loss, self.outline = loss, loss.outline
        shape = self.outline
        self.continuous = (
            not np.isnan(shape.values).any() and shape.pole == np.inf and shape.resolved == np.inf
        )
        self.convex = self.continuous and shape.convex
        self.non_increasing = self.continuous and shape.non_increasing

    def phi(self, t: Fraction) -> Precise:
        return precise_value(self.loss.expression, t)

    def even(self, t: Fraction) -> Precise:
        """S(t) = φ(t) + φ(−t)."""
        return self.phi(t) + self.phi(-t)

    @cached_property
    def bounded(self) -> bool:
        ends = self.loss([[-FAR, FAR], [-FAR * FAR, FAR * FAR]])
        return self.continuous and bool(
            np.all(abs(ends) < 1e250) and np.allclose(ends[0], ends[1], rtol=1e-3, atol=1e-6)
        )

    @cached_property
    def vanishes(self) -> bool:
        """Whether φ tends to 0."""
        return self.continuous and bool(abs(self.loss(FAR * FAR)) <= 1e-15 * self.outline.size)

    @cached_property
    def quasi_concave(self) -> bool:
        """Whether φ is bounded and non-increasing, and ηφ(t) + (1 − η)φ(−t) quasi-concave for every η.

        That holds just if the share φ′(t) / (φ′(t) + φ′(−t)) never falls as t grows.
        """
        if not (self.bounded and self.non_increasing):
            return False
        grid = np.union1d(self.outline.grid, -self.outline.grid)
        middles = ((grid[1:] + grid[:-1]) / 2)[np.diff(grid) > 1e-13 * abs(grid[1:])]
        own, mirrored = -self.loss.derivative(middles), -self.loss.derivative(-middles)
        sloped = own + mirrored > 1e-9 * own.max()
        share = own[sloped] / (own + mirrored)[sloped]
        return bool(np.all(share >= np.maximum.accumulate(share) - 1e-6))

    @cached_property
    def rho(self) -> Fraction | None:
        """ρ, if this is the ρ-margin loss however it is written."""
        zeros = [knot for knot in self.outline.knots.tolist() if knot > 0 and self.loss(knot) < 1e-9]
        if not (self.non_increasing and zeros):
            return None
        rho = exact(zeros[0])
        same = np.allclose(self.outline.values, RhoMargin(zeros[0])(self.outline.grid), rtol=0, atol=1e-9)
        sharp = all(
            not self.phi(t).compare(Precise(1 - t * (t > 0) / rho)) for t in (-rho, 0 * rho, rho / 3, rho)
        )
        return rho if same and sharp and not self.phi(2 * rho).compare(Precise(0)) else None
