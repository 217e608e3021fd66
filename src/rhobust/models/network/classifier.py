"""A Torch module as a classifier: the user's own model, as it really runs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rhobust._utils.arrays import Array, chunks
from rhobust._utils.errors import InputError
from rhobust.models.network.assess import _untouched
from rhobust.models.network.scores import Scorer, placement, unwrapped


def as_tensor(X: Any) -> Tensor:
    """A tensor, array, frame or list of rows as a tensor that has at least one row."""
    try:
        rows = X.detach() if isinstance(X, Tensor) else torch.tensor(np.asarray(X))
    except TypeError:
        raise InputError("For a Torch module, X must hold numbers and y class indices.") from None
    if not rows.dim() or not rows.numel():
        raise InputError("X has no rows.")
    return rows


class ModuleClassifier:
    """Runs a module in evaluation mode on rows like ``X``, and leaves its modes and the random state alone."""

    positional_labels = True

    def __init__(self, module: nn.Module, X: Any) -> None:
        self.module, rows = unwrapped(module), as_tensor(X)
        self.shape, self.place = tuple(rows.shape[1:]), placement(self.module, rows)
        self.example = rows[:1].to(**self.place, copy=True)
        try:
            self.classes_ = np.arange(self.decision_function(self.example).shape[1])
        except RuntimeError as error:
            raise InputError(f"The model fails on a row of X, of shape {self.shape}: {error}") from error

    def decision_function(self, X: Any) -> Array:
        """The module's output as (rows, classes)."""
        rows, score = as_tensor(X), Scorer(self.module, self.shape)
        with _untouched(self.module):
            parts = chunks(len(rows), max(rows[0].numel(), 256))
            return torch.cat([score(rows[part].to(**self.place)).cpu() for part in parts]).numpy()

    def predict(self, X: Any) -> Array:
        """The position of each row's highest score."""
        return self.decision_function(X).argmax(axis=1)
