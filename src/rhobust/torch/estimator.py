"""A network for tables that is trained on its own bounds, so that its robust error can be proved."""

import math
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rhobust.arrays import Array, chunks, column_moments
from rhobust.errors import InputError
from rhobust.estimators import RobustClassifier, Training
from rhobust.losses import Loss
from rhobust.threat import Threat
from rhobust.threat.steps import Neighbourhood
from rhobust.torch.bounds import Bounds
from rhobust.torch.layers import Dense, Layer, ReLU
from rhobust.torch.scores import combined

TUNE = dict(
    lr=0.02,
    wd=0.05,
    l1=0.0,
    ramp=0.4,
    q=0.7,
    shift=0.0,
    axis=0.75,
    mix=1.0,
    gain=0.5,
    over=1.0,
    a=0.2,
    b=0.7,
    noise=0.0,
)


class RobustMLPClassifier(RobustClassifier):
    """A ReLU network trained on interval bounds of each row's worst-case margin."""

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        hidden_layer_sizes: tuple[int, ...] = (128, 64),
        loss: Loss | None = None,
        steps: int = 600,
        batch_size: int = 256,
        class_weight: Any = None,
        random_state: Any = None,
    ) -> None:
        self.threat = threat
        self.hidden_layer_sizes = hidden_layer_sizes
        self.loss = loss
        self.steps = steps
        self.batch_size = batch_size
        self.class_weight = class_weight
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data = self._training(X, y, sample_weight)
        self.threat_.check_continuous()
        self.layers_ = _train(data, self.hidden_layer_sizes, self.loss, self.steps, self.batch_size)
        self.loss_ = self.loss
        return self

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


def _train(data: Training, hidden, loss, steps, batch):
    from rhobust.losses import Formula

    T = TUNE
    X, region, random = data.X, data.region, data.random
    mean, std = column_moments(X, data.weights)
    zoom = np.divide(1, np.hypot(std, region.radius * region.scale), out=np.zeros_like(std), where=std > 0)
    K = len(data.movers)
    d = X.shape[1]
    widths = [d, *hidden, 1 if K == 2 else K]
    Z = (X - mean) * zoom
    params = []
    for i, (a, b) in enumerate(pairwise(widths)):
        W = random.normal(size=(b, a)) * (2.5 * T["gain"] / a if i else 1 / a) * (4 if i else 1)
        c = np.zeros(b)
        if i == 0:
            k = int(b * T["axis"])
            f = random.permutation(np.flatnonzero(zoom))[np.arange(k) % np.count_nonzero(zoom)]
            s = random.choice([-1, 1], k)
            W[:k] = 0
            W[np.arange(k), f] = s
            c = -(W * Z[random.integers(len(Z), size=b)]).sum(1)
        params += [
            torch.tensor(W, dtype=torch.float32, requires_grad=True),
            torch.tensor(c, dtype=torch.float32, requires_grad=True),
        ]
    from dataclasses import replace

    reg = replace(region, scale=region.scale * zoom)
    Zt = torch.tensor(Z, dtype=torch.float32)
    yt = torch.tensor(data.labels.astype(np.int64))
    opt = torch.optim.AdamW(
        [dict(params=params[::2]), dict(params=params[1::2], weight_decay=0)],
        T["lr"],
        weight_decay=T["wd"],
        fused=True,
    )
    tgt = Formula("(1 - sigmoid(t - shift)**q)/q", shift=T["shift"], q=T["q"])
    for step in range(steps):
        p = step / steps
        lr = T["lr"] * min(p / 0.05 + 0.1, (1 + math.cos(math.pi * p)) / 2)
        for g in opt.param_groups:
            g["lr"] = lr
        i = torch.from_numpy(random.integers(len(Z), size=batch))
        ar = Neighbourhood.around(Zt[i], reg, None, T["over"] * min(1, (p + 0.01) / T["ramp"]))
        layers = [l for W, c in zip(params[::2], params[1::2]) for l in (Dense(W, c), ReLU())][:-1]
        m = Bounds(layers, ar, (d,)).propagate().margins(yt[i], yt[i][:, None] != torch.arange(K), "interval")
        m = combined(m, K > 2)
        done = T["mix"] * min(1, max(0, (p - T["a"]) / (T["b"] - T["a"])))
        v = torch.nn.functional.softplus(-m)
        if done:
            v = torch.lerp(v, tgt(m), done)
        opt.zero_grad()
        v.mean().backward()
        opt.step()
        if T["l1"]:
            with torch.no_grad():
                for W in params[::2]:
                    W.copy_(
                        torch.nn.functional.softshrink(W, lr * T["l1"] * (1000 / len(Z)) ** T.get("pw", 0))
                    )
    L = [
        (W.detach().double().numpy(), c.detach().double().numpy()) for W, c in zip(params[::2], params[1::2])
    ]
    W = L[0][0] * zoom
    L[0] = (W, L[0][1] - W @ mean)
    return L
