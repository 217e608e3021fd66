"""The state of the attack on one block of rows, and the only place that calls the model."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from rhobust._utils.arrays import Array, Matrix, chunks
from rhobust.models.base import class_scores, least_margins
from rhobust.models.black_box.space import Moves, Space

#: Cells in one call of the model: thousands of a table's rows share its fixed cost, in a few megabytes.
CALL_CELLS = 1 << 19
#: Scores are probabilities if each row's add up to 1 within this, which leaves room for half precision.
_SUM_TOLERANCE = 1e-3


class Search:
    """Each row walks from move to move, and the least margin of any allowed input is kept.

    The walk is steered by *leads*: the label's score less each class's, in logarithms if the scores are
    probabilities, since those saturate. A move's *level* is its least lead.

    Attributes:
        upper: each row's least margin so far.
        here, level: where each row's walk stands, and its level there. A broken row stays on its wrong input.
        found: pairs of broken rows and their inputs.
        predicted: the class of each row as it stands.
    """

    def __init__(
        self,
        scores: Callable[[Matrix], Array],
        space: Space,
        labels: Array,
        clean: Array,
        may_move: Array,
        deadline: float,
        random: np.random.Generator,
    ) -> None:
        self._scores, self._deadline, self._may_move = scores, deadline, may_move
        self.space, self.labels, self.random = space, labels, random
        self._probabilities = bool(
            (clean >= 0).all() and np.allclose(clean.sum(axis=1), 1, atol=_SUM_TOLERANCE)
        )
        self.classes, self.predicted = clean.shape[1], clean.argmax(axis=1)
        self.upper = least_margins(clean, labels)
        self.here, self.level = space.still(), self._leads(clean[:, None], labels).min(axis=2)[:, 0]
        self.found: list[tuple[Array, Matrix]] = []

    @property
    def open(self) -> Array:
        """Flags for the rows that may move and are not broken yet."""
        return self._may_move & (self.upper > 0)

    @property
    def broken(self) -> Array:
        """The rows that the attack has broken."""
        return np.concatenate([np.empty(0, dtype=int), *(rows for rows, _ in self.found)])

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def parts(self, rows: Array, candidates: int) -> Iterator[Array]:
        """Those of ``rows`` that are open, as many at a time as fit into one call, until time is up."""
        rows = rows[self.open[rows]]
        for part in chunks(len(rows), candidates * self.space.cells, CALL_CELLS):
            if self.out_of_time:
                return
            yield rows[part]

    def probe(self, rows: Array, moves: Moves) -> Array:
        """The leads (rows, candidates, classes) after moves that may be longer than the radius."""
        edits = self.space.edits.allowed(self.space.x, rows, moves.edits)
        return self._leads(self._ask(rows, Moves(moves.delta, edits))[1], self.labels[rows])

    def offer(self, rows: Array, moves: Moves, restart: bool = False) -> Array:
        """Make moves allowed ones, try them, and give their levels (rows, candidates).

        Each row walks on to its best candidate unless that is worse, so it drifts across a plateau.
        With ``restart`` it goes there in any case.
        """
        delta, edits = self.space.allowed(rows, moves)
        moves = Moves(self.space.fitted(rows, delta), edits)
        inputs, scores = self._ask(rows, moves)
        each, candidates = np.arange(len(rows)), scores.shape[1]
        margins = least_margins(scores.reshape(-1, self.classes), np.repeat(self.labels[rows], candidates))
        margins = np.where(np.isnan(margins), np.inf, margins).reshape(len(rows), candidates)
        levels = self._leads(scores, self.labels[rows]).min(axis=2)
        wrong = (margins <= 0).any(axis=1)
        best = np.where(wrong, margins.argmin(axis=1), levels.argmin(axis=1))
        fresh = wrong & self.open[rows]
        if fresh.any():
            self.found.append((rows[fresh], inputs[(each * candidates + best)[fresh]]))
        walks = self.open[rows] & (wrong | restart | (levels[each, best] <= self.level[rows]))
        self.here.put(rows[walks], moves.pick(best).take(walks))
        self.level[rows[walks]] = levels[each, best][walks]
        least = np.minimum(self.upper[rows], margins.min(axis=1))
        self.upper[rows] = np.where(self.open[rows], least, self.upper[rows])
        return levels

    def _ask(self, rows: Array, moves: Moves) -> tuple[Matrix, Array]:
        inputs = self.space.inputs(rows, moves)
        scores = class_scores(np.asarray(self._scores(inputs.copy()), dtype=float))  # it may write to them
        return inputs, scores.reshape(len(rows), -1, self.classes)

    def _leads(self, scores: Array, labels: Array) -> Array:
        """Infinite for the label itself, and wherever the model gave no number."""
        if self._probabilities:
            scores = np.log(np.maximum(scores, np.finfo(float).tiny))
        each = np.arange(len(labels))
        with np.errstate(invalid="ignore"):
            leads = scores[each, :, labels, None] - scores
        leads[each, :, labels] = np.inf
        return np.where(np.isnan(leads), np.inf, leads)
