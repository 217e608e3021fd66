"""What one step does to one column of numbers."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.floats import LARGEST, first_true

#: For each step that treats every column by itself, its fitted attributes with one entry for each column.
PER_COLUMN = {
    "StandardScaler": ("mean_", "var_", "scale_"),
    "MinMaxScaler": ("min_", "scale_", "data_min_", "data_max_", "data_range_"),
    "MaxAbsScaler": ("scale_", "max_abs_"),
    "RobustScaler": ("center_", "scale_"),
    "PowerTransformer": ("lambdas_",),
    "QuantileTransformer": ("quantiles_",),
}
#: The rising functions that a ``FunctionTransformer`` may hold, each with the end of its domain and whether that
#: end belongs to it.
RISING: dict[Callable, tuple[float, bool]] = {
    np.log1p: (-1.0, False),
    **dict.fromkeys((np.log, np.log2, np.log10), (0.0, False)),
    np.sqrt: (0.0, True),
    **dict.fromkeys((np.cbrt, np.exp, np.expm1, np.tanh, np.arcsinh, np.arctan), (-np.inf, True)),
}


@dataclass(frozen=True, eq=False)
class Curve:
    """A function of one number that never falls, except at its ``knots``.

    Attributes:
        dtype: the type in which the real step works.
        domain: the end below which it is not defined, and whether it is defined at that end.
    """

    function: Callable[[Array], Array]
    dtype: np.dtype
    is_affine: bool = False
    knots: tuple[float, ...] = ()
    domain: tuple[float, bool] = (-np.inf, True)

    @property
    def least(self) -> float:
        """The least number that it is defined for."""
        end, included = self.domain
        return end if included else float(np.nextafter(self.dtype.type(end), self.dtype.type(np.inf)))

    def __call__(self, numbers: Array) -> Array:
        """Numbers outside the domain, and values that overflow, are held at the nearest that there is."""
        largest = float(np.finfo(self.dtype).max)
        with np.errstate(all="ignore"):
            values = self.function(numbers.clip(max(self.least, -largest), largest).astype(self.dtype))
        return np.nan_to_num(values.astype(float), nan=np.nan, posinf=largest, neginf=-largest)


def along(curves: tuple[Curve, ...], numbers: Array) -> Array:
    """The curves applied one after the other."""
    for curve in curves:
        numbers = curve(numbers)
    return numbers


def side_by_side(paths: tuple[tuple[Curve, ...], ...], numbers: Array) -> Array:
    """(numbers, paths): each path of curves applied to the same numbers."""
    numbers = np.asarray(numbers, dtype=float)
    return np.column_stack([along(path, numbers) for path in paths])


def first_to_reach(curves: tuple[Curve, ...], values: Array) -> Array:
    """For each value, the least number that the curves take to it or beyond."""
    if not curves:
        return values
    limit = np.full(len(values), LARGEST)
    return first_true(lambda numbers: along(curves, numbers) >= values, -limit, limit)


@dataclass(frozen=True, eq=False)
class OneColumn:
    """A fitted step on one of its columns. The step's own code does the arithmetic, so it agrees to the last digit."""

    step: Any
    position: int

    def __call__(self, numbers: Array) -> Array:
        from sklearn import config_context

        step = _narrowed(self.step, self.position)
        with config_context(assume_finite=True, transform_output="default"):
            return np.asarray(step.transform(numbers[:, None]))[:, 0]


def _narrowed(step: Any, position: int) -> Any:
    narrow = copy.copy(step)
    attributes = vars(narrow)
    for name in PER_COLUMN[type(step).__name__]:
        if attributes.get(name) is not None:
            attributes[name] = attributes[name][..., [position]]
    if "_scaler" in attributes:  # a PowerTransformer standardises its output
        attributes["_scaler"] = _narrowed(attributes["_scaler"], position)
    attributes.pop("feature_names_in_", None)
    attributes.pop("_sklearn_output_config", None)
    attributes["n_features_in_"] = 1
    return narrow


def bin_number(edges: Array, numbers: Array) -> Array:
    return np.searchsorted(edges, numbers, side="right")


def is_in_bin(edges: Array, number: int, numbers: Array) -> Array:
    return bin_number(edges, numbers) == number


def is_above(threshold: float, numbers: Array) -> Array:
    return numbers > threshold
