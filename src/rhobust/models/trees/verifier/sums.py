"""Kernels that add up the leaves of an input: quickly, or as the library would."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.compiling import as_int, inlined, subroutine
from rhobust.models.trees.verifier.layout import Forest, Space
from rhobust.models.trees.verifier.reach import contains
from rhobust.models.trees.verifier.relaxation import leaf_price

#: Sums of multiples of one over this, while they stay below it, are exact in float64 in any order.
_GRID = 2.0**20
WRONG, UNKNOWN, RIGHT = -1, 0, 1


@subroutine
def leaf_value(forest: Forest, tree: int, node: int, label: int) -> float:
    column = label - forest.outputs[tree]
    return forest.values[node, column] if 0 <= column < forest.values.shape[1] else 0.0


@inlined
def _holds_pick(goes_left: Array, space: Space, leaf: int) -> bool:
    for i in range(space.leaves[leaf].start, space.leaves[leaf].stop):
        literal, pick = as_int(space.needs[i].literal), as_int(space.variables[space.needs[i].variable].pick)
        if not contains(goes_left, space.splits, space.states, literal, pick):
            return False
    return True


@subroutine
def margin_of_pick(forest: Forest, space: Space, bound: float, limit: float) -> float:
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
def _on_grid(value: float) -> bool:
    return abs(value) < _GRID and value * _GRID == np.floor(value * _GRID)


@subroutine
def replay(forest: Forest, space: Space, label: int, rival: int, at_pick: bool) -> int:
    """The library's own verdict on the label's least leaves against the rival's greatest.

    The leaves are those at the picked states, or else all within reach. Rounded addition is monotone, so if the
    label wins with these, it wins with any of them. A sum that cannot be replayed counts as a tie that is lost.
    """
    rules, own, other = forest.rules[0], forest.intercept[label], forest.intercept[rival]
    exact = not rules.single and _on_grid(own) and _on_grid(other)
    for t in range(len(space.trees)):
        least, most = np.inf, -np.inf
        for i in range(space.trees[t].start, space.trees[t].stop):
            leaf = space.leaves[i]
            if at_pick and not _holds_pick(forest.goes_left, space, i):
                continue
            if at_pick or leaf_price(space.needs, space.price, space.spare, leaf.start, leaf.stop) < np.inf:
                least = min(least, leaf_value(forest, t, leaf.node, label))
                most = max(most, leaf_value(forest, t, leaf.node, rival))
        own, other = own + least, other + most
        if rules.single:
            own, other = np.float64(np.float32(own)), np.float64(np.float32(other))
        exact &= _on_grid(least) and _on_grid(most) and _on_grid(own) and _on_grid(other)
    space.tally[0].work += space.tally[0].leaves
    if not (rules.ordered or exact):
        return WRONG if at_pick else UNKNOWN
    margin = own / rules.divisor - other / rules.divisor
    if rules.ties * (label - rival) > 0:
        return RIGHT if margin >= 0 else WRONG if margin < -rules.blur else UNKNOWN
    return RIGHT if margin > rules.blur else WRONG if margin <= 0 else UNKNOWN
