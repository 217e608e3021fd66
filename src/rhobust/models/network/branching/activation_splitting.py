"""Branch and bound on activations, for many goals at once."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rhobust.models.network.batching import batch_size, batches
from rhobust.models.network.branching.budget import Budget
from rhobust.models.network.branching.goals import Branches, Goals
from rhobust.models.network.branching.leaves import solve_leaves
from rhobust.models.network.branching.tuning import Closed, Tuned, tune
from rhobust.models.network.operators.activations import Activation, Lines

#: Steps of tuning for a goal's first bound, and for a branch, which starts from its parent's.
ROOT_STEPS, _BRANCH_STEPS = 12, 7
#: An allowance is spread over about this many rounds, since each round learns from the one before.
_ROUNDS = 16
#: A round takes at least this share of the open branches, so that copying them stays cheap beside it.
_LEAST_SHARE = 1 / 8
#: Open branches may hold this many bytes. From half of it on, those that are nearest to closing go first.
_MOST_BYTES = 1 << 28
#: In choosing a split: the weight of a unit's gap at the least point, beside that of its widest gap. And the
#: weight of that gap where the lower line is in use, which tuning mostly makes up for by itself.
_AT_POINT, _UNDER = 0.2, 0.01

#: Is shown inputs that may break some of the relaxation's rows, and flags all rows that are now broken.
Witness = Callable[[Tensor, Tensor], Tensor]


class Result(NamedTuple):
    """For each goal: a lower bound, and whether more work could raise it."""

    bounds: Tensor
    unfinished: Tensor


def branch_and_bound(
    goals: Goals, known: Tensor, allowance: float, budget: Budget, witness: Witness | None = None
) -> Result:
    """Raise the ``known`` bounds by tuning, and then by splitting each goal's worst branches for ``allowance``.

    With a ``witness`` the search is for a decision: a broken row's goals are dropped, and a branch in which
    nothing is left to split is solved as a linear program, so that it is complete for ReLU networks.
    """
    if not goals.activations:
        return Result(known, torch.zeros_like(known, dtype=torch.bool))
    graph, limit = goals.relaxation.graph, budget.done + allowance
    size = batch_size(graph, goals.top, known.device)
    affordable = allowance / (_ROUNDS * 2 * _BRANCH_STEPS * graph.work(goals.top))
    settled = torch.full_like(known, torch.inf)
    chosen = goals.roots(known)
    waiting = chosen.take(chosen.goals[:0])
    while True:
        parts = [waiting]
        for members in batches(torch.arange(len(chosen), device=known.device), size):
            children, closed = _work_on(goals, chosen.take(members), budget, witness)
            settled.scatter_reduce_(0, closed.goals, closed.bounds, "amin")
            parts.append(children)
        waiting = Branches.joined(parts)
        held = sum(field.nbytes for field in vars(waiting).values())
        if not len(waiting) or budget.done >= limit or budget.spent or held > _MOST_BYTES:
            break
        count = max(min(size, affordable), _LEAST_SHARE * len(waiting))
        first = _first_of_each_goal(waiting, count, worst=2 * held < _MOST_BYTES)
        chosen, waiting = waiting.where(first), waiting.where(~first)
    unfinished = waiting.goals.bincount(minlength=len(known)) > 0
    return Result(settled.scatter_reduce_(0, waiting.goals, waiting.bounds, "amin"), unfinished)


def _first_of_each_goal(branches: Branches, count: float, worst: bool) -> Tensor:
    """Flags for about ``count`` branches: as many of each goal, and at least the two halves of a split."""
    order = branches.bounds.argsort(descending=not worst, stable=True)
    order = order[branches.goals[order].argsort(stable=True)]
    goals = branches.goals[order]
    ranks = torch.arange(len(order), device=order.device) - torch.searchsorted(goals, goals)
    each = 2 * max(1, round(count / int((ranks == 0).sum()) / 2))
    return torch.zeros_like(order, dtype=torch.bool).index_put_((order,), ranks < each)


def _work_on(
    goals: Goals, branches: Branches, budget: Budget, witness: Witness | None
) -> tuple[Branches, Closed]:
    """Tune and split some branches: those that are open after it, and those that need no more work."""
    if budget.spent:
        return branches, Closed(branches.goals[:0], branches.bounds[:0])
    tuned = tune(goals, branches, _BRANCH_STEPS if branches.depth else ROOT_STEPS, budget)
    branches, (units, points, splits) = tuned.branches, _best_splits(goals, tuned)
    if witness is not None and len(branches):
        rows = goals.rows[branches.goals]
        standing = ~witness(rows, tuned.inputs)[rows]
        leaves = (standing & ~splits).nonzero()[:, 0]
        branches.bounds[leaves] = solve_leaves(goals, branches.take(leaves), budget, witness)
        splits &= standing
    ended = Closed(branches.goals[~splits], branches.bounds[~splits])
    return branches.where(splits).split(units[splits], points[splits]), Closed.joined([tuned.closed, ended])


def _best_splits(goals: Goals, tuned: Tuned) -> tuple[Tensor, Tensor, Tensor]:
    """For each branch, the unstable unit that costs its bound most, where to cut it, and whether there is one."""
    coefficients, taken = goals.by_node(tuned.coefficients), goals.by_node(tuned.taken)
    costs, points = [], []
    for at, activation in goals.activations.items():
        box, lines = tuned.local.input_of(at), tuned.local.lines[at]
        cut = activation.split_points(box)
        under, over = _gaps(activation, lines, cut)
        under_at_point, over_at_point = _gaps(activation, lines, taken[at].clamp(*box))
        # A negative coefficient takes the upper line, and a positive one the lower.
        cost = coefficients[at].neg().clamp_(min=0) * over.lerp(over_at_point, _AT_POINT)
        cost += coefficients[at].clamp(min=0) * (under + _UNDER * over + _AT_POINT * under_at_point)
        costs.append(cost.nan_to_num_().clamp_(min=0).masked_fill_(~activation.unstable(box), -1))
        points.append(cut)
    best = torch.cat(costs, dim=1).max(dim=1, keepdim=True)
    return best.indices[:, 0], torch.cat(points, dim=1).gather(1, best.indices)[:, 0], best.values[:, 0] >= 0


def _gaps(activation: Activation, lines: Lines, x: Tensor) -> tuple[Tensor, Tensor]:
    """How far the lower line lies under the activation at ``x``, and the upper line over it."""
    values = activation(x)
    lower, upper = lines.at(x)
    return values - lower, upper - values
