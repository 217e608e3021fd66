"""Interval bounds to train on (IBP; Gowal et al., 2018). They are differentiable, and ignore rounding."""

import math

import torch
from torch import Tensor

from rhobust.models.network.bounds.coefficients import Whole
from rhobust.models.network.bounds.relaxation import Relaxation, is_affine, margin_functions
from rhobust.models.network.graph import Graph
from rhobust.models.network.operators.activations import ReLU
from rhobust.models.network.operators.affine import Convolution, Dense, Sum
from rhobust.threat.steps import Neighbourhood

#: A ReLU counts as alive if it is surely on for this share of a batch's rows.
_LIVE_SHARE = 0.045


class Intervals:
    """A graph's intervals on a batch, up to its last node that is not affine."""

    def __init__(self, graph: Graph, around: Neighbourhood) -> None:
        last = max(at for at, node in enumerate(graph.nodes) if not is_affine(node.operator))
        self._graph, self._like = graph, around.x
        self._relaxation = Relaxation(graph, around, rounded=False).propagate(last=last)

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

        A unit that is always off has the tightest interval and no gradient, so without a penalty half of them die.
        """
        total: Tensor | float = 0.0
        for at, node in enumerate(self._graph.nodes):
            if isinstance(node.operator, ReLU) and (channels := self._channels(node.inputs[0])):
                lower = self._relaxation.input_of(at).lower
                strongest = lower.unflatten(1, (channels, -1)).max(dim=2).values
                needed = strongest.topk(math.ceil(_LIVE_SHARE * len(lower)), dim=0).values[-1]
                total = total + (-needed).relu().mean()
        return total

    def _channels(self, at: int) -> int | None:
        """Of the layer that a node comes from, through batch norm or a skip connection. None if it has no weights."""
        node = self._graph.nodes[at]
        if isinstance(node.operator, Convolution):
            return node.operator.output_shape[0]
        if isinstance(node.operator, Dense):
            return node.width
        is_plain_sum = isinstance(node.operator, Sum) and is_affine(node.operator)
        return self._channels(max(node.inputs)) if is_plain_sum else None
