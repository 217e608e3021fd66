"""The exact worst case of a linear model: margins, the inputs that attain them, and breaking radii."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, chunks, dense, is_sparse, row_cells
from rhobust.models.outcome import Outcome
from rhobust.threat import Region
from rhobust.threat.ball import least_move, norm
from rhobust.threat.reach import Reach
from rhobust.threat.steps import rounded_move

_ROUNDING = 8 * np.finfo(float).eps
#: Flips and lies are counted up to here. A row that needs more is given one more than this.
MOST_CHANGES = 100


@dataclass(frozen=True, eq=False)
class LinearCase:
    """A linear model facing labelled rows under a region.

    ``coef`` has one row for two classes, and otherwise one per class. Margins have shape (rows, rivals).
    """

    coef: Array
    intercept: Array
    X: Matrix
    labels: Array
    region: Region
    movers: Array

    @cached_property
    def _rivals(self) -> Array:
        count = len(self.movers)
        return np.array([np.delete(np.arange(count), label) for label in range(count)])

    def _against(self, label: int, values: Array) -> Array:
        """What the class has of ``values`` (coefficients or intercepts), less what each rival has."""
        return values * (2 * label - 1) if len(values) == 1 else values[label] - values[self._rivals[label]]

    def margins(self, rows: slice | Array) -> Array:
        """The margins of the rows as they stand."""
        scores, labels = self.X[rows] @ self.coef.T, self.labels[rows]
        scores += self.intercept
        if len(self.coef) == 1:
            scores *= (2 * labels.view(np.int8) - 1)[:, None]
            return scores
        return np.take_along_axis(scores, labels[:, None], 1) - np.take_along_axis(
            scores, self._rivals[labels], 1
        )

    def drops(self, rows: slice | Array) -> Array:
        """How much of each margin the attacker can take away."""
        labels = self.labels[rows]
        if not (self.region.per_row or self.region.discrete):
            return self._shared_drops.take(labels, axis=0)
        X, drops = self.X[rows], np.zeros((len(labels), len(self.movers) - 1))
        for label in np.flatnonzero(self.movers).tolist():
            if len(members := np.flatnonzero(labels == label)):
                drops[members] = Reach(self.region, X[members]).worst(self._against(label, self.coef))[0].T
        return drops

    @cached_property
    def _shared_drops(self) -> Array:
        reach = Reach(self.region, self.X[:1])
        directions = (self._against(label, self.coef) for label in range(len(self.movers)))
        return np.array([reach.worst(V)[0][:, 0] for V in directions]) * self.movers[:, None]

    def _falls(self, margins: Array, drops: Array | float) -> Array:
        """Whether each margin is lost. One that rounding alone keeps above 0 is a tie; NaN is never safe."""
        return ~(margins > drops * (1 + _ROUNDING) + _ROUNDING * abs(self.intercept).max())

    def outcome(self) -> Outcome:
        """Each row's verdict. Inputs and breaking radii are worked out only when asked for."""
        wrong, broken = np.empty((2, len(self.labels)), dtype=bool)
        cells = 1 << (18 if self.region.per_row or self.X.dtype != float else 21)
        for rows in chunks(len(wrong), max(row_cells(self.X), 16 * len(self.movers)), cells):
            margins = self.margins(rows)
            wrong[rows] = self._falls(margins, 0.0).any(axis=1)
            broken[rows] = self._falls(margins, self.drops(rows)).any(axis=1)
        return Outcome(wrong, broken, ~broken, lambda: self._examples(broken & ~wrong), self._breaking)

    def _by_class(self, chosen: Array) -> Iterator[tuple[Array, Array]]:
        """The chosen rows in chunks of one class, each with the class's directions against its rivals."""
        for label in np.flatnonzero(self.movers).tolist():
            members = np.flatnonzero(chosen & (self.labels == label))
            width = 64 * row_cells(self.X) if self.region.dial != "radius" else self.X.shape[1]
            for part in chunks(len(members), max(min(width, self.X.shape[1]), len(self.movers))):
                yield members[part], self._against(label, self.coef)

    def _examples(self, chosen: Array) -> Matrix:
        pieces = []
        for rows, V in self._by_class(chosen):
            rival = (self.margins(rows) - self.drops(rows)).argmin(axis=1)
            for k in np.unique(rival):
                these = rows[rival == k]
                pieces.append((these, Reach(self.region, self.X[these]).moves(V[k], len(these))))
        return self._moved(pieces)

    def _moved(self, pieces: list[tuple[Array, Matrix]]) -> Matrix:
        """X in double precision with the moves made, rounded so that none grows or leaves the bounds."""
        result: Matrix = self.X.astype(float) if is_sparse(self.X) else np.array(self.X, dtype=float)
        cells = [(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0))]
        for rows, moves in pieces:
            moves = sparse.coo_array(moves)
            if not moves.nnz:
                continue
            at = rows[moves.row], moves.col
            old = dense(result[at]).ravel()
            new = rounded_move(old, moves.data, self.region.low[at[1]], self.region.high[at[1]], np.float64)
            if is_sparse(result):
                cells.append((*at, old, new))
            else:
                result[at] = new
        if is_sparse(result):
            rows, columns, old, new = map(np.concatenate, zip(*cells, strict=True))
            result = result - type(result)((old, (rows, columns)), result.shape)
            result = result + type(result)((new, (rows, columns)), result.shape)
        return result

    def _breaking(self, with_inputs: bool) -> tuple[Array, Matrix | None]:
        """The least value of the region's dial that breaks each row, and the inputs that do it."""
        wrong = replace(self, movers=np.zeros_like(self.movers)).outcome().wrong
        sizes = np.where(wrong, 0.0, np.inf)
        search = self._least_radius if self.region.dial == "radius" else self._least_count
        pieces = []
        for rows, V in self._by_class(~wrong):
            sizes[rows], found = search(rows, V, with_inputs)
            pieces += found
        return sizes, self._moved(pieces) if with_inputs else None

    def _least_radius(self, rows: Array, V: Array, with_inputs: bool) -> tuple[Array, list]:
        region, X = self.region, self.X[rows]
        discrete = replace(region, radius=0.0)
        needs = np.maximum(self.margins(rows) - Reach(discrete, X).worst(V)[0].T, 0)
        unit = replace(region, radius=1.0, flips=0, lies=0)
        room = region.room(dense(X).astype(float)) if unit.per_row or with_inputs else ()

        def moves(k: int, these: Array | slice) -> Array:
            return least_move(
                -V[k] * region.scale, needs[these, k, None], region.p, *(r[these] for r in room)
            )

        with np.errstate(divide="ignore", invalid="ignore"):
            radii = np.where(needs > 0, needs / abs(Reach(unit, X[:1]).worst(V)[0].T), 0.0)
        for k in range(len(V)) if unit.per_row else ():
            delta = moves(k, slice(None))
            enough = delta @ (-V[k] * region.scale) >= needs[:, k] * (1 - 1e-12)
            radii[:, k] = np.where(enough, norm(delta, region.p), np.inf)
        sizes, rival, pieces = radii.min(axis=1), radii.argmin(axis=1), []
        for k in np.unique(rival) if with_inputs else ():
            if len(these := np.flatnonzero((rival == k) & np.isfinite(sizes))):
                first = Reach(discrete, X[these]).moves(V[k], len(these))
                pieces.append((rows[these], first + sparse.csr_array(moves(k, these) * region.scale)))
        return sizes, pieces

    def _least_count(self, rows: Array, V: Array, with_inputs: bool) -> tuple[Array, list]:
        sizes, pieces = np.full(len(rows), np.inf), []
        margins, before = self.margins(rows), np.full((len(rows), len(V)), -1.0)
        left = np.arange(len(rows))
        for count in range(MOST_CHANGES + 1):
            region = replace(self.region, **{self.region.dial: count})  # type: ignore[arg-type]
            drops = np.broadcast_to(Reach(region, self.X[rows[left]]).worst(V)[0].T, (len(left), len(V)))
            falls = self._falls(margins[left], drops)
            broken, rival = falls.any(axis=1), falls.argmax(axis=1)
            sizes[left[broken]] = count
            for k in np.unique(rival[broken]) if with_inputs else ():
                these = rows[left[broken & (rival == k)]]
                pieces.append((these, Reach(region, self.X[these]).moves(V[k], len(these))))
            gaining = (drops > before[left]).any(axis=1)
            before[left] = drops
            if not len(left := left[~broken & gaining]):
                break
        sizes[left] = MOST_CHANGES + 1
        return sizes, pieces
