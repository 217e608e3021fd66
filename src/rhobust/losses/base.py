"""What every loss can do, given its formula."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from rhobust._utils.arrays import Array, namespace
from rhobust._utils.errors import InputError
from rhobust._utils.parameters import Parameters
from rhobust.losses.expression import Expr
from rhobust.losses.numeric import program
from rhobust.losses.outline import FAR, Outline, outline
from rhobust.losses.parser import parse


class Loss(Parameters):
    """A margin loss φ(t): a ``formula`` in ``t`` and the constructor's parameters.

    Calling it gives φ at a number, a NumPy array or a Torch tensor (with its gradient). Values stay
    finite at any margin: an exponential saturates near the largest number of its type.
    """

    formula: str

    @property
    def parameters(self) -> dict[str, float]:
        """The values of the names in ``formula``."""
        return {name: value for name, value in vars(self).items() if name != "formula"}

    @property
    def expression(self) -> Expr:
        """The formula as a tree, with the parameters put in."""
        return _parsed(self.formula, tuple(self.parameters.items()))

    @property
    def outline(self) -> Outline:
        """Its kinks and peaks, and whether it is convex or monotone."""
        return outline(self.expression)

    @property
    def smooth(self) -> bool:
        """Whether the formula does without min, max and abs, and so has no kink."""
        return not self.expression.holds("min", "max")

    def __call__(self, t: Array) -> Array:
        if not hasattr(t, "requires_grad"):
            return program(self.expression)(_finite(np.asarray(t)))[0]
        t = _finite(t)
        value, slope = program(self.expression, with_slope=True)(t.detach())
        return value + (t - t.detach()) * slope.nan_to_num(0.0, 0.0, 0.0)

    def derivative(self, t: ArrayLike) -> Array:
        """φ'(t) on NumPy input. At a kink it is one of the two one-sided derivatives."""
        slope = program(self.expression, with_slope=True)(_finite(np.asarray(t)))[1]
        return np.nan_to_num(slope, posinf=0.0, neginf=0.0)

    def supremum(self, low: ArrayLike, high: ArrayLike) -> Array:
        """The largest value of φ on each range of margins [low, high]."""
        return self(self.worst_margin(np.asarray(low, float), np.asarray(high, float)))

    def worst_margin(self, low: Array, high: Array) -> Array:
        """The margin in [low, high] at which φ is largest."""
        if self.outline.non_increasing:
            return low
        worst: Array = np.where(self(high) > self(low), high, low)
        for peak in self.outline.peaks.tolist():
            worst = np.where((low < peak) & (peak < high) & (self(peak) > self(worst)), peak, worst)
        return worst

    def check(self, reach: float = FAR, signed: bool = False) -> None:
        """Refuse a function that is undefined or, unless ``signed``, negative for some |t| ≤ reach."""
        shape = self.outline
        grid = np.append(
            shape.within(reach).grid, [-reach, reach, *[shape.pole] * (abs(shape.pole) <= reach)]
        )
        values = np.where(grid == shape.pole, np.nan, self(grid))
        overflow = np.isinf(values) & (abs(grid) > 100)
        undefined = ~np.isfinite(values) & ~overflow
        negative = (values < -1e-12 * shape.size) & (not signed)
        bad, what = (undefined, "undefined") if undefined.any() else (negative, "negative")
        if bad.any():
            at = grid[bad][np.argmin(abs(grid[bad]))]
            span = "everywhere" if reach >= FAR else f"for |t| ≤ {reach:g}"
            need = "defined" if signed else "defined and at least 0"
            raise InputError(f"{self.formula!r} is {what} at t = {at:.6g}. It must be {need} {span}.")

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Loss) and type(other) is type(self) and other.get_params() == self.get_params()
        )

    def __hash__(self) -> int:
        return hash(self.expression)


@lru_cache(maxsize=256)
def _parsed(formula: str, parameters: tuple[tuple[str, float], ...]) -> Expr:
    return parse(formula, dict(parameters))


def _finite(t: Array) -> Array:
    """``t`` in at least single precision, with infinite margins pulled in to large ones."""
    xp = namespace(t)
    if t.dtype not in (xp.float32, xp.float64):
        t = xp.astype(t, xp.float64 if xp is np else xp.float32)
    limit = 1e100 if t.dtype == xp.float64 else 1e15
    return t.clip(-limit, limit)
