"""For two classes: the best threshold on a score, and the models that rest on a single feature."""

from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array, chunks, dense, is_sparse
from rhobust.models.linear.solver.problem import Problem
from rhobust.models.linear.solver.sample import Sample
from rhobust.threat.reach import feature_ranges

#: Of sparse features, so many are tried: those that differ most between the classes. A rare word saves few rows.
_SPARSE_FEATURES = 256
#: Standardised scores that are closer than this are one score, to single precision.
_LEAST_GAP = 1e-6


class Stumps(NamedTuple):
    """Models sign·z[feature] + intercept on standardised rows z, with their robust errors, the least first."""

    features: Array
    signs: Array
    intercepts: Array
    errors: Array

    def theta(self, problem: Problem, count: int) -> Array:
        """The first few as a batch of θ."""
        count = min(count, np.isfinite(self.errors).sum())
        theta = np.zeros((count, *problem.shape))
        theta[np.arange(count), 0, self.features[:count]] = self.signs[:count]
        theta[:, 0, -1] = self.intercepts[:count]
        return theta


def candidate_features(sample: Sample) -> Array:
    """The features that a model of one feature may rest on."""
    problem = sample.problem
    features = np.flatnonzero(problem.free[:-1])
    if not is_sparse(problem.X) or len(features) <= _SPARSE_FEATURES:
        return features
    shares = sample.weights / sample.class_weights[sample.labels] * (2.0 * sample.labels - 1)
    gaps = abs(shares @ sample.own_rows()) * problem.standardiser.inverse_scale
    return features[np.argsort(-gaps[features], kind="stable")[:_SPARSE_FEATURES]]


def stumps(sample: Sample, strength: float, features: Array, least_share: float = 0.0) -> Stumps:
    """Each feature in both directions, with its best threshold. See ``best_intercepts`` for ``least_share``."""
    problem, scaling = sample.problem, sample.problem.standardiser
    X = sample.own_rows()
    moving, positive = problem.movers[sample.labels] & bool(strength), sample.labels == 1
    found = [np.empty((4, 0))]
    for part in chunks(len(features), len(sample)):
        some = features[part]
        least, most = feature_ranges(sample.region, X, some)
        still = dense(X[:, some])
        for sign in (1, -1):
            worst = np.where(moving[:, None], np.where((positive == (sign > 0))[:, None], least, most), still)
            scores = sign * (worst - scaling.centre[some]) * scaling.inverse_scale[some]
            intercepts, errors = best_intercepts(sample, np.ascontiguousarray(scores.T), least_share)
            found.append(np.array([some, np.full(len(some), sign), intercepts, errors]))
    table = np.hstack(found)
    chosen, signs, intercepts, errors = table[:, np.argsort(table[3], kind="stable")]
    return Stumps(chosen.astype(int), signs, intercepts, errors)


def best_intercepts(sample: Sample, scores: Array, least_share: float) -> tuple[Array, Array]:
    """For worst-case scores (models, rows), each model's intercept of least error, and that error.

    The intercept lies midway between two rows, and leaves at least ``least_share`` of each class right. The
    error is infinite if there is none. Without an intercept in the problem it is 0.
    """
    signs = 2.0 * sample.labels - 1
    if not sample.problem.intercept:
        return np.zeros(len(scores)), (scores * signs <= 0) @ sample.weights
    order = np.argsort(scores, axis=1)
    scores = np.take_along_axis(scores, order, axis=1)
    negative, positive = sample.class_weights
    # With the threshold just above a row, the rows up to it are taken for the first class.
    lost = (sample.weights * (signs > 0))[order].cumsum(axis=1)[:, :-1]
    saved = (sample.weights * (signs < 0))[order].cumsum(axis=1)[:, :-1]
    allowed = (np.diff(scores) > _LEAST_GAP) & (saved >= least_share * negative)
    if least_share:
        allowed &= lost <= (1 - least_share) * positive
    errors = np.where(allowed, negative - saved + lost, np.inf)
    each, best = np.arange(len(scores)), errors.argmin(axis=1)
    return -(scores[each, best] + scores[each, best + 1]) / 2, errors[each, best]
