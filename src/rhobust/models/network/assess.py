"""A network's rows as an ``Outcome``."""

from typing import Any

import numpy as np
import torch

from rhobust._utils.arrays import Array, dense
from rhobust._utils.errors import InputError
from rhobust.models.base import Case, Effort, Snapshot, UnreadableError
from rhobust.models.network.classifier import ModuleClassifier, as_tensor
from rhobust.models.network.model import dense_network
from rhobust.models.network.readers import read_module
from rhobust.models.network.scores import class_labels
from rhobust.models.outcome import Outcome
from rhobust.threat import Region, Threat


def assess_module(model: Any, X: Any, y: Any, threat: Threat, **options: Any) -> tuple[Array, Array, Outcome]:
    """The classes, each row's class index, and the outcome, for rows of any shape."""
    threat.check_continuous()
    classifier, inputs = ModuleClassifier(model, X), as_tensor(X)
    rows = (
        inputs.flatten()
        .reshape(len(inputs), -1)
        .cpu()
        .to(torch.promote_types(inputs.dtype, torch.float32))
        .numpy()
    )
    if not np.isfinite(rows).all():
        raise InputError("X holds NaN or an infinite value.")
    region = threat.region(classifier.shape or 1, getattr(X, "columns", None))
    region.check(rows)
    labels = class_labels(as_tensor(y).cpu(), len(rows), len(classifier.classes_)).numpy().copy()
    outcome = _assess(
        read_module(classifier), Case(rows, labels, region, threat.movers(classifier.classes_)), options
    )

    def shaped(moved: Array) -> Any:
        moved = moved.reshape(inputs.shape)
        return torch.from_numpy(moved).to(inputs) if isinstance(X, torch.Tensor) else moved

    return classifier.classes_, labels, outcome.decoded(shaped)


def assess_layers(
    layers: Any, X: Array, labels: Array, region: Region, movers: Array, **options: Any
) -> Outcome:
    """The outcome for dense layers with a ReLU between each two."""
    try:
        return _assess(
            dense_network(layers), Case(np.array(dense(X), dtype=float), labels, region, movers), options
        )
    except UnreadableError:
        raise InputError("A network can be evaluated under one lie at most. Use a linear model.") from None


def _assess(snapshot: Snapshot, case: Case, options: dict[str, Any]) -> Outcome:
    margins, examples = snapshot.bound(case, Effort(**options)), case.X.copy()
    assert margins.found is not None
    examples[margins.found.rows] = margins.found.inputs
    broken = None if margins.upper is None else margins.upper <= 0
    safe = None if margins.lower is None else margins.lower > 0
    return Outcome(margins.clean <= 0, broken, safe, lambda: examples, notes=margins.notes)
