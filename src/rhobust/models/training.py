"""Checked training data, as every family's estimator receives it."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from rhobust._utils.arrays import Array, Matrix
from rhobust.models.base import Snapshot
from rhobust.threat import Region


class Training(NamedTuple):
    """Checked training data. ``labels`` are positions in ``classes_``; ``movers`` has one flag per class."""

    X: Matrix
    labels: Array
    weights: Array
    region: Region
    movers: Array
    random: np.random.Generator

    def take(self, rows: Array) -> "Training":
        """The same data on some of the rows, given by position."""
        return self._replace(X=self.X[rows], labels=self.labels[rows], weights=self.weights[rows])

    def weighted(self, class_weights: Array) -> "Training":
        """The same data with each class's weights multiplied."""
        if np.all(class_weights == 1):
            return self
        return self._replace(weights=self.weights * class_weights[self.labels])


#: Fits a throw-away model with an estimator's settings, and leaves the estimator as it was.
Trial: TypeAlias = Callable[[Training], Snapshot]
