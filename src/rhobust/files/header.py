"""Finding the table among a file's rows: titles, empty rows, the header or its absence."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhobust.arrays import Array
from rhobust.errors import InputError, listing
from rhobust.files.cells import Cells
from rhobust.files.values import MISSING, Spelling, plain, spells_number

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
    rows = np.flatnonzero(filled)
    if not len(rows):
        raise InputError("It is empty.")
    usual = np.quantile(filled[rows], 0.5, method="higher")
    wanted = {plain(name) for name in [*known, *([target] if target and not spells_number(target) else [])]}
    full = [row for row in rows[:_TITLE_ROWS] if filled[row] > min(usual / 2, usual - 1)] or [rows[0]]
    named = [row for row in full if wanted & set(map(plain, cells.row(row)))] if header is not False else []
    first = (named or full)[0]
    notes, skipped, rows = [], rows[rows < first].tolist(), rows[rows >= first]
    while usual > 2 and len(rows) > 1 and _is_remark(cells, rows[-1], filled):
        skipped, rows = [*skipped, rows[-1]], rows[:-1]
    headed = (
        bool(named)
        or header
        or (header is None and _has_header(cells, rows, target, int(extent[rows].max())))
    )
    if not headed:  # sparse first rows are data, unless they are a title
        data = [
            row
            for row in skipped
            if row < first
            and not _is_remark(cells, row, filled)
            and cells.lengths[row] == cells.lengths[first]
        ]
        skipped, rows = [row for row in skipped if row not in data], np.concatenate([data, rows]).astype(int)
    if skipped:
        notes.append(
            f"Passed over as a title, remark or total: line {listing(np.sort(cells.lines[skipped]))}."
        )

    width = int(extent[rows].max())
    expected = int(extent[first] if headed else np.quantile(extent[rows], 0.9, method="lower"))
    usual_length = int(np.median(cells.lengths[rows]))
    for row in rows[
        (cells.lengths[rows] < expected)
        | (extent[rows] > max(cells.lengths[first] if headed else usual_length, expected))
    ]:
        raise InputError(
            f"Line {cells.lines[row]} has {cells.lengths[row]} cells, but the table has {expected} columns. "
            "Mend the line or, if the separator was mistaken, give --separator."
        )
    names = cells.row(first) + [""] * width if headed else [""] * width
    body = rows[1:] if headed else rows
    if not len(body):
        raise InputError("It has a header but no rows.")
    found = [(" ".join(name.split()), cells.column(place, body)) for place, name in enumerate(names[:width])]
    found = [
        (name, column)
        for name, column in found
        if name or (not headed and cells.separator) or any(column.unique().to_pylist())
    ]
    titles = [name or f"column_{place}" for place, (name, _) in enumerate(found, start=1)]
    if twice := sorted(
        {name for name in titles if titles.count(name) > 1} if len(set(titles)) < len(titles) else ()
    ):
        raise InputError(f"Columns share a name: {listing(twice)}. Rename them.")
    columns = {title: column for title, (_, column) in zip(titles, found, strict=True)}
    return Grid(columns, cells.lines[body], bool(headed), notes)


def _is_remark(cells: Cells, row: int, filled: Array) -> bool:
    first = cells.row(row)[0]
    if re.fullmatch(r"(grand )?totals?:?|sum:?", plain(first)):
        return pc.sum(pc.equal(cells.flat, first)).as_py() == 1
    return filled[row] == 1 and (cells.lengths[row] == 1 or " " in first) and not spells_number(first)


def _has_header(cells: Cells, rows: Array, target: str | None, width: int) -> bool:
    """Whether the first row is unlike the others: words above numbers, or a label that no other row has."""
    top, words, numbers = cells.row(rows[0]), 0, 0
    for place, cell in enumerate(top[:200]):
        if cell.lower() not in MISSING and Spelling(
            "", cells.column(place, rows[1:50])
        ).is_number.sum() * 2 >= min(len(rows), 50):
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
