"""Small trees on binned features: each node in turn moves all the rows that stand on it.

That looks at every node for every row, where a walk looks at a few. But a look is one byte of a vector
instruction, so it is several times as fast.
"""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.compiling import inlined, kernel
from rhobust.models.trees.sweep import MAX_BINS, SIGNED

#: Rows that go through the trees together. Their bins and sums stay in the processor's cache.
_BLOCK = 2048


@kernel
def find_bins(values: Array, edges: Array, bins: Array) -> None:
    """Write each value's bin: 0 for NaN, and otherwise 1 more than the number of edges below it.

    ``edges`` is padded with infinity to 255 entries, so that the binary search needs no branch.
    """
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
def _move_on(marks: Array, bins: Array, split: np.void) -> None:
    place, cut, step = split["place"], split["cut"], np.uint8(split["right"] - split["place"])
    for i in range(len(marks)):
        goes_right = (marks[i] == place) & (bins[i] > cut)
        marks[i] += np.uint8(step * goes_right)  # a sum, since masked stores are slow


@kernel
def sweep_trees(
    columns: Array,
    sums: Array,
    edges: Array,
    splits: Array,
    starts: Array,
    values: Array,
    outputs: Array,
    single: bool,
) -> None:
    """Add each row's leaves to ``sums`` (classes, rows), and round to float32 at each step if ``single``.

    ``columns`` is (features, rows). The other arguments are those of ``Sweep`` and ``Walk``.
    """
    bins, gaps = np.empty((2, len(columns), _BLOCK), np.int8), np.empty(len(columns), np.bool_)
    scratch = np.empty(_BLOCK, np.uint8)
    for start in range(0, columns.shape[1], _BLOCK):
        stop = min(start + _BLOCK, columns.shape[1])
        marks = scratch[: stop - start]
        for feature in range(len(columns)):
            find_bins(columns[feature, start:stop], edges[feature], marks)
            gaps[feature] = _signed_copies(marks, bins[0, feature], bins[1, feature])
        for tree in range(len(outputs)):
            for i in range(len(marks)):
                marks[i] = 0
            for at in range(starts[tree], starts[tree + 1]):
                split = splits[at]
                _move_on(marks, bins[int(split.missing_right & gaps[split.feature]), split.feature], split)
            leaves = values[starts[tree] + tree :]
            for k in range(values.shape[1]):
                totals = sums[outputs[tree] + k, start:stop]
                for i in range(len(marks)):
                    total = totals[i] + leaves[marks[i], k]
                    totals[i] = np.float32(total) if single else total
