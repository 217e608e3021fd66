"""Rows taken down the trees to their scores, in the library's own arithmetic."""

import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from rhobust._utils.arrays import CHUNK_CELLS, Array, Matrix, chunks
from rhobust.models.trees.sources import Sources
from rhobust.models.trees.sweep import Sweep

if TYPE_CHECKING:
    from rhobust.models.trees.model import TreeEnsemble

#: Up to this many rows × trees, NumPy has the scores before Numba would have loaded.
NUMPY_WALKS = 2_000_000
#: So many cells stay in the processor's cache beside a tree while each tree in turn takes them.
_CACHED_CELLS = 1 << 15
_NUMBA_LOADED = "rhobust.models.trees.compiling"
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

    def is_worth_compiling(self, rows: int) -> bool:
        """Whether NumPy would take longer over so many rows than Numba takes to load."""
        return rows * len(self.roots) > NUMPY_WALKS

    def load_kernel(self, width: int) -> None:
        """Import Numba, and load or compile the kernel, by scoring one row of this width."""
        import_module(_NUMBA_LOADED)
        self.scores(np.zeros((1, width)))

    def scores(self, X: Matrix) -> Array:
        """One score for each row and class."""
        sums = np.tile(self.intercept, (X.shape[0], 1))
        if _NUMBA_LOADED in sys.modules or self.is_worth_compiling(X.shape[0]):
            from rhobust.models.trees.compiling import compiling

            with compiling("prediction by trees"):
                self.add_leaves_compiled(X, sums)
        else:
            self.add_leaves(X, sums)
        sums /= self.arithmetic.divisor
        return self.arithmetic.untied(sums)

    def add_leaves_compiled(self, X: Matrix, sums: Array) -> None:
        """Add each row's leaves to its sums, with Numba."""
        import numba

        from rhobust.models.trees.compiled_sweep import sweep_trees
        from rhobust.models.trees.compiled_walk import walk_trees

        single = self.arithmetic.replays_single

        def walk(rows: slice) -> None:
            features = np.ascontiguousarray(self.sources.gather(X[rows]))
            plain = not (len(self.cuts) or np.isnan(features).any())
            trees = (self.nodes, self.cuts, self.roots, self.outputs, self.values)
            walk_trees(features, sums[rows], *trees, single, plain)

        def sweep(rows: slice) -> None:
            columns, totals = np.ascontiguousarray(self.sources.gather(X[rows]).T), sums[rows].T.copy()
            sweep_trees(columns, totals, *self.sweep or (), self.outputs, single)
            sums[rows] = totals.T

        add, cells = (sweep, CHUNK_CELLS) if self.sweep else (walk, _CACHED_CELLS)
        parts = chunks(X.shape[0], len(self.sources.column), cells)
        threads = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        with ThreadPoolExecutor(threads) as pool:
            shared = self.is_worth_compiling(X.shape[0])
            list(pool.map(add, parts) if shared else map(add, parts))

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
