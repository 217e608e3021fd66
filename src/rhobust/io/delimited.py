"""CSV, TSV and the like.

Python's reader takes any file, row by row. A large file whose first and last lines show a regular table goes
through Arrow's reader, which is some twenty times as fast.
"""

import csv
import io
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhobust._utils.errors import InputError
from rhobust.io.cells import Cells
from rhobust.io.header import Grid, Wanted, find_outline
from rhobust.io.plain_rows import CODED, NUMBER, TEXT, PlainRows, has_bare_returns, is_blank
from rhobust.io.values import Spelling

#: Picks, among the names, the columns whose spelling matters.
Verbatim: TypeAlias = Callable[[list[str]], Collection[str]]

_SEPARATORS = (",", ";", "\t", "|", " ")
#: The separator is worked out from this many lines, within this many bytes.
_SNIFFED_LINES, _SNIFFED_BYTES = 30, 100_000
#: From this size on, a file is outlined from this many bytes at its start and the whole lines in a few at its end.
LARGE_BYTES, _HEAD_BYTES, _TAIL_BYTES = 1 << 19, 1 << 16, 1 << 13
#: A column of text is coded if its cells in those lines stand this many times each, on average.
_REPEATS = 2


def read_delimited(
    text: bytes,
    separator: str | None,
    decimal: str | None,
    wanted: Wanted,
    verbatim: Verbatim,
) -> Grid:
    """The table in UTF-8 text."""
    separator = _separator(text, separator, wanted.names)
    if len(text) >= LARGE_BYTES:
        with suppress(InputError):  # the whole file will show what is wrong, and on which line
            if grid := _Large(text, separator, decimal, wanted, verbatim).grid():
                return grid
    cells = Cells.of(_records(text, separator), separator)
    return find_outline(cells, wanted).grid_of(cells)


def _separator(text: bytes, given: str | None, names: Collection[str]) -> str:
    if given is not None:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(given, given)
        if len(separator) != 1:
            raise InputError(f"The separator must be one character, 'tab' or 'space', not {given!r}.")
        return separator
    whole_lines = text.rfind(b"\n", 0, _SNIFFED_BYTES) + 1 if len(text) > _SNIFFED_BYTES else 0
    start = io.StringIO(text[: whole_lines or _SNIFFED_BYTES].decode(errors="ignore"), newline="")
    lines = [line.strip(" \r\n") for line in islice(start, _SNIFFED_LINES)]
    for separator in _SEPARATORS if lines else ():
        if len(set(names) & set(lines[0].split(separator))) > 1:  # a header that a model knows
            return separator
    from clevercsv import Detector

    dialect = Detector().detect(
        "\n".join(filter(None, lines)).replace("\0", ""), delimiters=list(_SEPARATORS)
    )
    return (dialect and dialect.delimiter) or ","


def _records(text: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's last line and its cells."""
    pending: list[str] = []

    def lines() -> Iterator[str]:
        for line in io.TextIOWrapper(io.BytesIO(text), "utf-8", newline=""):
            pending.append(line)
            yield line

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    limit = csv.field_size_limit(min(len(text) + 1, 2**31 - 1))
    try:
        for record in reader:
            if len(pending) > 1:
                _check_quotes(pending, separator, reader.line_num)
            pending.clear()
            yield reader.line_num, record
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} cannot be split into cells: {error}.") from None
    finally:
        csv.field_size_limit(limit)


def _check_quotes(lines: list[str], separator: str, last: int) -> None:
    """Refuse a record of several lines that a stray quote made, since it would swallow rows."""
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
        tabs = {line.count("\t") for line in lines}
        # Each line is then a whole row by itself.
        is_stray = separator == "\t" and len(tabs) == 1 and 0 not in tabs
    except csv.Error:
        is_stray = True
    if is_stray:
        raise InputError(
            f"Line {last - len(lines) + 1} opens a quote that runs on to line {last}. Close it or remove it."
        )


@dataclass(frozen=True)
class _Large:
    """A large file. Each step gives None where the file turns out not to be one plain row a line."""

    text: bytes
    separator: str
    decimal: str | None
    wanted: Wanted
    verbatim: Verbatim

    def grid(self) -> Grid | None:
        text, end = self.text, len(self.text)
        while end and text[end - 1] in b"\r\n":
            end -= 1
        head = text[: text.find(b"\n", _HEAD_BYTES) + 1]
        tail_start = text.rfind(b"\n", len(head), end - _TAIL_BYTES) + 1
        if self.separator == " " or not head or not tail_start:
            return None
        sample = head + text[tail_start:end]
        if has_bare_returns(sample):
            return None
        cells = Cells.of(_records(sample, self.separator), self.separator)
        outline = find_outline(cells, self.wanted)
        first = int(cells.lines[outline.body[0]])
        if len(outline.body) != sample.count(b"\n") + 2 - first:
            return None
        width = int(cells.lengths[outline.body[0]])
        if width < outline.width:
            return None
        samples = [cells.column(place, outline.body) for place in range(width)]
        body = slice(len(head) - len(head.split(b"\n", first - 1)[-1]), end)
        columns, mark = self._columns(body, samples, outline.grid(samples[: outline.width], outline.body))
        if columns is None or _has_empty_row(columns):
            return None
        if not all(pc.all(is_blank(beyond)).as_py() for beyond in columns[outline.width :]):
            return None
        lines = np.arange(first, first + len(columns[0]))
        return replace(outline.grid(columns[: outline.width], lines), mark=mark)

    def _columns(
        self, body: slice, samples: list[pa.Array], named: Grid
    ) -> tuple[list[pa.Array] | None, str]:
        """The columns, and the ``Grid``'s mark. If some number is not as its sample was, all are read as text."""
        as_text = [CODED if _REPEATS * len(sample.unique()) <= len(sample) else TEXT for sample in samples]
        names_may_shift = len(named.columns) != len(samples)
        numeric, mark = (set(), "") if names_may_shift else self._numeric(named)
        rows = partial(PlainRows, self.text, body, self.separator, self.decimal or mark or ".")
        kinds = [NUMBER if place in numeric else kind for place, kind in enumerate(as_text)]
        if numeric and (columns := rows(kinds).columns()):
            return columns, mark
        return rows(as_text).columns(), ""

    def _numeric(self, sample: Grid) -> tuple[set[int], str]:
        """The columns that Arrow may read as numbers and, if that is why it may, the mark that each shows.

        One column can show another's decimal mark. So where the mark is in doubt, a column must show its own.
        """
        spellings = [Spelling(name, column) for name, column in sample.columns.items()]
        kept = self.verbatim(list(sample.columns))
        free = {at: spelling for at, spelling in enumerate(spellings) if spelling.name not in kept}
        decorated = any(spelling.plain is None and spelling.is_number.any() for spelling in spellings)
        if self.decimal or not (decorated or self.separator == ";"):
            return {at for at, spelling in free.items() if spelling.is_plain_with(self.decimal or ".")}, ""
        showing = {
            mark: {
                at
                for at, spelling in free.items()
                if spelling.marks == {mark} and spelling.is_plain_with(mark)
            }
            for mark in ".,"
        }
        mark = max(showing, key=lambda mark: len(showing[mark]))
        return showing[mark], mark


def _has_empty_row(columns: list[pa.Array]) -> bool:
    """The first column nearly always settles it."""
    empty_so_far = accumulate(map(is_blank, columns), pc.and_)
    return all(pc.any(empty).as_py() for empty in empty_so_far)
