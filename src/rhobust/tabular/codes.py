"""A model that takes each text column as one number, behind a layout that spreads it over one-hot columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array, Matrix, dense
from rhobust.models.features import CategoryTerm, FeatureMap, NumberTerm


class OnCodes:
    """``model`` sees the position of the set column in each of ``groups``, and then the other columns."""

    def __init__(self, model: Any, groups: Sequence[Array], width: int) -> None:
        self.model, self.groups, self.n_features_in_ = model, groups, width
        self._others = np.setdiff1d(np.arange(width), np.concatenate(groups))

    def fit(self, X: Matrix, y: Array, sample_weight: Array | None = None) -> "OnCodes":
        self.classes_ = self.model.fit(self._coded(X), y, sample_weight=sample_weight).classes_
        return self

    def predict(self, X: Matrix) -> Array:
        return self.model.predict(self._coded(X))

    def decision_function(self, X: Matrix) -> Array:
        return self.model.decision_function(self._coded(X))

    def predict_proba(self, X: Matrix) -> Array:
        return self.model.predict_proba(self._coded(X))

    def _coded(self, X: Matrix) -> Array:
        codes = [X[:, group] @ np.arange(len(group)) for group in self.groups]
        return np.column_stack([*codes, dense(X[:, self._others])])

    def features(self, width: int) -> FeatureMap:
        """The same map for the verifier, from a matrix that may have more columns at its end."""
        categories = (
            CategoryTerm(np.array([feature]), group, np.arange(len(group), dtype=float)[:, None])
            for feature, group in enumerate(self.groups)
        )
        numbers = (
            NumberTerm(np.array([feature]), column)
            for feature, column in enumerate(self._others.tolist(), start=len(self.groups))
        )
        return FeatureMap(width, (*categories, *numbers), affine=None)
