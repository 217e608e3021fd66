"""Every statement in a threat takes effect, or is an error that names it."""

import copy
import pickle
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from rhobust import (
    InputError,
    RobustBoostingClassifier,
    RobustLinearClassifier,
    TableClassifier,
    Threat,
    error_floor,
    evaluate,
    load_model,
    losses,
    save_model,
    sweep,
)

FILES = Path(__file__).parent / "files"
LOANS = pd.read_csv(FILES / "loans.csv")
X, Y = LOANS.drop(columns="y"), LOANS.y
FIT = "fit loans.csv --target y --model linear --loss logistic"


def error_with_budgets(model, rows, y, budgets):
    """The ℓ∞ robust error of a two-class linear model, in closed form."""
    weights = getattr(model, "estimator_", model).coef_[0]
    margins = np.where(y == model.classes_[1], 1, -1) * model.decision_function(rows)
    return np.mean(margins <= abs(weights) @ np.asarray(budgets))


@pytest.fixture(scope="module")
def scorecard():
    return RobustLinearClassifier(Threat(0), loss=losses.Logistic()).fit(X, Y)


@pytest.fixture(scope="module")
def foreign(scorecard):
    model = LogisticRegression().fit(X / X.std(), Y)
    model.coef_, model.intercept_ = scorecard.coef_, scorecard.intercept_
    return model


@pytest.mark.parametrize("dtype", [object, pd.ArrowDtype(pa.decimal128(12, 2))])
@pytest.mark.parametrize("cell", [Decimal, int])
def test_a_column_of_decimals_or_objects_is_measured(foreign, cell, dtype):
    rows = X.assign(income=pd.Series([cell(value) for value in X.income], dtype=dtype))
    report = evaluate(foreign, rows, Y, Threat(0.05, scale="range").resolve(rows))
    assert report.certified_error == error_with_budgets(
        foreign, X, Y, 0.05 * np.ptp(X, axis=0) * [1, 1, 1, 1, 0]
    )


@pytest.mark.parametrize("threat", [Threat(0.05, scale="range"), Threat(0.05, flips=1)])
def test_a_threat_resolved_on_fewer_columns_is_refused(foreign, threat):
    with pytest.raises(InputError, match="without 'income'"):
        evaluate(foreign, X, Y, threat.resolve(X.drop(columns="income")))
    with pytest.raises(InputError, match="4 features"):
        evaluate(foreign, X, Y, threat.resolve(X.to_numpy()[:, 1:]))


@pytest.mark.parametrize("threat", [Threat(flips=1), Threat(2.0, scale="std"), Threat(0.7, scale="range")])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_one_missing_cell_does_not_take_a_column_out_of_the_threat(threat, form):
    y = np.arange(400) % 2
    rows = y[:, None] * (1.0 if threat.flips else 3.0)
    rows[0] = np.nan
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(rows, y)
    assert evaluate(model, rows, y, threat.resolve(form(rows))).certified_error >= 0.9975


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_std_is_the_standard_deviation_of_the_cells_that_are_there(form):
    random = np.random.default_rng(0)
    rows = random.normal([1.7e12, 0, 5], [7, 2, 1], (300, 3))
    rows[random.random(300) < 0.6, 1] = 0
    rows[::7, 2] = np.nan
    scale = Threat(1, scale="std").resolve(form(rows)).scale
    np.testing.assert_allclose(scale, np.nanstd(rows - [1.7e12, 0, 0], axis=0), rtol=1e-6)


def test_the_radius_under_std_is_in_standard_deviations(foreign):
    report = evaluate(foreign, X, Y, Threat(0.2, scale="std").resolve(X))
    assert report.certified_error == error_with_budgets(foreign, X, Y, 0.2 * X.std(ddof=0) * [1, 1, 1, 1, 0])


@pytest.mark.parametrize("binary", [None, ["flag"]])
def test_flips_reach_a_column_that_a_pipeline_encodes(binary):
    y = np.arange(40) % 2
    table = pd.DataFrame({"flag": y, "job": ["cook"] * 20 + ["smith"] * 20})
    model = make_pipeline(make_column_transformer((OneHotEncoder(), ["flag", "job"])), LogisticRegression())
    report = evaluate(model.fit(table, y), table, y, Threat(flips=1, binary=binary).resolve(table))
    assert report.certified_error == 1
    assert report.adversarial_examples.equals(table.assign(flag=1 - y))
    with pytest.raises(InputError, match="'job'"):
        evaluate(model, table, y, Threat(flips=1, binary=["job"]))


@pytest.mark.parametrize("resolved", [False, True])
def test_flips_that_a_pipeline_cannot_take_are_refused(resolved):
    y = np.arange(40) % 2
    table = pd.DataFrame(
        {"owner": np.array([None, *(y[1:] == 1)], dtype=object), "flag": np.arange(40) // 20}
    )
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(table, y)
    with pytest.raises(InputError, match="takes these as text: 'owner'"):
        evaluate(model, table, y, Threat(flips=1).resolve(table) if resolved else Threat(flips=1))


def test_a_model_knows_its_columns_better_than_other_rows_do():
    model = TableClassifier(RobustLinearClassifier(Threat(0), loss=losses.Logistic())).fit(X, Y)
    rows, y = X[X.late < 2], Y[X.late < 2]
    report = evaluate(model, rows, y, Threat(4).resolve(rows))
    assert report.certified_error == error_with_budgets(model, rows, y, [4, 4, 4, 4, 0]) > report.clean_error


def test_options_merge_into_a_saved_threat_column_by_column(run):
    run(f"{FIT} --budget income=2000 --budget savings=1500 --budget late=1 --freeze age --out model")
    model = load_model("model")
    for options, budgets in {
        "--budget income=5000": [5000, 1500, 0, 1, 0],
        "--budget age=20": [2000, 1500, 20, 1, 0],
        "--freeze late": [2000, 1500, 0, 0, 0],
        "--radius 50%": [2000, 1500, 0, 1, 0],
        "--bounds income=0:": [2000, 1500, 0, 1, 0],
    }.items():
        found = run(f"evaluate model loans.csv {options} --json")["certified_error"]
        assert found == error_with_budgets(model, X, Y, budgets), options


def test_which_columns_flip_is_what_training_saw(run):
    run(f"{FIT} --radius 4% --out model")
    LOANS[LOANS.late < 2].to_csv("prompt.csv", index=False)
    without, flipping = (
        run(f"evaluate model prompt.csv --radius 20% {more} --json") for more in ("", "--flips 1")
    )
    assert flipping["certified_error"] >= without["certified_error"]
    model, rows = load_model("model"), LOANS[LOANS.late < 2]
    report = evaluate(model, rows.drop(columns="y"), rows.y, Threat(0.2, scale="range", flips=1))
    assert report.certified_error == flipping["certified_error"]
    assert (report.adversarial_examples.late - rows.late).abs().max() == pytest.approx(
        0.2 * model.ranges_["late"]
    )


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (
            {"budget": {"age": 2}, "frozen": ["age"]},
            "--budget age=2 --freeze age",
            "frozen names 'age'.*budget",
        ),
        (
            {"radius": 1, "increase_only": ["age"], "decrease_only": ["age"]},
            "--radius 1 --increase-only age --decrease-only age",
            "increase_only and decrease_only both name 'age'",
        ),
        ({"budget": {"age": 1, 2: 5}}, "--budget age=1 --budget 3=5", "twice"),
    ],
)
def test_statements_that_contradict_each_other(arguments, options, cause, foreign, run):
    with pytest.raises(InputError, match=cause):
        evaluate(foreign, X, Y, Threat(**arguments))
    assert re.search(cause, run(f"{FIT} {options}", status=2))


@pytest.mark.parametrize(
    "arguments",
    [
        {"budget": {"region": 1}},
        {"radius": 1, "scale": {"region": 2}},
        {"radius": 1, "bounds": {"region": (0, 1)}},
        {"radius": 1, "increase_only": "region"},
        {"flips": 1, "binary": ["region"]},
    ],
)
def test_statements_that_text_cannot_take(arguments):
    table = pd.read_csv(FILES / "ticked.csv")
    with pytest.raises(InputError, match="text: 'region'"):
        TableClassifier(RobustLinearClassifier(Threat(**arguments))).fit(table.drop(columns="y"), table.y)


@pytest.mark.parametrize("binary", [None, ["flag"]])
@pytest.mark.parametrize("wrap", [TableClassifier, clone])
def test_a_budget_on_a_column_that_flips_takes_effect(wrap, binary):
    model = wrap(RobustLinearClassifier(Threat(0), loss=losses.Logistic())).fit(X, Y)
    report = evaluate(model, X, Y, Threat(budget={"flag": 40}, flips=1, binary=binary))
    assert report.certified_error == error_with_budgets(model, X, Y, [0, 0, 0, 0, 40]) > report.clean_error


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ('radius = "5%"\n[scale]\nincome = 100', "", "5% is a share of each feature's range, but scale is"),
        ('radius = 0.1\nscale = "std"', "--radius 5%", "but scale is 'std'"),
        ("radius = 1\nattackers = []", "", "attackers is empty"),
        ("[budget]\nage = 1\n[budgets]\nincome = 5", "", "both 'budget' and 'budgets'"),
        ('radius = 1\nfrozen = ["age"]', "--budget age=2", "frozen names 'age'"),
        ('flips = 1\nscale = "std"', "", "no radius"),
        ("radius = 1", "--budget age=2 --budget age=3", "contradicts"),
        ("[budget]\nage = " + "9" * 400, "", "finite"),
    ],
)
def test_a_threat_file_is_never_weakened_in_silence(text, options, cause, run):
    Path("threat.toml").write_text(text)
    assert cause in run(f"{FIT} --threat threat.toml {options}", status=2)


@pytest.mark.parametrize(
    ("name", "value"), [("radius", -5000), ("norm", 0.5), ("lies", 1.5), ("attackers", []), ("raduis", 2)]
)
def test_assignments_are_checked(name, value):
    threat = Threat(1)
    with pytest.raises(InputError):
        setattr(threat, name, value)
    assert threat == Threat(1)
    threat.radius = 2
    assert threat == Threat(2)


def test_threats_compare_and_hash_by_value():
    threat = Threat(0.1, "l2", scale=np.array([1, 2.0]), frozen=["a", "b"], bounds={"a": (0, None)})
    same = Threat(0.1, 2, scale=[1, 2], frozen=("b", "a"), bounds={"a": [0, None]})
    measured = Threat(0.1, scale="range", flips=1).resolve(X)
    for one, other in [(threat, same), (measured, pickle.loads(pickle.dumps(measured)))]:
        assert len({one, other, clone(one), copy.deepcopy(one)}) == 1
    others = [
        threat.replace(scale=[2, 1]),
        threat.replace(lies=1),
        threat.at(0.2),
        threat.replace(frozen="a"),
    ]
    assert len({threat, *others}) == 5 and threat != "threat"
    assert Threat(1, frozen=[True, False]) != Threat(1, frozen=[False, True])
    assert Threat(1, lies=1).resolve(X) != Threat(1, lies=1).resolve(X / 7)


def test_the_floor_takes_flags_for_the_frozen_columns():
    y = np.arange(20) % 2
    table = pd.DataFrame({"a": np.arange(20) / 19, "job": "cook", "b": y * 0.5, "c": np.linspace(0, 0.5, 20)})
    floors = [
        error_floor(table, y, Threat(1, frozen=frozen)).error for frozen in ([False, False, True, False], ())
    ]
    assert floors == [0, 0.5]


@pytest.mark.parametrize(
    ("threat", "strengths", "stated"),
    [
        (Threat(0, lies=1), [0, 0.5, 2000, 9000], lambda radius: Threat(radius, lies=1)),
        (Threat(3000, lies=1), [0, 0.5, 2000, 9000], lambda radius: Threat(radius, lies=1)),
        (Threat(lies=1), [0, 1, 2], lambda count: Threat(0, lies=count)),
        (Threat(flips=1), [0, 1], lambda count: Threat(0, flips=count)),
    ],
)
def test_a_curve_is_what_evaluate_gives_at_each_strength(threat, strengths, stated, scorecard):
    expected = [evaluate(scorecard, X, Y, stated(strength)).certified_error for strength in strengths]
    assert evaluate(scorecard, X, Y, threat).curve(strengths).tolist() == expected
    assert expected[0] < expected[-1]


def test_a_sweep_over_flips_changes_their_number():
    random = np.random.default_rng(0)
    y = np.arange(150) % 2
    words = (random.random((150, 12)) < 0.15 + 0.7 * y[:, None]) * 1.0
    errors = sweep(RobustLinearClassifier(Threat(flips=1), loss=losses.Logistic()), words, y, [0, 2, 4])
    assert errors.certified_error.iloc[0] == errors.clean_error.iloc[0]
    assert np.all(np.diff(errors.certified_error) > 0)


@pytest.mark.parametrize("name", ["ticked", "blank_text"])
def test_a_lie_reaches_true_false_and_blank_cells(name, run):
    run(f"fit {name}.csv --target y --attacker bad --radius 5% --model linear --out model")
    assert run(f"evaluate model {name}.csv --json")["model"]["attackers"]["certified_error"] == 0
    assert run(f"evaluate model {name}.csv --lies 1 --json")["model"]["attackers"]["certified_error"] == 1
    trained = run(f"fit {name}.csv --target y --attacker bad --radius 5% --lies 1 --model linear --json")
    assert trained["model"]["certified_error"] > 0.25

    table, model = pd.read_csv(f"{name}.csv"), load_model("model")
    rows = table.drop(columns="y")
    report = evaluate(model, rows, table.y).one_lie
    assert report.sides["attackers"].certified_error == 1
    assert set(model.predict(report.adversarial_examples)) == {"good"}
    assert report.adversarial_examples.iloc[:, :-1].dtypes.equals(rows.iloc[:, :-1].dtypes)


def test_a_lie_moves_a_whole_number_by_one_step(run):
    figures = run("fit whole_steps.csv --target default --model linear --out model --json")["model"]
    assert figures["one_lie"]["certified_error"] >= figures["certified_error"] == 0
    table, model = pd.read_csv("whole_steps.csv"), load_model("model")
    rows, amount = table.drop(columns="default"), 0.02 * model.ranges_["amount"]
    broken = np.zeros(len(rows), dtype=bool)
    for move in ([-amount, -1], [-amount, 1], [amount, -1], [amount, 1]):
        broken |= model.predict(rows + move) != table.default
    assert evaluate(model, rows, table.default).one_lie.certified_error == broken.mean() > 0
    assert evaluate(model, rows, table.default, model.threat_.replace(frozen=["late"])).one_lie is None


def test_a_lie_blanks_a_number_only_if_training_had_gaps():
    y = np.arange(40) % 2
    table = pd.DataFrame(
        {"income": np.where(y, np.linspace(1, 2, 40), np.nan), "debt": np.linspace(0, 1, 40)}
    )
    model = TableClassifier(RobustLinearClassifier(Threat(0.01))).fit(table, y)
    table.loc[0, "debt"] = np.nan
    report = evaluate(model, table, y, Threat(0.01, lies=1))
    assert [report.per_class[label].certified_error for label in (0, 1)] == [0, 1]
    assert report.adversarial_examples.isna().sum().tolist() == [40, 1]


def test_a_model_that_takes_missing_cells_remembers_its_gaps(run):
    y = np.arange(80) % 2
    rows = np.where(y, np.linspace(1, 2, 80), np.nan)[:, None]
    model = RobustBoostingClassifier(Threat(0.01), max_iter=20, random_state=0).fit(rows, y)
    assert model.score(rows, y) == 1
    errors = [
        evaluate(model, rows[y == 1], y[y == 1], Threat(0.01, lies=lies)).robust_error for lies in (0, 1)
    ]
    assert errors == [0, 1]
    save_model(model, "model")
    Path("new.csv").write_text("?\n1.5\n")
    assert run("predict model new.csv --no-header").split()[1:] == ["0", "1"]


def test_a_plain_radius_moves_every_pixel():
    random = np.random.default_rng(0)
    y = np.arange(60) % 2
    pixels = (random.random((60, 16)) < 0.3 + 0.4 * y[:, None]) * 1.0
    pixels[:, 0], pixels[:, 1] = 0, random.random(60)
    model = RobustLinearClassifier(Threat(0.1), loss=losses.Logistic()).fit(pixels, y)
    report = evaluate(model, pixels, y)
    assert report.certified_error == error_with_budgets(model, pixels, y, [0.1] * 16) > report.clean_error
    assert report.one_lie is None
    with pytest.warns(UserWarning, match="Constant"):
        assert Threat(0.1, scale="range").resolve(pixels.reshape(60, 4, 4)).scale[2:].all()


def test_unseen_categories_are_reported(run):
    run("fit names.csv --target label --model linear --out model")
    run("predict model names.csv")
    assert "counts as a rare category" in run.messages
    with pytest.warns(UserWarning, match=r"'nobody'.*counts as a rare category"):
        load_model("model").predict(pd.DataFrame({"name": ["nobody"], "size": [1]}))


def test_messages_from_a_file_to_predictions(run):
    figures = run(
        "fit messages.csv --target label --attacker spam --flips 1 --model linear --out model --json"
    )
    assert figures["model"]["certified_error"] == 0 and "identifier" not in str(figures["notes"])
    Path("new.csv").write_text(Path("messages.csv").read_text().replace("win a free", "WIN your FREE"))
    assert run("predict model new.csv").split()[1:] == pd.read_csv("messages.csv").label.tolist()
