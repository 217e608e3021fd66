"""Bounds on a graph's values: by intervals (IBP), and by going back along linear relaxations (CROWN)."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

from rhobust.models.network.activations import Activation, Lines
from rhobust.models.network.graph import Graph
from rhobust.models.network.operators import Affine, Box, Rewritten
from rhobust.models.network.precision import EXACT, Precision
from rhobust.models.network.windows import Whole
from rhobust.threat.steps import Neighbourhood

#: Roundings allowed for the few steps that surround a sum, such as working out batch norm's factor.
FEW_STEPS = 12
#: Roundings between a row and the ends of its box: those of the row, the room, the scale, and two steps.
_INPUT_STEPS = 8
#: Roundings allowed for a library's sigmoid, tanh or GELU. ONNX Runtime's approximations take about 5.
_LIBRARY_STEPS = 32


class Backward(NamedTuple):
    """What a backward pass gives: lower bounds, and the coefficients that it had on the input and activations."""

    bounds: Tensor
    coefficients: dict[int, Tensor]
    delta: Tensor | None = None

    def take(self, functions: Tensor) -> "Backward":
        coefficients = {at: values.index_select(0, functions) for at, values in self.coefficients.items()}
        return Backward(
            self.bounds[functions], coefficients, None if self.delta is None else self.delta[functions]
        )


class _Ball(NamedTuple):
    """Values that lie within ``slack`` of centre + scale·δ, for a δ in the ball."""

    centre: Tensor
    scale: Tensor
    slack: Tensor


@dataclass(eq=False)
class Relaxation:
    """A graph on a batch of neighbourhoods. All of it is differentiable, so training can use it.

    With ``rounded``, every bound holds for the model as it runs in its own precision, with its sums in any
    order, and allows for the rounding of the bound's own arithmetic too.

    Attributes:
        shift: how far the neighbourhood's centres were moved from the rows, which rounded them.
        boxes: bounds on each node's output, as far as ``propagate`` has come.
        errors: for each affine node, what a backward pass must allow for rounding at each output. For each
            smooth activation, the model's own error.
        lines: the relaxation of each activation, made on first use.
    """

    graph: Graph
    around: Neighbourhood
    rounded: bool = True
    shift: Tensor | float = 0.0
    boxes: dict[int, Box] = field(default_factory=dict)
    errors: dict[int, Tensor] = field(default_factory=dict)
    lines: dict[int, Lines] = field(default_factory=dict)
    _cube: tuple[Tensor, Tensor] | None = None

    def own_precision(self, kernel: str = "") -> Precision:
        """That of the arithmetic here."""
        return Precision.of(self.around.x.dtype, self.around.x.device, kernel) if self.rounded else EXACT

    def propagate(
        self, tighten: Callable[["Relaxation", int], None] | None = None, last: int | None = None
    ) -> "Relaxation":
        """Find each node's box, up to ``last``. ``tighten`` is called before each activation."""
        balls = self._start()
        for at in range(1, (self.graph.output if last is None else last) + 1):
            if tighten and isinstance(self.graph.nodes[at].operator, Activation):
                tighten(self, at)
            node = self.graph.nodes[at]
            inputs = [self.boxes[source] for source in node.inputs]
            box = node.operator.interval(*inputs)
            error = self._rounding(at, inputs, box) if self.rounded else None
            if isinstance(node.operator, Affine) and len(inputs) == 1 and node.inputs[0] in balls:
                box = self._through_ball(at, node.operator, balls, box, error)
            self.boxes[at] = box if error is None else box.widened(error)
        return self

    def _start(self) -> dict[int, _Ball]:
        """Set the input's box. Where a ball cuts it, give that too."""
        around, precision, own = self.around, self.graph.nodes[0].precision, self.own_precision()
        box, slack = Box(around.inputs(around.low), around.inputs(around.high)), torch.zeros_like(around.x)
        if self.rounded:
            slack = precision.unit * box.magnitude + own.gamma(_INPUT_STEPS) * (box.magnitude + self.shift)
            slack = _checked(slack + precision.tiny * precision.unit, box.magnitude, precision)
            self.errors[0] = slack + self._summing_error(0) * box.magnitude
        self.boxes[0] = box.widened(slack)
        return {} if around.is_box else {0: _Ball(around.x, around.scale[None], slack)}

    def _through_ball(
        self, at: int, operator: Affine, balls: dict[int, _Ball], box: Box, error: Tensor | None
    ) -> Box:
        """Up to the first node that mixes units a ball stays a ball, and there its reach is a dual norm."""
        ball = balls[self.graph.nodes[at].inputs[0]]
        centre, slack = operator(ball.centre), operator.absolute(ball.slack)
        if not operator.mixes:
            balls[at] = _Ball(
                centre, operator.absolute(ball.scale), slack if error is None else slack + error
            )
        elif operator.kernel:
            reach = self.around.ball_extent(lambda power: operator.absolute(ball.scale**power, power=power))
            reach = (
                reach * (1 + self.own_precision(operator.kernel).of_sum(operator.fan_in + FEW_STEPS)) + slack
            )
            return box.within(Box(centre - reach, centre + reach))
        return box

    def _rounding(self, at: int, inputs: list[Box], box: Box) -> Tensor | None:
        """Note the node's entry in ``errors``, and give what its interval must allow for."""
        operator, precision = self.graph.nodes[at].operator, self.graph.nodes[at].precision
        if isinstance(operator, Activation):
            if (size := operator.size(inputs[0])) is None:
                return None
            self.errors[at] = (
                precision.gamma(_LIBRARY_STEPS) + self.own_precision().gamma(_LIBRARY_STEPS)
            ) * size
            return self.errors[at]
        assert isinstance(operator, Affine)
        own, magnitudes = self.own_precision(operator.kernel), [source.magnitude for source in inputs]
        own_sums = own.of_sum(operator.fan_in + FEW_STEPS)
        size = operator.size(*magnitudes) * (1 + own_sums)
        # No partial sum exceeds the sum of the terms of one sign, which is half of size + |total|.
        partial = (
            size if isinstance(operator, Rewritten) else torch.lerp(size, box.magnitude.minimum(size), 0.5)
        )
        model = precision.gamma(operator.fan_in) * partial + (operator.fan_in + FEW_STEPS) * max(
            precision.tiny, own.tiny
        )
        model = model + precision.of_sum(FEW_STEPS) * (1 + precision.gamma(operator.fan_in)) * size
        model = _checked(model + operator.stated_error(*magnitudes), size, precision)
        self.errors[at] = (
            model * (1 + self._summing_error(at)) + own.of_sum(operator.fan_out + FEW_STEPS) * size
        )
        if operator.bias is not None:
            self.errors[at] += self._summing_error(at) * operator.bias.abs()
        return model + own_sums * size

    def _summing_error(self, at: int) -> float:
        """The relative error of a sum over a node's units, once it has been added to a pass's running total."""
        return self.own_precision("matmul").of_sum(
            self.graph.nodes[at].width + 3 * len(self.graph.nodes) + FEW_STEPS
        )

    def drop_dead(self, at: int) -> None:
        """While propagating: take the units that are 0 on all rows out of a ReLU between two dense layers."""
        source, live = self.graph.nodes[at].inputs[0], ~(self.input_of(at).upper <= 0).all(dim=0)
        if self.graph.can_thin(at) and 0 < live.sum() < len(live):
            self.graph = self.graph.thinned(at, live)
            self.boxes[source] = Box(*(end[:, live] for end in self.boxes[source]))
            if self.rounded:
                self.errors[source] = self.errors[source][:, live]

    def input_of(self, at: int) -> Box:
        """The box on what an activation takes."""
        return self.boxes[self.graph.nodes[at].inputs[0]]

    def lines_of(self, at: int) -> Lines:
        """An activation's lines, set apart by what rounding may do."""
        if at not in self.lines:
            operator, box = self.graph.nodes[at].operator, self.input_of(at)
            assert isinstance(operator, Activation)
            lines = operator.lines(box)
            if self.rounded:
                slope = operator.lower_slopes(box, lines).magnitude.maximum(lines.upper_slope.abs())
                intercept = lines.lower_intercept.abs().maximum(lines.upper_intercept.abs())
                error = self.own_precision().gamma(FEW_STEPS) * slope * box.magnitude + self.errors.get(at, 0)
                error = error + self._summing_error(at) * (intercept + error)
                lines = lines._replace(
                    lower_intercept=lines.lower_intercept - error,
                    upper_intercept=lines.upper_intercept + error,
                )
            self.lines[at] = lines
        return self.lines[at]

    def cube(self) -> tuple[Tensor, Tensor]:
        """The centre and the half-widths of the input's box, with rounding allowed for."""
        if self._cube is None:
            lower, upper = self.boxes[0]
            self._cube = torch.lerp(lower, upper, 0.5), (upper - lower) / 2 + self.errors.get(0, 0)
        return self._cube

    def take(self, rows: Tensor, top: int, lines: bool = True) -> "Relaxation":
        """What backward passes from ``top`` need, for some rows. They may repeat."""
        taken = {self.graph.nodes[at].inputs[0] for at in self.graph.activations(top)}
        around, needed = self.around, {*self.graph.ancestors(top)}
        if not around.is_box:  # passes over a box read ``cube`` alone
            around, needed = around.take(rows), needed | {0}
        centre, half = self.cube()
        return replace(
            self,
            around=around,
            boxes={at: self.boxes[at].take(rows) for at in taken},
            errors={at: error.index_select(0, rows) for at, error in self.errors.items() if at in needed},
            lines={at: self.lines[at].take(rows) for at in needed & self.lines.keys()} if lines else {},
            _cube=(centre.index_select(0, rows), half.index_select(0, rows)),
        )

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
            if intervals and not _is_affine(node.operator):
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
        centre, half = self.cube()
        return centre.addcmul(result.coefficients[0].sign(), half, value=-1)

    def _through_affine(
        self, at: int, operator: Affine, here: Whole
    ) -> tuple[Tensor | float, list[Whole | None]]:
        constant = 0.0 if operator.bias is None else here.times(operator.bias)
        if self.rounded:
            constant = constant - vecdot(here.values.abs(), here.of_rows(self.errors[at]))
        return constant, here.through(operator)

    def _through_lines(self, at: int, here: Whole, added: Tensor | None) -> tuple[Tensor, list[Whole | None]]:
        """A positive coefficient takes the lower line, and a negative one the upper."""
        lines = Lines(*map(here.of_rows, self.lines_of(at)))
        positive, negative = here.values.clamp(min=0), here.values.clamp(max=0)
        constant = (positive * lines.lower_intercept).addcmul_(negative, lines.upper_intercept).sum(dim=1)
        values = positive * lines.lower_slope if added is None else added.addcmul(positive, lines.lower_slope)
        return constant, [here.holding(values.addcmul_(negative, lines.upper_slope))]

    def _least_on_box(self, at: int, here: Whole) -> Tensor:
        box = self.boxes[at]
        lower, upper = box.widened(self._summing_error(at) * box.magnitude) if self.rounded else box
        return vecdot(here.values, here.of_rows(lower)) + vecdot(
            here.values.clamp(max=0), here.of_rows(upper - lower)
        )

    def _least_on_input(self, here: Whole) -> tuple[Tensor, Tensor | None]:
        """The least values over the neighbourhood and, where a ball cuts the box, the δ that give them."""
        around, values = self.around, here.values
        if around.is_box:
            centre, half = map(here.of_rows, self.cube())
            return (values * centre).addcmul_(values.abs(), half, value=-1).sum(dim=1), None
        x, low, high = map(here.of_rows, (around.x, around.low, around.high))
        local = replace(around, x=x, low=low, high=high, scale=here.shared(around.scale))
        delta = local.best(-values.detach())
        least = vecdot(values, local.inputs(delta))
        return least - vecdot(values.abs(), here.of_rows(self.errors[0])) if self.rounded else least, delta


def _is_affine(operator: object) -> bool:
    return isinstance(operator, Affine) and not isinstance(operator, Rewritten)


def _checked(error: Tensor, size: Tensor, precision: Precision) -> Tensor:
    """The error, which has no bound where the model's arithmetic may overflow."""
    return error.masked_fill(size + error > precision.largest, torch.inf)


def margin_functions(labels: Tensor, rivals: Tensor, outputs: int, like: Tensor) -> Tensor:
    """The coefficients of label's score − rival's score. A single output f stands for the scores 0 and f."""
    picks = torch.eye(max(outputs, 2), dtype=like.dtype, device=like.device)[:, -outputs:]
    return picks[labels] - picks[rivals]


def margin_bounds(graph: Graph, around: Neighbourhood, labels: Tensor, method: str = "interval") -> Tensor:
    """For training: differentiable lower bounds on the margins (rows, classes), with +inf at each label.

    "interval" is IBP with the last affine nodes folded into the margins (Gowal et al., 2018). "linear" goes
    on back to the input along each activation's lines (CROWN-IBP; Zhang et al., 2020). Rounding is ignored.
    """
    last = max((at for at, node in enumerate(graph.nodes) if not _is_affine(node.operator)), default=0)
    relaxation = Relaxation(graph, around, rounded=False).propagate(last=last)
    outputs = graph.nodes[-1].width
    classes = torch.arange(max(outputs, 2), device=labels.device)
    rows, rivals = (labels[:, None] != classes).nonzero(as_tuple=True)
    functions = Whole(
        margin_functions(labels[rows], rivals, outputs, around.x), None if len(classes) == 2 else rows
    )
    bounds = relaxation.backward(graph.output, functions, intervals=method == "interval").bounds
    return bounds.new_full((len(labels), len(classes)), torch.inf).index_put((rows, rivals), bounds)
