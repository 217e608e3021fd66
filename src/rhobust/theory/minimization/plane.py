"""Risks of the models g(w·x) + b in the plane, as functions of the angle of w and of b."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rhobust._utils.arrays import Array, chunks
from rhobust.losses import Loss
from rhobust.losses.numeric import program
from rhobust.theory.distributions import Discrete
from rhobust.theory.hypotheses import GeneralizedLinear
from rhobust.threat.ball import best_move, dual_exponent, norm

TURN = 2 * math.pi


@dataclass(frozen=True, eq=False)
class Plane:
    """Weighted points and a hypothesis set. w is (cos t, sin t), scaled to unit dual norm."""

    points: Discrete
    hypotheses: GeneralizedLinear
    radius: float

    @cached_property
    def _signed(self) -> Array:
        return self.points.X * self.points.y[:, None]

    @cached_property
    def linear(self) -> bool:
        return self.hypotheses.is_linear

    @cached_property
    def tie(self) -> float:
        """Margins this small are ties: an angle cannot be given more exactly."""
        return 1e-13 * (abs(self.points.X).max() + self.radius)

    def directions(self, angles: Array) -> Array:
        w = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
        return w / norm(w, dual_exponent(self.hypotheses.p))[..., None]

    def margins(self, angles: Array, push: Array | float = 0.0) -> Array:
        """y·g(w·x − y·push) for each angle and point: the margin without bias, pushed down."""
        signed = self.directions(angles) @ self._signed.T - push
        return (
            signed
            if self.linear
            else self.points.y * program(self.hypotheses.g.expression)(self.points.y * signed)[0]
        )

    def surrogate(self, loss: Loss, supremum: bool, angles: Array, biases: Array | None = None) -> Array:
        """The surrogate risk at each angle (m,) or, with biases (m, k), at each of its biases."""
        phi, count = program(loss.expression), 1 if biases is None else biases.shape[1]
        risks = np.empty((len(angles), count))
        for part in chunks(len(angles), count * len(self.points.y), 1 << 16):
            shift = None if biases is None else biases[part, :, None] * self.points.y

            def end(push: float, part: slice = part, shift: Array = shift) -> Array:
                margins = self.margins(angles[part], push)[:, None]
                return margins if shift is None else margins + shift

            low = end(self.radius * supremum)
            exact = not supremum or loss.outline.non_increasing
            risks[part] = (
                phi(low)[0] if exact else loss.supremum(low, end(-self.radius))
            ) @ self.points.weights
        return risks[:, 0] if biases is None else risks

    def crossings(self, levels: Array) -> tuple[Array, Array, Array]:
        """Where y·w·x is above each level: the arc's two ends (levels, points), and whether there is one."""
        p, levels = self.hypotheses.p, levels[:, None]
        sizes = norm(self._signed, p)
        peak = np.arctan2(*best_move(self._signed, 1.0, dual_exponent(p)).T[::-1])
        if p == 2:
            half = np.arccos(np.clip(levels / np.maximum(sizes, 1e-300), -1, 1))
            return peak - half, peak + half, abs(levels) < sizes
        sides = np.array([-1, 1])[:, None, None]
        inside = np.zeros((2, len(levels), len(sizes)))
        for step in math.pi / 2.0 ** np.arange(1, 52):  # y·w·x falls steadily from its peak, on either side
            inside += step * (
                np.vecdot(self.directions(peak + sides * (inside + step)), self._signed) > levels
            )
        return peak - inside[0], peak + inside[1], abs(levels) < sizes

    @cached_property
    def steps(self) -> tuple[Array, Array]:
        """For linear models the adversarial risk is a step function: edges from 0 to 2π, and the risk between."""
        start, stop, real = (part[0] for part in self.crossings(np.array([self.radius + self.tie])))
        start, stop, weights = start[real] % TURN, stop[real] % TURN, self.points.weights[real]
        edges, at = np.unique(np.concatenate([[0, TURN], start, stop]), return_inverse=True)
        changes = np.concatenate([[weights[stop < start].sum(), 0], weights, -weights])
        return edges, (1 - np.bincount(at, changes).cumsum()[:-1]).clip(0, 1).round(13)

    def adversarial(self, angles: Array, biases: Array | float = 0.0) -> Array:
        """The adversarial risk at each angle, with its bias."""
        if self.linear:
            edges, risks = self.steps
            return risks[(np.searchsorted(edges, angles % TURN, "right") - 1).clip(max=len(risks) - 1)]
        biases, result = np.broadcast_to(biases, len(angles)), np.empty(len(angles))
        for part in chunks(len(angles), len(self.points.y)):
            margins = self.margins(angles[part], self.radius) + biases[part, None] * self.points.y
            result[part] = (margins <= self.tie) @ self.points.weights
        return result.clip(0, 1).round(13)

    def best_adversarial(self, tolerance: float) -> tuple[float, float, float]:
        """The least adversarial risk, an angle that attains it, and a proved lower bound on it.

        With a bias this is branch and bound over the angle, with an exact sweep over the bias.
        """
        if self.linear:
            edges, risks = self.steps
            at = np.lexsort((-np.diff(edges), risks))[0]
            return float(risks[at]), float(edges[at : at + 2].mean()), float(risks[at])
        speed = norm(self.points.X, 2) * (1 if self.hypotheses.p == 2 else 3)  # bounds |d(w·x)/dt|
        angles, width, best, at = np.arange(256) * TURN / 256, TURN / 512, 1.0, 0.0
        while True:
            risks = self._over_biases(angles, self.radius)
            if risks.min() < best:
                best, at = float(risks.min()), float(angles[risks.argmin()])
            bounds = self._over_biases(angles, self.radius - speed * width)
            angles, width = angles[bounds < best - tolerance], width / 2
            if not len(angles) or width < 1e-15 or len(angles) > max(2000, 4e6 / len(speed)):
                return best, at, min(best, float(bounds.min())) if len(angles) else best
            angles = np.concatenate([angles - width, angles + width])

    def _over_biases(self, angles: Array, push: Array | float) -> Array:
        y, bias = self.points.y, self.hypotheses.bias
        result, positives = np.empty(len(angles)), self.points.weights[y > 0].sum()
        for part in chunks(len(angles), len(y)):
            cuts = -y * (self.margins(angles[part], push) - self.tie)  # right if y·b is above y·cut
            order = np.argsort(cuts, axis=1)
            cuts = np.pad(
                np.take_along_axis(cuts, order, axis=1), [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf)
            )
            risks = positives - np.pad((y * self.points.weights)[order].cumsum(axis=1), [(0, 0), (1, 0)])
            open_gaps = (cuts[:, :-1] < cuts[:, 1:]) & (cuts[:, :-1] < bias) & (cuts[:, 1:] > -bias)
            result[part] = np.where(open_gaps, risks, 1).min(axis=1)
        return result.clip(0, 1).round(13)
