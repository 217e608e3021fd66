"""Deciding rows from both sides: the order of bounds, attack and branching."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from rich.console import Console
from rich.progress import Progress

from rhobust._utils.arrays import Array, chunks, dense
from rhobust.models.base import Case, Effort, MarginBounds
from rhobust.models.network.batching import batches
from rhobust.models.network.branching.budget import Budget
from rhobust.models.network.classifier import LEAST_WIDTH
from rhobust.models.network.verification.findings import Findings, Problems, Target
from rhobust.models.network.verification.proving import Attempt, group_size
from rhobust.models.network.verification.rationing import Rationing
from rhobust.threat.discrete import single_changes

#: The input cells of one batch of rows, and of all the problems that are kept for branching.
_INPUT_CELLS, _KEPT_CELLS = 1 << 19, 1 << 24


class Search:
    """Bounds each row's worst margin. Each single flip or lie makes a further problem of a row."""

    def __init__(self, target: Target, case: Case, effort: Effort) -> None:
        self.graph = target.graph if effort.certify else None
        self.case, self.effort = case, effort
        self.findings, self.budget = Findings(target, case), Budget(effort.deadline)
        self.kept: list[Problems] = []

    def run(self) -> MarginBounds:
        """All rows get quick bounds, the attack and tight bounds. Those that are still open then get branching."""
        count, width = self.case.X.shape
        parts = list(chunks(count, max(width, LEAST_WIDTH), _INPUT_CELLS))
        with _progress(self.effort) as progress:
            task = progress.add_task("Bounding and attacking", total=count)
            for part in parts:
                X = dense(self.case.X[part])
                self._settle(self.findings.as_they_stand(part, X))
                for problems in self._changed(part, X, batch=max(parts[0].stop, LEAST_WIDTH)):
                    self._settle(problems)
                progress.advance(task, len(X))
            if self.graph is not None and self.kept:
                problems = Problems.joined(self.kept)
                Rationing(self.graph, problems, self.findings, self.budget).run(self.effort.attack, progress)
                self.findings.take_in(problems)
        return self.findings.margins(proved=self.graph is not None, attacked=self.effort.attack)

    def _changed(self, part: slice, X: Array, batch: int) -> Iterator[Problems]:
        """The problems that single flips and lies make of the rows that still stand, about ``batch`` at a time."""
        moves = self.case.movers[self.case.labels[part]]

        def standing() -> Array:
            return moves & (self.findings.upper[part] > 0).cpu().numpy()

        gathered: list[Problems] = []
        for change in single_changes(self.case.region, X, standing):
            if self.budget.spent:
                self.findings.lower[part][torch.from_numpy(moves)] = -torch.inf
                return
            gathered.append(
                self.findings.after_change(part.start + change.rows, change.inputs, change.columns)
            )
            if sum(map(len, gathered)) >= batch:
                yield Problems.joined(gathered)
                gathered = []
        if gathered:
            yield Problems.joined(gathered)

    def _settle(self, problems: Problems) -> None:
        """Work on new problems without branching, and keep those that stay open."""
        self._in_groups(problems, Attempt.quick)
        if self.effort.attack and not self.budget.spent:
            self.findings.attack(problems, self.budget.deadline)
        self._in_groups(problems, Attempt.tight)
        room = 0 if self.graph is None else _KEPT_CELLS // problems.x.shape[1] - sum(map(len, self.kept))
        keep = self.findings.undecided(problems)
        keep &= keep.cumsum(dim=0) <= room
        self.findings.take_in(problems.where(~keep))
        if keep.any():
            self.kept.append(problems.where(keep))

    def _in_groups(self, problems: Problems, work: Callable[[Attempt], None]) -> None:
        if self.graph is None:
            return
        undecided = self.findings.undecided(problems).nonzero()[:, 0]
        for members in batches(undecided, group_size(self.graph, undecided.device)):
            if self.budget.spent:
                return
            attempt = Attempt(self.graph, problems.take(members), self.findings, self.budget)
            work(attempt)
            problems.lower[members] = attempt.problems.lower


@contextmanager
def _progress(effort: Effort) -> Iterator[Progress]:
    console = Console(stderr=True)
    if console.is_terminal if effort.progress is None else effort.progress:
        with Progress(console=console, transient=True) as progress:
            yield progress
    else:  # one that is never started writes nothing
        yield Progress(console=console, disable=True)
