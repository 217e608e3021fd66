"""Realisability (Definition 19), and the best adversarial risk of a hypothesis set."""

import math
from fractions import Fraction
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust.losses import RhoMargin
from rhobust.losses.exact.forms import exact
from rhobust.theory.distributions import (
    QUADRATURE,
    Discrete,
    Distribution,
    GaussianMixture,
    check_distribution,
)
from rhobust.theory.hypotheses import BoundedNetworks, Hypotheses, Networks, check_question
from rhobust.theory.minimization.descent import adversarial_bracket, starting_models
from rhobust.theory.minimization.models import LinkModel, longest
from rhobust.theory.minimization.plane.best_risk import best_adversarial_risk
from rhobust.theory.minimization.plane.flat import FINE_PIECES, Flat
from rhobust.theory.minimization.training import best_network, network_errors
from rhobust.theory.minimization.universal import universal_bracket

#: Up to this many features, a proof that no hyperplane parts the labels is checked in exact fractions.
MOST_EXACT_FEATURES = 60
#: A network is trained for few errors on a ρ-margin loss whose ρ is this share of its largest constant.
RHO_SHARE = 0.1


class Bracket(NamedTuple):
    """Proved bounds on a risk, and an estimate between them."""

    low: Fraction
    high: Fraction
    estimate: float


def is_realizable(hypotheses: Hypotheses, distribution: Distribution, radius: float = 0) -> bool | None:
    """Whether some model of the set has the right sign almost surely; None if neither answer could be proved.

    With a radius it must keep that sign under attack, which is the first premise of Theorems 20, 23 and 24.

    >>> from rhobust import theory
    >>> [is_realizable(theory.Linear(), theory.Segments(0.1), radius) for radius in (0, 0.1, 0.2)]
    [True, True, False]
    """
    if not (isinstance(radius, Real) and 0 <= float(radius) < math.inf):
        raise InputError(f"The radius must be a finite number of at least 0, not {radius!r}.")
    check_question(RhoMargin(1), hypotheses, radius or 1e-9)
    check_distribution(distribution)
    points = distribution.atoms(QUADRATURE)
    if isinstance(distribution, GaussianMixture) and len(set(points.y)) > 1:
        return False  # both labels have some density everywhere
    support = points if isinstance(distribution, Discrete) else distribution.hull_vertices
    if support and not isinstance(hypotheses, Networks) and _inseparable(support, _has_offset(hypotheses)):
        return False
    low, high, _ = best_adversarial(points.within(hypotheses), distribution, radius)
    return True if high == 0 else False if low > 0 else None


def best_adversarial(hypotheses: Hypotheses, distribution: Distribution, radius: float) -> Bracket:
    """The least adversarial risk in the set."""
    points, finite = distribution.atoms(QUADRATURE), isinstance(distribution, Discrete)
    if isinstance(hypotheses, Networks):
        low, high = universal_bracket(distribution, radius, hypotheses.p)
        if isinstance(hypotheses, BoundedNetworks) and len(set(points.y)) > 1:
            network = best_network(RhoMargin(hypotheses.bias * RHO_SHARE), hypotheses, points, radius, True)[
                0
            ]
            error = network_errors(network, points, radius)[0]
            return Bracket(low, error if finite else Fraction(1, 2), float(error))
        return Bracket(low, high, float(high))
    if flat := Flat.of(distribution, hypotheses.p):
        return Bracket(*best_adversarial_risk(flat.plane(hypotheses, radius, FINE_PIECES))[:3])
    models = [*starting_models(None, hypotheses, points, radius, True), *_widest_margin(hypotheses, points)]
    low, high = adversarial_bracket(models, points, radius)
    return Bracket(low, high, float(high)) if finite else Bracket(Fraction(0), Fraction(1), float(high))


def _has_offset(hypotheses: Hypotheses) -> bool:
    """Whether a model's boundary can miss the origin."""
    return bool(hypotheses.bias or hypotheses.g(0.0))


def _signed_rows(points: Discrete, offset: bool) -> Array:
    return points.y[:, None] * np.column_stack([points.X, np.ones((len(points.y), int(offset)))])


def _widest_margin(hypotheses: Hypotheses, points: Discrete) -> list[LinkModel]:
    """The direction of the hyperplane that parts the labels most widely, by a linear program."""
    rows = _signed_rows(points, _has_offset(hypotheses))
    cost, limits = np.append(np.zeros(rows.shape[1]), -1), [*[(-1, 1)] * rows.shape[1], (None, None)]
    found = linprog(cost, np.column_stack([-rows, np.ones(len(rows))]), np.zeros(len(rows)), bounds=limits)
    direction = found.x[: points.X.shape[1]] if found.success else np.zeros(1)
    return [LinkModel(hypotheses, direction, longest(hypotheses), 0.0)] if direction.any() else []


def _inseparable(points: Discrete, offset: bool) -> bool:
    """Whether some mixture of the rows y·x is exactly 0, so that no hyperplane has them all on their own side.

    A linear program suggests which rows, and their weights are then solved for in fractions.
    """
    rows = _signed_rows(points, offset)
    system, target = np.vstack([rows.T, np.ones(len(rows))]), np.append(np.zeros(rows.shape[1]), 1)
    found = linprog(np.zeros(len(rows)), A_eq=system, b_eq=target, method="highs-ds")
    if not found.success or rows.shape[1] > MOST_EXACT_FEATURES:
        return False
    weights = _solved(np.vectorize(exact, otypes=[object])(np.column_stack([system[:, found.x > 0], target])))
    return weights is not None and min(weights) >= 0


def _solved(system: Array) -> Array | None:
    """The one solution of equations in fractions whose last column is their right side; None if there is none."""
    unknowns = system.shape[1] - 1
    for column in range(unknowns):
        pivots = np.flatnonzero(system[column:, column]) + column
        if not len(pivots):
            return None
        system[[column, pivots[0]]] = system[[pivots[0], column]]
        row = system[column] / system[column, column]
        system -= np.outer(system[:, column], row)
        system[column] = row
    return None if system[unknowns:, -1].any() else system[:unknowns, -1]
