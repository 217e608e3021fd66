import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB

from rhobust import InputError, Threat, evaluate, write_report
from rhobust.workflow.assessment import Assessment
from rhobust.workflow.curves import strength_curves, trade_off_curves
from tests.oracles import blobs, fixed_model


def page_text(report, path):
    write_report(report, path / "page.html")
    return re.sub(
        r"\s+", " ", re.sub(r"<style>.*</style>|<[^>]*>", " ", (path / "page.html").read_text(), flags=re.S)
    )


def test_a_page_from_a_foreign_model_opens_with_the_question_and_the_answer(tmp_path):
    X, y = blobs(200)
    X = pd.DataFrame((10 * X).round(), columns=list("abcd"))
    report = evaluate(RandomForestClassifier(5, random_state=0).fit(X, y), X, y, Threat(8.5, attackers=[1]))
    text = page_text(report, tmp_path)
    order = ["What was asked", "What was found Bad news", "fewer refusals", "rests on", "The model: "]
    assert sorted(order, key=text.index) == order
    assert f"{report.sides['attackers'].robust_error:.1%} of attackers get through" in text
    changes = re.findall(r"[abcd] (-?[\d.]+) → (-?[\d.]+)", text)
    assert changes and all(abs(int(new) - int(old)) <= 8 for old, new in changes)


def test_a_page_without_a_proof_claims_none(tmp_path):
    X, y = blobs(10, 2)
    text = page_text(evaluate(GaussianNB().fit(X, y), X, y, Threat(0.3)), tmp_path)
    assert "Nothing is proved" in text and "provably" not in text


def test_a_page_from_a_network_on_images(tmp_path):
    torch.manual_seed(0)
    net = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(9, 4), torch.nn.ReLU(), torch.nn.Linear(4, 3)
    )
    X = torch.rand(12, 1, 3, 3)
    assert "provably right" in page_text(evaluate(net, X, net(X).argmax(1), Threat(0.1)), tmp_path)


def test_only_results_make_pages(tmp_path):
    with pytest.raises(InputError, match="compare or evaluate"):
        write_report({}, tmp_path / "page.html")


def test_the_curves_are_those_of_the_closed_form():
    X, y = blobs(400)
    weights = X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0)
    result = Assessment(None, evaluate(fixed_model(weights), X, y, Threat(0.4, attackers=[1])))
    honest, attackers = X[y == 0] @ weights, X[y == 1] @ weights
    refused, through = trade_off_curves(result)["model"]
    for share, passed in zip(refused, through, strict=True):
        cut = np.sort(honest)[-1 - round(share * len(honest))]
        assert passed == pytest.approx(np.mean(attackers - 0.4 * abs(weights).sum() <= cut), abs=0.011)
    radii, errors = strength_curves(result)["model"]
    assert errors[radii == 0.4] == result.report.robust_error and len(refused) > 5


def test_curves_of_many_rows_come_from_a_sample_and_the_page_says_so(tmp_path):
    X, y = blobs(30_000)
    weights = X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0)
    report = evaluate(fixed_model(weights), X, y, Threat(0.4, attackers=[1]))
    radii, errors = strength_curves(Assessment(None, report))["model"]
    np.testing.assert_allclose(errors, report.curve(radii), atol=0.02)
    refused, through = trade_off_curves(Assessment(None, report))["model"]
    cuts = np.quantile(X[y == 0] @ weights, 1 - refused[1:])
    worst = X[y == 1] @ weights - 0.4 * abs(weights).sum()
    np.testing.assert_allclose(through[1:], np.mean(worst <= cuts[:, None], axis=1), atol=0.06)
    write_report(report, tmp_path / "large.html")
    write_report(report.take(np.arange(500)), tmp_path / "small.html")
    large, small = ((tmp_path / name).read_text("utf-8") for name in ("large.html", "small.html"))
    assert "a sample of 2,500 rows" in large and "a sample of 12,500 rows" in large
    assert "a sample of" not in small


@pytest.mark.parametrize("seed", range(6))
def test_a_sampled_curve_is_never_below_the_figures_of_all_rows(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(30_000, 3))
    y = (X.sum(axis=1) + random.normal(size=len(X)) > 0) * 1
    report = evaluate(fixed_model([1, 1, 1]), X, y, Threat(0.2))
    radii, errors = strength_curves(Assessment(None, report))["model"]
    assert errors.min() >= report.clean_error and errors[radii >= 0.2].min() >= report.robust_error
