"""The layout of a table for someone else's model, which takes its cells exactly as they are."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from rhobust._utils.arrays import Matrix, is_sparse
from rhobust._utils.frames import distinct, read_numbers
from rhobust.tabular.columns import Column, gap_kind
from rhobust.tabular.encoder import MAX_CATEGORIES, holds_messages
from rhobust.tabular.layout import Layout
from rhobust.tabular.preprocessing.steps import Usage
from rhobust.tabular.words import Words

#: What a liar makes up for an encoder that accepts unknown categories.
UNSEEN = "(unseen)"


def pipeline_layout(rows: pd.DataFrame | Matrix, usage: Usage, blankable: set[int]) -> Layout:
    """The columns as a pipeline uses them. The ``blankable`` ones get a marker even if these rows have no gap."""
    if is_sparse(rows):
        return numbers_layout(range(rows.shape[1]))
    columns = []
    for position, (name, cells) in enumerate(rows.items()):
        if vectorizer := usage.vectorizers.get(position):
            vocabulary = tuple(vectorizer.get_feature_names_out())
            columns.append(Column(name, 0, words=Words(vocabulary, vectorizer.build_analyzer())))
        elif position in usage.categories:
            columns.append(_encoded_column(cells, usage.categories[position], position in usage.open_ended))
        elif position in usage.numbers or (
            is_numeric_dtype(cells) and not np.isinf(read_numbers(cells)[0]).any()
        ):
            columns.append(Column(name, 0.0))
        else:  # the pipeline drops it, so all that it holds is alike
            columns.append(Column(name, 0, (UNSEEN,)))
    marked, gaps = (
        tuple(columns[position].name for position in sorted(positions) if columns[position].single)
        for positions in (blankable | usage.gaps, usage.gaps)
    )
    return Layout(tuple(columns), marked, gaps, sparse=bool(usage.vectorizers)).marking(rows)


def observed_layout(table: pd.DataFrame) -> Layout:
    """For a model that cannot be read, the columns as these rows show them."""
    columns = []
    for name, cells in table.items():
        if _holds_numbers(cells):
            columns.append(Column(name, 0.0))
        elif holds_messages(cells):
            columns.append(Column(name, 0, words=Words.learn(cells, _plain_words, min_messages=1)))
        else:
            commonest = cells.value_counts().index[:MAX_CATEGORIES].tolist()
            columns.append(
                _encoded_column(cells[cells.isna() | cells.isin(commonest)], commonest, open_ended=False)
            )
    return Layout(tuple(columns), sparse=any(column.words for column in columns)).marking(table)


def numbers_layout(names: Any) -> Layout:
    """Columns that all hold numbers, with no gap."""
    return Layout(tuple(Column(name, 0.0) for name in names))


def _plain_words(message: str) -> list[str]:
    return "".join(letter if letter.isalnum() else " " for letter in message.lower()).split()


def _holds_numbers(cells: pd.Series) -> bool:
    """Text that spells numbers, such as a postcode, is text to the model."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return False
    if is_numeric_dtype(cells) or cells.dtype.kind in "mM":
        return True
    return (
        not any(isinstance(value, str) for value in distinct(cells)[1]) and not read_numbers(cells)[1].any()
    )


def _encoded_column(cells: pd.Series, listed: list[Hashable], open_ended: bool) -> Column:
    """The encoder's categories, any others among the cells, and each kind of empty cell in either."""
    known = [value for value in listed if not pd.isna(value)]
    empty = [*(value for value in listed if pd.isna(value)), *cells[cells.isna()].tolist()]
    gaps = list({gap_kind(value): value for value in empty}.values())
    strangers = cells.dropna()[~cells.dropna().isin(known)]
    only_nan = all(isinstance(value, float) for value in gaps)
    if strangers.empty and only_nan and (column := Column.of_categories(cells.name, known)).levels:
        return column
    unseen = strangers.iloc[:1].tolist()  # the model takes all unknown categories alike
    if open_ended and not unseen:  # a liar may make one up
        unseen = [_made_up(known)]
    return Column(cells.name, max(len(known) + len(unseen) - 1, 0), (*known, *unseen, *gaps))


def _made_up(known: list[Any]) -> Any:
    return UNSEEN if not known or isinstance(known[0], str) else max(known) + 1
