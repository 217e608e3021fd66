"""How long a verdict on a loss takes."""

import subprocess
import sys
from pathlib import Path

import pandas as pd

#: Each verdict is the first of a fresh process, so that no cache helps it. Importing is not counted.
PROGRAM = """
import time
from rhobust import losses, theory
loss, hypotheses = losses.BUILT_IN[{name!r}](0.3), theory.{hypotheses}
start = time.perf_counter()
verdict = theory.audit(loss, hypotheses, 0.2, {supremum})
print(time.perf_counter() - start, verdict.calibrated is None)
"""
SETS = (
    "Linear()",
    "BoundedLinear(1, 1)",
    "ReLU(1.5)",
    "GeneralizedLinear('tanh', 1.5)",
    "Networks()",
    "AllFunctions()",
)


def verdicts(folder: Path) -> pd.DataFrame:
    """Seconds for a verdict on each built-in loss, plain and worst-case, at radius 0.2."""
    from rhobust.losses import BUILT_IN

    runs = []
    for hypotheses in SETS:
        for name in BUILT_IN:
            for supremum in (False, True):
                program = PROGRAM.format(name=name, hypotheses=hypotheses, supremum=supremum)
                seconds, undecided = subprocess.check_output(
                    [sys.executable, "-c", program], text=True
                ).split()
                runs.append((f"`{hypotheses}`", float(seconds), undecided == "True"))
    by_set = pd.DataFrame(runs, columns=["set", "seconds", "undecided"]).groupby("set", sort=False)
    columns = {
        "median, s": by_set.seconds.median(),
        "slowest, s": by_set.seconds.max(),
        "undecided of 16": by_set.undecided.sum(),
    }
    return pd.DataFrame(columns).round(3).rename_axis(None)
