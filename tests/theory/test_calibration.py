import copy
import math
import pickle

import numpy as np
import pytest

from rhobust import InputError, losses, theory
from rhobust.losses import Formula, Hinge, Logistic, Ramp, RhoMargin, Sigmoid
from rhobust.theory.calibration import theorems
from rhobust.theory.calibration.landscape import Landscape
from rhobust.theory.calibration.premises import Facts
from rhobust.theory.calibration.witness import search

LINEAR, RELU, ALL = theory.Linear(), theory.ReLU(1.5), theory.AllFunctions()
KNOWN = [  # linear, ReLU and all functions, each plain and then sup, at radius 0.2
    (Hinge(), "relu(1 - t)", "nnnnnn"),
    (Logistic(), "log(1 + e^-t)/log(2)", "nnnnnn"),
    (RhoMargin(0.2), "clip(1 - 5*t, 0, 1)", "nynyny"),
    (RhoMargin(0.3), "min(1, max(0, 1 - t/0.3))", "yyyyny"),
    (RhoMargin(1.4), "(relu(1.4 - t) - relu(-t))/1.4", "yyynny"),
    (Ramp(0.2), "min(1, max(0, 0.6 - t/2))", "nnyyny"),
    (Ramp(0.9), "min(1, max(0, (1.9 - t)/2))", "yynnny"),
    (Sigmoid(0), "(1 - tanh(t/2))/2", "nynnnn"),
    (Sigmoid(0.2), "exp(0.2 - t)/(1 + exp(0.2 - t))", "yynnny"),
]


def family(hypotheses, x_norm, radius, points=241):
    """(lo, score, hi) of many models at one x, straight from the definitions."""
    if isinstance(hypotheses, theory.Networks):
        c = np.linspace(-1, 1, 8001) * min(hypotheses.max_score, 40)
        return c, c, c
    s = np.append(np.linspace(-x_norm, x_norm, points), np.clip([-radius, radius], -x_norm, x_norm))[:, None]
    g, G = hypotheses.g, hypotheses.max_bias
    b = np.hstack([np.linspace(-G, G, points if G else 1) + 0 * s, -g(s - radius), -g(s + radius)]).clip(
        -G, G
    )
    return [(g(s + offset) + b).ravel() for offset in (-radius, 0, radius)]


def two_losses(loss, lo, score, hi, supremum):
    if not supremum:
        return loss(score), loss(-score)
    return np.maximum(loss(lo), loss(hi)), np.maximum(loss(-lo), loss(-hi))  # monotone or convex


def risks(pair, lo, hi, eta):
    return eta * pair[0] + (1 - eta) * pair[1], eta * (lo <= 0) + (1 - eta) * (hi >= 0)


def recheck(verdict):
    """The witness is a model of the set, no model has less surrogate risk, and one has less adversarial risk."""
    w, hypotheses, radius = verdict.witness, verdict.hypotheses, verdict.radius
    if isinstance(hypotheses, theory.GeneralizedLinear):
        assert hypotheses.norms[0] <= w.x_norm <= hypotheses.norms[1]
        assert abs(w.s) <= w.x_norm and abs(w.bias) <= hypotheses.max_bias
        expected = hypotheses.g(w.s + radius * np.array([-1, 0, 1])) + w.bias
        np.testing.assert_allclose([w.lo, w.score, w.hi], expected, atol=1e-12)
    assert w.lo <= w.score <= w.hi
    lo, score, hi = family(hypotheses, w.x_norm, radius)
    surrogate, adversarial = risks(two_losses(verdict.loss, lo, score, hi, verdict.supremum), lo, hi, w.eta)
    own = risks(two_losses(verdict.loss, w.lo, w.score, w.hi, verdict.supremum), w.lo, w.hi, w.eta)
    assert own == pytest.approx((w.surrogate_risk, w.adversarial_risk))
    assert own[0] <= surrogate.min() + 1e-9 and w.surrogate_excess <= 1e-9 * w.approached
    assert own[1] - adversarial.min() == pytest.approx(w.adversarial_excess) and w.adversarial_excess > 0


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize(("loss", "text", "answers"), KNOWN, ids=[text for _, text, _ in KNOWN])
def test_known_answers(loss, text, answers, typed):
    loss = Formula(text) if typed else loss
    verdicts = [
        theory.audit(loss, H, 0.2, supremum) for H in (LINEAR, RELU, ALL) for supremum in (False, True)
    ]
    assert "".join({True: "y", False: "n", None: "?"}[v.calibrated] for v in verdicts) == answers
    for verdict in verdicts:
        if not verdict.calibrated:
            recheck(verdict)


def test_inner_risks():
    assert theory.inner_risk(Hinge(), 0.1, 0.3, 0.5, 0.8) == pytest.approx(0.8 * 0.9 + 0.2 * 1.5)
    assert theory.inner_risk(Hinge(), 0.1, 0.3, 0.5, 0.8, False) == pytest.approx(0.8 * 0.7 + 0.2 * 1.3)
    assert theory.adversarial_inner_risk([0.1, 0, -1], [1, 1, -0.1], 0.75).tolist() == [0.25, 1, 0.75]


def test_calibration_function():
    def delta(loss, *at):
        return theory.calibration_function(loss, LINEAR, 0.2, False, epsilon=at[0], x_norm=at[1], eta=at[2])

    values = delta(RhoMargin(0.5), [0.25, 0.3, 0.8], [1, 0.4, 0.4], [0.5, 0.7, 0.7])
    assert values.tolist() == pytest.approx([0.3, 0.28, math.inf])
    assert delta(Hinge(), 0.5, 1, 0.5) == 0


@pytest.mark.parametrize(
    ("name", "loss", "hypotheses", "supremum", "calibrated"),
    [
        ("Theorem 6", Hinge(), theory.Linear(x_norm=(0, 0.2)), False, True),
        ("Theorem 7", losses.Squared(), theory.Networks(), False, False),
        ("Theorem 9", Logistic(), RELU, True, False),
        ("Theorem 10", losses.Exponential(), theory.Networks(5), True, False),
        ("Theorem 12", Ramp(0.8), LINEAR, False, True),
        ("Theorem 13", Sigmoid(0.2), theory.GeneralizedLinear("tanh", 2), False, True),
        ("Corollary 14", Ramp(0.2), RELU, False, True),
        ("Theorem 15", Formula("clip(1 - t/0.3, 0, 1)"), RELU, False, True),
        ("Theorem 16", RhoMargin(7), theory.Networks(0.5), True, True),
        ("Frank and Niles-Weed", Sigmoid(0.2), ALL, True, True),
    ],
)
def test_each_theorem(name, loss, hypotheses, supremum, calibrated):
    verdict = theory.audit(loss, hypotheses, 0.2, supremum)
    assert (verdict.theorem, verdict.basis, verdict.calibrated) == (name, "theorem", calibrated)


def draw(seed):
    random = np.random.default_rng(seed)
    kind = list(losses.BUILT_IN.values())[random.choice(8, p=[0.25, 0.2, 0.2, 0.15, 0.05, 0.05, 0.05, 0.05])]
    loss = kind(int(random.integers(1, 30) if kind is RhoMargin else random.integers(-6, 30)) / 20)
    bias, x_norm = int(random.integers(0, 25)) / 10, [(0, 1), (0, 1), (1, 1), (0.5, 2)][random.integers(4)]
    link = ["identity", "tanh", "sigmoid", "max(t, t/4)"][random.integers(4)]
    sets = [
        theory.Linear(x_norm=x_norm),
        theory.ReLU(bias, x_norm=x_norm),
        theory.GeneralizedLinear(link, bias),
    ]
    hypotheses = [*sets, theory.Networks(bias + 0.1)][random.choice(4, p=[0.3, 0.3, 0.3, 0.1])]
    return (
        loss,
        hypotheses,
        int(random.integers(1, 16)) / 20,
        isinstance(hypotheses, theory.Networks) or random.random() < 0.5,
    )


def check_against_brute_force(seed):
    loss, hypotheses, radius, supremum = draw(seed)
    verdict = theory.audit(loss, hypotheses, radius, supremum)
    case = theorems.Setting(Facts(loss), hypotheses, radius, supremum)
    assert verdict.calibrated is not None
    assert {found.calibrated for theorem in theorems.THEOREMS if (found := theorem(case))} <= {
        verdict.calibrated
    }
    if not verdict.calibrated:
        return recheck(verdict)
    if verdict.basis == "theorem":
        assert search(Landscape(loss, hypotheses, radius, supremum)) is None
    for x_norm in np.linspace(*hypotheses.norms, 9).round(3) + 0.013 * (np.arange(9) % 2) * np.ptp(
        hypotheses.norms
    ):
        lo, score, hi = family(hypotheses, x_norm, radius, 121)
        pair = two_losses(loss, lo, score, hi, supremum)
        for eta in (0, 0.1, 0.27, 0.4, 0.495, 0.5, 0.505, 0.6, 0.73, 0.9, 1):
            surrogate, adversarial = risks(pair, lo, hi, eta)
            assert np.all(surrogate[adversarial > adversarial.min() + 1e-9] > surrogate.min() + 1e-13)


@pytest.mark.parametrize("seed", range(44))
def test_theorems_search_and_brute_force_agree(seed):
    check_against_brute_force(seed)


def test_the_papers_ramp_is_calibrated_on_the_sphere_only():
    verdict = theory.audit(Ramp(0.2), LINEAR, 0.1, supremum=False)
    assert verdict.calibrated is False
    assert (verdict.witness.x_norm, verdict.witness.eta, verdict.witness.score) == (0.5, 0.5, 0)
    assert theory.audit(Ramp(0.2), theory.Linear(x_norm=(1, 1)), 0.1, supremum=False).calibrated


@pytest.mark.parametrize("hypotheses", [LINEAR, RELU])
@pytest.mark.parametrize("factor", [1, 3])  # a multiple is covered by other theorems
@pytest.mark.parametrize(("rho", "calibrated"), [(0.2, False), (0.2 + 1e-6, True), (0.2 - 1e-6, False)])
def test_the_boundary_in_rho(rho, calibrated, factor, hypotheses):
    loss = Formula("k*min(1, max(0, 1 - t/rho))", rho=rho, k=factor)
    assert theory.audit(loss, hypotheses, 0.2, supremum=False).calibrated is calibrated


@pytest.mark.parametrize("supremum", [False, True])
@pytest.mark.parametrize("k", [200, 1e6])
@pytest.mark.parametrize(
    "text",
    [
        "1/(1 + exp(k*(t - b)))",
        "(1 - tanh(k*(t - b)))/2",
        "exp(k*(b - t))/(1 + exp(k*(b - t)))",
        "pi*sigmoid(k*(b - t))",
    ],
)
def test_steep_sigmoids(text, k, supremum):
    for shift in (0.01, 0.7):
        assert theory.audit(Formula(text, k=k, b=shift), LINEAR, 0.2, supremum).calibrated is True
    assert theory.audit(Formula(text, k=k, b=0), LINEAR, 0.2, supremum).calibrated is supremum


@pytest.mark.parametrize("width", [1e-3, 1e-9])
@pytest.mark.parametrize(
    "bump", ["max(0, 1 - abs(t - c)/w)", "exp(-((t - c)/w)**2)", "1/(1 + ((t - c)/w)**4)"]
)
def test_a_narrow_bump_is_not_stepped_over(bump, width):
    dip = Formula(f"clip(1 - t/0.5, 0, 1) * (1 - 0.99*{bump})", c=0.0731237, w=width)
    verdict = theory.audit(dip, LINEAR, 0.2, supremum=False)
    assert verdict.calibrated is False and abs(abs(verdict.witness.score) - 0.0731237) < width
    spike = Formula(f"clip(1 - t/0.5, 0, 1) + 3*{bump}", c=0.2731237, w=width)
    assert theory.audit(spike, LINEAR, 0.2).calibrated is False


def test_an_infimum_that_is_only_approached_says_so():
    witness = theory.audit(Sigmoid(0.2), ALL, 0.2, supremum=False).witness
    assert witness.approached and "on the way" in str(witness) and 0 < witness.surrogate_excess < 1e-9


def test_undecided():
    assert theory.audit(RhoMargin(0.3), theory.Networks(), 0.2, supremum=False).calibrated is None
    assert (
        theory.audit(Formula("clip(1 - t, 0, 1) + 1e-3*sin(1e6*t)**2"), LINEAR, 0.2, False).calibrated
        is not True
    )


def test_data_in_its_own_units():
    large = theory.Linear(x_norm=(0, 1000))
    assert [theory.audit(RhoMargin(rho), large, 200, False).calibrated for rho in (200, 201)] == [False, True]


def test_calibrated_range():
    [ramp] = theory.calibrated_range(Ramp(), "shift", LINEAR, 0.2, supremum=False)
    [margin] = theory.calibrated_range(RhoMargin(1), "rho", RELU, 0.2, supremum=False)
    assert (str(ramp), str(margin)) == ("[0.8, 1.2]", "(0.2, 1.5]")
    assert str(copy.copy(margin)) == str(pickle.loads(pickle.dumps(margin))) == "(0.2, 1.5]"


def test_results_are_immutable_and_can_be_copied():
    loss, points = RhoMargin(0.3), theory.Discrete([[0.6, 0], [0, -0.6]], [1, -1])
    results = [
        theory.audit(loss, RELU, 0.4, False),
        theory.consistency(loss, LINEAR, points, 0.1),
        theory.consistency_bound(loss, theory.BoundedLinear(1, 1), 0.1),
    ]
    texts = list(map(str, results))
    loss.set_params(rho=9)
    for result, text in zip(results, texts, strict=True):
        assert pickle.loads(pickle.dumps(result)) == copy.deepcopy(result) == result and str(result) == text
        with pytest.raises(AttributeError):
            result.radius = 1


@pytest.mark.parametrize("text", ["sigmoid(0.25 - t)", "3*sigmoid(0.25 - 4*t) + 0.2*softplus(-2*t)"])
def test_shifted_sigmoids_are_calibrated_where_the_set_holds_constants(text):
    for hypotheses in (ALL, theory.Networks(), theory.BoundedLinear(5, 1), theory.BoundedNetworks(2, 1, 1)):
        assert theory.audit(Formula(text), hypotheses, 0.2).calibrated is True
        assert theory.audit(Formula(text.replace("0.25", "0")), hypotheses, 0.2).calibrated is False


def test_regularity_and_symmetry():
    assert not theory.Linear(x_norm=(0, 0.2)).is_regular(0.2) and LINEAR.is_regular(0.2)
    assert theory.BoundedLinear(1, 0.1).is_distinguishing(0, 0.2) and not theory.ReLU(0).is_regular(0.2)
    links = ("tanh", "2*sigmoid(t) - 1", "relu", "tanh(t) + 1e-30")
    assert [theory.GeneralizedLinear(link, 1).is_symmetric for link in links] == [True, True, False, False]


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        (lambda: (Formula("0.5 - t"), LINEAR, 0.1), "negative"),
        (lambda: (Formula("1 - 2*exp(-((t - 0.31)*1e7)**2)"), LINEAR, 0.1), "negative"),
        (lambda: (Formula("1/(t - 1/3)**2"), LINEAR, 0.1), "undefined"),
        (lambda: (Formula("sqrt(1 - t)"), LINEAR, 0.1), "undefined"),
        (lambda: (Hinge(), LINEAR, -1), "radius"),
        (lambda: (Hinge(), theory.GeneralizedLinear("t**2", 1), 0.1), "never fall"),
        (lambda: (Hinge(), theory.Linear(x_norm=(2, 1)), 0.1), "x_norm"),
        (lambda: ("hinge", LINEAR, 0.1), "rhobust.losses"),
    ],
)
def test_bad_questions(question, cause):
    with pytest.raises(InputError, match=cause):
        theory.audit(*question())
