"""A table that has been read, and what a model remembers of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, choices, listing
from rhobust._utils.spellings import plain, respelled
from rhobust.io.header import position
from rhobust.threat import Threat


@dataclass(frozen=True)
class Source:
    """What a model remembers of the file that it was fitted on, so that later files are read alike.

    ``columns`` are all the file's columns, with the target and those left out. ``kinds`` says of each column
    that the model uses whether it holds a "number" or "text", and ``dates`` which numbers are days. An
    svmlight file has neither, only the ``indices`` that its features run over and, if not all of those are
    columns, the ``features`` that are.
    """

    target: str | None = None
    columns: Sequence[str] = ()
    kinds: Mapping[str, str] = field(default_factory=dict)
    headed: bool = True
    indices: tuple[int, int] | None = None
    features: Sequence[int] | None = None
    dates: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    """A file's rows: features ``X`` (a DataFrame, or sparse for svmlight), labels ``y`` as they are spelled,
    each row's line in the file, and ``notes`` on all that was passed over."""

    X: Any
    y: Array
    lines: Array
    source: Source
    notes: list[str]
    classes: list[Any] | None = None
    kept: Mapping[str, Array] = field(default_factory=dict)

    def feature(self, name: str) -> Any:
        """What a threat calls the feature that a person means by a name or a position."""
        if self.source.indices is None:
            return column_named(name, list(self.source.columns))
        first, stop = self.source.indices
        if not name.isdigit() or not first <= int(name) < stop:
            raise InputError(f"There is no feature {name!r}. This file's run from {first} to {stop - 1}.")
        if self.source.features is None:
            return int(name) - first
        if int(name) not in self.source.features:
            raise InputError(f"Feature {name} is in no training row, so the model does without it.")
        return self.source.features.index(int(name))

    @property
    def names(self) -> list[str]:
        """What a person calls each feature."""
        if self.source.indices is None:
            return list(self.X.columns)
        return list(map(str, self.source.features or range(*self.source.indices)))

    def label(self, text: str) -> Any:
        """The label that a person means by ``text``."""
        return respelled(pd.Series([text]), self.classes or pd.unique(self.y).tolist()).iloc[0]

    def spelled_like(self, classes: Array) -> "Table":
        """This table with its labels as a model spells them. A label that the model lacks stays as it is."""
        y = respelled(pd.Series(self.y), classes.tolist())
        known = y.isin(classes)
        if not known.any():
            raise InputError(
                f"The labels are {listing(y.unique())}, but the model's classes are {listing(classes)}."
            )
        return replace(self, y=y.to_numpy(classes.dtype if known.all() else object), classes=classes.tolist())

    def features_for(self, model: Any) -> Any:
        """X as the model takes it. One that was fitted on a plain matrix has no rule for text."""
        if self.source.indices is not None:
            return self.X
        if hasattr(model, "encoder_"):
            return self.X.set_axis(model.columns_, axis=1)
        numbers = self.numbers("this model", model.snapshot().takes_missing)
        return pd.DataFrame(numbers, columns=model.columns_) if model.columns_ else numbers

    def numbers(self, user: str, takes_missing: bool = False) -> Any:
        """X as a matrix, for a ``user`` that has no rule for text."""
        if self.source.indices is not None:
            return self.X
        if text := [name for name, kind in self.source.kinds.items() if kind == "text"]:
            raise InputError(
                f"These columns hold text, and {user} takes numbers only: {listing(text)}. Use --ignore."
            )
        if not takes_missing and len(gaps := np.argwhere(self.X.isna().to_numpy())):
            row, column = gaps[0]
            raise InputError(
                f"In column {self.X.columns[column]!r}, line {self.lines[row]} is empty, and {user} has no "
                "rule for missing cells. Fill it in."
            )
        return self.X.to_numpy()

    def check(self, threat: Threat) -> None:
        """Refuse a row outside the threat's bounds, by its line in the file."""
        if threat.bounds is None:
            return
        X, names = self.X, getattr(self.X, "columns", None)
        if names is not None:
            X = X.select_dtypes("number").reindex(columns=names).to_numpy(float)
        region = Threat(0, bounds=threat.bounds).region(X.shape[1], names)
        replace(region, names=self.names).check_bounds(X, lambda row: f"Line {self.lines[row]}")


def split_names(given: Sequence[Any], names: Sequence[str]) -> list[str]:
    """Names of which some may be several in one, such as "age,sex". A column's own name is never split."""
    return [
        part.strip() for name in map(str, given) for part in ([name] if name in names else name.split(","))
    ]


def column_named(wanted: str, names: list[str]) -> str:
    """The column that a person means by a name or a position."""
    alike = [wanted] if wanted in names else [name for name in names if plain(name) == plain(wanted)]
    if len(alike) == 1:
        return alike[0]
    if (place := position(wanted, len(names))) is None:
        hint = " The file has no header, so give a position, such as -1 for the last." * (
            names[0] == "column_1"
        )
        raise InputError(f"There is no column {wanted!r}. {choices(wanted, names)}{hint}")
    return names[place]
