"""A module as a chain of layers that bounds know, or the name of what is in the way."""

import copy
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor, fx, nn

from rhobust._utils.errors import InputError
from rhobust.models.network.layers import (
    Affine,
    Averaging,
    Convolution,
    Dense,
    Elementwise,
    Layer,
    ReLU,
    Reshape,
)
from rhobust.models.network.scores import SQUASHES, probing

_MODULES: dict[type, str] = {
    nn.ReLU: "relu",
    nn.Softmax: "softmax",
    nn.LogSoftmax: "log_softmax",
    nn.Sigmoid: "sigmoid",
    **dict.fromkeys(
        (nn.Identity, nn.Flatten, nn.Unflatten, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d), "view"
    ),
    **dict.fromkeys((nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d, nn.ZeroPad1d, nn.ZeroPad2d), "mean"),
    **dict.fromkeys((nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool3d), "mean"),
}
_RESHAPES = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous", "clone")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "div", "neg")
#: Makes a layer from the weights as they are at that moment; its argument gives a tensor the bounds' type.
Maker = Callable[[Callable[[Any], Any]], Layer]


class UnknownLayerError(InputError):
    """The module holds something that the bounds do not know."""


class Chain:
    """A module traced once, in evaluation mode. ``layers`` reads its current weights, with their gradients."""

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        for name, module in model.named_modules():
            if module._forward_hooks or module._forward_pre_hooks:
                raise UnknownLayerError(
                    f"the forward hook on {name or 'the model'} ({type(module).__name__})"
                )
        with probing(model), torch.no_grad():
            root = (
                nn.Sequential(copy.copy(model))
                if type(model).__module__.startswith("torch.nn")
                else copy.copy(model)
            )
            try:
                graph = fx.Tracer().trace(root)
            except Exception as error:  # tracing runs the user's code, which may raise anything
                raise UnknownLayerError(
                    f"{type(model).__name__}, which torch.fx cannot trace ({error})"
                ) from None
            self._makers = self._read(root, graph, example[:1].expand(3, *example.shape[1:]).clone())

    def layers(self, dtype: torch.dtype) -> list[Layer]:
        def cast(value: Any) -> Any:
            return value.to(dtype) if isinstance(value, Tensor) else value

        return [make(cast) for make in self._makers]

    def _read(self, root: nn.Module, graph: fx.Graph, example: Tensor) -> list[Maker]:
        run = fx.Interpreter(root, graph=graph, garbage_collect_values=False)
        run.run(example)
        nodes, makers = list(graph.nodes), []
        current, squashed = nodes[0], ""
        varying = {current}
        for node in nodes[1:]:
            sources = [source for source in node.all_input_nodes if source in varying]
            module = root.get_submodule(str(node.target)) if node.op == "call_module" else None
            name = getattr(node.target, "__name__", str(node.target))
            title = (
                f"{type(module).__name__} (layer {str(node.target).removeprefix('0.')})"
                if module is not None
                else name
            )
            if node.op == "output" and node.args[0] is current:
                break
            if not sources or (name in ("size", "dim") or (name == "getattr" and node.args[1] == "shape")):
                continue
            once = sum(arg is current for arg in (*node.args, *node.kwargs.values())) == 1
            if sources != [current] or not once or node.op == "output":
                raise UnknownLayerError(f"{title}, which joins branches, so the model is not a chain")
            name = _MODULES.get(type(module), "") if module is not None else name.removesuffix("_")
            before, after = run.env[current], run.env[node]
            if squashed and name not in _RESHAPES:
                raise UnknownLayerError(squashed)
            if not isinstance(after, Tensor) or after.shape[:1] != (3,):
                raise UnknownLayerError(title)
            if name in SQUASHES and getattr(module, "dim", node.kwargs.get("dim", (*node.args, None)[1])) in (
                None,
                1,
                -1,
            ):
                squashed = title  # at the end it changes no decision
            elif (
                make := _module_maker(module, before)
                if module is not None and not name
                else _maker(name, node, run, current, module)
            ):
                makers.append(make)
            else:
                raise UnknownLayerError(title)
            varying.add(current := node)
        return makers


def _module_maker(module: Any, before: Tensor) -> Maker | None:
    kind = type(module)
    if kind is nn.Linear:
        return lambda cast: Dense(cast(module.weight), cast(module.bias))
    if kind in (nn.Conv1d, nn.Conv2d, nn.Conv3d) and module.padding_mode == "zeros":
        settings = (module.stride, module.padding, module.dilation, module.groups)
        return lambda cast: Convolution(cast(module.weight), cast(module.bias), *settings)
    if kind in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d) and module.running_mean is not None:
        return partial(_batch_norm, module, (-1, *[1] * (before.dim() - 2)))
    return None


def _batch_norm(module: Any, shape: tuple[int, ...], cast: Callable) -> Affine:
    factor = torch.rsqrt(cast(module.running_var) + module.eps) * (
        1 if module.weight is None else cast(module.weight)
    )
    bias = (0 if module.bias is None else cast(module.bias)) - cast(module.running_mean).clone() * factor
    return Elementwise(factor.reshape(shape), bias.reshape(shape))


def _maker(name: str, node: fx.Node, run: fx.Interpreter, current: fx.Node, module: Any) -> Maker | None:
    before, after = run.env[current], run.env[node]

    def value(argument: Any) -> Any:
        """A constant argument. One that comes from the module's own tensors is worked out afresh."""
        if not isinstance(argument, fx.Node) or not isinstance(run.env[argument], Tensor):
            return run.env[argument] if isinstance(argument, fx.Node) else argument
        if argument.op == "get_attr":
            return reduce(getattr, str(argument.target).split("."), run.module)
        return getattr(run, argument.op)(
            argument.target, *fx.node.map_arg((argument.args, argument.kwargs), value)
        )

    def others(cast: Callable) -> tuple[Any, Any]:
        return fx.node.map_arg((node.args[1:], node.kwargs), lambda argument: cast(value(argument)))

    first = bool(node.args) and node.args[0] is current
    if name == "relu":
        return lambda cast: ReLU()
    inactive = name.startswith("dropout") and node.kwargs.get("training", True) is False
    if (name in _RESHAPES or inactive) and first and after.dtype == before.dtype:
        return lambda cast: Reshape(after.shape[1:])
    if (name == "mean" or "avg_pool" in name) and first and not getattr(module, "divisor_override", None):
        args, named = others(lambda tensor: tensor)

        def average(x: Tensor) -> Tensor:
            return module(x) if module is not None else getattr(run, node.op)(node.target, (x, *args), named)

        ones = average(torch.ones_like(before))
        return (
            (lambda cast: Averaging(average, before[0].numel()))
            if 0 <= ones.min() <= ones.max() <= 1.001
            else None
        )
    if name in ("linear", "conv1d", "conv2d", "conv3d") and first:
        kind: Any = Dense if name == "linear" else Convolution

        def build(weight: Tensor, bias: Tensor | None = None, *settings: Any, **named: Any) -> Layer:
            return kind(weight, bias, *settings, **named)

        return lambda cast: build(*others(cast)[0], **others(cast)[1])
    if (
        name in _ARITHMETIC
        and not node.kwargs
        and after.shape == before.shape
        and (first or "div" not in name)
    ):
        constant = 0 if name == "neg" else node.args[1 if first else 0]

        def arithmetic(cast: Callable) -> Layer:
            other = cast(torch.as_tensor(value(constant), dtype=torch.float64, device=before.device))
            sign = torch.ones_like(other.flatten()[0]) * (
                -1 if name == "neg" or (name == "sub" and not first) else 1
            )
            if name in ("add", "sub", "neg"):
                return Elementwise(sign, -other if name == "sub" and first else other)
            return Elementwise(other if name == "mul" else 1 / other, None)

        return arithmetic
    return None
