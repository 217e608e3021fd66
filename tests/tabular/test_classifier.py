import datetime as dt
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from rhobust import InputError, RobustLinearClassifier, TableClassifier, Threat, evaluate, losses, sweep
from rhobust.tabular.encoder import TableEncoder


def table_model(threat):
    return TableClassifier(RobustLinearClassifier(threat, loss=losses.Logistic(), random_state=0))


def jobs(rows=90):
    y = np.arange(rows) % 2
    amount = np.random.default_rng(0).normal(4 * y)
    return pd.DataFrame({"amount": amount, "job": np.where(np.arange(rows) % 3, "cook", "smith")}), y


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([table_model(Threat(0.01))])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_pipelines_searches_and_sweeps():
    X, y = jobs()
    pipeline = make_pipeline(FunctionTransformer(), table_model(Threat(0.1)))
    search = GridSearchCV(pipeline, {"tableclassifier__estimator__threat__radius": [0.1, 50]}, cv=2).fit(X, y)
    assert search.best_estimator_[-1].threat_.radius == 0.1 and search.score(X, y) > 0.9
    errors = sweep(table_model(Threat(0.1)), pl.from_pandas(X), y, [0, 1]).certified_error
    assert errors[0] < errors[1] < 0.5


def test_probabilities_come_from_the_estimator():
    X, y = jobs()
    model = table_model(Threat(0.1)).fit(X, y)
    expected = model.estimator_.predict_proba(model.encoder_.transform(X))
    np.testing.assert_array_equal(model.predict_proba(X[["job", "amount"]]), expected)


def test_another_estimator_is_refused():
    with pytest.raises(InputError, match="LogisticRegression"):
        TableClassifier(LogisticRegression()).fit(*jobs())


DAYS = np.arange(18_000, 18_040)
DATES = pd.Series(pd.to_datetime(DAYS, unit="D"))


@pytest.mark.parametrize(
    "cells",
    [
        DATES,
        DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        DATES.dt.date,
        DATES.dt.strftime("%Y-%m-%d"),
        DATES.dt.date.astype("date32[pyarrow]"),
        pd.Series(pd.to_timedelta(DAYS, unit="D")),
        pd.Series([dt.timedelta(days=int(day)) for day in DAYS], dtype=object),
    ],
    ids=lambda cells: str(cells.dtype),
)
def test_dates_and_durations_are_days(cells):
    table, y = cells.to_frame("when"), np.arange(40) >= 20
    model = TableClassifier(RobustLinearClassifier(Threat(0.4))).fit(table, y)
    np.testing.assert_array_equal(model.encoder_.transform(table).ravel(), DAYS)
    report = evaluate(model, table, y, Threat(budget={"when": 3.25}))
    moved = model.encoder_.transform(report.adversarial_examples).ravel()
    assert report.certified_error == 6 / 40 and abs(moved - DAYS).max() == pytest.approx(3.25)


def test_many_categories_stay_sparse():
    random = np.random.default_rng(0)
    codes = random.integers(1000, size=(20_000, 10))
    table = pd.DataFrame(codes).map("v{}".format).astype("category").assign(x=random.normal(size=20_000))
    table.loc[::9, "x"] = np.nan
    tracemalloc.start()
    encoded = TableEncoder().fit(table).transform(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sparse.issparse(encoded) and encoded.has_canonical_format and peak < 10e6
    in_full = TableEncoder(allow_sparse=False).fit(table).transform(table[:300])
    np.testing.assert_array_equal(encoded[:300].toarray(), in_full)
