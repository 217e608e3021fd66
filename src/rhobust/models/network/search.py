"""Deciding rows from both sides: the order of bounds, attack and branching, and where the work goes."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor

from rhobust._utils.arrays import Array, chunks, dense
from rhobust.models.base import Case, Effort, MarginBounds
from rhobust.models.network.budget import Budget, batch_size, batches
from rhobust.models.network.findings import Findings, Problems, Target
from rhobust.models.network.graph import Graph
from rhobust.models.network.proving import Attempt
from rhobust.threat.discrete import single_changes

#: The input cells of one batch of rows, and of all the problems that are kept for branching.
_INPUT_CELLS, _KEPT_CELLS = 1 << 19, 1 << 25
#: Rows that are bounded together may hold this many batches' worth of units.
_BATCHES_HELD = 4
#: A problem's first allowance, in passes through the network, and the factor from each to the next.
_FIRST_PASSES, _GROWTH = 512, 4
#: Problems go together until their allowances add up to this. Alone, they lose more of their dead units.
_GROUP_WORK = 8e9
#: Without a deadline, branching gets so many passes for each row, which is about half of what the attack takes.
_PASSES_PER_ROW = 60
#: A network whose pass costs no more than this is small. It also gets this work for each open row, up to a limit.
_SMALL_NETWORK, _SMALL_WORK, _MOST_SMALL_WORK = 2e5, 2e10, 4e11


class Search:
    """Bounds each row's worst margin. Each single lie makes a further problem of a row."""

    def __init__(self, target: Target, graph: Graph | None, case: Case, effort: Effort) -> None:
        self.graph, self.case, self.effort = graph if effort.certify else None, case, effort
        self.findings, self.budget = Findings(target, case), Budget(effort.deadline)
        self.kept: list[Problems] = []

    def run(self) -> MarginBounds:
        """All rows get quick bounds, the attack and tight bounds. Then those that are still open get branching."""
        parts = list(chunks(self.case.X.shape[0], max(self.case.X.shape[1], 256), _INPUT_CELLS))
        with _progress(self.effort) as progress:
            for part in progress.track(parts, description="Bounding and attacking"):
                self._first_look(part)
            if self.kept:
                self._branch(Problems.joined(self.kept), progress)
        return self.findings.margins(proved=self.graph is not None, attacked=self.effort.attack)

    def _first_look(self, part: slice) -> None:
        X, rows = dense(self.case.X[part]), torch.arange(part.start, part.stop)
        self._settle(self.findings.first_problems(rows, X))
        moves = self.case.movers[self.case.labels[part]]

        def wanted() -> Array:
            return moves & (self.findings.upper[part] > 0).cpu().numpy()

        for change in single_changes(self.case.region, X, wanted):
            if self.budget.spent:
                self.findings.lower[part][torch.from_numpy(moves)] = -torch.inf
                return
            self._settle(self.findings.problems(rows[change.rows], change.inputs, change.columns))

    def _settle(self, problems: Problems) -> None:
        """Work on new problems without branching, and keep those that stay open."""
        self._in_groups(problems, Attempt.quick)
        if self.effort.attack and not self.budget.spent:
            self.findings.attack(problems, self.budget)
        self._in_groups(problems, Attempt.tight)
        room = _KEPT_CELLS // problems.x.shape[1] - sum(map(len, self.kept))
        keep = self.findings.undecided(problems) & (self.graph is not None)
        keep &= keep.cumsum(dim=0) <= room
        self.findings.take_in(problems.where(~keep))
        if keep.any():
            self.kept.append(problems.where(keep))

    def _in_groups(self, problems: Problems, work: Callable[[Attempt], None]) -> None:
        if self.graph is None:
            return
        for members in batches(self.findings.undecided(problems).nonzero()[:, 0], self._group_size(problems)):
            if not self.budget.spent:
                attempt = Attempt(self.graph, problems.take(members), self.findings, self.budget)
                work(attempt)
                problems.lower[members] = attempt.problems.lower

    def _group_size(self, problems: Problems) -> int:
        assert self.graph is not None
        return batch_size(self.graph.units(self.graph.output) / _BATCHES_HELD, problems.x.device)

    def _branch(self, problems: Problems, progress: Progress) -> None:
        """Attempts with growing allowances, always on the problems that promise a decision for the least work."""
        assert self.graph is not None
        findings, budget, work = self.findings, self.budget, self.graph.work(self.graph.output)
        if budget.deadline is None:
            budget.limit = budget.done + self._default_work(len(problems))
        allowances = torch.full((len(problems),), _FIRST_PASSES * work, dtype=torch.float64)
        pace, task = _Pace(budget), progress.add_task("Branching", total=1)
        budget.on_spending = lambda: progress.update(task, completed=pace.share_done)
        while (
            not budget.spent and (waiting := findings.undecided(problems).cpu() & allowances.isfinite()).any()
        ):
            progress.update(
                task, description=f"Branching on {len(problems.rows.cpu()[waiting].unique())} rows"
            )
            order = (
                (allowances * self._distances(problems)).masked_fill(~waiting, torch.inf).argsort(stable=True)
            )
            allowance = float(allowances[order[0]])
            members = order[waiting[order] & (allowances[order] == allowance)]
            members = members[: min(math.ceil(_GROUP_WORK / allowance), self._group_size(problems))]
            if waiting.sum() == len(members) and pace.work_left < (1 + _GROWTH) * allowance * len(members):
                allowance = pace.work_left / len(members)  # there will be no further attempt to save up for
            attempt = Attempt(self.graph, problems.take(members.to(problems.x.device)), findings, budget)
            unfinished = attempt.branch(allowance * len(members), polish=self.effort.attack)
            problems.lower[members] = attempt.problems.lower
            allowances[members] = torch.where(unfinished.cpu(), _GROWTH * allowances[members], torch.inf)
        findings.take_in(problems)

    def _distances(self, problems: Problems) -> Tensor:
        """How far each problem is from a proof: a slowly rising function of its shortfall over its best margin."""
        shortfall = -problems.lower.amin(dim=1).clamp(max=0) / self.findings.upper[problems.rows]
        return shortfall.cpu().double().nan_to_num(1e9, 1e9).log1p() + 0.25

    def _default_work(self, open_problems: int) -> float:
        assert self.graph is not None
        work = self.graph.work(self.graph.output)
        extra = min(_SMALL_WORK * open_problems, _MOST_SMALL_WORK) if work <= _SMALL_NETWORK else 0
        return _PASSES_PER_ROW * work * len(self.case.labels) + extra


class _Pace:
    """How much of a budget has gone since now, and how much work the rest will buy."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.start, self.done = budget, time.monotonic(), budget.done

    @property
    def share_done(self) -> float:
        if self.budget.deadline is None:
            return (self.budget.done - self.done) / (self.budget.limit - self.done)
        elapsed = time.monotonic() - self.start
        return elapsed / (elapsed + self.budget.seconds_left + math.ulp(0))

    @property
    def work_left(self) -> float:
        done, share = self.budget.done - self.done, self.share_done
        return done * (1 - share) / share if done and share else self.budget.limit - self.budget.done


@contextmanager
def _progress(effort: Effort) -> Iterator[Progress]:
    console = Console(stderr=True)
    shown = console.is_terminal if effort.progress is None else effort.progress
    progress = Progress(console=console, transient=True, disable=not shown)
    if not shown:
        yield progress
        return
    with progress:
        yield progress
