"""The search for a linear model of least robust error.

The robust error is flat almost everywhere, so it is approached through a smooth step whose steepness a ridge
penalty holds back. Starts race on a few thousand rows, the best go on to more rows, and the step is sharpened
for as long as that pays.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from joblib import Parallel, delayed

from rhobust._utils.arrays import Array
from rhobust.losses import Formula
from rhobust.models.linear.solver.descent import descend
from rhobust.models.linear.solver.objective import Objective
from rhobust.models.linear.solver.sample import Sample
from rhobust.models.linear.solver.starts import convex_starts, gradual_start, screened_starts

STEP = Formula("(1 - tanh(t/2))/2")  # the sigmoid loss, in its fastest form
_TAILED = Formula(f"{STEP.formula} + tail*softplus(-t)", tail=0)
_CROWDED = 1 / 40  # weights in use per row
_FINAL_ROWS = 30_000
_FINALISTS = 3


def search(
    sample: Sample, strength: float, random: np.random.Generator, n_jobs: int | None
) -> tuple[Sample, Array]:
    """Candidates, the best first, and the rows to finish on."""
    problem = sample.problem
    two = problem.classes == 2
    ridge = 0.03 * np.sqrt(problem.free.sum()) / len(sample)
    few = sample.draw(problem.few_rows, random)
    few = replace(few.portable() if 4 * len(few) < len(sample) else few, region=few.region.quick())
    families: list[Callable] = [convex_starts, screened_starts]
    if not two:
        families = [partial(gradual_start, share=share) for share in (0.3, 0.7)]
    raced = Parallel(n_jobs, prefer="threads")(
        delayed(_heat)(family, few, strength, ridge, seed)
        for family, seed in zip(families, random.spawn(len(families)), strict=True)
    )
    candidates = np.concatenate(raced)
    if not len(candidates):
        return sample, np.zeros((1, *problem.shape))

    many = sample.draw(min(_FINAL_ROWS, sample.capacity), random)
    objective = Objective(many, STEP, strength, ridge, soft=True)
    candidates = _ranked(candidates, objective(candidates).value)
    theta = candidates[: _FINALISTS if two else 1]
    for rounding in (0.0,) if two else (0.1, 0.02, 0.003):
        objective = replace(objective, rounding=rounding)
        finals = descend(objective, theta, 60, 1e-6)
        theta = _ranked(finals.points, finals.values)[:1]
    if two and (crowding := _in_use(theta) / len(sample)) > _CROWDED:
        # A step heeds only the rows near the boundary, too few for so many weights. A convex tail adds the rest.
        objective = replace(objective, loss=_TAILED.replace(tail=min(round(60 * crowding**2, 2), 0.2)))
        theta = descend(objective, theta, 40, 1e-6).points
    if many is not sample:
        everywhere = replace(objective, sample=replace(sample, kept=False))
        rows = min(max(_FINAL_ROWS, len(sample) // 10), sample.capacity)
        many = sample.focus(abs(everywhere.margins(theta)[0]), rows, random)
        objective = replace(objective, sample=many)
        theta = descend(objective, theta, 60, 1e-7).points
    return many, np.concatenate([_sharpened(objective, theta, len(sample)), candidates])


def _heat(
    family: Callable, sample: Sample, strength: float, ridge: float, random: np.random.Generator
) -> Array:
    """One family of starts, each descended a short way."""
    starts = family(sample, strength, random)
    rounding = 0.0 if sample.problem.classes == 2 else 0.1
    objective = Objective(sample, STEP, strength, ridge, soft=True, rounding=rounding)
    return descend(objective, starts, 40, 1e-5).points if len(starts) else starts


def _ranked(theta: Array, values: Array) -> Array:
    """By value, one of each minimum. What has collapsed to a constant model comes last."""
    values = values + (abs(theta[..., :-1]).max(axis=(1, 2)) < 0.1)
    order = np.argsort(values, kind="stable")
    return theta[order[np.append(True, np.diff(values[order]) > 1e-5)]]


def _in_use(theta: Array) -> int:
    """How many entries of θ are not next to 0."""
    return int(np.sum(abs(theta) > 1e-3))


def _sharpened(objective: Objective, theta: Array, rows: int) -> Array:
    """Make the step steeper while that saves more rows than chance would: two for each free weight."""

    def errors(theta: Array) -> float:
        return rows * float((objective.margins(theta)[0] <= 0) @ objective.sample.weights)

    before = errors(theta)
    for _ in range(4):
        objective = replace(objective, ridge=objective.ridge / 16)
        chance = 2 * max(_in_use(theta) - 2, 0)
        if before <= chance:
            break
        sharper = descend(objective, 2 * theta, 30, 1e-6).points
        if (after := errors(sharper)) > before - chance:
            break
        theta, before = sharper, after
    return theta
