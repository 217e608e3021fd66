"""Consistency on networks and on all functions, where points that are far apart do not constrain each other."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses.outline import FAR
from rhobust.theory.calibration.landscape import Landscape
from rhobust.theory.distributions import Discrete, Distribution
from rhobust.theory.hypotheses import BoundedNetworks, Networks
from rhobust.theory.minimization.findings import Comparison, Findings
from rhobust.theory.minimization.floor import are_apart, constant_error, floor_bracket, noise_floor
from rhobust.theory.minimization.guarantees import best_scores
from rhobust.theory.minimization.inner_optima import best_constant_risk
from rhobust.theory.minimization.pointwise import pointwise
from rhobust.theory.minimization.training import best_network, network_errors
from rhobust.theory.pieces import Boxes
from rhobust.threat.ball import norm

#: A continuous distribution is cut into this many pieces for the error floor.
FLOOR_PIECES = 1500


def universal_bracket(distribution: Distribution, radius: float, p: float) -> tuple[Fraction, Fraction]:
    """Bounds on the best adversarial risk over all functions. Moving each x to its piece's centre is an attack too."""
    if isinstance(distribution, Discrete):
        return floor_bracket(distribution.atoms(), radius, p)
    pieces = distribution.pieces(FLOOR_PIECES)
    if not isinstance(pieces, Boxes):
        return Fraction(0), constant_error(distribution)
    centres, blur = (
        Discrete(pieces.centres, pieces.y, pieces.weights),
        float(norm(pieces.half_widths, p).max()),
    )
    low = floor_bracket(centres, radius - blur, p)[0] if radius > blur else noise_floor(centres)
    return low, floor_bracket(centres, radius + blur, p)[1]


def network_findings(
    land: Landscape, hypotheses: Networks, distribution: Distribution, points: Discrete
) -> Findings:
    radius, finite = float(land.radius), isinstance(distribution, Discrete)
    low, high = universal_bracket(distribution, radius, hypotheses.p)
    reason = "The minimisers among networks cannot all be searched, and no theorem applies."
    etas = set(points.locations[2])
    bounded = isinstance(hypotheses, BoundedNetworks)
    apart = len(etas) == 1 or (
        not bounded and (are_apart(points, radius, hypotheses.p) if finite else not high)
    )
    if not (apart and (finite or distribution.hull_vertices)):
        if not bounded:
            return Findings((low, high), float(high), reason)
        return _trained_findings(land, hypotheses, distribution, points, low, reason)
    # Each x can have the constant that suits it, so both minimisability gaps are 0.
    found = Findings((low, high), float(high), reason, candidates=(_best_constants(land, points),))
    if not bounded:
        found = replace(
            found, surrogate_risk=best_constant_risk(land.loss, points, min(hypotheses.bias, FAR))
        )
    if bounded and len(points.locations[0]) > 1:
        return found
    return pointwise(found, land, points)


def _trained_findings(
    land: Landscape,
    hypotheses: Networks,
    distribution: Distribution,
    points: Discrete,
    low: Fraction,
    reason: str,
) -> Findings:
    """Only on a finite distribution is what holds at ``points`` proved."""
    radius, finite = float(land.radius), isinstance(distribution, Discrete)
    network, risk = best_network(land.loss, hypotheses, points, radius, land.supremum)
    error = network_errors(network, points, radius)[0]
    high = min(constant_error(distribution), error if finite else Fraction(1))
    candidates = (network.compare,) if finite else ()
    return Findings(
        (min(low, high), high),
        float(high),
        reason,
        surrogate_risk=risk,
        found_risk=float(error),
        candidates=candidates,
    )


def _best_constants(land: Landscape, points: Discrete) -> Comparison:
    """The function that is, around each x, the constant of the set nearest to a best score."""
    places, _, etas = points.locations
    largest = land.hypotheses.arcs(Fraction(0), land.radius, True)[0].stop

    def compare(X: Array, move: Array, level: Fraction | float) -> Array:
        eta = etas[norm(places - X[0], 1).argmin()]
        nearest = (max(start, min(stop, Fraction(0))) for start, stop in best_scores(land.loss, eta))
        score = max(-largest, min(largest, min(nearest, key=lambda own: max(own, -own))))
        return np.full(len(X), (score > level) - (score < level))

    return compare
