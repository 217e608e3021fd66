"""Which rows of one set the attacker can turn into the same input as rows of another."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from rhobust._utils.arrays import Array, Matrix, chunks, dense, is_sparse
from rhobust.threat.ball import norm
from rhobust.threat.region import Region

_TREE_WIDTH = 16  # beyond this a tree prunes little, and for ℓ2 a matrix product is faster
_MOST_BLOCKS = 500
_TIE = 1 + 1e-12  # regions that only rounding keeps apart touch


@dataclass(frozen=True, eq=False)
class ConflictGraph:
    """Two sets of rows, and for each row whether it may move.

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
        found, most = [np.array([i[kept], j[kept]])], max(1, most_per_row // 2)
        blocks = min(-(-sizes[1] // most), *sizes, _MOST_BLOCKS)
        parts = (np.array_split(random.permutation(size).astype(np.int32), blocks) for size in sizes)
        for a, b in zip(*parts, strict=True):
            block = ConflictGraph(self.region, self.A[a], self.B[b], self.a_moves[a], self.b_moves[b])
            i, j, _ = block._nearest(most)
            found.append(np.array([a[i], b[j]]))
        i, j = np.hstack(found)
        pairs = sparse.csr_array((np.ones(len(i), bool), (i, j)), sizes).tocoo()  # each pair once
        return pairs.row, pairs.col, False

    def _nearest(self, most_per_row: int) -> tuple[Array, Array, bool]:
        by_product = is_sparse(self.A) or (
            self.region.p == 2 and np.count_nonzero(self._inverse_scale) > _TREE_WIDTH
        )
        near = self._near_by_product if by_product else self._near_by_tree
        found, complete = [np.empty((2, 0), dtype=np.int32)], True
        for i, j, doubtful, whole in near(most_per_row):
            keep = np.ones(len(i), dtype=bool)
            doubtful = np.flatnonzero(doubtful | (not self._distance_decides))
            for part in chunks(len(doubtful), self.A.shape[1]):
                keep[doubtful[part]] = self._touch(i[doubtful[part]], j[doubtful[part]])
            found.append(np.array([i[keep], j[keep]], dtype=np.int32))
            complete &= whole
        i, j = np.hstack(found)
        return i, j, complete

    def _touch(self, i: Array, j: Array) -> Array:
        """The exact test. Each gap is closed by one row alone or is shared, and the shared part can be split
        in any ratio, so it must fit in what the two budgets have left."""
        region = self.region
        gap = dense(self.B[j]).astype(float) - dense(self.A[i])
        by_a = np.where(gap > 0, region.rise, region.fall) & (region.scale > 0)
        by_b = np.where(gap > 0, region.fall, region.rise) & (region.scale > 0)
        size, reach = abs(gap) * self._inverse_scale, np.zeros(len(i))
        possible = ~((gap != 0) & ~by_a & ~by_b).any(axis=1)
        for alone, moves in ((by_a & ~by_b, self.a_moves[i]), (by_b & ~by_a, self.b_moves[j])):
            budget, spent = region.radius * moves * _TIE, norm(size * alone, region.p)
            possible &= spent <= budget
            share = np.minimum(spent / np.where(budget > 0, budget, 1), 1)
            reach += budget if region.p == np.inf else budget * (1 - share**region.p) ** (1 / region.p)
        return possible & (norm(size * (by_a & by_b), region.p) <= reach)

    @cached_property
    def _inverse_scale(self) -> Array:
        scale = self.region.scale
        return np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)

    @cached_property
    def _distance_decides(self) -> bool:
        alike = np.ptp(self.a_moves * 1) == np.ptp(self.b_moves * 1) == 0
        return bool(alike and not self.region.one_way and self._inverse_scale.all())

    @cached_property
    def _span(self) -> float:
        return self.region.radius * (int(self.a_moves.any()) + int(self.b_moves.any()))

    def _points(self) -> tuple[Array, Array]:
        """Dense rows in the attacker's units. Rows that differ in what cannot change are put far apart."""
        rows = np.vstack([self.A, self.B]).astype(float, copy=False)
        varies, moving = rows.max(axis=0) > rows.min(axis=0), self._inverse_scale > 0
        points = rows[:, varies & moving]
        points -= points[0].copy()
        points *= self._inverse_scale[varies & moving]
        if (varies & ~moving).any() or not points.shape[1]:
            kinds = np.unique(rows[:, varies & ~moving], axis=0, return_inverse=True)[1]
            points = np.column_stack([points, kinds * (2 * self._span or 1)])
        return points[: self.A.shape[0]], points[self.A.shape[0] :]

    def _near_by_tree(self, most: int) -> Iterator[tuple[Array, Array, Array, bool]]:
        A, B = self._points()
        slack = 1e-9 * self._span + 1e-14 * max(abs(A).max(), abs(B).max()) * A.shape[1] + 1e-100
        tree, waiting = KDTree(B, leafsize=32), KDTree(A).indices  # neighbours in turn share the cache
        count = min(8, most)
        while len(waiting):  # most rows have few partners; only the others are asked again, for more
            again = []
            for part in chunks(len(waiting), count, 1 << 21):
                rows = waiting[part]
                distance, j = tree.query(
                    A[rows],
                    range(1, count + 1),
                    p=self.region.p,
                    distance_upper_bound=self._span + slack,
                    workers=-1,
                )
                full = np.isfinite(distance[:, -1]) & (count < len(B))
                again.append(rows[full & (count < most)])
                at = np.isfinite(distance) & ~(full & (count < most))[:, None]
                yield (
                    rows[np.nonzero(at)[0]],
                    j[at],
                    distance[at] > self._span - slack,
                    count < most or not full.any(),
                )
            waiting, count = np.concatenate(again), min(8 * count, most, len(B))

    def _near_by_product(self, most: int) -> Iterator[tuple[Array, Array, Array, bool]]:
        """Through ‖a − b‖² = ‖a‖² + ‖b‖² − 2a·b, which rounds badly, so pairs near the limit are doubtful."""
        p, limit = self.region.p, self._span**2
        if is_sparse(self.A):
            A, B = (
                sparse.csr_array(rows.multiply(self._inverse_scale), dtype=float) for rows in (self.A, self.B)
            )
            limit *= (np.diff(A.indptr).max() + np.diff(B.indptr).max()) ** max(0, 1 - 2 / p)  # ℓ2 against ℓp
            halves = [rows.power(2).sum(axis=1) / 2 for rows in (A, B)]
        else:
            A, B = self._points()
            halves = [np.vecdot(rows, rows) / 2 for rows in (A, B)]
            if max(half.max() for half in halves) < 30 * limit:
                A, B = A.astype(np.float32), B.astype(np.float32)
        slack = (A.shape[1] + 8) * np.finfo(A.dtype).eps * (halves[0].max() + halves[1].max() + limit)
        for rows in chunks(A.shape[0], B.shape[0], 1 << 22):
            closeness = dense(A[rows] @ B.T)
            closeness -= halves[1].astype(A.dtype)
            needed = halves[0][rows] - limit / 2
            i, j = np.divmod(
                np.flatnonzero(closeness >= (needed - slack).astype(A.dtype)[:, None]), B.shape[0]
            )
            counts = np.bincount(i)
            if not (whole := counts.max(initial=0) <= most):
                kept = np.random.default_rng(rows.start).random(len(i)) * counts[i] < most
                i, j = i[kept], j[kept]
            yield i + rows.start, j, (closeness[i, j] < needed[i] + slack) | (p != 2), bool(whole)
