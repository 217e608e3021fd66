import gc
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rhobust.cli import main
from tests.oracles import blobs


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    shutil.copytree(Path(__file__).parent / "files", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.showwarning", None)  # main replaces it
    monkeypatch.setattr("os.environ", os.environ.copy())  # predict adds to it
    X, y = blobs(240, 3)
    table = pd.DataFrame({"amount": X[:, 0] * 1000, "age": X[:, 1] + 40, "<script>": X[:, 2]})
    table["job"], table["label"] = np.where(X[:, 2] > 0, "[bold]cook", "smith"), np.array(["01", "=2+2"])[y]
    table.to_csv("loans.csv", index=False)

    def command(line, status=0):
        monkeypatch.setattr(sys, "argv", ["rhobust", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capfd.readouterr()
        assert ended.value.code == status, err
        return err if status else json.loads(out) if "--json" in line else out

    thresholds = gc.get_threshold()  # which the commands set
    yield command
    gc.set_threshold(*thresholds)
