from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from rhobust import Threat, compare, error_floor, evaluate
from rhobust.workflow.assessment import sample_floor
from rhobust.workflow.insight import Insight
from rhobust.workflow.split import held_out
from tests.oracles import blobs, fixed_model


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_identical_rows_stay_on_one_side(form):
    random = np.random.default_rng(0)
    X, labels = random.integers(6, size=(600, 3)).astype(float), random.integers(2, size=600)
    out = held_out(form(X), labels, 0.25, random)
    assert not set(map(tuple, X[out])) & set(map(tuple, X[~out]))
    assert out.mean() == pytest.approx(0.25, abs=0.02)


def test_the_figures_are_the_saved_models_own():
    X, y = blobs(800)
    result = compare(X, y, Threat(0.03, scale="range"))
    np.testing.assert_allclose(result.model.threat_.scale, np.ptp(X[result.train], axis=0))
    assert evaluate(result.model, X[result.test], y[result.test]).to_dict() == result.report.to_dict()
    assert result.baselines["majority"].certified_error == 0.5
    assert result.floor.error <= min(report.certified_error for report in result.reports.values())
    assert "all 800 rows" in compare(X, y, Threat(0.2), refit=True).model.fitted_on_


def test_the_verdict_is_honest():
    X, y = blobs(2000)
    result = compare(X, y, Threat(0.2))
    poor = evaluate(fixed_model([1, 0, 0, 0], 3), X[result.test], y[result.test], Threat(0.2))
    assert "does not win" in " ".join(replace(result, report=poor).verdict)
    assert "below that of the best baseline" in " ".join(
        replace(result, baselines={"majority": poor}).verdict
    )
    assert "of no use" in " ".join(compare(X, y, Threat(20)).verdict)


def test_the_verdict_names_a_class_that_is_mostly_lost():
    X, y = blobs(2000)
    result = compare(X, y, Threat(0.01))
    assert "weakest" not in " ".join(result.verdict)
    always_one = evaluate(fixed_model([0, 0, 0, 0], 1), X[result.test], y[result.test], Threat(0.01))
    assert "class, 0, it is provably right on only 0.0%" in replace(result, report=always_one).verdict[1]


def test_auto_takes_a_network_only_where_it_is_better():
    X = np.random.default_rng(0).uniform(-1, 1, (1500, 2))
    assert compare(X, X[:, 0] * X[:, 1] > 0, Threat(0.02), model="auto").kind == "mlp"
    assert compare(X + np.sign(X[:, :1]), X[:, 0] > 0, Threat(0.02), model="auto").kind == "linear"


def test_the_floor_of_many_rows_is_a_lower_bound():
    X, y = blobs(40_000, 3)
    floor = sample_floor(evaluate(fixed_model([1, 1, 1]), X, y, Threat(0.02)))
    assert not floor.tight and 0 < floor.error <= error_floor(X, y, Threat(0.02)).error


def test_an_attacker_leans_on_the_heavy_weights():
    X, y = blobs(800)
    result = compare(X, y, Threat(0.2))
    weights, insight = abs(result.model.coef_[0]), Insight(result)
    assert insight.leaned_on == pytest.approx(
        {str(j): w for j, w in enumerate(weights / weights.sum()) if w >= 0.001}
    )
    radii, errors = insight.curves["rhobust"]
    assert errors[radii == 0.2] == result.report.certified_error
