"""The loss of each round of boosting, as a table of slopes."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust.losses import Logistic, Loss, Sigmoid

#: Bounded, and calibrated over all functions: with the shift, a score of 0 is never the best at a toss-up.
DEFAULT_LOSS = Sigmoid(shift=0.25)
#: A loss that is not convex gives up on rows that are far wrong, so it takes over from the logistic loss
#: gradually, between these shares of the rounds.
HANDOVER = (0.07, 0.7)
#: The table has this many steps to a unit of margin, and covers this many units on each side of 0.
STEPS, UNITS = 128, 20
#: Every loss is scaled to be as steep among right rows as the logistic loss, so one set of defaults suits all.
STEEPEST = 0.5


class Objective:
    """A loss in units of its own width, so that ``RhoMargin(0.01)`` trains as well as ``RhoMargin(1)``.

    Attributes:
        unit: the size of score that a margin of 1 stands for.
    """

    def __init__(self, loss: Loss) -> None:
        loss.check()
        self._loss = loss
        self.unit = _half_life(loss)
        self._final = _slopes(loss, self.unit)
        self._first = self._final if loss.outline.convex else _slopes(Logistic(), 1.0)

    def risk(self, margins: Array, weights: Array) -> float:
        """The loss, summed over weighted rows."""
        return float((weights * self._loss(self.unit * margins.astype(float))).sum())

    def slopes(self, margins: Array, progress: float) -> Array:
        """How fast the loss falls as each margin rises, when this share of the rounds is done."""
        share = float(np.interp(progress, HANDOVER, (0, 1)))
        table = (1 - share) * self._first + share * self._final
        steps = margins * STEPS
        steps += STEPS * UNITS
        return table.take(steps.astype(np.intp), mode="clip")


def _half_life(loss: Loss) -> float:
    """The least margin at which the loss has made half of its fall from the margin 0. 1 if it makes none."""
    margins = np.geomspace(1e-12, 1e12, 2000)
    fall = loss(0.0) - loss(margins)
    return float(margins[np.argmax(fall >= fall.max() / 2)]) if fall.max() > 0 else 1.0


def _slopes(loss: Loss, unit: float) -> Array:
    falls = -np.diff(loss(unit * np.linspace(-UNITS, UNITS, 2 * UNITS * STEPS + 1)))
    steepest = falls[UNITS * STEPS :].max()
    steepest = steepest if steepest > 0 else falls.max()
    if not steepest > 0:
        raise InputError(
            f"The loss {loss.formula!r} does not fall as the margin rises, so nothing can be learnt."
        )
    limit = np.sqrt(np.finfo(np.float32).max)  # sums of slopes stay finite
    return np.clip(falls * (STEEPEST / steepest), -limit, limit).astype(np.float32)
