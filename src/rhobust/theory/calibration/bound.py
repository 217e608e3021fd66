"""How much a loss guarantees: the best bound on excess adversarial risk from excess surrogate risk."""

import math
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust.losses import Loss
from rhobust.losses.exact.enclosure import fractions_around, minimum
from rhobust.losses.exact.forms import Unsettled, exact
from rhobust.theory.calibration.landscape import HALF, Landscape, Model
from rhobust.theory.calibration.proof import ONE, Cell, Proof
from rhobust.theory.hypotheses import Hypotheses

#: Cells are halved until the slope, and the rest of the envelope, are this near to values that some x and η attain.
SLOPE_ACCURACY, ENVELOPE_ACCURACY = 1e-4, 2e-3
#: After so many halvings the bound is returned as it is. It is then still true, but may not be the best.
MOST_SPLITS = 60

#: (adversarial excess, surrogate excess).
Excesses = tuple[float, float]


@dataclass(frozen=True)
class ConsistencyBound:
    """The result of ``consistency_bound``. For every distribution and every model f of the set,

        R_adv(f) − R*_adv + M_adv ≤ bound(R_sur(f) − R*_sur + M_sur),

    where each M is a ``minimizability_gap``.

    Attributes:
        slope: a proved c with bound(z) ≤ z/c. It is 0 if there is none, and inf if no model has any excess.
        points: the bound's corners, as (surrogate excess, adversarial excess).
    """

    loss: Loss
    hypotheses: Hypotheses
    radius: float
    supremum: bool
    noise: float
    slope: float
    points: tuple[tuple[float, float], ...]

    def __call__(self, surrogate_excess: ArrayLike) -> Array:
        """The most adversarial excess that goes with a surrogate excess, or with each of an array of them."""
        excess = np.asarray(surrogate_excess, dtype=float)
        if np.isnan(excess).any() or np.any(excess < -1e-9):
            raise InputError("A surrogate excess must be at least 0.")
        result = _along(self.points, excess)
        return result if result.ndim else float(result)

    def __str__(self) -> str:
        condition = f" where |η − ½| ≥ {self.noise:g}" if self.noise else ""
        if self.slope == math.inf:
            return f"No model has any excess robust error{condition}."
        if self.slope:
            return (
                f"The slope is {self.slope:.4g}{condition}: excess robust error is at most {1 / self.slope:.4g} "
                "times the excess surrogate risk, each with its minimisability gap added."
            )
        return f"The slope is 0{condition}: no multiple of the excess surrogate risk is proved to bound robust error."

    def to_dict(self) -> dict[str, object]:
        """The bound as plain values."""
        return vars(self) | {"loss": repr(self.loss), "hypotheses": repr(self.hypotheses)}


def consistency_bound(
    loss: Loss, hypotheses: Hypotheses, radius: float, supremum: bool = True, noise: float = 0
) -> ConsistencyBound:
    """The H-consistency bound of a loss: the inverse of the convex envelope of ε ↦ inf δ(ε, x, η).

    Args:
        noise: consider only distributions with |η − ½| ≥ noise at every x (Massart's condition).

    >>> from rhobust.losses import RhoMargin
    >>> from rhobust.theory import BoundedLinear
    >>> bound = consistency_bound(RhoMargin(0.5), BoundedLinear(1, 0.25), 0.1)
    >>> bound.slope, bound(0.1)
    (0.5, 0.2)
    """
    if not (isinstance(noise, Real) and 0 <= float(noise) <= 0.5):
        raise InputError(f"noise must be a number from 0 to 0.5, not {noise!r}.")
    land = Landscape(loss, hypotheses, radius, supremum)
    try:
        proved = _Envelope(land, exact(noise)).refined()
    except Unsettled as doubt:
        raise InputError(f"No bound can be proved for {loss!r}: {doubt}.") from None
    corners = _lower_hull(proved)
    last_free = max(place for place, (_, cost) in enumerate(corners) if cost == 0)
    points = tuple((cost, excess) for excess, cost in corners[last_free:])
    return ConsistencyBound(copy(loss), copy(hypotheses), radius, supremum, noise, _slope(proved), points)


def _along(corners: Sequence[tuple[float, float]], x: ArrayLike) -> Array:
    """The height of the line through the corners, which stays level beyond the last."""
    xs, ys = np.array(corners).T
    return np.interp(np.asarray(x, dtype=float), xs, ys)


def _slope(points: Iterable[Excesses]) -> float:
    return min((cost / excess for excess, cost in points if excess), default=math.inf)


def _lower_hull(points: Iterable[Excesses]) -> list[Excesses]:
    """The corners of the greatest convex function through (0, 0) that lies below the points."""
    hull = [(0.0, 0.0)]
    for x, y in sorted(points):
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            if (y1 - y0) * (x - x0) < (y - y0) * (x1 - x0):
                break
            hull.pop()
        if x > hull[-1][0]:
            hull.append((x, y))
    return hull


class _Envelope:
    """The cells of the calibration proof, with the size of each lead kept.

    On a cell the least bad risk is concave in η and one good model's risk is linear. So their difference lies
    above the chord between the cell's two ends, and those ends are all that the envelope needs.
    """

    def __init__(self, land: Landscape, noise: Fraction) -> None:
        self.land, self.noise = land, noise
        self.proofs = [Proof(land, side) for side in land.robust_sides if land.has(side, land.norms[1])]
        self.points = cache(self._points)

    def refined(self) -> list[Excesses]:
        """Points whose envelope is proved."""
        if any(proof.threshold(proof.good) for proof in self.proofs):
            return [(1.0, 0.0)]  # just past a threshold, a robust model's lead tends to 0
        cells = [(proof, cell) for proof in self.proofs for cell in self._first_cells(proof)]
        for splits in range(MOST_SPLITS + 1):
            attained = [point for proof, cell in cells for point in self._attained(proof, cell)]
            shortfalls = [_shortfall(self.points(proof, cell), attained) for proof, cell in cells]
            if max(shortfalls, default=0) <= 1 or splits == MOST_SPLITS:
                break
            proof, cell = cells.pop(int(np.argmax(shortfalls)))
            cells += [(proof, half) for half in self._halves(proof, cell, attained)]
        return [point for proof, cell in cells for point in self.points(proof, cell)]

    def _first_cells(self, proof: Proof) -> list[Cell]:
        ranges = [(HALF + self.noise, ONE), *([] if proof.contested else [(Fraction(0), HALF - self.noise)])]
        return [Cell(*self.land.norms, *ends) for ends in ranges]

    def _halves(self, proof: Proof, cell: Cell, attained: list[Excesses]) -> list[Cell]:
        """Cut across ‖x‖ if most of the shortfall goes when ‖x‖ is held at either end, and otherwise across η."""
        held = max(_shortfall(self.points(proof, end), attained) for end in cell.ends)
        too_wide = held < _shortfall(self.points(proof, cell), attained) / 2
        return cell.by_norm() if too_wide or cell.light == cell.heavy else cell.by_weight()

    def _attained(self, proof: Proof, cell: Cell) -> list[Excesses]:
        corners = (Cell(x_norm, x_norm, weight, weight) for x_norm in cell[:2] for weight in cell[2:])
        return [point for corner in corners for point in self.points(proof, corner)]

    def _points(self, proof: Proof, cell: Cell) -> list[Excesses]:
        options = (self._leads(proof, cell, model) for model in dict.fromkeys(proof.champions(cell)))
        return max(options, key=lambda points: (_slope(points), sum(cost for _, cost in points)))

    def _leads(self, proof: Proof, cell: Cell, model: Model) -> list[Excesses]:
        """A model on the opposite side whose mirror image is in the set counts as a fragile one."""
        points = []
        for parts, mirrored, harmless_at in proof.rivals(cell, self.land.arcs(cell.far)):
            ends = []
            for weight in (cell.light, cell.heavy) if parts else ():
                eta = proof.eta(weight)
                lead = minimum(dip.bound for dip in self.land.dips(parts, eta, mirrored)) - self.land.risk(
                    model, eta
                )
                excess = weight if mirrored else (weight - harmless_at) / (1 - harmless_at)
                ends.append((float(excess), float(fractions_around(lead)[0])))
            points += _clipped_at_zero(*ends) if ends else []
        return points


def _clipped_at_zero(first: Excesses, second: Excesses) -> list[Excesses]:
    """The corners of a segment after it is raised to 0 wherever it is below. No excess is negative."""
    ends = [(excess, max(cost, 0.0)) for excess, cost in (first, second)]
    if first[1] * second[1] < 0:
        ends.append((first[0] + (second[0] - first[0]) * first[1] / (first[1] - second[1]), 0.0))
    return ends


def _shortfall(points: list[Excesses], attained: list[Excesses]) -> float:
    """How far a cell's points lie below what is attained, in units of the accuracy wanted."""
    if not points:
        return 0.0
    slope, hull = _slope(attained), _lower_hull(attained)
    below = max(_along(hull, excess) - cost for excess, cost in points)
    scale = max(hull[-1][1], SLOPE_ACCURACY)
    return float(
        max((slope - _slope(points)) / SLOPE_ACCURACY / min(1, scale), below / ENVELOPE_ACCURACY / scale)
    )
