"""Where the search for a non-convex minimum begins."""

import numpy as np

from rhobust._utils.arrays import Array, dense
from rhobust.losses import Formula, Logistic
from rhobust.models.linear.solver.descent import Limits, descend
from rhobust.models.linear.solver.objective import Objective
from rhobust.models.linear.solver.sample import Sample
from rhobust.models.linear.solver.stumps import best_intercepts

#: A start must leave this share of each class right, or no descent could get away from a constant model.
LEAST_SHARE = 0.01
#: Kinks between classes are rounded to this width while starts race.
SMOOTHING = 0.1

_ORDINARY = Limits(evaluations=3, tolerance=0)
#: The shares of the attacker's strength for convex starts.
_STRENGTHS = (0, 0.3, 0.6, 1)
_CONVEX = Limits(evaluations=20, tolerance=1e-4)
#: A direction of unit length starts both as a gentle step and as a steep one.
_LENGTHS = (4, 16)
#: A shorter direction has collapsed to a constant model.
_LEAST_LENGTH = 1e-4
#: So many lines through two random rows are tried, and so many kept: more without an intercept to tune.
_LINES, _LINES_KEPT, _LINES_KEPT_AT_ORIGIN = 24, 1, 8
#: The stages of a gradual start: q, the share of the attacker's strength, and the ridge times the rows.
_GRADUAL_STAGES = ((0, 0.5, 1), (0.3, 0.75, 0.3), (0.6, 1, 0.1))
_GRADUAL = Limits(evaluations=50, tolerance=1e-5)


def ordinary_start(sample: Sample) -> Array:
    """A few steps of ordinary logistic regression: enough to leave the kink that every norm has at w = 0."""
    objective = Objective(sample, Logistic(), strength=0.0, ridge=1 / len(sample), soft=True)
    return descend(objective, np.zeros((1, *sample.problem.shape)), _ORDINARY).points


def convex_starts(sample: Sample, strength: float) -> Array:
    """For two classes: rough convex optima against weakened attackers. At full strength w often collapses."""
    strengths = np.unique(strength * np.array(_STRENGTHS))
    objective = Objective(sample, Logistic(), strengths, ridge=1 / len(sample))
    theta = descend(objective, ordinary_start(sample).repeat(len(strengths), axis=0), _CONVEX).points
    return stretched(_aimed(sample, strength, theta)[0])


def line_starts(sample: Sample, strength: float, random: np.random.Generator) -> Array:
    """For two classes: the best of the lines through a random row of each."""
    problem = sample.problem
    lines = np.zeros((_LINES, *problem.shape))
    for label, sign in enumerate((-1, 1)):
        if len(members := sample.rows[sample.labels == label]):
            rows = problem.standardiser.apply(problem.X[random.choice(members, _LINES)])
            lines[:, 0, :-1] += sign * dense(rows)
    theta, errors = _aimed(sample, strength, lines)
    kept = _LINES_KEPT if problem.intercept else _LINES_KEPT_AT_ORIGIN
    return stretched(theta[np.argsort(errors, kind="stable")[:kept]])


def gradual_start(sample: Sample, strength: float) -> Array:
    """From cross-entropy at a share of the attacker's strength, through losses that level off ever sooner.

    They are (1 − pᵠ)/q of the right class's softmax p. Hopeless rows and classes are given up one by one.
    """
    theta, smoothing = ordinary_start(sample), SMOOTHING * (sample.problem.classes > 2)
    for q, share, ridge in _GRADUAL_STAGES:
        loss = Formula("(1 - sigmoid(t)**q)/q", q=q) if q else Logistic()
        objective = Objective(
            sample, loss, strength * share, ridge / len(sample), soft=True, smoothing=smoothing
        )
        theta = descend(objective, theta, _GRADUAL).points
    return theta


def stretched(theta: Array) -> Array:
    """Starts from directions of unit length."""
    return np.concatenate([length * theta for length in _LENGTHS])


def _aimed(sample: Sample, strength: float, theta: Array) -> tuple[Array, Array]:
    """Each direction at unit length with the intercept of least robust error, and that error."""
    lengths = np.linalg.norm(theta[:, 0, :-1], axis=1)
    theta = theta[lengths > _LEAST_LENGTH] / lengths[lengths > _LEAST_LENGTH, None, None]
    theta[..., -1] = 0
    if not len(theta):
        return theta, np.empty(0)
    scores = Objective(sample, Logistic(), strength).margins(theta) * (2 * sample.labels.astype(np.int8) - 1)
    theta[:, 0, -1], errors = best_intercepts(sample, scores, LEAST_SHARE)
    return theta, errors
