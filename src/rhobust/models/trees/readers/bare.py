"""A library's bare booster as a classifier."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array


class BareBooster(ABC):
    """Predicts with the library itself. A booster does not know its classes' names, so they are positions.

    Attributes:
        categories: {feature: its categories}, for the columns that were categorical in a training DataFrame.
    """

    positional_labels = True

    def __init__(
        self,
        classes: int,
        features: int,
        names: Sequence[Any] | None,
        categories: dict[int, list[Any]] | None,
    ) -> None:
        self.classes_ = np.arange(max(classes, 2))
        self.n_features_in_, self.categories = features, categories or {}
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)

    @abstractmethod
    def _outputs(self, X: Any) -> Array:
        """Each class's probability, or the second's alone."""

    def predict(self, X: Any) -> Array:
        """The position of each row's class. A category that the model does not know is missing."""
        if hasattr(X, "isetitem") and self.categories:  # a file's columns come as plain text or numbers
            X = X.copy(deep=False)
            for feature, known in self.categories.items():
                X.isetitem(feature, X.iloc[:, feature].astype("category").cat.set_categories(known))
        outputs = self._outputs(X)
        return outputs.argmax(axis=1) if outputs.ndim == 2 else (outputs > 0.5).astype(int)
