"""Class labels as positions in a model's list of classes."""

from typing import Any

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, listing


def label_vector(y: Any, rows: int) -> Array:
    """``y`` as a flat array with one label per row; a column vector is accepted."""
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.shape != (rows,):
        raise InputError(f"y has shape {labels.shape}, but X has {rows} rows. Give one label per row.")
    return labels


def numbered_labels(y: Array) -> tuple[Array, Array]:
    """Each label's position among the distinct ones, and those. A row without a label is refused."""
    labels, classes = pd.factorize(y)
    if labels.min(initial=0) < 0:
        raise InputError(f"Row {labels.argmin()} (counting from 0) has no label.")
    return labels, classes


def class_indices(y: Any, classes: Array, rows: int) -> Array:
    """The position of each label in ``classes``. A label that is not among them is named."""
    labels = label_vector(y, rows)
    positions = positions_among(labels, classes)
    if positions.max(initial=0) == len(classes):
        row = int(positions.argmax())
        raise InputError(
            f"The label {listing([labels[row]])} (row {row}) is not one of the model's classes, "
            f"{listing(classes)}."
        )
    return positions


def positions_among(labels: Array, classes: Array) -> Array:
    """The position of each label in ``classes``, in the smallest type that will do; ``len(classes)`` if it has none."""
    positions = np.full(len(labels), len(classes), dtype=np.min_scalar_type(len(classes)))
    for from_the_end, label in enumerate(classes[::-1], start=1):
        positions -= (labels == label) * positions.dtype.type(from_the_end)
    return positions


def class_weights(given: Any, classes: Array, totals: Array) -> Array:
    """One weight per class from None, "balanced" or {label: weight}. ``totals`` is each class's size."""
    if given is None:
        return np.ones(len(classes))
    if isinstance(given, str) and given == "balanced":
        return totals.mean() / np.where(totals > 0, totals, 1)
    if not hasattr(given, "items"):
        raise InputError(f"class_weight must be None, 'balanced' or a weight for each label, not {given!r}.")
    known = classes.tolist()
    if (unknown := [label for label, _ in given.items() if label not in known]) and not all(
        label in given for label in known
    ):
        raise InputError(f"class_weight names {listing(unknown)}, but the classes are {listing(known)}.")
    weights = np.array([given.get(label, 1) for label in known], dtype=float)
    if not np.all((weights >= 0) & np.isfinite(weights)):
        raise InputError(f"Class weights must be finite and not negative, not {given}.")
    return weights
