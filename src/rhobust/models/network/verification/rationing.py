"""Where the work of branching goes: in growing allowances, first to the problems that are nearest a decision."""

import math
import time

import torch
from rich.progress import Progress
from torch import Tensor

from rhobust.models.network.branching.budget import Budget
from rhobust.models.network.graph import Graph
from rhobust.models.network.verification.findings import Findings, Problems
from rhobust.models.network.verification.proving import Attempt, group_size

#: A problem's first allowance, in passes through the network, and the factor from each to the next. Each
#: attempt starts afresh with tighter inner bounds, so all the earlier ones cost a third of the last.
_FIRST_PASSES, _GROWTH = 512, 4
#: Where problems are few, their first allowances still pay for so many batches, or no branch would be reached.
_FIRST_BATCHES = 128
#: Problems go together until their allowances add up to this. In small groups more units are dead in all.
_GROUP_WORK = 8e9
#: However near a problem looks, its attempt counts as this far, so that it cannot take all the work for ever.
_LEAST_DISTANCE = 0.25
#: Without a deadline, branching gets so many passes for each row, which is less than the attack takes.
_PASSES_PER_ROW = 80
#: A network whose pass costs no more than this is small. It gets further work, which is enough to settle it:
#: so much for each open problem, within these limits.
_SMALL_NETWORK = 2e5
_SMALL_WORK, _SMALL_LIMITS = 2e9, (3e10, 2e11)


def default_work(graph: Graph, rows: int, open_problems: int) -> float:
    """What branching may do without a deadline."""
    work = graph.work(graph.output)
    further = min(max(_SMALL_WORK * open_problems, _SMALL_LIMITS[0]), _SMALL_LIMITS[1])
    return _PASSES_PER_ROW * work * rows + (further if work <= _SMALL_NETWORK else 0)


class Rationing:
    """Raises ``problems.lower`` until all are decided or the budget is spent.

    Attributes:
        allowances: that of each problem's next attempt. Infinite once more work is of no use.
    """

    def __init__(self, graph: Graph, problems: Problems, findings: Findings, budget: Budget) -> None:
        self.graph, self.problems, self.findings, self.budget = graph, problems, findings, budget
        starting = _FIRST_BATCHES * graph.starting_work(graph.output) / len(problems)
        self.allowances = torch.full_like(
            problems.low[:, 0], max(_FIRST_PASSES * graph.work(graph.output), starting)
        )
        self._start_time, self._start_work = time.monotonic(), budget.done
        if budget.deadline is None:
            budget.limit = budget.done + default_work(graph, len(findings.clean), len(problems))

    def run(self, polish: bool, progress: Progress) -> None:
        """With ``polish``, the attack goes on from the best inputs that each attempt comes across."""
        task = progress.add_task("Branching", total=1)
        self.budget.on_spending = lambda: progress.update(task, completed=self._share_spent())
        while not self.budget.spent and (waiting := self._waiting()).any():
            progress.update(
                task, description=f"Branching on {len(self.problems.rows[waiting].unique()):,} rows"
            )
            members = self._next_group(waiting)
            allowance = float(self.allowances[members].sum())
            if len(members) == waiting.sum() and self._work_left() < (1 + _GROWTH) * allowance:
                # A further attempt would be cut short, so nothing is saved for it.
                allowance = self._work_left()
            attempt = Attempt(self.graph, self.problems.take(members), self.findings, self.budget)
            unfinished = attempt.branch(allowance, polish)
            self.problems.lower[members] = attempt.problems.lower
            self.allowances[members] = (_GROWTH * self.allowances[members]).where(unfinished, torch.inf)

    def _waiting(self) -> Tensor:
        return self.findings.undecided(self.problems) & self.allowances.isfinite()

    def _next_group(self, waiting: Tensor) -> Tensor:
        """The problem with the least allowance × distance, and the next nearest ones with the same allowance.

        Distance rises slowly with the bound's shortfall over the least margin in hand.
        """
        shortfalls = -self.problems.lower.amin(dim=1).clamp(max=0) / self.findings.upper[self.problems.rows]
        distances = shortfalls.nan_to_num().log1p() + _LEAST_DISTANCE
        order = (self.allowances * distances).argsort(stable=True)
        order = order[waiting[order]]
        allowance = self.allowances[order[0]]
        count = min(math.ceil(_GROUP_WORK / allowance), group_size(self.graph, order.device))
        return order[self.allowances[order] == allowance][:count]

    def _share_spent(self) -> float:
        if self.budget.deadline is None:
            return (self.budget.done - self._start_work) / (self.budget.limit - self._start_work)
        elapsed = time.monotonic() - self._start_time
        return elapsed / (elapsed + self.budget.seconds_left) if elapsed else 0.0

    def _work_left(self) -> float:
        """At the pace so far."""
        done, share = self.budget.done - self._start_work, self._share_spent()
        return done * (1 - share) / share if done and share else self.budget.limit - self.budget.done
