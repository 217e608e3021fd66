"""Theorem 18 made constructive: a small distribution on which a given loss is not consistent."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust.losses import Loss
from rhobust.losses.exact.forms import exact
from rhobust.theory.calibration.inner_risks import inner_risk
from rhobust.theory.calibration.verdict import audit
from rhobust.theory.distributions import Discrete
from rhobust.theory.hypotheses import Linear
from rhobust.theory.minimization.consistency import consistency
from rhobust.threat import ball

#: The masses that are tried for the first point.
SHARES = np.array([0.2, 0.3, 0.4, 0.48, 0.51, 0.52, 0.55, 0.6, 0.7, 0.8, 0.9])
#: How far a point lies from the radius to the edge of the unit ball. A sharp loss needs one that is barely robust.
BEYOND = np.array([1e-6, 1e-4, 0.002, 0.01, 0.03, 0.1, 0.25, 0.5, 1])
#: The directions that are tried for w around the circle, and for the second point around half of it.
MODELS, TURNS = 720, 12
#: So many of the clearest cases are put to ``consistency``.
FINALISTS = 3
#: Robust models that fill this many of the directions are as plain to see as any.
PLAIN_WIDTH = 12


def counterexample(loss: Loss, radius: float, supremum: bool = True, norm: float | str = 2) -> Discrete:
    """At most two points in the plane's unit ball on which ``loss`` is not consistent for ``Linear(norm)``.

    Where it can, it gives one on which *every* minimiser is bad, by a clear gap. ``consistency`` has
    proved what is returned.

    >>> from rhobust.losses import RhoMargin
    >>> len(counterexample(RhoMargin(0.3), 0.2, norm="inf").y)
    2
    """
    hypotheses = Linear(norm)
    verdict = audit(loss, hypotheses, radius, supremum)
    if radius >= 1:
        raise InputError(f"Theorem 18 is about the unit ball, so the radius must be below 1, not {radius:g}.")
    ranked = sorted(_pairs(loss, radius, supremum, hypotheses.p), key=lambda case: -case[0])
    candidates = [points for _, points in ranked[:FINALISTS]]
    if witness := verdict.witness:  # a failure of calibration is one of consistency, at a single point
        eta = exact(float(witness.eta))
        labels = [(y, float(mass)) for y, mass in ((1, eta), (-1, 1 - eta)) if mass]
        candidates.append(Discrete([[witness.x_norm, 0]] * len(labels), *zip(*labels, strict=True)))
    for candidate in candidates:
        if consistency(loss, hypotheses, candidate, radius, supremum).consistent is False:
            return candidate
    covered = (
        "" if not supremum or loss.outline.non_increasing else " Theorem 18 does not cover a loss that rises."
    )
    raise InputError(f"No counter-example was found for {loss!r} at radius {radius:g}.{covered}")


def _unit_circle(angles: Array, p: float) -> Array:
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    return points / ball.norm(points, p)[:, None]


def _pairs(loss: Loss, radius: float, supremum: bool, p: float) -> Iterator[tuple[float, Discrete]]:
    """Pairs labelled +1, the first on the x-axis and beyond the radius, and how clearly each defeats the loss."""
    sizes = np.unique(np.append(radius + (1 - radius) * BEYOND, radius * np.array([0.5, 0.95])).round(9))
    w = _unit_circle(np.arange(MODELS) * 2 * np.pi / MODELS, ball.dual_exponent(p))
    directions = _unit_circle(np.linspace(0, np.pi, TURNS + 1), p)
    s = (directions @ w.T)[:, None] * sizes[:, None]  # (direction, size, model)
    tables = inner_risk(loss, s - radius, s, s + radius, 1.0, supremum), (s <= radius) * 1.0
    shares = SHARES[:, None]
    for first, turn in product(np.flatnonzero(sizes > radius), range(1, TURNS + 1)):
        clarity = _clarity(
            *(shares * table[0, first] + (1 - shares) * table[turn, :, None] for table in tables)
        )
        second, share = np.unravel_index(clarity.argmax(), clarity.shape)
        if clarity.max() > 1e-12:
            other = np.trunc(sizes[second] * directions[turn] * 1e9) / 1e9 + 0.0  # stays in the ball
            masses = [SHARES[share], round(1 - SHARES[share], 2)]
            yield float(clarity.max()), Discrete([[sizes[first], 0], other], [1, 1], masses)


def _clarity(risks: Array, errors: Array) -> Array:
    """Along the last axis: the minimiser's lead over the robust models × its excess error × their width."""
    good = errors <= errors.min(axis=-1, keepdims=True) + 1e-9
    near_good = good | np.roll(good, 1, axis=-1) | np.roll(good, -1, axis=-1)
    lead = np.where(near_good, risks, np.inf).min(axis=-1) - risks.min(axis=-1)
    harm = np.take_along_axis(errors, risks.argmin(axis=-1)[..., None], -1)[..., 0] - errors.min(axis=-1)
    return lead / (np.ptp(risks, axis=-1) + 1e-300) * harm * np.minimum(good.sum(axis=-1), PLAIN_WIDTH)
