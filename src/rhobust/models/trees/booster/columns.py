"""Which columns of the matrix the trees get to see."""

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, is_sparse
from rhobust.models.training import Training
from rhobust.threat.region import zero_one_columns

#: Bins are dense, so a sparse matrix keeps at most this many columns, and at most about this many cells.
SPARSE_COLUMNS = 1000
SPARSE_CELLS = 100_000_000
#: No limit on memory cuts the columns to fewer than this.
FEWEST_COLUMNS = 64
#: Numbers that are not 0 in this share of the rows speak by their size, which χ² does not see. They go first.
OFTEN_FILLED = 0.25


def usable_columns(data: Training, most_moves: int) -> tuple[Array, list[Array]]:
    """The columns to bin as numbers, and the groups of one-hot columns to bin as categories.

    Of a wide sparse matrix, and of more columns that can flip than ``most_moves``, those are kept that say most
    about the label.
    """
    X, region = data.X, data.region
    groups = [group for group in region.groups if region.lies or _one_hot(X[:, group])]
    single = np.ones(X.shape[1], bool)
    for group in groups:
        single[group] = False
    if is_sparse(X):
        single = _best(data, single, min(SPARSE_COLUMNS, SPARSE_CELLS // X.shape[0]))
    flipping = single & region.binary
    return np.flatnonzero(single & ~flipping | _best(data, flipping, most_moves)), groups


def _one_hot(block: Matrix) -> bool:
    return bool(zero_one_columns(block).all() and block.sum(axis=1).max() <= 1)


def _best(data: Training, among: Array, count: int) -> Array:
    """Flags for the ``count`` columns whose cells that are not 0 are spread most unevenly over the classes (χ²)."""
    count = max(count, FEWEST_COLUMNS)
    if among.sum() <= count:
        return among
    rows = len(data.labels)
    classes = sparse.csr_array((data.weights, (data.labels, np.arange(rows))))
    filled = sparse.csr_array(data.X != 0)
    observed = (classes @ filled).tocoo()
    shares = classes.sum(axis=1) / data.weights.sum()
    totals = data.weights @ filled
    expected = shares[observed.row] * totals[observed.col]
    chi_squared = np.bincount(observed.col, observed.data**2 / expected, len(among)) - totals
    chi_squared[(totals > OFTEN_FILLED * data.weights.sum()) & ~zero_one_columns(data.X)] = np.inf
    kept = np.zeros(len(among), bool)
    kept[np.argsort(np.where(among, -chi_squared, np.inf), kind="stable")[:count]] = True
    return kept
