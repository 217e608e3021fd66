"""Bounds on a graph's values: by intervals (IBP), and by going back along linear relaxations (CROWN)."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

from rhobust.models.network.bounds.coefficients import Whole
from rhobust.models.network.bounds.rounding import Rounding
from rhobust.models.network.graph import Graph
from rhobust.models.network.operators.activations import Activation, Lines
from rhobust.models.network.operators.affine import Affine, powered
from rhobust.models.network.operators.base import Box, Operator
from rhobust.models.network.operators.rewritten import Rewritten
from rhobust.threat.steps import Neighbourhood


class Backward(NamedTuple):
    """What a backward pass gives for each function.

    Attributes:
        bounds: a lower bound.
        coefficients: by node, those that it had on the input and on each activation's output.
        delta: where a ball cuts the box, the δ at which it was least.
    """

    bounds: Tensor
    coefficients: dict[int, Tensor]
    delta: Tensor | None = None

    def take(self, functions: Tensor) -> "Backward":
        coefficients = {at: values.index_select(0, functions) for at, values in self.coefficients.items()}
        delta = None if self.delta is None else self.delta[functions]
        return Backward(self.bounds[functions], coefficients, delta)


class _Ball(NamedTuple):
    """Values that lie within ``slack`` of centre + scale·δ, for a δ in the ball."""

    centre: Tensor
    scale: Tensor
    slack: Tensor


class Relaxation:
    """A graph on a batch of neighbourhoods. All of it is differentiable, so training can use it.

    Args:
        rounded: whether every bound must hold for the model as it runs in floating point.
        shift: how far the neighbourhoods' centres were moved from the rows, which rounded them.

    Attributes:
        boxes: bounds on each node's output, as far as ``propagate`` has come.
        errors: for each node that rounds, what a backward pass allows at each output.
        lines: the relaxation of each activation, made on first use.
        centre, half: of the input's box, with rounding allowed for.
    """

    def __init__(
        self, graph: Graph, around: Neighbourhood, rounded: bool = True, shift: Tensor | float = 0.0
    ) -> None:
        self.graph, self.around = graph, around
        self.rounding = Rounding(graph, around.x) if rounded else None
        self.errors: dict[int, Tensor] = {}
        self.lines: dict[int, Lines] = {}
        box, slack = Box(around.inputs(around.low), around.inputs(around.high)), torch.zeros_like(around.x)
        self.centre, self.half = torch.lerp(*box, 0.5), (box.upper - box.lower) / 2
        if self.rounding:
            slack, self.errors[0] = self.rounding.at_input(graph.nodes[0], box, shift)
            box, self.half = box.widened(slack), self.half + self.errors[0]
        self.boxes = {0: box}
        self._balls = {} if around.is_box else {0: _Ball(around.x, around.scale[None], slack)}

    def propagate(
        self, tighten: Callable[["Relaxation", int], None] | None = None, last: int | None = None
    ) -> "Relaxation":
        """Find each node's box, up to ``last``. ``tighten`` is called before each activation."""
        for at in range(1, (self.graph.output if last is None else last) + 1):
            if tighten and isinstance(self.graph.nodes[at].operator, Activation):
                tighten(self, at)
            node = self.graph.nodes[at]
            inputs = [self.boxes[source] for source in node.inputs]
            box = node.operator.interval(*inputs)
            errors = self.rounding.at(node, inputs, box) if self.rounding else None
            if isinstance(node.operator, Affine) and len(inputs) == 1 and node.inputs[0] in self._balls:
                box = self._through_ball(at, node.operator, box, errors.interval if errors else 0.0)
            if errors:
                box, self.errors[at] = box.widened(errors.interval), errors.backward
            self.boxes[at] = box
        return self

    def _through_ball(self, at: int, operator: Affine, box: Box, error: Tensor | float) -> Box:
        """Up to the first node that mixes units a ball stays a ball, and there its extent is a dual norm."""
        ball = self._balls[self.graph.nodes[at].inputs[0]]
        centre, slack = operator(ball.centre), operator.absolute(ball.slack)
        if not operator.mixes:
            self._balls[at] = _Ball(centre, operator.absolute(ball.scale), slack + error)
        if not operator.kernel:
            return box
        extent = self.around.ball_extent(
            lambda power: operator.absolute(powered(ball.scale, power), power=power)
        )
        extent = extent.nan_to_num(torch.inf) * (
            1 + (self.rounding.of_dual_norm(operator) if self.rounding else 0)
        )
        return box.within(Box(centre, centre).widened(extent + slack))

    def drop_dead(self, at: int) -> None:
        """While propagating: take the units that are 0 on all rows out of a ReLU between two dense layers."""
        source, live = self.graph.nodes[at].inputs[0], ~(self.input_of(at).upper <= 0).all(dim=0)
        if self.graph.can_thin(at) and 0 < live.sum() < len(live):
            self.graph = self.graph.thinned(at, live)
            self.boxes[source] = Box(*(end[:, live] for end in self.boxes[source]))
            if source in self.errors:
                self.errors[source] = self.errors[source][:, live]

    def input_of(self, at: int) -> Box:
        """The box on what an activation takes."""
        return self.boxes[self.graph.nodes[at].inputs[0]]

    def lines_of(self, at: int) -> Lines:
        """An activation's lines, set apart by what rounding may do."""
        if at not in self.lines:
            activation, box = self.graph.activations(at)[at], self.input_of(at)
            lines = activation.lines(box)
            if self.rounding:
                lines = self.rounding.set_apart(activation, box, lines, self.errors.get(at, 0.0))
            self.lines[at] = lines
        return self.lines[at]

    def take(self, rows: Tensor, top: int, lines: bool = True) -> "Relaxation":
        """Only what backward passes from ``top`` need, for some rows. They may repeat."""
        part, needed = copy(self), {*self.graph.ancestors(top)}
        if not self.around.is_box:  # passes over a box read ``centre`` and ``half`` alone
            part.around, needed = self.around.take(rows), needed | {0}
        sources = {self.graph.nodes[at].inputs[0] for at in self.graph.activations(top)}
        part.boxes = {at: self.boxes[at].take(rows) for at in sources}
        part.errors = {at: self.errors[at].index_select(0, rows) for at in needed & self.errors.keys()}
        part.lines = {at: self.lines[at].take(rows) for at in needed & self.lines.keys() if lines}
        part.centre, part.half = self.centre.index_select(0, rows), self.half.index_select(0, rows)
        return part

    def backward(
        self, top: int, functions: Whole, added: dict[int, Tensor] | None = None, intervals: bool = False
    ) -> Backward:
        """Lower bounds on linear functions of the node ``top``.

        Args:
            added: further coefficients on what each activation takes, which are the multipliers of branching.
            intervals: whether to stop at the first nodes that are not affine, and take their boxes.
        """
        pending, seen, total = {top: functions}, {}, functions.values.new_zeros(len(functions.values))
        for at in reversed(self.graph.ancestors(top)):
            node, here = self.graph.nodes[at], pending.pop(at, None)
            if here is None:
                continue
            if intervals and not is_affine(node.operator):
                total = total + self._least_on_box(at, here)
                continue
            if isinstance(node.operator, Affine):
                constant, parts = self._through_affine(at, node.operator, here)
            else:
                constant, parts = self._through_lines(at, here, None if added is None else added[at])
                seen[at] = here.values
            total = total + constant
            for source, part in zip(node.inputs, parts, strict=True):
                if part is not None:
                    pending[source] = pending[source].plus(part) if source in pending else part
        if 0 not in pending:
            return Backward(total, seen)
        least, delta = self._least_on_input(pending[0])
        return Backward(total + least, seen | {0: pending[0].values}, delta)

    def least_inputs(self, result: Backward) -> Tensor:
        """The inputs at which a pass with one function for each row had its least values."""
        if result.delta is not None:
            return self.around.inputs(result.delta)
        return self.centre.addcmul(result.coefficients[0].sign(), self.half, value=-1)

    def _rounding_loss(self, at: int, here: Whole) -> Tensor | float:
        return vecdot(here.values.abs(), here.of_rows(self.errors[at])) if self.rounding else 0.0

    def _through_affine(
        self, at: int, operator: Affine, here: Whole
    ) -> tuple[Tensor | float, list[Whole | None]]:
        constant = 0.0 if operator.bias is None else here.times(operator.bias)
        return constant - self._rounding_loss(at, here), here.through(operator)

    def _through_lines(self, at: int, here: Whole, added: Tensor | None) -> tuple[Tensor, list[Whole | None]]:
        """A positive coefficient takes the lower line, and a negative one the upper."""
        lines = Lines(*map(here.of_rows, self.lines_of(at)))
        positive, negative = here.values.clamp(min=0), here.values.clamp(max=0)
        constant = (positive * lines.lower_intercept).addcmul_(negative, lines.upper_intercept).sum(dim=1)
        values = positive * lines.lower_slope if added is None else added.addcmul(positive, lines.lower_slope)
        return constant, [here.holding(values.addcmul_(negative, lines.upper_slope))]

    def _least_on_box(self, at: int, here: Whole) -> Tensor:
        box = self.boxes[at]
        if self.rounding:
            box = box.widened(self.rounding.of_sum(self.graph.nodes[at].width) * box.magnitude)
        lower, upper = map(here.of_rows, box)
        return (here.values.clamp(min=0) * lower).addcmul_(here.values.clamp(max=0), upper).sum(dim=1)

    def _least_on_input(self, here: Whole) -> tuple[Tensor, Tensor | None]:
        """The least values over the neighbourhood and, where a ball cuts the box, the δ that give them."""
        around, values = self.around, here.values
        if around.is_box:
            at_centre = values * here.of_rows(self.centre)
            return at_centre.addcmul_(values.abs(), here.of_rows(self.half), value=-1).sum(dim=1), None
        x, low, high = map(here.of_rows, (around.x, around.low, around.high))
        local = replace(around, x=x, low=low, high=high, scale=here.shared(around.scale))
        delta = local.best(-values.detach())
        return vecdot(values, local.inputs(delta)) - self._rounding_loss(0, here), delta


def is_affine(operator: Operator) -> bool:
    return isinstance(operator, Affine) and not isinstance(operator, Rewritten)


def margin_functions(labels: Tensor, rivals: Tensor, outputs: int, like: Tensor) -> Tensor:
    """The coefficients of label's score − rival's score. A single output f stands for the scores 0 and f."""
    functions = like.new_zeros(len(labels), max(outputs, 2))
    return functions.scatter_(1, labels[:, None], 1).scatter_(1, rivals[:, None], -1)[:, -outputs:]
