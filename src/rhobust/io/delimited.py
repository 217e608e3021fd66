"""CSV, TSV and the like.

Python's reader takes any file, row by row. A large file whose first and last lines show a regular table goes
through Arrow's reader, which is some twenty times as fast.
"""

import csv
import io
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust._utils.spellings import MISSING
from rhobust._utils.threads import in_threads
from rhobust.io.cells import Cells
from rhobust.io.header import Grid, Outline, Wanted, find_outline
from rhobust.io.values import Spelling

_SEPARATORS = (",", ";", "\t", "|", " ")
#: The separator is worked out from this many lines, within this many bytes.
_SNIFFED_LINES, _SNIFFED_BYTES = 30, 100_000
#: From this size on, a file is outlined from this many bytes at its start and the whole lines in a few at its end.
LARGE_BYTES, _HEAD_BYTES, _TAIL_BYTES = 1 << 19, 1 << 16, 1 << 13
#: What one thread parses at a time. Parts of a quarter or four times this size took longer.
_PART_BYTES = 1 << 22
_NULLS = sorted({form for word in MISSING for form in (word, word.upper(), word.title())} | {"NaN"})


def read_delimited(
    text: bytes,
    separator: str | None,
    wanted: Wanted,
    verbatim: Callable[[list[str]], Collection[str]] | None,
) -> Grid:
    """The table in UTF-8 text.

    ``verbatim`` picks, among the names, the columns whose spelling matters. None means all of them.
    """
    separator = _separator(text, separator, wanted.names)
    if len(text) >= LARGE_BYTES:
        with suppress(InputError):  # the whole file will show what is wrong, and on which line
            if grid := _Large(text, separator, wanted).grid(verbatim):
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
    wanted: Wanted

    def grid(self, verbatim: Callable[[list[str]], Collection[str]] | None) -> Grid | None:
        text, end = self.text, len(self.text)
        while end and text[end - 1] in b"\r\n":
            end -= 1
        head = text[: text.find(b"\n", _HEAD_BYTES) + 1]
        tail_start = text.rfind(b"\n", len(head), end - _TAIL_BYTES) + 1
        if self.separator == " " or not head or not tail_start:
            return None
        sample = head + text[tail_start:end]
        if _has_bare_returns(sample):
            return None
        cells = Cells.of(_records(sample, self.separator), self.separator)
        outline = find_outline(cells, self.wanted)
        first = int(cells.lines[outline.body[0]])
        if len(outline.body) != sample.count(b"\n") + 2 - first:
            return None
        width = int(cells.lengths[outline.body[0]])
        numeric = self._numeric(cells, outline, width, verbatim)
        body = slice(len(head) - len(head.split(b"\n", first - 1)[-1]), end)
        columns = self._columns(body, width, numeric) or (numeric and self._columns(body, width, set()))
        if not columns:
            return None
        blanks = list(map(_is_blank, columns))
        has_empty_row = pc.any(reduce(pc.and_, blanks)).as_py()
        if has_empty_row or not all(pc.all(beyond).as_py() for beyond in blanks[outline.width :]):
            return None
        return outline.grid(columns[: outline.width], np.arange(first, first + len(columns[0])))

    def _numeric(
        self,
        cells: Cells,
        outline: Outline,
        width: int,
        verbatim: Callable[[list[str]], Collection[str]] | None,
    ) -> set[int]:
        """The columns that Arrow may read as numbers: all or none, since one column can show another's decimal mark."""
        if verbatim is None or self.separator == ";":
            return set()
        columns = [cells.column(place, outline.body) for place in range(outline.width)]
        grid = outline.grid(columns, cells.lines[outline.body])
        if len(grid.columns) != width:  # the names may yet shift
            return set()
        spellings = [Spelling(name, column) for name, column in grid.columns.items()]
        if any(spelling.plain is None and spelling.is_number.any() for spelling in spellings):
            return set()
        kept = verbatim(list(grid.columns))
        return {
            at
            for at, spelling in enumerate(spellings)
            if spelling.plain is not None and spelling.name not in kept
        }

    def _columns(self, body: slice, width: int, numeric: set[int]) -> list[pa.Array] | None:
        """The lines of ``body`` a part at a time, so that Arrow's copy of them is small and its memory is reused."""
        parts = list(_whole_lines(self.text, body))
        starts = list(accumulate(in_threads(self._line_count, parts), initial=0))
        numbers = {place: np.empty(starts[-1]) for place in numeric}
        texts = {place: [None] * len(parts) for place in range(width) if place not in numeric}

        def read(index: int) -> bool:
            part, start, stop = parts[index], starts[index], starts[index + 1]
            table = self._table(part, width, numeric)
            if table is None or len(table) != stop - start:  # a cell of several lines, or a bare return
                return False
            for place, column in numbers.items():
                blocks = [block.to_numpy(zero_copy_only=False) for block in table.column(place).chunks]
                np.concatenate(blocks, out=column[start:stop])
            has_quotes = self.text.find(b'"', part.start, part.stop) >= 0
            if has_quotes and _has_bare_returns(self.text[part]):  # the two could cancel in that count
                return False
            for place, pieces in texts.items():
                cells = table.column(place).combine_chunks()
                if has_quotes and pc.any(pc.starts_with(cells, " ")).as_py():
                    return False  # Arrow does not see a quote behind a space
                pieces[index] = pc.utf8_trim_whitespace(cells)
            return True

        if not all(in_threads(read, range(len(parts)))):
            return None
        return [
            _with_nulls(numbers[place]) if place in numeric else pa.concat_arrays(texts.pop(place))
            for place in range(width)
        ]

    def _line_count(self, part: slice) -> int:
        """The last line may lack its line end."""
        return int(np.count_nonzero(np.frombuffer(self.text, np.uint8)[part][:-1] == ord("\n"))) + 1

    def _table(self, part: slice, width: int, numeric: set[int]) -> pa.Table | None:
        kinds = {
            str(place): pa.float64() if place in numeric else pa.large_string() for place in range(width)
        }
        try:
            return pyarrow.csv.read_csv(
                pa.py_buffer(self.text)[part],
                pyarrow.csv.ReadOptions(column_names=list(kinds), use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=kinds, null_values=_NULLS, check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None


def _whole_lines(text: bytes, body: slice) -> Iterator[slice]:
    """Parts of about ``_PART_BYTES`` that end where a line does."""
    start = body.start
    while start < body.stop:
        stop = text.find(b"\n", start + _PART_BYTES, body.stop) + 1 or body.stop
        yield slice(start, stop)
        start = stop


def _has_bare_returns(text: bytes) -> bool:
    return b"\r" in text and text.count(b"\r") != text.count(b"\r\n")


def _with_nulls(numbers: Array) -> pa.Array:
    """Arrow takes ten times as long as NumPy to find that a column has no NaN."""
    return pa.array(numbers, from_pandas=bool(np.isnan(numbers).any()))


def _is_blank(column: pa.Array) -> pa.Array:
    return column.is_null() if pa.types.is_floating(column.type) else pc.equal(column, "")
