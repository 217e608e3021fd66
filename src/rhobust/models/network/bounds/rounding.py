"""What bounds allow for rounding: for the model's arithmetic, with its sums in any order, and for their own."""

from typing import NamedTuple

import torch
from torch import Tensor

from rhobust.models.network.graph import Graph, Node
from rhobust.models.network.operators.activations import Activation, Lines
from rhobust.models.network.operators.affine import Affine
from rhobust.models.network.operators.base import Box
from rhobust.models.network.operators.rewritten import Rewritten
from rhobust.models.network.precision import Precision

#: Roundings allowed for the few steps that surround a sum, such as working out batch norm's factor.
_FEW_STEPS = 12
#: Roundings between a row and the ends of its box: those of the row, the room, the scale, and two steps.
_INPUT_STEPS = 8
#: Roundings allowed for a library's sigmoid, tanh or GELU, which are good to a few units in the last place.
_LIBRARY_STEPS = 32


class Errors(NamedTuple):
    """What to allow at each of a node's outputs: in its interval, and in a backward pass through it."""

    interval: Tensor
    backward: Tensor


class Rounding:
    """The allowances for bounds on a graph that are worked out in the type, and on the device, of ``like``."""

    def __init__(self, graph: Graph, like: Tensor) -> None:
        self._own = {
            kernel: Precision.of(like.dtype, like.device, kernel) for kernel in ("", "matmul", "conv")
        }
        # A pass adds up the coefficients from all the uses of a node, and a few terms for each node.
        self._steps = _FEW_STEPS + graph.most_uses
        self._running_total = self._steps + 3 * len(graph.nodes)

    def of_sum(self, terms: int) -> float:
        """The relative error of a sum of products, once it has been added to a pass's running total."""
        return self._own["matmul"].of_sum(terms + self._running_total)

    def at_input(self, node: Node, box: Box, shift: Tensor | float) -> Errors:
        """The model rounds its input to its own type. ``shift`` is as for ``Relaxation``."""
        precision, size = node.precision, box.magnitude
        error = precision.unit * (size + precision.tiny) + self._own[""].gamma(_INPUT_STEPS) * (size + shift)
        error = _unless_overflowing(error, size, precision)
        return Errors(error, error + self.of_sum(node.width) * size)

    def at(self, node: Node, inputs: list[Box], output: Box) -> Errors | None:
        """For a node whose exact output lies in ``output``. None if it is exact."""
        if isinstance(node.operator, Affine):
            return self._at_affine(node, node.operator, [box.magnitude for box in inputs], output)
        assert isinstance(node.operator, Activation)
        if (size := node.operator.size(inputs[0])) is None:
            return None
        error = (node.precision.gamma(_LIBRARY_STEPS) + self._own[""].gamma(_LIBRARY_STEPS)) * size
        error = _unless_overflowing(error, size, node.precision)
        return Errors(error, error)

    def _at_affine(self, node: Node, operator: Affine, magnitudes: list[Tensor], output: Box) -> Errors:
        precision, own, terms = node.precision, self._own[operator.kernel], operator.fan_in
        forward = own.of_sum(terms + _FEW_STEPS)
        size = operator.size(*magnitudes) * (1 + forward)
        # No partial sum exceeds the sum of the terms of one sign, which is half of size + |total|.
        partial = size if isinstance(operator, Rewritten) else size.lerp(output.magnitude.minimum(size), 0.5)
        adding = precision.gamma(terms) * partial
        multiplying = precision.of_sum(_FEW_STEPS) * (1 + precision.gamma(terms)) * size
        underflow = (terms + _FEW_STEPS) * max(precision.tiny, own.tiny)
        model = adding + multiplying + underflow + operator.stated_error(*magnitudes)
        model = _unless_overflowing(model, size, precision)
        constants = model if operator.bias is None else model + operator.bias.abs()
        backward = own.of_sum(operator.fan_out + self._steps) * size + self.of_sum(node.width) * constants
        return Errors(model + forward * size, model + backward)

    def set_apart(self, activation: Activation, box: Box, lines: Lines, error: Tensor | float) -> Lines:
        """An activation's lines, moved apart by its ``error`` and by what using them may lose."""
        slope = activation.lower_slopes(box, lines).magnitude.maximum(lines.upper_slope.abs())
        intercept = lines.lower_intercept.abs().maximum(lines.upper_intercept.abs())
        error = self._own[""].gamma(self._steps) * slope * box.magnitude + error
        error = error + self.of_sum(slope.shape[1]) * (intercept + error)
        return lines._replace(
            lower_intercept=lines.lower_intercept - error, upper_intercept=lines.upper_intercept + error
        )

    def of_dual_norm(self, operator: Affine) -> float:
        """The relative error of a dual norm of the operator's weights."""
        return self._own[operator.kernel].of_sum(operator.fan_in + _FEW_STEPS)


def _unless_overflowing(error: Tensor, size: Tensor, precision: Precision) -> Tensor:
    """The error, which has no bound where the model's arithmetic may overflow."""
    return error.masked_fill(size + error > precision.largest, torch.inf)
