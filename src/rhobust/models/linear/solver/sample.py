"""Training rows as the solver reads them: class by class, in blocks, in well-scaled coordinates."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from rhobust._utils.arrays import Array, Matrix, chunks, column_moments, is_sparse, row_cells
from rhobust.threat import Region
from rhobust.threat.reach import Reach

_BLOCK_CELLS = 1 << 18
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Problem:
    """What stays the same during one fit.

    The solver's parameters θ have shape (starts, scores, features + 1), with one score for two classes.
    They act on (x − centre)·zoom, so features of any size are alike to it; the last entry is the intercept.
    """

    X: Matrix
    labels: Array
    movers: Array
    intercept: bool
    centre: Array
    zoom: Array

    @property
    def classes(self) -> int:
        return len(self.movers)

    @cached_property
    def contrasts(self) -> Array:
        """(classes, rivals, scores): turns θ into each class's score less each rival's."""
        if self.classes == 2:
            return np.array([[[-1.0]], [[1.0]]])
        eye = np.eye(self.classes)
        return np.array([row - np.delete(eye, label, axis=0) for label, row in enumerate(eye)])

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of one start's θ."""
        return self.contrasts.shape[2], len(self.zoom) + 1

    @property
    def few_rows(self) -> int:
        """How many rows are enough to tell a good model from a poor one."""
        return max(3000, 10 * self.shape[0] * self.shape[1])

    @cached_property
    def free(self) -> Array:
        """Which entries of a row of θ may differ from 0."""
        return np.append(self.zoom > 0, self.intercept)

    def in_raw_units(self, theta: Array) -> tuple[Array, Array]:
        """One θ as the coefficients and intercepts of a model on the user's own features."""
        coef = theta[:, :-1] * self.zoom
        return coef, theta[:, -1] - coef @ self.centre


@dataclass(frozen=True)
class Block:
    """Rows of one class, at the positions ``members`` of a sample.

    ``Z`` holds them as columns, in the solver's coordinates.
    """

    label: int
    members: Array
    Z: Matrix
    weights: Array
    reach: Reach | None


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows of a problem, with weights, under a region.

    ``kept`` says whether blocks that fit in memory stay there between passes.
    """

    problem: Problem
    region: Region
    rows: Array
    weights: Array
    dtype: type = np.float32
    kept: bool = True

    @classmethod
    def of(
        cls, X: Matrix, labels: Array, weights: Array, region: Region, movers: Array, intercept: bool
    ) -> "Sample":
        """All rows that have weight. A feature that is constant among them gets no weight in the model."""
        mean, std = column_moments(X, weights)
        varies = std > 1e-7 * abs(mean) * is_sparse(X)
        centre = mean if intercept and not is_sparse(X) else np.zeros_like(mean)
        usable = varies if intercept else varies | (mean != 0) & (region.scale > 0)
        spread = np.hypot(np.hypot(std, mean - centre), region.radius * region.scale)
        coded = region.binary.copy()
        for group in region.groups:
            coded[group] = True
        spread[coded] = 0.5  # a rare word or category must not look like a large one
        zoom = np.divide(1, spread, out=np.zeros_like(spread), where=usable)
        rows = np.flatnonzero(weights)
        shares = weights[rows] / weights.sum()
        return cls(Problem(X, labels, movers, intercept, centre, zoom), region, rows, shares)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def labels(self) -> Array:
        return self.problem.labels[self.rows]

    @cached_property
    def class_weights(self) -> Array:
        return np.bincount(self.labels, self.weights, self.problem.classes)

    def draw(self, count: int, random: np.random.Generator) -> "Sample":
        """About ``count`` rows that stand for all. Rare classes get more than their share of them."""
        if len(self) <= count:
            return self
        quota = np.sqrt(self.class_weights)
        chosen, weights = [], []
        for label, wanted in enumerate(np.ceil(count * quota / quota.sum()).astype(int)):
            members = np.flatnonzero(self.labels == label)
            picks = np.sort(random.choice(members, min(wanted, len(members)), replace=False, shuffle=False))
            chosen.append(self.rows[picks])
            weights.append(self.weights[picks] * self.class_weights[label] / (self.weights[picks].sum() or 1))
        return replace(self, rows=np.concatenate(chosen), weights=np.concatenate(weights))

    def focus(self, distances: Array, count: int, random: np.random.Generator) -> "Sample":
        """The ``count``/2 rows of least distance, and as many again that stand for all others."""
        near = distances < np.partition(distances, count // 2)[count // 2]
        far = replace(self, rows=self.rows[~near], weights=self.weights[~near]).draw(count // 2, random)
        rows, weights = np.append(self.rows[near], far.rows), np.append(self.weights[near], far.weights)
        return replace(self, rows=rows, weights=weights)

    def portable(self) -> "Sample":
        """The same sample with a copy of its own rows in place of all of X, to send to a worker."""
        problem = replace(self.problem, X=self.problem.X[self.rows], labels=self.labels)
        return replace(self, problem=problem, rows=np.arange(len(self)))

    @property
    def capacity(self) -> int:
        """How many rows may be kept as blocks between passes. Larger samples are read from X each time."""
        X = self.problem.X
        copies = 1 + 4 * self.region.per_row + 6 * bool(self.region.flips)
        row = (row_cells(X) * copies + 4) * np.dtype(self.dtype).itemsize
        share = min(0.55 * X.shape[0] * row_cells(X) * X.dtype.itemsize, 512 << 20)
        return int(max(min(40_000, (512 << 20) / row), share / row))

    @cached_property
    def _parts(self) -> list[tuple[int, Array]]:
        """The class and the members of each block."""
        problem = self.problem
        width = max(
            min(row_cells(problem.X), 256 if self._blocks is None else 128), 8 * problem.contrasts.shape[1]
        )
        classes = (np.flatnonzero(self.labels == label) for label in range(problem.classes))
        return [
            (label, rows[part])
            for label, rows in enumerate(classes)
            for part in chunks(len(rows), width, _BLOCK_CELLS)
        ]

    @cached_property
    def _blocks(self) -> dict[int, Block] | None:
        return {} if self.kept and (is_sparse(self.problem.X) or len(self) <= self.capacity) else None

    def map(self, work: Callable[[Block], T]) -> Iterator[T]:
        """``work`` on each block, in an order that does not depend on the threads.

        Blocks that are read afresh are shared among as many threads as the linear algebra library may use.
        """
        blocks, parts = self._blocks, self._parts

        def one(at: int) -> T:
            if blocks is None:
                return work(self._block(*parts[at]))
            return work(blocks.get(at) or blocks.setdefault(at, self._block(*parts[at])))

        if blocks is not None:  # the time goes into products, which use all cores as they are
            yield from map(one, range(len(parts)))
            return
        threads = max((library["num_threads"] for library in _blas().info()), default=1)
        with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
            yield from pool.map(one, range(len(parts)))

    def _block(self, label: int, members: Array) -> Block:
        problem, raw = self.problem, self.problem.X[self.rows[members]]
        reach = Reach(self.region, raw, self.dtype, most_trials=0) if problem.movers[label] else None
        if is_sparse(raw):
            Z = raw.multiply(problem.zoom).astype(self.dtype).tocsr().T
        else:
            raw = raw - problem.centre
            raw *= problem.zoom
            Z = raw.T.astype(
                self.dtype, order="C" if raw.shape[1] <= 64 and self._blocks is not None else "K"
            )
        return Block(label, members, Z, self.weights[members].astype(self.dtype), reach)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
