"""The rounds of boosting."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.training import Training
from rhobust.models.trees.booster.bins import Category
from rhobust.models.trees.booster.boxes import Boxes, Mapper, bin_rows
from rhobust.models.trees.booster.ensemble import as_ensemble
from rhobust.models.trees.booster.growth import Pulls, Tree, grow
from rhobust.models.trees.booster.margins import Margins
from rhobust.models.trees.booster.objective import Objective
from rhobust.models.trees.booster.settings import Settings, default_bins, default_settings, spread_settings
from rhobust.models.trees.booster.splits import Candidates, Limits
from rhobust.models.trees.model import TreeEnsemble

#: No row takes part in a larger share of the rounds than this.
SUBSAMPLE = 0.7
#: Keeps a leaf without rows from dividing by 0.
LEAST_L2 = 1e-3
#: The most numbers that one tree's histograms may hold. A tree sees fewer features if they would hold more.
MAX_HISTOGRAM_CELLS = 100_000_000
#: The share of the heaviest class's weight that a class without rows starts with.
ABSENT_CLASS = 1e-9


def boost(
    data: Training, objective: Objective, given: Mapping[str, Any], each: Mapper
) -> tuple[TreeEnsemble, int]:
    """The ensemble for ``data``, and the number of its rounds. ``given`` holds the settings that the user chose.

    Under flips or lies the best model may well leave the columns that can be forged alone, and gradient steps
    do not find such a corner. So it is fitted as well, and the model with the lower loss is kept.
    """
    given, classes = dict(given), len(data.movers)
    boxes = bin_rows(data, given.pop("max_bins", default_bins(classes)), each)
    everything, forgeable, changeable = np.arange(len(boxes.features)), boxes.forgeable(), boxes.changeable()
    plans = []
    if not len(changeable) or len(forgeable) < len(everything):
        trusted = np.setdiff1d(everything, forgeable)
        plans.append((trusted, default_settings(len(boxes.labels), classes, len(trusted))))
    if len(changeable):
        usual = default_settings(len(boxes.labels), classes, len(everything))
        plans.append((everything, spread_settings(usual, len(changeable), boxes.movers * (classes - 1))))
    runs = [
        Booster(boxes, features, objective, replace(settings, **given), data.random, each).run()
        for features, settings in plans
    ]
    _, trees = min(runs, key=lambda run: run[0])
    return as_ensemble(trees, boxes.features, data.X.shape[1], objective.unit), len(trees) - 1


class Booster:
    """One run of boosting, on some of the features."""

    def __init__(
        self,
        boxes: Boxes,
        features: Array,
        objective: Objective,
        settings: Settings,
        random: np.random.Generator,
        each: Mapper,
    ) -> None:
        self._boxes, self._features, self._objective = boxes, features, objective
        self._settings, self._random = settings, random
        self._outputs = 1 if boxes.classes == 2 else boxes.classes
        self._margins = Margins(boxes, self._prior(), random, each)
        self._sizes = np.array([feature.size for feature in boxes.features], np.int64)
        self._categorical = np.array([isinstance(feature, Category) for feature in boxes.features])
        self._units = boxes.units()
        cells = settings.max_leaf_nodes * 4 * self._outputs * int(self._sizes.max(initial=1))
        self._shown = min(math.ceil(settings.max_features * len(features)), 1 + MAX_HISTOGRAM_CELLS // cells)
        self._pool = np.empty(self._shown * cells)

    def run(self) -> tuple[float, list[Tree]]:
        """The loss that is left, and the trees, of which the first is the prior."""
        trees, rounds = [self._prior()], self._settings.max_iter if self._shown else 0
        for done in range(1, rounds + 1):
            trees.append(self._next_tree(done / rounds))
            self._margins.add(trees[-1])
        margins = self._margins.attack(blur=0.0).margins.min(axis=0)
        return self._objective.risk(margins, self._boxes.weights), trees

    def _prior(self) -> Tree:
        """A lone leaf with the logarithms of the classes' weights."""
        totals = np.bincount(self._boxes.labels, self._boxes.weights, self._boxes.classes)
        values = np.log(np.maximum(totals, ABSENT_CLASS * totals.max()))
        nothing = np.zeros(1, np.int64)
        return Tree(nothing, nothing, nothing, nothing - 1, (values - values[0])[None])

    def _next_tree(self, progress: float) -> Tree:
        settings = self._settings
        features = self._random.permutation(self._features)[: self._shown]
        offsets = np.append(0, np.cumsum(self._sizes[features]))
        candidates = Candidates(offsets, self._categorical[features], self._units[features])
        pulls = self._pulls(features, progress)
        limits = Limits(
            max_leaves=settings.max_leaf_nodes,
            max_depth=min(settings.max_depth, settings.max_leaf_nodes),
            l2=max(settings.l2_regularization, LEAST_L2),
            min_mass=settings.min_samples_leaf * float(pulls.mass.sum()) / len(self._boxes.labels),
            min_gain=settings.min_split_gain,
        )
        tree = grow(pulls, candidates, limits, self._outputs, self._pool)
        values = np.zeros((len(tree.child), self._boxes.classes))
        values[:, -self._outputs :] = settings.learning_rate * tree.values
        return tree._replace(feature=features[tree.feature], values=values)

    def _pulls(self, features: Array, progress: float) -> Pulls:
        """The gradient of the loss at a sample of the attacked rows.

        With several classes, a row pulls its own score up and that of one rival, drawn by its odds, down.
        """
        attack = self._margins.attack()
        margins, odds = _soft_minimum(attack.margins)
        slopes = self._objective.slopes(margins, progress)
        slopes *= self._boxes.weights
        rows, mass = _sample(abs(slopes), self._settings.sample, self._random)
        rivals = np.zeros(len(rows), int) if odds is None else _draw(odds[:, rows], self._random)
        cells = self._margins.cells(attack, rows, rivals, features)
        labels, overshot = self._boxes.labels[rows], slopes[rows] < 0
        if odds is None:
            return Pulls(cells, (labels == overshot).astype(np.uint32), mass)
        rivals += rivals >= labels
        channel = np.concatenate([2 * labels + overshot, 2 * rivals + ~overshot]).astype(np.uint32)
        return Pulls(np.concatenate([cells, cells]), channel, np.tile(mass, 2))


def _soft_minimum(margins: Array) -> tuple[Array, Array | None]:
    """−log Σ exp(−margin) over the rivals, and each rival's odds in it, which are None for one rival.

    It is at most the least margin, and its logistic loss is the cross-entropy.
    """
    if len(margins) == 1:
        return margins[0], None
    least = margins.min(axis=0)
    odds = np.exp(least - margins)
    return least - np.log(odds.sum(axis=0)), odds


def _sample(masses: Array, most: int, random: np.random.Generator) -> tuple[Array, Array]:
    """At most about ``most`` rows, the heavier the likelier, with their masses made up for those left out."""
    heavy = float(masses.sum()) * SUBSAMPLE / most
    draws = random.random(len(masses), np.float32)
    rows = np.flatnonzero((draws < SUBSAMPLE) & (draws * (heavy / SUBSAMPLE) < masses))
    return rows, np.maximum(masses[rows], heavy).astype(float)


def _draw(odds: Array, random: np.random.Generator) -> Array:
    """One line for each column, in proportion to its odds."""
    totals = np.cumsum(odds, axis=0)
    return (totals[:-1] < totals[-1] * random.random(totals.shape[1])).sum(axis=0)
