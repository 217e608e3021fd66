"""How much searching is left: until a deadline, or a fixed and repeatable amount of work."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rhobust.models.network.graph import Graph

#: On a CPU, a batch of passes holds few enough units to stay in the cache, and little enough work to end soon
#: after a deadline. A GPU takes this many times as much.
_BATCH_UNITS, _BATCH_WORK, _GPU_FACTOR = 1 << 20, 2e9, 16


@dataclass
class Budget:
    """``limit`` and ``done`` are in the units of ``Graph.work``, and ``deadline`` is by ``time.monotonic``."""

    deadline: float | None = None
    limit: float = math.inf
    done: float = 0.0
    on_spending: Callable[[], None] = lambda: None

    @property
    def seconds_left(self) -> float:
        return math.inf if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    @property
    def spent(self) -> bool:
        return self.done >= self.limit or not self.seconds_left

    def spend(self, graph: Graph, top: int, passes: float, batches: int = 1) -> None:
        """Count passes between the input and ``top``, which were made in so many batches."""
        self.done += passes * graph.work(top) + batches * graph.starting_work(top)
        self.on_spending()


def batch_size(graph: Graph, top: int, device: torch.device, passes: float = 1) -> int:
    """How many items go in one batch, if each takes so many passes between the input and ``top``."""
    count = min(_BATCH_UNITS / graph.units(top), _BATCH_WORK / graph.work(top)) / passes
    return max(1, int(count * (1 if device.type == "cpu" else _GPU_FACTOR)))


def batches(items: Tensor, size: int) -> tuple[Tensor, ...]:
    """``items`` in nearly equal parts of at most ``size``, and no part if there is no item."""
    return items.tensor_split(math.ceil(len(items) / size)) if len(items) else ()
