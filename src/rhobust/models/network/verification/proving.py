"""One attempt to prove a group of problems, at one of three depths."""

import torch
from torch import Tensor

from rhobust.models.network.batching import batch_size, batches
from rhobust.models.network.bounds.coefficients import Whole
from rhobust.models.network.bounds.relaxation import Relaxation, margin_functions
from rhobust.models.network.branching.activation_splitting import branch_and_bound
from rhobust.models.network.branching.budget import Budget
from rhobust.models.network.branching.goals import Goals
from rhobust.models.network.branching.input_splitting import MOST_INPUTS, InputSplitting
from rhobust.models.network.branching.tightening import Tightener
from rhobust.models.network.graph import Graph
from rhobust.models.network.precision import direct_convolutions
from rhobust.models.network.verification.findings import Candidates, Findings, Problems

#: The share of an allowance that goes to the bounds on the inner layers.
_INNER_SHARE = 0.5
#: The rivals of a row that get linear bounds before it is known whether any can be beaten.
_FIRST_RIVALS = 16
#: Problems that are bounded together may hold this many batches' worth of units.
_BATCHES_HELD = 4


def group_size(graph: Graph, device: torch.device) -> int:
    """How many problems one attempt can take."""
    return batch_size(graph, graph.output, device, 1 / _BATCHES_HELD)


class Attempt:
    """Raises ``problems.lower``, and tells ``findings`` of the inputs that it comes across."""

    def __init__(self, graph: Graph, problems: Problems, findings: Findings, budget: Budget) -> None:
        self.graph, self.problems, self.findings, self.budget = graph, problems, findings, budget
        self.around, self.tie = findings.around(problems), findings.target.tie
        self.candidates = Candidates(findings, problems)

    @direct_convolutions()
    def quick(self) -> None:
        """Intervals, and linear bounds over them."""
        relaxation = Relaxation(self.graph, self.around).propagate()
        self._backward(relaxation, intervals=True)
        self._backward(relaxation)

    @direct_convolutions()
    def tight(self) -> None:
        """Linear bounds on every layer, and tuned ones on the margins."""
        self._on_activations(0, decide=False)

    @direct_convolutions()
    def branch(self, allowance: float, polish: bool) -> Tensor:
        """Branch and bound for ``allowance``. Flags the problems that more work might decide."""
        if (self.around.high > self.around.low).any(dim=0).sum() <= MOST_INPUTS:
            allowance /= 2
            splitting = InputSplitting(
                self.graph, self.around, self.problems.labels, self.tie, self.budget, self.candidates
            )
            self.problems.lower = splitting.run(self.problems.lower, allowance)
        unfinished = self._on_activations(allowance, decide=True)
        if polish and not self.budget.spent:
            self.candidates.polish()
        return unfinished

    def _open_pairs(self) -> Tensor:
        return ~(self.problems.lower > self.tie) & self.findings.undecided(self.problems)[:, None]

    def _functions(self, rows: Tensor, rivals: Tensor) -> Tensor:
        return margin_functions(self.problems.labels[rows], rivals, self.graph.nodes[-1].width, self.around.x)

    def _backward(self, relaxation: Relaxation, intervals: bool = False) -> None:
        """One pass for each open pair. Of very many rivals, the rest follow only once one of the worst is beaten."""
        lower, pairs = self.problems.lower, self._open_pairs()
        count = lower.shape[1] if intervals else min(_FIRST_RIVALS, lower.shape[1])
        first = pairs & torch.zeros_like(pairs).scatter_(1, lower.topk(count, largest=False).indices, True)
        self._backward_on(relaxation, first, intervals)
        promising = (first & (lower > self.tie)).any(dim=1, keepdim=True)
        self._backward_on(relaxation, pairs & ~first & promising, intervals)

    def _backward_on(self, relaxation: Relaxation, pairs: Tensor, intervals: bool) -> None:
        graph, lower = relaxation.graph, self.problems.lower
        size = batch_size(graph, graph.output, lower.device, 1 / _BATCHES_HELD if intervals else 1)
        for part in batches(pairs.nonzero(), size):
            if self.budget.spent:
                return
            rows, rivals = part.T
            functions = Whole(self._functions(rows, rivals), rows)
            bounds = relaxation.backward(graph.output, functions, intervals=intervals).bounds
            lower[rows, rivals] = torch.fmax(lower[rows, rivals], bounds)
            self.budget.spend(graph, graph.output, len(part))

    def _on_activations(self, allowance: float, decide: bool) -> Tensor:
        """A row needs all its rivals beaten, so the others wait until the one with the worst bound is."""
        unfinished = torch.zeros_like(self.problems.rows, dtype=torch.bool)
        if not self._open_pairs().any():
            return unfinished
        relaxation = Relaxation(self.graph, self.around).propagate(
            Tightener(self.budget, _INNER_SHARE * allowance)
        )
        self._backward(relaxation)
        lower, pairs = self.problems.lower, self._open_pairs()
        worst = torch.zeros_like(pairs).scatter_(1, lower.argmin(dim=1, keepdim=True), True)
        each = (1 - _INNER_SHARE) * allowance / max(1, int(pairs.any(dim=1).sum()))
        unfinished |= self._on_pairs(relaxation, pairs & worst, each, decide)
        others = self._open_pairs() & ~worst & ~unfinished[:, None]
        return unfinished | self._on_pairs(relaxation, others, each, decide)

    def _on_pairs(self, relaxation: Relaxation, pairs: Tensor, each: float, decide: bool) -> Tensor:
        graph, lower, unfinished = relaxation.graph, self.problems.lower, torch.zeros_like(pairs)
        for part in batches(pairs.nonzero(), batch_size(graph, graph.output, lower.device)):
            rows, rivals = part.T
            goals = Goals(relaxation, graph.output, rows, self._functions(rows, rivals), self.tie)
            witness = self.candidates if decide else None
            result = branch_and_bound(goals, lower[rows, rivals], each * len(part), self.budget, witness)
            lower[rows, rivals], unfinished[rows, rivals] = result
        return unfinished.any(dim=1)
