"""How a library adds up its leaves and picks a class, which is what decides a row near a tie."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from rhobust._utils.arrays import Array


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
