"""Is a loss consistent on a distribution? The worst minimiser of its risk decides."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from rhobust._utils.errors import InputError
from rhobust.losses import Loss
from rhobust.theory.calibration.premises import Facts
from rhobust.theory.calibration.theorems import Setting, frank_niles_weed
from rhobust.theory.calibration.verdict import Verdict, audit, landscape
from rhobust.theory.distributions import Discrete, Distribution
from rhobust.theory.hypotheses import AllFunctions, GeneralizedLinear, Hypotheses
from rhobust.theory.minimization.guarantees import Premise, best_over_all_functions, check_premises
from rhobust.theory.minimization.plane import Plane
from rhobust.theory.minimization.scan import minimizers
from rhobust.threat import Threat
from rhobust.threat.ball import norm

ROUGH_ATOMS, FINE_ATOMS = 1500, 40_000


@dataclass(frozen=True)
class Consistency:
    """The result of ``consistency``. Risks are in the data's own units.

    Attributes:
        consistent: True, False, or None for undecided.
        best_adversarial_risk: the least in the hypothesis set. Outside the plane, the least that was found.
        best_bracket: proved bounds on that least risk.
        worst_minimizer_risk: the greatest adversarial risk among the surrogate's minimisers; None if unknown.
        surrogate_risk: the least surrogate risk. Outside the plane, the least that was found.
        found_risk: the adversarial risk of the model behind ``surrogate_risk``.
        slack: how far ``surrogate_risk`` is above the best plain risk over all functions.
        angle, bias, angle_ranges, best_angle: in the plane: the worst minimiser, the arcs of all minimisers,
            and a model of least adversarial risk, with w in the direction (cos t, sin t).
        guarantee: the theorem that promises consistency here, or None.
    """

    consistent: bool | None
    best_adversarial_risk: float | None
    best_bracket: tuple[float, float]
    calibration: Verdict
    worst_minimizer_risk: float | None = None
    surrogate_risk: float | None = None
    found_risk: float | None = None
    slack: float | None = None
    guarantee: str | None = None
    premises: list[Premise] = field(default_factory=list)
    angle: float | None = None
    bias: float | None = None
    angle_ranges: list[tuple[float, float]] = field(default_factory=list)
    best_angle: float | None = None

    def __str__(self) -> str:
        verdict = {True: "Consistent", False: "Not consistent", None: "Undecided"}[self.consistent]
        low, high = self.best_bracket
        best = f"is {high:.5g}" if high - low < 1e-9 else f"lies between {low:.5g} and {high:.5g}"
        lines = [f"{verdict} on this distribution. The best adversarial risk {best}."]
        if self.worst_minimizer_risk is not None:
            lines.append(
                f"The worst minimiser of the surrogate risk has adversarial risk {self.worst_minimizer_risk:.5g}."
            )
        elif self.found_risk is not None:
            lines.append(
                f"The solver's model has adversarial risk {self.found_risk:.5g}, but outside the plane it is "
                "not known to be the worst global minimiser."
            )
        if self.surrogate_risk is not None:
            lines.append(
                f"Its surrogate risk is {self.surrogate_risk:.5g}: a slack of {self.slack:.3g} over all functions."
            )
        lines.append(
            f"{self.guarantee} guarantees consistency here."
            if self.guarantee
            else "No theorem guarantees consistency here."
        )
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain values."""
        return vars(self) | {
            "calibration": self.calibration.to_dict(),
            "premises": list(map(asdict, self.premises)),
        }


def consistency(
    loss: Loss, hypotheses: Hypotheses, distribution: Distribution, radius: float, supremum: bool = True
) -> Consistency:
    """Whether driving the surrogate risk to its infimum drives the adversarial risk to its own (Definition 1).

    In the plane, for linear, ReLU and generalised linear sets, this finds the global minimisers. Elsewhere it
    gives brackets from the solver and the error floor, and is undecided unless those or a theorem decide.

    >>> from rhobust import losses, theory
    >>> result = consistency(losses.Hinge(0.2), theory.Linear(), theory.Segments(0.1), 0.1, supremum=False)
    >>> result.consistent, result.best_adversarial_risk, round(result.worst_minimizer_risk, 3)
    (False, 0.0, 0.079)
    """
    landscape(loss, hypotheses, radius, supremum)
    if not isinstance(distribution, Distribution):
        raise InputError(
            f"distribution must be UnitCircle, Segments or Discrete(X, y), not {distribution!r}."
        )
    points, p = distribution.atoms(ROUGH_ATOMS), getattr(hypotheses, "p", 2)
    if isinstance(hypotheses, GeneralizedLinear):
        sizes, (low, high) = norm(points.X, p).round(12), hypotheses.norms
        hypotheses = hypotheses.replace(x_norm=(min(low, float(sizes.min())), max(high, float(sizes.max()))))
    calibration = audit(loss, hypotheses, radius, supremum)
    ideal, attained = best_over_all_functions(loss, points)

    def floor() -> tuple[float, bool]:
        from rhobust.evaluation.floor import weighted_floor

        return weighted_floor(points.X, points.y > 0, points.weights, Threat(radius, p))

    if not isinstance(hypotheses, GeneralizedLinear):
        return _beyond_one_direction(calibration, points, *floor())
    tolerance = distribution.tolerance
    if points.X.shape[1] == 2:
        found, searched = _in_the_plane(loss, hypotheses, distribution, radius, supremum), True
    else:
        from rhobust.theory.minimization.brackets import brackets, exhaustive

        found = brackets(loss, hypotheses, points, radius, supremum, floor()[0])
        searched = exhaustive(hypotheses, points)
    low, high = found["best_bracket"]
    slack = max(found["surrogate_risk"] - ideal, 0.0)
    # Without slack, the model that was found is a global minimiser, wherever it was searched for.
    no_slack = attained and slack <= 1e-12 * ideal + 1e-15 * loss.outline.size
    at_floor = None
    if high <= tolerance or (no_slack and hypotheses.is_linear and not supremum):
        at_floor = high <= tolerance or high <= floor()[0] + 1e-9 * len(points.y)
    premises, guarantee = check_premises(
        calibration,
        realizable=True if high == 0 else False if low > 0 else None,
        attains_floor=at_floor,
        no_slack=no_slack if searched or no_slack or not attained else None,
    )
    consistent, risk = None, found["found_risk"]
    if (searched or no_slack) and risk > high + tolerance:
        consistent, guarantee = False, None
    elif guarantee or low >= 1 or (searched and risk <= low + tolerance):
        consistent = True
    worst = risk if searched or consistent else None
    return Consistency(
        consistent,
        high,
        calibration=calibration,
        worst_minimizer_risk=worst,
        slack=slack,
        guarantee=guarantee,
        premises=premises,
        **found,
    )


def _beyond_one_direction(calibration: Verdict, points: Discrete, floor: float, tight: bool) -> Consistency:
    """Networks and all functions: between the floor and a constant, with Frank and Niles-Weed's criterion."""
    known = tight and isinstance(calibration.hypotheses, AllFunctions)
    best = floor if known else float(min(np.bincount(points.y > 0, points.weights, 2)))
    case = Setting(Facts(calibration.loss), calibration.hypotheses, calibration.radius, calibration.supremum)
    if (finding := frank_niles_weed(case)) and finding.calibrated:
        return Consistency(
            True, best, (floor, best), calibration, best if known else None, guarantee=finding.theorem
        )
    return Consistency(None, best, (floor, best), calibration)


def planes(
    distribution: Distribution, hypotheses: GeneralizedLinear, radius: float
) -> tuple[Plane, Plane | None]:
    """The distribution in the plane and, unless it is finite already, a rougher one to scan on."""
    if isinstance(distribution, Discrete):
        return Plane(distribution.atoms(0), hypotheses, radius), None
    counts = (FINE_ATOMS // 4, ROUGH_ATOMS // 4) if hypotheses.bias else (FINE_ATOMS, ROUGH_ATOMS)
    fine, rough = (Plane(distribution.atoms(count), hypotheses, radius) for count in counts)
    return fine, rough


def _in_the_plane(
    loss: Loss, hypotheses: GeneralizedLinear, distribution: Distribution, radius: float, supremum: bool
) -> dict[str, Any]:
    plane, rough = planes(distribution, hypotheses, radius)
    found = minimizers(plane, loss, supremum, rough, grid=360 if hypotheses.bias else 1024)
    best, best_angle, bound = plane.best_adversarial(distribution.tolerance / 2)
    best = min(best, found.adversarial_risk)
    return {
        "best_bracket": (min(bound, best), best),
        "surrogate_risk": found.risk,
        "found_risk": found.adversarial_risk,
        "angle": found.angle,
        "bias": found.bias,
        "angle_ranges": found.arcs,
        "best_angle": best_angle,
    }
