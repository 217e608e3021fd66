"""How far the attacker can push a linear score down.

For a direction v, the *drop* of a row is the most that v·x can be lowered, and its *move* is the change of
x that does it. By Danskin's theorem the move is also the gradient of the worst score in v, less x.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, dense, is_sparse
from rhobust.threat.ball import best_move
from rhobust.threat.continuous import Ball, Cube, CutBall, Pull, marked_by
from rhobust.threat.discrete import (
    blanking,
    entangled,
    flipping,
    locked,
    single_changes,
    stepping,
)
from rhobust.threat.picks import WorstChanges
from rhobust.threat.region import Region

#: Entangled flips and lies are tried one set at a time up to this many sets, each a pass over the rows.
MOST_TRIALS = 200
#: Those trials need dense rows, which sparse ones are made into up to this width.
_WIDEST_TRIAL = 2000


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
        tangle: Array = np.flatnonzero(entangled(region)) if region.discrete and region.p != np.inf else []
        self.exact = not len(tangle) or _few_enough(region, X, len(tangle), most_trials)
        if len(tangle) and self.exact:
            self._parts.append(_Trials(region, X, tangle))
            return
        if region.radius and region.scale.any():
            if region.p == np.inf:
                self._cube = Cube(region, X, dtype)
            self._parts.append(self._cube or (CutBall(region, X, dtype) if region.per_row else Ball(region)))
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

    def kinks(self, weights: Array) -> list[Array] | None:
        """How fast the weighted ℓ∞ drop grows as each entry of v leaves 0, up and down. None without one."""
        return self._cube.sums(weights) if self._cube else None

    def moves(self, v: Array, rows: int) -> Matrix:
        """Each row's move for one direction, as a sparse matrix."""
        each = [sparse.csr_array(part.moves(v)) for part in self._parts]
        each = [moves if moves.shape[0] == rows else moves[np.zeros(rows, dtype=int)] for moves in each]
        if not self.exact:
            ball, changes = each
            changed = (changes != 0) + (changes != 0) @ marked_by(self._region)
            return ball - ball.multiply(changed != 0) + changes
        return sum(each, sparse.csr_array((rows, len(v))))


def feature_ranges(region: Region, X: Matrix, features: Array) -> tuple[Array, Array]:
    """The least and the greatest value that each cell of these features can be given, as (rows, features)."""
    values, missing = dense(X[:, features]).astype(float), region.missing_cells(X, features)
    budget = region.radius * region.scale[features] * ~missing
    least = values - np.clip(values - region.low[features], 0, budget * region.fall[features])
    most = values + np.clip(region.high[features] - values, 0, budget * region.rise[features])
    if not region.discrete:
        return least, most
    steps, blanks = stepping(region), blanking(region)
    stepped = steps[features] | (flipping(region)[features] & ~missing)
    targets = [np.where(stepped, target, np.nan) for target in region.step_targets(features, values, missing)]
    targets.append(np.where(blanks[features] & ~missing, region.blank[features], np.nan))
    # Markers and categories are set and cleared by lies about other features.
    settable, clearable = np.zeros((2, len(steps)), dtype=bool)
    settable[region.absent[blanks]] = True
    clearable[region.absent[steps & region.zero_one & (region.rise | region.fall) & (region.absent >= 0)]] = (
        True
    )
    for group in region.groups if region.lies else ():
        settable[group], clearable[group] = True, len(group) > 1
    targets += [np.where(settable[features], 1, np.nan), np.where(clearable[features], 0, np.nan)]
    for target in targets:
        least, most = np.fmin(least, target), np.fmax(most, target)
    return least, most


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


def rounded_ball(region: Region, exponent: float) -> Region | None:
    """A smooth stand-in for flips, lies or an ℓ1 ball: the ball whose dual exponent is the given large one.

    It serves to approach an optimum, and proves nothing. None if the region has none of the three.
    """
    p = exponent / (exponent - 1)
    if not region.discrete:
        return replace(region, p=p) if region.p == 1 else None
    changing = flipping(region) | stepping(region)
    for group in region.groups if region.lies else ():
        changing[group] = True
    endless = np.full_like(region.scale, np.inf)
    unbounded = replace(region, low=-endless, high=endless, absent=np.full_like(region.absent, -1))
    return replace(
        unbounded, radius=float(region.flips + region.lies), p=p, scale=changing * 1.0, flips=0, lies=0
    )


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
