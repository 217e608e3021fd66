"""Kernels that decide rows by depth-first branch and bound, against one rival class at a time."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.compiling import as_bool, as_int, kernel, subroutine
from rhobust.models.trees.verifier.branching import backtrack, choose_branch, narrow, push
from rhobust.models.trees.verifier.layout import Forest, Space
from rhobust.models.trees.verifier.reach import set_up
from rhobust.models.trees.verifier.relaxation import (
    budget_bound,
    clear_wants,
    knapsack,
    want_worst_leaves,
    worst_leaves,
)
from rhobust.models.trees.verifier.sums import RIGHT, WRONG, leaf_value, margin_of_pick, replay

#: The margin of an input that only the library's rounding or its rule for ties makes right.
BARELY = 1e-300


@subroutine
def _face(forest: Forest, space: Space, label: int, rival: int) -> float:
    """Value the leaves by the margin over one rival, list the trees that matter, and return the least sum."""
    tally = space.tally[0]
    tally.constant, tally.active, tally.trail = forest.intercept[label] - forest.intercept[rival], 0, 0
    bound = 0.0
    for t in range(len(space.trees)):
        tree, least = space.trees[t], np.inf
        first, varies = space.leaves[tree.start].node, False
        first_own, first_other = leaf_value(forest, t, first, label), leaf_value(forest, t, first, rival)
        for i in range(tree.start, tree.stop):
            leaf = space.leaves[i]
            own, other = leaf_value(forest, t, leaf.node, label), leaf_value(forest, t, leaf.node, rival)
            varies |= own != first_own or other != first_other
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
        stopping, proved = False, bound > doubt
        if abs(bound) <= doubt:
            proved = replay(forest, space, label, rival, as_bool(False)) == RIGHT
        if proved:
            lower = min(lower, max(bound - doubt, BARELY))
        else:
            want_worst_leaves(space)
            if not budgeted:
                deeper, ruled_out = narrow(forest, space, depth, worst)
                if deeper > depth:
                    depth, lower = deeper, min(lower, ruled_out)
                    continue
            rate = knapsack(forest, space)[1]
            margin = margin_of_pick(forest, space, worst, doubt if upper < np.inf else np.inf)
            broken = margin < -doubt
            if abs(margin) <= doubt:
                broken = replay(forest, space, label, rival, as_bool(True)) == WRONG
            upper = -np.inf if broken else min(upper, margin + doubt)
            stopping = broken or tally.work > deadline
            variable, literal = (-1, 0) if stopping else choose_branch(forest, space, rate)
            if variable >= 0:
                depth = push(forest, space, depth, variable, literal, bound, as_int(0))
                continue
            lower = min(lower, bound - doubt)
        depth, given_up = backtrack(forest, space, depth, stopping)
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
    """Search each row for about ``work`` steps, of which a rival gets half of what is left, and the last all.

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
        end = space.tally[0].work + work
        for k in range(1, rankings.shape[1]):
            rival = rankings[row, k]
            low, high = _face(forest, space, label, rival) - doubt, np.inf
            if low <= 0 and upper > -np.inf:
                for i in range(space.tally[0].active):
                    tree = space.trees[space.active[i]]
                    _sort(space.leaves, tree.start, tree.stop)
                share = (end - space.tally[0].work) // (1 if k == rankings.shape[1] - 1 else 2)
                low, high = _search(forest, space, label, rival, budgets[row], share)
            lower, upper = min(lower, low), min(upper, high)
        bounds[row, 0], bounds[row, 1] = lower, upper
        for v in range(len(space.variables)):
            state = space.states[space.variables[v].pick]
            picks[row, v, 0], picks[row, v, 1] = state.mode, state.cell
