"""A library's bare booster as a classifier."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array


class BareBooster(ABC):
    """Predicts with the library itself. A booster does not know its classes' names, so they are positions."""

    positional_labels = True

    def __init__(self, classes: int, features: int, names: Sequence[str] | None) -> None:
        self.classes_ = np.arange(max(classes, 2))
        self.n_features_in_ = features
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)

    @abstractmethod
    def _outputs(self, X: Any) -> Array:
        """Each class's probability, or the second's alone."""

    def predict(self, X: Any) -> Array:
        """The position of each row's class."""
        if hasattr(X, "select_dtypes"):  # both libraries take text only as categories
            X = X.astype(dict.fromkeys(X.select_dtypes(["object", "string"]).columns, "category"))
        outputs = self._outputs(X)
        return outputs.argmax(axis=1) if outputs.ndim == 2 else (outputs > 0.5).astype(int)
