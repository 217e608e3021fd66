"""Imported before Torch wherever a user first reaches this family, so that its absence is explained."""

from rhobust._utils.errors import MissingTorchError

try:
    import torch  # noqa: F401
except ImportError:
    raise MissingTorchError from None
