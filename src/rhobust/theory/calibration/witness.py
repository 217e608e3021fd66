"""The search for an x, an η and a model that show a loss not to be calibrated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses.outline import FAR
from rhobust.losses.precise import exact
from rhobust.theory.calibration.landscape import (
    FRAGILE,
    NEGATIVE,
    POSITIVE,
    Landscape,
    Model,
    adversarial_risk,
)

HALF = Fraction(1, 2)
_UPPER = np.array(
    [0.5, 1, *np.arange(0.95, 0.51, -0.05), *np.arange(0.51, 1, 0.02), 0.501, 0.999, 0.99999]
).round(5)


@dataclass(frozen=True)
class Witness:
    """A model that is as good as any for the surrogate at one x, and not for the adversarial loss.

    Attributes:
        x_norm, eta: ‖x‖, and P(y = +1 | x). η is a ``Fraction`` if it is too close to ½ for a float.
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
        eta = f"{self.eta:.12g}" if isinstance(self.eta, float) else "a hair's breadth from ½"
        text = (
            f"At ‖x‖ = {self.x_norm:.12g} and η = {eta}, take the model with score {self.score:.12g}, which the "
            f"attacker can move over [{self.lo:.12g}, {self.hi:.12g}]. Its surrogate risk is "
            f"{self.surrogate_risk:.6g}, an excess of {self.surrogate_excess:.3g} over the best, yet its adversarial "
            f"risk is {self.adversarial_risk:.6g}, an excess of {self.adversarial_excess:.3g}."
        )
        way = " The best is only approached: this is a point on the way, and the first excess tends to 0 further out."
        return text + way * self.approached


def find_witness(land: Landscape) -> tuple[Witness | None, bool]:
    """A witness if there is one, and otherwise whether rounding could have hidden one."""
    doubt = land.outline.resolved < land.reach
    for x_norm, eta in _suspects(land):
        minima = land.minima(x_norm, eta)
        both = eta == HALF and NEGATIVE in minima and POSITIVE in minima
        if both and _fragile_loses(minima) and (tilted := _tilt(minima[NEGATIVE], minima[POSITIVE])):
            eta, at_half, doubt = tilted, minima, True  # a witness must follow, unless η is too fine to hold
            found = land.minima(x_norm, eta).items()
            minima = {side: min(model, at_half[side], key=lambda m: m.risk(tilted)) for side, model in found}
        bad, best = _worst_and_best(minima, eta)
        if bad is None:
            continue
        gap = float(bad.risk(eta) - best.risk(eta))
        endless = land.hypotheses.bias == math.inf and not land.outline.non_increasing  # limits may tie
        if bad.risk(eta).compare(best.risk(eta)) <= 0 or (endless and abs(bad.b) == FAR and gap < 1e-8):
            return _witness(land, x_norm, eta, bad, best, minima), False
        rough = max(bad.s.denominator, bad.b.denominator if bad.lo and bad.hi else 1) > 10**13
        doubt |= rough and gap < land.noise(float(best.risk(eta))) and abs(bad.b) != land.bias
    return None, doubt


def _fragile_loses(minima: dict[int, Model]) -> bool:
    robust = min(minima[NEGATIVE].risk(HALF), minima[POSITIVE].risk(HALF))
    return FRAGILE not in minima or robust < minima[FRAGILE].risk(HALF)


def _tilt(negative: Model, positive: Model) -> Fraction | None:
    """If one robust side is better at η = ½, an η on the other side of ½ at which it is still better."""
    order = negative.risk(HALF).compare(positive.risk(HALF))
    if not order:
        return None
    gap = abs((negative.risk(HALF) - positive.risk(HALF)).whole)
    swing = sum(abs(loss.whole) for loss in (*negative.losses, *positive.losses))
    digits = math.ceil(-gap.context.log10(gap / swing / 2))
    return HALF - order * Fraction(1, 10 ** min(digits, 4000))


def _least_adversarial(minima: dict[int, Model], eta: Fraction) -> Fraction:
    return min(adversarial_risk(side, eta) for side in minima)


def _worst_and_best(minima: dict[int, Model], eta: Fraction) -> tuple[Model | None, Model]:
    """The surrogate's favourite among the models with adversarial excess, and its favourite of all."""
    least = _least_adversarial(minima, eta)
    bad = [
        minima[side]
        for side in (FRAGILE, NEGATIVE, POSITIVE)
        if side in minima and adversarial_risk(side, eta) > least
    ]
    return min(bad, key=lambda m: m.risk(eta), default=None), min(minima.values(), key=lambda m: m.risk(eta))


def _witness(
    land: Landscape, x_norm: float, eta: Fraction, bad: Model, best: Model, minima: dict[int, Model]
) -> Witness:
    approached = land.hypotheses.bias == math.inf and abs(bad.b) == FAR
    if approached:  # step back from the end of the search to a score that can be checked by hand
        way = (
            land.model(bad.side, 0.0, math.copysign(size, bad.b))
            for size in (1, 2, 5, 10, 20, 50, *10.0 ** np.arange(2, 9))
        )
        bad = next((model for model in way if model and float(model.risk(eta) - best.risk(eta)) < 1e-9), bad)
    risk = adversarial_risk(bad.side, eta)
    tied = bad.risk(eta).compare(best.risk(eta)) <= 0
    return Witness(
        x_norm if land.hypotheses.norms[1] else 1.0,  # for networks any x will do
        float(eta) if eta == HALF or abs(eta - HALF) > 1e-15 else eta,
        float(bad.lo),
        float(bad.score),
        float(bad.hi),
        float(bad.s),
        float(bad.b),
        float(bad.risk(eta)),
        0.0 if tied else float(bad.risk(eta) - best.risk(eta)),
        float(risk),
        float(risk - _least_adversarial(minima, eta)),
        approached,
    )


def _suspects(land: Landscape) -> Iterator[tuple[float, Fraction]]:
    """The (‖x‖, η) at which floating point finds calibration to fail or nearly fail, the plainest first."""
    hypotheses, symmetric = land.hypotheses, land.hypotheses.is_symmetric
    etas = _UPPER if symmetric else np.append(_UPPER, (1 - _UPPER[1:]).round(5))
    asked = land.steps >= hypotheses.norms[0]
    norms, least = land.steps[asked], land.least_risks(etas)[:, :, asked]
    slack, tiny = norms - land.radius, 1e-12 * (norms + land.radius)
    least[NEGATIVE][:, hypotheses.g(-slack) >= land.bias - tiny] = np.inf
    least[POSITIVE][:, hypotheses.g(slack) <= tiny - land.bias] = np.inf
    adversarial = (
        np.array([adversarial_risk(side, etas) for side in range(3)])[:, :, None] + np.isinf(least) * 9
    )
    best = least.min(axis=0)
    gap = np.where(adversarial > adversarial.min(axis=0), least, np.inf).min(axis=0) - best
    noise = 100 * land.noise(best)
    usual = np.isin(norms, hypotheses.norms[1] * np.array([0.5, 1]))
    plainness = (
        np.array([0.9 * (norm != round(norm, 1)) + (norm != round(norm, 2)) for norm in norms]) - usual
    )

    def pick(cells: Array, count: int, key: Array | None = None) -> Iterator[tuple[float, Fraction]]:
        """The plainest of the cells, or those of least key, and then some from all over."""
        rows, columns = np.nonzero(cells)
        if len(rows):
            first = np.lexsort((rows, plainness[columns] if key is None else key[cells]))[:2]
            for cell in [*first, *np.linspace(0, len(rows) - 1, count).astype(int)]:
                yield float(norms[columns[cell]]), exact(etas[rows[cell]])

    half = (etas == 0.5)[:, None]
    both = half & np.isfinite(least[NEGATIVE] + least[POSITIVE]) & (not symmetric)
    with np.errstate(invalid="ignore"):
        uneven = both & (abs(least[NEGATIVE] - least[POSITIVE]) > noise)
    wide = land.steps[-1] / 50 < abs(slack)  # next to ‖x‖ = γ a small gap is to be expected
    groups = [
        pick(half & (gap <= 0), 3),
        pick(~half & (gap <= 0), 3),
        pick(uneven, 3),
        pick(half & (gap <= noise), 6),
        pick(~half & (gap <= noise), 3),
        pick(both, 2),
        pick(
            (half | (abs(etas - 0.5) > 0.02)[:, None]) & wide & (gap <= 1e-3 * (best + land.outline.size)),
            0,
            gap,
        ),
    ]
    seen = set()
    for suspect in (suspect for group in groups for suspect in group):
        if suspect not in seen:
            seen.add(suspect)
            yield suspect
