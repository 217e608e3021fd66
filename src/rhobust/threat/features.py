"""Features as people name them, by position or by column name, turned into arrays."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, choices


class Features:
    """The features of one row: their shape and, for a table, their names."""

    def __init__(self, shape: int | Sequence[int], names: Sequence[Any] | None = None) -> None:
        self.shape = tuple(np.atleast_1d(shape).tolist())
        self.count = math.prod(self.shape)
        self.names = None if names is None else list(names)
        self._positions = {name: position for position, name in enumerate(self.names or ())}

    def position(self, feature: Any, argument: str) -> int:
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

    def mask(self, features: Any, argument: str) -> Array:
        """One flag per feature, from a name, a list of names or positions, or flags."""
        if np.ndim(features) and np.asarray(features).dtype == bool:
            return self.values(features, 0, argument) != 0
        chosen = np.zeros(self.count, dtype=bool)
        chosen[[self.position(feature, argument) for feature in as_list(features)]] = True
        return chosen

    def values(self, given: Any, default: float, argument: str) -> Array:
        """One number per feature, from a number, an array that broadcasts, or a mapping by feature."""
        result = np.full(self.count, default, dtype=float)
        in_order = hasattr(given, "iloc") and self.names is None and len(given) == self.count
        try:
            if hasattr(given, "items") and not in_order:
                for feature, value in given.items():
                    result[self.position(feature, argument)] = default if value is None else value
            elif given is not None:
                if isinstance(given, list | tuple):
                    given = [default if value is None else value for value in given]
                result[:] = np.broadcast_to(np.asarray(given, dtype=float), self.shape).ravel()
        except InputError:
            raise
        except (TypeError, ValueError):
            raise InputError(
                f"{argument} must be a number, or one number for each of the {self.count} features."
            ) from None
        if np.isnan(result).any():
            raise InputError(f"{argument} holds NaN. Give a number for every feature.")
        return result


def as_list(items: Any) -> list[Any]:
    """A list from one item, several, or None."""
    if items is None:
        return []
    return [items] if isinstance(items, str) or not hasattr(items, "__iter__") else list(items)
