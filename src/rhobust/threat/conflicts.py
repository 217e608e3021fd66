"""The conflict graph: which rows of one set the attacker can turn into the same input as rows of another."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from rhobust._utils.arrays import Array, Matrix, chunks, dense, is_sparse
from rhobust.threat.ball import norm
from rhobust.threat.region import Region

#: Beyond this many features a k-d tree prunes little, and for ℓ2 a matrix product is faster.
_TREE_WIDTH = 16
#: Each random block costs a tree of its own.
_MOST_BLOCKS = 500
#: Regions that only rounding keeps apart touch.
_TIE = 1 + 1e-12
#: Most rows have few partners, so the tree is asked for this many, and then for this many times more.
_NEIGHBOURS = 8
#: How many distances are held at once, in a tree's answer and in a matrix product.
_QUERY_CELLS, _PRODUCT_CELLS = 1 << 21, 1 << 22
#: Single precision leaves few pairs in doubt while ‖x‖²/2 is under this many times the squared reach.
_FLOAT32_SIZE = 30


class _Candidates(NamedTuple):
    """Pairs (i, j) that are near enough, which of them rounding leaves in doubt, and whether none was left out."""

    i: Array
    j: Array
    doubtful: Array
    complete: bool


@dataclass(frozen=True, eq=False)
class ConflictGraph:
    """Two sets of rows, and for each row whether it may move. An edge joins two rows whose regions touch.

    Bounds play no part: two rows meet, if at all, between themselves, which is inside the bounds.
    """

    region: Region
    A: Matrix
    B: Matrix
    a_moves: Array
    b_moves: Array

    def edges(self, most_per_row: int) -> tuple[Array, Array, bool]:
        """Pairs (i, j) whose regions touch, and whether that is all of them.

        Rows with too many partners may all have the same nearest ones, such as the copies of one row. So half
        of a partial answer then comes from random blocks of rows, which spread the pairs evenly.
        """
        i, j, complete = self._nearest(most_per_row)
        if complete:
            return i, j, True
        random, sizes = np.random.default_rng(0), (self.A.shape[0], self.B.shape[0])
        crowded = np.bincount(i, minlength=sizes[0])[i] > most_per_row / 2
        kept = ~crowded | (random.random(len(i), np.float32) < 0.5)
        in_blocks = self._in_random_blocks(max(1, most_per_row // 2), random)
        i, j = np.hstack([np.array([i[kept], j[kept]]), *in_blocks])
        pairs = sparse.csr_array((np.ones(len(i), bool), (i, j)), sizes).tocoo()  # each pair once
        return pairs.row, pairs.col, False

    def _in_random_blocks(self, most_per_row: int, random: np.random.Generator) -> Iterator[Array]:
        sizes = self.A.shape[0], self.B.shape[0]
        blocks = min(-(-sizes[1] // most_per_row), *sizes, _MOST_BLOCKS)
        parts = (np.array_split(random.permutation(size).astype(np.int32), blocks) for size in sizes)
        for a, b in zip(*parts, strict=True):
            block = ConflictGraph(self.region, self.A[a], self.B[b], self.a_moves[a], self.b_moves[b])
            i, j, _ = block._nearest(most_per_row)
            yield np.array([a[i], b[j]])

    def _nearest(self, most_per_row: int) -> tuple[Array, Array, bool]:
        wide = np.count_nonzero(self._inverse_scale) > _TREE_WIDTH
        by_product = is_sparse(self.A) or (self.region.p == 2 and wide)
        search = self._near_by_product if by_product else self._near_by_tree
        found, complete = [np.empty((2, 0), dtype=np.int32)], True
        for near in search(most_per_row):
            keep = np.ones(len(near.i), dtype=bool)
            doubtful = np.flatnonzero(near.doubtful | (not self._distance_decides))
            for part in chunks(len(doubtful), self.A.shape[1]):
                keep[doubtful[part]] = self._touch(near.i[doubtful[part]], near.j[doubtful[part]])
            found.append(np.array([near.i[keep], near.j[keep]], dtype=np.int32))
            complete &= near.complete
        i, j = np.hstack(found)
        return i, j, complete

    def _touch(self, i: Array, j: Array) -> Array:
        """The exact test. Each gap is closed by one row alone or is shared, and the shared part can be split
        in any ratio, so it must fit in what the two budgets have left."""
        region, p = self.region, self.region.p
        gap = dense(self.B[j]).astype(float) - dense(self.A[i])
        by_a = np.where(gap > 0, region.rise, region.fall) & (region.scale > 0)
        by_b = np.where(gap > 0, region.fall, region.rise) & (region.scale > 0)
        size = abs(gap) * self._inverse_scale
        possible = ~((gap != 0) & ~by_a & ~by_b).any(axis=1)
        left = np.zeros(len(i))
        for alone, moves in ((by_a & ~by_b, self.a_moves[i]), (by_b & ~by_a, self.b_moves[j])):
            budget, spent = region.radius * moves * _TIE, norm(size * alone, p)
            possible &= spent <= budget
            share = np.minimum(spent / np.where(budget > 0, budget, 1), 1)
            left += budget if p == np.inf else budget * (1 - share**p) ** (1 / p)
        return possible & (norm(size * (by_a & by_b), p) <= left)

    @cached_property
    def _inverse_scale(self) -> Array:
        scale = self.region.scale
        return np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)

    @cached_property
    def _distance_decides(self) -> bool:
        """Whether two rows touch just when they are within ``_reach``."""
        alike = all(moves.all() or not moves.any() for moves in (self.a_moves, self.b_moves))
        return bool(alike and not self.region.one_way and self._inverse_scale.all())

    @cached_property
    def _reach(self) -> float:
        """The greatest distance at which two rows can touch."""
        return self.region.radius * (int(self.a_moves.any()) + int(self.b_moves.any()))

    def _points(self) -> tuple[Array, Array]:
        """Dense rows in the attacker's units. Rows that differ in what cannot change are put far apart."""
        rows = np.vstack([self.A, self.B]).astype(float, copy=False)
        varies, moving = rows.max(axis=0) > rows.min(axis=0), self._inverse_scale > 0
        points = rows[:, varies & moving]
        points -= points[0].copy()
        points *= self._inverse_scale[varies & moving]
        if (varies & ~moving).any() or not points.shape[1]:
            kinds = _kinds(rows[:, varies & ~moving])
            points = np.column_stack([points, kinds * (2 * self._reach or 1)])
        return points[: self.A.shape[0]], points[self.A.shape[0] :]

    def _near_by_tree(self, most: int) -> Iterator[_Candidates]:
        A, B = self._points()
        rounding = 1e-14 * max(abs(A).max(), abs(B).max()) * A.shape[1]
        slack = 1e-9 * self._reach + rounding + 1e-100  # never 0, since the tree's limit is strict
        tree = KDTree(B, leafsize=32)
        waiting = KDTree(A).indices  # in this order, neighbours in turn share the cache
        count = min(_NEIGHBOURS, most)
        while len(waiting):
            crowded = []
            for part in chunks(len(waiting), count, _QUERY_CELLS):
                rows = waiting[part]
                distance, j = tree.query(
                    A[rows],
                    range(1, count + 1),
                    p=self.region.p,
                    distance_upper_bound=self._reach + slack,
                    workers=-1,
                )
                full = np.isfinite(distance[:, -1]) & (count < len(B))
                again = full & (count < most)
                crowded.append(rows[again])
                near = np.isfinite(distance) & ~again[:, None]
                doubtful = distance[near] > self._reach - slack
                yield _Candidates(rows[np.nonzero(near)[0]], j[near], doubtful, not np.any(full & ~again))
            waiting, count = np.concatenate(crowded), min(_NEIGHBOURS * count, most, len(B))

    def _near_by_product(self, most: int) -> Iterator[_Candidates]:
        """Through ‖a − b‖² = ‖a‖² + ‖b‖² − 2a·b, which rounds badly, so pairs near the limit are doubtful."""
        A, B, limit, (a_halves, b_halves) = self._factors()
        slack = (A.shape[1] + 8) * np.finfo(A.dtype).eps * (a_halves.max() + b_halves.max() + limit)
        for rows in chunks(A.shape[0], B.shape[0], _PRODUCT_CELLS):
            closeness = dense(A[rows] @ B.T)
            closeness -= b_halves.astype(A.dtype)
            needed = a_halves[rows] - limit / 2
            near = closeness >= (needed - slack).astype(A.dtype)[:, None]
            i, j = np.divmod(np.flatnonzero(near), B.shape[0])
            partners = np.bincount(i)
            complete = bool(partners.max(initial=0) <= most)
            if not complete:
                kept = np.random.default_rng(rows.start).random(len(i)) * partners[i] < most
                i, j = i[kept], j[kept]
            doubtful = (closeness[i, j] < needed[i] + slack) | (self.region.p != 2)
            yield _Candidates(i + rows.start, j, doubtful, complete)

    def _factors(self) -> tuple[Matrix, Matrix, float, list[Array]]:
        """The rows in the attacker's units, the most that ‖a − b‖₂² can be for an edge, and each row's ‖x‖₂²/2."""
        limit = self._reach**2
        if is_sparse(self.A):
            A, B = (
                sparse.csr_array(rows.multiply(self._inverse_scale), dtype=float) for rows in (self.A, self.B)
            )
            differing = np.diff(A.indptr).max() + np.diff(B.indptr).max()
            limit *= differing ** max(0, 1 - 2 / self.region.p)  # ℓ2 against ℓp
            return A, B, limit, [rows.power(2).sum(axis=1) / 2 for rows in (A, B)]
        A, B = self._points()
        halves = [np.vecdot(rows, rows) / 2 for rows in (A, B)]
        if max(half.max() for half in halves) < _FLOAT32_SIZE * limit:
            A, B = A.astype(np.float32), B.astype(np.float32)
        return A, B, limit, halves


def _kinds(rows: Array) -> Array:
    """A number for each row, shared by equal ones. As bytes they sort faster than cell by cell."""
    if not rows.shape[1]:
        return np.zeros(len(rows))
    cells = np.ascontiguousarray(rows + 0.0)  # which turns −0 into 0
    return np.unique(cells.view(f"V{cells[0].nbytes}").ravel(), return_inverse=True)[1]
