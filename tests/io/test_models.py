import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rhobust import (
    InputError,
    RobustBoostingClassifier,
    RobustLinearClassifier,
    RobustMLPClassifier,
    TableClassifier,
    Threat,
    evaluate,
    load_model,
    losses,
    save_model,
)
from tests.oracles import blobs

THREAT = Threat(0.02, 2, scale="range", bounds={"b": (-50, np.inf)}, budget={"a": 0.1}, attackers=[1, 2])


def table():
    X, y = blobs(120, 3, classes=3)
    return pd.DataFrame(
        {"a": X[:, 0], "b": np.where(X[:, 1] > 2, np.nan, X[:, 1]), "$": np.where(X[:, 2] > 0, "u", "v")}
    ), y


@pytest.mark.parametrize(
    "estimator",
    [
        RobustLinearClassifier(THREAT, class_weight={0: 2, 1: 1, 2: 1}),
        RobustLinearClassifier(THREAT.replace(lies=1), loss=losses.Formula("exp(-k*t)", k=2)),
        RobustMLPClassifier(THREAT, steps=30),
        RobustBoostingClassifier(THREAT.replace(lies=1), max_iter=3, max_false_alarms=0.5),
    ],
)
def test_a_round_trip_changes_nothing(estimator, tmp_path):
    X, y = table()
    model = TableClassifier(estimator).fit(X, y)
    save_model(model, path := tmp_path / "model.json")
    loaded = load_model(path)
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert (loaded.threat_, loaded.operating_point_) == (model.threat_, model.operating_point_)
    assert evaluate(loaded, X, y).to_dict() == evaluate(model, X, y).to_dict()
    assert loaded.estimator_.loss_ == model.estimator_.loss_
    save_model(loaded, again := tmp_path / "again.json")
    assert again.read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("formats/*.json")), ids=lambda path: path.name
)
def test_files_of_every_format_version_still_open(path):
    rows = pd.read_csv(path.with_suffix(".csv"))
    model = load_model(path)
    np.testing.assert_allclose(model.decision_function(rows), rows.score, atol=1e-12)
    assert evaluate(model, rows, rows.label).status.tolist() == rows.status.tolist()


@pytest.mark.parametrize(
    "stated",
    [
        {"frozen": ["a"]},  # beside its budget
        {"increase_only": ["a"], "decrease_only": ["a"]},
        {"frozen": ["a"], "bounds": {"c": [0, 1], "b": [-50, 50]}},
    ],
)
def test_statements_that_version_1_passed_over_keep_their_meaning(stated, tmp_path):
    old = Path(__file__).parent / "formats/v1_linear.json"
    document = json.loads(old.read_text())
    document["steps"][0]["resolved_threat"]["value"].update(stated)
    content = {key: document[key] for key in ("steps", "source", "fitted_on")}
    document["sha256"] = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    (tmp_path / "model.json").write_text(json.dumps(document))
    rows, model = pd.read_csv(old.with_suffix(".csv")), load_model(old)
    expected = evaluate(model, rows, rows.label, model.threat_.replace(frozen=["a"], budget=None))
    found = evaluate(load_model(tmp_path / "model.json"), rows, rows.label)
    np.testing.assert_allclose(found.margins.lower, expected.margins.lower)


def test_what_cannot_be_saved(tmp_path):
    class Changed(RobustLinearClassifier):
        pass

    X, y = blobs()
    nested = pd.DataFrame(X, columns=pd.MultiIndex.from_product([["x"], range(X.shape[1])]))
    for model, cause in [(Changed().fit(X, y), "Changed"), (RobustLinearClassifier().fit(nested, y), "name")]:
        with pytest.raises(InputError, match=cause):
            save_model(model, tmp_path / "model.json")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: text.replace('"radius": 0.2', '"radius": 0.3'), "damaged"),
        (lambda text: "[1, 2]", "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"version": 99}), "newer"),
    ],
)
def test_damaged_and_newer_files(damage, cause, tmp_path):
    save_model(RobustLinearClassifier(Threat(0.2)).fit(*blobs()), path := tmp_path / "model.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=cause):
        load_model(path)


def test_a_failed_write_harms_nothing(tmp_path, monkeypatch):
    (path := tmp_path / "model.json").write_text("precious")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match=r"model\.json"):
        save_model(RobustLinearClassifier(Threat(0.2)).fit(*blobs()), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]
