"""Calibration and consistency of adversarial surrogate losses (Awasthi et al., NeurIPS 2021), executable."""

from typing import TYPE_CHECKING

from rhobust._utils.lazy import lazy_names
from rhobust.theory.calibration.ranges import calibrated_range, suggest
from rhobust.theory.calibration.verdict import (
    Verdict,
    adversarial_inner_risk,
    audit,
    calibration_function,
    inner_risk,
)
from rhobust.theory.calibration.witness import Witness
from rhobust.theory.hypotheses import AllFunctions, GeneralizedLinear, Hypotheses, Linear, Networks, ReLU

if TYPE_CHECKING:
    from rhobust.theory.distributions import Discrete, Segments, UnitCircle
    from rhobust.theory.experiments import reproduce
    from rhobust.theory.minimization.consistency import Consistency, consistency
    from rhobust.theory.minimization.counterexamples import counterexample

__getattr__, _ = lazy_names(
    __name__,
    {
        "minimization.counterexamples": ["counterexample"],
        "distributions": ["Discrete", "Segments", "UnitCircle"],
        "experiments": ["reproduce"],
        "minimization.consistency": ["Consistency", "consistency"],
    },
)

__all__ = [
    "AllFunctions",
    "Consistency",
    "Discrete",
    "GeneralizedLinear",
    "Hypotheses",
    "Linear",
    "Networks",
    "ReLU",
    "Segments",
    "UnitCircle",
    "Verdict",
    "Witness",
    "adversarial_inner_risk",
    "audit",
    "calibrated_range",
    "calibration_function",
    "consistency",
    "counterexample",
    "inner_risk",
    "reproduce",
    "suggest",
]
