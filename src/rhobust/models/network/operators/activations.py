"""Functions of one unit, each with the lines that enclose it on an interval."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from rhobust.models.network.operators.base import Box, Operator

#: Where a curve is sampled to choose a line's slope, in half-widths from the middle. Any slope is sound.
_SAMPLES = (0.125, 0.25, 0.5, 0.75, 1.0)
#: Halvings in the search for where a line touches a curve. Stopping early only loosens the line.
_BISECTIONS = 10


class Lines(NamedTuple):
    """lower_slope·x + lower_intercept ≤ f(x) ≤ upper_slope·x + upper_intercept, unit by unit."""

    lower_slope: Tensor
    lower_intercept: Tensor
    upper_slope: Tensor
    upper_intercept: Tensor

    def at(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The values of the lower line and of the upper."""
        lower = self.lower_intercept.addcmul(self.lower_slope, x)
        return lower, self.upper_intercept.addcmul(self.upper_slope, x)

    def take(self, rows: Tensor) -> "Lines":
        return Lines(*(part.index_select(0, rows) for part in self))


class Activation(Operator):
    """A function that is applied to each unit.

    Attributes:
        settles_at_zero: whether it is linear on each side of 0, so that a bound need not be raised beyond that.
    """

    settles_at_zero = False

    @abstractmethod
    def lines(self, box: Box) -> Lines:
        """Its linear relaxation on a box."""

    @abstractmethod
    def unstable(self, box: Box) -> Tensor:
        """Flags for the units on whose interval it is not linear."""

    @abstractmethod
    def split_points(self, box: Box) -> Tensor:
        """Where branching cuts each interval."""

    def lower_slopes(self, box: Box, lines: Lines) -> Box:
        """The slopes that the lower line may take without a change of intercept."""
        return Box(lines.lower_slope, lines.lower_slope)

    def size(self, box: Box) -> Tensor | None:
        """What its rounding error is in proportion to. None if it makes none."""
        return None


@dataclass(frozen=True)
class ReLU(Activation):
    """max(x, 0), between its chord and a line through the origin (Zhang et al., 2018)."""

    settles_at_zero = True

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0].relu()

    def interval(self, *boxes: Box) -> Box:
        return Box(boxes[0].lower.relu(), boxes[0].upper.relu())

    def lines(self, box: Box) -> Lines:
        lower, upper = box.lower.clamp(max=0), box.upper.clamp(min=0)
        width = upper - lower
        chord = upper / (width + (width == 0))
        return Lines(chord.detach().round(), torch.zeros_like(chord), chord, -lower * chord)

    def unstable(self, box: Box) -> Tensor:
        return (box.lower < 0) & (box.upper > 0)

    def split_points(self, box: Box) -> Tensor:
        return torch.zeros_like(box.lower)

    def lower_slopes(self, box: Box, lines: Lines) -> Box:
        return Box(lines.upper_slope.floor(), lines.upper_slope.ceil())


@dataclass(frozen=True)
class Smooth(Activation):
    """A differentiable function that falls until ``least_at`` and then rises.

    Between two of its ``inflections`` it is convex or concave, so its chord and its tangents enclose it there.
    """

    inflections: ClassVar[tuple[float, ...]] = ()
    least_at: ClassVar[float] = -math.inf

    @abstractmethod
    def derivative(self, x: Tensor) -> Tensor:
        """f′(x)."""

    def interval(self, *boxes: Box) -> Box:
        lower, upper = boxes[0]
        if self.least_at == -math.inf:
            return Box(self(lower), self(upper))
        return Box(self(upper.clamp(max=self.least_at).maximum(lower)), self(lower).maximum(self(upper)))

    def unstable(self, box: Box) -> Tensor:
        return box.lower < box.upper

    def split_points(self, box: Box) -> Tensor:
        return torch.lerp(box.lower, box.upper, 0.5)

    def size(self, box: Box) -> Tensor:
        return 1 + box.magnitude + self.interval(box).magnitude

    def lines(self, box: Box) -> Lines:
        under, over = self._slope(box, 1), self._slope(box, -1)
        return Lines(under, self._least(box, under, 1), over, -self._least(box, over, -1))

    @torch.no_grad()
    def _slope(self, box: Box, sign: int) -> Tensor:
        """The slope of the convex envelope of sign·f in the middle, whose tangent leaves the least area."""
        middle, half = torch.lerp(box.lower, box.upper, 0.5), (box.upper - box.lower) / 2
        steps = middle.new_tensor(_SAMPLES).reshape(-1, 1, 1)
        left, right = self(middle - steps * half)[:, None], self(middle + steps * half)[None]
        slopes = (right - left) / (steps[:, None] + steps[None])
        lowest = (sign * (left + slopes * steps[:, None])).flatten(0, 1).min(dim=0, keepdim=True).indices
        chord = slopes.flatten(0, 1).gather(0, lowest)[0] / half
        resolved = half > torch.finfo(half.dtype).eps ** 0.5 * (1 + middle.abs())
        return torch.where(resolved, chord, self.derivative(middle))

    def _least(self, box: Box, slope: Tensor, sign: int) -> Tensor:
        """A lower bound on sign·(f(x) − slope·x) over the box."""

        def gap(x: Tensor) -> Tensor:
            return sign * (self(x) - slope * x)

        edges = [
            box.lower,
            *(box.upper.clamp(max=at).maximum(box.lower) for at in self.inflections),
            box.upper,
        ]
        candidates = [gap(edge) for edge in edges]  # a concave piece is least at an end
        for start, end in pairwise(edges):  # a convex piece is least near ``touch``, above its tangent
            touch = self._where_slope(start, end, slope, sign)
            tilt, doubt = sign * (self.derivative(touch) - slope), (end - start) * 0.5**_BISECTIONS
            left, right = (start - touch).maximum(-doubt), (end - touch).minimum(doubt)
            candidates.append(gap(touch) + torch.minimum(tilt * left, tilt * right))
        return torch.stack(candidates).amin(dim=0)

    @torch.no_grad()
    def _where_slope(self, start: Tensor, end: Tensor, slope: Tensor, sign: int) -> Tensor:
        """Where f′ is nearest to ``slope``, if sign·f is convex from ``start`` to ``end``, by bisection."""
        x, step = torch.lerp(start, end, 0.5), (end - start) / 4
        for halvings in range(_BISECTIONS):
            x = x.addcmul((slope - self.derivative(x)).sign_(), step, value=sign * 0.5**halvings)
        return x


class Sigmoid(Smooth):
    inflections = (0.0,)

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0].sigmoid()

    def derivative(self, x: Tensor) -> Tensor:
        return x.sigmoid() * (-x).sigmoid()

    def size(self, box: Box) -> Tensor:
        return torch.ones_like(box.lower)


class Tanh(Sigmoid):
    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0].tanh()

    def derivative(self, x: Tensor) -> Tensor:
        return 4 * super().derivative(2 * x)


class Erf(Sigmoid):
    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0].erf()

    def derivative(self, x: Tensor) -> Tensor:
        return 2 / math.sqrt(math.pi) * (-x * x).exp()


class GELU(Smooth):
    """x·Φ(x)."""

    inflections = (-math.sqrt(2), math.sqrt(2))
    least_at = -0.7517915246935645

    def __call__(self, *inputs: Tensor) -> Tensor:
        return F.gelu(inputs[0])

    def derivative(self, x: Tensor) -> Tensor:
        return torch.special.ndtr(x) + x * (-x * x / 2).exp() / math.sqrt(2 * math.pi)


class TanhGELU(Smooth):
    """GELU's approximation x·sigmoid(√(8/π)·(x + 0.044715·x³))."""

    inflections = (-1.4185040087908283, 1.4185040087908283)
    least_at = -0.7524614220710163

    def __call__(self, *inputs: Tensor) -> Tensor:
        return F.gelu(inputs[0], approximate="tanh")

    def derivative(self, x: Tensor) -> Tensor:
        gain, cubic = math.sqrt(8 / math.pi), 0.044715 * x * x
        inner = gain * x * (1 + cubic)
        return inner.sigmoid() * (1 + (-inner).sigmoid() * gain * x * (1 + 3 * cubic))


class SiLU(Smooth):
    """x·sigmoid(x)."""

    inflections = (-2.3993572805154675, 2.3993572805154675)
    least_at = -1.2784645427610738

    def __call__(self, *inputs: Tensor) -> Tensor:
        return F.silu(inputs[0])

    def derivative(self, x: Tensor) -> Tensor:
        return x.sigmoid() * (1 + x * (-x).sigmoid())


class ELU(Smooth):
    """x above 0, and eˣ − 1 below."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        return F.elu(inputs[0])

    def derivative(self, x: Tensor) -> Tensor:
        return x.clamp(max=0).exp()

    def unstable(self, box: Box) -> Tensor:
        return super().unstable(box) & (box.lower < 0)


class Square(Smooth):
    least_at = 0.0

    def __call__(self, *inputs: Tensor) -> Tensor:
        return inputs[0].square()

    def derivative(self, x: Tensor) -> Tensor:
        return 2 * x
