"""Bounds on a formula and on its slope over arrays of intervals, rounded outwards."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses.expression import Expr
from rhobust.losses.numeric import constant_value, stable

#: Bounds move outwards by this share at each step: more than the rounding of NumPy's elementary functions.
ROUNDING = 1e-15
#: Stands for a size that underflowed, so that it is never taken for an exact 0.
TINY = 1e-290
#: Stands for a size that overflowed, so that 0 times it is still 0.
HUGE = 1e290


@dataclass(frozen=True)
class Bounds:
    """low ≤ x ≤ high, for each cell of two arrays. Both are 0 only where x is exactly 0."""

    low: Array
    high: Array

    @classmethod
    def exactly(cls, value: Array) -> Bounds:
        return cls(value, value)

    @classmethod
    def rounded(cls, first: Array, second: Array) -> Bounds:
        """Around two computed values, in either order."""
        low, high = np.minimum(first, second).clip(-HUGE, HUGE), np.maximum(first, second).clip(-HUGE, HUGE)
        return cls(low - ROUNDING * abs(low), high + ROUNDING * abs(high))

    @property
    def middle(self) -> Array:
        return (self.low + self.high) / 2

    @property
    def size(self) -> Array:
        """The greatest |x|."""
        return np.maximum(-self.low, self.high)

    @property
    def is_zero(self) -> Array:
        return self.size == 0

    def __abs__(self) -> Bounds:
        return Bounds(np.maximum(np.maximum(self.low, -self.high), 0), self.size)

    def __neg__(self) -> Bounds:
        return Bounds(-self.high, -self.low)

    def __add__(self, other: Bounds) -> Bounds:
        low = self.low + other.low - ROUNDING * (abs(self.low) + abs(other.low))
        return Bounds(low, self.high + other.high + ROUNDING * (abs(self.high) + abs(other.high)))

    def __sub__(self, other: Bounds) -> Bounds:
        return self + -other

    def __mul__(self, other: Bounds) -> Bounds:
        if self.low is self.high and other.low is not other.high:
            return other * self
        if other.low is other.high:
            product = Bounds.rounded(self.low * other.low, self.high * other.low)
        else:
            a, b, c, d = (own * end for own in (self.low, self.high) for end in (other.low, other.high))
            product = Bounds.rounded(
                np.minimum(np.minimum(a, b), np.minimum(c, d)), np.maximum(np.maximum(a, b), np.maximum(c, d))
            )
        return product.unless_underflowed(self, other)

    def __pow__(self, power: float) -> Bounds:
        if power == 0:
            return ONE
        if power < 0:
            base = self**-power
            pole = (base.low <= 0) & (base.high >= 0)
            inverse = Bounds.rounded(np.divide(1, base.low), np.divide(1, base.high))
            return inverse.where(~pole, Bounds(np.where(base.low < 0, -HUGE, inverse.low.clip(0)), HUGE))
        base = self if power % 2 == 1 else abs(self)
        return Bounds.rounded(np.power(base.low, power), np.power(base.high, power)).unless_underflowed(self)

    def unless_underflowed(self, *factors: Bounds) -> Bounds:
        """A product is exactly 0 only if a factor is."""
        lost = self.is_zero
        if not lost.any():
            return self
        for factor in factors:
            lost = lost & ~factor.is_zero
        return self.where(~lost, Bounds(-TINY, TINY))

    def where(self, condition: Array, otherwise: Bounds) -> Bounds:
        return Bounds(
            np.where(condition, self.low, otherwise.low), np.where(condition, self.high, otherwise.high)
        )

    def hull(self, other: Bounds) -> Bounds:
        return Bounds(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def mean(self, weights: Array) -> Bounds:
        """The weighted sum along the last axis."""
        slack = ROUNDING * (1 + len(weights) / 4)
        low, high = (
            np.broadcast_to(end, (*np.shape(end)[:-1], len(weights))) for end in (self.low, self.high)
        )
        return Bounds(
            low @ weights - slack * (abs(low) @ weights), high @ weights + slack * (abs(high) @ weights)
        )


ZERO, ONE = Bounds.exactly(np.float64(0)), Bounds.exactly(np.float64(1))


def value_and_slope(f: Expr, t: Bounds) -> tuple[Bounds, Bounds]:
    """Bounds on f and on f′. Across a kink the slope's bounds hold both one-sided derivatives."""
    known: dict[Expr, tuple[Bounds, Bounds]] = {}

    def visit(g: Expr) -> tuple[Bounds, Bounds]:
        if not g.varies:
            return Bounds.exactly(np.float64(constant_value(g))), ZERO
        if g.op == "t":
            return t, ONE
        if g not in known:
            known[g] = _step(g.op, *(part for arg in g.args for part in visit(arg)))
        return known[g]

    with np.errstate(all="ignore"):
        return visit(stable(f))


def _chained(inner: Bounds, outer: Bounds) -> Bounds:
    return ZERO if inner is ZERO else outer if inner is ONE else outer * inner


def _added(first: Bounds, second: Bounds) -> Bounds:
    return second if first is ZERO else first if second is ZERO else first + second


def _step(op: str, a: Bounds, da: Bounds, b: Bounds = ZERO, db: Bounds = ZERO) -> tuple[Bounds, Bounds]:
    match op:
        case "add":
            return a + b, _added(da, db)
        case "mul":
            return a * b, _added(_chained(da, b), _chained(db, a))
        case "div":
            inverse = b**-1
            return a * inverse, _added(da, _chained(db, -a * inverse)) * inverse
        case "pow":
            return a ** float(b.low), _chained(da, a ** float(b.low - 1) * b)
        case "max":
            return greater(a, b), active_slope(a, da, b, db)
        case "min":
            return -greater(-a, -b), active_slope(-a, da, -b, db)
        case "logaddexp":
            value = Bounds(np.logaddexp(a.low, b.low), np.logaddexp(a.high, b.high))
            error = ROUNDING * 4 * np.minimum(1, _exp(-abs(a - b)).high)
            slope = _added(_chained(da, _sigmoid(a - b)), _chained(db, _sigmoid(b - a)))
            return value + Bounds(-error, error), slope
    value, outer = _function(op, a)
    return value, _chained(da, outer)


def greater(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(np.maximum(a.low, b.low), np.maximum(a.high, b.high))


def active_slope(a: Bounds, da: Bounds, b: Bounds, db: Bounds) -> Bounds:
    """The slope of max(a, b)."""
    return da.where(a.low > b.high, db.where(b.low > a.high, da.hull(db)))


def _exp(u: Bounds) -> Bounds:
    value = Bounds.rounded(np.exp(u.low), np.exp(u.high))
    return Bounds(np.where(value.low > TINY, value.low, 0), np.maximum(value.high, TINY))


def _sigmoid(u: Bounds) -> Bounds:
    return _exp(-Bounds.rounded(np.logaddexp(0, -u.low), np.logaddexp(0, -u.high)))


def _function(op: str, u: Bounds) -> tuple[Bounds, Bounds]:
    """A function of one argument, and its derivative."""
    match op:
        case "exp":
            return _exp(u), _exp(u)
        case "log":
            return Bounds.rounded(np.log(np.maximum(u.low, 0)), np.log(np.maximum(u.high, TINY))), u**-1
        case "tanh":
            decay = _exp(abs(u) * Bounds.exactly(-2.0))
            slope = Bounds.rounded(*(4 * end / (1 + end) ** 2 for end in (decay.low, decay.high)))
            return Bounds.rounded(np.tanh(u.low), np.tanh(u.high)), slope
        case "atan":
            return Bounds.rounded(np.atan(u.low), np.atan(u.high)), (ONE + u**2) ** -1
        case "erf":
            from scipy.special import erf

            return Bounds.rounded(erf(u.low), erf(u.high)), _exp(-(u**2)) * Bounds.exactly(
                2 / math.sqrt(math.pi)
            )
    half_width = (u.high - u.low) / 2 + ROUNDING * (1 + u.size)
    sin, cos = (
        Bounds((middle - half_width).clip(-1), (middle + half_width).clip(max=1))
        for middle in (np.sin(u.middle), np.cos(u.middle))
    )
    return (sin, cos) if op == "sin" else (cos, -sin)
