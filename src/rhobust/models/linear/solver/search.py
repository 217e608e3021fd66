"""The search for the least of a worst-case sigmoid loss with a ridge.

The robust error is flat almost everywhere, so it is approached through a smooth step whose steepness the ridge
holds back. Starts race on a few thousand rows, the best go on to more rows, and the ridge is lowered for as
long as that pays.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from rhobust._utils.arrays import Array, chunks
from rhobust.losses import Formula
from rhobust.models.linear.solver import starts
from rhobust.models.linear.solver.descent import Limits, descend
from rhobust.models.linear.solver.objective import Objective
from rhobust.models.linear.solver.sample import Sample
from rhobust.models.linear.solver.stumps import Stumps, candidate_features, stumps

#: Any shift above 0 makes the sigmoid calibrated for sets that hold the constants, as a free intercept does.
#: Larger ones did no better on tables, and worse on images and with many classes.
SHIFT = 0.25
#: ``losses.Sigmoid(SHIFT)`` in its fastest form.
STEP = Formula("(1 - tanh((t - shift)/2))/2", shift=SHIFT)
#: The search finishes on at most so many rows, or on this share of more.
FINAL_ROWS, _FINAL_SHARE = 30_000, 0.1
#: Up to so many rows, the result is judged on all of them, which are therefore kept. Beyond that, on samples.
EXACT_UP_TO = 200_000

#: The ridge begins at this, times the number of weights to this power, over the number of rows. Both were tuned
#: on tables and images.
_RIDGE, _RIDGE_POWER = 0.04, 0.4
#: Single features are screened on so many rows, and so many of them race.
_SCREEN_ROWS, _STUMP_STARTS = 1000, 3
#: Beyond so many parameters each start takes much time and memory, so a gradual one is the only one.
_MANY_PARAMETERS = 2000
#: Several classes race on at most so many rows.
_MOST_RACE_ROWS = 8000
#: Workers get a copy of the race's rows in place of X if those are less than this share of it.
_PORTABLE_SHARE = 0.25
_RACE, _FINAL = Limits(evaluations=30, tolerance=1e-5), Limits(evaluations=60, tolerance=1e-6)
#: Candidates are ranked in batches of about so many margins, each of which takes a dozen temporaries.
_RANKED_MARGINS = 1 << 17
#: So many candidates are finished, but only one where that takes over so many rows with worst cases of their own.
_FINALISTS, _COSTLY_ROWS = 3, 10_000
#: With several classes: the width to which the kinks between them are rounded, and whether rivals count by their
#: soft minimum, in turn. The last is the stated objective, but for its narrow rounding.
_STAGES = ((starts.SMOOTHING, True), (0.02, True), (0.003, False))
#: Two minima are the same if their values are so close, and a start has collapsed if no weight is above this.
_SAME, _COLLAPSED = 1e-5, 0.1
#: A standardised weight above this is in use.
_IN_USE = 1e-3
#: The ridge is lowered at most so many times, by this factor.
_SHARPENINGS, _RIDGE_FACTOR = 4, 16
#: The weights of a minimum grow like the ridge's fall to about this power.
_GROWTH = 0.25
_SHARPEN = Limits(evaluations=30, tolerance=1e-6)


class Minimum(NamedTuple):
    """An objective, and a batch of one θ that minimises it."""

    objective: Objective
    theta: Array


class Search(NamedTuple):
    """The best minimum, the other candidates by rank, and for two classes the single features on ``screen``."""

    best: Minimum
    candidates: Array
    screened: Stumps | None
    screen: Sample


def search(sample: Sample, strength: float, random: np.random.Generator, n_jobs: int | None) -> Search:
    """Minimise the loss from many starts."""
    problem = sample.problem
    two = problem.classes == 2
    ridge = _RIDGE * problem.free.sum() ** _RIDGE_POWER / len(sample)
    screen = sample.draw(_SCREEN_ROWS, random)
    screened = stumps(screen, strength, candidate_features(sample), starts.LEAST_SHARE) if two else None
    objective = Objective(
        sample, STEP, strength, ridge, soft=True, smoothing=0.0 if two else starts.SMOOTHING
    )
    candidates = _raced(objective, screened, random, n_jobs)

    objective = replace(objective, sample=sample.draw(min(FINAL_ROWS, sample.capacity), random))
    if not len(candidates):
        return Search(Minimum(objective, np.zeros((1, *problem.shape))), candidates, screened, screen)
    batches = chunks(len(candidates), len(objective.sample), _RANKED_MARGINS)
    candidates = _ranked(candidates, np.concatenate([objective(candidates[some]).value for some in batches]))
    best = _finished(objective, candidates)
    if objective.sample is not sample:
        objective.sample.release()
        best = _focused(best, sample, random)
    return Search(_sharpened(best, len(sample)), candidates, screened, screen)


def _raced(
    objective: Objective, screened: Stumps | None, random: np.random.Generator, n_jobs: int | None
) -> Array:
    """Every start, descended a short way on a few rows."""
    sample, problem, strength = objective.sample, objective.sample.problem, float(objective.strength)
    few = sample.draw(problem.few_rows if screened else min(problem.few_rows, _MOST_RACE_ROWS), random)
    few = replace(
        few.portable() if len(few) < _PORTABLE_SHARE * len(sample) else few, region=few.region.quick()
    )
    families: list[Callable[[], Array]]
    if screened is None or problem.size > _MANY_PARAMETERS:
        families = [partial(starts.gradual_start, few, strength)]
    else:
        singles = starts.stretched(screened.theta(problem, _STUMP_STARTS))
        simple = np.concatenate([singles, starts.line_starts(few, strength, random)])
        families = [partial(starts.convex_starts, few, strength), simple.copy]
    race = replace(objective, sample=few)
    return np.concatenate(
        Parallel(n_jobs, prefer="threads")(delayed(_race)(race, family) for family in families)
    )


def _race(objective: Objective, family: Callable[[], Array]) -> Array:
    theta = family()
    return descend(objective, theta, _RACE).points if len(theta) else theta


def _ranked(theta: Array, values: Array) -> Array:
    """By value, one of each minimum. What has collapsed to a constant model comes last."""
    values = values + collapsed(theta)
    order = np.argsort(values, kind="stable")
    return theta[order[np.append(True, np.diff(values[order]) > _SAME)]]


def collapsed(theta: Array) -> Array:
    """Which of a batch are next to a constant model."""
    return abs(theta[..., :-1]).max(axis=(1, 2)) < _COLLAPSED


def _finished(objective: Objective, candidates: Array) -> Minimum:
    """The best few candidates descended to the end. Rivals then count by their real minimum."""
    sample = objective.sample
    if sample.problem.classes == 2:
        costly = len(sample) > _COSTLY_ROWS and not sample.alike
        finals = descend(objective, candidates[: 1 if costly else _FINALISTS], _FINAL)
        return Minimum(objective, _ranked(finals.points, finals.values)[:1])
    theta = candidates[:1]
    for width, soft in _STAGES:
        objective = replace(objective, smoothing=width, soft=soft)
        theta = descend(objective, theta, _FINAL).points
    return Minimum(objective, theta)


def near_boundary(sample: Sample, margins: Array, random: np.random.Generator) -> Sample:
    """Rows that stand for all in a steep loss: those whose margins are nearest to 0, and a sample of the others."""
    rows = min(max(FINAL_ROWS, int(_FINAL_SHARE * len(sample))), sample.capacity)
    return sample if len(sample) <= rows else sample.focus(abs(margins), rows, random)


def _focused(best: Minimum, sample: Sample, random: np.random.Generator) -> Minimum:
    """The minimum for all rows, from that of a sample."""
    everywhere = sample if len(sample) <= EXACT_UP_TO else replace(sample, kept=False)
    [margins] = replace(best.objective, sample=everywhere).margins(best.theta)
    objective = replace(best.objective, sample=near_boundary(sample, margins, random))
    return Minimum(objective, descend(objective, best.theta, _FINAL).points)


def sharper(minimum: Minimum, factor: float = _RIDGE_FACTOR) -> Minimum:
    """The nearby minimum under a ridge that is so many times smaller."""
    objective = replace(minimum.objective, ridge=minimum.objective.ridge / factor)
    return Minimum(objective, descend(objective, factor**_GROWTH * minimum.theta, _SHARPEN).points)


def _sharpened(best: Minimum, rows: int) -> Minimum:
    """Lower the ridge while that saves more rows than chance would: two for each weight beyond a threshold's."""
    exact = replace(best.objective, smoothing=0.0)
    before = rows * exact.errors(best.theta)[0]
    for _ in range(_SHARPENINGS):
        chance = 2 * max(int(np.sum(abs(best.theta) > _IN_USE)) - 2, 0)
        if before <= chance:
            break
        trial = sharper(best)
        after = rows * exact.errors(trial.theta)[0]
        if after > before - chance:
            break
        best, before = trial, after
    return best
