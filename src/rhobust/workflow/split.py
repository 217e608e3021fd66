"""Holding rows out, so that no row is judged by a model that has seen its twin."""

from typing import Any

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array, is_sparse
from rhobust._utils.errors import InputError
from rhobust.tabular.encoder import with_numbers


def held_out(X: Any, labels: Array, share: float, random: np.random.Generator) -> Array:
    """A flag per row. Each class gives about ``share`` of its rows, and identical rows stay together."""
    if not 0 < share < 1:
        raise InputError(f"The share of rows to hold out must lie between 0 and 1, not {share}.")
    groups = pd.factorize(_fingerprints(X))[0]
    sizes = np.bincount(groups)
    group_labels = np.empty(len(sizes), dtype=labels.dtype)
    group_labels[groups] = labels
    chosen = np.zeros(len(sizes), dtype=bool)
    for label in np.unique(group_labels):
        members = random.permutation(np.flatnonzero(group_labels == label))
        middles = sizes[members].cumsum() - sizes[members] / 2
        chosen[members[:-1]] = (middles <= max(share * sizes[members].sum(), middles[0]))[:-1]
    # A class whose only rows have twins of other classes must still be learnt.
    unlearnt = np.setdiff1d(labels, labels[~chosen[groups]])
    chosen[groups[np.isin(labels, unlearnt)]] = False
    if not chosen.any():
        raise InputError("There are too few different rows to hold any out. Each class needs at least two.")
    return chosen[groups]


def folds(X: Any, labels: Array, count: int, random: np.random.Generator) -> Array:
    """A fold number per row, with the classes in proportion and identical rows together."""
    if count < 2:
        raise InputError(f"Cross-validation needs at least 2 folds, not {count}.")
    numbers, left = np.zeros(len(labels), dtype=int), np.arange(len(labels))
    for fold in range(count - 1, 0, -1):
        out = held_out(take(X, left), labels[left], 1 / (fold + 1), random)
        numbers[left[out]], left = fold, left[~out]
    return numbers


def rows_of(X: Any) -> Any:
    """X as something that rows can be taken from: a DataFrame, a CSR matrix or an array."""
    return with_numbers(X) if isinstance(X, pd.DataFrame) else X.tocsr() if is_sparse(X) else np.asarray(X)


def take(X: Any, rows: Array) -> Any:
    """Some rows of a DataFrame or a matrix."""
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]


def _fingerprints(X: Any) -> Array:
    if is_sparse(X):
        return X @ np.random.default_rng(0).uniform(1, 2, X.shape[1])
    table = pd.DataFrame(X, copy=False)
    total = np.zeros(len(table), dtype=np.uint64)
    for _, cells in table.items():
        cells = cells + 0.0 if cells.dtype.kind == "f" else cells  # −0 is 0
        total = total * np.uint64(1_000_003) + pd.util.hash_pandas_object(cells, index=False).to_numpy()
    return total
