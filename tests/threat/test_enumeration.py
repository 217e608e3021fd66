"""What is proved on a raw table, against every change of its cells through the model's own ``predict``."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from rhobust import RobustLinearClassifier, TableClassifier, Threat, evaluate, losses

JOBS = ["cook", "smith", "nurse"]


def applicants(random, rows=80):
    y = random.integers(2, size=rows)
    table = pd.DataFrame(
        {
            "amount": random.normal(3 * y, 1),
            "late": random.binomial(6, 0.2 + 0.6 * y),
            "owner": random.random(rows) < 0.3 + 0.4 * y,
            "phone": np.where(random.random(rows) < 0.7 - 0.4 * y, "yes", "no"),
            "job": np.array(JOBS)[random.binomial(2, 0.3 + 0.4 * y)],
        }
    )
    for name in ("amount", "phone", "job"):
        table.loc[random.random(rows) < 0.1 + 0.1 * y, name] = np.nan
    return table, y


def single_changes(table, late_budget):
    """For each column, what it can become: (the new cells, which rows may do that by a flip)."""
    never = np.zeros(len(table), dtype=bool)
    return {
        "amount": [(np.nan, never)],
        "late": [(table.late + step, never) for step in (-1, 1) if late_budget],
        "owner": [(~table.owner, ~never)],
        "phone": [*((value, table.phone.notna().to_numpy()) for value in ("no", "yes")), (np.nan, never)],
        "job": [(value, never) for value in [*JOBS, np.nan]],
    }


def broken_by_enumeration(model, table, y, budgets, flips, lies):
    changes, inputs, allowed = single_changes(table, budgets["late"]), [], []
    for count in range(flips + lies + 1):
        for names in itertools.combinations(changes, count):
            moving = [name for name in budgets if name not in names]
            for picks, signs in itertools.product(
                itertools.product(*(changes[name] for name in names)),
                itertools.product((-1, 1), repeat=len(moving)),
            ):
                moved = {
                    name: table[name] + sign * budgets[name] for name, sign in zip(moving, signs, strict=True)
                }
                cells = {name: new for name, (new, _) in zip(names, picks, strict=True)}
                flipped = sum((by_flip for _, by_flip in picks), np.zeros(len(y), int))
                inputs.append(table.assign(**moved, **cells).astype({"phone": object, "job": object}))
                allowed.append(count - np.minimum(flipped, flips) <= lies)
    wrong = model.predict(pd.concat(inputs)).reshape(-1, len(y)) != y
    return (wrong & allowed).any(axis=0)


def own_model():
    return TableClassifier(RobustLinearClassifier(Threat(0.1), loss=losses.Logistic()))


def pipeline():
    steps = make_column_transformer(
        (OneHotEncoder(), ["owner", "phone", "job"]), remainder=SimpleImputer(add_indicator=True)
    )
    return make_pipeline(steps, LogisticRegression())


@pytest.mark.parametrize("make", [own_model, pipeline])
@pytest.mark.parametrize(
    ("seed", "flips", "lies"), [(0, 0, 1), (1, 1, 0), (2, 1, 1), (3, 0, 2), (4, 2, 0), (5, 0, 1)]
)
def test_against_every_change_of_cells(make, seed, flips, lies):
    table, y = applicants(np.random.default_rng(seed))
    budgets = {"amount": 0.2, "late": [0.4, 0, 1.5][seed % 3]}
    model = make().fit(table, y)
    report = evaluate(model, table, y, Threat(budget=budgets, flips=flips, lies=lies).resolve(table))
    broken = broken_by_enumeration(model, table, y, budgets, flips, lies)
    assert report.status.tolist() == np.where(broken, "broken", "safe").tolist()
    assert 0 < broken.mean() < 1
    assert (model.predict(report.adversarial_examples) != y).tolist() == broken.tolist()
