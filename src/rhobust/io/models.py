"""Model files: one JSON document with a format version and a list of typed steps. Nothing in it is run."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from rhobust._utils.atomic import write_atomically
from rhobust._utils.errors import InputError
from rhobust.estimators import RobustClassifier
from rhobust.io.dataset import Source
from rhobust.io.migrations import MIGRATIONS, Document
from rhobust.io.plain_data import from_json, to_json
from rhobust.models.base import FAMILIES, family
from rhobust.tabular.classifier import TableClassifier
from rhobust.tabular.encoder import TableEncoder
from rhobust.tabular.layout import Column, Layout
from rhobust.tabular.words import Words

FORMAT = "rhobust-model"
VERSION = 2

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
    content = to_json(
        {"steps": steps, "source": source and asdict(source), "fitted_on": getattr(model, "fitted_on_", None)}
    )
    document = {"format": FORMAT, "version": VERSION, "sha256": _digest(content), **content}
    write_atomically(path, json.dumps(document, allow_nan=False).encode())


def load_model(path: str | Path) -> Model:
    """The model in a file that ``save_model`` or ``rhobust fit`` wrote, in this release or an earlier one."""
    damaged = InputError(f"{path} is damaged, or is not a rhobust model file. Fit the model again.")
    try:
        document = json.loads(Path(path).read_bytes())
        kind, version, digest = (document.pop(key, None) for key in ("format", "version", "sha256"))
        if kind != FORMAT or type(version) is not int:
            raise damaged
        if version > VERSION:
            raise InputError(
                f"{path} has format version {version}, which is newer than the {VERSION} that this rhobust "
                "reads. Upgrade rhobust."
            )
        if digest != _digest(document):
            raise damaged
        for earlier in range(version, VERSION):
            MIGRATIONS[earlier](document)
        return _model(from_json(document))
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise damaged from None


def source_of(model: Model) -> Source:
    """How to read files for a model. One that was fitted in Python takes the columns that it was given."""
    if hasattr(model, "source_"):
        return model.source_
    names = [str(name) for name in model.columns_ or ()]
    headed = bool(names)
    names = names or [f"column_{number + 1}" for number in range(model.n_features_in_)]
    text = map(str, model.encoder_.layout_.text) if isinstance(model, TableClassifier) else ()
    return Source(None, names, dict.fromkeys(names, "number") | dict.fromkeys(text, "text"), headed)


def _digest(content: Document) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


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
    layout = model.encoder_.layout_
    columns = [
        {
            "name": column.name,
            "fill": column.fill,
            "categories": column.categories,
            "levels": column.levels,
            "words": column.words and column.words.vocabulary,
            "pooled": column.pooled,
        }
        for column in layout.columns
    ]
    return {
        "type": "table",
        "columns": columns,
        "marked": layout.marked,
        "sparse": layout.sparse,
        "threat": model.estimator.threat,
        "resolved_threat": model.threat_,
    }


def _model(document: Document) -> Model:
    *front, last = document["steps"]
    model: Model = _estimator(last)
    if front:
        [table] = front
        model = _table_classifier(table, model)
    if document["source"]:
        model.source_ = Source(**document["source"])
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
    columns = tuple(
        Column(
            column["name"],
            column["fill"],
            column["categories"] and tuple(column["categories"]),
            column["levels"] and tuple(column["levels"]),
            column["words"] and Words(tuple(column["words"])),
            column["pooled"],
        )
        for column in step["columns"]
    )
    marked = tuple(step["marked"])
    model = TableClassifier(clone(estimator).set_params(threat=step["threat"]))
    model.estimator_, model.threat_, model.encoder_ = estimator, step["resolved_threat"], TableEncoder()
    model.encoder_.layout_ = Layout(columns, marked, gaps=marked, exact=False, sparse=step["sparse"])
    return model
