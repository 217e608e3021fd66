"""Networks: adversarial training for your own loop, attacks and bounds. The only package that imports Torch."""

from rhobust.errors import MissingTorchError

try:
    import torch  # noqa: F401
except ImportError:
    raise MissingTorchError from None

from rhobust.torch.criterion import AdversarialLoss, worst_case_input
from rhobust.torch.schedule import CALIBRATED

__all__ = ["CALIBRATED", "AdversarialLoss", "worst_case_input"]
