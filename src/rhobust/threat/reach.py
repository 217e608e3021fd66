"""How far the attacker can push a linear score down.

For a direction v, the *drop* of a row is the most that v·x can be lowered, and its *move* is the change of
x that does it. By Danskin's theorem the move is also the gradient of the worst score in v, less x.
"""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, chunks, dense, is_sparse
from rhobust.threat.ball import best_move
from rhobust.threat.discrete import blanking, entangled, flipping, locked, single_changes, stepping
from rhobust.threat.picks import WorstChanges
from rhobust.threat.region import Region

#: Maps weights (directions, rows) to the weighted sum of the rows' moves, (directions, features).
Pull = Callable[[Array], Array]

#: Entangled flips and lies are tried one set at a time up to this many sets, each a pass over the rows.
MOST_TRIALS = 200
#: Those trials need dense rows, which sparse ones are made into up to this width.
_WIDEST_TRIAL = 2000
#: A cut ball is worked out for so many cells at a time, so that its many temporaries stay in the cache.
_CUT_BALL_CELLS = 1 << 15
#: The moves of so many such chunks are kept for the gradient. The rest are worked out again, to bound memory.
_KEPT_CHUNKS = 512


class _Part(Protocol):
    """One kind of change. The drops of the parts add up."""

    def worst(self, V: Array) -> tuple[Array, Pull]: ...

    def moves(self, v: Array) -> Matrix: ...


class Reach:
    """The attacker's reach from one fixed block of rows.

    Args:
        dtype: the precision in which each row's own box is kept.
        most_trials: how many sets of entangled flips and lies may be tried.

    Attributes:
        exact: whether ``moves`` attain the drops of ``worst``. That fails only under a norm other than ℓ∞,
            where flips or lies of features that δ also moves (``entangled``) are too many to try. The drops
            are then upper bounds, and the moves are allowed but may not be the worst.
    """

    def __init__(
        self, region: Region, X: Matrix, dtype: type = np.float64, most_trials: int = MOST_TRIALS
    ) -> None:
        self._region = region
        self._parts: list[_Part] = []
        self._cube = None
        tangle = np.flatnonzero(entangled(region)) if region.discrete and region.p != np.inf else []
        self.exact = not len(tangle) or _few_enough(region, X, len(tangle), most_trials)
        if len(tangle) and self.exact:
            self._parts.append(_Trials(region, X, tangle))
            return
        if region.radius and region.scale.any():
            if region.p == np.inf:
                self._cube = _Cube(region, X, dtype)
            self._parts.append(self._cube or (_CutBall(region, X) if region.per_row else _Ball(region)))
        if region.discrete and (changes := WorstChanges(region, X)):
            self._parts.append(changes)

    def worst(self, V: Array, smoothing: Array | None = None) -> tuple[Array, Pull]:
        """The drops for directions V (k, d), shaped (k, rows) or, if all rows share them, (k, 1).

        With ``smoothing``, the kink that an ℓ∞ drop has at each vⱼ = 0 is rounded off over that width. The
        drop is then no longer exact, which only the early stages of a descent may want.
        """
        results = [
            self._cube.worst(V, smoothing) if self._cube and part is self._cube else part.worst(V)
            for part in self._parts
        ]
        if len(results) == 1:
            return results[0]
        drop = sum((drop for drop, _ in results), np.zeros((len(V), 1)))
        return drop, lambda weights: sum((pull(weights) for _, pull in results), np.zeros(V.shape))

    def kinks(self, weights: Array) -> tuple[Array, Array] | None:
        """How fast the weighted ℓ∞ drop grows as each entry of v leaves 0, up and down. None without one."""
        return self._cube.sums(weights) if self._cube else None

    def moves(self, v: Array, rows: int) -> Matrix:
        """Each row's move for one direction, as a sparse matrix."""
        each = [sparse.csr_array(part.moves(v)) for part in self._parts]
        each = [moves if moves.shape[0] == rows else moves[np.zeros(rows, dtype=int)] for moves in each]
        if not self.exact:
            ball, changes = each
            changed = (changes != 0) + (changes != 0) @ _marked_by(self._region)
            return ball - ball.multiply(changed != 0) + changes
        return sum(each, sparse.csr_array((rows, len(v))))


def _marked_by(region: Region) -> Matrix:
    """(markers, features): 1 where the marker says that the feature is missing."""
    marked = np.flatnonzero(region.absent >= 0)
    return sparse.csr_array(
        (np.ones(len(marked)), (region.absent[marked], marked)), (len(region.absent),) * 2
    )


def dual_norm(region: Region, V: Array) -> tuple[Array, Array]:
    """The size of each direction in the attacker's eyes, and its gradient.

    It is the drop per unit of radius, or per flip or lie where there is no radius, if nothing were bounded.
    A blank counts as a step of the feature or of its marker, since its real gain depends on the row.
    """
    gradient = region.scale * best_move(V * region.scale, 1.0, region.p)
    if region.discrete:
        unit = region.radius or region.flips + region.lies
        gradient = gradient * bool(region.radius)
        gradient += region.flips / unit * best_move(V * flipping(region), 1.0, 1)
        gradient += region.lies / unit * _widest_lie(region, V)
    return (gradient * V).sum(axis=-1), gradient


def dual_norm_kinks(region: Region) -> Array:
    """How fast the ℓ∞ part of the dual norm grows as each entry of a direction leaves 0."""
    return region.scale * (region.p == np.inf and bool(region.radius))


def _widest_lie(region: Region, V: Array) -> Array:
    """For each direction, the step or the change between two categories that raises the score most."""
    steps = stepping(region) | blanking(region)
    steps[region.absent[steps & (region.absent >= 0)]] = True
    widest = best_move(V * steps, 1.0, 1)
    width = np.vecdot(widest, V)
    for group in region.groups:
        span = np.ptp(V[:, group], axis=1)
        wider = np.flatnonzero(span > width)
        widest[wider] = 0
        widest[wider, group[V[wider][:, group].argmax(axis=1)]] = 1
        widest[wider, group[V[wider][:, group].argmin(axis=1)]] = -1
        width = np.maximum(width, span)
    return widest


def _few_enough(region: Region, X: Matrix, columns: int, most_trials: int) -> bool:
    """Whether every set of changes in so many entangled columns can be tried."""
    if is_sparse(X) and X.shape[1] > _WIDEST_TRIAL:
        return False
    ways = 1 + bool(region.flips and region.lies) + bool(blanking(region).any())
    changes = min(region.flips + region.lies, columns)
    return sum(math.comb(columns, size) * ways**size for size in range(changes + 1)) <= most_trials


class _Trials:
    """A ball with entangled flips and lies: each is made in turn, and the rest is solved from there."""

    def __init__(self, region: Region, X: Matrix, tangle: Array) -> None:
        self._region, self._X, self._tangle = region, dense(X).astype(float), tangle
        self._untangled = Reach(locked(region, tangle), self._X)

    def _trials(self, V: Array) -> Iterator[tuple[Array, Array, Reach]]:
        """For each first change that gains anything: its rows, their moves, and the reach from there."""
        region, tangle = self._region, self._tangle
        others = np.setdiff1d(np.arange(V.shape[1]), tangle)
        for change in single_changes(locked(region, others), self._X):
            moves = change.inputs - self._X[change.rows]
            if np.any(moves @ V.T < 0):
                earlier = tangle[tangle < change.columns[0]]  # so that each set is tried in one order only
                yield change.rows, moves, Reach(change.rest(locked(region, earlier)), change.inputs)

    def worst(self, V: Array) -> tuple[Array, Pull]:
        drop = self._untangled.worst(V)[0] + np.zeros(len(self._X))
        for rows, moves, rest in self._trials(V):
            drop[:, rows] = np.maximum(drop[:, rows], rest.worst(V)[0] - V @ moves.T)
        return drop, lambda weights: np.array([w @ self.moves(v) for w, v in zip(weights, V, strict=True)])

    def moves(self, v: Array) -> Array:
        best = self._untangled.moves(v, len(self._X)).toarray()
        for rows, first, rest in self._trials(v[None]):
            moves = first + rest.moves(v, len(rows)).toarray()
            better = moves @ v < best[rows] @ v
            best[rows[better]] = moves[better]
        return best


class _Ball:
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
        missing = sparse.csr_array(X != 0) @ _marked_by(region)
        for side, shared in zip(stored, self._shared, strict=True):
            own = sparse.csr_array((side[0] - shared[0, X.indices], X.indices, X.indptr), X.shape)
            self._own.append((own - own.multiply(missing) - missing.multiply(shared)).astype(dtype).tocsr())

    def sums(self, weights: Array) -> tuple[Array, Array]:
        total = weights.sum(axis=1)[:, None]
        down, up = total * self._shared[0], total * self._shared[1]
        return (down + weights @ self._own[0], up + weights @ self._own[1]) if self._own else (down, up)

    def worst(self, V: Array, smoothing: Array | None = None) -> tuple[Array, Pull]:
        if smoothing is None:
            sides, slopes = (np.maximum(V, 0), np.maximum(-V, 0)), (V > 0, V < 0)
        else:
            size = np.sqrt(V * V + smoothing * smoothing) + 1e-300
            sides = ((size - smoothing + V) / 2, (size - smoothing - V) / 2)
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
        jobs = [
            (k, rows) for k in range(len(V)) for rows in chunks(self._X.shape[0], V.shape[1], _CUT_BALL_CELLS)
        ]
        kept: dict[tuple[int, int], tuple[Array, Array]] = {}
        for k, rows in jobs:
            used, moves = self._chunk(V[k], rows)
            drop[k, rows] = -moves @ V[k, used]
            if len(kept) < _KEPT_CHUNKS:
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
