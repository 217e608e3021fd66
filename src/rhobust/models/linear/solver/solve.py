"""From a sample and a loss to the parameters of a linear model.

A convex loss takes one descent. For any other, a search finds the candidates and the loss has the last word.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses import Loss, RhoMargin
from rhobust.losses.outline import FAR
from rhobust.models.linear.solver.descent import descend
from rhobust.models.linear.solver.objective import Objective
from rhobust.models.linear.solver.sample import Sample
from rhobust.models.linear.solver.search import STEP, search
from rhobust.models.linear.solver.starts import ordinary_start
from rhobust.threat.reach import dual_norm


@dataclass(frozen=True)
class Solution:
    """A model on the raw features, the loss that it minimises, and whether the descent came to rest."""

    coef: Array
    intercept: Array
    loss: Loss
    converged: bool = True


def solve(
    sample: Sample,
    loss: Loss | None,
    supremum: bool,
    random: np.random.Generator,
    n_jobs: int | None = None,
    unit_norm: bool = False,
) -> Solution:
    """Minimise ``loss`` over the sample; None is the ρ-margin loss with ρ chosen from the data.

    w has unit dual norm unless the loss is convex. ``unit_norm`` imposes it even then, as the theory does.
    """
    problem, strength = sample.problem, float(supremum)
    if loss is not None and not unit_norm:
        loss.check(_reach(sample, loss))
    if loss is not None and loss.outline.convex and not unit_norm:
        theta, converged = _convex(sample, loss, strength, random)
        return Solution(*problem.in_raw_units(theta), loss, converged)
    sample, candidates = search(sample, strength, random, n_jobs)
    if loss is None:
        loss = RhoMargin(_choose_rho(sample, candidates[:1], strength))
        objective = Objective(sample, loss, strength, normalised=True)
        theta = _best(objective, descend(objective, candidates[:1], 15, 1e-7).points)
    else:
        theta = _hop(Objective(sample, loss, strength, normalised=True), candidates, random)
    coef, intercept = problem.in_raw_units(theta)
    size = dual_norm(sample.region, (problem.contrasts @ coef).reshape(-1, coef.shape[1]))[0].max() or 1.0
    return Solution(coef / size, intercept / size, loss)


def _reach(sample: Sample, loss: Loss) -> float:
    """A bound on the margins that the loss will meet. Only a unit-norm model through the origin has one."""
    problem, region = sample.problem, sample.region
    if problem.intercept or region.discrete or not region.scale.all() or loss.outline.convex:
        return FAR
    return float((abs(problem.X) @ (1 / region.scale)).max() + region.radius)


def _convex(sample: Sample, loss: Loss, strength: float, random: np.random.Generator) -> tuple[Array, bool]:
    size = math.prod(sample.problem.shape)
    if len(sample) * size < 1_000_000:
        sample = replace(sample, dtype=np.float64)
    problem, region = sample.problem, sample.region
    counts = [
        rows for rows in (problem.few_rows, 30_000, 300_000) if problem.few_rows <= rows < len(sample) / 3
    ]
    kinked = problem.classes > 2 or region.p == 1 or region.discrete
    rough = not loss.smooth or bool(kinked and strength)
    run = partial(descend, dense_up_to=1000 if rough else 200)
    start: Any = ordinary_start(sample.draw(problem.few_rows, random) if counts else sample)
    for rows in counts:  # each sample hands the next its point and, if that can be trusted, its curvature
        start = run(
            Objective(sample.draw(rows, random), loss, strength, 0.1 / rows, soft=True), start, 50, 0.1 / rows
        )
        start = start.points if rough else start
    objective = Objective(sample, loss, strength, soft=True)
    for rounding in (
        (0.1, 0.01, 1e-3, 1e-4) if problem.classes > 2 and region.p == np.inf and strength else ()
    ):
        start = run(replace(objective, rounding=rounding), start, 300, 1e-6).points
    result = run(objective, start, 3000 + 20 * min(size, 1000) * rough, 1e-6 if rough else 1e-7, rough)
    theta = result.points
    if abs(theta[..., :-1]).max() < 0.01:  # near the kink at w = 0, where the optimum often is exactly
        flat = theta * (np.arange(theta.shape[2]) == theta.shape[2] - 1)
        theta = flat if objective(flat).value[0] <= result.values[0] + 1e-7 else theta
    return theta[0], bool(result.converged[0])


def _choose_rho(sample: Sample, theta: Array, strength: float) -> float:
    """The width of the band next to the boundary that holds about √errors / 20 of the safe rows.

    √errors is the noise in the count of errors, so the loss differs from the robust error by less than the
    sample can tell. That makes ρ follow the margins that the data allows, and shrink like 1/√n or faster.
    """
    margins = Objective(sample, STEP, strength, normalised=True).margins(theta)[0]
    rows = sample.problem.X.shape[0]
    safe = np.flatnonzero((margins > 0) & (margins < 1e11))
    if not len(safe):
        return float((sample.region.radius or 1) / np.sqrt(rows))
    safe = safe[np.argsort(margins[safe])]
    counts = rows * sample.weights[safe].cumsum()
    wide = min(int(np.searchsorted(counts, 3 * np.sqrt(rows))), len(safe) - 1)  # a steady measure of density
    wanted = 0.05 * np.sqrt(1 + rows * ((margins <= 0) @ sample.weights))
    return float(f"{margins[safe[wide]] * min(1, wanted / counts[wide]):.3g}")


def _hop(objective: Objective, candidates: Array, random: np.random.Generator) -> Array:
    """A given loss has minima of its own. Descend from every candidate, then from jolts of the best."""
    count = int(np.clip(2_000_000 // (len(objective.sample) * candidates[0].size), 2, 24))
    theta = _best(objective, descend(objective, candidates[: 2 * count], 150, 1e-6).points)
    for jolt in (0.4, 0.2, 0.05):
        centre = theta if theta[:, :-1].any() else candidates[0]
        # Of many weights, only those in use are jolted.
        jolted = objective.sample.problem.free if count == 24 else centre != 0
        noise = random.normal(size=(count, *theta.shape)) * jolted
        starts = centre + jolt * np.linalg.norm(centre[:, :-1]) * noise / math.sqrt(
            noise[0].astype(bool).sum() or 1
        )
        theta = _best(objective, descend(objective, np.concatenate([[theta], starts]), 100, 1e-7).points)
    return theta


def _best(objective: Objective, theta: Array) -> Array:
    """The θ of least loss. The majority class wins ties."""
    problem = objective.sample.problem
    if problem.intercept:
        constant = np.zeros((1, *problem.shape))
        majority = objective.sample.class_weights.argmax()
        constant[0, :, -1] = (
            problem.contrasts[majority, 0] if problem.classes == 2 else np.eye(problem.classes)[majority]
        )
        theta = np.concatenate([constant, theta])
    values = objective(theta).value
    return theta[np.argmax(values <= values.min() + 1e-7)]
