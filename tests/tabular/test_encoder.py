import numpy as np
import pandas as pd
import pytest

from rhobust import InputError, RobustLinearClassifier, TableClassifier, Threat, read_table
from rhobust._utils.frames import with_numbers
from rhobust.tabular.encoder import TableEncoder, identifier_like


def test_the_rule_for_gaps_and_categories():
    train = pd.DataFrame(
        {"x": [1, 5, np.nan, 9, 7, 3], "c": ["a", "a", "a", "b", "b", None], "r": list("ppppqr")}
    )
    encoder = TableEncoder().fit(train)
    assert encoder.get_feature_names_out().tolist() == [
        "x",
        "c=a",
        "c=b",
        "c=missing",
        "r=p",
        "r=q",
        "x is missing",
    ]
    new = pd.DataFrame({"r": ["r", "new"], "c": [None, "new"], "x": [np.nan, 2]})
    assert encoder.transform(new).tolist() == [[5, 0, 0, 1, 0, 1, 1], [2, 1, 0, 0, 0, 1, 0]]


def test_a_stray_word_does_not_freeze_a_column():
    table, model = (
        pd.DataFrame({"x": ["1", "2", "oops", "4"]}),
        TableClassifier(RobustLinearClassifier(Threat(0.1))),
    )
    with pytest.raises(InputError, match=r"row 2 .*'oops'"):
        model.fit(table, [0, 0, 1, 1])
    assert not model.fit(table.replace("oops", "3"), [0, 0, 1, 1]).encoder_.layout_.text


def test_identifiers_are_pointed_out():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "serial": np.arange(50) * 7,
            "customer_id": random.integers(10**6, size=50),
            "email": [f"{n}@example.org" for n in range(50)],
            "amount": random.integers(10**6, size=50),
            "height": random.normal(size=50),
        }
    )
    assert identifier_like(table) == ["serial", "customer_id", "email"]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$1,200.50", "15", "?", "(3)"], [1200.5, 15, np.nan, -3]),
        (["1.234", "1.234,5", "7,25", "-"], [1234, 1234.5, 7.25, np.nan]),
        (["5%", "12.5%", "", "(50%)"], [0.05, 0.125, np.nan, -0.5]),
    ],
)
def test_numbers_in_python_are_read_as_in_a_file(cells, numbers, tmp_path):
    table = pd.DataFrame({"x": cells})
    table.assign(y=[0, 1, 0, 1]).to_csv(tmp_path / "rows.tsv", sep="\t", index=False)
    np.testing.assert_array_equal(read_table(tmp_path / "rows.tsv", "y").X.x, numbers)
    np.testing.assert_array_equal(with_numbers(table).x, numbers)


def test_a_number_that_could_be_read_two_ways_is_never_guessed():
    encoder = TableEncoder().fit(pd.DataFrame({"x": [1.5, 2000]}))
    with pytest.raises(InputError, match="'1,234'"):
        encoder.transform(pd.DataFrame({"x": ["12", "1,234"]}))
