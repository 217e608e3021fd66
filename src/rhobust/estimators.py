"""What the estimators of all families share: reading training data, thresholds, labels and probabilities."""

import warnings
from copy import copy, deepcopy
from dataclasses import asdict
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rhobust._utils.arrays import Array, Matrix, column_spreads, is_sparse
from rhobust._utils.errors import InputError, listing
from rhobust._utils.frames import FLOATS, canonical, select_columns
from rhobust._utils.labels import class_indices, class_weights
from rhobust.losses import Loss
from rhobust.models.base import Snapshot, class_scores
from rhobust.models.cross_fitting import DeferredProbabilities, Recipe
from rhobust.models.false_alarms import Plan, find_plan, threshold_rows
from rhobust.models.operating_point import (
    CONFIDENCE,
    OperatingPoint,
    alarms,
    check_rate,
    offsets_for,
    rows_needed,
    threshold,
)
from rhobust.models.probabilities import ProbabilityMap
from rhobust.models.training import Training
from rhobust.models.typical import Typical
from rhobust.threat import Threat, threat_or_default

MAX_CLASSES = 500


class MajorityClassWarning(UserWarning):
    """The fitted model always predicts one class, because nothing better was found under the threat."""


class FewHonestRowsWarning(UserWarning):
    """There were too few honest rows to promise the rate of false alarms with the usual confidence."""


class RobustClassifier(ClassifierMixin, BaseEstimator):
    """A classifier fitted under a threat. A family adds ``decision_function`` and the four methods below.

    Attributes:
        operating_point_: what the threshold promises if ``max_false_alarms`` is set, and otherwise None.
        typical_: a few typical training values of each feature, which reasons are measured against.
    """

    threat: Threat | None
    loss: Any
    class_weight: Any
    random_state: Any
    max_false_alarms: float | None = None
    operating_point_: OperatingPoint | None = None
    typical_: Typical | None = None
    _probabilities: ProbabilityMap | DeferredProbabilities | None = None

    def _fit(self, data: Training) -> None:
        """Learn the model from checked data, and set ``loss_``. It may be called again with other weights."""
        raise NotImplementedError

    def _shift(self, offsets: Array) -> None:
        """Add one offset to each class's score."""
        raise NotImplementedError

    def snapshot(self) -> Snapshot:
        """The fitted model as immutable data."""
        raise NotImplementedError

    def restore(self, data: dict[str, Any]) -> None:
        """Take on the model whose snapshot's ``to_data`` gave ``data``."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on rows ``X`` with labels ``y``.

        With ``max_false_alarms``, a third of the honest rows are kept out of the fit, and set the threshold.
        ``groups`` then says which rows belong together, such as a customer's.
        """
        data = self._training(X, y, sample_weight)
        weights = class_weights(self.class_weight, self.classes_, np.bincount(data.labels, data.weights))
        self._check_classes(data.weighted(weights))
        self._probabilities = self.operating_point_ = None
        self.typical_ = Typical.of(data.X)
        unfitted = copy(self)
        if self.max_false_alarms is None:
            self._fit(data.weighted(weights))
            plan, offsets = Plan(weights, self.loss), np.zeros(len(weights))
        else:
            plan, offsets = self._fit_for_rate(self.max_false_alarms, data, weights, groups)
        trial = partial(unfitted._trial, loss=plan.loss)
        recipe = Recipe(self.snapshot(), trial, plan.class_weights, offsets)
        self._probabilities = DeferredProbabilities(recipe, data)
        return self

    def _stand_in(self, data: Training, loss: Loss | None) -> Self:
        """A copy with another loss, fitted on ``data``. The same data always gives the same model."""
        stand_in = copy(self)
        stand_in.loss = loss
        stand_in._fit(data._replace(random=deepcopy(data.random)))
        return stand_in

    def _trial(self, data: Training, loss: Loss | None) -> Snapshot:
        with warnings.catch_warnings(action="ignore"):  # they would speak of a model that nobody gets
            return self._stand_in(data, loss).snapshot()

    def _fit_for_rate(self, rate: float, data: Training, weights: Array, groups: Any) -> tuple[Plan, Array]:
        """Fit for a rate of false alarms and set the threshold. Gives the plan and the offsets used."""
        check_rate(rate, data.movers)
        groups = None if groups is None else _group_numbers(groups, len(data.labels))
        kept = threshold_rows(data, rate, groups)
        rest, honest = data.take(np.flatnonzero(~kept)), data.take(np.flatnonzero(kept))
        plan = find_plan(self._trial, rest, weights, self.loss, rate)
        fitted = self._stand_in(rest.weighted(plan.class_weights), plan.loss)
        self.__dict__.update(vars(fitted), loss=self.loss)

        point = OperatingPoint.of(rate, honest.weights, None if groups is None else groups[kept])
        level = threshold(
            alarms(self.snapshot().scores(honest.X), data.movers), point.allowed, honest.weights
        )
        offsets = offsets_for(max(level, 0) if plan.spotless else level, data.movers)
        self._shift(offsets)
        self.operating_point_ = point
        if point.confidence < CONFIDENCE:
            warnings.warn(
                f"The threshold rests on {point.rows:,} honest rows, so false alarms stay within "
                f"{100 * rate:g}% with only {point.confidence:.0%} confidence. For {CONFIDENCE:.0%}, train on "
                f"at least {2 * rows_needed(rate):,} independent honest rows.",
                FewHonestRowsWarning,
                stacklevel=3,
            )
        return plan, offsets

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        """Check the data, and set ``classes_`` and ``threat_``. The weights are the rows' own."""
        threat = threat_or_default(self.threat)
        if not isinstance(self.loss, Loss | None):
            raise InputError(f"loss must come from rhobust.losses, such as Logistic(), not {self.loss!r}.")
        table = X if hasattr(X, "columns") else None
        self.columns_ = None if table is None else list(table.columns)
        X, y = self._checked(X, y)
        self.classes_ = np.unique(y)
        if len(self.classes_) > MAX_CLASSES:
            raise InputError(
                f"y has {len(self.classes_)} different labels; the limit is {MAX_CLASSES} classes."
            )
        labels = class_indices(y, self.classes_, X.shape[0])
        weights = _row_weights(sample_weight, len(y))
        measured = X if table is None else table
        self.threat_ = threat.resolve(measured if weights.all() else measured[weights > 0])
        region = self.threat_.region(X.shape[1], self.columns_)
        region.check(X)
        self.ranges_ = column_spreads(X, "range")
        seed = self.random_state
        if not isinstance(seed, np.random.Generator):
            seed = check_random_state(seed).randint(2**31)
        return Training(
            X, labels, weights, region, self.threat_.movers(self.classes_), np.random.default_rng(seed)
        )

    def _checked(self, X: Any, y: Any) -> tuple[Matrix, Array]:
        if hasattr(X, "select_dtypes") and len(text := X.select_dtypes(["string", "category"]).columns):
            raise InputError(
                f"These columns hold text: {listing(text)}. Wrap the estimator in TableClassifier."
            )
        if is_sparse(X) and not self.__sklearn_tags__().input_tags.sparse:
            raise InputError(
                f"{type(self).__name__} takes dense rows, not sparse ones. Use the linear model."
            )
        X, y = validate_data(self, X, y, **self._accepted())
        check_classification_targets(y)
        return canonical(X), y

    def _check_classes(self, data: Training) -> None:
        present = self.classes_[np.bincount(data.labels, data.weights, len(self.classes_)) > 0]
        if len(present) < 2:
            raise InputError(f"The training rows hold only one class, {listing(present)}. Two are needed.")

    def _accepted(self) -> dict[str, Any]:
        """What the family's tags let ``validate_data`` accept."""
        tags = self.__sklearn_tags__().input_tags
        return {
            "dtype": FLOATS,
            "accept_sparse": "csr" if tags.sparse else False,
            "ensure_all_finite": "allow-nan" if tags.allow_nan else True,
        }

    def _features(self, X: Any) -> Matrix:
        check_is_fitted(self)
        if self.columns_ is not None and hasattr(X, "columns"):
            X = select_columns(X, self.columns_)
        return validate_data(self, X, reset=False, **self._accepted())

    def predict(self, X: Any) -> Array:
        """The label of highest score for each row."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        """The chance of each class for rows that no attacker has changed.

        Unless ``calibrate`` was called, the first call refits the model up to three times, to score training
        rows that it has not seen. With class weights or a threshold, the likeliest class may not be the
        prediction.
        """
        scores = class_scores(self.decision_function(X))
        probabilities = self._probability_map()
        if probabilities is None:
            raise InputError("This model was saved without probabilities. Fit it again.")
        return probabilities(scores)

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit ``predict_proba`` on rows that the model has not seen. No prediction changes."""
        scores = class_scores(self.decision_function(X))
        labels = class_indices(y, self.classes_, len(scores))
        self._probabilities = ProbabilityMap.fit(scores, labels, _row_weights(sample_weight, len(scores)))
        return self

    def _probability_map(self) -> ProbabilityMap | None:
        held = self._probabilities
        return held.resolve() if isinstance(held, DeferredProbabilities) else held

    def extras(self) -> dict[str, Any]:
        """What a model file holds beside the snapshot, as plain data. It includes no training row."""
        parts = {
            "probabilities": self._probability_map(),
            "operating_point": self.operating_point_,
            "typical": self.typical_,
        }
        return {
            name: {key: np.asarray(value).tolist() for key, value in asdict(part).items()}
            for name, part in parts.items()
            if part is not None
        }

    def restore_extras(self, data: dict[str, Any]) -> None:
        """Take on what ``extras`` gave. A part that is absent becomes None."""
        probabilities, point, typical = map(data.get, ("probabilities", "operating_point", "typical"))
        self._probabilities = ProbabilityMap(**probabilities) if probabilities else None
        self.operating_point_ = OperatingPoint(**point) if point else None
        self.typical_ = (
            Typical(np.array(typical["features"]), np.array(typical["values"])) if typical else None
        )


def _row_weights(sample_weight: Any, rows: int) -> Array:
    if sample_weight is None:
        return np.ones(rows)
    given = sample_weight if np.ndim(np.asarray(sample_weight)) else np.full(rows, sample_weight)
    weights = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,) or weights.min() < 0:
        raise InputError(f"sample_weight must hold {rows} numbers, none of them negative.")
    if not weights.any():
        raise InputError("sample_weight must hold at least one weight that is not zero.")
    return weights


def _group_numbers(groups: Any, rows: int) -> Array:
    if np.shape(groups) != (rows,):
        raise InputError(f"groups must hold one value for each of the {rows} rows.")
    return np.unique(np.asarray(groups).astype(str), return_inverse=True)[1]
