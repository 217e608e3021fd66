"""Probabilities for a model that was given no held-out rows, worked out only if someone asks for them."""

from collections.abc import Callable

import numpy as np

from rhobust._utils.arrays import Array, Matrix, is_sparse, row_cells
from rhobust.models.base import Snapshot
from rhobust.models.probabilities import ProbabilityMap
from rhobust.models.training import Training, Trial

FOLDS = 3
#: This many scores settle the few parameters of a map, so further folds are not fitted.
ENOUGH_SCORES = 3000
#: An estimator keeps at most this many training rows and cells for cross-fitting.
KEPT_ROWS, KEPT_CELLS = 50_000, 4_000_000


class DeferredProbabilities:
    """Keeps a copy of the training rows until ``resolve`` has cross-fitted on them, and then lets them go.

    Of a larger table it keeps only the model's scores on a sample, where fitted and new rows differ little.
    """

    def __init__(
        self,
        trial: Trial,
        data: Training,
        class_weights: Array,
        offsets: Array,
        snapshot: Callable[[], Snapshot],
    ) -> None:
        rows = len(data.labels)
        self._map: ProbabilityMap | None = None
        self._scored: tuple[Array, Array, Array] | None = None
        self._kept: tuple[Trial, Training, Array, Array] | None = None
        if rows <= KEPT_ROWS and rows * row_cells(data.X) <= KEPT_CELLS:
            self._kept = trial, data.take(np.flatnonzero(data.weights)), class_weights, offsets
        else:
            sample = data.take(np.sort(data.random.choice(rows, min(rows, ENOUGH_SCORES), replace=False)))
            self._scored = snapshot().scores(sample.X), sample.labels, sample.weights

    def resolve(self) -> ProbabilityMap:
        """The map, which is fitted on the first call."""
        if self._map is None:
            self._map = ProbabilityMap.fit(*(self._scored or _out_of_fold(*self._kept)))  # type: ignore[misc]
            self._kept = self._scored = None
        return self._map


def _out_of_fold(
    trial: Trial, data: Training, class_weights: Array, offsets: Array
) -> tuple[Array, Array, Array]:
    """Scores, labels and weights of rows, each scored by a stand-in model that was fitted without it."""
    folds = _folds(data.X, data.labels)
    scores, scored = np.empty((len(folds), len(offsets))), np.zeros(len(folds), dtype=bool)
    for fold in np.unique(folds):
        out = folds == fold
        only_here = ~np.isin(data.labels, data.labels[~out])  # a class of one row must still be learnt
        rest = data.take(np.flatnonzero(~out | only_here)).weighted(class_weights)
        stand_in = trial(rest._replace(random=np.random.default_rng(fold)))
        scores[out] = stand_in.scores(data.X[np.flatnonzero(out)]) + offsets
        scored |= out
        if scored.sum() >= ENOUGH_SCORES:
            break
    return scores[scored], data.labels[scored], data.weights[scored]


def _folds(X: Matrix, labels: Array) -> Array:
    """A fold for each row. Identical rows share one, and neither order nor repetition of rows matters."""
    probe = np.random.default_rng(0).uniform(1, 2, X.shape[1])
    fingerprints = X @ probe if is_sparse(X) else np.nansum(X * probe, axis=1)
    ranks = np.unique(np.column_stack([labels, np.nan_to_num(fingerprints)]), axis=0, return_inverse=True)[1]
    return ranks.ravel() % FOLDS
