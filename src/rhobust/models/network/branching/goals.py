"""What branch and bound works on: functions to be proved above a target, and the parts of their regions."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from rhobust.models.network.batching import Batch
from rhobust.models.network.bounds.relaxation import Relaxation
from rhobust.models.network.operators.activations import Activation
from rhobust.models.network.operators.base import Box


@dataclass(eq=False)
class Branches(Batch):
    """Parts of neighbourhoods, each cut out by splits side·(unit − point) ≥ 0 on what activations take.

    Attributes:
        goals: the goal that each belongs to.
        bounds: a lower bound on its goal's function there.
        slopes: (branches, units): the slopes α of the lower lines, in half precision.
        units, sides, points, multipliers: (branches, depth): the splits, and their multipliers β ≥ 0.
            A side of 0 is no split.
    """

    goals: Tensor
    bounds: Tensor
    slopes: Tensor
    units: Tensor
    sides: Tensor
    points: Tensor
    multipliers: Tensor

    @property
    def depth(self) -> int:
        return self.units.shape[1]

    def split(self, units: Tensor, points: Tensor) -> "Branches":
        """The two halves of each branch, which start from its bound, slopes and multipliers."""
        used = (self.sides != 0).sum(dim=1, keepdim=True)
        depth = int(used.max()) + 1 if len(self) else 0

        def appended(column: Tensor, values: Tensor | float) -> Tensor:
            return F.pad(column, (0, depth - self.depth)).scatter(1, used, values)

        units, points = appended(self.units, units[:, None]), appended(self.points, points[:, None])
        shared = replace(self, units=units, points=points, multipliers=appended(self.multipliers, 0.0))
        return Branches.joined([replace(shared, sides=appended(self.sides, side)) for side in (1.0, -1.0)])


@dataclass(frozen=True, eq=False)
class Goals:
    """Linear functions of the node ``top``, each of which is to be proved above ``target`` on one row.

    The units of all activations before ``top`` are laid end to end on one axis.
    """

    relaxation: Relaxation
    top: int
    rows: Tensor
    functions: Tensor
    target: float

    @cached_property
    def activations(self) -> dict[int, Activation]:
        return self.relaxation.graph.activations(self.top)

    @cached_property
    def widths(self) -> list[int]:
        return [self.relaxation.graph.nodes[at].width for at in self.activations]

    def by_node(self, units: Tensor) -> dict[int, Tensor]:
        """Each activation's part of the axis of units, as a view."""
        return dict(zip(self.activations, units.split(self.widths, dim=1), strict=True))

    def roots(self, bounds: Tensor) -> Branches:
        """A branch without splits for each goal, from the bounds that are known."""
        slopes = torch.cat([self.relaxation.lines_of(at).lower_slope for at in self.activations], dim=1)
        goals, none = torch.arange(len(bounds), device=bounds.device), bounds.new_zeros(len(bounds), 0)
        return Branches(goals, bounds, slopes.half()[self.rows], none.long(), none, none, none)

    def inputs_of_activations(self, relaxation: Relaxation) -> Box:
        """The bounds on what the activations take, on the axis of units."""
        return end_to_end([relaxation.input_of(at) for at in self.activations])

    def narrowed(self, branches: Branches) -> Relaxation:
        """The relaxation with one row for each branch, whose splits have cut its boxes."""
        local = self.relaxation.take(self.rows[branches.goals], self.top, lines=not branches.depth)
        if not branches.depth:
            return local
        lower, upper = self.inputs_of_activations(local)
        lower.scatter_reduce_(
            1, branches.units, branches.points.where(branches.sides > 0, -torch.inf), "amax"
        )
        upper.scatter_reduce_(1, branches.units, branches.points.where(branches.sides < 0, torch.inf), "amin")
        lowers, uppers = self.by_node(lower), self.by_node(upper)
        for at in self.activations:
            source = local.graph.nodes[at].inputs[0]
            local.boxes[source] = local.boxes[source].within(Box(lowers[at], uppers[at]))
        return local


def end_to_end(boxes: list[Box]) -> Box:
    """Boxes on several nodes as one."""
    return Box(torch.cat([box.lower for box in boxes], dim=1), torch.cat([box.upper for box in boxes], dim=1))
