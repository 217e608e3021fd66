"""From whatever the user passed as a model, and its rows, to a ``Subject``."""

import copy
import warnings
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils.validation import check_is_fitted

from rhobust._utils.arrays import Array, frozen, is_sparse
from rhobust._utils.errors import InputError, listing
from rhobust._utils.frames import spelled_as_in
from rhobust._utils.labels import label_vector, positions_among
from rhobust.estimators import RobustClassifier
from rhobust.evaluation.rows import Rows
from rhobust.evaluation.subject import Subject, running_model
from rhobust.evaluation.wrappers import Unwrapped, own_threat, unwrap
from rhobust.models.base import Classifier, Snapshot, UnreadableError, families, runs_as
from rhobust.models.features import unchanged
from rhobust.tabular.classifier import TableClassifier
from rhobust.tabular.codes import OnCodes
from rhobust.tabular.preprocessing.columns import observed_layout
from rhobust.tabular.preprocessing.reader import read_steps
from rhobust.threat import Threat


def as_classifier(model: Any, X: Any) -> Classifier:
    """The model as something that has ``predict``."""
    for family in families():
        if (classifier := family.adapt(model, X)) is not None:
            return classifier
    if isinstance(model, str | PathLike):
        raise InputError(
            f"{model} is not an XGBoost, LightGBM or ONNX file. Open one of rhobust's own with load_model first."
        )
    if not callable(getattr(model, "predict", None)):
        raise InputError(f"A {type(model).__name__} is not a classifier: it has no predict.")
    if isinstance(model, BaseEstimator):
        if type(model).__module__.startswith(("sklearn.", "rhobust.")):
            check_is_fitted(model)
        if is_regressor(model):
            raise InputError(
                f"A {type(model).__name__} predicts numbers, and only classifiers can be evaluated."
            )
    return model


def read_subject(classifier: Any, X: Any, y: Any, threat: Threat) -> Subject:
    """Whatever cannot be read exactly is kept as a black box, with the reason."""
    rows = Rows.of(X, _column_names(classifier, X))
    _check_width(classifier, rows)
    y = label_vector(y.detach().cpu() if hasattr(y, "detach") else y, len(rows))
    classifier = classifier if hasattr(classifier, "classes_") else _Predictor.of(classifier, rows, y)
    classes = frozen(classifier.classes_)
    if classes.ndim != 1 or getattr(classifier, "multilabel_", False):
        raise InputError(f"This {type(classifier).__name__} does not predict exactly one class for each row.")
    if len(classes) < 2:
        raise InputError(f"The model knows only one class, {listing(classes)}. Two are needed.")
    all_classes, labels = _labels(y, classes, getattr(classifier, "positional_labels", False))
    subject = Subject(classifier, rows, classes, all_classes, labels, snapshot=None)
    try:
        return _read(subject, _had_gaps(threat) or _had_gaps(own_threat(classifier)))
    except UnreadableError as obstacle:
        return replace(
            subject, rows=_as_observed(rows), obstacle=str(obstacle), description=_name(classifier)
        )


def _had_gaps(threat: Threat | None) -> bool:
    return bool(threat and threat.profile and threat.profile.gaps)


def _column_names(classifier: Any, X: Any) -> list[Any] | None:
    """The columns that the model takes, as X spells them. None if it goes by position."""
    if isinstance(classifier, TableClassifier) and hasattr(X, "columns"):
        return classifier.encoder_.layout_.names_in(X)
    names = list(getattr(classifier, "columns_", None) or getattr(classifier, "feature_names_in_", ()))
    if names == [f"Column_{number}" for number in range(len(names))]:  # which LightGBM makes up
        return None
    return spelled_as_in(X, names)


def _check_width(classifier: Any, rows: Rows) -> None:
    expected = getattr(classifier, "n_features_in_", None)
    if len(rows.shape) == 1 and expected is not None and rows.shape[0] != expected:
        raise InputError(f"X has {rows.shape[0]} features, but the model was fitted on {expected}.")


def _read(subject: Subject, had_gaps: bool) -> Subject:
    parts = unwrap(subject.classifier)
    if isinstance(parts.core, TableClassifier):
        subject = _read_table_classifier(subject, parts)
    else:
        subject = _read_pipeline(subject, parts, had_gaps)
    if subject.snapshot is None or parts.is_second is None:
        return subject
    snapshot, doubt = parts.thresholded(subject.snapshot, _precision(subject, parts))
    return replace(subject, snapshot=snapshot, doubt=doubt)


def _snapshot(core: Any) -> Snapshot:
    for family in families():
        if (snapshot := family.read(core)) is not None:
            return snapshot
    raise UnreadableError(f"{_name(core)} is not a kind of model that can be read exactly")


def _name(classifier: Any) -> str:
    return f"this {type(classifier.model if isinstance(classifier, _Predictor) else classifier).__name__}"


def _read_pipeline(subject: Subject, parts: Unwrapped, had_gaps: bool) -> Subject:
    snapshot, rows = _snapshot(parts.core), subject.rows
    subject = replace(subject, description=snapshot.describe())
    needs_layout = snapshot.categories or (snapshot.takes_missing and (had_gaps or rows.numbers is None))
    if not parts.steps and not needs_layout:
        if rows.matrix.shape[1] != snapshot.n_features:
            raise InputError(
                f"X has {rows.matrix.shape[1]} features, but the model takes {snapshot.n_features}."
            )
        fitted = parts.core if isinstance(parts.core, RobustClassifier) else None
        return replace(subject, snapshot=snapshot, fitted=fitted, is_own=fitted is subject.classifier)
    table = rows.matrix if is_sparse(rows.given) else rows.table
    with warnings.catch_warnings(action="ignore"):  # about the probes, which are not the user's rows
        steps = read_steps(copy.deepcopy(parts.steps), table, rows.as_input, snapshot, had_gaps)
    fitted = parts.core if isinstance(parts.core, RobustClassifier) and not parts.steps else None
    return replace(
        subject,
        rows=rows.laid_out(steps.layout),
        snapshot=snapshot.behind(steps.features),
        floors=steps.floors,
        fitted=fitted,
    )


def _read_table_classifier(subject: Subject, parts: Unwrapped) -> Subject:
    table = parts.core
    if parts.steps or not runs_as(table, TableClassifier):
        raise UnreadableError("a TableClassifier is read only as it is, with no step before it")
    layout = table.encoder_.layout_.marking(subject.rows.table)
    rows = subject.rows.laid_out(layout)
    subject = replace(subject, rows=rows, fitted=table, notes=tuple(layout.read(rows.table).notes))
    core = table.estimator_
    try:
        snapshot = _snapshot(core.model if isinstance(core, OnCodes) else core)
    except UnreadableError as obstacle:
        return replace(subject, obstacle=str(obstacle), description=_name(core))
    description = snapshot.describe()
    if isinstance(core, OnCodes):
        snapshot = snapshot.behind(core.features(layout.width))
    elif layout.width > snapshot.n_features:  # markers of gaps that training never saw have no weight
        snapshot = snapshot.behind(unchanged(layout.width, snapshot.n_features))
    return replace(subject, snapshot=snapshot, description=description)


def _as_observed(rows: Rows) -> Rows:
    is_array = not hasattr(rows.given, "columns") and rows.given.dtype != object
    if is_sparse(rows.given) or len(rows.shape) > 1 or (is_array and rows.numbers is not None):
        return rows
    layout = observed_layout(rows.table)
    return rows.laid_out(layout if layout.text or layout.marked else None)


def _precision(subject: Subject, parts: Unwrapped) -> float:
    """The relative rounding of the responses that a threshold is applied to."""
    with running_model():
        X = subject.rows.for_model(np.zeros(1, dtype=int))
        for step in parts.steps:
            X = step.transform(X)
        method = "predict_proba" if hasattr(parts.core, "predict_proba") else "decision_function"
        return float(np.finfo(getattr(parts.core, method)(X).dtype).eps)


def _labels(y: Array, classes: Array, positional: bool) -> tuple[Array, Array]:
    """The classes and then the labels that they lack, and each row's position among those."""
    if positional and len(classes) == 2 and y.dtype.kind in "if":
        y = np.where(y == -1, 0, y)
    labels = positions_among(y, classes)
    unknown = labels == len(classes)
    if not unknown.any():
        labels.flags.writeable = False
        return classes, labels
    row = int(unknown.argmax())
    if positional:
        raise InputError(f"The label {listing([y[row]])} is not a class index from 0 to {len(classes) - 1}.")
    if unknown.all() or pd.isna(y).any():
        row = int(pd.isna(y).argmax()) if pd.isna(y).any() else row
        raise InputError(
            f"The label {listing([y[row]])} (row {row}) is not one of the model's classes, {listing(classes)}."
        )
    codes, others = pd.factorize(y[unknown])
    labels = labels.astype(np.intp)
    labels[unknown] = len(classes) + codes
    return np.array([*classes.tolist(), *others.tolist()], dtype=object), frozen(labels)


@dataclass(frozen=True)
class _Predictor:
    """An object that has ``predict`` and does not list its classes. It may give labels, or a score for each class."""

    model: Any
    classes_: Array
    positional_labels: bool

    @classmethod
    def of(cls, model: Any, rows: Rows, y: Array) -> "_Predictor":
        X = _as_observed(rows).for_model(np.arange(len(rows)))
        with running_model():
            answers = np.asarray(model.predict(X))
        if answers.ndim == 2 and answers.shape[1] > 1:
            return cls(model, np.arange(answers.shape[1]), positional_labels=True)
        if answers.dtype.kind == "f" and not np.isin(answers, y).any():
            raise InputError(
                f"The model predicts numbers such as {answers.flat[0]:g}, and not the labels of y."
            )
        return cls(
            model,
            pd.unique(np.concatenate([np.sort(pd.unique(y)), answers.ravel()])),
            positional_labels=False,
        )

    def predict(self, X: Any) -> Array:
        answers = np.asarray(self.model.predict(X))
        return answers.argmax(axis=1) if self.positional_labels else answers

    def decision_function(self, X: Any) -> Array:
        """Only the model's own list of classes could say which of its other scores is whose."""
        if not self.positional_labels:
            raise NotImplementedError
        return self.model.predict(X)
