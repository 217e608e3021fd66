"""The ways in which people spell one thing: a category, yes and no, or nothing."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from numbers import Real

import numpy as np
import pandas as pd

#: What a missing cell may hold, in lower case, and what it may hold among numbers.
MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n")
MISSING_NUMBER = (*MISSING, "-", "--", "–", "—", ".", "none")
#: The meanings that stand for 0 and for 1.
_BITS = ((0, 1), ("false", "true"), ("no", "yes"), ("n", "y"), ("N", "Y"), ("f", "t"), ("F", "T"))
_PUNCTUATION = str.maketrans("‘’“”–—−", "''\"\"---", "\u200b\ufeff")


def plain(text: str) -> str:
    """Text as people compare it: case, white space, and the forms of accents, quotes and dashes aside."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PUNCTUATION).casefold().split())


def meaning(value: object) -> int | str:
    """What the spellings of one thing share. A single letter keeps its case.

    >>> [meaning(value) for value in ("1", 1.0, "+1", " Spam.", "A")]
    [1, 1, 1, 'spam', 'A']
    """
    text = str(value).strip()
    key = plain(text)
    if whole := re.fullmatch(r"([+-]?(?:0|[1-9]\d{0,17}))(?:[.,]0{1,2}|\.0{4,})?", key):
        return int(whole[1])
    return text if len(text) == 1 else key.removesuffix(".")


def spells_missing(value: object, spellings: tuple[str, ...] = MISSING) -> bool:
    """Whether a cell is text that stands for no value."""
    return isinstance(value, str) and value.strip().lower() in spellings


def respelled(values: pd.Series, known: Sequence[Hashable] = ()) -> pd.Series:
    """Labels or categories with the spellings of one thing ("1", "1.0", "+1"; "Spam", "spam.") made the same.

    The spelling is the one among ``known``, or else the commonest.
    """
    present = values.value_counts(sort=False)
    spellings = [*known, *present[present > 0].sort_values(ascending=False, kind="stable").index]
    keys = [meaning(spelling) for spelling in spellings]
    chosen = dict(zip(reversed(keys), reversed(spellings), strict=True))
    mapping = {spelling: chosen[key] for key, spelling in zip(keys, spellings, strict=True)}
    mapping |= {spelling: spelling for spelling in known}
    return values if all(old is new for old, new in mapping.items()) else values.map(mapping).astype(object)


def bit(value: object) -> int | None:
    """0 or 1 for a cell that spells one of them, such as False or "yes", and otherwise None."""
    key = _bit_meaning(value)
    return next((pair.index(key) for pair in _BITS if key in pair), None)


def two_levels(values: Iterable[Hashable]) -> tuple[Hashable, Hashable] | None:
    """How a column with these values spells 0 and 1, or None if it is not a column of yes and no.

    >>> two_levels(["Yes", "No"]), two_levels(["no"]), two_levels(["n", "t"])
    (('No', 'Yes'), ('no', 'yes'), None)
    """
    spelled: dict[object, Hashable] = {}
    for value in values:
        spelled.setdefault(_bit_meaning(value), value)
        if len(spelled) > 2:
            return None
    lone_letter = len(spelled) == 1 and all(isinstance(key, str) and len(key) == 1 for key in spelled)
    for zero, one in _BITS:
        if spelled and spelled.keys() <= {zero, one} and not lone_letter:
            return spelled.get(zero, zero), spelled.get(one, one)
    return None


def _bit_meaning(value: object) -> object:
    return value if isinstance(value, Real | np.bool_) else meaning(value)
