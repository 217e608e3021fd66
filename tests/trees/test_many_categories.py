"""Lies about columns with many categories, against every input that the attacker can make."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

from rhobust import RobustBoostingClassifier, TableClassifier, Threat, evaluate

TEXT, NUMBERS = ["job", "town"], ["age", "hours"]
CATEGORIES = [f"c{number:02}" for number in range(14)]
#: The numbers are whole, and the libraries cut on them or between them. These moves reach every cell within 1.1.
MOVES = (-1.05, -1, 0, 1, 1.05)
MODELS = {
    "one-hot": lambda: make_pipeline(
        make_column_transformer((OneHotEncoder(sparse_output=False), TEXT), remainder="passthrough"),
        XGBClassifier(n_estimators=40, max_depth=5, n_jobs=1),
    ),
    "sets": lambda: HistGradientBoostingClassifier(max_iter=30, random_state=0),
    "own": lambda: TableClassifier(RobustBoostingClassifier(Threat(0), max_iter=40, random_state=0)),
}


def table(count, seed):
    random, effects = (
        np.random.default_rng(seed),
        np.random.default_rng(0).normal(0, 0.7, (2, len(CATEGORIES))),
    )
    codes, numbers = random.integers(len(CATEGORIES), size=(2, count)), random.integers(12, size=(2, count))
    X = pd.DataFrame(dict(zip(NUMBERS, numbers.astype(float), strict=True)))
    for name, column in zip(TEXT, codes, strict=True):
        X[name] = pd.Categorical.from_codes(column, CATEGORIES)
    signal = numbers[0] - numbers[1] + effects[0, codes[0]] + effects[1, codes[1]] * (numbers[0] % 3)
    return X, (signal + random.normal(size=count) > 0).astype(int)


def can_be_broken(model, X, y, lies):
    changes = np.array(list(product(MOVES, MOVES, *[range(len(CATEGORIES))] * 2)))
    rows, changes = np.repeat(np.arange(len(X)), len(changes)), np.tile(changes, (len(X), 1))
    told = (X[TEXT].apply(lambda cells: cells.cat.codes).to_numpy()[rows] != changes[:, 2:]).sum(axis=1)
    rows, changes = rows[told <= lies], changes[told <= lies]
    inputs = X.iloc[rows].reset_index(drop=True)
    inputs[NUMBERS] += changes[:, :2]
    for name, codes in zip(TEXT, changes[:, 2:].T.astype(int), strict=True):
        inputs[name] = pd.Categorical.from_codes(codes, CATEGORIES)
    return np.bincount(rows, model.predict(inputs) != y[rows]) > 0


@pytest.mark.parametrize("lies", [1, 2])
@pytest.mark.parametrize("name", MODELS)
def test_verdicts_equal_enumeration(name, lies):
    model, (X, y) = MODELS[name]().fit(*table(3000, 1)), table(100, 2)
    report = evaluate(model, X, y, Threat(budget=dict.fromkeys(NUMBERS, 1.1), lies=lies))
    broken = can_be_broken(model, X, y, lies)
    assert report.exact and np.array_equal(report.status == "broken", broken)
    assert can_be_broken(model, X, y, 0).mean() < broken.mean() < 0.9
