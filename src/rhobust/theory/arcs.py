"""One-parameter families of models at one input, and the three sides that a model can be on.

At one x a model is robustly NEGATIVE (hi < 0), FRAGILE (lo ≤ 0 ≤ hi) or robustly POSITIVE (lo > 0), and its
adversarial inner risk depends on nothing else. A hypothesis set names a few arcs such that every model has one
on an arc, on its own side, that loses no more on either label.
"""

from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple, TypeVar

from rhobust._utils.arrays import Array
from rhobust.losses.exact.curve import curve, value
from rhobust.losses.exact.enclosure import sign
from rhobust.losses.exact.signs import Point
from rhobust.losses.expression import ZERO, Expr, T

Chance = TypeVar("Chance", Fraction, Array)
Span = tuple[Point, Point]


class Side(IntEnum):
    NEGATIVE, FRAGILE, POSITIVE = -1, 0, 1

    @property
    def opposite(self) -> "Side":
        return Side(-self)

    def adversarial_risk(self, eta: Chance) -> Chance:
        """The adversarial inner risk of every model on this side."""
        return eta * int(self <= 0) + (1 - eta) * int(self >= 0)


@dataclass(frozen=True)
class Arc:
    """The models for start ≤ t ≤ stop: their w·x, b and scores as functions of t. lo and hi are monotone.

    Attributes:
        attained: False if the set may lack some of these models. They then serve as lower bounds only.
    """

    s: Expr
    bias: Expr
    lo: Expr
    score: Expr
    hi: Expr
    start: Point
    stop: Point
    attained: bool = True

    @classmethod
    def constants(cls, largest: Point, attained: bool = True) -> "Arc":
        """The constant functions up to a size."""
        return cls(ZERO, T, T, T, T, -largest, largest, attained)

    def clearance(self, side: Side) -> Expr:
        """What is above 0 just where a model is on this robust side."""
        return self.lo if side is Side.POSITIVE else -self.hi

    def side_at(self, t: Fraction) -> Side:
        robust = (side for side in (Side.POSITIVE, Side.NEGATIVE) if sign(value(self.clearance(side), t)) > 0)
        return next(robust, Side.FRAGILE)


class Section(NamedTuple):
    """The closure of the part of an arc on one side. It holds ``inner`` and lies within ``outer``."""

    arc: Arc
    outer: Span
    inner: Span | None


@lru_cache(maxsize=1 << 9)
def section(arc: Arc, side: Side) -> Section | None:
    """The part of an arc on a side, or None if it is proved to have none."""
    whole = (arc.start, arc.stop)
    if side is not Side.FRAGILE:
        outer, inner = above_zero(arc.clearance(side), whole)
    else:
        first, second = (_at_most_zero(arc.clearance(Side(robust)), whole) for robust in (1, -1))
        outer, inner = _common(first[0], second[0]), _common(first[1], second[1])
    return outer and Section(arc, outer, inner)


def above_zero(f: Expr, span: Span) -> tuple[Span | None, Span | None]:
    """Spans around and within the closure of the part where a monotone function is above 0."""
    if span[0] == span[1]:
        return (span, span) if sign(value(f, span[0])) > 0 else (None, None)
    parts = curve(f, *span).signs()
    perhaps = [end for part in parts if part.sign in (1, None) for end in part[:2]]
    surely = [end for part in parts if part.sign == 1 for end in part[:2]]
    return _hull(perhaps), _hull(surely)


def _at_most_zero(f: Expr, span: Span) -> tuple[Span | None, Span | None]:
    parts = curve(f, *span).signs()
    surely: list[Point] = [end for end in span if isinstance(end, Fraction) and sign(value(f, end)) <= 0]
    surely += [end for part in parts if part.sign in (-1, 0) for end in part[:2]]
    perhaps = [end for part in parts if part.sign is None for end in part[:2]]
    return _hull(surely + perhaps), _hull(surely)


def _hull(points: list[Point]) -> Span | None:
    return (min(points), max(points)) if points else None


def _common(first: Span | None, second: Span | None) -> Span | None:
    if not (first and second):
        return None
    start, stop = max(first[0], second[0]), min(first[1], second[1])
    return (start, stop) if start <= stop else None
