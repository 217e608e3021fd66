"""Learning a table's layout from training rows."""

import re
from collections import Counter
from collections.abc import Hashable
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator, TransformerMixin

from rhobust._utils.arrays import Array, Matrix
from rhobust._utils.errors import InputError, listing
from rhobust._utils.frames import Rows, as_frame, distinct, with_numbers
from rhobust._utils.spellings import bit, meaning, spells_missing, two_levels
from rhobust.tabular.layout import Column, Layout
from rhobust.tabular.words import Words

#: Rarer categories share a column, since each would have too few rows to fit a weight on.
MAX_CATEGORIES = 200
#: A matrix is sparse if it would be large (64 MB) and at most a quarter of its cells could be set.
_LARGE_CELLS = 1 << 23
_SPARSE_WIDTHS = 4
#: A column holds messages if its texts have this many words on average. Names and labels have fewer.
_MESSAGE_WORDS = 2.5
#: Messages also vary: there are more than ``MAX_CATEGORIES`` of them, or at least this many and as large a share.
_FEWEST_MESSAGES, _MESSAGE_SHARE = 8, 0.25
_SAMPLE = 1000


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a table with text and missing cells into numbers, which keep their units.

    A missing number becomes the training median, and a 0/1 column marks it if training had such gaps. Dates and
    durations are numbers of days. A yes/no column is one 0/1 column, as if it held numbers.

    Other text becomes one 0/1 column per category, with the spellings of one thing merged, and "missing" is a
    category. Categories that occur once, or are not among the 200 commonest, share a column. An unseen category
    goes there too or, if there is no such column, counts as the commonest one.

    A column of messages becomes one 0/1 column for each word that is in at least two of them.

    Args:
        allow_sparse: whether messages, or a large table with many categories, may give a sparse matrix.
    """

    def __init__(self, allow_sparse: bool = True) -> None:
        self.allow_sparse = allow_sparse

    def fit(self, X: Rows, y: object = None) -> Self:
        """Learn ``layout_``."""
        table = as_frame(X)
        if table.columns.has_duplicates:
            repeated = table.columns[table.columns.duplicated()]
            raise InputError(f"Columns share a name: {listing(repeated)}. Rename them.")
        learnt = [_learn(cells) for _, cells in with_numbers(table).items()]
        columns = tuple(column for column, _ in learnt)
        gaps = tuple(column.name for column, has_gaps in learnt if has_gaps)
        width = sum(column.width for column in columns)
        wide = width > _SPARSE_WIDTHS * len(columns) and width * len(table) > _LARGE_CELLS
        sparse = self.allow_sparse and (wide or any(column.words for column in columns))
        self.layout_ = Layout(columns, marked=gaps, gaps=gaps, exact=False, sparse=sparse)
        return self

    def transform(self, X: Rows) -> Matrix:
        """The rows as numbers. Columns are matched by name."""
        return self.layout_.encode(X)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """A name for each column that ``transform`` gives."""
        return np.array(self.layout_.encoded_names(), dtype=object)


def _learn(cells: pd.Series) -> tuple[Column, bool]:
    """How to encode a column, and whether it needs a marker for its gaps."""
    if is_numeric_dtype(cells):
        known = cells.dropna().to_numpy(float)
        return Column(cells.name, _median(known)), len(known) < len(cells)
    counts = _counts(cells)
    has_gaps = counts.total() < len(cells)
    if _are_messages(counts) and (words := Words.learn(cells)).vocabulary:
        return Column(cells.name, 0, words=words), False
    if levels := two_levels(value for value, _ in counts.most_common()):
        ones = sum(count for value, count in counts.items() if bit(value))
        return Column(cells.name, float(2 * ones > counts.total()), levels=levels), has_gaps
    ranked = _merged(counts)
    common = min(sum(count > 1 for _, count in ranked), MAX_CATEGORIES)
    pooled = common < len(ranked)  # the first rare category then stands for all of them
    categories = (*(value for value, _ in ranked[: common + pooled]), *[None] * has_gaps)
    return Column(cells.name, common if pooled else 0, categories, pooled=pooled), False


def _median(known: Array) -> float:
    """The lower median, which is a value that the column really takes."""
    middle = (len(known) - 1) // 2
    return float(np.partition(known, middle)[middle]) if len(known) else 0.0


def _counts(cells: pd.Series) -> Counter[str]:
    """How often each text occurs, missing cells aside."""
    codes, values = distinct(cells)
    counts: Counter[str] = Counter()
    for value, count in zip(values, np.bincount(codes + 1)[1:].tolist(), strict=True):
        if not spells_missing(value):
            counts[str(value).strip()] += count
    return counts


def _merged(counts: Counter[str]) -> list[tuple[str, int]]:
    """The categories, commonest first, each under the commonest of its spellings."""

    def ranked(counts: Counter[str]) -> list[tuple[str, int]]:
        return sorted(counts.items(), key=lambda item: (-item[1], item[0]))

    spellings: dict[Hashable, str] = {}
    merged: Counter[str] = Counter()
    for text, count in ranked(counts):
        merged[spellings.setdefault(meaning(text), text)] += count
    return ranked(merged)


def _are_messages(counts: Counter[str]) -> bool:
    varied = len(counts) > MAX_CATEGORIES or len(counts) >= max(
        _FEWEST_MESSAGES, _MESSAGE_SHARE * counts.total()
    )
    if not varied:
        return False
    sample = list(counts)[:: max(1, len(counts) // _SAMPLE)]
    words = [sum(any(map(str.isalpha, word)) for word in text.split()) for text in sample]
    return bool(np.mean(words) >= _MESSAGE_WORDS)


def holds_messages(cells: pd.Series) -> bool:
    """Whether a column is free text, and not numbers, categories or identifiers."""
    return not is_numeric_dtype(cells) and _are_messages(_counts(cells))


def identifier_like(table: pd.DataFrame) -> list[Hashable]:
    """The columns that seem to name rows and not to describe them."""
    found = []
    for name, cells in table.items():
        cells = cells.dropna()
        whole = is_numeric_dtype(cells) and np.all(cells.to_numpy(float) % 1 == 0)
        if len(cells) < 20 or (is_numeric_dtype(cells) and not whole) or cells.nunique() < 0.9 * len(cells):
            continue
        if holds_messages(cells):
            continue
        called = re.search(r"(?i:(^|[\W_])(id|key|index|no|number))$|[a-z]I[Dd]$", str(name))
        if not whole or called or np.mean(np.diff(cells) > 0) > 0.7 or np.ptp(cells) < 1.2 * len(cells):
            found.append(name)
    return found
