"""Random changes to a move: of a few features of a table's row, or of a square of an image.

The squares are those of Andriushchenko, Croce, Flammarion and Hein, "Square Attack", ECCV 2020.
"""

import math

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.black_box.discrete import EditRanking
from rhobust.models.black_box.search import Search
from rhobust.models.black_box.space import Moves

#: The share of an image's changes that go all the way, and of a table's. Networks fail at the corners of a
#: cube, but the wrong leaf of a tree may lie inside it.
_FULL_IN_IMAGES, _FULL_IN_TABLES = 1.0, 0.7
#: The share of the changes within a ball that take features back to where they were, and so free some radius.
_UNDONE = 0.25
#: The share of the neighbours that also change a flip or lie, where features move as well.
_EDITED = 0.5
#: The longest side of a square, as a share of the image's.
_WIDEST_SQUARE = 0.4


class Mutation:
    """Proposes neighbours of moves. ``shape`` is that of one row; the last two long axes are an image's."""

    def __init__(self, search: Search, ranking: EditRanking, shape: tuple[int, ...] | None) -> None:
        self._search, self._ranking, self._random = search, ranking, search.random
        self._pixels = _pixels(shape, search.space.moving)

    def __call__(self, rows: Array, start: Moves, size: Array) -> Moves:
        """One neighbour of each row's ``start`` for each ``size`` (rows, candidates, 1), and no longer than it."""
        space = self._search.space
        delta = np.broadcast_to(start.delta, (*size.shape[:2], len(space.moving)))
        if len(space.moving):
            delta = space.fitted(rows, self._changed(rows, delta, size), size)
        share = _EDITED if len(space.moving) else 1.0
        edits = self._ranking.mutated(rows, start.edits, size.shape[1], share)
        return Moves(delta, edits)

    def _changed(self, rows: Array, delta: Array, size: Array) -> Array:
        space, random = self._search.space, self._random
        signs = self._subsets(delta) if self._pixels is None else self._squares(size.shape)
        chosen = signs != 0
        full = random.random(size.shape) < (_FULL_IN_TABLES if self._pixels is None else _FULL_IN_IMAGES)
        if space.p == math.inf:
            return np.where(chosen, signs * (size * np.where(full, 1, random.random(size.shape))), delta)
        length = size * random.random(size.shape) * (random.random(size.shape) > _UNDONE)
        count = np.maximum(chosen.sum(axis=2, keepdims=True), 1)
        new = space.boxed(rows, signs * (length / count ** (1 / space.p)))
        rest = np.where(chosen, 0, delta)
        left = size * np.maximum(1 - (space.size(new)[..., None] / size) ** space.p, 0) ** (1 / space.p)
        taken = space.size(rest)[..., None]
        factor = left / np.where(taken > 0, taken, np.inf)
        return new + rest * np.where(full, factor, np.minimum(factor, 1))

    def _subsets(self, delta: Array) -> Array:
        """Random signs on one feature and up to all the others, mostly on few."""
        random, (*shape, width) = self._random, delta.shape
        share = width ** (random.random((*shape, 1)) ** 2 - 1) - 1 / width
        draws = random.random(delta.shape, dtype=np.float32) - 0.5
        chosen = (2 * abs(draws) < share) | (np.arange(width) == random.integers(width, size=(*shape, 1)))
        return np.sign(draws) * chosen

    def _squares(self, shape: tuple[int, ...]) -> Array:
        """One random sign for each channel of a random square."""
        assert self._pixels is not None
        random, (channel, *axes) = self._random, self._pixels
        side = np.ceil((_WIDEST_SQUARE * min(axis.max() + 1 for axis in axes)) ** random.random(shape))
        signs = random.choice(np.array([-1, 1], dtype=np.int8), (*shape[:2], channel.max() + 1))[..., channel]
        for axis in axes:
            offsets = np.arange(axis.max() + 1) - random.integers(1 - side, axis.max() + 1)
            signs *= ((offsets >= 0) & (offsets < side))[..., axis]
        return signs


def _pixels(shape: tuple[int, ...] | None, features: Array) -> tuple[Array, Array, Array] | None:
    """Each feature's channel, line and column, if the rows are images. Channels come first or last."""
    if shape is None or sum(length > 1 for length in shape) < 2 or not len(features):
        return None
    if len(shape) == 3 and shape[2] < shape[0]:
        line, column, channel = np.unravel_index(features, shape)
    else:
        channel, line, column = np.unravel_index(features, (math.prod(shape[:-2]), *shape[-2:]))
    return channel, line, column


def random_search(search: Search, rows: Array, mutation: Mutation, steps: int, candidates: int) -> Array:
    """Walk on through random neighbours. Gives, for every row, the share of them that changed nothing."""
    ties = np.zeros(len(search.labels))
    for _ in range(steps):
        for part in search.parts(rows, candidates):
            before = search.level[part, None]
            moves = mutation(part, search.here.take(part), np.ones((len(part), candidates, 1)))
            ties[part] += (search.offer(part, moves) == before).mean(axis=1)
    return ties / steps
