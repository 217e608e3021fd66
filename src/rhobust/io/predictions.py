"""Predictions, and other lines for each row, as CSV that a spreadsheet opens safely."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_HARMLESS = re.compile(r"[+-]+|[+-][\d.,]+([eE][+-]?\d+)?")


def to_csv(columns: Iterable[tuple[Hashable, Array]]) -> bytes:
    """A header and a line for each row. Two columns may share a name."""
    names, contents = zip(*columns, strict=True)
    table = pd.DataFrame(dict(enumerate(map(_cells, contents))))
    return table.to_csv(index=False, header=list(map(as_cell, names)), lineterminator="\n").encode()


def as_cell(value: Any) -> str:
    """A value as it is spelled, behind an apostrophe if a spreadsheet would take it for a formula."""
    text = str(value)
    return f"'{text}" if text.startswith(_FORMULA_STARTS) and not _HARMLESS.fullmatch(text) else text


def _cells(column: Array) -> Array:
    if column.dtype.kind in "biuf":
        return np.asarray(column)
    codes, values = pd.factorize(column)
    return np.array([*map(as_cell, values), ""], dtype=object)[codes]
