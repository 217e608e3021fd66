"""Is a loss calibrated for the adversarial 0/1 loss on a hypothesis set?"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust.losses import Loss
from rhobust.losses.precise import exact
from rhobust.theory.calibration.landscape import Landscape, adversarial_risk
from rhobust.theory.calibration.premises import Facts
from rhobust.theory.calibration.theorems import THEOREMS, Setting
from rhobust.theory.calibration.witness import Witness, find_witness
from rhobust.theory.hypotheses import AllFunctions, GeneralizedLinear, Hypotheses, Networks


@dataclass(frozen=True)
class Verdict:
    """The result of ``audit``.

    Attributes:
        calibrated: True, False, or None for undecided.
        basis: what it rests on: "theorem", "witness" or "numerical search"; "none" if undecided.
        theorem: the theorem whose premises were checked and that gives this verdict, if there is one.
        witness: whenever ``calibrated`` is False.
    """

    loss: Loss
    hypotheses: Hypotheses
    radius: float
    supremum: bool
    calibrated: bool | None
    basis: str
    reason: str
    theorem: str | None = None
    witness: Witness | None = None

    @property
    def headline(self) -> str:
        """The verdict in one sentence."""
        findings = {True: "is calibrated", False: "is not calibrated", None: "could not be decided"}
        finding = findings[self.calibrated]
        low, high = self.hypotheses.norms
        inputs = f" with {low:g} ≤ ‖x‖ ≤ {high:g}" if isinstance(self.hypotheses, GeneralizedLinear) else ""
        form = "worst-case" if self.supremum else "plain"
        return f"The {form} {self.loss!r} {finding} for {self.hypotheses.title}{inputs}, at radius {self.radius:g}."

    def __str__(self) -> str:
        because = f"{self.theorem}: {self.reason}" if self.theorem else self.reason
        return "\n".join([self.headline, because, *([f"Witness: {self.witness}"] if self.witness else [])])

    def to_dict(self) -> dict[str, Any]:
        """The verdict as plain values."""
        witness = self.witness and asdict(self.witness) | {"eta": float(self.witness.eta)}
        return vars(self) | {"loss": repr(self.loss), "hypotheses": repr(self.hypotheses), "witness": witness}


def audit(loss: Loss, hypotheses: Hypotheses, radius: float, supremum: bool = True) -> Verdict:
    """Whether minimising ``loss`` at any one x also minimises the adversarial 0/1 loss there (Definition 2).

    This is for two classes, and calibration alone does not give consistency. The search for a witness always
    runs, so a theorem's "yes" is never taken on trust.

    >>> from rhobust.losses import Hinge, RhoMargin
    >>> from rhobust.theory import Linear
    >>> audit(Hinge(), Linear(), 0.1).calibrated, audit(RhoMargin(0.3), Linear(), 0.1).theorem
    (False, 'Theorem 16')
    """
    land = landscape(loss, hypotheses, radius, supremum)
    case = Setting(Facts(loss), hypotheses, float(radius), supremum)
    finding = next(filter(None, (theorem(case) for theorem in THEOREMS)), None)
    question = (loss, hypotheses, radius, supremum)
    witness, doubt = find_witness(land)
    if witness and finding and not finding.calibrated:
        return Verdict(*question, False, "theorem", finding.reason, finding.theorem, witness)
    if witness:
        reason = "No theorem covers this case, and the witness settles it."
        return Verdict(*question, False, "witness", reason, None, witness)
    if _needs_more_than_constants(hypotheses, supremum):
        reason = "For a plain loss that is not convex, the answer depends on how steep the networks can be."
        return Verdict(*question, None, "none", reason)
    if finding and finding.calibrated:
        return Verdict(*question, True, "theorem", finding.reason, finding.theorem)
    if finding or doubt:
        reason = "The case is so fine or the loss so rough that rounding cannot be excluded."
        return Verdict(*question, None, "none", reason)
    reason = "No theorem covers this case. It rests on numerical search alone, which found no witness."
    return Verdict(*question, True, "numerical search", reason)


def landscape(loss: Loss, hypotheses: Hypotheses, radius: float, supremum: bool) -> Landscape:
    """The landscape of a question that has been checked."""
    if not isinstance(loss, Loss):
        raise InputError(
            f"loss must come from rhobust.losses, such as Hinge() or Formula(...), not {loss!r}."
        )
    if not isinstance(hypotheses, Hypotheses):
        raise InputError(f"hypotheses must come from rhobust.theory, such as Linear(), not {hypotheses!r}.")
    hypotheses.check(radius)
    return Landscape(loss, hypotheses, radius, bool(supremum))


def _needs_more_than_constants(hypotheses: Hypotheses, supremum: bool) -> bool:
    return not supremum and isinstance(hypotheses, Networks) and not isinstance(hypotheses, AllFunctions)


def inner_risk(loss: Loss, lo: Any, score: Any, hi: Any, eta: Any, supremum: bool = True) -> Array:
    """η·loss(+1) + (1 − η)·loss(−1) of a model whose score at x ranges over [lo, hi] under attack."""
    lo, score, hi, eta = (np.asarray(value, dtype=float) for value in (lo, score, hi, eta))
    if supremum:
        return eta * loss.supremum(lo, hi) + (1 - eta) * loss.supremum(-hi, -lo)
    return eta * loss(score) + (1 - eta) * loss(-score)


def adversarial_inner_risk(lo: Any, hi: Any, eta: Any) -> Array:
    """The same for the adversarial 0/1 loss. A tie is an error."""
    return np.asarray(eta) * (np.asarray(lo) <= 0) + (1 - np.asarray(eta)) * (np.asarray(hi) >= 0)


def calibration_function(
    loss: Loss,
    hypotheses: Hypotheses,
    radius: float,
    supremum: bool = True,
    *,
    epsilon: Any,
    x_norm: Any = 1.0,
    eta: Any,
) -> Any:
    """δ(ε, x, η): the least surrogate excess of a model whose adversarial excess is at least ε; inf if none.

    ``epsilon``, ``x_norm`` and ``eta`` may be arrays, which broadcast.

    >>> from rhobust.losses import RhoMargin
    >>> from rhobust.theory import Linear
    >>> calibration_function(RhoMargin(0.5), Linear(), 0.2, False, epsilon=0.25, x_norm=1, eta=0.5)
    0.3
    """
    asked = np.array(np.broadcast_arrays(epsilon, x_norm, eta), dtype=float)
    if not (
        np.isfinite(asked).all() and np.all(asked[0] > 0) and np.all(asked >= 0) and np.all(asked[2] <= 1)
    ):
        raise InputError("epsilon must be above 0, x_norm at least 0, and eta between 0 and 1.")
    if isinstance(hypotheses, GeneralizedLinear):
        hypotheses = hypotheses.replace(x_norm=(0, asked[1].max()))
    land = landscape(loss, hypotheses, radius, supremum)
    if _needs_more_than_constants(hypotheses, supremum):
        raise InputError(
            "For a plain loss on networks, δ depends on how steep they can be. Use AllFunctions()."
        )
    minima: dict[tuple, dict] = {}

    def delta(epsilon: float, x_norm: float, eta: float) -> float:
        chance = exact(eta)
        if (x_norm, eta) not in minima:
            minima[x_norm, eta] = land.minima(min(x_norm, hypotheses.norms[1]), chance)
        risks = {side: model.risk(chance) for side, model in minima[x_norm, eta].items()}
        least = min(adversarial_risk(side, chance) for side in risks)
        bad = [
            risk for side, risk in risks.items() if adversarial_risk(side, chance) - least >= exact(epsilon)
        ]
        if not bad:
            return math.inf
        return float(min(bad) - min(risks.values())) if min(risks.values()) < min(bad) else 0.0

    result = np.vectorize(delta, otypes=[float])(*asked)
    return result if result.ndim else float(result)
