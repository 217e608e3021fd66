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


def process(*arguments: str, repeats: int = 3) -> tuple[float, float]:
    """The median seconds and the greatest resident megabytes of a Python process."""
    times, peaks = [], []
    for _ in range(repeats):
        start = time.perf_counter()
        # A small process in between, since a child's peak starts from its parent's.
        measure = (
            "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        command = [sys.executable, "-S", "-c", measure, sys.executable, *arguments]
        peaks.append(int(subprocess.run(command, check=True, capture_output=True).stdout))
        times.append(time.perf_counter() - start)
    return float(np.median(times)), max(peaks) * (1 if sys.platform == "darwin" else 1024) / 1e6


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
        only_import, read = (
            process("-c", f"import pandas; {then}") for then in ("", f"pandas.read_csv({large!r})")
        )
        for kind in ("linear", "trees"):
            fit = ("-m", "rhobust", "fit", "--target=label", f"--model={kind}", f"--out={model}")
            imports = process(*fit, small, repeats=1)[1]
            seconds, peak = process(*fit, large, repeats=1)
            rows[f"fit, {kind}"] = seconds, seconds / read[0], (peak - imports) / size
            seconds, imports = process("-m", "rhobust", "predict", model, small)
            rows[f"predict, {kind}, {SMALL_ROWS:,} rows"] = seconds, seconds / only_import[0], np.nan
            seconds, peak = process("-m", "rhobust", "predict", model, large)
            rows[f"predict, {kind}"] = seconds, seconds / read[0], (peak - imports) / size
    columns = ["seconds", "times the pandas process", f"added memory, in files of {size:.0f} MB"]
    return pd.DataFrame(list(rows.values()), list(rows), columns).round(2).fillna("")
