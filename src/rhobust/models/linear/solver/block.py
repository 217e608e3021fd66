"""A block of rows, and the linear maps between θ and its margins, each with its transpose.

Shapes: S starts, K scores, L classes in the block, d features, n rows. With two classes K is 1. With more, a
row has a margin against every class, of which the one against its own means nothing.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rhobust._utils.arrays import Array, Matrix, chunks, is_sparse
from rhobust.models.linear.solver.problem import Problem
from rhobust.threat import Region
from rhobust.threat.reach import Reach

#: Up to this width, products are so much faster on whole columns that a kept block is worth transposing.
_NARROW = 64
#: So many cells are standardised at a time, which stay in the cache while they are transposed.
_CHUNK_CELLS = 1 << 16
#: Dense products are the faster for so many cells, and for so many more for each stored one.
_ALWAYS_DENSE, _DENSE_CELLS_PER_STORED = 1 << 15, 2


@dataclass(frozen=True, eq=False)
class Block:
    """Rows in order of class, at the positions ``members`` of a sample.

    Attributes:
        Z: (d, n): the standardised rows, as columns.
        classes, counts: (L,): the classes that are present, and how many rows each has.
        reach: None if none of the rows may change. It differs from row to row only if L is 1.
    """

    members: Array
    Z: Matrix
    weights: Array
    classes: Array
    counts: Array
    reach: Reach | None

    @classmethod
    def of(
        cls, problem: Problem, region: Region, rows: Array, members: Array, weights: Array, kept: bool
    ) -> "Block":
        """The block of these rows of the problem, in the precision of ``weights``."""
        dtype, counts = weights.dtype.type, np.bincount(problem.labels[rows])
        classes, reach = np.flatnonzero(counts), None
        if problem.movers[classes].any():
            distinct = rows if region.per_row or region.discrete else rows[:1]
            reach = Reach(region, _fastest_form(problem.X[distinct]), dtype, most_trials=0)
        Z = _standardised(problem, rows, dtype, kept)
        return cls(members, Z, weights, classes, counts[classes], reach)

    @cached_property
    def _rows(self) -> Matrix:
        """The transpose of Z, which SciPy would otherwise set up for each product."""
        return self.Z.T

    @cached_property
    def _starts(self) -> Array:
        return self.counts.cumsum() - self.counts

    @cached_property
    def _signs(self) -> Array:
        """With two classes: −1 for each row of the first, and 1 for each of the second."""
        return np.repeat(2 * self.classes - 1, self.counts).astype(self.weights.dtype)

    @cached_property
    def own(self) -> tuple[slice, Array, Array]:
        """With more classes: the index of each row's own class in an array (S, K, n)."""
        return slice(None), np.repeat(self.classes, self.counts), np.arange(len(self.weights))

    def margins(self, theta: Array) -> Array:
        """(S, K, n): the margins of the rows as they stand."""
        flat = theta.reshape(-1, theta.shape[2]).astype(self.weights.dtype)
        scores = (
            np.ascontiguousarray(self._rows.dot(flat[:, :-1].T).T)
            if is_sparse(self.Z)
            else flat[:, :-1] @ self.Z
        )
        scores += flat[:, -1:]
        scores = scores.reshape(*theta.shape[:2], -1)
        if theta.shape[1] == 1:
            return np.multiply(scores, self._signs, out=scores)
        return np.subtract(scores[self.own][:, None], scores, out=scores)

    def score_slopes(self, slopes: Array) -> Array:
        """(S, K, n): from a function's slopes in the margins to those in the scores."""
        if slopes.shape[1] == 1:
            return slopes * self._signs
        result = -slopes
        result[self.own] = slopes.sum(axis=1)
        return result

    def sums(self, values: Array, squared: bool = False) -> Array:
        """(S, K, d + 1): the sums over the rows of values (S, K, n) times each feature, and times 1."""
        flat = values.reshape(-1, values.shape[2])
        Z = self.Z if not squared else self.Z.power(2) if is_sparse(self.Z) else np.square(self.Z)
        total = np.empty((len(flat), Z.shape[0] + 1))
        total[:, :-1], total[:, -1] = (Z @ flat.T).T if is_sparse(Z) else flat @ Z.T, flat.sum(axis=1)
        return total.reshape(*values.shape[:2], -1)

    def differences(self, theta: Array) -> Array:
        """(S, L, K, ·): what each class has of θ, less what each rival has."""
        if theta.shape[1] == 1:
            return theta[:, None] * (2 * self.classes - 1)[:, None, None]
        return theta[:, self.classes, None] - theta[:, None]

    def from_differences(self, slopes: Array) -> Array:
        """(S, K, ·): from a function's slopes in ``differences`` to those in θ."""
        if slopes.shape[2] == 1:
            return (2.0 * self.classes - 1) @ slopes[:, :, 0][:, None]
        result = -slopes.sum(axis=1)
        result[:, self.classes] += slopes.sum(axis=2)
        return result

    def to_rows(self, values: Array) -> Array:
        """From (S, L, K, 1 or n) to something that broadcasts to (S, K, n)."""
        values = values.astype(self.weights.dtype, copy=False)
        if len(self.classes) == 1:
            return values[:, 0]
        return np.repeat(values[..., 0].swapaxes(1, 2), self.counts, axis=2)

    def class_sums(self, values: Array) -> Array:
        """From (S, K, n) to the sums over each class's rows, (S, L, K, 1)."""
        return np.add.reduceat(values, self._starts, axis=2).swapaxes(1, 2)[..., None]


def _fastest_form(X: Matrix) -> Matrix:
    if is_sparse(X) and X.shape[0] * X.shape[1] <= _ALWAYS_DENSE + _DENSE_CELLS_PER_STORED * X.nnz:
        return X.toarray()
    return X


def _standardised(problem: Problem, rows: Array, dtype: type, kept: bool) -> Matrix:
    """The rows as columns. Dense ones are read a chunk at a time."""
    X, standardiser = problem.X, problem.standardiser
    if is_sparse(X):
        return _fastest_form(standardiser.apply(X[rows]).astype(dtype)).T
    width = X.shape[1]
    Z: Array = np.empty((width, len(rows)), dtype, order="C" if kept and width <= _NARROW else "F")
    for part in chunks(len(rows), width, _CHUNK_CELLS):
        Z[:, part] = standardiser.apply(X[rows[part]]).T
    return Z
