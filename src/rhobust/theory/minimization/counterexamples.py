"""Theorem 18 made constructive: a small distribution on which a given loss is not consistent."""

from collections.abc import Iterator

import numpy as np

from rhobust._utils.errors import InputError
from rhobust.losses import Loss
from rhobust.theory.calibration.verdict import audit, inner_risk
from rhobust.theory.distributions import Discrete
from rhobust.theory.hypotheses import Linear
from rhobust.theory.minimization.consistency import consistency

_SHARES = np.array([0.2, 0.3, 0.4, 0.48, 0.51, 0.52, 0.55, 0.6, 0.7, 0.8, 0.9])


def counterexample(loss: Loss, radius: float, supremum: bool = True) -> Discrete:
    """At most two points in the unit disc on which ``loss`` is not consistent for linear models under ℓ2.

    Where it can, it gives one on which *every* minimiser is bad, by a clear gap. ``consistency`` has
    confirmed what is returned.

    >>> from rhobust.losses import RhoMargin
    >>> len(counterexample(RhoMargin(0.3), 0.2).y)
    2
    """
    verdict = audit(loss, Linear(), radius, supremum)
    if radius >= 1:
        raise InputError(f"Theorem 18 is about the unit ball, so the radius must be below 1, not {radius:g}.")
    candidates = list(_two_points(loss, radius, supremum))
    if witness := verdict.witness:  # a failure of calibration is one of consistency, at a single point
        labels = [(y, mass) for y, mass in ((1, witness.eta), (-1, 1 - witness.eta)) if mass]
        candidates.append(Discrete([[witness.x_norm, 0]] * len(labels), *zip(*labels, strict=True)))
    for candidate in candidates:
        if consistency(loss, Linear(), candidate, radius, supremum).consistent is False:
            return candidate
    covered = (
        "" if not supremum or loss.outline.non_increasing else " Theorem 18 does not cover a loss that rises."
    )
    raise InputError(f"No counter-example was found for {loss!r} at radius {radius:g}.{covered}")


def _two_points(loss: Loss, radius: float, supremum: bool) -> Iterator[Discrete]:
    """The clearest few cases among pairs of points labelled +1, the first on the x-axis and beyond the radius."""
    beyond = radius + (1 - radius) * np.array([1e-6, 1e-4, 0.002, 0.01, 0.03, 0.1, 0.25, 0.5, 1])
    sizes = np.unique(np.append(beyond, radius * np.array([0.5, 0.95])).round(9))
    steps = 720  # angles of w; the second point lies at every 30th
    s = sizes[:, None] * np.cos(np.arange(steps) * 2 * np.pi / steps)
    surrogate = inner_risk(loss, s - radius, s, s + radius, 1.0, supremum)
    wrong = (s <= radius) * 1.0
    cases = []
    shares = _SHARES[:, None]
    for first in np.flatnonzero(sizes > radius):
        for turn in range(30, steps // 2 + 1, 30):
            risks, errors = (
                shares * table[first] + (1 - shares) * np.roll(table, turn, axis=1)[:, None]
                for table in (surrogate, wrong)
            )
            good = errors <= errors.min(axis=2, keepdims=True) + 1e-9
            near_good = good | np.roll(good, 1, axis=2) | np.roll(good, -1, axis=2)
            gap = np.where(near_good, risks, np.inf).min(axis=2) - risks.min(axis=2)
            harm = np.take_along_axis(errors, risks.argmin(axis=2)[..., None], 2)[..., 0] - errors.min(axis=2)
            clarity = gap / (np.ptp(risks, axis=2) + 1e-300) * harm * np.minimum(good.sum(axis=2), 12)
            second, share = np.unravel_index(clarity.argmax(), clarity.shape)
            cases.append(
                (clarity.max(), sizes[first], sizes[second], turn * 2 * np.pi / steps, _SHARES[share])
            )
    for clarity, size, other, angle, share in sorted(cases, reverse=True)[:3]:
        if clarity > 1e-12:
            point = other * np.array([np.cos(angle), np.sin(angle)])
            far = np.trunc(point * 1e9) / 1e9 + 0.0  # stays in the disc
            yield Discrete([[size, 0], far], [1, 1], [share, 1 - share])
