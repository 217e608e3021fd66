"""Linear and generalised linear sets on data that lie in a plane, where every model can be searched."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses import Loss
from rhobust.theory.calibration.landscape import Landscape
from rhobust.theory.distributions import Discrete, Distribution
from rhobust.theory.hypotheses import BoundedLinear, Hypotheses
from rhobust.theory.minimization.findings import Findings
from rhobust.theory.minimization.models import LinkModel, plain_models
from rhobust.theory.minimization.plane.best_risk import BestRisk, best_adversarial_risk
from rhobust.theory.minimization.plane.bounds import (
    BIAS,
    DIRECTION,
    OCTANTS,
    SCALE,
    Plane,
    angles,
    directions,
)
from rhobust.theory.minimization.plane.search import Leaves, Search
from rhobust.threat.ball import dual_exponent, norm

#: How many pieces a continuous distribution is cut into when w's direction is the only coordinate. The first
#: settles most verdicts. The last is tried if it does not, and brackets the best adversarial risk to about 1e-4.
COARSE_PIECES, FINE_PIECES = 800, 12_800
#: With a bias or a scale, cells are many more, so pieces are this many times fewer.
FEWER_PIECES = 4
#: Arcs of minimisers that are no further apart than this are shown as one.
JOINED_GAP = 1e-6


@dataclass(frozen=True, eq=False)
class Flat:
    """A distribution in the coordinates of a plane that holds it.

    Attributes:
        basis: the plane's two axes and, in a larger space, a third that no point has any of.
    """

    distribution: Distribution
    basis: Array

    @classmethod
    def of(cls, distribution: Distribution, p: float) -> Self | None:
        """None unless the data use at most two columns or, under ℓ2, are at most two points."""
        if not isinstance(distribution, Discrete):
            return cls(distribution, np.eye(2)) if distribution.pieces(1) else None
        points = distribution.atoms()
        width, used = points.X.shape[1], points.X.any(axis=0)
        if width <= 2:
            basis = np.eye(width, 2)
        elif used.sum() <= 2:
            basis = (np.arange(width)[:, None] == np.argsort(~used, kind="stable")[:3]).astype(float)
        elif p == 2 and len(places := points.locations[0]) <= 2:
            basis = np.linalg.qr(np.vstack([places, np.eye(3, width)]).T)[0][:, :3]
        else:
            return None
        return cls(points.moved(points.X @ basis[:, :2], points.y), basis)

    def plane(self, hypotheses: Hypotheses, radius: float, count: int = COARSE_PIECES) -> Plane:
        many_cells = hypotheses.bias or isinstance(hypotheses, BoundedLinear)
        pieces = self.distribution.pieces(count // FEWER_PIECES if many_cells else count)
        assert pieces is not None
        return Plane(pieces, hypotheses, radius, len(self.basis))

    def model(self, hypotheses: Hypotheses, place: Array) -> LinkModel:
        """The model at these coordinates, in the data's own space."""
        q, scale = dual_exponent(hypotheses.p), float(place[SCALE])
        direction = self.basis[:, :2] @ directions(place[DIRECTION])
        if isinstance(hypotheses, BoundedLinear):
            return LinkModel(hypotheses, direction, scale, float(place[BIAS]))
        if scale < 1:
            rest = (1 - scale**q) ** (1 / q)
            direction = scale * direction / norm(direction, q) + rest * self.basis[:, 2]
        return LinkModel(hypotheses, direction, 1.0, float(place[BIAS]))


def search_plane(
    loss: Loss, plane: Plane, supremum: bool, best: BestRisk | None = None, figures: bool = True
) -> Search:
    widened = plane.hypotheses.holding(0, plane.pieces.extent(plane.hypotheses.p))
    return Search(plane, Landscape(loss, widened, plane.radius, supremum), best, figures)


def planar_findings(
    loss: Loss, hypotheses: Hypotheses, flat: Flat, radius: float, supremum: bool
) -> Findings:
    fine = flat.plane(hypotheses, radius, FINE_PIECES)
    best = best_adversarial_risk(fine)
    search = search_plane(loss, flat.plane(hypotheses, radius), supremum, best)
    if search.consistent is None and len(fine.pieces.y) > len(search.plane.pieces.y):
        search = search_plane(loss, fine, supremum, best)
    place, surrogate_risk = search.worst_minimizer()
    low, high = (mass[0] for mass in fine.errors(fine.projection(np.stack([place, place], axis=1)[None])))
    worst = (high if fine.pieces.atomic else (low + high) / 2) / fine.pieces.masses.total
    model, in_plane = flat.model(hypotheses, place), len(flat.basis) == 2
    return Findings(
        (best.low, best.high),
        min(best.estimate, worst),
        _reason(search, best),
        search.consistent,
        worst_minimizer_risk=worst,
        surrogate_risk=surrogate_risk,
        found_risk=worst,
        angle=float(angles(place[DIRECTION])) if in_plane else None,
        bias=model.bias,
        angle_ranges=_angle_ranges(search.leaves, place[DIRECTION]) if in_plane else (),
        best_angle=float(angles(best.place[DIRECTION])) % (2 * math.pi) if in_plane else None,
        surrogate_floor=float(search.leaves.low.min()),
        candidates=tuple(other.compare for other in plain_models(model)),
    )


def _reason(search: Search, best: BestRisk) -> str:
    if search.consistent:
        return "Bounds exclude every model that does not attain the best adversarial risk."
    if search.consistent is False:
        return "Some model with excess adversarial risk is proved to be as good as every model without."
    pieces = search.plane.pieces
    excess = float(Fraction(search.leaves.error_high.max(), pieces.masses.total) + pieces.left_out - best.low)
    cause = "the search ran out of work"
    if not search.budget.spent:
        cause = (
            "the risks tie or differ by less than rounding"
            if pieces.atomic
            else "on a continuous distribution bounds cannot prove two risks equal"
        )
    return f"Every minimiser's excess adversarial risk is proved to be at most {excess:.3g}, but {cause}."


def _angle_ranges(leaves: Leaves, worst: float) -> tuple[tuple[float, float], ...]:
    """The arcs that the minimisers fill. They begin in [−π, π]."""
    spans = [[worst, worst], *leaves.cells[leaves.tied & leaves.level, DIRECTION].tolist()]
    joined: list[list[float]] = []
    for start, stop in sorted(spans):
        if joined and start <= joined[-1][1] + JOINED_GAP:
            joined[-1][1] = max(joined[-1][1], stop)
        else:
            joined.append([start, stop])
    if len(joined) > 1 and joined[0][0] + OCTANTS <= joined[-1][1] + JOINED_GAP:
        joined = [*joined[1:-1], [joined[-1][0], joined[0][1] + OCTANTS]]
    arcs = []
    for start, stop in joined:
        first, last = angles(np.array([start, stop])).tolist()
        arcs.append(
            (-math.pi, math.pi)
            if stop - start >= OCTANTS
            else (first, first + (last - first) % (2 * math.pi))
        )
    return tuple(sorted(arcs))
