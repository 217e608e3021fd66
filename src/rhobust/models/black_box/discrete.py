"""The search for flips and lies: greedy for each row, with what one row learns passed on to the others."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.black_box.edits import NO_EDIT
from rhobust.models.black_box.search import Search
from rhobust.models.black_box.space import Moves

#: Up to this many edits are all tried in each place. Of more, a third each are the best so far, the row's
#: own, and its share of a sweep through them all.
_TRIED = 192
#: The most edits that one row sweeps through at a time.
_LONGEST_SWEEP = 4096


class EditRanking:
    """For each class, the edits in the order of how much they have lowered its rows' levels."""

    def __init__(self, search: Search) -> None:
        self._search, self._edits = search, search.space.edits
        self._drops, self._tries = np.zeros((2, search.classes, len(self._edits)))
        # Until it has been tried, an edit is as promising as it makes a row look like those of other classes.
        x, self._promise = search.space.x, np.zeros_like(self._drops)
        for label in np.unique(search.predicted):
            own = search.predicted == label
            surplus = x.mean(axis=0) - x[own].mean(axis=0)
            self._promise[label] = surplus[self._edits.column] * self._edits.step
        self._rank()

    def _rank(self) -> None:
        keys = -self._promise, -self._drops / (self._tries + 1)
        self._order = np.lexsort(keys, axis=-1)

    def best(self, rows: Array, place: int, ranks: Array) -> Array:
        """The edits of the given ranks (rows, any) among those that may stand in one place."""
        choices = self._edits.choices[place]
        order = self._order[(self._order >= choices[0]) & (self._order <= choices[-1])]
        return order.reshape(len(self._order), -1)[self._search.labels[rows, None], ranks]

    def learn(self, rows: Array, edits: Array, drops: Array) -> None:
        """Take in the drops (rows, candidates) that single edits caused."""
        counted = self._edits.possible(self._search.space.x, rows[:, None], edits) & np.isfinite(drops)
        cells = np.broadcast_to(self._search.labels[rows, None], edits.shape)[counted], edits[counted]
        np.add.at(self._drops, cells, drops[counted])
        np.add.at(self._tries, cells, 1)
        self._rank()

    def mutated(self, rows: Array, edits: Array, candidates: int, share: float) -> Array:
        """Copies of each row's edits, of which about ``share`` have one or more replaced, mostly by good ones."""
        random, edits = self._search.random, np.repeat(edits, candidates, axis=1)
        shape, places = edits.shape[:2], edits.shape[2]
        changed, surely = random.random(shape) < share, random.integers(max(places, 1), size=shape)
        for place, choices in enumerate(self._edits.choices):
            ranks = ((len(choices) + 1) ** random.random(shape)).astype(int) - 1
            replaced = changed & ((surely == place) | (random.random(shape) < 1 / (places + 1)))
            edits[..., place] = np.where(replaced, self.best(rows, place, ranks), edits[..., place])
        return edits


def greedy_edits(search: Search, rows: Array, ranking: EditRanking) -> None:
    """For each place in turn, try other edits there and keep the best."""
    for place, choices in enumerate(search.space.edits.choices):
        sweep = int(np.clip(len(choices) / max(search.open[rows].sum(), 1) + 1, _TRIED // 3, _LONGEST_SWEEP))
        for part in search.parts(rows, min(len(choices), sweep + _TRIED)):
            here = search.here.take(part)
            tried = _to_try(search, part, place, ranking, sweep)
            edits = np.repeat(here.edits, tried.shape[1] + 1, axis=1)
            edits[..., place] = np.column_stack([tried, np.full(len(part), NO_EDIT)])
            levels = search.offer(part, Moves(here.delta, edits))
            with np.errstate(invalid="ignore"):
                ranking.learn(part, tried, levels[:, -1:] - levels[:, :-1])


def _to_try(search: Search, rows: Array, place: int, ranking: EditRanking, sweep: int) -> Array:
    """The edits (rows, candidates) to try in one place."""
    edits, random = search.space.edits, search.random
    choices = edits.choices[place]
    if len(choices) <= _TRIED:
        return random.permuted(np.tile(choices, (len(rows), 1)), axis=1)
    best = ranking.best(rows, place, np.arange(_TRIED // 3)[None])
    falls = random.permutation(choices[edits.step[choices] < 0])  # few of them apply to one sparse row
    possible = edits.possible(search.space.x, rows[:, None], falls[None])
    own = falls[np.argsort(~possible, axis=1, kind="stable")[:, : _TRIED // 3]]
    others = choices[edits.possible(search.space.x, random.choice(rows, len(choices)), choices)]
    return np.hstack([best, own, np.resize(random.permutation(others), (len(rows), sweep))])
