"""A robust estimator that takes a raw table."""

import warnings
from collections.abc import Callable, Hashable
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, listing
from rhobust._utils.frames import Rows, as_frame, with_numbers
from rhobust.tabular.encoder import TableEncoder
from rhobust.tabular.layout import Reading
from rhobust.tabular.translation import translate
from rhobust.threat import Threat, threat_or_default


class UnseenCategoryWarning(UserWarning):
    """Some cells count as something else: a category that the model has no weight for, or infinity."""


def _estimator_has(method: str) -> Callable[["TableClassifier"], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


class TableClassifier(ClassifierMixin, BaseEstimator):
    """Fits one of rhobust's estimators on a table with text, messages, dates and missing cells.

    The table is a pandas or Polars DataFrame, or an array. The estimator's threat speaks of the raw columns.
    Text changes only through its ``lies``, and 0/1 columns and words through its ``lies`` and ``flips``.
    ``TableEncoder`` states how the table becomes numbers. Later tables are matched to it by column name, and
    an ``UnseenCategoryWarning`` reports the cells that it has no place for.

    Attributes:
        encoder_, estimator_: the two fitted steps.
        classes_, columns_, ranges_: the labels, and the raw columns' names and training ranges.
        threat_: the threat on the raw columns, measured on the training rows.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(
        self, X: Rows, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Learn the encoding, then fit a copy of the estimator on it."""
        threat = self._stated_threat()
        table = with_numbers(as_frame(X))
        if not table.size:
            what = "0 feature(s)" if len(table) else "0 sample(s)"
            raise InputError(f"X has {what} (shape={table.shape}) while a minimum of 1 is required.")
        counted = _counted(table, sample_weight)
        encoder = TableEncoder(get_tags(self.estimator).input_tags.sparse).fit(counted)
        if infinite := [
            name for name, cells in table.items() if cells.dtype.kind == "f" and np.isinf(cells).any()
        ]:
            warnings.warn(f"Infinite cells count as missing, in {listing(infinite)}.", stacklevel=2)
        encoded = encoder.transform(table)
        translation = translate(threat.resolve(counted), encoded, encoder.layout_)
        translation.region.check(encoded)
        estimator = clone(self.estimator).set_params(threat=translation.encoded)
        self.estimator_ = estimator.fit(encoded, y, sample_weight, groups)
        self.encoder_, self.threat_ = encoder, translation.threat
        return self

    def _stated_threat(self) -> Threat:
        if not hasattr(self.estimator, "threat"):
            name = type(self.estimator).__name__
            raise InputError(f"TableClassifier takes one of rhobust's estimators, not a {name}.")
        return threat_or_default(self.estimator.threat)

    @property
    def classes_(self) -> Array:
        return self.estimator_.classes_

    @property
    def columns_(self) -> list[Hashable]:
        return self.encoder_.layout_.names

    @property
    def n_features_in_(self) -> int:
        return len(self.columns_)

    @property
    def feature_names_in_(self) -> Array:
        if not all(isinstance(name, str) for name in self.columns_):
            raise AttributeError("The model was fitted on a table without column names.")
        return np.array(self.columns_, dtype=object)

    @property
    def ranges_(self) -> pd.Series:
        return pd.Series(self.estimator_.ranges_[self.encoder_.layout_.starts[:-1]], self.columns_)

    @property
    def operating_point_(self) -> object:
        return self.estimator_.operating_point_

    def decision_function(self, X: Rows) -> Array:
        """Scores, which are not probabilities: one per row for two classes, else one per row and class."""
        return self._in_chunks("decision_function", self._read(X))

    def predict(self, X: Rows) -> Array:
        """The label of highest score for each row."""
        return self._in_chunks("predict", self._read(X))

    @available_if(_estimator_has("predict_proba"))
    def predict_proba(self, X: Rows) -> Array:
        """The chance of each class for rows that no attacker has changed."""
        return self._in_chunks("predict_proba", self._read(X))

    @available_if(_estimator_has("calibrate"))
    def calibrate(self, X: Rows, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit ``predict_proba`` on rows that the model has not seen. No prediction changes."""
        encoded = self._read(X).matrix()
        self.estimator_.calibrate(encoded, y, sample_weight)
        return self

    def _read(self, X: Rows) -> Reading:
        check_is_fitted(self)
        table = X if hasattr(X, "columns") else as_frame(X)
        if table is not X and table.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {table.shape[1]} features, but TableClassifier is expecting {self.n_features_in_} "
                "features as input."
            )
        reading = self.encoder_.layout_.read(table if table is X else table.set_axis(self.columns_, axis=1))
        if not reading.rows:
            raise InputError("X has no rows.")
        for note in reading.notes:
            warnings.warn(note, UnseenCategoryWarning, stacklevel=3)
        return reading

    def _in_chunks(self, method: str, reading: Reading) -> Array:
        return np.concatenate([getattr(self.estimator_, method)(matrix) for matrix in reading.matrices()])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.classifier_tags = get_tags(self.estimator).classifier_tags
        return tags


def _counted(table: pd.DataFrame, sample_weight: ArrayLike | None) -> pd.DataFrame:
    """The rows that have any weight. Weights that make no sense are left to the estimator to refuse."""
    weights = np.asarray(1 if sample_weight is None else sample_weight)
    if weights.shape != (len(table),) or weights.all() or not weights.any():
        return table
    return table[weights != 0]
