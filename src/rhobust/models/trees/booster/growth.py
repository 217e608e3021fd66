"""Growing one tree, best leaf first, and solving for its leaves' values."""

from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.booster.splits import Candidates, Limits, best_split, rises
from rhobust.models.trees.compiling import kernel, subroutine

#: Passes of the attacker's best responses when leaves are solved. More change the values by next to nothing.
SWEEPS = 4


class Pulls(NamedTuple):
    """What a tree is fitted to: boxes that each pull one output up or down.

    Attributes:
        cells: (pulls, features, 2) the lowest and the highest bin of each box.
        channel: 2k to pull output k up, and 2k + 1 to pull it down.
        mass: how hard, which is the row's weight times the slope of the loss.
    """

    cells: Array
    channel: Array
    mass: Array


class Tree(NamedTuple):
    """A tree on bins. Node 0 is the root, and a node comes before its children.

    Attributes:
        feature, first, span: the feature's bins from ``first`` to ``first + span`` go left.
        child: the left child, which the right one follows, or -1 for a leaf.
        values: (nodes, outputs), and 0 except at leaves.
    """

    feature: Array
    first: Array
    span: Array
    child: Array
    values: Array


def grow(pulls: Pulls, candidates: Candidates, limits: Limits, outputs: int, pool: Array) -> Tree:
    """The tree that best follows ``pulls``, each of which lands in the worst leaf that its box reaches.

    ``pool`` is room for one histogram for each leaf.
    """
    bins = candidates.offsets[-1]
    histograms = pool[: limits.max_leaves * 4 * outputs * bins].reshape(limits.max_leaves, -1, 2, bins)
    nodes = 2 * limits.max_leaves - 1
    splits, child = np.zeros((nodes, 3), np.int64), np.full(nodes, -1)
    order = np.arange(len(pulls.mass), dtype=np.uint32)
    count = _grow(pulls, candidates, limits, histograms, order, np.empty((6, bins)), splits, child)
    values = np.zeros((count, outputs))
    _solve_leaves(pulls, splits, child[:count], limits.l2, values)
    feature, first, span = splits[:count].T.copy()
    return Tree(feature, first, span, child[:count], values)


@kernel
def _grow(
    pulls: Pulls,
    candidates: Candidates,
    limits: Limits,
    histograms: Array,
    order: Array,
    scratch: Array,
    splits: Array,
    child: Array,
) -> int:
    """Fill ``splits`` and ``child``, and return the number of nodes.

    A box that a split cuts follows the worse side only. So each node's pulls are one stretch of ``order``, and
    the larger child's histogram is its parent's less the smaller child's.
    """
    state = np.zeros((5, len(child)), np.int64)
    start, stop, depth, slot, unit = state[0], state[1], state[2], state[3], state[4]
    gain = np.zeros(len(child))
    stop[0], unit[0], count = len(order), -1, 1
    _fill(histograms[0], pulls, candidates.offsets, order)
    gain[0] = best_split(histograms[0], candidates, limits, unit[0], scratch, splits[0])
    while count < len(child):
        node = 0
        for other in range(count):
            node = other if gain[other] > gain[node] else node
        if gain[node] == 0:
            break
        left, right, parent = count, count + 1, histograms[slot[node]]
        gain[node], child[node], count = 0.0, left, count + 2
        members = order[start[node] : stop[node]]
        middle = start[node] + _partition(members, pulls, parent, candidates.offsets, splits[node], limits.l2)
        start[left], stop[left], start[right], stop[right] = start[node], middle, middle, stop[node]
        depth[left] = depth[right] = depth[node] + 1
        unit[left] = unit[right] = max(unit[node], candidates.units[splits[node, 0]])
        if depth[left] == limits.max_depth or count == len(child):
            continue
        small, large = (left, right) if 2 * middle < start[node] + stop[node] else (right, left)
        slot[small], slot[large] = count // 2, slot[node]
        _fill(histograms[slot[small]], pulls, candidates.offsets, order[start[small] : stop[small]])
        _subtract(parent, histograms[slot[small]])
        for new in range(left, count):
            gain[new] = best_split(histograms[slot[new]], candidates, limits, unit[new], scratch, splits[new])
    return count


@subroutine
def _fill(histogram: Array, pulls: Pulls, offsets: Array, members: Array) -> None:
    """Make ``histogram`` that of some of the pulls."""
    for channel in range(len(histogram)):
        for k in range(histogram.shape[2]):
            histogram[channel, 0, k] = histogram[channel, 1, k] = 0.0
    cells = pulls.cells
    for pull in members:
        channel, mass = pulls.channel[pull], pulls.mass[pull]
        for j in range(cells.shape[1]):
            offset = np.uint64(offsets[j])
            histogram[channel, 0, offset + cells[pull, j, 0]] += mass
            histogram[channel, 1, offset + cells[pull, j, 1]] += mass


@subroutine
def _subtract(whole: Array, part: Array) -> None:
    for channel in range(len(whole)):
        for end in range(2):
            for k in range(whole.shape[2]):
                whole[channel, end, k] -= part[channel, end, k]


@subroutine
def _goes_left(cell: int, first: int, span: int) -> np.bool:
    """Bytes wrap around, so a bin below ``first`` comes out large."""
    return np.uint8(cell - first) <= span


@kernel
def _partition(
    members: Array, pulls: Pulls, histogram: Array, offsets: Array, split: Array, l2: float
) -> int:
    """Move the pulls whose worse side is the left one to the front, and return their number."""
    worse_end = np.zeros(len(histogram), np.int64)
    for output in range(len(histogram) // 2):
        worse_end[2 * output + rises(histogram, offsets, split, output, l2)] = 1
    count = 0
    for at in range(len(members)):
        pull = members[at]
        members[at], members[count] = members[count], pull
        count += _goes_left(pulls.cells[pull, split[0], worse_end[pulls.channel[pull]]], split[1], split[2])
    return count


@kernel
def _solve_leaves(pulls: Pulls, splits: Array, child: Array, l2: float, values: Array) -> None:
    """Find values at which every pull sits in its worst leaf, and every leaf balances the pulls that it holds.

    This is coordinate descent on the dual: one pull at a time moves to its worst leaf. Where leaves tie at the
    optimum, as they often do, the pulls end up shared between them.
    """
    starts, reached = _reached_leaves(pulls.cells, splits, child)
    net, masses = np.zeros(values.shape), np.zeros(values.shape)
    held = np.zeros(len(pulls.mass), np.int64)
    for sweep in range(SWEEPS + 1):
        for pull in range(len(held)):
            has_choice = starts[pull + 1] - starts[pull] > 1
            if has_choice == (sweep == 0):
                continue
            output, sign = pulls.channel[pull] // 2, 1.0 - 2 * (pulls.channel[pull] % 2)
            mass, leaf = pulls.mass[pull], held[pull]
            if sweep > 1:
                net[leaf, output] -= sign * mass
                masses[leaf, output] -= mass
                values[leaf, output] = net[leaf, output] / (masses[leaf, output] + l2)
            leaf = reached[starts[pull]]
            for other in reached[starts[pull] + 1 : starts[pull + 1]]:
                leaf = other if sign * values[other, output] < sign * values[leaf, output] else leaf
            held[pull] = leaf
            net[leaf, output] += sign * mass
            masses[leaf, output] += mass
            values[leaf, output] = net[leaf, output] / (masses[leaf, output] + l2)


@kernel
def _reached_leaves(cells: Array, splits: Array, child: Array) -> tuple[Array, Array]:
    """The leaves that each box reaches, end to end, and where each box's leaves start."""
    starts = np.zeros(len(cells) + 1, np.int64)
    # Only the part that is written takes memory.
    reached = np.empty(len(cells) * (len(child) // 2 + 1), np.int16)
    waiting = np.zeros(len(child) + 1, np.int64)
    count = 0
    for box in range(len(cells)):
        waiting[0], top = 0, 1
        while top:
            top -= 1
            node = waiting[top]
            if child[node] < 0:
                reached[count] = node
                count += 1
                continue
            j, first, span = splits[node, 0], splits[node, 1], splits[node, 2]
            waiting[top] = child[node]
            top += _goes_left(cells[box, j, 0], first, span)
            waiting[top] = child[node] + 1
            top += not _goes_left(cells[box, j, 1], first, span)
        starts[box + 1] = count
    return starts, reached
