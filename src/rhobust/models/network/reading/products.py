"""The rules for Torch's matrix products and convolutions.

A rule takes the builder, the operator's result and its arguments, and numbers the cells of the result.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from rhobust.models.network.operators.affine import Convolution, Dense
from rhobust.models.network.precision import EXACT
from rhobust.models.network.reading import elementwise
from rhobust.models.network.reading.builder import Builder, Fetch, Traced, UnsupportedError

Operand = Traced | Tensor


def dense(
    builder: Builder,
    result: Tensor,
    rows: Traced,
    weight: Callable[[Fetch], Tensor],
    bias: Tensor | None = None,
) -> Tensor:
    """rows·weightᵀ + bias along the last axis, as (runs, outputs)."""
    size = len(weight(builder.fetch))

    def build(node: int, runs: int) -> int:
        def make(fetch: Fetch) -> Dense:
            offsets = None if bias is None else fetch(bias).flatten().expand(size).repeat(runs)
            return Dense(weight(fetch), offsets)

        return builder.add(make, [node], runs * size, builder.precision(result, "matmul"))

    return builder.on_slices(rows.moved(lambda part: part.reshape(-1, part.shape[-1])), size, build)


def _matrix(constant: Operand, transposed: bool) -> Callable[[Fetch], Tensor]:
    """A vector, a matrix, or a stack of one matrix, as the weight of a dense layer."""
    if isinstance(constant, Traced):
        raise UnsupportedError("of two values that depend on the input")
    if constant.dim() == 3 and not (constant == constant[:1]).all():
        raise UnsupportedError("with a different matrix for each slice")

    def weight(fetch: Fetch) -> Tensor:
        values = fetch(constant)[0] if constant.dim() == 3 else fetch(constant)
        return values[None] if values.dim() == 1 else values.T if transposed else values

    return weight


def _product(
    builder: Builder, result: Tensor, left: Operand, right: Operand, bias: Tensor | None = None
) -> Tensor:
    """mm, mv, dot and bmm, with a constant on one side."""
    if isinstance(left, Traced):
        return dense(builder, result, left, _matrix(right, transposed=True), bias).reshape(result.shape)
    if not isinstance(right, Traced):
        raise UnsupportedError("of two constants")
    weight = _matrix(left, transposed=False)
    if right.units.dim() == 1:
        return dense(builder, result, right, weight).reshape(result.shape)
    return dense(builder, result, right.moved(lambda part: part.mT), weight).reshape(result.mT.shape).mT


def _product_plus(
    builder: Builder, result: Tensor, bias: Operand, left: Operand, right: Operand, beta: float, alpha: float
) -> Tensor:
    """addmm and addmv."""
    if (beta, alpha) != (1, 1):
        raise UnsupportedError("with a factor other than 1")
    if (
        isinstance(left, Traced)
        and isinstance(bias, Tensor)
        and (bias.numel() == 1 or bias.shape == result.shape[1:])
    ):
        return _product(builder, result, left, right, bias)
    first, second = (each.values if isinstance(each, Traced) else each for each in (left, right))
    product = Traced(_product(builder, result, left, right), first @ second)
    return elementwise.apply(elementwise.add, builder, result, product, bias)


def convolution(
    builder: Builder,
    result: Tensor,
    images: Operand,
    weight: Tensor,
    bias: Tensor | None,
    *settings: Any,
    exact: bool = False,
) -> Tensor:
    """``settings`` are stride, padding, dilation, whether it is transposed, output padding and groups."""
    if not isinstance(images, Traced):
        raise UnsupportedError("whose weights depend on the input")
    stride, padding, dilation = (for_each_axis(setting, result.dim() - 2) for setting in settings[:3])
    is_transposed, extra_padding, groups = settings[3:6]
    if is_transposed and any(map(int.__ge__, for_each_axis(extra_padding, len(stride)), stride)):
        raise UnsupportedError("whose output padding reaches its stride")
    shapes = tuple(images.units.shape[1:]), tuple(result.shape[1:])
    size, precision = math.prod(shapes[1]), EXACT if exact else builder.precision(result, "conv")

    def build(node: int, count: int) -> int:
        def make(fetch: Fetch) -> Convolution:
            offsets = None if bias is None else fetch(bias).repeat_interleave(size // len(bias)).repeat(count)
            return Convolution(
                fetch(weight), offsets, *shapes, stride, padding, dilation, groups, is_transposed
            )

        return builder.add(make, [node], count * size, precision)

    return builder.on_slices(images, size, build).reshape(result.shape)


def for_each_axis(setting: Sequence[int] | int, axes: int) -> tuple[int, ...]:
    """A stride, padding or the like, which may be given once for all axes."""
    values = (setting,) if isinstance(setting, int) else tuple(setting)
    return values * axes if len(values) == 1 else values


#: By the operator's name in ATen.
RULES: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("mm", "mv", "dot", "bmm"), _product),
    **dict.fromkeys(("addmm", "addmv"), _product_plus),
    **dict.fromkeys(("convolution", "_convolution"), convolution),
}
