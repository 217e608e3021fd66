"""Threats as people type them, on the command line or in a TOML file."""

import tomllib
from collections.abc import Hashable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from rhobust._utils.errors import InputError, choices, number
from rhobust.io.content import as_utf8
from rhobust.io.dataset import Table, split_names
from rhobust.tabular.translation import Fitted, features_of, remembering
from rhobust.threat import Threat, default_threat
from rhobust.threat.amending import amended
from rhobust.threat.features import as_list, by_feature

#: {key: value} as they were typed.
Settings: TypeAlias = dict[str, Any]

KEYS = (
    *("radius", "norm", "scale", "budget", "bounds", "frozen", "increase_only", "decrease_only"),
    *("attackers", "flips", "lies", "class_weight"),
)
#: Among bounds by column, the name that stands for every column of numbers.
EVERY_COLUMN = ""
_ALIASES = {"freeze": "frozen", "attacker": "attackers", "budgets": "budget", "class_weights": "class_weight"}


def read_settings(path: Path) -> Settings:
    """The settings in a threat file. A key that is not known is an error, since a typo would weaken the threat."""
    try:
        content = tomllib.loads(as_utf8(path.read_bytes(), "utf-8")[0].decode())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as TOML: {error}") from None
    if list(content) == ["threat"] and isinstance(content["threat"], dict):
        content = content["threat"]
    if not content:
        raise InputError(f"{path} states no threat. Give it at least a radius, a budget, flips or lies.")
    typed: dict[str, str] = {}
    for spelling in content:
        key = spelling.replace("-", "_")
        key = _ALIASES.get(key, key)
        if key not in KEYS:
            raise InputError(f"{path}: {spelling!r} is not a setting of a threat. {choices(key, KEYS)}")
        if key in typed:
            raise InputError(
                f"{path} has both {typed[key]!r} and {spelling!r}, which are one setting. Join them."
            )
        typed[key] = spelling
    return {key: content[spelling] for key, spelling in typed.items()}


def merged(settings: Settings, options: Settings) -> Settings:
    """A file's settings with options on top. Lists are joined, and tables go column by column."""
    result = dict(settings)
    for key, value in options.items():
        before = settings.get(key)
        if before is None or not isinstance(value, dict | list):
            result[key] = value
        elif isinstance(value, list):
            result[key] = [*as_list(before), *value]
        else:
            result[key] = (_by_column(before) if key == "bounds" else _mapping(before, key)) | value
    return result


def build_threat(settings: Settings, table: Table, model: Fitted | None = None) -> Threat:
    """The threat that ``settings`` state for a table, merged into a fitted model's own if there is one.

    A radius such as "5%" is a share of each feature's range. With a model, ranges are those of its training.
    """
    changes = _sizes(settings) | _statements(settings, _Columns(table, model))
    if "attackers" in settings:
        changes["attackers"] = [table.label(str(label)) for label in as_list(settings["attackers"])]
    if model is None:
        if changes.keys() & {"radius", "budget", "flips"}:
            return Threat(**changes)
        return default_threat().replace(**changes)
    if changes.get("scale") == "std":
        raise InputError("A model file holds only its features' ranges, so scale must be 'range'.")
    if "radius" in changes and not by_feature(model.threat_.scale):
        changes.setdefault("scale", None)  # a bare number is in the data's own units
    return remembering(amended(model.threat_, features_of(model), **changes), model)


def class_weight(settings: Settings, table: Table) -> dict[Hashable, float] | str | None:
    """The ``class_weight`` that ``settings`` state: None, "balanced", or a weight for each label."""
    given = settings.get("class_weight")
    if given in (None, "balanced"):
        return given
    weights = {
        table.label(name): number(str(value), f"The weight of {name}")
        for name, value in _mapping(given, "class_weight").items()
    }
    classes = np.unique(table.y).tolist()
    if unknown := [label for label in weights if label not in classes]:
        raise InputError(f"The weighted class {unknown[0]!r} is not a class. {choices(unknown[0], classes)}")
    return weights


class _Columns:
    """From what a person calls a file's column to what a threat calls it."""

    def __init__(self, table: Table, model: Fitted | None) -> None:
        self._table = table
        used = list(table.source.kinds)
        self._labels = dict(zip(used, used if model is None else features_of(model).labels, strict=False))

    def one(self, name: object) -> Hashable:
        feature = self._table.feature(str(name))
        if self._table.source.indices is not None:
            return feature
        if feature not in self._labels:
            raise InputError(f"The threat names {name!r}, which is the target or is left out.")
        return self._labels[feature]

    def several(self, names: object) -> list[Hashable]:
        return [self.one(name) for name in split_names(as_list(names), self._table.source.columns)]

    def keys(self, values: dict[str, Any], key: str) -> dict[Hashable, Any]:
        """``values`` by feature. Two spellings of one column are refused."""
        spelled: dict[Hashable, str] = {}
        for name in values:
            first = spelled.setdefault(self.one(name), name)
            if first != name:
                raise InputError(f"{key} names one column twice, as {first!r} and as {name!r}. Keep one.")
        return {feature: values[name] for feature, name in spelled.items()}

    def numbers(self) -> list[Hashable]:
        """The features that hold numbers."""
        if self._table.source.indices is not None:
            return list(range(self._table.X.shape[1]))
        return [self._labels[name] for name, kind in self._table.source.kinds.items() if kind == "number"]


def _sizes(settings: Settings) -> dict[str, Any]:
    """The arguments of a threat that name no column."""
    changes: dict[str, Any] = {
        key: settings[key] for key in ("norm", "scale", "flips", "lies") if key in settings
    }
    if "radius" not in settings:
        return changes
    text = str(settings["radius"]).strip()
    radius = number(text.removesuffix("%"), "The radius")
    if not text.endswith("%"):
        return changes | {"radius": radius}
    if changes.get("scale", "range") != "range":
        raise InputError(
            f"The radius {text} is a share of each feature's range, but scale is {changes['scale']!r}. "
            "Give the radius as a bare number, or leave scale out."
        )
    return changes | {"radius": radius / 100, "scale": "range"}


def _statements(settings: Settings, columns: _Columns) -> dict[str, Any]:
    """The arguments of a threat that go by column."""
    changes: dict[str, Any] = {}
    for key in settings.keys() & {"frozen", "increase_only", "decrease_only"}:
        changes[key] = columns.several(settings[key])
    for key in ("budget", "scale") if isinstance(settings.get("scale"), dict) else ("budget",):
        if key in settings:
            amounts = _mapping(settings[key], key).items()
            changes[key] = columns.keys(
                {at: number(str(size), f"The {key} of {at}") for at, size in amounts}, key
            )
    if "bounds" in settings:
        named = {name: _interval(ends) for name, ends in _by_column(settings["bounds"]).items()}
        everywhere = named.pop(EVERY_COLUMN, None)
        others = dict.fromkeys(columns.numbers(), everywhere) if everywhere and named else {}
        changes["bounds"] = others | columns.keys(named, "bounds") if named else everywhere
    return changes


def _mapping(value: object, key: str) -> dict[str, Any]:
    if not isinstance(value, dict) or not value:
        raise InputError(f"{key} must give a number for each name, such as {{amount = 500}}, not {value!r}.")
    return value


def _by_column(bounds: object) -> dict[str, Any]:
    return bounds if isinstance(bounds, dict) else {EVERY_COLUMN: bounds}


def _interval(ends: object) -> tuple[float, float]:
    parts = ends.replace(",", ":").split(":") if isinstance(ends, str) else as_list(ends)
    if len(parts) != 2:
        raise InputError(f"Bounds are LOW:HIGH, such as 0:1, or 0: for no upper bound, not {ends!r}.")
    low, high = (
        endless if end == "" else number(str(end), "A bound")
        for end, endless in zip(parts, (-np.inf, np.inf), strict=True)
    )
    return low, high
