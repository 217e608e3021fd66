"""Bounds on the risks of all models g(w·x) + b in a cell of parameters, for a distribution in the plane.

A cell is a range of each of three coordinates: the *direction* of w, the *bias*, and the *scale* by which the unit
vector in that direction is multiplied. The direction runs from 0 to 8 around the square max(|w₁|, |w₂|) = 1, so
that no trigonometry is needed and each coordinate of w is monotone between two whole numbers.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses.exact.curve import peaks
from rhobust.losses.exact.enclosure import fractions_around, maximum, minimum, sign
from rhobust.losses.exact.forms import Form, Unsettled, number, total
from rhobust.losses.exact.signs import plain_point
from rhobust.losses.intervals import ZERO, Bounds, active_slope, greater, value_and_slope
from rhobust.theory.calibration.landscape import Landscape
from rhobust.theory.hypotheses import BoundedLinear, Hypotheses
from rhobust.theory.minimization.models import hopeless
from rhobust.theory.pieces import Boxes, Pieces, Vector
from rhobust.threat.ball import dual_exponent, norm

DIRECTION, BIAS, SCALE = range(3)
OCTANTS = 8
#: Just across the end of a cell, to take in the other one-sided derivative at a corner of the unit ball.
NUDGE = 1e-13


def directions(places: Array) -> Array:
    """The points of the square at these places."""
    knots = np.array([1, 1, 0, -1, -1, -1, 0, 1, 1])
    return np.stack(
        [np.interp(shifted % OCTANTS, range(9), knots) for shifted in (places, places - 2)], axis=-1
    )


def angles(places: Array) -> Array:
    """The same directions in radians, from −π to π."""
    return np.arctan2(*directions(places).T[::-1])


def _unit_vectors(start: Array, stop: Array, q: float) -> tuple[Vector, Vector]:
    """Bounds on w, of unit ℓq norm, and on dw/d(direction), between two places of one octant.

    Up to order and signs w is (1, τ)/n with n = ‖(1, τ)‖, and dw/dτ is (−n′, n^(1−q))/n². All parts are monotone.
    """
    octant = np.floor((start + stop) / 2)
    ends = [np.where(octant % 2, octant + 1 - place, place - octant) for place in (start, stop)]
    sizes = [norm(np.stack([np.ones_like(end), end], axis=-1), q) for end in ends]

    def over(values: list[Array]) -> Bounds:
        return Bounds.rounded(*values) * Bounds(1 - 1e-15, 1 + 1e-15)

    shares = [end / size for end, size in zip(ends, sizes, strict=True)]
    major, minor = over([1 / size for size in sizes]), over(shares)
    if q == math.inf:
        slow, fast = Bounds.exactly(0 * start), Bounds.exactly(1 + 0 * start)
    else:
        slow = -(over([share ** (q - 1) for share in shares]) * major**2)
        fast = over([size ** (-1 - q) for size in sizes])
    turn, upright = Bounds.exactly(1 - 2 * (octant % 2)), (octant + 1) % 4 >= 2
    across, up = (Bounds.exactly(np.where(shifted % 8 < 4, 1.0, -1.0)) for shifted in (octant + 2, octant))

    def placed(larger: Bounds, smaller: Bounds) -> Vector:
        return smaller.where(upright, larger) * across, larger.where(upright, smaller) * up

    return placed(major, minor), placed(slow * turn, fast * turn)


class Margins(NamedTuple):
    """Bounds (cells, pieces) on a margin or a loss, and on its derivative along each coordinate."""

    value: Bounds
    slopes: list[Bounds]


class Projection(NamedTuple):
    """Bounds on w·x for the unit w of each cell, on its speed, and on the cells' bias and scale."""

    s: Bounds
    speed: Bounds
    bias: Bounds
    scale: Bounds


@dataclass(frozen=True, eq=False)
class Plane:
    """A distribution's pieces, and the models of a linear or generalised linear set.

    Attributes:
        dimension: that of the data. On a line w has two directions. If the plane lies in a larger space, the part
            of w that lies in it may have any length up to 1.
    """

    pieces: Pieces
    hypotheses: Hypotheses
    radius: float
    dimension: int = 2

    @cached_property
    def limits(self) -> Array:
        """The range of each coordinate."""
        scale = (float(self.dimension <= 2), 1.0)
        if isinstance(self.hypotheses, BoundedLinear):
            scale = (0.0, self.hypotheses.weight)
        return np.array([(0, OCTANTS), (-self.hypotheses.bias, self.hypotheses.bias), scale], dtype=float)

    def first_cells(self) -> Array:
        """(cells, coordinates, 2)."""
        starts = np.array([0.0, 4.0]) if self.dimension == 1 else np.arange(0, OCTANTS, 0.5)
        cells = np.tile(self.limits, (len(starts), 1, 1))
        cells[:, DIRECTION] = starts[:, None] + [0, 0.5 * (self.dimension > 1)]
        return cells

    def projection(self, cells: Array) -> Projection:
        q = dual_exponent(self.hypotheses.p)
        start, stop = cells[:, DIRECTION, :1], cells[:, DIRECTION, 1:]
        w, velocity = _unit_vectors(start, stop, q)
        for beyond in (start - NUDGE, stop + NUDGE) if np.any(stop > start) else ():
            other = _unit_vectors(beyond, beyond, q)[1]
            velocity = velocity[0].hull(other[0]), velocity[1].hull(other[1])
        bias, scale = (Bounds(cells[:, axis, :1], cells[:, axis, 1:]) for axis in (BIAS, SCALE))
        return Projection(*self.pieces.project(w, velocity), bias, scale)

    def margins(self, at: Projection, push: float, with_slopes: bool = True) -> Margins:
        """y·f(x′), where the attacker has pushed x by ``push`` radii towards the wrong side."""
        y = Bounds.exactly(self.pieces.y.astype(float))
        move = Bounds.exactly(-push * self.radius * self.pieces.y)
        if isinstance(self.hypotheses, BoundedLinear):
            growth = at.s + move
            inner = growth * at.scale
        else:
            growth = at.s
            inner = (at.s * at.scale if self.dimension > 2 else at.s) + move
        link, steepness = value_and_slope(self.hypotheses.g.expression, inner)
        margin = (link + at.bias if self.hypotheses.bias else link) * y
        if not with_slopes:
            return Margins(margin, [])
        scaled, outer = self.limits[SCALE, 0] == 0, steepness * y
        turning = at.speed * at.scale if scaled else at.speed
        return Margins(
            margin, [turning * outer, y if self.hypotheses.bias else ZERO, growth * outer if scaled else ZERO]
        )

    def worst_margins(self, cells: Array) -> Bounds:
        return self.margins(self.projection(cells), 1, with_slopes=False).value

    def errors(self, at: Projection) -> tuple[Array, Array]:
        """For each cell, the mass that all its models get wrong under attack, and the mass that some model may."""
        margin = self.margins(at, 1, with_slopes=False).value
        return self.pieces.masses.of((margin.high <= 0) | self.hopeless), self.pieces.masses.of(
            margin.low <= 0
        )

    @cached_property
    def hopeless(self) -> Array:
        """The points that no model gets right. Where the best margin is exactly 0, bounds alone never show it."""
        if isinstance(self.pieces, Boxes) and self.pieces.sharp:
            return hopeless(self.hypotheses, self.pieces.centres, self.pieces.y, self.radius)
        return np.zeros(len(self.pieces.y), dtype=bool)


class SurrogateBounds:
    """Bounds on the loss at each piece, for all models of a cell."""

    def __init__(self, plane: Plane, land: Landscape) -> None:
        self.plane, self.land = plane, land
        self._both_ends = land.supremum and not land.non_increasing
        self._peaks = peaks(land.phi) if self._both_ends else []
        #: For each float that bounds hold without rounding it outwards, the exact values that it may stand for.
        self._exact: dict[float, set[Form]] = {}
        self._heights = [
            (self._unrounded(land.phi.at(peak.start), 0), self._unrounded(peak.ceiling, 1))
            for peak in self._peaks
        ]
        self._least = -math.inf
        with suppress(Unsettled):
            for start, stop, branches in land.phi.pieces:
                if len(branches) == 1 and not branches[0].varies:
                    plateau = float(land.loss(float(plain_point(start, stop))))
                    self._exact.setdefault(plateau, set()).add(branches[0])
            self._least = self._unrounded(land.phi.least.bound, 0)

    def _unrounded(self, value: Form, end: int) -> float:
        """The float nearest to a lower (0) or an upper (1) bound on a value."""
        bound = fractions_around(value)[end]
        self._exact.setdefault(float(bound), set()).add(number(bound))
        return float(bound)

    def is_no_less(self, lower: Array, upper: Array) -> bool:
        """Whether, from bounds on their losses at each piece, one risk is proved to be at least another."""

        def meanings(bound: float) -> set[Form]:
            return self._exact.get(bound) or {number(Fraction(bound))}

        ambiguous = [bound for bound, values in self._exact.items() if len(values) > 1]
        rows = np.flatnonzero((lower != upper) | np.isin(lower, ambiguous))
        counts = self.plane.pieces.masses.counts
        leads = (
            (minimum(meanings(lower[row])) - maximum(meanings(upper[row]))) * counts[row] for row in rows
        )
        try:
            return sign(total(leads)) >= 0
        except Unsettled:
            return False

    @cached_property
    def lines(self) -> list[tuple[float, float, int]]:
        """For a piecewise linear loss of one margin: each piece's ends, and its slope in a common whole unit."""
        pieces = [] if self._both_ends else self.land.phi.pieces
        slopes = [piece.branches[0].slope.rational if len(piece.branches) == 1 else None for piece in pieces]
        known = [slope for slope in slopes if slope is not None]
        if len(known) < len(slopes):
            return []
        unit = math.lcm(*(slope.denominator for slope in known))
        return [
            (float(start), float(stop), int(slope * unit))
            for (start, stop, _), slope in zip(pieces, known, strict=True)
        ]

    def steepest_rise(self, cells: Array, way: int) -> int:
        """A whole number that is above 0 if, in some cell, the risk may rise as the bias moves one way."""
        pieces = self.plane.pieces
        margin = self.plane.margins(self.plane.projection(cells), float(self.land.supremum), False).value
        rises = np.full(margin.low.shape, -math.inf, dtype=object)
        for start, stop, slope in self.lines:
            own = (way * pieces.y).astype(object) * slope
            rises = np.where((margin.low <= stop) & (start <= margin.high), np.maximum(rises, own), rises)
        return max(rises @ pieces.masses.counts)

    def _of_margin(self, margin: Margins) -> Margins:
        """Where the loss is level its bounds are one number, so that a tie between two plateaus shows as one."""
        loss, slope = value_and_slope(self.land.phi.f, margin.value)
        if (level := slope.is_zero).any():
            plateau = self.land.loss(margin.value.middle)
            loss = Bounds.exactly(plateau).where(level & np.isin(plateau, list(self._exact)), loss)
        loss = Bounds(np.maximum(loss.low, self._least), loss.high)
        return Margins(loss, [ZERO if own is ZERO else own * slope for own in margin.slopes])

    def losses(self, at: Projection, with_slopes: bool = True) -> Margins:
        low = self.plane.margins(at, float(self.land.supremum), with_slopes)
        worst = self._of_margin(low)
        if not self._both_ends:
            return worst
        high = self.plane.margins(at, -1, with_slopes)
        rivals = [self._of_margin(high)]
        for peak, (least, most) in zip(self._peaks, self._heights, strict=True):
            start, stop = float(peak.start), float(peak.stop)
            surely = (low.value.high < start) & (stop < high.value.low)
            perhaps = (low.value.low <= stop) & (start <= high.value.high)
            height = Bounds(np.where(surely, least, -math.inf), np.where(perhaps, most, -math.inf))
            rivals.append(Margins(height, [ZERO] * len(worst.slopes)))
        for rival in rivals:
            pairs = zip(worst.slopes, rival.slopes, strict=True)
            slopes = [
                own if own is other is ZERO else active_slope(worst.value, own, rival.value, other)
                for own, other in pairs
            ]
            worst = Margins(greater(worst.value, rival.value), slopes)
        return worst
