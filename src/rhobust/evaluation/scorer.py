"""Robust accuracy for scikit-learn's model selection."""

from dataclasses import dataclass
from typing import Any

from rhobust._utils.errors import InputError
from rhobust.evaluation.evaluate import evaluate
from rhobust.threat import Threat


@dataclass(frozen=True)
class RobustAccuracy:
    """A scorer: the share of rows that are proved safe."""

    threat: Threat | None

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        report = evaluate(estimator, X, y, self.threat, attack=False, progress=False)
        if report.certified_error is None:
            raise InputError(" ".join(report.notes))
        return 1 - report.certified_error


def robust_accuracy_scorer(threat: Threat | None = None) -> RobustAccuracy:
    """A ``scoring=`` argument that gives certified robust accuracy.

    With None each model is scored under its own threat. So a search over the radius needs a fixed threat
    here, or the smallest radius always wins.
    """
    if threat is not None:
        threat.check_resolved()
    return RobustAccuracy(threat)
