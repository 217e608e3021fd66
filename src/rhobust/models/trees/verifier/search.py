"""Kernels that decide rows by depth-first branch and bound, against one rival class at a time."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.compiling import as_bool, as_int, inlined, kernel, subroutine
from rhobust.models.trees.verifier.layout import Forest, Space
from rhobust.models.trees.verifier.reach import contains, reprice, set_up
from rhobust.models.trees.verifier.relaxation import (
    LEAST_WANT,
    budget_bound,
    clear_wants,
    is_open,
    knapsack,
    leaf_price,
    want_worst_leaves,
    worst_leaves,
)

#: The margin of an input that only the library's rounding or its rule for ties makes right.
BARELY = 1e-300
#: Sums of multiples of one over this are exact in float64, in any order.
_GRID = 2.0**20
_WRONG, _UNKNOWN, _RIGHT = -1, 0, 1


@subroutine
def _leaf_value(forest: Forest, tree: int, node: int, label: int) -> float:
    column = label - forest.outputs[tree]
    return forest.values[node, column] if 0 <= column < forest.values.shape[1] else 0.0


@subroutine
def _face(forest: Forest, space: Space, label: int, rival: int) -> float:
    """Value the leaves by the margin over one rival, list the trees that matter, and return the least sum."""
    tally = space.tally[0]
    tally.constant, tally.active, tally.trail = forest.intercept[label] - forest.intercept[rival], 0, 0
    bound = 0.0
    for t in range(len(space.trees)):
        tree, least = space.trees[t], np.inf
        first, varies = space.leaves[tree.start].node, False
        for i in range(tree.start, tree.stop):
            leaf = space.leaves[i]
            own, other = _leaf_value(forest, t, leaf.node, label), _leaf_value(forest, t, leaf.node, rival)
            varies |= own != _leaf_value(forest, t, first, label) or other != _leaf_value(
                forest, t, first, rival
            )
            leaf.value = own - other
            least = min(least, leaf.value)
        if not varies:
            tally.constant += least
        else:
            bound += least
            tree.worst, space.active[tally.active] = tree.start, t
            tally.active += 1
    return tally.constant + bound


@subroutine
def _sort(leaves: Array, start: int, stop: int) -> None:
    """Shell's sort by value, in place."""
    gap, held = 1, len(leaves) - 1
    while 3 * gap + 1 < stop - start:
        gap = 3 * gap + 1
    while gap:
        for i in range(start + gap, stop):
            leaves[held], j = leaves[i], i
            while j >= start + gap and leaves[j - gap].value > leaves[held].value:
                leaves[j] = leaves[j - gap]
                j -= gap
            leaves[j] = leaves[held]
        gap //= 3


@inlined
def _holds_pick(goes_left: Array, space: Space, leaf: int) -> bool:
    for i in range(space.leaves[leaf].start, space.leaves[leaf].stop):
        need = space.needs[i]
        if not contains(
            goes_left, space.splits, space.states, need.literal, space.variables[need.variable].pick
        ):
            return False
    return True


@subroutine
def _margin_of_pick(forest: Forest, space: Space, bound: float, limit: float) -> float:
    """The margin at the picked states, given the sum of the worst leaves; inf if above ``limit`` or too dear."""
    tally = space.tally[0]
    for r in range(len(space.spare)):
        spent = 0.0
        for i in range(tally.live):
            v = space.live[i]
            state = space.variables[v].pick
            spent += np.inf if space.states[state].removed else space.cost[state, r] - space.least[v, r]
        if spent > space.spare[r]:
            return np.inf
    excess = 0.0
    for i in range(tally.active):
        tree = space.trees[space.active[i]]
        leaf = as_int(tree.worst)
        while leaf < tree.stop and not _holds_pick(forest.goes_left, space, leaf):
            leaf += 1
        tally.work += 1 + leaf - tree.worst
        excess += space.leaves[leaf].value - space.leaves[tree.worst].value
        if leaf == tree.stop or bound + excess > limit:
            return np.inf
    return bound + excess


@subroutine
def _replay(forest: Forest, space: Space, label: int, rival: int, at_pick: bool) -> int:
    """The library's own verdict on the label's least leaves against the rival's greatest.

    The leaves are those at the picked states, or else all within reach. Rounded addition is monotone, so if the
    label wins with these, it wins with any of them. A sum that cannot be replayed counts as a tie that is lost.
    """
    rules, own, other = forest.rules[0], forest.intercept[label], forest.intercept[rival]
    exact = not rules.single and own * _GRID % 1 == 0 and other * _GRID % 1 == 0
    for t in range(len(space.trees)):
        least, most = np.inf, -np.inf
        for i in range(space.trees[t].start, space.trees[t].stop):
            leaf = space.leaves[i]
            if at_pick and not _holds_pick(forest.goes_left, space, i):
                continue
            if at_pick or leaf_price(space.needs, space.price, space.spare, leaf.start, leaf.stop) < np.inf:
                least = min(least, _leaf_value(forest, t, leaf.node, label))
                most = max(most, _leaf_value(forest, t, leaf.node, rival))
        own, other = own + least, other + most
        if rules.single:
            own, other = np.float64(np.float32(own)), np.float64(np.float32(other))
        exact = (
            exact and least * _GRID % 1 == 0 and most * _GRID % 1 == 0 and max(abs(own), abs(other)) < _GRID
        )
    space.tally[0].work += space.tally[0].leaves
    if not (rules.ordered or exact):
        return _WRONG if at_pick else _UNKNOWN
    margin = own / rules.divisor - other / rules.divisor
    if rules.ties * (label - rival) > 0:
        return _RIGHT if margin >= 0 else _WRONG if margin < -rules.blur else _UNKNOWN
    return _RIGHT if margin > rules.blur else _WRONG if margin <= 0 else _UNKNOWN


@subroutine
def _conflict(space: Space, split: int, left: float, right: float, rate: float) -> tuple[float, int]:
    """How much both branches on a split stand to gain, and the literal to try first; 0 if it is not open.

    A branch gains the weight of the leaves on the other side, and the worth of the budget that it uses up.
    """
    literal = 2 * split
    if not (space.want[literal] or space.want[literal + 1]):
        return 0.0, literal
    if not (is_open(space.price, space.spare, literal) and is_open(space.price, space.spare, literal + 1)):
        return 0.0, literal
    floor = 1e-6 * (left + right)
    going_left = right + rate * space.price[literal, -1] + floor
    going_right = left + rate * space.price[literal + 1, -1] + floor
    return going_left * going_right, literal + (going_right < going_left)


@subroutine
def _choose_branch(space: Space, rate: float) -> tuple[int, int]:
    """The variable and literal of greatest conflict. Failing that a mode to branch on, or the variable -1."""
    want, best, chosen, chosen_literal = space.want, 0.0, -1, 0
    for i in range(space.tally[0].live):
        v = as_int(space.live[i])
        variable, left, right = space.variables[v], 0.0, 0.0
        for split in range(variable.stop - 1, variable.start - 1, -1):
            right += want[2 * split + 1]
            space.states[split].gain = right
        for split in range(variable.start, variable.stop):
            left += want[2 * split]
            conflict, literal = _conflict(space, split, left, space.states[split].gain, rate)
            if conflict > best:
                best, chosen, chosen_literal = conflict, v, literal
        split = as_int(variable.sets)
        while split >= 0:
            conflict, literal = _conflict(space, split, want[2 * split], want[2 * split + 1], rate)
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
def _push(
    forest: Forest, space: Space, depth: int, variable: int, literal: int, bound: float, last: int
) -> int:
    """Take a branch below this depth, and return the new depth. If ``last``, its other side needs no search."""
    branch = space.branches[depth + 1]
    branch.variable, branch.literal, branch.last = variable, literal, last
    branch.bound, branch.trail = bound, space.tally[0].trail
    _restrict(forest, space, depth + 1, as_bool(True))
    return depth + 1


@subroutine
def _narrow(forest: Forest, space: Space, depth: int, worst: float) -> tuple[int, float]:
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
                    depth, lower = (
                        _push(forest, space, depth, v, literal, worst, as_int(1)),
                        min(lower, margin),
                    )
                break
    return depth, lower


@subroutine
def _backtrack(forest: Forest, space: Space, depth: int, stopping: bool) -> tuple[int, float]:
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


@subroutine
def _search(
    forest: Forest, space: Space, label: int, rival: int, budgets: Array, work: int
) -> tuple[float, float]:
    """Bounds on the worst sum against one rival. The upper is −inf if the picked states break the row."""
    tally, doubt, budgeted = space.tally[0], forest.rules[0].doubt, forest.rules[0].budgeted
    lower, upper, depth, deadline = np.inf, np.inf, as_int(0), tally.work + work
    space.branches[0].bound = -np.inf
    while True:
        tally.nodes += 1
        worst = worst_leaves(space, budgets)
        bound = max(worst, space.branches[depth].bound)
        if bound <= doubt:
            clear_wants(space)
            if budgeted:
                bound = max(bound, budget_bound(forest, space))
        stopping = False
        if bound > doubt or (
            bound >= -doubt and _replay(forest, space, label, rival, as_bool(False)) == _RIGHT
        ):
            lower = min(lower, max(bound - doubt, BARELY))
        else:
            want_worst_leaves(space)
            if not budgeted:
                deeper, ruled_out = _narrow(forest, space, depth, worst)
                if deeper > depth:
                    depth, lower = deeper, min(lower, ruled_out)
                    continue
            rate = knapsack(forest, space)[1]
            margin = _margin_of_pick(forest, space, worst, doubt if upper < np.inf else np.inf)
            upper = min(upper, margin + doubt)
            if margin < -doubt or (
                margin <= doubt and _replay(forest, space, label, rival, as_bool(True)) == _WRONG
            ):
                upper = -np.inf
            stopping = upper == -np.inf or tally.work > deadline
            variable, literal = (-1, 0) if stopping else _choose_branch(space, rate)
            if variable >= 0:
                depth = _push(forest, space, depth, variable, literal, bound, as_int(0))
                continue
            lower = min(lower, bound - doubt)
        depth, given_up = _backtrack(forest, space, depth, stopping)
        lower = min(lower, given_up - doubt)
        if not depth:
            return lower, upper


@kernel
def decide(
    forest: Forest,
    space: Space,
    ranges: Array,
    radii: Array,
    budgets: Array,
    rankings: Array,
    work: int,
    bounds: Array,
    picks: Array,
) -> None:
    """Search each row for about ``work`` steps against each rival.

    Args:
        ranges, radii, budgets: what each row can do; see ``Moves``.
        rankings: (rows, classes) the label, and then the rivals in the order in which to try them.
        bounds: (rows, 2) receives bounds on the worst difference of sums. The upper is −inf for a broken row.
        picks: (rows, variables, 2) receives the mode and cell of each variable in a broken row.
    """
    doubt = forest.rules[0].doubt
    for row in range(len(ranges)):
        for r in range(len(space.spare)):
            space.spare[r] = budgets[row, r]
        set_up(forest, space, row, ranges[row], radii[row])
        label, lower, upper = rankings[row, 0], np.inf, np.inf
        for k in range(1, rankings.shape[1]):
            rival = rankings[row, k]
            low, high = _face(forest, space, label, rival) - doubt, np.inf
            if low <= 0 and upper > -np.inf:
                for i in range(space.tally[0].active):
                    tree = space.trees[space.active[i]]
                    _sort(space.leaves, tree.start, tree.stop)
                low, high = _search(forest, space, label, rival, budgets[row], work)
            lower, upper = min(lower, low), min(upper, high)
        bounds[row, 0], bounds[row, 1] = lower, upper
        for v in range(len(space.variables)):
            state = space.states[space.variables[v].pick]
            picks[row, v, 0], picks[row, v, 1] = state.mode, state.cell
