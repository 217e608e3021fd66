"""The map between a raw table and a matrix of numbers, and back for attacked rows."""

import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy  # which loads `sparse` on first use, so that predicting on dense rows starts sooner

from rhobust._utils.arrays import Array, Matrix, chunks, dense, is_sparse
from rhobust._utils.frames import Rows, as_frame, select_columns
from rhobust._utils.spellings import plain
from rhobust._utils.threads import in_threads
from rhobust.tabular.columns import Cells, Column

#: Wider rows go as many at a time as rows of this width, since each column costs a call for each chunk.
_WIDEST_CHUNK = 256

#: 32 MB of encoded cells.
_CHUNK_CELLS = 1 << 22


@dataclass(frozen=True)
class Layout:
    """The matrix holds the columns in order, and then one 0/1 column for each ``marked`` one: is it missing?

    Attributes:
        gaps: the marked columns that are known to have had gaps in training, so that a lie may blank them.
        exact: whether names and categories must match to the letter, as in someone else's pipeline. In a
            table that rhobust lays out, other spellings are recognised and the radius leaves 0/1 columns still.
        sparse: whether the matrix is CSR.
    """

    columns: tuple[Column, ...]
    marked: tuple[Hashable, ...] = ()
    gaps: tuple[Hashable, ...] = ()
    exact: bool = True
    sparse: bool = False

    @property
    def names(self) -> list[Hashable]:
        return [column.name for column in self.columns]

    @property
    def text(self) -> list[Hashable]:
        """The names of the columns that do not hold numbers."""
        return [column.name for column in self.columns if not column.numeric]

    @cached_property
    def starts(self) -> Array:
        """Where each column begins in the matrix; the last entry is where the markers begin."""
        return np.cumsum([0, *(column.width for column in self.columns)])

    @property
    def width(self) -> int:
        return int(self.starts[-1]) + len(self.marked)

    @cached_property
    def markers(self) -> dict[int, int]:
        """{the position of a marked column among the raw ones: that of its marker in the matrix}."""
        place = {name: position for position, name in enumerate(self.names)}
        return {place[name]: int(self.starts[-1]) + number for number, name in enumerate(self.marked)}

    def encoded_names(self) -> list[str]:
        """A name for each column of the matrix."""
        names = [name for column in self.columns for name in column.encoded_names()]
        return names + [f"{name} is missing" for name in self.marked]

    def read(self, X: Rows) -> "Reading":
        """The cells of this layout's columns, which are matched by name."""
        table = as_frame(X, self.names)
        table = select_columns(table, self.names_in(table))
        parts = zip(self.columns, table.items(), strict=True)
        return Reading(self, [column.read(cells, self.exact) for column, (_, cells) in parts], len(table))

    def names_in(self, table: Rows) -> list[Hashable]:
        """What the table calls each column. A model that was fitted on an array goes by position."""
        names, present = self.names, set(table.columns)
        if present.issuperset(names):
            return names
        if names == list(range(table.shape[1])):
            return list(table.columns)
        spare = set() if self.exact else present.difference(names)
        others = {spelling: name for name in spare for spelling in (plain(str(name)), _as_in_a_file(name))}
        return [name if name in present else others.pop(plain(str(name)), name) for name in names]

    def marking(self, X: Rows) -> "Layout":
        """This layout with further markers at the end, so that every missing number of ``X`` is marked."""
        table = as_frame(X, self.names)
        table = select_columns(table, self.names_in(table))
        unmarked = [
            column.name
            for column, (_, cells) in zip(self.columns, table.items(), strict=True)
            if column.single
            and column.name not in self.marked
            and np.isnan(column.read(cells, self.exact).values).any()
        ]
        return replace(self, marked=(*self.marked, *unmarked))

    def encode(self, X: Rows) -> Matrix:
        """The rows as numbers."""
        return self.read(X).matrix()

    def decode(self, table: pd.DataFrame, X: Matrix) -> pd.DataFrame:
        """``table`` with the cells changed in which ``X`` differs from its encoding."""
        before = self.encode(table)
        if is_sparse(X) or is_sparse(before):
            X, before = scipy.sparse.csc_array(X), scipy.sparse.csc_array(before)
        changed = before != X
        result = table.copy()
        for position, (column, name) in enumerate(zip(self.columns, self.names_in(table), strict=True)):
            own = slice(self.starts[position], self.starts[position + 1])
            marker = [self.markers[position]] if position in self.markers else []
            rows = np.flatnonzero(changed[:, own].sum(axis=1) + changed[:, marker].sum(axis=1))
            if not len(rows):
                continue
            values = X[:, own][rows]
            if marker:
                values = np.where(dense(X[:, marker][rows]) != 0, np.nan, dense(values))
            result[name] = column.write(table[name], rows, values, self.exact)
        return result


def _as_in_a_file(name: Hashable) -> str:
    """A column's name as people compare it. pandas numbers nameless columns from 0, and ``read_table`` from 1."""
    if nameless := re.fullmatch(r"Unnamed: (\d+)", str(name)):
        name = int(nameless[1])
    return f"column_{name + 1}" if isinstance(name, int) else plain(str(name))


@dataclass(frozen=True, eq=False)
class Reading:
    """A table whose cells have been read, from which any of its rows can be encoded."""

    layout: Layout
    cells: list[Cells]
    rows: int

    @property
    def notes(self) -> list[str]:
        """A sentence for each column with cells that the layout has no place for."""
        return [cells.note for cells in self.cells if cells.note]

    def matrices(self) -> Iterator[Matrix]:
        """The rows as numbers, a chunk at a time, so that a large table is never encoded whole."""
        return map(self.matrix, chunks(self.rows, self._stored_width, _CHUNK_CELLS))

    def in_parallel(self, function: Callable[[Matrix], Array]) -> list[Array]:
        """``function`` of the rows as numbers, a chunk on each core. A dense chunk is laid out column by column."""

        def of_rows(rows: slice) -> Array:
            if self.layout.sparse:
                return function(self._sparse(rows))
            X = np.zeros((rows.stop - rows.start, self.layout.width), order="F")
            self._fill(X, rows)
            return function(X)

        return in_threads(of_rows, chunks(self.rows, max(self._stored_width, _WIDEST_CHUNK), _CHUNK_CELLS))

    @property
    def _stored_width(self) -> int:
        return len(self.layout.columns) if self.layout.sparse else self.layout.width

    def matrix(self, rows: slice | None = None) -> Matrix:
        """Some of the rows, or all, as numbers."""
        rows = slice(0, self.rows) if rows is None else rows
        if self.layout.sparse:
            return self._sparse(rows)
        X = np.zeros((rows.stop - rows.start, self.layout.width))
        for part in chunks(len(X), min(X.shape[1], _WIDEST_CHUNK)):  # a chunk stays in the cache
            self._fill(X[part], slice(rows.start + part.start, rows.start + part.stop))
        return X

    def _fill(self, block: Array, rows: slice) -> None:
        """Write some of the rows into zeros."""
        for columns, values in self._entries(rows):
            block[slice(None) if np.isscalar(columns) else np.arange(len(block)), columns] = values
        for start, words in self._words(rows):
            block[:, start : start + words.shape[1]] = words.toarray()

    def _sparse(self, rows: slice) -> Matrix:
        layout, count = self.layout, rows.stop - rows.start
        per_row = sum(column.words is None for column in layout.columns) + len(layout.marked)
        indices, data = np.empty((count, per_row), dtype=np.int32), np.empty((count, per_row))
        for slot, (columns, values) in enumerate(self._entries(rows)):
            indices[:, slot], data[:, slot] = columns, values
        row_starts = np.arange(count + 1, dtype=np.int32 if data.size < 2**31 else np.int64) * per_row
        X = scipy.sparse.csr_array((data.ravel(), indices.ravel(), row_starts), (count, layout.width))
        X.eliminate_zeros()
        for start, words in self._words(rows):
            X = X + scipy.sparse.csr_array((words.data, words.indices + start, words.indptr), X.shape)
        return X

    def _entries(self, rows: slice) -> Iterator[tuple[int | Array, Array | float]]:
        """The one cell that each column or marker sets in each row, from left to right: where, and to what."""
        layout = self.layout
        for column, start, cells in zip(layout.columns, layout.starts.tolist(), self.cells, strict=False):
            if column.single:
                yield start, np.where(np.isnan(cells.values[rows]), column.fill, cells.values[rows])
            elif column.categories is not None:
                yield start + cells.values[rows], 1.0
        for position, marker in layout.markers.items():
            yield marker, np.isnan(self.cells[position].values[rows])

    def _words(self, rows: slice) -> Iterator[tuple[int, Matrix]]:
        layout = self.layout
        for column, start, cells in zip(layout.columns, layout.starts.tolist(), self.cells, strict=False):
            if column.words is not None:
                yield start, cells.values[rows]
