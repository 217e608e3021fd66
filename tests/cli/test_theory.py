import subprocess
import sys

import pandas as pd
import pytest


def test_audit_gives_the_slope(run, tmp_path):
    question = "audit max(0,1-t) --radius 0.1 --hypotheses bounded-linear --max-bias 0.5 --noise 0.25"
    assert run(f"{question} --json")["slope"] == pytest.approx(1 / 3)
    assert "The slope is 0.3333" in run(f"{question} --plot bound.svg")
    assert "proved bound" in (tmp_path / "bound.svg").read_text(encoding="utf-8")
    assert "Theorem 16" in run(
        "audit rho_margin(0.3) --radius 0.1 --hypotheses bounded-networks --plot n.png"
    )
    assert "--noise" in run("audit hinge --radius 0.1 --noise 2", status=2)


def test_tables_as_csv_and_latex(run, tmp_path):
    run("audit rho_margin(0.3) --radius 0.2 --table verdicts.csv")
    assert pd.read_csv("verdicts.csv").plain[0] == "calibrated (Theorem 15)"
    run("audit hinge --radius 0.2 --hypotheses glm --link t+t^3 --table verdicts.tex")
    latex = (tmp_path / "verdicts.tex").read_text(encoding="ascii")
    assert latex.startswith(r"\begin{tabular}{lll}") and r"t+t\textasciicircum{}3" in latex
    run("consistency hinge counterexample --radius 0.2 --norm inf --table figures.csv")
    assert pd.read_csv("figures.csv", index_col=0).value["consistent"] == "no"
    assert ".csv or .tex" in run("paper --table table.txt", status=2)


def test_audit_loads_nothing_heavy():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "rhobust",
        "audit",
        "sigmoid(0.2)",
        "--radius",
        "0.1",
    ]
    loaded = {
        line.split()[-1]
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "numpy" in loaded and not loaded & {"sklearn", "pandas", "scipy", "matplotlib"}
