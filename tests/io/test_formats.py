"""Archives, typed formats, odd cells, and the fast route for large files."""

import bz2
import datetime as dt
import gzip
import io
import lzma
import tracemalloc
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from rhobust import InputError, read_table
from rhobust.io import content
from tests.io.test_tables import CLEAN, CSV, same


def read(tmp_path, data, target="y", name="t.csv", **options):
    (path := tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_table(path, target, **options)


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


ARFF = (
    "% loans\n@relation loans\n@attribute income real\n@attribute city string\n@attribute rate numeric\n"
    "@attribute children integer\n@attribute label {good,bad}\n@data\n"
) + CLEAN.assign(city="'" + CLEAN.city + "'").to_csv(index=False, header=False, na_rep="?", sep="|").replace(
    "|", ","
)
FORMATS = {
    "t.csv.gz": gzip.compress(CSV.encode()),
    "t.csv.bz2": bz2.compress(CSV.encode()),
    "t.csv.xz": lzma.compress(CSV.encode()),
    "t.csv.zip": zipped(**{"loans/t.csv": CSV, "__MACOSX/loans/._t.csv": "junk"}),
    "t.zip": zipped(**{"t.parquet": CLEAN.to_parquet()}),
    "t.jsonl": CLEAN.to_json(orient="records", lines=True).encode(),
    "t.json": CLEAN.to_json(orient="records", indent=1).encode(),
    "t.arff": ARFF.encode(),
    "t.parquet": CLEAN.to_parquet(),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_table(name, tmp_path, monkeypatch):
    same(read(tmp_path, FORMATS[name], "label", name))
    if "zip" not in name:
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FORMATS[name])))
        same(read_table("-", "label"))


def test_a_parquet_folder(tmp_path):
    CLEAN[:25].to_parquet(tmp_path / "part-0.parquet")
    CLEAN[25:].to_parquet(tmp_path / "part-1.parquet")
    (tmp_path / "_SUCCESS").touch()
    same(read_table(tmp_path, "label"))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("t.zip", zipped(a="1", b="2"), "holds 'a', 'b'"),
        ("t.zip", b"x,y", "zip archive"),
        ("t.gz", gzip.compress(CSV.encode())[:-30], "damaged"),
        ("t.gz", gzip.compress(b"0" * 5000), "limit"),
        ("t.jsonl", b'{"x": 1, "y": 2}\n\n{"x": 1,\n', "Line 3"),
        ("t.jsonl", b'{"x": 1, "y": 2}\n3\n', "line 2 is not"),
        ("t.jsonl", b'{"a":' * 20 + b"1" + b"}" * 20, "nested"),
        ("t.arff", b"@relation r\n@attribute x real\n@data\nword\n", "ARFF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named(name, data, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(content, "MAX_UNPACKED_BYTES", 4000)
    with pytest.raises(InputError, match=cause):
        read(tmp_path, data, name=name)


def sheet(tmp_path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    return read_table(tmp_path / "t.xlsx", "y")


def test_typed_cells_are_never_parsed_as_text(tmp_path):
    table = sheet(tmp_path, [["a", "b", "y"], [1.125, "1,5", "p"], [2.5, 3.125, "q"], [3, "#DIV/0!", "p"]])
    np.testing.assert_array_equal(table.X, [[1.125, 1.5], [2.5, 3.125], [3, np.nan]])
    assert "'#DIV/0!' count as missing (1): line 4" in table.notes[0]
    lines = '{"a": 1.125, "b": "1,5", "c": {"d": true}, "y": 1}\n{"a": 2.5, "b": 3.125, "y": 0}\n'
    X = read(tmp_path, lines, name="t.jsonl").X
    np.testing.assert_array_equal(X[["a", "b", "c.d"]], [[1.125, 1.5, 1], [2.5, 3.125, np.nan]])


def test_parquet_types(tmp_path):
    frame = pd.DataFrame(
        {"d": [Decimal("0.1"), Decimal("2.7")], "zip": pd.Categorical(["10", "20"]), "y": [2**60, 2**60 + 1]},
        index=pd.Index([7, 3], name="customer"),
    )
    table = read(tmp_path, frame.to_parquet(), name="t.parquet")
    assert table.X.to_numpy().tolist() == [[0.1, "10"], [2.7, "20"]]
    assert table.y.tolist() == [str(2**60), str(2**60 + 1)] and "'customer'" in table.notes[0]


def test_dates_are_numbers_of_days(tmp_path):
    moments = [dt.datetime(1970, 1, 3, 12), dt.datetime(2020, 1, 1), None]
    frame = pd.DataFrame({"when": moments, "x": [1, 2, 3], "y": [0, 1, 0]})
    tables = [
        read(tmp_path, frame.to_csv(index=False)),
        read(tmp_path, frame.to_parquet(), name="t.parquet"),
        sheet(tmp_path, [["when", "x", "y"], *zip(moments, [1, 2, 3], [0, 1, 0], strict=True)]),
    ]
    for table in tables:
        np.testing.assert_array_equal(table.X.when, [2.5, 18262, np.nan])
        assert read(tmp_path, frame.to_csv(index=False), like=table.source).X.when[1] == 18262
        with pytest.raises(InputError, match="held dates in training, but line 2 has '43831'"):
            read(tmp_path, "when,x,y\n43831,1,0\n", like=table.source)
    assert "which part is the month" in read(tmp_path, "when,y\n1/2/2020,a\n3/4/2020,b\n").notes[0]


def test_repeated_and_infinite_cells_are_read_with_a_note(tmp_path):
    table = read(tmp_path, "a,a,b,b,y\n1,1,2,3,p\n4,4,-Infinity,5,q\n")
    assert list(table.X) == ["a", "b", "b.1"] and np.isnan(table.X.b[1])
    assert ["read once" in table.notes[0], "'b.1'" in table.notes[1], "line 3" in table.notes[2]] == [
        True
    ] * 3


@pytest.mark.parametrize(
    ("target", "names"), [("Y", ["X1"]), ("label", ["ID", "size"]), ("-1", ["ID", "size"])]
)
def test_two_headers(target, names, tmp_path):
    text = ",X1,Y\nID,size,label\n0,5,0\n1,7,1\n2,5,0\n"
    table = read(tmp_path, text, target)
    assert list(table.X) == names and table.y.tolist() == ["0", "1", "0"] and "Passed over" in table.notes[0]
    assert read(tmp_path, text, None, like=table.source).X.equals(table.X)


def test_a_time_is_not_taken_for_svmlight(tmp_path):
    assert read(
        tmp_path, "1,a,2020-01-01 12:10\n2,b,2020-01-02 12:00\n3,a,2020-01-03 00:00\n", 2
    ).X.shape == (3, 2)


def test_a_very_long_cell(tmp_path):
    assert len(read(tmp_path, f'x,y\n"{"word " * 40_000}end",a\nb c,b\n').X.x[0]) == 200_003


def test_memory_follows_the_cells_of_a_sparse_file(tmp_path):
    text = "".join(f"{row % 2} {row + 1}:1 {20_000_000 - row}:2\n" for row in range(40))
    read(tmp_path, "1 1:1\n", None)
    tracemalloc.start()
    table, peak = read(tmp_path, text, None), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6 and table.X[0, table.feature("20000000")] == 2 and table.names[-1] == "20000000"
    assert read(tmp_path, "0 1:3 77:1\n", None, like=table.source).X.toarray()[0, :2].tolist() == [3, 0]
