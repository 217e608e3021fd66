"""Model files: one JSON document with a format version and a list of typed steps. Nothing in it is run."""

import hashlib
import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

import rhobust
from rhobust._utils.atomic import write_atomically
from rhobust._utils.errors import InputError
from rhobust.io.dataset import Source
from rhobust.losses import BUILT_IN, Formula, Loss
from rhobust.models.linear.estimator import RobustLinearClassifier
from rhobust.tabular.classifier import TableClassifier
from rhobust.tabular.encoder import TableEncoder
from rhobust.tabular.layout import Column, Layout
from rhobust.threat import Threat

FORMAT = "rhobust-model"
VERSION = 1
_ESTIMATORS = {"linear": "RobustLinearClassifier", "mlp": "RobustMLPClassifier"}
_LOSSES = {**BUILT_IN, "formula": Formula}


def save_model(model: Any, path: str | Path) -> None:
    """Write a fitted ``RobustLinearClassifier``, ``RobustMLPClassifier`` or ``TableClassifier``, atomically."""
    steps, estimator = [], model
    if isinstance(model, TableClassifier):
        check_is_fitted(model)
        layout, estimator = model.encoder_.layout_, model.estimator_
        columns = [asdict(column) for column in layout.columns]
        threats = {"threat": model.estimator.threat, "resolved_threat": model.threat_}
        steps.append({"type": "table", "columns": columns, "marked": layout.marked, **threats})
    kind = {name: kind for kind, name in _ESTIMATORS.items()}.get(type(estimator).__name__)
    if kind is None:
        raise InputError(f"Only rhobust's own estimators can be saved, not a {type(estimator).__name__}.")
    check_is_fitted(estimator)
    parameters = estimator.get_params(deep=False)
    if not isinstance(parameters["random_state"], int | np.integer):
        parameters["random_state"] = None
    layers = [(estimator.coef_, estimator.intercept_)] if kind == "linear" else estimator.layers_
    steps.append(
        {
            "type": kind,
            "parameters": parameters,
            "classes": estimator.classes_.tolist(),
            "columns": estimator.columns_,
            "resolved_threat": estimator.threat_,
            "loss": estimator.loss_,
            "ranges": estimator.ranges_,
            "layers": [
                {"weights": weights.tolist(), "offsets": offsets.tolist()} for weights, offsets in layers
            ],
        }
    )
    source = getattr(model, "source_", None)
    content = _plain(
        {"steps": steps, "source": source and asdict(source), "fitted_on": getattr(model, "fitted_on_", None)}
    )
    document = {"format": FORMAT, "version": VERSION, "sha256": _digest(content), **content}
    write_atomically(path, json.dumps(document, allow_nan=False).encode())


def load_model(path: str | Path) -> Any:
    """The model in a file that ``save_model`` or ``rhobust fit`` wrote."""
    try:
        document = json.loads(Path(path).read_bytes())
        kind, version, digest = (document.pop(key, None) for key in ("format", "version", "sha256"))
        if kind == FORMAT and isinstance(version, int) and version > VERSION:
            raise InputError(
                f"{path} has format version {version}, which is newer than the {VERSION} that this rhobust "
                "reads. Upgrade rhobust."
            )
        if kind != FORMAT or version != VERSION or digest != _digest(document):
            raise ValueError
        return _model(_typed(document))
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, RecursionError):
        raise InputError(f"{path} is damaged, or is not a rhobust model file. Fit the model again.") from None


def source_of(model: Any) -> Source:
    """How to read files for a model. One that was fitted in Python takes the columns that it was given."""
    if hasattr(model, "source_"):
        return model.source_
    names = [str(name) for name in model.columns_ or (f"column_{j + 1}" for j in range(model.n_features_in_))]
    text = map(str, model.encoder_.layout_.text) if isinstance(model, TableClassifier) else ()
    return Source(
        None, names, dict.fromkeys(names, "number") | dict.fromkeys(text, "text"), bool(model.columns_)
    )


def _model(document: dict[str, Any]) -> Any:
    *front, step = document["steps"]
    model = getattr(rhobust, _ESTIMATORS[step["type"]])(**step["parameters"])
    layers = [
        (np.array(layer["weights"], float), np.array(layer["offsets"], float)) for layer in step["layers"]
    ]
    if isinstance(model, RobustLinearClassifier):
        [(model.coef_, model.intercept_)] = layers
    else:
        model.layers_ = layers
    model.classes_, model.columns_ = np.array(step["classes"]), step["columns"]
    model.threat_ = step["resolved_threat"]
    model.loss_ = step["loss"]
    model.n_features_in_ = layers[0][0].shape[1]
    model.ranges_ = step["ranges"]
    if model.columns_ and all(isinstance(name, str) for name in model.columns_):
        model.feature_names_in_ = np.array(model.columns_, dtype=object)
    for table in front:
        estimator = model
        model = TableClassifier(type(estimator)(**step["parameters"] | {"threat": table["threat"]}))
        model.estimator_, model.threat_, model.encoder_ = estimator, table["resolved_threat"], TableEncoder()
        columns = (
            Column(c["name"], c["fill"], c["categories"] and tuple(c["categories"])) for c in table["columns"]
        )
        model.encoder_.layout_ = Layout(tuple(columns), tuple(table["marked"]))
    if document["source"]:
        model.source_ = Source(**document["source"])
    if document["fitted_on"]:
        model.fitted_on_ = document["fitted_on"]
    return model


def _digest(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _plain(value: Any) -> Any:
    """``value`` in strict JSON. What JSON lacks becomes {"$": its kind, "value": its content}."""
    if isinstance(value, Threat):
        return {"$": "threat", "value": _plain(value.get_params())}
    if isinstance(value, Loss):
        name = {kind: name for name, kind in _LOSSES.items()}.get(type(value), "formula")
        parameters = value.parameters | ({"formula": value.formula} if name == "formula" else {})
        return {"$": "loss", "value": [name, _plain(parameters)]}
    if isinstance(value, pd.Series):
        return {"$": "series", "value": _plain(list(value.items()))}
    if isinstance(value, dict):
        if "$" not in value and all(isinstance(key, str) for key in value):
            return {key: _plain(item) for key, item in value.items()}
        return {"$": "mapping", "value": _plain(list(value.items()))}
    if isinstance(value, np.ndarray):
        return {"$": "array", "value": _plain(value.tolist())}
    if isinstance(value, list | tuple | set | range | pd.Index):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"$": "float", "value": repr(value)}
    if not isinstance(value, str | int | float | None):
        raise InputError(f"A model file cannot hold {value!r}. Use text or numbers for names and labels.")
    return value


_READERS: dict[str, Any] = {
    "threat": lambda value: Threat(**value),
    "loss": lambda value: _LOSSES[value[0]](**value[1]),
    "series": lambda value: pd.Series(dict(value), dtype=float),
    "mapping": dict,
    "array": np.array,
    "float": float,
}


def _typed(value: Any) -> Any:
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$" in value:
        return _READERS[value["$"]](_typed(value["value"]))
    return {key: _typed(item) for key, item in value.items()}
