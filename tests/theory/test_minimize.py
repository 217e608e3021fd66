import pickle

import cvxpy as cp
import numpy as np
import pytest

from rhobust import theory
from rhobust.losses import Hinge, Logistic, RhoMargin, Squared
from tests.theory import dense


def sample(rows, features, seed=0):
    random = np.random.default_rng(seed)
    y = random.choice([-1, 1], rows)
    return random.normal(size=(rows, features)) * 0.2 + 0.15 * y[:, None] + 0.1, y


@pytest.mark.parametrize(
    ("loss", "supremum"), [(Hinge(), True), (RhoMargin(0.2), False), (Squared(-0.7), True)]
)
@pytest.mark.parametrize(
    "hypotheses", [theory.Linear("inf"), theory.ReLU(0.3), theory.BoundedLinear(2, 0.2, 1)], ids=repr
)
def test_the_plane_against_dense_search(hypotheses, loss, supremum):
    X, y = sample(12, 2)
    found = theory.minimize(loss, hypotheses, X, y, 0.1, supremum)
    least = dense.in_the_plane(loss, hypotheses, theory.Discrete(X, y), 0.1, supremum)[0].min()
    assert least - 1e-3 <= found.surrogate_floor <= found.surrogate_risk <= least + 1e-6
    length = np.linalg.norm(found.model.coef, dense.DUAL[hypotheses.p])
    assert abs(found.model.bias) <= hypotheses.bias
    assert length <= 2 + 1e-12 if isinstance(hypotheses, theory.BoundedLinear) else length == pytest.approx(1)


@pytest.mark.parametrize("norm", [2, np.inf])
def test_a_convex_problem_against_cvxpy(norm):
    X, y = sample(80, 5)
    found = theory.minimize(
        Logistic(), theory.BoundedLinear(2, 0.1, norm), X, np.where(y > 0, "yes", "no"), 0.05
    )
    w, b, q = cp.Variable(5), cp.Variable(), dense.DUAL[norm]
    risk = cp.sum(cp.logistic(0.05 * cp.norm(w, q) - cp.multiply(y, X @ w + b))) / 80 / np.log(2)
    best = cp.Problem(cp.Minimize(risk), [cp.norm(w, q) <= 2, cp.abs(b) <= 0.1]).solve()
    assert found.surrogate_risk == pytest.approx(best, abs=1e-4)
    margins = y * found.decision_function(X) - 0.05 * np.linalg.norm(found.model.coef, q)
    assert found.adversarial_risk == pytest.approx(np.mean(margins <= 0))
    assert np.array_equal(
        pickle.loads(pickle.dumps(found)).predict(X) == "yes", found.decision_function(X) > 0
    )


def test_a_convex_loss_keeps_the_unit_norm():
    """With all margins below 1, the hinge's best unit vector is that of the mean of y·x."""
    X, y = sample(60, 4)
    mean = y @ X / 120
    found = theory.minimize(Hinge(), theory.Linear(), X / 2, y, 0.1)
    np.testing.assert_allclose(found.model.coef, mean / np.linalg.norm(mean), atol=1e-4)


@pytest.mark.parametrize(("hidden", "norm"), [((12,), 2), ((6, 6), np.inf)])
def test_networks_keep_their_bounds_and_do_not_overstate(hidden, norm):
    random = np.random.default_rng(0)
    X = random.choice([-0.5, 0.5], (40, 2)) + random.normal(size=(40, 2)) * 0.1
    y, loss = np.sign(X[:, 0] * X[:, 1]), RhoMargin(0.3)
    found = theory.minimize(loss, theory.BoundedNetworks(4, 2, 3, hidden, norm), X, y, 0.1)
    network, room = found.model, 1 + 1e-12
    assert abs(network.output).sum() <= 4 * room and all(
        abs(bias).sum() <= 3 * room for bias in network.biases
    )
    for weight, q in zip(network.weights, (dense.DUAL[norm], 1), strict=False):
        assert np.linalg.norm(weight, q, axis=1).max() <= 2 * room
    moves = np.stack(np.meshgrid(*[np.linspace(-0.1, 0.1, 41)] * 2), axis=-1).reshape(-1, 2)
    moves = moves[np.linalg.norm(moves, norm, axis=1) <= 0.1]
    worst = (y[:, None] * found.decision_function((X[:, None] + moves).reshape(-1, 2)).reshape(40, -1)).min(
        axis=1
    )
    assert loss(worst).mean() <= found.surrogate_risk <= loss(worst).mean() + 0.02
    assert (
        max(found.attacked_risk, np.mean(worst <= 0)) <= found.adversarial_risk <= 0.1
    )  # no line is near that
