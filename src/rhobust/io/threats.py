"""Threats as people type them, on the command line or in a TOML file."""

import tomllib
from pathlib import Path
from typing import Any

import numpy as np

from rhobust._utils.errors import InputError, choices, number
from rhobust.io.cells import decoded
from rhobust.io.dataset import Table, split_names
from rhobust.threat import Threat
from rhobust.threat.features import as_list

KEYS = (
    *("radius", "norm", "scale", "budget", "bounds", "frozen", "increase_only", "decrease_only"),
    *("attackers", "flips", "lies", "class_weight"),
)
_ALIASES = {"freeze": "frozen", "attacker": "attackers", "budgets": "budget", "class_weights": "class_weight"}


def read_settings(path: Path) -> dict[str, Any]:
    """The settings in a threat file. A key that is not known is an error, since a typo would weaken the threat."""
    try:
        content = tomllib.loads(decoded(path, "utf-8")[0])
    except (tomllib.TOMLDecodeError, InputError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as TOML: {error}") from None
    content = (
        content["threat"] if list(content) == ["threat"] and isinstance(content["threat"], dict) else content
    )
    if not content:
        raise InputError(f"{path} states no threat. Give it at least a radius, a budget, flips or lies.")
    settings = {_ALIASES.get(key, key.replace("-", "_")): value for key, value in content.items()}
    for key in settings.keys() - KEYS:
        raise InputError(f"{path}: {key!r} is not a setting of a threat. {choices(key, KEYS)}")
    return settings


def build_threat(settings: dict[str, Any], table: Table, model: Any = None) -> Threat:
    """The threat that ``settings`` state for a table, as changes to a fitted model's own if there is one.

    A radius such as "5%" is a share of each feature's range. With a model, ranges are those of its training.
    """
    changes: dict[str, Any] = {
        key: settings[key] for key in ("norm", "scale", "flips", "lies") if key in settings
    }
    if "radius" in settings:
        text = str(settings["radius"]).strip()
        share = text.endswith("%")
        changes["radius"] = number(text.removesuffix("%"), "The radius") / (100 if share else 1)
        changes.setdefault("scale", "range" if share else None)
    for key in ("frozen", "increase_only", "decrease_only"):
        if key in settings:
            changes[key] = [
                _feature(table, name) for name in split_names(as_list(settings[key]), table.source.columns)
            ]
    if "attackers" in settings:
        changes["attackers"] = [table.label(str(label)) for label in as_list(settings["attackers"])]
    if "budget" in settings:
        amounts = _mapping(settings["budget"], "budget").items()
        changes["budget"] = {
            _feature(table, name): number(value, f"The budget of {name}") for name, value in amounts
        }
    if isinstance(changes.get("scale"), dict):
        changes["scale"] = {_feature(table, name): value for name, value in changes["scale"].items()}
    if "bounds" in settings:
        given = settings["bounds"] if isinstance(settings["bounds"], dict) else {"": settings["bounds"]}
        named = {_feature(table, name): _interval(ends) for name, ends in given.items() if name}
        every = getattr(table.X, "columns", range(table.X.shape[1]))
        changes["bounds"] = (dict.fromkeys(every, _interval(given[""])) if "" in given else {}) | named
    if model is not None:
        if isinstance(changes.get("scale"), str):
            if changes["scale"] != "range":
                raise InputError("A model file holds only its features' ranges, so scale must be 'range'.")
            changes["scale"] = model.ranges_
        if changes.get("flips") and model.threat_.binary is None:
            changes["binary"] = Threat(flips=1).resolve(table.X).binary
        return model.threat_.replace(**changes)
    if not changes.keys() & {"radius", "budget", "flips"}:
        changes = {"radius": 0.02, "scale": "range"} | changes
    return Threat(**changes)


def class_weight(settings: dict[str, Any], table: Table) -> Any:
    """The ``class_weight`` that ``settings`` state: None, "balanced", or a weight for each label."""
    given = settings.get("class_weight")
    if given in (None, "balanced"):
        return given
    weights = {
        table.label(name): number(value, f"The weight of {name}")
        for name, value in _mapping(given, "class_weight").items()
    }
    for label in weights.keys() - set(classes := np.unique(table.y).tolist()):
        raise InputError(f"The weighted class {label!r} is not a class. {choices(label, classes)}")
    return weights


def _feature(table: Table, name: Any) -> Any:
    feature = table.feature(str(name))
    if table.source.indices is None and feature not in table.source.kinds:
        raise InputError(f"The threat names {name!r}, which is the target or is left out.")
    return feature


def _mapping(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{key} must give a number for each name, such as {{amount = 500}}, not {value!r}.")
    return value


def _interval(ends: Any) -> tuple[float, float]:
    parts = ends.replace(",", ":").split(":") if isinstance(ends, str) else as_list(ends)
    if len(parts) != 2:
        raise InputError(f"Bounds are LOW:HIGH, such as 0:1, or 0: for no upper bound, not {ends!r}.")
    low, high = (
        endless if end == "" else number(end, "A bound")
        for end, endless in zip(parts, (-np.inf, np.inf), strict=True)
    )
    return low, high
