"""Training rows as boxes of bins, with the moves that an attacker has a budget for.

What costs the attacker nothing more, such as every change within an ℓ∞ ball, is inside the row's box. A flip,
a lie, or the whole radius of another ball spent on one feature, is a *move*: it swaps that feature's side of
the box for another.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rhobust._utils.arrays import Array, Matrix, dense, is_sparse
from rhobust.models.training import Training
from rhobust.models.trees.booster.bins import MAX_BINS, Category, Number, choose_edges, edge_rows
from rhobust.models.trees.booster.columns import usable_columns
from rhobust.models.trees.booster.kernels import BLOCK
from rhobust.threat import Region

#: Fewer rows are made to weigh this much in all, or the penalties on a split would forbid every one.
LEAST_WEIGHT = 100
#: The most numbers that the table of each move's effect on each margin may hold.
MAX_EFFECTS = 100_000_000

#: ``map``, or that of a pool of threads. The results are the same.
Mapper: TypeAlias = Callable[..., Iterator[Any]]


class Budget(IntEnum):
    """What a move is paid from."""

    BALL = 0
    FLIPS = 1
    LIES = 2


class Move(NamedTuple):
    """One feature takes another line of bins. So may the feature that marks it as missing."""

    budget: Budget
    features: tuple[int, int]
    lines: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Boxes:
    """The training rows that weigh anything, sorted by class with those that may change first.

    Attributes:
        low, high: (lines, rows) the first and last bin within reach. Line k is that of ``features[k]``, and the
            lines after them are those of the moves.
        weights: they add up to the effective number of rows, whatever their unit was.
        blocks: (start, stop, label) for stretches of rows of one class.
        movers: how many rows may change.
        moves: those of one feature and budget lie together.
        allowances: how many moves each ``Budget`` pays for.
    """

    features: list[Number | Category]
    low: Array
    high: Array
    labels: Array
    weights: Array
    classes: int
    blocks: Array
    movers: int
    moves: list[Move]
    allowances: tuple[int, int, int]

    def changeable(self) -> Array:
        """The features that a flip or a lie can change."""
        return np.unique([move.features for move in self.moves if move.budget != Budget.BALL]).astype(int)

    def forgeable(self) -> list[int]:
        """The features that a flip or a lie can give any value."""
        return [k for k in self.changeable().tolist() if self.features[k].is_discrete]

    def units(self) -> Array:
        """``Candidates.units`` for all features: under several flips or lies, a path may use one such column.

        Two changes then never do more harm together than their effects add up to.
        """
        units = np.full(len(self.features), -1)
        if self.allowances[Budget.FLIPS] + self.allowances[Budget.LIES] > 1:
            for move in self.moves:
                if move.budget != Budget.BALL:
                    units[list(move.features)] = move.features[0]
        return units


class _Option(NamedTuple):
    """A move before its lines are numbered. A line is an array, or one bin for all rows."""

    budget: Budget
    low: Array | int
    high: Array | int
    marker: int = -1
    marked: Array | None = None


class _Binned(NamedTuple):
    feature: Number | Category
    low: Array
    high: Array
    options: list[_Option]


def bin_rows(data: Training, max_bins: int, each: Mapper) -> Boxes:
    """The boxes of the training rows, with up to ``max_bins`` bins for a number."""
    order = _attackers_first(data)
    labels = data.labels[order].astype(np.uint32)
    movers = int(data.movers[labels].sum())
    most_moves = MAX_EFFECTS // max(1, movers * (len(data.movers) - 1))
    numbers, groups = usable_columns(data, most_moves)
    rows = _Rows(
        data.X.tocsc() if is_sparse(data.X) else data.X, order, edge_rows(labels), movers, data.region
    )
    share = _box_share(data.region, most_moves)
    binned = [*each(lambda column: _number(rows, column, share, max_bins), numbers)]
    binned += each(lambda group: _category(rows, group, most_moves // len(groups)), groups)
    binned = [item for item in binned if item.feature.size > 2 or item.low.min() < item.high.max()]
    low, high, moves = _number_lines(binned, len(order))
    return Boxes(
        features=[item.feature for item in binned],
        low=low,
        high=high,
        labels=labels,
        weights=_as_counts(data.weights[order]),
        classes=len(data.movers),
        blocks=_blocks(labels),
        movers=movers,
        moves=moves,
        allowances=(1, data.region.flips, data.region.lies),
    )


def _attackers_first(data: Training) -> Array:
    rank = np.arange(len(data.movers)) + len(data.movers) * ~data.movers
    order = np.argsort(rank.astype(np.uint16)[data.labels], kind="stable")
    return order[data.weights[order] > 0]


def _as_counts(weights: Array) -> Array:
    """The weights scaled to add up to Kish's effective number of rows."""
    shares = weights / weights.sum()
    return (shares * max(1 / np.square(shares).sum(), LEAST_WEIGHT)).astype(np.float32)


def _box_share(region: Region, most_moves: int) -> float:
    """How much of the radius every feature may take at once, while one takes all of it.

    In an ℓp ball the second largest coordinate is at most 2^(-1/p) of the radius, so this still covers the ball.
    Without room for a move on every feature, the box takes the whole radius.
    """
    moving = np.count_nonzero(region.scale)
    return 2 ** (-1 / region.p) if 2 <= moving <= most_moves else 1.0


class _Rows(NamedTuple):
    """The rows ``order`` of ``X``. Edges come from their ``sample``, and their first ``movers`` may change."""

    X: Matrix
    order: Array
    sample: Array
    movers: int
    region: Region

    def column(self, column: int) -> Array:
        cells = dense(self.X[:, [column]]).ravel() if is_sparse(self.X) else self.X[:, column]
        return cells[self.order].astype(float, copy=False)

    def alone(self, column: int) -> tuple[Array, Region]:
        """One column, then its marker if it has one, and the region on just these."""
        marker = self.region.absent[column]
        columns = np.array([column, marker] if marker >= 0 else [column])
        absent = np.array([1, -1] if marker >= 0 else [-1])
        region = replace(self.region.take(columns), absent=absent, lies=self.region.lies)
        return np.stack([self.column(kept) for kept in columns]).T, region


def _number(rows: _Rows, column: int, share: float, max_bins: int) -> _Binned:
    cells, region = rows.alone(column)
    values, moving = cells[:, 0], cells[: rows.movers]
    low, high = (np.append(end, values[rows.movers :]) for end in _ends(moving, region, share))
    options = list(_discrete_options(moving, region, low[: rows.movers], high[: rows.movers]))
    if share < 1 and region.radius * region.scale[0]:
        options.append(_Option(Budget.BALL, *_ends(moving, region, 1.0)))
    ends = [low, high, *(end for option in options for end in (option.low, option.high))]
    feature = Number(column, choose_edges(ends, rows.sample, max_bins, float(np.finfo(rows.X.dtype).eps)))
    marker = int(rows.region.absent[column])
    options = [
        option._replace(low=feature.bins(option.low), high=feature.bins(option.high), marker=marker)
        for option in options
    ]
    return _Binned(feature, feature.bins(low), feature.bins(high), options)


def _ends(cells: Array, region: Region, share: float) -> tuple[Array, Array]:
    """How far down and up a share of the radius takes the first column."""
    values, radius, scale = cells[:, 0], share * region.radius, region.scale[0]
    if not radius * scale:
        return values, values
    down, up = region.room(cells if region.per_row else np.zeros_like(cells[:1]))
    return values - scale * np.minimum(down[:, 0], radius), values + scale * np.minimum(up[:, 0], radius)


def _discrete_options(cells: Array, region: Region, low: Array, high: Array) -> Iterator[_Option]:
    """The flip and the lies of the first column, in its own units. A row without one keeps its box."""
    values = cells[:, 0]
    missing = np.isnan(values) | (cells[:, 1:] != 0).any(axis=1)

    def option(budget: Budget, new: Array, blank: bool) -> _Option:
        stays = np.isnan(new)
        marked = np.where(stays, missing, blank)
        return _Option(budget, np.where(stays, low, new), np.where(stays, high, new), marked=marked)

    if region.binary[0]:
        settable, clearable = region.rise[0] and region.high[0] >= 1, region.fall[0] and region.low[0] <= 0
        allowed = np.where(values == 0, settable, clearable) & ~missing
        yield option(Budget.FLIPS, np.where(allowed, 1 - values, np.nan), blank=False)
    if 0 in region.stepping:
        for new in region.steps(cells)[1:]:
            yield option(Budget.LIES, np.where(np.isnan(values), np.nan, new[:, 0]), blank=False)
    if region.lies and not np.isnan(region.blank[0]):
        yield option(Budget.LIES, np.where(missing, np.nan, region.blank[0]), blank=True)


def _category(rows: _Rows, group: Array, most_moves: int) -> _Binned:
    block = rows.X[:, group]
    held = (block @ np.arange(1.0, len(group) + 1))[rows.order].astype(int)
    counts = np.bincount(held, minlength=len(group) + 1)[1:]
    room = min(MAX_BINS, max(most_moves, 2)) if rows.region.lies else MAX_BINS
    kept = np.sort(np.argsort(-counts, kind="stable")[:room])
    bin_of = np.zeros(len(group) + 1, np.uint8)
    bin_of[kept + 1] = np.arange(1, len(kept) + 1)
    claims = np.unique(bin_of[1:]).tolist() if rows.region.lies else []
    bins = bin_of[held]
    return _Binned(Category(group[kept]), bins, bins, [_Option(Budget.LIES, k, k) for k in claims])


def _number_lines(binned: list[_Binned], rows: int) -> tuple[Array, Array, list[Move]]:
    """Lay the features' lines and then the moves' lines in two matrices."""
    lines: list[tuple[Array, Array]] = [(item.low, item.high) for item in binned]
    numbers = {
        item.feature.column: (k, item.feature)
        for k, item in enumerate(binned)
        if isinstance(item.feature, Number)
    }
    constant: dict[int, int] = {}

    def add(low: Array | int, high: Array | int) -> int:
        if isinstance(low, int) and constant.setdefault(low, len(lines)) < len(lines):
            return constant[low]
        lines.append((np.full(rows, low, np.uint8),) * 2 if isinstance(low, int) else (low, high))
        return len(lines) - 1

    moves = []
    for feature, item in enumerate(binned):
        for option in item.options:
            line = add(option.low, option.high)
            marker, marker_line = feature, line
            if option.marked is not None and option.marker in numbers:
                marker, number = numbers[option.marker]
                marker_line = add(*[number.bins(option.marked)] * 2)
            moves.append(Move(option.budget, (feature, marker), (line, marker_line)))
    low, high = np.zeros((2, len(lines), rows), np.uint8)
    for line, (first, last) in enumerate(lines):
        low[line, : len(first)], high[line, : len(last)] = first, last
    return low, high, moves


def _blocks(labels: Array) -> Array:
    edges = np.flatnonzero(np.diff(labels.astype(int), prepend=-1, append=-1))
    return np.array(
        [
            (start, min(start + BLOCK, stop), labels[start])
            for first, stop in pairwise(edges)
            for start in range(first, stop, BLOCK)
        ],
        np.int64,
    )
