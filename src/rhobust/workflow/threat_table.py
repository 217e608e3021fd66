"""A threat in the data's own units, for people."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from rhobust.threat import Region, Threat
from rhobust.threat.features import as_list


@dataclass(frozen=True)
class Allowance:
    """What the attacker may do to one feature. ``budget`` is in its own units; None if it is not nudged."""

    feature: str
    budget: float | None
    text: str


def sentence(threat: Threat) -> str:
    """Who may do what, in one sentence."""
    who = (
        "Any row"
        if threat.attackers is None
        else f"A row labelled {' or '.join(map(str, as_list(threat.attackers)))}"
    )
    parts = []
    if threat.radius or threat.budget is not None:
        if threat.p == math.inf:
            parts.append("move every feature at once, each up to its budget (ℓ∞)")
        else:
            parts.append(f"move its features by one whole budget between them (ℓ{threat.p:g})")
    if threat.flips:
        parts.append(f"flip up to {threat.flips} of its 0/1 features")
    if threat.lies:
        parts.append(f"misreport up to {threat.lies} of its text columns")
    return f"{who} may {' and '.join(parts)}." if parts else "No row may change: the radius is 0."


def allowances(threat: Threat, region: Region, names: list[Any], text: list[Any]) -> list[Allowance]:
    """One entry per feature; ``region`` is the threat on those features."""
    entries, categorical = [], set(text)
    for j, name in enumerate(names):
        budget, rise, fall = None, region.rise[j], region.fall[j]
        if name in categorical:
            words = "text, may be misreported" if threat.lies and rise else "text, frozen"
        elif region.binary[j]:
            words = "may flip" if rise and fall else f"may flip to {int(rise)}"
        elif region.radius * region.scale[j] == 0:
            words = "frozen"
        else:
            budget = float(region.radius * region.scale[j])
            words = f"{'±' if rise and fall else '+' if rise else '−'}{amount(budget)}"
            if np.isfinite([region.low[j], region.high[j]]).any():
                words += f" within [{region.low[j]:g}, {region.high[j]:g}]"
        entries.append(Allowance(str(name), budget, words))
    return entries


def grouped(entries: list[Allowance], most: int = 60) -> list[tuple[str, str]]:
    """(feature, budget) lines. Of very many features, those that are alike are counted, and the rest cut off."""
    counts = Counter(entry.text for entry in entries) if len(entries) > most else Counter()
    lines = [(f"{count:,} features", text) for text, count in counts.items() if count > 10]
    lines += [(entry.feature, entry.text) for entry in entries if counts[entry.text] <= 10]
    return lines[:most] + [(f"and {len(lines) - most:,} more", "")] * (len(lines) > most)


def amount(value: Any) -> str:
    """A number to four figures, without an exponent where people would not write one."""
    if not isinstance(value, float | int | np.number):
        return str(value)
    value = float(value)
    if 1e-7 <= abs(value) < 1e-3:
        return np.format_float_positional(value, 2, fractional=False, trim="-")
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
