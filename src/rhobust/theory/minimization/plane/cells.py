"""Cells of parameters, as the two searches in the plane split them."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Self, TypeVar

import numpy as np

from rhobust._utils.arrays import Array, chunks
from rhobust.theory.minimization.plane.bounds import Plane

#: The work of one search, in cells times pieces. It is a few seconds' worth, and most searches end far sooner.
MOST_WORK = 6_000_000
#: A cell costs as much as this many pieces more than it has.
CELL_OVERHEAD = 40
#: However many pieces there are, a search may bound this many cells.
FEWEST_CELLS = 600
#: One round splits at most this share of the cells that the search may bound, the most promising first.
ROUND_SHARE = 1 / 100
#: Enough rounds to halve each of the three coordinates down to ``FINEST``.
MOST_ROUNDS = 160
#: Below this many cells times pieces a round's cost is all overhead, so cells are quartered and not halved.
SMALL_ROUND = 1000
#: No range is split below this share of its coordinate's whole range.
FINEST = 1e-14
#: Cells are bounded in chunks of about this many cells times pieces, which stay in the processor's cache.
CHUNK = 1 << 14


@dataclass(frozen=True)
class Table:
    """Cells, with a column for each thing known of them."""

    cells: Array

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def without(self, rows: Array) -> Self:
        return self[np.delete(np.arange(len(self)), rows)]

    def __len__(self) -> int:
        return len(self.cells)

    @classmethod
    def joined(cls, tables: list[Self]) -> Self:
        return cls(
            *(np.concatenate([getattr(table, field.name) for table in tables]) for field in fields(cls))
        )


Bounded = TypeVar("Bounded", bound=Table)


def centres(cells: Array) -> Array:
    return cells.mean(axis=2, keepdims=True).repeat(2, axis=2)


def relative_widths(plane: Plane, cells: Array) -> Array:
    """Each side of each cell as a share of its coordinate's range; 0 where it cannot be split."""
    shares = np.ptp(cells, axis=2) / np.maximum(np.ptp(plane.limits, axis=1), 1e-300)
    return np.where(shares > FINEST, shares, 0)


def split(cells: Array, worth: Array, parts: int) -> Array:
    """Each cell cut into equal parts along the coordinate of most worth."""
    rows, axis = np.arange(len(cells)), worth.argmax(axis=1)
    cuts = np.linspace(cells[rows, axis, 0], cells[rows, axis, 1], parts + 1)
    children = np.tile(cells, (parts, 1, 1, 1))
    children[:, rows, axis, 0], children[:, rows, axis, 1] = cuts[:-1], cuts[1:]
    return children.reshape(-1, *cells.shape[1:])


class Budget:
    """A fixed, repeatable amount of work."""

    def __init__(self, plane: Plane) -> None:
        self.points = len(plane.pieces.y)
        self.cells = max(FEWEST_CELLS, MOST_WORK // (self.points + CELL_OVERHEAD))
        self.per_round, self.rounds = max(16, int(self.cells * ROUND_SHARE)), MOST_ROUNDS

    @property
    def spent(self) -> bool:
        return self.cells <= 0 or self.rounds <= 0

    def chosen(self, wanted: Array, promise: Array) -> tuple[Array, int]:
        """The rows to split now, those of least ``promise`` first, and into how many parts; none if all is spent."""
        rows = np.flatnonzero(wanted & (not self.spent))
        rows = rows[np.argsort(promise[rows], kind="stable")[: self.per_round]]
        parts = 4 if len(rows) * self.points < SMALL_ROUND else 2
        self.cells, self.rounds = self.cells - parts * len(rows), self.rounds - 1
        return rows, parts

    def in_chunks(self, bound: Callable[[Array], Bounded], cells: Array) -> list[Bounded]:
        return [bound(cells[rows]) for rows in chunks(len(cells), self.points, CHUNK)]
