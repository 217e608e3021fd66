"""What stands between the matrix that the attacker moves and the features that a model takes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from rhobust._utils.arrays import Array, Matrix, dense
from rhobust.threat.steps import rounded_move

if TYPE_CHECKING:
    from rhobust.models.base import Case


#: A library's log or power may be out of order by this many units in the last place.
ULPS_OUT_OF_ORDER = 4


@dataclass(frozen=True, eq=False)
class NumberTerm:
    """The features that one column of numbers alone decides.

    Attributes:
        features: their positions.
        column: the matrix's column, in the user's own units.
        values: maps n numbers to (n, features) in float64, to the last digit as the real preprocessing does.
            Each feature is monotone between one of ``knots`` and the next. None if the number passes unchanged.
        knots: rising numbers, each the first of a new piece, such as the edges of bins.
        marker: the matrix's column that is 1 where the cell is missing, or -1.
        missing: the features of a missing cell. NaN where the model is left to deal with it.
        bent: whether some feature is not an affine function of the number.
    """

    features: Array
    column: int
    values: Callable[[Array], Array] | None = None
    knots: Array = field(default_factory=lambda: np.empty(0))
    marker: int = -1
    missing: Array | None = None
    bent: bool = False

    def numbers(self, X: Matrix) -> Array:
        """The column's cells, with NaN where they are missing."""
        numbers = dense(X[:, [self.column]]).ravel().astype(float)
        if self.marker >= 0:
            numbers[dense(X[:, [self.marker]]).ravel() != 0] = np.nan
        return numbers

    def features_at(self, numbers: Array) -> Array:
        """(..., features) for an array of such cells."""
        missing = np.isnan(numbers.ravel())
        present = np.where(missing, 0, numbers.ravel())
        features = present[:, None] if self.values is None else self.values(present)
        if missing.any():
            features[missing] = self.missing
        return features.reshape(*numbers.shape, -1)

    def range_in(self, case: "Case") -> tuple[Array, Array]:
        """The least and the greatest number that an ℓ∞ radius lets each row have."""
        region, column, numbers = case.region, self.column, self.numbers(case.X)
        budget = region.radius * region.scale[column] * case.movers[case.labels]
        low, high = (
            rounded_move(numbers, move, region.low[column], region.high[column], np.float64)
            for move in (-budget * region.fall[column], budget * region.rise[column])
        )
        return low, high

    def extreme_points(self, low: Array, high: Array) -> Array:
        """(rows, 2·pieces): the two ends of each monotone piece of each range, where features are at their extremes."""
        ends = np.column_stack([np.nextafter(self.knots, -np.inf), self.knots]).ravel()
        return np.concatenate([[-np.inf], ends, [np.inf]]).clip(low[:, None], high[:, None])


@dataclass(frozen=True, eq=False)
class CategoryTerm:
    """The features that one text column alone decides.

    Attributes:
        features: their positions.
        columns: the matrix's group of one-hot columns, of which exactly one is set in each row.
        table: (columns, features): the features of each category. NaN where the model sees a missing value.
    """

    features: Array
    columns: Array
    table: Array


@dataclass(frozen=True, eq=False)
class Affine:
    """features = X @ slopes + offsets, but for rounding of at most abs(X) @ slope_errors + offset_errors."""

    slopes: Matrix
    offsets: Array
    slope_errors: Matrix
    offset_errors: Array


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """A map from rows of ``width`` numbers to a model's features, in whichever of two forms it has.

    Attributes:
        terms: if each feature depends on one raw column, a term for each column in use. Every feature is in
            exactly one term. None if a step, such as PCA, mixes columns.
        affine: the map as a matrix product. None if a step is not affine or leaves a cell missing.
        sparse: whether the model is handed a sparse matrix, whose absent cells some libraries take for missing.
        straight: where only bent terms keep the map from being affine, the map with their features set to 0.
    """

    width: int
    terms: tuple[NumberTerm | CategoryTerm, ...] | None
    affine: Affine | None
    sparse: bool = False
    straight: Affine | None = None


def unchanged(width: int, features: int) -> FeatureMap:
    """The map that takes the first ``features`` of ``width`` columns as they are."""
    from scipy import sparse

    terms = tuple(NumberTerm(np.array([column]), column) for column in range(features))
    slopes, zeros = sparse.eye_array(width, features, format="csr"), np.zeros(features)
    return FeatureMap(width, terms, Affine(slopes, zeros, 0 * slopes, zeros))
