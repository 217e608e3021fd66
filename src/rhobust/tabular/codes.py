"""Each text column as one number, where a layout spreads it over one-hot columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array, Matrix, dense
from rhobust.models.features import CategoryTerm, FeatureMap, NumberTerm
from rhobust.tabular.layout import Layout


def codable_groups(layout: Layout) -> list[Array]:
    """The one-hot columns of each column of categories. There are none to code if words keep the matrix sparse."""
    if layout.sparse and any(column.words for column in layout.columns):
        return []
    groups = zip(layout.columns, map(np.arange, layout.starts, layout.starts[1:]), strict=True)
    return [group for column, group in groups if column.categories is not None]


def coded(X: Matrix, groups: Sequence[Array]) -> Array:
    """The position of the set column in each of ``groups``, and then the other columns."""
    codes = [X[:, group] @ np.arange(len(group)) for group in groups]
    return np.column_stack([*codes, dense(X[:, ungrouped(X.shape[1], groups)])])


def ungrouped(width: int, groups: Sequence[Array]) -> Array:
    """The columns that are in no group."""
    return np.setdiff1d(np.arange(width), np.concatenate(groups))


class OnCodes:
    """``model`` sees the rows as ``coded`` gives them."""

    def __init__(self, model: Any, groups: Sequence[Array], width: int) -> None:
        self.model, self.groups, self.n_features_in_ = model, groups, width

    def fit(self, X: Matrix, y: Array, sample_weight: Array | None = None) -> "OnCodes":
        self.classes_ = self.model.fit(coded(X, self.groups), y, sample_weight=sample_weight).classes_
        return self

    def predict(self, X: Matrix) -> Array:
        return self.model.predict(coded(X, self.groups))

    def decision_function(self, X: Matrix) -> Array:
        return self.model.decision_function(coded(X, self.groups))

    def predict_proba(self, X: Matrix) -> Array:
        return self.model.predict_proba(coded(X, self.groups))

    def features(self, width: int) -> FeatureMap:
        """The same map for the verifier, from a matrix that may have more columns at its end."""
        categories = (
            CategoryTerm(np.array([feature]), group, np.arange(len(group), dtype=float)[:, None])
            for feature, group in enumerate(self.groups)
        )
        others = ungrouped(self.n_features_in_, self.groups)
        numbers = (
            NumberTerm(np.array([feature]), column)
            for feature, column in enumerate(others.tolist(), start=len(self.groups))
        )
        return FeatureMap(width, (*categories, *numbers), affine=None)
