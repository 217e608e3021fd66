"""An x, an η and a model that prove a loss not to be calibrated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain

from rhobust.losses.exact.curve import value
from rhobust.losses.exact.enclosure import constant_range, minimum, sign, to_float
from rhobust.losses.exact.forms import Form, Unsettled
from rhobust.theory.arcs import Section, Side
from rhobust.theory.calibration.landscape import HALF, Landscape, Model
from rhobust.theory.calibration.proof import Suspect, suspects

#: An η that needs more decimals than this is not written out. Python prints no longer whole number.
MOST_DECIMALS = 4000
#: Up to so many decimals, the best model is sought afresh at the tilted η.
FEW_DECIMALS = 12
#: In place of a limit, a witness shows the first model on the way whose excess is below this.
NEAR_THE_LIMIT = 1e-9


@dataclass(frozen=True)
class Witness:
    """A model that is as good as any for the surrogate at one x, and not for the adversarial loss.

    Attributes:
        x_norm, eta: ‖x‖, and P(y = +1 | x). η is a ``Fraction`` if it is too close to 0, ½ or 1 for a float.
        lo, score, hi: the model's least score near x, its score at x, and its greatest near x.
        s, bias: the model itself, as w·x and b.
        surrogate_risk, adversarial_risk: its two inner risks.
        surrogate_excess, adversarial_excess: how far each is above the least in the hypothesis set.
        approached: whether the infimum is never reached, so that this is a point on the way to it.
    """

    x_norm: float
    eta: float | Fraction
    lo: float
    score: float
    hi: float
    s: float
    bias: float
    surrogate_risk: float
    surrogate_excess: float
    adversarial_risk: float
    adversarial_excess: float
    approached: bool = False

    def __str__(self) -> str:
        fits = isinstance(self.eta, float)
        eta = f"{self.eta:.15g}" if fits else f"a hair's breadth from {round(2 * self.eta) / 2:g}"
        text = (
            f"At ‖x‖ = {self.x_norm:.12g} and η = {eta}, take the model with score {self.score:.12g}, which the "
            f"attacker can move over [{self.lo:.12g}, {self.hi:.12g}]. Its surrogate risk is "
            f"{self.surrogate_risk:.6g}, an excess of {self.surrogate_excess:.3g} over the best, yet its adversarial "
            f"risk is {self.adversarial_risk:.6g}, an excess of {self.adversarial_excess:.3g}."
        )
        way = " The best is only approached: this is a point on the way, and the first excess tends to 0 further out."
        return text + way * self.approached


def search(land: Landscape, expected: bool = False) -> Witness | None:
    """A witness, or None if the loss is proved calibrated. Raises ``Unsettled`` if there is neither.

    Args:
        expected: whether a theorem says that there is a witness.
    """
    tried = set()
    for suspect in _plainest_first(land, expected):
        if suspect not in tried:
            tried.add(suspect)
            try:
                if witness := witness_at(land, *suspect) or _tilted(land, *suspect):
                    return witness
            except Unsettled:
                continue  # another suspect may be clearer, and the proof does not rest on this one
    return None


def _plainest_first(land: Landscape, expected: bool) -> Iterator[Suspect]:
    """The proof's suspects. As soon as it meets trouble, some that are easy to check by hand go first."""
    near, far = land.norms
    plain = [Suspect(x_norm, HALF) for x_norm in (far / 2, far, near) if x_norm >= near]
    if expected:
        yield from plain
    try:
        for suspect in suspects(land):
            yield from chain(plain, [suspect])
    except Unsettled:
        yield from plain
        raise


def _good_and_bad(
    land: Landscape, x_norm: Fraction, eta: Fraction
) -> tuple[list[Section], list[Section], Fraction]:
    """The sections without adversarial excess, those with some, and the least adversarial risk."""
    sides = land.occupied(x_norm)
    best = min(side.adversarial_risk(eta) for side in sides)
    good = [part for side in sides if side.adversarial_risk(eta) == best for part in sides[side]]
    if eta == HALF and Side.POSITIVE in sides and land.hypotheses.is_symmetric:
        good = sides[Side.POSITIVE]  # their mirror images have the same risks
    return good, [part for side in sides if side.adversarial_risk(eta) > best for part in sides[side]], best


def witness_at(
    land: Landscape, x_norm: Fraction, eta: Fraction, up_to: Fraction | None = None
) -> Witness | None:
    """A model with adversarial excess whose surrogate risk is proved to be no more than that of any without.

    Args:
        up_to: it must be a witness for every ‖x‖ up to this, as is needed if ‖x‖ is irrational.
    """
    _, bad, best = _good_and_bad(land, x_norm, eta)
    good, _, best_further_out = _good_and_bad(land, up_to or x_norm, eta)
    model = land.best(bad, eta)
    if model is None or model.side.adversarial_risk(eta) == best or best != best_further_out:
        return None
    level = land.risk(model, eta)
    if any(sign(dip.bound - level) < 0 for dip in land.dips(good, eta)):
        return None
    return _described(land, x_norm, eta, model, best)


def holds_at(land: Landscape, x_norm: Fraction, eta: Fraction, up_to: Fraction) -> bool:
    """Whether, at one η and in a range of ‖x‖, some model is proved to beat every one with adversarial excess."""
    model = land.best(_good_and_bad(land, x_norm, eta)[0], eta)
    rivals = land.dips(_good_and_bad(land, up_to, eta)[1], eta)
    return model is not None and all(sign(dip.bound - land.risk(model, eta)) > 0 for dip in rivals)


def _tilted(land: Landscape, x_norm: Fraction, eta: Fraction) -> Witness | None:
    """At an η where two sides tie for the adversarial loss, the surrogate must not prefer one of them.

    If it does, it still does when η is tilted a little towards the other.
    """
    if land.hypotheses.is_symmetric:
        return None
    sides = land.occupied(x_norm)
    best = min(side.adversarial_risk(eta) for side in sides)
    tied = [side for side in sides if side.adversarial_risk(eta) == best]
    for good in filter(None, tied):
        model = land.best([part for side in tied if side is not good for part in sides[side]], eta)
        if model is None or model.side is good:
            continue
        lead = minimum(dip.bound for dip in land.dips(sides[good], eta)) - land.risk(model, eta)
        if sign(lead) > 0:
            certain = Fraction(good is Side.POSITIVE)
            decimals = _decimals(lead, land.risk(model, certain) - land.phi.least.bound)
            tilted = eta + Fraction(int(good), 10**decimals)
            if decimals <= FEW_DECIMALS:  # the tilt may have moved the best of the bad models
                model = land.best(_good_and_bad(land, x_norm, tilted)[1], tilted) or model
            if model.side is not good:
                return _described(land, x_norm, tilted, model, good.adversarial_risk(tilted))
    return None


def _decimals(lead: Form, swing: Form) -> int:
    """A step in η of 10^−this keeps a lead, if the lead falls by at most ``swing`` on the way to certainty."""
    decades = (constant_range(swing).high - constant_range(lead).low + math.log(4)) / math.log(10)
    if decades > MOST_DECIMALS:
        raise Unsettled(f"a witness would need an η of more than {MOST_DECIMALS} decimals")
    return math.ceil(max(decades, 1))


def _described(land: Landscape, x_norm: Fraction, eta: Fraction, model: Model, best: Fraction) -> Witness:
    lowest, approached = land.risk(model, eta), math.isinf(model.t)
    for size in (1, 2, 5, 10, 20, 50, *(10**power for power in range(2, 31))) if approached else ():
        model = model._replace(t=Fraction(size if model.t > 0 else -size))
        if to_float(land.risk(model, eta) - lowest) < NEAR_THE_LIMIT:
            break
    arc, risk, error = model.arc, land.risk(model, eta), model.side.adversarial_risk(eta)
    lo, score, hi, s, bias = (
        to_float(value(f, model.t)) for f in (arc.lo, arc.score, arc.hi, arc.s, arc.bias)
    )
    return Witness(
        float(x_norm) if land.norms[1] else 1.0,  # for networks any x will do
        float(eta) if eta.denominator <= 10**15 else eta,
        *(lo, score, hi, s, bias),
        surrogate_risk=to_float(risk),
        surrogate_excess=to_float(risk - lowest),
        adversarial_risk=float(error),
        adversarial_excess=float(error - best),
        approached=approached,
    )
