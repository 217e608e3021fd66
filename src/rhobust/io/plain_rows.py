"""Text with one plain row on each line, through Arrow's reader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rhobust._utils.arrays import Array
from rhobust._utils.spellings import MISSING
from rhobust._utils.threads import in_threads

#: How a column may be read. Text with few distinct cells is best coded, so that each is handled once.
NUMBER, TEXT, CODED = pa.float64(), pa.large_string(), pa.dictionary(pa.int32(), pa.large_string())
#: What Arrow parses at a time, and what that grows to for each column, since each costs a call.
_BLOCK_BYTES, _COLUMN_BYTES = 1 << 20, 1 << 12
#: What one thread takes at a time. Parts of a quarter or four times this size took longer.
_PART_BYTES = 1 << 22
_NULLS = sorted({form for word in MISSING for form in (word, word.upper(), word.title())} | {"NaN"})


@dataclass(frozen=True)
class PlainRows:
    """The lines in ``body`` of ``text``, with one of ``kinds`` for each column."""

    text: bytes
    body: slice
    separator: str
    decimal: str
    kinds: Sequence[pa.DataType]

    def columns(self) -> list[pa.Array] | None:
        """None if a line is not one such row.

        The lines go a part at a time, so that Arrow's copy of them is small and its memory is reused.
        """
        parts = list(self._parts())
        starts = list(accumulate(in_threads(self._line_count, parts), initial=0))
        numbers = {at: np.empty(starts[-1]) for at, kind in enumerate(self.kinds) if kind == NUMBER}
        texts = {at: [None] * len(parts) for at in range(len(self.kinds)) if at not in numbers}

        def read(index: int) -> bool:
            start, stop = starts[index], starts[index + 1]
            table = self._table(parts[index], stop - start)
            if table is None:
                return False
            for at, column in numbers.items():
                blocks = [block.to_numpy(zero_copy_only=False) for block in table.column(at).chunks]
                np.concatenate(blocks, out=column[start:stop])
            for at, pieces in texts.items():
                pieces[index] = _trimmed(table.column(at).combine_chunks())
            return True

        def joined(at: int) -> pa.Array:
            return _with_nulls(numbers[at]) if at in numbers else pa.concat_arrays(texts.pop(at))

        return (
            in_threads(joined, range(len(self.kinds))) if all(in_threads(read, range(len(parts)))) else None
        )

    @property
    def _block_bytes(self) -> int:
        return max(_BLOCK_BYTES, _COLUMN_BYTES * len(self.kinds))

    def _parts(self) -> Iterator[slice]:
        """Each ends where a line does."""
        start, size = self.body.start, max(_PART_BYTES, _COLUMN_BYTES * len(self.kinds))
        while start < self.body.stop:
            stop = self.text.find(b"\n", start + size, self.body.stop) + 1 or self.body.stop
            yield slice(start, stop)
            start = stop

    def _line_count(self, part: slice) -> int:
        """The last line may lack its line end."""
        return int(np.count_nonzero(np.frombuffer(self.text, np.uint8)[part][:-1] == ord("\n"))) + 1

    @cached_property
    def _options(
        self,
    ) -> tuple[pyarrow.csv.ReadOptions, pyarrow.csv.ParseOptions, pyarrow.csv.ConvertOptions]:
        kinds = {str(at): kind for at, kind in enumerate(self.kinds)}
        return (
            pyarrow.csv.ReadOptions(
                column_names=list(kinds), use_threads=False, block_size=self._block_bytes
            ),
            pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=kinds, null_values=_NULLS, check_utf8=False, decimal_point=self.decimal
            ),
        )

    def _table(self, part: slice, lines: int) -> pa.Table | None:
        try:
            table = pyarrow.csv.read_csv(pa.py_buffer(self.text)[part], *self._options)
        except pa.ArrowInvalid:
            return None
        if len(table) != lines:  # a cell of several lines, or a bare return
            return None
        if self.text.find(b'"', part.start, part.stop) < 0:
            return table
        if has_bare_returns(self.text[part]):  # the two could cancel in that count
            return None
        texts = (block for column in table.columns if column.type != NUMBER for block in column.chunks)
        spelled = (block.dictionary if block.type == CODED else block for block in texts)
        # Arrow does not see a quote behind a space.
        return None if any(pc.any(pc.starts_with(cells, " ")).as_py() for cells in spelled) else table


def has_bare_returns(text: bytes) -> bool:
    """Whether a carriage return ends a line by itself."""
    return b"\r" in text and text.count(b"\r") != text.count(b"\r\n")


def is_blank(column: pa.Array) -> pa.Array:
    """Which cells are empty."""
    if column.type == CODED:
        return is_blank(column.dictionary).take(column.indices)
    return column.is_null() if column.type == NUMBER else pc.equal(column, "")


def _trimmed(cells: pa.Array) -> pa.Array:
    if cells.type == CODED:
        return _trimmed(cells.dictionary).dictionary_encode().take(cells.indices)
    return pc.utf8_trim_whitespace(cells)


def _with_nulls(numbers: Array) -> pa.Array:
    """Arrow takes ten times as long as NumPy to find that a column has no NaN."""
    return pa.array(numbers, from_pandas=bool(np.isnan(numbers).any()))
