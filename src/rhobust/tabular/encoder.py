"""Learning a table's layout from training rows."""

import re
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator, TransformerMixin

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, listing
from rhobust.tabular.layout import Column, Layout

MAX_CATEGORIES = 200


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a DataFrame with text and missing cells into numbers, which keep their units.

    A missing number becomes the training median, and a 0/1 column marks it if training had such gaps.
    A text column becomes one 0/1 column per category, and "missing" is a category. Categories that occur
    once, or are not among the 200 commonest, share a column. An unseen category goes there too or, if
    there is no such column, counts as the commonest one.
    """

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn ``layout_``."""
        if X.columns.has_duplicates:
            raise InputError(
                f"Columns share a name: {listing(X.columns[X.columns.duplicated()])}. Rename them."
            )
        columns = tuple(_column(X[name]) for name in X.columns)
        gaps = [column.name for column in columns if column.categories is None and X[column.name].hasnans]
        self.layout_ = Layout(columns, tuple(gaps))
        return self

    def transform(self, X: pd.DataFrame) -> Array:
        """The rows as numbers. Columns are matched by name."""
        return self.layout_.encode(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """A name for each column that ``transform`` gives."""
        return np.array(self.layout_.encoded_names(), dtype=object)


def with_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """``table`` with numbers that were kept as text or objects made numeric. Categoricals stay as they are.

    A column of numbers with a stray word is refused: as text it would be frozen, and overstate robustness.
    """
    table = table.copy(deep=False)
    for position, (name, cells) in enumerate(table.items()):
        if is_numeric_dtype(cells) or cells.dtype.kind != "O" or isinstance(cells.dtype, pd.CategoricalDtype):
            continue
        numbers = pd.to_numeric(cells, errors="coerce")
        words = (numbers.isna() & cells.notna()).to_numpy()
        if not words.any():
            table.isetitem(position, numbers)
        elif mostly_numbers(numbers.dropna(), cells[words]):
            row = int(words.argmax())
            raise InputError(
                f"Column {name!r} holds numbers, but row {row} (counting from 0) holds {cells.iloc[row]!r}. "
                "Mend the cell or, if the column is text, give it the dtype 'category'."
            )
    return table


def mostly_numbers(numbers: pd.Series, words: pd.Series) -> bool:
    """Whether a column with both is one of numbers with stray words, and not one of text."""
    return len(numbers) >= len(words) or numbers.nunique() > 2 * words.nunique()


def identifier_like(table: pd.DataFrame) -> list[Any]:
    """The columns that seem to name rows and not to describe them."""
    found = []
    for name, cells in table.items():
        cells = cells.dropna()
        whole = is_numeric_dtype(cells) and np.all(cells.to_numpy(float) % 1 == 0)
        if len(cells) < 20 or (is_numeric_dtype(cells) and not whole) or cells.nunique() < 0.9 * len(cells):
            continue
        called = re.search(r"(?i:(^|[\W_])(id|key|index|no|number))$|[a-z]I[Dd]$", str(name))
        if not whole or called or np.mean(np.diff(cells) > 0) > 0.7 or np.ptp(cells) < 1.2 * len(cells):
            found.append(name)
    return found


def _column(cells: pd.Series) -> Column:
    if is_numeric_dtype(cells):
        known = cells.dropna().to_numpy(float)
        return Column(cells.name, float(np.quantile(known, 0.5, method="lower")) if len(known) else 0.0)
    counts = (
        cells.dropna().astype(str).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    )
    common = min(int((counts > 1).sum()), MAX_CATEGORIES)
    pooled = common < len(counts)  # the first rare category then stands for all of them
    categories = (*counts.index[: common + pooled], *([None] if cells.hasnans else []))
    return Column(cells.name, common if pooled else 0, categories)
