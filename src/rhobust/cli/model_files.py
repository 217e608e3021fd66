"""Opening the model that a command names, whoever made it, and reading a file of rows for it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from rhobust._utils.errors import InputError
from rhobust._utils.frames import Rows, select_columns
from rhobust.io.dataset import Table
from rhobust.io.models import load_model
from rhobust.models.base import families

#: Within so many bytes, even if an editor has indented the JSON or sorted its keys.
_OWN_MARK, _START_BYTES = re.compile(rb'"format":\s*"rhobust-model"'), 1024


def is_own(path: Path) -> bool:
    """Whether the file begins as one that rhobust wrote."""
    with path.open("rb") as file:
        return bool(_OWN_MARK.search(file.read(_START_BYTES)))


def open_model(path: Path, X: Rows) -> Any:
    """One of rhobust's models, or a classifier around another library's file, for rows like ``X``."""
    if not is_own(path):
        for family in families():
            if (classifier := family.adapt(path, X)) is not None:
                return classifier
    return load_model(path)


def for_foreign(table: Table, model: Any) -> Table:
    """The table with the columns that another library's model takes. Text becomes categories."""
    if table.source.indices is not None:
        return table
    X = select_columns(table.X, list(getattr(model, "feature_names_in_", table.X.columns)))
    if X.shape[1] != (wanted := getattr(model, "n_features_in_", X.shape[1])):
        raise InputError(
            f"The model takes {wanted} features and does not name them, but the file has {X.shape[1]}. "
            "Leave the others out with --ignore."
        )
    kinds = {name: table.source.kinds[name] for name in X.columns}
    X = X.astype({name: "category" for name, kind in kinds.items() if kind == "text"})
    return replace(table, X=X, source=replace(table.source, kinds=kinds))
