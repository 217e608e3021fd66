"""Small trees on binned features: each node in turn moves all the rows that stand on it.

That looks at every node for every row, where a walk looks at a few. But a look is one byte of a vector
instruction, so it is several times as fast.
"""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.compiling import inlined, kernel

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
def _move_on(places: Array, bins: Array, split: np.void) -> None:
    """Bytes wrap around, so a bin below ``first`` comes out large."""
    place, first, span = split["place"], split["first"], split["span"]
    to_left, to_right = np.uint8(split["left"] - place), np.uint8(split["right"] - place)
    for i in range(len(places)):
        step = to_left if np.uint8(bins[i] - first) <= span else to_right
        places[i] += np.uint8(step * (places[i] == place))  # a sum, since masked stores are slow


@kernel
def sweep_trees(
    columns: Array,
    sums: Array,
    edges: Array,
    splits: Array,
    ends: Array,
    roots: Array,
    outputs: Array,
    values: Array,
    single: bool,
) -> None:
    """Add each row's leaves to ``sums`` (classes, rows), and round to float32 at each step if ``single``.

    ``columns`` is (features, rows). The other arguments are those of ``Sweep`` and ``Walk``.
    """
    bins, all_places = np.empty((len(columns), _BLOCK), np.uint8), np.empty(_BLOCK, np.uint8)
    for start in range(0, columns.shape[1], _BLOCK):
        stop = min(start + _BLOCK, columns.shape[1])
        places = all_places[: stop - start]
        for feature in range(len(columns)):
            find_bins(columns[feature, start:stop], edges[feature], bins[feature])
        for tree in range(len(roots)):
            for i in range(len(places)):
                places[i] = 0
            for at in range(ends[tree - 1] if tree else 0, ends[tree]):
                _move_on(places, bins[splits[at].feature], splits[at])
            leaves = values[roots[tree] :]
            for k in range(values.shape[1]):
                totals = sums[outputs[tree] + k, start:stop]
                for i in range(len(places)):
                    total = totals[i] + leaves[places[i], k]
                    totals[i] = np.float32(total) if single else total
