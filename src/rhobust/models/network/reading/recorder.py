"""Watches the operators that Torch really runs, below all Python code, hooks and wrappers."""

import inspect
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from rhobust.models.network.reading import elementwise, layers
from rhobust.models.network.reading.builder import (
    CONSTANT,
    OTHER_ROW,
    Builder,
    Traced,
    Unknown,
    UnsupportedError,
)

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


class Call(NamedTuple):
    """An operation on constants, such as the scaling of a weight."""

    operator: Any
    args: tuple
    kwargs: dict[str, Any]
    result: Any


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
        #: By the address of a storage: a tensor that keeps it alive, and the numbers of its cells.
        self._storages: dict[int, tuple[Tensor, Tensor]] = {}
        self._made: set[int] = set()
        units = torch.full(rows.shape, OTHER_ROW, device="cpu")
        units[0] = self.builder.units(0).reshape(rows.shape[1:])
        self._write(rows, units)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise Torch imports its compiler on first use, which takes over a second."""
        return False

    def read(self, tensor: Tensor) -> Traced | Tensor:
        """The tensor with its cells' numbers, if any of them depends on the input."""
        if _address(tensor) not in self._storages:
            return tensor
        if tensor.dtype != self._storages[_address(tensor)][0].dtype:
            self.obstacles.append("the model reads the bits of its input as another type")
            return tensor
        units = self._units(tensor).clone(memory_format=torch.contiguous_format)
        return Traced(units, tensor) if units.any() else tensor

    def _units(self, tensor: Tensor) -> Tensor:
        return self._storages[_address(tensor)][1].as_strided(
            tensor.shape, tensor.stride(), tensor.storage_offset()
        )

    def _write(self, tensor: Tensor, units: Tensor) -> None:
        if not tensor.numel():
            return
        if not _address(tensor):
            self.obstacles.append("the model turns its input into a sparse or otherwise special tensor")
            return
        if _address(tensor) not in self._storages:
            cells = tensor.untyped_storage().nbytes() // tensor.element_size()
            self._storages[_address(tensor)] = tensor, torch.full((cells,), CONSTANT, device="cpu")
        self._units(tensor).copy_(units)

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        was_busy, self.busy = self.busy, True
        try:
            return self._record(func, args, kwargs or {})
        finally:
            self.busy = was_busy

    def _record(self, operator: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeImplicitAutograd"):
            with self:  # without autograd, as in inference mode, these arrive whole
                return operator.decompose(*args, **kwargs)
        self.draws |= any(isinstance(leaf, torch.Generator) for leaf in tree_leaves((args, kwargs)))
        written = _written(operator, args, kwargs)
        operands = tree_map_only(Tensor, self.read, (args, kwargs))
        traced = _traced(operands)
        if written and traced:  # keep the values that are about to be overwritten
            operands = tree_map(_copied, operands, is_leaf=lambda leaf: isinstance(leaf, Traced))
        result = operator(*args, **kwargs)
        if not traced:
            self._on_constants(Call(operator, args, kwargs, result), written)
        elif not operator.is_view and _name(operator) != "_unsafe_view" and not _reshapes_in_place(operator):
            self._on_traced(operator, *operands, result, written)
        return result

    def _on_constants(self, call: Call, written: list[Tensor]) -> None:
        kept = {_address(tensor) for tensor in written if tensor.numel()} - self._made - self._storages.keys()
        if kept and not _reshapes_in_place(call.operator):
            self.obstacles.append("the model changes its own tensors as it runs")
        if _name(call.operator) == "set":
            self.obstacles.append("the model sets a tensor's storage")
        if not written and (not call.operator.is_view or _name(call.operator) == "lift_fresh"):
            self._made |= {_address(leaf) for leaf in tree_leaves(call.result) if isinstance(leaf, Tensor)}
        for tensor in written:
            if _address(tensor) in self._storages:
                self._write(tensor, torch.tensor(CONSTANT, device="cpu"))
        self.builder.steps.append(call)

    def _on_traced(
        self, operator: Any, args: tuple, kwargs: dict[str, Any], result: Any, written: list[Tensor]
    ) -> None:
        outputs = [leaf for leaf in tree_leaves(result) if leaf is not None]
        leaks = torch.Tag.dynamic_output_shape in operator.tags and _name(operator) != "index"
        if leaks or not all(isinstance(output, Tensor) for output in outputs):
            self.obstacles.append(f"the model's control flow depends on its input, by {_place(operator)}")
            return
        unknown, detail = (
            [*outputs, *(tensor for tensor in written if all(tensor is not o for o in outputs))],
            "",
        )
        try:
            if outputs and (units := self._by_rule(operator, args, kwargs, outputs[0])) is not None:
                self._write(unknown.pop(0), units)
        except UnsupportedError as error:
            detail = f" {error}"
        for tensor in unknown:
            if tensor.numel():
                self._write(
                    tensor,
                    self._unknown(
                        f"the bounds do not know {_place(operator, detail)}", (args, kwargs), tensor
                    ),
                )

    def _unknown(self, cause: str, operands: Any, result: Tensor) -> Tensor:
        owners = self.builder.owners(torch.cat([operand.units.flatten() for operand in _traced(operands)]))
        operator = Unknown(cause, result.numel())
        node = self.builder.add(lambda _: operator, owners.clamp(min=0).unique().tolist(), result.numel())
        return self.builder.units(node).reshape(result.shape)

    def _by_rule(self, operator: Any, args: tuple, kwargs: dict[str, Any], result: Tensor) -> Tensor | None:
        """The numbers of the result's cells, or None if no rule covers the operator."""
        names = {_name(operator), f"{_name(operator)}.{operator._overloadname}"}
        if operator.namespace != "aten" or not _address(result):
            return None
        arguments = _arguments(operator, args, kwargs)
        if names & _BLANKS and not _traced(arguments[1:]):
            return torch.tensor(CONSTANT, device="cpu")
        if names & {"_to_copy", "copy"}:
            return self._cast(arguments["copy" in names], result)
        if names & _COPIES and result.is_floating_point() and "out" not in kwargs:
            return self._copy(operator, args, kwargs)
        for name in names & elementwise.RULES.keys():
            return elementwise.apply(elementwise.RULES[name], self.builder, result, *arguments)
        for name in names & layers.RULES.keys():
            return layers.RULES[name](self.builder, result, *arguments)
        return None

    def _cast(self, source: Traced | Tensor, result: Tensor) -> Tensor:
        if not isinstance(source, Traced):
            return torch.tensor(CONSTANT, device="cpu")
        if (
            torch.promote_types(source.values.dtype, result.dtype) == result.dtype
            and source.values.is_floating_point()
        ):
            return source.units
        return elementwise.apply(elementwise.rounded, self.builder, result, source)

    def _copy(self, operator: Any, args: tuple, kwargs: dict[str, Any]) -> Tensor:
        def numbers(leaf: Any) -> Any:
            if isinstance(leaf, Traced):
                if not leaf.values.is_floating_point():
                    raise UnsupportedError("at places that depend on the input")
                return leaf.units.double()
            if isinstance(leaf, Tensor):
                return (
                    torch.zeros(leaf.shape, dtype=torch.float64, device="cpu")
                    if leaf.is_floating_point()
                    else leaf.cpu()
                )
            return leaf

        args, kwargs = tree_map(numbers, (args, kwargs), is_leaf=lambda leaf: isinstance(leaf, Traced))
        if _name(operator) in ("constant_pad_nd", "masked_fill") and not isinstance(args[-1], Tensor):
            args = (*args[:2], CONSTANT)
        return operator(*args, **kwargs).long()


class Exits(TorchFunctionMode):
    """Tells a recorder when numbers that depend on the input leave Torch."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        name, recorder = getattr(func, "__name__", ""), self.recorder
        if name in _EXITS and not recorder.busy and _address(args[0]) in recorder._storages:
            recorder.obstacles.append(f"the model takes its input out of Torch, by {name}()")
        return func(*args, **(kwargs or {}))


def _address(tensor: Tensor) -> int:
    """Which storage a tensor lies in. 0 if it has none that can be followed."""
    plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided and not tensor.is_nested
    return tensor.untyped_storage()._cdata if plain else 0


def _name(operator: Any) -> str:
    """The same for an operator and for its form in place."""
    return operator._opname.removesuffix("_")


def _reshapes_in_place(operator: Any) -> bool:
    return torch.Tag.inplace_view in operator.tags and _name(operator) not in ("set", "resize", "resize_as")


def _traced(operands: Any) -> list[Traced]:
    leaves = tree_leaves(operands, is_leaf=lambda leaf: isinstance(leaf, Traced))
    return [leaf for leaf in leaves if isinstance(leaf, Traced)]


def _copied(leaf: Any) -> Any:
    return Traced(leaf.units, leaf.values.clone()) if isinstance(leaf, Traced) else leaf


def _arguments(operator: Any, args: tuple, kwargs: dict[str, Any]) -> list[Any]:
    """All of them in order, with their defaults and without ``out``."""
    rest = (argument for argument in operator._schema.arguments[len(args) :] if not argument.is_out)
    return [*args, *(kwargs.get(argument.name, argument.default_value) for argument in rest)]


def _written(operator: Any, args: tuple, kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors that an operator changes."""
    schema = operator._schema.arguments
    given = dict(zip((argument.name for argument in schema), args, strict=False)) | kwargs
    changed = [
        given.get(argument.name)
        for argument in schema
        if argument.alias_info and argument.alias_info.is_write
    ]
    return [leaf for leaf in tree_leaves(changed) if isinstance(leaf, Tensor)]


def _place(operator: Any, detail: str = "") -> str:
    """The operator's name, and that of the module that is running it."""
    frame, name = inspect.currentframe(), operator._opname.strip("_").removeprefix("native_")
    while frame is not None and not isinstance(frame.f_locals.get("self"), nn.Module):
        frame = frame.f_back
    name = "item" if name == "local_scalar_dense" else name
    return (
        f"{name}{detail}" if frame is None else f"{name}{detail} (in {type(frame.f_locals['self']).__name__})"
    )
