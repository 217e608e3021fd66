import io
import os

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

import rhobust
from rhobust import Threat
from tests.oracles import blobs

FIT = "fit loans.csv --target label --radius 2% --model linear"


def csv(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


def test_a_rate_of_false_alarms(run):
    result = run(f"{FIT} --attacker 01 --max-false-alarms 20% --out model --json")
    assert result["operating_point"]["max_false_alarms"] == 0.2 and "90% confidence" in result["verdict"]
    assert rhobust.load_model("model").operating_point_.rows == result["operating_point"]["rows"]
    assert "--attacker" in run(f"{FIT} --max-false-alarms 20%", status=2)
    assert "such as 5%" in run(f"{FIT} --attacker 01 --max-false-alarms 20", status=2)


def test_the_terminal_shows_a_screenful(run):
    X, y = blobs(200, 80)
    pd.DataFrame(X).add_prefix("x").assign(label=y).to_csv("wide.csv", index=False)
    short = run("fit wide.csv --target label --model linear")
    assert len(short.splitlines()) <= 24 and "and 72 more" in short
    assert "Per class" in run("fit wide.csv --target label --model linear --details")
    assert "--max-false-alarms" in run("fit -h")


def test_predict_keeps_explains_and_gives_probabilities(run):
    run(f"{FIT} --out model")
    table = pd.read_csv("loans.csv", dtype={"label": str}).assign(
        id=[f"{n:05}" for n in range(239)] + ["=cmd()"]
    )
    table.to_csv("new.csv", index=False)
    out = csv(run("predict model new.csv --keep id --probabilities --explain"))
    assert list(out)[:4] == ["id", "prediction", "probability_01", "probability_=2+2"]
    assert out.id[[7, 239]].tolist() == ["00007", "'=cmd()"]
    model = rhobust.load_model("model")
    np.testing.assert_allclose(out.iloc[:, 2:4].astype(float), model.predict_proba(table))
    first = rhobust.explain(model, table, most=1)
    assert out.reason_1[first.row].str.split(" = ").str[0].tolist() == first.column.tolist()


def test_the_gate_and_the_rows(run):
    run(f"{FIT} --attacker 01 --out model")
    result = run("evaluate model loans.csv --radius 10% --rows rows.csv --time-limit 30 --json")
    rows = pd.read_csv("rows.csv", dtype=str, keep_default_na=False)
    assert np.mean(rows.status != "safe") == result["certified_error"] and rows.line[0] == "2"
    assert (rows.change != "").tolist() == (
        (rows.status == "broken") & (rows.label == rows.prediction)
    ).tolist()
    for option, error in [
        ("--fail-above", result["certified_error"]),
        ("--fail-attackers-above", result["model"]["attackers"]["certified_error"]),
    ]:
        run(f"evaluate model loans.csv --radius 10% {option} {100 * error + 0.01}%")
        assert "above the limit" in run(
            f"evaluate model loans.csv --radius 10% {option} {error - 1e-4}", status=1
        )


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_another_librarys_model_file(run, library):
    table = pd.read_csv("loans.csv", dtype={"label": str})
    X, y = table[["age", "amount"]], (table.label != "01") * 1
    if library == "xgboost":
        own = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(X, y)
        own.save_model("own.json")
    else:
        own = lightgbm.LGBMClassifier(n_estimators=15, n_jobs=1, verbose=-1).fit(X, y)
        own.booster_.save_model("own.json")
    truth = rhobust.evaluate(own, X, y, Threat(0.05, scale="range", attackers=[0]).resolve(X))
    result = run(
        "evaluate own.json loans.csv --target label --radius 5% --attacker 01 --report own.html --json"
    )
    assert result["certified_error"] == truth.robust_error and "--classes" in " ".join(result["notes"])
    turned = run("evaluate own.json loans.csv --target label --radius 5% --classes =2+2,01 --json")
    assert turned["clean_error"] == pytest.approx(1 - truth.clean_error)
    assert run(f"{FIT} --baseline own.json --json")["baselines"]["own"]["clean_error"] < 0.25
    assert "no threat of its own" in run("evaluate own.json loans.csv --target label", status=2)


def test_very_common_rows_do_not_upset_the_split(run):
    assert run("fit big_group.csv --target fraud --json")["held_out_rows"] == 10


def test_a_repeated_identifier_is_pointed_out_and_the_remedy_works(run):
    assert "--group customer_id" in run("fit customers.csv --target y --model linear")
    result = run("fit customers.csv --target y --model linear --group customer_id --out model --json")
    assert result["clean_error"] > 0.2 and result["features"] == 1
    assert len(run("predict model customers.csv").splitlines()) == 161


def test_the_latest_rows_or_a_file_of_their_own_are_held_out(run):
    table = pd.read_csv("loans.csv", dtype={"label": str})
    table.assign(day=pd.date_range("2024-01-01", periods=240)).to_csv("dated.csv", index=False)
    table[:180].to_csv("early.csv", index=False)
    table[180:].to_csv("late.csv", index=False)
    by_time = run("fit dated.csv --target label --model linear --time day --json")
    by_file = run("fit early.csv --target label --model linear --test late.csv --report r.html --json")
    assert by_time["model"] == by_file["model"] and by_time["baselines"] == by_file["baselines"]


def test_an_outlier_is_named_with_the_option_that_mends_it(run):
    out = run("fit outlier.csv --target default")
    remedy = out.partition("such as ")[2].split()[:2]
    assert "'usage'" in out and remedy[0] == "--budget"
    assert (
        run(f"fit outlier.csv --target default {' '.join(remedy).rstrip('.')} --json")["certified_error"]
        < 0.3
    )


def test_whole_numbers_under_one_step_count_under_one_lie(run):
    result = run("fit whole_steps.csv --target default --json")
    lied = result["model"]["one_lie"]["certified_error"]
    assert lied > result["certified_error"] and f"{1 - lied:.1%}" in result["verdict"].partition(". ")[0]
    assert "every feature" not in result["threat"]["summary"]


def test_labels_that_training_lacked_count_as_errors(run):
    unknown = 1 - pd.read_csv("new_attack.csv").label.isin(pd.read_csv("known.csv").label).mean()
    run("fit known.csv --target label --out model")
    for line in ("evaluate model new_attack.csv", "fit known.csv --target label --test new_attack.csv"):
        result = run(f"{line} --report page.html --json")
        assert result["clean_error"] == unknown > 0 and "count as errors" in " ".join(result["notes"])


def test_an_unseen_name_counts_as_a_rare_category(run):
    run("fit names.csv --target label --out model")
    pd.read_csv("names.csv").assign(name="someone new").to_csv("new.csv", index=False)
    assert "counts as a rare category" in " ".join(run("evaluate model new.csv --json")["notes"])


def test_an_output_that_cannot_be_written_is_refused_before_the_data_is_read(run, tmp_path):
    os.symlink("loop", "loop")
    (tmp_path / "kept").write_text("precious")
    (tmp_path / "kept").chmod(0o444)
    assert "symbolic links" in run("fit nowhere.csv --target label --out loop", status=2)
    assert "read-only" in run("fit nowhere.csv --target label --out kept", status=2)
    assert (tmp_path / "kept").read_text() == "precious"
