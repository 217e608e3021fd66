"""Any module's output as one score per class, and as margins."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rhobust._utils.errors import InputError

SQUASHES = ("softmax", "log_softmax", "sigmoid")


class _Watch(TorchFunctionMode):
    """Remembers the last softmax or sigmoid of a forward pass, with what went into it."""

    before: Any = None
    after: Any = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        axis = (kwargs or {}).get("dim", args[1] if len(args) > 1 else None)
        if name in SQUASHES and args and axis in (None, 1, -1):
            self.before, self.after = args[0], result
        return result


class Scorer:
    """Gives scores (rows, classes) for flat rows. One output f means the two scores 0 and f.

    A final softmax or sigmoid is undone exactly, by taking its input: it would hide the gradient.
    """

    def __init__(self, model: nn.Module, shape: tuple[int, ...]) -> None:
        self.model, self.shape = model, shape
        self._squashed = True

    def __call__(self, rows: Tensor) -> Tensor:
        inputs = rows.reshape(-1, *self.shape).clone()  # the model may change its input in place
        if not self._squashed:
            return as_scores(self.model(inputs), len(rows))
        with _Watch() as watch:
            output = self.model(inputs)
        output = getattr(output, "logits", output)
        self._squashed = (
            watch.after is not None
            and isinstance(output, Tensor)
            and (output.data_ptr(), output.numel()) == (watch.after.data_ptr(), watch.after.numel())
        )
        return as_scores(watch.before.reshape(output.shape) if self._squashed else output, len(rows))


def as_scores(output: Any, rows: int) -> Tensor:
    """A model's output as (rows, classes), in at least single precision."""
    output = getattr(output, "logits", output)
    if not isinstance(output, Tensor) or not (output.shape[:1] == (rows,) or rows == 1):
        found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise InputError(
            f"The model must give one row of scores for each of {rows} inputs, but gave {found}."
        )
    if sum(size > 1 for size in output.shape[1:]) > 1:
        raise InputError(
            f"The model must give one score per class, but gave the shape {tuple(output.shape)}."
        )
    scores = output.reshape(rows, -1).to(torch.promote_types(output.dtype, torch.float32))
    return torch.cat([torch.zeros_like(scores), scores], dim=1) if scores.shape[1] == 1 else scores


def rival_margins(scores: Tensor, labels: Tensor) -> Tensor:
    """The label's score less each class's, with +inf in the label's own place."""
    return (scores.gather(1, labels[:, None]) - scores).scatter(1, labels[:, None], torch.inf)


def class_labels(y: Tensor, rows: int, classes: int) -> Tensor:
    """``y`` as class indices. For two classes, ±1 and booleans will do."""
    if y.numel() != rows:
        raise InputError(
            f"y has shape {tuple(y.shape)}, but there are {rows} rows. Give one class index per row."
        )
    given = y.reshape(-1)
    labels = given.long().where(given != -1, 0) if classes == 2 else given.long()
    bad = (labels < 0) | (labels >= classes) | (given.long() != given)
    if bad.any():
        raise InputError(f"The label {given[bad][0].item()} is not a class index from 0 to {classes - 1}.")
    return labels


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
