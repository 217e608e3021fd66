import math
import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone

from rhobust import InputError, losses

TRUTH = {
    "rho_margin": lambda t, rho: min(1, max(0, 1 - t / rho)),
    "ramp": lambda t, b: min(1, max(0, (1 - t + b) / 2)),
    "sigmoid": lambda t, b: 1 / (1 + math.exp(t - b)),
    "modified_squared": lambda t, b: min(1, max(0, 1 - t + b)) ** 2,
    "hinge": lambda t, b: max(0, 1 - t + b),
    "logistic": lambda t, b: math.log2(1 + math.exp(b - t)),
    "exponential": lambda t, b: math.exp(b - t),
    "squared": lambda t, b: (1 - t + b) ** 2,
}
TYPED = {
    "1/(1 + exp(2*t))**2": lambda t: 1 / (1 + math.exp(2 * t)) ** 2,
    "exp(-t)/(1 + exp(-t))": lambda t: math.exp(-t) / (1 + math.exp(-t)),
    "1 + (1 - exp(t))/(1 + exp(t))": lambda t: 1 + (1 - math.exp(t)) / (1 + math.exp(t)),
    "log(cosh(t - 1))": lambda t: math.log(math.cosh(t - 1)),
    "min(1, 2^(-t))": lambda t: min(1, 2**-t),
    "sqrt(max(0, 1 - t))": lambda t: math.sqrt(max(0, 1 - t)),
    "1 - erf(t)": lambda t: 1 - math.erf(t),
    "pi/2 - atan(t) + abs(sin(t)*cos(t))": lambda t: math.pi / 2 - math.atan(t) + abs(math.sin(2 * t)) / 2,
    "clip(1 - tanh(t), 0.1, 1.5)": lambda t: min(1.5, max(0.1, 1 - math.tanh(t))),
}
CASES = [(kind(0.3), lambda t, f=TRUTH[name]: f(t, 0.3)) for name, kind in losses.BUILT_IN.items()]
CASES += [(losses.Formula(text), truth) for text, truth in TYPED.items()]
MARGINS = np.random.default_rng(0).uniform(-4, 4, 200)


@pytest.mark.parametrize(("loss", "truth"), CASES, ids=[repr(loss) for loss, _ in CASES])
class TestContract:
    def test_values_and_slopes(self, loss, truth):
        slopes = [(truth(t + 1e-6) - truth(t - 1e-6)) / 2e-6 for t in MARGINS]
        np.testing.assert_allclose(loss(MARGINS), [truth(t) for t in MARGINS], rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(loss.derivative(MARGINS), slopes, rtol=1e-5, atol=1e-6)

    def test_torch_agrees(self, loss, truth):
        t = torch.tensor(MARGINS, requires_grad=True)
        values = loss(t)
        values.sum().backward()
        np.testing.assert_allclose(values.detach(), loss(MARGINS), atol=1e-12)
        np.testing.assert_allclose(t.grad, loss.derivative(MARGINS), atol=1e-12)

    @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
    def test_extreme_margins(self, loss, truth, dtype):
        t = torch.tensor([-math.inf, -1e4, 0, 1e4, math.inf], dtype=dtype, requires_grad=True)
        with torch.autocast("cpu"):
            values = loss(t)
        values.sum().backward()
        assert values.isfinite().all() and t.grad.isfinite().all()
        assert np.isfinite(loss(t.detach().float().numpy())).all()

    def test_supremum(self, loss, truth):
        low = MARGINS[:20]
        brute = [max(map(truth, np.linspace(start, start + 1.5, 3001))) for start in low]
        np.testing.assert_allclose(loss.supremum(low, low + 1.5), brute, atol=1e-3)

    def test_copies(self, loss, truth):
        assert clone(loss) == loss == pickle.loads(pickle.dumps(loss))


def test_tails_are_accurate():
    assert losses.Logistic()(-1e4) == pytest.approx(1e4 / math.log(2))
    assert losses.Logistic()(50) == pytest.approx(math.exp(-50) / math.log(2), abs=0)
    assert losses.Sigmoid()(300) == pytest.approx(math.exp(-300), abs=0)


def test_outline():
    convex = {name for name, kind in losses.BUILT_IN.items() if kind(0.3).outline.convex}
    assert convex == {"hinge", "logistic", "exponential", "squared"}
    assert not any(losses.RhoMargin(rho).outline.convex for rho in (1e-9, 1e6))
    assert not losses.Squared().outline.non_increasing


def test_parameters_can_be_searched():
    loss = losses.Formula("max(0, a - t)", a=1).set_params(a=3)
    assert loss(1) == 2
    with pytest.raises(InputError, match="rho"):
        losses.RhoMargin(1).set_params(rho=0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max(0, 1 - x + t)", "Unknown name 'x'"),
        ("expo(t)", "Did you mean 'exp'"),
        ("t.real", "not allowed"),
        ("open('file') + t", "constant"),
        ("t + " * 400 + "t", "too long"),
        ("-" * 100 + "t", "nested"),
        ("abs(" * 30 + "t" + ")" * 30, "nested"),
        ("t + 9**9**9", "power"),
        ("((t**50)**50)**50", "power"),
        ("1 - 2t", "Cannot read"),
        ("1 - t", "negative"),
        ("log(t)**2", "undefined"),
        ("1/0 + t", "undefined"),
        ("ramp(rho=1)", "one number"),
        ("hinj", "neither"),
    ],
)
def test_bad_text(text, cause):
    with pytest.raises(InputError, match=cause):
        losses.from_text(text).check()
