"""The black-box attack against exact answers, and its inputs against the definition of a region."""

import itertools
import time
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.tree import DecisionTreeClassifier

from rhobust import Threat
from rhobust.models.base import Case, Effort, least_margins
from rhobust.models.black_box import black_box_attack

VIEWS = {
    "scores": lambda scores: scores,
    "probabilities": lambda scores: softmax(5 * scores, axis=1),
    "labels": lambda scores: np.eye(scores.shape[1])[scores.argmax(axis=1)],
}


def attacked(scores, X, region, movers=None, effort=None, shape=None):
    clean = scores(X)
    movers = np.ones(clean.shape[1], dtype=bool) if movers is None else np.array(movers)
    case = Case(X, clean.argmax(axis=1), region, movers)
    result = black_box_attack(scores, case, effort or Effort(), shape)
    found = result.found
    assert result.lower is None and (result.upper <= result.clean).all()
    assert found.rows.tolist() == np.flatnonzero((result.upper <= 0) & (result.clean > 0)).tolist()
    assert found.inputs.dtype == X.dtype and sparse.issparse(found.inputs) == sparse.issparse(X)
    if len(found.rows):
        assert (least_margins(scores(found.inputs), case.labels[found.rows]) <= 0).all()
    return result


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("p", "radius"), [(np.inf, 0.15), (2, 0.4), (1, 0.7), (3, 0.3)])
def test_linear_models_are_broken_where_the_dual_norm_says(view, p, radius):
    random = np.random.default_rng(0)
    X, W = random.normal(size=(120, 10)), random.normal(size=(3, 10))
    labels = (X @ W.T).argmax(axis=1)
    rivals = W[labels, None] - W
    q = 1 if p == np.inf else np.inf if p == 1 else p / (p - 1)
    exact = (np.vecdot(rivals, X[:, None]) < radius * np.linalg.norm(rivals, q, axis=2)).any(axis=1)
    result = attacked(lambda rows: VIEWS[view](rows @ W.T), X, Threat(radius, p).region(10))
    broken = result.upper <= 0
    assert not (broken & ~exact).any()
    assert broken.sum() >= (0.95 if view == "labels" else 1) * exact.sum() > 20
    assert (np.linalg.norm(result.found.inputs - X[broken], p, axis=1) <= radius).all()


@pytest.mark.parametrize("view", ["scores", "labels"])
@pytest.mark.parametrize(("p", "radius"), [(np.inf, 0.2), (2, 0.3)])
def test_a_tree_is_broken_where_a_wrong_leaf_is_within_reach(view, p, radius):
    random = np.random.default_rng(1)
    X = random.normal(size=(500, 6))
    tree = DecisionTreeClassifier(max_leaf_nodes=30, random_state=0)
    y = X[:, 0] * X[:, 1] + X[:, 2] + random.normal(size=500) > 0
    nodes = tree.fit(X, y, sample_weight=1 + random.random(500)).tree_  # with weights, no leaf is tied
    X, exact = X[:150], np.zeros(150, dtype=bool)
    boxes = [(0, np.full(6, -np.inf), np.full(6, np.inf))]
    for node, low, high in boxes:
        if nodes.children_left[node] < 0:
            near = np.linalg.norm(X.clip(low, high) - X, p, axis=1) < radius
            exact |= near & (tree.predict(X) != nodes.value[node].argmax())
            continue
        split = np.arange(6) == nodes.feature[node]
        boxes.append((nodes.children_left[node], low, np.where(split, nodes.threshold[node], high)))
        boxes.append((nodes.children_right[node], np.where(split, nodes.threshold[node], low), high))
    result = attacked(lambda rows: VIEWS[view](tree.predict_proba(rows)), X, Threat(radius, p).region(6))
    assert exact.sum() >= np.sum(result.upper <= 0) >= 0.95 * exact.sum() > 20


def mixed_table(random, rows):
    """Columns: 0 rises only, 1 may be missing (2 marks it), 3 is a count, 4 and 5 flip, 6 to 8 are one-hot."""
    X = np.zeros((rows, 9))
    X[:, :2], X[:, 2] = random.random((rows, 2)), random.random(rows) < 0.3
    X[X[:, 2] == 1, 1] = 0.5
    X[:, 3], X[:, 4:6] = random.integers(4, size=rows), random.integers(2, size=(rows, 2))
    X[np.arange(rows), random.integers(6, 9, rows)] = 1
    options = {"increase_only": [0, 5], "missing": {1: 2}, "categories": [[6, 7, 8]], "binary": [4, 5]}
    region = Threat(0.1, bounds={0: (0, 1), 3: (0, 3)}, flips=1, lies=2, **options).region(9)
    column = np.arange(9)
    scale, blank = np.isin(column, [0, 1, 3]) * 1.0, np.where(column == 1, 0.5, np.nan)
    return X, replace(region, scale=scale, stepped=column == 3, blank=blank)


def boxes_of(x):
    """Every box that a row of ``mixed_table`` can reach, from the definition."""
    flips = [{}, {4: 1 - x[4]}, {5: 1}]
    steps = [{3: value} for value in (x[3] - 1, x[3] + 1) if 0 <= value <= 3]
    categories = [{6: 0, 7: 0, 8: 0} | {column: 1} for column in (6, 7, 8)]
    for flip, *lies in itertools.product(flips, [{}, {1: 0.5, 2: 1}], [{}, *steps], [{}, *categories]):
        if sum(map(bool, lies)) <= 2:
            changes = flip | lies[0] | lies[1] | lies[2]
            centre = np.array([changes.get(column, value) for column, value in enumerate(x)], dtype=float)
            low, high = centre.copy(), centre.copy()
            high[0] = min(1, centre[0] + 0.1)
            low[1], high[1] = centre[1] + np.array([-0.1, 0.1]) * (1 - centre[2])
            if not lies[1]:  # a step takes the place of the count's share of δ
                low[3], high[3] = max(0, centre[3] - 0.1), min(3, centre[3] + 0.1)
            yield low, high


@pytest.mark.parametrize(("view", "seed"), [("scores", 0), ("labels", 1)])
@pytest.mark.parametrize(("form", "dtype"), [(np.asarray, np.float32), (sparse.csr_array, np.float64)])
def test_every_kind_of_change_agrees_with_enumeration(view, form, dtype, seed):
    random = np.random.default_rng(seed)
    X, region = mixed_table(random, 80)
    X, w = (
        X.astype(dtype),
        random.choice([-1, 1], 9) * random.uniform(0.5, 1, 9) * [12, 12, 9, 4, 1, 1, 1, 1, 1],
    )
    offset = np.median(X @ w)
    result = attacked(lambda rows: VIEWS[view](np.outer(rows @ w - offset, [0, 1])), form(X), region)
    boxes = [np.array(list(boxes_of(x))) for x in X.astype(float)]
    for x, box, upper in zip(X, boxes, result.upper, strict=True):
        side = np.sign(x @ w - offset)
        assert (upper <= 0) == (((side * box * w).min(axis=1).sum(axis=1) - side * offset).min() <= 0)
    assert 10 < len(result.found.rows) < 75
    for row, found in zip(result.found.rows, sparse.csr_array(result.found.inputs).toarray(), strict=True):
        assert ((boxes[row][:, 0] - 1e-15 <= found) & (found <= boxes[row][:, 1] + 1e-15)).all(axis=1).any()


def test_a_lie_fills_a_missing_flag_and_a_flip_does_not():
    X, flag = np.array([[0.0, 1.0]]), np.array([True, False])
    region = replace(Threat(flips=1, binary=[0], missing={0: 1}).region(2), zero_one=flag)

    def scores(rows):
        return np.outer(0.5 - rows[:, 0], [0, 1])

    assert not len(attacked(scores, X, region).found.rows)
    assert attacked(scores, X, replace(region, lies=1, stepped=flag)).found.inputs.tolist() == [[1, 0]]


def test_the_best_words_are_found_among_thousands():
    random = np.random.default_rng(0)
    X = sparse.csr_array((random.random((60, 3000)) < 0.01).astype(float))
    w = random.normal(size=3000)
    region = Threat(flips=2).region(3000)
    result = attacked(lambda rows: np.outer(rows @ w, [0, 1]), X, region, movers=[False, True])
    gains = np.sort((2 * X.toarray() - 1) * w, axis=1)[:, -2:].sum(axis=1)
    assert ((result.upper <= 0) == ((X @ w > 0) & (X @ w <= gains))).all()
    assert abs(result.found.inputs - X[result.found.rows]).sum(axis=1).max() == 2


@pytest.mark.parametrize("shape", [(3, 20, 20), (20, 20, 3)])
def test_images_wider_than_the_probes(shape):
    random = np.random.default_rng(0)
    X, w = random.random((6, 1200)), np.sin(np.indices(shape).sum(axis=0).ravel() / 3)
    margins = (X - 0.5) @ w
    radius = 1.5 * np.median(abs(margins)) / abs(w).sum()
    result = attacked(
        lambda rows: np.outer((rows - 0.5) @ w, [0, 1]), X, Threat(radius).region(1200), shape=shape
    )
    assert (result.upper <= 0)[abs(margins) < 0.8 * radius * abs(w).sum()].all()


def test_rounding_takes_no_input_outside_the_radius():
    X = np.full((3, 1), 1e6, dtype=np.float32)
    result = attacked(
        lambda rows: np.outer(rows[:, 0] - 1e6, [0, 1]) + np.array([0.05, 0]), X, Threat(0.04).region(1)
    )
    assert (result.upper > 0).all()


def test_it_is_repeatable_batched_and_leaves_the_rows_alone():
    X, calls = np.random.default_rng(0).normal(size=(200, 4)), []

    def scores(rows):
        calls.append(len(rows))
        result = np.outer(np.sin(rows).sum(axis=1), [0, 1])
        rows[:] = 0
        return result

    case = Case(X.copy(), scores(X.copy()).argmax(axis=1), Threat(0.2).region(4), np.ones(2, dtype=bool))
    first, second = (black_box_attack(scores, case, Effort()) for _ in range(2))
    assert np.array_equal(case.X, X) and np.array_equal(first.found.inputs, second.found.inputs)
    assert abs(first.found.inputs - X[first.found.rows]).max() <= 0.2
    assert np.mean(calls) > 200


def test_no_search_after_the_deadline_or_where_nothing_moves():
    X = np.random.default_rng(0).normal(size=(20, 2))
    late = attacked(lambda rows: rows, X, Threat(9).region(2), effort=Effort(deadline=time.monotonic()))
    frozen = attacked(lambda rows: rows, X, Threat(9, frozen=[0, 1]).region(2))
    assert not len(late.found.rows) and not len(frozen.found.rows)


def test_scores_that_are_not_numbers_break_nothing():
    X = np.full((4, 2), 0.1)

    def scores(rows):
        return np.outer(np.where(rows[:, 0] < 0, np.nan, 1 + rows[:, 0]), [0, 1])

    assert (attacked(scores, X, Threat(2).region(2)).upper > 0).all()
