"""Margin losses φ(t). Each is one formula; values and derivatives for every backend derive from it."""

from rhobust.losses.base import Loss
from rhobust.losses.catalog import (
    BUILT_IN,
    Exponential,
    Formula,
    Hinge,
    Logistic,
    ModifiedSquared,
    Ramp,
    RhoMargin,
    Sigmoid,
    Squared,
    from_text,
)

__all__ = [
    "BUILT_IN",
    "Exponential",
    "Formula",
    "Hinge",
    "Logistic",
    "Loss",
    "ModifiedSquared",
    "Ramp",
    "RhoMargin",
    "Sigmoid",
    "Squared",
    "from_text",
]
