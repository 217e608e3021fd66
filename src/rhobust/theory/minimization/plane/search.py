"""All global minimisers of a surrogate risk in the plane, by branch and bound over direction, bias and scale."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from rhobust._utils.arrays import Array, chunks
from rhobust.losses.intervals import HUGE, ROUNDING, ZERO, Bounds
from rhobust.theory.calibration.landscape import Landscape
from rhobust.theory.minimization.plane.best_risk import BestRisk
from rhobust.theory.minimization.plane.bounds import BIAS, DIRECTION, OCTANTS, Plane
from rhobust.theory.minimization.plane.cells import Budget, Table, centres, relative_widths, split
from rhobust.theory.minimization.plane.surrogate import SurrogateBounds

#: The least surrogate risk is found to this share of itself or, while the verdict is open, as far as floats go.
ACCURACY, FULL_ACCURACY = 1e-12, 2e-14
#: On a continuous distribution, a cell is split until its own bounds are this share of those that the pieces allow.
SHARE_OF_BLUR = 0.05
#: Surrogate risks within this share of each other count as equal in the figures. No verdict rests on it.
TIE = 1e-13
#: An exact tie is looked for only between risks within this share of each other.
NEAR_TIE = 1e-9
#: In every so many rounds, cells of good and bad models are cut along their widest side and not their steepest.
WIDEST_EVERY = 3
#: The first step of the local search that places a minimum on a continuous distribution.
POLISH_STEP = 0.01


@dataclass(frozen=True)
class Leaves(Table):
    """Cells that may hold a global minimiser of the surrogate risk.

    Attributes:
        low, high: bounds on the surrogate risk in each.
        centre_low, centre_high: the same for its centre.
        slope_low, slope_high: bounds on the risk's derivative along each coordinate.
        error_low, error_high: bounds on the error mass in each.
        centre_error_low, centre_error_high: the same for its centre.
    """

    low: Array
    high: Array
    centre_low: Array
    centre_high: Array
    slope_low: Array
    slope_high: Array
    error_low: Array
    error_high: Array
    centre_error_low: Array
    centre_error_high: Array

    @property
    def estimates(self) -> Array:
        return (self.centre_low + self.centre_high) / 2

    @property
    def tied(self) -> Array:
        """The cells whose centre has the least risk, as far as floats tell."""
        return self.estimates <= self.estimates.min() + TIE * abs(self.estimates.min())

    @property
    def level(self) -> Array:
        """The cells across whose directions the risk is level, as far as floats tell."""
        steepest = np.maximum(-self.slope_low, self.slope_high)[:, DIRECTION]
        return steepest * np.ptp(self.cells[:, DIRECTION], axis=1) <= ACCURACY * abs(self.high)


class Search:
    """All global minimisers of the surrogate risk and, given the best adversarial risk, whether each attains that.

    A cell is dropped only if its bounds prove that it holds no minimiser: its risk is above that of a known
    model, or falls steadily across it. The loss is consistent if all that is left attains the best adversarial
    risk. It is not if some model that does not is proved as good as every one that may.
    """

    def __init__(self, plane: Plane, land: Landscape, best: BestRisk | None, figures: bool) -> None:
        """Without ``figures`` the search ends as soon as there is a verdict."""
        self.plane, self.best, self.surrogate = plane, best, SurrogateBounds(plane, land)
        self.weights, self.budget = plane.pieces.masses.chances, Budget(plane)
        #: The most that the mass in no piece adds to a risk, or to its slope.
        self.unseen = float(plane.pieces.left_out * Fraction(HUGE))
        self.consistent: bool | None = None
        self.incumbent = np.inf
        self.leaves = self._pruned([], plane.first_cells())
        while self._step() and (figures or self.consistent is None):
            pass

    def worst_minimizer(self) -> tuple[Array, float]:
        """The coordinates of the minimiser of most adversarial risk, and its surrogate risk."""
        tied = self.leaves[self.leaves.tied]
        worst = np.lexsort(
            (tied.estimates, -(tied.centre_error_high / self.plane.pieces.masses.total).astype(float))
        )[0]
        place, risk = tied.cells[worst].mean(axis=1), float(tied.estimates[worst])
        return (place, risk) if self.plane.pieces.atomic else self._polished(place, risk)

    def _polished(self, place: Array, risk: float) -> tuple[Array, float]:
        """The middle of the bounds is a quadrature rule, which places a minimum far better than the bounds do."""
        from scipy.optimize import minimize

        free = np.ptp(self.plane.limits, axis=1) > 0

        def moved(step: Array) -> Array:
            trial = place.copy()
            trial[free] += step
            return np.array([trial[DIRECTION] % OCTANTS, *trial[1:].clip(*self.plane.limits[1:].T)])

        def estimate(step: Array) -> float:
            at = self.plane.projection(np.repeat(moved(step)[None, :, None], 2, axis=2))
            return float(self.surrogate.losses(at, False).value.middle[0] @ self.weights)

        simplex = POLISH_STEP * np.eye(free.sum() + 1, free.sum(), -1)
        options = {"initial_simplex": simplex, "xatol": POLISH_STEP / 1000, "fatol": np.inf}
        found = minimize(estimate, simplex[0], method="Nelder-Mead", options=options)
        return (moved(found.x), float(found.fun)) if found.fun < risk * (1 - TIE) else (place, risk)

    def _bound(self, cells: Array) -> Leaves:
        whole, centre = self.plane.projection(cells), self.plane.projection(centres(cells))
        losses, slopes = self.surrogate.losses(whole)
        risk, at_centre = (
            losses.mean(self.weights),
            self.surrogate.losses(centre, False).value.mean(self.weights),
        )
        means = [own if own is ZERO else own.mean(self.weights) for own in slopes]
        ends = ([np.broadcast_to(getattr(own, end), len(cells)) for own in means] for end in ("low", "high"))
        slope = Bounds(*map(np.column_stack, ends))
        change = (slope.size * np.ptp(cells, axis=2)).sum(axis=1) / 2 * (1 + 10 * ROUNDING)
        low, high = (
            np.maximum(risk.low, at_centre.low - change),
            np.minimum(risk.high, at_centre.high + change),
        )
        risks = low, high + self.unseen, at_centre.low, at_centre.high + self.unseen
        errors = (*self.plane.errors(whole), *self.plane.errors(centre))
        return Leaves(cells, *risks, slope.low - self.unseen, slope.high + self.unseen, *errors)

    def _pruned(self, kept: list[Leaves], cells: Array) -> Leaves:
        """Bound new cells. Where the risk falls steadily to the limit of a coordinate, only that face stays."""
        while len(cells):
            new = Leaves.joined(self.budget.in_chunks(self._bound, cells))
            self.incumbent = min(self.incumbent, new.centre_high.min())
            wide = np.ptp(new.cells, axis=2) > 0
            rises, falls = wide & (new.slope_low > 0), wide & (new.slope_high < 0)
            faces = np.where(
                rises[..., None],
                new.cells[..., :1],
                np.where(falls[..., None], new.cells[..., 1:], new.cells),
            )
            at_limit = np.where(
                rises, faces[..., 0] == self.plane.limits[:, 0], faces[..., 0] == self.plane.limits[:, 1]
            )
            at_limit[:, DIRECTION] = False  # the directions close into a circle
            steady = rises | falls
            kept = [*kept, new[~steady.any(axis=1)]]
            cells = faces[steady.any(axis=1) & (at_limit | ~steady).all(axis=1) & (new.low <= self.incumbent)]
        leaves = Leaves.joined(kept)
        return leaves[leaves.low <= self.incumbent]

    def _step(self) -> bool:
        leaves = self.leaves
        if self.best and self.consistent is None:
            self.consistent = self._verdict(self.best)
        undecided = self.best is not None and self.consistent is None
        blur = leaves.centre_high - leaves.centre_low
        accuracy = (FULL_ACCURACY if undecided else ACCURACY) * abs(self.incumbent) + SHARE_OF_BLUR * blur
        loose = (leaves.centre_low if undecided else leaves.centre_low.min()) - leaves.low > accuracy
        if not np.ptp(
            self.plane.limits[1:], axis=1
        ).any():  # with one coordinate, follow each arc to its ends
            loose |= leaves.high - leaves.centre_high > accuracy
        widths = relative_widths(self.plane, leaves.cells)
        mixed = self._mixed(undecided) if self.best else np.zeros(len(leaves), dtype=bool)
        rows, parts = self.budget.chosen(
            (loose | mixed) & widths.any(axis=1), np.where(loose, leaves.low, np.inf)
        )
        if not len(rows):
            return False
        change = (
            np.maximum(-leaves.slope_low, leaves.slope_high) * np.ptp(leaves.cells, axis=2) * (widths > 0)
        )
        by_risk = loose & change.any(axis=1) & ~(mixed & (self.budget.rounds % WIDEST_EVERY == 0))
        worth = np.where(by_risk[:, None], change, widths)
        children = split(leaves.cells[rows], worth[rows], parts)
        self.leaves = self._pruned([leaves.without(rows)], children)
        return True

    def _mixed(self, undecided: bool) -> Array:
        """The cells that may hold a worse minimiser than any found or, while that matters, good and bad ones."""
        leaves = self.leaves
        blur = 0 if self.plane.pieces.atomic else (leaves.centre_error_high - leaves.centre_error_low) * 2
        uneven = leaves.error_high - leaves.error_low > blur
        return uneven & (undecided | (leaves.error_high > leaves.centre_error_high[leaves.tied].max()))

    def _verdict(self, best: BestRisk) -> bool | None:
        leaves, total = self.leaves, self.plane.pieces.masses.total
        missing = self.plane.pieces.left_out
        if not missing and leaves.error_high.max() <= best.low * total:
            return True
        good_enough = int((best.high + missing) * total)
        rivals, bad = leaves[leaves.error_low <= good_enough], leaves[leaves.centre_error_low > good_enough]
        if not len(rivals) or (
            len(bad) and (self._is_unbeaten(bad, rivals) or self._slides(bad, rivals, good_enough))
        ):
            return False
        return None

    def _is_unbeaten(self, bad: Leaves, rivals: Leaves) -> bool:
        """Whether the best centre of ``bad`` is proved as good as every model of ``rivals``. A tie must be exact."""
        champion = bad[np.array([bad.centre_high.argmin()])]
        risk = champion.centre_high[0]
        if self.unseen:  # a tie on the pieces may be broken outside them
            return bool(rivals.low.min() >= risk)
        if rivals.low.min() < risk - 10 * ROUNDING * len(self.weights) * abs(risk):
            return False
        own = self.surrogate.losses(self.plane.projection(centres(champion.cells)), False).value.high
        close = rivals.cells[rivals.low <= risk]
        for rows in chunks(len(close), len(self.weights)):
            theirs = self.surrogate.losses(self.plane.projection(close[rows]), False).value.low
            if not all(self.surrogate.is_no_less(row, own[0]) for row in np.unique(theirs, axis=0)):
                return False
        return True

    def _slides(self, bad: Leaves, rivals: Leaves, good_enough: int) -> bool:
        """Whether every rival can become bad at no cost by a change of bias.

        Under a piecewise linear loss the slopes of several points may cancel, so that the minimisers fill a range
        of biases. Bounds on values cannot show such a tie, but exact slopes can.
        """
        tied = bad[bad.centre_high <= rivals.low.min() + NEAR_TIE * abs(self.incumbent)]
        if self.unseen or not (len(tied) and self.plane.hypotheses.bias and self.surrogate.lines):
            return False
        target = np.median(tied.cells[:, BIAS])
        ends = rivals.cells.copy()
        ends[:, BIAS] = target
        if self.plane.errors(self.plane.projection(ends))[0].min() <= good_enough:
            return False
        for way, start in ((1, rivals.cells[:, BIAS, 0]), (-1, rivals.cells[:, BIAS, 1])):
            paths = ends[way * (target - start) > 0]
            paths[:, BIAS, int(way < 0)] = start[way * (target - start) > 0]
            if len(paths) and self.surrogate.steepest_rise(paths, way) > 0:
                return False
        return True
