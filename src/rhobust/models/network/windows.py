"""Which part of each layer a backward pass has to look at: all of it, or one unit's receptive field."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rhobust.models.network.layers import Affine, Convolution, Elementwise, Layer


class Whole:
    """Coefficients as wide as the layer, one set for each of ``rows``."""

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows

    def of_rows(self, values: Tensor) -> Tensor:
        """A batch's values, where the coefficients are."""
        return values[self.rows]

    def shared(self, values: Tensor) -> Tensor:
        """The same for values that all rows share."""
        return values

    def back(self, layer: Affine, weights: Tensor, shape: torch.Size) -> Tensor:
        """The coefficients on the layer's input, whose shape is given, from those on its output."""
        return layer.transposed(weights, shape)


class Patch(Whole):
    """Coefficients on a small window of an image, which grows as it goes back through convolutions."""

    def __init__(self, rows: Tensor, places: Tensor, shape: torch.Size) -> None:
        super().__init__(rows)
        self._corner = [places // shape[2], places % shape[2]]
        self._locate(shape, (1, 1))

    @staticmethod
    def pays(layers: list[Layer], shapes: list[torch.Size]) -> bool:
        """Whether these first layers of a chain keep a unit's receptive field well inside the image."""
        size = 1
        for layer in reversed(layers):
            if isinstance(layer, Convolution) and layer.planar:
                stride, _, dilation, _ = layer.planar
                size = (size - 1) * max(stride) + (max(layer.weight.shape[2:]) - 1) * max(dilation) + 1
            elif isinstance(layer, Affine) and not isinstance(layer, Elementwise):
                return False
        return len(shapes[0]) == 3 and 2 * size**2 < shapes[0][1] * shapes[0][2]

    def _locate(self, shape: torch.Size, window: tuple[int, ...]) -> Tensor:
        """Index the window's cells, and say which lie inside the image and not in its padding."""
        down, across = (
            c[:, None] + torch.arange(n, device=c.device) for c, n in zip(self._corner, window, strict=True)
        )
        in_rows, in_columns = (down >= 0) & (down < shape[1]), (across >= 0) & (across < shape[2])
        inside = in_rows[:, :, None] & in_columns[:, None]
        self._shape, self._cells = shape, (down[:, :, None] * shape[2] + across[:, None]) * inside
        return inside[:, None]

    def of_rows(self, values: Tensor) -> Tensor:
        cells = values.reshape(-1, *self._shape).permute(0, 2, 3, 1).reshape(-1, self._shape[0])
        return cells[self._cells + self.rows[:, None, None] * self._shape[1] * self._shape[2]].permute(
            0, 3, 1, 2
        )

    def shared(self, values: Tensor) -> Tensor:
        if values.shape[-2:].numel() == 1:
            return values
        return values.expand(1, *self._shape)[0].flatten(1).T[self._cells].permute(0, 3, 1, 2)

    def back(self, layer: Affine, weights: Tensor, shape: torch.Size) -> Tensor:
        if isinstance(layer, Elementwise):
            return weights * self.shared(layer.factor)
        assert isinstance(layer, Convolution) and layer.planar
        stride, padding, dilation, groups = layer.planar
        weights = F.conv_transpose2d(weights, layer.weight, stride=stride, dilation=dilation, groups=groups)
        self._corner = [c * s - p for c, s, p in zip(self._corner, stride, padding, strict=True)]
        return weights * self._locate(shape, weights.shape[2:])
