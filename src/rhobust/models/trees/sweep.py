"""An ensemble's splits in bytes, for ``compiled_sweep``."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rhobust._utils.arrays import Array

if TYPE_CHECKING:
    from rhobust.models.trees.model import TreeEnsemble

#: Bins and a tree's leaves are numbered in bytes, and bin 0 is for missing cells.
MAX_BINS, _MAX_LEAVES = 255, 256
#: Added to a bin, which makes it a signed byte. Vector instructions compare only those.
SIGNED = -128
#: Rows that go through the trees together. Their bins and sums stay in the processor's cache.
BLOCK = 2048

#: The rows that hold the mark ``place`` take the mark ``right`` if their signed bin is above ``cut``.
_SPLIT = np.dtype(
    [("feature", "u4"), ("cut", "i1"), ("missing_right", "?"), ("place", "u1"), ("right", "u1")], align=True
)


class Sweep(NamedTuple):
    """The splits of all trees, end to end.

    A row starts each tree with the mark 0. It keeps its mark when it goes left, and takes the mark k when it
    goes right at the tree's k-th split. So each leaf has a mark of its own.

    Attributes:
        edges: (features, ``MAX_BINS``) each feature's thresholds, padded with infinity.
        starts: where each tree's splits start, and last where they all end.
        values: (k, leaves) the leaves' values, by tree and mark.
    """

    edges: Array
    splits: Array
    starts: Array
    values: Array

    @classmethod
    def of(cls, ensemble: "TreeEnsemble", used: Array) -> "Sweep | None":
        """On the ``used`` features. None for large trees, many thresholds, splits on sets, or stray splits."""
        inner = np.flatnonzero(ensemble.feature >= 0)
        trees = ensemble.tree_of[inner]
        starts = np.searchsorted(trees, np.arange(len(ensemble.roots) + 1))
        parents_first = np.all(inner < np.minimum(ensemble.left[inner], ensemble.right[inner]))
        if ensemble.cuts or not parents_first or np.diff(starts).max(initial=0) >= _MAX_LEAVES:
            return None
        linked = np.concatenate([ensemble.roots, ensemble.left[inner], ensemble.right[inner]])
        if not np.isin(inner, linked).all():  # a split without a parent would share its root's mark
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

        marks = np.zeros(len(ensemble.feature), dtype=int)
        marks[ensemble.right[inner]] = np.arange(len(inner)) - starts[trees] + 1
        while np.any(marks[ensemble.left[inner]] != marks[inner]):
            marks[ensemble.left[inner]] = marks[inner]
        splits = np.zeros(len(inner), _SPLIT)
        splits["feature"], splits["cut"] = features, positions[pair_of] + 1 + SIGNED
        splits["missing_right"] = ~ensemble.missing_left[inner]
        splits["place"], splits["right"] = marks[inner], marks[ensemble.right[inner]]

        leaves = linked[ensemble.feature[linked] < 0]
        owners = ensemble.tree_of[leaves]
        values = np.zeros((ensemble.values.shape[1], len(inner) + len(ensemble.roots)))
        values[:, starts[owners] + owners + marks[leaves]] = ensemble.values[leaves].T
        return cls(edges, splits, starts, values)
