import math

import numpy as np
import pytest

from rhobust import theory
from rhobust.losses import Formula, Hinge, Logistic, Ramp, RhoMargin, Sigmoid, Squared
from tests.theory import dense


@pytest.mark.parametrize(
    ("weight", "bias", "noise"), [(1, 0.25, 0.1), (3, 2, 0.3), (0.5, 0.8, 0.01), (1, 1, 0.5)]
)
def test_the_known_slopes(weight, bias, noise):
    factor = 4 * noise / (1 + 2 * noise)
    slopes = {
        "min(1, max(0, 1 - t/0.5))": min(bias, 0.5) / 0.5,
        "max(0, 1 - t)": min(bias, 1) * factor,
        "1 - tanh(2*t)": math.tanh(2 * bias) * factor,
    }
    for text, slope in slopes.items():
        bound = theory.consistency_bound(Formula(text), theory.BoundedLinear(weight, bias), 0.2, noise=noise)
        assert bound.slope == pytest.approx(slope, abs=1e-9)


def test_a_slope_can_be_0():
    hinge = theory.consistency_bound(Hinge(), theory.BoundedLinear(1, 1), 0.2)
    assert hinge.slope == 0 and hinge([0, 0.5, 2]).tolist() == [0.5, 0.75, 1]
    assert theory.consistency_bound(RhoMargin(0.3), theory.Linear(), 0.2).slope == 0


def test_a_curved_envelope_against_its_closed_form():
    """At η the logistic loss's best constant has the binary entropy, and a fragile model has at least 1."""
    bound = theory.consistency_bound(Logistic(), theory.AllFunctions(), 0.1, noise=0.1)
    eta = np.linspace(0.6, 0.999, 50)
    cost = 1 + eta * np.log2(eta) + (1 - eta) * np.log2(1 - eta)
    assert bound.slope == pytest.approx(cost[0] / 0.6, abs=1e-4)
    assert np.all(bound(cost) >= eta - 1e-9) and np.all(bound(cost) <= eta + 0.01)


@pytest.mark.parametrize("seed", range(10))
def test_the_bound_holds_for_random_models_and_distributions(seed):
    random = np.random.default_rng(seed)
    loss = [RhoMargin(0.3), Hinge(), Formula("1 - tanh(3*t)"), Sigmoid(0.4), Ramp(0.2), Squared()][seed % 6]
    bias, noise, supremum = (
        float(random.choice([0.4, 1.5])),
        float(random.choice([0, 0.1, 0.3])),
        seed % 5 > 0,
    )
    sets = [theory.BoundedLinear(1.5, bias), theory.ReLU(bias), theory.GeneralizedLinear("identity", bias)]
    hypotheses = sets[random.choice(3, p=[0.6, 0.2, 0.2])]
    bound = theory.consistency_bound(loss, hypotheses, 0.15, supremum, noise)
    X = random.uniform(-0.7, 0.7, (2, 2))
    eta = 0.5 + random.choice([-1, 1], 2) * random.uniform(noise, 0.5, 2)
    masses = np.append(eta, 1 - eta) * np.tile(random.dirichlet([1, 1]), 2)
    points = theory.Discrete(np.vstack([X, X]), [1, 1, -1, -1], masses)
    risks = dense.in_the_plane(loss, hypotheses, points, 0.15, supremum)
    surrogate, adversarial = (
        own - own.min() + theory.minimizability_gap(which, hypotheses, points, 0.15, supremum)
        for own, which in zip(risks, (loss, None), strict=True)
    )
    assert np.all(adversarial <= bound(surrogate + 1e-4) + 1e-9)
    assert np.all(bound.slope * adversarial <= surrogate + 1e-4)


@pytest.mark.parametrize(
    "hypotheses", [theory.Linear(), theory.ReLU(0.4), theory.BoundedLinear(2, 0.3)], ids=repr
)
def test_the_gap_against_dense_search(hypotheses):
    X, eta, loss = np.array([[0.6, 0.2], [0.3, 0.5]]), np.array([0.9, 0.2]), Logistic()
    points = theory.Discrete(np.vstack([X, X]), [1, 1, -1, -1], np.append(eta, 1 - eta))
    grids = (dense.at_one_point(hypotheses, size, 0.1) for size in np.linalg.norm(X, axis=1))
    inner = [
        np.dot([own, 1 - own], dense.label_losses(loss, *grid, True)).min()
        for own, grid in zip(eta, grids, strict=True)
    ]
    gap = dense.in_the_plane(loss, hypotheses, points, 0.1, True)[0].min() - np.mean(inner)
    assert gap > 0.01 and theory.minimizability_gap(loss, hypotheses, points, 0.1) == pytest.approx(
        gap, abs=5e-4
    )
