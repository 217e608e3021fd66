"""Training for a rate of false alarms: which rows to keep for the threshold, and how to weigh honest rows.

A loss that gives rows up does so for one operating point, so moving the threshold afterwards is not enough.
The weight of honest rows is the Lagrange multiplier of the rate, and is searched for on a sample.
"""

import math
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust.models.base import Case, Effort, Snapshot
from rhobust.models.operating_point import alarms, offsets_for, rows_needed, threshold
from rhobust.models.training import Training, Trial

#: The share of honest rows kept for the threshold. Fewer make it timid, and more starve the model.
THRESHOLD_SHARE = 1 / 3
#: Once this many of the kept rows may be refused, the threshold is within 5% of the rate and more add little.
ENOUGH_ALARMS = 700
#: The search fits on at most this many honest rows and as many attackers, and judges on half as many.
SEARCH_ROWS = 3000
#: With fewer rows on either side the search would follow noise, and the first guess stands.
LEAST_SEARCH_ROWS = 60
SEARCH_FITS = 3
#: The factor by which the weight moves until it has been both too low and too high.
SEARCH_STEP = 2.5


class Plan(NamedTuple):
    """How to fit for a rate.

    Attributes:
        class_weights: one for each class.
        spotless: whether the search's model stopped every attacker at its own threshold, so that refusing
            more honest rows would buy nothing.
    """

    class_weights: Array
    spotless: bool = False


def threshold_rows(data: Training, rate: float, groups: Array | None) -> Array:
    """A flag for each honest row to keep out of the fit. Rows of one group stay together."""
    honest = ~data.movers[data.labels] & (data.weights > 0)
    groups = np.arange(len(honest)) if groups is None else groups
    candidates = data.random.permutation(np.unique(groups[honest]))
    if len(candidates) < 2:
        raise InputError("A rate of false alarms needs at least two honest rows, from different groups.")
    wanted = max(rows_needed(rate), min(THRESHOLD_SHARE * len(candidates), ENOUGH_ALARMS / rate))
    count = min(int(wanted), len(candidates) // 2)
    return honest & np.isin(groups, candidates[:count])


def plan(trial: Trial, data: Training, class_weights: Array, rate: float) -> Plan:
    """The class weights under which fewest attackers get through at ``rate``.

    ``class_weights`` are the user's own. They still rank the classes within each side.
    """
    attacking = data.movers[data.labels]
    sides = [
        data.random.permutation(np.flatnonzero(side & (data.weights > 0))) for side in (attacking, ~attacking)
    ]
    ratio = _first_guess(rate)
    if min(map(len, sides)) < LEAST_SEARCH_ROWS:
        return Plan(_balanced(data, class_weights, ratio))
    cuts = [min(SEARCH_ROWS, 2 * len(side) // 3) for side in sides]
    inner = data.take(np.concatenate([side[:cut] for side, cut in zip(sides, cuts, strict=True)]))
    attackers, honest = (data.take(side[cut : cut + cut // 2]) for side, cut in zip(sides, cuts, strict=True))

    through, low, high = {}, 0.0, math.inf
    for _ in range(SEARCH_FITS):
        model = trial(inner.weighted(_balanced(inner, class_weights, ratio)))
        level = threshold(alarms(model.scores(honest.X), data.movers), rate, honest.weights)
        if level < 0 and _share_through(model, attackers) == 0:
            return Plan(_balanced(data, class_weights, ratio), spotless=True)
        through[ratio] = _share_through(model.shifted(offsets_for(level, data.movers)), attackers)
        low, high = (ratio, high) if level > 0 else (low, ratio)
        ratio = _between(low, high)
    return Plan(_balanced(data, class_weights, min(through, key=through.__getitem__)))


def _first_guess(rate: float) -> float:
    """The slope of a middling ROC curve, rate^¼, which is what a false alarm is worth in attackers there."""
    return rate**-0.75 / 4


def _between(low: float, high: float) -> float:
    if high == math.inf:
        return low * SEARCH_STEP
    return math.sqrt(low * high) if low else high / SEARCH_STEP


def _balanced(data: Training, class_weights: Array, ratio: float) -> Array:
    """Class weights under which honest rows weigh ``ratio`` times the attackers, and all rows as much as before."""
    totals = np.bincount(data.labels, data.weights, len(data.movers)) * class_weights
    factors = np.where(data.movers, 1 / totals[data.movers].sum(), ratio / totals[~data.movers].sum())
    return class_weights * factors * data.weights.sum() / (1 + ratio)


def _share_through(model: Snapshot, attackers: Training) -> float:
    case = Case(attackers.X, attackers.labels, attackers.region, attackers.movers)
    lower = model.bound(case, Effort(attack=False, progress=False)).lower
    assert lower is not None  # every family proves its own models
    return float(np.average(lower <= 0, weights=attackers.weights))
