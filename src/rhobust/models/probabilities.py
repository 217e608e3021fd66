"""Probabilities from any family's scores: temperature scaling (Guo et al., 2017) with a second, slower slope."""

from dataclasses import dataclass

import numpy as np

from rhobust._utils.arrays import Array

#: Keeps the map strictly rising, so that probabilities rank rows as scores do.
LEAST_SLOPE = 1e-3
#: The log-likelihood that each class's offset must gain to be kept: a likelihood-ratio test at about 0.1%.
OFFSET_EVIDENCE = 5.0


@dataclass(frozen=True)
class ProbabilityMap:
    """softmax(slopes[0]·g + slopes[1]·asinh(g) + offsets), where g = (score − the row's top score) / unit.

    The asinh term lets far-out scores, which a linear model gives to outliers, count for less.

    >>> ProbabilityMap(1.0, (1.0, 0.0), (0.0, 0.0))(np.array([[0.0, np.log(3)]])).round(2).tolist()
    [[0.25, 0.75]]
    """

    unit: float
    slopes: tuple[float, ...]
    offsets: tuple[float, ...]

    def __call__(self, scores: Array) -> Array:
        """One probability for each row and class, from as many scores."""
        return _softmax(_terms(scores, self.unit) @ self.slopes + self.offsets)

    @classmethod
    def fit(cls, scores: Array, labels: Array, weights: Array) -> "ProbabilityMap":
        """The map of greatest likelihood. The scores should be of rows that the model has not seen.

        Offsets are kept only if the rows call for them. Without them the likeliest class is the prediction.
        """
        count = scores.shape[1]
        unit = _typical_spread(scores, weights)
        terms = _terms(scores, unit)
        targets = _smoothed_targets(labels, weights, count)
        plain, plain_loss = _maximise_likelihood(terms, targets, weights, with_offsets=False)
        offset, offset_loss = _maximise_likelihood(terms, targets, weights, with_offsets=True)
        gain = (plain_loss - offset_loss) * weights.sum()
        best = offset if gain > OFFSET_EVIDENCE * (count - 1) else plain
        return cls(unit, tuple(best[:2].tolist()), tuple(best[2:].tolist()))


def _terms(scores: Array, unit: float) -> Array:
    gaps = (scores - scores.max(axis=1, keepdims=True)) / unit
    return np.stack([gaps, np.arcsinh(gaps)], axis=-1)


def _softmax(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def _typical_spread(scores: Array, weights: Array) -> float:
    spreads = np.ptp(scores, axis=1)
    return float(np.quantile(spreads, 0.5, weights=weights, method="inverted_cdf") or spreads.max() or 1)


def _smoothed_targets(labels: Array, weights: Array, count: int) -> Array:
    """Platt's targets: a class of n rows cedes 1/(n + 2) to the others, so that no probability is 0 or 1."""
    ceded = 1 / (np.bincount(labels, weights, count)[labels, None] + 2)
    return np.where(np.arange(count) == labels[:, None], 1 - ceded, ceded / (count - 1))


def _maximise_likelihood(
    terms: Array, targets: Array, weights: Array, with_offsets: bool
) -> tuple[Array, float]:
    """The two slopes followed by the offsets, and their mean cross-entropy."""
    from scipy.optimize import minimize  # applying a map needs NumPy alone
    from scipy.special import log_softmax
    from threadpoolctl import threadpool_limits

    shares = weights[:, None] / weights.sum()

    def cross_entropy(parameters: Array) -> tuple[float, Array]:
        logs = log_softmax(terms @ parameters[:2] + parameters[2:], axis=1)
        residuals = shares * (np.exp(logs) - targets)
        gradient = np.append(np.tensordot(residuals, terms), residuals.sum(axis=0))
        return -np.sum(shares * targets * logs), gradient

    count = targets.shape[1]
    bounds = [(0, None), (LEAST_SLOPE, None), *[(None, None) if with_offsets else (0, 0)] * count]
    start = np.append([0.0, 1.0], np.zeros(count))
    with threadpool_limits(1, "blas"):  # NumPy's and SciPy's pools of threads slow each other down
        found = minimize(cross_entropy, start, jac=True, bounds=bounds, options={"ftol": 1e-14, "gtol": 1e-9})
    return found.x, float(found.fun)
