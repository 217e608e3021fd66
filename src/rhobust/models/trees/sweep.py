"""An ensemble's splits in bytes, for ``compiled_sweep``."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rhobust._utils.arrays import Array

if TYPE_CHECKING:
    from rhobust.models.trees.model import TreeEnsemble

#: Bins and a tree's nodes are numbered in bytes, and bin 0 is for missing cells.
MAX_BINS, _MAX_NODES = 255, 256

#: The rows at the node ``place`` of a tree go left if their bin is from ``first`` to ``first + span``.
_SPLIT = np.dtype(
    [("feature", "u4"), *((name, "u1") for name in ("place", "first", "span", "left", "right"))], align=True
)


class Sweep(NamedTuple):
    """The splits of all trees, end to end.

    Attributes:
        edges: (features, ``MAX_BINS``) each feature's thresholds, padded with infinity.
        ends: where each tree's splits end.
    """

    edges: Array
    splits: Array
    ends: Array

    @classmethod
    def of(cls, ensemble: "TreeEnsemble", used: Array) -> "Sweep | None":
        """On the ``used`` features. None for large trees, many thresholds, or splits on sets."""
        inner = np.flatnonzero(ensemble.feature >= 0)
        trees = ensemble.tree_of[inner]
        place, left, right = (
            np.array([inner, ensemble.left[inner], ensemble.right[inner]]) - ensemble.roots[trees]
        )
        parents_first = np.all(place < np.minimum(left, right))
        if ensemble.cuts or not parents_first or np.maximum(left, right).max(initial=0) >= _MAX_NODES:
            return None

        features = np.searchsorted(used, ensemble.feature[inner])
        numbers, ranks = np.unique(ensemble.threshold[inner], return_inverse=True)
        pairs, pair_of = np.unique(features * len(numbers) + ranks, return_inverse=True)
        owners, ranks = np.divmod(pairs, len(numbers) or 1)
        positions = np.arange(len(pairs)) - np.searchsorted(owners, owners)
        if positions.max(initial=0) + 1 >= MAX_BINS:
            return None
        edges = np.full((len(used), MAX_BINS), np.inf)
        edges[owners, positions] = numbers[ranks]

        splits = np.zeros(len(inner), _SPLIT)
        splits["feature"], splits["place"], splits["left"], splits["right"] = features, place, left, right
        splits["first"] = ~ensemble.missing_left[inner]
        splits["span"] = positions[pair_of] + 1 - splits["first"]
        return cls(edges, splits, np.searchsorted(trees, np.arange(len(ensemble.roots)), "right"))
