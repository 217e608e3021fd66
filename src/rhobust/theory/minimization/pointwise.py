"""Consistency where it comes down to calibration: at a single x, or at several that do not constrain each other."""

from dataclasses import replace

import numpy as np

from rhobust.losses.exact.curve import value
from rhobust.losses.exact.enclosure import fractions_around
from rhobust.losses.exact.forms import Unsettled
from rhobust.theory.calibration.landscape import Landscape
from rhobust.theory.calibration.witness import holds_at, witness_at
from rhobust.theory.distributions import Discrete
from rhobust.theory.minimization.findings import Findings
from rhobust.theory.minimization.guarantees import MOST_ETAS
from rhobust.theory.minimization.models import exact_norm


def pointwise(found: Findings, land: Landscape, points: Discrete) -> Findings:
    """The findings with a verdict, if calibration at each η of the points can be settled.

    Either there is one x, or the set looks alike at every x.
    """
    places, place, etas = points.locations
    near, far = fractions_around(value(exact_norm(places[0], land.hypotheses.p)))
    kinds = set(etas)
    if len(kinds) > MOST_ETAS:
        return found
    try:
        witnesses = {eta: witness for eta in kinds if (witness := witness_at(land, near, eta, far))}
        holds = not witnesses and all(holds_at(land, near, eta, far) for eta in kinds)
    except Unsettled:
        return found
    if holds:
        reason = "Each x can have its own best model, and at each every model with excess adversarial risk is excluded."
        return replace(found, consistent=True, reason=reason)
    if not witnesses:
        return found
    excess = sum(
        float(points.masses.share(etas[place] == eta)) * own.adversarial_excess
        for eta, own in witnesses.items()
    )
    worst = max(found.worst_minimizer_risk or 0, found.best_adversarial_risk + excess)
    reason = f"Each x can have its own best model, so a witness decides. {next(iter(witnesses.values()))}"
    return replace(found, consistent=False, reason=reason, worst_minimizer_risk=worst)


def at_one_point(found: Findings, land: Landscape, points: Discrete) -> Findings:
    """For a linear or generalised linear set, if there is one x, in more than one dimension."""
    hypotheses = land.hypotheses
    if hypotheses.is_symmetric and not hypotheses.bias:  # (−x, y) is then the same as (x, −y)
        flips = np.where(points.X @ points.X[0] < 0, -1, 1)
        points = points.moved(points.X * flips[:, None], points.y * flips)
    places = points.locations[0]
    return pointwise(found, land, points) if len(places) == 1 and places.shape[1] > 1 else found
