"""The rules for Torch's pooling, sums, maxima and softmax. They are called as those of ``products`` are."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rhobust.models.network.reading import elementwise
from rhobust.models.network.reading.builder import CONSTANT, Builder, Softmax, Traced, UnsupportedError
from rhobust.models.network.reading.products import convolution, dense, for_each_axis

#: Max-pooling over a window of up to so many cells gets a node for each, which keeps the image's layout.
_SMALL_WINDOW = 4


class _Window(NamedTuple):
    """A sliding window, with one entry for each axis."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    @classmethod
    def of(cls, axes: int, kernel: Any, stride: Any, padding: Any, dilation: Any = 1) -> "_Window":
        return cls(
            *(for_each_axis(setting, axes) for setting in (kernel, stride or kernel, padding, dilation))
        )


def _along(cells: Traced, axes: Sequence[int] | int | None) -> Traced:
    """The cells with some axes, or all, joined into the last."""
    chosen = [axes] if isinstance(axes, int) else list(axes or range(cells.units.dim()))
    last = list(range(-len(chosen), 0))
    return cells.moved(lambda part: part.movedim(chosen, last).flatten(-len(chosen)))


def _larger(builder: Builder, first: Traced, second: Traced) -> Traced:
    values = first.values.maximum(second.values)
    return Traced(elementwise.apply(elementwise.maximum, builder, values, first, second), values)


def _largest(builder: Builder, result: Tensor, runs: Traced) -> Tensor:
    """The maximum along the last axis, as a tournament of pairs."""
    while (count := runs.units.shape[-1]) > 1:
        first, second, odd = map(
            Traced, *(part.split([count // 2, count // 2, count % 2], dim=-1) for part in runs)
        )
        runs = Traced(
            *(torch.cat(parts, dim=-1) for parts in zip(_larger(builder, first, second), odd, strict=True))
        )
    return runs.units.reshape(result.shape)


def _maximum(builder: Builder, result: Tensor, cells: Traced, axes: Any, keepdim: bool) -> Tensor:
    return _largest(builder, result, _along(cells, axes))


def _total(builder: Builder, result: Tensor, runs: Traced, factors: Tensor | float | None) -> Tensor:
    """The sum along the last axis, times ``factors``."""
    count = runs.units.shape[-1]
    units = dense(builder, result, runs, lambda fetch: fetch(1.0).repeat(1, count)).reshape(result.shape)
    if factors is None:
        return units
    sums = Traced(units, runs.values.sum(dim=-1).reshape(result.shape))
    return elementwise.apply(elementwise.multiply, builder, result, sums, factors)


def _sum(builder: Builder, result: Tensor, cells: Traced, axes: Any, *_: Any, mean: bool = False) -> Tensor:
    if result.dtype != cells.values.dtype:
        raise UnsupportedError("in another type")
    runs = _along(cells, axes)
    return _total(builder, result, runs, 1 / runs.units.shape[-1] if mean else None)


def _places(length: int, count: int, window: _Window | None, axis: int) -> tuple[Tensor, Tensor]:
    """Along one axis: the places (windows, cells) that pooling reads, and flags for those that are real.

    A place in the padding repeats one that is real. Without a ``window`` the pooling is adaptive.
    """
    steps = torch.arange(count, device="cpu")[:, None]
    if window is None:
        starts, ends = steps * length // count, ((steps + 1) * length + count - 1) // count
        places = starts + torch.arange(int((ends - starts).max()), device="cpu")
        real = places < ends
    else:
        kernel, stride, padding, dilation = (setting[axis] for setting in window)
        places = steps * stride - padding + dilation * torch.arange(kernel, device="cpu")
        real = (places >= 0) & (places < length)
    return places.where(real, places.gather(1, real.int().argmax(dim=1, keepdim=True))), real


def _picked(tensor: Tensor, axis: int, places: Tensor) -> Tensor:
    picked = tensor.index_select(axis, places.flatten().to(tensor.device))
    return picked.unflatten(axis, places.shape).movedim(axis + 1, -1)


def _pooled_cells(images: Traced, result: Tensor, axes: int, window: _Window | None) -> tuple[Traced, Tensor]:
    """Each pooling window's cells along a last axis, and flags for those that are real."""
    real, first = torch.ones_like(images.units, dtype=torch.bool), images.units.dim() - axes
    for axis in range(axes):
        places, inside = _places(images.units.shape[first + axis], result.shape[first + axis], window, axis)
        pick = partial(_picked, axis=first + axis, places=places)
        images, real = images.moved(pick), pick(real) & inside.reshape(len(places), *[1] * (axes - 1), -1)
    return images.moved(lambda part: part.flatten(-axes)), real.flatten(-axes)


def _by_channel(
    builder: Builder, result: Tensor, images: Traced, weight: Tensor, window: _Window, exact: bool
) -> Tensor:
    """Pooling as a convolution of each channel with one ``weight``. Bounds then keep to receptive fields."""
    channels = result.shape[1]
    weight = weight.reshape(window.kernel).expand(channels, 1, *window.kernel)
    return convolution(builder, result, images, weight, None, *window[1:], False, 0, channels, exact=exact)


def _max_pool(axes: int, builder: Builder, result: Tensor, images: Traced, *settings: Any) -> Tensor:
    window = _Window.of(axes, *settings[:4]) if len(settings) > 1 else None
    cells, real = _pooled_cells(images, result, axes, window)
    count = real.shape[-1]
    if window is None or count > _SMALL_WINDOW or result.dim() != axes + 2 or not real.all():
        return _largest(builder, result, cells)
    picks = torch.eye(count, dtype=torch.float64, device="cpu")
    players = [
        Traced(_by_channel(builder, result, images, pick, window, exact=True), values)
        for pick, values in zip(picks, cells.values.unbind(dim=-1), strict=True)
    ]
    while len(players) > 1:
        players = [*players[2:], _larger(builder, *players[:2])]
    return players[0].units


def _average_pool(axes: int, builder: Builder, result: Tensor, images: Traced, *settings: Any) -> Tensor:
    window = _Window.of(axes, *settings[:3]) if len(settings) > 1 else None
    cells, real = _pooled_cells(images, result, axes, window)
    ones = torch.ones_like(images.units, dtype=torch.float64)
    shares = 1.0 if window is None else getattr(torch.ops.aten, f"avg_pool{axes}d")(ones, *settings)
    factors = shares / real.sum(dim=-1).double()
    if window is not None and result.dim() == axes + 2 and real.all():
        weight = factors.flatten()[0].repeat(math.prod(window.kernel))
        return _by_channel(builder, result, images, weight, window, exact=False)
    cells = Traced(cells.units.where(real, CONSTANT), cells.values * real.to(result.device))
    return _total(builder, result, cells, factors)


def _softmax(builder: Builder, result: Tensor, cells: Traced, axis: int, *_: Any, is_log: bool) -> Tensor:
    runs = _along(cells, axis)
    classes = runs.units.shape[-1]
    cause = "the bounds know a softmax only as the last step, over all the classes"

    def build(node: int, count: int) -> int:
        operator = Softmax(cause, count * classes, classes, is_log)
        return builder.add(lambda _: operator, [node], operator.width, builder.precision(result))

    units = builder.on_slices(runs.moved(lambda part: part.reshape(-1, classes)), classes, build)
    return units.reshape(runs.units.shape).movedim(-1, axis)


#: By the operator's name in ATen, or by its name and overload.
RULES: dict[str, Callable[..., Tensor]] = {
    "amax": _maximum,
    "max.dim": _maximum,
    "sum.dim_IntList": _sum,
    "mean.dim": partial(_sum, mean=True),
    **dict.fromkeys(("max_pool2d_with_indices", "adaptive_max_pool2d"), partial(_max_pool, 2)),
    **dict.fromkeys(("max_pool3d_with_indices", "adaptive_max_pool3d"), partial(_max_pool, 3)),
    **dict.fromkeys(("avg_pool2d", "_adaptive_avg_pool2d"), partial(_average_pool, 2)),
    **dict.fromkeys(("avg_pool3d", "_adaptive_avg_pool3d"), partial(_average_pool, 3)),
    "_softmax": partial(_softmax, is_log=False),
    "_log_softmax": partial(_softmax, is_log=True),
}
