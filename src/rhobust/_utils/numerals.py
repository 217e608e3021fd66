"""Numbers as people write them: with thousands separators, a decimal comma, a currency or a percent sign."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhobust._utils.arrays import Array

#: So many cells nearly always show that a column is of another kind.
TRIED_FIRST = 1000
_SEPARATORS = " '’\u00a0\u202f"
#: Patterns, and what they are replaced by, that leave a sign, digits and marks.
_DECORATIONS = (
    ("^true$", "1"),
    ("^false$", "0"),
    ("−", "-"),
    (r"[\s\x{a0}\x{202f}]*[%$€£¥₹][\s\x{a0}]*", ""),
    (r"^\((.*)\)$", r"-\1"),
    (r"^(.*\d)-$", r"-\1"),
)


def cast_or_none(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """None unless Arrow can read every text so. It is slow to fail, so it gets the first few by themselves."""
    with suppress(pa.ArrowInvalid):
        texts[:TRIED_FIRST].cast(kind)
        return texts.cast(kind)
    return None


def readings(texts: pa.Array) -> dict[str, Array]:
    """For each decimal mark, the numbers that the texts spell with it; NaN where they spell none.

    >>> {mark: numbers.tolist() for mark, numbers in readings(pa.array(["$1,250", "5%"])).items()}
    {'.': [1250.0, 0.05], ',': [1.25, 0.05]}
    """
    texts = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    percent = pc.match_substring_regex(texts, r"%[)-]?$").to_numpy(zero_copy_only=False)
    for pattern, replacement in _DECORATIONS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    infinite = pc.match_substring_regex(texts, "^[+-]?(inf|infinity|∞)$").to_numpy(zero_copy_only=False)
    return {mark: np.where(infinite, np.inf, _read(texts, mark) / np.where(percent, 100, 1)) for mark in ".,"}


def _read(texts: pa.Array, mark: str) -> Array:
    groups = ("." if mark == "," else ",") + _SEPARATORS
    whole = rf"(\d+|[1-9]\d{{0,2}}([{groups}]\d{{2,3}})*[{groups}]\d{{3}})"
    fits = pc.match_substring_regex(texts, rf"^[+-]?({whole}(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?$")
    plain = pc.replace_substring(pc.replace_substring_regex(texts, rf"^\+|[{groups}]", ""), ",", ".")
    return pc.if_else(fits, plain, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
