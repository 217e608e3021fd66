"""Theorems 20 to 24: when calibration does give consistency.

Theorems 23 and 24 are used in a repaired form: it is the *worst-case* risk of some model that must equal the
best plain risk over all functions. With the plain risk in its place they are false.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses import Loss
from rhobust.losses.exact.curve import Curve, curve
from rhobust.losses.exact.enclosure import sign
from rhobust.losses.exact.forms import Unsettled
from rhobust.losses.expression import T, composed, const
from rhobust.theory.arcs import Span
from rhobust.theory.calibration.premises import Facts
from rhobust.theory.calibration.theorems import Setting, frank_niles_weed
from rhobust.theory.calibration.verdict import Verdict
from rhobust.theory.distributions import Discrete
from rhobust.theory.hypotheses import GeneralizedLinear
from rhobust.theory.minimization.findings import Comparison

#: With more distinct values of η than this, having no slack is not looked into.
MOST_ETAS = 50


@dataclass(frozen=True)
class Premise:
    """One premise of some theorems. ``holds`` is None where it could not be decided."""

    theorems: str
    statement: str
    holds: bool | None


def best_scores(loss: Loss, eta: Fraction) -> list[Span]:
    """The closed intervals of scores at which the plain inner risk attains its infimum over the whole line."""
    phi = loss.expression
    terms = [const(weight) * own for weight, own in ((eta, phi), (1 - eta, composed(phi, -T))) if weight]
    risk: Curve = curve(sum(terms[1:], terms[0]), -math.inf, math.inf)
    level = [(part.start, part.stop) for part in risk.trend if part.sign == 0]
    lowest = (
        dip.at for dip in risk.dips if math.isfinite(dip.at) and not sign(risk.at(dip.at) - risk.least.bound)
    )
    return [next((span for span in level if span[0] <= t <= span[1]), (t, t)) for t in lowest]


def has_no_slack(
    loss: Loss, points: Discrete, loss_radius: float, models: Iterable[Comparison], hulls: bool
) -> bool:
    """Whether one of the models is proved to attain the best plain risk over all functions, however x is moved.

    Args:
        loss_radius: the radius for a worst-case loss, and otherwise 0.
        hulls: whether each label's points stand for their convex hull.
    """
    places, _, etas = points.locations
    kinds = set(etas)
    if len(kinds) > MOST_ETAS or (loss_radius and kinds - {0, 1}):
        return False
    try:
        wanted = [(places[etas == eta], best_scores(loss, eta)) for eta in kinds]
        return any(
            all(_lie_within(model, X, loss_radius, spans, hulls) for X, spans in wanted) for model in models
        )
    except Unsettled:
        return False


def _lie_within(model: Comparison, X: Array, loss_radius: float, spans: list[Span], together: bool) -> bool:
    inside = np.ones((len(spans), len(X)), dtype=bool)
    for row, (start, stop) in enumerate(spans):
        for way, end in ((-1, start), (1, stop)):
            if math.isfinite(end):
                inside[row] &= way * model(X, np.full(len(X), way * loss_radius), end) <= 0
    return bool(inside.all(axis=1).any() if together else inside.any(axis=0).all())


def never_attained(loss: Loss, points: Discrete) -> bool:
    """Whether, at some point that has one label only, no score attains the least loss."""
    try:
        shape = Facts(loss).line
        approached = math.isinf(shape.least.at) and all(
            sign(dip.bound - shape.least.bound) > 0 for dip in shape.dips if math.isfinite(dip.at)
        )
    except Unsettled:
        return False
    return approached and bool(set(points.locations[2]) & {0, 1})


def for_every_distribution(calibration: Verdict) -> str | None:
    """The theorem that makes the loss consistent whatever the distribution is, if there is one."""
    case = Setting(Facts(calibration.loss), calibration.hypotheses, calibration.radius, calibration.supremum)
    try:
        conclusion = frank_niles_weed(case)
    except Unsettled:
        return None
    return conclusion.theorem if conclusion and conclusion.calibrated else None


def check_premises(
    calibration: Verdict, *, realizable: bool | None, attains_floor: bool | None, no_slack: bool | None
) -> tuple[tuple[Premise, ...], str | None]:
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
    if calibration.supremum:
        premises.append(Premise("23", "the loss is non-increasing", facts.non_increasing))
        theorem = "Theorem 24" if facts.rho and hypotheses.is_symmetric else "Theorem 23"
        rest = realizable and facts.non_increasing
    else:
        if linear:
            statement = "or some linear model attains the best adversarial risk over all functions"
            premises.append(Premise("21, 22", statement, attains_floor))
        general = "Theorem 20" if realizable else "Theorem 21"
        theorem = "Theorem 22" if calibration.theorem == "Theorem 15" else general
        rest = realizable or (linear and attains_floor)
    return tuple(premises), theorem if calibration.calibrated and no_slack and rest else None
