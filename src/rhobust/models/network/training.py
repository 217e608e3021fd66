"""The training loop of ``RobustMLPClassifier``."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from rhobust._utils.arrays import Array, column_moments
from rhobust.estimators import Training
from rhobust.losses import Loss
from rhobust.models.network.bounds import margin_bounds
from rhobust.models.network.graph import dense_graph
from rhobust.models.network.schedule import Stage
from rhobust.threat.steps import Neighbourhood

_RATE = 0.02
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0, "fused": True}
_ADAM |= {"amsgrad": False, "maximize": False}


def train_on_bounds(
    data: Training, widths: list[int], loss: Loss | None, steps: int, batch_size: int
) -> list[tuple[Array, Array]]:
    """Weights and offsets on the raw features.

    Intervals are tight where each unit reads few inputs. So most first units start as a threshold on one
    feature, and weights shrink towards exact zeros, the more so the fewer rows there are.
    """
    X, region, random, classes = data.X, data.region, data.random, len(data.movers)
    centre, std = column_moments(X, data.weights)
    zoom = np.divide(1, np.hypot(std, region.radius * region.scale), out=np.zeros_like(std), where=std > 0)
    shares = data.weights.cumsum() / data.weights.sum()

    def draw(count: int) -> Array:
        return np.searchsorted(shares, random.random(count), "right").clip(max=len(X) - 1)

    shrink = min(0.7, 200 / np.count_nonzero(data.weights))
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        sizes = [X.shape[1], *widths, 1 if classes == 2 else classes]
        tensors = _start(sizes, (X[draw(widths[0])] - centre) * zoom, zoom > 0, random)
        graph = dense_graph(list(zip(tensors[::2], tensors[1::2], strict=True)))
        moments = [[torch.zeros_like(tensor) for tensor in tensors] for _ in range(2)]
        counts = [torch.zeros((), dtype=torch.float32) for _ in tensors]
        for step in range(steps):
            progress, rows = (step + 1) / steps, draw(batch_size)
            stage = Stage.at(progress, loss, warmup=True, ramp=0.2, attacked=False)
            labels = torch.from_numpy(data.labels[rows].astype(int))
            raw = Neighbourhood.around(
                X[rows].astype(float), region, data.movers[data.labels[rows]], stage.radius
            )
            parts = (raw.x - centre) * zoom, raw.scale * zoom, raw.low, raw.high
            x, scale, low, high = (torch.from_numpy(part.astype(np.float32)) for part in parts)
            around = replace(raw, x=x, scale=scale, low=low, high=high)
            margins = margin_bounds(graph, around, labels)
            gradients = list(torch.autograd.grad(stage.worst_case(margins).mean(), tensors))
            rate = _RATE * min(0.1 + 20 * progress, (1 + math.cos(math.pi * step / steps)) / 2)
            with torch.no_grad():  # the function and not the class, whose first use costs seconds of imports
                adamw(tensors, gradients, moments[0], moments[1], [], counts, lr=rate, **_ADAM)
                for weights in tensors[::2]:
                    weights.copy_(torch.nn.functional.softshrink(weights * (1 - 0.05 * rate), rate * shrink))
    arrays = [tensor.detach().double().numpy() for tensor in tensors]
    arrays[0] = arrays[0] * zoom
    arrays[1] = arrays[1] - arrays[0] @ centre
    return list(zip(arrays[::2], arrays[1::2], strict=True))


def _start(sizes: list[int], rows: Array, usable: Array, random: np.random.Generator) -> list[Tensor]:
    """Small weights, so that the first intervals are narrow. Each first unit bends at one of ``rows``."""
    arrays = []
    for depth, (inputs, outputs) in enumerate(pairwise(sizes)):
        weights = random.normal(size=(outputs, inputs)) * (5 if depth else 1) / inputs
        offsets = np.zeros(outputs)
        if not depth and usable.any():
            single = np.arange(3 * outputs // 4)
            features = np.resize(random.permutation(np.flatnonzero(usable)), len(single))
            weights[single] = 0
            weights[single, features] = random.choice([-1, 1], len(single))
            offsets = -np.vecdot(weights, rows)
        arrays += [weights, offsets]
    return [torch.tensor(array, dtype=torch.float32, requires_grad=True) for array in arrays]
