"""One model g(w·x) + b in any dimension: its scores, in floating point and exactly."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, reduce

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses import Loss
from rhobust.losses.exact.curve import value
from rhobust.losses.exact.enclosure import sign
from rhobust.losses.exact.forms import exact
from rhobust.losses.expression import Expr, composed, const
from rhobust.theory.arcs import Side
from rhobust.theory.calibration.inner_risks import inner_risk
from rhobust.theory.distributions import Discrete
from rhobust.theory.hypotheses import BoundedLinear, Hypotheses, Networks
from rhobust.threat.ball import dual_exponent, norm

#: A score this near a threshold, as a share of the sizes that went into it, is compared exactly.
NEAR = 1e-9
#: A model that was found is also tried with its numbers rounded to this many decimals.
ROUND_DECIMALS = 4


def exact_norm(v: Array, p: float) -> Expr:
    sizes = [abs(exact(entry)) for entry in v.tolist() if entry]
    if p in (1, math.inf) or len(sizes) < 2:
        return const(sum(sizes) if p == 1 else max(sizes, default=0))
    powers = (const(size) ** const(exact(p)) for size in sizes)
    return reduce(Expr.__add__, powers) ** const(1 / exact(p))


def compare(scores: Array, level: Fraction | float, doubt: Array, exactly: Callable[[int], Expr]) -> Array:
    """The sign of each score − level. One that is within its doubt of the level is worked out exactly."""
    signs = np.sign(scores - float(level))
    for row in np.flatnonzero(abs(scores - float(level)) <= doubt).tolist():
        signs[row] = sign(value(exactly(row) - const(level)))
    return signs


def hopeless(hypotheses: Hypotheses, X: Array, y: Array, radius: float) -> Array:
    """The points that no model of the set gets right under attack."""
    if isinstance(hypotheses, Networks) or (isinstance(hypotheses, BoundedLinear) and hypotheses.bias):
        return np.zeros(len(y), dtype=bool)
    sizes = norm(X, hypotheses.p)
    best = y * hypotheses.g(y * (sizes - radius)) + hypotheses.bias

    def exactly(row: int) -> Expr:
        side = Side(y[row])
        return composed(
            hypotheses.extreme(side, exact(radius)).clearance(side), exact_norm(X[row], hypotheses.p)
        )

    return compare(best, 0, NEAR * (sizes + radius), exactly) <= 0


@dataclass(frozen=True, eq=False)
class LinkModel:
    """g(w·x) + bias, where w points along ``direction`` and has the dual norm ``length``."""

    hypotheses: Hypotheses
    direction: Array
    length: float
    bias: float

    @cached_property
    def coef(self) -> Array:
        return self.length * self.direction / norm(self.direction, dual_exponent(self.hypotheses.p))

    def scores(self, X: Array, move: Array | float = 0.0) -> Array:
        """The scores after each x has moved by ``move`` in the way that raises them most."""
        return self.hypotheses.g(X @ self.coef + self.length * move) + self.bias

    def compare(self, X: Array, move: Array, level: Fraction | float) -> Array:
        """The exact sign of each of those scores − level."""
        size = self.length * (norm(X, self.hypotheses.p) + abs(move))
        nudged = (self.scores(X, move + way * NEAR * size / (self.length or 1)) for way in (1, -1))
        doubt = np.subtract(*nudged) + NEAR * (abs(self.bias) + abs(self.scores(X, move)))

        def exactly(row: int) -> Expr:
            product = sum(
                exact(a) * exact(b) for a, b in zip(X[row].tolist(), self.direction.tolist(), strict=True)
            )
            s = const(product) / exact_norm(self.direction, dual_exponent(self.hypotheses.p)) + const(
                exact(move[row])
            )
            return composed(self.hypotheses.g.expression, const(exact(self.length)) * s) + const(
                exact(self.bias)
            )

        return compare(self.scores(X, move), level, doubt, exactly)

    def wrong(self, X: Array, y: Array, radius: float) -> Array:
        """The rows that it gets wrong under attack. A tie is an error."""
        return y * self.compare(X, -radius * y, 0) <= 0

    def risk(self, loss: Loss, points: Discrete, radius: float, supremum: bool) -> float:
        """Its surrogate risk."""
        lo, score, hi = (self.scores(points.X, move) for move in (-radius, 0, radius))
        return float(inner_risk(loss, lo, score, hi, points.y > 0, supremum) @ points.weights)


def plain_models(model: LinkModel) -> list[LinkModel]:
    """A model, and the same in round numbers. A search only comes near a best model that is one exact point."""
    direction = (model.direction / abs(model.direction).max()).round(ROUND_DECIMALS)
    length, bias = (round(number, ROUND_DECIMALS) for number in (model.length, model.bias))
    within = abs(bias) <= model.hypotheses.bias and length <= longest(model.hypotheses)
    return [model, *([LinkModel(model.hypotheses, direction, length, bias)] if within else [])]


def longest(hypotheses: Hypotheses) -> float:
    """The greatest ‖w‖."""
    return hypotheses.weight if isinstance(hypotheses, BoundedLinear) else 1.0
