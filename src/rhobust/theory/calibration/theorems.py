"""The results on calibration, from Theorem 6 to Corollary 17, and Frank and Niles-Weed's criterion.

Each function proves its premises, and returns None unless they all hold. The paper's unit ball stands for
any ball of inputs, since scaling the data, the radius and the loss together changes nothing.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction

from rhobust.losses.exact.curve import curve, same_function, value
from rhobust.losses.exact.enclosure import fractions_around, sign
from rhobust.losses.exact.forms import Unsettled, exact
from rhobust.losses.expression import ZERO, Expr, T, call, composed, const
from rhobust.theory.calibration.premises import Facts
from rhobust.theory.hypotheses import AllFunctions, GeneralizedLinear, Hypotheses


@dataclass(frozen=True)
class Conclusion:
    """What a theorem whose premises hold says, and why."""

    theorem: str
    calibrated: bool
    reason: str


@dataclass(frozen=True)
class Setting:
    """What is being asked."""

    facts: Facts
    hypotheses: Hypotheses
    radius: float
    supremum: bool

    @property
    def gamma(self) -> Fraction:
        return exact(self.radius)

    @property
    def top(self) -> Fraction:
        """The greatest ‖x‖."""
        return exact(self.hypotheses.norms[1])

    @property
    def bias(self) -> Fraction:
        return exact(self.hypotheses.bias)

    @property
    def linear(self) -> bool:
        """Linear models, on inputs that come down to the radius and go beyond it."""
        hypotheses, (low, high) = self.hypotheses, self.hypotheses.norms
        return (
            isinstance(hypotheses, GeneralizedLinear) and hypotheses.is_linear and low <= self.radius < high
        )

    @property
    def bias_dominates(self) -> bool:
        """A generalised linear set on a whole ball, whose bias can outweigh the link."""
        if not isinstance(self.hypotheses, GeneralizedLinear) or self.hypotheses.norms[0] or not self.top:
            return False
        end, bias = self.top + self.gamma, const(self.bias)
        rising = curve(self.hypotheses.g.expression, -end, end).never(-1)
        return rising and _above(bias, self.link(const(end))) and _above(self.link(const(-end)), -bias)

    @property
    def relu(self) -> bool:
        return (
            self.bias_dominates
            and self.gamma < self.top
            and same_function(self.link(T), call("max", ZERO, T))
        )

    def link(self, s: Expr) -> Expr:
        return composed(self.hypotheses.g.expression, s)

    def phi(self, t: Expr) -> Expr:
        return composed(self.facts.phi, t)

    def even(self, t: Expr) -> Expr:
        """S(t) = φ(t) + φ(−t)."""
        return composed(self.facts.even, t)


def _above(first: Expr, second: Expr) -> bool:
    return sign(value(first - second)) > 0


def theorem_6(case: Setting) -> Conclusion | None:
    if case.hypotheses.is_symmetric and not case.hypotheses.is_regular(case.radius):
        reason = "No input is beyond the attacker's reach, so every loss is calibrated, vacuously."
        return Conclusion("Theorem 6", True, reason)
    return None


def theorem_7(case: Setting) -> Conclusion | None:
    """With Corollary 8. Between a robustly negative and a robustly positive model lies one with score 0."""
    if not case.supremum and case.facts.convex and case.hypotheses.is_regular(case.radius):
        return Conclusion("Theorem 7", False, "The loss is convex, so at η = ½ a score of 0 minimises it.")
    return None


def theorem_9(case: Setting) -> Conclusion | None:
    """With Theorem 10 and Corollary 11, for the sets that hold the zero function."""
    facts, hypotheses = case.facts, case.hypotheses
    if not (case.supremum and facts.convex and facts.non_increasing and hypotheses.is_regular(case.radius)):
        return None
    reason = "The loss is convex and non-increasing, so at η = ½ a model that is not robust minimises it."
    if not isinstance(hypotheses, GeneralizedLinear):
        return Conclusion("Theorem 10", False, reason)
    if case.linear or (hypotheses.is_distinguishing(0, case.radius) and not hypotheses.norms[0]):
        return Conclusion("Theorem 9", False, reason)
    return None


def theorem_12(case: Setting) -> Conclusion | None:
    if case.supremum or not (case.linear and case.facts.quasi_concave):
        return None
    # φ(−t) − φ(t) never falls and S never rises for t ≥ 0, so what happens just past the radius decides.
    lead = curve(case.phi(-T) - case.phi(T), case.gamma, case.top).signs()[0].sign
    direction = curve(case.facts.even, case.gamma, case.top).trend[0].sign
    if lead != 1 or direction is None:
        return None
    reason = f"φ(t) + φ(−t) {'falls' if direction < 0 else 'does not fall'} as t passes the radius."
    return Conclusion("Theorem 12", direction < 0, reason)


def theorem_13(case: Setting) -> Conclusion | None:
    if case.supremum or not (case.bias_dominates and case.facts.quasi_concave):
        return None
    bias, g = const(case.bias), case.link
    lowest, highest = bias - g(-T), bias + g(T)  # the sizes of the extreme scores at ‖x‖ = t
    nearest = composed(lowest, ZERO)
    leaning = curve(g(T) + g(-T), Fraction(0), case.top).signs()
    if not (_above(case.phi(-nearest), case.phi(nearest)) and all(part.sign in (0, 1) for part in leaning)):
        return None
    uneven = {
        part.sign for part in curve(case.even(lowest) - case.even(highest), Fraction(0), case.top).signs()
    }
    if uneven & {-1, 1}:
        return Conclusion("Theorem 13", False, _bias_reason(False, False))
    # S never rises for t ≥ 0, so the largest A⁺ or −A⁻ at any ‖x‖ against the smallest extreme score is enough.
    steps = curve(g(T - const(case.gamma)) - g(T), -case.top, case.top + case.gamma)
    largest = const(-fractions_around(steps.least.bound)[0])
    if uneven == {0} and _above(case.even(largest), case.even(nearest)):
        return Conclusion("Theorem 13", True, _bias_reason(True, True))
    for top in (Fraction(0), case.top) if uneven == {0} else ():
        steps = curve(g(T - const(case.gamma)) - g(T), -top, top + case.gamma)
        if not _above(
            case.even(composed(steps.f, const(steps.least.at))), case.even(composed(lowest, const(top)))
        ):
            return Conclusion("Theorem 13", False, _bias_reason(True, False))
    return None


def corollary_14(case: Setting) -> Conclusion | None:
    if case.supremum or not (case.relu and case.facts.quasi_concave):
        return None
    bias = const(case.bias)
    if not _above(case.phi(-bias), case.phi(bias)):
        return None
    level = not _above(case.even(bias), case.even(bias + const(case.top)))
    clear = _above(case.even(const(case.gamma)), case.even(bias))
    return Conclusion("Corollary 14", level and clear, _bias_reason(level, clear))


def _bias_reason(level: bool, clear: bool) -> str:
    if not level:
        return "φ(t) + φ(−t) differs between the most positive and the most negative score, which favours one class."
    link = "and" if clear else "but not"
    return f"φ(t) + φ(−t) is level at the extreme scores, {link} higher at all that are not robust."


def theorem_15(case: Setting) -> Conclusion | None:
    if case.supremum or (rho := case.facts.rho) is None:
        return None
    if case.linear:
        reason = "The plain ρ-margin loss is calibrated just if ρ exceeds the radius."
        return Conclusion("Theorem 15", rho > case.gamma, reason)
    if case.relu:
        reason = "The plain ρ-margin loss is calibrated just if max_bias ≥ ρ > radius."
        return Conclusion("Theorem 15", case.bias >= rho > case.gamma, reason)
    general = theorem_13(case)
    return general and Conclusion("Theorem 15", general.calibrated, general.reason)


def theorem_16(case: Setting) -> Conclusion | None:
    """With Corollary 17."""
    if case.supremum and case.hypotheses.is_symmetric and case.facts.rho is not None:
        reason = "The worst-case ρ-margin loss is calibrated for every symmetric set and every ρ."
        return Conclusion("Theorem 16", True, reason)
    return None


def frank_niles_weed(case: Setting) -> Conclusion | None:
    """Over all functions this criterion is one of consistency, which is stronger than calibration."""
    facts = case.facts
    if not (
        case.supremum
        and isinstance(case.hypotheses, AllFunctions)
        and facts.non_increasing
        and facts.vanishes
    ):
        return None
    even, middle = curve(facts.even, Fraction(0), math.inf), value(facts.even)
    if sign(even.at(even.least.at) - middle) < 0:
        reason = "φ(t) + φ(−t) dips below 2φ(0), so over all functions it is even consistent, for every distribution."
        return Conclusion("Frank and Niles-Weed", True, reason)
    if sign(even.least.bound - middle) >= 0:
        reason = "φ(t) + φ(−t) never dips below 2φ(0), so a score of 0 is optimal at η = ½."
        return Conclusion("Frank and Niles-Weed", False, reason)
    return None


#: The most specific first.
THEOREMS = (
    *(theorem_6, theorem_7, theorem_9, theorem_15, theorem_16),
    *(theorem_12, corollary_14, theorem_13, frank_niles_weed),
)


def first_conclusion(case: Setting) -> Conclusion | None:
    """What the most specific theorem says whose premises can be proved."""
    for theorem in THEOREMS:
        with suppress(Unsettled):
            if conclusion := theorem(case):
                return conclusion
    return None
