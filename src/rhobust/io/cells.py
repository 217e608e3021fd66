"""A file as rows of text cells, before anything is known of what they mean."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, choices

#: A table of numbers holds too few words to tell one legacy encoding from another, so only the commonest is tried.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


@dataclass(frozen=True)
class Cells:
    """All cells in one array, trimmed. Row r is ``lengths[r]`` cells from ``starts[r]``, on line ``lines[r]``."""

    flat: pa.Array
    starts: Array
    lengths: Array
    lines: Array
    separator: str = ""

    @classmethod
    def of(cls, rows: Iterable[tuple[int, list[str]]], separator: str = "") -> "Cells":
        """From (line, cells) pairs, a batch at a time so that few Python strings live at once."""
        batches, lines, lengths = [pa.array([], pa.large_string())], [], []
        rows = iter(rows)
        while batch := list(islice(rows, 512)):
            lines += [line for line, _ in batch]
            lengths += [len(row) for _, row in batch]
            cells = pa.array(list(chain.from_iterable(row for _, row in batch)), pa.large_string())
            batches.append(pc.utf8_trim_whitespace(cells))
        sizes = np.array(lengths, dtype=int)
        flat = pa.concat_arrays(batches)
        return cls(flat, sizes.cumsum() - sizes, sizes, np.array(lines, dtype=int), separator)

    def row(self, row: int) -> list[str]:
        return self.flat.slice(self.starts[row], self.lengths[row]).to_pylist()

    def column(self, position: int, rows: Array) -> pa.Array:
        """The cells at a position in some rows; empty where a row is shorter."""
        return self.flat.take(
            pa.array(self.starts[rows] + position, mask=self.lengths[rows] <= position)
        ).fill_null("")

    def filled(self) -> tuple[Array, Array]:
        """For each row, how many cells are not empty, and how many it has up to the last such cell."""
        places = np.flatnonzero(pc.not_equal(self.flat, "").to_numpy(zero_copy_only=False))
        first = np.searchsorted(places, self.starts)
        last = np.searchsorted(places, self.starts + self.lengths)
        return last - first, np.where(last > first, np.append(places, 0)[last - 1] + 1 - self.starts, 0)


def decoded(path: Path, encoding: str | None) -> tuple[str, list[str]]:
    """The text of a file, and a note if its encoding is a guess."""
    import chardet

    content = path.read_bytes()
    found = (
        encoding
        or chardet.detect(
            content,
            max_bytes=len(content) + 1,
            include_encodings=_ENCODINGS,
            no_match_encoding=None,
            compat_names=False,
        )["encoding"]
    )
    if found is None:
        raise InputError(
            "It is not text in Unicode or Windows-1252. If it is text, name its encoding with --encoding."
        )
    try:
        text = content.decode(found).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"It cannot be read as {found}: {error}.") from None
    guess = "Read as Windows-1252. If names or labels look wrong, give --encoding, such as cp1251 or gbk."
    return text, [guess] if found == "cp1252" and not encoding else []


def delimited(text: str, separator: str | None) -> Cells:
    """The cells of CSV, TSV and the like."""
    if separator is None:
        from clevercsv import Detector

        sample = [line.strip(" \r\n") for line in islice(io.StringIO(text[:100_000], newline=""), 30)]
        dialect = Detector().detect(
            "\n".join(filter(None, sample)).replace("\0", ""), delimiters=[",", ";", "\t", "|", " "]
        )
        separator = (dialect and dialect.delimiter) or ","
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
    if len(separator) != 1:
        raise InputError(f"The separator must be one character, 'tab' or 'space', not {separator!r}.")
    # A StringIO would take four bytes a letter.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return Cells.of(((reader.line_num, row) for row in reader), separator)
    except csv.Error as error:
        raise InputError(
            f"Line {reader.line_num} cannot be split into cells: {error}. Is a quote left open?"
        ) from None


def spreadsheet(path: Path, sheet: str | None) -> tuple[Cells, list[str]]:
    """The cells of one sheet, by default the first that holds a table, and a note if there are others."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(str(path))
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"It has no sheet {sheet!r}. {choices(sheet, book.sheet_names)}")
        pages = {
            name: book.get_sheet_by_name(name, load_merged_cells=False)
            for name in ([sheet] if sheet else book.sheet_names)
        }
    except CalamineError as error:
        raise InputError(f"It cannot be read as a spreadsheet: {error}.") from None
    used = [name for name, page in pages.items() if page.height > 1] or list(pages)
    used.sort(key=lambda name: pages[name].width <= 1)  # one column is more likely a cover than a table
    rows: Iterator = (list(map(as_text, row)) for row in pages[used[0]].to_python(skip_empty_area=False))
    notes = [f"Read the sheet {used[0]!r}. Choose another with --sheet."] if len(used) > 1 else []
    return Cells.of(enumerate(rows, start=1)), notes


def as_text(value: Any) -> str:
    """A typed cell as a CSV file would spell it."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
