"""A tree ensemble as flat arrays of nodes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array, Matrix, chunks
from rhobust._utils.errors import InputError
from rhobust.models.base import Case, Effort, MarginBounds, Snapshot
from rhobust.models.features import FeatureMap
from rhobust.models.trees.arithmetic import Arithmetic
from rhobust.models.trees.sources import Sources

#: Up to this many rows × trees, NumPy has the scores before Numba would have loaded.
NUMPY_WALKS = 2_000_000
_STORED = {
    "roots": int,
    "feature": int,
    "threshold": float,
    "left": int,
    "right": int,
    "values": float,
    "outputs": int,
    "intercept": float,
    "missing_left": bool,
}


@dataclass(frozen=True, eq=False)
class TreeEnsemble(Snapshot):
    """Class scores that are ``intercept`` plus the value of one leaf from each tree.

    The nodes of all the trees lie end to end, and children are positions in the whole array.

    Attributes:
        roots: (trees,) each tree's first node, rising from 0.
        feature: (nodes,) what the node splits on, or -1 for a leaf.
        threshold: (nodes,) a row goes left if its feature, as a float64, is at most this.
        left, right: (nodes,) the children. Ignored at a leaf.
        values: (nodes, k) what a leaf adds to the scores of k classes in a row. Ignored at other nodes.
        outputs: (trees,) the first of these classes. For two classes and one score, k is 1 and this is 1.
        intercept: (classes,)
        missing_left: (nodes,) whether NaN goes left.

    >>> stump = TreeEnsemble.from_data({
    ...     "n_features": 1, "roots": [0], "feature": [0, -1, -1], "threshold": [0.5, 0, 0],
    ...     "left": [1, 0, 0], "right": [2, 0, 0], "values": [[0], [-1], [2]], "outputs": [1],
    ...     "intercept": [0, 0], "missing_left": [False, False, False],
    ... })
    >>> stump.scores(np.array([[0.5], [0.6]])).tolist()
    [[0.0, -1.0], [0.0, 2.0]]
    """

    n_features: int
    roots: Array
    feature: Array
    threshold: Array
    left: Array
    right: Array
    values: Array
    outputs: Array
    intercept: Array
    missing_left: Array
    arithmetic: Arithmetic = field(default_factory=Arithmetic)

    def scores(self, X: Matrix) -> Array:
        used = np.unique(self.feature[self.feature >= 0])
        sources = Sources.plain(used)
        feature = np.where(self.feature >= 0, np.searchsorted(used, self.feature), -1)
        scores = np.tile(self.intercept.astype(float), (X.shape[0], 1))
        for rows in chunks(X.shape[0], max(len(self.roots), len(used))):
            features = sources.gather(X[rows])
            nodes = np.tile(self.roots, (len(features), 1))
            row, tree = np.nonzero(feature[nodes] >= 0)
            while len(row):
                at = nodes[row, tree]
                x = features[row, feature[at]]
                goes_left = np.where(np.isnan(x), self.missing_left[at], x <= self.threshold[at])
                nodes[row, tree] = at = np.where(goes_left, self.left[at], self.right[at])
                row, tree = row[feature[at] >= 0], tree[feature[at] >= 0]
            for leaves, first in zip(nodes.T, self.outputs, strict=True):
                scores[rows, first : first + self.values.shape[1]] += self.values[leaves]
        return scores

    def bound(self, case: Case, effort: Effort) -> MarginBounds:
        raise NotImplementedError

    def behind(self, features: FeatureMap) -> "TreeEnsemble":
        raise NotImplementedError

    def shifted(self, offsets: Array) -> "TreeEnsemble":
        return replace(self, intercept=self.intercept + offsets)

    @cached_property
    def tree_of(self) -> Array:
        """The tree that each node belongs to."""
        return np.repeat(np.arange(len(self.roots)), np.diff(self.roots, append=len(self.feature)))

    def describe(self) -> str:
        count = len(self.roots)
        leaves = 1 + np.bincount(self.tree_of[self.feature >= 0], minlength=1).max()
        return f"1 tree of {leaves:,} leaves" if count == 1 else f"{count:,} trees of up to {leaves:,} leaves"

    def to_data(self) -> dict[str, Any]:
        return {"n_features": int(self.n_features)} | {name: getattr(self, name).tolist() for name in _STORED}

    @classmethod
    def from_data(cls, data: Any) -> "TreeEnsemble":
        """The ensemble that ``to_data`` gave. ``InputError`` if the data is anything else."""
        try:
            arrays = {name: _typed(data[name], kind) for name, kind in _STORED.items()}
            if arrays["values"].shape == (0,):
                arrays["values"] = np.empty((0, 1))
            ensemble = cls(int(_typed(data["n_features"], int)), **arrays)
            ensemble._check_shapes()
            ensemble._check_links()
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"The trees are damaged: {reason}.") from None
        return ensemble

    def _check_shapes(self) -> None:
        nodes, trees = (self.feature.size,), (self.roots.size,)
        per_node = (self.feature, self.threshold, self.left, self.right, self.missing_left)
        if any(array.shape != nodes for array in per_node) or self.values.shape[:-1] != nodes:
            raise ValueError("the lists of nodes differ in length")
        if self.roots.shape != trees or self.outputs.shape != trees:
            raise ValueError("the lists of trees differ in length")
        if self.intercept.ndim != 1 or len(self.intercept) < 2 or self.values.shape[1] < 1:
            raise ValueError("they need a score for each of two or more classes")
        if np.any((self.outputs < 0) | (self.outputs > len(self.intercept) - self.values.shape[1])):
            raise ValueError("a tree adds to a class that does not exist")
        if self.n_features < 1 or np.any((self.feature < -1) | (self.feature >= self.n_features)):
            raise ValueError("a node splits on a feature that does not exist")

    def _check_links(self) -> None:
        """A walk from a root ends if no node has two parents and no root has any."""
        edges = np.append(self.roots, len(self.feature))
        if edges[0] != 0 or np.any(edges[1:] <= edges[:-1]):
            raise ValueError("the roots do not divide the nodes into trees")
        inner = np.flatnonzero(self.feature >= 0)
        children = np.concatenate([self.left[inner], self.right[inner]])
        tree = np.tile(self.tree_of[inner], 2)
        inside = (children > edges[tree]) & (children < edges[tree + 1])
        if not inside.all() or len(np.unique(children)) < len(children):
            raise ValueError("the nodes do not form trees")


def _typed(items: Any, kind: type) -> Array:
    """Lists from a file as an array of finite numbers of one kind, with nothing rounded or parsed."""
    array = np.array(items)
    allowed = {int: "i", float: "if", bool: "b"}[kind]
    if array.size and (array.dtype.kind not in allowed or not np.isfinite(array).all()):
        raise ValueError(f"a value is not a finite {kind.__name__}")
    return array.astype(kind)
