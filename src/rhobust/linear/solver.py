"""From a sample and a loss to the parameters of a linear model.

A convex loss takes one descent. A non-convex one is flat almost everywhere, so it is approached through a
smooth step whose steepness a ridge penalty holds back: starts race on a few thousand rows, the best go on to
more rows, the step is sharpened for as long as that pays, and the loss itself has the last word.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from joblib import Parallel, delayed

from rhobust.arrays import Array
from rhobust.linear.descent import descend
from rhobust.linear.objective import Objective
from rhobust.linear.sample import Sample
from rhobust.linear.starts import convex_starts, gradual_start, ordinary_start, screened_starts
from rhobust.losses import Formula, Loss, RhoMargin
from rhobust.losses.outline import FAR
from rhobust.threat.reach import sensitivity

_STEP = Formula("(1 - tanh(t/2))/2")  # the sigmoid loss, in its fastest form
_RACE_ROWS = 3000
_FINAL_ROWS = 30_000
_FINALISTS = 3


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
    sample, candidates = _search(sample, strength, random, n_jobs)
    if loss is None:
        loss = RhoMargin(_choose_rho(sample, candidates[:1], strength))
        objective = Objective(sample, loss, strength, normalised=True)
        theta = _best(objective, descend(objective, candidates[:1], 15, 1e-7).points)
    else:
        theta = _hop(Objective(sample, loss, strength, normalised=True), candidates, random)
    coef, intercept = problem.in_raw_units(theta)
    size = sensitivity(sample.region, (problem.contrasts @ coef).reshape(-1, coef.shape[1]))[0].max() or 1.0
    return Solution(coef / size, intercept / size, loss)


def _reach(sample: Sample, loss: Loss) -> float:
    """A bound on the margins that the loss will meet. Only a unit-norm model through the origin has one."""
    problem, region = sample.problem, sample.region
    if problem.intercept or region.discrete or not region.scale.all() or loss.outline.convex:
        return FAR
    return float((abs(problem.X) @ (1 / region.scale)).max() + region.radius)


def _convex(sample: Sample, loss: Loss, strength: float, random: np.random.Generator) -> tuple[Array, bool]:
    size = np.prod(sample.problem.shape)
    if len(sample) * size < 1_000_000:
        sample = replace(sample, dtype=np.float64)
    stages = [
        sample.draw(rows, random) for rows in (max(_RACE_ROWS, 10 * size), 100_000) if 3 * rows < len(sample)
    ]
    region = sample.region
    kinked = sample.problem.classes > 2 or region.p == 1 or region.discrete
    smooth = loss.smooth and not (kinked and strength)
    theta = ordinary_start([*stages, sample][0])
    for stage in stages:
        theta = descend(Objective(stage, loss, strength, 0.1 / len(stage), soft=True), theta, 50, 1e-4).points
    objective = Objective(sample, loss, strength, soft=True)
    rounded = sample.problem.classes > 2 and region.p == np.inf and strength
    for rounding in (0.1, 0.01, 1e-3, 1e-4) if rounded else ():
        theta = descend(replace(objective, rounding=rounding), theta, 300, 1e-6, dense_up_to=1000).points
    if smooth:
        result = descend(objective, theta, 3000, 1e-7, dense_up_to=200)
    else:
        result = descend(objective, theta, 3000 + 20 * min(size, 1000), 1e-6, 10 + min(size, 100), 1000)
    theta = result.points
    if abs(theta[..., :-1]).max() < 0.01:  # near the kink at w = 0, where the optimum often is exactly
        flat = theta * (np.arange(theta.shape[2]) == theta.shape[2] - 1)
        theta = flat if objective(flat).value[0] <= result.values[0] + 1e-7 else theta
    return theta[0], bool(result.converged[0])


def _search(
    sample: Sample, strength: float, random: np.random.Generator, n_jobs: int | None
) -> tuple[Sample, Array]:
    """Candidates, the best first, and the rows to finish on."""
    problem = sample.problem
    two = problem.classes == 2
    ridge = 0.03 * np.sqrt(problem.free.sum()) / len(sample)
    few = sample.draw(max(_RACE_ROWS, 10 * np.prod(problem.shape)), random)
    few = replace(few, region=few.region.quick())
    families: list[Callable] = [convex_starts, screened_starts]
    if not two:
        families = [partial(gradual_start, share=share) for share in (0.3, 0.7)]
    raced = Parallel(n_jobs, prefer="threads")(
        delayed(_heat)(family, few.portable() if len(few) < len(sample) else few, strength, ridge, seed)
        for family, seed in zip(families, random.spawn(len(families)), strict=True)
    )
    candidates = np.concatenate(raced)
    if not len(candidates):
        return sample, np.zeros((1, *problem.shape))

    many = sample.draw(min(_FINAL_ROWS, sample.capacity), random)
    objective = Objective(many, _STEP, strength, ridge, soft=True)
    candidates = _ranked(candidates, objective(candidates).value)
    theta = candidates[: _FINALISTS if two else 1]
    for rounding in (0.0,) if two else (0.1, 0.02, 0.003):
        objective = replace(objective, rounding=rounding)
        finals = descend(objective, theta, 60, 1e-6)
        theta = _ranked(finals.points, finals.values)[:1]
    if many is not sample:
        rows = min(max(_FINAL_ROWS, len(sample) // 8), sample.capacity)
        many = sample.focus(abs(replace(objective, sample=sample).margins(theta)[0]), rows, random)
        objective = replace(objective, sample=many)
        theta = descend(objective, theta, 60, 1e-7).points
    return many, np.concatenate([_sharpened(objective, theta, len(sample)), candidates])


def _heat(
    family: Callable, sample: Sample, strength: float, ridge: float, random: np.random.Generator
) -> Array:
    """One family of starts, each descended a short way."""
    starts = family(sample, strength, random)
    rounding = 0.0 if sample.problem.classes == 2 else 0.1
    objective = Objective(sample, _STEP, strength, ridge, soft=True, rounding=rounding)
    return descend(objective, starts, 40, 1e-5).points if len(starts) else starts


def _ranked(theta: Array, values: Array) -> Array:
    """By value, one of each minimum. What has collapsed to a constant model comes last."""
    values = values + (abs(theta[..., :-1]).max(axis=(1, 2)) < 0.1)
    order = np.argsort(values, kind="stable")
    return theta[order[np.append(True, np.diff(values[order]) > 1e-5)]]


def _sharpened(objective: Objective, theta: Array, rows: int) -> Array:
    """Make the step steeper while that saves more rows than the model's free weights could by chance."""

    def errors(theta: Array) -> float:
        return rows * float((objective.margins(theta)[0] <= 0) @ objective.sample.weights)

    before = errors(theta)
    for _ in range(4):
        objective = replace(objective, ridge=objective.ridge / 16)
        chance = np.count_nonzero(abs(theta) > 1e-3) - 2 + np.sqrt(before)
        if before < chance:
            break
        sharper = descend(objective, 2 * theta, 30, 1e-6).points
        if (after := errors(sharper)) > before - chance:
            break
        theta, before = sharper, after
    return theta


def _choose_rho(sample: Sample, theta: Array, strength: float) -> float:
    """The width of the band next to the boundary that holds about √errors / 20 of the safe rows.

    √errors is the noise in the count of errors, so the loss differs from the robust error by less than the
    sample can tell. That makes ρ follow the margins that the data allows, and shrink like 1/√n or faster.
    """
    margins = Objective(sample, _STEP, strength, normalised=True).margins(theta)[0]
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
        noise = random.normal(size=(count, *theta.shape)) * (
            centre != 0 if count < 24 else objective.sample.problem.free
        )
        starts = centre + jolt * np.linalg.norm(centre[:, :-1]) * noise / np.sqrt(
            max(1, np.count_nonzero(noise[0]))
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
