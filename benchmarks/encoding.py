"""The memory that raw tables take."""

import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from rhobust import RobustLinearClassifier, TableClassifier, Threat


def peak_megabytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        work()
        return round(tracemalloc.get_traced_memory()[1] / 1e6)
    finally:
        tracemalloc.stop()


def many_categories(folder: Path, rows: int = 100_000) -> pd.DataFrame:
    """Peak memory of a fit on ten text columns of 1,000 values each. The peer ignores the attacker."""
    random = np.random.default_rng(0)
    codes = random.integers(1000, size=(rows, 10))
    X = pd.DataFrame(codes).map("v{}".format).add_prefix("text_").astype("category")
    y = random.normal(size=1000)[codes].sum(axis=1) > 0
    models = {
        "rhobust, one lie": TableClassifier(RobustLinearClassifier(Threat(lies=1), random_state=0)),
        "scikit-learn": make_pipeline(OneHotEncoder(max_categories=201), LogisticRegression()),
    }
    peaks = {name: peak_megabytes(lambda model=model: model.fit(X, y)) for name, model in models.items()}
    return pd.DataFrame({"peak MB": peaks})
