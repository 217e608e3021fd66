"""Quasi-Newton descent for many starts in lockstep, so that they share each matrix product.

It copes with two kinds of kink. At a weight of exactly 0, where an ℓ∞ attacker puts one, steps stop on the
corner and use one-sided slopes (Andrew and Gao's OWL-QN), which gives exact zeros. All other kinks are left
to BFGS with a weak Wolfe line search, which learns them as very high curvature (Lewis and Overton).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array

_MEMORY = 12
_TRIES = 30


class Slope(NamedTuple):
    """A function near a batch of points. Where an entry is 0, it has slope gradient + corners[0] to the
    right and gradient − corners[1] to the left."""

    value: Array
    gradient: Array
    corners: Array


class Descent(NamedTuple):
    """Where each start ended, its value there, whether it had stopped improving, and the last curvature."""

    points: Array
    values: Array
    converged: Array
    curvature: "_Dense | _Limited"


def descend(
    function: Callable[[Array, Array], Slope],
    start: Array | Descent,
    evaluations: int,
    tolerance: float,
    rough: bool = False,
    dense_up_to: int = 64,
) -> Descent:
    """Descend from each row of ``start``, or go on from a descent of one start on a similar function.

    ``function`` gets points and the numbers of their starts. A start stops when a few steps together gain less
    than ``tolerance``; for a ``rough`` function, whose optimum lies on kinks, only when many do. Curvature is a
    full matrix for up to ``dense_up_to`` parameters, and the last few steps beyond that.
    """
    curvature, start = (start.curvature, start.points) if isinstance(start, Descent) else (None, start)
    shape, count = start.shape[1:], len(start)

    def probe(points: Array, starts: Array) -> tuple[Array, Array, Array]:
        value, gradient, corners = function(points.reshape(-1, *shape), starts)
        gradient, (right, left) = gradient.reshape(len(starts), -1), corners.reshape(2, len(starts), -1)
        kinked = right + left > 0
        steepest = np.minimum(gradient + right, 0) + np.maximum(gradient - left, 0)
        return value, np.where(kinked & (points == 0), steepest, gradient), kinked

    live = np.arange(count)
    x = start.reshape(count, -1).astype(float)
    value, gradient, kinked = probe(x, live)
    first = 0.2 * np.maximum(np.sqrt(_dot(x, x)), 1) / (np.sqrt(_dot(gradient, gradient)) + 1e-100)
    curvature = curvature or (_Dense if x.shape[1] <= dense_up_to else _Limited)(first, x.shape[1])
    result = Descent(x.copy(), value.copy(), np.zeros(count, dtype=bool), curvature)
    history = np.full((count, 10 + min(x.shape[1], 100) if rough else 5), np.inf)
    step, low, high, tries = np.ones(count), np.zeros(count), np.full(count, np.inf), np.zeros(count, int)
    moved = np.ones(count, dtype=bool)

    for _ in range(evaluations):
        if moved.any():
            resting = kinked & (x == 0)
            direction = -curvature.times(gradient)
            direction *= ~resting | (direction * gradient < 0)
        trial = x + step[:, None] * direction
        trial *= ~kinked | (trial * x >= 0)
        new_value, new_gradient, new_kinked = probe(trial, live)
        shift = trial - x
        promised = _dot(gradient, shift)
        lower = (new_value <= value + 1e-4 * promised) & (promised < 0)
        change = (new_gradient - gradient) * (~kinked | (trial != 0))
        bend = _dot(change, shift)
        tries += 1
        moved = lower & ((bend >= -0.1 * promised) | (tries >= np.where(np.isinf(high), 6, _TRIES // 2)))

        low, high = np.where(lower, step, low), np.where(lower, high, step)
        step = np.where(np.isinf(high), 3 * step, np.where(low > 0, (low + high) / 2, step / 3))
        if moved.any():
            curvature.learn(shift, change, bend, moved & (bend > -1e-6 * promised))
            history[moved] = np.column_stack([history[moved, 1:], value[moved]])
            x[moved], value[moved] = trial[moved], new_value[moved]
            gradient[moved], kinked[moved] = new_gradient[moved], new_kinked[moved]
            step[moved], low[moved], high[moved], tries[moved] = 1, 0, np.inf, 0
        done = (history[:, 0] - value < tolerance) | (tries >= _TRIES) | ~shift.any(axis=1)
        if not rough:  # what is left to gain is lost in rounding
            done |= ~lower & (abs(promised) < tolerance / 30)
        if done.any():
            result.points[live], result.values[live], result.converged[live] = x, value, done
            if done.all():
                break
            keep = ~done
            live, x, value, gradient, kinked = live[keep], x[keep], value[keep], gradient[keep], kinked[keep]
            direction, history, moved = direction[keep], history[keep], moved[keep]
            step, low, high, tries = step[keep], low[keep], high[keep], tries[keep]
            curvature.keep(keep)
    result.points[live], result.values[live] = x, value
    return result._replace(points=result.points.reshape(count, *shape))


def _dot(a: Array, b: Array) -> Array:
    return np.vecdot(a, b)


class _Dense:
    """BFGS's inverse Hessian, one matrix per start."""

    def __init__(self, scale: Array, size: int) -> None:
        self._inverse = scale[:, None, None] * np.eye(size)
        self._fresh = np.ones(len(scale), dtype=bool)

    def times(self, gradient: Array) -> Array:
        return (self._inverse @ gradient[..., None])[..., 0]

    def learn(self, shift: Array, change: Array, bend: Array, chosen: Array) -> None:
        for start in np.flatnonzero(self._fresh & chosen):
            self._inverse[start] = np.eye(shift.shape[1]) * bend[start] / (change[start] @ change[start])
            self._fresh[start] = False
        scaled = shift * (chosen / np.where(chosen, bend, 1))[:, None]
        image = self.times(change)
        other = (shift + scaled * _dot(change, image)[:, None]) / 2 - image
        self._inverse += np.stack([scaled, other], axis=2) @ np.stack([other, scaled], axis=1)

    def keep(self, starts: Array) -> None:
        self._inverse, self._fresh = self._inverse[starts], self._fresh[starts]


class _Limited:
    """The same from the last few steps alone (L-BFGS)."""

    def __init__(self, scale: Array, size: int) -> None:
        self._scale = scale
        self._pairs: list[tuple[Array, Array, Array]] = []

    def times(self, gradient: Array) -> Array:
        result, factors = gradient.copy(), []
        for shift, change, weight in reversed(self._pairs):
            factors.append(weight * _dot(shift, result))
            result -= factors[-1][:, None] * change
        result *= self._scale[:, None]
        for shift, change, weight in self._pairs:
            result += (factors.pop() - weight * _dot(change, result))[:, None] * shift
        return result

    def learn(self, shift: Array, change: Array, bend: Array, chosen: Array) -> None:
        if chosen.any():
            change = np.where(chosen[:, None], change, 0)
            self._pairs = [*self._pairs[1 - _MEMORY :], (shift, change, chosen / np.where(chosen, bend, 1))]
            self._scale = np.where(chosen, bend / (_dot(change, change) + ~chosen), self._scale)

    def keep(self, starts: Array) -> None:
        self._scale = self._scale[starts]
        self._pairs = [
            (shift[starts], change[starts], weight[starts]) for shift, change, weight in self._pairs
        ]
