"""The booster's held-out certified errors in per cent, and its speed beside LightGBM's."""

from functools import partial
from pathlib import Path

import pandas as pd
from joblib import cpu_count
from sklearn.model_selection import train_test_split

from benchmarks import data, errors, peers
from rhobust import RobustBoostingClassifier, RobustLinearClassifier, Threat, evaluate, losses

TREES, LEAVES = 100, 31
#: Andriushchenko and Hein, NeurIPS 2019.
PUBLISHED = {(1, 5): 1.3, (2, 6): 3.8}


def _certified(threat, X, y, X_test, y_test, linear: bool = True) -> dict[str, float]:
    models = {
        "calibrated": RobustBoostingClassifier(threat, random_state=0),
        "convex": RobustBoostingClassifier(threat, loss=losses.Logistic(), random_state=0),
    }
    if linear:
        models["linear"] = RobustLinearClassifier(threat, random_state=0)
    return {
        name: 100 * evaluate(model.fit(X, y), X_test, y_test, progress=False).certified_error
        for name, model in models.items()
    }


def boosted_tables(folder: Path) -> pd.DataFrame:
    """The table suite's ℓ∞ cases: the booster with its default loss and with the logistic loss."""
    return errors.suite(folder, errors.THREATS[:3], _certified)


def boosted_tables_l2(folder: Path) -> pd.DataFrame:
    """The table suite's ℓ2 cases: the booster with its default loss and with the logistic loss."""
    return errors.suite(folder, errors.THREATS[3:], _certified)


def boosted_mnist(folder: Path) -> pd.DataFrame:
    """MNIST pairs at ℓ∞ 0.3 within [0, 1], on the official split, beside the published records."""
    rows = {}
    for digits, record in PUBLISHED.items():
        train, test = (data.mnist(folder, part, digits) for part in ("train", "test"))
        found = _certified(Threat(0.3, bounds=(0, 1)), *train, *test, linear=False)
        rows["{} against {}".format(*digits)] = found | {"published": record}
    return pd.DataFrame(rows).T.round(2)


def boosted_classes(folder: Path) -> pd.DataFrame:
    """Several classes, on the split of several_classes."""
    rows = {}
    for name in ("letter", "satimage", "dry_bean"):
        X, X_test, y, y_test = train_test_split(*data.table(folder, name), test_size=0.3, random_state=0)
        for radius in (0.02, 0.05):
            rows[f"{name}, ℓ∞ {radius}"] = _certified(Threat(radius), X, y, X_test, y_test, linear=False)
    return errors.with_mean(pd.DataFrame(rows).T)


def boosting_fit(folder: Path, sizes: tuple[int, ...] = (20_000, 1_000_000)) -> pd.DataFrame:
    """Fitting 100 trees of 31 leaves on 20 features under ℓ∞ 0.1, against LightGBM's ordinary fit."""
    from lightgbm import LGBMClassifier

    rows = {}
    for size in sizes:
        X, y = data.synthetic(size, 20)
        for threads in sorted({1, cpu_count()}):
            own = RobustBoostingClassifier(
                Threat(0.1),
                max_iter=TREES,
                max_leaf_nodes=LEAVES,
                min_split_gain=0,
                random_state=0,
                n_jobs=threads,
            )
            peer = LGBMClassifier(n_estimators=TREES, num_leaves=LEAVES, n_jobs=threads, verbose=-1)
            own.fit(X[:1000], y[:1000])  # compiles, or loads what was compiled
            repeats = 5 if size < 100_000 else 1
            seconds = [peers.timed(partial(model.fit, X, y), repeats)[0] for model in (own, peer)]
            leaves = (
                (own.ensemble_.feature < 0).sum(),
                len(peer.booster_.trees_to_dataframe().query("left_child.isna()")),
            )
            rows[f"{size:,} rows, threads: {threads}"] = *seconds, "{:,} leaves against {:,}".format(*leaves)
    return peers.speed_table(rows)
