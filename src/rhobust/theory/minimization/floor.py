"""Bounds on the best adversarial risk over all functions, and whether points are out of each other's reach."""

from fractions import Fraction

from rhobust.theory.distributions import Discrete, Distribution
from rhobust.theory.minimization.models import NEAR
from rhobust.threat import Threat

#: The error floor rounds each weight down to a multiple of this.
FLOOR_UNIT = Fraction(1, 10**9)


def constant_error(distribution: Distribution) -> Fraction:
    """An upper bound on the adversarial risk of the better constant, which loses the rarer label."""
    pieces = distribution.atoms() if isinstance(distribution, Discrete) else distribution.pieces(1)
    if pieces is None:
        return Fraction(1, 2)
    return min(pieces.masses.share(pieces.y == label) for label in (1, -1))


def noise_floor(points: Discrete) -> Fraction:
    """The least error of any function with no attack: at each x the rarer label is lost."""
    _, place, etas = points.locations
    return points.masses.share((etas[place] >= Fraction(1, 2)) != (points.y > 0))


def floor_bracket(points: Discrete, radius: float, p: float) -> tuple[Fraction, Fraction]:
    """Bounds on the best adversarial risk over all functions."""
    if are_apart(points, radius, p):
        return noise_floor(points), noise_floor(points)
    from rhobust.evaluation.floor import weighted_floor

    # Points that only just touch must not count for the lower bound, nor be missed for the upper one.
    (low, _), (high, tight) = (
        weighted_floor(points.X, points.y > 0, points.weights, Threat(radius * (1 + way * NEAR), p))
        for way in (-1, 1)
    )
    constant = constant_error(points)
    rounded_up = Fraction(high) + FLOOR_UNIT * (len(points.y) + 1) if tight else constant
    return max(Fraction(low) * (1 - FLOOR_UNIT / 1000), noise_floor(points)), min(rounded_up, constant)


def are_apart(points: Discrete, radius: float, p: float) -> bool:
    """Whether no two points with different η can be moved to the same place. One function then suits them all."""
    from scipy.spatial import KDTree

    places, _, etas = points.locations
    kinds = sorted(set(etas))
    diameter = 2 * radius * (1 + NEAR)  # a pair this near counts as touching
    for eta in kinds[1:]:
        earlier = places[etas < eta]
        if KDTree(earlier).query(places[etas == eta], p=p)[0].min() <= diameter:
            return False
    return True
