"""What people would ship in place of a robust model. Each is fitted on the same matrix as the robust one."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_is_fitted

from rhobust._utils.arrays import Array, Matrix, column_extremes, dense, is_sparse
from rhobust._utils.frames import Rows, as_matrix
from rhobust._utils.standardising import Standardiser
from rhobust.estimators import RobustClassifier
from rhobust.evaluation.reading import as_classifier
from rhobust.losses import Logistic
from rhobust.models.base import family
from rhobust.tabular.classifier import TableClassifier
from rhobust.tabular.codes import OnCodes, codable_groups
from rhobust.threat import Region
from rhobust.workflow.choice import fit_copy

#: Ordinary boosting gets scikit-learn's 100 rounds, but no more trees than this over all classes.
MOST_TREES = 300
LEAST_ROUNDS = 10
#: The ordinary models are fitted on a sample of this many rows at most, by when they gain little from more.
ORDINARY_ROWS = 200_000
#: Every baseline costs with the number of classes. With more than this many, all are fitted on a sample.
MANY_CLASSES, MANY_CLASSES_ROWS = 10, 5000


def baseline_fitters(
    fitted: Any, X: Rows, y: Array, class_weights: Array, random_state: int
) -> dict[str, Callable[[], Any]]:
    """What fits each baseline, by its name."""
    estimator = getattr(fitted, "estimator_", fitted)
    matrix = fitted.encoder_.transform(X) if isinstance(fitted, TableClassifier) else as_matrix(X)
    weights = class_weights[np.searchsorted(estimator.classes_, y)]
    if is_sampled(len(estimator.classes_), len(y)):
        matrix, y, weights = _sample(matrix, y, weights, MANY_CLASSES_ROWS, random_state)
    ordinary = _sample(matrix, y, weights, ORDINARY_ROWS, random_state)
    width = matrix.shape[1]
    forgeable = _forgeable(estimator.threat_.region(width, estimator.columns_))
    text = codable_groups(fitted.encoder_.layout_) if isinstance(fitted, TableClassifier) else []
    fitters = {
        "convex": lambda: _convex(estimator, matrix, y),
        "ordinary": lambda: logistic_regression(*ordinary),
        "boosting": lambda: boosting(*ordinary, text, random_state),
        "unforgeable": lambda: boosting(_blanked(ordinary[0], forgeable), *ordinary[1:], text, random_state),
        "majority": lambda: heaviest_class(width, y, weights),
    }
    if not (forgeable.any() and estimator.ranges_[~forgeable].any()):
        del fitters["unforgeable"]  # it would repeat "boosting" or "majority"
    return fitters


def is_sampled(classes: int, rows: int) -> bool:
    """Whether all baselines are fitted on a sample of the training rows."""
    return classes > MANY_CLASSES and rows > MANY_CLASSES_ROWS


def fitted_own(baseline: Any, X: Rows, y: Array) -> Any:
    """The user's own model: as it is if it has been fitted, and otherwise a copy fitted on these rows."""
    if not (isinstance(baseline, BaseEstimator) and hasattr(baseline, "fit")):
        return as_classifier(baseline, X)
    try:
        check_is_fitted(baseline)
    except NotFittedError:
        if isinstance(baseline, RobustClassifier):
            return fit_copy(baseline, X, y)
        try:
            return clone(baseline).fit(X, y)
        except ValueError:  # XGBoost takes its classes only as 0, 1, …
            return clone(baseline).fit(X, np.unique(y, return_inverse=True)[1])
    return baseline


def logistic_regression(X: Matrix, y: Array, weights: Array) -> LogisticRegression:
    """scikit-learn's default on features scaled by their range, with the scaling folded into its weights."""
    low, high = column_extremes(X)
    inverse_range = np.divide(1, high - low, out=np.zeros(X.shape[1]), where=high > low)
    origin = np.zeros(X.shape[1]) if is_sparse(X) else low
    scaler = Standardiser(origin, inverse_range)
    model = LogisticRegression(max_iter=1000).fit(scaler.apply(X), y, weights)
    model.coef_, model.intercept_ = scaler.fold(model.coef_, model.intercept_)
    return model


def boosting(X: Matrix, y: Array, weights: Array, text: list[Array], random_state: int) -> Any:
    """scikit-learn's histogram boosting, which splits on the categories of the ``text`` groups as on a DataFrame's.

    Rows that are sparse for another reason, such as words, get the slower kind that takes them.
    """
    rounds = int(np.clip(MOST_TREES // len(np.unique(y)), LEAST_ROUNDS, 100))
    if is_sparse(X) and not text:
        model = GradientBoostingClassifier(n_estimators=rounds, random_state=random_state)
    else:
        model = HistGradientBoostingClassifier(
            max_iter=rounds,
            min_samples_leaf=min(max(len(y) // 10, 1), 20),  # the default of 20 cannot split a small table
            l2_regularization=1,  # as XGBoost has; without it, rare classes make the rounds diverge
            early_stopping=False,
            random_state=random_state,
        )
        if text:
            model = OnCodes(model.set_params(categorical_features=range(len(text))), text, X.shape[1])
    return model.fit(X, y, sample_weight=None if np.all(weights == 1) else weights)


def heaviest_class(width: int, y: Array, weights: Array) -> LogisticRegression:
    """A linear model without weights, which always predicts the class that weighs most."""
    model = LogisticRegression()
    model.classes_, labels = np.unique(y, return_inverse=True)
    scores = np.eye(len(model.classes_))[np.bincount(labels, weights).argmax()]
    model.intercept_ = np.diff(scores) if len(scores) == 2 else scores
    model.coef_, model.n_features_in_ = np.zeros((len(model.intercept_), width)), width
    return model


def _sample(X: Matrix, y: Array, weights: Array, most: int, seed: int) -> tuple[Matrix, Array, Array]:
    """About ``most`` of the rows, with every class among them."""
    if len(y) <= most:
        return X, y, weights
    firsts = np.unique(y, return_index=True)[1]
    rows = np.union1d(firsts, np.random.default_rng(seed).choice(len(y), most, replace=False))
    return X[rows], y[rows], weights[rows]


def _convex(like: Any, X: Matrix, y: Array) -> Any:
    """Ordinary adversarial training of a linear model, under the same threat."""
    settings = {"class_weight": like.class_weight, "random_state": like.random_state}
    return family("linear").estimator_class()(like.threat_, loss=Logistic(), **settings).fit(X, y)


def _forgeable(region: Region) -> Array:
    """For each column of the matrix, whether the attacker can change it."""
    forgeable = (region.radius * region.scale > 0) | region.binary | region.stepped | ~np.isnan(region.blank)
    for group in region.groups if region.lies else ():
        forgeable[group] = True
    forgeable[region.absent[forgeable & (region.absent >= 0)]] = True
    return forgeable


def _blanked(X: Matrix, columns: Array) -> Matrix:
    """``X`` with the flagged columns set to 0, so that no tree splits on them."""
    return X.multiply(~columns).tocsr() if is_sparse(X) else np.where(columns, 0, dense(X))


def in_place_of(fitted: Any, model: Any) -> Any:
    """``model`` behind the encoding of ``fitted``, if that has one."""
    if not isinstance(fitted, TableClassifier):
        return model
    twin = copy(fitted)
    twin.estimator_, model.ranges_ = model, fitted.estimator_.ranges_
    return twin
