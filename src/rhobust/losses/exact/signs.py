"""Where a form is positive, zero and negative."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import count, pairwise
from typing import NamedTuple, Protocol, TypeVar

from rhobust.losses.exact.enclosure import Box, enclose, sign
from rhobust.losses.exact.forms import ONE, UNIT, Form, Kind, Unsettled, factored, number, substituted

#: A value of t: a fraction, or ±inf.
Point = Fraction | float

#: After this many intervals a form is given up. Smooth losses take under fifty.
MOST_BOXES = 500
#: How many derivatives are tried on an interval before it is halved. Three settle a triple root.
MOST_DERIVATIVES = 3
#: An interval this narrow, as a share of |t|, is not halved: floats could not tell its halves apart.
FINEST = 1e-13
#: An irrational root is enclosed to this share of the interval in which it was found alone.
ROOT_WIDTH = 1e-11
#: A root is tested for being a fraction with a denominator up to this.
SIMPLE_DENOMINATOR = 100_000
#: A tail that is still unknown from here on is left so.
FARTHEST = 1e15


class Stretch(NamedTuple):
    """An open interval, and a sign that holds on all of it: −1, 0 or 1, or None where it is unknown."""

    start: Point
    stop: Point
    sign: int | None


class _Part(Protocol):
    @property
    def stop(self) -> Point: ...


Part = TypeVar("Part", bound=_Part)


def overlaid(start: Point, *partitions: Sequence[Part]) -> Iterator[tuple[Point, Point, list[Part]]]:
    """The common refinement of partitions of one interval: each piece's ends, and the part of each that holds it."""
    places = [0] * len(partitions)
    while places[0] < len(partitions[0]):
        parts = [partition[place] for partition, place in zip(partitions, places, strict=True)]
        stop = min(part.stop for part in parts)
        yield start, stop, parts
        places = [place + (part.stop == stop) for place, part in zip(places, parts, strict=True)]
        start = stop


def box_around(start: Point, stop: Point) -> Box:
    low, high = float(start), float(stop)
    return low and math.nextafter(low, -math.inf), high and math.nextafter(high, math.inf)


def plain_point(start: Point, stop: Point) -> Fraction:
    """A short decimal well inside an interval, since that is where exact roots tend to lie."""
    if start < 0 < stop:
        return Fraction(0)
    if stop <= 0:
        return -plain_point(-stop, -start)
    if stop > 1000 * (start + 1):
        return Fraction(10 * math.ceil(start) or 1)
    width = stop - start
    step = Fraction(10) ** math.floor(math.log10(width / 2) if width > 1e-300 else -300)
    point = round(Fraction(start + stop) / 2 / step) * step
    return point if start < point < stop else Fraction(start + stop) / 2


@lru_cache(maxsize=1 << 9)
def signs(form: Form, start: Point, stop: Point) -> list[Stretch]:
    """The signs of a form that is defined for start < t < stop. It can be 0 only where a stretch says so or ends."""
    if not form.varies:
        return [Stretch(start, stop, sign(form))]
    if form.is_affine:
        return _affine_signs(form, start, stop)
    if (bounds := enclose(form, box_around(start, stop))).strict and not start < 0 < stop:
        return [Stretch(start, stop, bounds.sign)]
    try:
        factors = _factor_signs(form, start, stop)
    except Unsettled:
        return _search(form, start, stop)
    return [
        Stretch(low, high, _product_sign([part.sign for part in parts]))
        for low, high, parts in overlaid(start, *factors)
    ]


def _product_sign(factors: list[int | None]) -> int | None:
    known = [factor for factor in factors if factor is not None]
    return math.prod(known) if 0 in known or len(known) == len(factors) else None


def _affine_signs(form: Form, start: Point, stop: Point) -> list[Stretch]:
    rate = Fraction(form.slope.terms[UNIT])
    root, rising = -form.terms.get(UNIT, 0) / rate, 1 if rate > 0 else -1
    if start < root < stop:
        return [Stretch(start, root, -rising), Stretch(root, stop, rising)]
    return [Stretch(start, stop, rising if root <= start else -rising)]


def _factor_signs(form: Form, start: Point, stop: Point) -> list[list[Stretch]]:
    # Brackets such as (t − c)⁴ stay shut, for accuracy near c, unless opening them leaves a line.
    outside, inside = factored(form, expand_affine=False)
    if any(atom.kind is Kind.SUM and atom.argument.is_affine for atom in inside.atoms):
        fully = factored(form)
        outside, inside = fully if fully[1].is_affine or not fully[1].varies else (outside, inside)
    simple = inside.is_affine or not inside.varies
    factors = [signs(inside, start, stop) if simple else _search(inside, start, stop)]
    for atom, power in outside:
        alone = Form({frozenset({(atom, 1)}): 1})
        match atom.kind:
            case Kind.SUM | Kind.ATAN:
                own = signs(atom.argument, start, stop)
            case Kind.LOG:
                own = signs(atom.argument - ONE, start, stop)
            case _:
                own = _search(alone, start, stop)
        odd = power.denominator == 1 and power % 2
        factors.append(own if odd else [part._replace(sign=part.sign and 1) for part in own])
    return factors


def _search(form: Form, start: Point, stop: Point) -> list[Stretch]:
    if found := _halved(form, start, stop):
        return found
    raise Unsettled("the formula bends too often to be followed")


@lru_cache(maxsize=1 << 8)
def _halved(form: Form, start: Point, stop: Point) -> list[Stretch] | None:
    """Halve the interval until the form or one of its derivatives has one sign on each part; None if too long."""
    ends = [start, Fraction(0), stop] if start < 0 < stop else [start, stop]
    waiting, found = deque(pairwise(ends)), []
    for _ in range(MOST_BOXES):
        if not waiting:
            break
        low, high = waiting.popleft()
        nearest = low if low >= 0 else -high
        if settled := _by_derivatives(form, low, high, MOST_DERIVATIVES if high - low < math.inf else 0):
            found += settled
        elif nearest > FARTHEST or high - low < FINEST * max(nearest, FINEST):
            found.append(Stretch(low, high, None))
        else:
            middle = plain_point(low, high)
            waiting += [(low, middle), (middle, high)]
    return None if waiting else sorted(found, key=lambda part: part.start)


def _by_derivatives(form: Form, start: Point, stop: Point, derivatives: int) -> list[Stretch] | None:
    if not form.terms:
        return [Stretch(start, stop, 0)]
    if (bounds := enclose(form, box_around(start, stop))).strict:
        return [Stretch(start, stop, bounds.sign)]
    try:
        slopes = derivatives and _by_derivatives(form.slope, start, stop, derivatives - 1)
        if not slopes:
            return None
        return [part for slope in slopes for part in _with_slope(form, slope)]
    except Unsettled:
        return None


def _with_slope(form: Form, slope: Stretch) -> list[Stretch]:
    """The signs on a stretch where the slope's sign is given."""
    start, stop = Fraction(slope.start), Fraction(slope.stop)
    if slope.sign is None:
        bounds = enclose(form, box_around(start, stop))
        return [Stretch(start, stop, bounds.sign if bounds.strict else None)]
    first, last = sign_at(form, start), sign_at(form, stop)
    if first * last >= 0:
        return [Stretch(start, stop, first or last)]
    low, high = _root(form, start, stop, first)
    parts = [Stretch(start, low, first), Stretch(low, high, None), Stretch(high, stop, last)]
    return [part for part in parts if part.start < part.stop]


def _root(form: Form, start: Fraction, stop: Fraction, first: int) -> tuple[Fraction, Fraction]:
    """Fractions around the one root between start and stop. They are equal if it is a simple fraction."""
    width = max(ROOT_WIDTH * min(float(stop - start), 1), FINEST * float(max(-start, stop)))
    guess = Fraction(_approximate_root(form, float(start), float(stop), first, width / 4))
    simple = guess.limit_denominator(SIMPLE_DENOMINATOR)
    if abs(simple - guess) < width and start < simple < stop and not sign_at(form, simple):
        return simple, simple
    while True:
        low, high = max(start, Fraction(float(guess) - width)), min(stop, Fraction(float(guess) + width))
        if (sign_at(form, low), sign_at(form, high)) == (first, -first):
            return low, high
        width *= 100


def _approximate_root(form: Form, low: float, high: float, first: int, width: float) -> float:
    """The Illinois method on the logarithms of the values. Every fourth step halves, which bounds the work."""
    sizes = [enclose(form, (end, end)).high for end in (low, high)]
    moved = None
    for step in count(1):
        share = 1 / (1 + math.exp(min(sizes[1] - sizes[0], 100))) if step % 4 else 0.5
        middle = min(max(low + (high - low) * share, low + width / 2), high - width / 2)
        bounds = enclose(form, (middle, middle))
        if high - low <= width or not (bounds.strict and low < middle < high):
            break
        end = int(bounds.sign != first)
        low, high = (low, middle) if end else (middle, high)
        sizes[end] = bounds.high
        sizes[1 - end] -= math.log(2) * (moved == end)
        moved = end
    return middle if low <= middle <= high else (low + high) / 2


def sign_at(form: Form, t: Fraction) -> int:
    bounds = enclose(form, box_around(t, t))
    return bounds.sign if bounds.strict else sign(substituted(form, number(t)))
