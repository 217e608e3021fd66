"""Small trees on binned features: each node in turn moves all the rows that stand on it.

That looks at every node for every row, where a walk looks at a few. But a look is one byte of a vector
instruction, so it is several times as fast.
"""

from typing import TypeAlias

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.compiling import inlined
from rhobust.models.trees.sweep import BLOCK, MAX_BINS, SIGNED

#: Up to so many, vector instructions compare a value with every edge sooner than a search finds its place.
_FEW_EDGES = 16
#: A split with the bins of its feature: those, and its ``cut``, ``place`` and ``right``.
Test: TypeAlias = tuple[Array, np.int8, np.uint8, np.uint8]


@inlined
def _count_edges(values: Array, edges: Array, bins: Array) -> None:
    for row in range(len(values)):
        bins[row] = not np.isnan(values[row])
    for edge in edges[:_FEW_EDGES]:
        if edge < np.inf:
            for row in range(len(values)):
                bins[row] += edge < values[row]


@inlined
def find_bins(values: Array, edges: Array, bins: Array) -> None:
    """Write each value's bin: 0 for NaN, and otherwise 1 more than the number of edges below it.

    ``edges`` is padded with infinity to 255 entries, so that the binary search needs no branch.
    """
    if edges[_FEW_EDGES] == np.inf:
        _count_edges(values, edges, bins)
        return
    for row in range(len(values)):
        below = np.uint64(0)
        for bit in range(7, -1, -1):
            step = np.uint64(1 << bit)
            below += step * np.uint64(edges[below + step - np.uint64(1)] < values[row])
        bins[row] = np.uint64(0) if np.isnan(values[row]) else below + np.uint64(1)


@inlined
def _signed_copies(bins: Array, missing_low: Array, missing_high: Array) -> bool:
    """Write the bins as signed bytes, with missing cells below all and above all. Say whether there are any."""
    gaps = False
    for i in range(len(bins)):
        missing_low[i] = np.int8(bins[i] + SIGNED)
        missing_high[i] = np.int8(MAX_BINS + SIGNED) if bins[i] == 0 else missing_low[i]
        gaps |= bins[i] == 0
    return gaps


@inlined
def _prepared(split: np.void, bins: Array, gaps: Array) -> Test:
    missing_high = split["missing_right"] & gaps[split["feature"]]
    return bins[2 * split["feature"] + missing_high], split["cut"], split["place"], split["right"]


@inlined
def _moved(mark: np.uint8, row: int, test: Test) -> np.uint8:
    bins, cut, place, right = test
    return right if (mark == place) & (bins[row] > cut) else mark


@inlined
def _find_leaves(marks: Array, splits: Array, bins: Array, gaps: Array) -> None:
    """Give each row the mark of its leaf in one tree. A mark stays in a register for four splits at a time."""
    for row in range(len(marks)):
        marks[row] = 0
    last = len(splits) - 1  # to apply it again changes nothing
    for at in range(0, len(splits), 4):
        first = _prepared(splits[at], bins, gaps)
        second = _prepared(splits[min(at + 1, last)], bins, gaps)
        third = _prepared(splits[min(at + 2, last)], bins, gaps)
        fourth = _prepared(splits[min(at + 3, last)], bins, gaps)
        for row in range(len(marks)):
            mark = _moved(marks[row], row, first)
            mark = _moved(mark, row, second)
            mark = _moved(mark, row, third)
            marks[row] = _moved(mark, row, fourth)


@inlined
def sweep_trees(
    columns: Array,
    sums: Array,
    bins: Array,
    gaps: Array,
    scratch: Array,
    edges: Array,
    splits: Array,
    starts: Array,
    values: Array,
    outputs: Array,
    single: bool,
) -> None:
    """Add each row's leaves to ``sums`` (classes, rows), and round to float32 at each step if ``single``.

    ``columns`` is (features, rows). The other arguments are those of ``Sweep`` and ``Walk``, and room
    for a block of rows: two rows of ``bins`` and one flag in ``gaps`` for each feature, and a row of ``scratch``.
    """
    for start in range(0, columns.shape[1], BLOCK):
        stop = min(start + BLOCK, columns.shape[1])
        marks = scratch[: stop - start]
        for feature in range(len(columns)):
            find_bins(columns[feature, start:stop], edges[feature], marks)
            gaps[feature] = _signed_copies(marks, bins[2 * feature], bins[2 * feature + 1])
        for tree in range(len(outputs)):
            _find_leaves(marks, splits[starts[tree] : starts[tree + 1]], bins, gaps)
            for k in range(len(values)):
                leaves, totals = values[k, starts[tree] + tree :], sums[outputs[tree] + k, start:stop]
                for i in range(len(marks)):
                    total = totals[i] + leaves[marks[i]]
                    totals[i] = np.float32(total) if single else total
