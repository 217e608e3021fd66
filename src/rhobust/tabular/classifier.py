"""A robust estimator that takes a raw table."""

from typing import Any, Self

import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust.tabular.encoder import TableEncoder, with_numbers
from rhobust.threat import default_threat


class TableClassifier(ClassifierMixin, BaseEstimator):
    """Fits one of rhobust's estimators on a DataFrame with text columns and missing cells.

    The estimator's threat speaks of the raw columns. Text columns change only through its ``lies``, and a
    missing cell stays missing. ``TableEncoder`` states how the table becomes numbers.

    Attributes:
        encoder_, estimator_: the two fitted steps.
        classes_, columns_, ranges_: the labels, and the raw columns' names and training ranges.
        threat_: the threat on the raw columns, measured on the training rows.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: pd.DataFrame, y: Any, sample_weight: Any = None) -> Self:
        """Learn the encoding, then fit a copy of the estimator on it."""
        table = with_numbers(as_table(X))
        self.encoder_ = TableEncoder().fit(table)
        layout = self.encoder_.layout_
        encoded = layout.encode(table)
        self.threat_ = (self.estimator.threat or default_threat()).resolve(table)
        threat = layout.encode_threat(self.threat_)
        threat.region(layout.width, layout.encoded_names()).check(encoded)
        self.estimator_ = clone(self.estimator).set_params(threat=threat).fit(encoded, y, sample_weight)
        return self

    @property
    def classes_(self) -> Array:
        return self.estimator_.classes_

    @property
    def columns_(self) -> list[Any]:
        return self.encoder_.layout_.names

    @property
    def ranges_(self) -> pd.Series:
        return pd.Series(self.estimator_.ranges_[self.encoder_.layout_.starts[:-1]], self.columns_)

    def _encoded(self, X: pd.DataFrame) -> Array:
        check_is_fitted(self)
        return self.encoder_.transform(as_table(X, self.columns_))

    def decision_function(self, X: pd.DataFrame) -> Array:
        """Scores, which are not probabilities: one per row for two classes, else one per row and class."""
        encoded = self._encoded(X)
        return self.estimator_.decision_function(encoded)

    def predict(self, X: pd.DataFrame) -> Array:
        """The label of highest score for each row."""
        encoded = self._encoded(X)
        return self.estimator_.predict(encoded)


def as_table(X: Any, names: list[Any] | None = None) -> pd.DataFrame:
    """A DataFrame as it is, or an array as one with the given column names."""
    if isinstance(X, pd.DataFrame):
        return X
    if hasattr(X, "columns"):
        return X.to_pandas()
    table = pd.DataFrame(X).infer_objects()
    if names is not None and table.shape[1] != len(names):
        raise InputError(f"X has {table.shape[1]} features, but the model was fitted on {len(names)}.")
    return table if names is None else table.set_axis(names, axis=1)
