"""Calibration and consistency of adversarial surrogate losses (Awasthi et al., NeurIPS 2021), executable."""

from typing import TYPE_CHECKING

from rhobust._utils.lazy import lazy_names
from rhobust.theory.calibration.bound import ConsistencyBound, consistency_bound
from rhobust.theory.calibration.inner_risks import adversarial_inner_risk, calibration_function, inner_risk
from rhobust.theory.calibration.ranges import Interval, calibrated_range, suggest
from rhobust.theory.calibration.verdict import Verdict, audit
from rhobust.theory.calibration.witness import Witness
from rhobust.theory.hypotheses import (
    AllFunctions,
    BoundedLinear,
    BoundedNetworks,
    GeneralizedLinear,
    Hypotheses,
    Linear,
    Networks,
    ReLU,
)

if TYPE_CHECKING:
    from rhobust.theory.distributions import (
        Density,
        Discrete,
        Distribution,
        GaussianMixture,
        Segments,
        UnitCircle,
    )
    from rhobust.theory.experiments.reproduction import reproduce
    from rhobust.theory.minimization.consistency import Consistency, consistency
    from rhobust.theory.minimization.counterexamples import counterexample
    from rhobust.theory.minimization.gaps import minimizability_gap
    from rhobust.theory.minimization.minimizer import Minimizer, minimize
    from rhobust.theory.minimization.realizability import is_realizable

__getattr__, _ = lazy_names(
    __name__,
    {
        "distributions": ["Density", "Discrete", "Distribution", "GaussianMixture", "Segments", "UnitCircle"],
        "experiments.reproduction": ["reproduce"],
        "minimization.consistency": ["Consistency", "consistency"],
        "minimization.counterexamples": ["counterexample"],
        "minimization.gaps": ["minimizability_gap"],
        "minimization.minimizer": ["Minimizer", "minimize"],
        "minimization.realizability": ["is_realizable"],
    },
)

__all__ = [
    "AllFunctions",
    "BoundedLinear",
    "BoundedNetworks",
    "Consistency",
    "ConsistencyBound",
    "Density",
    "Discrete",
    "Distribution",
    "GaussianMixture",
    "GeneralizedLinear",
    "Hypotheses",
    "Interval",
    "Linear",
    "Minimizer",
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
    "consistency_bound",
    "counterexample",
    "inner_risk",
    "is_realizable",
    "minimizability_gap",
    "minimize",
    "reproduce",
    "suggest",
]


def __dir__() -> list[str]:
    return __all__
