"""Three laws that hold for any table and any threat."""

import io
import itertools
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from rhobust import (
    RobustLinearClassifier,
    TableClassifier,
    Threat,
    error_floor,
    evaluate,
    load_model,
    losses,
    read_table,
    save_model,
)

pytestmark = pytest.mark.filterwarnings("ignore::rhobust.estimators.MajorityClassWarning")


def people(seed, rows=120, gaps=True):
    """A real number, a count, two 0/1 columns and a text column, each of which says something of the label."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=rows)
    table = pd.DataFrame(
        {
            "amount": np.round(random.normal(2 * y, 1), 2),
            "late": random.binomial(6, 0.25 + 0.4 * y).astype(float),
            "owner": (random.random(rows) < 0.2 + 0.5 * y).astype(float),
            "phone": (random.random(rows) < 0.7 - 0.4 * y).astype(float),
            "job": np.array(["cook", "smith", "nurse"], object)[random.binomial(2, 0.25 + 0.5 * y)],
        }
    )
    for name in ("amount", "phone", "job") if gaps else ():
        table.loc[random.random(rows) < 0.05 + 0.1 * y, name] = np.nan
    return table, y


def quick(threat):
    return RobustLinearClassifier(threat, loss=losses.Logistic(), random_state=0)


def own_table_model(seed):
    table, y = people(seed)
    return TableClassifier(quick(Threat(0.01))).fit(table, y), table, y


def own_matrix_model(seed):
    table, y = people(seed, gaps=False)
    X = table.drop(columns="job")
    return quick(Threat(0.01)).fit(X, y), X, y


def foreign_matrix_model(seed):
    _, X, y = own_matrix_model(seed)
    return LogisticRegression().fit(X, y), X, y


def foreign_pipeline(seed):
    table, y = people(seed)
    steps = make_column_transformer(
        (OneHotEncoder(), ["owner", "job"]), remainder=SimpleImputer(add_indicator=True)
    )
    return make_pipeline(steps, LogisticRegression()).fit(table, y), table, y


def growing_threats(random, amounts):
    """Arguments of threats, each of which adds one thing to the one before."""
    scale = random.choice([None, "range", "std"])
    threat = {"radius": 0.0, "scale": scale and str(scale), "norm": ["inf", "inf", 2, 1][random.integers(4)]}
    threat |= [{}, {"increase_only": ["owner"]}, {"bounds": {"late": (0, 6)}}][random.integers(3)]
    step = {"range": 0.06, "std": 0.2}.get(scale, 0.35)  # the count's budget passes 1 on the way
    yield threat
    for change in random.permutation(["radius"] * 3 + ["flips", "lies", "lies", "budget"]):
        if change == "budget":
            unit = {"range": np.ptp(amounts), "std": amounts.std()}.get(scale, 1)
            threat = threat | {"budget": {"amount": 3.1 * step * unit}}  # more than the radius ever gives
        else:
            threat = threat | {change: threat.get(change, 0) + (step if change == "radius" else 1)}
        yield threat


@pytest.mark.parametrize("make", [own_table_model, own_matrix_model, foreign_matrix_model, foreign_pipeline])
@pytest.mark.parametrize("seed", range(6))
def test_adding_to_a_threat_never_saves_a_row(make, seed):
    model, X, y = make(seed)
    broken = np.zeros(len(y), dtype=bool)
    for arguments in growing_threats(np.random.default_rng(seed), X.amount.dropna()):
        threat = Threat(**arguments)
        status = evaluate(model, X, y, threat.resolve(X) if threat.scale or seed % 2 else threat).status
        assert not np.any(broken & (status == "safe")), threat
        broken |= status == "broken"
    assert broken.mean() > np.mean(model.predict(X) != y)


def figures(X, y, threat):
    model = TableClassifier(quick(threat)).fit(X, y)
    report = evaluate(model, X, y)
    one_lie = report.one_lie and report.one_lie.status.tolist()
    floor = error_floor(X, y, threat.replace(flips=0, lies=0))
    return report.status.tolist(), one_lie, floor.error, np.round(model.decision_function(X), 5).tolist()


THREATS = [
    Threat(0.05, scale="range"),
    Threat(0.6),
    Threat(0.3, 2, scale="std", lies=1),
    Threat(0.2, flips=1, lies=1, increase_only=[2], attackers=[1]),
]


def decimals(table, dtype=object):
    numbers = table.select_dtypes("number")
    exact = numbers.map(lambda x: None if np.isnan(x) else Decimal(str(x))).astype(dtype)
    return table.assign(**exact)


def from_file(table, path):
    table.assign(y=np.arange(len(table)) % 2).to_csv(path, index=False)
    return read_table(path, "y").X


@pytest.mark.parametrize(("seed", "threat"), list(enumerate(THREATS)))
def test_the_same_rows_give_the_same_figures_in_any_container(seed, threat, tmp_path):
    table, y = people(seed)
    forms = {
        "objects": table.astype(object),
        "texts": table.astype(str).fillna("?"),
        "Decimals": decimals(table),
        "Arrow decimals": decimals(table, pd.ArrowDtype(pa.decimal128(12, 2))),
        "nullable": table.convert_dtypes(),
        "Arrow": table.convert_dtypes(dtype_backend="pyarrow"),
        "Polars": pl.from_pandas(table),
        "an array": table.to_numpy(),
        "a file": from_file(table, tmp_path / "rows.csv"),
    }
    expected = figures(table, y, threat)
    assert 0 < expected[0].count("broken") < len(y)
    for name, X in forms.items():
        assert figures(X, y, threat) == expected, name


@pytest.mark.parametrize(("seed", "threat"), list(enumerate(THREATS)))
def test_a_plain_model_gives_the_same_figures_in_any_container(seed, threat):
    model, X, y = foreign_matrix_model(seed)
    expected = evaluate(model, X, y, threat.resolve(X)).status.tolist()
    for form in (X.astype(object), decimals(X), X.convert_dtypes(), pl.from_pandas(X)):
        assert evaluate(model, form, y, threat.resolve(form)).status.tolist() == expected
    unnamed = LogisticRegression().fit(rows := X.to_numpy(), y)
    assert evaluate(unnamed, rows, y, threat.resolve(rows)).status.tolist() == expected


SPELLINGS = [(False, True), ("no", "yes"), ("False", "True"), ("N", "Y")]


def respelled(table, spelling):
    flags = {name: table[name].map(dict(enumerate(spelling))) for name in ("owner", "phone")}
    return table.assign(**flags)


@pytest.mark.parametrize(("seed", "threat"), list(enumerate(THREATS)))
def test_true_one_and_yes_give_the_same_figures(seed, threat, tmp_path):
    table, y = people(seed)
    expected = figures(table, y, threat)
    for spelling in SPELLINGS:
        assert figures(respelled(table, spelling), y, threat) == expected, spelling
    assert figures(from_file(respelled(table, ("No", "Yes")), tmp_path / "rows.csv"), y, threat) == expected


@pytest.mark.parametrize("threat", [Threat(0.05, scale="range", lies=1), Threat(0.1, scale="range", flips=1)])
def test_true_one_and_yes_give_the_same_figures_in_a_pipeline(threat):
    table, y = people(0, gaps=False)
    found = []
    encoders = [OneHotEncoder(drop="if_binary")] * 3 + ["passthrough"]
    for spelling, encoder in zip([("no", "yes"), (False, True), (0, 1), (0, 1)], encoders, strict=True):
        X = respelled(table.drop(columns="job"), spelling)
        steps = make_column_transformer((encoder, ["owner", "phone"]), remainder="passthrough")
        model = make_pipeline(steps, LogisticRegression()).fit(X, y)
        found.append(evaluate(model, X, y, threat.resolve(X)).status.tolist())
    assert all(status == found[0] for status in found)


def messy_file(seed, path):
    """Rows as people type them: stray spaces, other cases, several ways to say "missing", new categories."""
    table, y = people(seed)
    random = np.random.default_rng(seed)
    table = respelled(table, ("no", "yes")).astype(object)
    table["zip"] = random.choice(["01", "02", "10"], len(table))
    table["pet"] = random.choice(["None", "cat", "dog"], len(table))
    habits = [str.upper, str.title, " {}".format, "{}.".format, str, str, str]
    for name in ("job", "owner", "phone"):
        table[name] = [cell if pd.isna(cell) else random.choice(habits)(cell) for cell in table[name]]
    table.loc[5, "amount"] = np.inf
    table["since"] = pd.date_range("2020-01-01", periods=len(table), freq="31h").astype(str)
    table["debt"] = [f"${amount:,.2f}" for amount in random.uniform(0, 5000, len(table))]
    table.loc[: seed % 2, "job"] = f"pilot {seed}"
    table = table.map(lambda cell: random.choice(["", "?", "NA", "n/a"]) if pd.isna(cell) else cell)
    table.assign(y=np.array(["good", "bad"])[y]).to_csv(path, index=False)


@pytest.mark.filterwarnings("ignore:Infinite")
@pytest.mark.parametrize(("seed", "fitted_in"), list(itertools.product([0, 1], ["shell", "python"])))
def test_a_saved_model_decides_alike_in_python_and_on_the_command_line(seed, fitted_in, run):
    messy_file(seed, "train.csv")
    messy_file(seed + 10, "new.csv")
    if fitted_in == "shell":
        run("fit train.csv --target y --text zip --model linear --loss logistic --out model.json")
    else:
        train = pd.read_csv("train.csv", dtype={"zip": "category"})
        save_model(TableClassifier(quick(None)).fit(train.drop(columns="y"), train.y), "model.json")
    shell = pd.read_csv(io.StringIO(run("predict model.json new.csv --scores")))
    assert "pilot" in run.messages
    model = load_model("model.json")
    readings = [
        pd.read_csv("new.csv"),
        pd.read_csv("new.csv", dtype=str, keep_default_na=False),
        pl.read_csv("new.csv", infer_schema=False),
    ]
    for rows in readings:
        with pytest.warns(UserWarning, match="pilot|Infinite"):
            scores, predictions = model.decision_function(rows), model.predict(rows)
        np.testing.assert_allclose(scores, shell.score, atol=1e-9)
        assert predictions.tolist() == shell.prediction.tolist()
    assert shell.prediction.nunique() == 2


@pytest.mark.parametrize("header", [False, [" Amount", "late ", "", "phone", "job", "y"]])
def test_columns_are_found_under_the_names_that_pandas_gives_them(header, run):
    table, y = people(0)
    table.assign(y=y).to_csv("rows.csv", index=False, header=header)
    run("fit rows.csv --target -1 --model linear --loss logistic --lies 1 --out model.json")
    shell = run("evaluate model.json rows.csv --json")
    rows = pd.read_csv("rows.csv", header=0 if header else None)
    report = evaluate(load_model("model.json"), rows, y.astype(str))
    assert (report.clean_error, report.robust_error) == (shell["clean_error"], shell["certified_error"])
    assert report.adversarial_examples.columns.equals(rows.columns)
