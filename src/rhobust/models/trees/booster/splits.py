"""Histograms of gradients, and the split that gains most when the attacker picks each row's side.

A histogram is (channels, 2, bins). Channel 2k holds the mass that pulls output k up, and channel 2k + 1 the
mass that pulls it down, each counted once at the low end of the rows' boxes and once at the high end. The bins
of all features lie end to end.

A tree minimises Σ mass · (±1 − value)² + λ Σ value², with each row in its worst leaf. So a leaf that is pulled
up by P and down by N has the value (P − N) / (P + N + λ): a Newton step with the loss's slope in place of its
curvature. That is a bounded step for any loss, even one that is flat or concave in places.
"""

from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.compiling import subroutine

#: Less mass or gain than this is what subtracting histograms leaves of nothing.
DUST = 1e-8


class Candidates(NamedTuple):
    """The features that one tree may split on.

    Attributes:
        offsets: where each feature's bins begin in a histogram, and then where the last one's end.
        categorical: whether a split sends one bin left, in place of all the bins up to it.
        units: -1, or a number. A path from the root holds features of at most one such number.
    """

    offsets: Array
    categorical: Array
    units: Array


class Limits(NamedTuple):
    """How far a tree may grow. ``l2`` is λ, and a leaf must hold ``min_mass``."""

    max_leaves: int
    max_depth: int
    l2: float
    min_mass: float
    min_gain: float


@subroutine
def best_split(
    histogram: Array, candidates: Candidates, limits: Limits, unit: int, scratch: Array, split: Array
) -> float:
    """Write (feature, first, span) to ``split`` and return its gain, which is 0 if no split will do.

    The bins from ``first`` to ``first + span`` go left. Bin 0 holds a number's missing cells, and is tried on
    both sides. ``unit`` is the one that the path has used, or -1. ``scratch`` is (6, bins).
    """
    offsets, best = candidates.offsets, 0.0
    gains, masses = scratch[4], scratch[5]
    for first in range(1, -1, -1):
        if first == 0 and not _holds_missing(histogram, candidates):
            break
        mass = _score_all(histogram, candidates, first, limits.l2, scratch)
        for j in range(len(offsets) - 1):
            if unit >= 0 and candidates.units[j] >= 0 and candidates.units[j] != unit:
                continue
            categorical = candidates.categorical[j]
            stop = offsets[j + 1] - (not categorical)
            for k in range(offsets[j] + (first or categorical), stop):
                if gains[k] <= max(best, limits.min_gain) + DUST:
                    continue
                if min(masses[k], mass - masses[k]) < limits.min_mass + DUST:
                    continue
                best, last = gains[k], k
                while not categorical and last + 1 < stop and abs(gains[last + 1] - best) < DUST:
                    last += 1
                middle = (k + last) // 2 - offsets[j]  # of an empty stretch, for the widest margin
                missing_left = first == 0 or (masses[k] > mass / 2 and _mass(histogram, offsets[j]) < DUST)
                start = middle if categorical else 1 - missing_left
                split[0], split[1], split[2] = j, start, middle - start
    return best


@subroutine
def rises(histogram: Array, offsets: Array, split: Array, output: int, l2: float) -> bool:
    """Whether ``split`` gains more for one output with the right child above the left than below it."""
    ups, downs = histogram[2 * output], histogram[2 * output + 1]
    up, down = _total(ups[0], offsets[0], offsets[1]), _total(downs[0], offsets[0], offsets[1])
    start = offsets[split[0]] + split[1]
    stop = start + split[2] + 1
    rising = _gain(_total(ups[0], start, stop), _total(downs[1], start, stop), up, down, l2)
    falling = _gain(_total(downs[0], start, stop), _total(ups[1], start, stop), down, up, l2)
    return rising >= falling


@subroutine
def _score_all(histogram: Array, candidates: Candidates, first: int, l2: float, scratch: Array) -> float:
    """Write the gain and the left mass of the split at every bin to the last two lines of ``scratch``.

    Returns the node's whole mass.
    """
    offsets, mass = candidates.offsets, 0.0
    up_low, up_high, down_low, down_high = scratch[0], scratch[1], scratch[2], scratch[3]
    gains, masses = scratch[4], scratch[5]
    for k in range(len(gains)):
        gains[k] = masses[k] = 0.0
    for channel in range(0, len(histogram), 2):
        up = _total(histogram[channel, 0], offsets[0], offsets[1])
        down = _total(histogram[channel + 1, 0], offsets[0], offsets[1])
        if up + down < DUST:
            continue
        mass += up + down
        _left_masses(histogram[channel], candidates, first, up_low, up_high)
        _left_masses(histogram[channel + 1], candidates, first, down_low, down_high)
        for k in range(len(gains)):
            rising = _gain(up_low[k], down_high[k], up, down, l2)
            falling = _gain(down_low[k], up_high[k], down, up, l2)
            gains[k] += rising if rising > falling else falling
        for k in range(len(masses)):
            masses[k] += (up_low[k] + up_high[k] + down_low[k] + down_high[k]) / 2
    return mass


@subroutine
def _left_masses(counts: Array, candidates: Candidates, first: int, at_low: Array, at_high: Array) -> None:
    """One channel's mass to the left of the split at each bin, counted at each end of the boxes."""
    for j in range(len(candidates.categorical)):
        low = high = 0.0
        for k in range(np.uint64(candidates.offsets[j] + first), np.uint64(candidates.offsets[j + 1])):
            if candidates.categorical[j]:
                low = high = 0.0
            low += counts[0, k]
            high += counts[1, k]
            at_low[k], at_high[k] = low, high


@subroutine
def _gain(up_left: float, down_left: float, up: float, down: float, l2: float) -> float:
    """What a split gains if its right child comes out above its left, and otherwise 0.

    A row that reaches both children then goes left if it pulls up, and right if it pulls down.
    """
    left, left_mass = up_left - down_left, up_left + down_left + l2
    right, right_mass = up - down - left, up + down + 2 * l2 - left_mass
    children = (left * left * right_mass + right * right * left_mass) / (left_mass * right_mass)
    gain = children - (up - down) ** 2 / (up + down + l2)
    return gain if right * left_mass > left * right_mass else 0.0


@subroutine
def _total(counts: Array, start: int, stop: int) -> float:
    total = 0.0
    for k in range(start, stop):
        total += counts[k]
    return total


@subroutine
def _mass(histogram: Array, k: int) -> float:
    mass = 0.0
    for channel in range(len(histogram)):
        mass += histogram[channel, 0, k]
    return mass


@subroutine
def _holds_missing(histogram: Array, candidates: Candidates) -> bool:
    for j in range(len(candidates.categorical)):
        if not candidates.categorical[j] and _mass(histogram, candidates.offsets[j]) > DUST:
            return True
    return False
