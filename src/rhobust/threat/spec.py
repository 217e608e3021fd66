"""A threat as a person states it."""

import math
import warnings
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array, column_extremes, column_moments, is_sparse
from rhobust._utils.errors import InputError, choices, listing
from rhobust._utils.parameters import Parameters
from rhobust.threat.features import Features, as_list
from rhobust.threat.region import Region, zero_one_columns

_MEASURED = ("range", "std")


class Threat(Parameters):
    """What the attacker may do: turn x into x + scale·δ with ‖δ‖ ≤ radius, and flip or lie.

    Features are named by position or by column name.

    Args:
        radius: the size of δ. May be left out if ``budget``, ``flips`` or ``lies`` is given.
        norm: 1, 2, "inf", or any p ≥ 1.
        scale: None (the data's own units), "range", "std", or a value per feature. Features that a
            mapping leaves out keep their own units.
        bounds: (low, high), each a number, None or a value per feature; or {feature: (low, high)}.
            Nothing is clipped unless bounds are given.
        frozen: features that cannot change.
        increase_only, decrease_only: features that change in one direction only.
        attackers: the labels whose rows may change. None is all.
        budget: {feature: how far it can move, in its own units}, in place of radius·scale.
        flips: how many 0/1 features may be flipped. These do not also move continuously.
        binary: the features that flip. By default, those that hold only 0 and 1 in training.
        lies: how many text columns may be misreported. Without lies, text columns are frozen.
        categories: for an encoded matrix, the groups of one-hot columns that each stand for a text column.
        missing: for an encoded matrix, {feature: the 0/1 column that marks it as missing}.

    >>> Threat(0.1, scale="range").resolve([[0, 10], [2, 50]]).scale.tolist()
    [2.0, 40.0]
    """

    def __init__(
        self,
        radius: float | None = None,
        norm: float | str = "inf",
        *,
        scale: Any = None,
        bounds: Any = None,
        frozen: Any = (),
        increase_only: Any = (),
        decrease_only: Any = (),
        attackers: Any = None,
        budget: Any = None,
        flips: int = 0,
        binary: Any = None,
        lies: int = 0,
        categories: Any = (),
        missing: Any = None,
    ) -> None:
        self.radius = radius
        self.norm = norm
        self.scale = scale
        self.bounds = bounds
        self.frozen = frozen
        self.increase_only = increase_only
        self.decrease_only = decrease_only
        self.attackers = attackers
        self.budget = budget
        self.flips = flips
        self.binary = binary
        self.lies = lies
        self.categories = categories
        self.missing = missing
        self._validate()

    def _validate(self) -> None:
        for name, count in (("flips", self.flips), ("lies", self.lies)):
            if not isinstance(count, Integral) or count < 0:
                raise InputError(f"{name} must be a whole number, at least 0, not {count!r}.")
        if self.radius is None and not (self.flips or self.lies or self.budget is not None):
            raise InputError("A threat needs a radius, a budget, flips or lies.")
        if self.radius is not None and not (isinstance(self.radius, Real) and 0 <= self.radius < math.inf):
            raise InputError(
                f"The radius must be a finite number and not negative, but it is {self.radius!r}."
            )
        if isinstance(self.scale, str) and self.scale not in _MEASURED:
            raise InputError(
                f"Unknown scale {self.scale!r}. Use 'range', 'std', None or a value per feature."
            )
        exponent(self.norm)

    @property
    def p(self) -> float:
        """The norm's exponent as a number."""
        return exponent(self.norm)

    def movers(self, classes: Sequence[Any] | Array) -> Array:
        """For each class, whether its rows may change."""
        known = np.asarray(classes).tolist()
        if self.attackers is None:
            return np.ones(len(known), dtype=bool)
        attackers = as_list(self.attackers)
        for label in attackers:
            if label not in known:
                raise InputError(f"The attacker {label!r} is not a class. {choices(label, known)}")
        return np.array([label in attackers for label in known])

    def resolve(self, X: Any) -> "Threat":
        """This threat with "range", "std" and the features that flip measured on the training rows ``X``.

        A feature that is constant there gets scale 0, and a warning names it. For a DataFrame the result
        goes by column name, and missing cells and text columns are left out of the measurement.
        """
        changes: dict[str, Any] = {}
        measured = isinstance(self.scale, str)
        if not measured and not (self.flips and self.binary is None):
            return self.replace()
        table = hasattr(X, "columns")
        if table:
            X = X.select_dtypes(["number", "bool"]).astype(float)
        elif not is_sparse(X):
            X = np.asarray(X)
            X = X.reshape(len(X), -1)
        names = np.array(X.columns, dtype=object) if table else np.arange(X.shape[1])
        if self.flips and self.binary is None:
            changes["binary"] = names[zero_one_columns(X.fillna(0).to_numpy() if table else X)].tolist()
            if not changes["binary"]:
                raise InputError("Flips need features that hold only 0 and 1, and there are none.")
        if measured:
            changes["scale"] = scale = _measure(X, self.scale)
            constant = names[np.asarray(scale) == 0].tolist()
            if constant and self.radius:
                warnings.warn(
                    f"Constant in the training rows, so scale={self.scale!r} lets them not move: "
                    f"{'' if table else 'the features at positions (from 0) '}{listing(constant)}. "
                    "A model that rhobust fits on these rows puts no weight on them.",
                    stacklevel=2,
                )
        return self.replace(**changes)

    def at(self, radius: float) -> "Threat":
        """This threat at another radius, with the budgets grown or shrunk alike."""
        if self.budget is None:
            return self.replace(radius=radius)
        factor = radius / (self.radius or 1)
        by_name = hasattr(self.budget, "items")
        budget = (
            {k: v * factor for k, v in self.budget.items()} if by_name else np.multiply(self.budget, factor)
        )
        return self.replace(radius=radius if self.radius else None, budget=budget)

    def without_lies(self) -> "Threat":
        """The rest of this threat."""
        return self.replace(lies=0, radius=self.radius or 0) if self.lies else self

    def check_continuous(self) -> None:
        """Refuse flips and lies, for a user that moves inputs continuously."""
        if self.flips or self.lies:
            raise InputError(
                "Networks and the error floor take continuous threats only. Flips and lies are discrete: "
                "leave them out, or use a linear model."
            )

    def check_resolved(self) -> None:
        """Refuse a threat that would have to be measured on whatever rows come along."""
        if isinstance(self.scale, str) or (self.flips and self.binary is None and self.radius):
            what = f"scale={self.scale!r}" if isinstance(self.scale, str) else "Which features flip"
            raise InputError(
                f"{what} must be measured on the training rows, never on test rows. "
                "Pass the result of Threat.resolve: threat.resolve(X_train)."
            )

    def region(self, shape: int | Sequence[int], names: Sequence[Any] | None = None) -> Region:
        """This threat laid out over rows of the given shape, flattened. It must be resolved."""
        self.check_resolved()
        features = Features(shape, names)
        frozen = features.mask(self.frozen, "frozen")
        rise = ~frozen & ~features.mask(self.decrease_only, "decrease_only")
        fall = ~frozen & ~features.mask(self.increase_only, "increase_only")
        absent = np.full(features.count, -1)
        still = ~rise & ~fall
        for feature, marker in (self.missing or {}).items():
            absent[features.position(feature, "missing")] = features.position(marker, "missing")
        still[absent[absent >= 0]] = True
        groups = [np.flatnonzero(features.mask(group, "categories")) for group in self.categories]
        if self.lies and not groups:
            raise InputError(
                "Lies misreport text columns, and there are none. Use TableClassifier on a table with text, "
                "or list the groups of one-hot columns in `categories`."
            )
        for group in groups:
            still[group] = True
        binary = np.zeros(features.count, dtype=bool)
        if self.flips:
            binary = ~still if self.binary is None else ~still & features.mask(self.binary, "binary")
        radius, scale = self._sizes(features)
        low, high = self._bounds(features)
        return Region(
            radius=radius,
            p=self.p,
            scale=np.where(still | binary, 0.0, scale),
            low=low,
            high=high,
            rise=rise,
            fall=fall,
            absent=absent,
            zero_one=binary,
            flips=int(self.flips),
            binary=binary,
            lies=int(self.lies),
            groups=tuple(group for group in groups if not frozen[group].all()),
            stepped=np.zeros(features.count, dtype=bool),
            blank=np.full(features.count, np.nan),
            names=features.names,
        )

    def _sizes(self, features: Features) -> tuple[float, Array]:
        radius, scale = float(self.radius or 0), features.values(self.scale, 1, "scale")
        if self.radius is None or (radius == 0 and self.budget is not None):
            radius, scale = float(self.budget is not None), np.zeros(features.count)
        if self.budget is not None:
            budget = features.values(self.budget, math.inf, "budget")
            left_out = np.isfinite(features.values(self.budget, 0, "budget")) & np.isinf(budget)
            scale = np.where(left_out, scale, budget / radius)
        if not np.all((scale >= 0) & np.isfinite(scale)):
            raise InputError("Every scale and budget must be a finite number and not negative.")
        return radius, scale

    def _bounds(self, features: Features) -> tuple[Array, Array]:
        given: Any = (None, None) if self.bounds is None else self.bounds
        try:
            if hasattr(given, "items"):
                pairs = {feature: (low, high) for feature, (low, high) in given.items()}
                given = [{feature: pair[side] for feature, pair in pairs.items()} for side in (0, 1)]
            lows, highs = given
        except (TypeError, ValueError):
            raise InputError("bounds must be (low, high), or {feature: (low, high)}.") from None
        low, high = features.values(lows, -math.inf, "bounds"), features.values(highs, math.inf, "bounds")
        for feature in np.flatnonzero(low > high):
            raise InputError(f"The lower bound {low[feature]:g} is above the upper bound {high[feature]:g}.")
        return low, high


def default_threat() -> Threat:
    """What ``threat=None`` means to an estimator: ℓ∞, with 2% of each feature's range."""
    return Threat(0.02, scale="range")


def exponent(norm: float | str) -> float:
    """p from 1, 2, "inf", "l2", "linf" and the like."""
    try:
        p = float(norm.lower().removeprefix("l") if isinstance(norm, str) else norm)
    except (TypeError, ValueError):
        p = math.nan
    if not p >= 1:
        raise InputError(f"The norm must be 1, 2, 'inf' or any number of at least 1, not {norm!r}.")
    return p


def _measure(X: Any, how: str) -> Any:
    if hasattr(X, "columns"):
        varies = X.max() > X.min()
        return (X.max() - X.min() if how == "range" else X.std(ddof=0)).where(varies, 0.0)
    low, high = column_extremes(X)
    return high - low if how == "range" else np.where(high > low, column_moments(X)[1], 0.0)
