"""Whole commands beside a process that only runs pandas: time, and peak memory."""

import csv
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
TRAINING_ROWS, REPEATS = 20_000, 5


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


def large_file(folder: Path) -> pd.DataFrame:
    """`fit` and `predict` on a CSV file of a million rows of 15 numbers, and `predict` on its first thousand."""
    X, y = data.synthetic(ROWS, FEATURES)
    table = pd.DataFrame(X.round(6)).add_prefix("x").assign(label=y)
    rows = {}
    with tempfile.TemporaryDirectory() as scratch:
        large, small, model = (
            os.path.join(scratch, name) for name in ("large.csv", "small.csv", "model.json")
        )
        table.to_csv(large, index=False)
        table[:SMALL_ROWS].to_csv(small, index=False)
        size = os.path.getsize(large) / 1e6
        for kind in ("linear", "trees"):
            _, fit_imports = fit(kind, small, model)
            fit_seconds, fit_peak = fit(kind, large, model)
            small_seconds, only_import, imports = predict_beside("", model, small)
            seconds, read, peak = predict_beside(f"pandas.read_csv({large!r})", model, large)
            rows[f"fit, {kind}"] = fit_seconds, fit_seconds / read, (fit_peak - fit_imports) / size
            rows[f"predict, {kind}, {SMALL_ROWS:,} rows"] = small_seconds, small_seconds / only_import, np.nan
            rows[f"predict, {kind}"] = seconds, seconds / read, (peak - imports) / size
    columns = ["seconds", "times the pandas process", f"added memory, in files of {size:.0f} MB"]
    return pd.DataFrame(list(rows.values()), list(rows), columns).round(2).fillna("")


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


def large_mixed_files(folder: Path) -> pd.DataFrame:
    """`predict` on a million rows of several kinds of cells, saved in several ways."""
    table, rows = mixed_table(), {}
    ways = {
        "commas": {},
        "quoted text": {"quoting": csv.QUOTE_NONNUMERIC},
        "semicolons and decimal commas": {"sep": ";", "decimal": ","},
    }
    with tempfile.TemporaryDirectory() as scratch:
        file, models = os.path.join(scratch, "rows.csv"), {}
        table[:TRAINING_ROWS].to_csv(file, index=False)
        for kind in ("linear", "trees"):
            models[kind] = os.path.join(scratch, f"{kind}.json")
            fit(kind, file, models[kind])
        for way, options in ways.items():
            table.to_csv(file, index=False, **options)
            told = {name: value for name, value in options.items() if name != "quoting"}
            for kind, model in models.items():
                seconds, read, _ = predict_beside(f"pandas.read_csv({file!r}, **{told})", model, file)
                rows[f"{way}, {kind}"] = seconds, seconds / read
    return pd.DataFrame(list(rows.values()), list(rows), ["seconds", "times the pandas process"]).round(2)
