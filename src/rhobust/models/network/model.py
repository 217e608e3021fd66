"""A network as a snapshot."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rhobust._utils.arrays import Array, Matrix, chunks, dense
from rhobust.models.base import Case, Effort, Found, MarginBounds, Snapshot, UnreadableError
from rhobust.models.features import FeatureMap
from rhobust.models.network.assess import _untouched
from rhobust.models.network.attack import strong_attack
from rhobust.models.network.bounds import Bounds
from rhobust.models.network.layers import Dense, Elementwise, Layer, ReLU, Reshape
from rhobust.models.network.scores import Scorer, as_scores, rival_margins
from rhobust.threat.discrete import single_changes
from rhobust.threat.steps import Neighbourhood


def dense_network(layers: list[tuple[Array, Array]]) -> "Network":
    """(weights, offsets) of each layer, with a ReLU between each two."""
    chain: list[Layer] = []
    for weights, offsets in layers:
        chain += [Dense(torch.tensor(weights).double(), torch.tensor(offsets).double()), ReLU()]
    return Network(
        chain[:-1], layers[0][0].shape[1:], {"dtype": torch.float64, "device": torch.device("cpu")}
    )


@dataclass(frozen=True, eq=False)
class Network(Snapshot):
    """Layers; or, where ``obstacle`` stands in the way of a proof, the module itself."""

    layers: list[Layer]
    row_shape: tuple[int, ...]
    place: dict[str, Any]
    module: nn.Module | None = None
    obstacle: str = ""

    def __post_init__(self) -> None:
        vars(self).update(n_features=math.prod(self.row_shape))
        vars(self).update(shape=self.row_shape if len(self.row_shape) > 1 else None)

    @property
    def _dtype(self) -> torch.dtype:
        return torch.promote_types(self.place["dtype"], torch.float32)

    def _score(self, rows: Tensor) -> Tensor:
        if self.module is not None:
            scores = Scorer(self.module, self.row_shape)(rows.to(**self.place))
        else:
            scores = rows.to(self.place["device"], self._dtype).reshape(-1, *self.row_shape)
        for layer in self.layers:
            scores = scores.relu() if isinstance(layer, ReLU) else layer(scores)
        return as_scores(scores, len(rows))

    def scores(self, X: Matrix) -> Array:
        with _untouched(self.module or nn.Identity()):
            parts = chunks(X.shape[0], max(self.n_features, 256))
            return torch.cat([self._score(torch.tensor(dense(X[part]))) for part in parts]).cpu().numpy()

    def rounding(self, X: Matrix) -> Array | float:
        return 64 * torch.finfo(self.place["dtype"]).eps * abs(self.scores(X)).max(axis=1)

    def bound(self, case: Case, effort: Effort) -> MarginBounds:
        if case.region.flips or case.region.lies > 1:
            raise UnreadableError("bounds on a network take one lie at most, and no flips")
        X, region, moves = np.array(dense(case.X)), replace(case.region, lies=0), case.movers[case.labels]
        clean, lower, upper, inputs = self._bound(X, case.labels, region, moves, effort)
        lies = single_changes(case.region, X, lambda: moves & (upper > 0))
        for _, _, rows, lied in lies:
            _, low, high, moved = self._bound(lied, case.labels[rows], region, moves[rows], effort)
            lower[rows], upper[rows] = np.minimum(lower[rows], low), np.minimum(upper[rows], high)
            inputs[rows[high <= 0]] = moved[high <= 0]
        broken = np.flatnonzero((clean > 0) & (upper <= 0))
        return MarginBounds(
            clean,
            lower if effort.certify and not self.obstacle else None,
            upper if effort.attack else None,
            Found(broken, inputs[broken]),
            (f"No certificate: {self.obstacle}.",) if self.obstacle and effort.certify else (),
        )

    def _bound(self, X: Array, labels: Array, region: Any, moves: Array, effort: Effort) -> list[Array]:
        with _untouched(self.module or nn.Identity()):
            results = [
                self._batch(*(torch.tensor(a[part]) for a in (X, labels.astype(int), moves)), region, effort)
                for part in chunks(len(X), max(X.shape[1], 256), 1 << 19)
            ]
        return [torch.cat(parts).cpu().numpy() for parts in zip(*results, strict=True)]

    def _batch(self, rows: Tensor, labels: Tensor, moves: Tensor, region: Any, effort: Effort) -> tuple:
        rows, labels, moves = (part.to(self.place["device"]) for part in (rows, labels, moves))
        clean = rival_margins(self._score(rows), labels)
        around = Neighbourhood.around(rows.to(self._dtype), region, moves)
        upper, inputs = clean.amin(dim=1), rows.clone()
        lower = clean.where(clean.isinf() | ~(around.high > around.low).any(dim=1, keepdim=True), -torch.inf)

        def prove(methods: tuple[str, ...], tighten: bool) -> None:
            open_rows = ((upper > 0) & ~(lower > 0).all(dim=1)).nonzero()[:, 0]
            for at in open_rows.split(128) if len(open_rows) and effort.certify and not self.obstacle else ():
                unit = torch.finfo(self.place["dtype"]).eps
                bounds = Bounds(self.layers, around.take(at), self.row_shape, unit).propagate(tighten)
                for method in methods:
                    pairs = ~(lower[at] > 0)
                    lower[at] = bounds.margins(labels[at], pairs, method).where(pairs, lower[at])

        prove(("interval", "linear"), tighten=False)
        unproved = (upper > 0)[:, None] & ~(lower > 0)
        if effort.attack and unproved.any():
            deltas, least = strong_attack(self._score, around, labels, clean, unproved, len(rows) + 256)
            if len(at := ((upper > 0) & (least < upper)).nonzero()[:, 0]):
                exact = Neighbourhood.around(rows[at].cpu().double(), region)
                coarser = min(rows.dtype, self.place["dtype"], key=lambda dtype: dtype.itemsize)
                inputs[at] = exact.allowed_inputs(deltas[at].cpu().double(), coarser).to(rows)
                upper[at] = upper[at].minimum(rival_margins(self._score(inputs[at]), labels[at]).amin(dim=1))
        prove(("tuned",), tighten=True)
        return clean.amin(dim=1), lower.amin(dim=1).minimum(upper), upper, inputs

    def behind(self, features: FeatureMap) -> "Network":
        if features.affine is None or self.obstacle:
            raise UnreadableError("the steps before the network are not affine")
        slopes, offsets = torch.tensor(dense(features.affine.slopes).T), torch.tensor(features.affine.offsets)
        front = [Dense(slopes.to(self._dtype), offsets.to(self._dtype)), Reshape(torch.Size(self.row_shape))]
        return replace(self, layers=[*front, *self.layers], row_shape=(features.width,))

    def shifted(self, offsets: Array) -> "Network":
        last = self.layers[-1]
        single = isinstance(last, Dense) and len(last.weight) == 1
        bias = torch.tensor(np.diff(offsets) if single else offsets).to(self._dtype)
        return replace(self, layers=[*self.layers, Elementwise(torch.ones_like(bias), bias)])

    def describe(self) -> str:
        return "a network"

    def to_data(self) -> dict[str, Any]:
        layers = [layer for layer in self.layers if isinstance(layer, Dense) and layer.bias is not None]
        return {"layers": [{"weights": at.weight.tolist(), "offsets": at.bias.tolist()} for at in layers]}
