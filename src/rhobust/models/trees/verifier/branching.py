"""Kernels that choose a branch, take it, and go back."""

import numpy as np

from rhobust.models.trees.compiling import as_bool, as_int, subroutine
from rhobust.models.trees.verifier.layout import Forest, Space
from rhobust.models.trees.verifier.reach import contains, reprice
from rhobust.models.trees.verifier.relaxation import LEAST_WANT, is_open

#: What a split that only one side wants is worth, as a share: above 0, and below any real conflict.
_ONE_SIDED = 1e-6
#: In a box, lies are settled before any number: until then each tree may count on another lie, and the bounds
#: are too loose to end a branch. Their conflict counts so many times. For other norms or flips alone, it is slower.
_LIES_FIRST = 1e6


@subroutine
def _conflict(
    space: Space, split: int, left: float, right: float, rate: float, priority: float
) -> tuple[float, int]:
    """How much both branches on a split stand to gain, and the literal to try first; 0 if it is not open.

    A branch gains the weight of the leaves on the other side, and the worth of the budget that it uses up.
    The gain counts ``priority`` times for a split on a set, or one with a side that takes a flip or a lie.
    """
    literal = 2 * split
    if not (space.want[literal] or space.want[literal + 1]):
        return 0.0, literal
    if not (is_open(space.price, space.spare, literal) and is_open(space.price, space.spare, literal + 1)):
        return 0.0, literal
    floor = _ONE_SIDED * (left + right)
    going_left = right + rate * space.price[literal, -1] + floor
    going_right = left + rate * space.price[literal + 1, -1] + floor
    is_discrete = (
        split >= len(space.states) or max(space.price[literal, -1], space.price[literal + 1, -1]) >= 1
    )
    return going_left * going_right * (priority if is_discrete else 1.0), literal + (going_right < going_left)


@subroutine
def choose_branch(forest: Forest, space: Space, rate: float) -> tuple[int, int]:
    """The variable and literal of greatest conflict. Failing that a mode to branch on, or the variable -1."""
    want, best, chosen, chosen_literal = space.want, 0.0, -1, 0
    priority = _LIES_FIRST if forest.rules[0].lies and not forest.ball[-1] else 1.0
    for i in range(space.tally[0].live):
        v = as_int(space.live[i])
        variable, left, right = space.variables[v], 0.0, 0.0
        for split in range(variable.stop - 1, variable.start - 1, -1):
            right += want[2 * split + 1]
            space.states[split].gain = right
        for split in range(variable.start, variable.stop):
            left += want[2 * split]
            conflict, literal = _conflict(space, split, left, space.states[split].gain, rate, priority)
            if conflict > best:
                best, chosen, chosen_literal = conflict, v, literal
        split = as_int(variable.sets)
        while split >= 0:
            conflict, literal = _conflict(space, split, want[2 * split], want[2 * split + 1], rate, priority)
            if conflict > best:
                best, chosen, chosen_literal = conflict, v, literal
            split = space.splits[split].next
        space.tally[0].work += variable.stop - variable.start
    return (chosen, chosen_literal) if chosen >= 0 else _mixed_modes(space)


@subroutine
def _mixed_modes(space: Space) -> tuple[int, int]:
    """A variable that has states of several modes left, and the literal for one of those modes."""
    for i in range(space.tally[0].live):
        variable, mode = space.variables[space.live[i]], -1
        for state in range(variable.start, variable.stop):
            if space.states[state].removed:
                continue
            if mode >= 0 and space.states[state].mode != mode:
                return as_int(space.live[i]), -2 * (mode + 1)
            mode = space.states[state].mode
    return -1, 0


@subroutine
def _restrict(forest: Forest, space: Space, depth: int, keep: bool) -> None:
    """Undo what the branch at this depth has done and, if ``keep``, rule out the states outside its literal."""
    branch, tally = space.branches[depth], space.tally[0]
    variable, literal = space.variables[branch.variable], as_int(branch.literal)
    for i in range(variable.start, variable.stop):
        state = space.states[i]
        if state.removed == depth:
            state.removed = 0
        if literal < 0:
            inside = (state.mode == -(literal >> 1) - 1) != bool(literal & 1)
        else:
            inside = contains(forest.goes_left, space.splits, space.states, literal, i)
        if keep and not inside and not state.removed:
            state.removed = depth
    reprice(forest, space, as_int(branch.variable))
    while tally.trail > branch.trail:
        tally.trail -= 1
        space.trees[space.trail[tally.trail, 0]].worst = space.trail[tally.trail, 1]


@subroutine
def push(
    forest: Forest, space: Space, depth: int, variable: int, literal: int, bound: float, last: int
) -> int:
    """Take a branch below this depth, and return the new depth. If ``last``, its other side needs no search."""
    branch = space.branches[depth + 1]
    branch.variable, branch.literal, branch.last = variable, literal, last
    branch.bound, branch.trail = bound, space.tally[0].trail
    _restrict(forest, space, depth + 1, as_bool(True))
    return depth + 1


@subroutine
def narrow(forest: Forest, space: Space, depth: int, worst: float) -> tuple[int, float]:
    """In a box, rule out the ends of each variable at which the worst leaves would lose enough for a proof.

    Return the new depth, and a lower bound on the margin in what was ruled out.
    """
    tally, lower = space.tally[0], np.inf
    unsure = 2 * (forest.rules[0].doubt + LEAST_WANT * tally.active)
    for i in range(2 * tally.live):
        v, right = as_int(space.live[i >> 1]), i & 1
        variable, margin = space.variables[v], worst - unsure
        for step in range(variable.stop - variable.start):
            literal = 2 * (variable.stop - 1 - step) + 1 if right else 2 * (variable.start + step)
            margin += space.want[literal]
            if margin > 0:
                if space.price[literal, 0] == 0:
                    depth = push(forest, space, depth, v, literal, worst, as_int(1))
                    lower = min(lower, margin)
                break
    return depth, lower


@subroutine
def backtrack(forest: Forest, space: Space, depth: int, stopping: bool) -> tuple[int, float]:
    """Go to the next branch that is still to be searched, or if ``stopping`` to the root, at depth 0.

    Return the new depth, and the least bound of the branches that were given up.
    """
    branches, given_up = space.branches, np.inf
    while depth and (stopping or branches[depth].last):
        if not branches[depth].last:
            given_up = min(given_up, branches[depth].bound)
        _restrict(forest, space, depth, as_bool(False))
        depth -= 1
    if depth:
        branches[depth].literal, branches[depth].last = branches[depth].literal ^ 1, 1
        _restrict(forest, space, depth, as_bool(True))
    return depth, given_up
