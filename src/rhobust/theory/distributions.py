"""Distributions of (x, y) with y = ±1."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property, lru_cache
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from rhobust._utils.arrays import Array, dense
from rhobust._utils.errors import InputError, listing
from rhobust._utils.labels import label_vector
from rhobust._utils.parameters import Parameters
from rhobust.losses.intervals import Bounds
from rhobust.theory.hypotheses import Hypotheses
from rhobust.theory.pieces import TAIL_DEVIATIONS, Boxes, Masses, Pieces, Slices
from rhobust.threat.ball import norm

Seed = int | np.random.Generator | None

#: The points of the quadrature rule for figures that need no proof.
QUADRATURE = 4000
#: Monte Carlo draws this many samples at a time, and merges those in one square of this side.
BATCH, MERGED_SIDE = 500_000, 2.0**-13
#: The quadrature grid of a mixture covers this many standard deviations, which leaves out 1e-6 of its mass.
GRID_DEVIATIONS = 5
#: A Gaussian is cut finely up to this many standard deviations, beyond which 1e-15 of its mass lies.
BULK_DEVIATIONS = 8.0
#: Its tails are cut here. They weigh next to nothing, yet they decide where the loss is 0 or level on the bulk.
TAIL_CUTS = (TAIL_DEVIATIONS, 24.0, 16.0, 12.0, 10.0, 9.0)


class Distribution:
    """Anything whose risks can be summed over weighted points."""

    def atoms(self, count: int) -> "Discrete":
        """A quadrature rule of about ``count`` points."""
        raise NotImplementedError

    def pieces(self, count: int) -> Pieces | None:
        """About ``count`` pieces that cover it. Without them risks are estimated, and nothing is proved."""
        return None

    @property
    def hull_vertices(self) -> "Discrete | None":
        """Points whose convex hull, label by label, is its support; None unless x decides the label."""
        return None

    def sample(self, n: int, random_state: Seed = None) -> tuple[Array, Array]:
        """``n`` independent rows X and labels y."""
        raise NotImplementedError

    def monte_carlo(self, n: int, random_state: Seed = None) -> "Discrete":
        """The empirical distribution of ``n`` samples in the plane, in memory that does not grow with ``n``.

        Samples of one label in one small square are merged at their mean.
        """
        random, keys, sums = np.random.default_rng(random_state), np.empty(0, np.int64), np.empty((4, 0))
        for start in range(0, n, BATCH):
            X, y = self.sample(min(BATCH, n - start), random)
            cells = np.floor(X / MERGED_SIDE).astype(np.int64)
            keys, at = np.unique(
                np.append(keys, (cells[:, 0] << 32) + 2 * cells[:, 1] + (y > 0)), return_inverse=True
            )
            sums = np.array([np.bincount(at, part) for part in np.hstack([sums, [*X.T, y, np.ones(len(y))]])])
        return Discrete((sums[:2] / sums[3]).T, np.sign(sums[2]), sums[3])


def check_distribution(distribution: Distribution) -> None:
    if not isinstance(distribution, Distribution):
        raise InputError(
            f"distribution must come from rhobust.theory, such as Discrete(X, y), not {distribution!r}."
        )


class Discrete(Distribution):
    """A finite weighted sample. Labels ±1 stay as they are; of any other two, the greater is +1.

    Attributes:
        X, y, weights: the points, their labels as ±1, and their probabilities.
    """

    def __init__(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> None:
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
        self.weights, self._given = weights / weights.sum(), np.array(weights)

    @cached_property
    def _support(self) -> "Discrete":
        held = self.weights > 0
        return self if held.all() else Discrete(self.X[held], self.y[held], self._given[held])

    @cached_property
    def masses(self) -> Masses:
        return Masses(self._given)

    @cached_property
    def locations(self) -> tuple[Array, Array, Array]:
        """The distinct points, the one that each row is at, and P(y = +1 | x) at each, as a fraction."""
        points, place = np.unique(self.X + 0.0, axis=0, return_inverse=True)
        positive, whole = np.zeros((2, len(points)), dtype=object)
        np.add.at(whole, place, self.masses.counts)
        np.add.at(positive, place[self.y > 0], self.masses.counts[self.y > 0])
        return points, place, np.array(list(map(Fraction, positive, whole)))

    def within(self, hypotheses: Hypotheses) -> Hypotheses:
        """The set, asked about the norms of these points too. They are rounded outwards to twelve decimals."""
        sizes, unit = norm(self.X, hypotheses.p), 10.0**12
        least, greatest = (
            math.floor(sizes.min() * (1 + 4e-16) * unit),
            math.ceil(sizes.max() * (1 - 4e-16) * unit),
        )
        return hypotheses.holding(least / unit, greatest / unit)

    def moved(self, X: Array, y: Array) -> "Discrete":
        """The same weights on other points."""
        return Discrete(X, y, self._given)

    def atoms(self, count: int = 0) -> "Discrete":
        return self._support

    def pieces(self, count: int = 0) -> Boxes:
        points = self._support
        return Boxes(points.y, points._given, points.X, np.zeros_like(points.X))

    def sample(self, n: int, random_state: Seed = None) -> tuple[Array, Array]:
        rows = np.random.default_rng(random_state).choice(len(self.y), n, p=self.weights)
        return self.X[rows], self.y[rows]

    def __repr__(self) -> str:
        if len(self.y) > 6:
            return f"Discrete(<{len(self.y):,} rows of {self.X.shape[1]} features>)"
        return f"Discrete({self.X.tolist()}, {self.y.tolist()}, weights={self.weights.tolist()})"


class _Curves(Distribution, Parameters):
    """Uniform on a few curves, each with its own mass and η."""

    radius: float
    #: 1 for curves that bend no more than the unit circle, and 0 for straight ones.
    _curvature: float

    def __init__(self, radius: float) -> None:
        if not (isinstance(radius, Real) and 0 < radius < 1):
            raise InputError(f"{type(self).__name__} needs a radius between 0 and 1, not {radius!r}.")
        self.radius = radius

    def _curves(self) -> tuple[Array, Array]:
        """The mass and the η of each curve."""
        raise NotImplementedError

    def _points(self, curve: Array, along: Array) -> Array:
        """The points at the shares ``along`` of the given curves."""
        raise NotImplementedError

    def atoms(self, count: int) -> Discrete:
        return _trapezoid(type(self), self.radius, count)  # type: ignore[arg-type]

    def pieces(self, count: int) -> Boxes:
        """Short stretches of the curves. None strays from its chord by more than its length squared."""
        parts = []
        for curve, (mass, eta) in enumerate(zip(*self._curves(), strict=True)):
            steps = math.ceil(count * mass) + 1
            ends = self._points(np.full(steps + 1, curve), np.linspace(0, 1, steps + 1))
            chords = np.diff(ends, axis=0)
            half_widths = abs(chords) / 2 + self._curvature * np.square(chords).sum(axis=1, keepdims=True)
            parts += [
                (
                    np.full(steps, y),
                    np.full(steps, mass * chance / steps),
                    ends[:-1] + chords / 2,
                    half_widths,
                )
                for y, chance in ((1, eta), (-1, 1 - eta))
                if chance
            ]
        return Boxes(*map(np.concatenate, zip(*parts, strict=True)))

    def sample(self, n: int, random_state: Seed = None) -> tuple[Array, Array]:
        random, (masses, etas) = np.random.default_rng(random_state), self._curves()
        curve = random.choice(len(masses), n, p=masses)
        return self._points(curve, random.random(n)), np.where(random.random(n) < etas[curve], 1, -1)


@lru_cache(maxsize=8)
def _trapezoid(kind: type[_Curves], radius: float, count: int) -> Discrete:
    curves, parts = kind(radius), []
    for curve, (mass, eta) in enumerate(zip(*curves._curves(), strict=True)):
        along = np.linspace(0, 1, 2 * math.ceil(count * mass / 2) + 3)
        X = curves._points(np.full(len(along), curve), along)
        weights = np.where(along % 1, 1, 0.5) * mass / (len(along) - 1)
        parts += [
            (X, np.full(len(X), y), weights * chance) for y, chance in ((1, eta), (-1, 1 - eta)) if chance
        ]
    return Discrete(*map(np.concatenate, zip(*parts, strict=True)))


class UnitCircle(_Curves):
    """x uniform on the unit circle. With σ = 2·arccos(radius), η is 1 on the angles (0, σ), ¼ on (σ, π), 0 on
    (π, σ + π) and 1 on (σ + π, 2π). The best linear model has adversarial risk 1 − σ/π, at the angle σ/2."""

    _curvature = 1.0

    @property
    def _edges(self) -> Array:
        sigma = 2 * math.acos(self.radius)
        return np.array([0, sigma, math.pi, sigma + math.pi, 2 * math.pi])

    def _curves(self) -> tuple[Array, Array]:
        return np.diff(self._edges) / (2 * math.pi), np.array([1, 0.25, 0, 1])

    def _points(self, curve: Array, along: Array) -> Array:
        angles = self._edges[curve] + along * np.diff(self._edges)[curve]
        return np.column_stack([np.cos(angles), np.sin(angles)])


class Segments(_Curves):
    """With equal chance, y·x is (γ̂, z) for y = ±1, with z uniform on [0, √(1 − γ̂²)]. w = (1, 0) has
    adversarial risk 0."""

    _curvature = 0.0

    @property
    def hull_vertices(self) -> Discrete:
        return Discrete(self._points(np.array([0, 0, 1, 1]), np.array([0.0, 1, 0, 1])), [1, 1, -1, -1])

    @property
    def offset(self) -> float:
        """γ̂ = (1 + 99·radius)/100."""
        return round((1 + 99 * self.radius) / 100, 15)

    def _curves(self) -> tuple[Array, Array]:
        return np.array([0.5, 0.5]), np.array([1.0, 0.0])

    def _points(self, curve: Array, along: Array) -> Array:
        heights = along * math.sqrt(1 - self.offset**2)
        return (1 - 2 * curve)[:, None] * np.column_stack([np.full(len(along), self.offset), heights])


class GaussianMixture(Distribution, Parameters):
    """Gaussians in the plane, each with one label. Its risks come from its formula and not from samples.

    Args:
        means: (components, 2).
        covariances: one for all components or one for each; each is a variance or a 2 × 2 matrix.
        y: each component's label.
        weights: each component's probability. By default they are equal.

    >>> GaussianMixture([[0.4, 0], [-0.4, 0]], 0.04, [1, -1]).sample(5, 0)[0].shape
    (5, 2)
    """

    def __init__(
        self, means: ArrayLike, covariances: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None
    ) -> None:
        self.means, self.covariances, self.y, self.weights = means, covariances, y, weights
        self._centres = Discrete(means, y, weights)
        if self._centres.X.shape[1] != 2:
            raise InputError(
                f"means must be points in the plane, not rows of {self._centres.X.shape[1]} numbers."
            )
        self._factors = _cholesky_factors(covariances, len(self._centres.y))

    def atoms(self, count: int) -> Discrete:
        """One grid for all components, so that both labels can meet at a point."""
        half_widths = GRID_DEVIATIONS * np.linalg.norm(self._factors, axis=2)
        low, high = (self._centres.X - half_widths).min(axis=0), (self._centres.X + half_widths).max(axis=0)
        box = list(zip(low, high, strict=True))
        return Density(self._grid_masses(1), self._grid_masses(-1), box, max(8, math.isqrt(count))).atoms(
            count
        )

    def _grid_masses(self, label: int) -> Callable[[Array], Array]:
        """Each component keeps its weight, even one that is narrower than the grid's cells."""
        from scipy.special import softmax

        def masses(X: Array) -> Array:
            whitened = np.linalg.solve(self._factors, X.T - self._centres.X[:, :, None])
            shares = softmax(-np.square(whitened).sum(axis=1) / 2, axis=1)
            return (self._centres.weights * (self._centres.y == label)) @ shares

        return masses

    def pieces(self, count: int) -> Slices:
        from scipy.special import ndtr, ndtri

        held = np.flatnonzero(self._centres.weights)
        # Cuts at the quantiles of a Gaussian twice as wide keep both the masses and the widths small.
        steps = max(count // len(held) // 2, 50)
        bulk = 2 * ndtri(np.linspace(ndtr(-BULK_DEVIATIONS / 2), 0.5, steps + 1))
        cuts = np.append(np.negative(TAIL_CUTS), bulk)
        half = np.diff(ndtr(cuts))
        edges, masses = np.append(cuts, -cuts[-2::-1]), np.append(half, half[::-1])
        component = np.repeat(held, len(masses))
        z = Bounds(np.tile(edges[:-1], len(held)), np.tile(edges[1:], len(held)))
        weights = np.outer(self._centres.weights[held], masses).ravel()
        return Slices(self._centres.y[component], weights, self._centres.X, self._factors, component, z)

    def sample(self, n: int, random_state: Seed = None) -> tuple[Array, Array]:
        random = np.random.default_rng(random_state)
        component = random.choice(len(self._factors), n, p=self._centres.weights)
        offsets = (self._factors[component] @ random.normal(size=(n, 2, 1)))[:, :, 0]
        return self._centres.X[component] + offsets, self._centres.y[component]


def _cholesky_factors(covariances: ArrayLike, count: int) -> Array:
    try:
        given = np.asarray(covariances, dtype=float)
        matrices = np.broadcast_to(
            given if given.ndim > 1 else given[..., None, None] * np.eye(2), (count, 2, 2)
        )
        if np.isfinite(matrices).all() and np.allclose(matrices, matrices.mT, rtol=1e-12, atol=0):
            return np.linalg.cholesky(matrices)
    except (TypeError, ValueError):
        pass
    raise InputError(
        "covariances must be a variance above 0 or a positive definite 2 × 2 matrix, for all components or for each."
    )


class Density(Distribution):
    """Your own density in a rectangle. It is read at the centre of each cell of a grid, and is level on the cell.

    Args:
        positive, negative: the joint density of x and each label, up to one common factor. Each takes points
            (n, 2) and gives n heights.
        bounds: [(least, greatest) of x₁, (least, greatest) of x₂].
        resolution: the number of cells along each side.
    """

    def __init__(
        self,
        positive: Callable[[Array], Array],
        negative: Callable[[Array], Array],
        bounds: ArrayLike = ((-1, 1), (-1, 1)),
        resolution: int = 64,
    ) -> None:
        box = np.asarray(bounds, dtype=float)
        if box.shape != (2, 2) or not (np.isfinite(box).all() and np.all(box[:, 0] < box[:, 1])):
            raise InputError(f"bounds must be (least, greatest) for each of two coordinates, not {bounds!r}.")
        if not (isinstance(resolution, Integral) and 1 <= resolution <= 1000):
            raise InputError(f"resolution must be a whole number from 1 to 1000, not {resolution!r}.")
        self._side: Array = (box[:, 1] - box[:, 0]) / resolution
        centres = box[:, 0] + self._side * (np.indices((resolution, resolution)).reshape(2, -1).T + 0.5)
        heights = [np.asarray(density(centres), dtype=float) for density in (positive, negative)]
        usable = all(
            own.shape == (len(centres),) and np.all((own >= 0) & (own < math.inf)) for own in heights
        )
        if not (usable and np.any(heights)):
            raise InputError(
                "A density must give one finite height for each row, none negative and not all 0."
            )
        labels = np.repeat([1, -1], len(centres))
        self._cells: Discrete = Discrete(np.tile(centres, (2, 1)), labels, np.concatenate(heights)).atoms()

    def atoms(self, count: int) -> Discrete:
        return self._cells

    def pieces(self, count: int) -> Boxes:
        """Its cells, each cut up further if ``count`` allows."""
        cuts = max(1, math.isqrt(count // len(self._cells.y)))
        offsets = self._side * ((np.indices((cuts, cuts)).reshape(2, -1).T + 0.5) / cuts - 0.5)
        centres = (self._cells.X[:, None] + offsets).reshape(-1, 2)
        y, weights = (np.repeat(column, len(offsets)) for column in (self._cells.y, self._cells.weights))
        return Boxes(y, weights, centres, np.broadcast_to(self._side / cuts / 2, centres.shape))

    def sample(self, n: int, random_state: Seed = None) -> tuple[Array, Array]:
        random = np.random.default_rng(random_state)
        X, y = self._cells.sample(n, random)
        return X + self._side * random.uniform(-0.5, 0.5, X.shape), y

    def __repr__(self) -> str:
        return f"Density(<{len(self._cells.y):,} cells>)"
