"""Merging new statements into a threat, column by column."""

import math
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.threat.features import Features, by_feature
from rhobust.threat.profile import Kind
from rhobust.threat.spec import Threat


def amended(threat: Threat, features: Features, **changes: Any) -> Threat:
    """The resolved ``threat`` with ``changes``, which are arguments of a threat.

    What they say of a column replaces what the threat said against it, and other columns keep their terms.

    >>> before = Threat(budget={"a": 1, "b": 2}, frozen=["c"])
    >>> amended(before, Features(3, "abc"), budget={"c": 3}, frozen=["a"])
    Threat(frozen=['a'], budget={'b': 2.0, 'c': 3})
    """

    def named(key: str) -> Array:
        given = changes.get(key)
        listed = key not in ("budget", "scale") or by_feature(given)
        return features.mask(given if listed else None, key)

    def joined(key: str, overruled: Array) -> list[Any] | tuple[()]:
        return features.chosen(features.mask(getattr(threat, key), key) & ~overruled | named(key)) or ()

    up, down = named("increase_only"), named("decrease_only")
    merged: dict[str, Any] = {
        "frozen": joined("frozen", named("budget") | named("scale") | up | down),
        "increase_only": joined("increase_only", down),
        "decrease_only": joined("decrease_only", up),
    }
    still = features.mask(merged["frozen"], "frozen")
    if threat.budget is not None:
        budget = features.values(threat.budget, math.nan, "budget")
        kept = ~np.isnan(budget) & ~still & ~(_text(threat, features) & np.isscalar(threat.budget))
        merged["budget"] = _chosen(features, kept, budget.tolist()) | changes.get("budget", {})
    if by_feature(changes.get("scale", threat.scale)):
        afresh = "radius" in changes and not by_feature(threat.scale)
        scale = features.values(None if afresh else threat.scale, 1, "scale")
        merged["scale"] = _chosen(features, (scale != 1) & ~still, scale.tolist()) | changes.get("scale", {})
    if by_feature(changes.get("bounds")) and threat.bounds is not None:
        terms = threat.terms(features.shape, features.names)
        kept = np.isfinite([terms.low, terms.high]).any(axis=0) & ~_text(threat, features)
        ends = list(zip(terms.low.tolist(), terms.high.tolist(), strict=True))
        merged["bounds"] = _chosen(features, kept, ends) | changes["bounds"]
    return threat.replace(**changes | merged)


def _chosen(features: Features, flags: Array, values: list[Any]) -> dict[Any, Any]:
    return dict(zip(features.chosen(flags), (values[at] for at in np.flatnonzero(flags)), strict=True))


def _text(threat: Threat, features: Features) -> Array:
    known = threat.profile
    return np.zeros(features.count, dtype=bool) if known is None else known.on(features).kinds == Kind.TEXT
