"""Smooth functions of t, and exact numbers, as sums of products with rational coefficients and powers.

In this form equal terms cancel exactly. So a tie is told from a difference of any smallness, such as that
between 1 − e⁻⁴⁰⁰⁰ and 1 − e⁻⁵⁰⁰⁰.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from enum import IntEnum
from fractions import Fraction
from functools import cached_property, lru_cache

Rational = int | Fraction

#: A product of more terms than this is given up: it would take seconds.
MOST_TERMS = 6000
#: A higher power of a sum is not multiplied out, because its terms would cancel ruinously.
HIGHEST_EXPANDED_POWER = 8


class Unsettled(ArithmeticError):
    """A step of a proof that could not be completed. The message says which."""


@lru_cache(maxsize=1 << 11)
def exact(number: float) -> Fraction:
    """The simple fraction that a float stands for: 0.1 is 1/10, and 0.333… is 1/3."""
    written = Fraction(repr(float(number)))
    if written.denominator <= 10**13:
        return written
    simple = written.limit_denominator(10**7)
    return simple if abs(simple - written) <= 4e-16 * abs(number) else written


class Kind(IntEnum):
    """What an atom is. Whole numbers hash alike in every process, so the work done is repeatable."""

    T, PI, SUM, EXP, LOG, ATAN, ERFC, SIN, COS = range(9)

    __hash__ = int.__hash__


class Atom:
    """t, π, a bracketed sum, or a function of a form."""

    def __init__(self, kind: Kind, argument: Form) -> None:
        self.kind, self.argument = kind, argument
        self.varies: bool = kind is Kind.T or argument.varies
        self._hash = hash((kind, argument))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.kind is other.kind and self.argument == other.argument

    @cached_property
    def slope(self) -> Form:
        if self.kind is Kind.T:
            return ONE
        u = self.argument
        match self.kind:
            case Kind.SUM:
                outer = ONE
            case Kind.EXP:
                outer = exp(u)
            case Kind.LOG:
                outer = u**-1
            case Kind.ATAN:
                outer = (ONE + u**2) ** -1
            case Kind.ERFC:
                outer = PI ** Fraction(-1, 2) * exp(-(u**2)) * -2
            case Kind.SIN:
                outer = cos(u)
            case _:
                outer = -sin(u)
        return outer * u.slope


Monomial = frozenset[tuple[Atom, Rational]]
UNIT: Monomial = frozenset()


class Form:
    """Σ coefficient · Π atom^power. It is never changed once made."""

    def __init__(self, terms: dict[Monomial, Rational]) -> None:
        self.terms = terms

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Form) and self.terms == other.terms

    @cached_property
    def atoms(self) -> frozenset[Atom]:
        return frozenset(atom for monomial in self.terms for atom, _ in monomial)

    @cached_property
    def varies(self) -> bool:
        return any(atom.varies for atom in self.atoms)

    @property
    def rational(self) -> Fraction | None:
        """Its value, if that is written as a fraction."""
        return Fraction(self.terms.get(UNIT, 0)) if self.terms.keys() <= {UNIT} else None

    @property
    def is_affine(self) -> bool:
        """Whether it is a·t + b with fractions a ≠ 0 and b."""
        return self.terms.keys() - {UNIT} == T.terms.keys()

    @cached_property
    def slope(self) -> Form:
        """Its derivative."""
        return total(
            Form({times(monomial, frozenset({(atom, -1)})): coefficient * power}) * atom.slope
            for monomial, coefficient in self.terms.items()
            for atom, power in monomial
            if atom.varies
        )

    def __add__(self, other: Form) -> Form:
        return total((self, other))

    def __neg__(self) -> Form:
        return self * -1

    def __sub__(self, other: Form) -> Form:
        return self + -other

    def __mul__(self, other: Form | Rational) -> Form:
        if not isinstance(other, Form):
            return Form({monomial: own * other for monomial, own in self.terms.items()} if other else {})
        if len(self.terms) * len(other.terms) > MOST_TERMS:
            raise Unsettled("the formula has too many terms when it is multiplied out")
        return _collected(
            (times(first, second), a * b)
            for first, a in self.terms.items()
            for second, b in other.terms.items()
        )

    def __pow__(self, power: Rational) -> Form:
        power = power.numerator if power.denominator == 1 else power
        if power in (0, 1):
            return self if power else ONE
        if not self.terms:
            if power < 0:
                raise Unsettled("the formula divides by zero")
            return ZERO
        if len(self.terms) == 1:
            [(monomial, coefficient)] = self.terms.items()
            positive = coefficient > 0 and all(atom.kind is Kind.EXP for atom, _ in monomial)
            if power.denominator == 1 or positive:
                raised = frozenset((atom, own * power) for atom, own in monomial)
                return _number_power(Fraction(coefficient), power) * Form({raised: 1})
        return atom_form(Kind.SUM, self, power)


def number(value: Rational) -> Form:
    return Form({UNIT: value} if value else {})


def atom_form(kind: Kind, argument: Form, power: Rational = 1) -> Form:
    return Form({frozenset({(_atom(kind, argument), power)}): 1})


_atom = lru_cache(maxsize=1 << 11)(Atom)
ZERO, ONE = number(0), number(1)
T, PI = atom_form(Kind.T, ZERO), atom_form(Kind.PI, ZERO)


def times(first: Monomial, second: Monomial) -> Monomial:
    if not (first and second):
        return first or second
    powers = dict(first)
    for atom, power in second:
        powers[atom] = powers[atom] + power if atom in powers else power
    return frozenset(item for item in powers.items() if item[1])


def total(forms: Iterable[Form]) -> Form:
    return _collected(term for form in forms for term in form.terms.items())


def _collected(terms: Iterable[tuple[Monomial, Rational]]) -> Form:
    sums: dict[Monomial, Rational] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums[monomial] + coefficient if monomial in sums else coefficient
    return Form({monomial: coefficient for monomial, coefficient in sums.items() if coefficient})


def _number_power(base: Fraction, power: Rational) -> Form:
    if power.denominator == 1:
        return number(base ** int(power))
    root = Fraction(math.isqrt(base.numerator), math.isqrt(base.denominator))
    if base == 1 or (power.denominator == 2 and root * root == base):
        return number(root**power.numerator)
    return atom_form(Kind.SUM, number(base), power)


def exp(u: Form) -> Form:
    """exp(Σ c·m) is kept as Π exp(m)^c, so that powers of exp(t) combine."""
    result = ONE
    for monomial, coefficient in u.terms.items():
        term = Form({monomial: 1})
        inverse = [atom for atom, power in monomial if atom.kind is Kind.LOG and power == 1]
        if len(monomial) == len(inverse) == 1 and abs(Fraction(coefficient)) <= HIGHEST_EXPANDED_POWER:
            result *= inverse[0].argument ** coefficient
        else:
            result *= atom_form(Kind.EXP, term, coefficient)
    return result


def log(u: Form) -> Form:
    if len(u.terms) != 1 or any(atom.kind is not Kind.EXP for atom in u.atoms):
        return atom_form(Kind.LOG, u)
    [(monomial, coefficient)] = u.terms.items()
    rest = ZERO if coefficient == 1 else atom_form(Kind.LOG, number(coefficient))
    return total([rest, *(atom.argument * power for atom, power in monomial)])


def _leads_up(u: Form) -> bool:
    """True of just one of u and −u, so that an odd or even function of either has the same atom."""
    return u.terms[min(u.terms, key=hash)] > 0


def _odd(function: Callable[[Form], Form]) -> Callable[[Form], Form]:
    return lambda u: ZERO if not u.terms else function(u) if _leads_up(u) else -function(-u)


tanh = _odd(lambda u: ONE - (ONE + exp(u * 2)) ** -1 * 2)
atan = _odd(lambda u: atom_form(Kind.ATAN, u))
erf = _odd(lambda u: ONE - atom_form(Kind.ERFC, u))
sin = _odd(lambda u: atom_form(Kind.SIN, u))


def cos(u: Form) -> Form:
    return atom_form(Kind.COS, u if _leads_up(u) else -u) if u.terms else ONE


FUNCTIONS: dict[Kind, Callable[[Form], Form]] = {
    Kind.SUM: lambda u: u,
    Kind.EXP: exp,
    Kind.LOG: log,
    Kind.ATAN: atan,
    Kind.ERFC: lambda u: ONE - erf(u),
    Kind.SIN: sin,
    Kind.COS: cos,
}


@lru_cache(maxsize=1 << 9)
def substituted(form: Form, t: Form) -> Form:
    """``form`` with another form in the place of t."""
    values = {
        atom: t if atom.kind is Kind.T else FUNCTIONS[atom.kind](substituted(atom.argument, t))
        for atom in form.atoms
        if atom.varies
    }
    terms = []
    for monomial, coefficient in form.terms.items():
        term = Form({frozenset(item for item in monomial if item[0] not in values): coefficient})
        for atom, power in monomial:
            if atom in values:
                term *= values[atom] ** power
        terms.append(term)
    return total(terms)


@lru_cache(maxsize=1 << 9)
def factored(form: Form, expand_affine: bool = True) -> tuple[Monomial, Form]:
    """``form`` as a monomial times a sum that has no denominators and whose brackets are multiplied out."""
    outside = UNIT
    while form.terms:
        powers = [dict(monomial) for monomial in form.terms]
        least = {
            atom: min(own.get(atom, 0) for own in powers) for atom in form.atoms if atom.kind is not Kind.EXP
        }
        outside = times(outside, frozenset(item for item in least.items() if item[1]))
        form *= Form({frozenset((atom, -power) for atom, power in least.items() if power): 1})
        expanded = opened(form, expand_affine)
        if expanded == form:
            break
        form = expanded
    return outside, form


def opened(form: Form, expand_affine: bool = True) -> Form:
    """``form`` with its brackets multiplied out."""
    return total(_expanded(*term, expand_affine) for term in form.terms.items())


def _expanded(monomial: Monomial, coefficient: Rational, expand_affine: bool) -> Form:
    brackets = [
        (atom, int(power))
        for atom, power in monomial
        if atom.kind is Kind.SUM
        and 1 <= power <= HIGHEST_EXPANDED_POWER
        and (expand_affine or not atom.argument.is_affine)
    ]
    result = Form({times(monomial, frozenset((atom, -power) for atom, power in brackets)): coefficient})
    for atom, power in brackets:
        result *= _multiplied_out(atom.argument, power)
    return result


@lru_cache(maxsize=1 << 8)
def _multiplied_out(form: Form, power: int) -> Form:
    return form if power == 1 else _multiplied_out(form, power - 1) * form
