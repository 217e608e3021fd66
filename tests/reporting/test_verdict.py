import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from rhobust import Threat, compare, evaluate
from rhobust.reporting.account import Account
from rhobust.reporting.verdict import Tone
from rhobust.workflow.assessment import Assessment
from rhobust.workflow.standing import beyond_chance
from tests.oracles import blobs, fixed_model


def test_the_significance_test_agrees_with_the_exact_sign_test():
    for wins in range(40):
        for losses in range(1, 40):
            errors = np.repeat([False, True, True, False], [wins, losses, 7, 50])
            others = np.repeat([True, False, True, False], [wins, losses, 7, 50])
            exact = binomtest(wins, wins + losses).pvalue
            if not 0.04 < exact < 0.06:
                assert beyond_chance(errors, others, np.ones(len(errors))) == (exact < 0.05)


def test_equally_good_models_are_seldom_told_apart_with_weights():
    random = np.random.default_rng(0)
    weights = np.where(np.arange(400) < 40, 9.0, 1.0)
    alarms = [beyond_chance(*(random.random((2, 400)) < 0.3), weights) for _ in range(2000)]
    assert 0.02 < np.mean(alarms) < 0.06


def test_a_verdict_never_contradicts_its_table():
    random, seen = np.random.default_rng(0), set()
    X, y = blobs(150)
    for _ in range(80):
        class_weights = {0: 1.0, 1: 4.0} if random.random() < 0.5 else None
        models = [fixed_model(random.normal(size=4) * random.integers(2), random.normal()) for _ in range(3)]
        own, *rivals = (evaluate(model, X, y, Threat(0.1)) for model in models)
        baselines = dict(zip(["convex", "ordinary"], rivals, strict=True))
        account = Account(Assessment(None, own, baselines=baselines, class_weights=class_weights))
        (*_, measure), *lines = account.table(intervals=False)
        figure, *others = (float(line[-1].rstrip("%")) for line in lines)
        verdict = " ".join(account.verdict)
        assert ("class-weighted" in measure) == bool(class_weights) and measure in verdict
        wins = "does not win" not in verdict
        assert figure <= min(others) if wins else figure >= min(others)
        if points := re.search(r"is (\d+\.\d) points", verdict):
            assert float(points[1]) == pytest.approx(abs(figure - min(others)))
        assert not ("No baseline does better" in verdict and min(others) < figure)
        seen.add((wins, "of no use" in verdict))
    assert len(seen) == 4


def test_an_undecided_baseline_gives_no_win():
    X, y = blobs(400)
    own = evaluate(fixed_model([1, 0, 0, 0]), X, y, Threat(0.3))
    unproved = replace(own, margins=replace(own.margins, lower=None, upper=own.margins.clean))
    assert "not proved to win" in Assessment(None, own, baselines={"own": unproved}).verdict[-1]


def test_a_useless_model_is_bad_news():
    account = Account(compare(*blobs(200), Threat(20), model="linear"))
    assert any("of no use" in text and tone == Tone.BAD for text, tone in account.sentences)
    assert "On its weakest class" in account.verdict[2]


def test_the_first_sentence_gives_both_figures_if_columns_are_left_still():
    X, y = blobs(400, 2, spread=2)
    table = pd.DataFrame({"amount": X[:, 0], "late": y + np.arange(400) % 2, "job": np.array(["a", "b"])[y]})
    result = compare(table, y, Threat(0.05, scale="range"), model="linear")
    stated, lied = result.report.robust_error, result.report.one_lie.robust_error
    assert lied > stated + 0.3
    assert f"{1 - stated:.1%}" in result.verdict[0] and f"{1 - lied:.1%}" in result.verdict[0]
    assert "1 of its 3 features" in result.to_dict()["threat"]["summary"]

    named = compare(table, y, Threat(0.05, scale="range", frozen=["late", "job"]), model="linear")
    assert "one lie" not in named.verdict[0] and "every feature" not in repr(named)
    assert "every feature" in repr(compare(X, y, Threat(0.1), model="linear"))


def test_a_rare_class_comes_first_and_weights_are_shown():
    random = np.random.default_rng(0)
    fraud = np.arange(4000) < 40
    X, y = random.normal(size=(4000, 2)) + fraud[:, None], np.where(fraud, "fraud", "ok")
    result = compare(X, y, Threat(0.1), model="linear")
    assert (
        f"{result.report.per_class['fraud'].robust_error:.1%} of the rare class 'fraud'" in result.verdict[0]
    )
    assert "max_false_alarms" in result.verdict[2] and "class_weight" in result.verdict[2]

    weighted = compare(X, y, Threat(0.1), model="linear", class_weight={"fraud": 200})
    assert "always answering 'fraud'" in weighted.reports and "majority class" not in repr(weighted)
    assert Account(weighted).table()[0][-1] == "class-weighted robust error"
