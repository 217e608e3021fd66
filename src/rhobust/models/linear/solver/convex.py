"""The optimum of a convex loss.

Passes over all rows are the cost, so samples hand on their point and curvature. Kinks are the difficulty, and
each kind has its own way round: those at 0 are the descent's own, those between classes are rounded off by
less and less, a few others are learnt by BFGS on a sample, and many others are approached through an ℓq ball.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses import Loss
from rhobust.models.linear.solver.curvature import Curvature
from rhobust.models.linear.solver.descent import Limits, descend
from rhobust.models.linear.solver.objective import Objective
from rhobust.models.linear.solver.sample import Sample
from rhobust.models.linear.solver.starts import ordinary_start
from rhobust.threat.reach import rounded_ball

#: The last descent of a smooth objective.
_SMOOTH = Limits(evaluations=3000, tolerance=1e-7, dense_up_to=200)
#: The same with kinks, where BFGS gains in bursts. Its patience grows with the number of parameters.
_ROUGH = Limits(evaluations=10_000, tolerance=1e-5, patience=10, rough=True, dense_up_to=1000)
_MOST_PATIENCE = 60
#: L-BFGS cannot learn many kinks, and only creeps after so many evaluations.
_WIDE_EVALUATIONS = 300
#: Up to so many rows times parameters, double precision costs nothing.
_DOUBLE_UP_TO = 1_000_000

#: The sizes of the samples after the first. One is used if all rows are at least so many times as many.
_STAGE_ROWS, _STAGE_GROWTH = (30_000, 300_000), 3
_STAGE_EVALUATIONS = 50
#: A sample's ridge and tolerance, times its rows: well under the error of sampling, but enough to end.
_STAGE_SLACK = 0.1
#: BFGS does not leave a kink that it has learnt, so the sample that it learns them on must have those of all
#: rows. It has so many rows for each parameter, and is tilted to have their gradient at its start (as in SVRG).
_KINK_ROWS_PER_PARAMETER = 120

#: The widths to which kinks between classes are rounded in turn. Each leaves a tenth of the last one's excess,
_WIDTHS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
#: so the narrowing ends once it gains less than this.
_NARROWED = 2e-4
#: The descent at each width, and a first one that only gives an idea of the optimum.
_ROUNDED, _SKETCH = Limits(evaluations=3000, tolerance=1e-6), Limits(evaluations=3000, tolerance=2e-4)

#: The dual exponents q of the balls that approach an attacker who goes for the largest weights.
_EXPONENTS = (8, 32, 128, 512)
_BALL = Limits(evaluations=80, tolerance=1e-5)
#: Losses are never negative, so a value below this is as good as the optimum.
_NEGLIGIBLE = 1e-5

#: Standardised weights below this are near the kink at w = 0, where the optimum often is exactly.
_NEARLY_FLAT = 0.01


class Optimum(NamedTuple):
    """A batch of one θ, and whether the descent came to rest."""

    theta: Array
    converged: bool


def convex_optimum(
    sample: Sample, loss: Loss, strength: float, needless: Callable[[Array], bool] | None = None
) -> Optimum:
    """Minimise the mean loss, with cross-entropy's soft minimum over rivals. The rows alone decide the result.

    With several classes, ``needless`` may see a sketch of the optimum and say that no more is wanted.
    """
    if len(sample) * sample.problem.size < _DOUBLE_UP_TO:
        sample = replace(sample, dtype=np.float64)
    objective, random = Objective(sample, loss, strength, soft=True), np.random.default_rng(0)
    problem, region = sample.problem, sample.region
    several = problem.classes > 2
    cube = bool(strength and region.radius and region.p == np.inf)
    other_kinks = bool(strength) and (region.discrete or region.p == 1 or (several and not cube))
    rough = other_kinks or not loss.smooth

    widths = _WIDTHS if several and cube else ()
    first = replace(objective, smoothing=widths[0] if widths else 0.0)
    theta, curvature = _from_samples(first, rough, random)
    if widths:
        theta = descend(first, theta, _SKETCH).points
        if needless and needless(theta):
            return Optimum(theta, False)
        result, curvature = _narrowed(objective, theta), None
        theta = result.theta
    if rough:
        result = _on_kinks(objective, theta, curvature, random)
    elif not widths:
        result = _finished(objective, theta, _SMOOTH, curvature)
    return result._replace(theta=_flat_if_best(objective, result.theta))


def _finished(objective: Objective, theta: Array, limits: Limits, curvature: Curvature | None) -> Optimum:
    descent = descend(objective, theta, limits, curvature)
    return Optimum(descent.points, bool(descent.converged[0]))


def _on_sample(objective: Objective, rows: int, random: np.random.Generator) -> Objective:
    return replace(objective, sample=objective.sample.draw(rows, random), ridge=_STAGE_SLACK / rows)


def _from_samples(
    objective: Objective, rough: bool, random: np.random.Generator
) -> tuple[Array, Curvature | None]:
    """A start and its curvature, from short descents on ever larger samples, or on one if kinks will follow."""
    sample = objective.sample
    few, most = sample.problem.few_rows, len(sample) / _STAGE_GROWTH
    counts = [rows for rows in (few, *_STAGE_ROWS) if few <= rows < most]
    theta, curvature = ordinary_start(sample.draw(few, random) if counts else sample), None
    dense_up_to = (_ROUGH if rough else _SMOOTH).dense_up_to
    for rows in counts[:1] if rough else counts:
        limits = Limits(_STAGE_EVALUATIONS, _STAGE_SLACK / rows, dense_up_to=dense_up_to)
        theta, _, _, curvature = descend(_on_sample(objective, rows, random), theta, limits, curvature)
    return theta, curvature


def _narrowed(objective: Objective, theta: Array) -> Optimum:
    """Round the kinks between classes by less and less, for as long as the exact objective gains."""
    before = np.inf
    for width in _WIDTHS:
        result = _finished(replace(objective, smoothing=width), theta, _ROUNDED, None)
        theta, value = result.theta, objective(result.theta).value[0]
        if before - value < _NARROWED:
            break
        before = value
    return result


def _on_kinks(
    objective: Objective, theta: Array, curvature: Curvature | None, random: np.random.Generator
) -> Optimum:
    """Finish a descent whose optimum lies on kinks."""
    size = objective.sample.problem.size
    limits = _ROUGH._replace(patience=min(_ROUGH.patience + size // 2, _MOST_PATIENCE))
    if size > _SMOOTH.dense_up_to and objective.strength:
        theta, curvature = _through_balls(objective, theta), None
        if objective(theta).value[0] < _NEGLIGIBLE:
            return Optimum(theta, True)
    if size > _ROUGH.dense_up_to:
        return _finished(objective, theta, limits._replace(evaluations=_WIDE_EVALUATIONS), None)
    rows = _KINK_ROWS_PER_PARAMETER * size
    if 2 * rows < len(objective.sample):
        sampled, whole = _on_sample(objective, rows, random), objective(theta)
        sampled = replace(sampled, tilt=whole.gradient - sampled(theta).gradient)
        learnt = descend(sampled, theta, limits, curvature)
        curvature = None
        if objective(learnt.points).value[0] < whole.value[0]:  # a tilt can run away where rows are separable
            theta, curvature = learnt.points, learnt.curvature
            limits = limits._replace(patience=limits.patience // 2)
    return _finished(objective, theta, limits, curvature)


def _through_balls(objective: Objective, theta: Array) -> Array:
    """The best of ``theta`` and the optima against ever sharper balls, if the attacker has such a limit."""
    best, least = theta, objective(theta).value[0]
    for exponent in _EXPONENTS:
        region = rounded_ball(objective.sample.region, exponent)
        if region is None or least < _NEGLIGIBLE:
            break
        theta = descend(
            replace(objective, sample=replace(objective.sample, region=region)), theta, _BALL
        ).points
        if (value := objective(theta).value[0]) < least:
            best, least = theta, value
    return best


def _flat_if_best(objective: Objective, theta: Array) -> Array:
    if abs(theta[..., :-1]).max() >= _NEARLY_FLAT:
        return theta
    flat = theta.copy()
    flat[..., :-1] = 0
    return flat if objective(flat).value[0] <= objective(theta).value[0] + _SMOOTH.tolerance else theta
