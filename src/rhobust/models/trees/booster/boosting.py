"""The rounds of boosting."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.training import Training
from rhobust.models.trees.booster.bins import Category, Number
from rhobust.models.trees.booster.boxes import bin_rows
from rhobust.models.trees.booster.growth import Pulls, Tree, grow
from rhobust.models.trees.booster.margins import Margins
from rhobust.models.trees.booster.objective import Objective
from rhobust.models.trees.booster.settings import Settings
from rhobust.models.trees.booster.splits import Candidates, Limits
from rhobust.models.trees.model import TreeEnsemble

#: No row takes part in a larger share of the rounds than this.
SUBSAMPLE = 0.7
#: Fewer rows are made to weigh this much in all, or the penalties would forbid every split.
LEAST_MASS = 100
#: Keeps a leaf without rows from dividing by 0.
LEAST_L2 = 1e-3
#: The most numbers that one tree's histograms may hold. A tree sees fewer features if they would hold more.
MAX_HISTOGRAM_CELLS = 50_000_000
COLD = 1.0


class Booster:
    """One run of boosting. ``each`` is ``map``, or that of a pool of threads; the result is the same."""

    def __init__(
        self, data: Training, objective: Objective, settings: Settings, each: Callable[..., Iterator[Any]]
    ) -> None:
        self._objective, self._settings, self._random = objective, settings, data.random
        self._width, self._classes = data.X.shape[1], len(data.movers)
        self._outputs = 1 if self._classes == 2 else self._classes
        order = _attackers_first(data)
        self._labels = data.labels[order].astype(np.uint32)
        self._weights = _as_counts(data.weights[order])
        boxes = bin_rows(data, order, settings.max_bins, each)
        self._features = boxes.features
        self._trees = [self._prior()]
        self._margins = Margins(boxes, self._trees[0], data.random, each)
        self._sizes = np.array([feature.size for feature in boxes.features], np.int64)
        self._categorical = np.array([isinstance(feature, Category) for feature in boxes.features])
        self._units = self._margins.units()
        cells = settings.max_leaf_nodes * 4 * self._outputs * int(self._sizes.max(initial=1))
        self._shown = min(
            math.ceil(settings.max_features * len(self._sizes)), 1 + MAX_HISTOGRAM_CELLS // cells
        )
        self._pool = np.empty(self._shown * cells)

    def run(self) -> TreeEnsemble:
        """Grow all the trees."""
        rounds = self._settings.max_iter if self._features else 0
        for done in range(1, rounds + 1):
            self._trees.append(self._next_tree(done / rounds))
            self._margins.add(self._trees[-1])
        return _ensemble(self._trees, self._features, self._width, self._objective.unit)

    def _prior(self) -> Tree:
        """A lone leaf with the logarithms of the classes' weights."""
        totals = np.bincount(self._labels, self._weights, self._classes)
        values = np.log(np.maximum(totals, 1e-9 * totals.max()))
        nothing = np.zeros(1, np.int64)
        return Tree(nothing, nothing, nothing, nothing - 1, (values - values[0])[None])

    def _next_tree(self, progress: float) -> Tree:
        settings = self._settings
        features = self._random.permutation(len(self._features))[: self._shown]
        offsets = np.append(0, np.cumsum(self._sizes[features]))
        candidates = Candidates(offsets, self._categorical[features], self._units[features])
        pulls = self._pulls(features, progress)
        min_mass = settings.min_samples_leaf * pulls.mass.sum() / len(self._labels)
        l2 = max(settings.l2_regularization, LEAST_L2)
        limits = Limits(settings.max_leaf_nodes, settings.max_depth, l2, min_mass, settings.min_split_gain)
        tree = grow(pulls, candidates, limits, self._outputs, self._pool)
        values = np.zeros((len(tree.child), self._classes))
        values[:, -self._outputs :] = settings.learning_rate * tree.values
        return tree._replace(feature=features[tree.feature], values=values)

    def _pulls(self, features: Array, progress: float) -> Pulls:
        """The gradient of the loss at a sample of the attacked rows."""
        attack = self._margins.attack()
        margins, odds = _soft_minimum(attack.margins, COLD ** self._objective.handover(progress))
        slopes = self._objective.slopes(margins, progress)
        slopes *= self._weights
        rows, mass = _sample(abs(slopes), self._settings.pulls, self._random)
        rivals = np.zeros(len(rows), int) if odds is None else _draw(odds[:, rows], self._random)
        cells = self._margins.cells(attack, rows, rivals, features)
        labels, down = self._labels[rows], slopes[rows] < 0
        if odds is None:
            return Pulls(cells, (labels == down).astype(np.uint32), mass)
        rivals += rivals >= labels
        channel = np.concatenate([2 * labels + down, 2 * rivals + ~down]).astype(np.uint32)
        return Pulls(np.concatenate([cells, cells]), channel, np.tile(mass, 2))


def _attackers_first(data: Training) -> Array:
    """The rows that weigh anything, by class, with the classes that may change before the others."""
    rank = np.arange(len(data.movers)) + len(data.movers) * ~data.movers
    order = np.argsort(rank.astype(np.uint16)[data.labels], kind="stable")
    return order[data.weights[order] > 0]


def _as_counts(weights: Array) -> Array:
    """The weights scaled to add up to the effective number of rows (Kish's), so that their unit is no matter."""
    shares = weights / weights.sum()
    return (shares * max(1 / np.square(shares).sum(), LEAST_MASS)).astype(np.float32)


def _soft_minimum(margins: Array, temperature: float) -> tuple[Array, Array | None]:
    """−log Σ exp(−margin) over the rivals, and each rival's share in it up to a factor. None for one rival."""
    if len(margins) == 1:
        return margins[0], None
    least = margins.min(axis=0)
    odds = np.exp((least - margins) / temperature)
    return least - temperature * np.log(odds.sum(axis=0)), odds


def _sample(masses: Array, most: int, random: np.random.Generator) -> tuple[Array, Array]:
    """At most about ``most`` rows, the heavier the likelier, with their masses made up for those left out."""
    heavy = max(float(masses.sum()) * SUBSAMPLE / most, np.finfo(np.float32).tiny)
    draws = random.random(len(masses), np.float32)
    rows = np.flatnonzero((draws < SUBSAMPLE) & (draws * np.float32(heavy / SUBSAMPLE) < masses))
    return rows, np.maximum(masses[rows], heavy).astype(float)


def _draw(odds: Array, random: np.random.Generator) -> Array:
    """One line for each column, in proportion to its odds."""
    totals = np.cumsum(odds, axis=0)
    return (totals[:-1] < totals[-1] * random.random(totals.shape[1])).sum(axis=0)


def _ensemble(trees: list[Tree], features: list[Number | Category], width: int, unit: float) -> TreeEnsemble:
    """The trees in terms of the matrix's columns. Those that are a lone leaf go into the intercept."""
    intercept = unit * sum(tree.values[0] for tree in trees if len(tree.child) == 1)
    grown = [tree for tree in trees if len(tree.child) > 1]
    sizes = np.array([len(tree.child) for tree in grown], int)
    roots, nodes = np.cumsum(sizes) - sizes, sizes.sum()
    column, threshold, missing_left = np.full(nodes, -1), np.zeros(nodes), np.zeros(nodes, bool)
    children, values = np.zeros((2, nodes), int), np.zeros((nodes, len(intercept)))
    for root, tree in zip(roots.tolist(), grown, strict=True):
        values[root : root + len(tree.child)] = unit * tree.values
        for node in np.flatnonzero(tree.child >= 0).tolist():
            feature, at, left = features[tree.feature[node]], root + node, root + tree.child[node]
            column[at], threshold[at] = feature.test(tree.first[node] + tree.span[node])
            is_category = isinstance(feature, Category)
            children[:, at] = (left + 1, left) if is_category else (left, left + 1)
            missing_left[at] = is_category or tree.first[node] == 0
    first = int(len(intercept) == 2)  # of two classes, only the second has a score
    outputs = np.full(len(grown), first)
    left, right = children
    return TreeEnsemble(
        width,
        roots,
        column,
        threshold,
        left,
        right,
        values[:, first:].copy(),
        outputs,
        intercept,
        missing_left,
    )
