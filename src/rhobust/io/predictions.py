"""Predictions, and other lines for each row, as CSV that a spreadsheet opens safely."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_HARMLESS = re.compile(r"[+-]+|[+-][\d.,]+([eE][+-]?\d+)?")


def prediction_columns(
    model: Any, X: Any, scores: bool = False, probabilities: bool = False
) -> dict[str, Array]:
    """``prediction`` and, if asked, ``probability_LABEL``, and ``score`` or ``score_LABEL``.

    Two classes have one score, which is above 0 for the second.
    """
    columns = {"prediction": model.predict(X)}
    if probabilities:
        names = [f"probability_{label}" for label in model.classes_]
        columns.update(zip(names, model.predict_proba(X).T, strict=True))
    if scores:
        values = model.decision_function(X)
        names = ["score"] if values.ndim == 1 else [f"score_{label}" for label in model.classes_]
        columns.update(zip(names, values.reshape(len(values), -1).T, strict=True))
    return columns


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
