"""Properties of a loss that the theorems ask for. Each is True only if it was proved from the formula."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property, wraps
from itertools import pairwise

from rhobust.losses import Loss, RhoMargin
from rhobust.losses.exact.curve import Curve, curve, same_function
from rhobust.losses.exact.enclosure import sign
from rhobust.losses.exact.forms import ONE, ZERO, Form, Unsettled, number, substituted
from rhobust.losses.exact.signs import Point, overlaid, signs
from rhobust.losses.expression import T, composed, const


def _proved(test: Callable[["Facts"], bool]) -> "cached_property[bool]":
    @wraps(test)
    def attempt(facts: "Facts") -> bool:
        try:
            return test(facts)
        except Unsettled:
            return False

    return cached_property(attempt)


class Facts:
    """A loss on the whole line. One that is not defined everywhere has none of the properties."""

    def __init__(self, loss: Loss) -> None:
        self.phi = loss.expression
        self.even = self.phi + composed(self.phi, -T)  # S(t)
        self.line = curve(self.phi, -math.inf, math.inf)

    @_proved
    def non_increasing(self) -> bool:
        return self.line.never(1)

    @_proved
    def convex(self) -> bool:
        """Each piece is convex, and the slope jumps up at each kink."""
        if any(len(piece.branches) > 1 for piece in self.line.pieces):
            return False
        jumps = (
            _at(right.branches[0].slope - left.branches[0].slope, left.stop)
            for left, right in pairwise(self.line.pieces)
        )
        return all(sign(jump) >= 0 for jump in jumps) and all(
            part.sign in (0, 1) for part in self.line.signs(2)
        )

    @_proved
    def bounded(self) -> bool:
        """Being continuous, it is bounded if it has a finite limit at each end."""
        return all(isinstance(self.line.at(end), Form) for end in (-math.inf, math.inf))

    @_proved
    def vanishes(self) -> bool:
        """Whether φ tends to 0."""
        return not sign(self.line.at(math.inf))

    @_proved
    def quasi_concave(self) -> bool:
        """Whether φ is bounded and non-increasing, and ηφ(t) + (1 − η)φ(−t) quasi-concave for every η.

        That holds just if the share φ′(t) / (φ′(t) + φ′(−t)) never falls as t grows.
        """
        if not (self.bounded and self.non_increasing):
            return False
        shares = _shares(self.line, curve(composed(self.phi, -T), -math.inf, math.inf))
        steps = (
            _at(second, start) - _at(first, stop) for (_, stop, first), (start, _, second) in pairwise(shares)
        )
        slopes = (part for start, stop, share in shares for part in signs(share.slope, start, stop))
        return all(sign(step) >= 0 for step in steps) and all(part.sign in (0, 1) for part in slopes)

    @cached_property
    def rho(self) -> Fraction | None:
        """ρ, if this is the ρ-margin loss however it is written."""
        if not self.non_increasing or len(self.line.trend) != 3:
            return None
        rho = Fraction(self.line.trend[1].stop)
        margin = composed(RhoMargin(1).expression, T / const(rho)) if rho > 0 else None
        return rho if margin and same_function(self.phi, margin) else None


def _at(form: Form, t: Point) -> Form:
    return substituted(form, number(Fraction(t)))


def _shares(own: Curve, mirrored: Curve) -> list[tuple[Point, Point, Form]]:
    """φ′(t) / (φ′(t) + φ′(−t)) on each piece where either slopes."""
    shares = []
    for start, stop, pieces in overlaid(-math.inf, own.pieces, mirrored.pieces):
        if any(len(piece.branches) > 1 for piece in pieces):
            raise Unsettled("the loss has an irrational kink")
        down, up = (piece.branches[0].slope for piece in pieces)
        falls, rises = (any(part.sign != 0 for part in signs(slope, start, stop)) for slope in (down, up))
        if falls or rises:
            shares.append(
                (start, stop, down * (down - up) ** -1 if falls and rises else ONE if falls else ZERO)
            )
    return shares
