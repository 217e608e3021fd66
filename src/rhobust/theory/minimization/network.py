"""The paper's networks in NumPy: training within Λ, W and B, and proved bounds on their scores."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from rhobust._utils.arrays import Array, chunks
from rhobust.losses import Logistic, Loss
from rhobust.theory.distributions import Discrete
from rhobust.theory.hypotheses import BoundedNetworks, Networks
from rhobust.threat.ball import best_move, dual_exponent, norm

#: Steps of projected Adam for one start, how many of them warm up on the logistic loss, and how many starts.
STEPS, WARM_STEPS, STARTS = 500, 150, 3
#: Adam's first step, as a share of each bound. It then falls to 0 along a cosine.
LEARNING_RATE = 0.04
#: Each step sees at most this many rows.
BATCH = 512
#: Frank-Wolfe steps of the attack, in training and for the reported lower bound.
TRAINING_ATTACK, FINAL_ATTACK = 3, 20
#: In low dimension each ball is covered by about this many boxes, whose bounds are much closer than the ball's.
BOXES = 100
#: Bounds on a score move outwards by this much, and by this share, which covers the rounding of their sums.
ROUNDING = 1e-11
#: How many constant functions are tried besides.
CONSTANTS = 41
#: Λ, W, B and the widths that stand for networks without bounds, in units of the data's extent.
ROOMY = (40.0, 4.0, 40.0, (64,))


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

    def pushed(self, X: Array, way: Array, radius: float, steps: int, random: np.random.Generator) -> Array:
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


def _projected(rows: Array, limit: float, q: float) -> Array:
    """Each row brought into the ℓq ball: to the nearest point for ℓ1, ℓ2 and ℓ∞, and otherwise along its ray."""
    if q == math.inf:
        return rows.clip(-limit, limit)
    if q == 1:
        sums = -np.sort(-abs(rows), axis=-1).cumsum(axis=-1)
        cut = ((sums - limit) / np.arange(1, rows.shape[-1] + 1)).max(axis=-1, keepdims=True).clip(0)
        rows = np.sign(rows) * np.maximum(abs(rows) - cut, 0)
    return rows * (limit / np.maximum(norm(rows, q), limit))[..., None]


class Trainer:
    """Projected Adam on the loss at the worst inputs that an attack finds."""

    def __init__(
        self, loss: Loss, hypotheses: Networks, points: Discrete, radius: float, supremum: bool
    ) -> None:
        self.loss, self.points, self.reach, self.p = loss, points, radius * supremum, hypotheses.p
        self.random = np.random.default_rng(0)
        if isinstance(hypotheses, BoundedNetworks):
            output, weight, bias, hidden = (
                hypotheses.max_output,
                hypotheses.max_weight,
                hypotheses.max_bias,
                tuple(hypotheses.hidden),
            )
            self.largest = math.inf
        else:
            output, weight, bias, hidden = ROOMY
            weight, self.largest = weight / float(norm(points.X, self.p).max() + radius), hypotheses.bias
        widths = (points.X.shape[1], *hidden)
        #: The shape, the bound and the norm of each weight, each bias and the output.
        self.parts = [
            *(
                ((after, before), weight, 1 if depth else dual_exponent(self.p))
                for depth, (before, after) in enumerate(zip(widths, hidden, strict=False))
            ),
            *(((width,), bias, 1) for width in hidden),
            ((hidden[-1],), output, 1),
        ]

    def network(self, parameters: list[Array]) -> Network:
        depth = len(parameters) // 2
        return Network(
            tuple(parameters[:depth]), tuple(parameters[depth:-1]), parameters[-1], self.p, self.largest
        )

    def networks(self) -> list[Network]:
        """The result of each start, and constants from the least to the greatest."""
        trained = [self.network(self._descend(warm=start > 0)) for start in range(STARTS)]
        return [*trained, *(self._constant(share) for share in np.linspace(-1, 1, CONSTANTS))]

    def _constant(self, share: float) -> Network:
        """A chain of single units, with every weight but the first and every bias at its bound."""
        parameters = [np.zeros(shape) for shape, _, _ in self.parts]
        for parameter, (_, limit, _) in zip(parameters[1:], self.parts[1:], strict=True):
            parameter.flat[0] = limit
        height = self.network(parameters).activations(self.points.X[:1])[-1][0] @ parameters[-1]
        parameters[-1] *= share * min(1, self.largest / height)
        return self.network(parameters)

    def _descend(self, warm: bool) -> list[Array]:
        sizes = [limit / shape[-1] ** (1 / q) for shape, limit, q in self.parts]  # of one entry of a full row
        parameters = [
            size * self.random.normal(size=shape) / 2
            for size, (shape, _, _) in zip(sizes, self.parts, strict=True)
        ]
        means, squares = [0 * own for own in parameters], [0.0] * len(parameters)
        for step in range(STEPS):
            loss = Logistic() if warm and step < WARM_STEPS else self.loss
            rate = LEARNING_RATE * (1 + math.cos(math.pi * step / STEPS))
            for at, gradient in enumerate(self._gradients(self.network(parameters), loss)):
                # One second moment for a whole part, since a projection is only right for an unskewed step.
                means[at] += 0.1 * (gradient - means[at])
                squares[at] += max(0.01, 1 / (step + 1)) * (np.mean(gradient**2) - squares[at])
                moved = parameters[at] - rate * sizes[at] * means[at] / (math.sqrt(squares[at]) + 1e-300)
                parameters[at] = _projected(moved, *self.parts[at][1:])
        return parameters

    def _gradients(self, network: Network, loss: Loss) -> list[Array]:
        X, y, weights = self.points.X, self.points.y, self.points.weights
        if len(y) > BATCH:
            (X, y), weights = self.points.sample(BATCH, self.random), np.full(BATCH, 1 / BATCH)
        if self.reach:
            ways = (-y,) if loss.outline.non_increasing else (-y, y)
            ends = np.array(
                [network.pushed(X, way, self.reach, TRAINING_ATTACK, self.random) for way in ways]
            )
            X = ends[np.argmax([loss(y * network.scores(end)) for end in ends], axis=0), np.arange(len(y))]
        layers = network.activations(X)
        by_score = weights * y * loss.derivative(y * network.scores(X))
        by_score *= (abs(network.scores(X)) < network.largest) | (by_score * network.scores(X) > 0)
        by_layer = network.backward(layers, by_score)[1:]
        by_weight = [gradient.T @ layer for gradient, layer in zip(by_layer, layers, strict=False)]
        return [*by_weight, *(gradient.sum(axis=0) for gradient in by_layer), by_score @ layers[-1]]
