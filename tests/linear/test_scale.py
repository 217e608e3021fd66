import tracemalloc

import joblib
import numpy as np
import pytest
from distributed import Client, get_task_stream
from scipy import sparse
from sklearn.model_selection import cross_val_score

from rhobust import RobustLinearClassifier, Threat, evaluate, losses, robust_accuracy_scorer, sweep
from rhobust._utils import arrays
from tests.oracles import blobs


def peak_memory(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("loss", [None, losses.Logistic()], ids=repr)
def test_a_mapped_single_precision_file_is_not_copied(loss, tmp_path):
    X, y = blobs(150_000, 50)
    np.save(tmp_path / "X.npy", X.astype(np.float32))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = RobustLinearClassifier(Threat(0.05), loss=loss, random_state=0)
    evaluate(model.fit(X[:100], y[:100]), X[:100], y[:100])  # so that imports on first use do not count
    report, peak = peak_memory(lambda: evaluate(model.fit(mapped, y), mapped, y))
    assert peak < mapped.nbytes
    assert report.certified_error <= evaluate(model.fit(X[:20_000], y[:20_000]), X, y).certified_error + 5e-4


@pytest.mark.parametrize("threat", [Threat(flips=2, attackers=[1]), Threat(0.001, bounds=(0, 1))], ids=repr)
def test_sparse_rows_are_never_made_dense(threat):
    random = np.random.default_rng(0)
    y = np.arange(3000) % 2
    words = np.hstack(
        [random.integers(40_000, size=(3000, 6)), random.integers(30, size=(3000, 6)) + 20 * y[:, None]]
    )
    X = sparse.csr_array((np.ones(words.size), (np.arange(3000).repeat(12), words.ravel()))).sign()
    model = RobustLinearClassifier(threat, random_state=0)
    examples, peak = peak_memory(lambda: evaluate(model.fit(X, y), X, y).adversarial_examples)
    assert sparse.issparse(examples) and peak < 8 * np.prod(X.shape) / 3
    assert evaluate(model, X, y).certified_error < 0.1


def test_restarts_folds_and_sweeps_run_on_a_dask_cluster():
    X, y = blobs(1500)
    model = RobustLinearClassifier(Threat(0.2), random_state=0, n_jobs=-1)
    jobs = [
        lambda: model.fit(X, y).coef_,
        lambda: cross_val_score(model, X, y, cv=2, scoring=robust_accuracy_scorer(), n_jobs=-1),
        lambda: sweep(model, X, y, [0.1, 0.6], cv=2, n_jobs=-1).to_numpy(),
    ]
    with joblib.parallel_config("sequential"):
        local = [job() for job in jobs]
    assert local[2][0, 1] < local[2][1, 1]
    cluster = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, joblib.parallel_config("dask"):
        for job, expected in zip(jobs, local, strict=True):
            with get_task_stream() as stream:
                np.testing.assert_allclose(job(), expected)
            assert stream.data


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_columns_are_measured_alike_in_chunks(form, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_CELLS", 20)
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 6)) * (random.random((200, 6)) < 0.3)
    X[:, 0], X[:, 1], X[:, 2] = 0, 1e9 + random.random(200), -abs(X[:, 2])
    weights = random.integers(3, size=200).astype(float)
    repeated = np.repeat(X, weights.astype(int), axis=0)
    moments = arrays.column_moments(form(X), weights)
    np.testing.assert_allclose(moments, [repeated.mean(axis=0), repeated.std(axis=0)], rtol=1e-9)
    np.testing.assert_array_equal(arrays.column_extremes(form(X)), [X.min(axis=0), X.max(axis=0)])
