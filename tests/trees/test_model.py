"""The ensemble as data, and its splits restated on other columns."""

import json

import numpy as np
import pytest

from rhobust import InputError
from rhobust.models.features import FeatureMap, NumberTerm
from rhobust.models.trees.model import TreeEnsemble

#: Two trees: a stump, and one with a second split on its right.
DATA = {
    "n_features": 2,
    "roots": [0, 3],
    "feature": [0, -1, -1, 1, -1, 0, -1, -1],
    "threshold": [0.5, 0.0, 0.0, -0.25, 0.0, 2.0, 0.0, 0.0],
    "left": [1, 0, 0, 4, 0, 6, 0, 0],
    "right": [2, 0, 0, 5, 0, 7, 0, 0],
    "values": [[0.0], [1.0], [2.0], [0.0], [10.0], [0.0], [20.0], [40.0]],
    "outputs": [1, 1],
    "intercept": [0.0, 100.0],
    "missing_left": [True, False, False, False, False, False, False, False],
}


def test_scores_and_the_round_trip():
    ensemble = TreeEnsemble.from_data(DATA).shifted(np.array([0, 0.5]))
    ensemble = TreeEnsemble.from_data(json.loads(json.dumps(ensemble.to_data())))
    rows = np.array([[0.5, -0.25], [2, 0], [np.nan, np.nan]])
    assert ensemble.scores(rows).tolist() == [[0, 111.5], [0, 122.5], [0, 141.5]]
    assert ensemble.describe() == "2 trees of up to 3 leaves"


@pytest.mark.parametrize(
    "damage",
    [
        {"left": [0, 0, 0, 4, 0, 6, 0, 0]},
        {"left": [1, 0, 0, 4, 0, 5, 0, 0]},
        {"left": [4, 0, 0, 1, 0, 6, 0, 0]},
        {"right": [2, 0, 0, 5, 0, 8, 0, 0]},
        {"right": [2, 0, 0, 5, 0, -1, 0, 0]},
        {"right": [2.5, 0, 0, 5, 0, 7, 0, 0]},
        {"right": [10**30] * 8},
        {"feature": [2, -1, -1, 1, -1, 0, -1, -1]},
        {"roots": [0, 8]},
        {"roots": [[0, 3]]},
        {"outputs": [1, 2]},
        {"outputs": [1]},
        {"values": [1.0] * 8},
        {"values": [[1e308]] * 8},
        {"threshold": [float("nan")] * 8},
        {"threshold": ["1"] * 8},
        {"intercept": 0},
        {"n_features": [2, 2]},
        {"missing_left": None},
    ],
)
def test_damaged_data_is_refused(damage):
    with pytest.raises(InputError, match="damaged"):
        TreeEnsemble.from_data(DATA | damage)


CURVES = {
    "falling": (lambda x: np.column_stack([1 - x / 3, -np.exp(x)]), []),
    "a valley": (lambda x: np.column_stack([x * x, 1 - abs(x)]), [0.0]),
    "undefined below 0": (lambda x: np.column_stack([np.sqrt(x), np.log(x)]), []),
    "bins": (lambda x: np.column_stack([3.0 * ((x >= -1) & (x < 1)), -1.0 * (x >= 0.1)]), [-1.0, 1.0]),
    "single precision": (lambda x: (x.astype(np.float32)[:, None] / np.float32([7, 3])).astype(float), []),
}


@pytest.mark.parametrize("name", CURVES)
def test_splits_are_pulled_back_to_the_last_bit(name):
    (values, knots), ensemble = CURVES[name], TreeEnsemble.from_data(DATA)
    term = NumberTerm(np.arange(2), 1, values, np.array(knots), marker=0, missing=np.array([3.0, np.nan]))
    behind = ensemble.behind(FeatureMap(2, (term,), None))
    cuts = np.concatenate([behind.threshold, *behind.cuts.values(), np.linspace(-20, 20, 401)])
    x = np.concatenate([np.nextafter(cuts, -np.inf), cuts, np.nextafter(cuts, np.inf)])
    x = x[abs(x) < 1e300]
    with np.errstate(all="ignore"):
        assert np.array_equal(behind.scores(np.column_stack([0 * x, x])), ensemble.scores(values(x)))
    assert np.array_equal(behind.scores(np.array([[1.0, 0]])), ensemble.scores(term.missing[None]))
