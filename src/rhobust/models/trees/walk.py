"""Rows taken down the trees to their scores, in the library's own arithmetic."""

import sys
from typing import TYPE_CHECKING

import numpy as np

from rhobust._utils.arrays import CHUNK_CELLS, Array, Matrix, chunks
from rhobust._utils.threads import in_threads
from rhobust.models.trees.machine_code import StoredKernel
from rhobust.models.trees.sources import Sources
from rhobust.models.trees.sweep import BLOCK, Sweep

if TYPE_CHECKING:
    from rhobust.models.trees.model import TreeEnsemble

#: Up to so many rows × trees, NumPy has the scores before a stored kernel is linked, or before Numba has loaded.
WALKS_WORTH_LINKING, WALKS_WORTH_COMPILING = 100_000, 2_000_000
#: Rows that go down a tree together. Their steps do not wait for each other, so the processor overlaps them.
ABREAST = 32
#: So many cells stay in the processor's cache beside a tree while each tree in turn takes them.
_CACHED_CELLS = 1 << 15
_NUMBA_LOADED = "rhobust.models.trees.compiling"
_SWEEP = StoredKernel("rhobust.models.trees.compiled_sweep", "sweep_trees")
_WALK = StoredKernel("rhobust.models.trees.compiled_walk", "walk_trees")
#: A leaf is its own child. ``first_cut`` and ``end_cut`` are equal for a split on a threshold.
#: ``goes_on`` says whether either child is not a leaf.
_NODE = np.dtype(
    [
        ("threshold", "f8"),
        *(
            (name, "u4")
            for name in ("feature", "left", "right", "if_missing", "first_cut", "end_cut", "goes_on")
        ),
    ],
    align=True,
)


class Walk:
    """An ensemble laid out for prediction, on the features that it uses."""

    def __init__(self, ensemble: "TreeEnsemble") -> None:
        leaf, own = ensemble.feature < 0, np.arange(len(ensemble.feature))
        used = np.flatnonzero(np.bincount(ensemble.feature[~leaf], minlength=1))
        used = used if len(used) else np.zeros(1, dtype=int)  # a leaf reads the first feature, to no effect
        self.sources = ensemble.sources.take(used) if ensemble.sources else Sources.plain(used)
        self.nodes = np.zeros(len(leaf), _NODE)
        self.nodes["threshold"] = ensemble.threshold
        self.nodes["feature"] = np.searchsorted(used, ensemble.feature)
        self.nodes["left"] = np.where(leaf, own, ensemble.left)
        self.nodes["right"] = np.where(leaf, own, ensemble.right)
        self.nodes["if_missing"] = np.where(ensemble.missing_left, self.nodes["left"], self.nodes["right"])
        self.nodes["goes_on"] = ~(leaf[self.nodes["left"]] & leaf[self.nodes["right"]])
        counts = np.array([len(cuts) for cuts in ensemble.cuts.values()], dtype=int)
        self.nodes["end_cut"][list(ensemble.cuts)] = counts.cumsum()
        self.nodes["first_cut"][list(ensemble.cuts)] = counts.cumsum() - counts
        self.cuts = np.concatenate([np.empty(0), *ensemble.cuts.values()])
        self.roots = ensemble.roots.astype(np.int64)
        self.outputs = ensemble.outputs.astype(np.int64)
        self.values = np.array(ensemble.values, dtype=float, order="C")
        self.intercept = ensemble.intercept.astype(float)
        self.arithmetic = ensemble.arithmetic
        self.sweep = Sweep.of(ensemble, used)
        self._walks = 0

    def scores(self, X: Matrix) -> Array:
        """One score for each row and class."""
        sums = np.tile(self.intercept, (X.shape[0], 1))
        if self._kernel_is_sooner(X.shape[0]):
            self.add_leaves_compiled(X, sums)
        else:
            self.add_leaves(X, sums)
        sums /= self.arithmetic.divisor
        return self.arithmetic.untied(sums)

    def _kernel_is_sooner(self, rows: int) -> bool:
        """Earlier calls count too, since a large table may come in parts.

        A process that has loaded Numba is fitting or verifying trees, and will ask for scores many times.
        """
        self._walks += rows * len(self.roots)
        kernel = _SWEEP if self.sweep else _WALK
        if kernel.is_loaded or _NUMBA_LOADED in sys.modules or self._walks > WALKS_WORTH_COMPILING:
            return True
        return self._walks > WALKS_WORTH_LINKING and kernel.is_stored

    def add_leaves_compiled(self, X: Matrix, sums: Array) -> None:
        """Add each row's leaves to its sums, with a kernel."""
        single = self.arithmetic.replays_single

        def walk(rows: slice) -> None:
            features = np.ascontiguousarray(self.sources.gather(X[rows]))
            plain = not (len(self.cuts) or np.isnan(features).any())
            trees = (self.nodes, self.cuts, self.roots, self.outputs, self.values)
            _WALK(features, sums[rows], np.empty(ABREAST, np.uint32), *trees, single, plain)

        def sweep(rows: slice) -> None:
            columns, totals = np.ascontiguousarray(self.sources.gather(X[rows]).T), sums[rows].T.copy()
            room = (
                np.empty((2 * len(columns), BLOCK), np.int8),
                np.empty(len(columns), bool),
                np.empty(BLOCK, np.uint8),
            )
            _SWEEP(columns, totals, *room, *self.sweep or (), self.outputs, single)
            sums[rows] = totals.T

        add, cells = (sweep, CHUNK_CELLS) if self.sweep else (walk, _CACHED_CELLS)
        in_threads(add, chunks(X.shape[0], len(self.sources.column), cells))

    def add_leaves(self, X: Matrix, sums: Array) -> None:
        """Add each row's leaves to its sums, with NumPy."""
        dtype = np.float32 if self.arithmetic.replays_single else float
        for rows in chunks(X.shape[0], max(len(self.roots), len(self.sources.column))):
            for leaves, first in zip(self._leaves(self.sources.gather(X[rows])), self.outputs, strict=True):
                part = sums[rows, first : first + self.values.shape[1]]
                part[:] = np.add(part, self.values[leaves], dtype=dtype)

    def _leaves(self, features: Array) -> Array:
        """(trees, rows): the leaf that each row reaches in each tree."""
        reached = np.repeat(self.roots, len(features))
        moving = np.arange(len(reached))
        while len(moving):
            here = reached[moving]
            nodes = self.nodes.take(here)
            x = features[moving % len(features), nodes["feature"]]
            child = np.where(self._goes_left(nodes, x), nodes["left"], nodes["right"])
            reached[moving] = child = np.where(np.isnan(x), nodes["if_missing"], child)
            moving = moving[child != here]
        return reached.reshape(len(self.roots), len(features))

    def _goes_left(self, nodes: Array, x: Array) -> Array:
        left = x <= nodes["threshold"]
        sets = np.flatnonzero(nodes["end_cut"] > nodes["first_cut"])
        left[sets] = True
        cut = nodes["first_cut"][sets]
        while len(sets):
            passed = self.cuts[cut] < x[sets]
            left[sets] ^= passed
            more = passed & (cut + 1 < nodes["end_cut"][sets])
            sets, cut = sets[more], cut[more] + 1
        return left
