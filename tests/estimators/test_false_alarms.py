import numpy as np
import pytest
from scipy.stats import binom, binomtest, norm

from rhobust import InputError, RobustBoostingClassifier, RobustLinearClassifier, Threat, evaluate
from rhobust.estimators import FewHonestRowsWarning
from rhobust.models.operating_point import CONFIDENCE, OperatingPoint
from tests.oracles import blobs

THREAT = Threat(0.2, attackers=[1])


class MeanDifference(RobustLinearClassifier):
    """The real fitting protocol around an instant solver, which overfits when features are many."""

    def _fit(self, data):
        means = [data.X[data.labels == label].mean(axis=0) for label in (0, 1)]
        self.coef_, self.intercept_ = (means[1] - means[0])[None], np.zeros(1)


def true_rate(model):
    """Honest rows are standard normal, so the share refused has a closed form."""
    return norm.cdf(model.intercept_[0] / np.linalg.norm(model.coef_))


@pytest.mark.parametrize(("rate", "honest"), [(0.1, 300), (0.02, 900)])
def test_the_rate_holds_on_new_rows_as_often_as_stated(rate, honest):
    random, trials, held = np.random.default_rng(0), 250, 0
    y = np.arange(honest + 50) >= honest
    for seed in range(trials):
        X = random.normal(size=(len(y), 40)) + 0.2 * y[:, None]
        model = MeanDifference(THREAT, max_false_alarms=rate, random_state=seed).fit(X, y * 1)
        held += true_rate(model) <= rate
    point = model.operating_point_
    exact = binom.sf(round(point.allowed * point.rows), point.rows, rate)
    assert point.confidence == CONFIDENCE <= exact < 0.96
    assert binomtest(held, trials, exact).pvalue > 0.01


def test_the_rate_holds_for_new_customers_when_each_has_many_rows():
    random, held = np.random.default_rng(1), 0
    groups = np.repeat(np.arange(200), 5)
    y = (groups >= 190) * 1
    for seed in range(150):
        X = random.normal(size=(200, 40))[groups] + 0.2 * y[:, None]
        model = MeanDifference(THREAT, max_false_alarms=0.1, random_state=seed).fit(X, y, groups=groups)
        held += true_rate(model) <= 0.1
    assert held >= 0.85 * 150


def test_the_promise_is_the_binomial_order_statistic():
    for rows, rate in [(22, 0.1), (500, 0.05), (3000, 0.01)]:
        refused = round(OperatingPoint.of(rate, np.ones(rows)).allowed * rows)
        assert binom.sf(refused, rows, rate) >= CONFIDENCE > binom.sf(refused + 1, rows, rate)


@pytest.mark.parametrize("kind", [RobustLinearClassifier, RobustBoostingClassifier])
@pytest.mark.parametrize("classes", [2, 3])
def test_each_family_spends_the_rate_and_no_more(kind, classes):
    X, y = blobs(23_000, classes=classes, spread=1.6)
    threat = Threat(0.2, attackers=list(range(1, classes)))
    model = kind(threat, max_false_alarms=0.05, random_state=0).fit(X[:3000], y[:3000])
    assert 0.015 < np.mean(model.predict(X[3000:][y[3000:] == 0]) != 0) < 0.06


def test_no_honest_row_is_refused_for_nothing():
    X, y = blobs(3000, spread=0.15)
    model = RobustLinearClassifier(THREAT, max_false_alarms=0.2, random_state=0).fit(X[:1000], y[:1000])
    assert evaluate(model, X[1000:], y[1000:]).robust_error == 0


def test_too_few_honest_rows_lower_the_stated_confidence():
    with pytest.warns(FewHonestRowsWarning, match="40% confidence"):
        model = RobustLinearClassifier(THREAT, max_false_alarms=0.01, random_state=0).fit(*blobs(204))
    assert model.operating_point_.confidence == pytest.approx(1 - 0.99**51)


@pytest.mark.parametrize(
    ("threat", "rate", "cause"),
    [
        (Threat(0.1), 0.1, "Name the attackers"),
        (THREAT, 10, "between 0 and 1"),
        (THREAT, "5%", "between 0 and 1"),
    ],
)
def test_a_rate_that_makes_no_sense_is_refused(threat, rate, cause):
    with pytest.raises(InputError, match=cause):
        RobustLinearClassifier(threat, max_false_alarms=rate).fit(*blobs())
