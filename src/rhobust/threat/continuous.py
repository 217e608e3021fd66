"""The δ that lowers a linear score most, in the three shapes that its set can have. See ``reach``."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, chunks, dense, is_sparse
from rhobust.threat.ball import best_move
from rhobust.threat.region import Region

#: Maps weights (directions, rows) to the weighted sum of the rows' moves, (directions, features).
Pull: TypeAlias = Callable[[Array], Array]

#: A cut ball is worked out for so many cells at a time, which bounds its many temporaries and keeps calls few.
_CUT_BALL_CELLS = 1 << 19
#: So many cells of moves are kept for the gradient. The rest are worked out again, to bound memory.
_KEPT_CELLS = 1 << 24


def marked_by(region: Region) -> Matrix:
    """(markers, features): 1 where the marker says that the feature is missing."""
    marked = np.flatnonzero(region.absent >= 0)
    return sparse.csr_array(
        (np.ones(len(marked)), (region.absent[marked], marked)), (len(region.absent),) * 2
    )


class Ball:
    """A ball without bounds: every row makes the same move."""

    def __init__(self, region: Region) -> None:
        self._region = region

    def moves(self, v: Array) -> Array:
        region, push = self._region, -np.atleast_2d(v) * self._region.scale
        if region.one_way:
            push = push * np.where(push > 0, region.rise, region.fall)
        return region.scale * best_move(push, region.radius, region.p)

    def worst(self, V: Array) -> tuple[Array, Pull]:
        moves = self.moves(V)
        return -np.vecdot(moves, V)[:, None], lambda weights: weights.sum(axis=1)[:, None] * moves


class Cube:
    """ℓ∞: each feature goes as far as it can, so drops are matrix products even with bounds.

    How far it can go, down and up, is a row that all share, plus each row's own corrections in some columns.
    Those are as sparse as X.
    """

    def __init__(self, region: Region, X: Matrix, dtype: type) -> None:
        self._shared = _box(region, np.zeros((1, X.shape[1])))
        self._columns: Array | slice = slice(None)
        self._own: list[Matrix] = []
        if region.per_row and is_sparse(X):
            self._own = [side.astype(dtype) for side in self._sparse_corrections(region, X)]
        elif region.per_row:
            sides = _box(region, np.asarray(X, dtype=float))
            self._columns = np.flatnonzero(
                np.any([np.any(side != side[:1], axis=0) for side in sides], axis=0)
            )
            self._own = [side[:, self._columns].astype(dtype) for side in sides]
            self._shared = [side[:1].copy() for side in sides]
            for shared in self._shared:
                shared[:, self._columns] = 0

    def _sparse_corrections(self, region: Region, X: Matrix) -> list[Matrix]:
        stored = _box(region.take(X.indices), X.data[None].astype(float))
        missing = sparse.csr_array(X != 0) @ marked_by(region)
        corrections = []
        for side, shared in zip(stored, self._shared, strict=True):
            own = sparse.csr_array((side[0] - shared[0, X.indices], X.indices, X.indptr), X.shape)
            corrections.append((own - own.multiply(missing) - missing.multiply(shared)).tocsr())
        return corrections

    def sums(self, weights: Array) -> list[Array]:
        """The weighted sums over the rows of how far each feature can go, down and up."""
        total = weights.sum(axis=1, dtype=float)[:, None]
        sides = [total * shared for shared in self._shared]
        for side, own in zip(sides, self._own, strict=False):
            side[:, self._columns] += weights @ own
        return sides

    def worst(self, V: Array, smoothing: Array | None = None) -> tuple[Array, Pull]:
        if smoothing is None:
            size, slope = abs(V), np.sign(V)
        else:
            size = np.sqrt(V * V + np.maximum(smoothing * smoothing, np.finfo(float).tiny))
            size, slope = size - smoothing, V / size
        down, up = self._shared
        symmetric = np.array_equal(down, up)
        drop = size @ up.T if symmetric else (size + V) @ (down.T / 2) + (size - V) @ (up.T / 2)
        for sign, own in zip((1, -1), self._own, strict=False):
            side = (size + sign * V)[:, self._columns] / 2
            drop = side.astype(own.dtype) @ own.T + drop.astype(own.dtype, copy=False)

        def pull(weights: Array) -> Array:
            down, up = self.sums(weights)
            skew = (up - down) * (V != 0 if smoothing is None else 1)
            return (skew - slope * (up + down)) / 2

        return drop, pull

    def moves(self, v: Array) -> Array:
        moves = (v < 0) * self._shared[1] - (v > 0) * self._shared[0]
        if self._own:
            down, up = map(dense, self._own)
            moves = np.repeat(moves, len(down), axis=0)
            moves[:, self._columns] += (v[self._columns] < 0) * up - (v[self._columns] > 0) * down
        return moves


def _box(region: Region, X: Array) -> list[Array]:
    """How far each cell of dense rows can go under ℓ∞, down and up, in its own units."""
    return [np.minimum(room, region.radius) * region.scale for room in region.room(X)]


class _Cut(NamedTuple):
    """The rows whose box cuts the shared move, and how their own moves differ from it in ``columns``."""

    rows: Array
    columns: Array
    differences: Array


class CutBall:
    """Any other ball, cut by a box of each row's own. A row makes the whole ball's move if that fits its box."""

    def __init__(self, region: Region, X: Matrix, dtype: type) -> None:
        self._region, self._X, self._dtype, self._ball = region, X, dtype, Ball(region)
        self._chunks = list(chunks(X.shape[0], X.shape[1], _CUT_BALL_CELLS))
        self._rooms = None if is_sparse(X) else [self._room(rows) for rows in self._chunks]

    def _room(self, rows: slice) -> Array:
        """(2·features, rows): the room down, and then up. With features first, sums over them are fast."""
        room = np.hstack(self._region.room(dense(self._X[rows]).astype(float)))
        return np.ascontiguousarray(np.minimum(room, self._region.radius).T, self._dtype)

    def _cut(self, v: Array, shared: Array, chunk: int) -> _Cut:
        region, rows = self._region, self._chunks[chunk]
        columns = np.flatnonzero(v * region.scale)
        scale, shared = region.scale[columns], shared[columns]
        room = self._room(rows) if self._rooms is None else self._rooms[chunk]
        room = room[columns + len(v) * (v[columns] < 0)]
        cut = np.flatnonzero(
            np.any(room < np.minimum(abs(shared) / scale, region.radius).astype(room.dtype)[:, None], axis=0)
        )
        if not len(cut):
            return _Cut(cut, columns, np.empty((0, len(columns))))
        room = room.take(cut, axis=1).T
        push = (-v[columns] * scale).astype(room.dtype)
        moves = scale * best_move(push, region.radius, region.p, room, room)
        return _Cut(rows.start + cut, columns, moves - shared)

    def worst(self, V: Array) -> tuple[Array, Pull]:
        shared = self._ball.moves(V)
        drop = np.repeat(-np.vecdot(shared, V)[:, None], self._X.shape[0], axis=1)
        jobs = list(np.ndindex(len(V), len(self._chunks)))
        kept: dict[tuple[int, int], _Cut] = {}
        cells = 0
        for k, chunk in jobs:
            cut = self._cut(V[k], shared[k], chunk)
            drop[k, cut.rows] -= cut.differences @ V[k, cut.columns]
            cells += cut.differences.size
            if cells <= _KEPT_CELLS:
                kept[k, chunk] = cut

        def pull(weights: Array) -> Array:
            total = weights.sum(axis=1, dtype=float)[:, None] * shared
            for k, chunk in jobs:
                cut = kept.get((k, chunk)) or self._cut(V[k], shared[k], chunk)
                total[k, cut.columns] += weights[k, cut.rows] @ cut.differences
            return total

        return drop, pull

    def moves(self, v: Array) -> Array:
        shared = self._ball.moves(v)
        moves = np.repeat(shared, self._X.shape[0], axis=0)
        for chunk in range(len(self._chunks)):
            cut = self._cut(v, shared[0], chunk)
            moves[np.ix_(cut.rows, cut.columns)] += cut.differences
        return moves
