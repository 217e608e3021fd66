"""A few typical values of each feature, against which a row's own are held to say what decided it."""

from dataclasses import dataclass

import numpy as np

from rhobust._utils.arrays import Array, Matrix, dense

#: The middles of a column's four quarters.
LEVELS = (1 / 8, 3 / 8, 5 / 8, 7 / 8)
#: This many evenly spaced rows place them well enough, at no cost beside a fit.
SAMPLE_ROWS = 500


@dataclass(frozen=True, eq=False)
class Typical:
    """``values[:, k]`` are the ``LEVELS`` of ``features[k]``. Those of any other feature are all 0."""

    features: Array
    values: Array

    @classmethod
    def of(cls, X: Matrix) -> "Typical":
        """The typical values of the rows ``X``.

        >>> Typical.of(np.array([[0, 1], [0, 2], [0, 3], [0, 4]])).values.ravel().tolist()
        [1.0, 2.0, 3.0, 4.0]
        """
        sample = X[:: max(1, X.shape[0] // SAMPLE_ROWS)]
        rows = sample.shape[0]
        features = np.flatnonzero(dense((sample != 0).sum(axis=0)).ravel() >= LEVELS[0] * rows)
        ordered = np.sort(dense(sample[:, features]), axis=0)
        return cls(features, ordered[[int(level * rows) for level in LEVELS]].astype(float))
