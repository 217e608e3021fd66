"""Predictions, and other lines for each row, as CSV that a spreadsheet opens safely."""

import re
from collections.abc import Hashable, Iterable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rhobust._utils.arrays import Array

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_HARMLESS = re.compile(r"[+-]+|[+-][\d.,]+([eE][+-]?\d+)?")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_TEXT = pa.large_string()


def to_csv(columns: Iterable[tuple[Hashable, Array]]) -> bytes:
    """A header and a line for each row. Two columns may share a name.

    Arrow's own writer would quote every text, and that of pandas is several times as slow.

    >>> to_csv([("id", pd.Series(["=1+1", "a,b"])), ("score", pd.Series([-0.5, None]))])
    b'id,score\\n\\'=1+1,-0.5\\n"a,b",\\n'
    """
    names, contents = zip(*columns, strict=True)
    if len(contents) == 1:
        lines = _cells(contents[0], empty='""')  # an empty line would be no row
    else:
        lines = pc.binary_join_element_wise(*map(_cells, contents), pa.scalar(",", _TEXT))
    header, end = pa.array([",".join(map(_cell, names))], _TEXT), pa.array([""], _TEXT)
    lines = pa.concat_arrays([header, lines, end])
    [text] = pc.binary_join(pa.LargeListArray.from_arrays([0, len(lines)], lines), pa.scalar("\n", _TEXT))
    return text.as_buffer().to_pybytes()


def _cell(value: object) -> str:
    """A value as it is spelled, behind an apostrophe if a spreadsheet would take it for a formula."""
    text = str(value)
    if text.startswith(_FORMULA_STARTS) and not _HARMLESS.fullmatch(text):
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text


def _cells(column: Array, empty: str = "") -> pa.Array:
    if column.dtype.kind in "iuf":
        return pa.array(column, from_pandas=True).cast(_TEXT).fill_null(empty)
    codes, values = pd.factorize(column)
    return pa.array([empty, *(_cell(value) or empty for value in values)], _TEXT).take(codes + 1)
