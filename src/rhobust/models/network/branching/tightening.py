"""Tighter bounds on what the activations take, on which all that follows them rests.

Each unstable unit gets linear bounds. With work to spare they are tuned, and then raised by branching on
the layers before. On deep networks that decides far more than branching on the output alone.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rhobust.models.network.batching import batch_size, batches
from rhobust.models.network.bounds.coefficients import Patches, Whole, patch_layout
from rhobust.models.network.bounds.relaxation import Relaxation
from rhobust.models.network.branching.activation_splitting import ROOT_STEPS, branch_and_bound
from rhobust.models.network.branching.budget import Budget
from rhobust.models.network.branching.goals import Goals

#: Linear bounds on one row's layers may always take this much work, which is about half a second's.
_FREE_WORK = 2e10
#: The share of a layer's work that goes to upper bounds. They count for more, since most units end up off.
_UPPER_SHARE = 0.7


@dataclass
class Tightener:
    """The ``tighten`` of ``Relaxation.propagate``.

    It spreads ``allowance`` over the layers, and ``free`` for each row on top of it. What one layer leaves goes
    to the later ones.
    """

    budget: Budget
    allowance: float
    free: float = _FREE_WORK

    def __call__(self, relaxation: Relaxation, at: int) -> None:
        relaxation.drop_dead(at)
        graph, source = relaxation.graph, relaxation.graph.nodes[at].inputs[0]
        if not source or (relaxation.around.is_box and graph.has_exact_intervals(source)):
            return
        layers, rows = sum(later >= at for later in graph.activations(graph.output)), len(relaxation.around.x)
        start = self.budget.done
        self._by_lines(relaxation, at, (self.free * rows + self.allowance) / layers)
        self.free = max(0.0, self.free - (self.budget.done - start) / rows)
        relaxation.drop_dead(at)
        if not self.allowance or not graph.activations(source):
            return
        start, share = self.budget.done, self.allowance / layers
        self._by_branching(relaxation, at, -1, _UPPER_SHARE * share)
        relaxation.drop_dead(at)
        self._by_branching(relaxation, at, 1, (1 - _UPPER_SHARE) * share)
        self.allowance = max(0.0, self.allowance - (self.budget.done - start))

    def _by_lines(self, relaxation: Relaxation, at: int, allowance: float) -> None:
        graph, source = relaxation.graph, relaxation.graph.nodes[at].inputs[0]
        image, seen = patch_layout(graph, source) or (None, 1.0)
        for sign in (-1, 1):
            rows, units = _loosest(relaxation, at, allowance / (2 * seen * graph.work(source)))
            size = batch_size(graph, source, rows.device, seen)
            for part in batches(torch.arange(len(rows), device=rows.device), size):
                if self.budget.spent:
                    return
                if image is None:
                    functions = Whole(_picking(relaxation, at, units[part], sign), rows[part])
                else:
                    signs = relaxation.around.x.new_full(part.shape, sign)
                    functions = Patches.picking(rows[part], units[part], signs, image)
                bounds = relaxation.backward(source, functions).bounds
                _raise(relaxation, at, rows[part], units[part], sign, bounds)
                self.budget.spend(graph, source, seen * len(part))

    def _by_branching(self, relaxation: Relaxation, at: int, sign: int, allowance: float) -> None:
        graph, source = relaxation.graph, relaxation.graph.nodes[at].inputs[0]
        tuning_work = 2 * ROOT_STEPS * graph.work(source)
        starting_work = 2 * ROOT_STEPS * graph.starting_work(source)
        rows, units = _loosest(relaxation, at, max(0.0, allowance - starting_work) / tuning_work)
        size = batch_size(graph, source, rows.device, 2)
        for part in batches(torch.arange(len(rows), device=rows.device), size):
            if self.budget.spent:
                return
            cells = rows[part], units[part]
            target = 0.0 if graph.activations(at)[at].settles_at_zero else torch.inf
            goals = Goals(relaxation, source, rows[part], _picking(relaxation, at, units[part], sign), target)
            known = sign * relaxation.input_of(at)[sign < 0][cells]
            result = branch_and_bound(goals, known, allowance * len(part) / len(rows), self.budget)
            _raise(relaxation, at, *cells, sign, result.bounds)


def _loosest(relaxation: Relaxation, at: int, most: float) -> tuple[Tensor, Tensor]:
    """The rows and positions of the unstable units: at ``most`` so many, the widest of each row."""
    box = relaxation.input_of(at)
    chosen = relaxation.graph.activations(at)[at].unstable(box)
    if (each := most / len(chosen)) < chosen.shape[1]:
        widest = ((box.upper - box.lower) * chosen).topk(int(each), dim=1).indices
        chosen &= torch.zeros_like(chosen).scatter_(1, widest, True)
    rows, units = chosen.nonzero(as_tuple=True)
    return rows, units


def _picking(relaxation: Relaxation, at: int, units: Tensor, sign: int) -> Tensor:
    """The functions sign·unit."""
    functions = relaxation.around.x.new_zeros(len(units), relaxation.graph.nodes[at].width)
    return functions.scatter_(1, units[:, None], sign)


def _raise(relaxation: Relaxation, at: int, rows: Tensor, units: Tensor, sign: int, bounds: Tensor) -> None:
    """Take in lower bounds on sign·unit. A bound from empty branches alone stops at the interval's other end."""
    near, far = relaxation.input_of(at)[::sign]
    raised = torch.fmax(sign * near[rows, units], bounds)
    near[rows, units] = sign * raised.minimum(sign * far[rows, units])
