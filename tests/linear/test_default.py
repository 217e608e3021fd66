"""What the default fit minimises, and what it promises on its training rows."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from sklearn.datasets import load_wine
from sklearn.preprocessing import minmax_scale

from rhobust import RobustLinearClassifier, Threat, evaluate, losses, theory
from rhobust.estimators import MajorityClassWarning
from tests.oracles import blobs

DUAL = {1: np.inf, 2: 2, np.inf: 1}


def fit(X, y, threat, weights=None, **options):
    return RobustLinearClassifier(threat, random_state=0, **options).fit(X, y, weights)


def worst_margins(coef, intercept, X, y, threat):
    """From the closed form, for a ball without bounds."""
    if len(coef) == 1:
        coef, intercept = np.vstack([0 * coef, coef]), np.append(0, intercept)
    scores = X @ coef.T + intercept
    norms = np.linalg.norm(coef[:, None] - coef, DUAL[threat.p], axis=2)
    margins = scores[np.arange(len(y)), y, None] - scores - threat.radius * norms[y]
    return np.where(np.arange(len(coef)) == y[:, None], np.inf, margins).min(axis=1)


def training_error(model, X, y, weights=None):
    return np.average(worst_margins(model.coef_, model.intercept_, X, y, model.threat) <= 0, weights=weights)


@pytest.mark.parametrize(("classes", "norm"), [(2, "inf"), (2, 2), (3, "inf"), (3, 2)])
def test_the_reported_loss_and_ridge_are_what_was_minimised(classes, norm):
    X, y = blobs(500, 6, classes, seed=1)
    X = X * np.geomspace(0.5, 20, 6) + 3
    threat, weights = Threat(0.2, norm), np.random.default_rng(0).uniform(0.5, 2, 500)
    model = fit(X, y, threat, weights)

    def objective(change):
        change = change.reshape(len(model.coef_), -1)
        coef = model.coef_ + change[:, 1:] / X.std(axis=0)
        intercept = model.intercept_ + change[:, 0] - (coef - model.coef_) @ X.mean(axis=0)
        mean_loss = np.average(model.loss_(worst_margins(coef, intercept, X, y, threat)), weights=weights)
        return mean_loss + (model.ridge_ * coef**2).sum() / 2

    start = np.zeros(7 * len(model.coef_))
    assert objective(start) < minimize(objective, start, options={"maxiter": 50}).fun + 2e-4


def test_the_reported_loss_is_calibrated_for_all_functions():
    loss = fit(*blobs(), Threat(0.2)).loss_
    assert theory.audit(loss, theory.AllFunctions(), 0.2).calibrated is True
    assert theory.audit(loss.replace(shift=0), theory.AllFunctions(), 0.2).calibrated is False


def test_the_ridge_falls_with_the_rows_and_follows_the_units():
    def ridge(rows, unit):
        X, y = blobs(rows)
        return fit(X * unit, y, Threat(0.2 * unit)).ridge_[0]

    assert ridge(200, 1) > ridge(3000, 1) > ridge(40_000, 1) > 0
    assert ridge(3000, 1000) == pytest.approx(1e6 * ridge(3000, 1))


def test_scores_are_of_ordinary_size_when_the_model_rests_on_a_frozen_feature():
    X, y = blobs(400, 3)
    X[:, 0] = y + np.random.default_rng(1).uniform(-0.4, 0.4, 400)
    with warnings.catch_warnings(action="error"):
        model = fit(X, y, Threat(100, frozen=[0]))
    assert evaluate(model, X, y).certified_error == 0
    assert 1 < abs(model.decision_function(X)).max() < 100


def best_single_feature(X, y, radius, weights):
    errors = []
    for values in np.hstack([X, -X]).T:
        worst = values - radius * (2 * y - 1)
        levels = np.unique(worst)
        wrong = (worst > (levels[1:, None] + levels[:-1, None]) / 2) != y
        errors.append(np.average(wrong, axis=1, weights=weights).min())
    return min(errors)


@pytest.mark.filterwarnings("ignore::rhobust.estimators.MajorityClassWarning")
@pytest.mark.parametrize("seed", range(24))
def test_never_worse_on_the_training_rows_than_simpler_fits(seed):
    random = np.random.default_rng(seed)
    rows, width, classes = random.choice([40, 300]), random.choice([2, 5, 15]), 2 + (seed % 4 == 0)
    X = random.standard_t(2, size=(rows, width)) * random.lognormal(size=width)
    scores = X @ random.normal(size=width) + random.choice([0.01, 1, 5]) * random.normal(size=rows)
    y = np.searchsorted(np.quantile(scores, [random.choice([0.08, 0.5]), 0.8][: classes - 1]), scores)
    weights = random.lognormal(size=rows) if seed % 2 else np.ones(rows)
    threat = Threat(random.choice([0.001, 0.1, 0.5]), random.choice([1, 2, np.inf]))
    rivals = [
        training_error(fit(X, y, threat, weights, loss=losses.Logistic()), X, y, weights),
        1 - np.bincount(y, weights).max() / weights.sum(),
        best_single_feature(X, y, threat.radius, weights) if classes == 2 else 1,
    ]
    assert training_error(fit(X, y, threat, weights), X, y, weights) <= min(rivals) + 1e-9


@pytest.mark.parametrize(("rows", "rare", "form"), [(2000, 20, np.array), (40_000, 50, sparse.csr_array)])
def test_finds_a_narrow_gap_among_rare_rows(rows, rare, form):
    """Fraud comes from accounts that are one day old, and honest ones are two days to six years old."""
    random = np.random.default_rng(0)
    y = (np.arange(rows) < rare).astype(int)
    X = np.column_stack([random.normal(size=(rows, 3)), np.where(y, 1, random.integers(2, 2000, rows))])
    assert training_error(fit(form(X), y, Threat(0.2)), X, y) == 0


def test_beats_convex_training_on_a_real_table():
    X, y = load_wine(return_X_y=True)
    X, threat = minmax_scale(X), Threat(0.15)
    default, convex = (fit(X[::2], y[::2], threat, loss=loss) for loss in (None, losses.Logistic()))
    for rows in (slice(0, None, 2), slice(1, None, 2)):
        assert training_error(default, X[rows], y[rows]) < training_error(convex, X[rows], y[rows]) - 0.03


def test_beats_convex_training_when_labels_are_noisy():
    X, y = blobs(6000, 5, spread=0.6)
    X[:600] *= -4  # far out on the wrong side
    default, convex = (fit(X[::3], y[::3], Threat(0.2), loss=loss) for loss in (None, losses.Logistic()))
    assert training_error(default, X[1::3], y[1::3]) < training_error(convex, X[1::3], y[1::3]) - 0.05


def test_says_so_when_the_majority_class_is_best():
    X, y = blobs(200)
    y[:40] = 1
    with pytest.warns(MajorityClassWarning, match="always predicts 1"):
        model = fit(X, y, Threat(50))
    assert evaluate(model, X, y).certified_error == np.mean(y == 0)


def test_errors_move_steadily_with_the_class_weights():
    X, y = blobs(4000, spread=1.5)
    models = [fit(X, y, Threat(0.1), class_weight={0: 1, 1: w}) for w in (0.25, 0.5, 1, 2, 4)]
    alarms = [model.predict(X[y == 0]).mean() for model in models]
    assert alarms[0] > 0 and np.all((np.diff(alarms) > 0) & (np.diff(alarms) < 0.2))


@pytest.mark.parametrize("loss", [None, losses.Logistic()], ids=repr)
def test_empty_sparse_columns_change_nothing(loss):
    """The last column is a category that no row has, and that a lie can still claim."""
    X, y = blobs(1200, 3)
    X = np.column_stack([X, np.eye(3)[(X[:, 0] > 0) * 1]])
    places = np.array([5, 70, 71, 300, 400, 999])
    wide = sparse.csr_array(X) @ sparse.csr_array((np.ones(6), (np.arange(6), places)), (6, 1000))
    small = fit(sparse.csr_array(X), y, Threat(0.1, lies=1, categories=[[3, 4, 5]]), loss=loss)
    large = fit(wide, y, Threat(0.1, lies=1, categories=[[300, 400, 999]]), loss=loss)
    assert evaluate(large, wide, y).certified_error == pytest.approx(
        evaluate(small, X, y).certified_error, abs=0.003
    )
    assert not np.delete(large.coef_, places, axis=1).any()


def test_at_a_rate_of_false_alarms_it_is_level_with_convex_training():
    """One strong 0/1 rule refuses 40% of honest rows, and only weak features can tell those apart."""

    def table(seed):
        random = np.random.default_rng(seed)
        y = np.arange(8000) % 2
        rule = random.random(8000) < np.where(y, 0.97, 0.4)
        return np.column_stack([rule, random.normal(size=(8000, 4)) + 0.3 * y[:, None]]), y

    threat, (X, y) = Threat(0.05, frozen=[0], attackers=[1]), table(1)
    default, convex = (
        evaluate(fit(*table(0), threat, loss=loss, max_false_alarms=0.1), X, y).per_class
        for loss in (None, losses.Logistic())
    )
    assert 0.07 < default[0].certified_error < 0.11
    assert default[1].certified_error < convex[1].certified_error + 0.02
