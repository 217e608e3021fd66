"""Curves, and reports on some of the rows, against whole evaluations."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rhobust import InputError, RobustLinearClassifier, Threat, evaluate
from tests.oracles import blobs

RADII = [0.5, 0, 0.1, 0.3, 0.3, 2, 0.2, 0.7]


def table(count=200):
    X, y = blobs(count, 2)
    job = pd.Categorical(np.random.default_rng(0).choice(list("abc"), count))
    return pd.DataFrame({"x": X[:, 0] + (job == "a"), "count": (2 * X[:, 1]).round(), "job": job}), y


@pytest.mark.parametrize("stated", [0.3, 0.45, 5])
@pytest.mark.parametrize(("norm", "lies"), [("inf", 0), (2, 0), ("inf", 1), (2, 1)])
def test_a_curve_of_trees_is_what_evaluate_gives_at_each_radius(stated, norm, lies):
    X, y = table()
    model = HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=5).fit(X, y)
    threat = Threat(stated, norm, lies=lies, attackers=[1])
    expected = [evaluate(model, X, y, threat.at(radius)).robust_error for radius in RADII]
    assert evaluate(model, X, y, threat).curve(RADII).tolist() == expected
    assert len(set(expected)) > 3


def test_a_curve_without_proofs_rises_from_the_clean_error_through_the_attacked_one():
    X, y = blobs(60, 2)
    report = evaluate(KNeighborsClassifier().fit(X, y), X, y, Threat(0.3))
    errors = report.curve([0, 0.1, 0.3, 1, 3])
    assert errors[0] == report.clean_error and errors[2] == report.attacked_error
    assert np.all(np.diff(errors) >= 0) and errors[-1] > errors[2]


@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_array, pd.DataFrame, lambda X: pl.DataFrame(X, ["a", "b"]), torch.tensor]
)
def test_some_rows_fare_as_they_did_among_all(form):
    X, y = blobs(80, 2)
    model = RandomForestClassifier(5, random_state=0).fit(form(X), y)
    whole, rows = evaluate(model, form(X), y, Threat(0.3)), np.arange(1, 80, 3)
    some = whole.take(rows)
    assert np.array_equal(some.status, whole.status[rows]) and len(set(some.status)) == 2
    assert some.adversarial_examples.shape == (len(rows), 2)
    assert whole.take(whole.status == "safe").robust_error == 0
    with pytest.raises(InputError, match="No rows"):
        whole.take(np.zeros(80, bool))


def test_some_rows_keep_the_threat_that_all_of_them_decided():
    """Only the last row shows that the first column is a count, and no flag that a lie can turn."""
    X = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1], [7, 0]])
    model = LogisticRegression().fit(X, X[:, 1] == 1)
    model.coef_, model.intercept_ = np.array([[1.0, 0]]), np.array([-0.5])
    whole = evaluate(model, X, X[:, 0] > 0, Threat(0, lies=1))
    assert whole.take(np.arange(4)).robust_error == whole.robust_error == 0
    assert evaluate(model, X[:4], X[:4, 0] > 0, Threat(0, lies=1)).robust_error == 1


def test_some_rows_of_a_pipeline_are_shown_in_their_own_units():
    X, y = blobs(80, 2)
    model = make_pipeline(StandardScaler(), RobustLinearClassifier(Threat(0.3))).fit(X, y)
    whole, rows = evaluate(model, X, y), np.arange(1, 80, 3)
    np.testing.assert_allclose(whole.take(rows).adversarial_examples, whole.adversarial_examples[rows])
