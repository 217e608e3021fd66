import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from rhobust import InputError
from rhobust.workflow.split import folds, held_out, latest


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_identical_rows_stay_on_one_side(form):
    random = np.random.default_rng(0)
    X, labels = random.integers(6, size=(600, 3)).astype(float), random.integers(2, size=600)
    out = held_out(form(X), labels, 0.25, random)
    assert not set(map(tuple, X[out])) & set(map(tuple, X[~out]))
    assert out.mean() == pytest.approx(0.25, abs=0.02)


def test_the_size_is_about_what_was_asked_however_rows_repeat():
    random = np.random.default_rng(0)
    for _ in range(300):
        rows, share = random.integers(40, 400), random.choice([0.1, 0.25, 0.5])
        kinds = random.integers(1, 30)
        X = random.choice(kinds, (rows, 1), p=random.dirichlet(np.full(kinds, 0.3)))
        labels = np.where(random.random(rows) < random.random(), X[:, 0] % 2, np.arange(rows) % 3)
        out = held_out(X, labels, share, random)
        assert abs(out.sum() - share * rows) <= max(2, 0.2 * share * rows)
        assert set(labels[~out]) == set(labels)


def test_groups_are_never_parted():
    random = np.random.default_rng(0)
    groups = random.integers(80, size=1000)
    labels = (groups % 5 == 0) | (random.random(1000) < 0.05)
    out = held_out(None, labels.astype(int), 0.25, random, groups)
    assert not set(groups[out]) & set(groups[~out])
    assert out.mean() == pytest.approx(0.25, abs=0.03)
    assert out[labels].mean() == pytest.approx(0.25, abs=0.05)
    numbers = folds(groups[:, None], labels.astype(int), 4, random, groups)
    assert pd.Series(numbers).groupby(groups).nunique().max() == 1
    assert np.ptp(np.bincount(numbers)) < 60


def test_one_group_cannot_be_split():
    with pytest.raises(InputError, match="too few groups"):
        held_out(None, np.arange(20) % 2, 0.25, np.random.default_rng(0), np.zeros(20, int))


def test_the_latest_rows_are_held_out():
    random = np.random.default_rng(0)
    times = random.integers(50, size=1000)
    train, test = latest(times, 0.25)
    assert times[train].max() < times[test].min() and len(train) + len(test) == 1000
    assert len(test) == pytest.approx(250, abs=20)
    assert len(latest((np.arange(100) > 5) * 1, 0.25)[1]) == 25

    groups = (times + random.integers(5, size=1000)) // 2
    train, test = latest(times, 0.25, groups)
    assert times[train].max() <= times[test].min() and not set(groups[train]) & set(groups[test])
