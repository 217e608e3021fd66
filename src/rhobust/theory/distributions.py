"""Distributions of (x, y) with y = ±1."""

import math
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array, dense
from rhobust._utils.errors import InputError, listing
from rhobust._utils.labels import label_vector
from rhobust._utils.parameters import Parameters


class Distribution:
    """Anything whose risks can be summed over weighted points.

    Attributes:
        tolerance: adversarial risks closer than this count as equal.
    """

    tolerance: float

    def atoms(self, count: int) -> "Discrete":
        """A quadrature rule of about ``count`` points."""
        raise NotImplementedError

    def sample(self, n: int, random_state: Any = None) -> tuple[Array, Array]:
        """``n`` independent rows X and labels y."""
        raise NotImplementedError

    def monte_carlo(self, n: int, random_state: Any = None) -> "Discrete":
        """The empirical distribution of ``n`` samples in the plane, in memory that does not grow with ``n``.

        Samples of one label in one square of side 2⁻¹³ are merged at their mean.
        """
        random, keys, sums = np.random.default_rng(random_state), np.empty(0, np.int64), np.empty((4, 0))
        for start in range(0, n, 500_000):
            X, y = self.sample(min(500_000, n - start), random)
            cells = np.floor(X * 2**13).astype(np.int64)
            keys, at = np.unique(
                np.append(keys, (cells[:, 0] << 32) + 2 * cells[:, 1] + (y > 0)), return_inverse=True
            )
            sums = np.array([np.bincount(at, part) for part in np.hstack([sums, [*X.T, y, np.ones(len(y))]])])
        return Discrete((sums[:2] / sums[3]).T, np.sign(sums[2]), sums[3])


class Discrete(Distribution):
    """A finite weighted sample. Labels ±1 stay as they are; of any other two, the greater is +1.

    Attributes:
        X, y, weights: the points, their labels as ±1, and their probabilities.
    """

    tolerance = 1e-11

    def __init__(self, X: Any, y: Any, weights: Any = None) -> None:
        try:
            self.X = np.array(dense(X), dtype=float)
            weights = np.ones(len(self.X)) if weights is None else np.asarray(weights, dtype=float)
        except (TypeError, ValueError):
            raise InputError("X and weights must hold numbers only. Leave out text columns.") from None
        if self.X.ndim != 2 or not self.X.size or not np.isfinite(self.X).all():
            raise InputError(
                "X must be a table of finite numbers with at least one row, and no missing cell."
            )
        if weights.shape != (len(self.X),) or not (np.all(weights >= 0) and 0 < weights.sum() < math.inf):
            raise InputError(f"weights must be {len(self.X)} numbers, none negative and not all 0.")
        labels = label_vector(y, len(self.X))
        classes = np.unique(labels)
        if len(classes) > 2:
            raise InputError(
                f"The theory is for two classes, and there are {len(classes)}: {listing(classes)}."
            )
        negative_only = len(classes) == 1 and classes[0] in (-1, 0)
        self.y = np.where((labels == classes[-1]) & (not negative_only), 1, -1)
        self.weights = weights / weights.sum()

    @cached_property
    def _support(self) -> "Discrete":
        held = self.weights > 0
        return self if held.all() else Discrete(self.X[held], self.y[held], self.weights[held])

    def atoms(self, count: int) -> "Discrete":
        return self._support

    def sample(self, n: int, random_state: Any = None) -> tuple[Array, Array]:
        rows = np.random.default_rng(random_state).choice(len(self.y), n, p=self.weights)
        return self.X[rows], self.y[rows]

    def __repr__(self) -> str:
        if len(self.y) > 6:
            return f"Discrete(<{len(self.y):,} rows of {self.X.shape[1]} features>)"
        return f"Discrete({self.X.tolist()}, {self.y.tolist()}, weights={self.weights.tolist()})"


class _Curves(Distribution, Parameters):
    """Uniform on a few curves, each with its own mass and η."""

    tolerance = 3e-4
    radius: float

    def __init__(self, radius: float) -> None:
        if not (isinstance(radius, Real) and 0 < radius < 1):
            raise InputError(f"{type(self).__name__} needs a radius between 0 and 1, not {radius!r}.")
        self.radius = radius

    def _pieces(self) -> tuple[Array, Array]:
        """The mass and the η of each curve."""
        raise NotImplementedError

    def _points(self, piece: Array, along: Array) -> Array:
        """The points at the shares ``along`` of the given curves."""
        raise NotImplementedError

    def atoms(self, count: int) -> Discrete:
        return _trapezoid(type(self), self.radius, count)  # type: ignore[arg-type]

    def sample(self, n: int, random_state: Any = None) -> tuple[Array, Array]:
        random, (masses, etas) = np.random.default_rng(random_state), self._pieces()
        piece = random.choice(len(masses), n, p=masses)
        return self._points(piece, random.random(n)), np.where(random.random(n) < etas[piece], 1, -1)


@lru_cache(maxsize=8)
def _trapezoid(kind: type[_Curves], radius: float, count: int) -> Discrete:
    curves, parts = kind(radius), []
    for piece, (mass, eta) in enumerate(zip(*curves._pieces(), strict=True)):
        along = np.linspace(0, 1, 2 * math.ceil(count * mass / 2) + 3)
        X = curves._points(np.full(len(along), piece), along)
        weights = np.where(along % 1, 1, 0.5) * mass / (len(along) - 1)
        parts += [
            (X, np.full(len(X), y), weights * chance) for y, chance in ((1, eta), (-1, 1 - eta)) if chance
        ]
    return Discrete(*map(np.concatenate, zip(*parts, strict=True)))


class UnitCircle(_Curves):
    """x uniform on the unit circle. With σ = 2·arccos(radius), η is 1 on the angles (0, σ), ¼ on (σ, π), 0 on
    (π, σ + π) and 1 on (σ + π, 2π). The best linear model has adversarial risk 1 − σ/π, at the angle σ/2."""

    @property
    def _edges(self) -> Array:
        sigma = 2 * math.acos(self.radius)
        return np.array([0, sigma, math.pi, sigma + math.pi, 2 * math.pi])

    def _pieces(self) -> tuple[Array, Array]:
        return np.diff(self._edges) / (2 * math.pi), np.array([1, 0.25, 0, 1])

    def _points(self, piece: Array, along: Array) -> Array:
        angles = self._edges[piece] + along * np.diff(self._edges)[piece]
        return np.column_stack([np.cos(angles), np.sin(angles)])


class Segments(_Curves):
    """With equal chance, y·x is (γ̂, z) for y = ±1, with z uniform on [0, √(1 − γ̂²)]. w = (1, 0) has
    adversarial risk 0."""

    @property
    def offset(self) -> float:
        """γ̂ = (1 + 99·radius)/100."""
        return round((1 + 99 * self.radius) / 100, 15)

    def _pieces(self) -> tuple[Array, Array]:
        return np.array([0.5, 0.5]), np.array([1.0, 0.0])

    def _points(self, piece: Array, along: Array) -> Array:
        heights = along * math.sqrt(1 - self.offset**2)
        return (1 - 2 * piece)[:, None] * np.column_stack([np.full(len(along), self.offset), heights])
