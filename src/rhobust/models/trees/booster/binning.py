"""One feature at a time: each row's first and last bin within reach, and the moves that change them."""

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array, Matrix, dense, is_sparse
from rhobust.models.trees.booster.bins import Category, Number, choose_edges
from rhobust.models.trees.sweep import MAX_BINS
from rhobust.threat import Region


class Budget(IntEnum):
    """What a move is paid from."""

    BALL = 0
    FLIPS = 1
    LIES = 2


class Option(NamedTuple):
    """A move before its lines are numbered. A line is an array, or one bin for all rows.

    ``marker`` is the column that marks the feature as missing, and ``marked`` its values after the move.
    """

    budget: Budget
    low: Array | int
    high: Array | int
    marker: int = -1
    marked: Array | None = None


class Binned(NamedTuple):
    """A feature, each row's side of its box on it, and its moves."""

    feature: Number | Category
    low: Array
    high: Array
    options: list[Option]


class Rows(NamedTuple):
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


def bin_number(rows: Rows, column: int, share: float, max_bins: int) -> Binned:
    """A column of numbers, whose box takes ``share`` of the radius."""
    cells, region = rows.alone(column)
    values, moving = cells[:, 0], cells[: rows.movers]
    low, high = (np.append(end, values[rows.movers :]) for end in _ends(moving, region, share))
    options = list(_discrete_options(moving, region, low[: rows.movers], high[: rows.movers]))
    if share < 1 and region.radius * region.scale[0]:
        options.append(Option(Budget.BALL, *_ends(moving, region, 1.0)))
    ends = [low, high, *(end for option in options for end in (option.low, option.high))]
    feature = Number(column, choose_edges(ends, rows.sample, max_bins, float(np.finfo(rows.X.dtype).eps)))
    marker = int(rows.region.absent[column])
    options = [
        option._replace(low=feature.bins(option.low), high=feature.bins(option.high), marker=marker)
        for option in options
    ]
    return Binned(feature, feature.bins(low), feature.bins(high), options)


def _ends(cells: Array, region: Region, share: float) -> tuple[Array, Array]:
    """How far down and up a share of the radius takes the first column."""
    values, radius, scale = cells[:, 0], share * region.radius, region.scale[0]
    if not radius * scale:
        return values, values
    down, up = region.room(cells if region.per_row else np.zeros_like(cells[:1]))
    return values - scale * np.minimum(down[:, 0], radius), values + scale * np.minimum(up[:, 0], radius)


def _discrete_options(cells: Array, region: Region, low: Array, high: Array) -> Iterator[Option]:
    """The flip and the lies of the first column, in its own units. A row without one keeps its box."""
    values = cells[:, 0]
    missing = np.isnan(values) | (cells[:, 1:] != 0).any(axis=1)

    def option(budget: Budget, new: Array, blank: bool) -> Option:
        stays = np.isnan(new)
        marked = np.where(stays, missing, blank)
        return Option(budget, np.where(stays, low, new), np.where(stays, high, new), marked=marked)

    if region.binary[0]:
        settable, clearable = region.rise[0] and region.high[0] >= 1, region.fall[0] and region.low[0] <= 0
        allowed = np.where(values == 0, settable, clearable) & ~missing
        yield option(Budget.FLIPS, np.where(allowed, 1 - values, np.nan), blank=False)
    if 0 in region.stepping:
        for new in region.steps(cells)[1:]:
            yield option(Budget.LIES, np.where(np.isnan(values), np.nan, new[:, 0]), blank=False)
    if region.lies and not np.isnan(region.blank[0]):
        yield option(Budget.LIES, np.where(missing, np.nan, region.blank[0]), blank=True)


def bin_category(rows: Rows, group: Array, most_moves: int) -> Binned:
    """A group of one-hot columns. The rarest categories share bin 0 if bins or moves would run out."""
    block = rows.X[:, group]
    held = (block @ np.arange(1.0, len(group) + 1))[rows.order].astype(int)
    counts = np.bincount(held, minlength=len(group) + 1)[1:]
    room = min(MAX_BINS, max(most_moves, 2)) if rows.region.lies else MAX_BINS
    kept = np.sort(np.argsort(-counts, kind="stable")[:room])
    bin_of = np.zeros(len(group) + 1, np.uint8)
    bin_of[kept + 1] = np.arange(1, len(kept) + 1)
    claims = np.unique(bin_of[1:]).tolist() if rows.region.lies else []
    bins = bin_of[held]
    return Binned(Category(group[kept]), bins, bins, [Option(Budget.LIES, k, k) for k in claims])
