"""Kernels that bound the margin from below over the states that are left, and pick a promising input.

There are two bounds. One is the sum of each tree's worst leaf within reach. It lets every tree spend the whole
budget in its own way, so under a budget there is a second: what a tree loses at a leaf is shared among the
literals that the leaf has to pay for, and a fractional knapsack says how much of all that one budget can buy.
"""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.compiling import as_int, inlined, subroutine
from rhobust.models.trees.verifier.layout import Forest, Space
from rhobust.models.trees.verifier.reach import states_in

#: Any price of the budget gives a bound, and this many tries nearly always find the best one.
_PRICE_TRIES = 8
#: The share of the knapsack's terms that is given up for their rounding.
_ROUNDING = 1e-10
#: The weight of a literal that a worst leaf needs, if its tree has an equally bad leaf elsewhere.
LEAST_WANT = 1e-9


@subroutine
def leaf_price(needs: Array, price: Array, spare: Array, start: int, stop: int) -> float:
    """What a leaf costs of the last resource, or inf if any resource cannot pay. A variable is paid for once."""
    total = 0.0
    for r in range(len(spare)):
        total, paid, variable = 0.0, 0.0, -1
        for i in range(start, stop):
            if needs[i].variable != variable:
                paid, variable = 0.0, needs[i].variable
            asked = price[needs[i].literal, r]
            if asked > paid:
                total, paid = total + (asked - paid), asked
                if total > spare[r]:
                    return np.inf
    return total


@subroutine
def _first_affordable(leaves: Array, needs: Array, price: Array, spare: Array, leaf: int, stop: int) -> int:
    while leaf < stop and leaf_price(needs, price, spare, leaves[leaf].start, leaves[leaf].stop) == np.inf:
        leaf += 1
    return leaf


@subroutine
def worst_leaves(space: Space, budgets: Array) -> float:
    """Move each tree on to its worst leaf within reach, and return the first bound; inf if no input is left."""
    tally = space.tally[0]
    for r in range(len(budgets)):
        space.spare[r] = budgets[r]
        for i in range(tally.live):
            space.spare[r] -= space.least[space.live[i], r]
        if space.spare[r] < 0:
            return np.inf
    bound = tally.constant
    for i in range(tally.active):
        tree = space.trees[space.active[i]]
        old = as_int(tree.worst)
        leaf = _first_affordable(space.leaves, space.needs, space.price, space.spare, old, tree.stop)
        tally.work += 1 + leaf - old
        if leaf == tree.stop:
            return np.inf
        if leaf != old:
            space.trail[tally.trail, 0], space.trail[tally.trail, 1] = space.active[i], old
            tally.trail += 1
            tree.worst = leaf
        bound += space.leaves[leaf].value
    return bound


@subroutine
def clear_wants(space: Space) -> None:
    """Set the weight of every literal to 0."""
    for i in range(space.tally[0].live):
        variable = space.variables[space.live[i]]
        for literal in range(2 * variable.start, 2 * variable.stop):
            space.want[literal] = 0.0
        split = as_int(variable.sets)
        while split >= 0:
            space.want[2 * split] = space.want[2 * split + 1] = 0.0
            split = space.splits[split].next


@subroutine
def _share_losses(space: Space, worst: int, stop: int) -> float:
    """Return the value of a tree's worst free leaf, and share what it loses at worse ones among their literals."""
    leaves, needs, share = space.leaves, space.needs, space.share
    last = worst
    for leaf in range(worst, stop):
        leaves[leaf].price = leaf_price(
            needs, space.price, space.spare, leaves[leaf].start, leaves[leaf].stop
        )
        if leaves[leaf].price < np.inf:
            last = leaf
        if leaves[leaf].price == 0:
            break
    for leaf in range(last - 1, worst - 1, -1):
        if leaves[leaf].price == np.inf:
            continue
        unshared = leaves[last].value - leaves[leaf].value
        for i in range(leaves[leaf].start, leaves[leaf].stop):
            unshared -= share[needs[i].literal]
        if unshared > 0:
            for i in range(leaves[leaf].start, leaves[leaf].stop):
                share[needs[i].literal] += unshared * space.price[needs[i].literal, -1] / leaves[leaf].price
    for leaf in range(worst, last):
        if leaves[leaf].price < np.inf:
            for i in range(leaves[leaf].start, leaves[leaf].stop):
                space.want[needs[i].literal] += share[needs[i].literal]
                share[needs[i].literal] = 0.0
    space.tally[0].work += 2 * (last - worst)
    return leaves[last].value


@inlined
def _spread_sets(forest: Forest, space: Space, v: int) -> float:
    """Add the weights of a variable's splits on sets to its states, but for a part that all get, which is returned.

    That part is the side opposite each lone cell. The cell gives it back, so it is rounded up.
    """
    variable, states, want = space.variables[v], space.states, space.want
    split, common = as_int(variable.sets), 0.0
    while split >= 0:
        entry = space.splits[split]
        if want[2 * split] or want[2 * split + 1]:
            start, stop, shared = as_int(variable.start), as_int(variable.stop), 0.0
            if entry.lone >= 0:
                start, stop = states_in(space, v, as_int(entry.lone))
                shared = want[2 * split + forest.goes_left[entry.table + entry.lone]]
            for state in range(start, stop):
                left = forest.goes_left[entry.table + states[state].cell]
                states[state].gain += want[2 * split + (not left)] - shared
            common += shared
            space.tally[0].work += (stop - start) >> 2
        space.tally[0].work += 1
        split = entry.next
    return common * (1 + _ROUNDING)


@subroutine
def _spread_wants(forest: Forest, space: Space) -> None:
    """Give each state the weight of all the literals that it is in, or −inf if it is out of reach."""
    states, want = space.states, space.want
    for i in range(space.tally[0].live):
        v = space.live[i]
        variable, running = space.variables[v], 0.0
        for state in range(variable.start, variable.stop):
            states[state].gain = -np.inf if states[state].removed else running
            running += want[2 * state + 1]
            for r in range(len(space.spare)):
                if space.cost[state, r] - space.least[v, r] > space.spare[r]:
                    states[state].gain = -np.inf
        running = _spread_sets(forest, space, as_int(v))
        for state in range(variable.stop - 1, variable.start - 1, -1):
            running += want[2 * state]
            states[state].gain += running


@subroutine
def _pick(space: Space, rate: float) -> tuple[float, float]:
    """Pick each variable's state of greatest gain less ``rate`` times its price; return the sums of both."""
    states, gain, spent = space.states, 0.0, 0.0
    for i in range(space.tally[0].live):
        v = space.live[i]
        variable, best, pick = space.variables[v], -np.inf, as_int(space.variables[v].start)
        for state in range(variable.start, variable.stop):
            worth = states[state].gain - rate * (space.cost[state, -1] - space.least[v, -1])
            if worth > best or (worth == best and states[state].effort < states[pick].effort):
                best, pick = worth, state
        variable.pick = pick
        gain += states[pick].gain
        spent += space.cost[pick, -1] - space.least[v, -1]
        space.tally[0].work += (variable.stop - variable.start) >> 2
    return gain, spent


@subroutine
def knapsack(forest: Forest, space: Space) -> tuple[float, float]:
    """Pick states of great weight. Return the most weight that the budget could buy, and the budget's price.

    That most is convex in the price, so each try is where the tangents from either side meet.
    """
    _spread_wants(forest, space)
    rate, spare = 0.0, space.spare[-1]
    rich_gain, rich_spent = _pick(space, rate)
    if rich_spent <= spare or rich_gain == -np.inf:
        return rich_gain, rate
    most, poor_gain, poor_spent = rich_gain, 0.0, 0.0
    for _ in range(_PRICE_TRIES):
        rate = max((rich_gain - poor_gain) / (rich_spent - poor_spent), 0.0) * (1 + _ROUNDING)
        gain, spent = _pick(space, rate)
        most = min(most, gain + rate * (spare - spent) + _ROUNDING * rate)
        if spent > spare:
            rich_gain, rich_spent = gain, spent
        elif gain == poor_gain and spent == poor_spent:
            break
        else:
            poor_gain, poor_spent = gain, spent
    return most, rate


@subroutine
def budget_bound(forest: Forest, space: Space) -> float:
    """The second bound. It adds each literal's shares to ``want``, which must be clear."""
    free = space.tally[0].constant
    for i in range(space.tally[0].active):
        tree = space.trees[space.active[i]]
        free += _share_losses(space, as_int(tree.worst), as_int(tree.stop))
    return free - knapsack(forest, space)[0] * (1 + _ROUNDING)


@subroutine
def is_open(price: Array, spare: Array, literal: int) -> bool:
    """Whether some input that is left lies outside the literal."""
    for r in range(len(spare)):  # noqa: SIM110 - Numba has no generators
        if price[literal ^ 1, r] > spare[r]:
            return False
    return True


@subroutine
def want_worst_leaves(space: Space) -> None:
    """Add to the open literals of each worst leaf what its tree would give up by leaving it."""
    leaves, needs = space.leaves, space.needs
    for i in range(space.tally[0].active):
        tree = space.trees[space.active[i]]
        worst, gap = leaves[tree.worst], -1.0
        for j in range(worst.start, worst.stop):
            if not is_open(space.price, space.spare, needs[j].literal):
                continue
            if gap < 0:
                second = _first_affordable(leaves, needs, space.price, space.spare, tree.worst + 1, tree.stop)
                gap = leaves[min(second, tree.stop - 1)].value - worst.value + LEAST_WANT
                space.tally[0].work += second - tree.worst
            space.want[needs[j].literal] += gap
