"""How much searching is left: until a deadline, or a fixed and repeatable amount of work."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from rhobust.models.network.graph import Graph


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
