"""A file as rows of text cells, before anything is known of what they mean."""

import datetime as dt
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhobust._utils.arrays import Array


@dataclass(frozen=True)
class Cells:
    """All cells in one array, trimmed. Row r is ``lengths[r]`` cells from ``starts[r]``, on line ``lines[r]``.

    Where the file types its cells, ``numbers`` holds the value of each that is a number, and NaN for the others.
    """

    flat: pa.Array
    starts: Array
    lengths: Array
    lines: Array
    separator: str = ""
    numbers: Array | None = None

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

    @classmethod
    def of_typed(cls, rows: Iterable[tuple[int, list[Any]]]) -> "Cells":
        """From cells that may be numbers, dates and the like."""
        numbers = [np.empty(0)]

        def spelled() -> Iterator[tuple[int, list[str]]]:
            for line, row in rows:
                numbers.append(np.fromiter(map(_number, row), float, len(row)))
                yield line, list(map(as_text, row))

        return replace(cls.of(spelled()), numbers=np.concatenate([*numbers, [np.nan]]))

    def numbers_in(self, position: int, rows: Array) -> Array | None:
        """The typed numbers at a position in some rows, if the file has any."""
        if self.numbers is None:
            return None
        return self.numbers[np.where(self.lengths[rows] > position, self.starts[rows] + position, -1)]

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


def as_text(value: Any) -> str:
    """A typed cell as a CSV file would spell it."""
    if isinstance(value, dt.timedelta):
        value = value / dt.timedelta(days=1)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _number(value: Any) -> float:
    if isinstance(value, dt.timedelta):
        return value / dt.timedelta(days=1)
    return value if isinstance(value, float) else math.nan  # the digits of a whole number read only one way
