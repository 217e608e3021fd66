"""Which values of a parameter make a loss calibrated, and which calibrated loss to use instead."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from itertools import groupby, pairwise
from typing import Self

import numpy as np

from rhobust._utils.errors import InputError, choices
from rhobust.losses import Loss, RhoMargin
from rhobust.losses.outline import outline
from rhobust.losses.parser import parse_in_parameter
from rhobust.theory.calibration.verdict import Verdict, audit
from rhobust.theory.hypotheses import Hypotheses

#: Values are audited up to this size. An interval that lasts so far is reported as endless.
LARGEST = 1e6
#: The sizes that are audited whatever the formula is.
USUAL_SIZES = (*np.arange(0, 3, 0.1).round(1).tolist(), 1e-3, 1e-2, 3, 4, 5, 7, 10, 30, 100, 1e3, LARGEST)
#: The ends of an interval are found to this many decimals.
DECIMALS = 6
#: At most so many values at which a knot of the loss meets a landmark are audited, the smallest first.
MOST_EVENTS = 120


class Interval(tuple[float, float]):
    """(low, high). ``closed`` says of each end whether it belongs to the interval."""

    _closed: tuple[bool, bool]

    def __new__(cls, low: float, high: float, closed: tuple[bool, bool]) -> Self:
        interval = super().__new__(cls, (low, high))
        interval._closed = closed
        return interval

    def __getnewargs__(self) -> tuple[float, float, tuple[bool, bool]]:
        return self[0], self[1], self.closed

    @property
    def closed(self) -> tuple[bool, bool]:
        return self._closed

    def __str__(self) -> str:
        return f"{'[' if self.closed[0] else '('}{self[0]:g}, {self[1]:g}{']' if self.closed[1] else ')'}"


class Ranges(list[Interval]):
    """The intervals in which a loss is calibrated. In those of ``undecided`` the audit gave no verdict."""

    def __init__(self, calibrated: Iterable[Interval] = (), undecided: Iterable[Interval] = ()) -> None:
        super().__init__(calibrated)
        self.undecided = tuple(undecided)


def calibrated_range(
    loss: Loss, parameter: str, hypotheses: Hypotheses, radius: float, supremum: bool = True
) -> Ranges:
    """The intervals of a parameter's values for which the loss is calibrated, with ends good to six decimals.

    The values audited are those at which a kink or a bend of the loss meets a margin that matters to the set,
    one between each two of them, and about a hundred more up to ±10⁶. Each of those verdicts is proved, and each
    change between them is bisected. Between two values with one verdict, that verdict is inferred.

    Raises:
        InputError: if no value is proved calibrated and some are undecided, since that is not a "no".

    >>> from rhobust.losses import Ramp
    >>> from rhobust.theory import Linear
    >>> calibrated_range(Ramp(), "shift", Linear(), 0.2, supremum=False)
    [(0.8, 1.2)]
    """
    audit(loss, hypotheses, radius, supremum)  # a bad question is an error; a bad value below is only a "no"
    if parameter not in loss.parameters:
        raise InputError(f"{loss!r} has no parameter {parameter!r}. {choices(parameter, loss.parameters)}")
    reasons = []

    @cache
    def verdict(value: float) -> bool | None:
        try:
            result = audit(loss.replace(**{parameter: value}), hypotheses, radius, supremum)
        except InputError:
            return False
        if result.calibrated is None:
            reasons.append(result.reason)
        return result.calibrated

    values = _values_to_audit(loss, parameter, hypotheses, radius)
    found = Ranges(
        _intervals(values, lambda value: verdict(value) is True),
        _intervals(values, lambda value: verdict(value) is None),
    )
    if found.undecided and not found:
        where = " and ".join(map(str, found.undecided))
        raise InputError(f"No {parameter} is proved calibrated, and in {where} it is undecided. {reasons[0]}")
    return found


def _values_to_audit(loss: Loss, parameter: str, hypotheses: Hypotheses, radius: float) -> list[float]:
    knots = (
        knot
        for margin in hypotheses.landmarks(radius)
        for knot in outline(
            parse_in_parameter(loss.formula, loss.parameters, parameter, margin)
        ).kinks.tolist()
    )
    events = sorted(sorted({round(knot, 9) for knot in knots if abs(knot) < LARGEST}, key=abs)[:MOST_EVENTS])
    usual = {sign * float(size) + 0.0 for size in USUAL_SIZES for sign in (1, -1)}
    marks = sorted({loss.parameters[parameter], *usual, *events})
    between = (
        round((low + high) / 2, 10) for low, high in pairwise(marks) if low in events or high in events
    )
    return sorted({*marks, *between})


def _intervals(values: list[float], holds: Callable[[float], bool]) -> list[Interval]:
    intervals = []
    for held, run in groupby(range(len(values)), key=lambda at: holds(values[at])):
        first, last = (members := list(run))[0], members[-1]
        if held:
            low = _edge(values[first], values[first - 1], holds) if first else (-math.inf, False)
            high = (
                _edge(values[last], values[last + 1], holds) if last + 1 < len(values) else (math.inf, False)
            )
            intervals.append(Interval(low[0], high[0], (low[1], high[1])))
    return intervals


def _edge(inside: float, outside: float, holds: Callable[[float], bool]) -> tuple[float, bool]:
    """An end and whether it belongs to the interval. It most often lies at one of the two values."""
    step = math.copysign(10.0**-DECIMALS / 5 * max(1, min(abs(inside), abs(outside))), outside - inside)
    guesses = [inside + step, outside - step]
    while abs(inside - outside) > 1.5 * abs(step):
        middle = round(guesses.pop(0) if guesses else (inside + outside) / 2, DECIMALS + 3)
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    end = round(inside, DECIMALS) + 0.0
    return end, holds(end)


def suggest(verdict: Verdict) -> Verdict | None:
    """The audit of a loss that is calibrated for the same set and radius, if one is found."""
    hypotheses, radius = verdict.hypotheses, verdict.radius
    for supremum in (True, False):
        for rho in (1.5 * radius, radius / 2, hypotheses.bias / 2):
            if 0 < rho < math.inf:
                other = audit(RhoMargin(float(f"{rho:.3g}")), hypotheses, radius, supremum)
                if other.calibrated:
                    return other
    return None
