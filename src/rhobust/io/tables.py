"""Reading a table from CSV, TSV, Excel, Parquet or svmlight."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rhobust._utils.errors import InputError, choices, listing
from rhobust._utils.spellings import plain, respelled
from rhobust.io.cells import as_text, decoded, delimited, spreadsheet
from rhobust.io.dataset import Source, Table, column_named, split_names
from rhobust.io.header import Grid, find_grid
from rhobust.io.svmlight import is_svmlight, read_svmlight
from rhobust.io.values import is_missing, parse_columns

_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_table(
    path: str | Path,
    target: str | int | None = None,
    *,
    like: Source | None = None,
    labelled: bool = True,
    ignore: Sequence[str] = (),
    text: Sequence[str] = (),
    header: bool | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read a table as people save it. What is ambiguous raises an ``InputError`` that names the place.

    Args:
        target: the label column, by name or by position (from 1; -1 is the last). svmlight needs none.
        like: a model's ``source_``; exactly its columns are then read, as it read them.
        labelled: whether labels are needed. If so, rows without one are left out, with a note.
        ignore, text: columns to leave out, and columns that are categories even if they hold numbers.
        header, encoding, separator, decimal, sheet: each is worked out from the file unless given.
    """
    path, target = Path(path), None if target is None else str(target)
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    path.stat()
    if like and labelled and target is None:
        target = like.target
    known = [name for name in like.columns if like.headed] if like else []
    notes: list[str] = []
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            grid, mark = _parquet(path), ""
        else:
            if path.suffix.lower() in _SPREADSHEETS:
                cells, notes = spreadsheet(path, sheet)
            else:
                content, notes = decoded(path, encoding)
                if is_svmlight(content):
                    if ignore or text:
                        raise InputError(
                            "svmlight has no named columns, so --ignore and --text do not apply."
                        )
                    return read_svmlight(content, like)
                cells = delimited(content, separator)
            made_up = like and not like.headed and target == like.target  # no header will hold this name
            grid, mark = find_grid(cells, None if made_up else target, known, header), cells.separator
        if like is not None:
            grid = _named_like(grid, like, header)
        table = _table(grid, target if labelled else None, labelled, like, ignore, text, decimal, mark)
        return replace(table, notes=[*notes, *table.notes])
    except InputError as error:
        raise InputError(" ".join([f"{path}: {error}", *notes])) from None


def _named_like(grid: Grid, like: Source, header: bool | None) -> Grid:
    """The grid under the model's names: by name if both files have a header, and otherwise by position."""
    if like.indices is not None:
        raise InputError("The model was fitted on an svmlight file, and needs one.")
    names = list(grid.columns)
    if grid.headed and (like.headed or set(like.kinds) <= set(names)):
        spelled = {plain(name): name for name in like.columns if name not in grid.columns}
        names = [name if name in like.columns else spelled.pop(plain(name), name) for name in names]
    else:
        orders = [
            list(like.columns),
            [name for name in like.columns if name != like.target],
            list(like.kinds),
        ]
        fitting = [order for order in orders if len(order) == len(names)]
        if not fitting or (like.headed and header is None):
            raise InputError(
                f"It has {len(names)} columns and none of the model's names, {listing(like.kinds)}. "
                "Add the header or, if it has the columns in the order of training, give --no-header."
            )
        names = fitting[0]
    if absent := [name for name in like.kinds if name not in names]:
        raise InputError(f"Columns that the model needs are missing: {listing(absent)}.")
    return replace(grid, columns=dict(zip(names, grid.columns.values(), strict=True)))


def _table(
    grid: Grid,
    target: str | None,
    labelled: bool,
    like: Source | None,
    ignore: Sequence[str],
    text: Sequence[str],
    decimal: str | None,
    separator: str,
) -> Table:
    names, notes, lines, columns = list(grid.columns), list(grid.notes), grid.lines, grid.columns
    y = None
    if labelled:
        if target is None:
            raise InputError(f"Name the column of labels with --target. {choices('', names)}")
        target = column_named(target, names)
        labels = _texts(columns[target])
        if (unlabelled := is_missing(labels)).all():
            raise InputError(f"The target {target!r} holds no labels.")
        if unlabelled.any():
            notes.append(
                f"Rows without a label are left out ({unlabelled.sum():,}): line {listing(lines[unlabelled])}."
            )
            columns = {name: cells.filter(~unlabelled) for name, cells in columns.items()}
            lines = lines[~unlabelled]
        y = respelled(labels.filter(~unlabelled).to_pandas()).to_numpy(dtype=str)
    left_out = {target, *(column_named(name, names) for name in split_names(ignore, names))}
    used = list(like.kinds) if like else [name for name in names if name not in left_out]
    if not used:
        raise InputError(
            "It has no column besides the target. If the separator was mistaken, give --separator."
        )
    kinds = (
        dict(like.kinds) if like else {column_named(name, names): "text" for name in split_names(text, names)}
    )
    typed = {name for name in used if pa.types.is_floating(columns[name].type) and kinds.get(name) != "text"}
    values = parse_columns(
        {name: _texts(columns[name]) for name in used if name not in typed},
        lambda row: f"line {lines[row]}",
        kinds=kinds,
        decimal=decimal,
        separator=separator,
    )
    X = pd.DataFrame(
        {name: columns[name].to_numpy(False) if name in typed else values[name] for name in used}
    )
    kinds = {name: "number" if X[name].dtype == float else "text" for name in used}
    for name in (name for name in used if kinds[name] == "number"):
        for row in np.flatnonzero(np.isinf(X[name])):
            raise InputError(
                f"In column {name!r}, line {lines[row]} is infinite. Mend the cell, or leave it empty."
            )
    return Table(X, y, lines, Source(target, names, kinds, grid.headed), notes)


def _texts(cells: pa.Array) -> pa.Array:
    if not pa.types.is_floating(cells.type):
        return cells
    coded = cells.dictionary_encode(null_encoding="encode")
    return pa.array(["" if v is None else as_text(v) for v in coded.dictionary.to_pylist()]).take(
        coded.indices
    )


def _parquet(path: Path) -> Grid:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(path).read()
    except pa.ArrowException as error:
        raise InputError(f"It cannot be read as Parquet: {error}") from None
    columns = {}
    for name in table.column_names:
        if name.startswith("__index_level_"):
            continue
        try:
            cells = table[name].combine_chunks()
            if (
                pa.types.is_floating(cells.type)
                or pa.types.is_integer(cells.type)
                or pa.types.is_decimal(cells.type)
            ):
                columns[name] = cells.cast(pa.float64(), safe=False)
            else:
                columns[name] = pc.utf8_trim_whitespace(cells.cast(pa.large_string()).fill_null(""))
        except (pa.ArrowException, KeyError):
            raise InputError(f"Column {name!r} is repeated, or holds neither numbers nor text.") from None
    if not table.num_rows:
        raise InputError("It has no rows.")
    return Grid(columns, np.arange(1, table.num_rows + 1), True, [])
