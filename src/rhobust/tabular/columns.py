"""One raw column as columns of a matrix, and back."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from rhobust._utils.arrays import Array, Matrix, dense
from rhobust._utils.errors import InputError, listing
from rhobust._utils.frames import DAY, EPOCH, distinct, read_numbers
from rhobust._utils.spellings import MISSING, MISSING_NUMBER, bit, meaning, spells_missing, two_levels
from rhobust.tabular.words import Words

#: ``pandas.read_csv`` also takes the word "None" for a missing cell, and a model must not mind who read its rows.
_GAPS_TO_PANDAS = (*MISSING, "none")


class Cells(NamedTuple):
    """A column that has been read.

    Attributes:
        values: numbers with NaN for gaps, or positions among the categories, or sparse words.
        note: a sentence on the cells that the column has no place for, if there are any.
    """

    values: Array | Matrix
    note: str | None = None


@dataclass(frozen=True)
class Column:
    """One raw column. It holds numbers unless one of ``categories``, ``levels`` and ``words`` is given.

    Attributes:
        fill: for a number or levels, what stands in for a missing cell. For categories, the position of the
            one that stands in for any value not listed.
        categories: one 0/1 column each. None among them is "missing".
        levels: the two values of a yes/no column, which is one column that holds 0 or 1.
        words: one 0/1 column for each word of a message.
        pooled: whether the category at ``fill`` stands for all the rare ones.
    """

    name: Hashable
    fill: Any
    categories: tuple[Hashable, ...] | None = None
    levels: tuple[Hashable, Hashable] | None = None
    words: Words | None = None
    pooled: bool = False

    @classmethod
    def of_categories(cls, name: Hashable, categories: Sequence[Hashable], fill: int = 0) -> "Column":
        """A column of these categories or, if they are just a no and a yes, one of two levels."""
        known = [value for value in categories if not pd.isna(value)]
        levels = two_levels(known) if len(known) == 2 else None
        if levels is not None and set(levels) == set(known):
            return cls(name, 0.0, levels=levels)
        return cls(name, fill, tuple(categories))

    @property
    def width(self) -> int:
        if self.words is not None:
            return len(self.words.vocabulary)
        return 1 if self.categories is None else len(self.categories)

    @property
    def single(self) -> bool:
        """Whether the column is one value in the matrix, which needs a marker to be missing."""
        return self.categories is None and self.words is None

    @property
    def numeric(self) -> bool:
        """Whether the column takes any number."""
        return self.single and self.levels is None

    def encoded_names(self) -> list[str]:
        """A name for each of its columns in the matrix."""
        if self.words is not None:
            return [f"{self.name} has {word}" for word in self.words.vocabulary]
        if self.categories is None:
            return [str(self.name)]
        return [f"{self.name}={'missing' if pd.isna(value) else value}" for value in self.categories]

    def read(self, cells: pd.Series, exact: bool) -> Cells:
        """The cells as values. Unless ``exact``, other spellings are recognised, and infinity is a gap."""
        if self.words is not None:
            return Cells(self.words.encode(cells))
        if self.numeric:
            return self._read_numbers(cells, exact)
        codes, values = distinct(cells)
        find = self._level if self.levels is not None else self._exactly if exact else self._loosely
        found = [find(value) for value in values]
        unknown = np.array([*(place is None for place in found), False])
        note = self._note(cells, unknown[codes]) if unknown.any() else None
        places = [self.fill if place is None else place for place in found]
        if self.levels is not None:
            return Cells(np.array([*places, np.nan], dtype=float)[codes], note)
        gap = next(iter(self._gaps.values()), self.fill) if exact else self._gap
        positions = np.array([*places, gap], dtype=np.int32)[codes]
        if len(self._gaps) > 1:
            empty = np.flatnonzero(codes < 0)
            positions[empty] = [self._gaps.get(gap_kind(cell), self.fill) for cell in cells.iloc[empty]]
        return Cells(positions, note)

    def _read_numbers(self, cells: pd.Series, exact: bool) -> Cells:
        numbers = _numbers(cells)
        infinite = np.isinf(numbers)
        if not infinite.any():
            return Cells(numbers)
        if exact:
            raise _unfit(cells, int(infinite.argmax()))
        note = f"Infinite cells of {self.name!r} count as missing ({np.count_nonzero(infinite):,})."
        return Cells(np.where(infinite, np.nan, numbers), note)

    def _note(self, cells: pd.Series, unknown: Array) -> str:
        stand_in = (self.categories or self.levels or ())[int(self.fill)]
        what, counted = (
            ("a rare or unseen", "a rare category") if self.pooled else ("an unseen", repr(stand_in))
        )
        return (
            f"In {self.name!r}, {np.count_nonzero(unknown):,} rows hold {what} category "
            f"({listing(cells[unknown].unique(), 3)}), which counts as {counted}."
        )

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {value: place for place, value in enumerate(self.categories or ()) if not pd.isna(value)}

    @cached_property
    def _meanings(self) -> dict[Hashable, int]:
        return {meaning(value): place for value, place in reversed(self._positions.items())}

    @cached_property
    def _numerals(self) -> dict[float | None, int]:
        """The categories that pandas would read as numbers, such as "01"."""
        numbers = ((_as_number(value), place) for value, place in reversed(self._positions.items()))
        return {number: place for number, place in numbers if number is not None}

    @cached_property
    def _gaps(self) -> dict[str, int]:
        """The categories that are empty cells. scikit-learn tells None from NaN."""
        return {gap_kind(value): at for at, value in enumerate(self.categories or ()) if pd.isna(value)}

    @cached_property
    def _gap(self) -> int:
        """Where an empty cell goes."""
        spelled = (at for value, at in self._positions.items() if spells_missing(value, _GAPS_TO_PANDAS))
        return next(iter(self._gaps.values())) if self._gaps else next(spelled, self.fill)

    def _exactly(self, value: Hashable) -> int | None:
        return self._positions.get(value)

    def _loosely(self, value: Hashable) -> int | None:
        if (place := self._positions.get(str(value))) is not None:
            return place
        if spells_missing(value):
            return self._gap
        if (place := self._meanings.get(meaning(value))) is not None:
            return place
        if self._gaps and spells_missing(value, _GAPS_TO_PANDAS):
            return self._gap
        return self._numerals.get(_as_number(value))

    def _level(self, value: Hashable) -> float | None:
        return np.nan if spells_missing(value) else bit(value)

    def write(self, cells: pd.Series, rows: Array, values: Matrix, exact: bool) -> pd.Series:
        """``cells`` with the ``rows`` set to what their columns of the matrix hold. NaN is a missing cell."""
        if self.words is not None:
            held = scipy.sparse.csr_array(values != 0)
            messages = ("" if pd.isna(cell) else str(cell) for cell in cells.iloc[rows])
            words = np.split(held.indices, held.indptr[1:-1])
            return _with_texts(cells, rows, list(map(self.words.rewrite, messages, words)))
        if self.categories is not None:
            spelled = [np.nan if value is None and not exact else value for value in self.categories]
            return _with_texts(cells, rows, [spelled[place] for place in dense(values).argmax(axis=1)])
        numbers = dense(values).ravel()
        if self.levels is None:
            return _with_numbers(cells, rows, numbers)
        levels = dict(enumerate(self.levels))
        if not exact:  # as this table spells them
            levels |= {level: value for value in distinct(cells)[1] if (level := bit(value)) is not None}
        return _with_texts(cells, rows, [np.nan if np.isnan(x) else levels[round(x)] for x in numbers])


def _as_number(cell: object) -> float | None:
    with suppress(ValueError):
        return float(str(cell))
    return None


def gap_kind(cell: object) -> str:
    """Which of the empty cells that scikit-learn tells apart this is, such as NaN or None."""
    return "NaN" if isinstance(cell, Real) else repr(cell)


def _numbers(cells: pd.Series) -> Array:
    """A model that was fitted on 0 and 1 also takes no and yes. Any other word is refused."""
    numbers, words = read_numbers(cells)
    if words.any():
        codes, values = distinct(cells[words])
        read = [np.nan if spells_missing(value, MISSING_NUMBER) else bit(value) for value in values]
        if None in read:
            raise _unfit(cells, np.flatnonzero(words)[codes == read.index(None)][0])
        numbers[words] = np.array(read)[codes]
    return numbers


def _unfit(cells: pd.Series, row: int) -> InputError:
    return InputError(
        f"Column {cells.name!r} must hold finite numbers, but row {row} (counting from 0) holds "
        f"{listing([cells.iloc[row]])}. Mend the cell, or leave it empty."
    )


def _with_numbers(cells: pd.Series, rows: Array, numbers: Array) -> pd.Series:
    """Dates stay dates, and whole numbers and truth values keep their type if the new values fit it."""
    if cells.dtype.kind in "mM":
        origin = EPOCH if cells.dtype.kind == "M" else pd.Timedelta(0)
        moments = origin + pd.Series(numbers) * DAY.as_unit("us")
        if zone := _time_zone(cells.dtype):
            moments = moments.dt.tz_localize("UTC").dt.tz_convert(zone)
        return _with_texts(cells, rows, moments.tolist())
    values = _numbers(cells).copy()
    values[rows] = numbers
    result = pd.Series(values, cells.index)
    if cells.dtype.kind in "biu" and np.all(numbers % 1 == 0):
        with suppress(TypeError, ValueError):
            typed = result.astype(cells.dtype)
            return typed if typed.astype(float).equals(result) else result
    return result


def _time_zone(dtype: object) -> object:
    return getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)


def _with_texts(cells: pd.Series, rows: Array, texts: list[Any]) -> pd.Series:
    values = cells.to_numpy(object, copy=True)
    values[rows] = texts
    result = pd.Series(values, cells.index, dtype=object)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        added = pd.Index(texts, dtype=object).dropna().unique().difference(cells.cat.categories, sort=False)
        return result.astype(cells.cat.add_categories(added).dtype)
    return result if cells.dtype == object else result.infer_objects()
