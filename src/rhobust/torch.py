"""Networks: adversarial training for your own loop, attacks and bounds. The only package that imports Torch."""

from rhobust._utils.errors import MissingTorchError

try:
    import torch  # noqa: F401
except ImportError:
    raise MissingTorchError from None

from rhobust.models.network.criterion import AdversarialLoss, worst_case_input
from rhobust.models.network.schedule import CALIBRATED

__all__ = ["CALIBRATED", "AdversarialLoss", "worst_case_input"]
