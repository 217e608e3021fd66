"""Flips and lies as numbered edits, of which a move holds a few."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.threat import Region

#: Stands in a place of a move that holds no edit.
NO_EDIT = -1


class Edits:
    """Every flip and lie of a region. A move has one place for each flip and each lie that it may make.

    Attributes:
        column: the column that each edit writes to. For a change of category, the new category's.
        step: what it adds to that column: 1 or -1, or 0 if it leaves the cell empty.
        group: the position of its group of one-hot columns, or -1.
        choices: for each place of a move, the edits that may stand there.
    """

    def __init__(self, region: Region) -> None:
        self._region = region
        flips = _steps(region, region.binary & (region.flips > 0))
        lies = []
        if region.lies:
            lies += _steps(region, region.stepped)
            lies += [(column, 0, -1) for column in np.flatnonzero(~np.isnan(region.blank))]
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

    def possible(self, X: Array, rows: Array, edits: Array) -> Array:
        """Whether the dense rows ``X[rows]`` can each take the edit at the same position, by itself."""
        region, column, step = self._region, self.column[edits], self.step[edits]
        after, marker = X[rows, column].astype(float) + step, region.absent[column]
        present = (marker < 0) | (X[rows, marker] == 0)
        in_bounds = (after >= region.low[column]) & (after <= region.high[column])
        stays_binary = ~self._is_flip[edits] | (after == 0) | (after == 1)
        fits = np.where(self.group[edits] >= 0, after == 1, (step == 0) | (in_bounds & stays_binary))
        return (edits != NO_EDIT) & present & fits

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
    rises = [(column, 1, -1) for column in np.flatnonzero(features & region.rise)]
    return rises + [(column, -1, -1) for column in np.flatnonzero(features & region.fall)]
