"""Sharing out the search: every open row gets the same work, and those still open get more in the next round."""

import math
import time
from collections.abc import Iterable
from itertools import takewhile

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from rich.console import Console
from rich.progress import track

from rhobust._utils.arrays import CHUNK_CELLS, Array
from rhobust.models.base import Effort, Found
from rhobust.models.trees.verifier.problem import Batch, Problem, Verdicts
from rhobust.models.trees.verifier.transfer import Transfer

#: Steps of work, each a look at one leaf or state. The least gives a row its first few nodes, which is how a
#: search with a deadline starts, so as to get to every row. The ample amount decides nearly any row.
LEAST_WORK, AMPLE_WORK = 1 << 15, 1 << 21
#: Each round starts afresh, so this is also how little of the work is repeated.
GROWTH = 8
#: The work of a call that has no deadline: a fixed part, and a part for each row.
DEFAULT_WORK, ROW_WORK = 1 << 30, 1 << 19
#: The most work that a worker is given at once, unless it is for one row; less if a deadline must be noticed.
_BATCH_WORK, _TIMED_BATCH_WORK = 1 << 28, 1 << 22
#: Progress is not worth showing unless the work could be this much.
_VISIBLE_WORK = 1 << 29
#: The first round goes in waves, each of which meets the inputs that those before it found. The first has so
#: many rows, and each later one so many times more.
_FIRST_WAVE, _WAVE_GROWTH = 128, 4
#: More than any machine will do, and still an int64.
_ENDLESS_WORK = 1 << 60


def default_work(rows: int) -> int:
    """The fixed amount of work for so many rows."""
    return DEFAULT_WORK + ROW_WORK * rows


class Rounds:
    """Decides a batch as far as the effort allows; without a deadline, within about ``allowance`` steps.

    Attributes:
        lower, upper: bounds on each row's worst margin. ``upper`` is −inf for a broken row.
        found: the inputs that break rows, in pieces.
        sizes: for the broken rows of a ``nearest`` problem, see ``Verdicts``.
        work, nodes: the steps taken, and the nodes of the search.
    """

    def __init__(self, problem: Problem, batch: Batch, effort: Effort, allowance: int) -> None:
        self.problem, self.batch, self.effort, self.allowance = problem, batch, effort, allowance
        count = len(batch.rankings)
        self.lower, self.upper = np.full(count, -np.inf), np.full(count, np.inf)
        self.found: list[Found] = []
        self.sizes = np.empty((count, 3))
        self.work = self.nodes = 0

    @property
    def broken(self) -> Array:
        return self.upper == -np.inf

    def run(self, rows: Array | None = None) -> "Rounds":
        """Search some of the rows, or all."""
        started, work = time.monotonic(), LEAST_WORK
        rows = np.arange(len(self.lower)) if rows is None else rows
        if self.effort.deadline is None:
            work = max(work, min(self.allowance // max(len(rows), 1), AMPLE_WORK))
        region = self.problem.moves.region
        transfers = region.p == math.inf and region.radius and not self.problem.nearest
        search = self._round_in_waves if transfers else self._round
        while len(rows):
            before = self.work
            search(rows, work)
            search = self._round
            rows = rows[(self.lower[rows] <= 0) & ~self.broken[rows]]
            exhausted = 2 * (self.work - before) < work  # no row ran out of work, so more would not help
            affordable = self._affordable(len(rows), time.monotonic() - started)
            if exhausted or affordable < 2 * work:
                break
            work = affordable if affordable < 2 * GROWTH * work else GROWTH * work
        return self

    def _affordable(self, rows: int, seconds: float) -> int:
        """How much work is left for each open row, at the pace so far."""
        if self.effort.deadline is None:
            return (self.allowance - self.work) // max(rows, 1)
        left = min(self.work / max(seconds, 1e-3) * self.effort.seconds_left, _ENDLESS_WORK)
        return int(left) // max(rows, effective_n_jobs(self.effort.n_jobs))

    def _round_in_waves(self, rows: Array, work: int) -> None:
        transfer, size = Transfer(self.problem, self.batch), _FIRST_WAVE
        waiting = np.random.default_rng(0).permutation(rows)  # a file may be sorted by class
        while len(waiting) and self.effort.seconds_left > 0:
            size = size if 2 * size < len(waiting) else len(waiting)
            wave, waiting, size = np.sort(waiting[:size]), waiting[size:], size * _WAVE_GROWTH
            for found in transfer.attack(wave):
                self.upper[found.rows] = -np.inf
                self.found.append(found)
            searched, earlier, before = wave[~self.broken[wave]], len(self.found), self.work
            self._round(searched, work)
            if len(waiting):
                transfer.learn(self.found[earlier:], len(searched), self.work - before)
        self.work += transfer.work

    def _round(self, rows: Array, work: int) -> None:
        cells = 3 * self.problem.moves.modes * max(len(self.problem.moves.scale), 1)
        shared = -(-len(rows) // effective_n_jobs(self.effort.n_jobs))
        most = _BATCH_WORK if self.effort.deadline is None else _TIMED_BATCH_WORK
        size = max(1, min(most // work, 4 * CHUNK_CELLS // cells, shared))
        parts = [rows[start : start + size] for start in range(0, len(rows), size)]
        for part, verdicts in zip(parts, self._searches(parts, work), strict=False):
            self.lower[part] = np.maximum(self.lower[part], verdicts.lower)
            self.upper[part] = np.minimum(self.upper[part], verdicts.upper)
            broken = part[verdicts.upper == -np.inf]
            self.sizes[broken] = verdicts.sizes
            self.found.append(Found(broken, verdicts.inputs))
            self.work, self.nodes = self.work + verdicts.work, self.nodes + verdicts.nodes

    def _searches(self, parts: list[Array], work: int) -> list[Verdicts]:
        """The verdicts on the parts in turn, up to the deadline."""
        rows, console = sum(map(len, parts)), Console(stderr=True)
        shown = console.is_terminal and rows * work >= _VISIBLE_WORK
        shown = shown if self.effort.progress is None else self.effort.progress
        queue: Iterable[Array] = parts
        if shown:
            queue = track(parts, f"Verifying {rows:,} rows", console=console, transient=console.is_terminal)
        in_time = takewhile(lambda _: self.effort.seconds_left > 0, queue)
        workers = Parallel(self.effort.n_jobs, prefer="threads", pre_dispatch="n_jobs", batch_size=1)
        return workers(delayed(self.problem.decide)(self.batch.take(part), work) for part in in_time)
