"""The moves that a block of rows can make, and the inputs that they lead to."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, dense, is_sparse, row_cells
from rhobust.models.base import Case
from rhobust.models.black_box.edits import NO_EDIT, Edits
from rhobust.threat.ball import best_move, norm
from rhobust.threat.discrete import entangled
from rhobust.threat.steps import rounded_move

#: Takes a move on the surface of a ball far enough inside that the rounding of its norm cannot matter.
_INSIDE = 1 - 1e-13


class Moves(NamedTuple):
    """Several candidate moves for each of some rows.

    Attributes:
        delta: (rows, candidates, moving features): the continuous part, in units of the radius.
        edits: (rows, candidates, places): the flips and lies.
    """

    delta: Array
    edits: Array

    def broadcast(self) -> "Moves":
        """The same moves, with a part that all of a row's candidates share repeated for each."""
        shape = np.broadcast_shapes(self.delta.shape[:2], self.edits.shape[:2])
        return Moves(*(np.broadcast_to(part, (*shape, part.shape[2])) for part in self))

    def take(self, rows: Array) -> "Moves":
        return Moves(self.delta[rows], self.edits[rows])

    def pick(self, candidates: Array) -> "Moves":
        """One candidate of each row."""
        rows = np.arange(len(candidates))
        return Moves(*(part[rows, candidates, None] for part in self.broadcast()))

    def put(self, rows: Array, moves: "Moves") -> None:
        self.delta[rows], self.edits[rows] = moves


class Space:
    """A block of rows and what each may do. A ``size`` above 1 stretches the radius, but never the bounds.

    Attributes:
        moving: the features that move continuously.
        x: the rows as a dense array.
        cells: how many numbers one candidate takes.
    """

    def __init__(self, case: Case, edits: Edits) -> None:
        region = self._region = case.region
        self._X = sparse.csr_array(case.X) if is_sparse(case.X) else case.X
        self.p, self.edits, self.x = region.p, edits, dense(case.X)
        self.moving = np.flatnonzero((region.scale > 0) & (region.rise | region.fall) & (region.radius > 0))
        self.unit = region.radius * region.scale[self.moving]
        self.origin = self.x[:, self.moving].astype(float)
        self.cells = row_cells(case.X) + len(self.moving) + len(edits.choices)
        self._down, self._up = (
            side[:, self.moving] / region.radius for side in region.room(self.x.astype(float))
        )
        self._held, self._entangled = edits.held(self.x), entangled(region).any()

    def still(self) -> Moves:
        """For each row, the move that changes nothing."""
        shape = (len(self.x), 1)
        return Moves(
            np.zeros((*shape, len(self.moving))), np.full((*shape, len(self.edits.choices)), NO_EDIT)
        )

    def size(self, delta: Array) -> Array:
        """How many radii long each move is."""
        return norm(delta, self.p) if len(self.moving) else np.zeros(delta.shape[:-1])

    def boxed(self, rows: Array, delta: Array) -> Array:
        """δ within the bounds and the allowed directions."""
        return np.minimum(np.maximum(delta, -self._down[rows, None]), self._up[rows, None])

    def fitted(self, rows: Array, delta: Array, size: Array | float = 1.0) -> Array:
        """δ within the box and the ball."""
        delta = self.boxed(rows, delta)
        if self.p == math.inf:
            return delta.clip(-size, size)
        return delta * (_INSIDE * size / np.maximum(self.size(delta)[..., None], size))

    def allowed(self, rows: Array, moves: Moves) -> Moves:
        """The moves with their edits allowed ones, and with no δ spent on a cell that an edit sets."""
        moves = Moves(moves.delta, self.edits.allowed(self.x, rows, moves.edits))
        if not self._entangled:
            return moves
        delta, edits = moves.broadcast()
        columns = np.where(edits == NO_EDIT, -1, self.edits.column[edits])
        return Moves(np.where((columns[..., None] == self.moving).any(axis=2), 0, delta), edits)

    def steepest(self, rows: Array, direction: Array, size: Array | float = 1.0) -> Array:
        """The δ that goes furthest along ``direction``."""
        return size * best_move(
            direction, 1.0, self.p, self._down[rows, None] / size, self._up[rows, None] / size
        )

    def inputs(self, rows: Array, moves: Moves) -> Matrix:
        """One input for each candidate, rounded towards its row. The edits must be allowed ones."""
        moves, region = moves.broadcast(), self._region
        sources = np.repeat(rows, moves.delta.shape[1])
        inputs = self._X[sources]
        if len(self.moving):
            low, high = region.low[self.moving], region.high[self.moving]
            moved = rounded_move(self.origin[rows, None], moves.delta * self.unit, low, high, inputs.dtype)
            inputs = _with_columns(inputs, self.moving, moved.reshape(len(sources), -1))
        if len(self.edits):
            inputs = self._edited(inputs, sources, moves.edits.reshape(len(sources), -1))
        return inputs

    def _edited(self, inputs: Matrix, sources: Array, edits: Array) -> Matrix:
        at, places = np.nonzero(edits != NO_EDIT)
        if not len(at):
            return inputs
        chosen, rows = edits[at, places], sources[at]
        column, group = self.edits.column[chosen], self.edits.group[chosen]
        marker, grouped = self._region.absent[column], group >= 0
        left = np.full(len(at), -1)  # the category that a row leaves
        left[grouped] = self._held[rows[grouped], group[grouped]]
        cells = [
            (at, column, self.edits.values(self.x, rows, chosen)),
            (at[marker >= 0], marker[marker >= 0], self.edits.step[chosen][marker >= 0] == 0),
            (at[left >= 0], left[left >= 0], np.zeros(np.count_nonzero(left >= 0))),
        ]
        return _with_cells(inputs, *map(np.concatenate, zip(*cells, strict=True)))


def _with_columns(inputs: Matrix, columns: Array, values: Array) -> Matrix:
    """``inputs`` with whole columns replaced. A dense array is changed in place."""
    if len(columns) == inputs.shape[1]:
        return sparse.csr_array(values) if is_sparse(inputs) else values
    rows = np.repeat(np.arange(len(values)), len(columns))
    return _with_cells(inputs, rows, np.tile(columns, len(values)), values.ravel())


def _with_cells(inputs: Matrix, rows: Array, columns: Array, values: Array) -> Matrix:
    """``inputs`` with some distinct cells replaced. A dense array is changed in place."""
    if not is_sparse(inputs):
        inputs[rows, columns] = values
        return inputs
    cells = rows.astype(inputs.indices.dtype), columns.astype(inputs.indices.dtype)
    old, new = (
        sparse.csr_array((part, cells), inputs.shape, inputs.dtype) for part in (inputs[cells], values)
    )
    return (inputs - old) + new  # exact, since x - x is 0
