"""Linear and generalised linear sets in any dimension: good models by descent, and a bracket from the error floor."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
from scipy.optimize import minimize

from rhobust._utils.arrays import Array
from rhobust.losses import Loss, RhoMargin
from rhobust.models.linear.solver.sample import Sample
from rhobust.models.linear.solver.solve import solve
from rhobust.theory.distributions import Discrete
from rhobust.theory.hypotheses import BoundedLinear, Hypotheses
from rhobust.theory.minimization.findings import Findings
from rhobust.theory.minimization.floor import floor_bracket
from rhobust.theory.minimization.models import LinkModel, hopeless, longest, plain_models
from rhobust.theory.minimization.plane.best_risk import best_bias
from rhobust.threat import Threat
from rhobust.threat.ball import best_move, dual_exponent, norm

#: Each direction is tried with this many biases, and the descent begins at the best.
BIASES = 41
#: Besides the solver's directions, this many random ones are tried.
RANDOM_STARTS = 12
#: A ρ-margin loss this much narrower than the radius is nearly the adversarial loss.
SHARPNESS = 50
#: Up to this many parameters, a simplex search finishes the descent, since it does not stall at a kink.
FEW_PARAMETERS = 12


def starting_models(
    loss: Loss | None, hypotheses: Hypotheses, points: Discrete, radius: float, supremum: bool
) -> list[LinkModel]:
    """Directions from the linear solver, the mean of y·x and chance, at full length and with no bias."""
    X, positive, random = points.X, (points.y > 0).astype(np.uint8), np.random.default_rng(0)
    region = Threat(radius, hypotheses.p).region(X.shape[1])
    found = [(points.weights * points.y) @ X, *random.normal(size=(RANDOM_STARTS, X.shape[1]))]
    targets = [
        (None, True),
        *([(RhoMargin(radius / SHARPNESS), True)] if radius else []),
        *([(loss, supremum)] if loss else []),
    ]
    for intercept in (False, True) if hypotheses.bias and 0 < positive.sum() < len(positive) else (False,):
        sample = Sample.of(X, positive, points.weights, region, np.ones(2, dtype=bool), intercept)
        for target, worst_case in targets:
            found += list(solve(sample, target, worst_case, np.random.default_rng(0), unit_norm=True).coef)
    return [
        LinkModel(hypotheses, np.asarray(w, dtype=float), longest(hypotheses), 0.0) for w in found if w.any()
    ]


def descended(model: LinkModel, loss: Loss, points: Discrete, radius: float, supremum: bool) -> LinkModel:
    """A local minimiser near a model, within its set."""
    hypotheses = model.hypotheses
    shortest = 0.0 if isinstance(hypotheses, BoundedLinear) else 1.0
    limits = [
        *[(None, None)] * len(model.direction),
        (shortest, longest(hypotheses)),
        (-hypotheses.bias, hypotheses.bias),
    ]

    def unpacked(theta: Array) -> LinkModel:
        return LinkModel(hypotheses, theta[:-2], float(theta[-2]), float(theta[-1]))

    def objective(theta: Array) -> tuple[float, Array]:
        return _risk_and_gradient(unpacked(theta), loss, points, radius * supremum)

    start = np.append(model.direction / np.linalg.norm(model.direction), [model.length, model.bias])
    found = minimize(
        objective,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=limits,
        options={"ftol": 1e-14, "gtol": 1e-10, "maxiter": 300},
    )
    return min(model, unpacked(found.x), key=lambda own: own.risk(loss, points, radius, supremum))


def finished(model: LinkModel, loss: Loss, points: Discrete, radius: float, supremum: bool) -> LinkModel:
    """The same by a simplex search, where the parameters are few."""
    if len(model.direction) + 2 > FEW_PARAMETERS:
        return model
    hypotheses = model.hypotheses

    def unpacked(theta: Array) -> LinkModel:
        length = np.clip(theta[-2], 0, hypotheses.weight) if isinstance(hypotheses, BoundedLinear) else 1
        return LinkModel(
            hypotheses,
            theta[:-2],
            float(length),
            float(np.clip(theta[-1], -hypotheses.bias, hypotheses.bias)),
        )

    start = np.append(model.direction / np.linalg.norm(model.direction), [model.length, model.bias])
    options = {"xatol": 1e-9, "fatol": 1e-12, "adaptive": True}
    found = minimize(
        lambda theta: unpacked(theta).risk(loss, points, radius, supremum),
        start,
        method="Nelder-Mead",
        options=options,
    )
    return unpacked(found.x)


def _risk_and_gradient(
    model: LinkModel, loss: Loss, points: Discrete, loss_radius: float
) -> tuple[float, Array]:
    """The gradient is in (direction, length, bias)."""
    hypotheses, y = model.hypotheses, points.y
    size = norm(model.direction, dual_exponent(hypotheses.p))
    s = points.X @ model.direction / size
    least, greatest = (
        y * (hypotheses.g(model.length * (s + way * y * loss_radius)) + model.bias) for way in (-1, 1)
    )
    worst = loss.worst_margin(least, greatest)
    moved = s + np.where(worst == least, -loss_radius, loss_radius) * y
    by_score = points.weights * y * loss.derivative(worst) * ((worst == least) | (worst == greatest))
    by_inner = by_score * hypotheses.g.derivative(model.length * moved)
    by_direction = by_inner @ points.X - (by_inner @ s) * best_move(model.direction, 1.0, hypotheses.p)
    gradient = np.append(by_direction * model.length / size, [by_inner @ moved, by_score.sum()])
    return float(loss(worst) @ points.weights), gradient


def least_risk_model(
    starts: list[LinkModel], loss: Loss, points: Discrete, radius: float, supremum: bool
) -> LinkModel:
    def risk(model: LinkModel) -> float:
        return model.risk(loss, points, radius, supremum)

    hypotheses = starts[0].hypotheses
    biases = np.unique(np.linspace(-hypotheses.bias, hypotheses.bias, BIASES)).tolist()
    shifted = [
        min((replace(start, bias=bias) for bias in (start.bias, *biases)), key=risk) for start in starts
    ]
    best = min((descended(start, loss, points, radius, supremum) for start in shifted), key=risk)
    return finished(best, loss, points, radius, supremum)


def with_fewest_errors(model: LinkModel, points: Discrete, radius: float) -> LinkModel:
    """The model with the bias that makes its adversarial risk least."""
    if not model.hypotheses.bias:
        return model
    margins = points.y * (model.scores(points.X, -radius * points.y) - model.bias)
    return replace(
        model, bias=float(best_bias(margins[None], points.y, points.weights, model.hypotheses.bias)[1][0])
    )


def adversarial_bracket(
    models: list[LinkModel], points: Discrete, radius: float
) -> tuple[Fraction, Fraction]:
    """From below, the error floor or the points that no model gets right. From above, the best of some models."""
    hypotheses, masses = models[0].hypotheses, points.masses
    tried = [*models, *(with_fewest_errors(model, points, radius) for model in models)]
    high = min(masses.share(model.wrong(points.X, points.y, radius)) for model in tried)
    lost = masses.share(hopeless(hypotheses, points.X, points.y, radius))
    return min(max(lost, floor_bracket(points, radius, hypotheses.p)[0]), high), high


def descent_findings(
    loss: Loss, hypotheses: Hypotheses, points: Discrete, radius: float, supremum: bool
) -> Findings:
    starts = starting_models(loss, hypotheses, points, radius, supremum)
    model = least_risk_model(starts, loss, points, radius, supremum)
    bracket = adversarial_bracket([*starts, model], points, radius)
    return Findings(
        bracket,
        float(bracket[1]),
        "Outside the plane the minimisers cannot all be searched, and no theorem applies.",
        surrogate_risk=model.risk(loss, points, radius, supremum),
        found_risk=float(points.masses.share(model.wrong(points.X, points.y, radius))),
        candidates=tuple(other.compare for other in plain_models(model)),
    )
