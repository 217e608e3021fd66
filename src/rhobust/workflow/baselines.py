"""The models that ignore the attacker. Each takes the form of a fitted linear model, with other weights."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from rhobust._utils.arrays import Array, is_sparse


def ordinary(like: Any, X: Any, y: Array, class_weights: Array) -> Any:
    """scikit-learn's default logistic regression, on features scaled by their range."""
    model, linear = _copy(like)
    X = X if model is linear else model.encoder_.transform(X)
    zoom = np.divide(1, linear.ranges_, out=np.zeros(X.shape[1]), where=linear.ranges_ > 0)
    centre = np.zeros(X.shape[1]) if is_sparse(X) else X.min(axis=0)
    scaled = X.multiply(zoom).tocsr() if is_sparse(X) else (X - centre) * zoom
    labels = np.searchsorted(linear.classes_, y)
    fitted = LogisticRegression(max_iter=1000).fit(scaled, labels, class_weights[labels])
    linear.coef_ = fitted.coef_ * zoom
    linear.intercept_ = fitted.intercept_ - linear.coef_ @ centre
    return model


def majority(like: Any, y: Array, class_weights: Array) -> Any:
    """Always predicts the class of most weight."""
    model, linear = _copy(like)
    largest, count = np.argmax(np.unique(y, return_counts=True)[1] * class_weights), len(class_weights)
    linear.coef_[:] = 0
    linear.intercept_[:] = 2 * largest - 1 if count == 2 else np.arange(count) == largest
    return model


def _copy(like: Any) -> tuple[Any, Any]:
    model = deepcopy(like)
    return model, getattr(model, "estimator_", model)
