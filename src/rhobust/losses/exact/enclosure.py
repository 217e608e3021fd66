"""Bounds on a form over an interval of t, held as logarithms so that nothing overflows or underflows."""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache, reduce
from typing import TYPE_CHECKING, NamedTuple

from rhobust.losses.exact.forms import (
    ONE,
    Atom,
    Form,
    Kind,
    Monomial,
    Rational,
    T,
    Unsettled,
    factored,
    opened,
    total,
)

if TYPE_CHECKING:
    from mpmath.ctx_iv import MPIntervalContext, ivmpf

INF = math.inf
#: Bounds move outwards by this share at each step: several times the rounding of any elementary function.
ROUNDING = 1e-15
#: The precisions, in digits, that are tried on a number whose terms cancel.
DIGITS = (40, 400)
#: Beyond this logarithm a float overflows.
LARGEST_LOG = 709.0
#: Below this logarithm of |x|, the functions log(1 + x), atan x and sin x equal x to twelve digits.
TINY_LOG = -30.0
#: Bounds whose logarithms are closer than this are not worth narrowing by a look at the slope.
WIDE_LOG = 20.0
#: The exponential of a greater number has an exponent too long to compute.
LARGEST_EXPONENT = 1e300

Box = tuple[float, float]


class Range(NamedTuple):
    """A set of numbers.

    Attributes:
        sign: 1 if none is negative, −1 if none is positive, and otherwise 0.
        low, high: bounds on the logarithm of their size.
        strict: whether ``sign`` is known and none of them is 0.
    """

    sign: int
    low: float
    high: float
    strict: bool

    @property
    def ends(self) -> Box:
        """The least and the greatest of the numbers."""
        small = math.exp(min(self.low, LARGEST_LOG)) * (1 - ROUNDING) if self.low > -LARGEST_LOG else 0.0
        large = math.exp(max(self.high, -LARGEST_LOG)) * (1 + ROUNDING) if self.high < LARGEST_LOG else INF
        return (small, large) if self.sign > 0 else (-large, -small) if self.sign else (-large, large)


def _padded(sign: int, low: float, high: float, strict: bool, error: float = 1.0) -> Range:
    low = low - ROUNDING * (error + abs(low)) if low < INF else LARGEST_EXPONENT
    high = high + ROUNDING * (error + abs(high)) if high > -INF else -LARGEST_EXPONENT
    return Range(sign, low, high, strict)


def _log(size: float) -> float:
    return math.log(size) if size > 0 else -INF


def between(least: float, greatest: float) -> Range:
    if least >= 0:
        return _padded(1, _log(least), _log(greatest), least > 0)
    if greatest <= 0:
        return _padded(-1, _log(-greatest), _log(-least), greatest < 0)
    return _padded(0, -INF, _log(max(-least, greatest)), False)


def _of_fraction(value: Rational) -> Range:
    above, below = math.log(abs(value.numerator)), math.log(value.denominator)
    return _padded(1 if value > 0 else -1, above - below, above - below, True, 1 + above + below)


def _log_sum(logs: list[float]) -> float:
    top = max(logs, default=-INF)
    return (
        top
        if len(logs) < 2 or math.isinf(top)
        else top + math.log(math.fsum(math.exp(x - top) for x in logs))
    )


def _log_difference(first: float, second: float, outwards: int) -> float:
    """log(e^first − e^second), rounded up (1) or down (−1); −inf unless the difference is positive."""
    if math.isinf(first) or math.isinf(second):
        return first if second < INF else -INF
    lead = first - second + outwards * ROUNDING * (6 + abs(first) + abs(second))
    return first + math.log(-math.expm1(-lead)) if lead > 0 else -INF


def _sum(parts: list[Range]) -> Range:
    if len(parts) == 1:
        return parts[0]
    most = {sign: _log_sum([part.high for part in parts if part.sign != -sign]) for sign in (1, -1)}
    least = {sign: _log_sum([part.low for part in parts if part.sign == sign]) for sign in (1, -1)}
    largest = {sign: _log_difference(most[sign], least[-sign], 1) for sign in (1, -1)}
    for sign in (1, -1):
        if most[-sign] == -INF:
            return _padded(sign, least[sign], most[sign], any(part.strict for part in parts), 3)
        if (lead := _log_difference(least[sign], most[-sign], -1)) > -INF:
            return _padded(sign, lead, largest[sign], True, 3)
    return _padded(0, -INF, max(largest.values()), False, 3)


#: A product: its constant factor, and the power of each atom as a float and as 0 (even), 1 (odd) or 2 (neither).
_Term = tuple[Range, tuple[tuple[Atom, float, int], ...]]


def _factors(monomial: Monomial) -> tuple[tuple[Atom, float, int], ...]:
    return tuple(
        (atom, float(power), int(power) % 2 if power.denominator == 1 else 2) for atom, power in monomial
    )


def _product(term: _Term, ranges: dict[Atom, Range]) -> Range:
    (sign, low, high, strict), factors = term
    error = 1.0
    for atom, power, parity in factors:
        own = ranges[atom]
        if parity == 1:
            sign *= own.sign
        strict = strict and own.strict
        small, large = (
            (own.low * power, own.high * power) if power > 0 else (own.high * power, own.low * power)
        )
        low, high = low + small, high + large
        error += (abs(small) if small > -INF else 0) + (abs(large) if large < INF else 0)
    if math.isnan(low + error) or math.isnan(high):
        return Range(sign, -INF, INF, strict)
    return _padded(sign, low, high, strict, error)


@lru_cache(maxsize=1 << 9)
def _terms(form: Form) -> tuple[list[_Term], list[Monomial]]:
    """The form's terms. Those that differ only by a constant factor are joined, since they may cancel."""
    if not form.varies:
        return [(_of_fraction(c), _factors(monomial)) for monomial, c in form.terms.items()], list(form.terms)
    groups: dict[Monomial, dict[Monomial, Rational]] = {}
    for monomial, coefficient in form.terms.items():
        varying = frozenset(item for item in monomial if item[0].varies)
        groups.setdefault(varying, {})[monomial - varying] = coefficient
    return [(constant_range(Form(group)), _factors(varying)) for varying, group in groups.items()], list(
        groups
    )


@lru_cache(maxsize=1 << 9)
def _ratios(form: Form, reference: int) -> list[tuple[_Term, Monomial]]:
    """Each term over the monomial of one of them. What they share then cancels before it is bounded."""
    terms, monomials = _terms(form)
    ratios = []
    for (constant, _), monomial in zip(terms, monomials, strict=True):
        powers = dict(monomial)
        for atom, power in monomials[reference]:
            powers[atom] = powers.get(atom, 0) - power
        ratio = frozenset(item for item in powers.items() if item[1])
        ratios.append(((constant, _factors(ratio)), ratio))
    return ratios


def _ratio_range(term: _Term, monomial: Monomial, ranges: dict[Atom, Range], box: Box) -> Range:
    """Where one factor grows as another shrinks, as in t·e⁻ᵗ, a monotone product is bounded at the box's ends."""
    rough = _product(term, ranges)
    exponentials = sum(atom.kind is Kind.EXP for atom, _ in monomial)
    contested = exponentials > 1 or (len(monomial) > 1 and math.isinf(box[1] - box[0]))
    if not (contested and rough.strict and rough.high - rough.low > WIDE_LOG):
        return rough
    growth = enclose(_log_slope(monomial), box, by_ratios=False)
    if not growth.strict:
        return rough
    small, large = (
        _product(term, {atom: _atom_range(atom, (end, end)) for atom in ranges})
        if 0 < abs(end) < INF
        else rough
        for end in box[:: growth.sign]
    )
    return rough._replace(low=max(rough.low, small.low), high=min(rough.high, large.high))


@lru_cache(maxsize=1 << 9)
def _log_slope(monomial: Monomial) -> Form:
    rate = total(Form({frozenset({(atom, -1)}): power}) * atom.slope for atom, power in monomial)
    return opened(rate)


def enclose(form: Form, box: Box = (0.0, 0.0), by_ratios: bool = True) -> Range:
    """Bounds on ``form`` for t in the box. Where t is 0 or infinite at an end, that end is left out."""
    if not form.terms:
        return Range(1, -INF, -INF, False)
    terms = _terms(form)[0]
    ranges = {atom: _atom_range(atom, box if atom.varies else (0.0, 0.0)) for atom in form.atoms}
    parts = [_product(term, ranges) for term in terms]
    whole = _sum(parts)
    usable = [at for at, part in enumerate(parts) if part.strict]
    if whole.strict or box[0] == box[1] or not (usable and by_ratios):
        return whole
    reference = max(usable, key=lambda at: _typical_log(terms[at], ranges, box))
    ratio = _sum([_ratio_range(*term, ranges, box) for term in _ratios(form, reference)])
    scaled = _product((ratio, terms[reference][1]), ranges)
    return scaled._replace(high=min(scaled.high, whole.high)) if scaled.strict else whole


def _typical_log(term: _Term, ranges: dict[Atom, Range], box: Box) -> float:
    """How large a term is in the middle of the box or, in a tail, some way out."""
    if math.isinf(box[1] - box[0]):
        far = 100 * (box[0] + 1 if box[1] == INF else box[1] - 1)
        ranges = {atom: _atom_range(atom, (far, far)) for atom, _, _ in term[1]}
    size = term[0].high
    for atom, power, _ in term[1]:
        _, low, high, _ = ranges[atom]
        size += power * ((low + high) / 2 if low > -INF else high + TINY_LOG)
    return size


@lru_cache(maxsize=1 << 11)
def _atom_range(atom: Atom, box: Box) -> Range:
    match atom.kind:
        case Kind.T:
            own = between(*box)
            return own._replace(strict=bool(own.sign) and box != (0, 0))
        case Kind.PI:
            return between(math.pi, math.pi)
        case Kind.EXP if atom.argument == T:
            return Range(1, *box, True)
        case Kind.LOG:
            return _log_range(atom.argument, box)
    inner = _range(atom.argument, box)
    if atom.kind is Kind.SUM:
        return inner
    least, greatest = inner.ends
    match atom.kind:
        case Kind.EXP:
            return Range(1, least, greatest, True)
        case Kind.ERFC:
            return Range(1, _log_erfc(greatest)[0], _log_erfc(least)[1], True)
        case Kind.ATAN | Kind.SIN if inner.high < TINY_LOG:
            return inner._replace(low=inner.low - 1e-12)
        case Kind.ATAN:
            return between(math.atan(least), math.atan(greatest))
    if greatest - least > 2:
        return between(-1, 1)
    middle = (math.sin if atom.kind is Kind.SIN else math.cos)((least + greatest) / 2)
    half_width = (greatest - least) / 2 + ROUNDING * (1 + abs(least))
    return between(max(middle - half_width, -1), min(middle + half_width, 1))


def _range(form: Form, box: Box) -> Range:
    return enclose(form, box) if form.varies else constant_range(form)


def _log_range(argument: Form, box: Box) -> Range:
    excess = _range(argument - ONE, box)
    if excess.high < TINY_LOG:
        return excess._replace(low=excess.low - 1e-12, high=excess.high + 1e-12)
    if excess.high < -1:
        return between(*map(math.log1p, excess.ends))
    inner = _range(argument, box)
    return between(inner.low, inner.high)


def _log_erfc(u: float) -> Box:
    if u < 25:  # erfc is still a normal float
        middle = math.log(math.erfc(u))
        return middle - 1e-12, middle + 1e-12
    leading = -u * u - math.log(u * math.sqrt(math.pi))
    return (leading - 1 / (u * u)) * (1 + ROUNDING), max(leading * (1 - ROUNDING), -LARGEST_EXPONENT)


@lru_cache(maxsize=1 << 11)
def constant_range(form: Form) -> Range:
    """Close bounds on a form without t. More digits are used where its terms cancel."""
    rough = enclose(form)
    if len(form.terms) < 2 or _is_close(rough):
        return rough
    outside, inside = factored(form)
    if not inside.terms:
        return enclose(inside)
    rough = enclose(inside)
    for digits in DIGITS:
        if not _is_close(rough):
            rough = _with_digits(inside, digits)
    return _product((rough, _factors(outside)), {atom: _atom_range(atom, (0.0, 0.0)) for atom, _ in outside})


def _is_close(bounds: Range) -> bool:
    return bounds.strict and bounds.high - bounds.low < 1e-10 * (1 + abs(bounds.high) / 1000)


def sign(form: Form) -> int:
    """−1, 0 or 1 for a form without t. It is 0 only if the terms cancel exactly."""
    if (value := form.rational) is not None:
        return (value > 0) - (value < 0)
    bounds = enclose(form)
    bounds = bounds if bounds.strict else constant_range(form)
    if bounds.strict:
        return bounds.sign
    outside, inside = factored(form)
    if not inside.terms or any(atom.kind is Kind.SUM and not sign(atom.argument) for atom, _ in outside):
        return 0
    raise Unsettled(f"two values agree to {DIGITS[-1]} digits and could not be proved equal")


def maximum(values: Iterable[Form]) -> Form:
    """The greatest of some forms without t."""
    return reduce(lambda a, b: b if sign(b - a) > 0 else a, values)


def minimum(values: Iterable[Form]) -> Form:
    """The least of some forms without t."""
    return reduce(lambda a, b: b if sign(b - a) < 0 else a, values)


def to_float(form: Form) -> float:
    """A form without t, to about twelve digits."""
    if (value := form.rational) is not None and abs(value) < LARGEST_EXPONENT:
        return float(value)
    bounds = constant_range(form)
    middle = (bounds.low + bounds.high) / 2
    return bounds.sign * (math.exp(middle) if middle < LARGEST_LOG else INF)


def fractions_around(form: Form) -> tuple[Fraction, Fraction]:
    """Fractions just below and above a form without t. They are equal if it is one."""
    if (value := form.rational) is not None:
        return value, value
    least, greatest = constant_range(form).ends
    if math.isinf(greatest - least):
        raise Unsettled("a value is too large")
    return Fraction(least), Fraction(greatest)


@lru_cache
def _context(digits: int) -> "MPIntervalContext":
    from mpmath.ctx_iv import MPIntervalContext

    context = MPIntervalContext()
    context.dps = digits
    return context


def _with_digits(form: Form, digits: int) -> Range:
    value, context = _interval(form, digits), _context(digits)
    if 0 in value:
        return _padded(0, -INF, float(context.log(abs(value).b).b), False)
    size = context.log(abs(value))
    return _padded(1 if value.a > 0 else -1, float(size.a), float(size.b), True)


def _interval(form: Form, digits: int) -> "ivmpf":
    context = _context(digits)
    result = context.mpf(0)
    for monomial, coefficient in form.terms.items():
        term = context.mpf(coefficient.numerator) / coefficient.denominator
        for atom, power in monomial:
            term *= _atom_interval(atom, power, digits)
        result += term
    return result


@lru_cache(maxsize=1 << 9)
def _atom_interval(atom: Atom, power: Rational, digits: int) -> "ivmpf":
    context, u = _context(digits), _interval(atom.argument, digits)
    exponent = context.mpf(power.numerator) / power.denominator
    must_be_positive = atom.kind is Kind.LOG or (atom.kind is Kind.SUM and power.denominator > 1)
    if abs(u).b > LARGEST_EXPONENT and atom.kind not in (Kind.SUM, Kind.LOG):
        raise Unsettled("a value is too large")
    if must_be_positive and not u.a > 0:
        raise Unsettled("the formula could not be proved to be defined")
    match atom.kind:
        case Kind.EXP:
            return context.exp(u * exponent)
        case Kind.PI:
            value = context.mpf(context.pi)
        case Kind.SUM:
            value = u
        case Kind.ATAN:
            value = context.atan2(u, 1)
        case Kind.ERFC:
            value = _erfc_interval(u, digits)
        case _:
            value = getattr(context, atom.kind.name.lower())(u)
    return value ** int(power) if power.denominator == 1 else context.exp(context.log(value) * exponent)


def _erfc_interval(u: "ivmpf", digits: int) -> "ivmpf":
    from mpmath import MPContext

    finer, context = MPContext(), _context(digits)
    finer.dps = digits + 10
    greatest, least = (finer.erfc(finer.make_mpf(end)) for end in u._mpi_)
    return context.mpf([least, greatest]) * (1 + context.mpf([-1, 1]) / 10**digits)
