"""The hypothesis sets. To calibration each is a family of triples (lo, f(x), hi)."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from numbers import Integral, Real

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust._utils.parameters import Parameters
from rhobust.losses import Formula, Loss
from rhobust.losses.exact.curve import curve, same_function, value
from rhobust.losses.exact.enclosure import fractions_around, sign, to_float
from rhobust.losses.exact.forms import Unsettled, exact
from rhobust.losses.exact.signs import Point
from rhobust.losses.expression import ZERO, Expr, T, call, composed, const
from rhobust.losses.outline import FAR
from rhobust.theory.arcs import Arc, Side, section
from rhobust.threat.spec import exponent

LINKS = {"identity": "t", "relu": "max(0, t)", "tanh": "tanh(t)", "sigmoid": "sigmoid(t)"}
#: No bound on a weight, a bias or an input may be greater, so that their products stay accurate.
LARGEST_BOUND = 1e8

NormRange = float | Sequence[float]


class Hypotheses(Parameters):
    """A set of score functions.

    Attributes:
        g: the link.
        bias: the largest |b|.
        p: the attacker's norm. Calibration does not depend on it; risks on a distribution do.
        norms: the least and the greatest ‖x‖ that is asked about; (0, 0) if the set looks alike at every x.
        title: the set in words.
    """

    g: Loss
    bias: float
    p: float
    norms: tuple[float, float]
    title: str

    def arcs(self, x_norm: Fraction, radius: Fraction, supremum: bool) -> list[Arc]:
        """The arcs that stand for all models at an x of this norm."""
        raise NotImplementedError

    def extreme(self, side: Side, radius: Fraction) -> Arc:
        """The model whose score lies furthest to a side, as an arc whose t is ‖x‖."""
        raise NotImplementedError

    def has(self, side: Side, x_norm: Fraction, radius: Fraction) -> bool:
        """Whether some model is on a robust side at an x of this norm. If so, it is so further out too."""
        return sign(value(self.extreme(side, radius).clearance(side), x_norm)) > 0

    def reach(self, radius: float) -> Point:
        """A bound on the |score| that any model takes on or near the inputs."""
        top, bottom = (self.extreme(side, exact(radius)) for side in (Side.POSITIVE, Side.NEGATIVE))
        ends = (value(end, exact(self.norms[1])) for end in (top.hi, -bottom.lo))
        return max(fractions_around(end)[1] for end in ends)

    def landmarks(self, radius: float) -> list[float]:
        """The margins at which a side begins or ends. A verdict changes when a knot of the loss passes one."""
        gamma, sizes = exact(radius), set()
        for x_norm in {*map(exact, self.norms), gamma}:
            for part in (section(arc, side) for arc in self.arcs(x_norm, gamma, False) for side in Side):
                ends = (end for end in part.outer if math.isfinite(end)) if part else ()
                scores = (part.arc.lo, part.arc.score, part.arc.hi) if part else ()
                sizes |= {round(abs(to_float(value(score, end))), 9) for end in ends for score in scores}
        return sorted({*sizes, *(-size for size in sizes)})

    def is_distinguishing(self, x_norm: float, radius: float) -> bool:
        """Whether some model is robustly positive at an x of this norm, and another robustly negative."""
        return all(self.has(side, exact(x_norm), exact(radius)) for side in (Side.POSITIVE, Side.NEGATIVE))

    def is_regular(self, radius: float) -> bool:
        """Whether there is a distinguishing x (Definition 5)."""
        return self.is_distinguishing(self.norms[1], radius)

    @property
    def is_symmetric(self) -> bool:
        """Whether the set holds −f with f, which it does if the link is odd."""
        return same_function(self.g.expression, -composed(self.g.expression, -T))

    def check(self, radius: float) -> None:
        """Refuse a radius that the theory excludes."""
        if not (isinstance(radius, Real) and 0 < radius < math.inf):
            raise InputError(f"The radius must be a finite number above 0, not {radius!r}.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hypotheses) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    def holding(self, least: float, greatest: float) -> "Hypotheses":
        """The same set, asked about inputs of these norms too."""
        if "x_norm" not in self.get_params():
            return self
        return self.replace(x_norm=(min(least, self.norms[0]), max(greatest, self.norms[1])))


def _bound(name: str, given: float, may_be_zero: bool = True) -> float:
    if not (isinstance(given, Real) and 0 <= float(given) <= LARGEST_BOUND and (given or may_be_zero)):
        least = "from 0" if may_be_zero else "above 0 and up"
        raise InputError(f"{name} must be a number {least} to 1e8, not {given!r}.")
    return float(given)


def _norm_range(x_norm: NormRange) -> tuple[float, float]:
    try:
        low, high = np.broadcast_to(np.asarray(x_norm, dtype=float), 2).tolist()
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 <= low <= high <= LARGEST_BOUND:
        raise InputError(f"x_norm must be (least, greatest) with 0 ≤ least ≤ greatest ≤ 1e8, not {x_norm!r}.")
    return low, high


class GeneralizedLinear(Hypotheses):
    """g(w·x) + b with ‖w‖ = 1 in the dual norm and |b| ≤ max_bias.

    Args:
        link: "identity", "relu", "tanh", "sigmoid", or a continuous, non-decreasing formula in t.
        norm: the attacker's norm.
        x_norm: the range of ‖x‖. (1, 1) asks about the sphere only.
    """

    def __init__(
        self, link: str | Loss, max_bias: float, norm: float | str = 2, x_norm: NormRange = (0, 1)
    ) -> None:
        self.link, self.max_bias, self.norm, self.x_norm = link, max_bias, norm, x_norm
        self.g = link if isinstance(link, Loss) else Formula(LINKS.get(link, link))
        self.p, self.bias, self.norms = exponent(norm), _bound("max_bias", max_bias), _norm_range(x_norm)
        self.title = f"g(w·x) + b with g = {self.g.formula} and |b| ≤ {max_bias:g}"

    @property
    def is_linear(self) -> bool:
        """Whether this is w·x, however the link is written."""
        return not self.bias and same_function(self.g.expression, T)

    def scores(self, s: Array, b: Array, radius: float) -> tuple[Array, Array, Array]:
        """(lo, f(x), hi) of the model with w·x = s and bias b."""
        s = np.asarray(s, dtype=float)
        return self.g(s - radius) + b, self.g(s) + b, self.g(s + radius) + b

    def check(self, radius: float) -> None:
        """Refuse also a link that is undefined or falls on the range that the radius brings into use."""
        super().check(radius)
        self.g.check(self.norms[1] + radius, signed=True)
        if not self.g.outline.within(self.norms[1] + radius).non_decreasing:
            raise InputError(f"A link must never fall, and {self.g.formula!r} does.")

    def arc(self, s: Expr, b: Expr, radius: Fraction, start: Point, stop: Point) -> Arc:
        lo, score, hi = (composed(self.g.expression, s + const(move)) + b for move in (-radius, 0, radius))
        return Arc(s, b, lo, score, hi, start, stop)

    def extreme(self, side: Side, radius: Fraction) -> Arc:
        return self.arc(const(side) * T, const(side * exact(self.bias)), radius, *map(exact, self.norms))

    def arcs(self, x_norm: Fraction, radius: Fraction, supremum: bool) -> list[Arc]:
        return self.rectangle((-x_norm, x_norm), (-exact(self.bias), exact(self.bias)), radius, supremum)

    def rectangle(
        self, s: tuple[Fraction, Fraction], b: tuple[Fraction, Fraction], radius: Fraction, supremum: bool
    ) -> list[Arc]:
        """The arcs that stand for the models with w·x and b in two ranges.

        Slide a model in s, with b following so that one of its three scores stays. Its other scores move the
        way that is wanted until it meets the rectangle's edge, or an s at which their distance turns.
        """
        end = exact(self.norms[1]) + radius
        if not curve(self.g.expression, -end, end).never(-1):
            raise Unsettled("the link could not be proved never to fall")
        rows = [self.arc(T, const(bias), radius, *s) for bias in dict.fromkeys(b[::-1])]
        if b[0] == b[1]:
            return rows
        places = dict.fromkeys(
            [*(turn for turn in self.turns(radius, supremum) if s[0] < turn < s[1]), *s[::-1]]
        )
        return [*(self._column(place, b, radius) for place in places), *rows]

    def _column(self, s: Fraction, b: tuple[Fraction, Fraction], radius: Fraction) -> Arc:
        """The models with one w·x. Where it can be, t is their score, so that columns share their formulas."""
        lo, score, hi = (value(self.g.expression, s + move).rational for move in (-radius, 0, radius))
        if lo is None or score is None or hi is None:
            return self.arc(const(s), T, radius, *b)
        return Arc(
            const(s),
            T - const(score),
            T + const(lo - score),
            T,
            T + const(hi - score),
            score + b[0],
            score + b[1],
        )

    def turns(self, radius: Fraction, supremum: bool) -> list[Fraction]:
        """The s at which hi − lo stops falling or, for a plain loss, at which f(x) − lo or hi − f(x) turns."""
        return _turns(self.g.expression, exact(self.norms[1]), radius, supremum)

    def mirror_deficit(
        self, arc: Arc, side: Side, x_norms: tuple[Fraction, Fraction], radius: Fraction, supremum: bool
    ) -> Expr:
        """Where this is at most 0, the set holds a model with the two losses of one on ``side`` exchanged."""
        if not supremum:
            furthest = composed(self.extreme(side.opposite, radius).score, const(x_norms[0]))
            return const(side) * (arc.score + furthest)
        end = composed(self.g.expression, const(side * (x_norms[1] + radius)))
        return arc.clearance(side) + const(side) * end - const(exact(self.bias))


@lru_cache(maxsize=256)
def _turns(link: Expr, x_norm: Fraction, radius: Fraction, supremum: bool) -> list[Fraction]:
    lo, score, hi = (composed(link, T + const(move)) for move in (-radius, 0, radius))
    turns = set()
    for distance in [hi - lo] if supremum else [score - lo, hi - score]:
        trend = curve(distance, -x_norm, x_norm).trend
        for place, part in enumerate(trend):
            before = trend[place - 1].sign if place else None
            if part.sign is None:
                raise Unsettled("the link bends at a point that is not a simple fraction")
            if place and not (supremum and before == 1):
                turns.add(Fraction(part.start))
    return sorted(turns, key=abs)


class Linear(GeneralizedLinear):
    """w·x with ‖w‖ = 1 and no intercept."""

    def __init__(self, norm: float | str = 2, x_norm: NormRange = (0, 1)) -> None:
        super().__init__("identity", 0, norm, x_norm)
        self.title = "linear models"


class ReLU(GeneralizedLinear):
    """max(w·x, 0) + b with ‖w‖ = 1 and |b| ≤ max_bias."""

    def __init__(self, max_bias: float, norm: float | str = 2, x_norm: NormRange = (0, 1)) -> None:
        super().__init__("relu", max_bias, norm, x_norm)
        self.title = f"ReLU models with |b| ≤ {max_bias:g}"


class BoundedLinear(Hypotheses):
    """w·x + b with ‖w‖ ≤ max_weight in the dual norm and |b| ≤ max_bias."""

    def __init__(
        self, max_weight: float, max_bias: float, norm: float | str = 2, x_norm: NormRange = (0, 1)
    ) -> None:
        self.max_weight, self.max_bias, self.norm, self.x_norm = max_weight, max_bias, norm, x_norm
        self.weight = _bound("max_weight", max_weight, may_be_zero=False)
        self.p, self.bias, self.norms = exponent(norm), _bound("max_bias", max_bias), _norm_range(x_norm)
        self.g = Formula("t")
        self.title = f"linear models with ‖w‖ ≤ {max_weight:g} and |b| ≤ {max_bias:g}"

    @staticmethod
    def _arc(s: Expr, b: Expr, move: Expr, start: Point, stop: Point) -> Arc:
        return Arc(s, b, s + b - move, s + b, s + b + move, start, stop)

    def has(self, side: Side, x_norm: Fraction, radius: Fraction) -> bool:
        return bool(self.bias) or x_norm > radius

    def extreme(self, side: Side, radius: Fraction) -> Arc:
        weight, bias = exact(self.weight), exact(self.bias)
        return self._arc(
            const(side * weight) * T, const(side * bias), const(radius * weight), *map(exact, self.norms)
        )

    def arcs(self, x_norm: Fraction, radius: Fraction, supremum: bool) -> list[Arc]:
        """The edge of the trapezium that ‖w‖ and the score fill. On the worst case its widest edge never helps."""
        weight, bias = exact(self.weight), exact(self.bias)
        slanted = [
            self._arc(const(side * x_norm) * T, const(side * bias), const(radius) * T, Fraction(0), weight)
            for side in (1, -1)
        ]
        widest = self._arc(
            const(weight * x_norm) * T, const(bias) * T, const(radius * weight), -Fraction(1), Fraction(1)
        )
        return [Arc.constants(bias), *slanted, *([] if supremum else [widest])]


class Networks(Hypotheses):
    """Multi-layer networks, as large as is needed, whose scores are at most ``max_score`` in size.

    On the worst case the constants decide: each function loses at least as much as some constant between its
    lo and hi that is on its side.
    """

    def __init__(self, max_score: float = math.inf, norm: float | str = 2) -> None:
        if not (isinstance(max_score, Real) and float(max_score) > 0):
            raise InputError(f"max_score must be above 0, not {max_score!r}.")
        self.max_score, self.norm = max_score, norm
        self.g, self.bias, self.p, self.norms = Formula("0"), float(max_score), exponent(norm), (0.0, 0.0)
        self.title = "networks" + (f" with scores up to {max_score:g}" if self.bias < math.inf else "")

    def has(self, side: Side, x_norm: Fraction, radius: Fraction) -> bool:
        return True

    def reach(self, radius: float) -> Point:
        return exact(self.bias) if self.bias < math.inf else math.inf

    def extreme(self, side: Side, radius: Fraction) -> Arc:
        size = exact(self.bias) if self.bias < math.inf else 1  # without a bound, any will do
        score = const(side * size)
        return Arc(ZERO, score, score, score, score, exact(self.norms[0]), exact(self.norms[1]))

    def arcs(self, x_norm: Fraction, radius: Fraction, supremum: bool) -> list[Arc]:
        largest = self.reach(float(radius))
        return [
            Arc.constants(largest),
            *([] if supremum else [_steep(largest, isinstance(self, AllFunctions))]),
        ]


def _steep(largest: Point, attained: bool) -> Arc:
    """A plain loss sees the score alone, and a steep enough function is fragile at any score."""
    return Arc(ZERO, T, call("min", T, ZERO), T, call("max", T, ZERO), -largest, largest, attained)


class AllFunctions(Networks):
    """Every measurable function: any lo ≤ f(x) ≤ hi."""

    def __init__(self, norm: float | str = 2) -> None:
        super().__init__(norm=norm)
        self.title = "all functions"


class BoundedNetworks(Networks):
    """The paper's networks u·relu(Wₙ(⋯ relu(W₁x + b₁) ⋯) + bₙ), with ‖u‖₁ ≤ Λ, ‖Wⱼ‖ ≤ W and ‖bⱼ‖₁ ≤ B.

    ‖Wⱼ‖ is the largest norm of a row: the dual of the attacker's norm in the first layer, and ℓ1 after it.

    Args:
        max_output, max_weight, max_bias: Λ, W and B.
        hidden: the width of each layer.
    """

    def __init__(
        self,
        max_output: float,
        max_weight: float,
        max_bias: float,
        hidden: Sequence[int] = (16,),
        norm: float | str = 2,
        x_norm: NormRange = (0, 1),
    ) -> None:
        self.max_output, self.max_weight, self.max_bias = max_output, max_weight, max_bias
        self.hidden, self.x_norm = hidden, x_norm
        for name in ("max_output", "max_weight", "max_bias"):
            _bound(name, getattr(self, name), may_be_zero=False)
        widths = hidden if isinstance(hidden, Sequence) else ()
        if not (widths and all(isinstance(width, Integral) and width > 0 for width in widths)):
            raise InputError(f"hidden must list the layers' widths, such as (16, 16), not {hidden!r}.")
        super().__init__(float(self._largest_score(Fraction(0))), norm)
        self.norms = _norm_range(x_norm)
        self.title = f"networks with Λ = {max_output:g}, W = {max_weight:g} and B = {max_bias:g}"

    def _largest_score(self, x_norm: Fraction) -> Fraction:
        """A chain of single units attains it. At x = 0 it is the largest constant."""
        size = x_norm
        for _ in self.hidden:
            size = exact(self.max_weight) * size + exact(self.max_bias)
        return exact(self.max_output) * size

    def reach(self, radius: float) -> Point:
        return self._largest_score(exact(self.norms[1]) + exact(radius))

    def arcs(self, x_norm: Fraction, radius: Fraction, supremum: bool) -> list[Arc]:
        """The constants that it holds and, as lower bounds, those up to the largest score near x.

        No model's lo is above the largest score at a point nearer to 0 by the radius.
        """
        largest = self._largest_score(max(x_norm - radius, Fraction(0)) if supremum else x_norm)
        beyond = [Arc.constants(largest, attained=False), *([] if supremum else [_steep(largest, False)])]
        return [Arc.constants(self._largest_score(Fraction(0))), *beyond]


def check_question(loss: Loss, hypotheses: Hypotheses, radius: float) -> None:
    """Refuse what is not a question of the theory."""
    if not isinstance(loss, Loss):
        raise InputError(
            f"loss must come from rhobust.losses, such as Hinge() or Formula(...), not {loss!r}."
        )
    if not isinstance(hypotheses, Hypotheses):
        raise InputError(f"hypotheses must come from rhobust.theory, such as Linear(), not {hypotheses!r}.")
    hypotheses.check(radius)
    loss.check(min(float(hypotheses.reach(radius)), FAR))
