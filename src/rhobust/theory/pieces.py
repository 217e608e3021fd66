"""A distribution in the plane cut into pieces of known mass, on each of which w·x can be bounded."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses.exact.forms import exact
from rhobust.losses.intervals import ROUNDING, Bounds
from rhobust.threat.ball import norm

#: Up to so many distinct weights are read as the simple fractions that they stand for, so that 0.1 + 0.2 is 0.3.
FEW_WEIGHTS = 200
#: Whole numbers are added in digits of this many bits, which a float product keeps exact for 2²⁸ rows.
DIGIT_BITS = 24
#: The slices of a Gaussian end at this many standard deviations. Less than this mass lies beyond.
TAIL_DEVIATIONS, TAIL_MASS = 40.0, Fraction(1, 10**349)

#: Bounds on each coordinate of a vector.
Vector = tuple[Bounds, Bounds]


class Masses:
    """Weights as whole numbers, so that two sums of them compare exactly however small a weight is."""

    def __init__(self, weights: Array) -> None:
        distinct, place = np.unique(weights, return_inverse=True)
        fractions = list(map(exact if len(distinct) <= FEW_WEIGHTS else Fraction, distinct.tolist()))
        denominator = math.lcm(*(fraction.denominator for fraction in fractions))
        counts = np.array([int(fraction * denominator) for fraction in fractions], dtype=object)
        shifts = range(0, max(counts).bit_length(), DIGIT_BITS)
        self._units = np.array([1 << shift for shift in shifts], dtype=object)
        self._digits = (counts[:, None] // self._units % (1 << DIGIT_BITS)).astype(float)[place]
        self.counts: Array = counts[place]
        self.total: int = self.counts.sum()
        self.chances: Array = (counts / self.total).astype(float)[place]

    def of(self, chosen: Array) -> Array:
        """For each row of a mask, the whole number that its weights add up to."""
        return (chosen @ self._digits).astype(np.int64).astype(object) @ self._units

    def share(self, chosen: Array) -> Fraction:
        """The probability of one mask."""
        return Fraction(self.of(chosen[None])[0], self.total)


@dataclass(frozen=True, eq=False)
class Pieces:
    """The label and the weight of each piece."""

    y: Array
    weights: Array

    @property
    def left_out(self) -> Fraction:
        """A bound on the probability that no piece holds."""
        return Fraction(0)

    @cached_property
    def masses(self) -> Masses:
        return Masses(self.weights)

    @property
    def atomic(self) -> bool:
        """Whether each piece is one point."""
        return False

    def extent(self, p: float) -> float:
        """The greatest ‖x‖."""
        raise NotImplementedError

    def project(self, w: Vector, velocity: Vector) -> tuple[Bounds, Bounds]:
        """Bounds (models, pieces) on w·x, and on how fast it changes as w moves with the given velocity."""
        raise NotImplementedError


def _dot(w: Vector, x: Vector) -> Bounds:
    return w[0] * x[0] + w[1] * x[1]


def _columns(X: Array) -> Vector:
    return Bounds.exactly(X[:, 0]), Bounds.exactly(X[:, 1])


@dataclass(frozen=True, eq=False)
class Boxes(Pieces):
    """Each piece lies within ``half_widths`` of its centre, along each axis."""

    centres: Array
    half_widths: Array

    @cached_property
    def atomic(self) -> bool:
        return not self.half_widths.any()

    @cached_property
    def _coordinates(self) -> Vector:
        if self.atomic:
            return _columns(self.centres)
        first, second = (
            Bounds(centre - half - ROUNDING, centre + half + ROUNDING)
            for centre, half in zip(self.centres.T, self.half_widths.T, strict=True)
        )
        return first, second

    def extent(self, p: float) -> float:
        return float(norm(abs(self.centres) + self.half_widths, p).max())

    def project(self, w: Vector, velocity: Vector) -> tuple[Bounds, Bounds]:
        return _dot(w, self._coordinates), _dot(velocity, self._coordinates)


@dataclass(frozen=True, eq=False)
class Slices(Pieces):
    """Gaussians, each cut across w: w·x is w·mean + z·‖factorᵀw‖, with a standard normal z in a known range."""

    means: Array
    factors: Array
    component: Array
    z: Bounds

    @property
    def left_out(self) -> Fraction:
        return TAIL_MASS

    def extent(self, p: float) -> float:
        return float(norm(abs(self.means) + self.z.size.max() * norm(self.factors, 2), p).max())

    def project(self, w: Vector, velocity: Vector) -> tuple[Bounds, Bounds]:
        axes = _columns(self.factors[:, :, 0]), _columns(self.factors[:, :, 1])
        along, turning = ((_dot(vector, axes[0]), _dot(vector, axes[1])) for vector in (w, velocity))
        deviation = (along[0] ** 2 + along[1] ** 2) ** 0.5
        growth = _dot(along, turning) * deviation**-1
        fastest = ((turning[0] ** 2 + turning[1] ** 2) ** 0.5).high
        growth = Bounds(np.maximum(growth.low, -fastest), np.minimum(growth.high, fastest))
        s, speed = (
            self._by_piece(_dot(vector, _columns(self.means))) + self._by_piece(size) * self.z
            for vector, size in ((w, deviation), (velocity, growth))
        )
        return s, speed

    def _by_piece(self, by_component: Bounds) -> Bounds:
        return Bounds(by_component.low[:, self.component], by_component.high[:, self.component])
