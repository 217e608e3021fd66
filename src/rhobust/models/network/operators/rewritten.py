"""Maxima, clipping, leaky ReLUs and products, as sums of activations."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rhobust.models.network.operators.affine import Sum
from rhobust.models.network.operators.base import Box


class Rewritten(Sum):
    """A function that is not affine, but equals a sum of its arguments and of activations that the graph adds.

    Linear bounds and branching go through that sum. Values and intervals come from the function itself.
    """


class Maximum(Rewritten):
    """max(a, b) = a + relu(b − a), of the inputs a, b and relu(b − a). Max-pooling is a tree of these."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        return torch.maximum(inputs[0], inputs[1])

    def interval(self, *boxes: Box) -> Box:
        return Box(self(*(box.lower for box in boxes)), self(*(box.upper for box in boxes)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Clip(Rewritten):
    """max(x, limit) = x + relu(limit − x) or min(x, limit) = x − relu(x − limit), of x and that ReLU."""

    limit: Tensor

    @property
    def is_floor(self) -> bool:
        return bool(self.factors[1] > 0)

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0].clamp(min=self.limit) if self.is_floor else inputs[0].clamp(max=self.limit)

    def interval(self, *boxes: Box) -> Box:
        return Box(self(boxes[0].lower), self(boxes[0].upper))


class LeakyReLU(Rewritten):
    """slope·x + (1 − slope)·relu(x), of the inputs x and relu(x). With the slope −1 it is |x|."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        return torch.where(inputs[0] > 0, inputs[0], self.factors[0] * inputs[0])

    def interval(self, *boxes: Box) -> Box:
        lower, upper = boxes[0]
        kink = upper.clamp(max=0).maximum(lower)
        values = torch.stack([self(lower), self(kink), self(upper)])
        return Box(values.amin(dim=0), values.amax(dim=0))


class Product(Rewritten):
    """a·b = ((a + b)² − (a − b)²) / 4, of the inputs a, b and those two squares."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0] * inputs[1]

    def interval(self, *boxes: Box) -> Box:
        corners = torch.stack([a * b for a in boxes[0] for b in boxes[1]])
        return Box(corners.amin(dim=0), corners.amax(dim=0))
