"""What robustness costs: a model trained and judged at each of several radii."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone

from rhobust._utils.arrays import Array
from rhobust._utils.frames import take
from rhobust._utils.labels import label_vector
from rhobust.estimators import MajorityClassWarning
from rhobust.evaluation.evaluate import evaluate
from rhobust.tabular.classifier import TableClassifier
from rhobust.threat import threat_or_default
from rhobust.workflow.choice import fit_copy
from rhobust.workflow.split import folds, rows_of


def sweep(
    estimator: Any,
    X: Any,
    y: Any,
    radii: Sequence[float],
    *,
    cv: int = 3,
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Cross-validated ``clean_error`` and ``certified_error`` of the estimator, trained at each radius.

    For a threat of flips or lies alone, ``radii`` are their numbers.
    Each radius and fold is one joblib task, so a Dask cluster can share them. X may be a raw DataFrame.
    """
    X = rows_of(X)
    estimator = estimator.estimator if isinstance(estimator, TableClassifier) else estimator
    threat = threat_or_default(estimator.threat)
    y = label_vector(y, X.shape[0])
    numbers = folds(X, pd.factorize(y)[0], cv, np.random.default_rng(random_state))
    models = [clone(estimator).set_params(threat=threat.at(radius)) for radius in radii]
    counts = Parallel(n_jobs)(
        delayed(_fold)(model, X, y, numbers, fold) for model in models for fold in range(cv)
    )
    errors = np.reshape(counts, (len(models), cv, 2)).sum(axis=1) / len(y)
    return pd.DataFrame(errors, pd.Index(radii, name="radius"), ["clean_error", "certified_error"])


def _fold(estimator: Any, X: Any, y: Array, numbers: Array, fold: int) -> tuple[int, int]:
    train, test = np.flatnonzero(numbers != fold), np.flatnonzero(numbers == fold)
    with warnings.catch_warnings(action="ignore", category=MajorityClassWarning):  # the table shows it
        model = fit_copy(estimator, take(X, train), y[train])
    report = evaluate(model, take(X, test), y[test], attack=False, progress=False)
    return report.wrong.sum(), np.sum(report.status != "safe")
