"""Bounds on branches, raised by gradient ascent on slopes and multipliers (α,β-CROWN; Wang et al., 2021).

A bound is the least value of a Lagrangian. Its gradient is read off the point that gives that value, which
one forward pass along the chosen lines finds, so nothing is recorded for automatic differentiation.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot

from rhobust.models.network.batching import Batch
from rhobust.models.network.bounds.coefficients import Whole
from rhobust.models.network.bounds.relaxation import Backward, Relaxation
from rhobust.models.network.branching.budget import Budget
from rhobust.models.network.branching.goals import Branches, Goals, end_to_end
from rhobust.models.network.operators.affine import Affine

#: Adam's first step, as a share of a slope's range and of a multiplier's natural size, and its decay per step.
#: Runs are short, so the steps are large and the memories of the gradient and of its square are brief.
_RATE, _DECAY = 0.3, 0.9
_MEAN_MEMORY, _SQUARE_MEMORY = 0.5, 0.9
#: The least points jump between corners. Their running mean, with this weight on the newest, nears the optimum.
_NEWEST_POINT = 0.3
#: Finished branches leave a batch once they are this share of it, since copying the rest has its price.
_WORTH_DROPPING = 0.25
#: A multiplier's natural size is that of its unit's coefficient plus this share of itself, so that it can
#: outgrow the coefficient in an empty branch.
_SELF_GROWTH = 0.5


class Tuned(NamedTuple):
    """The branches that stay open, each with the point at which its relaxation is about least.

    Attributes:
        local: their relaxation.
        inputs: the point's input.
        taken: (branches, units): what each activation takes there.
        coefficients: (branches, units): the last pass's coefficients on the activations' outputs.
        closed: the branches that have been proved.
    """

    branches: Branches
    local: Relaxation
    inputs: Tensor
    taken: Tensor
    coefficients: Tensor
    closed: "Closed"


@dataclass(eq=False)
class Closed(Batch):
    """The goals and the bounds of branches that need no more work."""

    goals: Tensor
    bounds: Tensor


@dataclass(eq=False)
class _Ascent(Batch):
    """What the ascent keeps for each branch, beside the branch itself."""

    functions: Tensor
    offsets: Tensor
    slopes: Tensor
    least_slopes: Tensor
    most_slopes: Tensor
    slope_mean: Tensor
    slope_square: Tensor
    multiplier_mean: Tensor
    multiplier_square: Tensor
    inputs: Tensor
    taken: Tensor


def tune(goals: Goals, branches: Branches, steps: int, budget: Budget) -> Tuned:
    """Raise each branch's bound for up to ``steps`` steps of Adam, or until it is above the target."""
    local = goals.narrowed(branches)
    state = _start(goals, branches, local)
    branches = replace(branches, multipliers=branches.multipliers.clone())
    closed = [Closed(branches.goals[:0], branches.bounds[:0])]
    budget.spend(local.graph, goals.top, len(branches), batches=2)  # about what starting and ending take
    for step in range(steps + 1):
        result = _lagrangian(goals, branches, local, state)
        budget.spend(local.graph, goals.top, len(branches))
        branches.bounds = torch.fmax(branches.bounds, result.bounds)
        done, is_last = branches.bounds > goals.target, step == steps or budget.spent
        if int(done.sum()) >= (1 if is_last else _WORTH_DROPPING * len(done)):
            closed.append(Closed(branches.goals[done], branches.bounds[done]))
            kept = (~done).nonzero()[:, 0]
            branches, state, result = branches.take(kept), state.take(kept), result.take(kept)
            local = local.take(kept, goals.top)
        coefficients = torch.cat([result.coefficients[at] for at in goals.activations], dim=1)
        if is_last or not len(branches):
            break
        _advance(state, branches, *_least_point(goals, local, result), coefficients, step)
        budget.spend(local.graph, goals.top, len(branches))
    branches.slopes = state.slopes.half()
    return Tuned(branches, local, state.inputs, state.taken, coefficients, Closed.joined(closed))


def lagrangian(goals: Goals, branches: Branches, functions: Tensor) -> Backward:
    """One backward pass for each branch as it stands, on other functions than the goals' own if need be."""
    local = goals.narrowed(branches)
    return _lagrangian(goals, branches, local, replace(_start(goals, branches, local), functions=functions))


def _start(goals: Goals, branches: Branches, local: Relaxation) -> _Ascent:
    ranges = [op.lower_slopes(local.input_of(at), local.lines_of(at)) for at, op in goals.activations.items()]
    least, most = end_to_end(ranges)
    slopes = branches.slopes.to(least.dtype).clamp(least, most)
    # What each split adds to the Lagrangian for each unit of its multiplier, less what rounding may take.
    sizes = goals.inputs_of_activations(local).magnitude.gather(1, branches.units) + branches.points.abs()
    rounding = local.rounding.of_sum(branches.depth) if local.rounding else 0.0
    offsets = branches.sides * branches.points - rounding * sizes
    return _Ascent(
        functions=goals.functions[branches.goals],
        offsets=offsets,
        slopes=slopes,
        least_slopes=least,
        most_slopes=most,
        slope_mean=torch.zeros_like(slopes),
        slope_square=torch.zeros_like(slopes),
        multiplier_mean=torch.zeros_like(offsets),
        multiplier_square=torch.zeros_like(offsets),
        inputs=local.centre.clone(),
        taken=torch.zeros_like(slopes),
    )


def _lagrangian(goals: Goals, branches: Branches, local: Relaxation, state: _Ascent) -> Backward:
    """The least value of function − Σ β·side·(unit − point), which bounds the function in the branch."""
    for at, slopes in goals.by_node(state.slopes).items():
        local.lines[at] = local.lines[at]._replace(lower_slope=slopes)
    if not branches.depth:
        return local.backward(goals.top, Whole(state.functions, None))
    added = torch.zeros_like(state.slopes).scatter_add_(
        1, branches.units, -branches.sides * branches.multipliers
    )
    result = local.backward(goals.top, Whole(state.functions, None), goals.by_node(added))
    return result._replace(bounds=result.bounds + vecdot(branches.multipliers, state.offsets))


def _least_point(goals: Goals, local: Relaxation, result: Backward) -> tuple[Tensor, Tensor]:
    """The input at which the Lagrangian is least, and what the activations take there along the chosen lines."""
    values, taken = {0: local.least_inputs(result)}, []
    for at in local.graph.ancestors(goals.top):
        node = local.graph.nodes[at]
        inputs = [values[source] for source in node.inputs]
        if isinstance(node.operator, Affine):
            values[at] = node.operator.affine(*inputs)
            continue
        taken.append(inputs[0])
        if len(taken) == len(goals.activations):
            break
        under, over = local.lines[at].at(inputs[0])
        values[at] = over.lerp_(under, result.coefficients[at].sign().clamp_(min=0))
    return values[0], torch.cat(taken, dim=1)


def _advance(
    state: _Ascent, branches: Branches, inputs: Tensor, taken: Tensor, coefficients: Tensor, step: int
) -> None:
    """One step of Adam on the slopes and the multipliers, and of the point's running mean."""
    newest = max(_NEWEST_POINT, 1 / (step + 1))
    state.inputs.lerp_(inputs, newest)
    state.taken.lerp_(taken, newest)
    unbiased = (1 - _SQUARE_MEMORY ** (step + 1)) ** 0.5 / (1 - _MEAN_MEMORY ** (step + 1))
    rate = _RATE * _DECAY**step * unbiased
    direction = _adam(state.slope_mean, state.slope_square, coefficients.clamp(min=0).mul_(taken))
    state.slopes.add_(direction, alpha=rate).nan_to_num_().clamp_(state.least_slopes, state.most_slopes)
    if branches.depth:
        violations = branches.sides * (branches.points - taken.gather(1, branches.units))
        direction = _adam(state.multiplier_mean, state.multiplier_square, violations)
        sizes = coefficients.gather(1, branches.units).abs_().add_(branches.multipliers, alpha=_SELF_GROWTH)
        sizes = sizes.maximum(sizes.mean(dim=1, keepdim=True) * _RATE)
        branches.multipliers.addcmul_(direction, sizes, value=rate).clamp_(min=0)


def _adam(mean: Tensor, square: Tensor, gradient: Tensor) -> Tensor:
    mean.lerp_(gradient, 1 - _MEAN_MEMORY)
    square.lerp_(gradient.square_(), 1 - _SQUARE_MEMORY)
    floor = torch.finfo(square.dtype).tiny ** 0.75  # far below any real square, and still not denormal
    return square.add(floor).rsqrt_().mul_(mean)
