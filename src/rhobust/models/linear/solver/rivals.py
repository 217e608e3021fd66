"""The promise that the default fit is no worse on its training rows than three simpler ones.

Those are the majority class, the convex fit, and the best single feature. The sigmoid tends to the robust error
as its ridge falls, so where one of them is ahead the ridge was too large or the minimum a poor one.
"""

from dataclasses import replace

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses import Logistic
from rhobust.models.linear.solver.convex import convex_optimum
from rhobust.models.linear.solver.descent import Limits, descend
from rhobust.models.linear.solver.objective import Objective
from rhobust.models.linear.solver.sample import Sample
from rhobust.models.linear.solver.search import (
    EXACT_UP_TO,
    FINAL_ROWS,
    SHIFT,
    Minimum,
    Search,
    collapsed,
    near_boundary,
    sharper,
)
from rhobust.models.linear.solver.stumps import stumps

#: At this margin the sigmoid is within 5e-5 of its limit.
SURE_MARGIN = SHIFT + 10
#: A single feature is dropped if it is so many standard errors behind on the rows that it was screened on.
_STANDARD_ERRORS = 4
#: The convex fit is not finished if its sketch is this far behind.
_FAR_BEHIND = 0.005
#: Sums of weights that differ by less than this are equal.
_TIE = 1e-12
#: To catch up, the ridge is lowered by this factor, at most so many times.
_RIDGE_FACTOR, _LOWERINGS = 4, 5
#: Failing that, the descent starts from the rival, made so steep that all but a share of its safe rows are sure.
_UNSURE_SHARES = (0.1, 0.01, 0.0)
_FROM_RIVAL = Limits(evaluations=30, tolerance=1e-6)


def unbeaten(found: Search, sample: Sample, random: np.random.Generator) -> Minimum:
    """The search's minimum if no rival makes fewer errors, and otherwise one that catches up with them."""
    best, problem = found.best, sample.problem
    exact = len(sample) <= EXACT_UP_TO
    judge = replace(best.objective, sample=sample if exact else best.objective.sample, smoothing=0.0)
    error = judge.errors(best.theta)[0]
    if judge.sample is not best.objective.sample:
        best.objective.sample.release()
    rivals = rival_models(found, sample if exact else sample.draw(FINAL_ROWS, random), judge, error)
    errors = judge.errors(rivals)
    majority = problem.constant(sample.class_weights.argmax(), SURE_MARGIN)
    baseline = 1 - sample.class_weights.max() if problem.intercept else np.inf
    if error > min(errors.min(), baseline) + _TIE:
        best, error = _lowered(best, error, judge, min(errors.min(), baseline))
    if error > errors.min() + _TIE and errors.min() < baseline - _TIE:
        best.objective.sample.release()
        return _from_rival(found.best.objective.ridge, rivals[[errors.argmin()]], judge, errors.min(), random)
    return best if error < baseline - _TIE else Minimum(found.best.objective, majority)


def rival_models(found: Search, sample: Sample, judge: Objective, error: float) -> Array:
    """The convex fit and the best single feature, unless they are plainly worse than ``error``."""
    if error == 0:
        return found.best.theta
    strength = float(judge.strength)
    convex = convex_optimum(
        sample, Logistic(), strength, lambda sketch: judge.errors(sketch)[0] > error + _FAR_BEHIND
    )
    if found.screened is None:
        return convex.theta
    noise = np.sqrt(error * np.square(found.screen.weights).sum())
    hopeful = found.screened.features[found.screened.errors < error + _STANDARD_ERRORS * noise]
    singles = stumps(sample, strength, np.unique(hopeful))
    return np.concatenate([convex.theta, singles.theta(sample.problem, 1)])


def _lowered(best: Minimum, error: float, judge: Objective, target: float) -> tuple[Minimum, float]:
    """Lower the ridge until the error reaches the target, or twice in a row fails to fall."""
    errors = [np.inf, np.inf, error]
    for _ in range(_LOWERINGS):
        if errors[-1] <= target + _TIE or errors[-1] >= errors[-3] or collapsed(best.theta)[0]:
            break
        best = sharper(best, _RIDGE_FACTOR)
        errors.append(judge.errors(best.theta)[0])
    return best, errors[-1]


def _from_rival(
    most_ridge: float, rival: Array, judge: Objective, target: float, random: np.random.Generator
) -> Minimum:
    """The gentlest minimum near the rival that is no worse than it."""
    margins = judge.margins(rival)[0].astype(float)
    safe = margins[margins > 0]
    near = replace(judge, sample=near_boundary(judge.sample, margins, random))
    for share in _UNSURE_SHARES:
        start = rival * SURE_MARGIN / np.quantile(safe, share)
        # The whole penalty starts at the weight of one row.
        ridge = min(most_ridge, 2 / len(judge.sample) / np.square(start[..., :-1]).sum())
        objective = replace(near, ridge=ridge)
        theta = descend(objective, start, _FROM_RIVAL).points
        if judge.errors(theta)[0] <= target + _TIE:
            return Minimum(objective, theta)
    return Minimum(replace(near, ridge=0.0), rival * SURE_MARGIN / abs(margins[margins != 0]).min())
