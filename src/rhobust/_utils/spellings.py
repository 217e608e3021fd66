"""The ways in which people spell one thing, and nothing."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import pandas as pd

MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "\\n")
MISSING_NUMBER = (*MISSING, "-", "--", "–", "—", ".", "none")
_PUNCTUATION = str.maketrans("‘’“”–—−", "''\"\"---", "\u200b\ufeff")


def plain(text: str) -> str:
    """Text as people compare it: case, white space, and the forms of accents, quotes and dashes aside."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PUNCTUATION).casefold().split())


def respelled(values: pd.Series, known: Sequence[Any] = ()) -> pd.Series:
    """Labels or categories with the spellings of one thing ("1", "1.0", "+1"; "Spam", "spam.") made the same.

    The spelling is the one among ``known``, or else the commonest. A single letter keeps its case.
    """
    present = values.value_counts(sort=False)
    spellings = [*known, *present[present > 0].sort_values(ascending=False, kind="stable").index]
    keys = [_meaning(str(spelling)) for spelling in spellings]
    chosen = dict(zip(reversed(keys), reversed(spellings), strict=True))
    mapping = {spelling: chosen[key] for key, spelling in zip(keys, spellings, strict=True)}
    mapping |= {spelling: spelling for spelling in known}
    return values if all(old is new for old, new in mapping.items()) else values.map(mapping).astype(object)


def _meaning(text: str) -> Any:
    whole = re.fullmatch(r"([+-]?(?:0|[1-9]\d{0,17}))(?:[.,]0{1,2}|\.0{4,})?", key := plain(text))
    return int(whole[1]) if whole else text if len(text) == 1 else key.removesuffix(".")
