"""Exact verification of XGBoost models, beside Veritas (Devos, Meert and Davis, ICML 2021)."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks import data, peers
from benchmarks.peers import timed
from rhobust import Threat
from rhobust.models import trees
from rhobust.models.base import Case, Effort


class Setting(NamedTuple):
    """A model, the radii at which its first test rows are verified, and the peer's time for one row."""

    table: str
    radii: tuple[float, ...]
    trees: int = 200
    depth: int = 6
    rate: float = 0.3
    rows: int = 300
    seconds: float = 5.0


SETTINGS = (
    Setting("magic", (0.01, 0.02)),
    Setting("phoneme", (0.05,)),
    Setting("spambase", (0.002,)),
    Setting("magic", (0.02,), trees=1000, depth=8, rate=0.05, rows=40, seconds=1.0),
)


def fitted(folder: Path, setting: Setting) -> tuple[Any, np.ndarray, np.ndarray]:
    """The model, trained on a stratified 70% of the table, and its test rows."""
    from xgboost import XGBClassifier

    X, y = data.table(folder, setting.table)
    X, X_test, y, y_test = train_test_split(
        X.astype(np.float32), y, test_size=0.3, random_state=0, stratify=y
    )
    model = XGBClassifier(
        n_estimators=setting.trees,
        max_depth=setting.depth,
        learning_rate=setting.rate,
        n_jobs=1,
        random_state=0,
    )
    return model.fit(X, y), X_test[: setting.rows], y_test[: setting.rows]


def counts(robust: int, undecided: int) -> str:
    return f"{robust} robust, {undecided} undecided"


def own_search(snapshot: Any, X: np.ndarray, y: np.ndarray, radius: float) -> str:
    """Everything that follows the reading: laying the trees out, the search, and checking the inputs found."""
    case = Case(X, y, Threat(radius).region(X.shape[1]), np.ones(2, dtype=bool))
    bounds = snapshot.bound(case, Effort(progress=False))
    return counts(np.sum(bounds.lower > 0), np.sum((bounds.lower <= 0) & (bounds.upper > 0)))


def veritas_search(rivals: list[Any], X: np.ndarray, y: np.ndarray, radius: float, seconds: float) -> str:
    """Veritas's search on rows that are right as they stand, with the settings of its own robustness search.

    ``rivals[label]`` is the ensemble whose sum is positive where that label loses.
    """
    import veritas

    lows = (X.astype(float) - radius).astype(np.float32)
    highs = np.nextafter((X.astype(float) + radius).astype(np.float32), np.float32(np.inf))  # open at the top
    robust = undecided = 0
    for low, high, label in zip(lows.tolist(), highs.tolist(), y, strict=True):
        box = list(map(veritas.Interval, low, high))
        config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
        config.ignore_state_when_worse_than, config.stop_when_num_solutions_exceeds = 0.0, 1
        config.focal_eps, config.max_focal_size, config.max_memory = 0.2, 1000, 1 << 30
        search = config.get_search(rivals[label].prune(box), box)
        finished = search.step_for(seconds, 20) == veritas.StopReason.NO_MORE_OPEN
        if not search.num_solutions():
            robust, undecided = robust + finished, undecided + (not finished)
    return counts(robust, undecided)


def tree_verification(folder: Path) -> pd.DataFrame:
    """Deciding ℓ∞ robustness of XGBoost models, and reading them, against Veritas on one thread."""
    import veritas

    searches, readings = {}, {}
    with threadpool_limits(1):
        for setting in SETTINGS:
            model, X, y = fitted(folder, setting)
            name, right = f"{setting.table}, {setting.trees} trees", model.predict(X) == y
            own, snapshot = timed(partial(trees.read, model), 3)
            peer, ensemble = timed(partial(veritas.get_addtree, model, silent=True), 3)
            readings[f"{name}: reading"] = own, peer, ""
            rivals = [ensemble, ensemble.negate_leaf_values()]
            for radius in setting.radii:
                own_search(snapshot, X[:1], y[:1], radius)  # compiles
                own, ours = timed(partial(own_search, snapshot, X, y, radius), 5)
                peer, theirs = timed(
                    partial(veritas_search, rivals, X[right], y[right], radius, setting.seconds)
                )
                searches[f"{name}: radius {radius}"] = own, peer, f"{ours}; Veritas {theirs}"
    total = *(sum(line[side] for line in searches.values()) for side in (0, 1)), ""
    return peers.speed_table(searches | {"all five searches": total} | readings)


_FIRST_USE = """
import time
import numpy as np
from rhobust import RobustBoostingClassifier, Threat, evaluate

X = np.random.default_rng(0).random((200, 3))
y = X[:, 0] > X[:, 1]
start = time.perf_counter()
model = RobustBoostingClassifier(Threat(0.05), max_iter=5).fit(X, y)
middle = time.perf_counter()
evaluate(model, X, y)
print(middle - start, time.perf_counter() - middle)
"""


def tree_compilation(folder: Path) -> pd.DataFrame:
    """Seconds for a tiny fit and evaluation in a new process: with Numba's cache empty, and then again."""
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, "-c", _FIRST_USE], os.environ | {"NUMBA_CACHE_DIR": cache}
        outputs = [subprocess.check_output(command, env=environment, text=True) for _ in range(2)]
    seconds = [[float(word) for word in output.split()] for output in outputs]
    frame = pd.DataFrame(seconds, ["first use", "later"], ["booster, s", "verifier, s"])
    return frame.assign(**{"both, s": frame.sum(axis=1)}).round(1)
