"""What one flip or one lie can do to a row.

A flip or a lie sets its cell in place of that cell's share of δ, and a column takes at most one. So the inputs
that a row can become are those that δ reaches from the changed row while the changed cells stay put.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.threat.region import Region


class Change(NamedTuple):
    """One flip or lie, made in each row that can make it.

    Attributes:
        budget: the field of the region that it counts against.
        columns: the feature that it changes, or the group.
        rows: the positions of the rows, rising.
        inputs: a copy of those rows with the change made.
    """

    budget: Literal["flips", "lies"]
    columns: Array
    rows: Array
    inputs: Array

    def rest(self, region: Region) -> Region:
        """What the attacker may still do to ``inputs``: δ and one change fewer, all in other columns."""
        scale = region.scale.copy()
        scale[self.columns] = 0
        left: dict = {self.budget: getattr(region, self.budget) - 1}
        return replace(locked(region, self.columns), scale=scale, **left)


def single_changes(region: Region, X: Array, wanted: Callable[[], Array] | None = None) -> Iterator[Change]:
    """Every single flip and lie that the region allows in dense rows, one at a time.

    ``wanted`` is asked before each change for a mask of the rows that are still of interest. A row is safe if it is
    safe under δ alone and, for each of these changes, ``change.inputs`` is safe under ``change.rest(region)``.

    >>> from rhobust import Threat
    >>> region = Threat(flips=1).region(2)
    >>> [change.inputs.tolist() for change in single_changes(region, np.array([[0.0, 1.0]]))]
    [[[1.0, 1.0]], [[0.0, 0.0]]]
    """
    for budget, columns, able, edit in _edits(region, X):
        rows = np.flatnonzero(able if wanted is None else able & wanted())
        if len(rows):
            inputs = X[rows]
            for feature, value in edit.items():
                inputs[:, feature] = value[rows] if np.ndim(value) else value
            yield Change(budget, columns, rows, inputs)


def _edits(region: Region, X: Array) -> Iterator[tuple[Literal["flips", "lies"], Array, Array, dict]]:
    """For each change: its budget, its columns, which rows can make it, and {feature: new value}."""
    for group in region.groups if region.lies else ():
        for category in group:
            yield "lies", group, X[:, category] == 0, dict.fromkeys(group, 0) | {category: 1}
    flips, steps, blanks = flipping(region), stepping(region), blanking(region)
    for feature in np.flatnonzero(flips | steps | blanks):
        columns, marker = np.array([feature]), region.absent[feature]
        missing = region.missing_cells(X, columns)[:, 0]
        for target in region.step_targets(columns, X[:, feature], missing):
            able = ~np.isnan(target)
            if flips[feature]:
                yield "flips", columns, able & ~missing, {feature: target}
            if steps[feature]:
                yield "lies", columns, able, {feature: target} | ({marker: 0} if marker >= 0 else {})
        if blanks[feature]:
            yield "lies", columns, ~missing, {feature: region.blank[feature], marker: 1}


def flipping(region: Region) -> Array:
    """Which features a flip may change."""
    return region.binary & bool(region.flips)


def stepping(region: Region) -> Array:
    """Which features a lie may move by one step."""
    steps = np.zeros(len(region.scale), dtype=bool)
    steps[region.stepping] = True
    return steps


def blanking(region: Region) -> Array:
    """Which features a lie may leave empty."""
    return ~np.isnan(region.blank) & (region.absent >= 0) & bool(region.lies)


def entangled(region: Region) -> Array:
    """The features that δ moves and that a flip or lie can set, which takes them out of the ball."""
    return (region.radius * region.scale > 0) & (flipping(region) | stepping(region) | blanking(region))


def locked(region: Region, features: Array) -> Region:
    """The region without flips or lies in these features (positions), nor in a group that holds one."""
    chosen = np.zeros(len(region.scale), dtype=bool)
    chosen[features] = True
    return replace(
        region,
        binary=region.binary & ~chosen,
        stepped=region.stepped & ~chosen,
        blank=np.where(chosen, np.nan, region.blank),
        groups=tuple(group for group in region.groups if not chosen[group].any()),
    )
