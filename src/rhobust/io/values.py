"""Columns of text cells as numbers or categories. Where that is ambiguous, the cell is named."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust._utils.frames import iso_days, mostly_numbers, read_numbers
from rhobust._utils.numerals import TRIED_FIRST, cast_or_none, readings
from rhobust._utils.spellings import MISSING, MISSING_NUMBER, respelled
from rhobust._utils.threads import in_threads

ISO_DATE = r"^\d{4}-\d\d-\d\d"


def is_missing(cells: pa.Array, spellings: tuple[str, ...] = MISSING) -> Array:
    return pc.is_in(pc.utf8_lower(cells), pa.array(spellings, cells.type)).to_numpy(zero_copy_only=False)


def _without_gaps(cells: pa.Array) -> pa.Array:
    return pc.if_else(is_missing(cells), None, cells)


def _holds(cells: pa.Array, text: str) -> Array:
    return pc.match_substring(cells, text).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Spelling:
    """One column's cells, and what they mean under each decimal mark."""

    name: str
    cells: pa.Array
    #: The cells that the file itself types as numbers, and NaN for the others. Their spelling plays no part.
    typed: Array | None = None
    #: If given, ``cells`` holds each text once, in the order in which they first come, and this is each row's.
    codes: Array | None = None

    @classmethod
    def of_coded(cls, name: str, cells: pa.DictionaryArray) -> "Spelling":
        return cls(name, cells.dictionary, codes=cells.indices.to_numpy())

    def by_row(self, values: Array) -> Array:
        """From one value for each of ``cells``, one for each row."""
        return values if self.codes is None else values.take(self.codes)

    def first(self, chosen: Array) -> tuple[int, str]:
        """The first row that holds one of the chosen cells, and its text."""
        return int(self.by_row(chosen).argmax()), self.cells[int(chosen.argmax())].as_py()

    @cached_property
    def plain(self) -> Array | None:
        """The values, if every cell is missing or is a number as programs write them."""
        if cast_or_none(_without_gaps(self.cells[:TRIED_FIRST]), pa.float64()) is None:
            return None
        values = cast_or_none(self.cells, pa.float64())
        if values is None:
            values = cast_or_none(_without_gaps(self.cells), pa.float64())
        return None if values is None else values.to_numpy(zero_copy_only=False)

    @cached_property
    def is_whole(self) -> bool:
        """Whether the cells are plain numbers that mean the same under either mark."""
        return self.plain is not None and not _holds(self.cells, ".").any()

    def is_plain_with(self, mark: str) -> bool:
        """Whether the cells are numbers as programs write them with this decimal mark."""
        if mark == ".":
            return self.plain is not None
        with_points = Spelling(self.name, pc.replace_substring(self.cells, mark, "."))
        return not _holds(self.cells, ".").any() and with_points.plain is not None

    @cached_property
    def readings(self) -> dict[str, Array]:
        coded = self.cells.dictionary_encode()
        at = coded.indices.to_numpy()
        spelled = {mark: numbers[at] for mark, numbers in readings(coded.dictionary).items()}
        if self.typed is None:
            return spelled
        return {mark: np.where(np.isnan(self.typed), values, self.typed) for mark, values in spelled.items()}

    @cached_property
    def days(self) -> Array | None:
        """If the cells are dates such as 2024-12-31, their numbers of days."""
        if self.plain is not None:
            return None
        if (days := iso_days(self.cells)) is not None:
            return days
        is_date = pc.match_substring_regex(self.cells, ISO_DATE).to_numpy(zero_copy_only=False)
        if not is_date.any():
            return None
        if (days := iso_days(_without_gaps(self.cells))) is not None:
            return days
        days, words = read_numbers(self.cells.to_pandas())
        return None if words.any() or (~is_date & ~np.isnan(days)).any() else days

    @cached_property
    def is_number(self) -> Array:
        return ~np.isnan(self.readings["."]) | ~np.isnan(self.readings[","])

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some cell of the column cannot do without."""
        if self.is_whole:
            return set()
        unread = {mark: np.isnan(values) for mark, values in self.readings.items()}
        return {mark for mark in ".," if (self.is_number & unread["," if mark == "." else "."]).any()}


def parse_columns(
    columns: Sequence[Spelling],
    place: Callable[[int], str],
    *,
    kinds: Mapping[str, str],
    decimal: str | None,
    separator: str,
    shown: str,
) -> dict[str, Any]:
    """Each column as floats with NaN for gaps, or as a categorical.

    ``kinds`` fixes some columns as "number" or "text". ``place`` says where a row is in the file.
    ``shown`` is the decimal mark, if any, that other columns have shown.
    """
    spellings = {column.name: column for column in columns if kinds.get(column.name) != "text"}
    dates = {name for name, column in spellings.items() if column.days is not None}
    numeric = {
        name: spelling
        for name, spelling in spellings.items()
        if name not in dates
        and (spelling.plain is not None or _is_numeric(spelling, kinds.get(name) == "number", place))
    }
    # Plain numbers show their mark only by the slow route, so they are asked only if another column needs it.
    commas = any(s.plain is None and ("," in s.marks or _unclear(s).any()) for s in numeric.values())
    marks = {decimal or "."}
    if decimal is None and (commas or shown == "," or separator == ";"):
        marks = set(shown).union(*(spelling.marks for spelling in numeric.values()))

    def parsed(column: Spelling) -> Any:
        if column.name in dates:
            return column.by_row(column.days)
        if column.name not in numeric:
            return _categories(column)
        if column.plain is not None and (marks == {"."} or column.is_whole):
            return column.by_row(column.plain)
        return column.by_row(_numbers(column, marks, bool(decimal), separator, place))

    return {column.name: values for column, values in zip(columns, in_threads(parsed, columns), strict=True)}


def _categories(column: Spelling) -> pd.Categorical:
    if column.codes is None:
        column = Spelling.of_coded(column.name, column.cells.dictionary_encode())
    values = column.by_row(_without_gaps(column.cells).dictionary_encode())
    return respelled(values.to_pandas()).astype("category").array


def _unclear(spelling: Spelling) -> Array:
    """Cells such as 1,234, which mean different numbers under the two marks."""
    point, comma = spelling.readings["."], spelling.readings[","]
    return (point < comma) | (point > comma)


def _is_numeric(spelling: Spelling, required: bool, place: Callable[[int], str]) -> bool:
    words = ~spelling.is_number & ~is_missing(spelling.cells, MISSING_NUMBER)
    if not words.any():
        return required or spelling.is_number.any() or is_missing(spelling.cells).all()
    if not required and not spelling.is_number.any():
        return False
    cells = spelling.by_row(spelling.cells).to_pandas()
    if required or mostly_numbers(cells[spelling.by_row(spelling.is_number)], cells[spelling.by_row(words)]):
        row, text = spelling.first(words)
        remedy = "" if required else f" If the column is text, say so with --text {spelling.name!r}."
        raise InputError(
            f"Column {spelling.name!r} holds numbers, but {place(row)} has {text[:60]!r}. "
            f"Mend the cell, or leave it empty.{remedy}"
        )
    return False


def _numbers(
    spelling: Spelling, marks: set[str], stated: bool, separator: str, place: Callable[[int], str]
) -> Array:
    marks = marks if stated else spelling.marks or marks
    if len(marks) == 1:
        values = spelling.readings[min(marks)]
        bad = spelling.is_number & np.isnan(values)
    else:
        values = spelling.readings["."]
        bad = _unclear(spelling) | (spelling.is_number & np.isnan(values))
        if not marks and separator != ";":  # 1.234 is then a decimal, as nearly everywhere
            bad &= _holds(spelling.cells, ",")
    if bad.any():
        row, text = spelling.first(bad)
        raise InputError(
            f"In column {spelling.name!r}, {place(row)} has {text!r}, and the decimal mark "
            "is unclear or does not fit it. Write all numbers one way, and give --decimal . or --decimal ,"
        )
    return values


def spells_number(text: str) -> bool:
    """Whether one cell is a number under either decimal mark."""
    return bool(Spelling("", pa.array([text])).is_number[0])
