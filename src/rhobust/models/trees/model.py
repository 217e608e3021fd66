"""A tree ensemble as flat arrays of nodes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array, Matrix, is_sparse
from rhobust._utils.errors import InputError
from rhobust.models.base import Case, Effort, Found, MarginBounds, Snapshot, UnreadableError
from rhobust.models.features import FeatureMap
from rhobust.models.trees.arithmetic import Arithmetic, logistic
from rhobust.models.trees.pullback import pulled_back, with_missing_range
from rhobust.models.trees.sources import Sources
from rhobust.models.trees.walk import Walk

#: Far above any real score, and far below where a sum would overflow.
_LARGEST_VALUE = 1e100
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
        cuts: {node: rising numbers}, in place of a threshold, for a split on a set such as some categories.
            A row goes left if an even number of the cuts lie below its feature.
        sources: where the features are in the matrix, if they are not simply its columns.
        absent_is_missing: whether the cells that a sparse matrix leaves out are missing, and not 0.
        link: see ``probability``.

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
    cuts: dict[int, Array] = field(default_factory=dict)
    sources: Sources | None = None
    absent_is_missing: bool = False
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    link: Callable[[Array], Array] = logistic
    categories: dict[int, list[Any]] | None = None
    takes_missing: bool = True
    scores_in_threads = True

    def scores(self, X: Matrix) -> Array:
        return self._given(is_sparse(X)).walk.scores(X)

    def probability(self, scores: Array) -> Array:
        return self.link(scores)

    def rounding(self, X: Matrix) -> float:
        return self.sum_error / self.arithmetic.divisor + self.arithmetic.blur

    def bound(self, case: Case, effort: Effort) -> MarginBounds:
        from rhobust.models.trees.verifier.margins import bound_margins

        return bound_margins(self._facing(case.X), case, effort)

    def breaking(self, case: Case, with_inputs: bool) -> tuple[Array, Found | None]:
        from rhobust.models.trees.verifier.breaking import breaking_sizes

        return breaking_sizes(self._facing(case.X), case, with_inputs)

    def behind(self, features: FeatureMap) -> "TreeEnsemble":
        if features.terms is None or self.sources is not None:
            raise UnreadableError("a step before the trees mixes columns, so a split is not about one column")
        return pulled_back(self._given(features.sparse), features.terms, features.width)

    def shifted(self, offsets: Array) -> "TreeEnsemble":
        intercept = self.intercept + offsets * self.arithmetic.divisor
        return replace(self, intercept=intercept, arithmetic=self.arithmetic.shifted())

    def _given(self, sparse: bool) -> "TreeEnsemble":
        """The ensemble that treats dense rows as this one treats them when they come in that form."""
        return self._zero_as_missing if sparse and self.absent_is_missing else self

    @cached_property
    def _zero_as_missing(self) -> "TreeEnsemble":
        return replace(with_missing_range(self, 0.0, 0.0), absent_is_missing=False)

    def _facing(self, X: Matrix) -> "TreeEnsemble":
        if is_sparse(X) and self.absent_is_missing and not X.data.all():
            raise UnreadableError(
                "the sparse rows store zeros, which XGBoost tells from absent cells; call X.eliminate_zeros()"
            )
        return self._given(is_sparse(X))

    @cached_property
    def walk(self) -> Walk:
        """What takes rows to their scores."""
        return Walk(self)

    @cached_property
    def partial_sums(self) -> Array:
        """(terms, classes): how large each class's sum can be at the start and after each tree; 0 if it skips it."""
        sizes = np.where(self.feature[:, None] < 0, abs(self.values), 0.0)
        trees = np.arange(len(self.roots))[:, None]
        classes = self.outputs[:, None] + np.arange(self.values.shape[1])
        terms = np.zeros((len(trees) + 1, len(self.intercept)))
        terms[0] = abs(self.intercept)
        terms[trees + 1, classes] = np.maximum.reduceat(sizes, self.roots)
        return np.where(terms > 0, terms.cumsum(axis=0), 0.0)

    @cached_property
    def sum_error(self) -> float:
        """How far rounding can take the difference between two classes' sums."""
        return self.arithmetic.error(self.partial_sums)

    @cached_property
    def tree_of(self) -> Array:
        """The tree that each node belongs to."""
        return np.repeat(np.arange(len(self.roots)), np.diff(self.roots, append=len(self.feature)))

    def describe(self) -> str:
        count = len(self.roots)
        leaves = 1 + np.bincount(self.tree_of[self.feature >= 0], minlength=1).max()
        return f"1 tree of {leaves:,} leaves" if count == 1 else f"{count:,} trees of up to {leaves:,} leaves"

    def to_data(self) -> dict[str, Any]:
        if self.cuts or self.sources is not None or self.arithmetic != Arithmetic():
            raise NotImplementedError("Only the trees of rhobust's own booster go in a model file.")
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
        if max(abs(self.values).max(initial=0), abs(self.intercept).max()) > _LARGEST_VALUE:
            raise ValueError("their values are too large to add up")

    def _check_links(self) -> None:
        """A walk from a root ends if no node has two parents and no root has any."""
        edges = np.append(self.roots, len(self.feature))
        if edges[0] != 0 or np.any(edges[1:] <= edges[:-1]):
            raise ValueError("the roots do not divide the nodes into trees")
        inner = np.flatnonzero(self.feature >= 0)
        children = np.concatenate([self.left[inner], self.right[inner]])
        tree = np.tile(self.tree_of[inner], 2)
        inside = (children > edges[tree]) & (children < edges[tree + 1])
        if not inside.all() or np.bincount(children, minlength=1).max() > 1:
            raise ValueError("the nodes do not form trees")


def _typed(items: Any, kind: type) -> Array:
    """Lists from a file as an array of finite numbers of one kind, with nothing rounded or parsed."""
    array = np.array(items)
    allowed = {int: "i", float: "if", bool: "b"}[kind]
    if array.size and (array.dtype.kind not in allowed or not np.isfinite(array).all()):
        raise ValueError(f"a value is not a finite {kind.__name__}")
    return array.astype(kind)
