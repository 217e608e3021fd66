"""The rules for Torch's operators that work cell by cell.

A rule takes ``Cells`` and the operator's arguments, among which a ``Value`` stands for a tensor that depends
on the input. It adds nodes and gives the last.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rhobust.models.network.operators import activations
from rhobust.models.network.operators.affine import Convolution, Dense, Sum
from rhobust.models.network.operators.rewritten import Clip, LeakyReLU, Maximum, Product
from rhobust.models.network.precision import EXACT, Precision
from rhobust.models.network.reading.builder import Builder, Fetch, Maker, Traced, UnsupportedError, own_cells


class Value(NamedTuple):
    node: int


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells of a result that belong to the first row."""

    builder: Builder
    shape: torch.Size
    positions: Tensor
    precision: Precision

    def add(self, make: Maker, *inputs: Value, exact: bool = False) -> Value:
        """A node over these cells. It is ``exact`` if the model does not round there."""
        nodes, precision = [value.node for value in inputs], EXACT if exact else self.precision
        return Value(self.builder.add(make, nodes, len(self.positions), precision))

    def of(self, tensor: Tensor) -> Tensor:
        """A tensor that broadcasts against the result, on these cells."""
        return tensor.expand(self.shape).flatten()[self.positions.to(tensor.device)]

    def joined_terms(self, *values: Any) -> int:
        """The length of the longest sum of products that a runtime could add the other operands into."""
        operators = [self.builder.nodes[value.node].operator for value in values if isinstance(value, Value)]
        products = [each.fan_in for each in operators if isinstance(each, Dense | Convolution)]
        return max(products + [each.joined_terms for each in operators if isinstance(each, Sum)], default=0)


def apply(rule: Callable[..., Value], builder: Builder, result: Tensor, *arguments: Any) -> Tensor:
    """The numbers of the result's cells."""
    traced = [argument for argument in arguments if isinstance(argument, Traced)]
    if not all(operand.values.is_floating_point() for operand in traced):
        raise UnsupportedError("on whole numbers")
    own, units = own_cells([operand.units.expand(result.shape) for operand in traced])
    if own.any():
        cells = Cells(builder, result.shape, own.flatten().nonzero()[:, 0], builder.precision(result))
        values = (
            Value(builder.node_for(a.moved(cells.of))) if isinstance(a, Traced) else a for a in arguments
        )
        units[own] = builder.units(rule(cells, *values).node)
    return units


def _constants(*values: Any) -> None:
    if any(isinstance(value, Value) for value in values):
        raise UnsupportedError("with a second argument that depends on the input")


def _linear(cells: Cells, first: Any, first_factor: float, second: Any, second_factor: float) -> Value:
    """first_factor·first + second_factor·second."""
    if not (first_factor and second_factor):
        raise UnsupportedError("with a factor of 0")
    joined = cells.joined_terms(first, second)
    if not isinstance(first, Value):
        return _linear(cells, second, second_factor, first, first_factor)
    if isinstance(second, Value):
        return cells.add(lambda _: Sum((first_factor, second_factor), joined_terms=joined), first, second)
    return cells.add(
        lambda fetch: Sum((first_factor,), cells.of(second_factor * fetch(second)), joined_terms=joined),
        first,
    )


def add(cells: Cells, first: Any, second: Any, alpha: float = 1.0) -> Value:
    return _linear(cells, first, 1.0, second, alpha)


def multiply(cells: Cells, first: Any, second: Any) -> Value:
    if not isinstance(first, Value):
        first, second = second, first
    if not isinstance(second, Value):
        return cells.add(lambda fetch: Sum((cells.of(fetch(second)),)), first)
    if first == second:
        return cells.add(lambda _: activations.Square(), first)
    plus = cells.add(lambda _: Sum((1.0, 1.0)), first, second, exact=True)
    minus = cells.add(lambda _: Sum((1.0, -1.0)), first, second, exact=True)
    squares = (cells.add(lambda _: activations.Square(), value, exact=True) for value in (plus, minus))
    return cells.add(lambda _: Product((0.0, 0.0, 0.25, -0.25)), first, second, *squares)


def _divide(cells: Cells, value: Value, divisor: Any, rounding_mode: str | None = None) -> Value:
    _constants(divisor)
    if rounding_mode:
        raise UnsupportedError("that rounds")
    return cells.add(lambda fetch: Sum((cells.of(1 / fetch(divisor)),)), value)


def _power(cells: Cells, value: Value, exponent: Any) -> Value:
    if isinstance(exponent, Value | Tensor) or exponent not in (1, 2, 3):
        raise UnsupportedError("with an exponent other than 1, 2 or 3")
    return value if exponent == 1 else multiply(cells, value, _power(cells, value, exponent - 1))


def rounded(cells: Cells, value: Value) -> Value:
    """A cast to a coarser type."""
    return cells.add(lambda _: Sum((1.0,)), value)


def _relu(cells: Cells, value: Value) -> Value:
    return cells.add(lambda _: activations.ReLU(), value, exact=True)


def _leaky_relu(cells: Cells, value: Value, slope: Any) -> Value:
    _constants(slope)

    def make(fetch: Fetch) -> LeakyReLU:
        slopes = cells.of(fetch(slope))
        return LeakyReLU((slopes, 1 - slopes))

    return cells.add(make, value, _relu(cells, value))


def maximum(cells: Cells, first: Any, second: Any) -> Value:
    if not isinstance(first, Value):
        first, second = second, first
    if not isinstance(second, Value):
        return _clip(cells, first, second, 1.0)
    excess = _relu(cells, cells.add(lambda _: Sum((-1.0, 1.0)), first, second, exact=True))
    return cells.add(lambda _: Maximum((1.0, 0.0, 1.0)), first, second, excess, exact=True)


def _minimum(cells: Cells, first: Any, second: Any) -> Value:
    if not isinstance(first, Value):
        first, second = second, first
    if not isinstance(second, Value):
        return _clip(cells, first, second, -1.0)
    return _negative(cells, maximum(cells, _negative(cells, first), _negative(cells, second)))


def _negative(cells: Cells, value: Value) -> Value:
    return cells.add(lambda _: Sum((-1.0,)), value, exact=True)


def _clip(cells: Cells, value: Value, limit: Any, side: float) -> Value:
    """Keep a value above (``side`` 1) or below (−1) a constant."""
    if not isinstance(limit, Tensor) and limit in (None, -side * torch.inf):
        return value
    if not isinstance(limit, Tensor) and limit == 0 and side > 0:
        return _relu(cells, value)
    excess = cells.add(lambda fetch: Sum((-side,), cells.of(side * fetch(limit))), value, exact=True)
    return cells.add(
        lambda fetch: Clip((1.0, side), limit=cells.of(fetch(limit))), value, _relu(cells, excess)
    )


def _clamp(cells: Cells, value: Any, low: Any, high: Any) -> Value:
    return _minimum(cells, maximum(cells, value, low), high)


def _hard_sigmoid(cells: Cells, value: Value) -> Value:
    return _clamp(cells, add(cells, multiply(cells, value, 1 / 6), 0.5), 0, 1)


def _activation(activation: activations.Activation) -> Callable[..., Value]:
    return lambda cells, value: cells.add(lambda _: activation, value)


def _gelu(cells: Cells, value: Value, approximate: str) -> Value:
    return _activation(activations.TanhGELU() if approximate == "tanh" else activations.GELU())(cells, value)


def _elu(cells: Cells, value: Value, alpha: float, scale: float, input_scale: float) -> Value:
    if (alpha, scale, input_scale) != (1, 1, 1):
        raise UnsupportedError("with a scale other than 1")
    return _activation(activations.ELU())(cells, value)


def _batch_norm(
    cells: Cells,
    value: Value,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    _: float,
    eps: float,
) -> Value:
    if training or mean is None:
        raise UnsupportedError("without running statistics")
    _constants(weight, bias, mean, variance)

    def by_channel(tensor: Tensor) -> Tensor:
        return cells.of(tensor.reshape(-1, *[1] * (len(cells.shape) - 2)))

    def make(fetch: Fetch) -> Sum:
        factor = torch.rsqrt(fetch(variance) + eps) * fetch(1 if weight is None else weight)
        shift, centre = fetch(0 if bias is None else bias), fetch(mean) * factor
        return Sum(
            (by_channel(factor),), by_channel(shift - centre), by_channel(shift.abs() + centre.abs()), joined
        )

    joined = cells.joined_terms(value)
    return cells.add(make, value)


def _fixed_batch_norm(cells: Cells, *arguments: Any) -> Value:
    return _batch_norm(cells, *arguments[:5], False, *arguments[5:])  # type: ignore[call-arg]


#: By the operator's name in ATen, or by its name and overload.
RULES: dict[str, Callable[..., Value]] = {
    "add": add,
    "sub": lambda cells, first, second, alpha: _linear(cells, first, 1.0, second, -alpha),
    "rsub": lambda cells, first, second, alpha: _linear(cells, first, -alpha, second, 1.0),
    "mul": multiply,
    "div": _divide,
    "neg": _negative,
    "pow": _power,
    "relu": _relu,
    "leaky_relu": _leaky_relu,
    "_prelu_kernel": _leaky_relu,
    "abs": lambda cells, value: _leaky_relu(cells, value, -1),
    "maximum": maximum,
    "minimum": _minimum,
    "clamp": _clamp,
    "hardtanh": _clamp,
    "clamp_min": maximum,
    "clamp_max": _minimum,
    "hardsigmoid": _hard_sigmoid,
    "hardswish": lambda cells, value: multiply(cells, value, _hard_sigmoid(cells, value)),
    "sigmoid": _activation(activations.Sigmoid()),
    "tanh": _activation(activations.Tanh()),
    "erf": _activation(activations.Erf()),
    "silu": _activation(activations.SiLU()),
    "gelu": _gelu,
    "elu": _elu,
    "native_batch_norm": _batch_norm,
    "cudnn_batch_norm": _batch_norm,
    "_native_batch_norm_legit.default": _batch_norm,
    "_native_batch_norm_legit_no_training": _fixed_batch_norm,
    "_batch_norm_no_update": _fixed_batch_norm,
}
