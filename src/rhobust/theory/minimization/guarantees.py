"""Theorems 20 to 24: when calibration does give consistency.

Theorems 23 and 24 are used in a repaired form: it is the *worst-case* risk of some model that must equal the
best plain risk over all functions. With the plain risk in its place they are false.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from rhobust._utils.arrays import chunks
from rhobust.losses import Loss
from rhobust.theory.calibration.premises import Facts
from rhobust.theory.calibration.verdict import Verdict
from rhobust.theory.distributions import Discrete
from rhobust.theory.hypotheses import GeneralizedLinear


@dataclass(frozen=True)
class Premise:
    """One premise of some theorems. ``holds`` is None where it could not be decided."""

    theorems: str
    statement: str
    holds: bool | None


def best_over_all_functions(loss: Loss, points: Discrete) -> tuple[float, bool]:
    """The least plain φ-risk of any function, and whether some function attains it."""
    place = np.unique(points.X + 0.0, axis=0, return_inverse=True)[1]
    masses = np.bincount(place, points.weights)
    etas, kind = np.unique(
        (np.bincount(place, points.weights * (points.y > 0)) / masses).round(14), return_inverse=True
    )
    grid = np.union1d(loss.outline.grid, -loss.outline.grid)
    least = np.empty(len(etas))
    for part in chunks(len(etas), len(grid)):
        eta = etas[part, None]
        tries = np.tile(grid, (len(eta), 1))
        for _ in range(8):
            risks = np.nan_to_num(eta * loss(tries) + (1 - eta) * loss(-tries), nan=np.inf)
            at = risks.argmin(axis=1)[:, None] + [-1, 0, 1]
            low, middle, high = np.take_along_axis(tries, at.clip(0, tries.shape[1] - 1), axis=1).T
            tries = np.hstack(
                [np.linspace(low, middle, 16, False, axis=1), np.linspace(middle, high, 17, axis=1)]
            )
        least[part] = risks.min(axis=1)
    facts = Facts(loss)
    still_falling = not facts.continuous or facts.phi(Fraction(2 * 10**6)) < facts.phi(Fraction(10**6))
    return float(masses @ least[kind]), not (still_falling and np.isin(etas, (0, 1)).any())


def check_premises(
    calibration: Verdict, *, realizable: bool | None, attains_floor: bool | None, no_slack: bool | None
) -> tuple[list[Premise], str | None]:
    """The premises for this form of the loss, and the theorem whose premises all hold, if there is one."""
    facts, hypotheses = Facts(calibration.loss), calibration.hypotheses
    linear = isinstance(hypotheses, GeneralizedLinear) and hypotheses.is_linear
    names = "23, 24" if calibration.supremum else "20, 21, 22"
    form = "worst-case" if calibration.supremum else "plain"
    premises = [
        Premise(names, f"the {form} loss is calibrated", calibration.calibrated),
        Premise(names, f"some model's {form} risk equals the best plain risk over all functions", no_slack),
        Premise("23, 24" if calibration.supremum else "20, 22", "the best adversarial risk is 0", realizable),
    ]
    shared = calibration.calibrated and no_slack
    if calibration.supremum:
        premises.append(Premise("23", "the loss is non-increasing", facts.non_increasing))
        theorem = "Theorem 24" if facts.rho and hypotheses.is_symmetric else "Theorem 23"
        return premises, theorem if shared and realizable and facts.non_increasing else None
    if linear:
        statement = "or some linear model attains the best adversarial risk over all functions"
        premises.append(Premise("21, 22", statement, attains_floor))
    theorem = (
        "Theorem 22" if calibration.theorem == "Theorem 15" else "Theorem 20" if realizable else "Theorem 21"
    )
    return premises, theorem if shared and (realizable or (linear and attains_floor)) else None
