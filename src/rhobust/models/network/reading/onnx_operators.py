"""An ONNX graph as a Torch function, which is then traced like any other.

Each operator is a function of its inputs and then its attributes, with the specification's names and defaults.
So an attribute that later versions turned into an input binds to the same parameter.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional as F

from rhobust.models.base import UnreadableError


class OnnxFunction:
    """One output of an ONNX model, as a function of its only input."""

    def __init__(self, model: onnx.ModelProto, input_name: str, output_name: str) -> None:
        self._input, self._output = input_name, output_name
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self._opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
        self._nodes: list[onnx.NodeProto] = []
        needed = {output_name}
        for node in reversed(model.graph.node):
            if needed.intersection(node.output):
                needed.update(node.input)
                self._nodes.insert(0, node)
        for node in self._nodes:
            if node.op_type not in _OPERATORS or node.domain not in ("", "ai.onnx", "ai.onnx.ml"):
                raise UnreadableError(f"the bounds do not know the ONNX operator {node.op_type}")

    def __call__(self, rows: Tensor) -> Tensor:
        values: dict[str, Any] = {
            "": None,
            **{name: _value(tensor) for name, tensor in self._constants.items()},
            self._input: rows,
        }
        for node in self._nodes:
            attributes = {each.name: _value(helper.get_attribute_value(each)) for each in node.attribute}
            if node.op_type in ("Softmax", "LogSoftmax"):
                attributes["opset"] = self._opset
            if node.op_type == "Split":
                attributes["num_outputs"] = len(node.output)
            try:
                result = _OPERATORS[node.op_type](*(values[name] for name in node.input), **attributes)
            except (TypeError, KeyError, NotImplementedError):
                raise UnreadableError(
                    f"the bounds do not know this form of the ONNX operator {node.op_type}"
                ) from None
            values.update(zip(node.output, result if isinstance(result, tuple) else (result,), strict=False))
        return values[self._output]


def _value(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return torch.from_numpy(numpy_helper.to_array(value).copy())
    return value.decode() if isinstance(value, bytes) else value


def _numbers(values: Tensor | Sequence[int] | None) -> list[int]:
    return values.flatten().tolist() if isinstance(values, Tensor) else list(values or ())


def _only(condition: object) -> None:
    if not condition:
        raise NotImplementedError


def _padded(x: Tensor, pads: Sequence[int], value: float = 0.0, mode: str = "constant") -> Tensor:
    """ONNX lists the pads before each of the last axes, and then those after."""
    half = len(pads) // 2
    ends = [pad for axis in reversed(range(half)) for pad in (pads[axis], pads[half + axis])]
    return F.pad(x, ends, mode, value if mode == "constant" else None)


def _window(
    x: Tensor,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> tuple[list[int], list[int], list[int]]:
    """The strides, dilations and pads of a sliding window."""
    axes = len(kernel_shape)
    strides, dilations = list(strides or [1] * axes), list(dilations or [1] * axes)
    if not auto_pad.startswith("SAME"):
        return strides, dilations, list(pads or [0] * 2 * axes)
    sides = zip(x.shape[2:], kernel_shape, strides, dilations, strict=True)
    totals = [max(0, (math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n) for n, k, s, d in sides]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return strides, dilations, less + more if auto_pad == "SAME_UPPER" else more + less


def _even(x: Tensor, pads: list[int]) -> tuple[Tensor, list[int]]:
    """Torch pads both ends alike. Other padding is done first."""
    half = len(pads) // 2
    return (x, pads[:half]) if pads[:half] == pads[half:] else (_padded(x, pads), [0] * half)


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, group: int = 1, **window: Any) -> Tensor:
    window.setdefault("kernel_shape", weight.shape[2:])
    strides, dilations, pads = _window(x, **window)
    x, pads = _even(x, pads)
    return torch.convolution(x, weight, bias, strides, pads, dilations, False, [0] * len(pads), group)


def _max_pool(x: Tensor, ceil_mode: int = 0, storage_order: int = 0, **window: Any) -> Tensor:
    strides, dilations, pads = _window(x, **window)
    half = len(pads) // 2
    if pads[:half] != pads[half:]:  # a copy of the edge changes no maximum
        _only(not ceil_mode and max(dilations) == 1)
        x, pads = _padded(x, pads, mode="replicate"), [0] * len(pads)
    return getattr(F, f"max_pool{half}d")(
        x, window["kernel_shape"], strides, pads[:half], dilations, bool(ceil_mode)
    )


def _average_pool(x: Tensor, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any) -> Tensor:
    strides, dilations, pads = _window(x, **window)
    half = len(pads) // 2
    _only(max(dilations) == 1 and pads[:half] == pads[half:])
    pool = getattr(F, f"avg_pool{half}d")
    return pool(x, window["kernel_shape"], strides, pads[:half], bool(ceil_mode), bool(count_include_pad))


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Tensor:
    a, b = a.T if transA else a, alpha * (b.T if transB else b)
    return a @ b if c is None else torch.addmm(c if beta == 1 else beta * c, a, b)


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    training_mode: int = 0,
    **_: Any,
) -> Tensor:
    _only(not training_mode)
    return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _softmax(function: Callable, x: Tensor, opset: int, axis: int | None = None) -> Tensor:
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    return function(_flatten(x, 1 if axis is None else axis), 1).reshape(x.shape)


def _reduce(
    function: Callable, x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    if not _numbers(axes) and noop_with_empty_axes:
        return x
    return function(x, _numbers(axes) or list(range(x.dim())), bool(keepdims))


def _flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), -1)


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in enumerate(_numbers(shape))])


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    rank = x.dim() + len(_numbers(axes))
    return reduce(torch.unsqueeze, sorted(axis % rank for axis in _numbers(axes)), x)


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = _numbers(starts), _numbers(ends)
    cuts = zip(
        _numbers(axes) or range(len(starts)), starts, ends, _numbers(steps) or [1] * len(starts), strict=True
    )
    for axis, *cut in cuts:
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[slice(*cut)], dtype=torch.long))
    return x


def _split(x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int) -> tuple[Tensor, ...]:
    return x.split(_numbers(split) or math.ceil(x.shape[axis] / num_outputs), axis)


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= x.dim()
    picked = x.index_select(axis, indices.flatten() % x.shape[axis])
    return picked.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _pad(x: Tensor, pads: Any, value: Any = None, axes: None = None, mode: str = "constant") -> Tensor:
    _only(axes is None)
    before, after = _numbers(pads)[: x.dim()], _numbers(pads)[x.dim() :]
    if mode == "constant":
        return _padded(x, before + after, 0.0 if value is None else float(value))
    _only(not any(before[:2] + after[:2]))
    return _padded(x, before[2:] + after[2:], mode={"reflect": "reflect", "edge": "replicate"}[mode])


def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    low, high = (float(limit) if isinstance(limit, Tensor) else limit for limit in (min, max))
    return x if low is None and high is None else x.clamp(low, high)


def _constant(**value: Any) -> Tensor:
    return torch.as_tensor(*value.values())


def _cast(x: Tensor, to: int, saturate: int = 1) -> Tensor:
    return x.to(getattr(torch, helper.tensor_dtype_to_np_dtype(to).name))


def _dropout(x: Tensor, ratio: Any = None, training_mode: Any = None, **_: Any) -> Tensor:
    _only(not training_mode)
    return x


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Conv": _conv,
    "Gemm": _gemm,
    "MatMul": torch.matmul,
    "BatchNormalization": _batch_norm,
    "Scaler": lambda x, offset=(0.0,), scale=(1.0,): (x - torch.tensor(offset)) * torch.tensor(scale),
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Pow": lambda x, exponent: x ** (exponent.item() if exponent.numel() == 1 else exponent),
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Equal": torch.eq,
    "Where": torch.where,
    "Sqrt": torch.sqrt,
    "Neg": torch.neg,
    "Abs": torch.abs,
    "Sum": lambda *terms: reduce(torch.add, terms),
    "Max": lambda *terms: reduce(torch.maximum, terms),
    "Min": lambda *terms: reduce(torch.minimum, terms),
    "Relu": torch.relu,
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: torch.ops.aten._prelu_kernel(x, slope),
    "Clip": _clip,
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
    "Erf": torch.erf,
    "Gelu": F.gelu,
    "Elu": lambda x, alpha=1.0: F.elu(x, alpha),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": F.hardswish,
    "Softmax": partial(_softmax, torch.softmax),
    "LogSoftmax": partial(_softmax, torch.log_softmax),
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.dim())), keepdim=True),
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.dim())), keepdim=True),
    "ReduceSum": partial(_reduce, torch.sum),
    "ReduceMean": partial(_reduce, torch.mean),
    "ReduceMax": partial(_reduce, torch.amax),
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Transpose": lambda x, perm=(): x.permute(perm or list(reversed(range(x.dim())))),
    "Squeeze": lambda x, axes=None: x.squeeze(_numbers(axes) or list(range(x.dim()))),
    "Unsqueeze": _unsqueeze,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, _numbers(shape))),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Pad": _pad,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.long),
    "Constant": _constant,
    "ConstantOfShape": lambda shape, value=0.0: torch.as_tensor(value).reshape(()).expand(_numbers(shape)),
    "Cast": _cast,
    "Dropout": _dropout,
    "Identity": lambda x: x,
    "ZipMap": lambda x, **labels: x,
}
