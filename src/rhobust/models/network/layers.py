"""The layers that bounds know: ReLU, and maps of the form W·x + b."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn import grad


class ReLU:
    """max(x, 0)."""


class Affine:
    """W·x + b on a batch.

    Attributes:
        fan_in: how many terms are summed into one output, which bounds the rounding.
        mixes: whether an output depends on more than one input.
    """

    fan_in = 1
    mixes = True
    bias: Tensor | None = None

    def linear(self, x: Tensor) -> Tensor:
        """W·x."""
        raise NotImplementedError

    def magnitude(self, x: Tensor, power: float = 1) -> Tensor:
        """|W|^power·x, or more."""
        return self.linear(x)  # right for weights between 0 and 1

    def transposed(self, rows: Tensor, shape: torch.Size) -> Tensor:
        """Wᵀ·row for each row, in the given shape of one input."""
        with torch.enable_grad():
            inputs = rows.new_zeros(len(rows), *shape).requires_grad_()
            return torch.autograd.grad(self.linear(inputs), inputs, rows, create_graph=rows.requires_grad)[0]

    def __call__(self, x: Tensor) -> Tensor:
        return self.linear(x) if self.bias is None else self.linear(x) + self.bias


def _powered(weight: Tensor, power: float) -> Tensor:
    return weight.abs() if power == 1 else weight.abs() ** power


class Dense(Affine):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.bias, self.fan_in = weight, bias, weight.shape[1]

    def linear(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight)

    def magnitude(self, x: Tensor, power: float = 1) -> Tensor:
        return F.linear(x, _powered(self.weight, power))

    def transposed(self, rows: Tensor, shape: torch.Size) -> Tensor:
        return rows @ self.weight

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class Convolution(Affine):
    def __init__(self, weight: Tensor, bias: Tensor | None, *settings: Any, **named: Any) -> None:
        self.weight, self.fan_in, self._axes = weight, weight[0].numel(), weight.dim() - 2
        self.bias = None if bias is None else bias.reshape(-1, *[1] * self._axes)
        self._settings = (
            dict(zip(("stride", "padding", "dilation", "groups"), settings, strict=False)) | named
        )

    @property
    def planar(self) -> tuple[Any, ...] | None:
        """Stride, padding, dilation and groups, if this is two-dimensional with a padding in numbers."""
        settings = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1} | self._settings
        if self._axes != 2 or isinstance(settings["padding"], str):
            return None
        pairs = (np.broadcast_to(settings[key], 2).tolist() for key in ("stride", "padding", "dilation"))
        return (*pairs, settings["groups"])

    def _apply(self, x: Tensor, weight: Tensor) -> Tensor:
        return getattr(F, f"conv{self._axes}d")(x, weight, **self._settings)

    def linear(self, x: Tensor) -> Tensor:
        return self._apply(x, self.weight)

    def magnitude(self, x: Tensor, power: float = 1) -> Tensor:
        return self._apply(x, _powered(self.weight, power))

    def transposed(self, rows: Tensor, shape: torch.Size) -> Tensor:
        if isinstance(self._settings.get("padding"), str):
            return super().transposed(rows, shape)
        return getattr(grad, f"conv{self._axes}d_input")(
            (len(rows), *shape), self.weight, rows, **self._settings
        )


class Elementwise(Affine):
    """factor·x + bias: input normalisation, and batch norm in evaluation mode."""

    mixes, fan_in = False, 4

    def __init__(self, factor: Tensor, bias: Tensor | None) -> None:
        self.factor, self.bias = factor, bias

    def linear(self, x: Tensor) -> Tensor:
        return x * self.factor

    def magnitude(self, x: Tensor, power: float = 1) -> Tensor:
        return x * _powered(self.factor, power)

    def transposed(self, rows: Tensor, shape: torch.Size) -> Tensor:
        return rows * self.factor


@dataclass
class Reshape(Affine):
    shape: torch.Size
    mixes = False
    fan_in = 0

    def linear(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), *self.shape)

    def transposed(self, rows: Tensor, shape: torch.Size) -> Tensor:
        return rows.reshape(len(rows), *shape)


@dataclass
class Averaging(Affine):
    """Average pooling, a mean or zero padding: a linear function whose weights lie between 0 and 1."""

    function: Callable[[Tensor], Tensor]
    fan_in: int = 1

    def linear(self, x: Tensor) -> Tensor:
        return self.function(x)


Layer = ReLU | Affine
