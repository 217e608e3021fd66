"""A formula on an interval: its smooth pieces, where it rises and falls, and its least value, all proved."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import groupby, product
from typing import NamedTuple

from rhobust.losses.exact import forms
from rhobust.losses.exact.enclosure import Range, enclose, sign
from rhobust.losses.exact.forms import Form, Unsettled, number, substituted
from rhobust.losses.exact.limits import limit
from rhobust.losses.exact.signs import Point, Stretch, box_around, overlaid, plain_point, sign_at, signs
from rhobust.losses.expression import Expr

#: A formula is given up if it has more pieces, rival branches at an irrational kink, or peaks than these.
MOST_PIECES, MOST_BRANCHES, MOST_PEAKS = 400, 16, 24
#: Over an interval this narrow, and with this little change, the slope gives a closer bound than the value does.
NARROW = 1e-6
_UNDEFINED = "the formula could not be proved to be defined"


class Piece(NamedTuple):
    """An interval on which the formula is one smooth form. Around an irrational kink it is one of several."""

    start: Point
    stop: Point
    branches: tuple[Form, ...]


class Dip(NamedTuple):
    """A place where a curve may be least. ``bound`` is its value at ``at``, or just below all values near there."""

    bound: Form
    at: Point


class Peak(NamedTuple):
    """A local maximum between start and stop, which are equal if it is known exactly, and a bound on its height."""

    start: Fraction
    stop: Fraction
    ceiling: Form


def _applied(op: str, a: Form, b: Form) -> Form:
    match op:
        case "add":
            return a + b
        case "mul":
            return a * b
        case "div":
            return a * b**-1
        case "pow":
            return forms.exp(b * forms.log(a)) if b.rational is None else a**b.rational
    result: Form = getattr(forms, op)(a)
    return result


@lru_cache(maxsize=1 << 11)
def value(f: Expr, t: Fraction = Fraction(0)) -> Form:
    """f(t), exactly."""
    if not f.args:
        return forms.PI if f.op == "pi" else number(t if f.op == "t" else f.value)
    a, b = (value(arg, t) if arg.varies else value(arg) for arg in (f.args[0], f.args[-1]))
    if f.op in ("min", "max"):
        return a if a == b or (sign(a - b) > 0) == (f.op == "max") else b
    if f.op == "log" and sign(a) <= 0:
        raise Unsettled(_UNDEFINED)
    return _applied(f.op, a, b)


@lru_cache(maxsize=1 << 9)
def pieces(f: Expr, start: Point, stop: Point) -> list[Piece]:
    """``f`` between start and stop. It is proved to be defined there, and so it is continuous."""
    if not f.varies or f.op == "t":
        return [Piece(start, stop, (forms.T if f.varies else value(f),))]
    found: list[Piece] = []
    for low, high, parts in overlaid(start, *(pieces(arg, start, stop) for arg in f.args)):
        pairs = [(row[0], row[-1]) for row in product(*(part.branches for part in parts))]
        if f.op in ("min", "max"):
            found += _chosen(pairs, f.op == "max", low, high)
            continue
        for a, b in pairs:
            _check_defined(f.op, a, b, low, high)
        found.append(Piece(low, high, tuple(dict.fromkeys(_applied(f.op, a, b) for a, b in pairs))))
    if len(found) > MOST_PIECES or any(len(piece.branches) > MOST_BRANCHES for piece in found):
        raise Unsettled("the formula has too many kinks")
    runs = (list(run) for _, run in groupby(found, key=lambda piece: piece.branches))
    return [run[0]._replace(stop=run[-1].stop) for run in runs]


def _chosen(pairs: list[tuple[Form, Form]], greater: bool, start: Point, stop: Point) -> Iterator[Piece]:
    for low, high, parts in overlaid(start, *(signs(a - b, start, stop) for a, b in pairs)):
        branches: list[Form] = []
        for (a, b), part in zip(pairs, parts, strict=True):
            branches += [a, b] if part.sign is None else [a if (part.sign > 0) == greater else b]
        yield Piece(low, high, tuple(dict.fromkeys(branches)))


def _check_defined(op: str, a: Form, b: Form, start: Point, stop: Point) -> None:
    power = b.rational if op == "pow" else None
    if op == "div" or (power is not None and power < 0):
        _check_signs(b if op == "div" else a, start, stop, {-1, 1})
    if op == "log" or (op == "pow" and power is None):
        _check_signs(a, start, stop, {1})
    if power is not None and power.denominator > 1:
        _check_signs(a, start, stop, {0, 1})


def _check_signs(form: Form, start: Point, stop: Point, allowed: set[int]) -> None:
    if all(atom.kind is forms.Kind.EXP for atom in form.atoms) and min(form.terms.values(), default=0) > 0:
        return
    parts = signs(form, start, stop)
    ends = [end for end in (start, *(part.stop for part in parts)) if isinstance(end, Fraction)]
    if not {part.sign for part in parts} | {sign_at(form, end) for end in ends} <= allowed:
        raise Unsettled(_UNDEFINED)


def _joined(parts: list[Stretch]) -> list[Stretch]:
    runs = (list(run) for _, run in groupby(parts, key=lambda part: part.sign))
    return [run[0]._replace(stop=run[-1].stop) for run in runs]


@dataclass(frozen=True)
class Curve:
    """The function ``f`` for start ≤ t ≤ stop. Either end may be infinite."""

    f: Expr
    start: Point
    stop: Point

    @cached_property
    def pieces(self) -> list[Piece]:
        return pieces(self.f, self.start, self.stop) if self.start < self.stop else []

    def signs(self, derivative: int = 0) -> list[Stretch]:
        """The signs of the function, or of a derivative between its kinks."""
        found = []
        for start, stop, branches in self.pieces:
            for _ in range(derivative):
                branches = tuple(branch.slope for branch in branches)
            for low, high, parts in overlaid(start, *(signs(branch, start, stop) for branch in branches)):
                agreed = {part.sign for part in parts}
                found.append(Stretch(low, high, agreed.pop() if len(agreed) == 1 else None))
        return found

    @cached_property
    def trend(self) -> list[Stretch]:
        """Where it strictly rises (1), is constant (0) and strictly falls (−1)."""
        return _joined(self.signs(1))

    @property
    def slopes(self) -> list[Range]:
        """Bounds on the slope of each branch."""
        return [
            enclose(branch.slope, box_around(start, stop))
            for start, stop, branches in self.pieces
            for branch in branches
        ]

    def never(self, direction: int, start: Point = -math.inf, stop: Point = math.inf) -> bool:
        """Whether it is proved never to rise (1), or never to fall (−1), between two points."""
        return all(
            part.sign in (0, -direction)
            for piece in self.pieces
            if piece.start < stop and start < piece.stop
            for branch in piece.branches
            for part in signs(branch.slope, piece.start, piece.stop)
            if part.start < stop and start < part.stop
        )

    @property
    def is_zero(self) -> bool:
        return all(part.sign == 0 for part in self.signs())

    def at(self, t: Point) -> Form:
        """Its value, or at ±inf its limit, which must be finite."""
        if isinstance(t, Fraction):
            return value(self.f, t)
        branches = self.pieces[-1 if t > 0 else 0].branches
        ends = {limit(branch if t > 0 else substituted(branch, -forms.T)) for branch in branches}
        end = ends.pop()
        if ends or not isinstance(end, Form):
            raise Unsettled("the loss has no finite limit far from 0")
        return end

    @cached_property
    def dips(self) -> list[Dip]:
        """Its infimum is at least the least of these bounds."""
        found = [] if self.trend else [Dip(self.at(self.start), self.start)]
        for place, (start, stop, direction) in enumerate(self.trend):
            before = self.trend[place - 1].sign if place else -1
            last = place == len(self.trend) - 1
            if direction is None:
                found.append(self._unknown_dip(start, stop))
            elif direction == 0:
                middle = plain_point(start, stop)
                found.append(Dip(self.at(middle), middle))
            elif direction > 0 and before == -1:
                found.append(Dip(self.at(start), start))
            elif direction < 0 and last:
                found.append(Dip(self.at(stop), stop))
        return found

    def _unknown_dip(self, start: Point, stop: Point) -> Dip:
        """Around an irrational kink the branches may still agree on never rising, or on never falling."""
        for direction, end in ((1, stop), (-1, start)):
            if self.never(direction, start, stop):
                return Dip(self.at(end), end)
        return Dip(self.floor(start, stop), plain_point(start, stop))

    @cached_property
    def least(self) -> Dip:
        best = self.dips[0]
        for dip in self.dips[1:]:
            if dip.bound != best.bound and sign(dip.bound - best.bound) < 0:
                best = dip
        return best

    def floor(self, start: Point, stop: Point) -> Form:
        """A lower bound between two points, which is close if they are."""
        steepest, lowest = -math.inf, math.inf
        for piece in self.pieces:
            low, high = max(start, piece.start), min(stop, piece.stop)
            for branch in piece.branches if low < high else ():
                steepest = max(steepest, enclose(branch.slope, box_around(low, high)).high)
                lowest = min(lowest, enclose(branch, box_around(low, high)).ends[0])
        if stop - start < NARROW and math.log(stop - start) + steepest < math.log(NARROW):
            fall = forms.exp(number(math.ceil(max(steepest, -1e100)))) * Fraction(stop - start)
            return self.at(start) - fall
        if math.isinf(lowest):
            raise Unsettled("the formula could not be bounded")
        return number(Fraction(lowest))


curve = lru_cache(maxsize=1 << 8)(Curve)


@lru_cache(maxsize=256)
def same_function(first: Expr, second: Expr) -> bool:
    """Whether two formulas are proved equal on the whole line."""
    try:
        return first == second or curve(first - second, -math.inf, math.inf).is_zero
    except Unsettled:
        return False


@lru_cache(maxsize=256)
def peaks(shape: Curve) -> list[Peak]:
    """With the two ends of an interval, these are the only places where the curve can be greatest on it."""
    found, upside_down = [], curve(-shape.f, shape.start, shape.stop)
    for place, (start, stop, direction) in enumerate(shape.trend):
        before = shape.trend[place - 1].sign if place else None
        if direction is None and (shape.never(1, start, stop) or shape.never(-1, start, stop)):
            top = Fraction(start if shape.never(1, start, stop) else stop)
            found.append(Peak(top, top, shape.at(top)))
        elif direction is None:
            if math.isinf(stop - start):
                raise Unsettled("the loss could not be followed far from 0")
            found.append(Peak(Fraction(start), Fraction(stop), -upside_down.floor(start, stop)))
        elif before == 1:
            found.append(Peak(Fraction(start), Fraction(start), shape.at(start)))
    if len(found) > MOST_PEAKS:
        raise Unsettled("the loss has too many peaks")
    return found
