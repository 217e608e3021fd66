"""The rules for Torch's operators that combine many cells: products, convolutions, pooling and softmax.

A rule takes the builder, the operator's result and its arguments, and numbers the cells of the result.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rhobust.models.network.operators import Convolution, Dense
from rhobust.models.network.reading import elementwise
from rhobust.models.network.reading.builder import CONSTANT, Builder, Fetch, Softmax, Traced, UnsupportedError


def _dense(
    builder: Builder, result: Tensor, rows: Traced, weight: Callable[[Fetch], Tensor], bias: Any
) -> Tensor:
    """rows·weightᵀ + bias along the last axis, as (runs, outputs)."""
    size = len(weight(builder.fetch))

    def build(node: int, runs: int) -> int:
        def make(fetch: Fetch) -> Dense:
            return Dense(
                weight(fetch), None if bias is None else fetch(bias).flatten().expand(size).repeat(runs)
            )

        return builder.add(make, [node], runs * size, builder.precision(result, "matmul"))

    return builder.on_slices(rows.moved(lambda part: part.reshape(-1, part.shape[-1])), size, build)


def _product(builder: Builder, result: Tensor, left: Any, right: Any, bias: Any = None) -> Tensor:
    """mm, mv, dot and bmm, with a constant on one side."""
    if isinstance(left, Traced) == isinstance(right, Traced):
        raise UnsupportedError("where both factors depend on the input, or neither")
    constant = right if isinstance(left, Traced) else left
    if constant.dim() == 3 and not (constant == constant[:1]).all():
        raise UnsupportedError("with a different matrix for each slice")

    def matrix(fetch: Fetch) -> Tensor:
        values = fetch(constant)[0] if constant.dim() == 3 else fetch(constant)
        return values[None] if values.dim() == 1 else values.T if constant is right else values

    if isinstance(left, Traced):
        return _dense(builder, result, left, matrix, bias).reshape(result.shape)
    if right.units.dim() == 1 or result.dim() < 2:
        return _dense(builder, result, right.moved(lambda part: part.movedim(0, -1)), matrix, None).reshape(
            result.shape
        )
    return (
        _dense(builder, result, right.moved(lambda part: part.mT), matrix, None).reshape(result.mT.shape).mT
    )


def _product_plus(
    builder: Builder, result: Tensor, bias: Any, left: Any, right: Any, beta: float, alpha: float
) -> Tensor:
    """addmm and addmv."""
    if (beta, alpha) != (1, 1):
        raise UnsupportedError("with a factor other than 1")
    by_column = isinstance(bias, Tensor) and (bias.numel() == 1 or bias.shape == result.shape[1:])
    if by_column and isinstance(left, Traced):
        return _product(builder, result, left, right, bias)
    product = Traced(_product(builder, result, left, right), _values(left) @ _values(right))
    return elementwise.apply(elementwise.add, builder, result, product, bias)


def _values(operand: Traced | Tensor) -> Tensor:
    return operand.values if isinstance(operand, Traced) else operand


def _convolution(
    builder: Builder, result: Tensor, images: Any, weight: Any, bias: Any, *settings: Any
) -> Tensor:
    if not isinstance(images, Traced):
        raise UnsupportedError("whose weights depend on the input")
    stride, padding, dilation = (_for_each_axis(setting, result.dim() - 2) for setting in settings[:3])
    is_transposed, extra_padding, groups = settings[3:6]
    if is_transposed and max(extra_padding) >= min(stride):
        raise UnsupportedError("whose output padding reaches its stride")
    shapes = tuple(images.units.shape[1:]), tuple(result.shape[1:])
    size = math.prod(shapes[1])

    def build(node: int, count: int) -> int:
        def make(fetch: Fetch) -> Convolution:
            offsets = (
                None if bias is None else fetch(bias)[:, None].expand(count, -1, size // len(bias)).flatten()
            )
            return Convolution(
                fetch(weight), offsets, *shapes, stride, padding, dilation, groups, is_transposed
            )

        return builder.add(make, [node], count * size, builder.precision(result, "conv"))

    return builder.on_slices(images, size, build).reshape(result.shape)


def _for_each_axis(setting: Sequence[int] | int, axes: int) -> tuple[int, ...]:
    values = (setting,) if isinstance(setting, int) else tuple(setting)
    return values * axes if len(values) == 1 else values


def _largest(builder: Builder, result: Tensor, windows: Traced) -> Tensor:
    """The maximum along the last axis, as a tournament of pairs."""
    while (count := windows.units.shape[-1]) > 1:
        half = count // 2
        first, second, odd = map(Traced, *(part.split([half, half, count % 2], dim=-1) for part in windows))
        values = first.values.maximum(second.values)
        winners = Traced(elementwise.apply(elementwise.maximum, builder, values, first, second), values)
        windows = Traced(*(torch.cat(parts, dim=-1) for parts in zip(winners, odd, strict=True)))
    return windows.units.reshape(result.shape)


def _total(builder: Builder, result: Tensor, windows: Traced, factors: Tensor | float | None) -> Tensor:
    """The sum along the last axis, times ``factors``."""
    count = windows.units.shape[-1]
    units = _dense(builder, result, windows, lambda fetch: fetch(1.0).repeat(1, count), None).reshape(
        result.shape
    )
    if factors is None:
        return units
    sums = Traced(units, windows.values.sum(dim=-1).reshape(result.shape))
    return elementwise.apply(elementwise.multiply, builder, result, sums, factors)


def _along(cells: Traced, axes: Sequence[int] | int | None) -> Traced:
    """The cells with some axes, or all, joined into the last."""
    chosen = [axes] if isinstance(axes, int) else list(axes or range(cells.units.dim()))
    last = list(range(-len(chosen), 0))
    return cells.moved(lambda part: part.movedim(chosen, last).flatten(-len(chosen)))


def _sum(builder: Builder, result: Tensor, cells: Traced, axes: Any, *_: Any, mean: bool = False) -> Tensor:
    if result.dtype != cells.values.dtype:
        raise UnsupportedError("in another type")
    windows = _along(cells, axes)
    return _total(builder, result, windows, 1 / windows.units.shape[-1] if mean else None)


def _windows(
    images: Traced, result: Tensor, axes: int, settings: Sequence[Any] | None
) -> tuple[Traced, Tensor]:
    """Each pooling window's cells along a last axis, and flags for those that are real.

    A cell in the padding repeats one that is real. ``settings`` are kernel, stride, padding and dilation, or
    None for adaptive pooling.
    """
    real = torch.ones_like(images.units, dtype=torch.bool)
    first = images.units.dim() - axes
    for axis in range(axes):
        length, count = images.units.shape[first + axis], result.shape[first + axis]
        steps = torch.arange(count, device="cpu")[:, None]
        if settings is None:
            starts, ends = steps * length // count, ((steps + 1) * length + count - 1) // count
            places = starts + torch.arange(int((ends - starts).max()), device="cpu")
            inside = places < ends
        else:
            kernel, stride, padding, dilation = (
                _for_each_axis(each or settings[0], axes)[axis] for each in settings
            )
            places = steps * stride - padding + dilation * torch.arange(kernel, device="cpu")
            inside = (places >= 0) & (places < length)
        places = places.where(inside, places.gather(1, inside.int().argmax(dim=1, keepdim=True)))
        pick = partial(_picked, axis=first + axis, places=places)
        images = images.moved(pick)
        real = pick(real) & inside.reshape(count, *[1] * (axes - 1), -1)
    return images.moved(lambda part: part.flatten(-axes)), real.flatten(-axes)


def _picked(tensor: Tensor, axis: int, places: Tensor) -> Tensor:
    picked = tensor.index_select(axis, places.flatten().to(tensor.device))
    return picked.unflatten(axis, places.shape).movedim(axis + 1, -1)


def _max_pool(axes: int, builder: Builder, result: Tensor, images: Traced, *settings: Any) -> Tensor:
    return _largest(
        builder, result, _windows(images, result, axes, settings[:4] if len(settings) > 1 else None)[0]
    )


def _average_pool(axes: int, builder: Builder, result: Tensor, images: Traced, *settings: Any) -> Tensor:
    adaptive = len(settings) == 1
    windows, real = _windows(images, result, axes, None if adaptive else (*settings[:3], 1))
    windows = Traced(windows.units.where(real, CONSTANT), windows.values * real.to(result.device))
    ones = torch.ones_like(images.units, dtype=torch.float64)
    shares = 1.0 if adaptive else getattr(torch.ops.aten, f"avg_pool{axes}d")(ones, *settings)
    return _total(builder, result, windows, shares / real.sum(dim=-1).double())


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
    **dict.fromkeys(("mm", "mv", "dot", "bmm"), _product),
    **dict.fromkeys(("addmm", "addmv"), _product_plus),
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    **dict.fromkeys(
        ("amax", "max.dim"), lambda b, result, cells, axes, _: _largest(b, result, _along(cells, axes))
    ),
    "sum.dim_IntList": _sum,
    "mean.dim": partial(_sum, mean=True),
    **{
        name.format(n): partial(_max_pool, n)
        for n in (2, 3)
        for name in ("max_pool{}d_with_indices", "adaptive_max_pool{}d")
    },
    **{
        name.format(n): partial(_average_pool, n)
        for n in (2, 3)
        for name in ("avg_pool{}d", "_adaptive_avg_pool{}d")
    },
    "_softmax": partial(_softmax, is_log=False),
    "_log_softmax": partial(_softmax, is_log=True),
}
