"""The results on calibration, from Theorem 6 to Corollary 17, and Frank and Niles-Weed's criterion.

Each function checks its premises, and returns None unless they all hold. The paper's unit ball stands for
any ball of inputs, since scaling the data, the radius and the loss together changes nothing.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from rhobust.losses.precise import Precise, exact
from rhobust.theory.calibration.premises import Facts
from rhobust.theory.hypotheses import AllFunctions, GeneralizedLinear, Hypotheses, Networks

_HAIR = Fraction(1, 10**16)


@dataclass(frozen=True)
class Finding:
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
    def linear(self) -> bool:
        """Linear models, on inputs that come down to the radius and go beyond it."""
        low, high = self.hypotheses.norms
        return (
            isinstance(self.hypotheses, GeneralizedLinear)
            and self.hypotheses.is_linear
            and low <= self.radius < high
        )

    @property
    def roomy(self) -> bool:
        """A generalised linear set on a whole ball, whose bias can outweigh the link."""
        hypotheses, end = self.hypotheses, self.top + self.gamma
        if not isinstance(hypotheses, GeneralizedLinear) or hypotheses.norms[0] or not self.top:
            return False
        bias = exact(hypotheses.bias)
        return -bias < hypotheses.exact_link(-end) and hypotheses.exact_link(end) < bias

    @property
    def relu(self) -> bool:
        link = self.hypotheses.g.outline
        return np.array_equal(link.values, np.maximum(link.grid, 0)) and self.roomy and self.gamma < self.top


def theorem_6(case: Setting) -> Finding | None:
    if case.hypotheses.is_symmetric and not case.hypotheses.is_regular(case.radius):
        return Finding(
            "Theorem 6",
            True,
            "No input is beyond the attacker's reach, so every loss is calibrated, vacuously.",
        )
    return None


def theorem_7(case: Setting) -> Finding | None:
    """With Corollary 8. Between a robustly negative and a robustly positive model lies one with score 0."""
    if not case.supremum and case.facts.convex and case.hypotheses.is_regular(case.radius):
        return Finding("Theorem 7", False, "The loss is convex, so at η = ½ a score of 0 minimises it.")
    return None


def theorem_9(case: Setting) -> Finding | None:
    """With Theorem 10 and Corollary 11, for the sets that hold the zero function."""
    hypotheses = case.hypotheses
    if not (
        case.supremum
        and case.facts.convex
        and case.facts.non_increasing
        and hypotheses.is_regular(case.radius)
    ):
        return None
    reason = "The loss is convex and non-increasing, so at η = ½ a model that is not robust minimises it."
    if isinstance(hypotheses, Networks):
        return Finding("Theorem 10", False, reason)
    if case.linear or (hypotheses.is_distinguishing(0, case.radius) and not hypotheses.norms[0]):
        return Finding("Theorem 9", False, reason)
    return None


def theorem_12(case: Setting) -> Finding | None:
    facts, beyond = case.facts, case.gamma * (1 + _HAIR)
    if case.supremum or not (case.linear and facts.quasi_concave and facts.phi(beyond) < facts.phi(-beyond)):
        return None
    falls = facts.even(beyond) < facts.even(case.gamma)  # S never rises for t ≥ 0, so this one t decides
    return Finding(
        "Theorem 12", falls, f"φ(t) + φ(−t) {'falls' if falls else 'does not fall'} as t passes the radius."
    )


def theorem_13(case: Setting) -> Finding | None:
    facts, g, bias = case.facts, case.hypotheses.exact_link, case.hypotheses.bias
    if case.supremum or not (case.roomy and facts.quasi_concave):
        return None
    G, gamma, steps = exact(bias), case.gamma, [case.top * step / 16 for step in range(17)]
    if not all(facts.phi(G - g(-t)) < facts.phi(g(-t) - G) and g(-t) + g(t) >= -(_HAIR**3) for t in steps):
        return None
    level = all(not facts.even(G - g(-t)).compare(facts.even(g(t) + G)) for t in steps)
    rises = [Fraction(0)]
    for t in steps:  # S is even and never rises for t ≥ 0, so the largest of A⁺ and −A⁻ decides
        inner = np.linspace(-float(t), float(t), 201)
        lo, score, hi = case.hypotheses.scores(inner, 0.0, case.radius)
        below, above = exact(inner[np.argmax(score - lo)]), exact(inner[np.argmax(hi - score)])
        rises.append(max(rises[-1], g(below) - g(below - gamma), g(above + gamma) - g(above)))
    clear = all(facts.even(G - g(-t)) < facts.even(rise) for t, rise in zip(steps, rises[1:], strict=True))
    return Finding("Theorem 13", level and clear, _bias_reason(level, clear))


def corollary_14(case: Setting) -> Finding | None:
    facts = case.facts
    if case.supremum or not (case.relu and facts.quasi_concave):
        return None
    G = exact(case.hypotheses.bias)
    if not facts.phi(G) < facts.phi(-G):
        return None
    level, clear = not facts.even(G).compare(facts.even(G + case.top)), facts.even(G) < facts.even(case.gamma)
    return Finding("Corollary 14", level and clear, _bias_reason(level, clear))


def _bias_reason(level: bool, clear: bool) -> str:
    if not level:
        return "φ(t) + φ(−t) differs between the most positive and the most negative score, which favours one class."
    link = "and" if clear else "but not"
    return f"φ(t) + φ(−t) is level at the extreme scores, {link} higher at all that are not robust."


def theorem_15(case: Setting) -> Finding | None:
    rho = case.facts.rho
    if case.supremum or rho is None:
        return None
    if case.linear:
        return Finding(
            "Theorem 15",
            rho > case.gamma,
            "The plain ρ-margin loss is calibrated just if ρ exceeds the radius.",
        )
    if case.relu:
        holds = exact(case.hypotheses.bias) >= rho > case.gamma
        return Finding(
            "Theorem 15", holds, "The plain ρ-margin loss is calibrated just if max_bias ≥ ρ > radius."
        )
    general = theorem_13(case)
    return general and Finding("Theorem 15", general.calibrated, general.reason)


def theorem_16(case: Setting) -> Finding | None:
    """With Corollary 17."""
    if case.supremum and case.facts.rho is not None and case.hypotheses.is_symmetric:
        return Finding(
            "Theorem 16",
            True,
            "The worst-case ρ-margin loss is calibrated for every symmetric set and every ρ.",
        )
    return None


def frank_niles_weed(case: Setting) -> Finding | None:
    """Over all functions this criterion is one of consistency, which is stronger than calibration."""
    facts = case.facts
    if not (
        case.supremum
        and isinstance(case.hypotheses, AllFunctions)
        and facts.non_increasing
        and facts.vanishes
    ):
        return None
    grid = abs(facts.outline.grid)
    sums = facts.loss(grid) + facts.loss(-grid)
    tries = [grid[sums.argmin()], *abs(facts.outline.knots[:20]), 1e-3, 1, 1e3]
    dips = any(facts.even(exact(t)) < facts.phi(Fraction(0)) * Precise(2) for t in tries)
    outcome = (
        "so over all functions it is even consistent, for every distribution"
        if dips
        else "so a score of 0 is optimal at η = ½"
    )
    return Finding(
        "Frank and Niles-Weed",
        dips,
        f"φ(t) + φ(−t) {'dips' if dips else 'never dips'} below 2φ(0), {outcome}.",
    )


#: The most specific first.
THEOREMS = (
    *(theorem_6, theorem_7, theorem_9, theorem_15, theorem_16),
    *(theorem_12, corollary_14, theorem_13, frank_niles_weed),
)
