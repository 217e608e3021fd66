"""Predictions as CSV."""

import re
from typing import Any

import pandas as pd

from rhobust._utils.errors import listing
from rhobust.tabular.classifier import TableClassifier


def predictions_csv(model: Any, X: Any, scores: bool = False) -> str:
    """A ``prediction`` column and, if asked, ``score`` (above 0 is the second class) or one score per class."""
    labels = pd.Series(model.predict(X))
    table = pd.DataFrame({"prediction": labels.map({label: as_cell(label) for label in model.classes_})})
    if scores:
        values = model.decision_function(X)
        names = ["score"] if values.ndim == 1 else [f"score_{label}" for label in model.classes_]
        table[names] = values.reshape(len(values), -1)
    return table.to_csv(index=False, lineterminator="\n")


def as_cell(value: Any) -> str:
    """A label as it is spelled, behind an apostrophe if a spreadsheet would take it for a formula."""
    text = str(value)
    harmless = re.fullmatch(r"[+-]+|[+-][\d.,]+([eE][+-]?\d+)?", text)
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not harmless else text


def unseen_categories(model: Any, X: Any) -> list[str]:
    """A note for each text column with values that the model has no weight for."""
    notes = []
    for column in model.encoder_.layout_.columns if isinstance(model, TableClassifier) else ():
        values = X[column.name].dropna()
        if column.categories and len(unseen := values[~values.isin(column.categories)]):
            notes.append(
                f"In {column.name!r}, {len(unseen):,} rows hold a rare or unseen category "
                f"({listing(unseen.unique(), 3)}), which counts as {column.categories[column.fill]!r}."
            )
    return notes
