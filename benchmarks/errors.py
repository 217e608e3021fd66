"""Held-out robust errors of the estimators, in per cent."""

from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, train_test_split

import rhobust
from benchmarks import data
from rhobust import RobustLinearClassifier, Threat, evaluate, losses

THREATS = [Threat(r) for r in (0.02, 0.05, 0.1)] + [Threat(r, 2) for r in (0.05, 0.1, 0.2)]


def _error(model, X, y) -> float:
    return 100 * evaluate(model, X, y, attack=False, progress=False).certified_error


def _linear(threat, X, y, X_test, y_test) -> dict[str, float]:
    models = {
        "rhobust": RobustLinearClassifier(threat, random_state=0),
        "convex": RobustLinearClassifier(threat, loss=losses.Logistic(), random_state=0),
        "ordinary": LogisticRegression(max_iter=1000),
    }
    reports = {name: evaluate(model.fit(X, y), X_test, y_test, threat) for name, model in models.items()}
    return {name: 100 * report.certified_error for name, report in reports.items()}


def _networks(threat, X, y, X_test, y_test) -> dict[str, float]:
    models = {
        "linear": RobustLinearClassifier(threat, random_state=0),
        "mlp": rhobust.RobustMLPClassifier(threat, random_state=0),
    }
    return {name: _error(model.fit(X, y), X_test, y_test) for name, model in models.items()}


def suite(folder: Path, threats: list[Threat], judge) -> pd.DataFrame:
    def one_file(name: str) -> pd.Series:
        X, y = data.table(folder, name, distinct=True)
        folds = list(StratifiedKFold(3, shuffle=True, random_state=0).split(X, y))
        return pd.DataFrame(
            [judge(threat, X[a], y[a], X[b], y[b]) for threat in threats for a, b in folds]
        ).mean()

    return with_mean(pd.DataFrame(Parallel(-1)(delayed(one_file)(name) for name in data.BINARY), data.BINARY))


def with_mean(frame: pd.DataFrame) -> pd.DataFrame:
    frame.loc["mean"] = frame.mean()
    return frame.round(2)


def tables(folder: Path) -> pd.DataFrame:
    """The table suite: exact robust error over six threats and three folds."""
    return suite(folder, THREATS, _linear)


def table_networks(folder: Path) -> pd.DataFrame:
    """The table suite's ℓ∞ cases: certified error."""
    return suite(folder, THREATS[:3], _networks)


def mnist_pairs(folder: Path) -> pd.DataFrame:
    """MNIST pairs at ℓ∞ 0.1: exact robust test error."""
    return pd.DataFrame(
        {
            f"{a} against {b}": _linear(
                Threat(0.1), *data.mnist(folder, "train", (a, b)), *data.mnist(folder, "test", (a, b))
            )
            for a, b in ((3, 8), (4, 9))
        }
    ).T.round(2)


def several_classes(folder: Path) -> pd.DataFrame:
    """Several classes, 70/30: exact robust error. "convex" is cross-entropy on the worst-case differences."""
    rows = {}
    for name in ("letter", "satimage", "dry_bean"):
        X, X_test, y, y_test = train_test_split(*data.table(folder, name), test_size=0.3, random_state=0)
        rows |= {f"{name}, ℓ∞ {r}": _linear(Threat(r), X, y, X_test, y_test) for r in (0.02, 0.05)}
    return with_mean(pd.DataFrame(rows).T)


def spam(folder: Path) -> pd.DataFrame:
    """SMS spam, where spam may flip two words: exact robust error, as a mean over five splits."""
    table = rhobust.read_table(folder / "files" / "sms_spam.svm")
    results = [
        rhobust.compare(table.X, table.y, Threat(flips=2, attackers=[table.label("1")]), random_state=s)
        for s in range(5)
    ]
    errors = {
        title: np.mean([100 * r.reports[title].certified_error for r in results])
        for title in results[0].reports
    }
    return pd.Series(errors, name="robust error").round(2).to_frame()
