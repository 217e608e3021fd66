"""Times beside a peer's, in one run and on the same threads."""

import subprocess
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from benchmarks import corners, data, peers
from benchmarks.peers import timed
from rhobust import RobustLinearClassifier, Threat, error_floor, evaluate, losses


def linear_fit(folder: Path) -> pd.DataFrame:
    """Fitting a linear model under ℓ∞, on all rows."""
    import torch

    cases = {
        name: (*data.table(folder, name), r)
        for name, r in (("magic", 0.05), ("htru2", 0.05), ("spambase", 0.02))
    }
    cases["MNIST 3 against 8"] = (*data.mnist(folder, "train", (3, 8)), 0.1)
    rows = {}
    for name, (X, y, radius) in cases.items():
        repeats = 3 if X.shape[1] > 100 else 9
        default = timed(partial(RobustLinearClassifier(Threat(radius), random_state=0).fit, X, y), repeats)[0]
        convex, model = timed(
            partial(RobustLinearClassifier(Threat(radius), loss=losses.Logistic()).fit, X, y), repeats
        )
        solver, optimum = timed(partial(peers.scipy_logistic, X, y, radius), repeats)
        margins = (2 * y - 1) * model.decision_function(X) - radius * abs(model.coef_).sum()
        gap = f"objective {np.logaddexp(0, -margins).mean() - optimum:+.0e}"
        rows[f"{name}: convex against SciPy"] = convex, solver, gap
        if X.shape[1] > 100:
            rows[f"{name}: default against SciPy's convex"] = default, solver, ""
            continue
        rows[f"{name}: default against CVXPY"] = (
            default,
            timed(partial(peers.cvxpy_hinge, X, y, radius), 3)[0],
            "",
        )
        art = partial(peers.art_training, torch.nn.Linear(X.shape[1], 2), X, y, radius, epochs=20, steps=7)
        rows[f"{name}: default against ART"] = default, timed(art)[0], ""
    return peers.speed_table(rows)


def slow_corners(folder: Path) -> pd.DataFrame:
    """The hardest threats and shapes on one thread, as multiples of ordinary logistic regression's time."""
    rows = {}
    with threadpool_limits(1):
        for name, make in corners.CASES.items():
            X, y, threat = make()
            peer = timed(partial(LogisticRegression().fit, X, y), 3)[0]
            rows[name] = row = {"ordinary, s": f"{peer:.2g}"}
            for title, loss in (("default", None), ("convex", losses.Logistic())):
                own, model = timed(
                    partial(RobustLinearClassifier(threat, loss=loss, random_state=0).fit, X, y)
                )
                row[f"{title}, times"] = round(own / peer, 1)
                row[f"{title}, training error"] = round(100 * evaluate(model, X, y).certified_error, 2)
    return pd.DataFrame(rows).T


def linear_evaluation(folder: Path) -> pd.DataFrame:
    """Exact evaluation of a million rows, against the model's own decision_function."""
    rows = {}
    for features in (10, 50):
        X, y = data.synthetic(1_000_000, features)
        model = RobustLinearClassifier(Threat(0.05), random_state=0).fit(X[:5000], y[:5000])
        own = timed(lambda model=model, X=X, y=y: evaluate(model, X, y).certified_error, 9)[0]
        rows[f"{features} features"] = own, timed(partial(model.decision_function, X), 9)[0], ""
    return peers.speed_table(rows)


def floor(folder: Path) -> pd.DataFrame:
    """The error floor of MNIST's 3s and 7s at ℓ2 radius 4, against cdist and linear_sum_assignment."""
    X, y = data.mnist(folder, "train", (3, 7))
    rows = {}
    for count in (2000, 4000):
        A, B = X[y == 0][:count], X[y == 1][:count]
        own, found = timed(partial(error_floor, np.vstack([A, B]), np.repeat([0, 1], count), Threat(4, 2)), 5)

        def dense(A: np.ndarray = A, B: np.ndarray = B) -> float:
            touching = cdist(A, B) <= 8
            return touching[linear_sum_assignment(touching, maximize=True)].sum() / (2 * len(A))

        peer, truth = timed(dense)
        rows[f"{count} per class"] = own, peer, f"{found.error} and {truth}; {found.touching:,} pairs"
    return peers.speed_table(rows)


def scale(folder: Path) -> pd.DataFrame:
    """Large inputs: the time, and the peak memory that NumPy adds."""

    def measured(work, X: np.ndarray) -> tuple[str, int, int]:
        seconds = timed(work)[0]
        tracemalloc.start()
        work()
        added = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return f"{seconds:.3g}", X.nbytes // 10**6, added // 10**6

    rows = {}
    for count, features, dtype in (
        (10**5, 50, np.float64),
        (10**6, 50, np.float64),
        (10**6, 50, np.float32),
        (10**7, 20, np.float64),
    ):
        X, y = data.synthetic(count, features, dtype)
        for name, loss in (("default", None), ("convex", losses.Logistic())):
            model = RobustLinearClassifier(Threat(0.05), loss=loss, random_state=0)
            rows[f"{name} fit, {count:,} × {features}, {dtype.__name__}"] = measured(
                partial(model.fit, X, y), X
            )
    random = np.random.default_rng(0)
    X, y = random.random((200_000, 10)), random.integers(2, size=200_000)
    assert error_floor(X, y, Threat(0.05)).tight
    rows["tight floor, 200,000 × 10 uniform, ℓ∞ 0.05"] = measured(partial(error_floor, X, y, Threat(0.05)), X)
    return pd.DataFrame(list(rows.values()), list(rows), ["seconds", "X, MB", "added, MB"])


def commands(folder: Path) -> pd.DataFrame:
    """Whole commands from a cold start, in seconds."""
    lines = [
        "--help",
        "audit sigmoid(0.2) --radius 0.1",
        "paper --out {out}",
        "paper --samples 10000000",
        "fit {data}/files/credit.csv --target default --radius 5%",
        "fit {data}/files/adult-train.csv --target -1 --radius 5% --out {out}/model --report {out}/report.html",
        "predict {out}/model {data}/files/adult-train.csv",
        "fit {data}/files/sms_spam.svm --flips 2 --attacker 1",
        "fit {data}/tables/magic.csv --target label --radius 5% --model auto",
    ]
    rows = {}
    for line in lines:
        words = [word.format(data=folder, out="build/benchmarks") for word in line.split()]
        command = partial(
            subprocess.run, [sys.executable, "-m", "rhobust", *words], check=True, capture_output=True
        )
        rows[f"`{line.format(data='DATA', out='OUT')}`"] = round(timed(command, 3)[0], 2)
    return pd.Series(rows, name="seconds").to_frame()
