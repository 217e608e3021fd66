"""Training the paper's networks within Λ, W and B."""

import math
from fractions import Fraction

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses import Logistic, Loss
from rhobust.theory.calibration.inner_risks import inner_risk
from rhobust.theory.distributions import Discrete
from rhobust.theory.hypotheses import BoundedNetworks, Networks
from rhobust.theory.minimization.network import Network
from rhobust.threat.ball import dual_exponent, norm

#: Steps of projected Adam for one start, how many of them warm up on the logistic loss, and how many starts.
STEPS, WARM_STEPS, STARTS = 500, 150, 3
#: Adam's first step, as a share of each bound. It then falls to 0 along a cosine.
LEARNING_RATE = 0.04
#: The weight of the newest gradient in Adam's first and second moments: 1 − β₁ and 1 − β₂.
MEAN_RATE, SQUARE_RATE = 0.1, 0.01
#: Each step sees at most this many rows.
BATCH = 512
#: Frank-Wolfe steps of the attack, in training and for the reported lower bound.
TRAINING_ATTACK, FINAL_ATTACK = 3, 20
#: How many constant functions are tried besides.
CONSTANTS = 41
#: Λ, W, B and the widths that stand for networks without bounds, in units of the data's extent.
UNBOUNDED = (40.0, 4.0, 40.0, (64,))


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
        self.loss, self.points, self.loss_radius, self.p = loss, points, radius * supremum, hypotheses.p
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
            output, weight, bias, hidden = UNBOUNDED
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
                means[at] += MEAN_RATE * (gradient - means[at])
                squares[at] += max(SQUARE_RATE, 1 / (step + 1)) * (np.mean(gradient**2) - squares[at])
                moved = parameters[at] - rate * sizes[at] * means[at] / (math.sqrt(squares[at]) + 1e-300)
                parameters[at] = _projected(moved, *self.parts[at][1:])
        return parameters

    def _gradients(self, network: Network, loss: Loss) -> list[Array]:
        X, y, weights = self.points.X, self.points.y, self.points.weights
        if len(y) > BATCH:
            (X, y), weights = self.points.sample(BATCH, self.random), np.full(BATCH, 1 / BATCH)
        if self.loss_radius:
            ways = (-y,) if loss.outline.non_increasing else (-y, y)
            ends = np.array(
                [network.attack(X, way, self.loss_radius, TRAINING_ATTACK, self.random) for way in ways]
            )
            X = ends[np.argmax([loss(y * network.scores(end)) for end in ends], axis=0), np.arange(len(y))]
        layers = network.activations(X)
        by_score = weights * y * loss.derivative(y * network.scores(X))
        by_score *= (abs(network.scores(X)) < network.largest) | (by_score * network.scores(X) > 0)
        by_layer = network.backward(layers, by_score)[1:]
        by_weight = [gradient.T @ layer for gradient, layer in zip(by_layer, layers, strict=False)]
        return [*by_weight, *(gradient.sum(axis=0) for gradient in by_layer), by_score @ layers[-1]]


def best_network(
    loss: Loss, hypotheses: Networks, points: Discrete, radius: float, supremum: bool
) -> tuple[Network, float]:
    """The trained network with the least proved bound on its surrogate risk, and that bound."""

    def risk(network: Network) -> float:
        lo, hi = network.bounds(points.X, radius) if supremum else (0, 0)
        return float(
            inner_risk(loss, lo, network.scores(points.X), hi, points.y > 0, supremum) @ points.weights
        )

    scored = [
        (network, risk(network)) for network in Trainer(loss, hypotheses, points, radius, supremum).networks()
    ]
    return min(scored, key=lambda pair: pair[1])


def network_errors(network: Network, points: Discrete, radius: float) -> tuple[Fraction, Fraction]:
    """The adversarial risk from above, by bounds, and from below, by an attack."""
    lo, hi = network.bounds(points.X, radius)
    attacked = network.scores(
        network.attack(points.X, -points.y, radius, FINAL_ATTACK, np.random.default_rng(0))
    )
    unproved, broken = np.where(points.y > 0, lo, -hi) <= 0, points.y * attacked <= 0
    return points.masses.share(unproved), points.masses.share(broken)
