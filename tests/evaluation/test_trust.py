"""What is proved must be the model that predicts, and a report must stay as it was made."""

import copy
import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import polars
import pytest
import torch
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn import preprocessing as pp
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, MultinomialNB
from sklearn.pipeline import make_pipeline

from rhobust import InputError, RobustLinearClassifier, TableClassifier, Threat, evaluate
from rhobust.evaluation import batches, rows
from rhobust.models.linear.model import LinearModel
from tests.oracles import blobs, fixed_model


class Contrary(RobustLinearClassifier):
    def predict(self, X):
        return np.zeros(len(X), dtype=int)


class Labelled(RobustLinearClassifier):
    def title(self):
        return "mine"


def test_a_subclass_that_predicts_otherwise_has_no_certificate():
    X, y = blobs()
    report = evaluate(Contrary(Threat(0.1)).fit(X, y), X, y)
    assert (report.clean_error, report.attacked_error, report.robust_error) == (0.5, 0.5, None)
    assert "No certificate" in str(report) and "lower bound with no proof" in str(report)
    assert evaluate(Labelled(Threat(0.1)).fit(X, y), X, y).exact


def test_a_replaced_method_has_no_certificate():
    X, y = blobs()
    model = LogisticRegression().fit(X, y)
    model.predict = lambda X: (X[:, 0] > 0).astype(int)
    report = evaluate(model, X, y, Threat(0.1))
    assert report.certified_error is None and report.clean_error == np.mean(model.predict(X) != y)
    assert pickle.loads(pickle.dumps(report)).to_frame().equals(report.to_frame())


@pytest.mark.parametrize(
    ("misread", "where"),
    [
        (lambda coef: -coef, "as it stands"),
        (lambda coef: coef * [1, 0], "after a move"),
    ],
)
def test_a_misread_model_is_caught(misread, where, monkeypatch):
    from rhobust.models.linear import readers

    monkeypatch.setattr(
        readers, "_model", lambda coef, intercept, link: LinearModel(misread(coef), intercept)
    )
    X, y = np.array([[-1.0, 0], [1, 0]] * 10), [0, 1] * 10
    report = evaluate(fixed_model([1, 30]), X, y, Threat(0.1))
    assert report.certified_error is None and report.attacked_error == 1
    assert where in report.notes[0]


def test_an_input_that_does_not_break_the_model_is_caught(monkeypatch):
    monkeypatch.setattr("rhobust.evaluation.search._check_moved_rows", lambda *_: None)
    monkeypatch.setattr("rhobust.models.linear.readers._model", lambda *_: LinearModel([[1, 30]], [0]))
    report = evaluate(fixed_model([1, 0]), [[-1.0, 0], [1, 0]], [0, 1], Threat(0.1))
    assert report.certified_error is None and report.attacked_error == 0
    assert "should break it" in report.notes[0]


@pytest.mark.parametrize("gaps", [[None], [np.nan], [None, np.nan]])
def test_none_is_a_category_wherever_it_stands(gaps):
    cells = np.array(["a"] * 150 + ["b"] * 150 + gaps * 60, dtype=object)
    table = pd.DataFrame({"kind": pd.Series(cells, dtype=object)})
    y = np.array([cell == "a" or cell is None for cell in cells], dtype=int)
    model = make_pipeline(pp.OneHotEncoder(), LogisticRegression()).fit(table, y)
    flipped = np.where(table.kind.isna(), 1 - y, y)
    assert evaluate(model, table, y, Threat(0.1)).certified_error == 0
    assert evaluate(model, table, flipped, Threat(0.1)).certified_error == table.kind.isna().mean()


def test_single_precision_is_allowed_for():
    X, y = blobs(4000, 4)
    X = (X + 1e6).astype(np.float32)
    model = LinearDiscriminantAnalysis().fit(X, y)
    report = evaluate(model, X, y, Threat(0.25))
    random = np.random.default_rng(0)
    for _ in range(60):
        moved = X + np.float32(0.0625) * random.integers(-4, 5, X.shape).astype(np.float32)
        assert not np.any((model.predict(moved) != y) & (report.status == "safe"))
    assert report.clean_error == pytest.approx(np.mean(model.predict(X) != y), abs=0.002)
    assert np.all(report.breaking_radius[report.status != "safe"] <= 0.25 + 1e-3)


def test_a_step_that_works_in_place_leaves_the_rows_alone():
    X, y = blobs()
    table = pd.DataFrame(X * 9 + 4, columns=list("abcd"))
    models = [make_pipeline(pp.StandardScaler(copy=keep), LogisticRegression()) for keep in (False, True)]
    before = table.copy()
    reports = [evaluate(model.fit(table.copy(), y), table, y, Threat(1)) for model in models]
    assert table.equals(before) and reports[0].certified_error == reports[1].certified_error > 0


def test_odd_imputers_give_a_result_or_one_clear_error():
    X, y = blobs()
    cells = X.astype(object)
    cells[::5, 0] = None
    imputer = SimpleImputer(missing_values=None, strategy="constant", fill_value=0.0)
    model = make_pipeline(imputer, LogisticRegression()).fit(cells, y)
    assert evaluate(model, cells, y, Threat(0.1)).clean_error == np.mean(model.predict(cells) != y)
    X[::5, 0] = np.nan
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(sparse.csr_array(X), y)
    with pytest.raises(InputError, match=r"Row 0 .* NaN"):
        evaluate(model, sparse.csr_array(X), y, Threat(0.1))


def table_with_text():
    X, y = blobs(300, 2)
    return pd.DataFrame({"a": X[:, 0], "kind": np.where(X[:, 1] > 0, "x", np.where(y, "y", "z"))}), y


def test_a_report_never_changes_and_pickles():
    table, y = table_with_text()
    model = TableClassifier(RobustLinearClassifier(Threat(0.3), random_state=0)).fit(table, y)
    expected, report = (evaluate(model, table, y) for _ in range(2))
    text, examples, radii = str(expected), expected.adversarial_examples, expected.breaking_radius
    model.fit(table, 1 - y)
    table.loc[:, "a"], y[:] = 0.0, 0
    for later in (report, pickle.loads(pickle.dumps(report)), copy.deepcopy(report)):
        assert str(later) == text and later.adversarial_examples.equals(examples)
        assert later.breaking_radius.tolist() == radii.tolist()
    with pytest.raises(FrozenInstanceError):
        report.labels = None
    with pytest.raises(ValueError, match="read-only"):
        report.margins.lower[0] = 1


def test_rows_that_are_too_large_to_copy_are_watched(monkeypatch):
    monkeypatch.setattr(rows, "COPIED_BYTES", 100)
    X, y = blobs()
    report = evaluate(LogisticRegression().fit(X, y), X, y, Threat(0.1))
    X += 1
    with pytest.raises(InputError, match="X has changed"):
        report.curve([0.2])


def test_polars_rows_come_back_as_polars():
    table, y = table_with_text()
    frame = polars.from_pandas(table)
    steps = make_column_transformer((pp.OneHotEncoder(), ["kind"]), remainder="passthrough")
    model = make_pipeline(steps, LogisticRegression())
    expected = evaluate(model.fit(table, y), table, y, Threat(0.2, lies=1))
    report = evaluate(model.fit(frame, y), frame, polars.Series(y), Threat(0.2, lies=1))
    assert report.exact and report.status.tolist() == expected.status.tolist()
    assert report.adversarial_examples.equals(polars.from_pandas(expected.adversarial_examples))


@pytest.mark.parametrize("names", [["my age", "b", "c", "d"], [3, 1, 2, 0]])
def test_a_library_may_respell_the_columns(names):
    X, y = blobs()
    table = pd.DataFrame(X, columns=names)
    for fitted_on in (table, X):
        model = LGBMClassifier(n_estimators=3, verbose=-1).fit(fitted_on, y)
        assert evaluate(model, table, y, Threat(0.1, frozen=names[:1])).exact


def test_frozen_models_and_steps():
    X, y = blobs()
    scaler = pp.StandardScaler().fit(X)
    model = make_pipeline(FrozenEstimator(scaler), LogisticRegression()).fit(X, y)
    assert evaluate(FrozenEstimator(model), X, y, Threat(0.2)).exact
    assert evaluate(CalibratedClassifierCV(FrozenEstimator(model)).fit(X, y), X, y, Threat(0.2)).exact
    averaged = evaluate(CalibratedClassifierCV(LogisticRegression()).fit(X, y), X, y, Threat(0.2))
    assert averaged.certified_error is None and "ensemble=False" in averaged.notes[0]


def test_the_attacker_stays_where_a_logarithm_is_defined():
    X, y = np.array([[0.0], [1], [30], [40]]), [0, 0, 1, 1]
    model = make_pipeline(pp.FunctionTransformer(np.log1p), LogisticRegression(C=100)).fit(X, y)
    report = evaluate(model, X, y, Threat(2))
    assert report.certified_error == 0 and "below -1" in report.notes[0]
    forgiving = make_pipeline(
        pp.FunctionTransformer(np.log1p), SimpleImputer(strategy="constant", fill_value=9)
    )
    model = make_pipeline(forgiving, LogisticRegression(C=100)).fit(X, y)
    assert evaluate(model, X, y, Threat(2.5)).certified_error is None
    assert evaluate(model, X, y, Threat(2.5, bounds=(0, None))).certified_error == 0


def messages():
    random = np.random.default_rng(0)
    y = np.arange(120) % 2
    words = np.array(["lunch", "mum", "see", "today", "call", "now", "free", "prize", "win"])
    return [" ".join(words[random.integers(6, size=4) + 3 * label]) for label in y], y, words


@pytest.mark.parametrize("model", [LogisticRegression(), MultinomialNB(), BernoulliNB()], ids=repr)
def test_words_against_enumeration(model):
    texts, y, words = messages()
    model = make_pipeline(CountVectorizer(binary=True), model).fit(texts, y)
    flipped = [" ".join(set(text.split()) ^ {word}) for word in (*words, "other") for text in texts]
    broken = (model.predict(flipped).reshape(-1, len(y)) != y).any(axis=0)
    report = evaluate(model, texts, y, Threat(flips=1))
    assert report.exact and (report.status == "broken").tolist() == broken.tolist()
    assert (model.predict(report.adversarial_examples) != y).tolist() == broken.tolist()


def test_other_text_pipelines_are_attacked():
    texts, y, _ = messages()
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, y)
    report = evaluate(model, pd.Series(texts), y, Threat(flips=2))
    assert report.certified_error is None and report.attacked_error > report.clean_error + 0.1
    assert (model.predict(report.adversarial_examples) != y).tolist() == (report.status == "broken").tolist()


def test_anything_with_predict_is_attacked():
    class Rule:
        def predict(self, table):
            return np.where((table.a > 0) | (table.kind == "x"), "good", "bad")

    table = pd.DataFrame({"a": [-3, -0.1, 0.1, 3], "kind": ["y", "y", "y", "x"]})
    y = ["bad", "bad", "good", "good"]
    report = evaluate(Rule(), table, y, Threat(0.2))
    assert report.status.tolist() == ["undecided", "broken", "broken", "undecided"]
    assert report.one_lie.attacked_error == 0.75 and report.one_lie.change(0)["kind"] == ("y", "x")


def test_a_label_that_the_model_lacks_is_an_error():
    report = evaluate(fixed_model([1]), [[-1.0], [1], [1], [-1]], [0, 1, 7, 7], Threat(0.1, attackers=[1]))
    assert report.certified_error == 0.5 and report.per_class[7].clean_error == 1
    assert report.sides["honest"].rows == 1 and "2 rows have a label" in report.notes[0]


def test_the_frame_and_the_text_of_a_report():
    X = pd.DataFrame({"a": [-2.0, 0.25, -1]}, index=[7, 3, 9])
    report = evaluate(fixed_model([2], classes=["no", "yes"]), X, ["no", "yes", "yes"], Threat(0.5))
    frame = report.to_frame(changes=True)
    assert frame.index.tolist() == [7, 3, 9] and frame.prediction.tolist() == ["no", "yes", "no"]
    assert frame.upper_margin.tolist() == [3, -0.5, -3] and frame.change.tolist() == [
        "",
        "a: 0.25 → -0.25",
        "",
    ]
    assert frame.lower_margin.tolist() == pytest.approx([3, -0.5, -3])
    assert "ℓ∞ radius 0.5 in the features' own units" in str(report)


@pytest.mark.parametrize("block", [1 << 26, 1000])
def test_a_loader_gives_the_figures_of_its_rows(block, monkeypatch):
    monkeypatch.setattr(batches, "COPIED_BYTES", block)
    X, y = map(torch.tensor, blobs(200))
    torch.manual_seed(0)
    network = torch.nn.Linear(4, 2).double()
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, y), batch_size=16)
    report = evaluate(network, loader, threat=Threat(0.1))
    assert report.to_frame().status.tolist() == evaluate(network, X, y, Threat(0.1)).status.tolist()


def test_every_public_name_can_be_imported():
    names = {}
    exec("from rhobust import *", names)
    assert {"evaluate", "Threat", "RobustLinearClassifier", "losses"} <= names.keys()
