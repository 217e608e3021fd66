"""The walk down the trees for many rows."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.compiling import kernel, subroutine

#: Rows that go down a tree together. Their steps do not wait for each other, so the processor overlaps them.
_ABREAST = 16


@subroutine
def _child(nodes: Array, cuts: Array, at: int, x: float) -> int:
    node = nodes[at]
    left = x <= node.threshold
    if node.end_cut > node.first_cut:
        left = True
        for cut in range(node.first_cut, node.end_cut):
            left ^= cuts[cut] < x
    if np.isnan(x):
        return node.if_missing
    return node.left * left + node.right * (not left)  # no branch: its outcome could not be foreseen


@kernel
def add_leaves(
    features: Array,
    sums: Array,
    nodes: Array,
    cuts: Array,
    roots: Array,
    outputs: Array,
    values: Array,
    single: bool,
) -> None:
    """Add each row's leaves to its ``sums``, tree by tree, and round to float32 at each step if ``single``."""
    reached = np.empty(_ABREAST, np.uint32)
    for start in range(0, len(features), _ABREAST):
        count = min(_ABREAST, len(features) - start)
        for tree in range(len(roots)):
            for i in range(count):
                reached[i] = roots[tree]
            moving = True
            while moving:
                moving = False
                for i in range(count):
                    at = reached[i]
                    reached[i] = _child(nodes, cuts, at, features[start + i, nodes[at].feature])
                    moving |= nodes[reached[i]].left != reached[i]
            for k in range(values.shape[1]):
                for i in range(count):
                    total = sums[start + i, outputs[tree] + k] + values[reached[i], k]
                    sums[start + i, outputs[tree] + k] = np.float32(total) if single else total
