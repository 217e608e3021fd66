"""A threat in the data's own units, for people."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from rhobust.reporting.words import amount, counted, some
from rhobust.tabular.translation import Allowance
from rhobust.threat import Threat
from rhobust.threat.features import as_list

#: Of more features than this, those that are alike are counted and not listed.
MOST_LISTED, MANY_ALIKE = 60, 10


def named(allowances: list[Allowance], names: Sequence[Hashable]) -> list[Allowance]:
    """The allowances under the names that the reader knows the features by."""
    return [replace(entry, name=name) for entry, name in zip(allowances, names, strict=True)]


def sentence(threat: Threat, allowances: list[Allowance]) -> str:
    """Who may do what, in one sentence. It says "every feature" only if every feature can move."""
    labels = " or ".join(map(str, as_list(threat.attackers)))
    who = "Any row" if threat.attackers is None else f"A row labelled {labels}"
    moving, parts = sum(map(_moves, allowances)), []
    if moving and threat.p == math.inf:
        which = (
            "every feature"
            if moving == len(allowances)
            else f"{moving:,} of its {len(allowances):,} features"
        )
        parts.append(
            f"move {which} {'by up to its budget' if moving == 1 else 'at once, each up to its budget'} (ℓ∞)"
        )
    elif moving:
        which = (
            "its features" if moving == len(allowances) else f"{moving:,} of its {len(allowances):,} features"
        )
        parts.append(f"move {which} by one whole budget between them (ℓ{threat.p:g})")
    if threat.flips:
        words = all(entry.kind == "words" for entry in allowances if entry.flips)
        flips = f"add or remove up to {counted(threat.flips, 'word')}"
        parts.append(flips if words else f"flip up to {threat.flips} of its 0/1 features")
    if threat.lies:
        parts.append(f"misreport up to {counted(threat.lies, 'column')}")
    return f"{who} may {' and '.join(parts)}." if parts else "No row can change by as much as one step."


def in_words(entry: Allowance) -> str:
    """What the attacker may do to one feature."""
    ways = []
    if entry.budget:
        ways.append(_budget(entry))
    if entry.flips:
        one_way = "" if entry.rise == entry.fall else f" to {int(entry.rise)}"
        ways.append("words may change" if entry.kind == "words" else f"may flip{one_way}")
    if entry.lies:
        ways.append("one step by a lie" if entry.kind == "whole" else "may be misreported")
    if entry.blanks:
        ways.append("may be left blank")
    words = ", ".join(ways) or "frozen"
    return f"text, {words}" if entry.kind == "text" else words


def budget_lines(allowances: list[Allowance]) -> list[tuple[str, str]]:
    """(feature, what may be done to it). Of very many features, the alike are counted and the rest cut off."""
    texts = [(str(entry.name), in_words(entry)) for entry in allowances]
    alike = Counter(text for _, text in texts) if len(texts) > MOST_LISTED else Counter()
    lines = [(f"{count:,} features", text) for text, count in alike.items() if count > MANY_ALIKE]
    lines += [(name, text) for name, text in texts if alike[text] <= MANY_ALIKE]
    rest = [(f"and {len(lines) - MOST_LISTED:,} more", "")] if len(lines) > MOST_LISTED else []
    return lines[:MOST_LISTED] + rest


def summary(allowances: list[Allowance]) -> list[str]:
    """The same in two or three short lines, however many features there are."""
    budgets, others = [], defaultdict(list)
    for entry in allowances:
        if _moves(entry):
            budgets.append(f"{entry.name} {_budget(entry)}")
        if entry.flips or entry.lies or entry.blanks:
            others["May flip" if entry.flips else "May be misreported"].append(entry.name)
        elif not _moves(entry):
            others["Cannot change"].append(entry.name)
    lines = [f"Budgets: {some(budgets, 8, '; ')}."] if budgets else []
    return lines + [f"{title}: {some(names)}." for title, names in others.items()]


def _moves(entry: Allowance) -> bool:
    """Whether the radius can take the feature to another value that it could really hold."""
    return entry.budget > 0 and entry.budget >= (entry.step or 0)


def _budget(entry: Allowance) -> str:
    words = f"{'±' if entry.rise and entry.fall else '+' if entry.rise else '−'}{amount(entry.budget)}"
    if not _moves(entry):
        return f"{words} (under one step)"
    if math.isfinite(entry.low) or math.isfinite(entry.high):
        return f"{words} within [{entry.low:g}, {entry.high:g}]"
    return words
