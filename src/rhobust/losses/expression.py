"""A function of ``t`` as a tree of a few primitives, with exact constants, and its derivative."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache


@dataclass(frozen=True)
class Expr:
    """One node. ``op`` is

    - a leaf: ``t``, ``pi``, or ``const`` (the number is ``value``);
    - ``add``, ``mul``, ``div``, ``min``, ``max``, or ``pow`` (whose exponent never holds ``t``);
    - ``exp``, ``log``, ``tanh``, ``atan``, ``sin``, ``cos`` or ``erf``.

    Two more are never parsed, only derived: ``logaddexp``, and ``pick(a, b, x, y)``, which is x where
    a > b and y elsewhere.
    """

    op: str
    args: tuple[Expr, ...] = ()
    value: Fraction = Fraction(0)

    @cached_property
    def varies(self) -> bool:
        """Whether ``t`` occurs in it."""
        return self.op == "t" or any(arg.varies for arg in self.args)

    def holds(self, *ops: str) -> bool:
        """Whether one of these primitives is applied to something that varies."""
        return self.varies and (self.op in ops or any(arg.holds(*ops) for arg in self.args))

    @cached_property
    def _hash(self) -> int:
        return hash((self.op, self.args, self.value))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type, tuple]:
        return Expr, (self.op, self.args, self.value)  # a string's hash differs between processes

    def __add__(self, other: Expr) -> Expr:
        if self.op == other.op == "const":
            return const(self.value + other.value)
        return other if self == ZERO else self if other == ZERO else call("add", self, other)

    def __mul__(self, other: Expr) -> Expr:
        if other.op == "const" and self.op != "const":
            return other * self
        if self.op == other.op == "const":
            return const(self.value * other.value)
        if self.op == "const" and other.op == "mul" and other.args[0].op == "const":
            return (self * other.args[0]) * other.args[1]
        return other if self == ONE else call("mul", self, other)

    def __truediv__(self, other: Expr) -> Expr:
        if other.op == "const" and other.value:
            return const(1 / other.value) * self
        return call("div", self, other)

    def __pow__(self, other: Expr) -> Expr:
        if other.varies:
            return call("exp", other * call("log", self))
        return self if other == ONE else call("pow", self, other)

    def __neg__(self) -> Expr:
        return const(-1) * self

    def __sub__(self, other: Expr) -> Expr:
        return self + -other


def const(number: float | Fraction) -> Expr:
    """A constant. A float means the decimal that it prints as, so 1 - 0.8 is exactly 0.2."""
    return Expr("const", value=Fraction(str(number)) if isinstance(number, float) else Fraction(number))


def call(op: str, *args: Expr) -> Expr:
    """The primitive ``op`` applied to ``args``."""
    return Expr(op, args)


T, PI, ZERO, ONE, TWO = Expr("t"), Expr("pi"), const(0), const(1), const(2)


@lru_cache(maxsize=4096)
def composed(f: Expr, inner: Expr) -> Expr:
    """f(inner(t))."""
    if not f.varies:
        return f
    return inner if f.op == "t" else call(f.op, *(composed(arg, inner) for arg in f.args))


@lru_cache(maxsize=4096)
def derivative(f: Expr) -> Expr:
    """df/dt. At a kink it is one of the two one-sided derivatives."""
    if not f.varies:
        return ZERO
    if f.op == "t":
        return ONE
    a, b = f.args[0], f.args[-1]
    da, db = derivative(a), derivative(b)
    match f.op:
        case "add":
            return da + db
        case "mul":
            return _times(da, b) + _times(db, a)
        case "div":
            return (da - _times(db, f)) / b
        case "max":
            return call("pick", a, b, da, db)
        case "min":
            return call("pick", b, a, da, db)
        case "pick":
            return call("pick", *f.args[:2], derivative(f.args[2]), db)
        case "logaddexp":
            return _times(da, call("exp", a - f)) + _times(db, call("exp", b - f))
        case "log":
            return da / a
        case "atan":
            return da / (ONE + a * a)
        case "pow":
            outer = b * a ** (b - ONE)
        case "exp":
            outer = f
        case "tanh":
            outer = ONE - f * f
        case "sin":
            outer = call("cos", a)
        case "cos":
            outer = -call("sin", a)
        case "erf":
            outer = TWO / PI ** const(0.5) * call("exp", -(a * a))
    return _times(da, outer)


def _times(slope: Expr, factor: Expr) -> Expr:
    # Not folded into `*`: in a user's formula 0 * log(t) must stay undefined for t < 0.
    return ZERO if slope == ZERO else slope * factor
