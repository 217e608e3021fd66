"""Estimates of the inverse Hessian for a batch of starts, in the notation of Nocedal and Wright.

s is a step, y the change of the gradient over it, and sy their inner product.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from rhobust._utils.arrays import Array

#: How many steps L-BFGS remembers. More save few evaluations, and each takes two vectors for each start.
MEMORY = 12

#: Multiplies flat gradients, one for each start, by a guess at the inverse Hessian.
Preconditioner: TypeAlias = Callable[[Array], Array]


class Bfgs:
    """One full matrix for each start."""

    def __init__(self, scale: Array, size: int) -> None:
        self._inverse = scale[:, None, None] * np.eye(size)
        self._fresh = np.ones(len(scale), dtype=bool)

    def times(self, gradient: Array) -> Array:
        return (self._inverse @ gradient[..., None])[..., 0]

    def learn(self, s: Array, y: Array, sy: Array, chosen: Array) -> None:
        """Take in the step of each chosen start."""
        for start in np.flatnonzero(self._fresh & chosen):
            self._inverse[start] = np.eye(s.shape[1]) * sy[start] / (y[start] @ y[start])
            self._fresh[start] = False
        rho_s = s * (chosen / np.where(chosen, sy, 1))[:, None]
        hy = self.times(y)
        other = (s + rho_s * np.vecdot(y, hy)[:, None]) / 2 - hy
        self._inverse += np.stack([rho_s, other], axis=2) @ np.stack([other, rho_s], axis=1)

    def keep(self, starts: Array) -> None:
        self._inverse, self._fresh = self._inverse[starts], self._fresh[starts]


class _Pair(NamedTuple):
    s: Array
    y: Array
    rho: Array


class LimitedBfgs:
    """The last few steps alone, on top of a multiple of a preconditioner."""

    def __init__(self, scale: Array) -> None:
        self._preconditioner: Preconditioner = np.asarray
        self._scale = scale
        self._pairs: list[_Pair] = []

    def precondition(self, preconditioner: Preconditioner) -> None:
        """Use this one from now on. The first step takes it at its word."""
        self._preconditioner = preconditioner
        if not self._pairs:
            self._scale = np.ones_like(self._scale)

    def times(self, gradient: Array) -> Array:
        result, alphas = gradient.copy(), []
        for s, y, rho in reversed(self._pairs):
            alphas.append(rho * np.vecdot(s, result))
            result -= alphas[-1][:, None] * y
        result = self._preconditioner(result) * self._scale[:, None]
        for s, y, rho in self._pairs:
            result += (alphas.pop() - rho * np.vecdot(y, result))[:, None] * s
        return result

    def learn(self, s: Array, y: Array, sy: Array, chosen: Array) -> None:
        """Take in the step of each chosen start."""
        if chosen.any():
            y = np.where(chosen[:, None], y, 0)
            self._pairs = [*self._pairs[1 - MEMORY :], _Pair(s, y, chosen / np.where(chosen, sy, 1))]
            yhy = np.vecdot(y, self._preconditioner(y))
            self._scale = np.where(chosen, sy / (yhy + ~chosen), self._scale)

    def keep(self, starts: Array) -> None:
        self._scale = self._scale[starts]
        self._pairs = [_Pair(*(part[starts] for part in pair)) for pair in self._pairs]


Curvature: TypeAlias = Bfgs | LimitedBfgs
