"""XGBoost's classifiers and boosters, read from the JSON that they save."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import xgboost

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust._utils.frames import spelled_as_in
from rhobust.models.base import UnreadableError, runs_as
from rhobust.models.trees.arithmetic import Arithmetic, Ties, logistic
from rhobust.models.trees.model import TreeEnsemble
from rhobust.models.trees.pullback import toggled, with_missing_range
from rhobust.models.trees.readers.bare import BareBooster
from rhobust.models.trees.readers.nodes import Tree, end_to_end, float32_at_most, float32_below

_LOGISTIC = ("binary:logistic", "reg:logistic")
_SOFTMAX = ("multi:softprob", "multi:softmax")
_OBJECTIVES = (*_LOGISTIC, *_SOFTMAX, "binary:logitraw", "binary:hinge")
#: Scores this close can give equal probabilities in float32.
_BLUR = 4 * float(np.finfo(np.float32).eps)


class BoosterClassifier(BareBooster):
    """A bare ``Booster`` that uses its first ``rounds`` rounds, or all for 0, as ``Booster.predict`` does."""

    def __init__(self, booster: xgboost.Booster, X: Any, rounds: int = 0) -> None:
        self.booster, self.rounds = booster, rounds
        learner = json.loads(booster.save_config())["learner"]
        self.objective = learner["objective"]["name"]
        if self.objective not in _OBJECTIVES:
            raise InputError(f"This XGBoost model is not a classifier: its objective is {self.objective}.")
        classes = int(learner["learner_model_param"]["num_class"])
        names = booster.feature_names and spelled_as_in(X, booster.feature_names)
        categories = None
        if "c" in (booster.feature_types or ()):
            with suppress(UnreadableError):
                categories = _categories(_model(_saved(booster)))
        super().__init__(classes, booster.num_features(), names, categories)

    @classmethod
    def load(cls, content: bytes, X: Any) -> "BoosterClassifier":
        """The model in a file. One that ``XGBClassifier`` saved stops at its best round, as that class does."""
        booster = xgboost.Booster(model_file=bytearray(content))
        best = booster.attr("best_iteration") if booster.attr("scikit_learn") else None
        return cls(booster, X, 0 if best is None else int(best) + 1)

    def _outputs(self, X: Any) -> Array:
        named = hasattr(X, "columns") and self.booster.feature_names is not None
        rows = xgboost.DMatrix(X, enable_categorical=True)
        outputs = self.booster.predict(rows, iteration_range=(0, self.rounds), validate_features=named)
        return outputs[:, None] == self.classes_ if self.objective == "multi:softmax" else outputs


def read_booster(model: BoosterClassifier) -> TreeEnsemble:
    """What ``adapt`` made of a ``Booster`` or a file."""
    return _read(model.booster, model.rounds)


def read_wrapper(model: xgboost.XGBClassifier) -> TreeEnsemble:
    """An ``XGBClassifier``, which stops at its best round and may take some number for a missing value."""
    ensemble = _read(model.get_booster(), getattr(model, "best_iteration", -1) + 1)
    if model.missing is None or np.isnan(model.missing):
        return ensemble
    missing = np.array(model.missing, dtype=np.float32)
    low = np.nextafter(float32_below(missing), np.inf)
    return with_missing_range(ensemble, float(low), float(float32_at_most(missing)))


def _read(booster: xgboost.Booster, rounds: int) -> TreeEnsemble:
    if not runs_as(booster, xgboost.Booster):
        raise UnreadableError(f"this {type(booster).__name__} replaces a method of Booster")
    learner = _saved(booster)
    objective, algorithm = learner["objective"]["name"], learner["gradient_booster"]
    _check(learner)
    model = _model(learner)
    count = model["iteration_indptr"][rounds or -1]
    if not count:
        raise UnreadableError("it has no trees")
    nodes = end_to_end([_tree(tree) for tree in model["trees"][:count]])
    nodes["threshold"] = float32_below(nodes["threshold"])
    nodes["values"] = nodes["values"].astype(np.float32).astype(float)
    ensemble = TreeEnsemble(
        booster.num_features(),
        **nodes,
        outputs=np.array(model["tree_info"][:count]) + (objective not in _SOFTMAX),
        intercept=_intercept(learner),
        absent_is_missing=True,
        link=_LINKS.get(objective, logistic),
        categories=_categories(model),
    )
    dropped = "weight_drop" in algorithm
    if dropped:
        weights = np.array(algorithm["weight_drop"], dtype=np.float32)[ensemble.tree_of, None]
        ensemble = replace(ensemble, values=ensemble.values * weights)
    on_cpu = json.loads(booster.save_config())["learner"]["generic_param"]["device"] == "cpu"
    blur = _BLUR if objective in (*_LOGISTIC, *_SOFTMAX) else 0.0
    arithmetic = Arithmetic(np.float32, ordered=on_cpu and not dropped, ties=Ties.FIRST, blur=blur)
    return replace(ensemble, arithmetic=arithmetic)


def _saved(booster: xgboost.Booster) -> dict[str, Any]:
    return json.loads(booster.save_raw("json"))["learner"]


def _model(learner: dict[str, Any]) -> dict[str, Any]:
    """The trees and what goes with them, which dart keeps one level down."""
    algorithm = learner["gradient_booster"]
    return algorithm.get("gbtree", algorithm)["model"]


def _check(learner: dict[str, Any]) -> None:
    if int(xgboost.__version__.partition(".")[0]) < 2:
        raise UnreadableError("XGBoost before 2.0 saves its trees in another form; upgrade it")
    if learner["gradient_booster"]["name"] == "gblinear":
        raise UnreadableError("XGBoost's gblinear is not made of trees")
    if learner["objective"]["name"] not in _OBJECTIVES:
        raise UnreadableError(f"XGBoost's objective {learner['objective']['name']} is not known")
    if int(learner["learner_model_param"]["num_target"]) > 1:
        raise UnreadableError("it predicts several labels for a row")


def _tree(tree: dict[str, Any]) -> Tree:
    """A leaf's value is in ``split_conditions``. Categories in a node's set go right, and k covers [k, k + 1)."""
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise UnreadableError("XGBoost's trees with several values in a leaf are not read")
    cuts = {}
    sets = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    for node, start, size in sets:
        chosen = np.array(tree["categories"][start : start + size])
        if tree["left_children"][node] >= 0:
            cuts[node] = toggled(float32_below(np.array([chosen, chosen + 1]))) or [np.inf]
    conditions = np.array(tree["split_conditions"])
    children = tree["left_children"], tree["right_children"]
    return Tree(tree["split_indices"], conditions, *children, tree["default_left"], conditions, cuts)


def _intercept(learner: dict[str, Any]) -> Array:
    """``base_score`` is a probability for the logistic objectives, and a margin for the others."""
    parameters, objective = learner["learner_model_param"], learner["objective"]["name"]
    base = np.array(json.loads(parameters["base_score"]), dtype=np.float32).ravel()
    if objective in _SOFTMAX:
        return np.broadcast_to(base, int(parameters["num_class"])).astype(float)
    margin = _margin_of(base[0]) if objective in _LOGISTIC else base[0]
    return np.array([0.5 if objective == "binary:logitraw" else 0.0, margin], dtype=float)


def _margin_of(probability: np.float32) -> float:
    """The logit to the last bit, which depends on the platform's logarithm: ask a booster that has no trees."""
    empty = xgboost.Booster(
        {"objective": "binary:logistic", "base_score": float(probability), "num_feature": 1}
    )
    return float(empty.inplace_predict(np.zeros((1, 1)), predict_type="margin")[0])


def _categories(model: dict[str, Any]) -> dict[int, list[Any]] | None:
    """The categories of the DataFrame that it was trained on, which XGBoost keeps from release 3.1."""
    categories = {}
    for feature, stored in enumerate(model.get("cats", {}).get("enc", ())):
        values = stored["values"]
        if stored.get("offsets"):
            if min(values, default=0) < 0:
                raise UnreadableError("XGBoost garbles the names of categories that are not ASCII")
            values = [bytes(values[start:end]).decode() for start, end in pairwise(stored["offsets"])]
        if values:
            categories[feature] = values
    return categories or None


#: What ``predict_proba`` gives for the objectives that have no probability.
_LINKS = {"binary:logitraw": partial(np.add, 0.5), "binary:hinge": partial(np.less, 0.0)}
