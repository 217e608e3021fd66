"""The default fit for two classes when the share of honest rows that may be refused is fixed.

Class weights alone do not reach such a point: as they change, the least of a loss that gives rows up jumps from
one simple rule to another. So the attackers' loss is minimised with that of the honest rows held at the rate.
The result is a stationary point of the usual objective, under the class weights that the constraint implies.
"""

from dataclasses import dataclass, replace

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.linear.solver.curvature import Preconditioner
from rhobust.models.linear.solver.descent import Limits, Slope, descend
from rhobust.models.linear.solver.objective import Objective
from rhobust.models.linear.solver.rivals import rival_models, unbeaten
from rhobust.models.linear.solver.sample import Sample
from rhobust.models.linear.solver.search import FINAL_ROWS, Minimum, Search, collapsed

#: The weight of the squared relative excess over the rate. It leaves an excess of about 5%.
_PENALTY = 3.0
#: Each start is scaled so that its margins have this deviation: a step that is steep, and still has a slope.
_DEVIATION = 8.0
_LIMITS = Limits(evaluations=80, tolerance=1e-5)


@dataclass(frozen=True)
class _Constrained:
    """The attackers' objective plus a quadratic penalty on the excess of the honest rows' loss."""

    whole: Objective
    attackers: Objective
    honest: Objective
    rate: float

    def __call__(self, theta: Array, starts: Array) -> Slope:
        own, other = self.attackers(theta), self.honest(theta)
        excess = np.maximum(other.value / self.rate - 1, 0)
        multiplier = _PENALTY * excess / self.rate
        gradient = own.gradient + multiplier[:, None, None] * other.gradient
        return Slope(own.value + _PENALTY * excess**2 / 2, gradient, own.kinks)

    def preconditioner(self, theta: Array, starts: Array) -> Preconditioner | None:
        return self.whole.preconditioner(theta, starts)

    def at_rate(self, theta: Array) -> tuple[Array, Array]:
        """The models with their intercepts moved to the rate, and the share of attackers that then get through."""
        margins, weights = self.honest.margins(theta), self.honest.sample.weights
        spare = np.array(
            [np.quantile(own, self.rate, weights=weights, method="inverted_cdf") for own in margins]
        )
        moved = theta.copy()
        moved[:, 0, -1] += spare * (2 * int(self.attackers.sample.labels[0]) - 1)
        return moved, (self.attackers.margins(theta) + spare[:, None] <= 0) @ self.attackers.sample.weights


def for_rate(found: Search, sample: Sample, rate: float, random: np.random.Generator) -> Minimum:
    """The model that lets fewest attackers through at the rate, from the search's minimum and its rivals."""
    whole = replace(found.best.objective, sample=sample.draw(FINAL_ROWS, random))
    rivals = rival_models(found, whole.sample, whole, whole.errors(found.best.theta)[0])
    theta = np.concatenate([found.best.theta, rivals])
    deviations = whole.margins(theta).std(axis=1)
    usable = theta[..., :-1].any(axis=(1, 2)) & (deviations > 0)
    usable[0] &= not collapsed(theta)[0]
    if not usable.any() or not whole.errors(theta).all():  # a model without errors needs no false alarms
        return unbeaten(found, sample, random)
    attacking = sample.problem.movers[whole.sample.labels]
    attackers = replace(whole, sample=whole.sample.only(attacking))
    honest = replace(whole, sample=whole.sample.only(~attacking), ridge=0.0)
    constrained = _Constrained(whole, attackers, honest, rate)
    starts = constrained.at_rate(theta[usable] * _DEVIATION / deviations[usable, None, None])[0]
    theta, through = constrained.at_rate(
        np.concatenate([descend(constrained, starts, _LIMITS).points, starts])
    )
    return Minimum(whole, theta[[through.argmin()]])
