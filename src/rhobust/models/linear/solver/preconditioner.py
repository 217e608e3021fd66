"""A cheap guess at the Hessian, for problems that are too wide for a full matrix.

Rare words, rare classes and the rounded kinks between classes differ in curvature by many orders of magnitude.
For losses like the logistic, a row's curvature is about the size of its slope. The guess is the diagonal that
this gives, with each score's features centred, and with the classes of each feature tied by their kinks.
"""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.linear.solver.block import Block
from rhobust.models.linear.solver.margins import Attack
from rhobust.models.linear.solver.sample import Sample

#: No curvature is taken to be less than this share of the mean, or rows that are safe would allow any step.
_DAMPING = 1e-3
#: The same against an attacker who goes for the largest weights, and so punishes long steps of rare features.
_GREEDY_DAMPING = 1.0
#: Classes are tied if that takes at most so many cells: a matrix of classes by classes for each feature.
_MOST_TIED_CELLS = 1 << 22


class Moments(NamedTuple):
    """Sums over rows, weighted by the size of their slopes.

    Attributes:
        first, second: (starts, scores, features + 1): of each feature and of its square, and last of 1.
        pairs: (starts, classes, scores): of 1, for the rows of each class against each rival.
    """

    first: Array
    second: Array
    pairs: Array

    @classmethod
    def of(cls, block: Block, slopes: Array) -> "Moments":
        sizes = abs(block.score_slopes(slopes))
        pairs = np.zeros((len(slopes), max(slopes.shape[1], 2), slopes.shape[1]))
        pairs[:, block.classes] = abs(block.class_sums(slopes)[..., 0])
        return cls(block.sums(sizes), block.sums(sizes, squared=True), pairs)

    @classmethod
    def total(cls, parts: Iterable["Moments"]) -> "Moments":
        return reduce(lambda a, b: cls(*map(np.add, a, b)), parts)


class Jacobi:
    """Multiplies flat gradients by the inverse of the guess."""

    def __init__(self, sample: Sample, theta: Array, moments: Moments, ridge: float, attack: Attack) -> None:
        problem = sample.problem
        self._shape, self._free = theta.shape, problem.free
        damping = _GREEDY_DAMPING if sample.region.discrete or sample.region.p < 2 else _DAMPING
        floor = damping * moments.second.mean(axis=(1, 2), keepdims=True) + np.finfo(np.float32).tiny
        self._mass = moments.first[..., -1:] + floor
        self._means = moments.first[..., :-1] / self._mass * problem.intercept
        variances = np.maximum(moments.second[..., :-1] - self._mass * self._means**2, 0)
        self._diagonal = variances + ridge + floor
        self._tied = None
        if problem.classes > 2 and attack.smoothing and theta.size * problem.classes <= _MOST_TIED_CELLS:
            self._tied = np.linalg.inv(self._with_kinks(sample, theta, moments.pairs, attack))

    def _with_kinks(self, sample: Sample, theta: Array, pairs: Array, attack: Attack) -> Array:
        """(starts, features, classes, classes): the diagonal plus the Laplacian of the rounded kinks."""
        problem, region = sample.problem, sample.region
        budgets = region.radius * region.scale * problem.standardiser.inverse_scale * (region.p == np.inf)
        pairs = pairs * problem.movers[:, None] * attack.strength[:, None, None]
        weights = theta[..., :-1].swapaxes(1, 2)
        squares = (weights[..., None] - weights[..., None, :]) ** 2 + attack.smoothing**2
        bends = attack.smoothing**2 / (squares * np.sqrt(squares))
        matrix = -bends * budgets[:, None, None] * (pairs + pairs.swapaxes(1, 2))[:, None]
        each = np.arange(problem.classes)
        matrix[..., each, each] += self._diagonal.swapaxes(1, 2) - matrix.sum(axis=3)
        return matrix

    def __call__(self, flat: Array) -> Array:
        gradient = flat.reshape(self._shape)
        centred = gradient[..., :-1] - self._means * gradient[..., -1:]
        if self._tied is None:
            weights = centred / self._diagonal
        else:
            weights = (self._tied @ centred.swapaxes(1, 2)[..., None])[..., 0].swapaxes(1, 2)
        intercept = gradient[..., -1:] / self._mass - np.vecdot(self._means, weights)[..., None]
        return (np.concatenate([weights, intercept], axis=2) * self._free).reshape(flat.shape)
