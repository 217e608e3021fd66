"""Networks as snapshots: a graph that can be proved, or a module that can only be attacked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from rhobust._utils.arrays import Array, Matrix, dense
from rhobust.models.base import Case, Effort, MarginBounds, Snapshot, UnreadableError
from rhobust.models.features import FeatureMap
from rhobust.models.network.batching import batch_size
from rhobust.models.network.bounds.coefficients import Whole
from rhobust.models.network.bounds.relaxation import Relaxation
from rhobust.models.network.classifier import ModuleClassifier
from rhobust.models.network.graph import Graph, Input, Node, dense_graph
from rhobust.models.network.operators.activations import Activation, ReLU
from rhobust.models.network.operators.affine import Dense, Preprocessing, Sum
from rhobust.models.network.precision import Precision, direct_convolutions
from rhobust.models.network.reading.tracing import tie_margin, without_last_sigmoid
from rhobust.models.network.running import plain_arithmetic, untouched
from rhobust.models.network.scores import Scorer, as_scores
from rhobust.models.network.verification.findings import Target
from rhobust.models.network.verification.search import Search
from rhobust.models.network.warped import WarpedModel
from rhobust.threat import Threat
from rhobust.threat.steps import Neighbourhood

#: A pipeline's steps are held as one dense matrix, of at most this many cells.
_MOST_PREPROCESSING_CELLS = 1 << 26


@dataclass(frozen=True, eq=False)
class Network(Snapshot):
    """A graph on rows of ``row_shape``.

    Attributes:
        dtype, device: those of the graph's numbers.
        input_dtype: the type in which the real model takes its rows.
        tie: a margin up to this may come out as a tie in a last softmax or sigmoid, which the graph leaves out.
    """

    graph: Graph
    row_shape: tuple[int, ...]
    dtype: torch.dtype
    input_dtype: torch.dtype
    device: torch.device
    tie: float = 0.0

    def __post_init__(self) -> None:
        _set_shape(self, self.row_shape)

    @property
    def _classes(self) -> int:
        return max(self.graph.nodes[-1].width, 2)

    def _scores(self, rows: Tensor, graph: Graph | None = None) -> Tensor:
        return as_scores((graph or self.graph)(rows.to(self.device, self.dtype)), len(rows))

    def _batches(self, X: Matrix, passes: int = 1) -> list[Matrix]:
        size = batch_size(self.graph, self.graph.output, self.device, passes)
        return [X[start : start + size] for start in range(0, X.shape[0], size)]

    def scores(self, X: Matrix) -> Array:
        with plain_arithmetic(self.device):
            parts = [self._scores(torch.tensor(dense(part))).cpu().numpy() for part in self._batches(X)]
        return np.concatenate([np.empty((0, self._classes)), *parts])

    @direct_convolutions()
    def rounding(self, X: Matrix) -> Array:
        """Twice the widest that linear bounds on a score are, on the row alone."""
        outputs, point, widths = self.graph.nodes[-1].width, Threat(0).region(self.n_features), [np.empty(0)]
        picks = torch.eye(outputs, dtype=self.dtype, device=self.device)
        with plain_arithmetic(self.device):
            for part in self._batches(X, 2 * outputs):
                x = torch.tensor(dense(part)).to(self.device, self.dtype)
                rows = torch.arange(len(x), device=self.device).repeat_interleave(2 * outputs)
                functions = Whole(torch.cat([picks, -picks]).repeat(len(x), 1), rows)
                relaxation = Relaxation(self.graph, Neighbourhood.around(x, point)).propagate()
                ends = relaxation.backward(self.graph.output, functions).bounds.reshape(len(x), 2, outputs)
                widths.append(-ends.sum(dim=1).amin(dim=1).cpu().numpy())
        return 2 * np.nan_to_num(np.concatenate(widths), nan=np.inf) + self.tie

    def probability(self, scores: Array) -> Array:
        return expit(scores)

    def bound(self, case: Case, effort: Effort) -> MarginBounds:
        _check_changes(case)
        logits = partial(self._scores, graph=without_last_sigmoid(self.graph))
        types = self.dtype, self.input_dtype
        target = Target(
            self._scores, logits, self._classes, self.shape, self.device, *types, self.graph, self.tie
        )
        with plain_arithmetic(self.device):
            return Search(target, case, effort).run()

    def behind(self, features: FeatureMap) -> Snapshot:
        if features.affine is None:
            return WarpedModel.of(self, features)
        if features.width * self.n_features > _MOST_PREPROCESSING_CELLS:
            raise UnreadableError("the steps before the network have too many columns for its bounds")
        affine = features.affine
        slopes, offsets, slope_errors, offset_errors = (
            torch.tensor(dense(part).T, dtype=torch.float64, device=self.device)
            for part in (affine.slopes, affine.offsets, affine.slope_errors, affine.offset_errors)
        )
        steps = Preprocessing(slopes, offsets, weight_errors=slope_errors, bias_errors=offset_errors)
        front = Graph((Node(Input(), (), features.width), Node(steps, (0,), self.n_features)))
        if self.input_dtype != torch.float64:
            front = front.then(Sum((1.0,)), self.graph.nodes[0].precision)
        graph = self.graph.to(torch.float64).after(front)
        return Network(graph, (features.width,), torch.float64, torch.float64, self.device, self.tie)

    def shifted(self, offsets: Array) -> "Network":
        single = self.graph.nodes[-1].width == 1
        shift = torch.tensor(np.diff(offsets) if single else offsets, dtype=self.dtype, device=self.device)
        return replace(self, graph=self.graph.then(Sum((1.0,), shift), self.graph.nodes[-1].precision))

    def describe(self) -> str:
        layers = [self.graph.nodes[at].width for at in self.graph.activations(self.graph.output)]
        return f"a network of {sum(layers):,} units in {len(layers)} hidden layer{'' if len(layers) == 1 else 's'}"

    def to_data(self) -> dict[str, Any]:
        """The layers of a dense ReLU network."""
        operators, layers = [node.operator for node in self.graph.nodes[1:]], []
        for layer, activation in zip_longest(operators[::2], operators[1::2], fillvalue=ReLU()):
            if type(layer) is not Dense or layer.bias is None or type(activation) is not ReLU:
                raise NotImplementedError
            layers.append({"weights": layer.weight.tolist(), "offsets": layer.bias.tolist()})
        return {"layers": layers}


def dense_network(
    layers: Sequence[tuple[Array, Array]],
    activation: Activation | None = ReLU(),  # noqa: B008
    squashed: bool = False,
) -> Network:
    """NumPy's (weights, offsets) of each layer, with an activation between each two, and a softmax if ``squashed``."""
    if not all(np.isfinite(part).all() for layer in layers for part in layer):
        raise UnreadableError("the model's weights hold NaN or infinite values")
    tensors = [
        (torch.tensor(weights, device="cpu"), torch.tensor(offsets, device="cpu"))
        for weights, offsets in layers
    ]
    precision = Precision.of(tensors[0][0].dtype)
    graph = dense_graph(tensors, activation, precision).to(torch.float64)
    tie = tie_margin(precision, max(graph.nodes[-1].width, 2)) if squashed else 0.0
    return Network(graph, (graph.nodes[0].width,), torch.float64, torch.float64, torch.device("cpu"), tie)


@dataclass(frozen=True, eq=False)
class OpaqueNetwork(Snapshot):
    """A module that has no certificate, because of ``obstacle``. It is attacked as it runs."""

    classifier: ModuleClassifier
    obstacle: str

    def __post_init__(self) -> None:
        _set_shape(self, self.classifier.shape)

    def scores(self, X: Matrix) -> Array:
        return self.classifier.decision_function(dense(X))

    def rounding(self, X: Matrix) -> float:
        """Nothing is known of it, and the module may be random."""
        return math.inf

    def bound(self, case: Case, effort: Effort) -> MarginBounds:
        _check_changes(case, self.obstacle)
        classifier, scorer = self.classifier, Scorer(self.classifier.module, self.classifier.shape)
        device, dtype = classifier.place["device"], classifier.place["dtype"]
        types = torch.promote_types(dtype, torch.float32), dtype
        functions = classifier.scores, lambda rows: scorer(rows.to(dtype))
        target = Target(*functions, len(classifier.classes_), self.shape, device, *types)
        with untouched(classifier.module):
            margins = Search(target, case, effort).run()
        notes = (f"No certificate: {self.obstacle}.",) if effort.certify else ()
        return replace(margins, notes=(*notes, *margins.notes))

    def behind(self, features: FeatureMap) -> Snapshot:
        raise UnreadableError(self.obstacle)

    def shifted(self, offsets: Array) -> Snapshot:
        raise UnreadableError(self.obstacle)

    def describe(self) -> str:
        return "a network"


def _set_shape(snapshot: Snapshot, shape: tuple[int, ...]) -> None:
    vars(snapshot).update(n_features=math.prod(shape), shape=shape if len(shape) > 1 else None)


def _check_changes(case: Case, obstacle: str = "bounds on a network take one flip or lie at most") -> None:
    """Single changes are tried one by one. Their combinations are too many."""
    if case.region.flips + case.region.lies > 1:
        raise UnreadableError(obstacle)
