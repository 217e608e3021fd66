"""Outside the plane: what the linear solver finds from above, and the error floor proves from below."""

from typing import Any

import numpy as np

from rhobust.losses import Loss, RhoMargin
from rhobust.models.linear.solver.sample import Sample
from rhobust.models.linear.solver.solve import solve
from rhobust.theory.calibration.verdict import adversarial_inner_risk, inner_risk
from rhobust.theory.distributions import Discrete
from rhobust.theory.hypotheses import GeneralizedLinear
from rhobust.theory.minimization.scan import tie_level
from rhobust.threat import Threat
from rhobust.threat.ball import dual_exponent, norm


def exhaustive(hypotheses: GeneralizedLinear, points: Discrete) -> bool:
    """Whether ``brackets`` tries every model: on a line and without a bias there are only two."""
    return points.X.shape[1] == 1 and not hypotheses.bias


def brackets(
    loss: Loss, hypotheses: GeneralizedLinear, points: Discrete, radius: float, supremum: bool, floor: float
) -> dict[str, Any]:
    """Bounds on the best adversarial risk, and the model of least surrogate risk that was found.

    The solver gives directions. Each is tried with the set's own link and a grid of biases.
    """
    X, eta, p = points.X, (points.y > 0).astype(np.uint8), hypotheses.p
    region = Threat(radius, p).region(X.shape[1])
    directions = [np.eye(1, X.shape[1])[0], -np.eye(1, X.shape[1])[0]]
    for intercept in (False, True) if hypotheses.bias and 0 < eta.sum() < len(eta) else (False,):
        sample = Sample.of(X, eta, points.weights, region, np.ones(2, dtype=bool), intercept)
        for target, worst_case in ((None, True), (RhoMargin(radius / 50), True), (loss, supremum)):
            solution = solve(sample, target, worst_case, np.random.default_rng(0), unit_norm=True)
            directions += [w / norm(w, dual_exponent(p)) for w in solution.coef if w.any()]
    risks = []
    for w in directions:
        lo, score, hi = hypotheses.scores(X @ w, 0.0, radius)
        for b in np.unique(np.linspace(-hypotheses.bias, hypotheses.bias, 201)):
            surrogate = inner_risk(loss, lo + b, score + b, hi + b, eta, supremum)
            risks.append(
                (surrogate @ points.weights, adversarial_inner_risk(lo + b, hi + b, eta) @ points.weights)
            )
    surrogate_risk = min(surrogate for surrogate, _ in risks)
    found_risk = max(risk for surrogate, risk in risks if surrogate <= tie_level(surrogate_risk))
    # A point that no model is robustly right on is lost whatever the others do.
    lo, _, hi = hypotheses.scores(points.y * norm(X, p), points.y * hypotheses.bias, radius)
    hopeless = adversarial_inner_risk(lo, hi, eta) @ points.weights
    best = round(min(adversarial for _, adversarial in risks), 13)
    floor = best if exhaustive(hypotheses, points) else floor
    return {
        "best_bracket": (float(min(max(floor, round(hopeless, 13)), best)), float(best)),
        "surrogate_risk": float(surrogate_risk),
        "found_risk": float(round(found_risk, 13)),
    }
