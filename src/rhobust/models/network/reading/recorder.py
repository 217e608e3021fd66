"""Watches the operators that Torch really runs, below all Python code, hooks and wrappers."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from rhobust.models.network.reading import elementwise, products, reductions
from rhobust.models.network.reading.builder import (
    CONSTANT,
    OTHER_ROW,
    Builder,
    Call,
    Traced,
    UnsupportedError,
)

_RULES = products.RULES | reductions.RULES
_RULES |= {name: partial(elementwise.apply, rule) for name, rule in elementwise.RULES.items()}
#: Operators that only copy cells. Run on the cells' numbers, they number their own result.
_COPIES = {
    *("clone", "cat", "stack", "index", "index_select", "gather", "flip", "roll", "repeat", "where.self"),
    *("constant_pad_nd", "masked_fill", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "im2col"),
    *("view_copy", "permute_copy", "slice_copy", "select_copy", "slice_scatter", "select_scatter"),
    *(f"{kind}{n}d" for kind in ("reflection_pad", "replication_pad", "upsample_nearest") for n in (1, 2, 3)),
}
#: Operators that take no more than a shape from their first argument.
_BLANKS = {
    "zero",
    "fill",
    *(name.format(n) for name in ("{}_like", "new_{}") for n in ("zeros", "ones", "empty", "full")),
}
#: Methods by which a tensor's numbers leave Torch without an operator.
_EXITS = {"numpy", "tolist", "data_ptr", "storage", "untyped_storage", "__array__", "__dlpack__"}


class _Storage(NamedTuple):
    """The numbers of a storage's cells. The storage is kept alive, so that no other takes its address."""

    storage: torch.UntypedStorage
    dtype: torch.dtype
    units: Tensor


class Recorder(TorchDispatchMode):
    """Builds the first row's graph from the operators that run on ``rows``.

    The cells' numbers are kept by storage, so views and changes in place need no rules.

    Attributes:
        obstacles: why the graph may hold for these rows only.
        draws: whether an operator took a random generator of its own.
    """

    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        self.builder, self.obstacles, self.draws, self.busy = Builder(rows), list[str](), False, False
        self._storages: dict[int, _Storage] = {}
        self._made = {_address(rows)}  # the storages that did not exist before
        units = torch.full(rows.shape, OTHER_ROW, device="cpu")
        units[0] = self.builder.units(0).reshape(rows.shape[1:])
        self._write(rows, units)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise Torch imports its compiler on first use, which takes over a second."""
        return False

    def follows(self, tensor: Tensor) -> bool:
        """Whether anything that depends on the input has been put in the tensor's storage."""
        return _address(tensor) in self._storages

    def read(self, tensor: Tensor) -> Traced | Tensor:
        """The tensor with its cells' numbers, if any of them depends on the input."""
        if not self.follows(tensor):
            return tensor
        if tensor.dtype != self._storages[_address(tensor)].dtype:
            self.obstacles.append("the model reads the bits of its input as another type")
            return tensor
        units = self._units(tensor).clone(memory_format=torch.contiguous_format)
        return Traced(units, tensor) if units.any() else tensor

    def _units(self, tensor: Tensor) -> Tensor:
        return self._storages[_address(tensor)].units.as_strided(
            tensor.shape, tensor.stride(), tensor.storage_offset()
        )

    def _write(self, tensor: Tensor, units: Tensor) -> None:
        if not tensor.numel():
            return
        if not _address(tensor):
            self.obstacles.append("the model turns its input into a sparse or otherwise special tensor")
            return
        if not self.follows(tensor):
            cells = tensor.untyped_storage().nbytes() // tensor.element_size()
            blank = torch.full((cells,), CONSTANT, device="cpu")
            self._storages[_address(tensor)] = _Storage(tensor.untyped_storage(), tensor.dtype, blank)
        self._units(tensor).copy_(units)

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        was_busy, self.busy = self.busy, True
        try:
            return self._record(func, args, kwargs or {})
        finally:
            self.busy = was_busy

    def _record(self, operator: OpOverload, args: tuple, kwargs: dict[str, Any]) -> Any:
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeImplicitAutograd"):
            with self:  # without autograd, as in inference mode, these arrive whole
                return operator.decompose(*args, **kwargs)
        self.draws |= any(isinstance(leaf, torch.Generator) for leaf in tree_leaves((args, kwargs)))
        only_views = operator.is_view or _name(operator) == "_unsafe_view" or _reshapes_in_place(operator)
        written = [] if only_views else _written(operator, args, kwargs)
        if any(_address(tensor) not in self._made for tensor in written if tensor.numel()):
            self.obstacles.append("the model changes its own tensors as it runs")
        if _name(operator) == "set":
            self.obstacles.append("the model sets a tensor's storage")
        operands = tree_map_only(Tensor, self.read, (args, kwargs))
        if written and _traced(operands):
            operands = _map_operands(self._kept, operands)

        result = operator(*args, **kwargs)
        if not written and (not only_views or _name(operator) == "lift_fresh"):
            self._made |= {_address(leaf) for leaf in tree_leaves(result) if isinstance(leaf, Tensor)}
        if not _traced(operands):
            self.builder.steps.append(Call(operator, args, kwargs, result))
        elif not only_views:
            self._on_traced(operator, operands[0], operands[1], result, written)
        return result

    def _kept(self, operand: Any) -> Any:
        """A copy of an operand, whose values may be about to be overwritten."""
        if isinstance(operand, Traced):
            return Traced(operand.units, operand.values.clone())
        if isinstance(operand, Tensor):
            self.builder.steps.append(call := Call(torch.clone, (operand,), {}, operand.clone()))
            return call.result
        return operand

    def _on_traced(
        self, operator: OpOverload, args: tuple, kwargs: dict[str, Any], result: Any, written: list[Tensor]
    ) -> None:
        """Number the first output by a rule. Any other output, and any without a rule, is unknown."""
        outputs = [leaf for leaf in tree_leaves(result) if leaf is not None]
        shaping = _traced(args[1:]) if _name(operator) == "index" else True
        shaped_by_input = torch.Tag.dynamic_output_shape in operator.tags and shaping
        if shaped_by_input or not all(isinstance(output, Tensor) for output in outputs):
            self.obstacles.append(f"the model's control flow depends on its input, by {_place(operator)}")
            return
        unknown, detail = list({id(tensor): tensor for tensor in outputs + written}.values()), ""
        try:
            if outputs and (units := self._by_rule(operator, args, kwargs, outputs[0])) is not None:
                self._write(unknown.pop(0), units)
        except UnsupportedError as error:
            detail = f" {error}"
        for tensor in filter(Tensor.numel, unknown):
            cause = f"the bounds do not know {_place(operator, detail)}"
            self._write(tensor, self.builder.unknown(cause, _traced((args, kwargs)), tensor.shape))

    def _by_rule(
        self, operator: OpOverload, args: tuple, kwargs: dict[str, Any], result: Tensor
    ) -> Tensor | None:
        """The numbers of the result's cells, or None if no rule covers the operator."""
        if operator.namespace != "aten" or not _address(result):
            return None
        overload = f"{_name(operator)}.{operator._overloadname}"
        name = overload if overload in _RULES or overload in _COPIES else _name(operator)
        arguments = _arguments(operator, args, kwargs)
        if name in _BLANKS and not _traced(arguments[1:]):
            return torch.tensor(CONSTANT, device="cpu")
        if name in ("_to_copy", "copy"):
            return self._cast(arguments[1 if name == "copy" else 0], result)
        if name in _COPIES and "out" not in kwargs:
            return _copied_units(operator, args, kwargs, result)
        return _RULES[name](self.builder, result, *arguments) if name in _RULES else None

    def _cast(self, source: Traced | Tensor, result: Tensor) -> Tensor:
        if not isinstance(source, Traced):
            return torch.tensor(CONSTANT, device="cpu")
        if _fits(source, result):
            return source.units
        return elementwise.apply(elementwise.rounded, self.builder, result, source)


def _fits(source: Traced, result: Tensor) -> bool:
    """Whether the result's type holds each value of the source's."""
    dtype = source.values.dtype
    return dtype.is_floating_point and torch.promote_types(dtype, result.dtype) == result.dtype


def _copied_units(operator: OpOverload, args: tuple, kwargs: dict[str, Any], result: Tensor) -> Tensor:
    """The numbers of the result's cells, for an operator that only copies cells."""

    def place(leaf: Any) -> Any:
        if isinstance(leaf, Traced):
            raise UnsupportedError("at places that depend on the input")
        return leaf.cpu() if isinstance(leaf, Tensor) else leaf

    def numbers(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return torch.full(leaf.shape, CONSTANT, dtype=torch.float64, device="cpu")
        if isinstance(leaf, Traced) and not _fits(leaf, result):
            raise UnsupportedError("into another type")
        return leaf.units.double() if isinstance(leaf, Traced) else leaf

    def replaced(name: str, value: Any) -> Any:
        if name == "value" and not isinstance(value, Tensor | Traced):  # the filling of pads and masks
            return CONSTANT
        return _map_operands(place if name in ("index", "indices", "mask", "condition") else numbers, value)

    names = (argument.name for argument in operator._schema.arguments)
    return operator(
        *map(replaced, names, args), **{name: replaced(name, each) for name, each in kwargs.items()}
    ).long()


class Exits(TorchFunctionMode):
    """Tells a recorder when numbers that depend on the input leave Torch."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        name, recorder = getattr(func, "__name__", ""), self.recorder
        if name in _EXITS and not recorder.busy and recorder.follows(args[0]):
            recorder.obstacles.append(f"the model takes its input out of Torch, by {name}()")
        return func(*args, **(kwargs or {}))


def _address(tensor: Tensor) -> int:
    """Which storage a tensor lies in. 0 if it has none that can be followed."""
    plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided and not tensor.is_nested
    return tensor.untyped_storage()._cdata if plain else 0


def _name(operator: OpOverload) -> str:
    """The same for an operator and for its form in place."""
    return operator._opname.removesuffix("_")


def _reshapes_in_place(operator: OpOverload) -> bool:
    return torch.Tag.inplace_view in operator.tags and _name(operator) not in ("set", "resize", "resize_as")


def _traced(operands: Any) -> list[Traced]:
    leaves = tree_leaves(operands, is_leaf=lambda leaf: isinstance(leaf, Traced))
    return [leaf for leaf in leaves if isinstance(leaf, Traced)]


def _map_operands(function: Callable[[Any], Any], operands: Any) -> Any:
    return tree_map(function, operands, is_leaf=lambda leaf: isinstance(leaf, Traced))


def _arguments(operator: OpOverload, args: tuple, kwargs: dict[str, Any]) -> list[Any]:
    """All of them in order, with their defaults and without ``out``."""
    rest = (argument for argument in operator._schema.arguments[len(args) :] if not argument.is_out)
    return [*args, *(kwargs.get(argument.name, argument.default_value) for argument in rest)]


def _written(operator: OpOverload, args: tuple, kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors that an operator changes."""
    schema = operator._schema.arguments
    given = dict(zip((argument.name for argument in schema), args, strict=False)) | kwargs
    changed = [
        given.get(argument.name)
        for argument in schema
        if argument.alias_info and argument.alias_info.is_write
    ]
    return [leaf for leaf in tree_leaves(changed) if isinstance(leaf, Tensor)]


def _place(operator: OpOverload, detail: str = "") -> str:
    """The operator's name, and that of the module that is running it."""
    frame, name = inspect.currentframe(), operator._opname.strip("_").removeprefix("native_")
    while frame is not None and not isinstance(frame.f_locals.get("self"), nn.Module):
        frame = frame.f_back
    name = "item" if name == "local_scalar_dense" else name
    return (
        f"{name}{detail}" if frame is None else f"{name}{detail} (in {type(frame.f_locals['self']).__name__})"
    )
