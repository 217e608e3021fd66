"""A threshold that keeps false alarms within a stated rate on new rows (Tong, Feng and Li, 2018).

A row's *alarm* is its best score for an attacking class less its best score for an honest one. The row is
refused if that is above the threshold.
"""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError

#: How often, over samples of rows, the stated rate is to hold. A surer one lets more attackers through.
CONFIDENCE = 0.9
#: The threshold stands halfway from the last row let in to the first one refused, but within these shares of
#: the alarms' size: clear of rounding and ties, and too close to let in many more attackers.
CLEARANCE = (1e-5, 2e-3)


@dataclass(frozen=True)
class OperatingPoint:
    """What a threshold promises of new honest rows, drawn as the training rows were.

    Attributes:
        max_false_alarms: the share that may be refused.
        confidence: the chance that this holds. It is below ``CONFIDENCE`` only if the rows were too few.
        rows: how many honest rows the threshold was set on. The model was not fitted on them.
        allowed: the share of those rows that could be refused.
    """

    max_false_alarms: float
    confidence: float
    rows: int
    allowed: float

    @classmethod
    def of(cls, rate: float, weights: Array, groups: Array | None = None) -> "OperatingPoint":
        """The promise that honest rows with these weights can back. A group's rows count as one draw."""
        from scipy.special import bdtr

        totals = weights if groups is None else np.bincount(groups, weights)
        draws = max(1, round(totals.sum() ** 2 / np.sum(totals**2)))  # Kish's effective sample size
        # With k rows refused, the rate is broken only if at most k fell in the top `rate` of all alarms.
        chances = 1 - bdtr(np.arange(draws), draws, rate)
        refused = max(0, int(np.sum(chances >= CONFIDENCE)) - 1)
        return cls(float(rate), min(CONFIDENCE, float(chances[refused])), len(weights), refused / draws)


def check_rate(rate: object, movers: Array) -> None:
    """Refuse a rate that is not a share, or a threat that leaves no class honest."""
    if not (isinstance(rate, Real) and 0 < float(rate) < 1):
        raise InputError(f"The rate of false alarms must lie between 0 and 1, such as 0.1, not {rate!r}.")
    if movers.all() or not movers.any():
        raise InputError(
            "A rate of false alarms needs honest rows. Name the attackers: some classes, not all."
        )


def rows_needed(rate: float) -> int:
    """The fewest honest rows that can back a rate with full confidence.

    >>> rows_needed(0.01)
    230
    """
    return int(np.ceil(np.log(1 - CONFIDENCE) / np.log1p(-rate)))


def alarms(scores: Array, movers: Array) -> Array:
    """Each row's alarm, from its scores for all classes."""
    return scores[:, movers].max(axis=1) - scores[:, ~movers].max(axis=1)


def threshold(honest_alarms: Array, allowed: float, weights: Array | None = None) -> float:
    """The lowest threshold that refuses at most the share ``allowed`` of these rows.

    >>> round(threshold(np.array([1.0, 2.0, 3.0, 4.0]), 0.25), 1)
    3.0
    """
    order = np.argsort(-honest_alarms)
    running = np.cumsum(np.ones(len(order)) if weights is None else weights[order])
    refused = np.searchsorted(running, allowed * running[-1] * (1 + 1e-12), "right")
    last_in = honest_alarms[order[min(refused, len(order) - 1)]]
    size = max(abs(last_in), np.median(abs(honest_alarms))) or 1
    gap = np.min(honest_alarms[honest_alarms > last_in], initial=np.inf) - last_in
    return float(last_in + size * np.clip(gap / 2 / size, *CLEARANCE))


def offsets_for(level: float, movers: Array) -> Array:
    """What to add to the classes' scores so that rows are refused above the alarm ``level``."""
    return np.where(movers, -level, 0.0)
