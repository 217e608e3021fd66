"""Adversarial training for your own PyTorch loop."""

from rhobust.models.network import requires_torch  # noqa: F401
from rhobust.models.network.criterion import AdversarialLoss, worst_case_input
from rhobust.models.network.schedule import CALIBRATED, CALIBRATED_LOGISTIC

__all__ = ["CALIBRATED", "CALIBRATED_LOGISTIC", "AdversarialLoss", "worst_case_input"]
