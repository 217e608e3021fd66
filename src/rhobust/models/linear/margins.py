"""The exact worst case of a linear model: its margins, and the inputs that attain them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, chunks, dense, is_sparse, row_cells
from rhobust.models.base import Case, MarginBounds, least_margins
from rhobust.threat import Region
from rhobust.threat.reach import Reach
from rhobust.threat.steps import rounded_move

if TYPE_CHECKING:
    from rhobust.models.linear.model import LinearModel

#: A margin that rounding could undo counts as a tie if the rounding is under this share of the score's terms.
#: So double precision gives one exact figure, and single precision leaves such rows undecided.
NEGLIGIBLE = 1e-9
#: A product of rows and weights is quickest on large chunks, where nothing else has to stay in the cache.
_PRODUCT_CELLS = 1 << 21
#: A few units in the last place.
_SNAP = 4 * np.finfo(float).eps

#: Some rows, and the move that each of them makes.
Moves = tuple[Array, Matrix]


@dataclass(frozen=True, eq=False)
class Margins:
    """A linear model facing a case. Margins and drops have the shape (rows, rivals)."""

    model: "LinearModel"
    case: Case

    @cached_property
    def _rivals(self) -> Array:
        classes = np.arange(len(self.case.movers))
        return np.array([np.delete(classes, label) for label in classes])

    def directions(self, label: int) -> Array:
        """(rivals, features): the class's weights less each rival's."""
        coef = self.model.coef
        return coef * (2 * label - 1) if len(coef) == 1 else coef[label] - coef[self._rivals[label]]

    def clean(self, rows: slice | Array) -> Array:
        """The margins of the rows as they stand."""
        labels = self.case.labels[rows]
        scores = self.case.X[rows] @ self.model.coef.T
        scores += self.model.intercept
        if scores.shape[1] == 1:
            scores *= (2 * labels.astype(np.int8) - 1)[:, None]
            return scores
        own = np.take_along_axis(scores, labels[:, None], axis=1)
        return own - np.take_along_axis(scores, self._rivals[labels], axis=1)

    def drops(self, rows: slice | Array) -> Array:
        """How much of each margin the attacker can take away."""
        region, labels = self.case.region, self.case.labels[rows]
        if not (region.per_row or region.discrete):
            return self._shared_drops.take(labels, axis=0)
        X = self.case.X[rows]
        drops = np.zeros((len(labels), len(self.case.movers) - 1))
        for label in np.flatnonzero(self.case.movers).tolist():
            if len(members := np.flatnonzero(labels == label)):
                drops[members] = Reach(region, X[members]).worst(self.directions(label))[0].T
        return drops

    @cached_property
    def _shared_drops(self) -> Array:
        """Each class's drops, where all of its rows can make the same moves."""
        reach, movers = Reach(self.case.region, self.case.X[:1]), self.case.movers
        drops = [reach.worst(self.directions(label))[0][:, 0] for label in range(len(movers))]
        return np.array(drops) * movers[:, None]

    def rounding(self, rows: slice | Array) -> Array:
        """The most that rounding can take from a margin, anywhere in each row's region."""
        return self.model.rounding(self.case.X[rows]) + self._rounding_of_moves

    @cached_property
    def _rounding_of_moves(self) -> float:
        return float(longest_moves(self.case.region) @ self.model.error_weights[:-1])

    def _rounding_of_any(self, rows: slice) -> float:
        """At least ``rounding`` for all the rows, at a fraction of its cost (by Cauchy and Schwarz)."""
        X, weights = self.case.X[rows], self.model.error_weights
        cells = X.data if is_sparse(X) else X.ravel("K")
        with np.errstate(over="ignore"):
            size = 1.01 * np.sqrt(float(cells @ cells))  # with room for this sum's own rounding
        return float(size * np.linalg.norm(weights[:-1]) + weights[-1] + self._rounding_of_moves)

    def bounds(self) -> MarginBounds:
        """Each row's margins. The inputs are left to ``worst_inputs``, since they take as much room as X."""
        X, region = self.case.X, self.case.region
        clean, lower, upper = np.empty((3, X.shape[0]))
        width = max(row_cells(X), 16 * len(self.case.movers))
        plain_product = X.dtype == float and not region.per_row
        for rows in chunks(X.shape[0], width, _PRODUCT_CELLS) if plain_product else chunks(X.shape[0], width):
            margins = self.clean(rows)
            clean[rows] = _least(margins)
            upper[rows] = _least(np.subtract(margins, self.drops(rows), out=margins))
            rounding = self._rounding_of_any(rows)
            np.subtract(upper[rows], rounding, out=lower[rows])
            doubtful = rows.start + np.flatnonzero(~(lower[rows] > 0) & ~(clean[rows] <= 0))
            doubtful = doubtful[~(upper[doubtful] <= 0) | (clean[doubtful] <= rounding)]
            if len(doubtful):
                clean[doubtful], lower[doubtful], upper[doubtful] = self._close_calls(
                    doubtful, clean[doubtful], upper[doubtful]
                )
        if region.discrete and not Reach(region, X[:1]).exact:
            self._raise_to_attained(upper, clean)
        return MarginBounds(clean, lower, upper, found=None)

    def is_negligible(self, rounding: Array, rows: Array) -> Array:
        """Whether each row's ``rounding`` is too small to tell from a tie."""
        model = self.model
        size = abs(self.case.X[rows]) @ abs(model.coef).max(axis=0) + abs(model.intercept).max()
        size += longest_moves(self.case.region) @ abs(model.coef).max(axis=0)
        return ~(rounding > NEGLIGIBLE * size)

    def _close_calls(self, rows: Array, clean: Array, worst: Array) -> tuple[Array, Array, Array]:
        """The clean, lower and upper margins of rows that need their own allowance for rounding."""
        rounding = self.rounding(rows)
        lower = worst - rounding
        negligible = self.is_negligible(rounding, rows)
        clean = np.where(negligible & ~(clean > rounding), np.fmin(clean, 0), clean)
        return clean, lower, np.where(negligible & ~(lower > 0), np.fmin(worst, 0), worst)

    def _raise_to_attained(self, upper: Array, clean: Array) -> None:
        """Where drops are only bounded, the upper margin is that of the input in hand."""
        falling = np.flatnonzero((upper < clean) & (clean > 0))
        for part in chunks(len(falling), self.case.X.shape[1]):
            some = self.case.take(rows := falling[part])
            attained = least_margins(self.model.scores(replace(self, case=some).worst_inputs()), some.labels)
            upper[rows] = np.where(attained > upper[rows] + self.rounding(rows), attained, upper[rows])

    def by_class(self, chosen: Array) -> Iterator[tuple[Array, Array]]:
        """The chosen rows that may move, in chunks of one class, each with that class's directions."""
        X, movers = self.case.X, self.case.movers
        # Flips and lies keep a sparse row about as sparse as it is; a radius fills it.
        width = X.shape[1] if self.case.region.dial == "radius" else min(64 * row_cells(X), X.shape[1])
        for label in np.flatnonzero(movers).tolist():
            members = np.flatnonzero(chosen & (self.case.labels == label))
            for part in chunks(len(members), max(width, len(movers))):
                yield members[part], self.directions(label)

    def worst_inputs(self, rivals: Array | None = None) -> Matrix:
        """Each row's input of least margin: against any rival, or against the given one of its rivals."""
        X, all_moves = self.case.X, []
        for rows, directions in self.by_class(np.ones(X.shape[0], dtype=bool)):
            nearest = (self.clean(rows) - self.drops(rows)).argmin(axis=1) if rivals is None else rivals[rows]
            for rival in np.unique(nearest):
                these = rows[nearest == rival]
                all_moves.append(
                    (these, Reach(self.case.region, X[these]).moves(directions[rival], len(these)))
                )
        return moved(X, all_moves, self.case.region)


def _least(margins: Array) -> Array:
    return margins[:, 0] if margins.shape[1] == 1 else margins.min(axis=1)


def longest_moves(region: Region) -> Array:
    """For each feature, at least as much as the attacker can add to its size."""
    steps = 1 + np.nan_to_num(abs(region.blank)) if region.discrete else 0
    return region.radius * region.scale + steps


def moved(X: Matrix, all_moves: list[Moves], region: Region) -> Matrix:
    """X in double precision with the moves made, rounded so that none grows or leaves the bounds."""
    result: Matrix = X.astype(float) if is_sparse(X) else np.array(X, dtype=float)
    changes = []
    for rows, moves in all_moves:
        moves = sparse.coo_array(moves)
        if not moves.nnz:
            continue
        at_rows, at_columns = rows[moves.row], moves.col
        old = dense(result[at_rows, at_columns]).ravel()
        new = rounded_move(old, moves.data, region.low[at_columns], region.high[at_columns], np.float64)
        if region.discrete:
            new = _snapped(new, old, moves.data, region, at_columns)
        if is_sparse(result):
            changes.append((at_rows, at_columns, old, new))
        else:
            result[at_rows, at_columns] = new
    if changes:
        at_rows, at_columns, old, new = map(np.concatenate, zip(*changes, strict=True))
        result = result - type(result)((old, (at_rows, at_columns)), result.shape)
        result = result + type(result)((new, (at_rows, at_columns)), result.shape)
    return result


def _snapped(rounded: Array, old: Array, moves: Array, region: Region, columns: Array) -> Array:
    """A flip, a step or a blank lands on its value exactly, though its move may have been a sum of two parts."""
    targets, tolerance = old + moves, _SNAP * (abs(old) + abs(moves))
    whole = np.where((region.binary | region.stepped)[columns], np.round(targets), np.nan)
    for exact in (whole, region.blank[columns] if region.lies else np.nan):
        rounded = np.where(abs(targets - exact) <= tolerance, exact, rounded)
    return rounded
