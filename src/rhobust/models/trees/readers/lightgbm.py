"""LightGBM's classifiers and boosters, read from the text that they save."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import lightgbm
import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust._utils.frames import spelled_as_in
from rhobust.models.base import UnreadableError, runs_as
from rhobust.models.trees.arithmetic import Arithmetic, Ties, logistic
from rhobust.models.trees.model import TreeEnsemble
from rhobust.models.trees.pullback import before, toggled, with_missing_range
from rhobust.models.trees.readers.bare import BareBooster
from rhobust.models.trees.readers.nodes import Tree, booster_outputs, end_to_end, set_bits

_OBJECTIVES = ("binary", "cross_entropy", "multiclass", "multiclassova")
#: LightGBM takes any number up to this size for 0.
_ZERO = float(np.float32(1e-35))
#: The bits of a node's ``decision_type``.
_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
#: With more blur than this, too many rows would be left undecided to speak of an exact reading.
_MOST_BLUR = 1e-3


class BoosterClassifier(BareBooster):
    """A bare ``Booster``, which stops at its best iteration."""

    def __init__(self, booster: lightgbm.Booster, X: Any) -> None:
        self.booster, self.rounds = booster, booster.best_iteration  # which a copy of the booster forgets
        text = booster.model_to_string(num_iteration=1)
        header = _fields(text.partition("\nTree=")[0])
        objective = header.get("objective", "custom").split()[0]
        if objective not in _OBJECTIVES:
            raise InputError(f"This LightGBM model is not a classifier: its objective is {objective}.")
        names = booster.feature_name()
        unnamed = names == [f"Column_{i}" for i in range(len(names))]
        categories = None
        with suppress(UnreadableError):
            categories = _categories(booster, text)
        super().__init__(
            int(header["num_class"]), len(names), None if unnamed else spelled_as_in(X, names), categories
        )

    @classmethod
    def load(cls, content: bytes, X: Any) -> "BoosterClassifier":
        """The model in a file. LightGBM ends the process on one that is cut short or has Windows's line ends."""
        text = content.decode().replace("\r\n", "\n")
        if "\nend of trees" not in text:
            raise ValueError("it is cut short")
        return cls(lightgbm.Booster(model_str=text), X)

    def _outputs(self, X: Any) -> Array:
        return self.booster.predict(X, num_iteration=self.rounds)


def read_booster(model: BoosterClassifier) -> TreeEnsemble:
    """What ``adapt`` made of a ``Booster`` or a file."""
    return _read(model.booster)


def read_wrapper(model: lightgbm.LGBMClassifier) -> TreeEnsemble:
    """An ``LGBMClassifier``."""
    if model.get_params().get("pred_early_stop"):
        raise UnreadableError("with pred_early_stop, LightGBM leaves trees out for some rows")
    return _read(model.booster_)


def _read(booster: lightgbm.Booster) -> TreeEnsemble:
    if not runs_as(booster, lightgbm.Booster):
        raise UnreadableError(f"this {type(booster).__name__} replaces a method of Booster")
    if int(lightgbm.__version__.partition(".")[0]) < 4:
        raise UnreadableError("LightGBM before 4.0 has other rules for missing categories; upgrade it")
    text, _, ending = booster.model_to_string().partition("\nend of trees")
    header, *blocks = map(_fields, text.split("\nTree="))
    objective, *options = header.get("objective", "custom").split()
    if objective not in _OBJECTIVES:
        raise UnreadableError(f"LightGBM's objective {objective} is not known")
    if not blocks:
        raise UnreadableError("it has no trees")
    trees, decisions = zip(*map(_tree, blocks), strict=True)
    nodes, per_round = end_to_end(trees), int(header["num_tree_per_iteration"])
    slope = float(dict(option.split(":") for option in options).get("sigmoid", 1))
    ensemble = TreeEnsemble(
        booster.num_feature(),
        **_with_missing_rules(nodes, np.concatenate(decisions)),
        outputs=booster_outputs(len(trees), per_round),
        intercept=np.zeros(max(per_round, 2)),
        link=partial(logistic, slope=slope),
        categories=_categories(booster, ending),
    )
    divisor = len(trees) // per_round if "average_output" in header else 1
    height = np.sort(ensemble.partial_sums.max(axis=0))[-2] / divisor if objective == "multiclassova" else 0.0
    arithmetic = Arithmetic(divisor=divisor, ties=Ties.FIRST, blur=_blur(slope, height))
    holes = np.concatenate(decisions) & (_ZERO_IS_MISSING | _CATEGORICAL) == _ZERO_IS_MISSING
    ensemble = replace(ensemble, arithmetic=arithmetic)
    return with_missing_range(ensemble, -_ZERO, _ZERO, holes) if holes.any() else ensemble


def _fields(block: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in block.splitlines())}


def _tree(block: dict[str, str]) -> tuple[Tree, Array]:
    """A tree with its leaves after its other nodes, and each node's ``decision_type``."""
    if block.get("is_linear") == "1":
        raise UnreadableError("the leaves of LightGBM's linear trees are not constant")

    def numbers(key: str) -> Array:
        return np.array(block[key].split(), dtype=float)

    leaves = numbers("leaf_value")
    inner = len(leaves) - 1
    table = np.zeros((5, inner + len(leaves)))
    table[:, :inner] = [
        numbers(key) for key in ("threshold", "split_feature", "left_child", "right_child", "decision_type")
    ]
    threshold, (feature, left, right, decision) = table[0], table[1:].astype(int)
    left, right = np.where(left < 0, inner + ~left, left), np.where(right < 0, inner + ~right, right)
    left[inner:] = -1
    cuts = {}
    if int(block["num_cat"]):
        bitsets = np.split(numbers("cat_threshold"), numbers("cat_boundaries")[1:-1].astype(int))
        for node in np.flatnonzero(decision & _CATEGORICAL).tolist():
            cuts[node] = _category_cuts(set_bits(bitsets[int(threshold[node])]))
            left[node], right[node] = right[node], left[node]  # LightGBM sends the set left
    values = np.append(np.zeros(inner), leaves)
    return Tree(feature, threshold, left, right, decision & _DEFAULT_LEFT, values, cuts), decision


def _category_cuts(chosen: Array) -> list[float]:
    """Numbers are rounded towards 0, so the category k covers [k, k + 1), and 0 covers (−1, 1)."""
    return toggled([np.where(chosen > 0, before(chosen.astype(float)), -1.0), before(chosen + 1.0)]) or [
        np.inf
    ]


def _with_missing_rules(nodes: dict[str, Any], decisions: Array) -> dict[str, Any]:
    """Tiny numbers are 0, and so is NaN at a node that saw none in training. NaN is in no set of categories."""
    threshold = nodes["threshold"]
    around_zero = np.where(threshold < 0, before(-_ZERO), _ZERO)
    threshold = np.where(abs(threshold) <= _ZERO, around_zero, threshold)
    has_default = decisions & (_ZERO_IS_MISSING | _NAN_IS_MISSING) != 0
    missing_left = np.where(has_default, nodes["missing_left"], threshold >= 0)
    return nodes | {"threshold": threshold, "missing_left": missing_left | (decisions & _CATEGORICAL != 0)}


def _blur(slope: float, height: float) -> float:
    """How close two scores of up to ``height`` must be to give equal probabilities."""
    with np.errstate(over="ignore"):
        blur = float(4 * np.finfo(float).eps * (2 + np.exp(slope * height)) / slope)
    if blur > _MOST_BLUR:
        raise UnreadableError("with multiclassova, two classes of this model may both get a probability of 1")
    return blur


def _categories(booster: lightgbm.Booster, text: str) -> dict[int, list[Any]] | None:
    """LightGBM keeps the categories of a DataFrame's columns in order, but not which columns they were."""
    lists = booster.pandas_categorical
    if not lists:
        return None
    named = text.partition("[categorical_feature: ")[2].partition("]")[0]
    features = sorted(int(feature) for feature in named.split(",") if feature.isdigit())
    if len(features) != len(lists):
        raise UnreadableError(
            "LightGBM does not record which columns held its ordered categories; pass their codes as numbers"
        )
    return {feature: list(values) for feature, values in zip(features, lists, strict=True)}
