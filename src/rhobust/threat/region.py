"""A threat laid out over the columns of one matrix: numbers only."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rhobust._utils.arrays import Array, Matrix, column_extremes, dense, is_sparse, namespace
from rhobust._utils.errors import InputError
from rhobust.threat.profile import Kind, column_kinds


@dataclass(frozen=True, eq=False)
class Region:
    """The inputs that one row can be turned into: x + scale·δ, with some cells flipped or lied about.

    A flip or a lie sets its cell to the new value in place of that cell's share of δ, and a cell changes at
    most once. Every array has one entry per (flattened) feature.

    Attributes:
        radius, p: ‖δ‖ₚ ≤ radius.
        scale: 0 for a feature that does not move continuously.
        low, high: the bounds, ±inf where there are none.
        rise, fall: whether the feature may go up, and down.
        absent: the column that is 1 in the rows where this feature is missing, and so stays put; or -1.
        zero_one: the features that hold only 0 and 1.
        flips, binary: up to ``flips`` of the ``binary`` features change between 0 and 1. With lies, each of
            them is also ``stepped``.
        lies: how many columns may be misreported. Each lie is one of three kinds, and a column takes one:
        groups: a group of one-hot columns changes to any other of them. "Missing" is one of the categories.
        stepped: a whole number moves by exactly 1, or a 0/1 feature is set to 0 or 1. See ``steps``.
        blank: NaN for most features. Any other may be left empty, and then takes this value while its
            ``absent`` column turns 1.
        names: the features' names for messages, if they have any.
    """

    radius: float
    p: float
    scale: Array
    low: Array
    high: Array
    rise: Array
    fall: Array
    absent: Array
    zero_one: Array
    flips: int
    binary: Array
    lies: int
    groups: tuple[Array, ...]
    stepped: Array
    blank: Array
    names: Sequence[Hashable] | None = None

    @property
    def discrete(self) -> bool:
        """Whether flips or lies are allowed."""
        return bool(self.flips or self.lies)

    @property
    def dial(self) -> str:
        """Which of ``radius``, ``flips`` and ``lies`` says how strong the attacker is."""
        return "radius" if self.radius or not self.discrete else "flips" if self.flips else "lies"

    @cached_property
    def per_row(self) -> bool:
        """Whether the box on δ differs from row to row."""
        limited = np.isfinite(self.low) | np.isfinite(self.high) | (self.absent >= 0)
        return bool(self.radius and np.any(limited & (self.scale > 0)))

    @cached_property
    def one_way(self) -> bool:
        """Whether some feature that moves continuously may only rise or only fall."""
        return bool(np.any((self.rise != self.fall) & (self.scale > 0)))

    @cached_property
    def stepping(self) -> Array:
        """The ``stepped`` features that a lie takes further than δ can, by position."""
        budget = self.radius * self.scale
        needs_lie = (budget > 0) & ((budget < 1) | (self.p < np.inf))  # under ℓp, a lie spares the ball
        return np.flatnonzero(self.stepped & (self.zero_one | needs_lie) & bool(self.lies))

    def steps(self, X: Array) -> tuple[Array, Array, Array]:
        """The ``stepping`` features, and the values that a lie can give them in each dense row: down, and up."""
        features = self.stepping
        down, up = self.step_targets(features, X[:, features], self.missing_cells(X, features))
        return features, down, up

    def step_targets(self, features: Array, values: Array, missing: Array | bool = False) -> list[Array]:
        """The values of cells after a step down, and up. ``features`` and ``missing`` broadcast against them.

        A value is NaN where the direction or the bounds forbid it. A missing whole number takes no step. A
        missing 0/1 feature can take both if its ``absent`` column is its own, and that then turns 0.
        """
        zero_one = self.zero_one[features]
        fillable = zero_one & self._has_own_marker[features]
        low, high = self.low[features], self.high[features]
        targets = []
        for step, way, end in ((-1.0, self.fall, 0.0), (1.0, self.rise, 1.0)):
            target = np.where(zero_one, end, np.add(values, step, dtype=float))
            changes = np.where(missing, fillable, step * (target - values) > 0)
            allowed = changes & way[features] & (low <= target) & (target <= high)
            targets.append(np.where(allowed, target, np.nan))
        return targets

    @cached_property
    def _has_own_marker(self) -> Array:
        markers, users = np.unique(self.absent[self.absent >= 0], return_counts=True)
        return np.isin(self.absent, markers[users == 1])

    def missing_cells(self, X: Matrix, features: Array) -> Array:
        """(rows, features): whether each cell of these features is missing."""
        markers = self.absent[features]
        missing = np.zeros((X.shape[0], len(features)), dtype=bool)
        missing[:, markers >= 0] = dense(X[:, markers[markers >= 0]]) != 0
        return missing

    def name(self, feature: int) -> str:
        """How a message refers to a feature."""
        return f"feature {feature}" if self.names is None else f"column {self.names[feature]!r}"

    def take(self, features: Array) -> "Region":
        """The continuous part of this region on some features, with no cell missing."""
        per_feature = ("scale", "low", "high", "rise", "fall", "zero_one", "binary", "stepped", "blank")
        chosen = {field: getattr(self, field)[features] for field in per_feature}
        return replace(self, **chosen, absent=np.full(len(features), -1), flips=0, lies=0, names=None)

    def quick(self) -> "Region":
        """This region if linear margins under it cost a matrix product, or else a larger one where they do."""
        if self.p == np.inf or not self.per_row:
            return self
        endless = np.full_like(self.scale, np.inf)
        return replace(self, low=-endless, high=endless, absent=np.full_like(self.absent, -1))

    def room(self, X: Array) -> tuple[Array, Array]:
        """The box −down ≤ δ ≤ up for each dense row of ``X`` (NumPy or Torch), before the ball cuts it.

        Bounds, missing cells, and frozen and one-way features all end up here. Entries may be infinite.
        """
        xp, key = namespace(X), (X.dtype, X.device)
        if key not in self._limits:  # a feature that cannot go down has its floor at +inf
            moves = self.scale > 0
            limits = (
                np.where(moves & self.fall, self.low, np.inf),
                np.where(moves & self.rise, self.high, -np.inf),
            )
            parts = (*limits, np.where(moves, self.scale, 1))
            self._limits[key] = [xp.asarray(part, dtype=X.dtype, device=X.device) for part in parts]
        floor, ceiling, unit = self._limits[key]
        down, up = (X - floor).clip(min=0) / unit, (ceiling - X).clip(min=0) / unit
        if self.absent.max(initial=-1) >= 0:
            absent = xp.asarray(self.absent, device=X.device)
            missing = (X[:, absent] != 0) & (absent >= 0)
            down, up = xp.where(missing, 0.0, down), xp.where(missing, 0.0, up)
        return down, up

    @cached_property
    def _limits(self) -> dict[tuple, list[Array]]:
        return {}

    def check(self, X: Matrix) -> None:
        """Refuse NumPy or sparse rows that lie outside the bounds, or that flips or lies make no sense of."""
        self.check_bounds(X, lambda row: f"Row {row} (counting from 0)")
        if self.flips and (unfit := self.binary & ~zero_one_columns(X)).any():
            raise InputError(
                f"Flips need features that are 0 or 1, and {self.name(unfit.argmax())} holds other values. "
                "Freeze it, or list the features that flip in `binary`."
            )
        for group in self.groups if self.lies else ():
            block = X[:, group]
            if not zero_one_columns(block).all() or block.sum(axis=1).max() > 1:
                raise InputError(f"Lies need one-hot columns, and the group of {self.name(group[0])} is not.")

    def check_bounds(self, X: Matrix, place: Callable[[int], str]) -> None:
        """Refuse a row outside the bounds; ``place`` says where it is. NaN passes."""
        if not np.isfinite([self.low, self.high]).any():
            return
        sizes = np.nan_to_num(abs(np.array([self.low, self.high])), posinf=0.0).max(axis=0)
        precision = np.finfo(X.dtype if X.dtype.kind == "f" else float).eps
        slack = max(4 * float(precision), 1e-12) * np.where(sizes > 0, sizes, 1)  # rounding is not a breach
        low, high = self.low - slack, self.high + slack
        least, most = column_extremes(X)
        for feature in np.flatnonzero(~((least >= low) & (most <= high))).tolist():
            values = dense(X[:, [feature]]).ravel()
            outside = (values < low[feature]) | (values > high[feature])
            if self.absent[feature] >= 0:
                outside &= dense(X[:, [self.absent[feature]]]).ravel() == 0
            if outside.any():
                row = int(outside.argmax())
                raise InputError(
                    f"{place(row)} lies outside the bounds: {self.name(feature)} is "
                    f"{values[row]:g}, not in [{self.low[feature]:g}, {self.high[feature]:g}]. "
                    "Widen the bounds or mend the row."
                )


def zero_one_columns(X: Matrix) -> Array:
    """Which columns hold nothing but 0 and 1, missing cells aside."""
    return column_kinds(X.tocsr() if is_sparse(X) else X) <= Kind.ZERO_ONE
