"""The hypothesis sets. To calibration each is a family of triples (lo, f(x), hi) = g(s ∓ γ) + b."""

import math
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust._utils.parameters import Parameters
from rhobust.losses import Formula, Loss
from rhobust.losses.precise import exact, precise_value
from rhobust.threat.spec import exponent

LINKS = {"identity": "t", "relu": "max(0, t)", "tanh": "tanh(t)", "sigmoid": "sigmoid(t)"}


class Hypotheses(Parameters):
    """A set of score functions.

    Attributes:
        g: the link; s = w·x runs over [−‖x‖, ‖x‖].
        bias: the largest |b|.
        norms: the least and the greatest ‖x‖ that is asked about.
        title: the set in words.
    """

    g: Loss
    bias: float
    norms: tuple[float, float]
    title: str

    def exact_link(self, s: Fraction) -> Fraction:
        return precise_value(self.g.expression, s).fraction()

    def scores(self, s: Any, b: Any, radius: float) -> tuple[Array, Array, Array]:
        """(lo, f(x), hi) of the model with w·x = s and bias b."""
        s = np.asarray(s, dtype=float)
        return self.g(s - radius) + b, self.g(s) + b, self.g(s + radius) + b

    def reach(self, radius: float) -> float:
        """The largest |score| that any model takes on or near the inputs."""
        end = self.norms[1] + radius
        return float(abs(self.g([-end, end])).max() + self.bias)

    def robust_sides(self, x_norm: float, radius: float) -> tuple[bool, bool]:
        """Whether some model has hi < 0 at an x of this norm, and whether some model has lo > 0."""
        if self.bias == math.inf:
            return True, True
        slack, bias = exact(x_norm) - exact(radius), exact(self.bias)
        return self.exact_link(-slack) < bias, self.exact_link(slack) > -bias

    def is_distinguishing(self, x_norm: float, radius: float) -> bool:
        """Whether some model is robustly positive at an x of this norm, and another robustly negative."""
        return all(self.robust_sides(x_norm, radius))

    def is_regular(self, radius: float) -> bool:
        """Whether there is a distinguishing x (Definition 5)."""
        return self.is_distinguishing(self.norms[1], radius)

    @property
    def is_symmetric(self) -> bool:
        """Whether the set holds −f with f, which it does if the link is odd."""
        grid = self.g.outline.grid
        return bool(np.allclose(self.g(grid), -self.g(-grid), rtol=1e-14, atol=1e-15))

    def check(self, radius: float) -> None:
        """Refuse a radius, or a link on the range that the radius brings into use, that the theory excludes."""
        if not (isinstance(radius, Real) and 0 < radius < math.inf):
            raise InputError(f"The radius must be a finite number above 0, not {radius!r}.")
        self.g.check(self.norms[1] + radius, signed=True)
        if not self.g.outline.within(self.norms[1] + radius).non_decreasing:
            raise InputError(f"A link must never fall, and {self.g.formula!r} does.")


class GeneralizedLinear(Hypotheses):
    """g(w·x) + b with ‖w‖ = 1 in the dual norm and |b| ≤ max_bias.

    Args:
        link: "identity", "relu", "tanh", "sigmoid", or a continuous, non-decreasing formula in t.
        norm: the attacker's norm. Calibration does not depend on it; risks on a distribution do.
        x_norm: the range of ‖x‖. (1, 1) asks about the sphere only.
    """

    def __init__(
        self, link: str | Loss, max_bias: float, norm: float | str = 2, x_norm: Any = (0, 1)
    ) -> None:
        self.link, self.max_bias, self.norm, self.x_norm = link, max_bias, norm, x_norm
        self.g = link if isinstance(link, Loss) else Formula(LINKS.get(link, link))
        self.p = exponent(norm)
        if not (isinstance(max_bias, Real) and 0 <= max_bias <= 1e8):
            raise InputError(f"max_bias must be a number from 0 to 1e8, not {max_bias!r}.")
        try:
            low, high = np.broadcast_to(np.asarray(x_norm, dtype=float), 2).tolist()
        except (TypeError, ValueError):
            low = high = math.nan
        if not 0 <= low <= high <= 1e8:
            raise InputError(
                f"x_norm must be (least, greatest) with 0 ≤ least ≤ greatest ≤ 1e8, not {x_norm!r}."
            )
        self.bias, self.norms = float(max_bias), (low, high)
        self.title = f"g(w·x) + b with g = {self.g.formula} and |b| ≤ {max_bias:g}"

    @property
    def is_linear(self) -> bool:
        """Whether this is w·x, however the link is written."""
        return not self.bias and np.array_equal(self.g.outline.values, self.g.outline.grid)


class Linear(GeneralizedLinear):
    """w·x with ‖w‖ = 1 and no intercept."""

    def __init__(self, norm: float | str = 2, x_norm: Any = (0, 1)) -> None:
        super().__init__("identity", 0, norm, x_norm)
        self.title = "linear models"


class ReLU(GeneralizedLinear):
    """max(w·x, 0) + b with ‖w‖ = 1 and |b| ≤ max_bias."""

    def __init__(self, max_bias: float, norm: float | str = 2, x_norm: Any = (0, 1)) -> None:
        super().__init__("relu", max_bias, norm, x_norm)
        self.title = f"ReLU models with |b| ≤ {max_bias:g}"


class Networks(Hypotheses):
    """Multi-layer networks that can give every constant score up to ``max_score`` in size, and no larger score.

    On the worst case the constants decide: each function loses at least as much as some constant between its
    lo and hi that has the same adversarial loss. So the family searched is the constants.
    """

    def __init__(self, max_score: float = math.inf) -> None:
        if not (isinstance(max_score, Real) and max_score > 0):
            raise InputError(f"max_score must be above 0, not {max_score!r}.")
        self.max_score = max_score
        self.g, self.bias, self.norms = Formula("0"), float(max_score), (0.0, 0.0)
        self.title = "networks" + (f" with scores up to {max_score:g}" if max_score < math.inf else "")


class AllFunctions(Networks):
    """Every measurable function: any lo ≤ f(x) ≤ hi."""

    def __init__(self) -> None:
        super().__init__()
        self.title = "all functions"
