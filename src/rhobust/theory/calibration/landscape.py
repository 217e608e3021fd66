"""The inner risk over a hypothesis set, side by side.

At one x a model is robustly NEGATIVE (hi < 0), FRAGILE (lo ≤ 0 ≤ hi) or robustly POSITIVE (lo > 0), and its
adversarial inner risk depends on nothing else. So calibration comes down to the least surrogate risk on each
side. Floating point finds where those least values lie, and precise arithmetic then compares them.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from rhobust._utils.arrays import Array, chunks
from rhobust.losses import Loss
from rhobust.losses.numeric import program
from rhobust.losses.outline import FAR, crossings
from rhobust.losses.precise import Precise, exact, precise_value
from rhobust.theory.hypotheses import AllFunctions, Hypotheses

NEGATIVE, FRAGILE, POSITIVE = SIDES = (0, 1, 2)
_RIVALS = 9


@dataclass(frozen=True)
class Model:
    """One model at one x, exactly, with its losses on the labels +1 and −1."""

    s: Fraction
    b: Fraction
    lo: Fraction
    score: Fraction
    hi: Fraction
    losses: tuple[Precise, Precise]

    def risk(self, eta: Fraction) -> Precise:
        return self.losses[0] * Precise(eta) + self.losses[1] * Precise(1 - eta)

    @property
    def side(self) -> int:
        return POSITIVE if self.lo > 0 else NEGATIVE if self.hi < 0 else FRAGILE


def adversarial_risk(side: int, eta: Fraction | Array) -> Fraction | Array:
    """The adversarial inner risk of every model on a side."""
    return (eta, 1 + 0 * eta, 1 - eta)[side]


class Landscape:
    """One loss on one hypothesis set at one radius."""

    def __init__(self, loss: Loss, hypotheses: Hypotheses, radius: float, supremum: bool) -> None:
        self.loss, self.hypotheses, self.radius, self.supremum = loss, hypotheses, float(radius), supremum
        self.bias, self.reach = min(hypotheses.bias, FAR), min(hypotheses.reach(radius), FAR)
        loss.check(self.reach)
        self.outline = loss.outline.within(self.reach * 1.01)
        self._knots = np.union1d(self.outline.knots, -self.outline.knots)
        self._phi, self._link = program(loss.expression), program(hypotheses.g.expression)
        # For all functions a fragile model may have any score, and a plain loss sees nothing else.
        self._loose = isinstance(hypotheses, AllFunctions) and not supremum
        self._models: dict[tuple[int, float, float], Model | None] = {}
        self._peaks = () if self.outline.non_increasing else tuple(map(exact, self.outline.peaks.tolist()))

    def noise(self, risk: Array) -> Array:
        """How far rounding may have moved a risk."""
        return 1e-13 * (abs(risk) + self.outline.size)

    @cached_property
    def steps(self) -> Array:
        """Values of |s|, rising: a grid, all that bring a score to a knot, and some just past each side's start."""
        (low, high), radius, link = self.hypotheses.norms, self.radius, self.hypotheses.g
        if not high:
            return np.zeros(1)
        grid = np.append(link.outline.within(high + radius).grid, [-high - radius, high + radius])
        bends, edges = (
            crossings(link, np.unique(grid), np.union1d(levels - self.bias, levels + self.bias))
            for levels in (self._knots, np.zeros(1))
        )
        offsets = np.array([-radius, 0, radius])
        bends = np.append(bends, link.outline.within(high + radius).knots)[:, None] + offsets
        edges = (np.append(edges, 0.0)[:, None] + offsets).ravel()
        marks = np.unique(abs(np.concatenate([bends.ravel(), edges])).round(14))
        unit = 10.0 ** math.floor(math.log10(high))
        parts = [
            np.arange(0, high, unit / 20 * math.ceil(high / unit / 4)).round(14),
            marks,
            (marks[1:] + marks[:-1]) / 2,
            (abs(edges)[:, None] + unit * np.array([1e-6, 1e-4, 1e-2])).ravel().round(14),
            [low, high],
        ]
        steps = np.unique(np.concatenate(parts))
        return steps[steps <= high]

    def _limits(self, side: int, lo: Array, hi: Array, bias: Array) -> tuple[Array, Array]:
        """The biases that keep a model on (the closure of) a side, given its lo and hi without bias."""
        low, high = (-bias, -hi, -lo)[side], (-hi, -lo, bias)[side]
        if self._loose and side == FRAGILE:
            low, high = -bias, bias
        return np.maximum(low + 0 * lo, -bias), np.minimum(high + 0 * lo, bias)

    def _losses(self, side: int, s: Array, b: Array | None = None) -> tuple[Array, Array, Array, Array]:
        """For s (m,): the biases worth trying (m, k), the losses on +1 and −1 there, and which s can be used.

        A bias at a limit of its side is given as ±inf, so that precise arithmetic can put it there exactly.
        """
        lo, score, hi = (self._link(s[:, None] + offset)[0] for offset in (-self.radius, 0, self.radius))
        low, high = self._limits(side, lo, hi, self.bias)
        usable = (low <= high + 1e-15 * (abs(s[:, None]) + self.radius))[:, 0]
        if b is None and not self.bias:
            b = np.zeros((len(s), 1))
        elif b is None:
            spread = low + (high - low) * np.linspace(0, 1, 25)
            knots = self._knots if len(self.steps) > 1 else np.union1d(self._knots, self.outline.grid)
            b = np.hstack(
                [spread, -score, *(knots - end for end in ((lo, hi) if self.supremum else (score,)))]
            )
        b = np.where(b <= low + 1e-15, -np.inf, np.where(b >= high - 1e-15, np.inf, b))
        at = b.clip(low, high)
        if not self.supremum:
            return b, self._phi(score + at)[0], self._phi(-score - at)[0], usable
        if self.outline.non_increasing:
            return b, self._phi(lo + at)[0], self._phi(-hi - at)[0], usable
        return b, self.loss.supremum(lo + at, hi + at), self.loss.supremum(-hi - at, -lo - at), usable

    @cached_property
    def _grid(self) -> list[tuple[Array, ...]]:
        s = np.concatenate([self.steps, -self.steps])
        return [(s, *self._losses(side, s)) for side in SIDES]

    def least_risks(self, etas: Array) -> Array:
        """In floating point, the least risk for each side, η, and ‖x‖ among ``steps``; inf if there is none."""
        result = np.empty((3, len(etas), 2 * len(self.steps)))
        weights = np.column_stack([etas, 1 - etas])
        for side, (s, b, plus, minus, usable) in enumerate(self._grid):
            for rows in chunks(len(s), b.shape[1] * len(etas)):
                pairs = np.stack([plus[rows].T.ravel(), minus[rows].T.ravel()]).clip(max=1e305)
                result[side, :, rows] = (weights @ pairs).reshape(len(etas), b.shape[1], -1).min(axis=1)
            result[side, :, ~usable] = np.inf
        return np.minimum.accumulate(result.reshape(3, len(etas), 2, -1).min(axis=2), axis=2)

    def best(self, side: int, x_norm: float, eta: Fraction) -> Model | None:
        """The model of least inner risk on the closure of a side. Of equals, the one easiest to check."""
        weight = float(eta)

        def flat(s: Array, b: Array, plus: Array, minus: Array, usable: Array) -> tuple[Array, Array, Array]:
            keep = usable & (abs(s) <= x_norm)
            risks = weight * plus[keep].clip(max=1e305) + (1 - weight) * minus[keep].clip(max=1e305)
            return np.repeat(s[keep], b.shape[1]), b[keep].ravel(), risks.ravel()

        s, b, risks = flat(*self._grid[side])
        if x_norm not in self.steps:
            ends = np.array([x_norm, -x_norm])
            s, b, risks = map(np.append, (s, b, risks), flat(ends, *self._losses(side, ends)))
        if not len(s):
            return None
        near = np.flatnonzero(risks <= risks.min() + self.noise(risks.min()))
        spots = self._spread(s[near], b[near])
        near_s, near_b, lower = self._zoom(side, x_norm, weight, s[risks.argmin()], b[risks.argmin()])
        if lower < risks.min() - self.noise(lower):
            spots.append((near_s, near_b))
        models = [model for spot in spots if (model := self.model(side, *spot))]
        return min(models, key=lambda model: model.risk(eta), default=None)

    def _spread(self, s: Array, b: Array) -> list[tuple[float, float]]:
        """Of the spots that floating point cannot tell apart: the plainest, the outermost, and a few between."""
        size = abs(b).clip(max=2 * FAR) * bool(self.bias)
        picks = [np.lexsort((size, abs(s), (s.round(2) != s) | (size.round(2) != size)))[0]]
        for keys in ((b, s), (-b, s), (s, b), (-s, b)) if self.bias else ((b, s),):
            order = np.lexsort(keys)
            picks += [order[0], order[-1]]
        picks += order[np.linspace(0, len(order) - 1, _RIVALS).astype(int)].tolist()
        return list(dict.fromkeys((float(s[pick]), float(b[pick])) for pick in picks))

    def _zoom(self, side: int, x_norm: float, eta: float, s: float, b: float) -> tuple[float, float, float]:
        """Follow a minimum that lies between grid points."""
        at = np.searchsorted(self.steps, abs(s))
        width = np.ptp(self.steps[max(at - 1, 0) : at + 2])
        height = min(self.bias / 12, 0.1 + abs(b) / 10 if len(self.steps) == 1 and abs(b) < FAR else math.inf)
        offsets, least = np.linspace(-1, 1, 17), math.inf
        for attempt in range(9):
            around = np.unique((s + width * offsets).clip(-x_norm, x_norm))
            lo, hi = self._link(s + np.array([-self.radius, self.radius]))[0]
            centre = np.clip(b, *self._limits(side, lo, hi, self.bias))
            tried = np.append(centre + height * offsets, b) if self.bias else np.zeros(1)
            biases, plus, minus, usable = self._losses(side, around, np.tile(tried, (len(around), 1)))
            risks = np.where(
                usable[:, None], eta * plus.clip(max=1e305) + (1 - eta) * minus.clip(max=1e305), np.inf
            )
            row, column = np.unravel_index(risks.argmin(), risks.shape)
            if attempt == 1 and risks.min() >= least - self.noise(least):
                break  # it sits on a knot or a limit
            s, b, least, width, height = around[row], biases[row, column], risks.min(), width / 7, height / 7
        return float(s), float(b), least

    def model(self, side: int, s: float, b: float) -> Model | None:
        """A spot as an exact model, or None if exactly it is not on the side."""
        if (side, s, b) not in self._models:
            self._models[side, s, b] = self._model(side, exact(s), b)
        return self._models[side, s, b]

    def _model(self, side: int, s: Fraction, b: float) -> Model | None:
        radius = exact(self.radius)
        lo, score, hi = (self.hypotheses.exact_link(s + offset) for offset in (-radius, 0, radius))
        low, high = self._limits(side, lo, hi, exact(self.bias))
        if low > high:
            return None
        bias = low if b == -math.inf else high if b == math.inf else min(max(exact(b), low), high)
        lo, score, hi = lo + bias, score + bias, hi + bias
        if self._loose and side == FRAGILE:
            lo, hi = min(lo, Fraction(0)), max(hi, Fraction(0))
        ranges = [(lo, hi), (-hi, -lo)] if self.supremum else [(score, score), (-score, -score)]
        plus, minus = (self._largest(*ends) for ends in ranges)
        return Model(s, bias, lo, score, hi, (plus, minus))

    def _largest(self, low: Fraction, high: Fraction) -> Precise:
        others = (
            []
            if self.outline.non_increasing
            else [high, *(peak for peak in self._peaks if low < peak < high)]
        )
        return max(precise_value(self.loss.expression, t) for t in [low, *others])

    def sides(self, x_norm: float) -> list[int]:
        """The sides that hold a model at an x of this norm."""
        negative, positive = self.hypotheses.robust_sides(x_norm, self.radius)
        return [side for side, held in zip(SIDES, (negative, True, positive), strict=True) if held]

    def minima(self, x_norm: float, eta: Fraction) -> dict[int, Model]:
        """The best model of each side that holds one."""
        found = {side: self.best(side, x_norm, eta) for side in self.sides(x_norm)}
        return {side: model for side, model in found.items() if model is not None}
