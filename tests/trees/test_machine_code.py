import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from rhobust.models import trees
from rhobust.models.trees import compiled_entry, machine_code, walk
from rhobust.models.trees.compiling import inlined
from rhobust.models.trees.machine_code import StoredKernel

MATRIX = np.arange(12.0).reshape(3, 4)


@inlined
def add_rows(matrix, sums, doubled):
    for row in range(len(matrix)):
        for value in matrix[row]:
            sums[row] += value * (1 + doubled)


@inlined
def add_rows_or_raise(matrix, sums, doubled):
    if not len(matrix):
        raise ValueError("no rows")
    add_rows(matrix, sums, doubled)


def sums_by(kernel, matrix=MATRIX, doubled=False):
    sums = np.zeros(len(matrix))
    kernel(matrix, sums, doubled)
    return sums.tolist()


def fresh(name="add_rows"):
    """The kernel as a new process would have it."""
    return StoredKernel(__name__, name)


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    made, compile_entry = [], compiled_entry.compile_entry
    monkeypatch.setattr(
        compiled_entry, "compile_entry", lambda *given: made.append(1) or compile_entry(*given)
    )
    return made


def test_code_is_compiled_once_for_each_kind_of_arguments(compilations):
    kernel = fresh()
    assert not kernel.is_stored
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(sums_by, [kernel] * 4)) == [[6, 22, 38]] * 4
    assert fresh().is_stored and sums_by(fresh(), doubled=True) == [12, 44, 76]
    assert len(compilations) == 1
    assert sums_by(fresh(), MATRIX.astype(np.float32)) == [6, 22, 38]
    assert len(compilations) == 2
    with pytest.raises(ValueError, match="contiguous"):
        sums_by(kernel, MATRIX.T)


@pytest.mark.parametrize("damage", [lambda code: code[:-50], lambda code: b"", bytes.swapcase])
def test_damaged_code_is_not_run_but_replaced(compilations, tmp_path, damage):
    sums_by(fresh())
    [file] = tmp_path.glob("rhobust/*")
    file.write_bytes(damage(file.read_bytes()))
    assert sums_by(fresh()) == sums_by(fresh()) == [6, 22, 38]
    assert len(compilations) == 2


@pytest.mark.parametrize(("name", "value"), [("_processor", ("generic", "")), ("source_digest", "newer")])
def test_code_for_another_processor_or_release_is_not_run(compilations, monkeypatch, name, value):
    sums_by(fresh())
    monkeypatch.setattr(machine_code, name, lambda *_: value)
    assert not fresh().is_stored
    assert sums_by(fresh()) == sums_by(fresh()) == [6, 22, 38]
    assert len(compilations) == 2


def test_a_folder_that_cannot_be_written_is_passed_over(compilations, monkeypatch, tmp_path):
    (tmp_path / "rhobust").write_text("a file in the folder's place")
    assert sums_by(fresh()) == [6, 22, 38] and not fresh().is_stored
    monkeypatch.setattr(machine_code, "_folders", lambda: [tmp_path / "rhobust", tmp_path / "home"])
    assert sums_by(fresh()) == [6, 22, 38] and fresh().is_stored


def test_code_that_needs_numba_runs_but_is_not_stored(compilations):
    kernel = fresh("add_rows_or_raise")
    assert sums_by(kernel) == [6, 22, 38] and not kernel.is_stored


def test_a_later_process_scores_with_both_kernels_and_without_numba():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(40_000, 9)), random.integers(3, size=40_000)
    X[random.random(X.shape) < 0.05] = np.nan
    forests = [
        RandomForestClassifier(3, max_leaf_nodes=leaves, random_state=0).fit(X[:3000], y[:3000])
        for leaves in (30, 300)
    ]
    snapshots = list(map(trees.read, forests))
    assert [snapshot.walk.sweep is None for snapshot in snapshots] == [False, True]
    for snapshot in snapshots:
        snapshot.walk.add_leaves_compiled(X[:1], np.zeros((1, 3)))
    cases = [(snapshot, forest.predict_proba(X)) for snapshot, forest in zip(snapshots, forests, strict=True)]
    program = """
import pickle, sys, numpy
from rhobust.models.trees import walk
X, cases = pickle.load(sys.stdin.buffer)
for snapshot, expected in cases:
    numpy.testing.assert_allclose(snapshot.scores(X), expected, rtol=1e-15)
assert walk._SWEEP.is_loaded and walk._WALK.is_loaded and "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], input=pickle.dumps((X, cases)), check=True)


def test_many_small_parts_add_up_to_a_reason_to_compile(compilations, monkeypatch):
    monkeypatch.setattr(walk, "_NUMBA_LOADED", "no such module")
    monkeypatch.setattr(walk, "_SWEEP", fresh())
    ensemble = trees.read(RandomForestClassifier(2).fit([[0], [1]], [0, 1]))
    asked = [ensemble.walk._kernel_is_sooner(walk.WALKS_WORTH_COMPILING // 5) for _ in range(3)]
    assert asked == [False, False, True]
