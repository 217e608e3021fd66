"""Verdicts that grids and tolerances get wrong, and random ones against dense search."""

import numpy as np
import pytest

from rhobust import InputError, theory
from rhobust.losses import Formula, Hinge, Ramp, RhoMargin
from rhobust.theory import Discrete, Linear, audit, calibrated_range, consistency
from rhobust.theory.calibration import ranges
from rhobust.theory.minimization import training
from rhobust.theory.minimization.plane import cells, flat
from tests.theory import dense


def test_the_global_minimum_is_found_with_a_bias():
    points = Discrete([[0.55, -0.19], [-0.5, -0.22], [0.26, -0.23]], [1, 1, -1], [4, 3, 4])
    hypotheses = theory.GeneralizedLinear("identity", 1, norm="inf")
    result = consistency(Formula("sigmoid(-200*t)"), hypotheses, points, 0.05, False)
    assert result.consistent is False and result.surrogate_risk < 0.042


def test_a_narrow_robust_valley_is_found():
    points = Discrete([[0.47, 0], [-0.34, 0]], [1, -1], [0.8, 0.2])
    result = consistency(Formula("clip(1-t/0.3,0,1)**2"), theory.ReLU(1.5), points, 0.2)
    assert result.consistent is True and result.surrogate_risk == pytest.approx(0.1936)


def test_a_tiny_slack_is_not_none():
    points = Discrete([[0.202, 0.1, 0], [0.202, -0.1, 0]], [1, 1], [0.99, 0.01])
    result = consistency(Formula("clip(1-t/0.25,0,1)**30"), Linear(), points, 0.2, False)
    assert (result.consistent, result.guarantee) == (False, None)
    assert result.slack == pytest.approx(6.3e-23, rel=0.01, abs=0)


@pytest.mark.parametrize("weight", [1e-15, 1e-40])
@pytest.mark.parametrize("other", [[-1, 0], [-0.6, 0.1, 0.1]])
def test_a_tiny_weight_is_not_none(weight, other):
    first = [1, 0] if len(other) == 2 else [0.6, -0.1, -0.1]
    result = consistency(RhoMargin(0.3), Linear(), Discrete([first, other], [1, 1], [1, weight]), 0.2)
    assert result.guarantee is None and result.best_bracket == pytest.approx(
        (weight, weight), rel=1e-9, abs=0
    )


def test_a_tiny_excess_is_not_none():
    assert consistency(Hinge(0.2), Linear(), theory.Segments(4e-4), 4e-4, False).consistent is False


@pytest.mark.parametrize("text", ["1-tanh(100*t)", "sigmoid(-1e5*t)", "1-erf(50*t)"])
def test_a_saturated_loss_still_falls(text):
    assert consistency(Formula(text), Linear(), Discrete([[1, 0]], [1]), 0.5, False).consistent is True


@pytest.mark.parametrize("tail", ["1/sqrt(1+abs(t))", "1/log(e + abs(t))", "(1 + t**2)**-0.01"])
def test_tails_are_limits(tail):
    verdict = audit(Formula(f"min(max(0,1-t),{tail})"), theory.AllFunctions(), 0.2)
    assert verdict.calibrated is False and verdict.witness.approached


def test_a_narrow_window_of_eta_is_found():
    tents = {0.5: 0.2, -0.5: -0.5, -0.9: -0.9, 0.9: 0.7499}
    text = "clip(1-4*t,0,1)" + "".join(f" + {size}*relu(1-50*abs(t - {at}))" for at, size in tents.items())
    verdict = audit(Formula(text), Linear(), 0.2, False)
    assert verdict.calibrated is False and 0.7142 < verdict.witness.eta < 0.7144


@pytest.fixture
def few_usual_values(monkeypatch):
    """So that only the values drawn from the formula can find what is narrow."""
    monkeypatch.setattr(ranges, "USUAL_SIZES", (0, 1, 10))


def test_a_range_leaves_out_a_narrow_failure(few_usual_values):
    loss = Formula("clip(1-2*t,0,1)+relu(0.5-50*abs(t-c))", c=0.7)
    found = calibrated_range(loss, "c", Linear(), 0.25, False)
    for c in (-0.7, -0.255, 0.1, 0.245, 0.255, 0.27, 0.7):
        inside = any(low < c < high for low, high in found)
        assert (
            inside
            is audit(loss.replace(c=c), Linear(), 0.25, False).calibrated
            is (abs(abs(c) - 0.25) > 0.01)
        )


def test_a_range_holds_a_narrow_success(few_usual_values):
    [found] = calibrated_range(Formula("clip(0.5-k*(t-0.15),0,1)", k=1.0), "k", Linear(), 0.01, False)
    assert found == pytest.approx((0.5 / 0.16, 0.5 / 0.14), abs=1e-6) and found.closed == (True, False)


def test_an_undecided_range_is_not_empty(few_usual_values):
    with pytest.raises(InputError, match="undecided"):
        calibrated_range(RhoMargin(1), "rho", theory.Networks(), 0.2, False)


def test_a_tie_along_the_bias_is_proved():
    X = [[0.4, -0.46], [-0.03, -0.1], [-0.44, 0.05], [0.0, 0.32], [-0.28, 0.6]]
    hypotheses = theory.GeneralizedLinear("identity", 1.5, norm=1)
    assert consistency(Ramp(-0.1), hypotheses, Discrete(X, [1, -1, 1, -1, -1]), 0.05).consistent is False


@pytest.mark.parametrize("variance", [1e-4, 1e-5])
def test_the_tails_of_a_gaussian_break_a_tie(variance, monkeypatch):
    """Many models lose nothing on the bulk. Only w = (1, 0) is best on the tails, and it is the most robust."""
    monkeypatch.setattr(cells, "MOST_WORK", 0)  # no amount of work decides it
    monkeypatch.setattr(flat, "FINE_PIECES", 100)
    mixture = theory.GaussianMixture([[0.5, 0]], variance, [1])
    assert consistency(RhoMargin(0.1), Linear(), mixture, 0.2, False).consistent is not False


@pytest.mark.parametrize("text", ["1 + 1e-20*clip(1-t/0.3,0,1)", "exp(-1000)*clip(1-t/0.3,0,1)"])
def test_two_plateaus_that_round_to_one_float_do_not_tie(text):
    points = Discrete([[0.9, 0], [-0.9, 0]], [1, 1], [0.8, 0.2])
    assert consistency(RhoMargin(0.3), Linear(), points, 0.2).consistent is True
    assert consistency(Formula(text), Linear(), points, 0.2).consistent is not False


@pytest.mark.parametrize("text", ["clip(1-t/0.05,0,1)/3 + 0.1", "pi*clip(1-t/0.05,0,1) + log(2)"])
def test_a_tie_between_plateaus_is_proved(text):
    """Each minimiser gets one of the points right, but only the far one can be robust."""
    points = Discrete([[0.9, 0], [-0.1, 0]], [1, 1])
    assert consistency(Formula(text), Linear(), points, 0.2, False).consistent is False


def test_a_narrow_component_is_not_stepped_over(monkeypatch):
    """Any function errs on the narrow component, or on the 40% of the wide one that lies within the radius of it."""
    monkeypatch.setattr(training, "STEPS", 1)  # the bracket does not rest on the network
    mixture = theory.GaussianMixture([[0, 0], [0.013, 0.017]], [0.04, 1e-9], [1, -1])
    atoms = mixture.atoms(4000)
    assert atoms.weights[atoms.y < 0].sum() == pytest.approx(0.5)
    result = consistency(Hinge(), theory.BoundedNetworks(1, 1, 1, (2,)), mixture, 0.2, False)
    assert result.best_bracket == pytest.approx((0, 0.5))


def test_weight_on_an_unused_column_counts():
    """w = (1, 0, 9) is a minimiser too, and is not robust."""
    points = Discrete([[0.5, 0, 0], [0.9, 0.01, 0]], [1, 1])
    assert consistency(RhoMargin(0.3), theory.BoundedLinear(10, 0), points, 0.1, False).consistent is not True


def check_audit(seed):
    """A witness must be as good as every model of the grid. After a yes, no bad model may clearly beat the good."""
    random = np.random.default_rng(seed)
    loss, radius, supremum = dense.random_loss(random), int(random.integers(1, 8)) / 20, random.random() < 0.6
    unbounded = supremum and random.random() < 0.2
    hypotheses = theory.Networks(random.choice([2, np.inf])) if unbounded else dense.random_set(random)
    verdict = audit(loss, hypotheses, radius, supremum)
    witness = verdict.witness
    for x_norm in [witness.x_norm] if witness else [0.1, radius + 0.02, 0.6, 1] * bool(verdict.calibrated):
        lo, score, hi = dense.at_one_point(hypotheses, x_norm, radius)
        plus, minus = dense.label_losses(loss, lo, score, hi, supremum)
        for eta in [float(witness.eta)] if witness else [0.5, *random.random(12), 0, 1]:
            surrogate = eta * plus + (1 - eta) * minus
            adversarial = eta * (lo <= 1e-12) + (1 - eta) * (hi >= -1e-12)
            bad = adversarial > adversarial.min() + 1e-12
            if witness:
                ends = np.array([[witness.lo], [witness.score], [witness.hi]])
                own = np.dot([eta, 1 - eta], dense.label_losses(loss, *ends, supremum))[0]
                assert (
                    own == pytest.approx(witness.surrogate_risk, abs=1e-5) and own <= surrogate.min() + 1e-5
                )
                assert witness.adversarial_excess > 0 and not (witness.lo > 0 and eta > 0.5)
                assert not (witness.hi < 0 and eta < 0.5) or not (lo > 0).any()
            elif bad.any():
                assert surrogate[bad].min() > surrogate[~bad].min() - 2e-3
    return verdict.calibrated


def check_consistency(seed):
    random = np.random.default_rng(seed)
    loss, count = dense.random_loss(random), int(random.integers(2, 6))
    hypotheses = dense.random_set(random, [1, 2, np.inf][random.integers(3)])
    points = Discrete(
        random.uniform(-0.7, 0.7, (count, 2)), random.choice([-1, 1], count), random.uniform(0.1, 1, count)
    )
    radius, supremum = round(random.uniform(0.03, 0.25), 3), random.random() < 0.5
    result = consistency(loss, hypotheses, points, radius, supremum)
    surrogate, adversarial = dense.in_the_plane(loss, hypotheses, points, radius, supremum)
    best = result.best_bracket[1]
    assert result.best_bracket[0] == best <= adversarial.min() + 1e-12
    assert result.surrogate_risk <= surrogate.min() + 1e-5
    good, bad = (
        surrogate[own].min(initial=np.inf) for own in (adversarial < best + 1e-9, adversarial > best + 1e-9)
    )
    if result.consistent:
        assert bad >= result.surrogate_risk - 1e-5 and result.worst_minimizer_risk == pytest.approx(best)
        assert bad > result.surrogate_risk or good <= bad + 1e-12
    elif result.consistent is False:
        assert result.worst_minimizer_risk > best
    if not isinstance(hypotheses, theory.BoundedLinear):  # the minimiser that it names is what it says
        named = np.array([[result.angle], [result.bias], [1]])
        own = dense.risks_of(loss, hypotheses, points, radius, supremum, *named)
        assert own[0][0] == pytest.approx(result.surrogate_risk, abs=1e-5)
        assert own[1][0] == pytest.approx(result.worst_minimizer_risk) or result.consistent is None
    return result.consistent


@pytest.mark.parametrize(("check", "count"), [(check_audit, 36), (check_consistency, 16)])
def test_random_verdicts_against_dense_search(check, count):
    verdicts = [check(seed) for seed in range(count)]
    assert verdicts.count(None) <= 0.05 * count
    assert min(verdicts.count(True), verdicts.count(False)) >= 0.2 * count
