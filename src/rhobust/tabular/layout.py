"""The map between a raw table and a matrix of numbers: for rows, for threats, and back for attacked rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, listing
from rhobust.estimators import select_columns
from rhobust.threat import Region, Threat
from rhobust.threat.features import Features


@dataclass(frozen=True)
class Column:
    """One raw column.

    Attributes:
        categories: None for a number. Otherwise one 0/1 column each; None among them is "missing".
        fill: for a number, what stands in for a missing cell. For text, the position of the category that
            stands in for any value not listed.
    """

    name: Any
    fill: Any
    categories: tuple[Any, ...] | None = None

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


@dataclass(frozen=True)
class Layout:
    """The matrix holds the columns in order, and then one 0/1 column for each ``marked`` one: is it missing?"""

    columns: tuple[Column, ...]
    marked: tuple[Any, ...] = ()

    @property
    def names(self) -> list[Any]:
        return [column.name for column in self.columns]

    @property
    def text(self) -> list[Any]:
        """The names of the text columns."""
        return [column.name for column in self.columns if column.categories is not None]

    @cached_property
    def starts(self) -> Array:
        """Where each column begins in the matrix; the last entry is where the markers begin."""
        return np.cumsum([0, *(column.width for column in self.columns)])

    @property
    def width(self) -> int:
        return int(self.starts[-1]) + len(self.marked)

    def marking(self, table: pd.DataFrame) -> "Layout":
        """This layout with further markers at the end, so that every missing cell of ``table`` is marked."""
        gaps = select_columns(table, self.names).isna().any()
        unmarked = [
            column.name
            for column, gap in zip(self.columns, gaps, strict=True)
            if gap and column.name not in self.marked and None not in (column.categories or ())
        ]
        return replace(self, marked=(*self.marked, *unmarked))

    def encode(self, table: pd.DataFrame) -> Array:
        """The rows as numbers. Columns are matched by name."""
        table = select_columns(table, self.names)
        X = np.zeros((len(table), self.width))
        for column, start in zip(self.columns, self.starts, strict=False):
            if column.categories is None:
                values = _numbers(table[column.name])
                X[:, start] = np.where(np.isnan(values), column.fill, values)
            else:
                X[np.arange(len(table)), start + _codes(table[column.name], column)] = 1
        X[:, self.starts[-1] :] = table[list(self.marked)].isna()
        return X

    def decode(self, table: pd.DataFrame, X: Array) -> pd.DataFrame:
        """``table`` with the cells changed in which ``X`` differs from its encoding."""
        changed = self.encode(table) != X
        result = table.copy()
        for column, start in zip(self.columns, self.starts, strict=False):
            part = slice(start, start + column.width)
            rows = changed[:, part].any(axis=1)
            if not rows.any():
                continue
            if column.categories is None:
                result[column.name] = np.where(rows, X[:, start], _numbers(table[column.name]))
            else:
                chosen = np.array([np.nan if value is None else value for value in column.categories], object)
                values = np.where(
                    rows, chosen[X[:, part].argmax(axis=1)], table[column.name].to_numpy(object)
                )
                result[column.name] = pd.Series(values, table.index).infer_objects()
        return result

    def raw_region(self, threat: Threat) -> Region:
        """What the threat says of each raw column, lies aside."""
        return threat.without_lies().region(len(self.columns), self.names)

    def encode_threat(self, threat: Threat) -> Threat:
        """A resolved threat on the raw columns as the same threat on the matrix."""
        raw = self.raw_region(threat)
        text = np.array([column.categories is not None for column in self.columns])
        stated = Features(len(text), self.names).values(threat.budget, 0, "budget") > 0
        if misplaced := np.flatnonzero(text & (stated | (raw.rise != raw.fall))).tolist():
            raise InputError(
                f"A budget or a direction needs a column of numbers, but these hold text: "
                f"{listing(self.names[position] for position in misplaced)}. Text changes through lies."
            )
        widths = np.diff(self.starts)

        def spread(values: Array, for_markers: Any) -> Array:
            return np.append(np.repeat(values, widths), np.full(len(self.marked), for_markers))

        def positions(flags: Array) -> list[int]:
            return np.flatnonzero(spread(flags, False)).tolist()

        starts = dict(zip(self.names, self.starts.tolist(), strict=False))
        missing = {starts[name]: int(self.starts[-1]) + number for number, name in enumerate(self.marked)}
        groups = []
        for column in self.columns:
            if column.categories is not None:
                groups.append(list(range(starts[column.name], starts[column.name] + column.width)))
                if None in column.categories:
                    missing[groups[-1][0]] = groups[-1][column.categories.index(None)]
        return Threat(
            raw.radius,
            threat.norm,
            scale=spread(raw.scale * ~text, 0.0),
            bounds=(
                spread(np.where(text, -np.inf, raw.low), -np.inf),
                spread(np.where(text, np.inf, raw.high), np.inf),
            ),
            frozen=positions(~raw.rise & ~raw.fall),
            increase_only=positions(raw.rise & ~raw.fall),
            decrease_only=positions(raw.fall & ~raw.rise),
            attackers=threat.attackers,
            flips=threat.flips,
            binary=positions(raw.binary & ~text),
            lies=threat.lies,
            categories=groups,
            missing=missing,
        )

    def encoded_names(self) -> list[str]:
        """A name for each column of the matrix."""
        names = [
            str(column.name)
            if column.categories is None
            else f"{column.name}={'missing' if value is None else value}"
            for column in self.columns
            for value in column.categories or [None]
        ]
        return names + [f"{name} is missing" for name in self.marked]


def _numbers(cells: pd.Series) -> Array:
    if cells.dtype == float and not np.isinf(values := cells.to_numpy()).any():
        return values
    values = pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    for row in np.flatnonzero(~np.isfinite(values) & cells.notna().to_numpy()):
        raise InputError(
            f"Column {cells.name!r} must hold finite numbers, but row {row} (counting from 0) holds "
            f"{listing([cells.iloc[row]])}. Mend the cell, or leave it empty."
        )
    return values


def _codes(cells: pd.Series, column: Column) -> Array:
    assert column.categories is not None
    position = {value: number for number, value in enumerate(column.categories)}
    codes, values = pd.factorize(cells)  # -1 where missing
    lookup = [position.get(value, position.get(str(value), column.fill)) for value in values]
    return np.array([*lookup, position.get(None, column.fill)])[codes]
