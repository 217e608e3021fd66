"""Finding the table among a file's rows: titles, empty rows, the header or its absence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, listing
from rhobust._utils.spellings import MISSING_NUMBER, plain
from rhobust.io.cells import Cells
from rhobust.io.values import Spelling, spells_number

#: The header is among this many first rows. It is compared with this many rows below it, in this many columns.
_TITLE_ROWS, _HEADER_ROWS, _HEADER_CELLS = 30, 50, 200


@dataclass(frozen=True)
class Grid:
    """Named columns of text cells, or of numbers where the file types them. A large file's text may be coded.

    Attributes:
        headed: whether the names come from the file.
        typed: for a column of text, the values of those of its cells that the file types as numbers, else NaN.
        categories: the columns that the file declares to be categories.
        indexes: the columns that only number the rows.
        dates: the columns that hold dates, as far as that is known yet.
        mark: the decimal mark, if each column of numbers was text that showed it.
    """

    columns: dict[str, pa.Array]
    lines: Array
    headed: bool
    notes: list[str]
    separator: str = ""
    typed: dict[str, Array | None] = field(default_factory=dict)
    categories: set[str] = field(default_factory=set)
    indexes: set[str] = field(default_factory=set)
    dates: set[str] = field(default_factory=set)
    mark: str = ""

    def renamed(self, names: Sequence[str]) -> "Grid":
        new = dict(zip(self.columns, names, strict=True))
        columns, typed = (
            {new[name]: cells for name, cells in part.items()} for part in (self.columns, self.typed)
        )
        dates = {new[name] for name in self.dates}
        return Grid(
            columns, self.lines, self.headed, self.notes, self.separator, typed, dates=dates, mark=self.mark
        )


class Wanted(NamedTuple):
    """What helps to find the header: the target, the ``names`` that a model knows, and whether there is one."""

    target: str | None
    names: Sequence[str]
    header: bool | None


@dataclass(frozen=True)
class Outline:
    """Where the table is among a file's rows. ``names`` is None if it has no header."""

    names: list[str] | None
    body: Array
    width: int
    separator: str
    notes: list[str]

    def grid_of(self, cells: Cells) -> Grid:
        columns = [cells.column(place, self.body) for place in range(self.width)]
        typed = [cells.numbers_in(place, self.body) for place in range(self.width)]
        return self.grid(columns, cells.lines[self.body], typed)

    def grid(self, columns: list[pa.Array], lines: Array, typed: Sequence[Array | None] = ()) -> Grid:
        names = [*(self.names or ()), *[""] * self.width][: self.width]
        has_margins = self.names is not None or not self.separator
        grid = named_grid(names, columns, lines, self.names is not None, typed, has_margins)
        return replace(grid, notes=[*self.notes, *grid.notes], separator=self.separator)


def named_grid(
    names: Sequence[str],
    columns: Sequence[pa.Array],
    lines: Array,
    headed: bool,
    typed: Sequence[Array | None] = (),
    has_margins: bool = False,
) -> Grid:
    """A column without a name is given one or, if it is an empty margin, left out. So is an exact repeat."""
    grid = Grid({}, lines, headed, [])
    for place, (given, column) in enumerate(zip(names, columns, strict=True)):
        name = " ".join(given.split())
        if not name and has_margins and not any(column.unique().to_pylist()):
            continue
        if name in grid.columns and column.equals(grid.columns[name]):
            grid.notes.append(f"Column {name!r} stands twice with the same cells, and is read once.")
            continue
        if name in grid.columns:
            name = next(
                other for number in count(1) if (other := f"{name}.{number}") not in {*names, *grid.columns}
            )
            grid.notes.append(f"A second column is also called {given!r}, and is read as {name!r}.")
        if not name and headed and not grid.columns and len(column.unique()) == len(column):
            grid.indexes.add("column_1")  # as pandas and R write their row names
        name = name or f"column_{len(grid.columns) + 1}"
        grid.columns[name], grid.typed[name] = column, typed[place] if typed else None
    return grid


def position(target: str, width: int) -> int | None:
    """The column that "3", "-1", "first" or "last" stands for. Positions count from 1."""
    word = {"first": "1", "last": "-1"}.get(target, target)
    if not re.fullmatch(r"-?\d+", word):
        return None
    if not 1 <= abs(int(word)) <= width:
        raise InputError(f"There is no column {target}. Positions run from 1 to {width}, and -1 is the last.")
    return int(word) - (int(word) > 0) + width * (int(word) < 0)


def find_outline(cells: Cells, wanted: Wanted) -> Outline:
    """The table in ``cells``. A row that holds the target's name, or names that a model knows, is the header."""
    filled, extent = cells.filled()
    if not filled.any():
        raise InputError("It is empty.")
    rows, headed = _table_rows(cells, filled, extent, *wanted)
    if headed and _is_second_header(cells, rows):
        is_named = {plain(name) for name in (*wanted.names, wanted.target or "")} & set(
            map(plain, cells.row(rows[0]))
        )
        rows = np.delete(rows, 1 if is_named - {""} or filled[rows[0]] >= filled[rows[1]] else 0)
    _check_lengths(cells, rows, extent, headed)
    if len(rows) == headed:
        raise InputError("It has a header but no rows.")
    passed = cells.lines[np.setdiff1d(np.flatnonzero(filled), rows, assume_unique=True)]
    notes = (
        [f"Passed over as a title, second header, remark or total: line {listing(passed)}."]
        if len(passed)
        else []
    )
    return Outline(
        cells.row(rows[0]) if headed else None, rows[headed:], int(extent[rows].max()), cells.separator, notes
    )


def _is_second_header(cells: Cells, rows: Array) -> bool:
    """Whether the row under the header has a word above every column of numbers, of which there are several."""
    if len(rows) < 3:
        return False
    words, numbers = _above_numbers(cells, rows[1:], stop_at_number=True)
    return words > 1 and not numbers


def _above_numbers(cells: Cells, rows: Array, stop_at_number: bool = False) -> tuple[int, int]:
    """How many of the columns of numbers have a word in the first of the rows, and how many a number."""
    top, words, numbers = cells.row(rows[0])[:_HEADER_CELLS], 0, 0
    is_number = Spelling("", pa.array(top, pa.string())).is_number
    if stop_at_number and is_number.any():
        return 0, 1
    for at, cell in enumerate(top):
        below = Spelling("", cells.column(at, rows[1:_HEADER_ROWS])).is_number
        if cell.lower() not in MISSING_NUMBER and 2 * below.sum() > len(below):
            words, numbers = words + (not is_number[at]), numbers + bool(is_number[at])
    return words, numbers


def _table_rows(
    cells: Cells, filled: Array, extent: Array, target: str | None, known: Sequence[str], header: bool | None
) -> tuple[Array, bool]:
    """The rows between any titles and any closing remarks, and whether the first of them is a header."""
    rows = np.flatnonzero(filled)
    usual = np.quantile(filled[rows], 0.5, method="higher")
    wanted = {plain(name) for name in [*known, *([target] if target and not spells_number(target) else [])]}
    full = [row for row in rows[:_TITLE_ROWS] if filled[row] > min(usual / 2, usual - 1)] or [rows[0]]
    named = [row for row in full if header is not False and wanted & set(map(plain, cells.row(row)))]
    first = (named or full)[0]
    above, rows = rows[rows < first], rows[rows >= first]
    while usual > 2 and len(rows) > 1 and _is_remark(cells, rows[-1], filled):
        rows = rows[:-1]
    if named or header or (header is None and _has_header(cells, rows, target, int(extent[rows].max()))):
        below = "".join(cells.row(rows[1])) if len(rows) > 1 else "?"
        ruled = not below.strip("-–—=_")  # a rule, or a row of units where no column has one
        return np.delete(rows, 1) if ruled else rows, True
    # Rows above that are as long as the first have many gaps, unless they are titles.
    as_long = above[cells.lengths[above] == cells.lengths[first]]
    return np.append([row for row in as_long if not _is_remark(cells, row, filled)], rows).astype(int), False


def _check_lengths(cells: Cells, rows: Array, extent: Array, headed: bool) -> None:
    """Refuse a row that is cut short, or that has something beyond the last column."""
    least = int(extent[rows[0]] if headed else np.quantile(extent[rows], 0.9, method="lower"))
    most = max(least, cells.lengths[rows[0]] if headed else np.median(cells.lengths[rows]))
    if len(uneven := rows[(cells.lengths[rows] < least) | (extent[rows] > most)]):
        row = uneven[0]
        raise InputError(
            f"Line {cells.lines[row]} has {cells.lengths[row]} cells, but the table has {least} columns. "
            "Mend the line or, if the separator was mistaken, give --separator."
        )


def _is_remark(cells: Cells, row: int, filled: Array) -> bool:
    first = cells.row(row)[0]
    if re.fullmatch(r"(grand )?totals?:?|sum:?", plain(first)):
        return pc.sum(pc.equal(cells.flat, first)).as_py() == 1
    return filled[row] == 1 and (cells.lengths[row] == 1 or " " in first) and not spells_number(first)


def _has_header(cells: Cells, rows: Array, target: str | None, width: int) -> bool:
    """Whether the first row is unlike the others: words above numbers, or a label that no other row has."""
    top, (words, numbers) = cells.row(rows[0]), _above_numbers(cells, rows)
    place = None if target is None else position(target, width)
    if place is None or place >= len(top):
        return words > numbers or (not numbers and target is not None)
    if top[place] in cells.column(place, rows[1:]).unique().to_pylist():
        return words > numbers + 1
    if numbers > words and spells_number(top[place]):
        raise InputError(
            f"Line {cells.lines[rows[0]]} may be a header or a row: no other row has its label {top[place]!r}. "
            "Say which with --header or --no-header."
        )
    return True
