"""What every loss can do, given its formula."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from rhobust.arrays import Array, namespace
from rhobust.errors import InputError
from rhobust.losses.expression import Expr
from rhobust.losses.numeric import program
from rhobust.losses.parser import parse
from rhobust.parameters import Parameters


@dataclass(frozen=True)
class Outline:
    """What a fine grid shows of a loss. It steers training; verdicts of calibration never rest on it."""

    convex: bool
    non_increasing: bool
    peaks: tuple[float, ...]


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
    def non_increasing(self) -> bool:
        """Whether a fine grid finds that φ never rises."""
        return _outline(self.expression).non_increasing

    @property
    def convex(self) -> bool:
        """Whether a fine grid finds that φ is convex."""
        return _outline(self.expression).convex

    @property
    def smooth(self) -> bool:
        """Whether the formula does without min, max and abs, and so has no kink."""
        return not _has_kink(self.expression)

    def __call__(self, t: Any) -> Array:
        if not hasattr(t, "requires_grad"):
            return program(self.expression)(_finite(np.asarray(t)))[0]
        t = _finite(t)
        value, slope = program(self.expression, with_slope=True)(t.detach())
        return value + (t - t.detach()) * slope.nan_to_num(0.0, 0.0, 0.0)

    def derivative(self, t: Any) -> Array:
        """φ'(t) on NumPy input. At a kink it is one of the two one-sided derivatives."""
        slope = program(self.expression, with_slope=True)(_finite(np.asarray(t)))[1]
        return np.nan_to_num(slope, posinf=0.0, neginf=0.0)

    def supremum(self, low: Any, high: Any) -> Array:
        """The largest value of φ on each range of margins [low, high]."""
        return self(self.worst_margin(np.asarray(low, float), np.asarray(high, float)))

    def worst_margin(self, low: Array, high: Array) -> Array:
        """The margin in [low, high] at which φ is largest."""
        outline = _outline(self.expression)
        if outline.non_increasing:
            return low
        worst = np.where(self(high) > self(low), high, low)
        for peak in outline.peaks:
            worst = np.where((low < peak) & (peak < high) & (self(peak) > self(worst)), peak, worst)
        return worst

    def check(self, reach: float = 1e9) -> None:
        """Refuse a loss that is negative or undefined at a margin of up to ``reach`` in size."""
        grid = _grid(reach)
        values = self(grid)
        for bad, what in ((~np.isfinite(values), "undefined"), (values < -1e-12, "negative")):
            if bad.any():
                at = grid[bad][np.argmin(abs(grid[bad]))]
                raise InputError(
                    f"The loss {self.formula!r} is {what} at t = {at:.4g}. "
                    "A loss must be defined and at least 0 at every margin in use."
                )

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Loss) and type(other) is type(self) and other.get_params() == self.get_params()
        )

    def __hash__(self) -> int:
        return hash(self.expression)


@lru_cache(maxsize=256)
def _parsed(formula: str, parameters: tuple[tuple[str, float], ...]) -> Expr:
    return parse(formula, dict(parameters))


def _has_kink(f: Expr) -> bool:
    return f.varies and (f.op in ("min", "max") or any(map(_has_kink, f.args)))


def _finite(t: Array) -> Array:
    """``t`` in at least single precision, with infinite margins pulled in to large ones."""
    xp = namespace(t)
    if t.dtype not in (xp.float32, xp.float64):
        t = xp.astype(t, xp.float64 if xp is np else xp.float32)
    limit = 1e100 if t.dtype == xp.float64 else 1e15
    return t.clip(-limit, limit)


@lru_cache(maxsize=8)
def _grid(reach: float) -> Array:
    """Dense near 0, where losses bend, and sparser towards ±reach."""
    half = np.sinh(np.linspace(0, np.arcsinh(reach * 10), 4001)[1:]) / 10
    return np.concatenate([-half[::-1], [0.0], half])


@lru_cache(maxsize=256)
def _outline(f: Expr) -> Outline:
    grid = _grid(1e9)
    values = program(f)(grid)[0]
    usable = abs(values) < 1e250
    grid, values = grid[usable], values[usable]
    steps, rises = np.diff(grid), np.diff(values)
    noise = 1e-13 * (1 + abs(values[1:]) + abs(values[:-1]))
    convex = np.all(np.diff(rises / steps) >= -(noise / steps)[1:] - (noise / steps)[:-1])
    moving = np.flatnonzero(abs(rises) > noise)
    turns = np.flatnonzero((rises[moving[:-1]] > 0) & (rises[moving[1:]] < 0))
    turns = turns[np.argsort(abs(grid[moving[turns]]))]
    peaks = tuple(_peak(f, grid[moving[turn]], grid[moving[turn + 1] + 1]) for turn in turns[:64])
    return Outline(bool(convex), bool(np.all(rises <= noise)), peaks)


def _peak(f: Expr, low: float, high: float) -> float:
    for _ in range(8):
        grid = np.linspace(low, high, 65)
        best = int(np.argmax(program(f)(grid)[0]))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, 64)]
    return float(grid[best])
