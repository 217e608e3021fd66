"""Where a function of ``t`` bends, found from its formula and not from a fixed grid.

Each kink, and each stretch over which a nonlinear part changes, is located by solving for the argument of
that part, from the innermost outwards. So a feature of any width is seen, however narrow.
This is quick and serves training and input checks. It proves nothing: verdicts rest on ``losses.exact``.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses.expression import Expr
from rhobust.losses.numeric import Program, program

#: Functions are studied for |t| up to here.
FAR = 1e9
#: The values of a curved part's argument that are solved for: 0, and ±½ to ±32, where exp and tanh have levelled off.
_LEVELS = np.array([0, *(sign * 2.0**power for power in range(-1, 6) for sign in (-1, 1))])
#: Of each part's roots only so many are kept, the nearest to 0, since a periodic part has no end of them.
_MOST_ROOTS = 120
#: A root's interval is cut into this many parts, this many times. That narrows it by 2⁵⁵, to a float's last bit.
_PARTS, _ROUNDS = 32, 11


@dataclass(frozen=True, eq=False)
class Outline:
    """A function on a grid that holds its kinks, its turning points, and points across each stretch where it curves.

    Attributes:
        kinks: the points at which the argument of some part is 0, or two branches meet.
        pole: a t at which it divides by zero, if there is one, and otherwise inf.
    """

    grid: Array
    values: Array
    kinks: Array
    pole: float

    def within(self, reach: float) -> "Outline":
        """The part with |t| ≤ reach."""
        inside = abs(self.grid) <= reach
        return Outline(self.grid[inside], self.values[inside], self.kinks, self.pole)

    @cached_property
    def _steps(self) -> tuple[Array, Array, Array]:
        """The grid as far as the function is finite, each step's rise, and the rounding noise in that."""
        usable = abs(self.values) < 1e250
        grid, values = self.grid[usable], self.values[usable]
        return grid, np.diff(values), 1e-13 * (abs(values[1:]) + abs(values[:-1]) + self.size)

    @cached_property
    def size(self) -> float:
        """A typical value, against which rounding is judged."""
        return float(np.nan_to_num(abs(self.values[abs(self.grid) <= 1])).clip(max=1).max(initial=0))

    @cached_property
    def non_increasing(self) -> bool:
        return bool(np.all(self._steps[1] <= self._steps[2]))

    @cached_property
    def non_decreasing(self) -> bool:
        return bool(np.all(self._steps[1] >= -self._steps[2]))

    @cached_property
    def convex(self) -> bool:
        grid, rises, noise = self._steps
        slopes, doubt = rises / np.diff(grid), noise / np.diff(grid)
        return bool(np.all(slopes + doubt >= np.maximum.accumulate(slopes - doubt)))

    @cached_property
    def peaks(self) -> Array:
        """The local maxima."""
        grid, rises, noise = self._steps
        moving = np.flatnonzero(abs(rises) > noise)
        turns = np.flatnonzero((rises[moving[:-1]] > 0) & (rises[moving[1:]] < 0))
        heights = np.append(0, rises.cumsum())
        spans = (np.arange(moving[turn] + 1, moving[turn + 1] + 1) for turn in turns)
        tops = np.array([grid[span[heights[span].argmax()]] for span in spans])
        return tops[np.argsort(abs(tops))[:_MOST_ROOTS]]


@lru_cache(maxsize=256)
def outline(f: Expr) -> Outline:
    """The outline of ``f``."""
    half = np.sinh(np.linspace(0, np.arcsinh(10 * FAR), 1001)) / 10
    grid, kinks, pole = np.append(-half[:0:-1], half), np.empty(0), np.inf
    for part, of_slope, at_levels, is_divisor in dict.fromkeys(_equations(f)):
        function = partial(_last, program(part, of_slope))
        found = _crossings(function, grid, _LEVELS if at_levels else _LEVELS[:1])[:_MOST_ROOTS]
        if not len(found):
            continue
        if is_divisor:
            pole = min(pole, found[0], key=abs)
        kinks = np.union1d(kinks, found[abs(function(found)) < _LEVELS[2] / 2])
        grid = _filled(np.union1d(grid, found), found)
    return Outline(grid, program(f)(grid)[0], kinks, float(pole))


def _last(outputs: Program, t: Array) -> Array:
    return outputs(t)[-1]


class _Equation(NamedTuple):
    """Where a part of a formula, or its slope, is 0 or at one of the levels."""

    part: Expr
    of_slope: bool = False
    at_levels: bool = False
    is_divisor: bool = False


def _equations(f: Expr) -> Iterator[_Equation]:
    """What to solve, innermost first."""

    def inside(g: Expr) -> Iterator[_Equation]:
        for arg in g.args if g.varies else ():
            yield from inside(arg)
        if not g.varies or g.op in ("t", "add", "mul"):
            return
        kink = g.op in ("min", "max")
        part = g.args[0] - g.args[1] if kink else g.args[-1] if g.op == "div" else g.args[0]
        if _curved(part):
            yield _Equation(part, of_slope=True)
        if g.op == "div" or (g.op == "pow" and g.args[1].value < 0):
            yield _Equation(part, is_divisor=not part.holds("exp"))
        yield _Equation(part, at_levels=not kink and not part.holds("exp"))

    yield from inside(f)
    if _curved(f):
        yield _Equation(f, of_slope=True)


def _curved(f: Expr) -> bool:
    """Whether ``f`` can turn anywhere but at a kink."""
    product = f.op == "mul" and all(arg.varies for arg in f.args)
    return f.varies and (
        product or f.op not in ("t", "add", "mul", "min", "max") or any(map(_curved, f.args))
    )


def _filled(grid: Array, knots: Array) -> Array:
    """The grid with a few points on either side of each new knot."""
    at = np.searchsorted(grid, knots)
    sides = np.concatenate([grid[np.maximum(at - 1, 0)], grid[np.minimum(at + 1, len(grid) - 1)]])
    centres = np.tile(knots, 2)[:, None]
    return np.union1d(grid, centres + (sides[:, None] - centres) * np.array([0.25, 0.5, 0.75]))


def _crossings(function: Callable[[Array], Array], grid: Array, levels: Array) -> Array:
    """Where ``function`` meets one of the levels between points of the grid, nearest to 0 first."""
    signs = np.sign(function(grid) - levels[:, None])
    changes = (signs[:, :-1] != signs[:, 1:]) & ~np.isnan(signs[:, :-1] + signs[:, 1:])
    level, cell = np.nonzero(changes)
    nearest = np.argsort(abs(grid[cell]))[: 20 * _MOST_ROOTS]
    level, cell = level[nearest], cell[nearest]
    low, high, each = grid[cell], grid[cell + 1], np.arange(len(cell))
    for _ in range(_ROUNDS if len(cell) else 0):
        points = low[:, None] + (high - low)[:, None] * np.linspace(0, 1, _PARTS + 1)
        points[:, -1] = high
        first = (np.sign(function(points) - levels[level, None]) != signs[level, cell, None]).argmax(axis=1)
        low, high = points[each, first - 1], points[each, first]
    roots = np.unique([_tidy(root) for root in np.where(signs[level, cell] == 0, low, high)])
    return roots[np.argsort(abs(roots), kind="stable")]


def _tidy(root: float) -> float:
    """A root as the short decimal that it was most likely meant to be."""
    short = round(float(f"{root:.13g}"), 15)
    return short + 0.0 if abs(short - root) <= 1e-15 * max(1, abs(root)) else root
