"""Estimators into model files, and out of them."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from rhobust._utils.errors import InputError
from rhobust.estimators import RobustClassifier
from rhobust.io.dataset import Source
from rhobust.io.documents import (
    layout_of,
    layout_step,
    opened_document,
    python_source,
    source_in,
    write_document,
)
from rhobust.io.migrations import Document
from rhobust.models.base import FAMILIES, family
from rhobust.tabular.classifier import TableClassifier
from rhobust.tabular.encoder import TableEncoder

Model: TypeAlias = RobustClassifier | TableClassifier


def save_model(model: Model, path: str | Path) -> None:
    """Write one of rhobust's fitted estimators, or a ``TableClassifier`` of one, atomically."""
    if isinstance(model, TableClassifier):
        check_is_fitted(model)
        steps = [_table_step(model), _estimator_step(model.estimator_)]
    else:
        steps = [_estimator_step(model)]
    if nested := [name for name in model.columns_ or () if isinstance(name, tuple)]:
        raise InputError(f"A model file cannot hold the column name {nested[0]!r}. Use text or numbers.")
    source = getattr(model, "source_", None)
    fitted_on = getattr(model, "fitted_on_", None)
    write_document(path, {"steps": steps, "source": source and asdict(source), "fitted_on": fitted_on})


def load_model(path: str | Path) -> Model:
    """The model in a file that ``save_model`` or ``rhobust fit`` wrote, in this release or an earlier one."""
    with opened_document(path) as document:
        return _model(document)


def source_of(model: Model) -> Source:
    """How to read files for a model. One that was fitted in Python takes the columns that it was given."""
    if hasattr(model, "source_"):
        return model.source_
    layout = model.encoder_.layout_ if isinstance(model, TableClassifier) else None
    return python_source(model.columns_, model.n_features_in_, layout)


def _family_of(estimator: Any) -> str:
    """The family whose own estimator this is. No other family is imported."""
    for name, package in FAMILIES.items():
        if (
            type(estimator).__module__.startswith(package)
            and type(estimator) is family(name).estimator_class()
        ):
            return name
    raise InputError(f"Only rhobust's own estimators can be saved, not a {type(estimator).__name__}.")


def _estimator_step(estimator: RobustClassifier) -> Document:
    name = _family_of(estimator)
    check_is_fitted(estimator)
    parameters = estimator.get_params(deep=False)
    if not isinstance(parameters["random_state"], int | np.integer):
        parameters["random_state"] = None
    return {
        "type": name,
        "parameters": parameters,
        "classes": estimator.classes_.tolist(),
        "columns": estimator.columns_,
        "resolved_threat": estimator.threat_,
        "loss": estimator.loss_,
        "ranges": estimator.ranges_,
        "model": estimator.snapshot().to_data(),
        "extras": estimator.extras(),
    }


def _table_step(model: TableClassifier) -> Document:
    threats = {"threat": model.estimator.threat, "resolved_threat": model.threat_}
    return layout_step(model.encoder_.layout_) | threats


def _model(document: Document) -> Model:
    *front, last = document["steps"]
    model: Model = _estimator(last)
    if front:
        [table] = front
        model = _table_classifier(table, model)
    if source := source_in(document):
        model.source_ = source
    if document["fitted_on"]:
        model.fitted_on_ = document["fitted_on"]
    return model


def _estimator(step: Document) -> RobustClassifier:
    estimator = family(step["type"]).estimator_class()(**step["parameters"])
    estimator.classes_ = np.array(step["classes"])
    estimator.columns_ = step["columns"]
    estimator.threat_ = step["resolved_threat"]
    estimator.loss_ = step["loss"]
    estimator.ranges_ = step["ranges"]
    estimator.n_features_in_ = len(step["ranges"])
    if step["columns"] and all(isinstance(name, str) for name in step["columns"]):
        estimator.feature_names_in_ = np.array(step["columns"], dtype=object)
    estimator.restore(step["model"])
    estimator.restore_extras(step["extras"])
    return estimator


def _table_classifier(step: Document, estimator: RobustClassifier) -> TableClassifier:
    model = TableClassifier(clone(estimator).set_params(threat=step["threat"]))
    model.estimator_, model.threat_, model.encoder_ = estimator, step["resolved_threat"], TableEncoder()
    model.encoder_.layout_ = layout_of(step)
    return model
