"""The same graph with its images held cell by cell, which is the order that convolutions are fastest in.

A graph's rows hold one channel after another, so each convolution would reorder its input and its output.
"""

import math
from dataclasses import replace
from typing import Any

from torch import Tensor

from rhobust.models.network.graph import Graph, Node
from rhobust.models.network.operators.activations import Activation
from rhobust.models.network.operators.affine import Convolution, Dense, Sum
from rhobust.models.network.operators.base import Operator


def channels_last(graph: Graph) -> Graph:
    """The input and the output keep their order, and so does all that some other operator reads or writes."""
    if not any(isinstance(node.operator, Convolution) for node in graph.nodes):
        return graph
    channels: dict[int, int] = {}
    for group in _unit_by_unit(graph):
        if shape := _image_shape(graph, group):
            channels |= dict.fromkeys(group, shape[0])
    nodes = (
        node._replace(operator=_reordered(node.operator, channels.get(node.inputs[0]), channels.get(at)))
        for at, node in enumerate(graph.nodes[1:], start=1)
    )
    return Graph((graph.nodes[0], *nodes))


def _keeps_order(node: Node) -> bool:
    return isinstance(node.operator, Activation) or type(node.operator) is Sum


def _unit_by_unit(graph: Graph) -> list[set[int]]:
    """The groups of nodes that activations and sums join, and which must therefore share one order."""
    groups: list[set[int]] = []
    for at, node in enumerate(graph.nodes):
        joined = [group for group in groups if _keeps_order(node) and group.intersection(node.inputs)]
        groups = [*(group for group in groups if group not in joined), {at}.union(*joined)]
    return groups


def _image_shape(graph: Graph, group: set[int]) -> tuple[int, ...] | None:
    """If convolutions alone write the group, as one image, and only they and dense layers read it, whole."""
    shapes, width = set(), graph.nodes[min(group)].width
    for at, node in enumerate(graph.nodes):
        operator = node.operator
        if _keeps_order(node):
            continue
        if at in group:
            shapes.add(operator.output_shape if isinstance(operator, Convolution) else ())
        if group.intersection(node.inputs) and not (type(operator) is Dense and operator.fan_in == width):
            shapes.add(operator.input_shape if isinstance(operator, Convolution) else ())
    shape, *others = shapes
    return None if others or graph.output in group or math.prod(shape) != width else shape


def _reordered(operator: Operator, reads: int | None, writes: int | None) -> Operator:
    """The operator between images of so many channels, where None stands for the usual order."""
    if isinstance(operator, Convolution):
        # One channel is in both orders at once, and Torch picks its kernel by the order that it is told.
        from_cells = bool(reads or (writes and operator.input_shape[0] == 1))
        return replace(
            operator, bias=_by_cell(operator.bias, writes), channels_last=(from_cells, bool(writes))
        )
    if isinstance(operator, Dense) and reads:
        return replace(operator, weight=_by_cell(operator.weight, reads))
    if isinstance(operator, Sum) and reads:
        return Sum(
            tuple(_by_cell(factor, reads) for factor in operator.factors), _by_cell(operator.bias, reads)
        )
    return operator


def _by_cell(units: Any, channels: int | None) -> Any:
    """A tensor with its last axis reordered. One number for all units stays as it is."""
    if channels is None or not isinstance(units, Tensor) or units.numel() == 1:
        return units
    return units.unflatten(-1, (channels, -1)).mT.flatten(-2)
