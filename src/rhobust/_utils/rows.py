"""Telling equal rows, so that a model does not depend on how its rows were written down."""

import numpy as np

from rhobust._utils.arrays import Array, Matrix, is_sparse

#: On more rows than this, their order and their repeats make next to no difference to a model.
SMALL_TABLE = 1000


def merged_rows(X: Matrix, labels: Array, weights: Array) -> tuple[Matrix, Array, Array]:
    """A small table with equal rows merged and in an order of their own. A large one as it is.

    On few rows many models are about equally good. This keeps the choice among them from turning on the
    order of the rows, or on whether a row is repeated or weighted.

    >>> X, _, weights = merged_rows(np.array([[np.nan], [2], [np.nan]]), np.zeros(3), np.ones(3))
    >>> X.ravel().tolist(), weights.tolist()
    ([2.0, nan], [1.0, 2.0])
    """
    if X.shape[0] > SMALL_TABLE:
        return X, labels, weights
    gaps, filled = X != X, X.copy()
    np.nan_to_num(filled.data if is_sparse(X) else filled, copy=False)
    order = np.lexsort((fingerprints(filled), fingerprints(gaps), labels))
    order = order[weights[order] > 0]
    labels = labels[order]
    differs = _differs(filled[order]) | _differs(gaps[order]) | (labels[1:] != labels[:-1])
    first = np.flatnonzero(np.append(True, differs))
    return X[order[first]], labels[first], np.add.reduceat(weights[order], first)


def fingerprints(X: Matrix) -> Array:
    """A number for each row that is the same for equal rows, and almost never for others. Dense NaN counts as 0."""
    probe = np.random.default_rng(0).uniform(1, 2, X.shape[1])
    return X @ probe if is_sparse(X) else np.nansum(X * probe, axis=1)


def _differs(X: Matrix) -> Array:
    """Whether each row but the first differs from the one before."""
    return np.asarray((X[1:] != X[:-1]).sum(axis=1)).ravel() > 0
