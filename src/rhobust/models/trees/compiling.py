"""Numba's part: kernels are cached on disk, and the one compilation of an installation shows its progress."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

from rhobust.models.trees.machine_code import source_digest

WITHOUT_RUNTIME: dict[str, Any] = {"_nrt": False}
_INNER: dict[str, Any] = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    **WITHOUT_RUNTIME,
}
#: Compiles a function that only kernels call and that makes no arrays. Without wrappers for Python and without
#: reference counts, it compiles in half the time.
subroutine = numba.njit(**_INNER)
#: A subroutine that is called so often that handing it its arrays would cost more than its work.
inlined = numba.njit(**_INNER, forceinline=True)
#: Numba compiles a function anew for a narrower integer, and for each constant that it is called with. An argument
#: that has been through one of these has the usual type.
as_int: Callable[[Any], int] = np.int64  # type: ignore[assignment]
as_bool: Callable[[Any], bool] = np.bool_  # type: ignore[assignment]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL, so threads can share the work.

    Numba would keep its cached code when a subroutine in another file changes, even across an upgrade. So the
    name under which it is cached holds a digest of the whole folder.
    """
    function.__qualname__ += "_" + source_digest(Path(function.__code__.co_filename).parent)
    return numba.njit(function, cache=True, nogil=True, error_model="numpy")


class _Display(event.Listener):
    """Counts the functions that Numba compiles. One that is loaded from the cache raises no event."""

    #: Every thread's display hears of every compilation, and one of them shows it.
    _screen = threading.Lock()

    def __init__(self, what: str, progress: bool | None) -> None:
        self._what, self._progress = what, progress
        self.bar: Progress | None = None

    def on_start(self, _: event.Event) -> None:
        if not self._screen.acquire(blocking=False):
            return
        console = Console(stderr=True)
        text = f"Compiling {self._what}, once for this installation: {{task.completed}} functions"
        hidden = not (console.is_terminal if self._progress is None else self._progress)
        self.bar = Progress(SpinnerColumn(), text, TimeElapsedColumn(), console=console, disable=hidden)
        self.bar.add_task("", total=None)
        self.bar.start()

    def on_end(self, _: event.Event) -> None:
        if self.bar is not None:
            self.bar.advance(self.bar.task_ids[0])

    def close(self) -> None:
        if self.bar is None:
            return
        if self.bar.live.is_started:
            self.bar.stop()
        self._screen.release()


@contextmanager
def compiling(what: str, progress: bool | None = None) -> Iterator[None]:
    """Show progress on standard error if anything is compiled inside. None shows it on a terminal."""
    display = _Display(what, progress)
    try:
        with event.install_listener("numba:compile", display):
            yield
    finally:
        display.close()
