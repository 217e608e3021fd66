"""What a practitioner gets: a model for a rate of false alarms, the default choice of model, and the wait."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.model_selection import StratifiedKFold

import rhobust
from benchmarks import data
from benchmarks.errors import THREATS
from rhobust import Threat
from rhobust.workflow.choice import FLEXIBLE, SIMPLE, Settings, choose

ADULT_THREAT = Threat(
    budget={"hours": 10, "capital_gain": 2000, "education_num": 1},
    increase_only=["hours", "capital_gain", "education_num"],
    frozen=["age", "marital", "relationship", "capital_loss"],
    lies=1,
    attackers=["<=50K"],
)
WILD_TARGETS = {
    "adult.csv": "income",
    "ClaMP_Integrated-5184.arff": "class",
    "cs-training.csv.zip": "SeriousDlqin2yrs",
    "KDDTrain_20Percent.txt.gz": "42",
    "payment_fraud.csv": "label",
    "spam.csv": "v1",
    "taiwan_default.csv": "-1",
    "Telco-Customer-Churn.csv": "Churn",
    "url_phishing.csv": "label",
}


def false_alarms(folder: Path, seeds: int = 3) -> pd.DataFrame:
    """Adult with at most 10% false alarms, in per cent over three splits. Each model is followed by its
    baselines at its own rate."""
    ignored = ["fnlwgt", "race", "sex", "country"]
    table = rhobust.read_table(folder / "wild" / "adult.csv", "income", ignore=ignored)
    lines = []
    for model in ("auto", "linear"):
        for seed in range(seeds):
            result = rhobust.compare(
                table.X, table.y, ADULT_THREAT, model=model, max_false_alarms=0.1, random_state=seed
            )
            for title, report in result.reports.items():
                sides = report.sides
                lines.append(
                    (f"{model}: {title}", sides["honest"].clean_error, sides["attackers"].certified_error)
                )
    figures = pd.DataFrame(lines, columns=["model", "honest rows refused", "attackers let through"])
    summary = 100 * figures.groupby("model", sort=False).agg(["mean", "max"])
    return summary.set_axis([f"{name}, {how}" for name, how in summary.columns], axis=1).round(1)


def auto(folder: Path, names: tuple[str, ...] = data.BINARY) -> pd.DataFrame:
    """The table suite: certified error of the linear model, the trees, and whichever "auto" chose."""
    lines = Parallel(-1)(delayed(_choices)(folder, name) for name in names)
    return pd.concat(lines).groupby("norm").mean().round(2)


def _choices(folder: Path, name: str) -> pd.DataFrame:
    X, y = data.table(folder, name, distinct=True)
    lines = []
    for threat in THREATS:
        settings = Settings(threat, random_state=0)
        for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(X, y):
            errors = {}
            for kind in (SIMPLE, FLEXIBLE):
                model = settings.estimator(kind).fit(X[train], y[train])
                errors[kind] = 100 * rhobust.evaluate(model, X[test], y[test], progress=False).certified_error
            chosen = choose(settings, X[train], y[train]).kind
            norm = "ℓ∞" if threat.p == np.inf else "ℓ2"
            lines.append(
                {
                    "norm": norm,
                    **errors,
                    "auto": errors[chosen],
                    "trees chosen, %": 100 * (chosen == FLEXIBLE),
                }
            )
    return pd.DataFrame(lines)


def wild_files(folder: Path) -> pd.DataFrame:
    """Seconds for the whole process of a default `rhobust fit`, once compiled, beside one that only imports."""

    def seconds(*arguments: str) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - start

    def fit(name: str, *options: str) -> float:
        file = str(folder / "wild" / name)
        return seconds("-m", "rhobust", "fit", file, f"--target={WILD_TARGETS[name]}", *options)

    fit("Telco-Customer-Churn.csv")  # compiles
    with tempfile.TemporaryDirectory() as scratch:
        times = {name: (fit(name), fit(name, f"--report={scratch}/report.html")) for name in WILD_TARGETS}
    times["importing pandas and scikit-learn"] = seconds("-c", "import pandas, sklearn.ensemble"), np.nan
    return pd.DataFrame(times, ["seconds", "with `--report`"]).T.round(1).fillna("")
