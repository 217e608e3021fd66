import warnings

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import approx_fprime

from rhobust import RobustLinearClassifier, Threat, evaluate, losses
from rhobust.estimators import MajorityClassWarning
from rhobust.models.linear.solver.objective import Objective
from rhobust.models.linear.solver.sample import Sample
from tests.oracles import blobs

DUAL = {1: np.inf, 1.5: 3, 2: 2, "inf": 1}
CONVEX = {
    losses.Logistic(): lambda m: cp.logistic(-m) / np.log(2),
    losses.Hinge(): lambda m: cp.pos(1 - m),
    losses.Exponential(): lambda m: cp.exp(-m),
    losses.Squared(): None,
}


def margin_range(model, X, y, radius, norm):
    margins, drop = (
        (2 * y - 1) * model.decision_function(X),
        radius * np.linalg.norm(model.coef_[0], DUAL[norm]),
    )
    return margins - drop, margins + drop


@pytest.mark.filterwarnings("ignore::rhobust.estimators.MajorityClassWarning")
@pytest.mark.parametrize("radius", [0.1, 0.5, 5.0])
@pytest.mark.parametrize("norm", DUAL)
@pytest.mark.parametrize("loss", CONVEX, ids=repr)
def test_convex_losses_reach_the_optimum(loss, norm, radius):
    X, y = blobs(200, 12, seed=1)
    X = X * np.geomspace(0.1, 30, 12) + 5
    w, b = cp.Variable(12), cp.Variable()
    margins, drop = cp.multiply(2 * y - 1, X @ w + b), radius * cp.norm(w, DUAL[norm])
    values = CONVEX[loss](margins - drop) if CONVEX[loss] else cp.square(cp.abs(1 - margins) + drop)
    optimum = cp.Problem(cp.Minimize(cp.mean(values))).solve(solver=cp.CLARABEL)
    model = RobustLinearClassifier(Threat(radius, norm), loss=loss).fit(X, y)
    assert loss.supremum(*margin_range(model, X, y, radius, norm)).mean() == pytest.approx(optimum, abs=1e-4)


@pytest.mark.parametrize("norm", [1, 2, "inf"])
def test_cross_entropy_reaches_the_optimum(norm):
    X, y = blobs(120, 4, classes=3)
    W, b = cp.Variable((3, 4)), cp.Variable(3)
    terms = []
    for c in range(3):
        gaps = [
            X[y == c] @ (W[k] - W[c]) + b[k] - b[c] + 0.3 * cp.norm(W[k] - W[c], DUAL[norm]) for k in range(3)
        ]
        terms.append(cp.sum(cp.log_sum_exp(cp.vstack(gaps), axis=0)))
    problem = cp.Problem(cp.Minimize(sum(terms) / 120))
    optimum = problem.solve(solver=cp.CLARABEL)
    model = RobustLinearClassifier(Threat(0.3, norm), loss=losses.Logistic()).fit(X, y)
    W.value, b.value = model.coef_, model.intercept_
    assert problem.objective.value == pytest.approx(optimum, abs=1e-4)


def test_convex_with_bounds_and_one_attacker():
    X, y = blobs(150, 5)
    X = X.clip(-1, 1)
    w, b = cp.Variable(5), cp.Variable()
    low, high = np.maximum(X - 0.4, -1)[y == 1], np.minimum(X + 0.4, 1)[y == 1]
    attacked = (low + high) / 2 @ w - (high - low) / 2 @ cp.abs(w) + b
    total = cp.sum(cp.logistic(-attacked)) + cp.sum(cp.logistic(X[y == 0] @ w + b))
    problem = cp.Problem(cp.Minimize(total / 150))
    optimum = problem.solve(solver=cp.CLARABEL)
    for rows in (X, sparse.csr_array(X)):
        model = RobustLinearClassifier(
            Threat(0.4, bounds=(-1, 1), attackers=[1]), loss=losses.Logistic()
        ).fit(rows, y)
        w.value, b.value = model.coef_[0], model.intercept_[0]
        assert problem.objective.value == pytest.approx(optimum, abs=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "settings", [{}, {"normalised": True}, {"soft": True, "rounding": 0.1, "ridge": 0.1}]
)
@pytest.mark.parametrize("loss", [losses.Sigmoid(), losses.Squared()], ids=repr)
@pytest.mark.parametrize(
    "threat",
    [Threat(0.3), Threat(0.3, 1), Threat(0.3, 3, increase_only=[0]), Threat(0.3, 2, bounds=(0, 1)),
     Threat(0.3, bounds=(0, 1)), Threat(0.3, flips=1, binary=[1])],
    ids=repr,
)  # fmt: skip
def test_gradient_against_finite_differences(threat, loss, settings, classes):
    random = np.random.default_rng(0)
    X, labels = np.column_stack([random.uniform(size=6), [0, 1, 1, 0, 0, 1]]), np.arange(6) % classes
    sample = Sample.of(X, labels, np.arange(1.0, 7), threat.region(2), np.ones(classes, bool), True)
    objective = Objective(
        Sample(sample.problem, sample.region, sample.rows, sample.weights, np.float64), loss, **settings
    )
    theta = random.normal(size=(1, *sample.problem.shape))
    numeric = approx_fprime(theta.ravel(), lambda flat: objective(flat.reshape(theta.shape)).value[0], 1e-7)
    np.testing.assert_allclose(objective(theta).gradient.ravel(), numeric, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "loss", [losses.RhoMargin(0.3), losses.Sigmoid(), losses.Formula("1/(1 + exp(4*t))**2")], ids=repr
)
@pytest.mark.parametrize("supremum", [True, False])
def test_non_convex_losses_against_brute_force_in_the_plane(loss, supremum, seed):
    X, y = blobs(150, 2, seed=seed)
    y[:15] = 1 - y[:15]
    model = RobustLinearClassifier(Threat(0.3, 2), loss=loss, supremum=supremum, random_state=0).fit(X, y)
    assert np.linalg.norm(model.coef_) == pytest.approx(1)
    angles = np.linspace(0, 2 * np.pi, 360)
    scores = np.column_stack([np.cos(angles), np.sin(angles)]) @ X.T
    brute = min(
        loss((2 * y - 1) * (scores + b) - 0.3 * supremum).mean(axis=1).min() for b in np.linspace(-4, 4, 161)
    )
    assert loss(margin_range(model, X, y, 0.3 * supremum, 2)[0]).mean() <= brute + 2e-3


def test_default_beats_convex_training_when_labels_are_noisy():
    X, y = blobs(6000, 5, spread=0.6)
    X[:600] *= -4  # far out on the wrong side
    errors = [
        evaluate(
            RobustLinearClassifier(Threat(0.2), loss=loss, random_state=0).fit(X[::3], y[::3]),
            X[1::3],
            y[1::3],
        )
        for loss in (None, losses.Logistic())
    ]
    assert errors[0].certified_error < errors[1].certified_error - 0.05


def test_rho_shrinks_and_follows_the_units():
    def rho(rows, unit):
        X, y = blobs(rows)
        return RobustLinearClassifier(Threat(0.2 * unit), random_state=0).fit(X * unit, y).loss_.rho

    assert rho(200, 1) > rho(3000, 1) > rho(60_000, 1)
    assert rho(3000, 1000) == pytest.approx(1000 * rho(3000, 1), rel=0.2)


def test_says_so_when_the_majority_class_is_best():
    X, y = blobs(200)
    y[:40] = 1
    with pytest.warns(MajorityClassWarning, match="always predicts 1"):
        model = RobustLinearClassifier(Threat(50)).fit(X, y)
    assert evaluate(model, X, y).certified_error == np.mean(y == 0)


def test_rests_on_a_frozen_feature_when_all_else_can_be_forged():
    X, y = blobs(400, 3)
    X[:, 0] = y + np.random.default_rng(1).uniform(-0.4, 0.4, 400)
    with warnings.catch_warnings(action="error"):
        model = RobustLinearClassifier(Threat(100, frozen=[0]), random_state=0).fit(X, y)
    assert evaluate(model, X, y).certified_error == 0


def test_the_convex_tail_helps_where_weights_are_many_and_rows_few(monkeypatch):
    def mean_alignment():
        """The cosine with the true direction, which is the first axis."""
        cosines = []
        for seed in range(10):
            random = np.random.default_rng(seed)
            X = random.normal(size=(600, 40))
            y = X[:, 0] + random.logistic(size=600) > 0
            w = RobustLinearClassifier(Threat(0.001, 2), random_state=0).fit(X, y).coef_[0]
            cosines.append(w[0] / np.linalg.norm(w))
        return np.mean(cosines)

    with_tail = mean_alignment()
    monkeypatch.setattr("rhobust.models.linear.solver.search._CROWDED", np.inf)
    assert with_tail > mean_alignment() + 0.03
