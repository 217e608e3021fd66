"""Independent steps of a comparison, run side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

#: So many steps run at once. One alone leaves cores idle, and each further one takes memory.
_AT_ONCE = 2
#: From so many cells on, a step keeps the cores busy by itself, and memory counts for more.
_MANY_CELLS = 5_000_000


def side_by_side(steps: Iterable[Callable[[], Any]], cells: int) -> list[Any]:
    """The results of steps on a table of so many cells.

    Warning filters belong to the whole process, so the caller must set them around the call.
    NumPy's and SciPy's pools of threads would slow each other down, so they get one thread each.
    """
    pools = ThreadpoolController()
    openmp = pools.select(user_api="openmp")
    threads = min([cpu_count(), *(pool["num_threads"] for pool in openmp.info())])
    at_once = min(threads, _AT_ONCE) if cells < _MANY_CELLS else 1

    def run(step: Callable[[], Any]) -> Any:
        pa.system_memory_pool().release_unused()  # which the C library would keep from the step before
        with openmp.limit(limits=threads // at_once):  # this holds for one thread alone
            return step()

    with pools.limit(limits=1, user_api="blas"):
        if at_once == 1:
            return list(map(run, steps))
        with ThreadPoolExecutor(at_once) as workers:
            return list(workers.map(run, steps))
