"""Numba's part: kernels are cached on disk, and the one compilation of an installation shows its progress."""

from collections.abc import Iterator
from contextlib import contextmanager

import numba
from numba.core import event
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

#: Compiles a function that Python calls. It releases the GIL, so threads can share the work.
kernel = numba.njit(cache=True, nogil=True, error_model="numpy")
#: Compiles a function that only kernels call and that makes no arrays. Without wrappers for Python and without
#: reference counts, it compiles in half the time.
subroutine = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)


class _Display(event.Listener):
    """Counts the functions that Numba compiles. One that is loaded from the cache raises no event."""

    def __init__(self, what: str, progress: bool | None) -> None:
        console = Console(stderr=True)
        text = f"Compiling {what}, once for this installation: {{task.completed}} functions"
        hidden = not (console.is_terminal if progress is None else progress)
        self.bar = Progress(SpinnerColumn(), text, TimeElapsedColumn(), console=console, disable=hidden)
        self.task = self.bar.add_task("", total=None)

    def on_start(self, _: event.Event) -> None:
        self.bar.start()

    def on_end(self, _: event.Event) -> None:
        self.bar.advance(self.task)


@contextmanager
def compiling(what: str, progress: bool | None = None) -> Iterator[None]:
    """Show progress on standard error if anything is compiled inside. None shows it on a terminal."""
    display = _Display(what, progress)
    try:
        with event.install_listener("numba:compile", display):
            yield
    finally:
        if display.bar.live.is_started:
            display.bar.stop()
