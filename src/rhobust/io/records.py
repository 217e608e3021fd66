"""Formats that name and type their own columns: Parquet, JSON Lines and ARFF."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust._utils.frames import read_numbers
from rhobust.io.cells import Cells
from rhobust.io.header import Grid, named_grid

#: Objects inside a JSON record become columns such as "card.country", down to this depth.
MAX_NESTING = 8


def read_parquet(source: bytes | Path) -> Grid:
    """A Parquet file, or a folder of them. An index that pandas saved is no feature."""
    import pyarrow.parquet

    try:
        if isinstance(source, Path):
            table = pyarrow.parquet.read_table(source)
        else:
            table = pyarrow.parquet.ParquetFile(pa.py_buffer(source)).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"It cannot be read as Parquet: {error}") from None
    if not table.num_rows:
        raise InputError("It has no rows." if table.num_columns else "The folder holds no Parquet file.")
    indexes = [
        name
        for name in (table.schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(name, str)
    ]
    kept = [at for at, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    names = [table.column_names[at] for at in kept]
    columns = [_typed(table.column(at).combine_chunks()) for at in kept]
    grid = named_grid(names, columns, np.arange(1, table.num_rows + 1), headed=True)
    grid.indexes.update(set(indexes) & grid.columns.keys())
    grid.categories.update(field.name for field in table.schema if pa.types.is_dictionary(field.type))
    moments = (
        field.name
        for field in table.schema
        if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type)
    )
    grid.dates.update(grid.columns.keys() & moments)
    return grid


def _typed(cells: pa.Array) -> pa.Array:
    """Numbers stay numbers, dates become days, and the rest is text."""
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    kind = cells.type
    if pa.types.is_integer(kind) or pa.types.is_nested(kind):
        return cells
    if pa.types.is_floating(kind):
        return cells.cast(pa.float64())
    if pa.types.is_decimal(kind):
        return cells.cast(pa.string()).cast(pa.float64())  # which rounds as Python does
    if pa.types.is_temporal(kind) and not pa.types.is_time(kind):
        return pa.array(read_numbers(cells.to_pandas(date_as_object=False))[0], from_pandas=True)
    try:
        return pc.utf8_trim_whitespace(cells.cast(pa.large_string()).fill_null(""))
    except pa.ArrowException:
        return cells


def read_json(text: bytes) -> Grid:
    """One object a line, or one list of objects."""
    is_list = text.lstrip().startswith(b"[")
    records: list[dict[str, Any]] = []
    lines: list[int] = []
    for line, content in enumerate([text] if is_list else text.splitlines(), start=1):
        try:
            found = json.loads(content) if content.strip() else []
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"Line {line + getattr(error, 'lineno', 1) - 1} cannot be read as JSON."
            ) from None
        for record in found if is_list or not content.strip() else [found]:
            lines.append(len(lines) + 1 if is_list else line)
            if not isinstance(record, dict):
                raise InputError(f"Each record must be a JSON object, and that at line {lines[-1]} is not.")
            records.append(_flat(record))
    names = list(dict.fromkeys(name for record in records for name in record))
    return _grid(names, [[record.get(name) for name in names] for record in records], np.array(lines))


def _flat(record: dict[str, Any], prefix: str = "", depth: int = 1) -> dict[str, Any]:
    if depth > MAX_NESTING:
        raise InputError(f"{prefix[:-1]!r} is nested more than {MAX_NESTING} deep, which is the limit.")
    flat: dict[str, Any] = {}
    for name, value in record.items():
        flat |= (
            _flat(value, f"{prefix}{name}.", depth + 1) if isinstance(value, dict) else {prefix + name: value}
        )
    return flat


def read_arff(text: bytes) -> Grid:
    """Weka's format. A nominal attribute is text, even if its values are numerals."""
    import arff

    try:
        content = arff.loads(text.decode())
    except arff.ArffException as error:
        raise InputError(f"It cannot be read as ARFF: {error}") from None
    stripped = [line.strip() for line in text.splitlines()]
    start = next(at for at, line in enumerate(stripped) if line.lower().startswith(b"@data"))
    lines = [at + 1 for at, line in enumerate(stripped) if at > start and line and not line.startswith(b"%")]
    grid = _grid([name for name, _ in content["attributes"]], content["data"], np.array(lines))
    grid.categories.update(name for name, kind in content["attributes"] if isinstance(kind, list))
    return grid


def _grid(names: Sequence[str], rows: list[list[Any]], lines: Array) -> Grid:
    if not rows or not names:
        raise InputError("It has no rows.")
    cells, everyone = Cells.of_typed(zip(lines.tolist(), rows, strict=False)), np.arange(len(rows))
    columns = [cells.column(place, everyone) for place in range(len(names))]
    typed = [cells.numbers_in(place, everyone) for place in range(len(names))]
    return named_grid(names, columns, cells.lines, headed=True, typed=typed)
