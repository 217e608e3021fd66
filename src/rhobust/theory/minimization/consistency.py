"""Is a loss consistent on a distribution? The worst minimiser of its risk decides."""

from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from fractions import Fraction

from rhobust.losses import Loss
from rhobust.losses.exact.forms import Unsettled
from rhobust.theory.calibration.landscape import Landscape
from rhobust.theory.calibration.verdict import Verdict, audit
from rhobust.theory.distributions import QUADRATURE, Discrete, Distribution, check_distribution
from rhobust.theory.hypotheses import BoundedLinear, GeneralizedLinear, Hypotheses, Networks, check_question
from rhobust.theory.minimization.findings import Findings
from rhobust.theory.minimization.floor import floor_bracket, noise_floor
from rhobust.theory.minimization.guarantees import (
    Premise,
    check_premises,
    for_every_distribution,
    has_no_slack,
    never_attained,
)
from rhobust.theory.minimization.inner_optima import best_constant_risk
from rhobust.theory.minimization.plane.flat import Flat, planar_findings
from rhobust.theory.minimization.pointwise import at_one_point

#: A proved lower bound on the surrogate risk shows a slack if it is this far above the best over all functions,
#: which is itself found in floating point.
CLEAR_SLACK = 1e-6
#: A bracket this narrow, as the error floor's rounding leaves it, gives the risk of a consistent loss's minimisers.
KNOWN_BRACKET = 1e-5


@dataclass(frozen=True)
class Consistency:
    """The result of ``consistency``. Risks are in the data's own units.

    Attributes:
        consistent: True or False if that is proved, and otherwise None.
        reason: what the verdict rests on, or why there is none.
        best_adversarial_risk: the least in the hypothesis set. Outside the plane, the least that was found.
        best_bracket: proved bounds on that least risk.
        worst_minimizer_risk: the greatest adversarial risk found among the surrogate's minimisers; None if unknown.
        surrogate_risk: the least surrogate risk. Outside the plane, the least that was found.
        found_risk: the adversarial risk of the model behind ``surrogate_risk``.
        slack: how far ``surrogate_risk`` is above the best plain risk over all functions.
        angle, bias, angle_ranges, best_angle: in the plane: the worst minimiser, the arcs of all minimisers,
            and a model of least adversarial risk, with w in the direction (cos t, sin t).
        guarantee: the theorem that promises consistency here, or None.
    """

    consistent: bool | None
    best_adversarial_risk: float
    best_bracket: tuple[float, float]
    calibration: Verdict
    reason: str
    worst_minimizer_risk: float | None = None
    surrogate_risk: float | None = None
    found_risk: float | None = None
    slack: float | None = None
    guarantee: str | None = None
    premises: tuple[Premise, ...] = ()
    angle: float | None = None
    bias: float | None = None
    angle_ranges: tuple[tuple[float, float], ...] = ()
    best_angle: float | None = None

    def __str__(self) -> str:
        verdict = {True: "Consistent", False: "Not consistent", None: "Undecided"}[self.consistent]
        low, high = (f"{end:.5g}" for end in self.best_bracket)
        best = f"is {high}" if low == high else f"lies between {low} and {high}"
        lines = [f"{verdict} on this distribution. The best adversarial risk {best}.", self.reason]
        if self.worst_minimizer_risk is not None:
            lines.append(
                f"The worst minimiser of the surrogate risk has adversarial risk {self.worst_minimizer_risk:.5g}."
            )
        elif self.found_risk is not None:
            lines.append(f"The best model that was found has adversarial risk {self.found_risk:.5g}.")
        if self.surrogate_risk is not None:
            lines.append(
                f"The surrogate risk is {self.surrogate_risk:.5g}: a slack of {self.slack:.3g} over all functions."
            )
        if not self.guarantee:
            lines.append("No theorem guarantees consistency here.")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, object]:
        """The result as plain values."""
        return vars(self) | {
            "calibration": self.calibration.to_dict(),
            "premises": list(map(asdict, self.premises)),
        }


def consistency(
    loss: Loss, hypotheses: Hypotheses, distribution: Distribution, radius: float, supremum: bool = True
) -> Consistency:
    """Whether driving the surrogate risk to its infimum drives the adversarial risk to its own (Definition 1).

    In the plane, linear and generalised linear sets are searched by branch and bound. Elsewhere the verdict is
    undecided unless a theorem gives it, or each x can have a best model of its own.

    >>> from rhobust import losses, theory
    >>> result = consistency(losses.Hinge(0.2), theory.Linear(), theory.Segments(0.1), 0.1, supremum=False)
    >>> result.consistent, result.best_adversarial_risk, round(result.worst_minimizer_risk, 3)
    (False, 0.0, 0.079)
    """
    check_question(loss, hypotheses, radius)
    check_distribution(distribution)
    points = distribution.atoms(QUADRATURE)
    hypotheses = points.within(hypotheses)
    calibration = audit(loss, hypotheses, radius, supremum)
    found = findings(Landscape(loss, hypotheses, radius, supremum), distribution, points)
    ideal = best_constant_risk(loss, points)
    no_slack = _no_slack(calibration, distribution, points, found, ideal)
    low, high = found.bracket
    premises, guarantee = check_premises(
        calibration,
        realizable=True if high == 0 else False if low > 0 else None,
        attains_floor=_attains_floor(calibration, distribution, found.bracket, bool(no_slack)),
        no_slack=no_slack,
    )
    guarantee = for_every_distribution(calibration) or guarantee
    found = _concluded(found, guarantee, calibration.calibrated and no_slack)
    shared = {
        field.name: getattr(found, field.name) for field in fields(Consistency) if hasattr(found, field.name)
    }
    slack = (
        None if found.surrogate_risk is None else 0.0 if no_slack else max(found.surrogate_risk - ideal, 0.0)
    )
    return Consistency(
        best_bracket=(float(low), float(high)),
        calibration=calibration,
        slack=slack,
        guarantee=guarantee,
        premises=premises,
        **shared,
    )


def findings(land: Landscape, distribution: Distribution, points: Discrete) -> Findings:
    """What the strongest search that applies finds out."""
    loss, hypotheses, radius = land.loss, land.hypotheses, float(land.radius)
    if isinstance(hypotheses, Networks):
        from rhobust.theory.minimization.universal import network_findings

        return network_findings(land, hypotheses, distribution, points)
    found = None
    flat = Flat.of(distribution, hypotheses.p)
    # Weight on an unused column lengthens a bounded w, and the search in the plane would miss those minimisers.
    if flat and not (isinstance(hypotheses, BoundedLinear) and len(flat.basis) > 2):
        with suppress(Unsettled):
            found = planar_findings(loss, hypotheses, flat, radius, land.supremum)
    if found is None:
        from rhobust.theory.minimization.descent import descent_findings

        found = descent_findings(loss, hypotheses, points, radius, land.supremum)
        if not isinstance(distribution, Discrete):
            found = replace(
                found,
                bracket=(Fraction(0), Fraction(1)),
                reason="Risks were only estimated, on a quadrature rule.",
            )
    undecided = found.consistent is None and isinstance(distribution, Discrete)
    return at_one_point(found, land, points) if undecided else found


def _no_slack(
    calibration: Verdict, distribution: Distribution, points: Discrete, found: Findings, ideal: float
) -> bool | None:
    finite = isinstance(distribution, Discrete)
    support, loss_radius = (
        points if finite else distribution.hull_vertices,
        calibration.radius * calibration.supremum,
    )
    if support and has_no_slack(calibration.loss, support, loss_radius, found.candidates, hulls=not finite):
        return True
    clear = found.surrogate_floor > ideal + CLEAR_SLACK * (ideal + calibration.loss.outline.size)
    return False if clear or never_attained(calibration.loss, points) else None


def _attains_floor(
    calibration: Verdict, distribution: Distribution, bracket: tuple[Fraction, Fraction], matters: bool
) -> bool | None:
    """Whether the set's best adversarial risk is that of all functions. The floor is sought only if that matters."""
    if not bracket[1]:
        return True
    if not isinstance(distribution, Discrete):
        return None
    points, hypotheses = distribution.atoms(), calibration.hypotheses
    if bracket[1] <= noise_floor(points):
        return True
    if matters and not calibration.supremum and isinstance(hypotheses, GeneralizedLinear):
        return False if bracket[0] > floor_bracket(points, calibration.radius, hypotheses.p)[1] else None
    return None


def _concluded(found: Findings, guarantee: str | None, minimizable: bool | None) -> Findings:
    """The findings with what follows from a theorem or from the bracket alone."""
    low, high = found.bracket
    if guarantee:
        found = replace(found, consistent=True, reason=f"{guarantee} guarantees consistency here.")
    elif found.consistent is None and minimizable:
        reason = (
            "The loss is calibrated and one model is the best at every x, which is Steinwart's condition."
        )
        found = replace(found, consistent=True, reason=reason)
    elif found.consistent is None and low == 1:
        found = replace(found, consistent=True, reason="Every model is wrong on every point.")
    if found.consistent and found.worst_minimizer_risk is None and high - low < KNOWN_BRACKET:
        return replace(found, worst_minimizer_risk=found.best_adversarial_risk)
    return found
