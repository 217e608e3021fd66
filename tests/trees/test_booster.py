"""The parts of the booster, against brute force and a convex solver."""

import itertools

import cvxpy as cp
import numpy as np
import pytest

from rhobust import Threat, losses
from rhobust.models.base import Case, Effort, least_margins
from rhobust.models.training import Training
from rhobust.models.trees.booster.bins import Number, choose_edges
from rhobust.models.trees.booster.boosting import Booster
from rhobust.models.trees.booster.boxes import bin_rows
from rhobust.models.trees.booster.ensemble import as_ensemble
from rhobust.models.trees.booster.growth import Pulls, grow
from rhobust.models.trees.booster.margins import Margins
from rhobust.models.trees.booster.objective import Objective
from rhobust.models.trees.booster.settings import Settings
from rhobust.models.trees.booster.splits import Candidates, Limits

BINS = 9


def random_pulls(seed, count, features=3):
    """Boxes on bins, of which 0 is a missing cell."""
    random = np.random.default_rng(seed)
    low = random.integers(0, BINS, (count, features))
    high = np.where(low == 0, 0, np.minimum(low + random.integers(0, 3, low.shape), BINS - 1))
    channel = np.sin(low[:, 0]) + 0.2 * (high[:, 1] - 4) + random.normal(0, 0.5, count) > 0
    cells = np.stack([low, high], axis=-1).astype(np.uint8)
    return Pulls(cells, channel.astype(np.uint32), random.uniform(0.1, 0.5, count))


def grown(pulls, leaves):
    features = pulls.cells.shape[1]
    candidates = Candidates(BINS * np.arange(features + 1), np.zeros(features, bool), np.full(features, -1))
    return grow(pulls, candidates, Limits(leaves, leaves, 1.0, 0.0, 0.0), 1, np.empty(10_000))


def reach(pulls, feature, first, last):
    """Whether each box has a bin on the left of a split, and on its right."""
    sides = [{first <= k <= last for k in range(low, high + 1)} for low, high in pulls.cells[:, feature]]
    return np.array([[True in side, False in side] for side in sides])


def leaves_reached(tree, pulls):
    reached = np.ones((len(pulls.mass), len(tree.child)), bool)
    for node in np.flatnonzero(tree.child >= 0):
        sides = reach(pulls, tree.feature[node], tree.first[node], tree.first[node] + tree.span[node])
        reached[:, tree.child[node] : tree.child[node] + 2] = sides & reached[:, [node]]
    return reached[:, tree.child < 0]


def squared_loss(pulls, reached, values):
    targets = 1.0 - 2 * pulls.channel
    return pulls.mass @ (reached * (targets[:, None] - values) ** 2).max(axis=1) + values @ values


@pytest.mark.parametrize("seed", range(6))
def test_a_stump_is_the_best_of_all_stumps(seed):
    pulls = random_pulls(seed, 150)
    grid = np.array(list(itertools.product(np.linspace(-1, 1, 41), repeat=2)))
    costs = ((1.0 - 2 * pulls.channel)[:, None, None] - grid) ** 2
    best = min(
        np.min(pulls.mass @ (costs * reach(pulls, *split)[:, None]).max(axis=2) + (grid**2).sum(axis=1))
        for split in itertools.product(range(3), (0, 1), range(BINS - 1))
    )
    tree = grown(pulls, 2)
    assert squared_loss(pulls, leaves_reached(tree, pulls), tree.values[1:, 0]) <= best + 1e-9


@pytest.mark.parametrize("seed", range(3))
def test_leaf_values_are_those_of_a_convex_solver(seed):
    pulls = random_pulls(seed, 1000)
    tree = grown(pulls, 12)
    reached, values = leaves_reached(tree, pulls), cp.Variable(12)
    rows, leaves = np.nonzero(reached)
    worst = cp.Variable(len(reached))
    rules = [worst[rows] >= 1 - cp.multiply(1.0 - 2 * pulls.channel[rows], values[leaves])]
    cp.Problem(cp.Minimize(pulls.mass @ worst**2 + cp.sum_squares(values)), rules).solve(solver=cp.CLARABEL)
    assert (reached.sum(axis=1) > 1).mean() > 0.2
    np.testing.assert_allclose(tree.values[tree.child < 0, 0], values.value, atol=0.04)


def test_bins_agree_with_their_thresholds():
    values = np.append(np.random.default_rng(0).normal(size=3000), np.zeros(5000))
    edges = choose_edges([values, values], np.arange(len(values)), 255, 1e-16)
    assert 200 < len(edges) < 255
    probes = np.concatenate([values, edges, np.nextafter(edges, np.inf)])
    np.testing.assert_array_equal(Number(0, edges).bins(probes), 1 + (probes[:, None] > edges).sum(axis=1))
    bins = Number(0, edges).bins(values)
    assert not values[bins == bins[-1]].any()  # a common value has a bin of its own


def test_no_edge_lies_between_ends_that_differ_by_rounding():
    values = np.arange(-10, 11) / 10
    assert len(
        choose_edges([values - 0.05, values + 0.05], np.arange(len(values)), 255, np.finfo(float).eps)
    ) == len(values)


def test_large_numbers_that_are_close_keep_their_edges():
    values = 3e6 + np.arange(20.0)
    assert (
        len(choose_edges([values - 0.1, values + 0.1], np.arange(len(values)), 255, np.finfo(np.float32).eps))
        == 39
    )


def mixed_rows(classes, seed):
    """Three numbers, three 0/1 columns, two groups of one-hot columns and the first number's marker."""
    random = np.random.default_rng(seed)
    y = np.arange(300) * classes // 300
    numbers = (y[:, None] * [1, -1, 0.5] + random.normal(size=(300, 3))).round(2).clip(-3, 3)
    flags = random.random((300, 3)) < np.where(y % 2, 0.8, 0.2)[:, None]
    groups = [np.eye(3)[np.where(random.random(300) < 0.6, y, random.integers(0, 3, 300))] for _ in "ab"]
    marker = random.random(300) < 0.1 + 0.1 * y
    numbers[marker, 0] = 0
    numbers[random.random(300) < 0.1, 2] = np.nan
    return np.column_stack([numbers, flags, *groups, marker]), y


def tracked_margins(X, y, threat):
    """The margins that training believes in, the model, and the case, with rows in the order of the margins."""
    movers, random = threat.movers(np.unique(y)), np.random.default_rng(0)
    order = np.argsort(~movers[y], kind="stable")
    case = Case(X[order], y[order], threat.region(X.shape[1]), movers)
    boxes = bin_rows(Training(case.X, case.labels, np.ones(len(y)), case.region, movers, random), 255, map)
    settings = Settings(max_iter=12, max_leaf_nodes=6, max_features=0.5, sample=1000, min_split_gain=0.1)
    features = np.arange(len(boxes.features))
    _, trees = Booster(boxes, features, Objective(losses.Logistic()), settings, random, map).run()
    margins = Margins(boxes, trees[0], random, map)
    for tree in trees[1:]:
        margins.add(tree)
    model = as_ensemble(trees, boxes.features, X.shape[1], 1.0)
    return margins.attack(blur=0).margins.min(axis=0), model, case


LAYOUT = {"categories": [[6, 7, 8], [9, 10, 11]], "missing": {0: 12}}
NUMBERS_ONLY = [1, 1, 1] + [0] * 10


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "threat",
    [
        Threat(0.3, scale=NUMBERS_ONLY, **LAYOUT),
        Threat(0.4, scale=NUMBERS_ONLY, bounds=(-3, 3), increase_only=[0], attackers=[1], **LAYOUT),
        Threat(flips=2, binary=[3, 4, 5], **LAYOUT),
        Threat(0.2, scale=NUMBERS_ONLY, lies=1, frozen=[3, 4, 5], **LAYOUT),
        Threat(lies=2, frozen=[0, 1, 2], **LAYOUT),
    ],
    ids=["box", "one-way", "two flips", "box and lie", "two lies"],
)
def test_training_margins_are_lower_bounds(threat, classes):
    X, y = mixed_rows(classes, 0)
    margins, model, case = tracked_margins(X, y, threat.resolve(X))
    exact = model.bound(case, Effort(progress=False))
    assert np.all(margins <= exact.upper + 1e-5)
    assert np.mean(margins > 0) > 0.9 * np.mean(exact.lower > 0) > 0.1


@pytest.mark.parametrize("classes", [2, 3])
def test_margins_under_one_lie_are_those_of_telling_every_lie(classes):
    X, y = mixed_rows(classes, 1)
    threat = Threat(lies=1, frozen=range(6), attackers=[1], **LAYOUT)
    margins, model, case = tracked_margins(X, y, threat.resolve(X))
    worst = clean = least_margins(model.scores(case.X), case.labels)
    for group in LAYOUT["categories"]:
        for column in group:
            lied = case.X.copy()
            lied[np.ix_(case.labels == 1, group)] = np.equal(group, column)
            worst = np.minimum(worst, least_margins(model.scores(lied), case.labels))
    assert np.mean(worst < clean) > 0.2
    np.testing.assert_allclose(margins, worst, atol=1e-5)
