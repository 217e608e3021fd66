"""A network as a graph of operators on flat rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rhobust.models.network.operators.activations import Activation, ReLU
from rhobust.models.network.operators.affine import Affine, Convolution, Dense
from rhobust.models.network.operators.base import Box, Operator
from rhobust.models.network.precision import EXACT, Precision

#: The work of a pass is counted in multiply-adds of a matrix product. In those, on a CPU: what all else costs
#: for each unit, what a convolution's multiply-add costs, and what it costs to start on a node at all.
_UNIT_WORK = 100
_CONVOLUTION_WORK = 3
_NODE_WORK = 2_000_000


@dataclass(frozen=True)
class Input(Operator):
    """The first node of every graph."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0]

    def interval(self, *boxes: Box) -> Box:
        return boxes[0]


class Node(NamedTuple):
    """An operator on the values of earlier nodes, which gives ``width`` units in the model's ``precision``."""

    operator: Operator
    inputs: tuple[int, ...]
    width: int
    precision: Precision = EXACT

    @property
    def work(self) -> int:
        """What one pass through it costs."""
        products = self.operator.fan_in if isinstance(self.operator, Dense | Convolution) else 0
        factor = _CONVOLUTION_WORK if isinstance(self.operator, Convolution) else 1
        return self.width * (_UNIT_WORK + factor * products)


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in the order in which they run. The first is the input, and the last gives the scores."""

    nodes: tuple[Node, ...]

    @property
    def output(self) -> int:
        return len(self.nodes) - 1

    def __call__(self, rows: Tensor) -> Tensor:
        values = [rows]
        for node in self.nodes[1:]:
            values.append(node.operator(*(values[source] for source in node.inputs)))
        return values[-1]

    def ancestors(self, top: int) -> list[int]:
        """The nodes on which ``top`` depends, and itself, in order and without the input."""
        if top not in self._ancestors:
            needed = {top}
            for at in range(top, 0, -1):
                if at in needed:
                    needed.update(self.nodes[at].inputs)
            self._ancestors[top] = sorted(needed - {0})
        return self._ancestors[top]

    @cached_property
    def _ancestors(self) -> dict[int, list[int]]:
        return {}

    @cached_property
    def most_uses(self) -> int:
        """The most times that one node is an input."""
        return max(Counter(source for node in self.nodes for source in node.inputs).values(), default=0)

    def activations(self, top: int) -> dict[int, Activation]:
        """The activations among the ancestors of ``top``, by node."""
        operators = {at: self.nodes[at].operator for at in self.ancestors(top)}
        return {at: operator for at, operator in operators.items() if isinstance(operator, Activation)}

    def work(self, top: int) -> int:
        """What one pass between the input and ``top`` costs."""
        return sum(self.nodes[at].work for at in (0, *self.ancestors(top)))

    def starting_work(self, top: int) -> int:
        """What a batch of such passes costs however small it is."""
        return _NODE_WORK * len(self.ancestors(top))

    def units(self, top: int) -> int:
        """How many units such a pass holds."""
        return sum(self.nodes[at].width for at in (0, *self.ancestors(top)))

    def has_exact_intervals(self, at: int) -> bool:
        """Whether the node is affine in the input and mixes units once at most, so that intervals lose nothing."""
        operators = [self.nodes[source].operator for source in self.ancestors(at)]
        mixing = [operator.mixes for operator in operators if isinstance(operator, Affine)]
        return len(mixing) == len(operators) and sum(mixing) <= 1

    def can_thin(self, at: int) -> bool:
        """Whether the node is a ReLU whose units are single rows and columns of the dense layers around it."""
        relu, source = self.nodes[at], self.nodes[at].inputs[0]
        before = self.nodes[source].operator
        after = [node.operator for node in self.nodes if at in node.inputs]
        return (
            isinstance(relu.operator, ReLU)
            and sum(source in node.inputs for node in self.nodes) == 1
            and (type(before) is Dense and before.fan_out == relu.width)
            and all(type(layer) is Dense and layer.fan_in == relu.width for layer in after)
            and at != self.output
        )

    def thinned(self, at: int, kept: Tensor) -> "Graph":
        """The graph with only the flagged units of such a ReLU."""
        nodes: list[Any] = list(self.nodes)
        source, width = nodes[at].inputs[0], int(kept.sum())
        weight, bias = nodes[source].operator.weight, nodes[source].operator.bias
        thin = Dense(weight[kept], None if bias is None else bias[kept])
        nodes[source] = nodes[source]._replace(operator=thin, width=width)
        nodes[at] = nodes[at]._replace(width=width)
        for later, node in enumerate(nodes):
            if at in node.inputs:
                nodes[later] = node._replace(
                    operator=Dense(node.operator.weight[:, kept], node.operator.bias)
                )
        return Graph(tuple(nodes))

    def up_to(self, top: int) -> "Graph":
        """The graph whose output is ``top``, without the nodes that it does not need."""
        places = {at: place for place, at in enumerate((0, *self.ancestors(top)))}
        kept = (self.nodes[at] for at in places)
        return Graph(tuple(node._replace(inputs=tuple(places[at] for at in node.inputs)) for node in kept))

    def then(self, operator: Operator, precision: Precision = EXACT) -> "Graph":
        """This graph followed by an operator that keeps its width."""
        return Graph((*self.nodes, Node(operator, (self.output,), self.nodes[-1].width, precision)))

    def after(self, front: "Graph") -> "Graph":
        """This graph on the output of ``front``."""
        shifted = (n._replace(inputs=tuple(at + front.output for at in n.inputs)) for n in self.nodes[1:])
        return Graph((*front.nodes, *shifted))

    def to(self, dtype: torch.dtype) -> "Graph":
        """The same graph with its numbers held in a ``dtype`` that loses none of their digits."""

        def cast(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(cast, value))
            return value.to(dtype) if isinstance(value, Tensor) and value.is_floating_point() else value

        def converted(operator: Any) -> Operator:
            return replace(operator, **{f.name: cast(getattr(operator, f.name)) for f in fields(operator)})

        return Graph(tuple(node._replace(operator=converted(node.operator)) for node in self.nodes))


def dense_graph(
    layers: Sequence[tuple[Tensor, Tensor]],
    activation: Activation | None = ReLU(),  # noqa: B008
    precision: Precision = EXACT,
) -> Graph:
    """Layers of (weight, bias), with an activation between each two."""
    nodes = [Node(Input(), (), layers[0][0].shape[1], precision)]
    for depth, (weight, bias) in enumerate(layers):
        if depth and activation is not None:
            nodes.append(Node(activation, (len(nodes) - 1,), weight.shape[1], precision))
        nodes.append(Node(Dense(weight, bias), (len(nodes) - 1,), len(weight), precision))
    return Graph(tuple(nodes))
