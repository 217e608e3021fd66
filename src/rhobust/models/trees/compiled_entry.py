"""A subroutine behind a C function, as machine code that needs neither Numba nor Python."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numba
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rhobust.models.trees.compiling import WITHOUT_RUNTIME, compiling
from rhobust.models.trees.machine_code import ENTRY, Signature


def compile_entry(function: Callable[..., None], signature: Signature) -> Any:
    """A C function of one list of integers: each argument's address, shape and strides in turn."""
    arguments_in = _unpacking(signature)

    def entry(description: Any) -> None:
        function(*arguments_in(description))

    with compiling("prediction by trees"):
        return numba.cfunc(types.void(types.CPointer(types.intp)), **WITHOUT_RUNTIME)(entry)


def object_code(entry: Any, machine: Any) -> bytes | None:
    """None if the function calls on Numba's runtime, as one that may raise an exception does."""
    module = binding.parse_assembly(entry.inspect_llvm(), binding.create_context())
    symbols = [*module.functions, *module.global_variables]
    if any(symbol.is_declaration and not symbol.name.startswith("llvm.") for symbol in symbols):
        return None
    module.get_function(entry.native_name).name = ENTRY
    return machine.emit_object(module)


def _unpacking(signature: Signature) -> Any:
    """What makes a tuple of the described arguments. ``numba.carray`` would bring in the runtime."""
    arrays = [types.Array(numba.from_dtype(dtype), dimensions, "C") for dtype, dimensions in signature]
    arguments = types.Tuple([kind if kind.ndim else kind.dtype for kind in arrays])

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        numbers = (builder.load(cgutils.gep(builder, given[0], place)) for place in count())

        def argument(kind: Any) -> Any:
            element = context.get_data_type(kind.dtype)
            data = builder.inttoptr(next(numbers), element.as_pointer())
            if not kind.ndim:
                return context.unpack_value(builder, kind.dtype, data)
            shape = [next(numbers) for _ in range(kind.ndim)]
            strides = [next(numbers) for _ in range(kind.ndim)]
            array = context.make_array(kind)(context, builder)
            size = context.get_abi_sizeof(element)
            context.populate_array(
                array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None
            )
            return array._getvalue()

        return context.make_tuple(builder, arguments, list(map(argument, arrays)))

    return intrinsic(lambda _, description: (arguments(description), generate))
