"""The inner risk over a hypothesis set: proved lower bounds on each side, and the models that come closest."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import cached_property, reduce
from typing import NamedTuple

from rhobust.losses import Loss
from rhobust.losses.exact.curve import Curve, Dip, curve, peaks, value
from rhobust.losses.exact.enclosure import fractions_around, maximum, sign
from rhobust.losses.exact.forms import Form, exact, total
from rhobust.losses.exact.signs import Point
from rhobust.losses.expression import Expr, call, composed, const
from rhobust.losses.outline import FAR
from rhobust.theory.arcs import Arc, Section, Side, Span, section
from rhobust.theory.hypotheses import Hypotheses, check_question

HALF = Fraction(1, 2)


class Model(NamedTuple):
    """One model at one x. Where t is infinite it is a limit of models."""

    arc: Arc
    t: Point

    @property
    def side(self) -> Side:
        return self.arc.side_at(Fraction(max(-FAR, min(self.t, FAR))))


class Landscape:
    """One loss on one hypothesis set at one radius. Its methods raise ``Unsettled`` where a proof fails."""

    def __init__(self, loss: Loss, hypotheses: Hypotheses, radius: float, supremum: bool) -> None:
        check_question(loss, hypotheses, radius)
        self.loss, self.hypotheses, self.supremum = loss, hypotheses, bool(supremum)
        self.radius = exact(radius)
        self.norms = exact(hypotheses.norms[0]), exact(hypotheses.norms[1])
        reach = hypotheses.reach(radius)
        self.phi = curve(loss.expression, -reach, reach)

    @cached_property
    def non_increasing(self) -> bool:
        return self.phi.never(1)

    @property
    def robust_sides(self) -> tuple[Side, ...]:
        """Those that need a proof of their own. In a symmetric set one mirrors the other."""
        return (Side.POSITIVE,) if self.hypotheses.is_symmetric else (Side.POSITIVE, Side.NEGATIVE)

    def arcs(self, x_norm: Fraction) -> list[Arc]:
        return self.hypotheses.arcs(x_norm, self.radius, self.supremum)

    def has(self, side: Side, x_norm: Fraction) -> bool:
        return self.hypotheses.has(side, x_norm, self.radius)

    def margins(self, arc: Arc, label: int) -> tuple[Expr, Expr]:
        """The least and the greatest margin that the loss sees on the label ±1."""
        lo, hi = (arc.lo, arc.hi) if self.supremum else (arc.score, arc.score)
        return (lo, hi) if label > 0 else (-hi, -lo)

    def label_loss(self, arc: Arc, label: int) -> Expr:
        """The loss along an arc. It may fall short by a hair where it is the height of an irrational peak."""
        low, high = self.margins(arc, label)
        places = [low]
        if low != high and not self.non_increasing:
            tops = (const(peak.start) for peak in peaks(self.phi))
            places += [high, *(call("min", high, call("max", low, top)) for top in tops)]
        return reduce(lambda a, b: call("max", a, b), (composed(self.phi.f, place) for place in places))

    def hidden_peaks(self, arc: Arc, label: int, span: Span) -> list[Form]:
        """Bounds on the heights of the irrational peaks that the margins may meet on part of an arc."""
        low, high = self.margins(arc, label)
        if low == high or self.non_increasing:
            return []
        ends = [end for margin in (low, high) for t in span for end in fractions_around(value(margin, t))]
        met = (peak for peak in peaks(self.phi) if peak.start < max(ends) and min(ends) < peak.stop)
        return [peak.ceiling for peak in met if peak.start < peak.stop]

    def risk_along(self, arc: Arc, span: Span, eta: Fraction, mirrored: Side | None = None) -> Curve:
        """The inner risk on part of an arc.

        Take a model on the side ``mirrored``, and an η that favours the other side. If the set holds the model's
        mirror image, it can be a minimiser only if it loses no less on its own side's label than on the other.
        That is then taken as given, which spares the proof an exact tie at η = ½.
        """
        losses = {label: self.label_loss(arc, label) for label in (1, -1)}
        if mirrored:
            losses[mirrored] = call("max", losses[1], losses[-1])
        terms = [const(weight) * losses[label] for label, weight in _weights(eta)]
        return curve(reduce(Expr.__add__, terms), *span)

    def risk(self, model: Model, eta: Fraction) -> Form:
        """A model's inner risk: exact, or a hair too high where it is the height of an irrational peak."""
        arc, t = model
        if not isinstance(t, Fraction):
            return self.risk_along(arc, (Fraction(0), t) if t > 0 else (t, Fraction(0)), eta).at(t)
        return total(
            maximum([value(self.label_loss(arc, label), t), *self.hidden_peaks(arc, label, (t, t))]) * weight
            for label, weight in _weights(eta)
        )

    def sections(self, arcs: Iterable[Arc], sides: Iterable[Side]) -> list[Section]:
        return [part for side in sides for arc in arcs if (part := section(arc, side))]

    def dips(self, parts: Iterable[Section], eta: Fraction, mirrored: Side | None = None) -> Iterator[Dip]:
        """Every model on these sections has at least the risk of one of these bounds."""
        for part in parts:
            yield from self.risk_along(part.arc, part.outer, eta, mirrored).dips

    def best(self, parts: Iterable[Section], eta: Fraction) -> Model | None:
        """A model of least inner risk on these sections. Of equals, the first."""
        best, least = None, None
        for arc, outer, inner in parts:
            if arc.attained and inner:
                dip = self.risk_along(arc, outer, eta).least
                if least is None or sign(dip.bound - least) < 0:
                    best, least = Model(arc, max(inner[0], min(dip.at, inner[1]))), dip.bound
        return best

    def occupied(self, x_norm: Fraction) -> dict[Side, list[Section]]:
        """The sections of each side that holds a model, the fragile side first."""
        arcs = self.arcs(x_norm)
        found = {side: self.sections(arcs, [side]) for side in sorted(Side, key=abs)}
        return {
            side: parts for side, parts in found.items() if parts and (not side or self.has(side, x_norm))
        }


def _weights(eta: Fraction) -> list[tuple[int, Fraction]]:
    return [(label, weight) for label, weight in ((1, eta), (-1, 1 - eta)) if weight]
