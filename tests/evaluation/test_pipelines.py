import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model as lm
from sklearn import preprocessing as pp
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

from rhobust import RobustLinearClassifier, TableClassifier, Threat, evaluate
from tests.oracles import blobs

MODELS = [
    lm.LogisticRegression(),
    LinearSVC(),
    lm.SGDClassifier(random_state=0),
    lm.RidgeClassifier(),
    LinearDiscriminantAnalysis(),
    OneVsRestClassifier(SVC(kernel="linear")),
]
FRONTS = [
    [],
    [pp.StandardScaler()],
    [pp.MinMaxScaler(), PCA(2)],
    [pp.RobustScaler(), "passthrough", SelectKBest(k=2)],
]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("front", FRONTS, ids=repr)
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_against_the_corners_of_the_cube(model, front, classes):
    X, y = blobs(120, 3, classes)
    X = X * [1, 5, 0.5] + 3
    model = make_pipeline(*front, model).fit(X, y)
    corners = itertools.product([-0.2, 0.2], repeat=3)
    broken = np.any([model.predict(X + corner) != y for corner in corners], axis=0)
    report = evaluate(model, X, y, Threat(0.2))
    assert (report.status == "broken").tolist() == broken.tolist()
    assert (model.predict(report.adversarial_examples) != y).tolist() == broken.tolist()


def test_sparse_rows_behind_a_scaler():
    X, y = blobs()
    X = sparse.csr_array(X * (abs(X) > 0.5))
    model = make_pipeline(pp.MaxAbsScaler(), lm.LogisticRegression()).fit(X, y)
    reports = [evaluate(model, rows, y, Threat(0.2)) for rows in (X, X.toarray())]
    assert reports[0].status.tolist() == reports[1].status.tolist() and sparse.issparse(
        reports[0].adversarial_examples
    )


def mixed_table():
    X, y = blobs(150, 4)
    table = pd.DataFrame(
        {"u": X[:, 0] * 100, "colour": pd.cut(X[:, 1], 3, labels=list("rgb")).astype(str), "v": X[:, 2]}
    )
    table["size"], table["remark"] = np.where(X[:, 3] > 0, "big", "small"), "unused"
    table.loc[::7, "u"], table.loc[::11, "colour"] = np.nan, np.nan
    return table, y


def scikit_pipeline(**encoding):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), pp.StandardScaler())
    steps = [("n", numbers, ["u", "v"]), ("c", pp.OneHotEncoder(**encoding), ["colour", "size"])]
    return make_pipeline(ColumnTransformer(steps), lm.LogisticRegression())


@pytest.mark.parametrize("lies", [0, 1, 2])
@pytest.mark.parametrize(
    ("model", "extra"),
    [
        (scikit_pipeline(drop="first"), []),
        (scikit_pipeline(handle_unknown="ignore"), ["made up"]),
        (TableClassifier(RobustLinearClassifier(Threat(0.02, scale="range"), random_state=0)), ["made up"]),
    ],
)
def test_tables_against_enumeration(model, extra, lies):
    table, y = mixed_table()
    model.fit(table, y)
    threat = Threat(budget={"u": 20, "v": 0.3}, increase_only=["v"], lies=lies).resolve(table)
    table.loc[::13, "v"] = np.nan  # a gap that training never saw
    broken = np.zeros(len(y), dtype=bool)
    colours, sizes = [None, *"rgb", np.nan, *extra], [None, "big", "small", *extra]
    for du, dv, colour, size in itertools.product([-20, 20, np.nan], [0, 0.3], colours, sizes):
        if (colour is not None) + (size is not None) + np.isnan(du) <= lies:
            moved = table.assign(u=table.u + du, v=table.v + dv, size=size or table["size"])
            broken |= (
                model.predict(
                    moved if colour is None else moved.assign(colour=pd.Series(colour, table.index, object))
                )
                != y
            )
    report = evaluate(model, table, y, threat)
    assert (report.status == "broken").tolist() == broken.tolist()
    moved = report.adversarial_examples
    assert (model.predict(moved) != y).tolist() == broken.tolist()
    assert moved.v.isna().equals(table.v.isna()) and moved.remark.equals(table.remark)


def test_a_pipeline_under_its_own_threat():
    X, y = blobs()
    model = make_pipeline(pp.StandardScaler(), RobustLinearClassifier(Threat(0.2), random_state=0)).fit(
        X * 50, y
    )
    own, raw = evaluate(model, X * 50, y), evaluate(model, X * 50, y, Threat(0.2, scale=model[0].scale_))
    assert own.status.tolist() == raw.status.tolist() and "preprocessed" in str(own)
    np.testing.assert_allclose(own.adversarial_examples, raw.adversarial_examples)


class Doubter(lm.LogisticRegression):
    def predict(self, X):
        return (self.decision_function(X)[:, 0] > 1).astype(int)


@pytest.mark.parametrize(
    ("steps", "named"),
    [
        ([pp.PolynomialFeatures(), lm.LogisticRegression()], "PolynomialFeatures"),
        ([pp.PowerTransformer(), PCA(2), lm.LogisticRegression()], "bends columns and mixes"),
        ([pp.FunctionTransformer(np.sin), lm.LogisticRegression()], "FunctionTransformer"),
        (
            [pp.StandardScaler(), pp.OneHotEncoder(handle_unknown="ignore"), lm.LogisticRegression()],
            "OneHotEncoder",
        ),
        ([SVC(kernel="linear")], "SVC"),
        ([Doubter()], "Doubter"),
    ],
)
def test_what_is_not_understood_is_named(steps, named):
    X, y = blobs(60, classes=3)
    report = evaluate(make_pipeline(*steps).fit(X, y), X, y, Threat(0.1))
    assert report.certified_error is None and named in report.notes[0]
    assert report.attacked_error > report.clean_error
