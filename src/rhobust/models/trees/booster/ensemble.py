"""From trees on bins to an ensemble on the matrix's own columns."""

import numpy as np

from rhobust.models.trees.booster.bins import Category, Number
from rhobust.models.trees.booster.growth import Tree
from rhobust.models.trees.model import TreeEnsemble


def as_ensemble(
    trees: list[Tree], features: list[Number | Category], width: int, unit: float
) -> TreeEnsemble:
    """The sum of ``trees``, times ``unit``, for rows of ``width`` columns. The first tree must be a lone leaf."""
    constant, *grown = _merged(trees)
    intercept = unit * constant.values[0]
    sizes = np.array([len(tree.child) for tree in grown], int)
    roots, nodes = np.cumsum(sizes) - sizes, sizes.sum()
    column, threshold, missing_left = np.full(nodes, -1), np.zeros(nodes), np.zeros(nodes, bool)
    left, right, values = np.zeros(nodes, int), np.zeros(nodes, int), np.zeros((nodes, len(intercept)))
    for root, tree in zip(roots.tolist(), grown, strict=True):
        values[root : root + len(tree.child)] = unit * tree.values
        for node in np.flatnonzero(tree.child >= 0).tolist():
            feature, at, child = features[tree.feature[node]], root + node, root + tree.child[node]
            column[at], threshold[at] = feature.test(tree.first[node] + tree.span[node])
            is_category = isinstance(feature, Category)
            left[at], right[at] = (child + 1, child) if is_category else (child, child + 1)
            missing_left[at] = is_category or tree.first[node] == 0
    first = int(len(intercept) == 2)  # of two classes, only the second has a score
    outputs = np.full(len(grown), first)
    values = np.ascontiguousarray(values[:, first:])
    return TreeEnsemble(
        width, roots, column, threshold, left, right, values, outputs, intercept, missing_left
    )


def _merged(trees: list[Tree]) -> list[Tree]:
    """The trees, with those that have the same splits added up."""
    merged: dict[bytes, Tree] = {}
    for tree in trees:
        splits = np.array([tree.feature, tree.first, tree.span, tree.child]) * (tree.child >= 0)
        earlier = merged.get(splits.tobytes())
        merged[splits.tobytes()] = tree._replace(values=tree.values + earlier.values) if earlier else tree
    return list(merged.values())
