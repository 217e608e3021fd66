"""The booster's settings, and what they are where the user leaves them to the data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real

from rhobust._utils.errors import InputError
from rhobust.models.training import Training

#: Bins are bytes, and bin 0 is for missing cells.
MAX_BINS = 255
#: What each setting may be: its type, and its least and greatest value. A float must exceed the least if
#: that is ``POSITIVE``.
POSITIVE = math.ulp(0.0)
RANGES = {
    "learning_rate": (Real, POSITIVE, math.inf),
    "max_iter": (Integral, 1, math.inf),
    "max_leaf_nodes": (Integral, 2, math.inf),
    "max_depth": (Integral, 1, math.inf),
    "min_samples_leaf": (Integral, 1, math.inf),
    "l2_regularization": (Real, 0, math.inf),
    "max_features": (Real, POSITIVE, 1),
    "max_bins": (Integral, 2, MAX_BINS),
    "min_split_gain": (Real, 0, math.inf),
}


@dataclass(frozen=True)
class Settings:
    """The estimator's arguments of the same names, none of them left open."""

    learning_rate: float = 0.25
    max_iter: int = 150
    max_leaf_nodes: int = 31
    max_depth: int = 12
    min_samples_leaf: int = 0
    l2_regularization: float = 1.0
    max_features: float = 1.0
    max_bins: int = 255
    min_split_gain: float = 1.0
    pulls: int = 5000


def choose_settings(data: Training, arguments: Mapping[str, float | None]) -> Settings:
    """The settings that the user gave, checked, and the others chosen for the data."""
    given = {name: _checked(name, arguments[name]) for name in RANGES if arguments[name] is not None}
    width = data.X.shape[1]
    return Settings(**{"max_features": min(1.0, 80 / width)} | given)


def _checked(name: str, value: float) -> float:
    kind, least, most = RANGES[name]
    if isinstance(value, kind) and least <= value <= most and math.isfinite(value):
        return int(value) if kind is Integral else float(value)
    what = "a whole number" if kind is Integral else "a number"
    lower = "above 0" if least == POSITIVE else f"of at least {least}"
    upper = f" and at most {most}" if most < math.inf else ""
    raise InputError(f"{name} must be None or {what} {lower}{upper}, not {value!r}.")
