"""The few phrases that a report prints by itself."""

import math
from typing import Any

from rhobust._utils.errors import listing
from rhobust.threat import Threat
from rhobust.threat.features import as_list


def threat_in_words(threat: Threat) -> str:
    """Who may do what, and in which units."""
    norm = "ℓ∞" if threat.p == math.inf else f"ℓ{threat.p:g}"
    units = "in the features' own units" if threat.scale is None else "times each feature's scale"
    parts = [f"{norm} radius {threat.radius:g} {units}"] if threat.radius else []
    if threat.budget is not None:
        parts.append(f"{norm} budgets in the features' own units{_budgets(threat.budget)}")
    parts += [f"{count} {one if count == 1 else many}" for count, one, many in _counts(threat) if count]
    parts += ["within bounds"] if threat.bounds is not None else []
    who = (
        ""
        if threat.attackers is None
        else f"; only rows labelled {listing(as_list(threat.attackers))} attack"
    )
    return f"Threat: {', '.join(parts) or 'radius 0, so no row may change'}{who}."


def _counts(threat: Threat) -> list[tuple[int, str, str]]:
    return [(threat.flips, "flip", "flips"), (threat.lies, "lie", "lies")]


def _budgets(budget: Any, most: int = 6) -> str:
    if not hasattr(budget, "items"):
        return ""
    shown = [f"{name} {amount:g}" for name, amount in budget.items()]
    return f" ({', '.join(shown[:most])}{', …' if len(shown) > most else ''})"


def change_in_words(change: dict[Any, tuple[Any, Any]]) -> str:
    """Such as "income: 1000 → 1200; city: Rome → Oslo", with every digit that it takes to repeat the change."""
    return "; ".join(
        f"{feature}: {_cell(before)} → {_cell(after)}" for feature, (before, after) in change.items()
    )


def _cell(value: Any) -> str:
    return "missing" if value is None else str(value).removesuffix(".0")
