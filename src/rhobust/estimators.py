"""What the estimators of all families share: reading training data, and turning scores into labels."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rhobust._utils.arrays import Array, Matrix, column_extremes, is_sparse
from rhobust._utils.errors import InputError, listing
from rhobust._utils.labels import class_indices, class_weights
from rhobust.losses import Loss
from rhobust.threat import Region, Threat, default_threat

if TYPE_CHECKING:
    from rhobust.models.base import Snapshot

FLOATS = [np.float64, np.float32]
MAX_CLASSES = 500


class MajorityClassWarning(UserWarning):
    """The fitted model always predicts one class, because nothing better was found under the threat."""


class Training(NamedTuple):
    """Checked training data. ``labels`` are positions in ``classes_``; ``movers`` has one flag per class."""

    X: Matrix
    labels: Array
    weights: Array
    region: Region
    movers: Array
    random: np.random.Generator


class RobustClassifier(ClassifierMixin, BaseEstimator):
    """A classifier fitted under a threat. A family adds ``decision_function`` and the four methods below."""

    threat: Threat | None
    loss: Any
    class_weight: Any
    random_state: Any

    def _fit(self, data: Training) -> None:
        """Learn the model from checked data, and set ``loss_``. It may be called again with other weights."""
        raise NotImplementedError

    def _shift(self, offsets: Array) -> None:
        """Add one offset to each class's score."""
        raise NotImplementedError

    def snapshot(self) -> "Snapshot":
        """The fitted model as immutable data."""
        raise NotImplementedError

    def restore(self, data: dict[str, Any]) -> None:
        """Take on the model whose snapshot's ``to_data`` gave ``data``."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on rows ``X`` with labels ``y``."""
        self._fit(self._training(X, y, sample_weight))
        return self

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        """Check the data, and set ``classes_`` and ``threat_``."""
        if not isinstance(self.threat, Threat | None):
            raise InputError(f"threat must be a Threat, such as Threat(0.1), not {self.threat!r}.")
        if not isinstance(self.loss, Loss | None):
            raise InputError(f"loss must come from rhobust.losses, such as Logistic(), not {self.loss!r}.")
        table = X if hasattr(X, "columns") else None
        self.columns_ = None if table is None else list(table.columns)
        if hasattr(X, "select_dtypes") and len(text := X.select_dtypes(["string", "category"]).columns):
            raise InputError(
                f"These columns hold text: {listing(text)}. Wrap the estimator in TableClassifier."
            )
        if is_sparse(X) and not self._sparse_format:
            raise InputError(
                f"{type(self).__name__} takes dense rows, not sparse ones. Use the linear model."
            )
        X, y = validate_data(self, X, y, accept_sparse=self._sparse_format, dtype=FLOATS)
        X = canonical(X)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) > MAX_CLASSES:
            raise InputError(
                f"y has {len(self.classes_)} different labels; the limit is {MAX_CLASSES} classes."
            )
        labels = class_indices(y, self.classes_, X.shape[0])
        weights = self._weights(y, labels, sample_weight)
        present = self.classes_[np.bincount(labels, weights, len(self.classes_)) > 0]
        if len(present) < 2:
            raise InputError(f"The training rows hold only one class, {listing(present)}. Two are needed.")
        threat = default_threat() if self.threat is None else self.threat
        measured = X if table is None else table
        self.threat_ = threat.resolve(measured if weights.all() else measured[weights > 0])
        region = self.threat_.region(X.shape[1], self.columns_)
        region.check(X)
        self.ranges_ = np.ptp(column_extremes(X), axis=0)
        seed = self.random_state
        if not isinstance(seed, np.random.Generator):
            seed = check_random_state(seed).randint(2**31)
        return Training(
            X, labels, weights, region, self.threat_.movers(self.classes_), np.random.default_rng(seed)
        )

    def _weights(self, y: Array, labels: Array, sample_weight: Any) -> Array:
        weights = np.ones(len(y))
        if sample_weight is not None:
            given = sample_weight if np.ndim(np.asarray(sample_weight)) else sample_weight * weights
            weights = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
            if weights.shape != y.shape or weights.min() < 0:
                raise InputError(f"sample_weight must hold {len(y)} numbers, none of them negative.")
            if not weights.any():
                raise InputError("sample_weight must hold at least one weight that is not zero.")
        if self.class_weight is None:
            return weights
        return weights * class_weights(self.class_weight, self.classes_, np.bincount(labels, weights))[labels]

    @property
    def _sparse_format(self) -> str | bool:
        return "csr" if self.__sklearn_tags__().input_tags.sparse else False

    def _features(self, X: Any) -> Matrix:
        check_is_fitted(self)
        if self.columns_ is not None and hasattr(X, "columns"):
            X = select_columns(X, self.columns_)
        return validate_data(self, X, accept_sparse=self._sparse_format, dtype=FLOATS, reset=False)

    def predict(self, X: Any) -> Array:
        """The label of highest score for each row."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]


def select_columns(table: Any, names: Sequence[Any]) -> Any:
    """The named columns of a DataFrame, in that order. Those that it lacks are named."""
    if list(table.columns) == list(names):
        return table
    present = set(table.columns)
    if absent := [name for name in names if name not in present]:
        raise InputError(f"The model needs columns that are missing from the data: {listing(absent)}.")
    return table[list(names)]


def canonical(X: Matrix) -> Matrix:
    """``X`` with no sparse cell stored twice, and the caller's matrix untouched."""
    if is_sparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
