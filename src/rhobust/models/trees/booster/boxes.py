"""Training rows as boxes of bins, with the moves that an attacker has a budget for.

What costs the attacker nothing more, such as every change within an ℓ∞ ball, is inside the row's box. A flip,
a lie, or the whole radius of another ball spent on one feature, is a *move*: it swaps that feature's side of
the box for another.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rhobust._utils.arrays import Array, is_sparse
from rhobust.models.training import Training
from rhobust.models.trees.booster.binning import Binned, Budget, Rows, bin_category, bin_number
from rhobust.models.trees.booster.bins import Category, Number, edge_rows
from rhobust.models.trees.booster.columns import usable_columns
from rhobust.models.trees.booster.kernels import BLOCK
from rhobust.threat import Region

#: Fewer rows are made to weigh this much in all, or the penalties on a split would forbid every one.
LEAST_WEIGHT = 100
#: The most numbers that the table of each move's effect on each margin may hold.
MAX_EFFECTS = 100_000_000

#: ``map``, or that of a pool of threads. The results are the same.
Mapper: TypeAlias = Callable[..., Iterator[Any]]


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


def bin_rows(data: Training, max_bins: int, each: Mapper) -> Boxes:
    """The boxes of the training rows, with up to ``max_bins`` bins for a number."""
    order = _attackers_first(data)
    labels = data.labels[order].astype(np.uint32)
    movers = int(data.movers[labels].sum())
    most_moves = MAX_EFFECTS // max(1, movers * (len(data.movers) - 1))
    numbers, groups = usable_columns(data, most_moves)
    by_column = data.X.tocsc() if is_sparse(data.X) else data.X
    rows = Rows(by_column, order, edge_rows(labels), movers, data.region)
    share = _box_share(data.region, most_moves)
    binned = [*each(lambda column: bin_number(rows, column, share, max_bins), numbers)]
    binned += each(lambda group: bin_category(rows, group, most_moves // len(groups)), groups)
    binned = [item for item in binned if item.low.min() < item.high.max()]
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


def _number_lines(binned: list[Binned], rows: int) -> tuple[Array, Array, list[Move]]:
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
