"""scikit-learn's own linear classifiers and preprocessing: which are understood, and what they do."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn import compose, decomposition, discriminant_analysis, impute, linear_model, preprocessing, svm
from sklearn.feature_selection import SelectorMixin
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline

from rhobust._utils.arrays import Array, dense
from rhobust._utils.errors import InputError

_AFFINE = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
    decomposition.PCA,
    decomposition.TruncatedSVD,
)
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder)


def coefficients(model: Any) -> tuple[Array, Array]:
    """The coefficients and intercepts of a classifier that predicts by the highest linear score."""
    kind = type(model)
    if kind is OneVsRestClassifier and not model.multilabel_:
        parts = [coefficients(part) for part in model.estimators_]
        return np.vstack([coef for coef, _ in parts]), np.concatenate([offset for _, offset in parts])
    if kind in (svm.SVC, svm.NuSVC):
        if model.kernel != "linear" or len(model.classes_) > 2:
            raise InputError(
                f"{kind.__name__} can be evaluated only with kernel='linear' and two classes: "
                "otherwise it does not predict by the highest linear score. Use LinearSVC."
            )
    elif not (
        kind in (svm.LinearSVC, discriminant_analysis.LinearDiscriminantAnalysis)
        or (getattr(linear_model, kind.__name__, None) is kind and hasattr(model, "decision_function"))
    ):
        raise InputError(
            f"Cannot evaluate a {kind.__name__}. Understood are rhobust's estimators, scikit-learn's linear "
            "classifiers (also in a pipeline), and torch.nn.Module."
        )
    coef = np.atleast_2d(dense(model.coef_)).astype(float)
    return coef, np.broadcast_to(model.intercept_, len(coef)).astype(float)


@dataclass
class Usage:
    """How preprocessing uses the raw columns, by position. Every understood step keeps the scores a sum of
    one term per raw column: a straight line for a number, a table for a category."""

    categories: dict[int, list[Any]] = field(default_factory=dict)
    open_ended: set[int] = field(default_factory=set)  # categorical columns that accept an unseen value
    numbers: set[int] = field(default_factory=set)

    def compute_with(self, columns: list[int | None] | None) -> None:
        self.numbers.update(column for column in columns or () if column is not None)


def column_usage(steps: list[Any], width: int) -> Usage:
    """Follow the raw columns through the steps. A step that is not understood is named."""
    usage = Usage()
    usage.compute_with(_follow_all(steps, list(range(width)), usage))
    for column in usage.numbers & usage.categories.keys():
        raise InputError(f"The pipeline uses column {column} both as a number and as a category.")
    return usage


def _follow_all(steps: list[Any], columns: list[int | None] | None, usage: Usage) -> list[int | None] | None:
    for step in steps:
        columns = _follow(step, columns, usage)
    return columns


def _follow(step: Any, columns: list[int | None] | None, usage: Usage) -> list[int | None] | None:
    """For each output, the raw column that it still is, or None. None for all is None."""
    kind = type(step)
    if step in (None, "passthrough") or (kind is preprocessing.FunctionTransformer and step.func is None):
        return columns
    if kind is Pipeline:
        return _follow_all([part for _, part in step.steps], columns, usage)
    if kind in _AFFINE and not getattr(step, "clip", False):
        usage.compute_with(columns)
        return None
    if isinstance(step, SelectorMixin) and kind.__module__.startswith("sklearn."):
        return columns and [columns[kept] for kept in step.get_support(indices=True)]
    if kind is impute.SimpleImputer and str(step.missing_values) in ("nan", "None", "<NA>"):
        kept = [step.keep_empty_features or value == value for value in step.statistics_]
        markers = [None] * (len(step.indicator_.features_) if step.add_indicator else 0)
        return columns and [column for column, keep in zip(columns, kept, strict=True) if keep] + markers
    if kind in _ENCODERS and columns is not None and None not in columns:
        for column, categories in zip(columns, step.categories_, strict=True):
            assert column is not None
            usage.categories[column] = list(dict.fromkeys([*usage.categories.get(column, ()), *categories]))
            usage.open_ended.update([column] if step.handle_unknown != "error" else [])
        return None
    if kind is compose.ColumnTransformer:
        return _follow_branches(step, columns or [None] * step.n_features_in_, usage)
    why = " after a step that changes the values" if kind in _ENCODERS else ""
    raise InputError(
        f"Cannot evaluate through the step {step!r}{why}: the worst case is known only behind affine scalers "
        "without clipping, PCA, feature selection, SimpleImputer, one-hot or ordinal encoding, "
        "and a ColumnTransformer of these."
    )


def _follow_branches(step: Any, columns: list[int | None], usage: Usage) -> list[int | None]:
    positions = pd.Series(range(len(columns)), index=getattr(step, "feature_names_in_", None))
    outputs: list[int | None] = []
    for name, branch, chosen in step.transformers_:
        place = step.output_indices_[name]
        if branch == "drop" or place.stop == place.start:
            continue
        named = isinstance(
            chosen.start or chosen.stop if isinstance(chosen, slice) else np.ravel(chosen)[0], str
        )
        picked = np.ravel(positions.loc[chosen] if named else positions.to_numpy()[chosen])
        result = _follow(branch, [columns[position] for position in picked], usage)
        if name in (step.transformer_weights or ()):
            usage.compute_with(result)
            result = None
        outputs += result or [None] * (place.stop - place.start)
    return outputs
