import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler

from rhobust import (
    InputError,
    RobustLinearClassifier,
    TableClassifier,
    Threat,
    compare,
    error_floor,
    evaluate,
    sweep,
)
from rhobust.tabular import encoder
from rhobust.workflow.baselines import logistic_regression
from rhobust.workflow.floors import sample_floor
from tests.oracles import blobs, fixed_model


def frame(rows=600, **options):
    X, y = blobs(rows, 3, **options)
    return pd.DataFrame(X, columns=["a", "b", "c"]), np.array(["good", "bad"])[y]


def test_the_figures_are_the_saved_models_own():
    X, y = blobs(800)
    result = compare(X, y, Threat(0.03, scale="range"))
    np.testing.assert_allclose(result.model.threat_.scale, np.ptp(X[result.train], axis=0))
    assert evaluate(result.model, X[result.test], y[result.test]).to_dict() == result.report.to_dict()
    assert result.baselines["majority"].certified_error == 0.5
    assert result.floor.error <= min(report.certified_error for report in result.reports.values())
    assert "all 800 rows" in compare(X, y, Threat(0.2), model="linear", refit=True).model.fitted_on_


@pytest.mark.parametrize(("form", "scaler"), [(np.asarray, MinMaxScaler), (sparse.csr_array, MaxAbsScaler)])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_ordinary_baseline_is_scikit_learns_pipeline(form, scaler, classes):
    X, y = blobs(300, classes=classes)
    X, weights = form((X - X.min(axis=0) + (form is np.asarray) * 50) * [1, 10, 1e3, 1e-3]), 1.0 + y
    pipeline = make_pipeline(scaler(), LogisticRegression(max_iter=1000))
    pipeline.fit(X, y, logisticregression__sample_weight=weights)
    np.testing.assert_allclose(
        logistic_regression(X, y, weights).decision_function(X), pipeline.decision_function(X), atol=1e-6
    )


def test_baselines_meet_at_one_rate_and_the_unforgeable_one_cannot_be_attacked():
    X, y = frame(2400, spread=1.5)
    threat = Threat(0.5, frozen=["c"], attackers=["bad"])
    own = LogisticRegression().fit(X[["a", "c"]], y == "bad")
    result = compare(
        X, y, threat, model="linear", max_false_alarms=0.1, baseline=own, baseline_classes=["good", "bad"]
    )
    assert list(result.baselines) == ["own", "convex", "ordinary", "boosting", "unforgeable", "majority"]
    rate = max(result.report.sides["honest"].clean_error, result.operating_point.allowed)
    for name, report in result.baselines.items():
        assert (0 if name == "majority" else rate - 0.02) <= report.sides["honest"].clean_error <= rate
    unforgeable = result.baselines["unforgeable"]
    assert unforgeable.clean_error == unforgeable.robust_error

    held, bad = X.iloc[result.test], y[result.test] == "bad"
    scores = own.decision_function(held[["a", "c"]])
    cut = np.sort(scores[~bad])[-1 - int(rate * np.sum(~bad) + 1e-9)]
    through = np.mean(scores[bad] - 0.5 * abs(own.coef_[0, 0]) <= cut)
    assert result.baselines["own"].sides["attackers"].robust_error == pytest.approx(through)


def test_an_unfitted_baseline_is_fitted_on_the_training_rows_alone():
    X, y = frame(200)
    result = compare(X, y, Threat(0.1), model="linear", baseline=GaussianNB())
    alone = GaussianNB().fit(X.iloc[result.train], y[result.train])
    own = result.baselines["own"]
    assert own.clean_error == pytest.approx(1 - alone.score(X.iloc[result.test], y[result.test]))
    assert own.certified_error is None and any("Of your own model" in note for note in result.notes)


def test_boosting_is_among_the_baselines():
    X, y = blobs(600)
    result = compare(X, y, Threat(0.2), model="linear")
    usual = HistGradientBoostingClassifier(l2_regularization=1).fit(X[result.train], y[result.train])
    np.testing.assert_array_equal(result.baselines["boosting"].predictions, usual.predict(X[result.test]))


def test_auto_takes_trees_only_where_they_are_better():
    X = np.random.default_rng(0).uniform(-1, 1, (900, 2))
    ring = compare(X, abs(X[:, 0]) > 0.5, Threat(0.02), random_state=None)
    assert ring.kind == "trees" and any(note.startswith("Chose trees") for note in ring.notes)
    assert compare(X + np.sign(X[:, :1]), X[:, 0] > 0, Threat(0.02)).kind == "linear"


def test_auto_chooses_on_the_training_rows_alone():
    X, y = blobs(400)
    choices = [
        compare(X[:300], y[:300], Threat(0.2), test=(X[300:], labels)).choice
        for labels in (y[300:], 1 - y[300:])
    ]
    assert choices[0] == choices[1] and choices[0].rows == 300


def test_polars_and_durations_give_the_figures_of_plain_numbers():
    X, y = frame(200)
    X["c"], X["kind"] = X.c.round(), np.where(X.a > 0, "x", "y")
    forms = [X, pl.from_pandas(X), X.assign(c=pd.to_timedelta(X.c, unit="D"))]
    figures = [compare(form, pl.Series(y), Threat(0.1), model="linear").report.to_dict() for form in forms]
    assert figures[0] == figures[1] == figures[2]


def test_a_group_or_time_column_steers_the_split_and_is_no_feature():
    X, y = frame(300)
    X["who"], X["when"] = np.arange(300) // 6, pd.date_range("2024-01-01", periods=300)[::-1]
    by_group = compare(X.drop(columns="when"), y, Threat(0.1), model="linear", group="who")
    assert not set(X.who[by_group.train]) & set(X.who[by_group.test])
    by_time = compare(X.drop(columns="who"), y, Threat(0.1), model="linear", time="when")
    assert by_time.test.tolist() == list(range(75))
    assert by_group.features == by_time.features == ["a", "b", "c"]
    with pytest.raises(InputError, match="Did you mean 'who'"):
        compare(X, y, group="whoo")


def test_sweep_takes_a_table_classifier_and_turns_flips():
    X, y = frame(150)
    bare = RobustLinearClassifier(Threat(0.1), random_state=0)
    pd.testing.assert_frame_equal(
        sweep(TableClassifier(bare), pl.from_pandas(X), y, [0, 1]), sweep(bare, X, y, [0, 1])
    )
    errors = sweep(bare.set_params(threat=Threat(flips=1)), X.median() < X, y, [0, 3]).certified_error
    assert errors[0] < 0.3 < errors[3]


def test_the_floor_of_many_rows_is_a_lower_bound():
    X, y = blobs(20_000, 3)
    floor = sample_floor(evaluate(fixed_model([1, 1, 1]), X, y, Threat(0.02)))
    assert not floor.tight and 0 < floor.error <= error_floor(X, y, Threat(0.02)).error


@pytest.fixture(params=[False, True], ids=["dense", "sparse"])
def sparse_layout(request, monkeypatch):
    """Whether a small table is laid out as a large one with many categories is."""
    if request.param:
        monkeypatch.setattr(encoder, "_LARGE_CELLS", 0)
        monkeypatch.setattr(encoder, "_SPARSE_WIDTHS", 0)
    return request.param


@pytest.mark.parametrize("lies", [0, 1])
def test_boosting_on_text_is_scikit_learns_own_on_categories(lies, sparse_layout):
    random = np.random.default_rng(0)
    X = pd.DataFrame({name: pd.Categorical(random.choice(list("pqrstu"), 800)) for name in ("job", "town")})
    X["age"] = random.normal(size=800).round(1)
    y = X["job"].isin(["p", "s", "t"]) + X["town"].isin(["q", "u"]) * 0.5 + X["age"] > random.random(800)
    result = compare(X, y, Threat(0.12, lies=lies), model="linear")
    theirs = HistGradientBoostingClassifier(l2_regularization=1, early_stopping=False)
    theirs.fit(X.iloc[result.train], y[result.train])
    held, labels = X.iloc[result.test], y[result.test].to_numpy()
    told = [held, *(held.assign(**{name: value}) for name in ("job", "town") for value in "pqrstu" if lies)]
    moved = [rows.assign(age=rows["age"] + step) for rows in told for step in (-0.1, 0, 0.1)]
    broken = (theirs.predict(pd.concat(moved)).reshape(len(moved), -1) != labels).any(axis=0)
    report = result.baselines["boosting"]
    assert sparse.issparse(report.case.X) == sparse_layout
    assert report.exact and np.array_equal(report.status == "broken", broken)
    assert report.clean_error == np.mean(theirs.predict(held) != labels) < broken.mean()


@pytest.mark.parametrize("numbers", [True, False])
def test_boosting_on_text_is_proved_where_only_test_rows_have_gaps_and_new_categories(numbers, sparse_layout):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"job": random.choice(["cook", "smith", "clerk"], 400), "age": random.normal(size=400)})
    y = np.where((X["job"] == "cook") ^ (random.random(400) < 0.1), "bad", "good")
    X.loc[300:310, "job"], X.loc[311:320, "job"], X.loc[315:330, "age"] = "pilot", None, np.nan
    X = X if numbers else X[["job"]]
    result = compare(X[:300], y[:300], Threat(0, lies=1), model="linear", test=(X[300:], y[300:]))
    report = result.baselines["boosting"]
    assert report.exact and report.clean_error < 0.3 and report.certified_error > 0.9


@pytest.mark.parametrize("lies", [0, 1])
def test_the_floor_of_a_table_with_text_is_the_same_however_it_is_laid_out(lies, sparse_layout):
    X, y = frame(400)
    X["job"] = np.random.default_rng(0).choice(list("pqrstu"), 400)
    model = TableClassifier(RobustLinearClassifier(Threat(0.6, lies=lies))).fit(X, y)
    floor, expected = sample_floor(evaluate(model, X, y)), error_floor(X, y, Threat(0.6))
    assert (floor.error, floor.touching, floor.tight) == (expected.error, expected.touching, not lies)
    assert 0 < expected.error < error_floor(X.drop(columns="job"), y, Threat(0.6)).error
