"""An ``Expr`` with enough care to tell an exact tie from a difference of any smallness.

A value is an exact fraction plus a floating tail of 60 digits and unlimited exponent. Piecewise rational
formulas have no tail at all. A saturated sigmoid is 1 plus a tail of, say, −1e-4000, which no fixed
precision would keep.
"""

from __future__ import annotations

from fractions import Fraction
from functools import lru_cache
from typing import Any

from mpmath import MPContext

from rhobust.losses.expression import Expr
from rhobust.losses.numeric import logarithm

_mp = MPContext()
_mp.dps = 60
_NOTHING, _TIE, _HUGE = _mp.mpf(0), _mp.mpf("1e-45"), _mp.mpf("1e20")


def _float(number: Fraction) -> Any:
    return _mp.mpf(number.numerator) / number.denominator


class Precise:
    """exact + tail. ``noise`` is the size of all that was summed into the tail, which bounds its rounding."""

    __slots__ = ("exact", "noise", "tail")

    def __init__(self, exact: Fraction | int, tail: Any = _NOTHING, noise: Any = None) -> None:
        self.exact, self.tail = exact if type(exact) is Fraction else Fraction(exact), tail
        self.noise = (abs(tail) if tail else _NOTHING) if noise is None else noise

    @property
    def whole(self) -> Any:
        return _float(self.exact) + self.tail if self.exact else self.tail

    def fraction(self) -> Fraction:
        """The value as a fraction: exact if it has no tail, and otherwise to 60 digits."""
        if not self.tail or abs(self.tail) < _TIE**100:
            return self.exact
        sign, digits, exponent, _ = self.tail._mpf_
        return self.exact + (-1) ** sign * int(digits) * Fraction(2) ** min(int(exponent), 4000)

    def __float__(self) -> float:
        return float(self.whole)

    def __add__(self, other: Precise) -> Precise:
        if not other.noise:
            return Precise(self.exact + other.exact, self.tail, self.noise)
        return Precise(self.exact + other.exact, self.tail + other.tail, self.noise + other.noise)

    def __neg__(self) -> Precise:
        return Precise(-self.exact, -self.tail if self.noise else _NOTHING, self.noise)

    def __sub__(self, other: Precise) -> Precise:
        return self + -other

    def __mul__(self, other: Precise) -> Precise:
        exact = self.exact * other.exact
        if not self.noise:
            self, other = other, self
        if not self.noise:
            return Precise(exact)
        factor = other.whole
        if not other.noise:
            return Precise(exact, self.tail * factor, self.noise * abs(factor))
        own = _float(self.exact)
        return Precise(
            exact, self.tail * factor + own * other.tail, self.noise * abs(factor) + other.noise * abs(own)
        )

    def __truediv__(self, other: Precise) -> Precise:
        if not (self.noise or other.noise):
            return Precise(self.exact / other.exact)
        whole = other.whole
        if abs(other.tail) < abs(whole) / 2:
            ratio = self.exact / other.exact
            return Precise(ratio, (self.tail - _float(ratio) * other.tail) / whole)
        if abs(other.tail) > _HUGE and _TIE < abs(leading := self.tail / other.tail) < _HUGE:
            ratio = Fraction(float(leading)).limit_denominator(10**6)
            if abs(leading - _float(ratio)) < _TIE:  # two huge terms cancel, as in eᵗ/(1 + eᵗ)
                return Precise(ratio, _float(self.exact - ratio * other.exact) / whole)
        return Precise(0, self.whole / whole)

    def compare(self, other: Precise) -> int:
        """−1, 0 or 1. Values that agree to 45 digits of all that is inexact in them are equal."""
        if not (self.noise or other.noise):
            return (self.exact > other.exact) - (self.exact < other.exact)
        gap, noise = self.tail - other.tail, self.noise + other.noise
        if self.exact != other.exact:
            gap = gap + _float(self.exact - other.exact)
            noise = noise + _float(abs(self.exact) + abs(other.exact))
        return 0 if abs(gap) <= _TIE * noise else 1 if gap > 0 else -1

    def __lt__(self, other: Precise) -> bool:
        return self.compare(other) < 0


@lru_cache(maxsize=1 << 16)
def precise_value(f: Expr, t: Fraction) -> Precise:
    """f(t). Raises ``ArithmeticError`` where it is not defined."""
    return _value(f, t)


@lru_cache(maxsize=1024)
def _constant(f: Expr) -> Precise:
    """An irrational constant counts as its first 60 digits, exactly, so that it swallows no tail."""
    if f.op in ("const", "pi"):
        return Precise(f.value if f.op == "const" else Precise(0, +_mp.pi).fraction())
    return Precise(_apply(f, Fraction(0)).fraction())


def _value(f: Expr, t: Fraction) -> Precise:
    return Precise(t) if f.op == "t" else _apply(f, t) if f.varies else _constant(f)


def _apply(f: Expr, t: Fraction) -> Precise:
    if f.op == "log" and f.varies and (inner := logarithm(f.args[0])):
        return _value(inner, t)
    a, b = (values := [_value(arg, t) for arg in f.args])[0], values[-1]
    match f.op:
        case "add":
            return a + b
        case "mul":
            return a * b
        case "div":
            return a / b
        case "min":
            return min(a, b)
        case "max":
            return b if a < b else a
        case "pow":
            return _power(a, b.exact)
        case "logaddexp":
            low, high = sorted(values)
            return high + Precise(0, _mp.log1p(_exp((low - high).whole)))
        case "log":
            if a.whole <= 0:
                raise ArithmeticError
            return Precise(0, _mp.log1p(a.tail) if a.exact == 1 else _mp.log(a.whole))
        case "exp":
            return Precise(0, _exp(a.whole)) if a.exact or abs(a.tail) > 1 else Precise(1, _mp.expm1(a.tail))
    u = a.whole
    if f.op in ("tanh", "erf") and abs(u) > 1:
        sign = 1 if u > 0 else -1
        rest = 2 / (_exp(2 * abs(u)) + 1) if f.op == "tanh" else _mp.erfc(min(abs(u), _HUGE))
        return Precise(sign, -sign * rest)
    return Precise(0, getattr(_mp, f.op)(u))


def _exp(u: Any) -> Any:
    return _mp.exp(max(min(u, _HUGE**5), -(_HUGE**5)))  # a tower of exponentials must not take for ever


def _power(base: Precise, exponent: Fraction) -> Precise:
    whole_power = exponent.denominator == 1
    if not base.noise and (whole_power or base.exact in (0, 1)):
        return Precise(base.exact**exponent.numerator)
    if base.whole < 0 and not whole_power:
        raise ArithmeticError
    if base.exact and (whole_power or base.exact == 1) and abs(share := base.tail / _float(base.exact)) < 0.5:
        return Precise(base.exact**exponent.numerator) * Precise(
            1, _mp.expm1(_float(exponent) * _mp.log1p(share))
        )
    return Precise(0, base.whole ** (exponent.numerator if whole_power else _float(exponent)))


@lru_cache(maxsize=1 << 14)
def exact(number: float) -> Fraction:
    """The simple fraction that a float stands for: 0.1 is 1/10, and 0.333… is 1/3."""
    written = Fraction(repr(float(number)))
    if written.denominator <= 10**13:
        return written
    simple = written.limit_denominator(10**7)
    return simple if abs(simple - written) <= 1e-15 * max(1, abs(number)) else written
