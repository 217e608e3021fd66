"""What a search over a hypothesis set found out, whichever kind of search it was."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from rhobust._utils.arrays import Array

#: Given points, how far each has been moved, and a level: the proved sign of a model's score − level, or NaN.
Comparison = Callable[[Array, Array, Fraction | float], Array]


@dataclass(frozen=True)
class Findings:
    """The fields are those of ``Consistency``, and these.

    Attributes:
        bracket: exact bounds on the least adversarial risk.
        surrogate_floor: a proved lower bound on the surrogate risk.
        candidates: models that may have no slack.
    """

    bracket: tuple[Fraction, Fraction]
    best_adversarial_risk: float
    reason: str
    consistent: bool | None = None
    worst_minimizer_risk: float | None = None
    surrogate_risk: float | None = None
    found_risk: float | None = None
    angle: float | None = None
    bias: float | None = None
    angle_ranges: tuple[tuple[float, float], ...] = ()
    best_angle: float | None = None
    surrogate_floor: float = 0.0
    candidates: tuple[Comparison, ...] = ()
