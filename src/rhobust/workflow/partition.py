"""The user's rows, checked and parted into training and held-out rows."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array, stack_rows
from rhobust._utils.errors import InputError, choices, listing
from rhobust._utils.frames import Rows, read_numbers, select_columns, take
from rhobust._utils.labels import label_vector, numbered_labels
from rhobust.estimators import MAX_CLASSES
from rhobust.workflow.findings import identifiers
from rhobust.workflow.split import held_out, latest, rows_of

Method = Literal["random", "group", "time", "given"]
#: A target with more values than this, and fewer than three rows for each, is a quantity and not classes.
FEW_CLASSES = 10


@dataclass(frozen=True, eq=False)
class Partition:
    """All rows, and the positions of those to train on and to hold out.

    ``X_train`` and ``X_test`` are copied out for each use, so that a large table is not held twice.

    Attributes:
        groups: a number for each row, shared by rows that belong together. None if the user named none.
    """

    X: Rows
    y: Array
    train: Array
    test: Array
    method: Method
    groups: Array | None = None

    @property
    def X_train(self) -> Rows:
        return take(self.X, self.train)

    @property
    def X_test(self) -> Rows:
        return take(self.X, self.test)

    @property
    def y_train(self) -> Array:
        return self.y[self.train]

    @property
    def y_test(self) -> Array:
        return self.y[self.test]

    @property
    def training_groups(self) -> Array | None:
        return None if self.groups is None else self.groups[self.train]


def partition(
    X: Rows, y: Any, test_size: float, test: Any, group: Any, time: Any, random: np.random.Generator
) -> Partition:
    """Part the rows as ``compare`` documents. A column that ``group`` or ``time`` names is no feature."""
    X = rows_of(X)
    y = label_vector(y, X.shape[0])
    labels = _label_numbers(y)
    if test is not None:
        if group is not None or time is not None:
            raise InputError("The test rows are given, so they cannot also be chosen by group or by time.")
        return _with_given_test(X, y, test)
    groups = None if group is None else _group_numbers(_per_row(X, group, "group"))
    times = None if time is None else _times(_per_row(X, time, "time"))
    if named := [name for name in (group, time) if np.isscalar(name)]:
        X = X.drop(columns=named)
    if times is not None:
        return Partition(X, y, *latest(times, test_size, groups), "time", groups)
    out = held_out(_without_identifiers(X), labels, test_size, random, groups)
    method: Method = "random" if groups is None else "group"
    return Partition(X, y, np.flatnonzero(~out), np.flatnonzero(out), method, groups)


def _label_numbers(y: Array) -> Array:
    labels, classes = numbered_labels(y)
    if len(classes) < 2:
        raise InputError(f"The target holds only one class, {listing(classes)}. Two are needed.")
    if len(classes) > min(MAX_CLASSES, max(FEW_CLASSES, len(y) // 3)):
        raise InputError(
            f"The target has {len(classes):,} different values in {len(y):,} rows, so it is not a column of "
            "classes. Name another target, or group its values."
        )
    return labels


def _with_given_test(X: Rows, y: Array, test: Any) -> Partition:
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise InputError("test must be a pair: (X_test, y_test).")
    X_test = rows_of(test[0])
    y_test = label_vector(test[1], X_test.shape[0])
    if isinstance(X, pd.DataFrame) and isinstance(X_test, pd.DataFrame):
        both = pd.concat([X, select_columns(X_test, X.columns)], ignore_index=True)
    elif type(X) is type(X_test) and X.shape[1:] == X_test.shape[1:]:
        both = stack_rows([X, X_test])
    else:
        raise InputError("The test rows must be of the same kind as X, and have the same columns.")
    labels = pd.concat([pd.Series(y), pd.Series(y_test)]).to_numpy()
    train, held = np.split(np.arange(len(labels)), [len(y)])
    return Partition(both, labels, train, held, "given")


def _per_row(X: Rows, given: Any, argument: str) -> pd.Series:
    """The column that ``given`` names, or its own values."""
    if np.isscalar(given):
        names = list(getattr(X, "columns", ()))
        if given not in names:
            raise InputError(f"{argument} names the unknown column {given!r}. {choices(given, names)}")
        return X[given]
    if np.shape(given) != (X.shape[0],):
        raise InputError(
            f"{argument} must name a column, or hold one value for each of the {X.shape[0]} rows."
        )
    return pd.Series(np.asarray(given))


def _group_numbers(cells: pd.Series) -> Array:
    """A row whose group is missing stands alone."""
    numbers = pd.factorize(cells)[0]
    return pd.factorize(np.where(numbers < 0, -1 - np.arange(len(numbers)), numbers))[0]


def _times(cells: pd.Series) -> Array:
    times = read_numbers(cells)[0]
    if np.isnan(times).any():
        row = int(np.isnan(times).argmax())
        raise InputError(
            f"Each row needs a time, as a number or a date such as 2024-01-31, but row {row} (counting from 0) "
            f"has {listing([cells.iloc[row]])}."
        )
    return times


def _without_identifiers(X: Rows) -> Rows:
    """Rows that differ only in their identifiers are twins."""
    names = identifiers(X)
    return X.drop(columns=names) if 0 < len(names) < X.shape[1] else X
