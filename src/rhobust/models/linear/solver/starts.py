"""Where the search for a non-convex minimum begins."""

import numpy as np

from rhobust._utils.arrays import Array, dense
from rhobust.losses import Formula, Logistic
from rhobust.models.linear.solver.descent import descend
from rhobust.models.linear.solver.objective import Objective
from rhobust.models.linear.solver.sample import Sample

_BINS = 512
_SCREENED = 64


def ordinary_start(sample: Sample) -> Array:
    """A few steps of ordinary logistic regression: enough to leave the kink that every norm has at w = 0."""
    objective = Objective(sample, Logistic(), strength=0.0, ridge=1 / len(sample), soft=True)
    return descend(objective, np.zeros((1, *sample.problem.shape)), 3, 0).points


def convex_starts(sample: Sample, strength: float, random: np.random.Generator) -> Array:
    """For two classes: rough convex solutions against weakened attackers, since at full strength they
    often collapse to w = 0."""
    shares = np.unique(strength * np.array([0, 0.15, 0.3, 0.5, 0.75, 1]))
    objective = Objective(sample, Logistic(), shares, ridge=1 / len(sample))
    theta = descend(objective, ordinary_start(sample).repeat(len(shares), axis=0), 25, 1e-4).points
    theta = _aimed(Objective(sample, Logistic(), strength), theta)[0]
    return np.concatenate([4 * theta, 16 * theta])


def gradual_start(sample: Sample, strength: float, random: np.random.Generator, share: float) -> Array:
    """From cross-entropy at a share of the attacker's strength, through losses that level off ever sooner.

    They are (1 − pᵠ)/q of the right class's softmax p. Hopeless rows and classes are given up one by one.
    """
    theta = ordinary_start(sample)
    for q, part, ridge in ((0, share, 1), (0.3, (1 + share) / 2, 0.3), (0.6, 1, 0.1)):
        loss = Formula("(1 - sigmoid(t)**q)/q", q=q) if q else Logistic()
        objective = Objective(sample, loss, strength * part, ridge / len(sample), soft=True, rounding=0.1)
        theta = descend(objective, theta, 50, 1e-5).points
    return theta


def screened_starts(sample: Sample, strength: float, random: np.random.Generator) -> Array:
    """For two classes: the best of the single features, and of the lines through two random rows."""
    problem = sample.problem
    width = problem.shape[1]
    totals = sample.class_weights + 1e-300
    gap: Array = sum(
        sample.map(lambda block: block.Z @ block.weights * (2 * block.label - 1) / totals[block.label])
    )
    features = np.argsort(-abs(gap))[:_SCREENED]
    singles = np.zeros((len(features), 1, width))
    singles[np.arange(len(features)), 0, features] = np.sign(gap[features])
    pairs = np.zeros((24, 1, width))
    for label, sign in enumerate((-1, 1)):
        if len(members := sample.rows[sample.labels == label]):
            rows = dense(problem.X[random.choice(members, len(pairs))])
            pairs[:, 0, :-1] += sign * (rows - problem.centre) * problem.zoom
    objective = Objective(sample, Logistic(), strength)
    chosen = []
    for candidates, count in ((singles, 4), (pairs, 2 if problem.intercept else 8)):
        theta, errors = _aimed(objective, candidates)
        chosen.append(theta[np.argsort(errors, kind="stable")[:count]])
    return np.concatenate([scale * theta for theta in chosen for scale in (4, 16)])


def _aimed(objective: Objective, theta: Array) -> tuple[Array, Array]:
    """Each direction at unit length with the intercept of least robust error, and that error.

    The intercept must let some of each class be right, or no descent could get away from a constant model.
    """
    sample = objective.sample
    length = np.linalg.norm(theta[..., :-1], axis=2, keepdims=True)
    theta = (theta / np.maximum(length, 1e-300))[length.ravel() > 1e-4]
    theta[..., -1] = 0
    if not len(theta):
        return theta, np.empty(0)
    margins = objective.margins(theta)
    if not sample.problem.intercept:
        return theta, (margins <= 0) @ sample.weights
    # A row is right if b is above its cut or, for class 0, below it.
    cuts = margins * (1 - 2 * sample.labels.astype(margins.dtype))
    low = cuts.min(axis=1, keepdims=True)
    step = (cuts.max(axis=1, keepdims=True) - low) / (_BINS - 1) + 1e-30
    bins = ((cuts - low) / step).astype(int) + _BINS * (
        sample.labels.astype(int) + 2 * np.arange(len(theta))[:, None]
    )
    counts = np.bincount(bins.ravel(), np.tile(sample.weights, len(theta)), 2 * _BINS * len(theta))
    negative, positive = counts.reshape(-1, 2, _BINS).cumsum(axis=2).transpose(1, 0, 2)
    errors = negative + positive[:, -1:] - positive
    errors += (positive < 0.01 * positive[:, -1:]) | (negative > 0.99 * negative[:, -1:])
    theta[:, 0, -1] = (low + step * (errors.argmin(axis=1)[:, None] + 1))[:, 0]
    return theta, errors.min(axis=1)
