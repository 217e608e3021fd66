"""How a library adds up its leaves and picks a class, which is what decides a row near a tie."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from rhobust._utils.arrays import Array


def logistic(scores: Array, slope: float = 1.0) -> Array:
    """A booster's probability."""
    return np.exp(-np.logaddexp(0.0, -slope * scores))


def share_of_votes(scores: Array) -> Array:
    """A forest's probability, whose scores are probabilities already."""
    return (1 + scores) / 2


class Ties(IntEnum):
    """Which of the classes with equal scores is predicted."""

    FIRST = -1
    NEITHER = 0
    LAST = 1


@dataclass(frozen=True)
class Arithmetic:
    """A class's score is (its intercept + its leaves) / ``divisor``.

    Attributes:
        dtype: the precision of the sum.
        ordered: whether the terms are known to be added one by one in the trees' order, so that the sum can
            be replayed to the last bit. Otherwise only a sum that no order could round is known exactly.
        divisor: the number of trees, for a forest.
        ties: who wins a tie. With ``NEITHER`` a tie is an error for both classes.
        blur: unequal scores this close may tie in what follows the sum, such as a softmax.
    """

    dtype: type = np.float64
    ordered: bool = True
    divisor: float = 1.0
    ties: Ties = Ties.NEITHER
    blur: float = 0.0

    @property
    def replays_single(self) -> bool:
        """Whether our own sums must be rounded to float32 at each step to be the library's."""
        return self.ordered and self.dtype is np.float32

    def error(self, partial_sums: Array) -> float:
        """A bound on the rounding of a difference of two sums, from the greatest sizes of their partial sums.

        Each addition is off by at most half a unit in the last place of its result. In an unknown order, any
        partial sum may be as large as the last, and the terms may be products that were rounded as well.
        """
        at_worst = (np.count_nonzero(partial_sums, axis=0) + 1) * partial_sums.max(axis=0)
        theirs = partial_sums.sum(axis=0) if self.ordered else 2 * at_worst
        ours = 4 * np.finfo(float).eps * at_worst
        return float(np.max(np.finfo(self.dtype).eps * theirs + ours))

    def shifted(self) -> "Arithmetic":
        """The arithmetic once the scores have offsets, which a library would not add as part of its sum."""
        return self if self.ties == Ties.NEITHER else replace(self, ordered=False, ties=Ties.NEITHER)

    def untied(self, scores: Array) -> Array:
        """The scores with the winner of each tie raised by the least step, in place."""
        if self.ties == Ties.NEITHER:
            return scores
        top = scores == scores.max(axis=1, keepdims=True)
        rows = np.flatnonzero(top.sum(axis=1) > 1)
        last = scores.shape[1] - 1 - top[rows, ::-1].argmax(axis=1)
        winners = top[rows].argmax(axis=1) if self.ties == Ties.FIRST else last
        scores[rows, winners] = np.nextafter(scores[rows, winners], np.inf)
        return scores
