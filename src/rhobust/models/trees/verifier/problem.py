"""An ensemble and a threat, ready to decide any batch of rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array, Matrix
from rhobust.models.trees.model import TreeEnsemble
from rhobust.models.trees.verifier.layout import SLACK, Forest, Layout
from rhobust.models.trees.verifier.moves import Mode, Moves
from rhobust.models.trees.verifier.search import decide
from rhobust.models.trees.verifier.variables import on_variables
from rhobust.threat import Region


class Batch(NamedTuple):
    """Rows to decide.

    Attributes:
        rankings: (rows, classes) each row's label, and then its rivals from the strongest down.
        strengths: (rows, 3) each row's radius, flips and lies.
    """

    X: Matrix
    rankings: Array
    strengths: Array

    def take(self, rows: Array) -> "Batch":
        """Some of the rows."""
        return Batch(self.X[rows], self.rankings[rows], self.strengths[rows])


class Verdicts(NamedTuple):
    """What a search found out about a batch.

    Attributes:
        lower, upper: bounds on each row's worst margin. ``upper`` is −inf for a broken row.
        inputs: one for each broken row, in the form of the batch's rows.
        sizes: (broken rows, 3) the least radius, flips and lies that take each to the cells of that input.
        work, nodes: the steps taken, and the nodes of the search.
    """

    lower: Array
    upper: Array
    inputs: Matrix
    sizes: Array
    work: int
    nodes: int


class Problem:
    """Plain data, which joblib can send to its workers. With ``nearest``, an input goes no further than it must.

    Attributes:
        trees: the ensemble as a function of the variables' values.
    """

    def __init__(self, ensemble: TreeEnsemble, region: Region, X: Matrix, nearest: bool) -> None:
        self.nearest = nearest
        restated = on_variables(ensemble, region, X)
        assert restated.sources is not None
        self.moves = Moves(region, restated.sources)
        self.layout = Layout(restated, self.moves)
        self.trees = replace(restated, sources=None, n_features=len(self.moves.scale))

    def decide(self, batch: Batch, work: int) -> Verdicts:
        """Search each row for about ``work`` steps."""
        forest, space, radii = self.layout.forest, self.layout.space(), batch.strengths[:, 0].copy()
        ranges = self.moves.ranges(batch.X, radii)
        budgets = self.moves.budgets(batch.strengths) * (1 + SLACK)
        bounds, picks = np.empty((len(radii), 2)), np.empty((*ranges.shape[:2], 2), np.int32)
        # Arrays that joblib has mapped into memory are read-only, for which Numba would compile again.
        writable = Forest(*(np.require(array, requirements=["C", "W"]) for array in forest))
        decide(writable, space, ranges, radii, budgets, np.array(batch.rankings), work, bounds, picks)
        lower, upper = bounds.T / forest.rules["divisor"]
        broken = np.flatnonzero(upper == -np.inf)
        values, sizes = self._values(ranges[broken], picks[broken], radii[broken], batch.X.dtype)
        inputs = self.moves.inputs(batch.X[broken], values)
        return Verdicts(lower, upper, inputs, sizes, *space.tally[["work", "nodes"]].item())

    def _values(self, ranges: Array, picks: Array, radii: Array, dtype: np.dtype) -> tuple[Array, Array]:
        """A value in each picked cell, and the size of the change to the nearest such values.

        Unless ``nearest``, half of the radius that is left over takes the moved values away from the edges of
        their cells, so that they still mislead after being rounded for a file.
        """
        moves, modes = self.moves, picks[..., 0]
        picked = np.take_along_axis(ranges, modes[..., None, None], axis=2)[:, :, 0]
        start, low, high = np.moveaxis(picked, -1, 0)
        cells = self.layout.forest.cells[self.layout.variables["first_cell"] + picks[..., 1]]
        low, high = np.maximum(low, cells["low"]), np.minimum(high, cells["high"])
        nearest = np.where(moves.is_number | np.isnan(start), np.minimum(np.maximum(start, low), high), high)
        sizes = moves.sizes(start, nearest, modes)
        direction = np.where((modes == Mode.MOVE) & (abs(nearest - start) > 0), np.sign(nearest - start), 0.0)
        spare = 0.0 if self.nearest else (radii - sizes[:, 0]).clip(min=0)
        each = spare / abs(direction).sum(axis=1).clip(min=1) ** (1 / moves.region.p)
        with np.errstate(invalid="ignore", over="ignore"):
            further = np.minimum(each[:, None] * moves.scale, high - low) / 2
            values = np.where(direction != 0, nearest + direction * further, nearest).astype(dtype)
        values = np.where(values < cells["low"], np.nextafter(values, np.inf), values)
        return np.where(values > cells["high"], np.nextafter(values, -np.inf), values).astype(float), sizes
