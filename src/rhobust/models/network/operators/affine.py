"""The operators of a graph that are affine in their inputs."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from rhobust.models.network.operators.base import Box, Operator

#: Torch's strided, transposed convolution is several times slower than need be on up to so many channels.
_FEW_CHANNELS = 4


class Affine(Operator):
    """W·inputs + bias.

    Attributes:
        kernel: "matmul" or "conv", where Torch has a setting for the precision of the products.
        mixes: whether an output may depend on several units, or a unit feed several outputs.
    """

    bias: Tensor | None
    kernel = ""
    mixes = True

    @property
    @abstractmethod
    def fan_in(self) -> int:
        """How many terms are summed into one output."""

    @property
    @abstractmethod
    def fan_out(self) -> int:
        """How many outputs one unit feeds."""

    @abstractmethod
    def linear(self, *inputs: Tensor) -> Tensor:
        """W·inputs."""

    @abstractmethod
    def absolute(self, *inputs: Tensor, power: float = 1) -> Tensor:
        """|W|^power·inputs."""

    @abstractmethod
    def transposed(self, coefficients: Tensor) -> tuple[Tensor | None, ...]:
        """coefficients·W: from coefficients on the output to those on each input. None stands for zeros."""

    def affine(self, *inputs: Tensor) -> Tensor:
        """W·inputs + bias."""
        product = self.linear(*inputs)
        return product if self.bias is None else product + self.bias

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.affine(*inputs)

    def interval(self, *boxes: Box) -> Box:
        centre = self.affine(*(torch.lerp(box.lower, box.upper, 0.5) for box in boxes))
        width = self.absolute(*(box.upper - box.lower for box in boxes))
        return Box(centre.sub(width, alpha=0.5), centre.add(width, alpha=0.5))

    def size(self, *magnitudes: Tensor) -> Tensor:
        """The sum of the sizes of each output's terms, to which its rounding error is in proportion."""
        products = self.absolute(*magnitudes)
        return products if self.bias is None else products + self.bias.abs()

    def stated_error(self, *magnitudes: Tensor) -> Tensor | float:
        """How far the real step is known to differ from this one, beside the rounding of its sums."""
        return 0.0


def powered(weight: Tensor, power: float) -> Tensor:
    """|weight|^power, and never less by underflow."""
    return weight.abs() if power == 1 else weight.abs() ** power + torch.finfo(weight.dtype).tiny


@dataclass(frozen=True, eq=False)
class Dense(Affine):
    """A matrix product, on each run of as many units as ``weight`` has columns."""

    weight: Tensor
    bias: Tensor | None = None
    kernel = "matmul"

    @property
    def fan_in(self) -> int:
        return self.weight.shape[1]

    @property
    def fan_out(self) -> int:
        return self.weight.shape[0]

    def linear(self, *inputs: Tensor) -> Tensor:
        return _product(inputs[0], self.weight)

    def affine(self, *inputs: Tensor) -> Tensor:
        if inputs[0].shape[1] == self.fan_in:
            return F.linear(inputs[0], self.weight, self.bias)
        return super().affine(*inputs)

    def absolute(self, *inputs: Tensor, power: float = 1) -> Tensor:
        return _product(inputs[0], powered(self.weight, power))

    def transposed(self, coefficients: Tensor) -> tuple[Tensor]:
        return (_product(coefficients, self.weight.T),)


def _product(rows: Tensor, weight: Tensor) -> Tensor:
    if rows.shape[1] == weight.shape[1]:
        return F.linear(rows, weight)
    return F.linear(rows.unflatten(1, (-1, weight.shape[1])), weight).flatten(1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Preprocessing(Dense):
    """A pipeline's steps as one matrix, from which they differ by |inputs|·weight_errors + bias_errors."""

    weight_errors: Tensor
    bias_errors: Tensor

    def stated_error(self, *magnitudes: Tensor) -> Tensor:
        return F.linear(magnitudes[0], self.weight_errors, self.bias_errors)


@dataclass(frozen=True, eq=False)
class Convolution(Affine):
    """A convolution with zero padding, or a transposed one, between images of the shapes (channels, ...).

    Attributes:
        channels_last: whether the input's rows, and the output's, hold all channels of one cell side by side.
    """

    weight: Tensor
    bias: Tensor | None
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int = 1
    is_transposed: bool = False
    channels_last: tuple[bool, bool] = (False, False)
    kernel = "conv"

    @property
    def fan_in(self) -> int:
        return self.input_shape[0] // self.groups * math.prod(self.weight.shape[2:])

    @property
    def fan_out(self) -> int:
        return self.output_shape[0] // self.groups * math.prod(self.weight.shape[2:])

    def linear(self, *inputs: Tensor) -> Tensor:
        return self._apply(inputs[0], self.weight, backwards=False)

    def absolute(self, *inputs: Tensor, power: float = 1) -> Tensor:
        return self._apply(inputs[0], powered(self.weight, power), backwards=False)

    def transposed(self, coefficients: Tensor) -> tuple[Tensor]:
        return (self._apply(coefficients, self.weight, backwards=True),)

    def _apply(self, rows: Tensor, weight: Tensor, backwards: bool) -> Tensor:
        direction = -1 if backwards else 1
        source, target = (self.input_shape, self.output_shape)[::direction]
        from_cells, to_cells = self.channels_last[::direction]
        channels, *cells = source
        images = (
            rows.reshape(-1, *cells, channels).movedim(-1, 1) if from_cells else rows.reshape(-1, *source)
        )
        if self.is_transposed == backwards:
            settings = (self.stride, self.padding, self.dilation, False, [0] * len(self.stride), self.groups)
            images = torch.convolution(images, weight, None, *settings)
        else:
            images = self._trimmed(self.conv_transpose(images, weight), target)
        return (images.movedim(1, -1) if to_cells else images).reshape(len(rows), -1)

    def _trimmed(self, uncut: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Without the padding, and with the cells at the far edge that a stride passes over."""
        sides = zip(self.padding, shape[1:], uncut.shape[2:], strict=True)
        edges = [edge for pad, wanted, full in reversed([*sides]) for edge in (-pad, wanted + pad - full)]
        return F.pad(uncut, edges) if any(edges) else uncut

    def conv_transpose(self, images: Tensor, weight: Tensor) -> Tensor:
        """The transposed convolution, with no padding cut off."""
        none = [0] * len(self.stride)
        plain = self.dilation == (1, 1) and self.groups == 1
        if plain and math.prod(self.stride) > 1 and weight.shape[1] <= _FEW_CHANNELS:
            return _conv_transpose_by_phases(images, weight, self.stride)
        return torch.convolution(
            images, weight, None, self.stride, none, self.dilation, True, none, self.groups
        )


def _conv_transpose_by_phases(images: Tensor, weight: Tensor, stride: tuple[int, ...]) -> Tensor:
    """A strided, transposed convolution as an ordinary one, with an output for each phase of the stride."""
    (rows, columns), (down, across) = weight.shape[2:], stride
    height, width = math.ceil(rows / down), math.ceil(columns / across)
    phases = F.pad(weight, (0, width * across - columns, 0, height * down - rows))
    phases = (
        phases.reshape(*weight.shape[:2], height, down, width, across).flip(2, 4).permute(1, 3, 5, 0, 2, 4)
    )
    uncut = F.conv2d(images, phases.flatten(0, 2), padding=(height - 1, width - 1))
    uncut = uncut.unflatten(1, (-1, down, across)).permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)
    return uncut[:, :, : (images.shape[2] - 1) * down + rows, : (images.shape[3] - 1) * across + columns]


@dataclass(frozen=True, eq=False)
class Gather(Affine):
    """Picks units from the inputs laid end to end: slices, transposes, concatenation and padding.

    The position after the last unit holds 0, so ``bias`` gives the value of a constant output.
    """

    positions: Tensor
    widths: tuple[int, ...]
    bias: Tensor | None
    most_copies: int

    @property
    def mixes(self) -> bool:  # type: ignore[override]
        return self.most_copies > 1 or len(self.widths) > 1

    @property
    def fan_in(self) -> int:
        return 1

    @property
    def fan_out(self) -> int:
        return self.most_copies

    def linear(self, *inputs: Tensor) -> Tensor:
        units = torch.cat([*inputs, inputs[0].new_zeros(len(inputs[0]), 1)], dim=1)
        return units.gather(1, self.positions.expand(len(units), -1))

    def absolute(self, *inputs: Tensor, power: float = 1) -> Tensor:
        return self.linear(*inputs)

    def transposed(self, coefficients: Tensor) -> tuple[Tensor, ...]:
        sums = coefficients.new_zeros(len(coefficients), sum(self.widths) + 1)
        sums.scatter_add_(1, self.positions.expand_as(coefficients), coefficients)
        return sums[:, :-1].split(list(self.widths), dim=1)

    def interval(self, *boxes: Box) -> Box:
        return Box(self(*(box.lower for box in boxes)), self(*(box.upper for box in boxes)))


@dataclass(frozen=True, eq=False)
class Sum(Affine):
    """Σ factor·input + bias, unit by unit: a sum of branches, a normalisation, or batch norm.

    Attributes:
        bias_size: the size of the terms that went into the bias, where they may have cancelled.
        joined_terms: the length of the sum that a runtime may fold this one into, as it does after a product.
    """

    factors: tuple[Tensor | float, ...]
    bias: Tensor | None = None
    bias_size: Tensor | None = None
    joined_terms: int = 0

    @property
    def mixes(self) -> bool:  # type: ignore[override]
        return len(self.factors) > 1

    @property
    def fan_in(self) -> int:
        return len(self.factors) + self.joined_terms

    @property
    def fan_out(self) -> int:
        return 1

    def linear(self, *inputs: Tensor) -> Tensor:
        return _weighted_sum(self.factors, inputs)

    def absolute(self, *inputs: Tensor, power: float = 1) -> Tensor:
        sizes = (powered(f, power) if isinstance(f, Tensor) else abs(f) ** power for f in self.factors)
        return _weighted_sum(tuple(sizes), inputs)

    def transposed(self, coefficients: Tensor) -> tuple[Tensor | None, ...]:
        return tuple(_times(factor, coefficients) for factor in self.factors)

    def size(self, *magnitudes: Tensor) -> Tensor:
        if self.bias_size is None:
            return super().size(*magnitudes)
        return self.absolute(*magnitudes) + self.bias_size


def _times(factor: Tensor | float, values: Tensor) -> Tensor | None:
    if isinstance(factor, Tensor) or factor not in (0, 1):
        return factor * values
    return values if factor else None


def _weighted_sum(factors: tuple[Tensor | float, ...], inputs: tuple[Tensor, ...]) -> Tensor:
    first, *others = (term for term in map(_times, factors, inputs) if term is not None)
    return sum(others, first)
