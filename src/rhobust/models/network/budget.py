"""How much searching is left: until a deadline, or a fixed and repeatable amount of work."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rhobust.models.network.graph import NODE_WORK, Graph

#: How many units a batch of passes may hold. On a CPU they then stay in the cache.
_CPU_CELLS, _GPU_CELLS = 1 << 20, 1 << 25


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
        self.done += passes * graph.work(top) + batches * NODE_WORK * len(graph.ancestors(top))
        self.on_spending()


def batch_size(units: float, device: torch.device) -> int:
    """How many passes over so many units go in one batch."""
    return max(1, int((_CPU_CELLS if device.type == "cpu" else _GPU_CELLS) / units))


def batches(items: Tensor, size: int) -> tuple[Tensor, ...]:
    """``items`` in nearly equal parts of at most ``size``, and no part if there is no item."""
    return items.tensor_split(math.ceil(len(items) / size)) if len(items) else ()
