"""Numbers, names and changes as people write them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rhobust.workflow.parts import Name


def amount(value: Any) -> str:
    """A number to four figures, without an exponent where people would not write one.

    >>> amount(12345.6), amount(0.00001234), amount(2.0), amount(None)
    ('12,346', '0.000012', '2', 'missing')
    """
    if pd.isna(value):
        return "missing"
    if isinstance(value, bool) or not isinstance(value, float | int | np.number):
        return str(value)
    value = float(value)
    if 1e-7 <= abs(value) < 1e-3:
        return np.format_float_positional(value, 2, fractional=False, trim="-")
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def cell(value: Any) -> str:
    """A cell with every digit that it takes to repeat it."""
    if pd.isna(value):
        return "missing"
    return (
        np.format_float_positional(value, trim="-") if isinstance(value, float | np.floating) else str(value)
    )


def percent(share: float) -> str:
    """A rate that a person stated, such as "10%" or "0.05%"."""
    return f"{100 * share:g}%"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some(items: Iterable[Any], most: int = 6, separator: str = ", ") -> str:
    """The first few items, and how many more there are."""
    texts = list(map(str, items))
    if len(texts) <= most + 1:
        return separator.join(texts)
    return f"{separator.join(texts[:most])}{separator}and {len(texts) - most:,} more"


def part_name(name: Name) -> str:
    """A column's name, or a word with its column."""
    column = f"feature {name.column}" if isinstance(name.column, int) else str(name.column)
    return column if name.word is None else f"“{name.word}” in {column}"


def change_in_words(change: Mapping[Name, tuple[Any, Any]], most: int | None = None) -> str:
    """What the attacker does. With ``most``, only so many parts are named, and fine numbers are rounded."""
    steps = [_step(name, *ends, rounded=most is not None) for name, ends in change.items()]
    return some(steps, len(steps) if most is None else most, "; ")


def _step(name: Name, before: Any, after: Any, rounded: bool) -> str:
    if name.word is not None:
        return f"{'add' if after else 'remove'} {part_name(name)}"
    old, new = cell(before), cell(after)
    if rounded and isinstance(after, float) and len(new) > 10:
        old, new = next(
            pair for digits in range(4, 18) if (pair := _to_figures(before, after, digits))[0] != pair[1]
        )
    return f"{part_name(name)} {old} → {new}"


def _to_figures(before: float, after: float, digits: int) -> tuple[str, str]:
    return cell(float(f"{before:.{digits}g}")), cell(float(f"{after:.{digits}g}"))


def reason_in_words(column: Any, value: Any, word: str | None) -> str:
    """One reason for a prediction, such as "debt = 9000"."""
    name = part_name(Name(column, word))
    return name if word is not None else f"{name} is missing" if pd.isna(value) else f"{name} = {cell(value)}"
