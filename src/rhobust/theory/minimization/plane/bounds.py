"""Bounds on the margins of all models g(w·x) + b in a cell of parameters, for a distribution in the plane.

A cell is a range of each of three coordinates: the *direction* of w, the *bias*, and the *scale* by which the unit
vector in that direction is multiplied. The direction runs from 0 to 8 around the square max(|w₁|, |w₂|) = 1, so
that no trigonometry is needed and each coordinate of w is monotone between two whole numbers.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses.intervals import ZERO, Bounds, value_and_slope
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
        if isinstance(self.pieces, Boxes) and self.pieces.atomic:
            return hopeless(self.hypotheses, self.pieces.centres, self.pieces.y, self.radius)
        return np.zeros(len(self.pieces.y), dtype=bool)
