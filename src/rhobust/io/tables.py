"""Reading a table from any of the formats that people keep them in."""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, choices, listing
from rhobust._utils.spellings import plain, respelled
from rhobust.io.cells import as_text
from rhobust.io.content import as_utf8, read_content
from rhobust.io.dataset import Source, Table, column_named, split_names
from rhobust.io.delimited import read_delimited
from rhobust.io.header import Grid, Wanted
from rhobust.io.plain_rows import CODED
from rhobust.io.records import read_arff, read_json, read_parquet
from rhobust.io.svmlight import is_svmlight, read_svmlight
from rhobust.io.values import ISO_DATE, Spelling, is_missing, parse_columns

_SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')
_ARFF = re.compile(rb"(\s*%[^\n]*\n)*\s*@relation\s", re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"\d\d?[./-]\d\d?[./-]\d\d(\d\d)?( |$)")


def read_table(
    path: str | os.PathLike[str],
    target: str | int | None = None,
    *,
    like: Source | None = None,
    labelled: bool = True,
    ignore: Sequence[str] = (),
    text: Sequence[str] = (),
    keep: Sequence[str] = (),
    header: bool | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read a table as people save it. What is ambiguous raises an ``InputError`` that names the place.

    Args:
        path: a file, which may be compressed; a folder of Parquet files; or "-" for standard input.
        target: the label column, by name or by position (from 1; -1 is the last). svmlight needs none.
        like: a model's ``source_``; exactly its columns are then read, as it read them.
        labelled: whether labels are needed. If so, rows without one are left out, with a note.
        ignore, text: columns to leave out, and columns that are categories even if they hold numbers.
        keep: columns to copy to ``kept``, as the file spells them.
        header, encoding, separator, decimal, sheet: each is worked out from the file unless given.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    if target is None and like is not None:
        target = like.target if labelled else None
    request = _Request(
        None if target is None else str(target), like, labelled, ignore, text, keep, header, decimal
    )
    notes: list[str] = []
    try:
        table = _read(path, request, encoding, separator, sheet, notes)
        if not isinstance(table, Table):
            table = request.table(table)  # which also lets go of the grid, so that its memory can be released
    except InputError as error:
        name = "Standard input" if os.fspath(path) == "-" else os.fspath(path)
        raise InputError(" ".join([f"{name}: {error}", *notes])) from None
    if labelled:  # Arrow and the C library would otherwise keep it throughout a fit
        pa.default_memory_pool().release_unused()
        pa.system_memory_pool().release_unused()
    return replace(table, notes=[*notes, *table.notes])


def _read(
    path: str | os.PathLike[str],
    request: "_Request",
    encoding: str | None,
    separator: str | None,
    sheet: str | None,
    notes: list[str],
) -> Grid | Table:
    """The format goes by the content where that shows it, since standard input has no name."""
    if Path(path).is_dir():
        return read_parquet(Path(path))
    data, suffix = read_content(path)
    if suffix in (".parquet", ".pq") or (data.startswith(b"PAR1") and data.endswith(b"PAR1")):
        return read_parquet(data)
    if suffix in _SPREADSHEETS or data.startswith(b"PK\x03\x04"):
        from rhobust.io.spreadsheets import read_spreadsheet

        return read_spreadsheet(data, sheet, request.wanted)
    data, guessed = as_utf8(data, encoding)
    notes += guessed
    if suffix in (".jsonl", ".ndjson", ".json") or _JSON.match(data):
        return read_json(data)
    if suffix == ".arff" or _ARFF.match(data):
        return read_arff(data)
    if is_svmlight(data):
        if request.ignore or request.text or request.keep:
            raise InputError("svmlight has no named columns, so --ignore, --text and --keep do not apply.")
        return read_svmlight(data.decode(), request.like)
    return read_delimited(data, separator, request.decimal, request.wanted, request.verbatim)


@dataclass(frozen=True)
class _Request:
    """What is asked of a file's columns."""

    target: str | None
    like: Source | None
    labelled: bool
    ignore: Sequence[str]
    text: Sequence[str]
    keep: Sequence[str]
    header: bool | None
    decimal: str | None

    @property
    def wanted(self) -> Wanted:
        like = self.like
        if like is None or like.headed:
            return Wanted(self.target, like.columns if like else (), self.header)
        is_made_up = self.target == like.target
        return Wanted(None if is_made_up else self.target, (), self.header)

    def verbatim(self, names: list[str]) -> Collection[str]:
        """Which of a file's columns must be read as they are spelled, though they may look like numbers."""
        with suppress(InputError):  # it is raised again once the file is read
            own = (
                names
                if self.like is None
                else self._model_names(names, headed=names[-1] != f"column_{len(names)}")
            )
            chosen = {*self._named(self.text, own), *self._named(self.keep, own), *self._text_of_model}
            chosen |= {column_named(self.target, own)} if self.target else set()
            return {name for name, alias in zip(names, own, strict=True) if alias in chosen}
        return names

    @property
    def _text_of_model(self) -> list[str]:
        return [name for name, kind in self.like.kinds.items() if kind == "text"] if self.like else []

    @staticmethod
    def _named(given: Sequence[str], names: list[str]) -> list[str]:
        return [column_named(name, names) for name in split_names(given, names)]

    def _model_names(self, names: list[str], headed: bool) -> list[str]:
        """What the model calls a file's columns: by name if both files have a header, and otherwise by position."""
        like = self.like
        assert like is not None
        if like.indices is not None:
            raise InputError("The model was fitted on an svmlight file, and needs one.")
        if headed and (like.headed or set(like.kinds) <= set(names)):
            given, known = set(names), set(like.columns)
            spelled = {plain(name): name for name in like.columns if name not in given}
            names = [name if name in known else spelled.pop(plain(name), name) for name in names]
        else:
            orders = [
                list(like.columns),
                [name for name in like.columns if name != like.target],
                list(like.kinds),
            ]
            fitting = [order for order in orders if len(order) == len(names)]
            if not fitting or (like.headed and self.header is None):
                raise InputError(
                    f"It has {len(names)} columns and none of the model's names, {listing(like.kinds)}. "
                    "Add the header or, if it has the columns in the order of training, give --no-header."
                )
            names = fitting[0]
        present = set(names)
        if absent := [name for name in like.kinds if name not in present]:
            raise InputError(f"Columns that the model needs are missing: {listing(absent)}.")
        return names

    def table(self, grid: Grid) -> Table:
        """The features and labels in a grid."""
        if self.like is not None:
            grid = grid.renamed(self._model_names(list(grid.columns), grid.headed))
        names, target, y = list(grid.columns), None, None
        if self.labelled:
            if self.target is None:
                raise InputError(f"Name the column of labels with --target. {choices('', names)}")
            target = column_named(self.target, names)
            grid, y = _labelled_rows(grid, target)
        kinds = self._kinds(grid, target)
        X = _features(grid, kinds, self.decimal, self.like.dates if self.like else ())
        kinds = {name: "number" if X[name].dtype == float else "text" for name in kinds}
        kept = {
            name: _texts(grid, name).to_numpy(zero_copy_only=False) for name in self._named(self.keep, names)
        }
        source = Source(
            target, names, kinds, grid.headed, dates=[name for name in kinds if name in grid.dates]
        )
        return Table(X, y, grid.lines, source, grid.notes, kept=kept)

    def _kinds(self, grid: Grid, target: str | None) -> dict[str, str]:
        """The columns that are features, each with "number", "text", or "" if its cells are to decide."""
        names = list(grid.columns)
        left_out = {target, *self._named(self.ignore, names)}
        if self.like is not None:
            return dict(self.like.kinds)
        text = self._named(self.text, names)
        if indexes := grid.indexes - left_out - set(text):
            grid.notes.append(f"Left out as the rows' index: {listing(sorted(indexes))}.")
        left_out |= indexes
        used = [name for name in names if name not in left_out]
        if not used:
            raise InputError(
                "It has no column besides the target. If the separator was mistaken, give --separator."
            )
        return {name: "text" if name in text or name in grid.categories else "" for name in used}


def _labelled_rows(grid: Grid, target: str) -> tuple[Grid, Array]:
    labels = _texts(grid, target)
    labelled = ~is_missing(labels)
    if not labelled.any():
        raise InputError(f"The target {target!r} holds no labels.")
    if not labelled.all():
        lines = grid.lines[~labelled]
        grid.notes.append(f"Rows without a label are left out ({len(lines):,}): line {listing(lines)}.")
        columns = {name: _decoded(cells).filter(labelled) for name, cells in grid.columns.items()}
        typed = {name: None if numbers is None else numbers[labelled] for name, numbers in grid.typed.items()}
        grid, labels = (
            replace(grid, columns=columns, typed=typed, lines=grid.lines[labelled]),
            labels.filter(labelled),
        )
    codes, spellings = pd.factorize(respelled(labels.dictionary_encode().to_pandas()))
    return grid, np.array(spellings.tolist(), dtype=str)[codes]


def _features(grid: Grid, kinds: dict[str, str], decimal: str | None, dates: Sequence[str]) -> pd.DataFrame:
    """An infinite cell counts as missing, since no model can take it."""
    typed = {name for name, kind in kinds.items() if kind != "text" and _is_number(grid.columns[name])}
    spellings = [_spelling(grid, name) for name in kinds if name not in typed]
    grid.dates.update(
        column.name for column in spellings if kinds[column.name] != "text" and column.days is not None
    )
    for name in dates:
        _check_dates(grid, name)
    values = parse_columns(
        spellings,
        lambda row: f"line {grid.lines[row]}",
        kinds=kinds,
        decimal=decimal,
        separator=grid.separator,
        shown=grid.mark if typed else "",
    )
    for name in kinds:
        if name in typed:
            values[name] = grid.columns[name].to_numpy(zero_copy_only=False).astype(float, copy=False)
        if not isinstance(values[name], np.ndarray):
            if not kinds[name] and all(_DAY_AND_MONTH.match(str(cell)) for cell in values[name].categories):
                grid.notes.append(
                    f"Column {name!r} is read as text, since its dates do not say which part is the month. "
                    "Written as 2024-12-31, they would be numbers of days."
                )
        elif (infinite := np.isinf(values[name])).any():
            values[name] = np.where(infinite, np.nan, values[name])
            lines = grid.lines[infinite]
            grid.notes.append(
                f"Infinite cells of {name!r} count as missing ({len(lines):,}): line {listing(lines)}."
            )
    return pd.DataFrame({name: values[name] for name in kinds}, copy=False)


def _spelling(grid: Grid, name: str) -> Spelling:
    if grid.columns[name].type == CODED:
        return Spelling.of_coded(name, grid.columns[name])
    return Spelling(name, _texts(grid, name), grid.typed.get(name))


def _check_dates(grid: Grid, name: str) -> None:
    """Refuse anything else where a model was fitted on dates. A spreadsheet's serial numbers would pass for days."""
    if name in grid.dates:
        return
    cells = _texts(grid, name)
    odd = ~is_missing(cells) & ~pc.match_substring_regex(cells, ISO_DATE).to_numpy(zero_copy_only=False)
    if odd.any():
        row = int(odd.argmax())
        raise InputError(
            f"Column {name!r} held dates in training, but line {grid.lines[row]} has {cells[row].as_py()[:60]!r}. "
            "Write dates as 2024-12-31."
        )


def _is_number(cells: pa.Array) -> bool:
    return pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)


def _decoded(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if cells.type == CODED else cells


def _texts(grid: Grid, name: str) -> pa.Array:
    """A column as a CSV file would spell it."""
    cells = _decoded(grid.columns[name])
    if pa.types.is_large_string(cells.type):
        return cells
    if not _is_number(cells):
        raise InputError(f"Column {name!r} holds neither numbers nor text. Leave it out with --ignore.")
    coded = cells.dictionary_encode(null_encoding="encode")
    return pa.array(map(as_text, coded.dictionary.to_pylist()), pa.large_string()).take(coded.indices)
