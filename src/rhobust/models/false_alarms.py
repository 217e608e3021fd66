"""Training for a rate of false alarms: which rows to keep for the threshold, and how to weigh honest rows.

A loss that gives rows up does so for one operating point, so moving the threshold afterwards is not enough.
The weight of honest rows is the Lagrange multiplier of the rate, and is searched for.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust.losses import Logistic, Loss
from rhobust.models.base import Case, Effort, Snapshot
from rhobust.models.operating_point import alarms, offsets_for, rows_needed, threshold
from rhobust.models.training import Training, Trial

#: The share of honest rows kept for the threshold. Fewer make it timid, and more starve the model.
THRESHOLD_SHARE = 1 / 3
#: Once this many of the kept rows may be refused, the threshold is within 5% of the rate and more add little.
ENOUGH_ALARMS = 700
#: The search fits on at most this many honest rows and as many attackers.
SEARCH_ROWS = 20_000
#: With fewer rows on either side the search would follow noise, and the first guess stands.
LEAST_SEARCH_ROWS = 30
SEARCH_FITS = 3
#: The factor by which the weight moves until it has been both too low and too high.
SEARCH_STEP = 2.0
#: The search aims for a model that by itself refuses between these shares of the rate. A bounded loss can
#: leave a cliff just on the lenient side of its own threshold, so it is safer to move the other way.
AIM = (0.65, 0.9)
#: If the weights tried differ by this share of attackers, the loss has such cliffs on these rows.
CLIFF = 0.05
#: Models are judged at these shares of the rate, between which the threshold is likely to end up.
JUDGED_AT = (0.8, 0.95)
#: And on at most this many attackers.
JUDGED_ROWS = 4000


class Plan(NamedTuple):
    """How to fit for a rate.

    Attributes:
        class_weights: one for each class.
        loss: the loss to train with.
        spotless: whether such a model stops every new attacker at its own threshold, so that refusing more
            honest rows would buy nothing.
    """

    class_weights: Array
    loss: Loss | None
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


def find_plan(
    trial: Callable[[Training, Loss | None], Snapshot],
    data: Training,
    class_weights: Array,
    loss: Loss | None,
    rate: float,
) -> Plan:
    """The class weights under which fewest attackers get through at ``rate``.

    The user's ``class_weights`` still rank the classes within each side. If the default loss leaves cliffs,
    the logistic loss is tried too: it keeps ranking the rows that a bounded loss gives up.
    """
    ratio = first_guess(rate)
    if min(map(len, _sides(data))) < LEAST_SEARCH_ROWS:
        return Plan(_balanced(data, class_weights, ratio), loss)
    kept = [data.random.permutation(side)[:SEARCH_ROWS] for side in _sides(data)]
    sample = data.take(np.sort(np.concatenate(kept)))
    attackers, honest = data.take(kept[0][:JUDGED_ROWS]), data.take(kept[1])

    def fitted(rows: Training, ratio: float, loss: Loss | None) -> Snapshot:
        return trial(rows.weighted(_balanced(rows, class_weights, ratio)), loss)

    through, low, high = {}, 0.0, math.inf
    for _ in range(SEARCH_FITS):
        model = fitted(sample, ratio, loss)
        through[ratio] = _through_at_rate(model, attackers, honest, rate)
        refused = np.average(alarms(model.scores(honest.X), data.movers) > 0, weights=honest.weights)
        if refused <= rate and _share_through(model, attackers) == 0:
            spotless = _stops_new_attackers(partial(fitted, ratio=ratio, loss=loss), sample)
            return Plan(_balanced(data, class_weights, ratio), loss, spotless)
        if AIM[0] <= refused / rate <= AIM[1]:
            break
        low, high = (ratio, high) if refused / rate > AIM[1] else (low, ratio)
        ratio = _between(low, high)

    best = min(through, key=through.__getitem__)
    if loss is None and max(through.values()) - through[best] > CLIFF:
        convex = fitted(sample, best, Logistic())
        if _through_at_rate(convex, attackers, honest, rate) < through[best]:
            loss = Logistic()
    return Plan(_balanced(data, class_weights, best), loss)


def _sides(data: Training) -> list[Array]:
    """The positions of the attackers, and of the honest rows."""
    attacking = data.movers[data.labels]
    return [np.flatnonzero(side & (data.weights > 0)) for side in (attacking, ~attacking)]


def _through_at_rate(model: Snapshot, attackers: Training, honest: Training, rate: float) -> float:
    honest_alarms = alarms(model.scores(honest.X), honest.movers)
    levels = [threshold(honest_alarms, share * rate, honest.weights) for share in JUDGED_AT]
    moved = [model.shifted(offsets_for(level, honest.movers)) for level in levels]
    return float(np.mean([_share_through(each, attackers) for each in moved]))


def _stops_new_attackers(fit: Trial, data: Training) -> bool:
    """Whether a model that is fitted without half of the attackers stops them all."""
    unseen = data.random.permutation(_sides(data)[0])[::2]
    rest = np.setdiff1d(np.arange(len(data.labels)), unseen)
    return _share_through(fit(data.take(rest)), data.take(unseen)) == 0


def first_guess(rate: float) -> float:
    """Twice the slope of a middling ROC curve, rate^¼, which is what a false alarm is worth there."""
    return rate**-0.75 / 2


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
