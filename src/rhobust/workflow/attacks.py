"""The attacks that a report found, as a person would make them: in each column's own steps, and no more."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, dense, is_sparse
from rhobust.evaluation.report import Report
from rhobust.models.base import Found
from rhobust.workflow.parts import Name, Parts, added, difference

#: A column's step is the least power of ten, down to this many decimals, of which all its values are multiples.
MOST_DECIMALS = 4
#: A value this close to a multiple of the step, in steps, is on it.
ON_STEP = 1e-6
#: Needless changes are undone, and each part's gain measured, only among this many of the parts changed most.
MOST_PARTS = 150


@dataclass(frozen=True)
class Attack:
    """An allowed change that turns one right answer into a wrong one.

    Attributes:
        change: {part: (from, to)}, those that gain the attacker most coming first.
        in_steps: whether every column takes a value in the steps that its other values have.
    """

    row: int
    change: dict[Name, tuple[Any, Any]]
    in_steps: bool


@dataclass(frozen=True, eq=False)
class Attacks:
    """The inputs found for some of a report's rows."""

    report: Report
    parts: Parts
    found: Found

    @classmethod
    def of(cls, report: Report, parts: Parts, most: int | None = None) -> "Attacks":
        """For every row that the attack broke, or for the ``most`` that stood nearest to the boundary."""
        found = report.found
        nearest = np.sort(np.argsort(report.margins.clean[found.rows], kind="stable")[:most])
        return cls(report, parts, Found(found.rows[nearest], found.inputs[nearest]))

    @cached_property
    def _before(self) -> Matrix:
        return self.report.case.X[self.found.rows]

    @cached_property
    def gains(self) -> dict[int, float]:
        """Each part's share of the margin that the attacker takes, the largest first."""
        if not len(self.found.rows):
            return {}
        undo = difference(self._before, self.found.inputs)
        often = np.argsort(-np.bincount(self.parts.owners[undo.indices]), kind="stable")[:MOST_PARTS]
        undo = undo @ sparse.diags_array(np.isin(self.parts.owners, often), dtype=float)
        labels = self.report.labels[self.found.rows]
        gains = self.parts.effects(self.report.matrix_scores, self.found.inputs, labels, undo).sum(axis=0)
        gains = gains.clip(min=0) / (gains.clip(min=0).sum() or 1)
        return {part: float(gains[part]) for part in sorted(often.tolist(), key=lambda part: -gains[part])}

    def plain(self) -> list[Attack]:
        """Each attack in whole steps if that still breaks the row, and without changes that it does not need."""
        if not len(self.found.rows):
            return []
        stepped = self._stepped()
        in_steps = self._breaks(stepped, np.arange(stepped.shape[0]))
        in_steps |= np.diff(difference(stepped, self.found.inputs).indptr) == 0  # a tie was found, and stands
        inputs = self._pruned(_where(in_steps, stepped, self.found.inputs))
        changes: list[dict[Name, tuple[Any, Any]]] = [{} for _ in self.found.rows]
        for part, rows in self._changed(inputs):
            name = self.parts.name(part)
            before, after = self.parts.values(part, self._before[rows]), self.parts.values(part, inputs[rows])
            for row, old, new in zip(rows, self._as_given(part, rows, before), after, strict=True):
                changes[row][name] = old, new
        return list(map(Attack, self.found.rows.tolist(), changes, in_steps.tolist()))

    def _as_given(self, part: int, rows: Array, values: Array) -> Array:
        """A rare category shares its column in the matrix, so its name comes from the table."""
        column, table = self.parts.column(part), self.report.X
        if column.categories is not None and hasattr(table, "iloc") and column.name in table:
            return table[column.name].to_numpy()[self.found.rows[rows]]
        return values

    def _changed(self, inputs: Matrix) -> list[tuple[int, Array]]:
        """Each changed part with the rows that it is changed in, in order of gain."""
        edits = difference(inputs, self._before).tocsc()
        parts = np.unique(self.parts.owners[np.flatnonzero(np.diff(edits.indptr))]).tolist()
        parts.sort(key=lambda part: -self.gains.get(part, 0))
        return [(part, np.unique(edits[:, self.parts.features(part)].indices)) for part in parts]

    def _breaks(self, inputs: Matrix, places: Array) -> Array:
        rows = self.found.rows[places]
        return self.report.decide(Found(rows, inputs)) != self.report.labels[rows]

    def _stepped(self) -> Matrix:
        """The inputs with each change rounded to its column's step: up where the threat allows, or else down."""
        region, edits = self.report.case.region, difference(self.found.inputs, self._before).tocoo()
        if not edits.nnz:
            return self.found.inputs
        rows, features = edits.row, edits.col
        old, new = (dense(X[rows, features]).ravel().astype(float) for X in (self._before, self.found.inputs))
        per_unit, direction = _steps_per_unit(self.report.case.X, features), np.sign(edits.data)
        steps = direction * new * per_unit
        further = direction * np.ceil(steps) / per_unit
        within = (abs(further - old) <= region.radius * region.scale[features]) & (region.p == math.inf)
        within &= (region.low[features] <= further) & (further <= region.high[features])
        nearer = direction * np.maximum(np.floor(steps + ON_STEP) / per_unit, direction * old)
        values = np.where(np.isnan(per_unit), new, np.where(within, further, nearer))
        if is_sparse(self.found.inputs):
            return added(self.found.inputs, sparse.csr_array((values - new, (rows, features)), edits.shape))
        stepped = self.found.inputs.copy()
        stepped[rows, features] = values
        return stepped

    def _pruned(self, inputs: Matrix) -> Matrix:
        """The inputs with each part put back where the row breaks without it, the least gainful first."""
        changed = self._changed(inputs)
        if is_sparse(inputs) or len(changed) > MOST_PARTS:
            return inputs
        for part, rows in reversed(changed):
            trial, features = inputs[rows], self.parts.features(part)
            trial[:, features] = self._before[rows][:, features]
            needless = self._breaks(trial, rows)
            inputs[rows[needless]] = trial[needless]
        return inputs


def _where(flags: Array, chosen: Matrix, other: Matrix) -> Matrix:
    """Rows of ``chosen`` where flagged, and of ``other`` elsewhere."""
    if not is_sparse(other):
        return np.where(flags[:, None], chosen, other)
    return sparse.csr_array(sparse.vstack([other, chosen]))[np.arange(len(flags)) + flags * len(flags)]


def _steps_per_unit(X: Matrix, features: Array) -> Array:
    """For each of ``features``, 1 if it is whole, 100 if it has cents, and so on. NaN if it has no steps."""
    wanted, places = np.unique(features, return_inverse=True)
    cells, per_unit = sparse.csc_array(X[:, wanted]), np.full(len(wanted), np.nan)
    columns = np.repeat(np.arange(len(wanted)), np.diff(cells.indptr))
    for decimals in range(MOST_DECIMALS, -1, -1):
        steps = cells.data.astype(float) * 10**decimals
        off_step = np.bincount(columns, abs(steps - steps.round()) > ON_STEP, len(wanted)) > 0
        per_unit[~off_step] = 10**decimals
    return per_unit[places]
