"""A large file goes through Arrow's reader, and must come out as a small one does."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

from rhobust import InputError, read_table
from rhobust._utils.frames import read_numbers
from rhobust.io import delimited, plain_rows
from rhobust.io.content import ReadAhead
from tests.io.test_tables import CSV, SAVED


def outcome(path, **options):
    try:
        table = read_table(path, "label", **options)
    except InputError as error:
        return str(error)
    categories = [list(cells.cat.categories) for _, cells in table.X.select_dtypes("category").items()]
    about = table.lines.tolist(), table.notes, table.source, str(table.kept)
    return table.X.to_csv(), categories, table.y.tolist(), *about


@pytest.fixture
def both_ways(tmp_path):
    """The outcome by the slow route and by the fast one, and the grid that the fast one made, if any."""

    def read(content, **options):
        (path := tmp_path / "table.csv").write_bytes(content)
        expected, taken, grid = outcome(path, **options), [], delimited._Large.grid
        with pytest.MonkeyPatch.context() as patch:
            for name, size in {"LARGE_BYTES": 0, "_HEAD_BYTES": 300, "_TAIL_BYTES": 100}.items():
                patch.setattr(delimited, name, size)
            for name, size in {"_PART_BYTES": 250, "_COLUMN_BYTES": 0}.items():
                patch.setattr(plain_rows, name, size)
            patch.setattr(delimited._Large, "grid", lambda large: taken.append(grid(large)) or taken[-1])
            return expected, outcome(path, **options), taken[0] if taken else None

    return read


def in_the_middle(line):
    lines = CSV.splitlines(keepends=True)
    return "".join([*lines[:20], line, *lines[20:]]).encode()


LARGE = SAVED | {
    "a blank line": in_the_middle("\n"),
    "an empty row": in_the_middle(",,,,\n"),
    "a short row": in_the_middle("1,Bonn,3\n"),
    "a stray word": in_the_middle("1,Bonn,many,2,good\n"),
    "a dash": in_the_middle("1,Bonn,-,2,good\n"),
    "a percentage": in_the_middle("1,Bonn,5%,2,good\n"),
    "infinity and NaN": in_the_middle("inf, Bonn ,NaN, 2,good\n"),
    "no label": in_the_middle("1,Bonn,1,2,\n"),
    "two lines in a cell": in_the_middle('1,"Bad\nEms",1,2,good\n'),
    "a bare return": in_the_middle("1,Bonn,1,2,good\r1,Ems,1,2,bad\n"),
    "two returns": in_the_middle("1,Bonn,1,2,good\r\r\n"),
    "a return in a cell": in_the_middle('1,"Bad\rEms",1,2,good\n'),
    "a line more and a line less": in_the_middle('1,"Bad\nEms",1,2,good\r1,Ems,1,2,bad\n'),
    "an open quote": in_the_middle('1,"Bonn,1,2,good\n'),
    "a quote behind a space": in_the_middle('1, "Bonn",1,2,good\n'),
    "hexadecimal": in_the_middle("0x1A,Bonn,1,2,good\n"),
    "a header wider than the rows": CSV.replace("\n", ",note\n", 1).encode(),
    "spaces around a category": in_the_middle("1, Bonn,1,2,good \n1,NA,1,2,bad\n"),
    "a category only where there is no label": in_the_middle("1,Ulm,1,2,\n"),
    "a title": b"Loans\n\n" + CSV.encode(),
}


@pytest.mark.parametrize("options", [{}, {"text": ["children"], "keep": ["income"]}], ids=["", "verbatim"])
@pytest.mark.parametrize("way", LARGE)
def test_the_fast_route_reads_as_the_slow_one(way, options, both_ways):
    expected, found, grid = both_ways(LARGE[way], **options)
    assert found == expected
    assert way not in ("plain", "German", "a dash", "a title", "byte-order mark and CRLF") or grid


#: Columns' cells. Which decimal mark a column has may turn on the others.
KINDS = [
    ["0.5", "12.25", "-3.125", "1.234", "1e-3"],
    ["0,5", "12,25", "-3,125", "1,234", "7"],
    ["1.234", "22.500", "7"],
    ["1,234", "22,500", "7"],
    ["1", "2", "30", "-4"],
    ["True", "False"],
    ["$1,250.50", "$3.10"],
    ["1.234,5", "17,25"],
    ["5%", "1.234%"],
    ["2024-01-31", "2023-12-01 10:30:00", "1999-02-03T04:05:06.789"],
    ["2024-01-31T00:00:00Z", "2024-06-01T12:00:00+02:00"],
    ["Bonn", "bonn", " Köln", "Bad Ems"],
]
STRAYS = ["", "NA", "?", "-", "inf", "word", "1,5", "1.5", "1,234", "1.234.567", "0000-01-01", "2024-02-30"]


def random_file(seed):
    """Its content, and the options to read it with."""
    random, text = np.random.default_rng(seed), io.StringIO()
    kinds = [KINDS[at] for at in random.integers(len(KINDS), size=random.integers(2, 5))]
    rows = np.column_stack([random.choice(kind, 80) for kind in [*kinds, ["yes", "no"]]]).astype(object)
    for _ in range(random.integers(3)):
        rows[random.integers(80), random.integers(len(kinds) + 1)] = random.choice(STRAYS)
    separator = str(random.choice([",", ";", "\t"]))
    csv.writer(text, delimiter=separator).writerows([[*"abcd"[: len(kinds)], "label"], *rows])
    options = [{}, {}, {}, {"decimal": "."}, {"decimal": ","}, {"ignore": ["a"]}, {"text": ["b"]}]
    return text.getvalue().encode(), options[random.integers(len(options))] | {"separator": separator}


def test_random_mixtures_of_marks_dates_and_stray_cells(both_ways):
    marks = set()
    for seed in range(150):
        content, options = random_file(seed)
        expected, found, grid = both_ways(content, **options)
        assert found == expected, seed
        marks.add(grid and grid.mark)
    assert marks >= {"", ".", ","}


@pytest.mark.parametrize("zone", ["", "Z", "-03:30"])
def test_moments_read_together_are_those_read_one_by_one(zone):
    microseconds = np.random.default_rng(0).integers(-(10**16), 10**16, 200).astype("datetime64[us]")
    texts = [None, *(f"{moment}{zone}" for moment in microseconds)]
    together, one_by_one = (
        read_numbers(pd.Series(texts, dtype=kind))[0] for kind in ("string[pyarrow]", object)
    )
    np.testing.assert_array_equal(together, one_by_one)


def test_a_file_that_is_read_ahead(tmp_path):
    (path := tmp_path / "table.csv").write_text(CSV, encoding="utf-8")
    assert outcome(ReadAhead(path)) == outcome(path)
    path.write_text("a,b\n1,2\n")
    assert outcome(ReadAhead(path)).startswith(f"{path}: ")
    with pytest.raises(FileNotFoundError):
        outcome(ReadAhead(tmp_path / "absent.csv"))
