"""A scikit-learn pipeline as a model on the raw input.

Once every step is known to be affine in numbers and a table in categories, the pipeline's own output on a
few probe rows gives the whole map. So no step's arithmetic is written a second time here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy import sparse
from sklearn.pipeline import Pipeline

from rhobust._utils.arrays import Array, chunks, is_sparse
from rhobust._utils.errors import InputError, listing
from rhobust._utils.frames import as_frame, select_columns
from rhobust.models.linear.readers import Usage, column_usage
from rhobust.tabular.layout import Column, Layout

#: A step so long that the offsets vanish beside it, which gives slopes to the last digit.
_FAR = 2.0**100
UNSEEN = "(unseen)"


def read_pipeline(
    pipeline: Pipeline, X: Any, names: list[Any] | None, layers: list[tuple[Array, Array]]
) -> tuple[Layout | None, list[tuple[Array, Array]]]:
    """The layout that turns X into numbers (None if it is numbers already), and the layers on those."""
    front = pipeline[:-1]
    width = len(names) if names else getattr(pipeline, "n_features_in_", X.shape[-1])
    usage = column_usage([front], width)
    weights, offsets = layers[0]

    def first_layer(rows: Any) -> Array:
        rows = rows if names or not hasattr(rows, "columns") else rows.to_numpy()
        features = front.transform(rows)
        return (features if is_sparse(features) else np.asarray(features, dtype=float)) @ weights.T

    if not (names and hasattr(X, "columns")) and X.shape[1:] != (width,):
        raise InputError(f"X has the shape {X.shape}, but the model was fitted on {width} features.")
    if is_sparse(X):
        if usage.categories:
            raise InputError("A pipeline that encodes categories needs dense rows or a DataFrame.")
        base = first_layer(sparse.csr_array((1, width)))[0]
        slopes = (first_layer(_FAR * sparse.eye_array(width, format="csr")) - base) / _FAR
        return None, [(slopes.T, offsets + base), *layers[1:]]

    table = as_frame(X, names)
    table = select_columns(table, names) if names else table
    layout = _layout(table, usage)
    base, slopes = _probe(first_layer, layout)
    head = table.iloc[:200]
    claimed, terms = first_layer(head), layout.encode(head)
    if not np.all(abs(terms @ slopes + base - claimed) <= 1e-4 * (abs(terms) @ abs(slopes) + abs(base))):
        raise InputError(f"The pipeline's preprocessing is not affine on these rows: {front!r}.")
    return layout if layout.text or layout.marked else None, [(slopes.T, offsets + base), *layers[1:]]


def _layout(table: pd.DataFrame, usage: Usage) -> Layout:
    columns = []
    for position, (name, cells) in enumerate(table.items()):
        if position not in usage.categories:
            unused_text = position not in usage.numbers and not is_numeric_dtype(cells)
            columns.append(Column(name, 0, (UNSEEN,)) if unused_text else Column(name, 0.0))
            continue
        known = [value for value in usage.categories[position] if not pd.isna(value)]
        unseen = cells.dropna()[~cells.dropna().isin(known)]
        if position in usage.open_ended:  # a liar may make a category up
            made_up = UNSEEN if not known or isinstance(known[0], str) else max(known) + 1
            known.append(unseen.iloc[0] if len(unseen) else made_up)
        elif len(unseen):
            raise InputError(f"The pipeline's encoder refuses {listing(unseen.unique())} in column {name!r}.")
        gap = cells.hasnans or any(pd.isna(value) for value in usage.categories[position])
        columns.append(Column(name, len(known) - 1, (*known, *[None] * bool(gap))))
    return Layout(tuple(columns), exact=False).marking(table)


def _probe(function: Callable[[pd.DataFrame], Array], layout: Layout) -> tuple[Array, Array]:
    """The function at a base row, and what each column of the layout's matrix adds to that."""
    base = {
        column.name: 0.0 if column.categories is None else column.categories[0] for column in layout.columns
    }
    changes = [(column.name, value) for column in layout.columns for value in column.categories or [_FAR]]
    changes += [(name, None) for name in layout.marked]
    text = set(layout.text)

    def at(part: list[tuple[Any, Any]]) -> Array:
        cells = {
            name: np.full(len(part), value, object if name in text else float) for name, value in base.items()
        }
        for row, (name, value) in enumerate(part):
            cells[name][row] = np.nan if value is None else value
        return function(pd.DataFrame(cells))

    origin = at([next(iter(base.items()))])[0]
    effects = np.vstack([at(changes[part]) for part in chunks(len(changes), len(base), 1 << 22)]) - origin
    steps = np.array([_FAR if value is _FAR else 1.0 for _, value in changes])
    return origin, effects / steps[:, None]
