"""The proof that a loss is calibrated, for all ‖x‖ and all η at once.

Take the η that favour one robust side. A *cell* is a range of ‖x‖ and a range of those η. The set only grows with
‖x‖ and an inner risk is linear in η. So the whole cell is settled by one model that exists at its least ‖x‖ and
that, at both ends of its η, beats every bad model that exists at its greatest ‖x‖. A cell that is not settled
is halved, and its corners are offered as suspects for a witness.
"""

import math
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from rhobust.losses.exact.curve import curve, value
from rhobust.losses.exact.enclosure import fractions_around, sign
from rhobust.losses.exact.forms import Unsettled
from rhobust.losses.exact.signs import plain_point
from rhobust.losses.expression import T, composed
from rhobust.theory.arcs import Arc, Section, Side, above_zero
from rhobust.theory.calibration.landscape import HALF, Landscape, Model
from rhobust.theory.hypotheses import GeneralizedLinear

#: Built-in losses take under ten cells. A window of η that is 0.001 wide is found within about fifty.
MOST_CELLS = 150
#: How often the range of ‖x‖ just past a threshold is cut to a quarter, which ends near 1e-10 of it.
MOST_APPROACHES = 17
#: After so many of those, halving no longer makes the local argument succeed, and only a witness is sought.
MOST_LOCAL_TRIES = 6
ONE = Fraction(1)


class Suspect(NamedTuple):
    """A place where the proof failed."""

    x_norm: Fraction
    eta: Fraction


class Cell(NamedTuple):
    """Ranges of ‖x‖, and of the probability of the favoured label."""

    near: Fraction
    far: Fraction
    light: Fraction
    heavy: Fraction

    @property
    def ends(self) -> list["Cell"]:
        """The cell with ‖x‖ held at each end of its range."""
        return [self._replace(near=x_norm, far=x_norm) for x_norm in (self.near, self.far)]

    def by_norm(self) -> list["Cell"]:
        between = plain_point(self.near, self.far)
        return [self._replace(far=between), self._replace(near=between)]

    def by_weight(self) -> list["Cell"]:
        between = plain_point(self.light, self.heavy)
        return [self._replace(heavy=between), self._replace(light=between)]


def suspects(land: Landscape) -> Iterator[Suspect]:
    """Where calibration may fail. If this ends without raising ``Unsettled``, the loss is proved calibrated."""
    doubts = []
    for side in land.robust_sides:
        try:
            yield from Proof(land, side).run()
        except Unsettled as doubt:
            doubts.append(doubt)
    if doubts:
        raise doubts[0]


@dataclass(frozen=True)
class Proof:
    """That every minimiser is on the side ``good``, at each x and η for which that side is the best."""

    land: Landscape
    good: Side

    @cached_property
    def extreme(self) -> Arc:
        return self.land.hypotheses.extreme(self.good, self.land.radius)

    def threshold(self, side: Side) -> tuple[Fraction, Fraction] | None:
        """Bounds on the ‖x‖ beyond which a side holds models; None if it holds some throughout."""
        if self.land.has(side, self.land.norms[0]):
            return None
        clearance = self.land.hypotheses.extreme(side, self.land.radius).clearance(side)
        outer, inner = above_zero(clearance, self.land.norms)
        if not (outer and inner):
            raise Unsettled("a robust model exists only within rounding of the greatest ‖x‖")
        return Fraction(outer[0]), Fraction(inner[0])

    @cached_property
    def contested(self) -> bool:
        """Whether the opposite side holds a model at some x."""
        return self.land.has(self.good.opposite, self.land.norms[1])

    @cached_property
    def lightest(self) -> Fraction:
        """The good side is the best if its label's probability is above this: ½, or 0 if it may be alone."""
        if not self.contested:
            return Fraction(0)
        own, other = self.threshold(self.good), self.threshold(self.good.opposite)
        together = self.land.hypotheses.is_symmetric or not other or (own and other[1] <= own[0])
        return HALF if together else Fraction(0)

    def eta(self, weight: Fraction) -> Fraction:
        return weight if self.good is Side.POSITIVE else 1 - weight

    def run(self) -> Iterator[Suspect]:
        near, far = self.land.norms
        if not self.land.has(self.good, far):
            return
        begun = True
        if threshold := self.threshold(self.good):
            near, begun = yield from self.past_threshold(*threshold)
        weights = sorted({self.lightest, HALF if self.contested else ONE, ONE})
        yield from self.cover([Cell(near, far, *ends) for ends in pairwise(weights)])
        if not begun:
            raise Unsettled("the inputs that are only just beyond the attacker's reach could not be settled")

    def cover(self, cells: list[Cell]) -> Iterator[Suspect]:
        waiting = deque(cells)
        for _ in range(MOST_CELLS):
            if not waiting:
                return
            cell = waiting.popleft()
            if self.extreme_wins(cell):
                continue
            if cell.near < cell.far and all(map(self.extreme_wins, cell.ends)):
                waiting += cell.by_norm()  # the cell was only too wide
                continue
            yield Suspect(cell.far, HALF)  # most failures show here, and it is cheaper than other champions
            if self.settles(cell):
                continue
            weights = (cell.light, cell.heavy, plain_point(cell.light, cell.heavy))
            yield from (
                Suspect(x_norm, self.eta(weight)) for x_norm in (cell.far, cell.near) for weight in weights
            )
            waiting += (
                cell.by_norm()
                if cell.near < cell.far and any(map(self.settles, cell.ends))
                else cell.by_weight()
            )
        if waiting:
            raise Unsettled(
                "the best good model and the best bad one are too close for the bounds to part them"
            )

    def extreme_wins(self, cell: Cell) -> bool:
        return self.wins(Model(self.extreme, cell.near), cell, self.land.arcs(cell.far))

    def settles(self, cell: Cell) -> bool:
        return any(self.wins(model, cell, self.land.arcs(cell.far)) for model in self.champions(cell))

    def champions(self, cell: Cell) -> Iterator[Model]:
        """Models that may settle a cell, the cheapest to find first."""
        yield Model(self.extreme, cell.near)
        parts = self.land.sections(self.land.arcs(cell.near), [self.good])
        for weight in (plain_point(cell.light, cell.heavy), cell.light):
            if weight and (model := self.land.best(parts, self.eta(weight))):
                yield model

    def wins(self, model: Model, cell: Cell, arcs: list[Arc], ties_win: bool = False) -> bool:
        """Whether a model beats all bad models of the arcs. At an η where they are not bad, a tie will do."""
        for weight in (cell.light, cell.heavy):
            eta = self.eta(weight)
            level = self.land.risk(model, eta)
            for parts, mirrored, harmless_at in self.rivals(cell, arcs):
                needed = 0 if ties_win or weight == harmless_at else 1
                if any(sign(dip.bound - level) < needed for dip in self.land.dips(parts, eta, mirrored)):
                    return False
        return True

    def rivals(self, cell: Cell, arcs: list[Arc]) -> Iterator[tuple[list[Section], Side | None, Fraction]]:
        """The bad models, the side whose mirror images they may assume, and the weight at which they are not bad."""
        land, hypotheses, opposite = self.land, self.land.hypotheses, self.good.opposite
        yield land.sections(arcs, [Side.FRAGILE]), None, Fraction(0)
        # If φ never rises, a minimiser on the opposite side that its mirror image does not beat ties with a
        # fragile model that lies between the two.
        if cell.heavy <= HALF or not self.contested or (hypotheses.is_symmetric and land.non_increasing):
            return
        parts = land.sections(arcs, [opposite])
        if hypotheses.is_symmetric:
            yield parts, opposite, HALF
        elif isinstance(hypotheses, GeneralizedLinear) and land.has(opposite, cell.near):
            deficits = (
                hypotheses.mirror_deficit(part.arc, opposite, cell[:2], land.radius, land.supremum)
                for part in parts
            )
            spans = (
                above_zero(deficit, part.outer)[0] for deficit, part in zip(deficits, parts, strict=True)
            )
            yield (
                [part._replace(outer=span) for part, span in zip(parts, spans, strict=True) if span],
                None,
                HALF,
            )
            yield parts, opposite, HALF
        else:
            yield parts, None, HALF

    def past_threshold(
        self, start: Fraction, beyond: Fraction
    ) -> Generator[Suspect, None, tuple[Fraction, bool]]:
        """Settle the ‖x‖ just past the threshold, where the good side is a sliver and its lead tends to 0.

        There the extreme model at the threshold must be as good as every bad one, and its risk must strictly fall
        as ‖x‖ grows. Gives the ‖x‖ from which cells take over, and whether all before it was settled.
        """
        weights, corner = (self.lightest, ONE), Model(self.extreme, start)
        span = (start, self.land.norms[1])
        firsts = [self.land.risk_along(self.extreme, span, self.eta(weight)).trend[0] for weight in weights]
        falls = all(
            first.sign == -1 or (first.sign == 0 and not weight)
            for first, weight in zip(firsts, weights, strict=True)
        )
        stops = [Fraction(min(first.stop for first in firsts))]
        while len(stops) < MOST_APPROACHES:
            stops.append(plain_point(start + (stops[-1] - start) / 5, start + (stops[-1] - start) / 3))
        for stop in stops[:MOST_LOCAL_TRIES] if falls else ():
            cell = Cell(start, stop, *weights)
            if stop > beyond and self.is_exact(cell) and self.corner_wins(corner, cell):
                return stop, True
        for stop in stops:
            yield from (Suspect(stop, self.eta(weight)) for weight in dict.fromkeys((HALF, *weights)))
        return max(stops[MOST_LOCAL_TRIES], beyond), False

    def is_exact(self, cell: Cell) -> bool:
        """Whether no irrational peak of the loss decides the extreme model's losses on a cell."""
        for label in (1, -1):
            lowest = curve(self.land.label_loss(self.extreme, label), cell.near, cell.far)
            if any(
                sign(peak - lowest.least.bound) > 0
                for peak in self.land.hidden_peaks(self.extreme, label, cell[:2])
            ):
                return False
        return True

    def corner_wins(self, corner: Model, cell: Cell) -> bool:
        land, hypotheses = self.land, self.land.hypotheses
        if self.wins(corner, cell, land.arcs(cell.far), ties_win=True):
            return True
        if not (isinstance(hypotheses, GeneralizedLinear) and hypotheses.is_symmetric and hypotheses.bias):
            return False
        # Under a curved link some fragile models next to the corner beat it. Raising their bias beats them.
        bias = Fraction(value(self.extreme.bias).rational or 0)
        travel = sum(
            fractions_around(value(end, cell.far) - value(end, cell.near))[1]
            for end in (self.extreme.lo, self.extreme.hi)
        )
        lowered = max(-bias, bias - plain_point(2 * travel, 4 * travel))
        rectangles = [((-cell.near, cell.near), (-bias, bias))]
        if lowered > -bias:  # the mirror images of the models left out are no better than they are
            rectangles += [
                ((cell.near, cell.far), (-bias, lowered)),
                ((-cell.far, -cell.near), (-lowered, bias)),
            ]
        others = [
            arc for s, b in rectangles for arc in hypotheses.rectangle(s, b, land.radius, land.supremum)
        ]
        return self.raising_helps(cell, bias - lowered) and self.wins(corner, cell, others, ties_win=True)

    def raising_helps(self, cell: Cell, depth: Fraction) -> bool:
        """Whether a greater bias lowers the risk at every η ≥ ½, for all models up to ``depth`` below the extreme."""
        phi = self.land.phi.f
        own, other = (
            (fractions_around(value(end, cell.near))[0] - depth, fractions_around(value(end, cell.far))[1])
            for end in self.land.margins(self.extreme, 1)
        )
        if own[0] + other[0] <= 0 or not curve(phi, -other[1], other[1]).never(1):
            return False
        if not self.land.supremum:
            return all(part.sign == -1 for part in curve(phi + composed(phi, -T), *own).trend)
        gentlest = min(slope.low if slope.strict else -math.inf for slope in curve(phi, *own).slopes)
        return gentlest > max(slope.high for slope in curve(phi, -other[1], -other[0]).slopes)
