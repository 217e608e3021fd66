"""Features as people name them, by position or by column name, turned into arrays."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, choices, listing

#: Some features: a name or a position, a list of them, or one flag for each feature.
Selection: TypeAlias = Hashable | Iterable[Hashable]
#: A number for each feature: one for all, an array that broadcasts, or a mapping or Series by feature.
PerFeature: TypeAlias = Any


class Features:
    """The features of one row: their shape and, for a table, their names."""

    def __init__(self, shape: int | Sequence[int], names: Iterable[Hashable] | None = None) -> None:
        self.shape = tuple(np.atleast_1d(shape).tolist())
        self.count = math.prod(self.shape)
        self.names = None if names is None else list(names)
        self._positions = {name: position for position, name in enumerate(self.names or ())}

    @property
    def labels(self) -> list[Hashable]:
        """Each feature's name, or else its position."""
        return self.names or [*range(self.count)]

    def chosen(self, flags: Array) -> list[Hashable]:
        """The names, or else the positions, of the flagged features."""
        positions = np.flatnonzero(flags).tolist()
        return [position if self.names is None else self.names[position] for position in positions]

    def listing(self, flags: Array) -> str:
        """The flagged features, for a message."""
        kind = "the features at positions (from 0) " if self.names is None else ""
        return kind + listing(self.chosen(flags))

    def position(self, feature: Hashable, argument: str) -> int:
        """Where a feature is. A column's name wins over a position that looks the same."""
        if feature in self._positions:
            return self._positions[feature]
        if isinstance(feature, Integral) and -self.count <= int(feature) < self.count:
            return int(feature) % self.count
        if self.names is None:
            raise InputError(
                f"{argument} names the feature {feature!r}, but X has no column names: "
                f"use positions from 0 to {self.count - 1}, or pass a DataFrame."
            )
        raise InputError(f"{argument} names the unknown column {feature!r}. {choices(feature, self.names)}")

    def mask(self, features: Selection, argument: str) -> Array:
        """One flag per feature."""
        items = as_list(features)
        if items and np.asarray(items).dtype == bool:
            return self.values(features, 0, argument) != 0
        chosen = np.zeros(self.count, dtype=bool)
        chosen[[self.position(feature, argument) for feature in items]] = True
        return chosen

    def values(self, given: PerFeature, default: float, argument: str) -> Array:
        """One number per feature, with ``default`` for those that ``given`` leaves out."""
        result = np.full(self.count, np.nan)
        stated = np.zeros(self.count, dtype=bool)
        in_order = hasattr(given, "iloc") and self.names is None and len(given) == self.count
        try:
            if hasattr(given, "items") and not in_order:
                for feature, value in given.items():
                    position = self.position(feature, argument)
                    if stated[position]:
                        raise InputError(f"{argument} names {self.labels[position]!r} twice.")
                    result[position], stated[position] = value, value is not None
            elif given is not None:
                listed = isinstance(given, list | tuple)
                stated[:] = self._flat(np.array(given, object) != np.array(None)) if listed else True
                result[:] = self._flat(np.asarray(given, dtype=float))
        except InputError:
            raise
        except (TypeError, ValueError, OverflowError):
            raise InputError(
                f"{argument} must be a number, or one number for each of the {self.count} features."
            ) from None
        if np.isnan(result[stated]).any():
            raise InputError(f"{argument} holds NaN. Give a number for every feature.")
        return np.where(stated, result, default)

    def singles_out(self, given: PerFeature) -> bool:
        """Whether ``given`` names some features and not others. A table of them all says nothing of any one."""
        return by_feature(given) and len(given) < self.count

    def _flat(self, array: Array) -> Array:
        return array if array.shape == (self.count,) else np.broadcast_to(array, self.shape).ravel()


def by_feature(given: PerFeature) -> bool:
    """Whether ``given`` picks its features out by name, as a dictionary does."""
    return isinstance(given, Mapping)


def as_list(items: Any) -> list[Any]:
    """A list from one item, several, or None."""
    if items is None:
        return []
    return [items] if isinstance(items, str) or not hasattr(items, "__iter__") else list(items)
