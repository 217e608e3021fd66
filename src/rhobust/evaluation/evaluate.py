"""``evaluate``: one entry for every kind of model."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from rhobust._utils.arrays import Array, Matrix
from rhobust._utils.errors import InputError
from rhobust._utils.frames import FLOATS, as_frame, canonical, select_columns
from rhobust._utils.labels import class_indices
from rhobust.estimators import RobustClassifier
from rhobust.evaluation.report import Report
from rhobust.models.linear.estimator import RobustLinearClassifier
from rhobust.models.linear.model import LinearCase
from rhobust.models.outcome import Outcome
from rhobust.tabular.classifier import TableClassifier
from rhobust.tabular.layout import Layout
from rhobust.tabular.translation import translate
from rhobust.threat import Threat


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    threat: Threat | None = None,
    *,
    attack: bool = True,
    certify: bool = True,
    progress: bool | None = None,
) -> Report:
    """How robust ``model`` is on the rows ``X`` with labels ``y``. The model is left as it was.

    Args:
        model: one of rhobust's estimators, one of scikit-learn's linear classifiers (also in a pipeline or
            a fitted search), or a ``torch.nn.Module``, for which ``y`` holds class indices.
        threat: in the units of ``X``, and resolved. None is the threat that the model was fitted under.
        attack, certify: for a network, whether to search for wrong inputs, and to prove that there are none.
            For a linear model both figures are exact and equal.
        progress: for a network, whether to show a progress bar. None shows it on a terminal.

    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = [[-3], [-1], [1], [3]], [0, 0, 1, 1]
    >>> evaluate(LogisticRegression().fit(X, y), X, y, Threat(2)).certified_error
    0.5
    """
    if not (attack or certify):
        raise InputError("With attack=False and certify=False there is nothing to evaluate.")
    if not isinstance(threat, Threat | None):
        raise InputError(f"threat must be a Threat, such as Threat(0.1), not {threat!r}.")
    options: dict[str, Any] = {"attack": attack, "certify": certify, "progress": progress}
    model = getattr(model, "best_estimator_", model)
    if type(model) is Pipeline and len(model) == 1:
        return evaluate(model[0], X, y, threat, **options)
    if threat is None and type(model) is Pipeline and isinstance(model[-1], RobustClassifier):
        return _under_own_threat(model, X, y, options)
    is_module = "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)
    if not is_module and hasattr(model, "fit"):
        check_is_fitted(model)
    threat = threat or getattr(model, "threat_", None)
    if threat is None:
        raise InputError(f"A {type(model).__name__} has no threat of its own. Pass one, such as Threat(0.1).")

    frozen_text: list[Any] = []
    if is_module:
        from rhobust.models.network.assess import assess_module

        classes, labels, outcome = assess_module(model, X, y, threat, **options)
    else:
        X = X if hasattr(X, "shape") else np.asarray(X)
        classes, labels, outcome, frozen_text = _assess_estimator(model, X, y, threat, options)

    def under(other: Threat, **changes: Any) -> Report:
        return evaluate(model, X, y, other, **options | changes)

    return Report(threat, classes, labels, X, outcome, under, frozen_text)


def _assess_estimator(
    model: Any, X: Any, y: Any, threat: Threat, options: dict
) -> tuple[Array, Array, Outcome, list[Any]]:
    names = getattr(model, "columns_", None) or list(getattr(model, "feature_names_in_", ())) or None
    layout: Layout | None
    if isinstance(model, TableClassifier):
        layout, scorer = model.encoder_.layout_.marking(as_frame(X, names)), _layers(model.estimator_)
    elif type(model) is Pipeline:
        from rhobust.evaluation.pipelines import read_pipeline

        layout, scorer = read_pipeline(model, X, names, _layers(model[-1]))
    else:
        layout, scorer = None, _layers(model)

    if layout is None:
        matrix, names, decode = _numbers(X, names)
    else:
        matrix, names, decode = _encoded(X, layout)
        weights, offsets = scorer[0]  # markers of gaps that training never saw have no weight
        scorer[0] = np.pad(weights, [(0, 0), (0, layout.width - weights.shape[1])]), offsets
    if matrix.shape[1] != scorer[0][0].shape[1]:
        raise InputError(
            f"X has {matrix.shape[1]} features, but the model was fitted on {scorer[0][0].shape[1]}."
        )
    if not matrix.shape[0]:
        raise InputError("X has no rows.")
    if not all(np.isfinite(part).all() for layer in scorer for part in layer):
        raise InputError("The model's weights hold NaN or infinite values, so nothing can be said of it.")
    classes = np.asarray(model.classes_)
    if classes.ndim != 1 or len(scorer[-1][1]) != (1 if len(classes) == 2 else len(classes)):
        raise InputError(f"This {type(model).__name__} does not predict exactly one class for each row.")
    labels = class_indices(y, classes, matrix.shape[0])
    translation = translate(threat, matrix, layout, names, model if hasattr(model, "threat_") else None)
    region, movers, frozen_text = translation.region, threat.movers(classes), translation.still
    region.check(matrix)
    if len(scorer) == 1:
        outcome = LinearCase(*scorer[0], matrix, labels, region, movers).outcome()
    else:
        from rhobust.models.network.assess import assess_layers

        outcome = assess_layers(scorer, matrix, labels, region, movers, **options)
    return classes, labels, outcome.decoded(decode), frozen_text


def _numbers(X: Any, names: list[Any] | None) -> tuple[Matrix, list[Any] | None, Callable]:
    """X as a matrix in the model's order, its columns' names, and the way back for attacked rows."""
    if hasattr(X, "columns"):
        names = names or list(X.columns)
    chosen = select_columns(X, names) if names and hasattr(X, "columns") else X

    def decode(moved: Matrix) -> Any:
        if not isinstance(X, pd.DataFrame):
            return moved
        return pd.concat([pd.DataFrame(moved, X.index, names), X.drop(columns=names)], axis=1)[X.columns]

    return canonical(check_array(chosen, accept_sparse="csr", dtype=FLOATS, input_name="X")), names, decode


def _encoded(X: Any, layout: Layout) -> tuple[Matrix, list[Any], Callable]:
    """The same for a table with text or missing cells."""
    table = as_frame(X, layout.names)

    def decode(moved: Matrix) -> Any:
        decoded = layout.decode(table, moved)
        return decoded if hasattr(X, "columns") else decoded.to_numpy()

    return layout.encode(table), layout.encoded_names(), decode


def _layers(model: Any) -> list[tuple[Array, Array]]:
    """The model as weights and offsets with a ReLU between each two. A linear model is one such layer."""
    if isinstance(model, RobustLinearClassifier):
        return [(model.coef_, model.intercept_)]
    if isinstance(model, RobustClassifier):
        return list(model.layers_)
    from rhobust.models.linear.readers import coefficients

    return [coefficients(model)]


def _under_own_threat(pipeline: Pipeline, X: Any, y: Any, options: dict) -> Report:
    """A threat that was fitted behind preprocessing speaks of the preprocessed features."""
    from rhobust.models.linear.readers import column_usage

    front = pipeline[:-1]
    column_usage([front], np.shape(X)[1])
    report = evaluate(pipeline[-1], front.transform(X), y, **options)
    note = (
        "The threat is the last step's own, so it is in the units of the preprocessed features. "
        "Pass a threat to evaluate in the units of X."
    )

    def decode(moved: Any) -> Any:
        if not hasattr(front, "inverse_transform") or moved.shape != np.shape(X):
            raise InputError(f"The examples cannot be turned back into rows of X. {note}")
        changed = np.asarray(moved) != np.asarray(report.X)
        rows = np.where(changed.any(axis=1, keepdims=True), front.inverse_transform(moved), X)
        return pd.DataFrame(rows, X.index, X.columns) if isinstance(X, pd.DataFrame) else rows

    outcome = replace(report.outcome.decoded(decode), notes=(*report.outcome.notes, note))
    return replace(report, X=X, outcome=outcome)
