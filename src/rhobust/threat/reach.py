"""How far the attacker can push a linear score down, exactly.

For a direction v, the *drop* of a row is the most that v·x can be lowered, and its *move* is the change of
x that does it. By Danskin's theorem the move is also the gradient of the worst score in v, less x.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, chunks, dense, is_sparse
from rhobust.threat.ball import best_move
from rhobust.threat.discrete import Flips, Lies
from rhobust.threat.region import Region

#: Maps weights (directions, rows) to the weighted sum of the rows' moves, (directions, features).
Pull = Callable[[Array], Array]


class Part(Protocol):
    """One kind of change. Parts touch different features, so their drops add up."""

    def worst(self, V: Array) -> tuple[Array, Pull]: ...

    def moves(self, v: Array) -> Matrix: ...


class Reach:
    """The attacker's reach from one fixed block of rows."""

    def __init__(self, region: Region, X: Matrix, dtype: type = np.float64) -> None:
        self._parts: list[Part] = []
        self._cube = None
        if region.radius and region.scale.any():
            if region.p == np.inf:
                self._cube = _Cube(region, X, dtype)
            self._parts.append(self._cube or (_CutBall if region.per_row else _Ball)(region, X))
        if region.flips and region.binary.any():
            self._parts.append(Flips(region, X))
        if region.lies and region.groups:
            self._parts.append(Lies(region, X))

    def worst(self, V: Array, rounding: Array | None = None) -> tuple[Array, Pull]:
        """The drops for directions V (k, d), shaped (k, rows) or, if all rows share them, (k, 1).

        With ``rounding``, the corner that an ℓ∞ drop has at each vⱼ = 0 is rounded off over that width. The
        drop is then smooth and no longer exact, which only the early stages of a search may want.
        """
        results = [
            self._cube.worst(V, rounding) if self._cube and part is self._cube else part.worst(V)
            for part in self._parts
        ]
        if len(results) == 1:
            return results[0]
        drop = sum((drop for drop, _ in results), np.zeros((len(V), 1)))
        return drop, lambda weights: sum((pull(weights) for _, pull in results), np.zeros(V.shape))

    def corners(self, weights: Array) -> tuple[Array, Array] | None:
        """How fast the weighted drop grows as each entry of v leaves 0, up and down. None if it does not."""
        return self._cube.sums(weights) if self._cube else None

    def moves(self, v: Array, rows: int) -> Matrix:
        """Each row's move for one direction, as a sparse matrix."""
        total = sparse.csr_array((rows, len(v)))
        for part in self._parts:
            moves = sparse.csr_array(part.moves(v))
            total = total + (moves if moves.shape[0] == rows else moves[np.zeros(rows, dtype=int)])
        return total


def sensitivity(region: Region, V: Array) -> tuple[Array, Array, Array]:
    """The size of each direction in the attacker's eyes: the dual norm, with its gradient and its corners.

    It is the drop per unit of radius, or per flip or lie where there is no radius, if nothing were bounded.
    """
    gradient = region.scale * best_move(V * region.scale, 1.0, region.p)
    if region.discrete:
        unit = region.radius or region.flips + region.lies
        gradient = gradient * bool(region.radius)
        gradient += region.flips / unit * best_move(V * region.binary, 1.0, 1)
        if region.lies and region.groups:
            gradient += region.lies / unit * Lies.widest(region, V)
    return (gradient * V).sum(axis=-1), gradient, region.scale * (region.p == np.inf and bool(region.radius))


class _Ball:
    """A ball without bounds: every row makes the same move."""

    def __init__(self, region: Region, X: Matrix) -> None:
        self._region = region

    def moves(self, v: Array) -> Array:
        region, push = self._region, -np.atleast_2d(v) * self._region.scale
        if region.one_way:
            push = push * np.where(push > 0, region.rise, region.fall)
        return region.scale * best_move(push, region.radius, region.p)

    def worst(self, V: Array) -> tuple[Array, Pull]:
        moves = self.moves(V)
        return -(moves * V).sum(axis=1, keepdims=True), lambda weights: weights.sum(axis=1)[:, None] * moves


class _Cube:
    """ℓ∞: each feature goes as far as it can, so drops are matrix products even with bounds.

    How far it can go is a row that all share, plus corrections that are as sparse as X.
    """

    def __init__(self, region: Region, X: Matrix, dtype: type) -> None:
        def limits(region: Region, rows: Array) -> list[Array]:
            return [np.minimum(room, region.radius) * region.scale for room in region.room(rows)]

        self._shared = limits(region, np.zeros((1, X.shape[1])))
        self._own: list[Matrix] = []
        if not region.per_row:
            return
        if not is_sparse(X):
            self._shared = [0 * side for side in self._shared]
            self._own = [side.astype(dtype) for side in limits(region, np.asarray(X, dtype=float))]
            return
        stored = limits(region.take(X.indices), X.data[None].astype(float))
        marked = np.flatnonzero(region.absent >= 0)
        spread = sparse.csr_array((np.ones(len(marked)), (region.absent[marked], marked)), (X.shape[1],) * 2)
        missing = sparse.csr_array(X != 0) @ spread
        for side, shared in zip(stored, self._shared, strict=True):
            own = sparse.csr_array((side[0] - shared[0, X.indices], X.indices, X.indptr), X.shape)
            self._own.append((own - own.multiply(missing) - missing.multiply(shared)).astype(dtype).tocsr())

    def sums(self, weights: Array) -> tuple[Array, Array]:
        total = weights.sum(axis=1)[:, None]
        down, up = total * self._shared[0], total * self._shared[1]
        return (down + weights @ self._own[0], up + weights @ self._own[1]) if self._own else (down, up)

    def worst(self, V: Array, rounding: Array | None = None) -> tuple[Array, Pull]:
        if rounding is None:
            sides, slopes = (np.maximum(V, 0), np.maximum(-V, 0)), (V > 0, V < 0)
        else:
            size = np.sqrt(V * V + rounding * rounding) + 1e-300
            sides = ((size - rounding + V) / 2, (size - rounding - V) / 2)
            slopes = ((1 + V / size) / 2, (1 - V / size) / 2)
        drop = sides[0] @ self._shared[0].T + sides[1] @ self._shared[1].T
        for side, own in zip(sides, self._own, strict=False):
            drop = side.astype(own.dtype) @ own.T + drop.astype(own.dtype, copy=False)

        def pull(weights: Array) -> Array:
            down, up = self.sums(weights)
            return slopes[1] * up - slopes[0] * down

        return drop, pull

    def moves(self, v: Array) -> Array:
        down, up = self._shared
        if self._own:
            down, up = down + dense(self._own[0]), up + dense(self._own[1])
        return (v < 0) * up - (v > 0) * down


class _CutBall:
    """Any other ball, cut by a box of each row's own. Worked out a chunk of rows at a time."""

    def __init__(self, region: Region, X: Matrix) -> None:
        self._region, self._X = region, X
        self._room = None if is_sparse(X) else region.room(np.asarray(X, dtype=float))

    def _chunk(self, v: Array, rows: slice) -> tuple[Array, Array]:
        region = self._region
        used = np.flatnonzero(v * region.scale)
        if not len(used):
            return used, np.zeros((rows.stop - rows.start, 0))
        room = [side[rows] for side in self._room] if self._room else region.room(dense(self._X[rows]) * 1.0)
        scale = region.scale[used]
        return used, scale * best_move(-v[used] * scale, region.radius, region.p, *(r[:, used] for r in room))

    def worst(self, V: Array) -> tuple[Array, Pull]:
        drop = np.empty((len(V), self._X.shape[0]))
        jobs = [(k, rows) for k in range(len(V)) for rows in chunks(self._X.shape[0], V.shape[1], 1 << 15)]
        kept: dict[tuple[int, int], tuple[Array, Array]] = {}
        for k, rows in jobs:
            used, moves = self._chunk(V[k], rows)
            drop[k, rows] = -moves @ V[k, used]
            if len(kept) < 512:  # bounds the memory; the rest is worked out again
                kept[k, rows.start] = used, moves

        def pull(weights: Array) -> Array:
            total = np.zeros(V.shape)
            for k, rows in jobs:
                used, moves = kept.get((k, rows.start)) or self._chunk(V[k], rows)
                total[k, used] += weights[k, rows] @ moves
            return total

        return drop, pull

    def moves(self, v: Array) -> Array:
        result = np.zeros(self._X.shape)
        used, result_used = self._chunk(v, slice(0, len(result)))
        result[:, used] = result_used
        return result
