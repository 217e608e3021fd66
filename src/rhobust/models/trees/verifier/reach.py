"""Kernels that set up one row's problem: its states, their prices, and the leaves within its reach."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.compiling import as_int, inlined, subroutine
from rhobust.models.trees.verifier.layout import Forest, Space

#: The weight of distance in a state's ``effort``: too small to outweigh a real difference in cost.
_NEARNESS = 1e-9
#: A smaller share of the ball costs nothing. Products with it, and quotients by it, could leave the floats' range.
_FREE = 1e-15


@subroutine
def _cell_of(cells: Array, first: int, count: int, value: float) -> int:
    low, high = 1, count - 1
    while low < high:
        middle = (low + high) >> 1
        if value <= cells[first + middle].high:
            high = middle
        else:
            low = middle + 1
    return low


@subroutine
def _find_spans(cells: Array, first: int, count: int, ranges: Array, spans: Array) -> tuple[int, int]:
    """Note the first and last cell of each mode's range, and return those of all the modes together."""
    lowest, highest = count, 0
    for mode in range(len(spans)):
        low, high = count, -1
        if np.isnan(ranges[mode, 0]):
            low = high = 0
        elif ranges[mode, 1] <= ranges[mode, 2]:
            low = _cell_of(cells, first, count, ranges[mode, 1])
            high = _cell_of(cells, first, count, ranges[mode, 2])
        spans[mode, 0], spans[mode, 1] = low, high
        lowest, highest = min(lowest, low), max(highest, high)
    return lowest, highest


@inlined
def _add_states(forest: Forest, space: Space, v: int, ranges: Array, radius: float) -> None:
    """List the states of one variable that the budgets can pay for, from ``start`` on."""
    variable, rules, spans = space.variables[v], forest.rules[0], space.spans
    lowest, highest = _find_spans(forest.cells, variable.first_cell, variable.cells, ranges, spans)
    state = as_int(variable.start)
    for cell in range(lowest, highest + 1):
        ends = forest.cells[variable.first_cell + cell]
        for mode in range(len(spans)):
            if not spans[mode, 0] <= cell <= spans[mode, 1]:
                continue
            distance = max(ends.low - ranges[mode, 0], ranges[mode, 0] - ends.high) / variable.scale
            distance = distance / radius if distance > 0 else 0.0
            share = distance**rules.p if forest.ball[-1] and distance else 0.0
            share = share if share > _FREE else 0.0
            affordable = True
            for r in range(len(space.spare)):
                space.cost[state, r] = forest.fees[mode, r] + forest.ball[r] * share
                affordable &= space.cost[state, r] <= space.spare[r]
            if affordable:
                new = space.states[state]
                new.cell, new.mode, new.removed = cell, mode, 0
                new.effort = space.cost[state, -1] + _NEARNESS * distance
                if not mode and not distance:
                    variable.pick = state
                state += 1
                if not mode and not share:  # no other way to this cell can be cheaper
                    break
        space.last_state[variable.first_cell + cell] = state - 1
    variable.stop = state
    variable.lowest, variable.highest = space.states[variable.start].cell, space.states[state - 1].cell


@subroutine
def contains(goes_left: Array, splits: Array, states: Array, literal: int, state: int) -> bool:
    """Whether a state of the literal's variable is on the literal's side."""
    table = splits[literal >> 1].table
    left = state <= literal >> 1 if table < 0 else goes_left[table + states[state].cell]
    return left != bool(literal & 1)


@inlined
def states_in(space: Space, v: int, cell: int) -> tuple[int, int]:
    """Where the states of one cell start and stop."""
    variable = space.variables[v]
    if not variable.lowest <= cell <= variable.highest:
        return as_int(0), as_int(0)
    start = stop = as_int(space.last_state[variable.first_cell + cell] + 1)
    while start > variable.start and space.states[start - 1].cell == cell:
        start -= 1
    return start, stop


@inlined
def _cell_cost(space: Space, v: int, cell: int, r: int) -> float:
    """The least cost among the states that are left in one cell."""
    start, stop = states_in(space, v, cell)
    least = np.inf
    for state in range(start, stop):
        if not space.states[state].removed:
            least = min(least, space.cost[state, r])
    return least


@inlined
def _side_cost(forest: Forest, space: Space, split: int, left: bool, r: int) -> float:
    """The least cost among the states that are left on one side of a split on a set."""
    v, table = space.splits[split].variable, space.splits[split].table
    least = np.inf
    for state in range(space.variables[v].start, space.variables[v].stop):
        if not space.states[state].removed and forest.goes_left[table + space.states[state].cell] == left:
            least = min(least, space.cost[state, r])
            if least == space.least[v, r]:
                break
    space.tally[0].work += 1 + state - space.variables[v].start
    return least


@subroutine
def _price_set(forest: Forest, space: Space, split: int) -> None:
    """One side holds the variable's cheapest state, so a side that is dearer spares the look at the other."""
    entry = space.splits[split]
    v, lone = as_int(entry.variable), as_int(entry.lone)
    left = lone < 0 or forest.goes_left[entry.table + lone]
    for r in range(len(space.spare)):
        least = space.least[v, r]
        own = _side_cost(forest, space, split, left, r) if lone < 0 else _cell_cost(space, v, lone, r)
        other = least if own > least else _side_cost(forest, space, split, not left, r)
        space.price[2 * split + (not left), r] = own - least
        space.price[2 * split + left, r] = other - least
    space.tally[0].work += 1


@inlined
def reprice(forest: Forest, space: Space, v: int) -> None:
    """Bring a variable's least costs and the prices of its literals into line with the states that it has left."""
    variable, cost, price = space.variables[v], space.cost, space.price
    for r in range(len(space.spare)):
        least = np.inf
        for state in range(variable.start, variable.stop):
            if not space.states[state].removed:
                least = min(least, cost[state, r])
            price[2 * state, r] = least
        space.least[v, r], above = least, np.inf
        for state in range(variable.stop - 1, variable.start - 1, -1):
            price[2 * state, r] -= least
            price[2 * state + 1, r] = above - least
            if not space.states[state].removed:
                above = min(above, cost[state, r])
    split = as_int(variable.sets)
    while split >= 0:
        _price_set(forest, space, split)
        split = space.splits[split].next


@subroutine
def _meet_set(forest: Forest, space: Space, split: int, row: int) -> None:
    """Price a split on a set, and put it on its variable's list."""
    entry = space.splits[split]
    variable = space.variables[entry.variable]
    entry.row, entry.next, variable.sets = row, variable.sets, split
    _price_set(forest, space, split)


@inlined
def _add_leaf(space: Space, node: int, depth: int) -> None:
    """List a leaf with the literals on its path: by variable, and only the tightest threshold on each side."""
    tally, needs = space.tally[0], space.needs
    start = stop = as_int(tally.needs)
    for level in range(1, depth + 1):
        literal, v = space.path[level].literal, space.path[level].variable
        merged = False
        for i in range(start, stop):
            other = needs[i].literal
            same_side = needs[i].variable == v and (other & 1) == (literal & 1)
            if same_side and max(other, literal) < 2 * len(space.states):
                needs[i].literal = max(other, literal) if literal & 1 else min(other, literal)
                merged = True
        if merged:
            continue
        i = stop
        while i > start and needs[i - 1].variable > v:
            needs[i].literal, needs[i].variable = needs[i - 1].literal, needs[i - 1].variable
            i -= 1
        needs[i].literal, needs[i].variable = literal, v
        space.variables[v].live = 1
        stop += 1
    leaf = space.leaves[tally.leaves]
    leaf.node, leaf.start, leaf.stop = node, start, stop
    tally.leaves, tally.needs = tally.leaves + 1, stop


@inlined
def _next_choice(forest: Forest, space: Space, at: int, row: int) -> tuple[int, int]:
    """Go down from a node while the row has no choice. Return the node reached and its split, or -1 at a leaf."""
    while forest.nodes[at].variable >= 0:
        node = forest.nodes[at]
        variable, split = space.variables[node.variable], as_int(node.split)
        if variable.highest == 0:
            left = node.missing_left != 0
        elif split < 0:
            if variable.lowest <= node.cut < variable.highest:
                return at, as_int(space.last_state[variable.first_cell + node.cut])
            left = variable.highest <= node.cut
        else:
            if space.splits[split].row != row:
                _meet_set(forest, space, split, row)
            left = space.price[2 * split + 1, 0] == np.inf
            if not left and space.price[2 * split, 0] < np.inf:
                return at, split
        at = node.left if left else node.right
    return at, -1


@inlined
def _add_tree(forest: Forest, space: Space, root: int, row: int) -> None:
    """List the leaves of one tree whose path the last resource can pay for."""
    path, pending = space.path, space.pending
    pending[0].node, pending[0].depth, pending[0].spent = root, 0, 0.0
    count = 1
    while count:
        count -= 1
        depth = as_int(pending[count].depth)
        path[depth] = pending[count]
        at, split = _next_choice(forest, space, as_int(path[depth].node), row)
        if split < 0:
            _add_leaf(space, at, depth)
            continue
        node, paid = forest.nodes[at], 0.0
        if forest.rules[0].budgeted:
            for level in range(1, depth + 1):
                if path[level].variable == node.variable:
                    paid = max(paid, space.price[path[level].literal, -1])
        for side in range(2):
            spent = path[depth].spent + max(space.price[2 * split + side, -1] - paid, 0.0)
            if spent <= space.spare[-1]:
                step = pending[count]
                step.node, step.depth, step.spent = node.right if side else node.left, depth + 1, spent
                step.literal, step.variable = 2 * split + side, node.variable
                count += 1


@subroutine
def set_up(forest: Forest, space: Space, row: int, ranges: Array, radius: float) -> None:
    """Fill ``space`` with a row's problem. ``spare`` must hold its budgets."""
    tally, states = space.tally[0], 0
    for v in range(len(space.variables)):
        variable = space.variables[v]
        variable.start, variable.sets, variable.live = states, -1, 0
        _add_states(forest, space, v, ranges[v], radius)
        reprice(forest, space, v)
        states = variable.stop
    tally.leaves = tally.needs = tally.live = 0
    for tree in range(len(forest.roots)):
        space.trees[tree].start = tally.leaves
        _add_tree(forest, space, forest.roots[tree], row)
        space.trees[tree].stop = tally.leaves
    for v in range(len(space.variables)):
        if space.variables[v].live:
            space.live[tally.live] = v
            tally.live += 1
    tally.work += states + tally.leaves + tally.needs
