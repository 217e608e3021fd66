"""Bounds on a surrogate loss for all models in a cell of parameters."""

import math
from contextlib import suppress
from fractions import Fraction
from functools import cached_property

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses.exact.curve import peaks
from rhobust.losses.exact.enclosure import fractions_around, maximum, minimum, sign
from rhobust.losses.exact.forms import Form, Unsettled, number, total
from rhobust.losses.exact.signs import plain_point
from rhobust.losses.intervals import ZERO, Bounds, active_slope, greater, value_and_slope
from rhobust.theory.calibration.landscape import Landscape
from rhobust.theory.minimization.plane.bounds import Margins, Plane, Projection


class SurrogateBounds:
    """Bounds on the loss at each piece, for all models of a cell."""

    def __init__(self, plane: Plane, land: Landscape) -> None:
        self.plane, self.land = plane, land
        self._both_ends = land.supremum and not land.non_increasing
        self._peaks = peaks(land.phi) if self._both_ends else []
        #: For each float that bounds hold without rounding it outwards, the exact values that it may stand for.
        self._exact: dict[float, set[Form]] = {}
        self._heights = [
            (self._unrounded(land.phi.at(peak.start), 0), self._unrounded(peak.ceiling, 1))
            for peak in self._peaks
        ]
        self._least = -math.inf
        with suppress(Unsettled):
            for start, stop, branches in land.phi.pieces:
                if len(branches) == 1 and not branches[0].varies:
                    plateau = float(land.loss(float(plain_point(start, stop))))
                    self._exact.setdefault(plateau, set()).add(branches[0])
            self._least = self._unrounded(land.phi.least.bound, 0)

    def _unrounded(self, value: Form, end: int) -> float:
        """The float nearest to a lower (0) or an upper (1) bound on a value."""
        bound = fractions_around(value)[end]
        self._exact.setdefault(float(bound), set()).add(number(bound))
        return float(bound)

    def is_no_less(self, lower: Array, upper: Array) -> bool:
        """Whether, from bounds on their losses at each piece, one risk is proved to be at least another."""

        def meanings(bound: float) -> set[Form]:
            return self._exact.get(bound) or {number(Fraction(bound))}

        ambiguous = [bound for bound, values in self._exact.items() if len(values) > 1]
        rows = np.flatnonzero((lower != upper) | np.isin(lower, ambiguous))
        counts = self.plane.pieces.masses.counts
        leads = (
            (minimum(meanings(lower[row])) - maximum(meanings(upper[row]))) * counts[row] for row in rows
        )
        try:
            return sign(total(leads)) >= 0
        except Unsettled:
            return False

    @cached_property
    def lines(self) -> list[tuple[float, float, int]]:
        """For a piecewise linear loss of one margin: each piece's ends, and its slope in a common whole unit."""
        pieces = [] if self._both_ends else self.land.phi.pieces
        slopes = [piece.branches[0].slope.rational if len(piece.branches) == 1 else None for piece in pieces]
        known = [slope for slope in slopes if slope is not None]
        if len(known) < len(slopes):
            return []
        unit = math.lcm(*(slope.denominator for slope in known))
        return [
            (float(start), float(stop), int(slope * unit))
            for (start, stop, _), slope in zip(pieces, known, strict=True)
        ]

    def steepest_rise(self, cells: Array, way: int) -> int:
        """A whole number that is above 0 if, in some cell, the risk may rise as the bias moves one way."""
        pieces = self.plane.pieces
        margin = self.plane.margins(self.plane.projection(cells), float(self.land.supremum), False).value
        rises = np.full(margin.low.shape, -math.inf, dtype=object)
        for start, stop, slope in self.lines:
            own = (way * pieces.y).astype(object) * slope
            rises = np.where((margin.low <= stop) & (start <= margin.high), np.maximum(rises, own), rises)
        return max(rises @ pieces.masses.counts)

    def _of_margin(self, margin: Margins) -> Margins:
        """Where the loss is level its bounds are one number, so that a tie between two plateaus shows as one."""
        loss, slope = value_and_slope(self.land.phi.f, margin.value)
        if (level := slope.is_zero).any():
            plateau = self.land.loss(margin.value.middle)
            loss = Bounds.exactly(plateau).where(level & np.isin(plateau, list(self._exact)), loss)
        loss = Bounds(np.maximum(loss.low, self._least), loss.high)
        return Margins(loss, [ZERO if own is ZERO else own * slope for own in margin.slopes])

    def losses(self, at: Projection, with_slopes: bool = True) -> Margins:
        low = self.plane.margins(at, float(self.land.supremum), with_slopes)
        worst = self._of_margin(low)
        if not self._both_ends:
            return worst
        high = self.plane.margins(at, -1, with_slopes)
        rivals = [self._of_margin(high)]
        for peak, (least, most) in zip(self._peaks, self._heights, strict=True):
            start, stop = float(peak.start), float(peak.stop)
            surely = (low.value.high < start) & (stop < high.value.low)
            perhaps = (low.value.low <= stop) & (start <= high.value.high)
            height = Bounds(np.where(surely, least, -math.inf), np.where(perhaps, most, -math.inf))
            rivals.append(Margins(height, [ZERO] * len(worst.slopes)))
        for rival in rivals:
            pairs = zip(worst.slopes, rival.slopes, strict=True)
            slopes = [
                own if own is other is ZERO else active_slope(worst.value, own, rival.value, other)
                for own, other in pairs
            ]
            worst = Margins(greater(worst.value, rival.value), slopes)
        return worst
