"""Ways in which robustness tools go wrong, each asked of every evaluator that it concerns."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rhobust import InputError, RobustLinearClassifier, TableClassifier, Threat, evaluate
from tests.oracles import blobs, fixed_model, is_allowed


def fixed_module(coef, intercept=0.0):
    layer = torch.nn.Linear(len(coef), 1)
    layer.weight.data, layer.bias.data = (
        torch.tensor([coef], dtype=torch.float32),
        torch.tensor([float(intercept)]),
    )
    return layer


every_evaluator = pytest.mark.parametrize("linear", [fixed_model, fixed_module])


def errors(*arguments):
    report = evaluate(*arguments)
    return report.attacked_error, report.certified_error


@every_evaluator
def test_inputs_are_not_assumed_to_lie_in_the_unit_interval(linear):
    assert errors(linear([1]), [[-3.0], [5.0]], [0, 1], Threat(0.1)) == (0, 0)


@every_evaluator
def test_bounds_are_used(linear):
    assert errors(linear([1], 0.05), [[0.02]], [1], Threat(0.1, bounds=(0, 1))) == (0, 0)
    assert errors(linear([1], 0.05), [[0.02]], [1], Threat(0.1)) == (1, 1)


@every_evaluator
def test_rounding_does_not_trip_the_range_check(linear):
    threat = Threat(0.1, bounds=(0, 1))
    assert errors(linear([1, 1], 1), np.float32([[0, -3e-8]]), [1], threat) == (0, 0)
    with pytest.raises(InputError, match=r"Row 1 .* feature 0 is -0\.1"):
        evaluate(linear([1, 1], 1), np.float32([[0, 0], [-0.1, 0]]), [1, 1], threat)


def test_the_radius_is_in_the_units_of_the_input():
    X, y = [[-100.0], [100.0]], [0, 1]
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    assert errors(pipeline, X, y, Threat(2)) == (0, 0)
    assert errors(pipeline, X, y, Threat(100)) == (1, 1)


@every_evaluator
@pytest.mark.parametrize("norm", [1, 2, "inf"])
@pytest.mark.parametrize(("weight", "x", "label"), [(1, 0.5, 1), (1, -0.5, 0), (0, 0.5, 1), (0, 0.5, 0)])
def test_a_tie_is_an_error(linear, weight, x, label, norm):
    assert errors(linear([weight]), [[x]], [label], Threat(0.5, norm)) == (1, 1)


@every_evaluator
def test_radius_0_gives_the_clean_error(linear):
    report = evaluate(linear([1]), [[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 0], Threat(0))
    assert report.clean_error == report.attacked_error == report.certified_error == 0.25


@every_evaluator
def test_a_frozen_feature_takes_none_of_the_budget(linear):
    assert errors(linear([100, 1]), [[0, 0.5]], [1], Threat(0.4, 2, frozen=[0])) == (0, 0)
    report = evaluate(linear([100, 1]), [[0, 0.5]], [1], Threat(0.6, 2, frozen=[0]))
    assert report.attacked_error == 1 and report.adversarial_examples[0, 0] == 0


@every_evaluator
def test_only_attackers_move(linear):
    report = evaluate(linear([1]), [[-0.1], [0.1]], [0, 1], Threat(0.2, attackers=[1]))
    assert report.status.tolist() == ["safe", "broken"]
    assert str(report).startswith("Attackers let through: 100.0%")


def test_categories_stay_whole_and_the_output_says_whether_they_change():
    X, y = blobs(300, 2)
    table = pd.DataFrame({"a": X[:, 0], "kind": np.where(X[:, 1] > 0, "x", np.where(y, "y", "z"))})
    model = TableClassifier(RobustLinearClassifier(Threat(0.3), random_state=0)).fit(table, y)
    frozen = evaluate(model, table, y)
    assert frozen.adversarial_examples["kind"].equals(table["kind"])
    assert "Text columns are frozen: kind" in str(frozen)
    lied = frozen.one_lie.adversarial_examples["kind"]
    assert set(lied) <= {"x", "y", "z"} and not lied.equals(table["kind"])
    assert frozen.one_lie.certified_error > frozen.certified_error


@every_evaluator
def test_a_scale_is_never_measured_on_test_rows(linear):
    with pytest.raises(InputError, match=r"Threat\.resolve"):
        evaluate(linear([1]), [[-1.0], [1.0]], [0, 1], Threat(0.1, scale="range"))


@every_evaluator
@pytest.mark.parametrize("norm", [1, 1.5, 2, "inf"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_examples_are_allowed_and_wrong(linear, norm, dtype):
    X = np.random.default_rng(0).uniform(size=(200, 5)).astype(dtype)
    weights, threat = [1, -2, 0.5, 3, -1], Threat(0.3, norm, bounds=(0, 1), scale=[1, 0.3, 2, 0.7, 1])
    y = (X @ weights > 0.7).astype(int)
    report = evaluate(linear(weights, -0.7), X, y, threat)
    moved, broken = report.adversarial_examples, report.status == "broken"
    assert report.attacked_error == evaluate(fixed_model(weights, -0.7), X, y, threat).certified_error
    assert all(is_allowed(*pair, threat) for pair in zip(X, moved, strict=True))
    assert np.all(((2 * y - 1) * (moved @ weights - 0.7) <= 1e-6)[broken]) and np.all(
        moved[~broken] == X[~broken]
    )


def test_an_example_that_single_precision_cannot_hold():
    X, threat = np.float32([[1e6]]), Threat(0.04)
    linear = evaluate(fixed_model([1], 0.02 - 1e6), X, [1], threat)
    moved = linear.adversarial_examples
    assert linear.attacked_error == 1 and moved.dtype == np.float64 and 0.02 <= 1e6 - moved[0, 0] <= 0.04
    network = torch.nn.Sequential(fixed_module([1], -1e6), fixed_module([1], 0.02))
    assert evaluate(network, X, [1], threat).status.tolist() == ["undecided"]


@pytest.mark.parametrize("labels", [(-1, 1), ("ham", "spam"), (False, True)])
def test_label_formats(labels):
    X, y = blobs()
    plain = RobustLinearClassifier(Threat(0.2), random_state=0).fit(X, y)
    named = np.array(labels)[y]
    model = RobustLinearClassifier(Threat(0.2), random_state=0).fit(X, named)
    expected = evaluate(plain, X, y).certified_error
    assert [
        evaluate(model, X, form).certified_error for form in (named, named[:, None], pd.Series(named))
    ] == [expected] * 3
    with pytest.raises(InputError, match="label 7 "):
        evaluate(model, X[:1], [7])


@pytest.mark.parametrize("names", [["a", "b", "c"], [2, 0, 1]])
def test_dataframe_quirks(names):
    X, y = blobs(90, 3)
    table = pd.DataFrame(X * 10, index=np.arange(90)[::-1] * 3, columns=names).astype({names[1]: int})
    model = RobustLinearClassifier(Threat(0.05, scale="range", frozen=[names[0]]), random_state=0).fit(
        table, y
    )
    report, turned = evaluate(model, table, y), evaluate(model, table[names[::-1]], pd.Series(y))
    assert turned.status.tolist() == report.status.tolist()
    pd.testing.assert_frame_equal(turned.adversarial_examples[names], report.adversarial_examples)
    assert report.adversarial_examples[names[0]].equals(table[names[0]])
    assert model.predict(table[names[::-1]]).tolist() == model.predict(table).tolist()
    with pytest.raises(InputError, match="missing"):
        evaluate(model, table[names[1:]], y)


def test_a_nan_weight_is_never_certified():
    assert evaluate(fixed_module([np.nan]), [[1.0]], [1], Threat(0.1)).certified_error == 1
    with pytest.raises(InputError, match="NaN"):
        evaluate(fixed_model([np.nan]), [[1.0]], [1], Threat(0.1))


def test_the_interval_is_clopper_and_pearsons():
    from scipy.stats import binomtest

    report = evaluate(fixed_model([1]), np.arange(1.0, 51)[:, None], [1] * 50, Threat(7))
    assert report.interval() == pytest.approx(tuple(binomtest(7, 50).proportion_ci()))
    assert (
        "&lt;b&gt;"
        in evaluate(fixed_model([1], classes=["<b>", "c"]), [[1]], ["<b>"], Threat(1))._repr_html_()
    )
