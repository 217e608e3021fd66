"""Values as strict JSON and back. What JSON lacks is written as {"$": its kind, "value": its content}."""

import math
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from rhobust._utils.errors import InputError
from rhobust.losses import BUILT_IN, Formula, Loss
from rhobust.threat import Threat
from rhobust.threat.profile import Profile

_LOSSES = {**BUILT_IN, "formula": Formula}
_SCALARS = (str, int, bool, type(None))


def to_json(value: Any) -> Any:
    """``value`` as nothing but dictionaries by text, lists, text, finite numbers and None."""
    if type(value) in _SCALARS or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, list | tuple | set | frozenset | range | pd.Index):
        return [to_json(item) for item in value]
    if isinstance(value, dict) and "$" not in value and all(isinstance(key, str) for key in value):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, np.str_ | np.bool_ | np.integer | np.floating):
        return to_json(value.item())
    kind, content = _tagged(value)
    return {"$": kind, "value": to_json(content)}


def _tagged(value: Any) -> tuple[str, Any]:
    match value:
        case float():
            return "float", repr(value)
        case dict():
            return "mapping", list(value.items())
        case np.ndarray():
            return "array", value.tolist()
        case pd.Series():
            return "series", list(value.items())
        case Threat():
            return "threat", value.get_params()
        case Profile():
            return "profile", vars(value)
        case Loss():
            name = {kind: name for name, kind in _LOSSES.items()}.get(type(value), "formula")
            return "loss", [
                name,
                value.parameters | ({"formula": value.formula} if name == "formula" else {}),
            ]
    raise InputError(f"A model file cannot hold {value!r}. Use text or numbers for names and labels.")


_READERS: dict[str, Callable[[Any], object]] = {
    "float": float,
    "mapping": dict,
    "array": np.array,
    "series": lambda items: pd.Series(dict(items)),
    "threat": lambda arguments: Threat(**arguments),
    "profile": lambda fields: Profile(**fields | {"measured": tuple(fields["measured"])}),
    "loss": lambda parts: _LOSSES[parts[0]](**parts[1]),
}


def _may_hold_tags(items: list[Any]) -> bool:
    """False for the long lists and tables of numbers that make up most of a model."""
    kinds = set(map(type, items))
    if kinds == {list}:
        kinds = set(map(type, chain.from_iterable(items)))
    return bool(kinds & {list, dict})


def from_json(value: Any) -> Any:
    """What ``to_json`` was given, with lists in place of other sequences."""
    if isinstance(value, list):
        return [from_json(item) for item in value] if _may_hold_tags(value) else value
    if not isinstance(value, dict):
        return value
    if "$" in value:
        return _READERS[value["$"]](from_json(value["value"]))
    return {key: from_json(item) for key, item in value.items()}
