"""Probabilities for a model that was given no held-out rows, worked out only if someone asks for them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array, Matrix, row_cells
from rhobust._utils.rows import fingerprints
from rhobust.models.base import Snapshot
from rhobust.models.probabilities import ProbabilityMap
from rhobust.models.training import Training, Trial

FOLDS = 3
#: This many scores settle the few parameters of a map, so further folds are not fitted.
ENOUGH_SCORES = 3000
#: An estimator keeps at most this many training rows and cells for cross-fitting.
KEPT_ROWS, KEPT_CELLS = 50_000, 4_000_000


class Recipe(NamedTuple):
    """A fitted model, and what it takes to fit another like it: its class weights and its threshold's offsets."""

    model: Snapshot
    trial: Trial
    class_weights: Array
    offsets: Array


class DeferredProbabilities:
    """Keeps a copy of the training rows until ``resolve`` has cross-fitted on them, and then lets them go.

    Of a larger table it keeps only the model's scores on a sample, where fitted and new rows differ little.
    """

    def __init__(self, recipe: Recipe, data: Training) -> None:
        rows = len(data.labels)
        self._map: ProbabilityMap | Callable[[], ProbabilityMap]
        if rows <= KEPT_ROWS and rows * row_cells(data.X) <= KEPT_CELLS:
            self._map = partial(_cross_fitted, recipe, data.take(np.flatnonzero(data.weights)))
        else:
            sample = data.take(np.sort(data.random.choice(rows, min(rows, ENOUGH_SCORES), replace=False)))
            self._map = partial(
                ProbabilityMap.fit, recipe.model.scores(sample.X), sample.labels, sample.weights
            )

    def resolve(self) -> ProbabilityMap:
        """The map, which is fitted on the first call."""
        if not isinstance(self._map, ProbabilityMap):
            self._map = self._map()
        return self._map


def _cross_fitted(recipe: Recipe, data: Training) -> ProbabilityMap:
    """The map of rows that are each scored by a stand-in model, which was fitted without them."""
    folds = _folds(data.X, data.labels)
    scores, scored = np.empty((len(folds), len(recipe.offsets))), np.zeros(len(folds), dtype=bool)
    for fold in np.unique(folds):
        out = folds == fold
        only_here = ~np.isin(data.labels, data.labels[~out])  # a class of one row must still be learnt
        rest = data.take(np.flatnonzero(~out | only_here))._replace(random=np.random.default_rng(fold))
        stand_in = recipe.trial(rest.weighted(recipe.class_weights))
        # Scores have no fixed scale, so the stand-in's are brought to the model's on rows that both have seen.
        wanted, own = _spread(recipe.model, rest), _spread(stand_in, rest)
        scale = wanted / own if wanted and own else 1.0
        scores[out] = scale * stand_in.scores(data.X[np.flatnonzero(out)]) + recipe.offsets
        scored |= out
        if scored.sum() >= ENOUGH_SCORES:
            break
    return ProbabilityMap.fit(scores[scored], data.labels[scored], data.weights[scored])


def _spread(model: Snapshot, data: Training) -> float:
    """The mean deviation of the differences between the classes' scores. That of a constant model is 0."""
    scores = model.scores(data.X)
    scores = scores - scores.mean(axis=1, keepdims=True)
    scores -= scores[0].copy()
    deviations = abs(scores - np.average(scores, axis=0, weights=data.weights))
    return float(np.average(deviations.sum(axis=1), weights=data.weights))


def _folds(X: Matrix, labels: Array) -> Array:
    """A fold for each row. Identical rows share one, and neither order nor repetition of rows matters."""
    keys = np.column_stack([labels, np.nan_to_num(fingerprints(X))])
    ranks = np.unique(keys, axis=0, return_inverse=True)[1]
    return ranks.ravel() % FOLDS
