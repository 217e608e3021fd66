"""The least radius, or number of flips or lies, that breaks each row of a linear model."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, dense
from rhobust.models.base import Found
from rhobust.models.linear.margins import Margins, Moves, moved
from rhobust.threat.ball import least_move, norm
from rhobust.threat.discrete import entangled
from rhobust.threat.reach import Reach

#: Flips and lies are counted up to here. A row that needs more is given one more than this.
MOST_CHANGES = 100
#: A move that rounding alone keeps from the boundary has reached it.
_REACHED = 1 - 1e-12
#: Bisection looks this factor either side of the stated radius, in at most this many rounds and trials of a radius.
_SPAN, _ROUNDS, _TRIALS = 2.0**30, 50, 1500


def least_strengths(margins: Margins, with_inputs: bool) -> tuple[Array, Found | None]:
    """The least value of the region's dial that breaks each row and, if asked for, the inputs that do it."""
    case = margins.case
    unmoved = replace(margins, case=replace(case, movers=np.zeros_like(case.movers)))
    right = unmoved.bounds().clean > 0
    strengths = np.where(right, np.inf, 0.0)
    search = _least_counts
    if case.region.dial == "radius":
        search = _bisected_radii if entangled(case.region).any() else _least_radii
    all_moves: list[Moves] = []
    for rows, directions in margins.by_class(right):
        strengths[rows], moves = search(margins, rows, directions, with_inputs)
        all_moves += moves
    if not with_inputs:
        return strengths, None
    changed = np.sort(np.concatenate([np.empty(0, int), *(rows for rows, _ in all_moves)]))
    return strengths, Found(changed, moved(case.X, all_moves, case.region)[changed])


def _least_radii(
    margins: Margins, rows: Array, directions: Array, with_inputs: bool
) -> tuple[Array, list[Moves]]:
    """Flips and lies go first, and the radius has to take away what they leave of each margin."""
    region, X = margins.case.region, margins.case.X[rows]
    discrete = replace(region, radius=0.0)
    unit_ball = replace(region, radius=1.0, flips=0, lies=0)
    rounding = margins.rounding(rows)
    rounding[margins.is_negligible(rounding, rows)] = 0
    needs = margins.clean(rows) - rounding[:, None] - Reach(discrete, X).worst(directions)[0].T
    needs = np.maximum(needs, 0)
    room = region.room(dense(X).astype(float)) if unit_ball.per_row or with_inputs else ()

    def least_deltas(rival: int, these: Array | slice) -> Array:
        limits = (side[these] for side in room)
        return least_move(-directions[rival] * region.scale, needs[these, rival, None], region.p, *limits)

    if unit_ball.per_row:
        radii = np.empty(needs.shape)
        for rival, direction in enumerate(directions):
            deltas = least_deltas(rival, slice(None))
            enough = deltas @ (-direction * region.scale) >= needs[:, rival] * _REACHED
            radii[:, rival] = np.where(enough, norm(deltas, region.p), np.inf)
    else:
        drop_per_radius = abs(Reach(unit_ball, X[:1]).worst(directions)[0].T)
        with np.errstate(divide="ignore", invalid="ignore"):
            radii = np.where(needs > 0, needs / drop_per_radius, 0.0)

    least, nearest = radii.min(axis=1), radii.argmin(axis=1)
    all_moves = []
    for rival in np.unique(nearest) if with_inputs else ():
        if len(these := np.flatnonzero((nearest == rival) & np.isfinite(least))):
            changes = Reach(discrete, X[these]).moves(directions[rival], len(these))
            nudges = sparse.csr_array(least_deltas(rival, these) * region.scale)
            all_moves.append((rows[these], changes + nudges))
    return least, all_moves


def _bisected_radii(
    margins: Margins, rows: Array, directions: Array, with_inputs: bool
) -> tuple[Array, list[Moves]]:
    """Where a cell can be nudged or else changed outright, the best changes depend on the radius.

    Rows whose brackets are the same share a trial. Each row is given the lower end of its last bracket.
    """
    region, X = margins.case.region, margins.case.X[rows]
    needs = margins.clean(rows) - margins.rounding(rows)[:, None]

    def left_at(radius: float, these: Array) -> Array:
        return needs[these] - Reach(replace(region, radius=radius), X[these]).worst(directions)[0].T

    each = np.arange(len(rows))
    low, high = np.full(len(rows), region.radius / _SPAN), np.full(len(rows), region.radius * _SPAN)
    at_once, never = (left_at(low[0], each) <= 0).any(axis=1), (left_at(high[0], each) > 0).all(axis=1)
    bracketed, trials = np.flatnonzero(~at_once & ~never), 0
    for _ in range(_ROUNDS):
        middles = np.sqrt(low * high)[bracketed]
        trials += len(radii := np.unique(middles))
        if trials > _TRIALS:
            break
        for radius in radii.tolist():
            these = bracketed[middles == radius]
            falls = (left_at(radius, these) <= 0).any(axis=1)
            high[these[falls]], low[these[~falls]] = radius, radius
    high[at_once], low[at_once], low[never] = low[at_once], 0.0, np.inf

    all_moves = []
    for radius in np.unique(high[~never]).tolist() if with_inputs else ():
        these = np.flatnonzero((high == radius) & ~never)
        nearest = left_at(radius, these).argmin(axis=1)
        for rival in np.unique(nearest):
            some = these[nearest == rival]
            reach = Reach(replace(region, radius=radius), X[some])
            all_moves.append((rows[some], reach.moves(directions[rival], len(some))))
    return low, all_moves


def _least_counts(
    margins: Margins, rows: Array, directions: Array, with_inputs: bool
) -> tuple[Array, list[Moves]]:
    """One more change at a time, for the rows that still stand and that the last change still harmed."""
    X, dial = margins.case.X, margins.case.region.dial
    counts, all_moves = np.full(len(rows), np.inf), []
    needs = margins.clean(rows) - margins.rounding(rows)[:, None]
    earlier_drops = np.full(needs.shape, -1.0)
    standing = np.arange(len(rows))
    for count in range(MOST_CHANGES + 1):
        region = replace(margins.case.region, **{dial: count})  # type: ignore[arg-type]
        drops = Reach(region, X[rows[standing]]).worst(directions)[0].T
        drops = np.broadcast_to(drops, (len(standing), len(directions)))
        falls = ~(needs[standing] > drops)
        broken, nearest = falls.any(axis=1), falls.argmax(axis=1)
        counts[standing[broken]] = count
        for rival in np.unique(nearest[broken]) if with_inputs else ():
            these = rows[standing[broken & (nearest == rival)]]
            all_moves.append((these, Reach(region, X[these]).moves(directions[rival], len(these))))
        harmed = (drops > earlier_drops[standing]).any(axis=1)
        earlier_drops[standing] = drops
        standing = standing[~broken & harmed]
        if not len(standing):
            break
    counts[standing] = MOST_CHANGES + 1
    return counts, all_moves
