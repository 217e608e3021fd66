"""The user's rows, in their own form and as the matrix that the attacker moves."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array, Matrix, dense, is_sparse, stack_rows
from rhobust._utils.errors import InputError
from rhobust._utils.frames import as_frame, as_matrix, select_columns, take, with_python_decimals
from rhobust.models.base import Found
from rhobust.tabular.layout import Layout
from rhobust.tabular.preprocessing.columns import numbers_layout

#: Rows are copied up to this size, so that a report stays as it is when they change. Larger ones are watched.
COPIED_BYTES = 64 << 20
_WATCHED_ROWS = 256


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows as they were given: an array, a sparse matrix, a tensor, a pandas or Polars table, or messages.

    Attributes:
        names: the columns that the model takes, in its order, if it or the rows name them.
        layout: how a table with text or gaps becomes numbers. None if the rows are numbers already.
        watched: for rows that were too many to copy, a copy of a few.
    """

    given: Any
    names: list[Any] | None
    layout: Layout | None = None
    watched: Any = None

    @classmethod
    def of(cls, X: Any, names: list[Any] | None) -> "Rows":
        if not hasattr(X, "shape"):
            X = np.asarray(X) if np.asarray(X).dtype.kind in "biuf" else np.array(X, dtype=object)
        if not len(X.shape) or not X.shape[0]:
            raise InputError("X has no rows.")
        if hasattr(X, "columns"):
            return cls(X.copy() if isinstance(X, pd.DataFrame) else copy.copy(X), names or list(X.columns))
        X = X.tocsr() if is_sparse(X) else X.detach() if _is_tensor(X) else X
        if isinstance(X, np.memmap) or _size(X) > COPIED_BYTES:
            return cls(X, names, watched=_watched(X))
        return cls(X.clone() if _is_tensor(X) else copy.deepcopy(X), names)

    def laid_out(self, layout: Layout | None) -> "Rows":
        return self if layout is None else replace(self, layout=layout)

    def take(self, rows: Array) -> "Rows":
        """Some of the rows, which are read as they were among all."""
        taken = replace(self, given=take(self.given, rows), watched=None)
        known = vars(self)  # which holds the cached properties that have been asked for
        for name in known.keys() & {"numbers", "matrix"}:
            vars(taken)[name] = None if known[name] is None else known[name][rows]
        if "table" in known:
            table = self.table.iloc[rows]
            vars(taken)["table"] = (
                table if isinstance(self.given, pd.DataFrame) else table.reset_index(drop=True)
            )
        return taken

    def is_read_like(self, other: "Rows") -> bool:
        """Whether the same cells would give the same matrix."""
        return (self.names, self.layout) == (other.names, other.layout)

    def __len__(self) -> int:
        return self.given.shape[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row."""
        return (
            (len(self.names),)
            if hasattr(self.given, "columns") and self.names
            else tuple(self.given.shape[1:])
        )

    @property
    def has_changed(self) -> bool:
        return self.watched is not None and self.watched != _watched(self.given)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The columns that the model takes."""
        if hasattr(self.given, "columns"):
            return with_python_decimals(select_columns(as_frame(self.given), self.names or []))
        table = as_frame(_as_array(self.given), self.names)
        return table.infer_objects() if self.given.dtype == object and self._is_numbers_as_objects else table

    @property
    def _is_numbers_as_objects(self) -> bool:
        return not any(isinstance(cell, str) or cell is None for cell in np.ravel(self.given))

    @cached_property
    def numbers(self) -> Matrix | None:
        """The rows, flat, if they hold nothing but finite numbers."""
        if hasattr(self.given, "columns"):
            if any(isinstance(dtype, pd.CategoricalDtype) for dtype in self.table.dtypes):
                return None
            X = self.table
        else:
            X = self.given if is_sparse(self.given) else _as_array(self.given).reshape(len(self), -1)
        try:
            return as_matrix(X)
        except (ValueError, TypeError):
            return None

    @cached_property
    def matrix(self) -> Matrix:
        if self.layout is not None:
            return self.layout.encode(self.table)
        if self.numbers is not None:
            return self.numbers
        X = self.table if hasattr(self.given, "columns") else self.given
        if is_sparse(X):
            row = np.searchsorted(X.indptr, np.argmin(np.isfinite(X.data)), "right") - 1
        else:
            try:
                cells = np.asarray(_as_array(X), dtype=float).reshape(len(self), -1)
            except (TypeError, ValueError) as error:
                raise InputError(
                    f"The model takes numbers only, and X holds something else: {error}."
                ) from None
            if np.isfinite(cells).all():
                return cells
            row = np.argmin(np.isfinite(cells).all(axis=1))
        raise InputError(f"Row {row} (counting from 0) holds NaN or an infinite value.")

    def encoded(self, X: Any) -> Matrix:
        """Other rows like these as a matrix."""
        return Rows.of(X, self.names).laid_out(self.layout).matrix

    def as_input(self, table: pd.DataFrame) -> Any:
        """Rows like those of ``table``, in the form in which the model is given them."""
        if hasattr(self.given, "columns"):
            return table if isinstance(self.given, pd.DataFrame) else type(self.given)(table)
        if len(self.given.shape) == 1:
            return table.iloc[:, 0].to_numpy()
        return table if self.names else table.to_numpy()

    def for_model(self, rows: Array, inputs: Matrix | None = None) -> Any:
        """A copy of some rows, or ``inputs`` in their place, as the model takes them."""
        if self.layout is not None or hasattr(self.given, "columns"):
            table = self.table.iloc[rows]
            return self.as_input(table.copy() if inputs is None else self._decoded(table, inputs))
        numbers = self.matrix[rows] if inputs is None else inputs.copy()
        if is_sparse(numbers):
            return type(self.given)(_with_small_indices(numbers))
        return pd.DataFrame(numbers, columns=self.names) if self.names else numbers.reshape(-1, *self.shape)

    def _decoded(self, table: pd.DataFrame, inputs: Matrix) -> pd.DataFrame:
        """``table`` with the cells of ``inputs``. A pipeline works in single precision only if its input is."""
        result = (self.layout or numbers_layout(table.columns)).decode(table, inputs)
        for position in np.flatnonzero(table.dtypes == np.float32).tolist():
            cells = result.iloc[:, position]
            if cells.astype(np.float32).astype(cells.dtype).equals(cells):
                result.isetitem(position, cells.astype(np.float32))
        for position in np.flatnonzero(
            (table.dtypes == np.dtype(object)) & (result.dtypes == np.float64)
        ).tolist():
            before, after = (
                table.iloc[:, position].to_numpy(),
                result.iloc[:, position].to_numpy(object, copy=True),
            )
            if len(gaps := before[pd.isna(before)]):  # an imputer may tell None from NaN
                after[pd.isna(after)] = gaps[0]
                result.isetitem(position, pd.Series(after, table.index, dtype=object))
        return result

    def replaced(self, found: Found) -> Any:
        """A copy of the rows as they were given, with the found inputs in place of their rows."""
        if self.layout is None and not hasattr(self.given, "columns"):
            return self._replaced_numbers(found)
        table = self._decoded(self.table, _replaced(self.matrix, found))
        if not hasattr(self.given, "columns"):
            cells = table.to_numpy().reshape(self.given.shape)
            return pd.Series(cells, self.given.index) if isinstance(self.given, pd.Series) else cells
        whole = as_frame(self.given)
        return self.as_input(pd.concat([table, whole.drop(columns=table.columns)], axis=1)[whole.columns])

    def _replaced_numbers(self, found: Found) -> Any:
        numbers = _replaced(self.matrix, found)
        if is_sparse(numbers):
            return type(self.given)(numbers)
        numbers = numbers.reshape(self.given.shape)
        if not _is_tensor(self.given):
            return numbers
        exact = self.given.double().new_tensor(numbers)
        narrow = exact.to(self.given.dtype) if self.given.is_floating_point() else exact.float()
        return narrow if (narrow == exact).all() else exact


def _replaced(matrix: Matrix, found: Found) -> Matrix:
    if is_sparse(matrix):
        order = np.arange(matrix.shape[0])
        order[found.rows] = matrix.shape[0] + np.arange(len(found.rows))
        return stack_rows([matrix, found.inputs])[order]
    result = np.array(matrix, dtype=np.result_type(matrix.dtype, found.inputs.dtype))
    result[found.rows] = found.inputs
    return result


def _with_small_indices(X: Matrix) -> Matrix:
    """Many of scikit-learn's models refuse a sparse matrix whose indices have 64 bits."""
    from scipy import sparse

    return sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape)


def _is_tensor(X: Any) -> bool:
    return hasattr(X, "detach")


def _as_array(X: Any) -> Array:
    if not _is_tensor(X):
        return np.asarray(X)
    is_half = X.is_floating_point() and X.element_size() < 4
    return (X.float() if is_half else X).cpu().numpy()


def _size(X: Any) -> int:
    return X.data.nbytes if is_sparse(X) else getattr(X, "nbytes", 0)


def _watched(X: Any) -> bytes:
    few = X[:: max(1, X.shape[0] // _WATCHED_ROWS)]
    return (few.data if is_sparse(few) else _as_array(few)).tobytes()


def changes(before: Any, after: Any, row: int) -> dict[Any, tuple[Any, Any]]:
    """{feature: (from, to)} for the cells of one row that differ. A missing cell is None."""
    if hasattr(before, "columns"):
        names = list(before.columns)
        old, new = (as_frame(X[row : row + 1]).astype(object).to_numpy()[0] for X in (before, after))
    else:
        old, new = (np.ravel(dense(X[[row]])) for X in (before, after))
        names = range(len(old))  # type: ignore[assignment]
    old, new = (np.where(pd.isna(cells), None, cells) for cells in (old, new))
    return {names[at]: (old[at], new[at]) for at in np.flatnonzero(old != new).tolist()}
