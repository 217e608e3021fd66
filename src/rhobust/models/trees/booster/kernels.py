"""Compiled loops over the rows' boxes."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.compiling import kernel, subroutine

#: Rows that go through a tree together. Their flags for all nodes stay in the processor's cache.
BLOCK = 1024


@kernel
def gather(low: Array, high: Array, features: Array, rows: Array, cells: Array) -> None:
    """Copy the bins of some features and rows to ``cells``, which is (rows, features, 2)."""
    for start in range(0, len(rows), BLOCK):
        block, target = rows[start : start + BLOCK], cells[start : start + BLOCK]
        for j in range(len(features)):
            lows, highs = low[features[j]], high[features[j]]
            for i in range(len(block)):
                row = np.uint64(block[i])
                target[i, j, 0] = lows[row]
                target[i, j, 1] = highs[row]


@kernel
def worst_leaves(
    low: Array,
    high: Array,
    blocks: Array,
    lines: Array,
    first: Array,
    span: Array,
    child: Array,
    values: Array,
    margins: Array,
) -> None:
    """Write to ``margins`` (rivals, rows) the least margin among the leaves that each row's box reaches.

    Each of ``blocks`` is (start, stop, label) for up to ``BLOCK`` rows of one class. The other arguments are
    those of ``Tree``. Every loop over rows is free of branches, and compiles to vector instructions.
    """
    reached = np.empty((len(child), BLOCK), np.uint8)
    anyone = np.empty(len(child), np.uint8)
    for block in range(len(blocks)):
        start, stop, label = blocks[block, 0], blocks[block, 1], blocks[block, 2]
        for i in range(stop - start):
            reached[0, i] = 1
        for node in range(len(child)):
            anyone[node] = node == 0
        for rival in range(len(margins)):
            least = margins[rival, start:stop]
            for i in range(len(least)):
                least[i] = np.inf
        for node in range(len(child)):
            if not anyone[node]:
                continue
            here, left = reached[node], child[node]
            if left >= 0:
                line, origin, width = lines[node], np.uint8(first[node]), np.uint8(span[node])
                anyone[left] = _descend(here, low[line, start:stop], origin, width, True, reached[left])
                anyone[left + 1] = _descend(
                    here, high[line, start:stop], origin, width, False, reached[left + 1]
                )
                continue
            for rival in range(len(margins)):
                margin = values[node, label] - values[node, rival + (rival >= label)]
                _lower(margins[rival, start:stop], here, margin)


@subroutine
def _descend(
    here: Array, bins: Array, first: np.uint8, span: np.uint8, inside: bool, there: Array
) -> np.uint8:
    """Flag the rows that go on from a node to one of its children, and say whether any do."""
    anyone = np.uint8(0)
    for i in range(len(bins)):
        goes = np.uint8(here[i] & ((np.uint8(bins[i] - first) <= span) == inside))
        there[i] = goes
        anyone = np.uint8(anyone | goes)
    return anyone


@subroutine
def _lower(least: Array, reached: Array, margin: np.float32) -> None:
    for i in range(len(least)):
        offered = margin if reached[i] else np.float32(np.inf)
        # Adding 0 keeps the compiler from making this a masked store, which some processors are very slow at.
        least[i] = min(least[i], offered) + np.float32(0)


@kernel
def best_moves(
    effects: Array,
    moves: Array,
    units: Array,
    noise: Array,
    blur: np.float32,
    starts: Array,
    chosen: Array,
    margins: Array,
) -> None:
    """For each column of ``effects`` (moves, cases), choose the most harmful of ``moves``, one to a unit.

    Each effect is judged with ``blur`` times ``noise`` added, which move k reads from ``starts[k]`` on.
    ``chosen`` is (budget, cases) and gets the moves, or -1. Their true effects are added to ``margins``.
    """
    budget, cases = chosen.shape
    top = np.empty((budget, BLOCK), np.float32)
    unit_effect, unit_move = np.empty(BLOCK, np.float32), np.empty(BLOCK, np.int32)
    for start in range(0, cases, BLOCK):
        size = min(BLOCK, cases - start)
        for slot in range(budget):
            for i in range(size):
                top[slot, i] = unit_effect[i] = 0
                chosen[slot, start + i] = -1
        for k in range(len(moves)):
            move = np.int32(moves[k])
            effect, error = effects[move, start : start + size], noise[starts[k] + start :]
            for i in range(size):
                felt = effect[i] + blur * error[i]
                worse = felt < unit_effect[i]
                unit_move[i] = move if worse else unit_move[i]
                unit_effect[i] = min(unit_effect[i], felt)
            if k + 1 < len(moves) and units[moves[k + 1]] == units[move]:
                continue
            for i in range(size):
                felt, slot = unit_effect[i], budget - 1
                unit_effect[i] = 0
                if felt < top[slot, i]:
                    while slot > 0 and felt < top[slot - 1, i]:
                        top[slot, i], chosen[slot, start + i] = top[slot - 1, i], chosen[slot - 1, start + i]
                        slot -= 1
                    top[slot, i], chosen[slot, start + i] = felt, unit_move[i]
        for slot in range(budget):
            for case in range(start, start + size):
                if chosen[slot, case] >= 0:
                    margins[case] += effects[chosen[slot, case], case]
