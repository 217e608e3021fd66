"""What rows say of their features: which are 0/1 or whole, which have gaps, and how far each spreads."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from rhobust._utils.arrays import (
    CHUNK_CELLS,
    Array,
    Matrix,
    chunks,
    column_spreads,
    dense,
    is_sparse,
)
from rhobust.threat.features import Features

if TYPE_CHECKING:
    from rhobust._utils.frames import Rows


class Kind(IntEnum):
    """What a feature holds. Each kind of number is a special case of the next. Model files hold the values."""

    CONSTANT = 0  #: 0 in every row, or 1 in every row
    ZERO_ONE = 1
    WHOLE = 2
    REAL = 3
    TEXT = 4


@dataclass(frozen=True, eq=False)
class Profile:
    """What the training rows held.

    Attributes:
        kinds: each feature's ``Kind``.
        gaps: {position: the value that stands in for a missing cell, or NaN} for the features that had gaps.
        names: the columns' names, if they had any.
        measured: the threat's arguments that rest on these rows. If there are any, ``resolve`` keeps this
            profile, and a model with other columns is refused.
    """

    kinds: Array
    gaps: dict[int, float] = field(default_factory=dict)
    names: list[Hashable] | None = None
    measured: tuple[str, ...] = ()

    @property
    def zero_one(self) -> Array:
        return self.kinds <= Kind.ZERO_ONE

    def lacks(self, features: Features) -> list[Hashable]:
        """The features that these rows say nothing of. Without names, that is all if the counts differ."""
        if self.names is None or features.names is None:
            return [] if len(self.kinds) == features.count else features.labels
        known = set(self.names)
        return [name for name in features.names if name not in known]

    def on(self, features: Features) -> "Profile":
        """This profile in the order of ``features``. Those that it lacks count as text."""
        if self.names is None or features.names is None:
            return self
        place = {name: position for position, name in enumerate(self.names)}
        order = [place.get(name, -1) for name in features.names]
        gaps = {new: self.gaps[old] for new, old in enumerate(order) if old in self.gaps}
        return replace(
            self, kinds=np.append(self.kinds, np.int8(Kind.TEXT))[order], gaps=gaps, names=features.names
        )


@dataclass(frozen=True, eq=False)
class Observed:
    """Rows as blocks of numbers side by side, with NaN for missing cells. A column of text is None."""

    blocks: list[Matrix | None]
    features: Features

    @classmethod
    def of(cls, X: "Rows") -> "Observed":
        """From any table, array or sparse matrix. Rows of more than one dimension are flattened."""
        if is_sparse(X):
            return cls([X.tocsr()], Features(X.shape[1]))
        if hasattr(X, "columns"):
            blocks, names = _columns(X)
            return cls(blocks, Features(len(names), names))
        array = np.asarray(X)
        if array.dtype.kind not in "biuf":
            blocks, _ = _columns(X)
            return cls(blocks, Features(len(blocks)))
        return cls([array.reshape(len(array), -1)], Features(array.shape[1:] or 1))

    def profile(self, missing: Mapping[Hashable, Hashable] | None = None) -> Profile:
        """``missing`` gives the marker of each feature whose gaps have been filled in already."""
        kinds = [np.array([Kind.TEXT]) if block is None else column_kinds(block) for block in self.blocks]
        has_gaps = [[False] if block is None else _has_gaps(block) for block in self.blocks]
        gaps = dict.fromkeys(np.flatnonzero(np.concatenate(has_gaps)).tolist(), np.nan)
        return Profile(
            np.concatenate(kinds).astype(np.int8), gaps | self.stand_ins(missing), self.features.names
        )

    def stand_ins(self, missing: Mapping[Hashable, Hashable] | None) -> dict[int, float]:
        """{position: what the feature holds where its marker is set}, if that is anywhere."""
        found = {}
        for feature, marker in (missing or {}).items():
            position = self.features.position(feature, "missing")
            values = self._column(position)[self._column(self.features.position(marker, "missing")) != 0]
            if len(values):
                found[position] = float(values[0])
        return found

    def spread(self, measure: str) -> Array:
        """Each feature's "range" or "std" over the cells that are not missing. That of text is 0."""
        return np.concatenate(
            [[0.0] if block is None else column_spreads(block, measure) for block in self.blocks]
        )

    def _column(self, position: int) -> Array:
        block, within = (self.blocks[0], position) if len(self.blocks) == 1 else (self.blocks[position], 0)
        return dense(block[:, [within]]).ravel() if block is not None else np.empty(0)


def _columns(X: "Rows") -> tuple[list[Matrix | None], list[Hashable]]:
    from rhobust._utils.frames import as_frame, distinct, read_numbers  # pandas is slow to import
    from rhobust._utils.spellings import bit, spells_missing, two_levels

    table = as_frame(X)
    blocks: list[Matrix | None] = []
    for _, cells in table.items():
        numbers, words = read_numbers(cells)
        if not words.any():
            infinite = np.isinf(numbers)  # a table's infinite cells count as missing
            blocks.append((np.where(infinite, np.nan, numbers) if infinite.any() else numbers)[:, None])
            continue
        codes, values = distinct(cells)
        if two_levels(value for value in values if not spells_missing(value)):
            blocks.append(np.array([*map(bit, values), None], dtype=float)[codes, None])
        else:
            blocks.append(None)
    return blocks, list(table.columns)


def column_kinds(X: Matrix) -> Array:
    """Each column's kind, missing cells aside."""
    fraction, beyond, has_zero, has_one = _sparse_contents(X) if is_sparse(X) else _dense_contents(X)
    return np.select(
        [fraction, beyond, has_zero & has_one], [Kind.REAL, Kind.WHOLE, Kind.ZERO_ONE], Kind.CONSTANT
    )


def _contents(cells: Array) -> list[Array]:
    """Which cells are fractions, lie outside [0, 1], are 0, and are 1. NaN is none of these."""
    fraction = cells > np.floor(cells) if cells.dtype.kind == "f" else np.zeros(cells.shape, dtype=bool)
    return [fraction, (cells < 0) | (cells > 1), cells == 0, cells == 1]


def _dense_contents(X: Array) -> Array:
    found = np.zeros((4, X.shape[1]), dtype=bool)
    for rows in chunks(X.shape[0], X.shape[1], CHUNK_CELLS // 4):
        unsettled = np.flatnonzero(~found[0])  # one fraction settles a column, mostly in the first chunk
        if not len(unsettled):
            break
        found[:, unsettled] |= [flags.any(axis=0) for flags in _contents(X[rows][:, unsettled])]
    return found


def _sparse_contents(X: Matrix) -> Array:
    found = np.zeros((4, X.shape[1]), dtype=bool)
    for seen, flags in zip(found, _contents(X.data), strict=True):
        seen[X.indices[flags]] = True
    found[2] |= np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0]
    return found


def _has_gaps(X: Matrix) -> Array:
    gaps = np.zeros(X.shape[1], dtype=bool)
    if is_sparse(X):
        gaps[X.indices[np.isnan(X.data)]] = True
    elif X.dtype.kind == "f" and X.size and np.isnan(X.min()):
        gaps = np.isnan(X.min(axis=0))
    return gaps
