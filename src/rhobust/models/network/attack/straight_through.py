"""Gradients for a model that hides them: each step that cuts the gradient counts as the identity.

This is the simplest form of BPDA: Athalye, Carlini and Wagner, "Obfuscated Gradients Give a False Sense of
Security", ICML 2018.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from rhobust.models.network.attack.pgd import Score

#: Operations that never fall as their input rises, and whose gradient is zero or missing.
_STEPS = frozenset({"round", "floor", "ceil", "trunc", "sign", "gt", "ge", "detach", "numpy", "__array__"})
#: These cut the gradient if they convert to whole numbers.
_CASTS = frozenset({"to", "type", "byte", "short", "int", "long"})


def straight_through(score: Score) -> Score:
    """A function with the values of ``score``, and gradients that pass rounding, ``detach`` and NumPy."""

    def run(rows: Tensor) -> Tensor:
        if not rows.requires_grad:
            return score(rows)
        with _StraightThrough() as mode:
            scores = score(rows)
        return mode.rejoined(scores)

    return run


class _StraightThrough(TorchFunctionMode):
    """A tensor that leaves for NumPy or whole numbers lends its gradient to the next one of its size."""

    def __init__(self) -> None:
        super().__init__()
        self._left: Tensor | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "_set_grad_enabled":  # the model's own no_grad
            return None
        if name == "__get__" and function.__self__ is Tensor.data:
            return args[0]
        if name != "__get__":
            args = tuple(map(self.rejoined, args))
        source = args[0] if args else None
        if not (isinstance(source, Tensor) and source.requires_grad):
            return function(*args, **kwargs)
        if name == "linear_dynamic":  # what quantize_dynamic makes of a linear layer
            weight = torch.ops.quantized.linear_unpack(args[1])[0].dequantize()
            return _with_gradient(function(source.detach(), *args[1:], **kwargs), F.linear(source, weight))
        result = function(source.detach() if name in _STEPS else source, *args[1:], **kwargs)
        is_real = isinstance(result, Tensor) and result.is_floating_point()
        if name in _STEPS and is_real:
            return _with_gradient(result, source)
        if name in _STEPS or (name in _CASTS and not is_real):
            self._left = source
        return result

    def rejoined(self, value: Any) -> Any:
        """``value``, with the gradient of the tensor that left if it looks like what became of that."""
        left = self._left
        if left is None or type(value) is not Tensor or value.requires_grad or not value.is_floating_point():
            return value
        if value.numel() != left.numel() or value.shape[:1] != left.shape[:1]:
            return value
        self._left = None
        return _with_gradient(value, left.reshape(value.shape).to(value))


def _with_gradient(values: Tensor, stand_in: Tensor) -> Tensor:
    return values + (stand_in - stand_in.detach())
