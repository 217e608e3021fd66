import math

import numpy as np
import pytest
from scipy.special import ndtr

from rhobust import InputError, losses, theory
from rhobust.losses import Formula, Hinge, RhoMargin, Sigmoid
from rhobust.theory.experiments.reproduction import PUBLISHED

LINEAR = theory.Linear()


def brute_force(loss, hypotheses, points, radius, supremum, angles=7200, biases=1):
    """Surrogate and adversarial risks on a grid of models, from the definitions."""
    t = np.arange(angles) * 2 * np.pi / angles
    w = np.column_stack([np.cos(t), np.sin(t)])
    w /= np.linalg.norm(w, {1: np.inf, 2: 2, np.inf: 1}[hypotheses.p], axis=1, keepdims=True)
    s, b = (w @ points.X.T)[:, None], np.linspace(-hypotheses.bias, hypotheses.bias, biases)[:, None]
    first, own, last = (points.y * (hypotheses.g(s + offset) + b) for offset in (-radius, 0, radius))
    values = np.maximum(loss(first), loss(last)) if supremum else loss(own)
    return (values @ points.weights).ravel(), ((np.minimum(first, last) <= 1e-12) @ points.weights).ravel()


def draw(seed, separable=False):
    random = np.random.default_rng(seed)
    count = int(random.integers(1, 7))
    X = random.uniform(-0.7, 0.7, (count, 2))
    y = np.where(X[:, 0] > 0, 1, -1) if separable else random.choice([-1, 1], count)
    X[:, 0] += 0.2 * y * separable
    kind = RhoMargin if separable and seed % 3 else list(losses.BUILT_IN.values())[random.integers(8)]
    loss = kind(round(random.uniform(0.02, 0.5), 2) - 0.9 * (separable and kind is not RhoMargin))
    return (
        loss,
        theory.Discrete(X, y, random.uniform(0.1, 1, count)),
        round(random.uniform(0.05, 0.3), 2),
        bool(seed % 2),
    )


def check_against_brute_force(seed, hypotheses):
    loss, points, radius, supremum = draw(seed)
    result = theory.consistency(loss, hypotheses, points, radius, supremum)
    grid = (1440, 201) if hypotheses.bias else (36_000, 1)
    surrogate, adversarial = brute_force(loss, hypotheses, points, radius, supremum, *grid)
    assert (
        surrogate.min() - (0.03 if hypotheses.bias else 1e-3)
        <= result.surrogate_risk
        <= surrogate.min() + 1e-12
    )
    assert result.best_adversarial_risk <= adversarial.min() + 1e-12
    assert hypotheses.bias or result.best_adversarial_risk == pytest.approx(adversarial.min())
    assert (
        result.worst_minimizer_risk
        >= adversarial[surrogate <= result.surrogate_risk + 1e-15].max(initial=0) - 1e-12
    )
    assert result.worst_minimizer_risk <= adversarial[surrogate <= surrogate.min() + 0.01].max() + 1e-12
    assert result.consistent == (result.worst_minimizer_risk <= result.best_adversarial_risk + 1e-11)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "hypotheses",
    [LINEAR, theory.Linear("inf"), theory.Linear(1), theory.ReLU(0.8), theory.GeneralizedLinear("tanh", 0.3)],
    ids=repr,
)
def test_global_minimizers(hypotheses, seed):
    check_against_brute_force(seed, hypotheses)


def test_no_guaranteed_case_is_inconsistent():
    theorems = set()
    for seed in (*range(20), 40):  # the last is the first to meet Theorem 20
        loss, points, radius, supremum = draw(seed, separable=True)
        hypotheses = theory.ReLU(1.5) if seed % 7 == 0 else LINEAR
        loss = Formula(f"2*({loss.formula})", **loss.parameters) if seed % 5 == 0 else loss
        result = theory.consistency(loss, hypotheses, points, radius, supremum)
        if all(premise.holds for premise in result.premises):
            theorems.add(result.guarantee)
            surrogate, adversarial = brute_force(
                loss, hypotheses, points, radius, supremum, 1440, 1 + 200 * (seed % 7 == 0)
            )
            assert result.consistent and not adversarial[surrogate <= result.surrogate_risk].any()
    assert theorems == {"Theorem 20", "Theorem 22", "Theorem 23", "Theorem 24"}


def test_theorem_21_needs_no_perfect_classifier():
    noisy = theory.Discrete([[0.9, 0], [0.9, 0]], [1, -1], [0.8, 0.2])
    result = theory.consistency(Formula("2*clip(1 - t/0.3, 0, 1)"), LINEAR, noisy, 0.2, supremum=False)
    assert (result.guarantee, result.consistent, result.best_adversarial_risk) == ("Theorem 21", True, 0.2)


def test_theorem_24_is_used_in_its_repaired_form():
    points = theory.Discrete([[0.28, 0.96], [0.28, -0.96]], [1, 1])
    result = theory.consistency(RhoMargin(0.25), LINEAR, points, 0.2)
    assert (result.guarantee, result.consistent) == (None, False)
    assert (result.best_adversarial_risk, result.worst_minimizer_risk) == (0, 0.5)


def test_a_slack_gives_no_guarantee():
    result = theory.consistency(Sigmoid(0.2), LINEAR, theory.Segments(0.1), 0.1, supremum=False)
    assert result.calibration.calibrated and result.slack > 0.4
    assert (result.guarantee, result.consistent) == (None, False)
    far = theory.Discrete([[900, 0]], [1])  # the sigmoid is 0 there in floating point, but not in fact
    assert theory.consistency(Sigmoid(0.2), LINEAR, far, 0.1).guarantee is None


@pytest.mark.parametrize("radius", [0.001, 0.9])
def test_the_circle_family(radius):
    circle = theory.UnitCircle(radius)
    result = theory.consistency(Hinge(), LINEAR, circle, radius)
    best, (low, high) = 1 - 2 * math.acos(radius) / math.pi, result.best_bracket
    assert result.best_adversarial_risk == pytest.approx(best, abs=1e-4) and low <= best <= high < low + 1e-3
    X, y = circle.sample(40_000, 0)
    sampled = np.mean(y * (X @ [math.cos(result.angle), math.sin(result.angle)]) <= radius)
    assert sampled == pytest.approx(result.worst_minimizer_risk, abs=0.01)


def test_risks_are_in_the_datas_own_units():
    X, y = theory.Segments(0.1).sample(60, 0)
    small = theory.consistency(Hinge(), LINEAR, theory.Discrete(X, y), 0.1)
    large = theory.consistency(Formula("max(0, 1 - t/50)"), LINEAR, theory.Discrete(50 * X, y), 5)
    assert (large.surrogate_risk, large.worst_minimizer_risk) == pytest.approx(
        (small.surrogate_risk, small.worst_minimizer_risk)
    )


def test_higher_dimensions_give_brackets():
    random = np.random.default_rng(0)
    y = random.choice([-1, 1], 200)
    X = random.normal(size=(200, 4)) * 0.1 + 0.1 * y[:, None]
    noisy = theory.consistency(Hinge(), LINEAR, theory.Discrete(X, y), 0.1)
    assert noisy.consistent is None and noisy.worst_minimizer_risk is None
    assert 0 < noisy.best_bracket[0] < noisy.best_bracket[1] <= np.mean(y * X.sum(axis=1) / 2 <= 0.1)
    apart = theory.consistency(RhoMargin(0.1), LINEAR, theory.Discrete(X + 0.3 * y[:, None], y), 0.1)
    assert (apart.consistent, apart.guarantee) == (True, "Theorem 24")


def test_a_line_is_decided_exactly():
    """w = +1 gets 0.6 right, but the hinge prefers w = −1 for the sake of the one far point."""
    points = theory.Discrete([[0.2], [-1.0]], [1, 1], [0.6, 0.4])
    results = [theory.consistency(loss, theory.Linear(), points, 0.1) for loss in (Hinge(), RhoMargin(0.05))]
    assert [(r.consistent, r.worst_minimizer_risk) for r in results] == [(False, 0.6), (True, 0.4)]
    assert results[0].best_bracket == (0.4, 0.4)


def test_all_functions():
    points = theory.Discrete([[0.0], [0.1], [0.9]], [1, -1, 1], [0.5, 0.3, 0.2])
    result = theory.consistency(RhoMargin(1), theory.AllFunctions(), points, 0.1)
    assert result.guarantee == "Frank and Niles-Weed" and result.best_adversarial_risk == pytest.approx(0.3)
    assert theory.consistency(Hinge(), theory.AllFunctions(), points, 0.1).consistent is None


@pytest.mark.parametrize("supremum", [False, True])
@pytest.mark.parametrize(("place", "name"), list(enumerate(losses.BUILT_IN)))
def test_theorem_18(place, name, supremum):
    """Each loss, and each form, meets both a small and a large radius."""
    loss, radius = losses.BUILT_IN[name](0.3), (0.05, 0.95)[(place + supremum) % 2]
    points = theory.counterexample(loss, radius, supremum)
    assert np.linalg.norm(points.X, axis=1).max() <= 1
    surrogate, adversarial = brute_force(loss, LINEAR, points, radius, supremum)
    assert adversarial[surrogate <= surrogate.min() + 1e-13].max() > adversarial.min() + 0.005


@pytest.mark.parametrize("norm", [1, np.inf])
@pytest.mark.parametrize(("loss", "supremum"), [(RhoMargin(0.3), True), (Sigmoid(0.3), False)])
def test_theorem_18_in_other_norms(loss, supremum, norm):
    points = theory.counterexample(loss, 0.2, supremum, norm)
    assert np.linalg.norm(points.X, norm, axis=1).max() <= 1
    surrogate, adversarial = brute_force(loss, theory.Linear(norm), points, 0.2, supremum)
    assert adversarial[surrogate <= surrogate.min() + 1e-13].max() > adversarial.min() + 0.005


def test_networks():
    def verdict(loss, hypotheses, X, y):
        result = theory.consistency(loss, hypotheses, theory.Discrete(X, y), 0.1)
        return result.consistent, result.guarantee

    apart, near, same = ([[0.3, 0.1], [other, 0.1], [-0.5, 0]] for other in (0.05, 0.1, 0.3))
    assert verdict(RhoMargin(0.3), theory.Networks(), apart, [1, -1, 1]) == (True, "Theorem 24")
    assert verdict(RhoMargin(0.3), theory.Networks(0.2), apart, [1, -1, 1]) == (True, None)
    assert verdict(RhoMargin(0.3), theory.Networks(), near, [1, -1, 1]) == (None, None)
    assert verdict(Hinge(), theory.Networks(), same, [1, -1, 1]) == (False, None)
    bounded = theory.BoundedNetworks(3, 2, 1)
    assert verdict(RhoMargin(0.3), bounded, [[0.5, 0], [-0.5, 0]], [1, -1]) == (True, "Theorem 24")
    assert verdict(Hinge(), bounded, same[:2], [1, -1]) == (False, None)


def test_a_gaussian_mixture_against_its_closed_form():
    means, y, weights = np.array([[0.5, 0], [-0.3, 0.3], [-0.2, -0.6]]), np.array([1, -1, 1]), [0.4, 0.4, 0.2]
    covariances = np.array([[[0.02, 0.01], [0.01, 0.03]], 0.05 * np.eye(2), 0.01 * np.eye(2)])
    mixture = theory.GaussianMixture(means, covariances, y, weights)
    result = theory.consistency(losses.Exponential(), LINEAR, mixture, 0.1)
    t = np.linspace(-np.pi, np.pi, 20_001)
    w = np.column_stack([np.cos(t), np.sin(t)])
    margin, variance = w @ means.T * y - 0.1, np.einsum("ai,cij,aj->ac", w, covariances, w)
    surrogate, adversarial = np.exp(variance / 2 - margin) @ weights, ndtr(-margin / variance**0.5) @ weights
    assert result.best_bracket[0] <= adversarial.min() <= result.best_bracket[1] < adversarial.min() + 1e-3
    assert result.surrogate_risk == pytest.approx(surrogate.min(), abs=1e-4)
    assert result.worst_minimizer_risk == pytest.approx(adversarial[surrogate.argmin()], abs=5e-4)
    assert result.consistent is False
    X, labels = mixture.sample(50_000, 0)
    assert np.mean(labels * (X @ w[0]) <= 0.1) == pytest.approx(adversarial[0], abs=0.01)


def test_your_own_density():
    """w = (1, 0) is robust on both strips, and the hinge turns away from it for the sake of their length."""

    def strip(X):
        return (X[:, 0] > 0.25) & (X[:, 0] < 0.375) & (X[:, 1] > -0.125)

    result = theory.consistency(Hinge(), LINEAR, theory.Density(strip, lambda X: strip(-X)), 0.2)
    assert (result.consistent, result.best_bracket) == (False, (0, 0))
    assert result.angle == pytest.approx(math.atan2(0.4375, 0.3125), abs=1e-3)


@pytest.mark.parametrize(
    ("hypotheses", "X", "y", "answers"),
    [
        (LINEAR, [[1, 0], [-1, 0]], [1, 1], [False, False]),
        (LINEAR, [[0.1, 0.5], [-0.1, 0.5]], [1, -1], [True, False]),
        (theory.ReLU(1), [[0.9, 0], [0.2, 0]], [1, -1], [True, True]),
        (theory.BoundedLinear(1, 0.01), [[0.9], [0.2]], [1, -1], [True, True]),
        (
            theory.BoundedLinear(1, 1),
            [[1, 1, 1], [0, 0, 1], [1, 0, 1], [0, 1, 1]],
            [1, 1, -1, -1],
            [False, False],
        ),
        (LINEAR, [[1, 0, 0], [0, 1, 0], [0, 0, 1]], [1, -1, 1], [True, True]),
        (theory.Networks(), [[0, 0], [0.3, 0], [0.6, 0]], [1, -1, 1], [True, False]),
    ],
)
def test_realizability(hypotheses, X, y, answers):
    assert [theory.is_realizable(hypotheses, theory.Discrete(X, y), radius) for radius in (0, 0.2)] == answers


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        (lambda: theory.GaussianMixture([[0, 0]], [[1, 2], [2, 1]], [1]), "positive definite"),
        (lambda: theory.GaussianMixture([[0, 0, 0]], 1, [1]), "in the plane"),
        (lambda: theory.Density(lambda X: X[:, 0], lambda X: X[:, 1]), "negative"),
        (lambda: theory.consistency(Hinge(), LINEAR, [[0, 0]], 0.1), "distribution"),
        (lambda: theory.consistency_bound(Hinge(), LINEAR, 0.1, noise=0.6), "noise"),
        (lambda: theory.BoundedNetworks(1, 1, 1, hidden=()), "hidden"),
        (lambda: theory.BoundedLinear(0, 1), "max_weight"),
        (lambda: theory.minimize(Hinge(), theory.AllFunctions(), [[0]], [1], 0.1), "Networks"),
        (lambda: theory.is_realizable(LINEAR, theory.Segments(0.1), -1), "radius"),
    ],
)
def test_bad_questions(question, cause):
    with pytest.raises(InputError, match=cause):
        question()


def test_counterexample_needs_the_unit_ball():
    with pytest.raises(InputError, match="below 1"):
        theory.counterexample(Hinge(), 1.5)


def test_table_1():
    tables = theory.reproduce().tables
    for case, rows in PUBLISHED.items():
        for name, figures in rows.items():
            for key, figure in zip(("adversarial_risk", "surrogate_risk", "angle"), figures, strict=True):
                assert figure is None or tables[case][name][key] == pytest.approx(figure, abs=1e-3)
            assert tables[case][name]["calibrated"] == (name in ("sigmoid", "phi2"))
            assert tables[case][name]["consistent"] == (name == "phi2")
    assert tables["segments"]["phi1"]["angle_range"] == pytest.approx([-0.059, 1.094], abs=1e-3)


def test_monte_carlo_agrees_with_quadrature():
    points = theory.Segments(0.1).monte_carlo(700_000, 0)
    assert len(points.y) < 20_000
    result = theory.consistency(Hinge(0.2), LINEAR, points, 0.1, supremum=False)
    assert (result.surrogate_risk, result.worst_minimizer_risk) == pytest.approx((0.69117, 0.07894), abs=2e-3)


def test_the_default_estimator_escapes_the_papers_counter_examples():
    rows = theory.reproduce().estimator
    assert rows["unit_circle"]["adversarial_risk"] <= 0.502 and rows["segments"]["adversarial_risk"] <= 0.005
