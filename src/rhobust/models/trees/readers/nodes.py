"""What the readers share: trees laid end to end, and comparisons in float32 restated for float64."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.pullback import before


class Tree(NamedTuple):
    """The arrays of a ``TreeEnsemble`` for one tree, numbered from its root at 0. A leaf's ``left`` is below 0."""

    feature: Array
    threshold: Array
    left: Array
    right: Array
    missing_left: Array
    values: Array
    cuts: Mapping[int, Sequence[float]] = {}


def end_to_end(trees: Sequence[Tree]) -> dict[str, Any]:
    """The arguments of ``TreeEnsemble`` that describe the nodes."""

    def joined(name: str, dtype: type) -> Array:
        return np.concatenate([getattr(tree, name) for tree in trees]).astype(dtype)

    sizes = np.array([len(tree.left) for tree in trees])
    roots = sizes.cumsum() - sizes
    left, shift = joined("left", int), np.repeat(roots, sizes)
    return {
        "roots": roots,
        "feature": np.where(left < 0, -1, joined("feature", int)),
        "threshold": joined("threshold", float),
        "left": left + shift,
        "right": joined("right", int) + shift,
        "missing_left": joined("missing_left", bool),
        "values": joined("values", float).reshape(len(left), -1),
        "cuts": {
            root + node: np.array(cuts)
            for root, tree in zip(roots.tolist(), trees, strict=True)
            for node, cuts in tree.cuts.items()
        },
    }


def booster_outputs(trees: int, per_round: int) -> Array:
    """The class of each tree, where a round has one tree for each class or a single one for the second class."""
    return np.arange(trees) % per_round + (per_round == 1)


def set_bits(words: Array) -> Array:
    """The positions of the ones in a bitset of 32-bit words.

    >>> set_bits(np.array([5, 1])).tolist()
    [0, 2, 32]
    """
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


def float32_at_most(limits: Array) -> Array:
    """The greatest float64 x for which float32(x) ≤ limit."""
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = limits.astype(np.float32)
        last = np.where(nearest > limits, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        halfway = (last.astype(float) + np.nextafter(last, np.float32(np.inf))) / 2
        return np.where(halfway.astype(np.float32) == last, halfway, before(halfway))


def float32_below(limits: Array) -> Array:
    """The greatest float64 x for which float32(x) < float32(limit)."""
    with np.errstate(over="ignore"):
        return float32_at_most(np.nextafter(limits.astype(np.float32), np.float32(-np.inf)))
