import numpy as np
import pandas as pd
import pytest

from rhobust import InputError, read_table

RANDOM = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "income": RANDOM.uniform(500, 90_000, 40).round(2),
        "city": RANDOM.choice(["Zürich", "Köln", "Saint-Étienne, Loire"], 40),
        "rate": np.where(np.arange(40) % 9 == 4, np.nan, RANDOM.normal(size=40).round(3)),
        "children": RANDOM.integers(4, size=40),
        "label": RANDOM.choice(["good", "bad"], 40),
    }
)
CSV = CLEAN.to_csv(index=False)


def grouped(table, thousands, decimal):
    marks = str.maketrans({",": thousands, ".": decimal})
    return table.assign(income=[f"{value:,.2f}".translate(marks) for value in table.income])


SAVED = {
    "plain": CSV.encode(),
    "byte-order mark and CRLF": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "carriage returns": CSV.replace("\n", "\r").encode(),
    "UTF-16 with tabs": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows-1252": CSV.encode("cp1252"),
    "German": grouped(CLEAN, ".", ",").to_csv(index=False, sep=";", decimal=",").encode(),
    "French": grouped(CLEAN, "\u202f", ",").to_csv(index=False, sep=";", decimal=",").encode(),
    "thousands and currency": grouped(CLEAN, ",", ".")
    .assign(income=lambda t: "$" + t.income)
    .to_csv(index=False)
    .encode(),
    "bars and question marks": CLEAN.to_csv(index=False, sep="|", na_rep="?").encode(),
    "spaces": CLEAN.to_csv(index=False, sep=" ", na_rep="NA").encode(),
    "comma and space": CLEAN.to_csv(index=False, sep="|", quoting=2).replace("|", ", ").encode(),
    "title, blanks and total": (
        "Loans in May\n\n" + CSV.replace("\n", "\n,,,,\n", 3) + "Total,,1,2,\n"
    ).encode(),
    "trailing separators": CSV.replace("\n", ",\n").encode(),
    "dashes under the header": CSV.replace("\n", "\n-,-,--,-,-\n", 1).encode(),
    "another case in one label": CSV.replace("good", "Good", 1).encode(),
}


def same(table, names=None):
    expected = CLEAN.drop(columns="label")
    pd.testing.assert_frame_equal(
        table.X.astype(object), expected.set_axis(names or expected.columns, axis=1).astype(object)
    )
    assert table.y.tolist() == CLEAN.label.tolist()


@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them(way, tmp_path):
    (path := tmp_path / "table.csv").write_bytes(SAVED[way])
    same(read_table(path, "label"))
    same(read_table(path, -1))


def test_without_a_header(tmp_path):
    CLEAN.to_csv(path := tmp_path / "table.data", index=False, header=False)
    same(read_table(path, 5), [f"column_{j}" for j in (1, 2, 3, 4)])


def test_excel_and_parquet(tmp_path):
    CLEAN.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    CLEAN.set_axis(np.arange(40)[::-1] ** 2).to_parquet(tmp_path / "t.parquet")
    same(read_table(tmp_path / "t.xlsx", "label"))
    same(read_table(tmp_path / "t.parquet", "label"))


def test_a_cover_sheet_is_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Exported on Monday": ["by the bank"]}).to_excel(book, sheet_name="About", index=False)
        CLEAN.to_excel(book, sheet_name="Loans", index=False)
    same(read_table(tmp_path / "t.xlsx", "label"))


def test_a_table_of_one_column_is_found_behind_an_empty_sheet(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,a\n2,b\n")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame().to_excel(book, sheet_name="Empty")
        pd.DataFrame({"x": [3, 4]}).to_excel(book, sheet_name="Rows", index=False)
    like = read_table(tmp_path / "t.csv", "y").source
    assert read_table(tmp_path / "t.xlsx", like=like, labelled=False).X.x.tolist() == [3, 4]


def test_utf_8_is_never_mistaken_and_any_other_encoding_is_noted(tmp_path):
    (path := tmp_path / "t.csv").write_bytes(("x,y\n" + "−1.5,sí\n−2,año\n" * 50).encode())
    table = read_table(path, "y")
    assert (table.X.x[0], table.y[:2].tolist(), table.notes) == (-1.5, ["sí", "año"], [])
    path.write_bytes(("x,y\n" + "1,да\n2,нет\n" * 50).encode("cp1251"))
    assert "--encoding" in read_table(path, "y").notes[0]
    assert read_table(path, "y", encoding="cp1251").y[:2].tolist() == ["да", "нет"]


def test_svmlight(tmp_path):
    (path := tmp_path / "words").write_text("# words\n+1 1:1 4:2.5\n-1\n\n-1 2:1 # a remark\n")
    table = read_table(path)
    assert table.X.toarray().tolist() == [[1, 0, 0, 2.5], [0, 0, 0, 0], [0, 1, 0, 0]]
    assert (table.y.tolist(), table.lines.tolist(), table.feature("4")) == (["+1", "-1", "-1"], [2, 3, 5], 3)
    path.write_text("1 2:1 9:1\n")
    assert read_table(path, like=table.source).X.toarray().tolist() == [[0, 1, 0, 0]]


def test_no_row_is_dropped_silently(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,z,y\n1,2,a\n3,4,\n5,6,b\n")
    assert "line 3" in read_table(path, "y").notes[0]
    assert len(read_table(path, like=read_table(path, "y").source, labelled=False).X) == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x,y\n1,a\n2,b\nthree,a\n4,b\n", "Column 'x'.* line 4 has 'three'"),
        ("x,z,y\n1,2,a\n3,4\n5,6,b\n", "Line 3 has 2 cells"),
        ("x,z,y\n1,2,a\n3,4,5,b\n5,6,b\n", "Line 3 has 4 cells"),
        ("x;y\n1,234;a\n750;b\n", "--decimal"),
        ("x;y\n1.234;a\n750;b\n", "--decimal"),
        ("x;y\n1.5;a\n2,5;b\n", "--decimal"),
        ("x,why\n1,a\n2,b\n", "no column 'y'"),
        ("x,y\n", "no rows"),
        ("\n\n", "empty"),
        ('x,z,y\n1,"open,a\n2,u,b\n3,v,a\n', "Line 2 opens a quote"),
        ('x\tz\ty\n1\t"so\ta\n2\tu\tb\n3\t"and\ta\n4\tv\tb\n', "Line 2 opens a quote that runs on to line 4"),
        ('x\tz\ty\n1\t"so\ta\n2\tu\tb\n3\t5"\ta\n4\tv\tb\n', "Line 2 opens a quote"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(content, cause, tmp_path):
    (path := tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=f"t.csv: .*{cause}"):
        read_table(path, "y")


def test_options_settle_what_is_ambiguous(tmp_path):
    (path := tmp_path / "t.csv").write_text("x;n;y\n1,234;1;a\n750;3+;b\n")
    for mark, value in ((",", 1.234), (".", 1234)):
        assert read_table(path, "y", decimal=mark, text=["n"]).X.to_numpy().tolist() == [
            [value, "1"],
            [750, "3+"],
        ]
