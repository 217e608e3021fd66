"""Coefficients on a layer's units: on all of them, or on the receptive field of one unit of an image."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from rhobust.models.network.graph import Graph
from rhobust.models.network.operators.activations import Activation
from rhobust.models.network.operators.affine import Affine, Convolution, Sum

#: Patches are used where a unit sees less than this share of the input. Above it, cutting them out saves nothing.
_MOST_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Whole:
    """Linear functions of a layer, one in each line of ``values``.

    ``rows`` says to which row of the batch each belongs. None is one function for each row.
    """

    values: Tensor
    rows: Tensor | None

    def holding(self, values: Tensor) -> "Whole":
        """Other coefficients on the same units."""
        return Whole(values, self.rows)

    def plus(self, other: "Whole") -> "Whole":
        return self.holding(self.values + other.values)

    def of_rows(self, units: Tensor) -> Tensor:
        """A batch's values, laid out as the coefficients are."""
        return units if self.rows is None else units.index_select(0, self.rows)

    def shared(self, units: Tensor) -> Tensor:
        """The same for values that all rows share."""
        return units

    def times(self, units: Tensor) -> Tensor:
        """Each function at values that all rows share."""
        return self.values @ units

    def through(self, operator: Affine) -> list["Whole | None"]:
        """The coefficients on the operator's inputs, from these on its output."""
        return [None if part is None else self.holding(part) for part in operator.transposed(self.values)]


@dataclass(frozen=True, eq=False)
class _Windows:
    """One window of ``size`` for each function, whose first cell is at places·stride + corner.

    Attributes:
        image: the layer's (channels, height, width).
        places: (functions, 2): the cell that each function started from.
    """

    image: tuple[int, ...]
    places: Tensor
    stride: tuple[int, ...] = (1, 1)
    corner: tuple[int, ...] = (0, 0)
    size: tuple[int, ...] = (1, 1)

    @cached_property
    def _coordinates(self) -> tuple[Tensor, Tensor]:
        down, across = (
            place[:, None] * stride + torch.arange(corner, corner + size, device=place.device)
            for place, stride, corner, size in zip(
                self.places.T, self.stride, self.corner, self.size, strict=True
            )
        )
        return down[:, :, None], across[:, None]

    @cached_property
    def inside(self) -> Tensor:
        """(functions, cells): whether each lies inside the image, and not in its padding."""
        down, across = self._coordinates
        inside = ((down >= 0) & (down < self.image[1])) & ((across >= 0) & (across < self.image[2]))
        return inside.flatten(1)

    @cached_property
    def cells(self) -> Tensor:
        """(functions, cells): the position of each in the image, and 0 for those outside."""
        down, across = self._coordinates
        return (down * self.image[2] + across).flatten(1) * self.inside

    def cut(self, units: Tensor, rows: Tensor | None = None) -> Tensor:
        """The windows of a batch of images, on the given row for each function."""
        channels, area = self.image[0], math.prod(self.image[1:])
        cells = self.cells if rows is None else self.cells + area * rows[:, None]
        by_cell = units.reshape(-1, channels, area).mT.contiguous().reshape(-1, channels)
        return by_cell.index_select(0, cells.flatten()).reshape(len(cells), -1)


@dataclass(frozen=True, eq=False)
class Patches(Whole):
    """Functions that are 0 outside a small window of an image, which grows on its way back through convolutions.

    ``values`` is (functions, height·width·channels), where cells outside the image hold 0. ``rows`` rises.
    """

    rows: Tensor
    windows: _Windows

    @classmethod
    def picking(cls, rows: Tensor, units: Tensor, signs: Tensor, image: tuple[int, ...]) -> "Patches":
        """The functions sign·unit."""
        channels, down, across = units // math.prod(image[1:]), units // image[2] % image[1], units % image[2]
        values = signs.new_zeros(len(rows), image[0]).scatter_(1, channels[:, None], signs[:, None])
        return cls(values, rows, _Windows(image, torch.stack([down, across], dim=1)))

    def holding(self, values: Tensor) -> "Patches":
        return Patches(values, self.rows, self.windows)

    def plus(self, other: Whole) -> "Patches":
        assert isinstance(other, Patches) and other.windows.stride == self.windows.stride
        both = (self.windows, other.windows)
        corner = tuple(min(each.corner[axis] for each in both) for axis in range(2))
        size = tuple(
            max(each.corner[axis] + each.size[axis] for each in both) - corner[axis] for axis in range(2)
        )
        total = self.values.new_zeros(len(self.rows), *size, self.windows.image[0])
        for part in (self, other):
            (top, left), (height, width) = map(int.__sub__, part.windows.corner, corner), part.windows.size
            total[:, top : top + height, left : left + width] += part._as_images()
        return Patches(total.flatten(1), self.rows, replace(self.windows, corner=corner, size=size))

    def of_rows(self, units: Tensor) -> Tensor:
        first, last = int(self.rows[0]), int(self.rows[-1])
        return self.windows.cut(units[first : last + 1], self.rows - first)

    def shared(self, units: Tensor) -> Tensor:
        return self.windows.cut(units)

    def times(self, units: Tensor) -> Tensor:
        return torch.linalg.vecdot(self.values, self.shared(units))

    def through(self, operator: Affine) -> list[Whole | None]:
        if isinstance(operator, Sum):
            factors = (self.shared(each) if isinstance(each, Tensor) else each for each in operator.factors)
            return super().through(Sum(tuple(factors)))
        assert isinstance(operator, Convolution)
        grown = operator.conv_transpose(self._as_images().permute(0, 3, 1, 2), operator.weight)
        windows = _Windows(
            operator.input_shape,
            self.windows.places,
            _strides(self.windows.stride, operator),
            tuple(
                c * s - p
                for c, s, p in zip(self.windows.corner, operator.stride, operator.padding, strict=True)
            ),
            grown.shape[2:],
        )
        values = grown.flatten(2).mT * windows.inside[:, :, None]
        return [Patches(values.flatten(1), self.rows, windows)]

    def _as_images(self) -> Tensor:
        return self.values.reshape(-1, *self.windows.size, self.windows.image[0])


def _strides(stride: tuple[int, ...], operator: Convolution) -> tuple[int, ...]:
    return tuple(a * b for a, b in zip(stride, operator.stride, strict=True))


class _Field(NamedTuple):
    """A node's image, the stride between its cells on the input, and the side of their receptive fields."""

    image: tuple[int, ...]
    stride: tuple[int, ...] = (1, 1)
    side: int = 1

    def after(self, operator: Convolution) -> "_Field":
        growth = (max(operator.weight.shape[2:]) - 1) * max(operator.dilation) * max(self.stride)
        return _Field(operator.output_shape, _strides(self.stride, operator), self.side + growth)


def patch_layout(graph: Graph, top: int) -> tuple[tuple[int, ...], float] | None:
    """The image shape of ``top``, and the share of the input that one unit sees, if patches suit this node.

    They do where all before it is planar convolutions, sums and activations whose branches keep step, and
    the share is small.
    """
    nodes = {at: graph.nodes[at] for at in graph.ancestors(top)}
    first = next((node.operator for node in nodes.values() if isinstance(node.operator, Convolution)), None)
    if first is None or len(first.input_shape) != 3 or math.prod(first.input_shape) != graph.nodes[0].width:
        return None
    fields = {0: _Field(first.input_shape)}
    for at, (operator, inputs, _, _) in nodes.items():
        field = max(fields[source] for source in inputs)
        if any(fields[source][:2] != field[:2] for source in inputs):
            return None
        if isinstance(operator, Sum | Activation):
            fields[at] = field
        elif (
            isinstance(operator, Convolution)
            and not operator.is_transposed
            and operator.input_shape == field.image
        ):
            fields[at] = field.after(operator)
        else:
            return None
    share = fields[top].side ** 2 / math.prod(first.input_shape[1:])
    return (fields[top].image, share) if share < _MOST_SHARE else None
