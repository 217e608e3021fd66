import numpy as np
import pandas as pd
import pytest

from rhobust import (
    RobustBoostingClassifier,
    RobustLinearClassifier,
    TableClassifier,
    Threat,
    evaluate,
    explain,
)
from rhobust.workflow.attacks import Attacks
from rhobust.workflow.parts import Parts
from rhobust.workflow.reasons import reliances
from tests.oracles import blobs, fixed_model

KINDS = [RobustLinearClassifier, RobustBoostingClassifier]


def applicants(rows=800):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "debt": random.integers(0, 100, rows),
            "price": random.uniform(0, 50, rows).round(2),
            "job": random.choice(["cook", "none", "smith", "clerk"], rows),
        }
    )
    return X, np.where((X.debt > 70) | (X.job == "none"), "bad", "good")


def test_a_linear_models_effects_are_weight_times_distance_from_typical():
    X, y = blobs(400)
    model = RobustLinearClassifier(Threat(0.1), random_state=0).fit(X, y)
    typical = np.sort(X, axis=0)[[50, 150, 250, 350]].mean(axis=0)
    truth = (X - typical) * model.coef_[0] * (2 * model.predict(X) - 1)[:, None]
    reasons = explain(model, X, most=2)
    np.testing.assert_allclose(reasons.effect, truth[reasons.row, reasons.column.astype(int)])
    first = reasons.groupby("row").head(1)
    assert first.column.tolist() == truth.argmax(axis=1)[first.row].tolist() and len(first) > 380


@pytest.mark.parametrize("kind", KINDS)
def test_the_reason_is_the_rule_that_made_the_label(kind):
    X, y = applicants()
    model = TableClassifier(kind(Threat(0.01, scale="range"), random_state=0)).fit(X, y)
    first = explain(model, X, most=1).set_index("row")
    assert set(first.value[X.index[(X.job == "none") & (X.debt < 30)]]) == {"none"}
    assert set(first.column[X.index[(X.job != "none") & (X.debt > 80)]]) == {"debt"}
    pd.testing.assert_frame_equal(explain(model, X[:1]), explain(model, X).query("row == 0"))

    report = evaluate(model, X, y)
    found = {entry.name.column: entry for entry in reliances(report, Parts(report.layout, X.columns))}
    assert found["debt"].share + found["job"].share > 0.9 and found["job"].values[1] == "none"
    for value, share in zip(found["debt"].values, found["debt"].answered, strict=True):
        assert share == pytest.approx(np.mean(model.predict(X.assign(debt=value)) == "bad"), abs=0.05)


def test_words_are_reasons():
    random = np.random.default_rng(0)
    filler = [" ".join(f"word{n}" for n in random.integers(60, size=8)) for _ in range(200)]
    X = pd.DataFrame({"text": [words + " prize" * (row % 2) for row, words in enumerate(filler)]})
    model = TableClassifier(RobustLinearClassifier(Threat(0), random_state=0)).fit(X, np.arange(200) % 2)
    assert set(explain(model, X[1::2], most=1).word) == {"prize"}


def test_an_attacker_leans_on_the_heavy_weights():
    X, y = blobs(400)
    report = evaluate(fixed_model([1, -3, 0, 4]), X, y, Threat(0.2))
    assert Attacks.of(report, Parts(None, range(4))).gains == pytest.approx(
        {3: 0.5, 1: 0.375, 0: 0.125, 2: 0}
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("norm", ["inf", 2])
@pytest.mark.parametrize("lies", [0, 1])
def test_changes_are_allowed_wrong_and_in_the_columns_steps(kind, norm, lies):
    X, y = applicants(400)
    model = TableClassifier(kind(Threat(0), random_state=0)).fit(X, y)
    budgets = {"debt": 7.5, "price": 3.333}
    report = evaluate(model, X, y, Threat(norm=norm, budget=budgets, lies=lies))
    attacks = Attacks.of(report, Parts(report.layout, X.columns)).plain()
    assert [attack.row for attack in attacks] == np.flatnonzero(
        (report.status == "broken") & ~report.wrong
    ).tolist()
    moved = X.astype({"debt": float})
    for attack in attacks:
        for name, (before, after) in attack.change.items():
            assert X.loc[attack.row, name.column] == before
            moved.loc[attack.row, name.column] = after
    rows, stepped = [attack.row for attack in attacks], [attack.row for attack in attacks if attack.in_steps]
    assert len(stepped) > 0.7 * len(rows) > 0
    assert np.all(model.predict(moved)[rows] != y[rows]) and (moved.job != X.job).any() == bool(lies)
    sizes = (moved[list(budgets)] - X[list(budgets)]) / list(budgets.values())
    assert np.linalg.norm(sizes, float(norm), axis=1).max() <= 1 + 1e-9
    assert (moved.debt[stepped] % 1 == 0).all() and (moved.price.round(2) == moved.price)[stepped].all()
