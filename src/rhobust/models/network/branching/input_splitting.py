"""Branch and bound on the inputs, which pays where few of them move (Wang et al., 2018)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rhobust.models.network.batching import Batch, batch_size, batches
from rhobust.models.network.bounds.coefficients import Whole
from rhobust.models.network.bounds.relaxation import Relaxation, margin_functions
from rhobust.models.network.branching.activation_splitting import Witness
from rhobust.models.network.branching.budget import Budget
from rhobust.models.network.branching.tightening import Tightener
from rhobust.models.network.graph import Graph
from rhobust.threat.ball import norm
from rhobust.threat.steps import Neighbourhood

#: With more moving inputs than this, halving them all once takes too many cells.
MOST_INPUTS = 8
#: Propagating intervals, with their rounding, costs about so many passes.
_PROPAGATING = 5
#: Open cells may hold this many numbers.
_MOST_NUMBERS = 1 << 25
#: A cell is dropped only if it is outside the ball by more than the rounding of a norm in single precision.
_OUTSIDE = 1 + 1e-4


@dataclass(eq=False)
class _Cells(Batch):
    """Boxes low ≤ δ ≤ high in some rows' neighbourhoods, with lower bounds on their margins (cells, classes)."""

    rows: Tensor
    low: Tensor
    high: Tensor
    bounds: Tensor

    @property
    def nearest(self) -> Tensor:
        """The δ of least norm."""
        return self.high.clamp(max=0).maximum(self.low)


@dataclass(frozen=True, eq=False)
class InputSplitting:
    """Proves margins above ``target`` by halving the neighbourhoods, with fresh bounds on every layer."""

    graph: Graph
    around: Neighbourhood
    labels: Tensor
    target: float
    budget: Budget
    witness: Witness

    def run(self, known: Tensor, allowance: float) -> Tensor:
        """Raise the ``known`` bounds (rows, classes), one generation of cells after another."""
        limit, settled = self.budget.done + allowance, torch.full_like(known, torch.inf)
        size = batch_size(self.graph, self.graph.output, known.device, known.shape[1])
        cells = _Cells(
            torch.arange(len(known), device=known.device), self.around.low, self.around.high, known
        )
        while 0 < cells.low.numel() < _MOST_NUMBERS and self.budget.done < limit and not self.budget.spent:
            parts = []
            for members in batches(torch.arange(len(cells), device=known.device), size):
                part = cells.take(members)
                affordable = self.budget.done < limit and not self.budget.spent
                parts.append(self._open_halves(part, settled) if affordable else part)
            cells = _Cells.joined(parts)
        return _lowered(settled, cells)

    def _open_halves(self, cells: _Cells, settled: Tensor) -> _Cells:
        """Bound some cells, note in ``settled`` those that need no more work, and halve the others."""
        steepness, broken = self._bound(cells)
        ended = (cells.bounds > self.target).all(dim=1) | broken[cells.rows]
        _lowered(settled, cells.where(ended))
        cells, steepness = cells.where(~ended), steepness[~ended]
        # An input may loosen the relaxation and yet have no slope, so all get the mean on top.
        steepness += steepness.mean(dim=1, keepdim=True) + torch.finfo(steepness.dtype).eps
        axes = (steepness * (cells.high - cells.low)).argmax(dim=1, keepdim=True)
        middle = torch.lerp(cells.low, cells.high, 0.5).gather(1, axes)
        below = replace(cells, high=cells.high.scatter(1, axes, middle))
        halves = _Cells.joined([below, replace(cells, low=cells.low.scatter(1, axes, middle))])
        return halves.where(norm(halves.nearest, self.around.region.p) <= _OUTSIDE * self.around.radius)

    def _bound(self, cells: _Cells) -> tuple[Tensor, Tensor]:
        """Raise the cells' bounds in place. Gives how steep they are along each δ, and which rows are broken."""
        around, nearest = self.around.take(cells.rows), cells.nearest
        # Seen from its nearest point, a cell's part of the ball lies within a ball of the same radius.
        around = replace(around, x=around.inputs(nearest), low=cells.low - nearest, high=cells.high - nearest)
        relaxation = Relaxation(self.graph, around, shift=(around.scale * nearest).abs())
        relaxation.propagate(Tightener(self.budget, 0))
        members, rivals = (~(cells.bounds > self.target)).nonzero(as_tuple=True)
        labels, outputs = self.labels[cells.rows[members]], self.graph.nodes[-1].width
        functions = Whole(margin_functions(labels, rivals, outputs, around.x), members)
        result = relaxation.backward(self.graph.output, functions)
        passes = len(members) + _PROPAGATING * len(cells)
        self.budget.spend(self.graph, self.graph.output, passes, batches=1 + _PROPAGATING)
        cells.bounds[members, rivals] = torch.fmax(cells.bounds[members, rivals], result.bounds)

        slopes, worst = result.coefficients[0], around.take(members)
        broken = self.witness(cells.rows[members], worst.inputs(worst.best(-slopes)))
        steepness = (slopes * around.scale).abs().nan_to_num()
        return torch.zeros_like(nearest).index_add_(0, members, steepness), broken


def _lowered(bounds: Tensor, cells: _Cells) -> Tensor:
    """Lower each row's bounds, in place, to those of its cells."""
    return bounds.scatter_reduce_(0, cells.rows[:, None].expand_as(cells.bounds), cells.bounds, "amin")
