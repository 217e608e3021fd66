"""Branches in which every activation is linear. Each is a linear program.

The solver only proposes multipliers and an input. A backward pass proves the bound and the network judges the
input, so no verdict rests on the solver's tolerances.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import linprog
from torch import Tensor

from rhobust._utils.arrays import Array
from rhobust.models.network.branching.budget import Budget
from rhobust.models.network.branching.goals import Branches, Goals
from rhobust.models.network.branching.tuning import lagrangian
from rhobust.threat.ball import norm
from rhobust.threat.steps import Neighbourhood

#: Planes that may be added to cut a program's box down to the ball. One is exact for ℓ1.
_MOST_CUTS = 25
#: In an empty branch the function's own dual value is 0. It is raised to this, so that it can be divided by.
_LEAST_DUAL = 1e-6
#: No plane is added for a δ that is outside the ball by less than this share, which is the solver's own noise.
_ON_SURFACE = 1e-6
#: The work of one call to the solver, and of each entry of its matrix, in the units of ``Graph.work``.
_CALL_WORK, _ENTRY_WORK = 1e8, 5e4


def solve_leaves(
    goals: Goals, leaves: Branches, budget: Budget, witness: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """The bound of each such branch. Where it cannot be proved, ``witness`` is shown its worst input."""
    bounds, broken = leaves.bounds.clone(), set()
    for at, row in enumerate(goals.rows[leaves.goals].tolist()):
        if budget.spent or row in broken:
            continue
        leaf = leaves.take(leaves.goals.new_tensor([at]))
        rows = goals.rows[leaf.goals]
        around = goals.relaxation.around.take(rows)
        if (solution := _solve(*_linear_forms(goals, leaf, around), around, budget)) is None:
            continue
        delta, duals = (bounds.new_tensor(part)[None] for part in solution)
        leaf.multipliers = duals[:, 1:].clamp(min=0) / duals[:, :1].clamp(min=_LEAST_DUAL)
        bounds[at] = torch.fmax(bounds[at], lagrangian(goals, leaf, goals.functions[leaf.goals]).bounds[0])
        if not bounds[at] > goals.target and witness(rows, around.inputs(delta))[row]:
            broken.add(row)
    return bounds


def _linear_forms(goals: Goals, leaf: Branches, around: Neighbourhood) -> tuple[Array, Array]:
    """slopes·δ + offsets for the function less its target, and then for each split's violation."""
    picks = torch.eye(leaf.depth + 1, dtype=leaf.bounds.dtype, device=leaf.bounds.device)
    copies = replace(leaf.take(leaf.goals.new_zeros(len(picks))), multipliers=picks[:, 1:])
    result = lagrangian(goals, copies, picks[:, :1] * goals.functions[leaf.goals])
    slopes = result.coefficients[0] * around.scale
    offsets = (
        result.bounds - (slopes * around.best(-result.coefficients[0])).sum(dim=1) - picks[0] * goals.target
    )
    offsets[1:][leaf.sides[0] == 0] = -1
    return slopes.cpu().double().numpy(), offsets.cpu().double().numpy()


def _solve(
    slopes: Array, offsets: Array, around: Neighbourhood, budget: Budget
) -> tuple[Array, Array] | None:
    """The δ that makes the largest form least, and the forms' dual values.

    If that is above 0, the function exceeds its target wherever the splits hold. The variables are δ's
    positive part, its negative part and the largest form.
    """
    if not (np.isfinite(slopes).all() and np.isfinite(offsets).all()):
        return None
    rooms = torch.cat([around.high[0], -around.low[0]]).tolist()
    limits = [*((0, room) for room in rooms), (None, None)]
    matrix, ceilings = np.column_stack([slopes, -slopes, -np.ones(len(slopes))]), -offsets
    cost, p = np.append(np.zeros(len(rooms)), 1), around.region.p
    for _ in range(_MOST_CUTS):
        options = {"time_limit": budget.seconds_left}
        solution = linprog(cost, matrix, ceilings, bounds=limits, options=options)
        budget.done += _CALL_WORK + _ENTRY_WORK * matrix.size
        if not solution.success:
            return None
        delta = np.subtract(*solution.x[:-1].reshape(2, -1))
        length = norm(delta, p)
        if solution.fun > 0 or around.is_box or length <= around.radius * (1 + _ON_SURFACE):
            break
        normal = (abs(delta) / length) ** (p - 1)
        matrix, ceilings = np.vstack([matrix, [*normal, *normal, 0]]), np.append(ceilings, around.radius)
    return delta, -solution.ineqlin.marginals[: len(slopes)]
