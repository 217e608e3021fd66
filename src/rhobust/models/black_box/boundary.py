"""Where scores are flat, or only labels: start from a wrong input that is too far away, and bring it nearer.

The boundary's normal is estimated from labels as in Chen, Jordan and Wainwright, "HopSkipJumpAttack",
IEEE S&P 2020. Summed over the rows, those estimates are a linear surrogate of the model.
"""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.black_box.mutation import Mutation
from rhobust.models.black_box.neighbours import NEIGHBOURS, towards_other_classes
from rhobust.models.black_box.search import Search
from rhobust.models.black_box.space import Moves

#: In radii, the lengths of the random moves that look for a first wrong input.
_FIRST_SIZES = np.geomspace(1.5, 50, NEIGHBOURS)[:, None]
#: Halvings that locate the boundary along a move, to a part in 256.
_BISECTIONS = 8
#: Probes for one normal, and their distance from the boundary as a share of the move's length.
_PROBES, _PROBE_DISTANCE = 48, 0.1
#: The weight that earlier estimates of a normal keep, since the boundary bends little from round to round.
_MEMORY = 0.7
#: The shares of its length to which a move along a normal is cut.
_CUTS = np.array([0.99, 0.9, 0.7, 0.4])[:, None]
#: A random neighbour is up to this much shorter, times a uniform number to this power: mostly far less.
_MOST_SHRINKING, _SHRINKING_POWER = 0.3, 3
#: Trimming tries each of a move's largest changes at these shares of itself, which ends near a tree's threshold.
_TRIMMED, _TRIMS = 12, (0.0, 0.5, 0.75, 0.9, 0.97)
#: A walk that a round has not cut below this share of its length starts afresh.
_STUCK = 0.95
#: It then chooses among so many of the starts.
_RESTARTS = 3


class BoundaryWalk:
    """For each row the shortest wrong move so far, however long. One that is short enough breaks the row.

    Attributes:
        size: its length in radii, or inf.
        shortest: the least size of this walk and of the earlier ones.
    """

    def __init__(self, search: Search, mutation: Mutation) -> None:
        self._search, self._space, self._mutation = search, search.space, mutation
        self._far, self.size = search.space.still(), np.full(len(search.labels), np.inf)
        self.shortest, self._stuck = self.size.copy(), np.zeros(len(search.labels), dtype=bool)
        self._normals = np.zeros_like(self._far.delta)
        self._rivals = np.zeros(len(search.labels), dtype=int)

    def advance(self, rows: Array, steps: int, candidates: int) -> None:
        """One round: new starts, a step along the normal, ``steps`` of random search, and trimming."""
        search, stuck = self._search, rows[self._stuck[rows]]
        self.size[stuck], self._normals[stuck] = np.inf, 0
        before = self.size.copy()
        for part in search.parts(rows, 2 * NEIGHBOURS):
            self._start(part)
        rows = rows[np.isfinite(self.size[rows]) & (self.size[rows] > 0)]
        for part in search.parts(rows, 1):
            self._bisect(part)
        for part in search.parts(rows, _PROBES):
            self._estimate_normals(part)
        surrogate = self._surrogate()
        for part in search.parts(rows, 2 * len(_CUTS)):
            self._follow(part, np.concatenate([self._normals[part], surrogate[part]], axis=1))
        for _ in range(steps):
            for part in search.parts(rows, candidates):
                shrinking = (
                    _MOST_SHRINKING * search.random.random((len(part), candidates, 1)) ** _SHRINKING_POWER
                )
                size = np.maximum(self.size[part, None, None] * (1 - shrinking), 1)
                self._try(part, self._mutation(part, self._far.take(part), size))
        for share in _TRIMS if self._space.p < np.inf else ():
            for part in search.parts(rows, _TRIMMED):
                self._trim(part, share)
        self._stuck[rows] = self.size[rows] > _STUCK * before[rows]
        self.shortest = np.minimum(self.shortest, self.size)

    def _trim(self, rows: Array, share: float) -> None:
        """Cut each large change by itself to a share, and then ever more of those that could be cut together."""
        far = self._far.take(rows)
        largest = np.argsort(-abs(far.delta[:, 0]), axis=1)[:, :_TRIMMED]
        cuts = (share - 1) * far.delta * (largest[..., None] == np.arange(far.delta.shape[2]))
        harmless = self._try(rows, Moves(far.delta + cuts, far.edits))
        self._try(rows, Moves(far.delta + np.cumsum(cuts * harmless[..., None], axis=1), far.edits))

    def _try(self, rows: Array, moves: Moves) -> Array:
        """Keep each row's shortest wrong move, offer it if it is allowed, and flag the wrong ones."""
        moves, each = moves.broadcast(), np.arange(len(rows))
        leads = self._search.probe(rows, moves)
        wrong = leads.min(axis=2) <= 0
        sizes = np.where(wrong, self._space.size(moves.delta), np.inf)
        best = sizes.argmin(axis=1)
        shorter = wrong.any(axis=1) & (sizes[each, best] <= self.size[rows])
        self._far.put(rows[shorter], moves.pick(best).take(shorter))
        self.size[rows[shorter]] = sizes[each, best][shorter]
        self._rivals[rows[shorter]] = leads[each, best].argmin(axis=1)[shorter]
        arrived = rows[shorter & (self.size[rows] <= 1) & self._search.open[rows]]
        if len(arrived):
            self._search.offer(arrived, self._far.take(arrived))
        return wrong

    def _start(self, rows: Array) -> None:
        noise = self._search.random.standard_normal((len(rows), NEIGHBOURS, len(self._space.moving)))
        starts = towards_other_classes(self._search, rows), self._space.steepest(rows, noise, _FIRST_SIZES)
        delta, size = np.concatenate(starts, axis=1), self.size[rows, None, None]
        known = np.isfinite(self.size[rows])  # only a shorter move is of use to these
        delta[known] = self._space.fitted(rows[known], delta[known], np.maximum(size[known], 1))
        # A stuck row gets only a few of the starts, since the shortest would lead to the same place again.
        stuck, count = self._stuck[rows], delta.shape[1]
        few = (
            self._search.random.integers(count, size=(stuck.sum(), 1)) + np.arange(count) % _RESTARTS
        ) % count
        delta[stuck] = np.take_along_axis(delta[stuck], few[..., None], axis=1)
        self._try(rows, Moves(delta, self._search.here.edits[rows]))

    def _bisect(self, rows: Array) -> None:
        right = np.zeros(len(rows))
        for _ in range(_BISECTIONS):
            middle, far = (right + self.size[rows]) / 2, self._far.take(rows)
            delta = self._space.fitted(rows, far.delta, np.maximum(middle, 1)[:, None, None])
            right = np.where(self._try(rows, Moves(delta, far.edits))[:, 0], right, middle)

    def _estimate_normals(self, rows: Array) -> None:
        far = self._far.take(rows)
        noise = self._search.random.standard_normal((len(rows), _PROBES, far.delta.shape[2]))
        deviation = _PROBE_DISTANCE * np.sqrt(np.mean(far.delta**2, axis=2, keepdims=True))
        delta = self._space.boxed(rows, far.delta + deviation * noise)
        wrong = self._search.probe(rows, Moves(delta, far.edits)).min(axis=2, keepdims=True) <= 0
        estimate = ((wrong - wrong.mean(axis=1, keepdims=True)) * noise).sum(axis=1, keepdims=True)
        self._normals[rows] = _MEMORY * self._normals[rows] + estimate

    def _surrogate(self) -> Array:
        """For each row, the sum of the normals between its class and its rival."""
        pairs = np.unique(self._search.labels * self._search.classes + self._rivals, return_inverse=True)[1]
        sums = np.zeros((pairs.max() + 1, *self._normals.shape[1:]))
        np.add.at(sums, pairs, self._normals)
        return sums[pairs]

    def _follow(self, rows: Array, normals: Array) -> None:
        """Try the steepest moves along the normals, and the points halfway to them, at several lengths."""
        far = self._far.take(rows)
        size = np.maximum(self.size[rows, None, None] * np.repeat(_CUTS, normals.shape[1], axis=0), 1)
        directions = np.tile(normals, (1, len(_CUTS), 1))
        steepest = self._space.steepest(rows, directions, size)
        halfway = self._space.fitted(rows, (steepest + far.delta) / 2, size)
        self._try(rows, Moves(np.concatenate([steepest, halfway], axis=1), far.edits))
        self._search.offer(rows, Moves(self._space.steepest(rows, normals), far.edits))
