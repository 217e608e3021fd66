"""Work that releases the GIL, shared among the cores."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

Part = TypeVar("Part")
Result = TypeVar("Result")

_WORKER = "rhobust-worker"


def in_threads(work: Callable[[Part], Result], parts: Iterable[Part]) -> list[Result]:
    """The result for each part, in order. Arrow counts the cores, and heeds ``OMP_NUM_THREADS``.

    >>> in_threads(abs, [-1, 2, -3])
    [1, 2, 3]
    """
    parts = list(parts)
    threads = min(len(parts), pa.cpu_count())
    if threads < 2 or threading.current_thread().name.startswith(_WORKER):  # then the cores are taken
        return list(map(work, parts))
    with ThreadPoolExecutor(threads, _WORKER) as pool:
        return list(pool.map(work, parts))
