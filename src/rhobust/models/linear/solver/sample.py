"""Weighted training rows as the solver reads them: in order of class, a block at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from rhobust._utils.arrays import Array, Matrix, chunks, is_sparse, row_cells
from rhobust.models.linear.solver.block import Block
from rhobust.models.linear.solver.problem import Problem
from rhobust.threat import Region

T = TypeVar("T")

#: A block that is read afresh in each pass has about so many cells, and at least so many rows.
_FRESH_CELLS, _FRESH_ROWS = 1 << 18, 1024
#: A block that is kept has at most so many cells, and so many margins: few calls, and margins in the cache.
_KEPT_CELLS, _KEPT_MARGINS = 1 << 21, 1 << 15
#: With many classes a block still has so many rows, for the sake of its matrix products.
_LEAST_ROWS = 1024
#: The differences between a block's classes and their rivals have at most so many cells.
_PAIR_CELLS = 1 << 15
#: Blocks are kept between passes for so many rows or bytes, or more if they take at most this share of X.
_ALWAYS_KEPT_ROWS, _ALWAYS_KEPT_BYTES, _KEPT_SHARE = 40_000, 16 << 20, 0.55
#: They never take more than this. With flips or lies, which are slow to set up, they may always take that much.
_MOST_KEPT_BYTES = 512 << 20
#: Beside its cells, a row of a block takes about the memory of so many: its weight, label and position.
_ROW_OVERHEAD = 4


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows of a problem under a region, with weights that add up to 1.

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
        """All rows that have weight."""
        rows = np.flatnonzero(weights)
        return cls(
            *Problem.of(X, labels, weights, region, movers, intercept), rows, weights[rows] / weights.sum()
        )

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def labels(self) -> Array:
        return self.problem.labels[self.rows]

    @cached_property
    def class_weights(self) -> Array:
        return np.bincount(self.labels, self.weights, self.problem.classes)

    @property
    def alike(self) -> bool:
        """Whether the attacker takes as much from one row of a class as from another."""
        return not (self.region.per_row or self.region.discrete)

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

    def only(self, chosen: Array) -> "Sample":
        """The rows of a mask, with their weights scaled to add up to 1."""
        return replace(
            self, rows=self.rows[chosen], weights=self.weights[chosen] / self.weights[chosen].sum()
        )

    def own_rows(self) -> Matrix:
        """The sample's rows of X, which are a copy unless they are all."""
        X = self.problem.X
        return X if len(self) == X.shape[0] and np.all(np.diff(self.rows) > 0) else X[self.rows]

    def portable(self) -> "Sample":
        """The same sample with a copy of its own rows in place of all of X, to send to a worker."""
        problem = replace(self.problem, X=self.own_rows(), labels=self.labels)
        return replace(self, problem=problem, rows=np.arange(len(self)))

    @property
    def capacity(self) -> int:
        """How many rows may be kept as blocks between passes. Larger samples are read from X each time."""
        X = self.problem.X
        copies = 1 + 2 * self.region.per_row + self.region.discrete
        row_bytes = (row_cells(X) * copies + _ROW_OVERHEAD) * np.dtype(self.dtype).itemsize
        share = _KEPT_SHARE * X.shape[0] * row_cells(X) * X.dtype.itemsize
        always = _MOST_KEPT_BYTES if self.region.discrete else _ALWAYS_KEPT_BYTES * copies
        rows = max(_ALWAYS_KEPT_ROWS, max(share, always) / row_bytes)
        return int(min(rows, _MOST_KEPT_BYTES / row_bytes))

    def map(self, work: Callable[[Block], T]) -> Iterator[T]:
        """``work`` on each block, in an order that does not depend on the threads.

        Blocks that are read afresh are shared among as many threads as the linear algebra library may use.
        """
        if self._keeps_blocks:  # the time goes into products, which use all cores as they are
            yield from map(work, self._blocks)
            return
        threads = max((library["num_threads"] for library in _blas().info()), default=1)
        with _blas().limit(limits=1), ThreadPoolExecutor(threads) as pool:
            yield from pool.map(lambda members: work(self._block(members)), self._parts)

    def release(self) -> None:
        """Give up the memory of the blocks, which are read again if they are needed."""
        vars(self).pop("_blocks", None)

    @cached_property
    def _keeps_blocks(self) -> bool:
        return self.kept and (is_sparse(self.problem.X) or len(self) <= self.capacity)

    @cached_property
    def _blocks(self) -> list[Block]:
        return [self._block(members) for members in self._parts]

    @cached_property
    def _parts(self) -> list[Array]:
        """The members of each block. Several classes share one only if their rows are ``alike``."""
        problem = self.problem
        cells = row_cells(problem.X)
        if self._keeps_blocks:
            height = max(min(_KEPT_CELLS // cells, _KEPT_MARGINS // problem.shape[0]), _LEAST_ROWS)
        else:
            height = max(_FRESH_CELLS // max(cells, problem.classes), _FRESH_ROWS)
        order = np.argsort(self.labels.astype(np.uint16), kind="stable")
        ends = np.bincount(self.labels, minlength=problem.classes).cumsum()
        together = max(_PAIR_CELLS // problem.size, 1) if self.alike else 1
        runs = np.split(order, ends[together - 1 :: together])
        return [run[part] for run in runs for part in chunks(len(run), 1, height)]

    def _block(self, members: Array) -> Block:
        weights = self.weights[members].astype(self.dtype)
        return Block.of(self.problem, self.region, self.rows[members], members, weights, self._keeps_blocks)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
