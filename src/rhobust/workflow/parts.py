"""The parts of a row that people speak of, which are raw columns and words, and what each does to a margin."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, chunks, dense, is_sparse, row_cells
from rhobust.models.base import least_margins
from rhobust.tabular.columns import Column
from rhobust.tabular.layout import Layout

#: Rows of a matrix -> one score for each row and class.
Scores = Callable[[Matrix], Array]
#: Changed rows are scored this many cells at a time.
SCORED_CELLS = 1 << 22


class Name(NamedTuple):
    """A raw column, or one word of it."""

    column: Hashable
    word: str | None = None


@dataclass(frozen=True, eq=False)
class Parts:
    """A part goes by its first column in the matrix. Without a layout, each column of the matrix is a part."""

    layout: Layout | None
    names: Sequence[Hashable]

    @cached_property
    def owners(self) -> Array:
        """The part that each column of the matrix belongs to."""
        if self.layout is None:
            return np.arange(len(self.names))
        owners = np.arange(self.layout.width)
        for column, start in zip(self.layout.columns, self.layout.starts, strict=False):
            if column.categories is not None:
                owners[start : start + column.width] = start
        for position, marker in self.layout.markers.items():
            owners[marker] = self.layout.starts[position]
        return owners

    def features(self, part: int) -> Array:
        """The part's columns in the matrix. A marker of missing cells comes last."""
        return np.flatnonzero(self.owners == part)

    def position(self, part: int) -> int:
        """The position of the part's raw column."""
        return part if self.layout is None else int(np.searchsorted(self.layout.starts, part, "right")) - 1

    def column(self, part: int) -> Column:
        """The part's raw column."""
        return (
            Column(self.names[part], 0.0) if self.layout is None else self.layout.columns[self.position(part)]
        )

    def name(self, part: int) -> Name:
        column = self.column(part)
        if self.layout is None or column.words is None:
            return Name(column.name)
        return Name(column.name, column.words.vocabulary[part - self.layout.starts[self.position(part)]])

    def values(self, part: int, X: Matrix) -> Array:
        """What the part holds in each row, in the user's own terms. A missing cell is NaN or None."""
        column, cells = self.column(part), dense(X[:, self.features(part)])
        if column.categories is not None:
            return np.array(column.categories, dtype=object)[cells[:, : column.width].argmax(axis=1)]
        values: Any = cells[:, 0]
        if column.levels is not None:
            values = np.array(column.levels, dtype=object)[(values > 0.5) * 1]
        return np.where(cells[:, 1:].any(axis=1), np.nan, values)

    def effects(self, scores: Scores, X: Matrix, labels: Array, edits: Matrix) -> sparse.csr_array:
        """(rows, parts): what each part's share of ``edits``, made alone, adds to the row's margin."""
        cells = sparse.coo_array(edits)
        width = X.shape[1]
        pairs, piece = np.unique(
            cells.row.astype(np.int64) * width + self.owners[cells.col], return_inverse=True
        )
        rows, parts = np.divmod(pairs, width)
        pieces = sparse.csr_array((cells.data, (piece, cells.col)), (len(pairs), width))
        before, gains = least_margins(scores(X), labels), np.empty(len(pairs))
        for some in chunks(len(pairs), row_cells(X), SCORED_CELLS):
            edited = added(X[rows[some]], pieces[some])
            gains[some] = least_margins(scores(edited), labels[rows[some]]) - before[rows[some]]
        return sparse.csr_array((gains, (rows, parts)), X.shape)


def added(X: Matrix, edits: Matrix) -> Matrix:
    """``X + edits`` in the form of ``X``, with the 32-bit indices that scikit-learn's trees ask for."""
    if not is_sparse(X):
        return X + dense(edits)
    total = sparse.csr_array(X + sparse.csr_array(edits))
    return sparse.csr_array(
        (total.data, total.indices.astype(np.int32), total.indptr.astype(np.int32)), X.shape
    )


def difference(after: Matrix, before: Matrix) -> sparse.csr_array:
    """``after − before`` as a sparse matrix. A cell that either leaves missing does not count."""
    edits = sparse.csr_array(after - before)
    edits.data[np.isnan(edits.data)] = 0
    edits.eliminate_zeros()
    return edits
