"""Quasi-Newton descent for many starts in lockstep, so that they share each matrix product.

It copes with two kinds of kink. At a weight of exactly 0, where an ℓ∞ attacker puts one, steps stop on the
kink and use one-sided slopes (Andrew and Gao's OWL-QN), which gives exact zeros. All other kinks are left
to BFGS with a weak Wolfe line search, which learns them as very high curvature (Lewis and Overton).
"""

from dataclasses import dataclass, fields
from typing import NamedTuple, Protocol

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.linear.solver.curvature import Bfgs, Curvature, LimitedBfgs, Preconditioner

#: The Wolfe conditions: a step keeps this share of the gain that the slope promised,
_ARMIJO = 1e-4
#: and flattens the slope by this share.
_FLATTENING = 0.1
#: A step that flattens it by less than this tells nothing of the curvature.
_INFORMATIVE = 1e-6
#: A step grows or shrinks by this factor until it has been both too short and too long.
_STRETCH = 3
#: A step that gains is taken without flattening once it has been grown, or halved, so many times.
_GROWINGS, _HALVINGS = 6, 15
#: A start rests where so many trials find no gain.
_TRIALS = 30
#: The first step is this share of the start's length.
_FIRST_STEP = 0.2
#: A smooth descent rests when a failed step promised less than this share of the tolerance: that is rounding.
_NEGLIGIBLE = 1 / 30
#: A preconditioner costs about two evaluations, and is worked out afresh after so many.
_REFRESH = 15


class Slope(NamedTuple):
    """A function near a batch of points.

    Where an entry is 0, it has slope gradient + kinks[0] to the right and gradient − kinks[1] to the left.
    """

    value: Array
    gradient: Array
    kinks: Array | None


class Function(Protocol):
    """A function of a batch of points. ``starts`` says which start each of them belongs to."""

    def __call__(self, theta: Array, starts: Array) -> Slope: ...

    def preconditioner(self, theta: Array, starts: Array) -> Preconditioner | None: ...


class Limits(NamedTuple):
    """When a descent ends, and how much curvature it keeps.

    Attributes:
        evaluations: the most that it may take.
        tolerance, patience: a start rests when ``patience`` steps together gain less than ``tolerance``.
        rough: whether the optimum lies on kinks, where a step that fails says little.
        dense_up_to: curvature is a full matrix up to so many parameters, and the last few steps beyond.
    """

    evaluations: int
    tolerance: float
    patience: int = 5
    rough: bool = False
    dense_up_to: int = 64


class Descent(NamedTuple):
    """Where each start ended, its value there, whether it had come to rest, and the last curvature."""

    points: Array
    values: Array
    converged: Array
    curvature: Curvature


def descend(function: Function, start: Array, limits: Limits, curvature: Curvature | None = None) -> Descent:
    """Descend from each row of ``start``. A single start may take over the curvature of a similar function."""
    batch = _Batch.at(function, start, limits.patience)
    curvature = curvature or batch.first_curvature(limits.dense_up_to)
    points, values, converged = batch.x.copy(), batch.value.copy(), np.zeros(len(start), dtype=bool)
    age, moved = _REFRESH, np.ones(len(start), dtype=bool)
    for _ in range(limits.evaluations):
        if isinstance(curvature, LimitedBfgs) and age >= _REFRESH:
            if guess := function.preconditioner(batch.x.reshape(-1, *start.shape[1:]), batch.starts):
                curvature.precondition(guess)
            age = 0
        age += 1
        if moved.any():
            batch.aim(curvature, moved)
        moved, done = batch.try_step(function, start.shape[1:], curvature, limits)
        if done.any():
            points[batch.starts], values[batch.starts], converged[batch.starts] = batch.x, batch.value, done
            if done.all():
                break
            batch, moved, age = batch.take(~done), moved[~done], _REFRESH
            curvature.keep(~done)
    points[batch.starts], values[batch.starts] = batch.x, batch.value
    return Descent(points.reshape(start.shape), values, converged, curvature)


def _probe(function: Function, points: Array, starts: Array) -> tuple[Array, Array, Array]:
    """The values, the flat slopes of steepest descent, and which entries have a kink at 0."""
    value, gradient, kinks = function(points, starts)
    gradient = gradient.reshape(len(starts), -1)
    if kinks is None:
        return value, gradient, np.zeros(gradient.shape, dtype=bool)
    right, left = kinks.reshape(2, *gradient.shape)
    kinked = right + left > 0
    steepest = np.minimum(gradient + right, 0) + np.maximum(gradient - left, 0)
    return value, np.where(kinked & (points.reshape(gradient.shape) == 0), steepest, gradient), kinked


@dataclass
class _Batch:
    """The starts that are still moving, one to a row, each in the middle of a line search.

    Attributes:
        history: the values before the last few steps.
        step, low, high: the step length to try next, and the lengths known to be too short and too long.
    """

    starts: Array
    x: Array
    value: Array
    gradient: Array
    kinked: Array
    direction: Array
    history: Array
    step: Array
    low: Array
    high: Array
    trials: Array

    @classmethod
    def at(cls, function: Function, start: Array, patience: int) -> "_Batch":
        count = len(start)
        starts, x = np.arange(count), start.reshape(count, -1).astype(float)
        slope = _probe(function, x.reshape(start.shape), starts)
        search = np.ones(count), np.zeros(count), np.full(count, np.inf), np.zeros(count, dtype=int)
        return cls(starts, x, *slope, np.zeros_like(x), np.full((count, patience), np.inf), *search)

    def take(self, rows: Array) -> "_Batch":
        return _Batch(*(getattr(self, field.name)[rows] for field in fields(self)))

    def first_curvature(self, dense_up_to: int) -> Curvature:
        length = np.maximum(np.linalg.norm(self.x, axis=1), 1)
        slope = np.linalg.norm(self.gradient, axis=1)
        scale, size = _FIRST_STEP * length / np.where(slope > 0, slope, 1), self.x.shape[1]
        return Bfgs(scale, size) if size <= dense_up_to else LimitedBfgs(scale)

    def aim(self, curvature: Curvature, moved: Array) -> None:
        """Begin a new line search for the starts that moved. An entry on its kink leaves it only downhill."""
        direction = -curvature.times(self.gradient)
        if self.kinked.any():
            direction *= ~(self.kinked & (self.x == 0)) | (direction * self.gradient < 0)
        np.copyto(self.direction, direction, where=moved[:, None])

    def try_step(
        self, function: Function, shape: tuple[int, ...], curvature: Curvature, limits: Limits
    ) -> tuple[Array, Array]:
        """One evaluation for each start. Gives which of them moved, and which have come to rest."""
        trial = self.x + self.step[:, None] * self.direction
        trial *= ~self.kinked | (trial * self.x >= 0)
        value, gradient, kinked = _probe(function, trial.reshape(-1, *shape), self.starts)
        s, y = trial - self.x, (gradient - self.gradient) * (~self.kinked | (trial != 0))
        promised, sy = -np.vecdot(self.gradient, s), np.vecdot(s, y)
        gained = (value <= self.value - _ARMIJO * promised) & (promised > 0)
        self.trials += 1
        tired = self.trials >= np.where(np.isinf(self.high), _GROWINGS, _HALVINGS)
        moved = gained & ((sy >= _FLATTENING * promised) | tired)
        self._bracket(gained)
        if moved.any():
            curvature.learn(s, y, sy, moved & (sy > _INFORMATIVE * promised))
            self._move(moved, trial, value, gradient, kinked)
        done = (
            (self.history[:, 0] - self.value < limits.tolerance) | (self.trials >= _TRIALS) | ~s.any(axis=1)
        )
        if not limits.rough:
            done |= ~gained & (abs(promised) < _NEGLIGIBLE * limits.tolerance)
        return moved, done

    def _bracket(self, gained: Array) -> None:
        self.low, self.high = np.where(gained, self.step, self.low), np.where(gained, self.high, self.step)
        shorter = np.where(self.low > 0, (self.low + self.high) / 2, self.step / _STRETCH)
        self.step = np.where(np.isinf(self.high), _STRETCH * self.step, shorter)

    def _move(self, moved: Array, x: Array, value: Array, gradient: Array, kinked: Array) -> None:
        rows = slice(None) if moved.all() else moved
        self.history[rows, :-1], self.history[rows, -1] = self.history[rows, 1:], self.value[rows]
        self.x[rows], self.value[rows] = x[rows], value[rows]
        self.gradient[rows], self.kinked[rows] = gradient[rows], kinked[rows]
        self.step[rows], self.low[rows], self.high[rows], self.trials[rows] = 1, 0, np.inf, 0
