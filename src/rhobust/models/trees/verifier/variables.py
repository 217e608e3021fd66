"""An ensemble restated on variables, each of which the attacker changes independently of the others."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array, Matrix, dense
from rhobust.models.base import UnreadableError
from rhobust.models.trees.model import TreeEnsemble
from rhobust.models.trees.pullback import Splits
from rhobust.models.trees.sources import Sources
from rhobust.threat import Region


class _Variable(NamedTuple):
    """A column with its marker or -1, or else a group of one-hot columns."""

    column: int = -1
    marker: int = -1
    group: tuple[int, ...] = ()


def on_variables(ensemble: TreeEnsemble, region: Region, X: Matrix) -> TreeEnsemble:
    """The same function of rows like ``X``, with ``sources`` in which no two features change together."""
    used = np.flatnonzero(np.bincount(ensemble.feature[ensemble.feature >= 0]))
    old = ensemble.sources.take(used) if ensemble.sources else Sources.plain(used)
    merger = _Merger(ensemble, region, X)
    positions: dict[_Variable, int] = {}
    for i, feature in enumerate(used.tolist()):
        nodes = merger.splits.nodes_on(feature)
        if i in old.groups:
            variable = merger.category(nodes, old.groups[i])
        else:
            variable = merger.number(nodes, int(old.column[i]), int(old.marker[i]))
        merger.splits.feature[nodes] = positions.setdefault(variable, len(positions))
    sources = Sources(
        np.array([variable.column for variable in positions], dtype=int),
        np.array([variable.marker for variable in positions], dtype=int),
        {i: np.array(variable.group) for variable, i in positions.items() if variable.group},
    )
    return replace(merger.splits.ensemble(), sources=sources)


class _Merger:
    """Finds the variable behind each feature, and restates the feature's splits on it."""

    def __init__(self, ensemble: TreeEnsemble, region: Region, X: Matrix) -> None:
        self.splits, self.region, self.X = Splits(ensemble), region, X
        groups = [tuple(group.tolist()) for group in region.groups] if region.lies else []
        self.group_of = {column: group for group in groups for column in group}
        emptied_or_filled = ~np.isnan(region.blank) | (region.stepped & region.zero_one)
        #: The columns whose marker a lie can change, and for each such marker its column.
        self.toggles = emptied_or_filled & (region.absent >= 0) & bool(region.lies)
        self.marked_by = {int(region.absent[j]): j for j in np.flatnonzero(self.toggles).tolist()}
        self.moves = (region.scale > 0) | region.binary | (region.stepped & bool(region.lies))
        self._require(np.isin(region.absent, list(self.marked_by)).sum() == len(self.marked_by))

    def category(self, nodes: Array, columns: Array) -> _Variable:
        """For splits on the position of the column that is set among ``columns``."""
        own = columns.tolist()
        group = self.group_of.get(own[0])
        if group is None:
            self._require(all(map(self._stays, own)))
            return _Variable(group=tuple(own))
        self._require(sorted(group) == sorted(own))
        if group != tuple(own):
            self.splits.tabulate(nodes, np.array([own.index(column) for column in group], dtype=float))
        return _Variable(group=group)

    def number(self, nodes: Array, column: int, marker: int) -> _Variable:
        """For splits on a column that is missing where ``marker`` is set."""
        if self.toggles[column]:
            self._require(marker in (-1, self.region.absent[column]))
            if marker < 0:
                self.splits.send_missing_as(nodes, self._filler(column))
            return _Variable(column, int(self.region.absent[column]))
        if column in self.group_of:
            self._require(marker < 0)
            self.splits.tabulate(nodes, np.equal(self.group_of[column], column).astype(float))
            self.splits.send_missing_as(nodes, 0.0)
            return _Variable(group=self.group_of[column])
        if column in self.marked_by:
            self._require(marker < 0)
            self.splits.tabulate(nodes, np.zeros(1))
            self.splits.send_missing_as(nodes, 1.0)
            return _Variable(self.marked_by[column], column)
        self._require(marker < 0 or self._stays(marker))
        return _Variable(column, marker)

    def _stays(self, column: int) -> bool:
        return not (self.moves[column] or column in self.group_of or column in self.marked_by)

    def _filler(self, column: int) -> float:
        """The one value that the column holds wherever it is missing."""
        values, markers = dense(self.X[:, [column, self.region.absent[column]]]).T
        blank = self.region.blank[[column]].astype(values.dtype)
        fillers = np.unique(np.append(values[markers != 0], blank[~np.isnan(blank)]))
        if len(fillers) > 1:
            raise UnreadableError(f"{self.region.name(column)} holds different values where it is missing")
        return float(fillers[0]) if len(fillers) else 0.0

    @staticmethod
    def _require(fits: bool) -> None:
        if not fits:
            raise UnreadableError("the threat does not treat categories and missing cells as the model does")
