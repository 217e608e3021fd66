"""Finding the table among a file's rows: titles, empty rows, the header or its absence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, listing
from rhobust._utils.spellings import MISSING, plain
from rhobust.io.cells import Cells
from rhobust.io.values import Spelling, spells_number

_TITLE_ROWS = 30


@dataclass(frozen=True)
class Grid:
    """Named columns of text cells. ``headed`` says whether the names come from the file."""

    columns: dict[str, pa.Array]
    lines: Array
    headed: bool
    notes: list[str]


def position(target: str, width: int) -> int | None:
    """The column that "3", "-1", "first" or "last" stands for. Positions count from 1."""
    word = {"first": "1", "last": "-1"}.get(target, target)
    if not re.fullmatch(r"-?\d+", word):
        return None
    if not 1 <= abs(int(word)) <= width:
        raise InputError(f"There is no column {target}. Positions run from 1 to {width}, and -1 is the last.")
    return int(word) - (int(word) > 0) + width * (int(word) < 0)


def find_grid(cells: Cells, target: str | None, known: Sequence[str], header: bool | None) -> Grid:
    """The table in ``cells``. A row that holds the target's name, or ``known`` names, is the header."""
    filled, extent = cells.filled()
    if not filled.any():
        raise InputError("It is empty.")
    rows, headed = _table_rows(cells, filled, extent, target, known, header)
    _check_lengths(cells, rows, extent, headed)
    body = rows[headed:]
    if not len(body):
        raise InputError("It has a header but no rows.")
    names = cells.row(rows[0]) if headed else []
    columns: dict[str, pa.Array] = {}
    for place in range(extent[rows].max()):
        name, column = " ".join(names[place].split()) if place < len(names) else "", cells.column(place, body)
        if name in columns:
            raise InputError(f"Columns share a name: {name!r}. Rename them.")
        if (
            name or (cells.separator and not headed) or any(column.unique().to_pylist())
        ):  # else it is a margin
            columns[name or f"column_{len(columns) + 1}"] = column
    passed = cells.lines[np.setdiff1d(np.flatnonzero(filled), rows, assume_unique=True)]
    notes = [f"Passed over as a title, remark or total: line {listing(passed)}."] if len(passed) else []
    return Grid(columns, cells.lines[body], headed, notes)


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
    for row in rows[(cells.lengths[rows] < least) | (extent[rows] > most)]:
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
    top, words, numbers = cells.row(rows[0]), 0, 0
    for at, cell in enumerate(top[:200]):
        below = Spelling("", cells.column(at, rows[1:50])).is_number
        if cell.lower() not in MISSING and 2 * below.sum() > len(below):
            words, numbers = words + (not spells_number(cell)), numbers + spells_number(cell)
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
