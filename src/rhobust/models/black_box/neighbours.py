"""Moves that other rows suggest: towards rows of other classes, and what has broken rows nearby."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.black_box.search import Search
from rhobust.models.black_box.space import Moves

#: How many other rows a row learns from at a time. A random sample of ``_POOL`` rows is searched for them.
NEIGHBOURS, _POOL = 8, 256


def towards_other_classes(search: Search, rows: Array) -> Array:
    """The δ (rows, neighbours, features) that lead to near rows which are given another class."""
    space = search.space
    others = _nearest(search, rows, np.arange(len(search.labels)), search.predicted, alike=False)
    return space.boxed(rows, (space.origin[others] - space.origin[rows, None]) / space.unit)


def approach(search: Search, rows: Array, restart: bool) -> None:
    """Go towards rows of other classes, both straight and as far along that direction as can be."""
    for part in search.parts(rows, 2 * NEIGHBOURS):
        straight = towards_other_classes(search, part)
        delta = np.concatenate([straight, search.space.steepest(part, straight)], axis=1)
        search.offer(part, Moves(delta, search.here.edits[part]), restart)


def imitate(search: Search, rows: Array) -> None:
    """Repeat the moves that broke near rows of the same class, and go to where those ended."""
    space, broken = search.space, search.broken
    if not len(broken):
        return
    for part in search.parts(rows, 2 * NEIGHBOURS):
        others = _nearest(search, part, broken, search.labels, alike=True)
        delta, edits = (side[others, 0] for side in search.here)
        arrival = delta + (space.origin[others] - space.origin[part, None]) / space.unit
        search.offer(part, Moves(np.concatenate([delta, arrival], axis=1), np.tile(edits, (1, 2, 1))))


def _nearest(search: Search, rows: Array, pool: Array, classes: Array, alike: bool) -> Array:
    """For each row the nearest of ``pool``, first of all those whose class is its label, or is not."""
    space, pool = search.space, search.random.permutation(pool)[:_POOL]
    centre = space.origin[rows[0]]
    own, others = ((space.origin[at] - centre) / space.unit for at in (rows, pool))
    distances = np.vecdot(others, others) - 2 * own @ others.T  # squared, less what is the same for all
    unsuited = (classes[pool] == search.labels[rows, None]) != alike
    return pool[np.lexsort((distances, unsuited), axis=-1)[:, :NEIGHBOURS]]
