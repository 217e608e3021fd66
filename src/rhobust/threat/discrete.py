"""Flipped 0/1 features and misreported categories. Each change gains a fixed amount, so the best K are exact."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, dense
from rhobust.threat.region import Region


class _Changes:
    """Changes of ±1 at a few features of each row, chosen by ``_choose``."""

    _shape: tuple[int, int]

    def _choose(self, v: Array) -> tuple[Array, Array]:
        """The features that change, and by how much (0 for an unused slot), each shaped (rows, slots)."""
        raise NotImplementedError

    def worst(self, V: Array) -> tuple[Array, Callable[[Array], Array]]:
        choices = [self._choose(v) for v in V]
        drop = np.array([-(v[at] * by).sum(axis=1) for v, (at, by) in zip(V, choices, strict=True)])

        def pull(weights: Array) -> Array:
            pairs = zip(weights, choices, strict=True)
            return np.array(
                [np.bincount(at.ravel(), (w[:, None] * by).ravel(), V.shape[1]) for w, (at, by) in pairs]
            )

        return drop, pull

    def moves(self, v: Array) -> Matrix:
        at, by = self._choose(v)
        rows, slots = np.nonzero(by)
        return sparse.csr_array((by[rows, slots], (rows, at[rows, slots])), self._shape)


def _best(gains: Array, count: int) -> tuple[Array, Array]:
    """The columns of each row's ``count`` largest gains, and whether they gain anything."""
    order = np.argsort(-gains, axis=1)[:, :count]
    return order, np.take_along_axis(gains, order, axis=1) > 0


class Flips(_Changes):
    """Up to K features flip. Time and memory follow the number of ones, not the number of features."""

    def __init__(self, region: Region, X: Matrix) -> None:
        self._shape, self._count = X.shape, min(region.flips, int(region.binary.sum()))
        self._settable = region.binary & region.rise & (region.high >= 1)
        self._clearable = region.binary & region.fall & (region.low <= 0)
        ones = sparse.coo_array(X != 0)
        rows, columns = ones.row.astype(np.int64), ones.col
        # A missing cell is listed as a one that cannot be cleared, so it is neither set nor cleared.
        marked = np.flatnonzero(region.binary & (region.absent >= 0))
        gap_rows, gaps = np.nonzero(dense(X[:, region.absent[marked]]))
        gap_keys = gap_rows * X.shape[1] + marked[gaps]
        keys = np.union1d((rows * X.shape[1] + columns)[region.binary[columns]], gap_keys)
        self._rows, self._columns = np.divmod(keys, X.shape[1])
        self._removable = self._clearable[self._columns] & ~np.isin(keys, gap_keys)
        self._most_ones = int(np.bincount(self._rows, minlength=1).max())

    def _choose(self, v: Array) -> tuple[Array, Array]:
        cleared, added = self._to_clear(v), self._to_set(v)
        at = np.hstack([cleared, added])
        by = np.hstack([-1.0 * (cleared >= 0), 1.0 * (added >= 0)])
        order, useful = _best(-v[at] * by, self._count)
        return np.take_along_axis(at, order, axis=1) * useful, np.take_along_axis(by, order, axis=1) * useful

    def _first(self, keys: Array, width: int) -> Array:
        """From sorted keys row·width + rank, each row's first few ranks, padded with -1."""
        edges = np.searchsorted(keys, np.arange(self._shape[0] + 1) * width)
        slots = edges[:-1, None] + np.arange(self._count)
        return np.where(
            slots < edges[1:, None], np.append(keys % width, -1)[np.minimum(slots, len(keys))], -1
        )

    def _to_clear(self, v: Array) -> Array:
        order, rank = _ranked(np.flatnonzero(self._clearable & (v > 0)), -v)
        ranks = rank[self._columns]
        useful = self._removable & (ranks >= 0)
        return order[self._first(np.sort((self._rows * len(v) + ranks)[useful]), len(v))]

    def _to_set(self, v: Array) -> Array:
        order, rank = _ranked(np.flatnonzero(self._settable & (v < 0)), v, self._count + self._most_ones)
        ranks = rank[self._columns]
        rows, ranks = np.divmod(np.sort((self._rows * len(v) + ranks)[ranks >= 0]), len(v))
        # The j-th free rank of a row is j plus the number of its taken ranks that have at most j free before.
        free_before = ranks - (np.arange(len(rows)) - np.searchsorted(rows, rows))
        near = free_before < self._count
        taken = np.bincount(
            rows[near] * self._count + free_before[near], minlength=self._shape[0] * self._count
        )
        free = np.arange(self._count) + taken.reshape(-1, self._count).cumsum(axis=1)
        return order[np.minimum(free, len(order) - 1)]


def _ranked(features: Array, key: Array, most: int | None = None) -> tuple[Array, Array]:
    """The features by rising key and then -1, and each feature's rank among them or -1."""
    order = features[np.argsort(key[features])][:most]
    rank = np.full(len(key), -1)
    rank[order] = np.arange(len(order))
    return np.append(order, -1), rank


class Lies(_Changes):
    """Up to K groups of one-hot columns each change to their worst category."""

    def __init__(self, region: Region, X: Matrix) -> None:
        self._shape, self._count, self._groups = X.shape, region.lies, region.groups
        held = [X[:, group] @ (group + 1.0) for group in self._groups]
        self._held = np.column_stack(held).astype(int) - 1  # -1 where no category is set
        markers = region.absent[[group[0] for group in self._groups]]
        self._free = (dense(X[:, markers]) == 0) | (markers < 0)  # a missing cell stays missing

    def _choose(self, v: Array) -> tuple[Array, Array]:
        worst = np.array([group[np.argmin(v[group])] for group in self._groups])
        order, useful = _best((np.append(v, 0.0)[self._held] - v[worst]) * self._free, self._count)
        held = np.take_along_axis(self._held, order, axis=1)
        return np.hstack([np.maximum(held, 0), worst[order]]), np.hstack(
            [-1.0 * useful * (held >= 0), useful]
        )

    @staticmethod
    def widest(region: Region, V: Array) -> Array:
        """For each direction, the change between two categories that raises the score most."""
        tops = np.array([group[V[:, group].argmax(axis=1)] for group in region.groups])
        bottoms = np.array([group[V[:, group].argmin(axis=1)] for group in region.groups])
        each = np.arange(len(V))
        group = (V[each, tops] - V[each, bottoms]).argmax(axis=0)
        change = np.zeros(V.shape)
        change[each, tops[group, each]] += 1
        change[each, bottoms[group, each]] -= 1
        return change


def single_lies(region: Region, X: Array, open_rows: Callable[[], Array]) -> Iterator[tuple[Array, Array]]:
    """Each possible lie in turn: which of the rows that are still open can tell it, and what they become."""
    for group in region.groups:
        marker = region.absent[group[0]]
        for column in group:
            rows = np.flatnonzero(open_rows() & (X[:, column] == 0) & ((X[:, marker] == 0) | (marker < 0)))
            if len(rows):
                lied = X[rows]
                lied[:, group] = group == column
                yield rows, lied
