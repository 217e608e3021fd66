"""Kernels that run without Numba once it has compiled them.

Numba takes over half a second to load a function from its own cache, which is longer than scoring a million rows.
LLVM links the same machine code in a few hundredths.
"""

import ctypes
import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.atomic import write_atomically
from rhobust._utils.errors import InputError

#: The type of each argument's elements, and its number of dimensions.
Signature: TypeAlias = tuple[tuple[np.dtype, int], ...]

#: The name of the one function that the machine code offers. See ``compile_entry``.
ENTRY = "rhobust_entry"
_ENTRY_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class StoredKernel:
    """The subroutine ``name`` of ``module``, which is imported only if it has to be compiled.

    It takes C-contiguous arrays and scalars, makes no arrays, and returns nothing. A call releases the GIL.
    """

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name
        self._entries: dict[Signature, Callable[..., None]] = {}
        self._lock = threading.Lock()

    @property
    def is_loaded(self) -> bool:
        return bool(self._entries)

    @property
    def is_stored(self) -> bool:
        return any(any(folder.glob(f"{self._stem}.*")) for folder in _folders() if os.path.isdir(folder))

    def __call__(self, *arguments: Array | bool) -> None:
        arrays = [np.asarray(argument) for argument in arguments]
        if not all(array.flags.c_contiguous and array.flags.aligned for array in arrays):
            raise ValueError(f"{self._name} takes only contiguous arrays.")
        signature = tuple((array.dtype, array.ndim) for array in arrays)
        with self._lock:
            if signature not in self._entries:
                self._entries[signature] = self._load(signature)
        parts = ((array.ctypes.data, *array.shape, *array.strides) for array in arrays)
        description = np.fromiter(chain.from_iterable(parts), np.intp)
        self._entries[signature](description.ctypes.data)

    @cached_property
    def _stem(self) -> str:
        """Code is kept apart for each version of the source and of LLVM, and for each kind of processor."""
        from llvmlite import __version__, binding

        sources = source_digest(Path(__file__).parent)
        return f"{self._name}.{_digest((sources, __version__, binding.get_process_triple(), _processor()))}"

    def _load(self, signature: Signature) -> Callable[..., None]:
        file_name = f"{self._stem}.{_digest(signature)}.o"
        if code := _read(file_name):
            return _linked(code)
        from rhobust.models.trees.compiled_entry import compile_entry, object_code

        entry = compile_entry(getattr(import_module(self._module), self._name), signature)
        if code := object_code(entry, _target_machine()):
            _write(file_name, code)
        return _calling(entry.address, entry)


@cache
def source_digest(folder: Path) -> str:
    """What changes with any of a folder's modules."""
    return _digest([path.read_bytes() for path in sorted(folder.glob("*.py"))])


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def _folders() -> list[Path]:
    """Where Numba would cache, in its order."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "rhobust")]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [Path(__file__).with_name("__pycache__"), Path(home, "rhobust")]


def _read(file_name: str) -> bytes | None:
    """Stored code, unless it is damaged."""
    for folder in _folders():
        with suppress(OSError):
            content = (folder / file_name).read_bytes()
            checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if hashlib.sha256(code).digest() == checksum:
                return code
    return None


def _write(file_name: str, code: bytes) -> None:
    """Store code in the first folder that takes it. If none does, the next process compiles again."""
    for folder in _folders():
        with suppress(OSError, InputError):
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / file_name, hashlib.sha256(code).digest() + code)
            return


def _processor() -> tuple[str, str]:
    """This processor's name and its features, which LLVM cannot list on every system."""
    from llvmlite import binding

    features = ""
    with suppress(RuntimeError):
        features = binding.get_host_cpu_features().flatten()
    return binding.get_host_cpu_name(), features


def _target_machine() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(*_processor(), opt=3, jit=True)


def _linked(code: bytes) -> Callable[..., None]:
    from llvmlite import binding

    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return _calling(engine.get_function_address(ENTRY), engine)


def _calling(address: int, owner: object) -> Callable[..., None]:
    """The function at an address, which keeps alive what owns the memory there."""
    function = _ENTRY_TYPE(address)
    function.owner = owner  # type: ignore[attr-defined]
    return function
