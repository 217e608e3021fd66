"""Coefficients on a layer's units: on all of them, or on the receptive field of one unit of an image."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from rhobust.models.network.activations import Activation
from rhobust.models.network.graph import Graph
from rhobust.models.network.operators import Affine, Convolution, Sum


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
class Patches(Whole):
    """Functions that are 0 outside a small window of an image, which grows on its way back through convolutions.

    Attributes:
        values: (functions, height·width·channels), where cells outside the image hold 0.
        image: the layer's (channels, height, width).
        places: (functions, 2): the cell that each started from.
        stride, corner, size: a window of ``size`` has its first cell at places·stride + corner.
    """

    rows: Tensor
    image: tuple[int, ...]
    places: Tensor
    stride: tuple[int, ...] = (1, 1)
    corner: tuple[int, ...] = (0, 0)
    size: tuple[int, ...] = (1, 1)

    @classmethod
    def picking(cls, rows: Tensor, units: Tensor, signs: Tensor, image: tuple[int, ...]) -> "Patches":
        """The functions sign·unit."""
        channels, down, across = units // math.prod(image[1:]), units // image[2] % image[1], units % image[2]
        values = signs.new_zeros(len(rows), image[0]).scatter_(1, channels[:, None], signs[:, None])
        return cls(values, rows, image, torch.stack([down, across], dim=1))

    def holding(self, values: Tensor) -> "Patches":
        return replace(self, values=values)

    def plus(self, other: Whole) -> "Patches":
        assert isinstance(other, Patches) and other.stride == self.stride
        corner = tuple(map(min, self.corner, other.corner))
        ends = [[c + n for c, n in zip(part.corner, part.size, strict=True)] for part in (self, other)]
        size = tuple(max(a, b) - c for a, b, c in zip(*ends, corner, strict=True))
        total = self.values.new_zeros(len(self.rows), *size, self.image[0])
        for part in (self, other):
            top, left = part.corner[0] - corner[0], part.corner[1] - corner[1]
            total[:, top : top + part.size[0], left : left + part.size[1]] += part._windows()
        return replace(self, values=total.flatten(1), corner=corner, size=size)

    def of_rows(self, units: Tensor) -> Tensor:
        cells = self._cells()[0] + self.rows[:, None] * math.prod(self.image[1:])
        return self._by_cell(units).index_select(0, cells.flatten()).reshape(len(cells), -1)

    def shared(self, units: Tensor) -> Tensor:
        return self._by_cell(units).index_select(0, self._cells()[0].flatten()).reshape(len(self.rows), -1)

    def times(self, units: Tensor) -> Tensor:
        return torch.linalg.vecdot(self.values, self.shared(units))

    def through(self, operator: Affine) -> list[Whole | None]:
        if isinstance(operator, Sum):
            factors = (self.shared(f) if isinstance(f, Tensor) else f for f in operator.factors)
            return super().through(Sum(tuple(factors)))
        assert isinstance(operator, Convolution)
        windows = F.conv_transpose2d(
            self._windows().permute(0, 3, 1, 2),
            operator.weight,
            stride=operator.stride,
            dilation=operator.dilation,
            groups=operator.groups,
        ).permute(0, 2, 3, 1)
        grown = replace(
            self,
            image=operator.input_shape,
            stride=tuple(a * b for a, b in zip(self.stride, operator.stride, strict=True)),
            corner=tuple(
                c * s - p for c, s, p in zip(self.corner, operator.stride, operator.padding, strict=True)
            ),
            size=windows.shape[1:3],
        )
        return [grown.holding((windows.flatten(1, 2) * grown._cells()[1][:, :, None]).flatten(1))]

    def _windows(self) -> Tensor:
        return self.values.reshape(-1, *self.size, self.image[0])

    def _by_cell(self, units: Tensor) -> Tensor:
        """(rows·cells, channels)."""
        return units.reshape(-1, self.image[0], math.prod(self.image[1:])).mT.reshape(-1, self.image[0])

    def _cells(self) -> tuple[Tensor, Tensor]:
        """The position in the image of each window's cells, and whether they lie inside it."""
        if "_located" not in vars(self):
            down, across = (
                self.places[:, axis, None] * self.stride[axis]
                + torch.arange(
                    self.corner[axis], self.corner[axis] + self.size[axis], device=self.rows.device
                )
                for axis in range(2)
            )
            in_rows, in_columns = (
                (down >= 0) & (down < self.image[1]),
                (across >= 0) & (across < self.image[2]),
            )
            inside = (in_rows[:, :, None] & in_columns[:, None]).flatten(1)
            vars(self)["_located"] = (
                (down[:, :, None] * self.image[2] + across[:, None]).flatten(1) * inside,
                inside,
            )
        return vars(self)["_located"]


def patch_layout(graph: Graph, top: int) -> tuple[tuple[int, ...], float] | None:
    """The image shape of ``top``, and the share of the input that one unit sees, if patches suit this node.

    They do where all before it is planar convolutions, sums and activations whose branches keep step, and
    the share is under a half.
    """
    #: By node: its image, the stride between its cells on the input, and the side of their receptive fields.
    views: dict[int, tuple[tuple[int, ...], tuple[int, ...], int]] = {}
    area = 0
    for at in graph.ancestors(top):
        operator, inputs = graph.nodes[at].operator, graph.nodes[at].inputs
        known = [views[source] for source in inputs if source in views]
        if isinstance(operator, Convolution):
            image, stride, side = known[0] if known else (operator.input_shape, (1, 1), 1)
            whole_input = graph.nodes[inputs[0]].width == math.prod(image)
            if len(image) != 3 or operator.is_transposed or image != operator.input_shape or not whole_input:
                return None
            side += (max(operator.weight.shape[2:]) - 1) * max(operator.dilation) * max(stride)
            views[at] = (
                operator.output_shape,
                tuple(a * b for a, b in zip(stride, operator.stride, strict=True)),
                side,
            )
            area = area or image[1] * image[2]
        elif not isinstance(operator, Sum | Activation) or len(known) not in (0, len(inputs)):
            return None
        elif known:
            if any(view[:2] != known[0][:2] for view in known):
                return None
            views[at] = max(known)
    first = [graph.nodes[at] for at in views if graph.nodes[at].inputs[0] not in views]
    if top not in views or len({node.operator.input_shape for node in first}) > 1:  # type: ignore[attr-defined]
        return None
    share = views[top][2] ** 2 / area
    return (views[top][0], share) if share < 0.5 else None
