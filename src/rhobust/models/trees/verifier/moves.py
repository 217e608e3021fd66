"""What an attacker can do to each variable of a row, what that costs, and the input that results."""

from dataclasses import replace
from enum import IntEnum

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, dense, is_sparse
from rhobust.models.trees.sources import Sources
from rhobust.threat import Region
from rhobust.threat.ball import norm

#: The columns of an array of strengths, which has a line for each row.
DIALS = ("radius", "flips", "lies")


class Mode(IntEnum):
    """The ways in which a variable gets its new value."""

    MOVE = 0
    FLIP = 1
    STEP_DOWN = 2
    STEP_UP = 3
    #: A number is left empty, or a category becomes any other.
    REPLACE = 4


class Moves:
    """A region, seen through the variables that ``sources`` lists.

    The attacker has up to three resources: the ball of a finite norm (of which a move uses its share to the
    power p), flips and lies. If there are several, their sum is one more. The last is the one that guides
    the search.

    Attributes:
        scale: (variables,) the unit of distance; inf for a category, which has no distances.
        resources: (resources, 3) what each counts of the ball, the flips and the lies. A box has one that
            counts nothing.
        fees: (modes, resources) what each mode costs, apart from the ball.
    """

    def __init__(self, region: Region, sources: Sources) -> None:
        self.region, self.sources = region, sources
        self.modes = len(Mode) if region.lies else Mode.FLIP + 1 if region.flips else 1
        self.is_number = sources.column >= 0
        self.scale = np.where(self.is_number, region.scale[sources.column], np.inf)
        limited = np.eye(3)[
            [region.p < np.inf and region.dial == "radius", region.flips > 0, region.lies > 0]
        ]
        self.resources = limited if len(limited) == 1 else np.vstack([limited, limited.sum(axis=0)])
        kinds = np.array([[0, mode == Mode.FLIP, mode > Mode.FLIP] for mode in range(self.modes)])
        self.fees = kinds @ self.resources.T
        lying = {column for group in region.groups for column in group.tolist()}
        self._categories = {i: len(group) for i, group in sources.groups.items() if group[0] in lying}
        # The region on the variables' columns, followed by the markers that hold them still.
        markers = region.absent[sources.column]
        self._columns = np.concatenate([sources.column, markers])
        absent = np.append(
            np.where(markers >= 0, len(markers) + np.arange(len(markers)), -1), [-1] * len(markers)
        )
        # As an ℓ1 ball it keeps the steps that a smaller box would need.
        self._narrow = replace(
            region.take(self._columns), absent=absent.astype(int), lies=region.lies, groups=(), p=1.0
        )

    def budgets(self, strengths: Array) -> Array:
        """(rows, resources): what each row may spend."""
        return np.column_stack([np.ones(len(strengths)), strengths[:, 1:]]) @ self.resources.T

    def ranges(self, X: Matrix, radii: Array) -> Array:
        """(rows, variables, modes, 3): the value that a mode starts from, and the least and greatest it gives.

        A start of NaN is the missing value. A mode that is not allowed has an empty range.
        """
        values, cells = self.sources.gather(X), dense(X[:, self._columns]).astype(float)
        ranges = np.full((*values.shape, self.modes, 3), [0.0, np.inf, -np.inf])
        ranges[:, :, Mode.MOVE] = self._continuous(values, cells, radii)
        if self.region.flips:
            ranges[:, :, Mode.FLIP] = _points(self._flipped(values, cells))
        if self.region.lies:
            self._add_lies(ranges, values, cells)
        return ranges

    def _continuous(self, values: Array, cells: Array, radii: Array) -> Array:
        count, known = values.shape[1], np.nan_to_num(values)
        down, up = (room[:, :count] > 0 for room in self._narrow.room(cells))
        reach = radii[:, None] * np.where(self.is_number, self.scale, 0.0)
        low = np.where(down & self.is_number, np.maximum(known - reach, self._narrow.low[:count]), known)
        high = np.where(up & self.is_number, np.minimum(known + reach, self._narrow.high[:count]), known)
        return np.stack([values, low, high], axis=-1)

    def _flipped(self, values: Array, cells: Array) -> Array:
        region, count = self._narrow, values.shape[1]
        missing = (cells[:, region.absent] != 0) & (region.absent >= 0)
        rises = (cells == 0) & region.rise & (region.high >= 1)
        falls = (cells == 1) & region.fall & (region.low <= 0)
        allowed = (region.binary & ~missing & (rises | falls))[:, :count] & self.is_number
        return np.where(allowed, 1 - values, np.nan)

    def _add_lies(self, ranges: Array, values: Array, cells: Array) -> None:
        stepping, down, up = self._narrow.steps(cells)
        own = np.isin(stepping, np.flatnonzero(self.is_number))
        ranges[:, stepping[own], Mode.STEP_DOWN] = _points(down[:, own])
        ranges[:, stepping[own], Mode.STEP_UP] = _points(up[:, own])
        emptied = self.is_number & ~np.isnan(self.region.blank[self.sources.column]) & ~np.isnan(values)
        ranges[emptied & (self.sources.marker >= 0), Mode.REPLACE] = np.nan, 0.0, 0.0
        for variable, count in self._categories.items():
            ranges[:, variable, Mode.REPLACE] = 0.0, 0.0, count - 1

    def sizes(self, starts: Array, values: Array, modes: Array) -> Array:
        """(rows, 3): the radius, flips and lies that it takes to reach ``values``."""
        moved = (modes == Mode.MOVE) & (abs(values - starts) > 0)
        delta = np.divide(values - starts, self.scale, where=moved, out=np.zeros_like(values))
        radii = norm(np.pad(delta, ((0, 0), (0, 1))), self.region.p)
        return np.column_stack([radii, (modes == Mode.FLIP).sum(axis=1), (modes > Mode.FLIP).sum(axis=1)])

    def inputs(self, X: Matrix, values: Array) -> Matrix:
        """The rows with their variables set to ``values``, which the rows' dtype must be able to hold."""
        old, sources = self.sources.gather(X), self.sources
        changed = (values != old) & ~(np.isnan(values) & np.isnan(old))
        row, variable = np.nonzero(changed & self.is_number)
        new, column, marker = values[row, variable], sources.column[variable], sources.marker[variable]
        writes = [
            (row, column, np.where(np.isnan(new), self.region.blank[column], new)),
            (row[marker >= 0], marker[marker >= 0], np.isnan(new[marker >= 0])),
        ]
        for i, group in sources.groups.items():
            for positions, value in ((old[:, i], 0.0), (values[:, i], 1.0)):
                row = np.flatnonzero(changed[:, i] & ~np.isnan(positions))
                writes.append((row, group[positions[row].astype(int)], np.full(len(row), value)))
        return _written(X, *map(np.concatenate, zip(*writes, strict=True)))


def _points(values: Array) -> Array:
    """Ranges of one value each, and empty ones for NaN."""
    return np.where(np.isnan(values)[..., None], [0.0, np.inf, -np.inf], values[..., None])


def _written(X: Matrix, rows: Array, columns: Array, values: Array) -> Matrix:
    """A copy of ``X`` with some cells replaced. A sparse one stores no zeros."""
    if not is_sparse(X):
        result = X.copy()
        result[rows, columns] = values
        return result
    touched = sparse.csr_array((np.ones(len(rows), X.dtype), (rows, columns)), X.shape)
    new = sparse.csr_array((values.astype(X.dtype), (rows, columns)), X.shape)
    result = type(X)(X - X.multiply(touched) + new)
    result.indices, result.indptr = (
        result.indices.astype(X.indices.dtype),
        result.indptr.astype(X.indptr.dtype),
    )
    return result
