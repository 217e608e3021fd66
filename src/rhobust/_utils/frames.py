"""Whatever holds a table (pandas, Polars, Arrow, an array), as a pandas DataFrame or as numbers."""

import datetime as dt
import math
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_complex_dtype, is_numeric_dtype

from rhobust._utils.arrays import Array, Matrix, is_sparse
from rhobust._utils.errors import InputError, listing
from rhobust._utils.numerals import cast_or_none, readings
from rhobust._utils.spellings import MISSING_NUMBER, spells_missing

#: Rows as a user may pass them: a DataFrame of any library, an array, a sparse matrix or nested lists.
Rows: TypeAlias = Any

FLOATS = [np.float64, np.float32]
#: Dates are numbers of days since this moment, in UTC if they have a time zone.
EPOCH = pd.Timestamp("1970-01-01").as_unit("s")
DAY = pd.Timedelta(days=1).as_unit("s")
#: Arrow also reads the year 0, which in a file stands for no date.
_FIRST_DAY = (dt.date.min - EPOCH.date()).days
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DIGIT = re.compile(r"\d")
_TRUTH = {"false": 0.0, "true": 1.0}


def take(X: Any, rows: Array) -> Any:
    """Some rows of a table, a matrix or a tensor, by position."""
    return X.iloc[rows] if isinstance(X, pd.DataFrame | pd.Series) else X[rows]


def as_frame(X: Rows, names: Sequence[Hashable] | None = None) -> pd.DataFrame:
    """``X`` as a pandas DataFrame with its cells untouched. Columns without names get ``names``.

    A flat list of texts is one column, so that messages can be passed as they are.
    """
    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "columns"):
        return X.to_pandas()
    if is_sparse(X):
        raise InputError("A table cannot be a sparse matrix. Pass sparse rows to the estimator itself.")
    cells = np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)
    if cells.ndim == 1 and any(isinstance(cell, str) for cell in cells):
        cells = cells[:, None]
    if cells.ndim != 2:
        raise InputError(
            f"X must have rows and columns, but its shape is {cells.shape}. Reshape your data, with "
            "X.reshape(-1, 1) for one column or X.reshape(1, -1) for one row."
        )
    if names is not None and cells.shape[1] != len(names):
        raise InputError(f"X has {cells.shape[1]} features, but the model was fitted on {len(names)}.")
    return pd.DataFrame(cells, columns=names, dtype=object if cells.dtype == object else None, copy=False)


def select_columns(table: Rows, names: Sequence[Hashable]) -> Rows:
    """The named columns of a DataFrame, in that order. Those that it lacks are named."""
    if list(table.columns) == list(names):
        return table
    present = set(table.columns)
    if absent := [name for name in names if name not in present]:
        raise InputError(f"The model needs columns that are missing from the data: {listing(absent)}.")
    return table[list(names)]


def spelled_as_in(X: Rows, names: Sequence[str]) -> list[Hashable]:
    """The names of X's columns in place of the names that a library made of them: text, and for LightGBM no spaces."""
    columns = list(getattr(X, "columns", ()))
    spellings = {str(name).replace(" ", "_"): name for name in columns} | {
        str(name): name for name in columns
    }
    return [spellings.get(name, name) for name in names]


def as_matrix(X: Rows, names: Sequence[Hashable] | None = None, allow_nan: bool = False) -> Matrix:
    """``X`` as a float array or a CSR matrix. A DataFrame gives the columns ``names``, in that order."""
    from sklearn.utils import check_array

    if hasattr(X, "columns"):
        table = as_frame(X) if names is None else select_columns(as_frame(X), names)
        X = with_numbers(table)
    finite = "allow-nan" if allow_nan else True
    return canonical(
        check_array(X, accept_sparse="csr", dtype=FLOATS, ensure_all_finite=finite, input_name="X")
    )


def canonical(X: Matrix) -> Matrix:
    """``X`` with no sparse cell stored twice, and the caller's matrix untouched."""
    if is_sparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def with_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """``table`` with every column of numbers or dates in a NumPy type. Categoricals stay as they are.

    A column of numbers with a stray word is refused: as text it would be frozen, and overstate robustness.
    """
    table = table.copy(deep=False)
    for position, (name, cells) in enumerate(table.items()):
        ready = isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf"
        if ready or isinstance(cells.dtype, pd.CategoricalDtype):
            continue
        numbers, words = read_numbers(cells)
        if not words.any():
            table.isetitem(position, numbers)
        elif mostly_numbers(cells[~np.isnan(numbers)], cells[words]):
            row = int(words.argmax())
            raise InputError(
                f"Column {name!r} holds numbers, but row {row} (counting from 0) holds {cells.iloc[row]!r}. "
                "Mend the cell or, if the column is text, give it the dtype 'category'."
            )
    return table


def with_python_decimals(table: pd.DataFrame) -> pd.DataFrame:
    """``table`` with Arrow's decimals as objects, which scikit-learn turns into floats. It fails on Arrow's."""
    decimals = [name for name, dtype in table.dtypes.items() if dtype.type is Decimal]
    return table.astype(dict.fromkeys(decimals, object)) if decimals else table


def mostly_numbers(numbers: pd.Series, words: pd.Series) -> bool:
    """Whether a column with both is one of numbers with stray words, and not one of text."""
    if numbers.empty:
        return False
    return len(numbers) >= len(words) or numbers.nunique() > 2 * words.nunique()


def read_numbers(cells: pd.Series) -> tuple[Array, Array]:
    """A column as floats, and which of its cells are words. Those and the missing ones are NaN.

    Dates and durations are numbers of days.
    """
    if is_complex_dtype(cells):
        raise InputError(f"Complex data not supported, and column {cells.name!r} holds some.")
    no_words = np.zeros(len(cells), dtype=bool)
    if cells.dtype.kind in "mM":
        return _days(cells), no_words
    if is_numeric_dtype(cells) and cells.dtype.kind != "O":  # an Arrow decimal rounds rightly as an object
        return cells.to_numpy(dtype=float, na_value=np.nan), no_words
    in_arrow = isinstance(cells.dtype, pd.StringDtype) and cells.dtype.storage != "python"
    if in_arrow and (days := iso_days(pa.array(cells))) is not None:
        return days, no_words
    codes, values = distinct(cells)
    read = [_number(value) for value in values]
    if None in read:
        read = _with_numerals(values, read)
    numbers = np.array([*read, math.nan], dtype=float)
    words = np.array([*(number is None for number in read), False])
    if np.isnan(numbers).all():  # "-" and "None" are gaps only among numbers
        words[:-1] = [not spells_missing(value) for value in values]
    return numbers[codes], words[codes]


def distinct(cells: pd.Series) -> tuple[Array, list[Hashable]]:
    """Each cell's position among the column's distinct values, or -1 if it is empty, and those values."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        codes = cells.cat.codes.to_numpy(np.intp)
        if np.bincount(codes + 1, minlength=len(cells.cat.categories) + 1)[1:].all():  # none is unused
            return codes, cells.cat.categories.tolist()
    try:
        codes, values = pd.factorize(cells)
    except (TypeError, NotImplementedError):
        raise InputError(f"Column {cells.name!r} holds cells that are neither numbers nor text.") from None
    return codes, values.tolist()


def _with_numerals(values: list[Hashable], read: list[float | None]) -> list[float | None]:
    """``read`` with texts such as "$1,250.50" read too, if they all are numbers and leave no doubt which."""
    words = (value for value, number in zip(values, read, strict=True) if number is None)
    if not all(isinstance(word, str) and _DIGIT.search(word) for word in words):
        return read
    texts = {
        place: value.strip()
        for place, value in enumerate(values)
        if isinstance(value, str) and not spells_missing(value, MISSING_NUMBER)
    }
    by_mark = readings(pa.array(list(texts.values()))).values()
    meanings = {tuple(numbers.tolist()) for numbers in by_mark if not np.isnan(numbers).any()}
    if len(meanings) != 1:
        return read
    spelled = dict(zip(texts, meanings.pop(), strict=True))
    return [spelled.get(place, number) for place, number in enumerate(read)]


def iso_days(texts: pa.Array) -> Array | None:
    """Numbers of days, if the texts are all moments as programs write them, and all or none have a time zone."""
    if texts.null_count == len(texts):
        return None
    for zone in (None, "UTC"):
        if (moments := cast_or_none(texts, pa.timestamp("us", zone))) is not None:
            since_epoch = moments.cast(pa.int64()).to_numpy(zero_copy_only=False)
            days = since_epoch / (DAY // pd.Timedelta(microseconds=1))
            return days if np.nanmin(days) >= _FIRST_DAY else None
    return None


def _days(cells: pd.Series) -> Array:
    if cells.dtype.kind == "m":
        return (pd.to_timedelta(cells) / DAY).to_numpy(dtype=float, na_value=np.nan)
    moments = pd.to_datetime(cells, utc=True).dt.tz_localize(None)
    return ((moments - EPOCH) / DAY).to_numpy(dtype=float, na_value=np.nan)


def _number(cell: Any) -> float | None:
    """What one cell is worth: NaN if it is missing, and None if it is a word."""
    if isinstance(cell, str):
        return _spelled_number(cell.strip())
    if isinstance(cell, dt.timedelta | np.timedelta64):
        return pd.Timedelta(cell) / DAY
    if isinstance(cell, dt.date | np.datetime64):
        moment = pd.Timestamp(cell)
        return ((moment.tz_convert(None) if moment.tz else moment) - EPOCH) / DAY
    with suppress(TypeError, ValueError, OverflowError):
        return float(cell)
    return None


def _spelled_number(text: str) -> float | None:
    if spells_missing(text, MISSING_NUMBER):
        return math.nan
    with suppress(ValueError):
        if _ISO_DATE.match(text):
            return _number(dt.datetime.fromisoformat(text))
        if "_" not in text:  # Python alone reads 10_20 as a number
            return float(text)
    return _TRUTH.get(text.lower())
