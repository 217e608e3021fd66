"""A network for tables that is trained on its own bounds, so that its robust error can be proved."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array, chunks
from rhobust._utils.errors import InputError
from rhobust.estimators import RobustClassifier
from rhobust.losses import Loss
from rhobust.models.base import layers_from_data
from rhobust.models.network import requires_torch  # noqa: F401
from rhobust.models.network.model import Network, dense_network
from rhobust.models.network.schedule import CALIBRATED, check_loss
from rhobust.models.network.training import train_on_bounds
from rhobust.models.training import Training
from rhobust.threat import Threat

#: By default a two-class table gets one batch for every so many rows, within these limits. With batches of 256
#: that is 16 epochs.
_ROWS_PER_STEP, _FEWEST_STEPS, _MOST_STEPS = 16, 500, 5000


class RobustMLPClassifier(RobustClassifier):
    """A ReLU network trained on interval bounds of each row's worst-case margin.

    Because it is trained on bounds, ``evaluate`` can prove nearly all of the robustness that it has.

    Args:
        threat: a continuous threat. None is ℓ∞ with 2% of each feature's range.
        hidden_layer_sizes: the width of each hidden layer.
        loss: what training leads to, from cross-entropy. None is ``rhobust.torch.CALIBRATED``.
        steps: how many batches to train on. None is 500 to 5,000, by the number of rows and classes.
        max_false_alarms: the share of honest rows that may be refused; needs the threat's attackers.
        batch_size, class_weight, random_state: as in scikit-learn.

    Attributes:
        layers_: (weights, offsets) of each layer, on the raw features, with a ReLU between each two.
        loss_: the loss of the margins' lower bounds that the last fifth of training minimised, with weights
            that shrink. With several classes the default sees a soft minimum over the rivals.
        classes_, columns_, ranges_, threat_: as for ``RobustLinearClassifier``.
    """

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        hidden_layer_sizes: tuple[int, ...] = (128, 64),
        loss: Loss | None = None,
        steps: int | None = None,
        batch_size: int = 256,
        class_weight: Mapping[Any, float] | str | None = None,
        max_false_alarms: float | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
    ) -> None:
        self.threat = threat
        self.hidden_layer_sizes = hidden_layer_sizes
        self.loss = loss
        self.steps = steps
        self.batch_size = batch_size
        self.class_weight = class_weight
        self.max_false_alarms = max_false_alarms
        self.random_state = random_state

    def _fit(self, data: Training) -> None:
        self.threat_.check_continuous()
        check_loss(self.loss)
        widths = np.atleast_1d(self.hidden_layer_sizes).tolist()
        wanted = len(data.labels) / _ROWS_PER_STEP * math.sqrt(len(self.classes_) - 1)
        steps = int(np.clip(wanted, _FEWEST_STEPS, _MOST_STEPS)) if self.steps is None else self.steps
        counts = (*widths, steps, self.batch_size)
        if not widths or not all(isinstance(count, int | np.integer) and count > 0 for count in counts):
            raise InputError("hidden_layer_sizes, steps and batch_size must be whole numbers above 0.")
        self.loss_ = (self.loss or CALIBRATED).replace()
        self.layers_ = train_on_bounds(data, widths, self.loss, steps, self.batch_size)

    def _shift(self, offsets: Array) -> None:
        weights, last = self.layers_[-1]
        shifted = last + (np.diff(offsets) if len(last) == 1 else offsets)
        self.layers_ = [*self.layers_[:-1], (weights, shifted)]

    def snapshot(self) -> Network:
        return dense_network(self.layers_)

    def restore(self, data: dict[str, Any]) -> None:
        self.layers_ = layers_from_data(data)

    def decision_function(self, X: Any) -> Array:
        """Scores, which are not probabilities: one per row for two classes, else one per row and class."""
        X = self._features(X)
        scores = np.empty((len(X), len(self.layers_[-1][1])))
        for rows in chunks(len(X), max(len(offsets) for _, offsets in self.layers_)):
            values = X[rows]
            for depth, (weights, offsets) in enumerate(self.layers_):
                values = (np.maximum(values, 0) if depth else values) @ weights.T + offsets
            scores[rows] = values
        return scores[:, 0] if scores.shape[1] == 1 else scores
