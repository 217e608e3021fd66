"""Flips and lies as numbered edits, of which a move holds a few."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.threat import Region
from rhobust.threat.discrete import blanking, flipping, stepping

#: Stands in a place of a move that holds no edit.
NO_EDIT = -1


class Edits:
    """Every flip and lie of a region. A move has one place for each flip and each lie that it may make.

    Attributes:
        column: the column that each edit writes to. For a change of category, the new category's.
        step: 1 if it raises that column, -1 if it lowers it, and 0 if it leaves the cell empty.
        group: the position of its group of one-hot columns, or -1.
        choices: for each place of a move, the edits that may stand there.
    """

    def __init__(self, region: Region) -> None:
        self._region = region
        flips, lies = _steps(region, flipping(region)), _steps(region, stepping(region))
        lies += [(column, 0, -1) for column in np.flatnonzero(blanking(region)).tolist()]
        if region.lies:
            lies += [(column, 1, at) for at, group in enumerate(region.groups) for column in group]
        self.column, self.step, self.group = np.array(flips + lies, dtype=int).reshape(-1, 3).T
        self._is_flip = np.arange(len(self)) < len(flips)
        self._subject = np.where(self.group >= 0, -1 - self.group, self.column)  # each takes one edit at most
        self.choices: list[Array] = []
        for kind, allowance in ((self._is_flip, region.flips), (~self._is_flip, region.lies)):
            self.choices += [np.flatnonzero(kind)] * min(allowance, len(np.unique(self._subject[kind])))

    def __len__(self) -> int:
        return len(self.column)

    def held(self, X: Array) -> Array:
        """For dense rows, the column that is set in each group of one-hot columns, or -1."""
        held = np.full((len(X), len(self._region.groups)), -1)
        for at, group in enumerate(self._region.groups):
            held[:, at] = np.where(X[:, group].any(axis=1), group[X[:, group].argmax(axis=1)], -1)
        return held

    def values(self, X: Array, rows: Array, edits: Array) -> Array:
        """What each edit writes to its column in the dense row at the same position. NaN where it cannot."""
        region, column, step = self._region, self.column[edits], self.step[edits]
        before, marker = X[rows, column], region.absent[column]
        missing = (marker >= 0) & (X[rows, marker] != 0)
        down, up = region.step_targets(column, before, missing)
        stepped: Array = np.where(step > 0, up, down)
        overshoots = abs(stepped.astype(X.dtype) - stepped) >= 1  # a whole number too large for its type
        stepped[overshoots | (missing & self._is_flip[edits])] = np.nan
        emptied = np.where(missing, np.nan, region.blank[column])
        regrouped = np.where(before == 0, 1.0, np.nan)
        return np.where(self.group[edits] >= 0, regrouped, np.where(step == 0, emptied, stepped))

    def possible(self, X: Array, rows: Array, edits: Array) -> Array:
        """Whether the dense rows ``X[rows]`` can each take the edit at the same position, by itself."""
        return (edits != NO_EDIT) & ~np.isnan(self.values(X, rows, edits))

    def allowed(self, X: Array, rows: Array, edits: Array) -> Array:
        """``edits`` (rows, candidates, places) less those that are impossible, or that edit a column again."""
        if not edits.size:
            return edits
        kept = self.possible(X, rows[:, None, None], edits)
        subjects = self._subject[edits]
        for place in range(1, edits.shape[-1]):
            repeats = kept[..., :place] & (subjects[..., :place] == subjects[..., place, None])
            kept[..., place] &= ~repeats.any(axis=-1)
        return np.where(kept, edits, NO_EDIT)


def _steps(region: Region, features: Array) -> list[tuple[int, int, int]]:
    """(column, step, no group) for each direction in which the flagged features may go."""
    rises = [(column, 1, -1) for column in np.flatnonzero(features & region.rise).tolist()]
    return rises + [(column, -1, -1) for column in np.flatnonzero(features & region.fall).tolist()]
