"""Columns of text cells as numbers or categories. Where that is ambiguous, the cell is named."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust._utils.frames import mostly_numbers, read_numbers
from rhobust._utils.numerals import readings
from rhobust._utils.spellings import MISSING, MISSING_NUMBER, respelled
from rhobust._utils.threads import in_threads

ISO_DATE = r"^\d{4}-\d\d-\d\d"


def is_missing(cells: pa.Array, spellings: tuple[str, ...] = MISSING) -> Array:
    return pc.is_in(pc.utf8_lower(cells), pa.array(spellings, cells.type)).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Spelling:
    """One column's cells, and what they mean under each decimal mark."""

    name: str
    cells: pa.Array
    #: The cells that the file itself types as numbers, and NaN for the others. Their spelling plays no part.
    typed: Array | None = None

    @cached_property
    def plain(self) -> Array | None:
        """The values, if every cell is missing or is a number as programs write them."""
        with suppress(pa.ArrowInvalid):
            return self.cells.cast(pa.float64()).to_numpy()
        with suppress(pa.ArrowInvalid):
            return pc.if_else(is_missing(self.cells), None, self.cells).cast(pa.float64()).to_numpy(False)
        return None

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
        if (
            self.plain is not None
            or not pc.any(pc.match_substring_regex(self.cells.unique(), ISO_DATE)).as_py()
        ):
            return None
        days, words = read_numbers(self.cells.to_pandas())
        is_date = pc.match_substring_regex(self.cells, ISO_DATE).to_numpy(zero_copy_only=False)
        return None if words.any() or (~is_date & ~np.isnan(days)).any() else days

    @cached_property
    def is_number(self) -> Array:
        return ~np.isnan(self.readings["."]) | ~np.isnan(self.readings[","])

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some cell of the column cannot do without."""
        unread = {mark: np.isnan(values) for mark, values in self.readings.items()}
        return {mark for mark in ".," if (self.is_number & unread["," if mark == "." else "."]).any()}


def parse_columns(
    columns: Sequence[Spelling],
    place: Callable[[int], str],
    *,
    kinds: Mapping[str, str],
    decimal: str | None,
    separator: str,
) -> dict[str, Any]:
    """Each column as floats with NaN for gaps, or as a categorical.

    ``kinds`` fixes some columns as "number" or "text". ``place`` says where a row is in the file.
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
    if decimal is None and (commas or separator == ";"):
        marks = set().union(*(spelling.marks for spelling in numeric.values()))
    texts = {
        column.name: column.cells
        for column in columns
        if column.name not in numeric and column.name not in dates
    }
    categories = dict(zip(texts, in_threads(_categories, texts.values()), strict=True))
    result: dict[str, Any] = {}
    for column in columns:
        name = column.name
        if name in dates:
            result[name] = column.days
        elif name not in numeric:
            result[name] = categories[name]
        elif numeric[name].plain is not None and marks == {"."}:
            result[name] = numeric[name].plain
        else:
            result[name] = _numbers(numeric[name], marks, bool(decimal), separator, place)
    return result


def _categories(cells: pa.Array) -> pd.Categorical:
    """Of text, which may be coded already."""
    coded = cells.dictionary_encode()
    values = pc.if_else(is_missing(coded.dictionary), None, coded.dictionary).dictionary_encode()
    return respelled(values.take(coded.indices).to_pandas()).astype("category").array


def _unclear(spelling: Spelling) -> Array:
    """Cells such as 1,234, which mean different numbers under the two marks."""
    point, comma = spelling.readings["."], spelling.readings[","]
    return (point < comma) | (point > comma)


def _is_numeric(spelling: Spelling, required: bool, place: Callable[[int], str]) -> bool:
    words = ~spelling.is_number & ~is_missing(spelling.cells, MISSING_NUMBER)
    if not words.any():
        return required or spelling.is_number.any() or is_missing(spelling.cells).all()
    numbers = spelling.cells.filter(spelling.is_number).to_pandas()
    if required or mostly_numbers(numbers, spelling.cells.filter(words).to_pandas()):
        row = int(words.argmax())
        remedy = "" if required else f" If the column is text, say so with --text {spelling.name!r}."
        raise InputError(
            f"Column {spelling.name!r} holds numbers, but {place(row)} has {spelling.cells[row].as_py()[:60]!r}. "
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
            bad &= pc.match_substring(spelling.cells, ",").to_numpy(zero_copy_only=False)
    if bad.any():
        row = int(bad.argmax())
        raise InputError(
            f"In column {spelling.name!r}, {place(row)} has {spelling.cells[row].as_py()!r}, and the decimal mark "
            "is unclear or does not fit it. Write all numbers one way, and give --decimal . or --decimal ,"
        )
    return values


def spells_number(text: str) -> bool:
    """Whether one cell is a number under either decimal mark."""
    return bool(Spelling("", pa.array([text])).is_number[0])
