"""Attacks where gradients are masked or missing, against what is known to exist."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier
from torch import Tensor, nn

from benchmarks import data, peers
from benchmarks.networks import images, pretrained
from benchmarks.peers import timed
from rhobust import Threat, evaluate

#: Steps before a network that hide its gradient, and leave its decisions nearly as they are.
MASKS = {
    "8-bit rounding": lambda x: (x * 255).round() / 255,
    "detach": Tensor.detach,
    "a round trip through NumPy": lambda x: torch.from_numpy(x.detach().numpy().copy()),
}
#: Models whose exact robust error is known, so that the black-box attack can be held against it.
READABLE = {
    "logistic regression": LogisticRegression(C=100, max_iter=1000),
    "one tree": DecisionTreeClassifier(max_depth=8, random_state=0),
    "forest": RandomForestClassifier(20, max_depth=6, random_state=0),
    "boosting": HistGradientBoostingClassifier(max_iter=20, max_depth=4, random_state=0),
}
#: Each table's ℓ∞ and ℓ2 radius.
RADII = {"magic": (0.02, 0.04), "spambase": (0.003, 0.006), "satimage": (0.03, 0.08)}


class Masked(nn.Module):
    def __init__(self, mask: Callable[[Tensor], Tensor], network: nn.Module) -> None:
        super().__init__()
        self.mask, self.network = mask, network

    def forward(self, x: Tensor) -> Tensor:
        return self.network(self.mask(x))


class LabelsOnly:
    """A model of which nothing can be read but its predictions."""

    def __init__(self, model) -> None:
        self.classes_, self.predict = model.classes_, model.predict


class WithProbabilities(LabelsOnly):
    def __init__(self, model) -> None:
        super().__init__(model)
        self.predict_proba = model.predict_proba


def _attacked(model, X, y, threat: Threat) -> float:
    return 100 * evaluate(model, X, y, threat, certify=False, progress=False).attacked_error


def masked_gradients(folder: Path) -> pd.DataFrame:
    """Attacked error in per cent on 100 MNIST images, against what is known to exist."""
    (x, y), network, threat = (
        images(folder, slice(100)),
        pretrained(folder, "fc_256x2"),
        Threat(0.05, bounds=(0, 1)),
    )
    models = {name: Masked(mask, network) for name, mask in MASKS.items()}
    models["quantize_dynamic"] = torch.ao.quantization.quantize_dynamic(network, {nn.Linear})
    unmasked, rows = _attacked(network, x, y, threat), {}
    for name, model in models.items():
        seconds, error = timed(partial(_attacked, model, x, y, threat))
        rows[f"fc_256x2, ℓ∞ 0.05, {name}"] = error, unmasked, "the bare network", seconds
    cnn = pretrained(folder, "cnn")
    seconds, error = timed(partial(_attacked, cnn, x, y, Threat(10, 1, bounds=(0, 1))))
    rows["cnn, ℓ1 10"] = error, 100 - peers.l1_apgd(cnn, x, y, 10), "ℓ1 APGD-CE", seconds
    return pd.DataFrame(list(rows.values()), list(rows), ["rhobust", "peer", "the peer is", "seconds"]).round(
        1
    )


def black_box(folder: Path) -> pd.DataFrame:
    """Robust error in per cent on 200 rows of three tables under ℓ∞ and ℓ2: exact, and found by calls alone."""
    errors = {name: [] for name in READABLE}
    for table, radii in RADII.items():
        X, X_test, y, y_test = train_test_split(*data.table(folder, table), test_size=200, random_state=0)
        for name, model in READABLE.items():
            model.fit(X, y)
            for threat in (Threat(radii[0], bounds=(0, 1)), Threat(radii[1], 2, bounds=(0, 1))):
                report = evaluate(model, X_test, y_test, threat, progress=False)
                found = [
                    _attacked(hide(model), X_test, y_test, threat) for hide in (WithProbabilities, LabelsOnly)
                ]
                errors[name].append([100 * report.clean_error, 100 * report.certified_error, *found])
    means = [np.mean(cases, axis=0) for cases in errors.values()]
    return pd.DataFrame(means, list(errors), ["clean", "certified", "by probabilities", "by labels"]).round(2)
