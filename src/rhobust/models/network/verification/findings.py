"""What is known of each row so far, and the inputs that break it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rhobust._utils.arrays import Array
from rhobust.models.base import Case, Found, MarginBounds
from rhobust.models.network.attack.masking import attack_network
from rhobust.models.network.attack.pgd import pgd
from rhobust.models.network.batching import Batch
from rhobust.models.network.graph import Graph
from rhobust.models.network.scores import rival_margins
from rhobust.threat.ball import norm
from rhobust.threat.steps import Neighbourhood

#: The attack runs this many more pairs of row and rival at once than there are rows.
_FURTHER_PAIRS = 256
#: The step sizes with which the attack goes on from the best input that branching came across.
_POLISH = np.geomspace(0.2, 0.005, 20).tolist()


@dataclass(frozen=True)
class Target:
    """A network as the search sees it.

    Attributes:
        scores: from flat rows to (rows, classes). They decide what is wrong.
        logits: the same before a last step that may hide the gradient. The attack follows these.
        shape: that of one row, unless it is flat.
        dtype: that of the search's arithmetic.
        input_dtype: the type in which the real model takes its rows.
        graph: that of ``scores``, if it could be read.
        tie: a margin up to this may come out as a tie in the model's last step.
    """

    scores: Callable[[Tensor], Tensor]
    logits: Callable[[Tensor], Tensor]
    classes: int
    shape: tuple[int, ...] | None
    device: torch.device
    dtype: torch.dtype
    input_dtype: torch.dtype
    graph: Graph | None = None
    tie: float = 0.0


@dataclass(eq=False)
class Problems(Batch):
    """Neighbourhoods low ≤ δ ≤ high of ``x``, which is a row as it stands or after one flip or lie.

    Attributes:
        rows: the row that each belongs to.
        lower: (problems, classes): lower bounds on the margins there, with +inf at the label.
    """

    rows: Tensor
    labels: Tensor
    x: Tensor
    low: Tensor
    high: Tensor
    lower: Tensor


class Findings:
    """Each row's clean margin, the least margin in hand, and the least bound of its finished problems."""

    def __init__(self, target: Target, case: Case) -> None:
        self.target, self.case = target, case
        self.scale = torch.tensor(case.region.scale, dtype=target.dtype, device=target.device)
        self.clean, self.upper, self.lower = self.scale.new_full((3, len(case.labels)), torch.inf)
        self._inputs: dict[int, Array] = {}
        self._notes: dict[str, None] = {}

    def as_they_stand(self, part: slice, X: Array) -> Problems:
        """The problems of some rows, whose clean margins are noted."""
        problems = self._problems(np.arange(part.start, part.stop), X)
        # A margin of NaN counts as wrong.
        margins = self._margins(problems, problems.x).nan_to_num(0.0, torch.inf, -torch.inf)
        self.clean[part] = self.upper[part] = margins.amin(dim=1)
        still = (problems.low == problems.high).all(dim=1)  # a row that cannot move needs no proof
        problems.lower[still] = margins[still]
        return problems

    def after_change(self, rows: Array, X: Array, columns: Array) -> Problems:
        """The problems of some rows that have become ``X`` by a change to ``columns``, which then stay put."""
        problems = self._problems(rows, X)
        problems.low[:, columns] = problems.high[:, columns] = 0
        self._note(problems, problems.x)
        return problems

    def _problems(self, rows: Array, X: Array) -> Problems:
        device, x, labels = self.target.device, torch.tensor(X), self.case.labels[rows]
        exact = Neighbourhood.around(x.double(), self.case.region, torch.from_numpy(self.case.movers[labels]))
        low, high = (end.to(self.scale, copy=True) for end in (exact.low, exact.high))
        rows, labels = (torch.tensor(part, dtype=torch.long, device=device) for part in (rows, labels))
        lower = low.new_full((len(x), self.target.classes), -torch.inf).scatter_(
            1, labels[:, None], torch.inf
        )
        return Problems(rows, labels, x.to(device), low, high, lower)

    def around(self, problems: Problems) -> Neighbourhood:
        region, x = self.case.region, problems.x.to(self.target.dtype)
        return Neighbourhood(region, x, self.scale, problems.low, problems.high, region.radius)

    def undecided(self, problems: Problems) -> Tensor:
        """Flags for the problems that are not proved, and whose row is not broken."""
        return ~(problems.lower > self.target.tie).all(dim=1) & (self.upper[problems.rows] > 0)

    def take_in(self, finished: Problems) -> None:
        """Lower each row's bound to those of its problems that get no more work."""
        self.lower.scatter_reduce_(0, finished.rows, finished.lower.amin(dim=1) - self.target.tie, "amin")

    def attack(self, problems: Problems, deadline: float | None) -> None:
        """Attack the pairs of problem and rival that are still open."""
        problems = problems.where(self.undecided(problems) & (problems.low < problems.high).any(dim=1))
        if not len(problems):
            return
        target, around = self.target, self.around(problems)
        deltas, notes = attack_network(
            target.logits,
            around,
            problems.labels,
            rival_margins(target.logits(around.x), problems.labels),
            ~(problems.lower > target.tie),
            len(problems) + _FURTHER_PAIRS,
            deadline=deadline,
            shape=target.shape,
            opaque=target.graph is None,
        )
        self._notes |= dict.fromkeys(notes)
        self.try_moves(problems, deltas)

    def try_moves(self, problems: Problems, deltas: Tensor) -> None:
        """Only an input that is allowed as it is rounded, and is wrong then, counts.

        It is rounded to the model's own type if that holds the rows, and else to theirs.
        """
        x = problems.x.cpu()
        coarse = min(x.dtype, self.target.input_dtype, key=lambda dtype: dtype.itemsize)
        dtype = coarse if torch.equal(x.to(coarse).to(x.dtype), x) else x.dtype
        deltas = deltas.nan_to_num().clamp(problems.low, problems.high).cpu().double()
        inputs = Neighbourhood.around(x.double(), self.case.region).allowed_inputs(deltas, dtype)
        self._note(problems, inputs.to(problems.x))

    def _margins(self, problems: Problems, inputs: Tensor) -> Tensor:
        return rival_margins(self.target.scores(inputs), problems.labels).to(self.target.dtype)

    def _note(self, problems: Problems, inputs: Tensor) -> None:
        """Take in one allowed input for each problem. NaN breaks nothing."""
        margins = self._margins(problems, inputs).amin(dim=1).nan_to_num(torch.inf, torch.inf, -torch.inf)
        first = (margins <= 0) & (self.upper[problems.rows] > 0)
        self._inputs.update(zip(problems.rows[first].tolist(), inputs[first].cpu().numpy(), strict=True))
        self.upper.scatter_reduce_(0, problems.rows, margins, "amin")

    def margins(self, proved: bool, attacked: bool) -> MarginBounds:
        clean, upper, lower = (part.cpu().double().numpy() for part in (self.clean, self.upper, self.lower))
        rows = sorted(self._inputs) if attacked else []
        inputs = np.array([self._inputs[row] for row in rows], self.case.X.dtype)
        return MarginBounds(
            clean,
            np.minimum(lower, upper) if proved else None,
            upper if attacked else None,
            Found(np.array(rows, dtype=int), inputs.reshape(-1, self.case.X.shape[1])),
            tuple(self._notes),
        )


class Candidates:
    """The best input for each problem among those that branching comes across. It is a ``Witness``."""

    def __init__(self, findings: Findings, problems: Problems) -> None:
        self.findings, self.problems, self.around = findings, problems, findings.around(problems)
        self.deltas = torch.zeros_like(problems.low)
        self.least = torch.full_like(problems.low[:, 0], torch.inf)

    def __call__(self, members: Tensor, inputs: Tensor) -> Tensor:
        around = self.around.take(members)
        deltas = (inputs - around.x) / around.scale.where(around.scale > 0, 1)
        deltas = deltas.clamp(around.low, around.high)
        deltas /= (norm(deltas, around.region.p) / around.radius).nan_to_num().clamp(min=1)[:, None]
        scores = self.findings.target.scores(around.inputs(deltas))
        margins = rival_margins(scores, self.problems.labels[members]).amin(dim=1)
        self.least.scatter_reduce_(0, members, margins, "amin")
        best = margins == self.least[members]
        self.deltas[members[best]] = deltas[best]
        if len(wrong := members[best & (margins <= 0)].unique()):
            self.findings.try_moves(self.problems.take(wrong), self.deltas[wrong])
        return self.findings.upper[self.problems.rows] <= 0

    def polish(self) -> None:
        """Let the attack go on from them, against the nearest rival."""
        members = (self.findings.undecided(self.problems) & self.least.isfinite()).nonzero()[:, 0]
        if not len(members):
            return
        problems, around = self.problems.take(members), self.around.take(members)
        scores = self.findings.target.scores
        margins = rival_margins(scores(around.inputs(self.deltas[members])), problems.labels)
        classes = torch.eye(margins.shape[1], dtype=margins.dtype, device=margins.device)
        aim = classes[margins.argmin(dim=1)] - classes[problems.labels]
        deltas, _ = pgd(scores, aim, around, self.deltas[members], _POLISH, problems.labels)
        self.findings.try_moves(problems, deltas)
