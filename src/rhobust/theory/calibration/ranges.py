"""Which values of a parameter make a loss calibrated, and which calibrated loss to use instead."""

import math
from itertools import groupby
from typing import Self

import numpy as np

from rhobust._utils.errors import InputError, choices
from rhobust.losses import Loss, RhoMargin
from rhobust.theory.calibration.verdict import Verdict, audit
from rhobust.theory.hypotheses import Hypotheses


class Interval(tuple):
    """(low, high). ``closed`` says of each end whether it belongs to the interval."""

    closed: tuple[bool, bool]

    def __new__(cls, low: float, high: float, closed: tuple[bool, bool]) -> Self:
        interval = super().__new__(cls, (low, high))
        interval.closed = closed
        return interval

    def __str__(self) -> str:
        return f"{'[' if self.closed[0] else '('}{self[0]:g}, {self[1]:g}{']' if self.closed[1] else ')'}"


def calibrated_range(
    loss: Loss, parameter: str, hypotheses: Hypotheses, radius: float, supremum: bool = True
) -> list[Interval]:
    """The intervals of a parameter's values for which the loss is calibrated, with ends good to six decimals.

    About a hundred values up to ±10⁶ are audited, among them the current one, and each change of verdict is
    bisected. An interval that lasts to ±10⁶ ends in ±inf. One that falls between two values is missed.

    >>> from rhobust.losses import Ramp
    >>> from rhobust.theory import Linear
    >>> calibrated_range(Ramp(), "shift", Linear(), 0.2, supremum=False)
    [(0.8, 1.2)]
    """
    if parameter not in loss.parameters:
        raise InputError(f"{loss!r} has no parameter {parameter!r}. {choices(parameter, loss.parameters)}")
    audit(loss, hypotheses, radius, supremum)  # a bad question is an error; a bad value below is only a "no"

    def holds(value: float) -> bool:
        try:
            return audit(loss.replace(**{parameter: value}), hypotheses, radius, supremum).calibrated is True
        except InputError:
            return False

    def edge(inside: float, outside: float) -> tuple[float, bool]:
        while abs(inside - outside) > 2e-7 * max(1, abs(inside)):
            middle = round((inside + outside) / 2, 9)
            inside, outside = (middle, outside) if holds(middle) else (inside, middle)
        end = round(inside, 6) + 0.0
        return end, holds(end)

    sizes = [*np.arange(0, 3, 0.1), 1e-3, 1e-2, 3, 4, 5, 7, 10, 30, 100, 1e3, 1e6]
    sizes += [radius / 2, radius * 1.5, hypotheses.bias]
    sizes = [round(float(size), 9) for size in sizes if size <= 1e6]
    values = sorted({loss.parameters[parameter], *sizes, *(-size for size in sizes)})
    intervals = []
    for calibrated, run in groupby(range(len(values)), key=lambda at: holds(values[at])):
        first, last = (members := list(run))[0], members[-1]
        if calibrated:
            low = edge(values[first], values[first - 1]) if first else (-math.inf, False)
            high = edge(values[last], values[last + 1]) if last + 1 < len(values) else (math.inf, False)
            intervals.append(Interval(low[0], high[0], (low[1], high[1])))
    return intervals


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
