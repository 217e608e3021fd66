"""Whole commands beside a process that only runs pandas: time, and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import data

ROWS, FEATURES, SMALL_ROWS = 1_000_000, 15, 1000
REPEATS = 5


def process(*arguments: str) -> tuple[float, float]:
    """The seconds and the greatest resident megabytes of a Python process."""
    start = time.perf_counter()
    # A small process in between, since a child's peak starts from its parent's.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-S", "-c", measure, sys.executable, *arguments]
    peak = int(subprocess.run(command, check=True, capture_output=True).stdout)
    return time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def predict_beside(pandas_call: str, model: str, file: str) -> tuple[float, float, float]:
    """The median seconds of `predict` and of pandas, run in turns, and the peak megabytes of `predict`."""
    commands = [("-m", "rhobust", "predict", model, file), ("-c", f"import pandas; {pandas_call}")]
    ours, theirs = np.array([[process(*command) for command in commands] for _ in range(REPEATS)]).swapaxes(
        0, 1
    )
    return np.median(ours[:, 0]), np.median(theirs[:, 0]), ours[:, 1].max()


def fit(kind: str, file: str, model: str) -> tuple[float, float]:
    return process("-m", "rhobust", "fit", file, "--target=label", f"--model={kind}", f"--out={model}")


def fit_and_predict(table: pd.DataFrame, other_ways: dict[str, dict]) -> pd.DataFrame:
    """Both commands on the table as CSV. `predict` also gets its first rows, and it saved with other options."""
    rows = {}
    with tempfile.TemporaryDirectory() as scratch:
        large, small, model = (
            os.path.join(scratch, name) for name in ("large.csv", "small.csv", "model.json")
        )
        table.to_csv(large, index=False)
        table[:SMALL_ROWS].to_csv(small, index=False)
        for way, options in other_ways.items():
            table.to_csv(os.path.join(scratch, way), index=False, **options)
        size = os.path.getsize(large) / 1e6
        for kind in ("linear", "trees"):
            _, fit_imports = fit(kind, small, model)
            fit_seconds, fit_peak = fit(kind, large, model)
            small_seconds, only_import, imports = predict_beside("", model, small)
            seconds, read, peak = predict_beside(f"pandas.read_csv({large!r})", model, large)
            rows[f"fit, {kind}"] = fit_seconds, fit_seconds / read, (fit_peak - fit_imports) / size
            rows[f"predict, {kind}, {SMALL_ROWS:,} rows"] = small_seconds, small_seconds / only_import, np.nan
            rows[f"predict, {kind}"] = seconds, seconds / read, (peak - imports) / size
            for way, options in other_ways.items():
                file = os.path.join(scratch, way)
                seconds, read, _ = predict_beside(f"pandas.read_csv({file!r}, **{options})", model, file)
                rows[f"predict, {kind}, {way}"] = seconds, seconds / read, np.nan
    columns = ["seconds", "times the pandas process", f"added memory, in files of {size:.0f} MB"]
    return pd.DataFrame(list(rows.values()), list(rows), columns).round(2).fillna("")


def large_file(folder: Path) -> pd.DataFrame:
    """`fit` and `predict` on a CSV file of a million rows of 15 numbers, and `predict` on its first thousand."""
    X, y = data.synthetic(ROWS, FEATURES)
    return fit_and_predict(pd.DataFrame(X.round(6)).add_prefix("x").assign(label=y), {})


def mixed_table() -> pd.DataFrame:
    """Eight numbers, one with gaps, a count, true or false, a town and a moment."""
    X, y = data.synthetic(ROWS, 8)
    random = np.random.default_rng(1)
    table = pd.DataFrame((100 * X).round(2)).add_prefix("x")
    return table.assign(
        x1=table.x1.mask(random.random(ROWS) < 0.1),
        count=random.poisson(3 + y),
        flag=random.random(ROWS) < 0.3 + 0.1 * y,
        town=np.array(["Köln", "Oslo", "São Paulo", "New York", "Lima"])[random.integers(4, size=ROWS) + y],
        moment=pd.to_datetime(random.integers(10**9, 2 * 10**9, ROWS), unit="s"),
        label=np.where(y, "good", "bad"),
    )


def large_mixed_file(folder: Path) -> pd.DataFrame:
    """The same on a million rows of several kinds of cells."""
    return fit_and_predict(mixed_table(), {"semicolons and decimal commas": {"sep": ";", "decimal": ","}})
