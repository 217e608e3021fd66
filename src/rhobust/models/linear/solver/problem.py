"""What stays the same during one fit: the rows, the features in use, and the solver's coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, is_sparse
from rhobust._utils.standardising import Standardiser
from rhobust.threat import Region

#: So many rows, and so many for each parameter, are enough to tell a good model from a poor one.
_FEW_ROWS, _ROWS_PER_PARAMETER = 3000, 10


@dataclass(frozen=True, eq=False)
class Problem:
    """Labelled rows, and how the solver's parameters act on them.

    The parameters θ have shape (starts, scores, features + 1), with one score for two classes. They act on
    standardised rows, and the last entry is the intercept.

    Attributes:
        X: the user's rows, less the sparse columns that hold nothing.
        columns, width: where the columns of ``X`` are among the user's own, and how many those are.
        movers: for each class, whether its rows may change.
    """

    X: Matrix
    labels: Array
    movers: Array
    intercept: bool
    standardiser: Standardiser
    columns: Array
    width: int

    @classmethod
    def of(
        cls, X: Matrix, labels: Array, weights: Array, region: Region, movers: Array, intercept: bool
    ) -> tuple["Problem", Region]:
        """The problem, and the region on its columns."""
        width = X.shape[1]
        columns = _columns_in_use(X, region)
        if len(columns) < width:
            indices = np.searchsorted(columns, X.indices).astype(X.indices.dtype)
            X = sparse.csr_array((X.data, indices, X.indptr), (X.shape[0], len(columns)))
            region = _on_columns(region, columns)
        coded = region.binary.copy()
        for group in region.groups:
            coded[group] = True
        budgets = region.radius * region.scale
        standardiser = Standardiser.of(X, weights, budgets, coded=coded, centred=intercept)
        return cls(X, labels, movers, intercept, standardiser, columns, width), region

    @property
    def classes(self) -> int:
        return len(self.movers)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of one start's θ."""
        return (1 if self.classes == 2 else self.classes), len(self.columns) + 1

    @property
    def size(self) -> int:
        """How many parameters one start has."""
        return self.shape[0] * self.shape[1]

    @property
    def few_rows(self) -> int:
        """How many rows are enough to tell a good model from a poor one."""
        return max(_FEW_ROWS, _ROWS_PER_PARAMETER * self.size)

    @cached_property
    def free(self) -> Array:
        """Which entries of a row of θ may differ from 0. A constant feature gets no weight."""
        return np.append(self.standardiser.inverse_scale > 0, self.intercept)

    def constant(self, label: int, margin: float) -> Array:
        """A batch of one θ that always predicts the class, by this margin."""
        theta = np.zeros((1, *self.shape))
        theta[0, :, -1] = margin * (2 * label - 1 if self.classes == 2 else np.arange(self.classes) == label)
        return theta

    def widened(self, values: Array) -> Array:
        """Values for the columns in use, along the last axis, as values for all of the user's columns."""
        result = np.zeros((*values.shape[:-1], self.width))
        result[..., self.columns] = values
        return result

    def in_raw_units(self, theta: Array) -> tuple[Array, Array]:
        """One θ as the coefficients and intercepts of a model on the user's own features."""
        coef, intercept = self.standardiser.fold(theta[:, :-1], theta[:, -1])
        return self.widened(coef), intercept


def _columns_in_use(X: Matrix, region: Region) -> Array:
    """All but the sparse columns that hold nothing. An empty category or marker is one that a lie can set."""
    if not is_sparse(X):
        return np.arange(X.shape[1])
    used = np.zeros(X.shape[1], dtype=bool)
    for columns in (0, X.indices, *region.groups):
        used[columns] = True
    marked = region.absent >= 0
    used[marked] = used[region.absent[marked]] = True
    return np.flatnonzero(used)


def _on_columns(region: Region, columns: Array) -> Region:
    """The whole region on rising columns that include its groups and markers."""
    absent = region.absent[columns]
    return replace(
        region.take(columns),
        absent=np.where(absent >= 0, np.searchsorted(columns, absent), -1),
        flips=region.flips,
        lies=region.lies,
        groups=tuple(np.searchsorted(columns, group) for group in region.groups),
    )
