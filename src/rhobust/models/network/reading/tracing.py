"""A function of a batch of rows as a graph, and what its last steps mean for the decision."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from rhobust.models.base import UnreadableError
from rhobust.models.network.graph import Graph
from rhobust.models.network.operators.activations import ReLU, Sigmoid
from rhobust.models.network.operators.affine import Sum
from rhobust.models.network.operators.base import Box
from rhobust.models.network.operators.rewritten import Clip
from rhobust.models.network.precision import Precision
from rhobust.models.network.reading.builder import OTHER_ROW, Builder, Call, Softmax, Traced, Unknown
from rhobust.models.network.reading.recorder import Exits, Recorder

#: A margin of this many roundings survives a last softmax or sigmoid, and does not come out as a tie.
_TIE_STEPS = 32
#: More than rounding does to a probability in any precision.
_CLEAR = 0.01


def tie_margin(precision: Precision, classes: int) -> float:
    """The margin before a last softmax or sigmoid above which the outputs cannot tie."""
    return precision.gamma(_TIE_STEPS) * (1 + math.log(classes))


class Decision(NamedTuple):
    """A graph whose margins, where they are above ``tie``, give the model's own decisions."""

    graph: Graph
    tie: float = 0.0


@dataclass(frozen=True, eq=False)
class Trace:
    """What one row of a batch went through.

    Attributes:
        output: the node that holds the row's outputs.
        obstacles: why the graph may not hold for other rows.
        draws: whether an operator took a random generator of its own.
    """

    builder: Builder
    output: int
    obstacles: tuple[str, ...]
    draws: bool

    @cached_property
    def graph(self) -> Graph:
        """Up to the real outputs, with the weights as they were."""
        return Graph(tuple(self.builder.nodes)).up_to(self.output)

    @cached_property
    def threshold(self) -> float:
        """Above what a single output means the second class: ½ if it cannot leave [0, 1], and else 0."""
        if self.graph.nodes[-1].width != 1:
            return 0.0
        huge = torch.finfo(torch.float32).max
        largest = self.builder.fetch(huge).expand(1, self.graph.nodes[0].width)
        boxes = [Box(-largest, largest)]
        for node in self.graph.nodes[1:]:
            lower, upper = node.operator.interval(*(boxes[source] for source in node.inputs))
            boxes.append(Box(lower.nan_to_num(-huge, huge, -huge), upper.nan_to_num(huge, huge, -huge)))
        lower, upper = boxes[-1]
        return 0.5 if -_CLEAR <= lower < 0.5 < upper <= 1 + _CLEAR else 0.0

    def decision(self, graph: Graph | None = None) -> Decision:
        """The graph, or a newer one, without a last step that keeps the decision. All else must have bounds."""
        graph = self.graph if graph is None else graph
        last, top, tie = graph.nodes[-1], graph.output, 0.0
        if isinstance(last.operator, Softmax) and 1 < last.operator.classes == last.width:
            top, tie = last.inputs[0], tie_margin(last.precision, last.width)
        elif self.threshold:
            while _keeps_side_of_half(graph, top):
                top = graph.nodes[top].inputs[0]
            if type(graph.nodes[top].operator) is Sigmoid:
                top, tie = graph.nodes[top].inputs[0], tie_margin(graph.nodes[top].precision, 2)
            else:
                graph, top = graph.then(Sum((1.0,), self.builder.fetch([-self.threshold]))), graph.output + 1
        graph = graph.up_to(top)
        causes = [
            *self.obstacles,
            *(n.operator.cause for n in graph.nodes if isinstance(n.operator, Unknown)),
        ]
        if causes:
            raise UnreadableError(causes[0])
        return Decision(graph, tie)

    def with_current_weights(self) -> Graph:
        """``graph`` made anew from the model's tensors as they are now, with their gradients."""
        fresh: dict[int, Tensor] = {}

        def current(tensor: Tensor) -> Tensor:
            return fresh.get(id(tensor), tensor)

        def fetch(value: Any) -> Tensor:
            return self.builder.fetch(current(value))

        nodes = self.builder.nodes[:1]
        for step in self.builder.steps:
            if not isinstance(step, Call):
                nodes.append(self.builder.nodes[len(nodes)]._replace(operator=step(fetch)))
                continue
            operator = torch.clone if step.operator is torch.ops.aten.lift_fresh.default else step.operator
            args, kwargs = tree_map_only(Tensor, current, (step.args, step.kwargs))
            fresh.update(
                zip(map(id, tree_leaves(step.result)), tree_leaves(operator(*args, **kwargs)), strict=True)
            )
        return Graph(tuple(nodes)).up_to(self.output)


def _keeps_side_of_half(graph: Graph, at: int) -> bool:
    operator = graph.nodes[at].operator
    if isinstance(operator, Clip):
        return bool((0.5 - operator.limit) * operator.factors[1] > _CLEAR)
    return isinstance(operator, ReLU)


def without_last_sigmoid(graph: Graph) -> Graph:
    """The graph up to its logits, if it ends on one sigmoid for each class. That keeps order but hides gradients."""
    last = graph.nodes[-1]
    return graph.up_to(last.inputs[0]) if type(last.operator) is Sigmoid and last.width > 1 else graph


def trace(function: Callable[[Tensor], Tensor], rows: Tensor) -> Trace:
    """Run a function that gives a row of outputs for each of ``rows``, and record the first row's graph."""
    rows = rows.detach().clone(memory_format=torch.contiguous_format)
    recorder = Recorder(rows)
    try:
        with torch.no_grad(), Exits(recorder), recorder:
            outputs = function(rows)
    except UnreadableError:
        raise
    except Exception as error:  # this runs the user's code, which may raise anything
        raise UnreadableError(f"the model's operators cannot be recorded ({error})") from error
    cells, obstacles = recorder.read(outputs), recorder.obstacles
    if not isinstance(cells, Traced):
        raise UnreadableError(
            [*obstacles, "the model's scores do not come from its input by Torch's operators"][0]
        )
    cells = cells.moved(lambda part: part.reshape(len(rows), -1)[0])
    if (cells.units == OTHER_ROW).any():
        raise UnreadableError("the model mixes the rows of a batch")
    return Trace(recorder.builder, recorder.builder.node_for(cells), tuple(obstacles), recorder.draws)
