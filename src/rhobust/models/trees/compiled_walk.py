"""The walk down the trees for many rows."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.compiling import as_bool, inlined
from rhobust.models.trees.walk import ABREAST


@inlined
def _step(block: Array, reached: Array, nodes: Array, cuts: Array, plain: bool) -> bool:
    """Take each row of the block one level down, and say whether any is not yet at a leaf.

    ``plain`` says that there is no missing value and no split on a set. The compiler then drops those tests, and
    no branch is left whose outcome could not be foreseen.
    """
    inner = 0
    for i in range(len(block)):
        node = nodes[reached[i]]
        x = block[i, node.feature]
        left = x <= node.threshold
        if not plain and node.end_cut > node.first_cut:
            left = True
            for cut in range(node.first_cut, node.end_cut):
                left ^= cuts[cut] < x
        child = node.left * left + node.right * (not left)
        reached[i] = child if plain or not np.isnan(x) else node.if_missing
        inner |= node.goes_on
    return inner != 0


@inlined
def walk_trees(
    features: Array,
    sums: Array,
    reached: Array,
    nodes: Array,
    cuts: Array,
    roots: Array,
    outputs: Array,
    values: Array,
    single: bool,
    plain: bool,
) -> None:
    """Add each row's leaves to its ``sums``, tree by tree, and round to float32 at each step if ``single``.

    ``reached`` is room for the nodes of the rows that go down a tree together.
    """
    for tree in range(len(roots)):
        for start in range(0, len(features), ABREAST):
            block, totals = features[start : start + ABREAST], sums[start : start + ABREAST]
            for i in range(len(block)):
                reached[i] = roots[tree]
            if plain:
                while _step(block, reached, nodes, cuts, as_bool(True)):
                    pass
            else:
                while _step(block, reached, nodes, cuts, as_bool(False)):
                    pass
            for k in range(values.shape[1]):
                column = np.uint64(outputs[tree] + k)
                for i in range(len(block)):
                    total = totals[i, column] + values[reached[i], k]
                    totals[i, column] = np.float32(total) if single else total
