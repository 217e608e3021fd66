"""Where in a matrix the trees' features are found."""

from dataclasses import dataclass

import numpy as np

from rhobust._utils.arrays import Array, Matrix, dense


@dataclass(frozen=True, eq=False)
class Sources:
    """One entry for each feature that the trees split on.

    Attributes:
        column: the matrix's column that holds the feature, or -1 for a category.
        marker: the matrix's column that is 1 where the feature is missing, or -1.
        groups: {feature: one-hot columns}. The feature's value is the position of the one that is set.
    """

    column: Array
    marker: Array
    groups: dict[int, Array]

    @classmethod
    def plain(cls, columns: Array) -> "Sources":
        """Features that are these columns as they stand."""
        return cls(columns, np.full(len(columns), -1), {})

    def take(self, features: Array) -> "Sources":
        """The sources of some of the features."""
        groups = {new: self.groups[old] for new, old in enumerate(features.tolist()) if old in self.groups}
        return Sources(self.column[features], self.marker[features], groups)

    def gather(self, X: Matrix) -> Array:
        """The features of each row in double precision, with NaN for a missing one."""
        features = np.asarray(dense(X[:, self.column]), dtype=float)
        marked = np.flatnonzero(self.marker >= 0)
        if len(marked):
            features[:, marked] = np.where(dense(X[:, self.marker[marked]]) != 0, np.nan, features[:, marked])
        for feature, columns in self.groups.items():
            position = X[:, columns] @ np.arange(1.0, len(columns) + 1) - 1
            features[:, feature] = np.where(position < 0, np.nan, position)
        return features
