"""Interval bounds to train on (IBP; Gowal et al., 2018). They are differentiable, and ignore rounding."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from rhobust.models.network.bounds.channels_last import channels_last
from rhobust.models.network.bounds.coefficients import Whole
from rhobust.models.network.bounds.relaxation import Relaxation, is_affine, margin_functions
from rhobust.models.network.graph import Graph
from rhobust.models.network.operators.activations import ReLU
from rhobust.models.network.operators.affine import Convolution, Dense, Sum
from rhobust.threat.steps import Neighbourhood

#: A ReLU counts as alive if it is surely on for this share of a batch's rows, and surely off for as many.
_LIVE_SHARE = 0.045
#: By how much it must be on. At 0, weights that shrink to nothing would do; from 0.5 on, the fit suffers.
_LIVE_LEVEL = 0.2


class Intervals:
    """A graph's intervals on a batch, up to its last node that is not affine."""

    def __init__(self, graph: Graph, around: Neighbourhood) -> None:
        last = max(at for at, node in enumerate(graph.nodes) if not is_affine(node.operator))
        self._graph, self._like = channels_last(graph), around.x
        self._relaxation = Relaxation(self._graph, around, rounded=False).propagate(last=last)

    def margins(self, labels: Tensor) -> Tensor:
        """Lower bounds (rows, classes), with +inf at each label. The last affine nodes are folded into them."""
        outputs = self._graph.nodes[-1].width
        classes = torch.arange(max(outputs, 2), device=labels.device)
        rows, rivals = (labels[:, None] != classes).nonzero(as_tuple=True)
        functions = margin_functions(labels[rows], rivals, outputs, self._like)
        pairs = Whole(functions, None if len(classes) == 2 else rows)
        bounds = self._relaxation.backward(self._graph.output, pairs, intervals=True).bounds
        return bounds.new_full((len(labels), len(classes)), torch.inf).index_put((rows, rivals), bounds)

    def dormancy(self) -> Tensor | float:
        """How far ReLUs are from being alive: the mean over a layer's units or channels, summed over layers.

        A unit that is always off, or constant, has the tightest interval. So without a penalty half of them die,
        and a strided layer may go blind to some of its input for good.
        """
        total: Tensor | float = 0.0
        for at, node in enumerate(self._graph.nodes):
            if isinstance(node.operator, ReLU) and (layer := self._layer(node.inputs[0])):
                lower, upper = self._relaxation.input_of(at)
                total = total + _shortfall(_strongest(lower, layer), _LIVE_LEVEL)
                total = total + _shortfall(_strongest(-upper, layer), 0.0)
        return total

    def _layer(self, at: int) -> Convolution | Dense | None:
        """The layer that a node comes from, through batch norm or a skip connection. None if it has no weights."""
        node = self._graph.nodes[at]
        if isinstance(node.operator, Convolution | Dense):
            return node.operator
        is_plain_sum = isinstance(node.operator, Sum) and is_affine(node.operator)
        return self._layer(max(node.inputs)) if is_plain_sum else None


def _shortfall(values: Tensor, level: float) -> Tensor | float:
    """The mean over columns of what each lacks to reach ``level`` in ``_LIVE_SHARE`` of the rows."""
    reached = values.topk(math.ceil(_LIVE_SHARE * len(values)), dim=0).values[-1]
    if reached.min() >= level:
        return 0.0  # which saves a backward pass over the whole layer
    return (level - reached).relu().mean()


def _strongest(units: Tensor, layer: Convolution | Dense) -> Tensor:
    """The greatest value in each channel of a layer's output. A dense layer's units are a channel each."""
    if isinstance(layer, Dense):
        return units
    channels = layer.output_shape[0]
    if layer.channels_last[1]:
        images = units.unflatten(1, (1, -1, channels)).movedim(-1, 1)
    else:
        images = units.unflatten(1, (channels, 1, -1))
    return F.max_pool2d(images, images.shape[2:]).flatten(1)
