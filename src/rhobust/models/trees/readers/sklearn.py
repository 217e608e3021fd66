"""scikit-learn's trees, forests and boosters."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from sklearn.utils import get_tags

from rhobust._utils.arrays import Array
from rhobust.models.base import UnreadableError, class_scores
from rhobust.models.trees.arithmetic import Arithmetic, Ties, logistic, share_of_votes
from rhobust.models.trees.model import TreeEnsemble
from rhobust.models.trees.pullback import before, toggled
from rhobust.models.trees.readers.nodes import Tree, booster_outputs, end_to_end, float32_at_most, set_bits


def read_tree(model: Any) -> TreeEnsemble:
    """One tree, whose scores are its leaves' probabilities."""
    return _average(model, [_tree(model, _probabilities(model))])


def read_forest(model: Any) -> TreeEnsemble:
    """A random forest or extra trees, whose scores are the mean of their leaves' probabilities."""
    return _average(model, [_tree(member, _probabilities(member)) for member in model.estimators_])


def read_bagging(model: Any) -> TreeEnsemble | None:
    """Bagged trees, each of which may have seen only some of the features and classes."""
    if not _made_of_trees(model):
        return None
    trees = []
    for member, features in zip(model.estimators_, model.estimators_features_, strict=True):
        values = np.zeros((member.tree_.node_count, len(model.classes_)))
        values[:, member.classes_.astype(int)] = _probabilities(member)
        tree = _tree(member, values)
        trees.append(tree._replace(feature=features[tree.feature.clip(min=0)]))
    return _average(model, trees)


def read_adaboost(model: Any) -> TreeEnsemble | None:
    """AdaBoost: a tree gives its weight to the class that it predicts, and takes as much from the others."""
    if not _made_of_trees(model):
        return None
    trees = []
    for member, weight in zip(model.estimators_, model.estimator_weights_, strict=False):
        votes = member.classes_[_probabilities(member).argmax(axis=1), None] == model.classes_
        trees.append(_tree(member, np.where(votes, weight, -1 / (len(model.classes_) - 1) * weight)))
    arithmetic = Arithmetic(divisor=float(model.estimator_weights_.sum()), ties=Ties.FIRST)
    return _ensemble(model, trees, np.zeros(len(trees), int), np.zeros(len(model.classes_)), arithmetic)


def read_gradient_boosting(model: Any) -> TreeEnsemble:
    """``GradientBoostingClassifier``, which alone gives a score of 0 to the second of two classes."""
    constant_start = isinstance(model.init_, str) or (
        type(model.init_) is DummyClassifier and model.init_.strategy != "stratified"
    )
    if not constant_start:
        raise UnreadableError(f"its trees start from a {type(model.init_).__name__}, and not from a constant")
    start = model._raw_predict_init(np.zeros((1, model.n_features_in_), dtype=np.float32))
    members = model.estimators_.ravel()
    trees = [_tree(member, model.learning_rate * member.tree_.value[:, 0]) for member in members]
    outputs = booster_outputs(len(trees), start.shape[1])
    # Not ordered: on some processors the product with the rate and the sum are one instruction.
    arithmetic = Arithmetic(ordered=False, ties=Ties.LAST if start.shape[1] == 1 else Ties.FIRST)
    link = partial(logistic, slope=2.0 if model.loss == "exponential" else 1.0)
    return _ensemble(model, trees, outputs, class_scores(start)[0], arithmetic, link=link)


def read_histogram_boosting(model: Any) -> TreeEnsemble:
    """``HistGradientBoostingClassifier``, which stays in float64 and moves its categorical columns to the front."""
    columns, known = np.arange(model.n_features_in_), []
    if model._preprocessor is not None:
        columns = np.argsort(~model.is_categorical_, kind="stable")
        known = [
            _present(values) for values in model._preprocessor.named_transformers_["encoder"].categories_
        ]
    by_position = [
        isinstance(model.categorical_features, str) or values.dtype.kind not in "iuf" for values in known
    ]
    numbers = [
        np.arange(len(values)) if named else values for values, named in zip(known, by_position, strict=True)
    ]
    trees = [_histogram_tree(tree, columns, numbers) for trees in model._predictors for tree in trees]
    categories = {int(columns[i]): known[i].tolist() for i in np.flatnonzero(by_position)}
    return TreeEnsemble(
        model.n_features_in_,
        **end_to_end(trees),
        outputs=booster_outputs(len(trees), model.n_trees_per_iteration_),
        intercept=class_scores(model._baseline_prediction)[0].copy(),
        arithmetic=Arithmetic(ties=Ties.FIRST),
        categories=categories or None,
    )


def _present(categories: Array) -> Array:
    """An encoder's categories without NaN, which it lists last."""
    return categories[categories == categories]


def _histogram_tree(predictor: Any, columns: Array, numbers: list[Array]) -> Tree:
    """``numbers`` has the value of each category of each categorical column. Any other value is missing."""
    nodes = predictor.nodes
    left, right = nodes["left"].astype(int), nodes["right"].astype(int)
    missing_left, cuts = nodes["missing_go_to_left"].astype(bool), {}
    for node in np.flatnonzero(nodes["is_categorical"] & (1 - nodes["is_leaf"])).tolist():
        values = numbers[nodes["feature_idx"][node]].astype(float)
        bitset = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]]
        apart = values[np.isin(np.arange(len(values)), set_bits(bitset)) != missing_left[node]]
        cuts[node] = toggled([before(apart), apart]) or [np.inf]
        if not missing_left[node]:
            left[node], right[node], missing_left[node] = right[node], left[node], True
    left[nodes["is_leaf"] != 0] = -1
    return Tree(
        columns[nodes["feature_idx"]], nodes["num_threshold"], left, right, missing_left, nodes["value"], cuts
    )


def _made_of_trees(model: Any) -> bool:
    return all(type(member) in (DecisionTreeClassifier, ExtraTreeClassifier) for member in model.estimators_)


def _probabilities(member: Any) -> Array:
    if member.n_outputs_ > 1:
        raise UnreadableError("it predicts several labels for a row")
    return member.tree_.value[:, 0]


def _tree(member: Any, values: Array) -> Tree:
    tree = member.tree_
    return Tree(
        tree.feature, tree.threshold, tree.children_left, tree.children_right, tree.missing_go_to_left, values
    )


def _average(model: Any, trees: Sequence[Tree]) -> TreeEnsemble:
    """Several workers add their trees up in whatever order they finish."""
    ordered = getattr(model, "n_jobs", None) in (None, 1)
    arithmetic = Arithmetic(ordered=ordered, divisor=len(trees), ties=Ties.FIRST)
    outputs, intercept = np.zeros(len(trees), int), np.zeros(len(model.classes_))
    return _ensemble(model, trees, outputs, intercept, arithmetic, link=share_of_votes)


def _ensemble(
    model: Any, trees: Sequence[Tree], outputs: Array, intercept: Array, arithmetic: Arithmetic, **rest: Any
) -> TreeEnsemble:
    """These trees compare float32(x) with a float64 threshold."""
    nodes = end_to_end(trees)
    nodes["threshold"] = float32_at_most(nodes["threshold"])
    return TreeEnsemble(
        model.n_features_in_,
        **nodes,
        outputs=outputs,
        intercept=intercept,
        arithmetic=arithmetic,
        takes_missing=get_tags(model).input_tags.allow_nan,
        **rest,
    )
