"""Following each raw column through scikit-learn's steps, to the features that it becomes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rhobust.models.base import UnreadableError
from rhobust.tabular.preprocessing.curves import (
    PER_COLUMN,
    RISING,
    Curve,
    OneColumn,
    bin_number,
    is_above,
    is_in_bin,
)

_DOUBLE, _SINGLE = np.dtype(np.float64), np.dtype(np.float32)


@dataclass(frozen=True, eq=False)
class Signal:
    """One column between two steps.

    Attributes:
        column: the raw column that alone decides it. None once a step has mixed columns.
        curves: what has been done to that column's number so far.
        encoded: whether an encoder made it, so that it depends on a category or a word and not on a number.
        word: the position in the vocabulary of the word that it stands for, if it does.
        bent: whether any step on the way here was not affine in a number.
    """

    column: int | None
    dtype: np.dtype
    curves: tuple[Curve, ...] = ()
    encoded: bool = False
    word: int | None = None
    bent: bool = False

    @property
    def is_raw(self) -> bool:
        return self.column is not None and not self.curves and not self.encoded

    def then(self, curve: Curve) -> "Signal":
        bent = self.bent or not (curve.is_affine or self.encoded)
        return replace(self, dtype=curve.dtype, curves=(*self.curves, curve), bent=bent)


@dataclass
class Usage:
    """What the steps ask of the raw columns, by position.

    Attributes:
        categories: those that an encoder knows. ``open_ended`` columns may hold others too.
        vectorizers: for a column of messages, what turns it into words.
        numbers: the columns that something computes with.
        imputed: the columns whose missing cells a step fills in. ``gaps`` are known to have had some in training.
        operations: how many roundings a number meets on its way, at most.
    """

    categories: dict[int, list[Any]] = field(default_factory=dict)
    open_ended: set[int] = field(default_factory=set)
    vectorizers: dict[int, Any] = field(default_factory=dict)
    numbers: set[int] = field(default_factory=set)
    imputed: set[int] = field(default_factory=set)
    gaps: set[int] = field(default_factory=set)
    operations: int = 0

    def as_numbers(self, signals: list[Signal]) -> None:
        self.numbers.update(
            signal.column for signal in signals if signal.column is not None and not signal.encoded
        )

    def as_categories(self, signal: Signal, categories: list[Any], open_ended: bool) -> None:
        assert signal.column is not None
        known = self.categories.get(signal.column, [])
        self.categories[signal.column] = list(dict.fromkeys([*known, *categories]))
        self.open_ended.update([signal.column] if open_ended else [])


def kind_of(estimator: object) -> str:
    """The class's name if it is scikit-learn's own, or imbalanced-learn's pipeline. A subclass may do anything."""
    kind = type(estimator)
    known = kind.__module__.startswith("sklearn.") or kind.__module__ == "imblearn.pipeline"
    return kind.__name__ if known else ""


def pipeline_steps(pipeline: Any) -> list[Any]:
    """The steps that run when a pipeline predicts, which imbalanced-learn's samplers do not."""
    skips_samplers = type(pipeline).__module__ == "imblearn.pipeline"
    steps = [step for _, step in pipeline.steps if step is not None and not isinstance(step, str)]
    return [step for step in steps if not (skips_samplers and hasattr(step, "fit_resample"))]


def follow_all(steps: list[Any], signals: list[Signal], usage: Usage) -> list[Signal]:
    """The signals after the steps. ``UnreadableError`` names a step that is not understood."""
    for step in steps:
        signals = _follow(step, signals, usage)
    return signals


def _follow(step: Any, signals: list[Signal], usage: Usage) -> list[Signal]:
    if isinstance(step, str):  # "passthrough"
        return signals
    kind = kind_of(step) if "transform" not in vars(step) else ""
    if kind in _RULES:
        return _RULES[kind](step, signals, usage)
    if kind and hasattr(step, "get_support"):
        return _alike([signals[kept] for kept in step.get_support(indices=True)])
    raise _unknown(step)


def _unknown(step: Any, detail: str = "") -> UnreadableError:
    return UnreadableError(f"the worst case is not known behind the step {type(step).__name__}{detail}")


def common_dtype(signals: list[Signal]) -> np.dtype:
    """The floating type that scikit-learn gives these columns when it makes one array of them."""
    dtypes = {signal.dtype for signal in signals}
    return _SINGLE if dtypes and np.result_type(*dtypes) == _SINGLE else _DOUBLE


def _alike(signals: list[Signal]) -> list[Signal]:
    dtype = common_dtype(signals)
    return [replace(signal, dtype=dtype) for signal in signals]


def _per_column(step: Any, signals: list[Signal], usage: Usage) -> list[Signal]:
    is_affine = type(step).__name__.endswith("Scaler") and not getattr(step, "clip", False)
    domain = (0.0, False) if getattr(step, "method", None) == "box-cox" else (-np.inf, True)
    if getattr(step, "ignore_implicit_zeros", False):
        raise _unknown(step, " with ignore_implicit_zeros")
    usage.as_numbers(signals)
    usage.operations += 2
    dtype = common_dtype(signals)
    return [
        signal.then(Curve(OneColumn(step, position), dtype, is_affine, domain=domain))
        for position, signal in enumerate(signals)
    ]


def _function(step: Any, signals: list[Signal], usage: Usage) -> list[Signal]:
    if step.func is None:
        return signals
    if not isinstance(step.func, np.ufunc) or step.func not in RISING or step.kw_args:
        raise _unknown(step, f" with the function {getattr(step.func, '__name__', step.func)}")
    usage.as_numbers(signals)
    return [
        signal.then(Curve(step.func, common_dtype([signal]), domain=RISING[step.func])) for signal in signals
    ]


def _binarizer(step: Any, signals: list[Signal], usage: Usage) -> list[Signal]:
    usage.as_numbers(signals)
    curve = Curve(partial(is_above, step.threshold), common_dtype(signals))
    return [signal.then(curve) for signal in signals]


def _bins(step: Any, signals: list[Signal], usage: Usage) -> list[Signal]:
    usage.as_numbers(signals)
    dtype = common_dtype(signals) if step.dtype is None else np.dtype(step.dtype)
    outputs = []
    for signal, all_edges in zip(signals, step.bin_edges_, strict=True):
        edges = np.array(all_edges[1:-1])
        if step.encode == "ordinal":
            outputs.append(signal.then(Curve(partial(bin_number, edges), dtype)))
            continue
        for number in range(len(edges) + 1):
            knots = tuple(edges[max(number - 1, 0) : number + 1].tolist())
            outputs.append(signal.then(Curve(partial(is_in_bin, edges, number), dtype, knots=knots)))
    return outputs


def _projection(step: Any, signals: list[Signal], usage: Usage) -> list[Signal]:
    usage.as_numbers(signals)
    usage.operations += len(signals) + 2
    mixed = Signal(None, common_dtype(signals), bent=any(signal.bent for signal in signals))
    return [mixed] * len(step.components_)


def _imputer(step: Any, signals: list[Signal], usage: Usage) -> list[Signal]:
    if not pd.isna(step.missing_values):
        raise _unknown(step, f" that takes {step.missing_values!r} for missing")
    kept = [
        signal
        for signal, fill in zip(signals, step.statistics_, strict=True)
        if step.keep_empty_features or fill == fill
    ]
    marked = step.indicator_.features_ if step.add_indicator else ()
    usage.imputed.update(signal.column for signal in signals if signal.column is not None)
    usage.gaps.update(column for position in marked if (column := signals[position].column) is not None)
    # Whether a cell is missing does not change with its number, and what a missing one gives is probed.
    constant = Curve(np.zeros_like, common_dtype(signals), is_affine=True)
    return _alike([*kept, *(signals[position].then(constant) for position in marked)])


def _encoder(step: Any, signals: list[Signal], usage: Usage) -> list[Signal]:
    if not all(signal.is_raw for signal in signals):
        raise _unknown(step, " after a step that changes the values")
    outputs = []
    for position, signal in enumerate(signals):
        open_ended = getattr(step, "handle_unknown", "ignore") != "error"
        usage.as_categories(signal, list(step.categories_[position]), open_ended)
        if signal.column is not None and pd.isna(step.categories_[position]).any():
            usage.gaps.add(signal.column)
        dtype = np.dtype(getattr(step, "dtype", None) or float)
        outputs += [Signal(signal.column, dtype, encoded=True)] * _encoded_width(step, position)
    return outputs


def _encoded_width(encoder: Any, position: int) -> int:
    if kind_of(encoder) == "TargetEncoder" and encoder.target_type_ == "multiclass":
        return len(encoder.classes_)
    if kind_of(encoder) != "OneHotEncoder":
        return 1
    rare = encoder.infrequent_categories_[position] if hasattr(encoder, "infrequent_categories_") else None
    pooled = 0 if rare is None else len(rare) - 1
    dropped = encoder.drop_idx_ is not None and encoder.drop_idx_[position] is not None
    return len(encoder.categories_[position]) - pooled - dropped


def _vectorizer(step: Any, signals: list[Signal], usage: Usage) -> list[Signal]:
    if not (step.binary and step.analyzer == "word" and tuple(step.ngram_range) == (1, 1)):
        raise _unknown(step, " unless it has binary=True and takes single words")
    [signal] = signals
    if not signal.is_raw or signal.column is None or signal.column in usage.vectorizers:
        raise _unknown(step, " on a column that another step also reads")
    usage.vectorizers[signal.column] = step
    dtype = np.dtype(step.dtype)
    return [Signal(signal.column, dtype, encoded=True, word=word) for word in range(len(step.vocabulary_))]


def _branch(name: str, step: Any, branch: Any, signals: list[Signal], usage: Usage) -> list[Signal]:
    if isinstance(branch, str) and branch == "drop":
        return []
    outputs = _follow(branch, signals, usage)
    if name not in (step.transformer_weights or ()):
        return outputs
    if not np.all(step.transformer_weights[name] >= 0):
        raise _unknown(step, " with a negative weight")
    usage.as_numbers(outputs)
    usage.operations += 1
    weight = Curve(
        partial(np.multiply, step.transformer_weights[name]), common_dtype(outputs), is_affine=True
    )
    return [signal.then(weight) for signal in outputs]


def _column_transformer(step: Any, signals: list[Signal], usage: Usage) -> list[Signal]:
    positions = pd.Series(range(len(signals)), index=getattr(step, "feature_names_in_", None))
    outputs = []
    for name, branch, chosen in step.transformers_:
        if (place := step.output_indices_[name]).stop == place.start:
            continue
        first = (chosen.start or chosen.stop) if isinstance(chosen, slice) else np.ravel(chosen)[0]
        picked = np.ravel(positions.loc[chosen] if isinstance(first, str) else positions.to_numpy()[chosen])
        outputs += _branch(name, step, branch, [signals[position] for position in picked], usage)
    return outputs


def _union(step: Any, signals: list[Signal], usage: Usage) -> list[Signal]:
    branches = (_branch(name, step, branch, signals, usage) for name, branch in step.transformer_list)
    return [signal for outputs in branches for signal in outputs]


_RULES: dict[str, Callable[[Any, list[Signal], Usage], list[Signal]]] = {
    **dict.fromkeys(PER_COLUMN, _per_column),
    **dict.fromkeys(("PCA", "TruncatedSVD"), _projection),
    **dict.fromkeys(("OneHotEncoder", "OrdinalEncoder", "TargetEncoder"), _encoder),
    "Binarizer": _binarizer,
    "ColumnTransformer": _column_transformer,
    "CountVectorizer": _vectorizer,
    "FeatureUnion": _union,
    "FrozenEstimator": lambda step, signals, usage: _follow(step.estimator, signals, usage),
    "FunctionTransformer": _function,
    "KBinsDiscretizer": _bins,
    "Pipeline": lambda step, signals, usage: follow_all(pipeline_steps(step), signals, usage),
    "SimpleImputer": _imputer,
}
