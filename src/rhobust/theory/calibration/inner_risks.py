"""The inner risks (equation 4) and the calibration function (Definition 3)."""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust.losses import Loss
from rhobust.losses.exact.enclosure import minimum, to_float
from rhobust.losses.exact.forms import Form, Unsettled, exact
from rhobust.theory.arcs import Side
from rhobust.theory.calibration.landscape import Landscape
from rhobust.theory.hypotheses import Hypotheses, check_question


def inner_risk(
    loss: Loss, lo: ArrayLike, score: ArrayLike, hi: ArrayLike, eta: ArrayLike, supremum: bool = True
) -> Array:
    """η·loss(+1) + (1 − η)·loss(−1) of a model whose score at x ranges over [lo, hi] under attack."""
    low, middle, high, chance = (np.asarray(values, dtype=float) for values in (lo, score, hi, eta))
    if supremum:
        return chance * loss.supremum(low, high) + (1 - chance) * loss.supremum(-high, -low)
    return chance * loss(middle) + (1 - chance) * loss(-middle)


def adversarial_inner_risk(lo: ArrayLike, hi: ArrayLike, eta: ArrayLike) -> Array:
    """The same for the adversarial 0/1 loss. A tie is an error."""
    return np.asarray(eta) * (np.asarray(lo) <= 0) + (1 - np.asarray(eta)) * (np.asarray(hi) >= 0)


def calibration_function(
    loss: Loss,
    hypotheses: Hypotheses,
    radius: float,
    supremum: bool = True,
    *,
    epsilon: ArrayLike,
    x_norm: ArrayLike = 1.0,
    eta: ArrayLike,
) -> Array:
    """δ(ε, x, η): the least surrogate excess of a model whose adversarial excess is at least ε; inf if none.

    ``epsilon``, ``x_norm`` and ``eta`` may be arrays, which broadcast.

    >>> from rhobust.losses import RhoMargin
    >>> from rhobust.theory import Linear
    >>> calibration_function(RhoMargin(0.5), Linear(), 0.2, False, epsilon=0.25, x_norm=1, eta=0.5)
    0.3
    """
    asked = np.array(np.broadcast_arrays(epsilon, x_norm, eta), dtype=float)
    if not (
        np.isfinite(asked).all() and np.all(asked[0] > 0) and np.all(asked >= 0) and np.all(asked[2] <= 1)
    ):
        raise InputError("epsilon must be above 0, x_norm at least 0, and eta between 0 and 1.")
    check_question(loss, hypotheses, radius)
    land = Landscape(loss, hypotheses.holding(0, asked[1].max()), radius, supremum)
    if not all(arc.attained for arc in land.arcs(land.norms[1])):
        raise InputError(f"On {hypotheses.title}, δ of this form of a loss is not known. Use AllFunctions().")

    @cache
    def minima(x_norm: float, eta: float) -> dict[Side, Form]:
        sides = land.occupied(exact(x_norm)).items()
        return {side: minimum(dip.bound for dip in land.dips(parts, exact(eta))) for side, parts in sides}

    def delta(epsilon: float, x_norm: float, eta: float) -> float:
        risks = minima(x_norm, eta)
        errors = {side: side.adversarial_risk(exact(eta)) for side in risks}
        bad = [risks[side] for side in risks if errors[side] - min(errors.values()) >= exact(epsilon)]
        return to_float(minimum(bad) - minimum(risks.values())) if bad else math.inf

    try:
        result = np.vectorize(delta, otypes=[float])(*asked)
    except Unsettled as doubt:
        raise InputError(f"δ cannot be worked out for {loss!r}: {doubt}.") from None
    return result if result.ndim else float(result)
