"""The training loop of ``RobustMLPClassifier``.

Intervals are tight where each unit reads few inputs. So most first units start as a threshold on one feature,
and weights shrink towards exact zeros, the more so the fewer rows there are.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from rhobust._utils.arrays import Array
from rhobust._utils.standardising import Standardiser
from rhobust.losses import Loss
from rhobust.models.network import schedule
from rhobust.models.network.bounds.intervals import Intervals
from rhobust.models.network.graph import dense_graph
from rhobust.models.training import Training
from rhobust.threat.steps import Neighbourhood

#: Adam's highest rate. On standardised features, and with few steps, a high one does best.
_RATE = 0.02
#: While Adam's moments settle, the rate starts at this share and rises by so much for each unit of progress.
_FIRST_RATE_SHARE, _RATE_GROWTH = 0.1, 20
#: The decay of the weights, for each unit of the rate.
_WEIGHT_DECAY = 0.05
#: Each step also takes weights towards 0 by the rate times this number over the number of rows, but by less than
#: one of Adam's own steps, or else no weight could grow.
_SHRINKAGE_ROWS, _MOST_SHRINKAGE = 200, 0.7
#: The share of the first layer's units that start as a threshold on one feature.
_THRESHOLD_SHARE = 0.75
#: A later layer's first weights have a deviation of this over their number. Their sizes then add up to about 4,
#: which is what a layer may widen an interval by.
_LATER_WEIGHTS = 5


def train_on_bounds(
    data: Training, widths: list[int], loss: Loss | None, steps: int, batch_size: int
) -> list[tuple[Array, Array]]:
    """Weights and offsets on the raw features."""
    batches, classes = _Batches(data), len(data.movers)
    standardiser = batches.standardiser
    sizes = [data.X.shape[1], *widths, 1 if classes == 2 else classes]
    shrinkage = min(_MOST_SHRINKAGE, _SHRINKAGE_ROWS / np.count_nonzero(data.weights))
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        kink_rows = standardiser.apply(data.X[batches.draw(widths[0])])
        layers = _first_layers(sizes, kink_rows, standardiser.inverse_scale > 0, data.random)
        graph, optimiser = dense_graph(layers), _SparseAdam(layers, shrinkage)
        for step in range(steps):
            progress = (step + 1) / steps
            if loss is None:
                stage = schedule.on_tables(progress)
            else:
                stage = schedule.towards(loss, progress, schedule.TABLE_RAMP)
            around, labels = batches.next(batch_size, stage.radius)
            margins = Intervals(graph, around).margins(labels)
            warming, cosine = _FIRST_RATE_SHARE + _RATE_GROWTH * progress, math.cos(math.pi * step / steps)
            optimiser.step(stage.objective(margins).mean(), _RATE * min(warming, (1 + cosine) / 2))
    first, *later = ((_array(weights), _array(offsets)) for weights, offsets in layers)
    return [standardiser.fold(*first), *later]


class _Batches:
    """Rows drawn by their weights, in standardised coordinates."""

    def __init__(self, data: Training) -> None:
        self._data, self._shares = data, data.weights.cumsum() / data.weights.sum()
        self.standardiser = Standardiser.of(data.X, data.weights, data.region.radius * data.region.scale)

    def draw(self, count: int) -> Array:
        """The positions of some random rows."""
        positions = np.searchsorted(self._shares, self._data.random.random(count), "right")
        return positions.clip(max=len(self._shares) - 1)

    def next(self, count: int, share: float) -> tuple[Neighbourhood, Tensor]:
        """Some random rows' neighbourhood at a share of the radius, and their labels."""
        data, rows = self._data, self.draw(count)
        raw = Neighbourhood.around(
            data.X[rows].astype(float), data.region, data.movers[data.labels[rows]], share
        )
        parts = self.standardiser.apply(raw.x), raw.scale * self.standardiser.inverse_scale, raw.low, raw.high
        x, scale, low, high = (torch.from_numpy(part.astype(np.float32)) for part in parts)
        return replace(raw, x=x, scale=scale, low=low, high=high), torch.from_numpy(
            data.labels[rows].astype(int)
        )


class _SparseAdam:
    """Adam, with weights that decay and are soft-thresholded. Torch's class would cost seconds of imports."""

    def __init__(self, layers: list[tuple[Tensor, Tensor]], shrinkage: float) -> None:
        self._weights, self._shrinkage = [weights for weights, _ in layers], shrinkage
        self._tensors = [tensor for layer in layers for tensor in layer]
        self._means = [torch.zeros_like(tensor) for tensor in self._tensors]
        self._squares = [torch.zeros_like(tensor) for tensor in self._tensors]
        self._counts = [torch.zeros((), dtype=torch.float32, device="cpu") for _ in self._tensors]

    def step(self, objective: Tensor, rate: float) -> None:
        gradients = list(torch.autograd.grad(objective, self._tensors))
        with torch.no_grad():
            adamw(
                self._tensors,
                gradients,
                self._means,
                self._squares,
                [],
                self._counts,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
            for weights in self._weights:
                decayed = weights * (1 - _WEIGHT_DECAY * rate)
                weights.copy_(torch.nn.functional.softshrink(decayed, rate * self._shrinkage))


def _first_layers(
    sizes: list[int], kink_rows: Array, usable: Array, random: np.random.Generator
) -> list[tuple[Tensor, Tensor]]:
    """Small weights, so that the first intervals are narrow. Each first unit has its kink at one of ``kink_rows``."""
    layers = []
    for depth, (inputs, outputs) in enumerate(pairwise(sizes)):
        weights = random.normal(size=(outputs, inputs)) * (_LATER_WEIGHTS if depth else 1) / inputs
        offsets = np.zeros(outputs)
        if not depth and usable.any():
            thresholds = np.arange(int(_THRESHOLD_SHARE * outputs))
            features = np.resize(random.permutation(np.flatnonzero(usable)), len(thresholds))
            weights[thresholds] = 0
            weights[thresholds, features] = random.choice([-1, 1], len(thresholds))
            offsets = -np.vecdot(weights, kink_rows)
        layers.append((_parameter(weights), _parameter(offsets)))
    return layers


def _parameter(values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32, device="cpu", requires_grad=True)


def _array(parameter: Tensor) -> Array:
    return parameter.detach().double().numpy()
