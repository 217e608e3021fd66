"""The paper's networks in NumPy: their scores, an attack on them, and proved bounds."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from rhobust._utils.arrays import Array, chunks
from rhobust.threat.ball import best_move, dual_exponent, norm

#: In low dimension each ball is covered by about this many boxes, whose bounds are much closer than the ball's.
BOXES = 100
#: Bounds on a score move outwards by this much, and by this share, which covers the rounding of their sums.
ROUNDING = 1e-11


@dataclass(frozen=True, eq=False)
class Network:
    """output · relu(weights[n] @ (⋯ relu(weights[0] @ x + biases[0]) ⋯) + biases[n]), cut off at ±largest."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    output: Array
    p: float
    largest: float = math.inf

    def activations(self, X: Array) -> list[Array]:
        layers = [X]
        for weight, bias in zip(self.weights, self.biases, strict=True):
            layers.append(np.maximum(layers[-1] @ weight.T + bias, 0))
        return layers

    def scores(self, X: Array) -> Array:
        return (self.activations(X)[-1] @ self.output).clip(-self.largest, self.largest)

    def backward(self, layers: list[Array], by_score: Array) -> list[Array]:
        """The gradient at the input, and at each layer before its ReLU."""
        gradients = [by_score[:, None] * self.output * (layers[-1] > 0)]
        for depth in reversed(range(len(self.weights))):
            gradients.insert(0, gradients[0] @ self.weights[depth] * (layers[depth] > 0 if depth else 1))
        return gradients

    def attack(self, X: Array, way: Array, radius: float, steps: int, random: np.random.Generator) -> Array:
        """For each row, a point within the radius whose score is as far as was found in the direction ``way``."""
        best, record = X, way * self.scores(X)
        point = X + best_move(random.normal(size=X.shape), radius, self.p) / 2
        for step in range(steps):
            corner = X + best_move(self.backward(self.activations(point), way)[0], radius, self.p)
            point = point + (corner - point) * 2 / (step + 2)
            gain = way * self.scores(point)
            best, record = np.where((gain > record)[:, None], point, best), np.maximum(gain, record)
        return best

    def bounds(self, X: Array, radius: float) -> tuple[Array, Array]:
        """Bounds on each row's least and greatest score within the radius, by linear relaxation (CROWN)."""
        cuts = int(BOXES ** (1 / X.shape[1])) if radius else 1
        offsets = (
            radius * ((2 * np.indices((cuts,) * X.shape[1]).reshape(X.shape[1], -1).T + 1) / cuts - 1)
            if cuts > 1
            else np.zeros((1, X.shape[1]))
        )
        offsets = offsets[norm(np.maximum(abs(offsets) - radius / cuts, 0), self.p) <= radius]
        widest = max(X.shape[1], *map(len, self.biases))
        found = []
        for rows in chunks(len(X), len(offsets) * widest**2):
            centres = np.repeat(X[rows], len(offsets), axis=0)
            region = _Region(
                centres, radius, self.p, centres + np.tile(offsets, (len(X[rows]), 1)), radius / cuts
            )
            found.append(self._ceilings(region).reshape(-1, len(offsets), 2).max(axis=1))
        ceilings = np.concatenate(found)
        highest, negated_lowest = (ceilings + ROUNDING * (1 + abs(ceilings))).T
        return (-negated_lowest).clip(-self.largest, self.largest), highest.clip(-self.largest, self.largest)

    def _ceilings(self, region: "_Region") -> Array:
        """Upper bounds on the score and on its negative."""
        relaxed: list[tuple[Array, Array, Array]] = []
        for weight, bias in zip((*self.weights, self.output[None]), (*self.biases, np.zeros(1)), strict=True):
            factors, constant = np.vstack([weight, -weight])[None], np.append(bias, -bias)
            for depth, (chord, lift, floor) in reversed(list(enumerate(relaxed))):
                constant = constant + (np.maximum(factors, 0) * lift[:, None]).sum(axis=2)
                factors = factors * np.where(factors > 0, chord[:, None], floor[:, None])
                constant, factors = constant + factors @ self.biases[depth], factors @ self.weights[depth]
            ceilings = region.greatest(factors) + constant
            high, low = ceilings[:, : len(bias)], -ceilings[:, len(bias) :]
            chord = np.maximum(high, 0) / np.maximum(np.maximum(high, 0) - np.minimum(low, 0), 1e-300)
            relaxed.append((chord, -chord * np.minimum(low, 0), (high > -low).astype(float)))
        return ceilings

    def compare(self, X: Array, move: Array, level: Fraction | float) -> Array:
        """The sign of the bound on each row's score − level, once x has moved down (move < 0) or up."""
        lo, hi = self.bounds(X, float(abs(move).max()))
        return np.where(lo >= level, 1, np.where(hi <= level, -1, np.nan))


@dataclass(frozen=True)
class _Region:
    """For each row, the part of a ball that lies in a box."""

    centres: Array
    radius: float
    p: float
    box_centres: Array
    half_side: float

    def greatest(self, factors: Array) -> Array:
        on_ball = np.vecdot(factors, self.centres[:, None]) + self.radius * norm(
            factors, dual_exponent(self.p)
        )
        return np.minimum(
            on_ball, np.vecdot(factors, self.box_centres[:, None]) + self.half_side * norm(factors, 1)
        )
