import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import approx_fprime

from rhobust import RobustLinearClassifier, Threat, losses
from rhobust.models.linear.solver.objective import Objective
from rhobust.models.linear.solver.sample import Sample
from rhobust.threat.reach import Reach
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
    "settings", [{}, {"normalised": True}, {"soft": True, "smoothing": 0.1, "ridge": 0.1}]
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


def convex_objective(model, X, y):
    drops = np.zeros(len(y))
    for label, sign in enumerate((-1, 1)):
        drops[y == label] = Reach(model.threat_.region(X.shape[1]), X[y == label]).worst(sign * model.coef_)[
            0
        ][0]
    return losses.Logistic()((2 * y - 1) * model.decision_function(X) - drops).mean()


@pytest.mark.parametrize(("flips", "lies"), [(2, 0), (0, 1)])
def test_convex_with_flips_and_lies(flips, lies):
    """Twelve bits and two text columns. Rows repeat, so that the solver works on samples and CVXPY on few."""
    random = np.random.default_rng(flips + 2 * lies)
    y = np.arange(150) % 2
    bits = random.random((150, 12)) < 0.5 + np.outer(y - 0.5, random.uniform(0.2, 0.8, 12) / (1 + 3 * lies))
    text = np.eye(3)[random.binomial(2, 0.25 + 0.5 * y[:, None], (150, 2))].reshape(150, 6)
    X, groups, signs = np.hstack([bits, text]), [[12, 13, 14], [15, 16, 17]], 2 * y - 1
    w, b = cp.Variable(18), cp.Variable()
    margins = []
    for x, sign in zip(X, signs, strict=True):
        flipped = cp.sum_largest(cp.pos(cp.multiply(sign * (2 * x[:12] - 1), w[:12])), flips) if flips else 0
        lied = cp.maximum(*(sign * x[g] @ w[g] + cp.max(-sign * w[g]) for g in groups)) if lies else 0
        margins.append(sign * (x @ w + b) - flipped - lied)
    optimum = cp.Problem(cp.Minimize(cp.mean(cp.logistic(-cp.hstack(margins))))).solve(solver=cp.CLARABEL)
    threat = Threat(flips=flips, lies=lies, categories=groups, frozen=list(range(12 * lies)))
    for rows in (X, sparse.csr_array(X)):
        repeats = np.arange(150).repeat(40)
        model = RobustLinearClassifier(threat, loss=losses.Logistic()).fit(rows[repeats], y[repeats])
        assert convex_objective(model, X, y) == pytest.approx(optimum / np.log(2), abs=1e-4)


def test_convex_with_many_classes_and_so_a_preconditioner():
    X, y = blobs(160, 10, classes=8, spread=0.7)
    W, b = cp.Variable((8, 10)), cp.Variable(8)
    terms = []
    for c in range(8):
        gaps = [X[y == c] @ (W[k] - W[c]) + b[k] - b[c] + 0.15 * cp.norm1(W[k] - W[c]) for k in range(8)]
        terms.append(cp.sum(cp.log_sum_exp(cp.vstack(gaps), axis=0)))
    problem = cp.Problem(cp.Minimize(sum(terms) / 160 / np.log(2)))
    optimum = problem.solve(solver=cp.CLARABEL)
    model = RobustLinearClassifier(Threat(0.15), loss=losses.Logistic()).fit(X, y)
    W.value, b.value = model.coef_, model.intercept_
    assert problem.objective.value == pytest.approx(optimum, abs=1e-4)


def test_convex_with_flips_on_many_words_that_separate_the_rows():
    random = np.random.default_rng(0)
    cells = (np.arange(600).repeat(10), random.integers(3000, size=6000))
    X, y = sparse.csr_array((np.ones(6000), cells), (600, 3000)).sign(), np.arange(600) % 2
    model = RobustLinearClassifier(Threat(flips=1), loss=losses.Logistic()).fit(X, y)
    assert convex_objective(model, X, y) < 1e-4
