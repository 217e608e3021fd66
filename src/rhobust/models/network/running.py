"""Running any module without disturbing it."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def unwrapped(model: nn.Module) -> nn.Module:
    """The module inside DistributedDataParallel or torch.compile."""
    if isinstance(model, nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model  # type: ignore[arg-type]


@contextmanager
def probing(model: nn.Module) -> Iterator[None]:
    """Evaluation mode with gradients on, wherever it is called from. Each submodule gets its own mode back."""
    training = [module for module in model.modules() if getattr(module, "training", False)]
    try:
        for module in training:
            module.training = False
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        for module in training:
            module.training = True


def placement(model: nn.Module, x: Tensor) -> dict[str, Any]:
    """The device and floating type in which the model takes its input."""
    for tensor in chain(model.parameters(), model.buffers()):
        if tensor.is_floating_point():
            return {"device": tensor.device, "dtype": tensor.dtype}
    return {"device": x.device, "dtype": x.dtype if x.is_floating_point() else torch.float32}


@contextmanager
def plain_arithmetic(device: torch.device) -> Iterator[None]:
    """No autocast and no inference mode, wherever it is called from. Gradients are off until they are asked for."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


@contextmanager
def untouched(model: nn.Module) -> Iterator[None]:
    """Evaluation mode in the model's own precision, uncompiled and without gradients.

    Its modes, and the random states of Torch, NumPy and Python, are put back afterwards.
    """
    device = placement(model, torch.empty(0))["device"]
    with ExitStack() as stack:
        stack.enter_context(probing(model))
        stack.enter_context(plain_arithmetic(device))
        stack.enter_context(
            torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)
        )
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        if "torch._dynamo" in sys.modules:  # else nothing can have been compiled
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
