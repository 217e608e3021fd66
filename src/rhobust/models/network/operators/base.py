"""What every operator offers. Every value is a batch of flat rows."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor


class Box(NamedTuple):
    """Bounds on each unit of a batch of values."""

    lower: Tensor
    upper: Tensor

    @property
    def magnitude(self) -> Tensor:
        return torch.maximum(-self.lower, self.upper)

    def take(self, rows: Tensor) -> "Box":
        return Box(self.lower.index_select(0, rows), self.upper.index_select(0, rows))

    def widened(self, error: Tensor) -> "Box":
        return Box(self.lower - error, self.upper + error)

    def within(self, other: "Box") -> "Box":
        """What both boxes share."""
        return Box(torch.maximum(self.lower, other.lower), torch.minimum(self.upper, other.upper))


class Operator(ABC):
    """A function of one or more values. Subclasses are dataclasses of numbers and tensors."""

    @abstractmethod
    def __call__(self, *inputs: Tensor) -> Tensor:
        """The output."""

    @abstractmethod
    def interval(self, *boxes: Box) -> Box:
        """Bounds on the output, from bounds on each input."""
