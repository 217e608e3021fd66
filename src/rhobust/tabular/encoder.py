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
from rhobust.tabular.columns import Column
from rhobust.tabular.layout import Layout
from rhobust.tabular.words import Words
from rhobust.threat.profile import Kind, column_kinds

#: Rarer categories share a column, since each would have too few rows to fit a weight on.
#: scikit-learn's histogram boosting, a baseline, takes no more than 255.
MAX_CATEGORIES = 200
#: A matrix is sparse if it would be large (64 MB) and at most a quarter of its cells could be set.
_LARGE_CELLS = 1 << 23
_SPARSE_WIDTHS = 4
#: A column holds messages if it has this many different texts, and they are longer than names on average.
_FEWEST_MESSAGES, _PHRASE_WORDS = 8, 2.5
#: Texts that repeat, so that under this share of them differ, are labels unless they are as long as sentences.
_VARIED_SHARE, _SENTENCE_WORDS = 0.25, 7
#: About this many texts have their words counted.
_SAMPLE = 1000
#: Identifiers nearly all differ, in enough rows for that to be no accident.
_FEWEST_IDENTIFIERS, _DISTINCT_SHARE = 20, 0.9
#: So do amounts. Numbers must also mostly rise from row to row, fill their span as serial numbers do, or be so named.
_RISING_SHARE, _SERIAL_SPAN = 0.7, 1.2
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|no|number))$|[a-z]I[Dd]$")


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a table with text and missing cells into numbers, which keep their units.

    A missing or infinite number becomes the training median, and a 0/1 column marks it if training had such
    gaps. Dates and durations are numbers of days. A yes/no column is one 0/1 column, as if it held numbers.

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
        numbers = cells.to_numpy(float)
        known = numbers[np.isfinite(numbers)]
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
    if len(counts) < _FEWEST_MESSAGES:
        return False
    sample = list(counts)[:: max(1, len(counts) // _SAMPLE)]
    words = np.mean([sum(any(map(str.isalpha, word)) for word in text.split()) for text in sample])
    if len(counts) >= _VARIED_SHARE * counts.total():
        return bool(words >= _PHRASE_WORDS)
    return bool(words >= _SENTENCE_WORDS and len(counts) > MAX_CATEGORIES)


def holds_messages(cells: pd.Series) -> bool:
    """Whether a column is free text, and not numbers, categories or identifiers."""
    return not is_numeric_dtype(cells) and _are_messages(_counts(cells))


def identifier_like(table: pd.DataFrame) -> list[Hashable]:
    """The columns that seem to name rows and not to describe them."""
    return [name for name, cells in table.items() if _is_identifier(cells.dropna())]


def _is_identifier(cells: pd.Series) -> bool:
    numeric = is_numeric_dtype(cells)
    has_fractions = numeric and column_kinds(cells.to_numpy(float)[:, None])[0] == Kind.REAL
    if len(cells) < _FEWEST_IDENTIFIERS or has_fractions:
        return False
    if cells.nunique() < _DISTINCT_SHARE * len(cells):
        return False
    if not numeric:
        return not holds_messages(cells)
    rising = np.mean(np.diff(cells) > 0) > _RISING_SHARE
    gapless = np.ptp(cells) < _SERIAL_SPAN * len(cells)
    return bool(rising or gapless or _IDENTIFIER_NAME.search(str(cells.name)))
