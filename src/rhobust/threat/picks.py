"""The flips and lies that lower a linear score most.

Each change gains a fixed amount whatever the others do, so the best few are exact. Under ℓ∞ a gain is what
the change adds to δ's own move of that feature. Under any other norm it is the gain of the change alone.

Several directions are handled at once. A *case* is one direction with one row, and the rows count fastest.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, chunks, dense, is_sparse
from rhobust.threat.continuous import Pull
from rhobust.threat.discrete import blanking, flipping, stepping
from rhobust.threat.region import Region

#: Ranks among dense steps are counted in single bytes up to this many steps.
_BYTE = 255
#: A walk down the dense steps asks after so many whether every row has found enough.
_STRIDE = 8
#: So many cases are enough to outweigh the cost of each call, and still stay in the cache.
_CASES = 1 << 14


class Picks(NamedTuple):
    """Changes in slots. An empty slot has gain 0 and amounts 0.

    Attributes:
        gains: (slots, cases): how much each change lowers the score.
        features, amounts: (cells, slots, cases): the one or two cells that it alters, and by how much.
    """

    gains: Array
    features: Array
    amounts: Array

    def only(self, chosen: Array) -> "Picks":
        return Picks(self.gains * chosen, self.features, self.amounts * chosen)


class Offer(NamedTuple):
    """What some columns offer as a flip and as a lie. A slot of both is one column, so only one is taken."""

    flip: Picks | None
    lie: Picks | None


class _Source(Protocol):
    def offer(self, V: Array) -> Offer: ...


class WorstChanges:
    """The worst flips and lies of a fixed block of rows."""

    def __init__(self, region: Region, X: Matrix) -> None:
        self._region, self._shape = region, X.shape
        flips, steps = flipping(region), stepping(region)
        gappy = blanking(region) | (steps & region.zero_one & (region.absent >= 0))
        self._sources: list[_Source] = []
        for as_flip, as_lie in ((True, False), (False, True), (True, True)):
            features = np.flatnonzero((flips == as_flip) & (steps == as_lie) & ~gappy)
            if len(features):
                self._sources.append(_Steps(region, X, features, as_flip, as_lie))
        if region.lies and region.groups:
            self._sources.append(_Categories(region, X))
        if gappy.any():
            self._sources.append(_Gappy(region, X, np.flatnonzero(gappy)))

    def __bool__(self) -> bool:
        """Whether anything can change at all."""
        return bool(self._sources)

    def _pick(self, V: Array) -> list[Picks]:
        offers = [source.offer(V) for source in self._sources]
        flips = [offer.flip for offer in offers if offer.flip is not None]
        lies = [offer.lie for offer in offers if offer.lie is not None]
        contested = len(flips) + len(lies) > len(offers)
        slots = [sum(len(picks.gains) for picks in side) for side in (flips, lies)]
        if not contested and slots[0] <= self._region.flips and slots[1] <= self._region.lies:
            return flips + lies
        return _share_out(offers, self._region.flips, self._region.lies)

    def worst(self, V: Array) -> tuple[Array, Pull]:
        height, width = self._shape
        picked = [(some, self._pick(V[some])) for some in chunks(len(V), height, _CASES)]
        drops = [sum(picks.gains.sum(axis=0) for picks in each) for _, each in picked]

        def pull(weights: Array) -> Array:
            total = np.zeros(V.shape)
            for some, each in picked:
                own = total[some]
                for picks in each:
                    shape = (-1, len(own), height)
                    places = _flat(picks.features.reshape(shape), len(own), width)
                    weighted = picks.amounts.reshape(shape) * weights[some]
                    own += np.bincount(places.ravel(), weighted.ravel(), own.size).reshape(own.shape)
            return total

        return np.concatenate(drops).reshape(len(V), height), pull

    def moves(self, v: Array) -> Matrix:
        total = sparse.csr_array(self._shape)
        for picks in self._pick(v[None]):
            used = np.nonzero(picks.amounts)
            total = total + sparse.csr_array(
                (picks.amounts[used], (used[2], picks.features[used])), self._shape
            )
        return total


def _flat(positions: Array, directions: int, width: int) -> Array:
    """From positions (…, directions or 1, rows) in one direction's line to those in all the lines, end to end."""
    return positions if directions == 1 else positions + width * np.arange(directions)[:, None]


def _share_out(offers: list[Offer], flips: int, lies: int) -> list[Picks]:
    """The best use of both budgets, by the successive shortest paths of an assignment problem.

    The flips take their best slots. Each lie then takes a free slot, or one of a flip, which moves on.
    """

    def gains(own: Picks | None, other: Picks | None) -> Array:
        return own.gains if own is not None else np.zeros_like(other.gains)  # type: ignore[union-attr]

    flip_gains = np.concatenate([gains(flip, lie) for flip, lie in offers])
    lie_gains = np.concatenate([gains(lie, flip) for flip, lie in offers])
    flipped, lied = np.zeros((2, *flip_gains.shape), dtype=bool)
    slots = np.arange(len(flip_gains))[:, None]
    for _ in range(min(flips, len(slots))):
        slot, gain = _best_slot(flip_gains * ~flipped)
        flipped |= (slots == slot) & (gain > 0)
    for _ in range(min(lies, len(slots))):
        spare, spare_gain = _best_slot(flip_gains * ~(flipped | lied))
        slot, gain = _best_slot((lie_gains + flipped * (spare_gain - flip_gains)) * ~lied)
        taken = (slots == slot) & (gain > 0)
        displaced = (taken & flipped).any(axis=0)
        lied |= taken
        flipped = (flipped & ~taken) | ((slots == spare) & displaced & (spare_gain > 0))
    picked, start = [], 0
    for offer in offers:
        own = slice(start, start := start + len(gains(*offer)))
        sides = zip(offer, (flipped, lied), strict=True)
        picked += [picks.only(chosen[own]) for picks, chosen in sides if picks is not None]
    return picked


def _best_slot(gains: Array) -> tuple[Array, Array]:
    """Each case's last slot of greatest gain, and that gain. ``argmax`` is slow along a short first axis."""
    best = gains.max(axis=0)
    slots = np.arange(len(gains), dtype=np.min_scalar_type(len(gains)))[:, None]
    return ((gains == best) * slots).max(axis=0).astype(np.intp), best


def _best_slots(gains: Array, count: int) -> tuple[Array, Array]:
    """The flat positions in ``gains`` of each case's ``count`` greatest, and those gains, or 0 for a loss.

    ``gains`` is overwritten.
    """
    rows = np.arange(gains.shape[1])
    places, found = [], []
    for _ in range(min(count, len(gains))):
        slot, gain = _best_slot(gains)
        places.append(slot * len(rows) + rows)
        found.append(np.maximum(gain, 0))
        np.put(gains, places[-1], 0)
    return np.array(places), np.array(found)


def _step_sizes(region: Region, features: Array, values: Array) -> tuple[Array, Array]:
    """How much further than δ alone a step takes cells that are not missing, down and up."""
    budget = _box_budget(region, features)
    down, up = region.step_targets(features, values)
    return np.fmax(values - down - budget, 0), np.fmax(up - values - budget, 0)


def _box_budget(region: Region, features: Array) -> Array:
    """How far δ moves each feature whatever the others do."""
    return region.radius * region.scale[features] * (region.p == np.inf)


class _Steps:
    """Features that move by one step, for a flip, for a lie or for either."""

    def __init__(self, region: Region, X: Matrix, features: Array, as_flip: bool, as_lie: bool) -> None:
        self._uses = as_flip, as_lie
        count = min(region.flips * as_flip + region.lies * as_lie, len(features))
        walk = None if is_sparse(X) else _DenseSteps.of(region, X, features, count)
        self._finder = walk or _SparseSteps(region, X, features, count)

    def offer(self, V: Array) -> Offer:
        picks = self._finder.best(V)
        return Offer(*(picks if used else None for used in self._uses))


class _DenseSteps(NamedTuple):
    """Steps that are as long in one row as in another. Each row takes the first that it can in one ranking.

    Attributes:
        features, amounts: each step's feature and signed length.
        able: (steps, rows): 1 where the row can take the step.
        most: how many steps a row takes.
    """

    features: Array
    amounts: Array
    able: Array
    most: int

    @classmethod
    def of(cls, region: Region, X: Array, features: Array, count: int) -> "_DenseSteps | None":
        """None if a step's length differs between rows, as for a 0/1 feature with other values."""
        values = np.ascontiguousarray(X[:, features].T, dtype=float)
        present = ~region.missing_cells(X, features).T
        sizes = np.concatenate([side * present for side in _step_sizes(region, features[:, None], values)])
        lengths, able = sizes.max(axis=1, initial=0), sizes > 0
        if np.any(able & (sizes != lengths[:, None])):
            return None
        return cls(
            np.tile(features, 2), lengths * np.repeat([-1, 1], len(features)), able.view(np.uint8), count
        )

    def best(self, V: Array) -> Picks:
        gains = -V[:, self.features] * self.amounts
        order = np.argsort(-gains)[:, : np.count_nonzero(gains > 0, axis=1).max()]
        gains, steps = np.take_along_axis(gains, order, axis=1).clip(min=0), order.shape[1]
        counter = np.uint8 if steps <= _BYTE else np.int32
        # A row's k-th step has as many steps before it as there are places where it had found at most k.
        found: Array = np.zeros((steps + 1, len(V), self.able.shape[1]), counter)
        walked = 0
        while walked < steps and (walked % _STRIDE or found[walked].min(initial=self.most) < self.most):
            np.add(found[walked], self.able[order[:, walked]], out=found[walked + 1])
            walked += 1
        short = [(found[1 : walked + 1] <= k).view(np.uint8) for k in range(self.most)]
        ranks = np.array([places.sum(axis=0, dtype=counter) for places in short], dtype=np.intp)
        ranks = _flat(ranks, len(V), steps + 1).reshape(self.most, -1)

        def picked(values: Array) -> Array:
            return np.column_stack([values, np.zeros(len(V), values.dtype)]).take(ranks)

        amounts = self.amounts[order] * (gains > 0)
        return Picks(picked(gains), picked(self.features[order])[None], picked(amounts)[None])


class _SparseSteps:
    """Any steps. Cells that hold 0 share one ranking, so the work follows the number of other cells."""

    def __init__(self, region: Region, X: Matrix, features: Array, count: int) -> None:
        self._features, self._count, self._height = features, count, X.shape[0]
        self._zero_sizes = _step_sizes(region, features, np.zeros(len(features)))
        marked = np.flatnonzero(region.absent[features] >= 0)
        gap_rows, gaps = np.nonzero(region.missing_cells(X, features[marked]))
        filled = sparse.coo_array(X[:, features])
        # Cells are listed by row. A missing one is listed with steps of no length.
        filled_keys = filled.row.astype(np.int64) * len(features) + filled.col
        gap_keys = gap_rows * len(features) + marked[gaps]
        keys, first = np.unique(np.concatenate([gap_keys, filled_keys]), return_index=True)
        values = np.concatenate([np.zeros(len(gap_keys)), filled.data])[first]
        self._rows, self._columns = np.divmod(keys, len(features))
        down, up = _step_sizes(region, features[self._columns], values)
        present = first >= len(gap_keys)
        self._sizes = down * present, up * present
        self._listing_rows, self._starts, self._lengths = np.unique(
            self._rows, return_index=True, return_counts=True
        )

    def best(self, V: Array) -> Picks:
        each = [self._best_for(v[self._features]) for v in V]
        return Picks(*(np.concatenate(arrays, axis=-1) for arrays in zip(*each, strict=True)))

    def _best_for(self, v: Array) -> Picks:
        columns, amounts = map(np.concatenate, zip(self._of_listed(v), self._of_zeros(v), strict=True))
        places, gains = _best_slots(-v[columns] * amounts, self._count)
        features = self._features[columns.take(places)]
        return Picks(gains, features[None], (amounts.take(places) * (gains > 0))[None])

    def _of_listed(self, v: Array) -> tuple[Array, Array]:
        """The columns and amounts of each row's best steps among its listed cells."""
        columns = np.zeros((self._count, self._height), dtype=np.intp)
        amounts = np.zeros(columns.shape)
        down, up = self._sizes
        slopes = v.take(self._columns)
        gains = np.maximum(slopes * down, -slopes * up)
        for slot in range(min(self._count, self._lengths.max(initial=0))):
            best = np.maximum.reduceat(gains, self._starts)
            ties = np.flatnonzero(gains == np.repeat(np.where(best > 0, best, np.inf), self._lengths))
            cells = ties[np.diff(self._rows[ties], prepend=-1) > 0]
            columns[slot, self._rows[cells]] = self._columns[cells]
            amounts[slot, self._rows[cells]] = np.where(slopes[cells] > 0, -down[cells], up[cells])
            gains[cells] = 0
        return columns, amounts

    def _of_zeros(self, v: Array) -> tuple[Array, Array]:
        """The same among the cells that are not listed."""
        down, up = self._zero_sizes
        gains = np.maximum(v * down, -v * up)
        enough = min(self._count + self._lengths.max(initial=0), len(v))
        order = np.argpartition(gains, -enough)[-enough:]
        order = order[np.argsort(-gains[order])]
        rank = np.full(len(v), enough, dtype=np.int32)
        rank[order] = np.arange(enough)
        cell_ranks = rank.take(self._columns)
        ranked = np.flatnonzero(cell_ranks < enough)
        rows, ranks = np.divmod(np.sort(self._rows[ranked] * enough + cell_ranks[ranked]), enough)
        # A row's k-th free rank is k plus the number of its listed ranks with at most k free ones before them.
        free_before = ranks - (np.arange(len(rows)) - np.searchsorted(rows, rows))
        near = free_before < self._count
        skipped = np.bincount(
            free_before[near] * self._height + rows[near], minlength=self._count * self._height
        )
        free = np.arange(self._count)[:, None] + skipped.reshape(self._count, -1).cumsum(axis=0)
        free = np.minimum(free, enough)
        amounts = np.where(v[order] > 0, -down[order], up[order])
        return np.append(order, 0).take(free), np.append(amounts, 0).take(free)


class _Categories:
    """Groups of one-hot columns, each of which a lie changes to its worst category."""

    def __init__(self, region: Region, X: Matrix) -> None:
        self._count = region.lies
        sizes = [len(group) for group in region.groups]
        # Each group is followed by a place for rows with no category set, which stands for the feature -1.
        self._members = np.concatenate([np.append(group, -1) for group in region.groups])
        self._group_of = np.repeat(np.arange(len(sizes)), np.add(sizes, 1))
        ends = np.flatnonzero(self._members < 0)
        self._starts = ends - sizes
        real = np.flatnonzero(self._members >= 0)
        back = (ends[self._group_of[real]] - real, (self._members[real], self._group_of[real]))
        from_end = dense(X @ sparse.csr_array(back, (X.shape[1], len(sizes)), dtype=float))
        self._held = np.ascontiguousarray((ends - from_end).T, dtype=np.intp)

    def offer(self, V: Array) -> Offer:
        scores = V[:, self._members] * (self._members >= 0)
        members, groups = (np.broadcast_to(each, scores.shape) for each in (self._members, self._group_of))
        worst = np.lexsort((scores, members < 0, groups))[:, self._starts][:, self._group_of]
        losses = scores - np.take_along_axis(scores, worst, axis=1)
        all_held = _flat(self._held[:, None], *scores.shape).reshape(len(self._held), -1)
        places, gains = _best_slots(losses.take(all_held), self._count)
        held, useful = all_held.take(places), gains > 0
        old, new = members.take(held), self._members[worst].take(held)
        amounts = np.array([-1.0 * ((old >= 0) & useful), useful])
        return Offer(None, Picks(gains, np.array([np.maximum(old, 0), new]), amounts))


class _Gappy:
    """Features whose marker a lie may change. Each has a slot, for a step down, a step up or a blank."""

    def __init__(self, region: Region, X: Matrix, features: Array) -> None:
        column = features[:, None]
        values = np.ascontiguousarray(dense(X[:, features]).T, dtype=float)
        missing = region.missing_cells(X, features).T
        self._cells = np.array([column, region.absent[column]])
        blank = np.where(missing, np.nan, region.blank[column])
        targets = np.array([*region.step_targets(column, values, missing), blank])
        steps, flips = stepping(region)[column], flipping(region)[column]
        possible = ~np.isnan(targets)
        self._as_lie = possible & np.array([steps, steps, blanking(region)[column]])
        self._as_flip = possible[:2] & flips & ~missing if flips.any() else None
        self._jumps = np.nan_to_num(targets - values)
        self._marks = np.array([-1.0 * missing, -1.0 * missing, ~missing])
        budget = _box_budget(region, column) * ~missing
        self._below = np.clip(values - region.low[column], 0, budget * region.fall[column])
        self._above = np.clip(region.high[column] - values, 0, budget * region.rise[column])

    def offer(self, V: Array) -> Offer:
        slope, marker_slope = V.T[self._cells[..., 0], :, None]  # (features, directions, 1)
        undone = (slope > 0) * self._below[:, None] - (slope < 0) * self._above[:, None]  # δ's own move
        jumps = self._jumps[:, :, None] + undone
        marks = np.broadcast_to(self._marks[:, :, None], jumps.shape)
        gains = -slope * jumps - marker_slope * marks

        def best(allowed: Array) -> Picks:
            possible = gains[: len(allowed)] * allowed[:, :, None]
            places, found = _best_slots(possible.reshape(len(allowed), -1), 1)
            amounts = np.array([jumps.take(places), marks.take(places)]) * (found > 0)
            amounts = amounts.reshape(2, len(slope), -1)
            return Picks(found.reshape(len(slope), -1), np.broadcast_to(self._cells, amounts.shape), amounts)

        return Offer(None if self._as_flip is None else best(self._as_flip), best(self._as_lie))
