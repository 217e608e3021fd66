import io
import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

FIT = "fit loans.csv --target label --radius 2%"


def test_fit_predict_evaluate(run):
    result = run(f"{FIT} --out model --json")
    assert (result["rows"], result["features"], result["classes"]) == (240, 4, ["01", "=2+2"])
    for figures in (result["model"], *result["baselines"].values()):
        assert figures["clean_error"] <= figures["attacked_error"] == figures["certified_error"]
    table = pd.read_csv("loans.csv", dtype=str)
    table.iloc[::-1, ::-1].to_csv("turned.csv", index=False, sep=";")
    predicted = pd.read_csv(io.StringIO(run("predict model turned.csv --scores")), dtype={"prediction": str})[
        ::-1
    ]
    assert set(predicted.prediction) == {"01", "'=2+2"}
    wrong = np.mean((predicted.score > 0).to_numpy() != (table.label != "01"))
    assert wrong == run("evaluate model loans.csv --json")["clean_error"] < 0.15
    errors = [
        run(f"evaluate model loans.csv --json {more}")["certified_error"]
        for more in ("", "--radius 2%", "--radius 9%")
    ]
    assert errors[0] == errors[1] < errors[2]
    table.assign(job="pilot").drop(columns="label").to_csv("new.csv", index=False)
    assert len(run("predict model new.csv").splitlines()) == 241


def test_options_and_a_threat_file_state_the_same_threat(run, tmp_path):
    (tmp_path / "t.toml").write_text(
        'radius = "2%"\nfrozen = ["age"]\nattackers = ["01"]\nlies = 1\nincrease_only = "<script>"\n'
        '[budget]\namount = 500\n[bounds]\namount = [-1e4, inf]\n[class_weight]\n"01" = 2\n'
    )
    options = "--freeze age --attacker 01 --lies 1 --increase-only <script> --budget amount=500"
    stated = run(f"{FIT} {options} --bounds amount=-1e4: --class-weight 01=2 --json")
    assert stated == run("fit loans.csv --target label --threat t.toml --json")
    texts = [feature["text"] for feature in stated["threat"]["features"]]
    assert texts[:2] == ["±500 within [-10000, inf]", "frozen"] and texts[2][0] == "+"
    assert run(f"{FIT} --attacker 01").split("\n\n")[1].startswith("Attackers let through")


def test_sparse_words_under_flips(run, tmp_path):
    random = np.random.default_rng(0)
    words = (np.unique(random.integers(1, 40, 9) + 30 * (row % 2)) for row in range(200))
    lines = (f"{'+-'[row % 2]}1 " + " ".join(f"{word}:1" for word in own) for row, own in enumerate(words))
    (tmp_path / "words.svm").write_text("\n".join(lines))
    assert "--flips" in run("fit words.svm --radius 0.1")
    assert (
        run("fit words.svm --flips 1 --attacker 1 --out model --report r.html --json")["model"][
            "certified_error"
        ]
        < 0.1
    )
    assert run("predict model words.svm").splitlines()[1:3] == ["+1", "-1"]


@pytest.mark.parametrize("more", ["", "--model mlp", "--norm 2 --lies 1 --attacker 01"])
def test_the_report_is_self_contained_and_keeps_text_as_text(run, tmp_path, more):
    run(f"{FIT} --radius 6% {more} --out model --report fit.html")
    run("evaluate model loans.csv --report evaluate.html")
    for name in ("fit.html", "evaluate.html"):
        tags, texts, parser = [], [], HTMLParser()
        parser.handle_starttag = lambda tag, attributes, tags=tags: tags.extend([tag, *dict(attributes)])
        parser.handle_data = texts.append
        parser.feed((tmp_path / name).read_text())
        assert not {"script", "link", "src", "href"} & set(tags) and "polyline" in tags
        assert {"<script>", "=2+2", "error floor", "The most fragile rows"} <= {
            text.strip() for text in texts
        }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit nowhere.csv --target label", "nowhere.csv"),
        ("fit loans.csv --target labell", "Did you mean 'label'"),
        ("fit loans.csv", "--target"),
        ("fit loans.csv --target amount --ignore label", "not a column of classes"),
        ("fit loans.csv --target label --radius -1", "negative"),
        ("fit loans.csv --target label --radius big", "must be a number"),
        (f"{FIT} --bounds age=0:30", "Line 2 lies outside the bounds: column 'age'"),
        (f"{FIT} --freeze agee", "Did you mean 'age'"),
        (f"{FIT} --budget job=1", "hold text"),
        (f"{FIT} --attacker spam", "not a class"),
        (f"{FIT} --flips 1", "only 0 and 1"),
        (f"{FIT} --loss 1-t", "negative"),
        (f"{FIT} --model mlp --lies 1", "continuous"),
        (f"{FIT} --report loans.csv", "overwritten"),
        (f"{FIT} --report nowhere/r.html", "does not exist"),
        (f"{FIT} --threat loans.csv", "TOML"),
        ("predict loans.csv loans.csv", "not a rhobust model"),
    ],
)
def test_bad_input_gets_one_message_and_harms_nothing(run, tmp_path, line, cause):
    (tmp_path / "kept").write_text("precious")
    message = run(f"{line} --out kept", status=2)
    assert cause in message and message.count("\n") == 1
    assert (tmp_path / "kept").read_text() == "precious"


def test_an_empty_threat_file_is_refused(run, tmp_path):
    (tmp_path / "t.toml").write_text("# to do\n")
    assert "states no threat" in run("fit loans.csv --target label --threat t.toml", status=2)


def test_missing_columns_are_named(run):
    run(f"{FIT} --out model")
    pd.read_csv("loans.csv").drop(columns="age").to_csv("short.csv", index=False)
    assert "missing: 'age'" in run("predict model short.csv", status=2)


def test_floor(run, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n0,a\n1,b\n5,a\n9,b\n")
    result = run("floor t.csv --target y --radius 0.5 --json")
    assert (result["error"], result["tight"], result["pair_lines"]) == (0.25, True, [[2, 3]])
    assert "tells nothing" in run("floor t.csv --target y --radius 0.1")


def test_audit(run, tmp_path):
    assert run("audit ramp(shift=0.9) --plain --hypotheses linear --radius 0.2 --json")["calibrated"] is True
    assert [cell["calibrated"] for cell in run("audit hinge --radius 0.1 --json")["table"]] == [False] * 10
    for name in ("linear", "relu", "networks", "all"):
        assert "Witness" in run(
            f"audit max(0,k-t) --param k=1 --radius 0.1 --hypotheses {name} --plot {name}.png"
        )
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_consistency(run):
    assert run("consistency rho_margin(0.109) segments --plain --json")["guarantee"] == "Theorem 22"
    assert "Not consistent" in run("consistency rho_margin(0.3) counterexample --radius 0.2")
    assert "'job'" in run("consistency hinge loans.csv --target label --radius 0.1", status=2)
    assert "Undecided" in run("consistency hinge loans.csv --target label --radius 0.1 --ignore job")


def test_paper(run, tmp_path):
    result = run("paper --out figures --json")
    assert result["segments"]["phi1"]["worst_minimizer_risk"] == pytest.approx(0.85, abs=1e-3)
    assert len(list(tmp_path.glob("figures/figure[23].p*"))) == 4


def test_nothing_heavy_loads_before_it_is_needed():
    code = "import sys, rhobust, rhobust.cli; print({'torch', 'matplotlib', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_without_torch(run, tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    command = [sys.executable, "-m", "rhobust", *FIT.split()]
    assert subprocess.run(command, capture_output=True).returncode == 0
    refused = subprocess.run([*command, "--model", "mlp"], capture_output=True, text=True)
    assert refused.returncode == 2 and "pip install" in refused.stderr


@pytest.mark.parametrize("name", ["v1_linear", "v2_trees"])
def test_predict_starts_without_the_heavy_libraries(name):
    formats = Path(__file__).parents[1] / "io" / "formats"
    command = [
        "-X",
        "importtime",
        "-m",
        "rhobust",
        "predict",
        formats / f"{name}.json",
        formats / f"{name}.csv",
    ]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pandas" in imported and not imported & {
        "sklearn",
        "numba",
        "torch",
        "rich.console",
        "clevercsv",
        "mpmath",
    }


@pytest.mark.parametrize("kind", ["linear", "trees"])
def test_a_model_file_may_be_reformatted_with_its_keys_sorted(run, kind):
    """The columns of loans.csv are not in the order of the alphabet."""
    run(f"fit loans.csv --target label --model {kind} --out model")
    document = json.loads(Path("model").read_text())
    Path("sorted").write_text(json.dumps(document, indent=2, sort_keys=True), encoding="utf-8-sig")
    for command in ("predict {} loans.csv --scores --explain", "evaluate {} loans.csv --json"):
        assert run(command.format("sorted")) == run(command.format("model"))
