"""The least of a given non-convex loss over models of unit dual norm, by basin hopping."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.linear.solver.descent import Limits, descend
from rhobust.models.linear.solver.objective import Objective

#: As many starts descend together as take about so many rows times parameters, within these limits.
_WORK, _FEWEST_STARTS, _MOST_STARTS = 2_000_000, 2, 24
#: The lengths of the random hops in turn, as shares of the length of the best weights.
_HOPS = (0.4, 0.2, 0.05)
_FIRST, _AFTER_HOP = Limits(evaluations=150, tolerance=1e-6), Limits(evaluations=100, tolerance=1e-7)


def basin_hopping(objective: Objective, candidates: Array, random: np.random.Generator) -> Array:
    """A batch of one θ: descend from the first candidates, and then from random hops away from the best."""
    problem = objective.sample.problem
    count = int(np.clip(_WORK // (len(objective.sample) * problem.size), _FEWEST_STARTS, _MOST_STARTS))
    theta = _best(objective, descend(objective, candidates[: 2 * count], _FIRST).points)
    for hop in _HOPS:
        centre = theta if theta[..., :-1].any() else candidates[:1]
        hopping = problem.free if count == _MOST_STARTS else centre != 0  # of many weights, those in use
        noise = random.normal(size=(count, *problem.shape)) * hopping
        deviation = hop * np.linalg.norm(centre[..., :-1]) / np.sqrt(np.count_nonzero(noise[0]) or 1)
        starts = np.concatenate([theta, centre + deviation * noise])
        theta = _best(objective, descend(objective, starts, _AFTER_HOP).points)
    return theta


def _best(objective: Objective, theta: Array) -> Array:
    """The θ of least loss. The majority class wins ties."""
    sample = objective.sample
    if sample.problem.intercept:
        theta = np.concatenate([sample.problem.constant(sample.class_weights.argmax(), 1.0), theta])
    values = objective(theta).value
    return theta[[np.argmax(values <= values.min() + _AFTER_HOP.tolerance)]]
