"""The minimisability gap: what is lost because one model must serve every x at once."""

import numpy as np

from rhobust.losses import Loss, RhoMargin
from rhobust.theory.arcs import Side
from rhobust.theory.calibration.landscape import Landscape
from rhobust.theory.distributions import QUADRATURE, Discrete, Distribution, check_distribution
from rhobust.theory.hypotheses import Hypotheses, Networks, check_question
from rhobust.theory.minimization.consistency import findings
from rhobust.theory.minimization.inner_optima import mean_least_inner_risk
from rhobust.theory.minimization.minimizer import best_link_model
from rhobust.theory.minimization.models import hopeless
from rhobust.theory.minimization.realizability import best_adversarial
from rhobust.theory.minimization.training import best_network


def minimizability_gap(
    loss: Loss | None,
    hypotheses: Hypotheses,
    distribution: Distribution,
    radius: float,
    supremum: bool = True,
) -> float:
    """M = (the best risk in the set) − E[C*(x)], for a surrogate or, if ``loss`` is None, the adversarial 0/1 loss.

    The best risk is that of the best model found. So where the search is not global, which is outside the plane
    and on networks, the gap may be overstated.

    >>> from rhobust import losses, theory
    >>> clash = theory.Discrete([[1, 0], [-1, 0]], [1, 1])
    >>> round(minimizability_gap(losses.RhoMargin(0.3), theory.Linear(), clash, 0.2), 9)
    0.5
    """
    check_question(loss or RhoMargin(1), hypotheses, radius)
    check_distribution(distribution)
    points = distribution.atoms(QUADRATURE)
    hypotheses = points.within(hypotheses)
    if loss is None:
        gap = best_adversarial(hypotheses, distribution, radius).estimate - _mean_least_error(
            hypotheses, points, radius
        )
    else:
        best = _best_risk(Landscape(loss, hypotheses, radius, supremum), distribution, points)
        gap = best - mean_least_inner_risk(loss, hypotheses, points, radius, supremum)
    return max(gap, 0.0)


def _best_risk(land: Landscape, distribution: Distribution, points: Discrete) -> float:
    question = (points, float(land.radius), land.supremum)
    if not isinstance(land.hypotheses, Networks) and isinstance(distribution, Discrete):
        return best_link_model(land.loss, land.hypotheses, *question)[0].risk(land.loss, *question)
    risk = findings(land, distribution, points).surrogate_risk
    if risk is None and isinstance(land.hypotheses, Networks):
        return best_network(land.loss, land.hypotheses, *question)[1]
    return float(risk or 0)


def _mean_least_error(hypotheses: Hypotheses, points: Discrete, radius: float) -> float:
    places, place, etas = points.locations
    errors = np.ones(len(places))
    for side in (Side.POSITIVE, Side.NEGATIVE):
        labels = np.full(len(places), int(side))
        reachable = ~hopeless(hypotheses, places, labels, radius)
        errors = np.where(reachable, np.minimum(errors, side.adversarial_risk(etas.astype(float))), errors)
    return float(errors[place] @ points.weights)
