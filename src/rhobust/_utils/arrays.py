"""What code that serves NumPy, SciPy's sparse matrices and Torch alike needs to know of them."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

#: A NumPy array or, where a docstring says so, a Torch tensor.
Array: TypeAlias = Any
#: Rows of features: a two-dimensional NumPy array or a CSR matrix.
Matrix: TypeAlias = Any

#: Work on many rows goes in chunks of about this many cells, which stay in the processor's cache.
CHUNK_CELLS = 1 << 18


def namespace(array: Array) -> Any:
    """The module of array functions that fits ``array``."""
    if isinstance(array, np.ndarray | np.generic):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def is_sparse(X: Any) -> bool:
    """Whether ``X`` is one of SciPy's sparse matrices or arrays."""
    return hasattr(X, "tocsr")


def dense(X: Matrix) -> Array:
    """``X`` as a NumPy array. Meant for chunks and products, never for a whole sparse matrix."""
    return X.toarray() if is_sparse(X) else np.asarray(X)


def row_cells(X: Matrix) -> int:
    """How many cells an average row of ``X`` stores."""
    return max(1, X.nnz // max(1, X.shape[0]) if is_sparse(X) else X.shape[1])


def chunks(rows: int, width: int, cells: int = CHUNK_CELLS) -> Iterator[slice]:
    """Slices that cover ``rows`` rows of ``width`` cells each, about ``cells`` cells at a time."""
    step = max(1, cells // max(1, width))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def _sparse_chunks(X: Matrix) -> Iterator[tuple[slice, Matrix]]:
    """Slices of rows, with those rows as CSR. A result by column costs the width, so none holds fewer cells."""
    X = X.tocsr()
    return ((rows, X[rows]) for rows in chunks(X.shape[0], row_cells(X), max(CHUNK_CELLS, X.shape[1])))


def column_moments(X: Matrix, weights: Array | None = None) -> tuple[Array, Array]:
    """The mean and standard deviation of each column, in double precision, without a copy of ``X``."""
    weights = np.ones(X.shape[0]) if weights is None else weights
    total = weights.sum()
    if is_sparse(X):
        return _sparse_moments(X, weights / total)
    origin = np.asarray(X[np.argmax(weights)], dtype=float)  # a constant column then gives exactly 0
    sums = np.zeros((2, X.shape[1]))
    for rows in chunks(len(X), X.shape[1], CHUNK_CELLS // 4):
        offsets = X[rows] - origin
        sums[0] += weights[rows] @ offsets
        sums[1] += weights[rows] @ np.square(offsets, out=offsets)
    mean, squares = sums / total
    return origin + mean, np.sqrt(np.maximum(squares - mean**2, 0))


def _sparse_moments(X: Matrix, shares: Array) -> tuple[Array, Array]:
    mean, width = shares @ X, X.shape[1]
    counts, stored, squares = np.zeros((3, width))
    for rows, part in _sparse_chunks(X):
        cell_shares = np.repeat(shares[rows], np.diff(part.indptr))
        counts += np.bincount(part.indices, minlength=width)
        stored += np.bincount(part.indices, cell_shares, width)
        squares += np.bincount(part.indices, cell_shares * (part.data - mean[part.indices]) ** 2, width)
    left_out = np.where(counts == X.shape[0], 0, np.maximum(1 - stored, 0))
    return mean, np.sqrt(squares + left_out * mean**2)


def column_extremes(X: Matrix) -> tuple[Array, Array]:
    """The least and the greatest value of each column."""
    if not is_sparse(X):
        return dense(X.min(axis=0)).ravel().astype(float), dense(X.max(axis=0)).ravel().astype(float)
    low, high = np.full(X.shape[1], np.inf), np.full(X.shape[1], -np.inf)
    for _, part in _sparse_chunks(X):
        part = part.tocsc()
        low = np.minimum(low, dense(part.min(axis=0)).ravel())
        high = np.maximum(high, dense(part.max(axis=0)).ravel())
    return low, high


def column_spreads(X: Matrix, measure: str) -> Array:
    """Each column's "range" or "std" over the cells that are not missing."""
    if not X.shape[0]:
        return np.zeros(X.shape[1])
    low, high = column_extremes(X)
    spreads = high - low if measure == "range" else np.where(high > low, column_moments(X)[1], 0.0)
    for column in np.flatnonzero(np.isnan(low)):
        cells = dense(X[:, [column]])
        [spreads[column]] = column_spreads(cells[~np.isnan(cells)][:, None], measure)
    return spreads


def frozen(values: Array, dtype: type | None = None) -> Array:
    """A copy that cannot be written to."""
    copy = np.array(values, dtype=dtype)
    copy.flags.writeable = False
    return copy


def stack_rows(parts: list[Matrix]) -> Matrix:
    """Dense or sparse rows, one part below the other."""
    if not is_sparse(parts[0]):
        return np.concatenate(parts)
    from scipy import sparse

    return sparse.vstack(parts, format="csr")
