"""Builds one row's graph while a batch runs.

Each cell of a traced tensor carries the number of the unit that it holds. Reshaping, slicing and copying only
move those numbers about, so they need no node until something is computed from them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rhobust.models.base import UnreadableError
from rhobust.models.network.graph import Input, Node
from rhobust.models.network.operators.affine import Gather
from rhobust.models.network.operators.base import Box, Operator
from rhobust.models.network.precision import EXACT, Precision

#: The numbers of the cells that hold no unit of the first row. Its units count from 1.
CONSTANT, OTHER_ROW = 0, -1

#: Gives a copy of a number, or of a tensor that does not depend on the input, in the graph's type.
Fetch = Callable[[Any], Tensor]
#: Makes an operator from the model's weights as they are at that moment.
Maker = Callable[[Fetch], Operator]


class UnsupportedError(UnreadableError):
    """A rule does not cover these arguments. The message says what is special about them."""


class Traced(NamedTuple):
    """A tensor that depends on the input, with the number of each cell."""

    units: Tensor
    values: Tensor

    def moved(self, move: Callable[[Tensor], Tensor]) -> "Traced":
        return Traced(move(self.units), move(self.values))


class Call(NamedTuple):
    """An operation on constants, such as the scaling of a weight."""

    operator: Callable
    args: tuple
    kwargs: dict[str, Any]
    result: Any


@dataclass(frozen=True)
class Unknown(Operator):
    """What no rule covers. It stands in the way of a proof only if the scores depend on it."""

    cause: str
    width: int

    def __call__(self, *inputs: Tensor) -> Tensor:
        raise UnreadableError(self.cause)

    def interval(self, *boxes: Box) -> Box:
        huge = boxes[0].lower.new_full((1, self.width), torch.finfo(torch.float32).max)
        return Box(-huge, huge)


@dataclass(frozen=True)
class Softmax(Unknown):
    """A softmax over each run of ``classes`` units. At the very end it changes no decision."""

    classes: int
    is_log: bool

    def __call__(self, *inputs: Tensor) -> Tensor:
        runs = inputs[0].unflatten(1, (-1, self.classes))
        return (runs.log_softmax(dim=2) if self.is_log else runs.softmax(dim=2)).flatten(1)

    def interval(self, *boxes: Box) -> Box:
        zeros = torch.zeros_like(boxes[0].lower)
        return super().interval(*boxes) if self.is_log else Box(zeros, zeros + 1)


class Builder:
    """The nodes so far.

    Attributes:
        steps: in order, each node's maker and each operation on constants, from which a graph can be made anew.
    """

    def __init__(self, rows: Tensor) -> None:
        self.dtype, self.device = torch.promote_types(rows.dtype, torch.float32), rows.device
        self.nodes = [Node(Input(), (), rows[0].numel(), Precision.of(rows.dtype))]
        self.steps: list[Maker | Call] = []
        self._starts = [1]

    def precision(self, result: Tensor, kernel: str = "") -> Precision:
        """That in which ``result`` was computed, or that of the graph's own constants if it is coarser."""
        if not result.is_floating_point():
            raise UnsupportedError("with whole numbers as its result")
        dtype = min(result.dtype, self.dtype, key=lambda kind: kind.itemsize)
        return Precision.of(dtype, result.device, kernel)

    def fetch(self, value: Any) -> Tensor:
        if isinstance(value, Traced):
            raise UnsupportedError("whose weights depend on the input")
        if isinstance(value, Tensor):
            return value.to(self.device, self.dtype, copy=True)
        return torch.tensor(value, dtype=self.dtype, device=self.device)

    def add(self, make: Maker, inputs: Sequence[int], width: int, precision: Precision = EXACT) -> int:
        """Append a node, and give its position."""
        operator = make(self.fetch)
        self._starts.append(self._starts[-1] + self.nodes[-1].width)
        self.nodes.append(Node(operator, tuple(inputs), width, precision))
        self.steps.append(make)
        return len(self.nodes) - 1

    def unknown(self, cause: str, operands: Sequence[Traced], shape: torch.Size) -> Tensor:
        """The numbers of a result that no rule covers."""
        sources = (
            self.owners(torch.cat([operand.units.flatten() for operand in operands])).clamp(min=0).unique()
        )
        node = self.add(lambda _: Unknown(cause, shape.numel()), sources.tolist(), shape.numel())
        return self.units(node).reshape(shape)

    def units(self, node: int) -> Tensor:
        """The numbers of a node's units."""
        return torch.arange(self._starts[node], self._starts[node] + self.nodes[node].width, device="cpu")

    def owners(self, units: Tensor) -> Tensor:
        """The node of each numbered unit, and -1 for the other cells."""
        return torch.bucketize(units.contiguous(), units.new_tensor(self._starts), right=True) - 1

    def node_for(self, cells: Traced) -> int:
        """A node whose units are these cells in order. None of them belongs to another row."""
        units = cells.units.flatten()
        owners = self.owners(units)
        sources = owners[owners >= 0].unique().tolist() or [0]
        if torch.equal(units, self.units(sources[0])):
            return sources[0]
        widths = tuple(self.nodes[source].width for source in sources)
        positions = torch.searchsorted(
            torch.cat([self.units(source) for source in sources]), units.contiguous()
        )
        most_copies = int(positions[owners >= 0].bincount(minlength=1).max())
        positions = positions.masked_fill(owners < 0, sum(widths)).to(self.device)
        fixed = (owners < 0).to(self.device)
        bias = self.fetch(cells.values.detach()).flatten().where(fixed, 0) if fixed.any() else None
        return self.add(
            lambda fetch: Gather(positions, widths, None if bias is None else fetch(bias), most_copies),
            sources,
            len(units),
        )

    def on_slices(self, cells: Traced, size: int, build: Callable[[int, int], int]) -> Tensor:
        """Apply one function, with ``size`` outputs, to each slice along the first axis that is the first row's.

        ``build`` takes the node of those slices and their count. The result numbers the cells (slices, size).
        """
        own, others = own_cells([cells.units.flatten(1)], reduce=True)
        units = others[:, None].repeat(1, size)
        if own.any():
            node = build(self.node_for(cells.moved(lambda part: part[own.to(part.device)])), int(own.sum()))
            units[own] = self.units(node).reshape(-1, size)
        return units


def own_cells(operands: Sequence[Tensor], reduce: bool = False) -> tuple[Tensor, Tensor]:
    """Flags for the results that the first row's units go into, and the numbers of all the others.

    The operands go cell by cell into the results, or with ``reduce`` along their last axis.
    """
    stacked = torch.cat(list(operands), dim=-1) if reduce else torch.stack(list(operands), dim=-1)
    own, other = (stacked > CONSTANT).any(dim=-1), (stacked == OTHER_ROW).any(dim=-1)
    if (own & other).any():
        raise UnsupportedError("which mixes the rows of a batch")
    return own, torch.where(other, OTHER_ROW, CONSTANT)
