"""The limit of a form as t grows without end, from its leading term."""

import math
from typing import NamedTuple

from rhobust.losses.exact import forms
from rhobust.losses.exact.enclosure import sign
from rhobust.losses.exact.forms import ONE, PI, ZERO, Atom, Form, Kind, Monomial, Rational, T, Unsettled

#: How fast a function grows: as exp(a·t)·t^b·(log t)^c. An infinite a stands for any other growth that
#: beats every power of t. It cannot be compared with an exponential.
Order = tuple[Rational | float, Rational, Rational]
CONSTANT: Order = (0, 0, 0)
_UNKNOWN = "the limit of the loss far from 0 could not be found"


class _Leading(NamedTuple):
    coefficient: Form
    order: Order


def limit(form: Form) -> Form | float:
    """The limit as t → +∞: an exact number, or ±inf."""
    terms = [_of_term(*term) for term in form.terms.items()]
    if all(term.order <= CONSTANT for term in terms):
        return forms.total(term.coefficient for term in terms if term.order == CONSTANT)
    coefficient, order = _leading(form)
    return sign(coefficient) * math.inf if order > CONSTANT else coefficient if order == CONSTANT else ZERO


def _leading(form: Form) -> _Leading:
    terms = [_of_term(*term) for term in form.terms.items()]
    order = max(term.order for term in terms)
    fast = [term.order[0] for term in terms if term.order[0] * order[0] > 0]
    if len(fast) > 1 and any(map(math.isinf, fast)):
        raise Unsettled(_UNKNOWN)
    coefficient = forms.total(term.coefficient for term in terms if term.order == order)
    if sign(coefficient):
        return _Leading(coefficient, order)
    outside, inside = forms.factored(form)
    if inside == form or not inside.terms:
        raise Unsettled(_UNKNOWN)
    return _product([_of_term(outside, 1), _leading(inside)])


def _of_term(monomial: Monomial, coefficient: Rational) -> _Leading:
    factors = [_Leading(forms.number(coefficient), CONSTANT)]
    for atom, power in monomial:
        own, (rate, degree, logs) = _of_atom(atom)
        factors.append(_Leading(own**power, (rate * power, degree * power, logs * power)))
    return _product(factors)


def _product(factors: list[_Leading]) -> _Leading:
    coefficient, rate, degree, logs = ONE, *CONSTANT
    for own, order in factors:
        coefficient, rate, degree, logs = (
            coefficient * own,
            rate + order[0],
            degree + order[1],
            logs + order[2],
        )
    rates = [factor.order[0] for factor in factors]
    if any(map(math.isinf, rates)) and min(rates) < 0 < max(rates):
        raise Unsettled(_UNKNOWN)
    return _Leading(coefficient, (rate, 0, 0) if math.isinf(rate) else (rate, degree, logs))


def _of_atom(atom: Atom) -> _Leading:
    u = atom.argument
    if not atom.varies:
        return _Leading(Form({frozenset({(atom, 1)}): 1}), CONSTANT)
    if atom.kind is Kind.T:
        return _Leading(ONE, (0, 1, 0))
    if atom.kind is Kind.SUM:
        return _leading(u)
    if atom.kind is Kind.EXP and u == T:
        return _Leading(ONE, (1, 0, 0))
    end = limit(u)
    if atom.kind is Kind.LOG and (not isinstance(end, Form) or not sign(end)):
        return _of_logarithm(_leading(u).order)
    if not isinstance(end, Form):
        return _of_endless(atom, 1 if end > 0 else -1)
    value = forms.FUNCTIONS[atom.kind](end)
    return _Leading(value, CONSTANT) if sign(value) else _leading(u - end)  # each has slope 1 where it is 0


def _of_logarithm(order: Order) -> _Leading:
    rate, degree, _ = order
    if isinstance(rate, float) or not (rate or degree):
        raise Unsettled(_UNKNOWN)
    return _Leading(forms.number(rate), (0, 1, 0)) if rate else _Leading(forms.number(degree), (0, 0, 1))


def _of_endless(atom: Atom, direction: int) -> _Leading:
    """A function of something that tends to ±∞."""
    order = _leading(atom.argument).order
    if atom.kind is Kind.ATAN:
        return _Leading(PI * forms.exact(direction / 2), CONSTANT)
    if atom.kind is Kind.ERFC and direction < 0:
        return _Leading(forms.number(2), CONSTANT)
    if atom.kind is Kind.ERFC and order >= (0, 1, 0):
        return _Leading(ONE, (-math.inf, 0, 0))
    if atom.kind is Kind.EXP and order > (0, 0, 1):
        return _Leading(ONE, (direction * math.inf, 0, 0))
    raise Unsettled(_UNKNOWN)
