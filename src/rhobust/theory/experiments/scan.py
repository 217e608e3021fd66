"""The paper's numerical method: risks of the models w = (cos t, sin t) under ℓ2, and a scan for their minimisers.

It gives the figures of the experiments quickly. Their verdicts come from ``consistency``.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rhobust._utils.arrays import Array, chunks
from rhobust.losses import Loss
from rhobust.theory.distributions import Discrete

TURN = 2 * math.pi
#: Risks within this share of each other count as equal.
TIE = 1e-13
#: An angle is scanned on all points if its rough risk is within this share of the range from the least.
PROMISING = 1e-4
#: Each round of refinement narrows an angle fourfold, and each round of bisection twofold: both end near 1e-8.
REFINEMENTS, BISECTIONS = 12, 18
#: For up to this many points, the angles at which a margin meets a kink of the loss are scanned too.
FEW_POINTS = 2500


@dataclass(frozen=True, eq=False)
class Circle:
    """The risks on weighted points, as functions of the angle."""

    points: Discrete
    radius: float

    @cached_property
    def _signed(self) -> Array:
        return self.points.X * self.points.y[:, None]

    def surrogate(self, loss: Loss, angles: Array) -> Array:
        """The plain surrogate risk."""
        w = np.column_stack([np.cos(angles), np.sin(angles)])
        parts = chunks(len(w), len(self._signed), 1 << 16)
        return np.concatenate([loss(w[part] @ self._signed.T) @ self.points.weights for part in parts])

    def arcs_above(self, level: float) -> tuple[Array, Array, Array]:
        """The start and stop of the arc on which a margin is above a level, and its weight, for each that has one."""
        sizes = np.hypot(*self._signed.T)
        real = abs(level) < sizes
        peak, half = np.arctan2(*self._signed[real].T[::-1]), np.arccos(level / sizes[real])
        return (peak - half) % TURN, (peak + half) % TURN, self.points.weights[real]

    @cached_property
    def steps(self) -> tuple[Array, Array]:
        """The adversarial risk is a step function: its edges from 0 to 2π, and its value between them."""
        start, stop, weights = self.arcs_above(self.radius * (1 + TIE))
        edges, at = np.unique(np.concatenate([[0, TURN], start, stop]), return_inverse=True)
        changes = np.concatenate([[weights[stop < start].sum(), 0], weights, -weights])
        return edges, (1 - np.bincount(at, changes).cumsum()[:-1]).clip(0, 1).round(13)

    def adversarial(self, angles: Array) -> Array:
        edges, risks = self.steps
        return risks[(np.searchsorted(edges, angles % TURN, "right") - 1).clip(max=len(risks) - 1)]

    @property
    def best(self) -> tuple[float, float]:
        """The least adversarial risk, and the middle of the widest step that attains it."""
        edges, risks = self.steps
        at = np.lexsort((-np.diff(edges), risks))[0]
        return float(risks[at]), float(edges[at : at + 2].mean())


def minimizers(
    circle: Circle, rough: Circle, loss: Loss, grid: int
) -> tuple[float, list[tuple[float, float]]]:
    """The least surrogate risk and the arcs that attain it. ``rough`` is the same distribution on fewer points."""
    angles = np.arange(grid) * TURN / grid
    for kink in loss.outline.kinks.tolist() if len(rough.points.y) <= FEW_POINTS and not loss.smooth else ():
        angles = np.union1d(angles, np.concatenate(rough.arcs_above(kink)[:2]))
    risks = rough.surrogate(loss, angles)
    promising = risks <= risks.min() + PROMISING * np.ptp(risks)
    risks = np.full(len(angles), np.inf)
    risks[promising] = circle.surrogate(loss, angles[promising])
    lowest, least = _refined(lambda at: circle.surrogate(loss, at), angles[risks.argmin()], TURN / grid)
    level = least * (1 + TIE)
    angles, order = np.unique(np.append(lowest % TURN, angles), return_index=True)
    return least, _arcs(
        angles, np.append(least, risks)[order] <= level, lambda at: circle.surrogate(loss, at) <= level
    )


def _refined(risks: Callable[[Array], Array], centre: float, width: float) -> tuple[float, float]:
    for _ in range(REFINEMENTS):
        tries = centre + width * np.array([0, -1, 1, -2, 2, -3, 3]) / 4
        found = risks(tries)
        centre, width = tries[found.argmin()], width / 4
    return centre, float(found.min())


def _arcs(angles: Array, low: Array, holds: Callable[[Array], Array]) -> list[tuple[float, float]]:
    """The runs of low angles, each followed out to its edges. They begin in [−π, π)."""
    if low.all():
        return [(-TURN / 2, TURN / 2)]
    shift = int(np.argmin(low))
    ring = np.concatenate([angles[shift:], angles[: shift + 1] + TURN])
    low = np.append(np.roll(low, -shift), False)
    first, last = np.flatnonzero(low[1:] & ~low[:-1]) + 1, np.flatnonzero(low[:-1] & ~low[1:])
    inside, outside = ring[np.append(first, last)], ring[np.append(first - 1, last + 1)]
    for _ in range(BISECTIONS):
        middle = (inside + outside) / 2
        good = holds(middle)
        inside, outside = np.where(good, middle, inside), np.where(good, outside, middle)
    starts, stops = inside.reshape(2, -1)
    turns = TURN * np.floor(starts / TURN + 0.5)
    return sorted(zip((starts - turns).tolist(), (stops - turns).tolist(), strict=True))
