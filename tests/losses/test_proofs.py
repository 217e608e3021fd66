"""Exact signs, limits and interval bounds against plain evaluation."""

import math
from fractions import Fraction

import numpy as np
import pytest

from rhobust.losses import Formula
from rhobust.losses.exact.curve import curve, same_function, value
from rhobust.losses.exact.enclosure import sign, to_float
from rhobust.losses.exact.forms import Unsettled
from rhobust.losses.intervals import Bounds, value_and_slope

TEXTS = [
    "sigmoid(3*t - 1) + 0.2*softplus(-2*t)",
    "min(1, (t - 0.3)**2) + abs(tanh(t) - 0.5)",
    "exp(-(3*t - 1)**2) - erf(t)/3",
    "sqrt(max(0.1, 1 - t)) + atan(t**3 - t)",
    "sin(3*t)*cos(t) + 1/(1 + t**2)",
    "log(cosh(t - 1)) - t*exp(-t)/9 + 1 - tanh(2*t)",
]


@pytest.mark.parametrize("text", TEXTS)
def test_trend_and_least_value(text):
    f, t = Formula(text), np.linspace(-2, 2, 40_001)
    shape = curve(f.expression, Fraction(-2), Fraction(2))
    assert sum(part.stop - part.start for part in shape.trend if part.sign is None) < 1e-8
    for start, stop, direction in shape.trend:
        steps = np.diff(f(t[(float(start) < t) & (t < float(stop))]))
        assert direction is None or np.all(np.sign(steps) == direction)
    assert f(t).min() - 1e-3 < to_float(shape.least.bound) <= f(t).min() + 1e-12


@pytest.mark.parametrize("text", TEXTS)
def test_intervals_hold_values_and_slopes(text):
    f, random = Formula(text), np.random.default_rng(0)
    low = random.uniform(-3, 3, 300)
    high = low + 10 ** random.uniform(-6, 0.5, 300)
    inside = np.linspace(low, high, 50)
    for bounds, truth in zip(
        value_and_slope(f.expression, Bounds(low, high)), (f, f.derivative), strict=True
    ):
        assert np.all(bounds.low <= truth(inside) + 1e-13) and np.all(truth(inside) <= bounds.high + 1e-13)
        assert np.median((bounds.high - bounds.low) / (high - low)) < 100


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("t**9*exp(-t) + 2", 2),
        ("exp(t)/(3 + 2*exp(t))", 0.5),
        ("atan(t)", math.pi / 2),
        ("log(1 + exp(t))/(1 + t)", 1),
    ],
)
def test_limits(text, limit):
    assert to_float(curve(Formula(text).expression, Fraction(0), math.inf).at(math.inf)) == pytest.approx(
        limit
    )


def test_a_tie_is_told_from_any_difference():
    def at_1(text):
        return sign(value(Formula(text).expression, Fraction(1)))

    assert (
        at_1("sigmoid(5000*t) - sigmoid(4000*t)") == at_1("sigmoid(t) + sigmoid(-t) - 1 + exp(-1e6*t)") == 1
    )
    assert at_1("2*sigmoid(2*t) - 1 - tanh(t)") == 0
    assert same_function(Formula("abs(t)").expression, Formula("relu(t) + relu(-t)").expression)
    with pytest.raises(Unsettled):
        at_1("sin(t)**2 + cos(t)**2 - 1")
