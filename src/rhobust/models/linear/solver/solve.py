"""From a sample and a loss to the parameters of a linear model."""

from dataclasses import dataclass

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses import Loss, Sigmoid
from rhobust.losses.outline import FAR
from rhobust.models.linear.solver.convex import convex_optimum
from rhobust.models.linear.solver.hopping import basin_hopping
from rhobust.models.linear.solver.objective import Objective
from rhobust.models.linear.solver.rate import for_rate
from rhobust.models.linear.solver.rivals import unbeaten
from rhobust.models.linear.solver.sample import Sample
from rhobust.models.linear.solver.search import SHIFT, search
from rhobust.threat.reach import dual_norm


@dataclass(frozen=True)
class Solution:
    """A model on the raw features, and what it minimises: the mean of ``loss`` plus Σ ridge·coef²/2.

    Attributes:
        ridge: one for each feature.
        converged: whether the descent of a convex loss came to rest.
    """

    coef: Array
    intercept: Array
    loss: Loss
    ridge: Array
    converged: bool = True


def solve(
    sample: Sample,
    loss: Loss | None,
    supremum: bool,
    random: np.random.Generator,
    n_jobs: int | None = None,
    unit_norm: bool = False,
    false_alarms: float | None = None,
    beat_rivals: bool = True,
) -> Solution:
    """Minimise ``loss`` over the sample. None is a shifted sigmoid with a ridge that is chosen from the data.

    A given loss has no ridge, and unless it is convex w has unit dual norm. ``unit_norm`` imposes that on
    every result, as the theory does. With two classes and an intercept, the default aims at ``false_alarms``.
    """
    strength = float(supremum)
    if loss is None:
        found, problem = search(sample, strength, random, n_jobs), sample.problem
        if false_alarms and problem.classes == 2 and problem.intercept and sample.class_weights.all():
            objective, theta = for_rate(found, sample, false_alarms, random)
        else:
            objective, theta = unbeaten(found, sample, random) if beat_rivals else found.best
        theta = _with_unit_norm(sample, theta) if unit_norm else theta
        return _solution(sample, theta, Sigmoid(SHIFT), objective.ridge)
    if not unit_norm:
        loss.check(_largest_margin(sample, loss))
    if loss.outline.convex and not unit_norm:
        theta, converged = convex_optimum(sample, loss, strength)
        return _solution(sample, theta, loss, converged=converged)
    found = search(sample, strength, random, n_jobs)
    objective = Objective(found.best.objective.sample, loss, strength, normalised=True)
    theta = basin_hopping(objective, np.concatenate([found.best.theta, found.candidates]), random)
    return _solution(sample, _with_unit_norm(sample, theta), loss)


def _solution(
    sample: Sample, theta: Array, loss: Loss, ridge: float = 0.0, converged: bool = True
) -> Solution:
    problem = sample.problem
    squares = problem.standardiser.inverse_scale**2
    ridges = problem.widened(np.divide(ridge, squares, out=np.zeros_like(squares), where=squares > 0))
    return Solution(*problem.in_raw_units(theta[0]), loss, ridges, converged)


def _with_unit_norm(sample: Sample, theta: Array) -> Array:
    """θ scaled so that the largest dual norm of a difference of two scores is 1, unless it is 0."""
    weights = theta[0, :, :-1] * sample.problem.standardiser.inverse_scale
    differences = [weights] if len(weights) == 1 else (own - weights for own in weights)
    return theta / (max(dual_norm(sample.region, each)[0].max() for each in differences) or 1.0)


def _largest_margin(sample: Sample, loss: Loss) -> float:
    """A bound on the margins that the loss will meet. Only a unit-norm model through the origin has one."""
    problem, region = sample.problem, sample.region
    if problem.intercept or region.discrete or not region.scale.all() or loss.outline.convex:
        return FAR
    return float((abs(problem.X) @ (1 / region.scale)).max() + region.radius)
