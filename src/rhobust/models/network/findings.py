"""What is known of each row so far, and the inputs that break it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rhobust._utils.arrays import Array
from rhobust.models.base import Case, Found, MarginBounds
from rhobust.models.network.attack import climb, strong_attack
from rhobust.models.network.budget import Budget
from rhobust.models.network.goals import Batch
from rhobust.models.network.scores import rival_margins
from rhobust.threat.steps import Neighbourhood

#: The step sizes with which the attack goes on from the best input that branching came across.
_POLISH = np.geomspace(0.2, 0.005, 20).tolist()


@dataclass(frozen=True)
class Target:
    """A network as the search sees it.

    Attributes:
        scores: from flat rows to (rows, classes). They decide what is wrong.
        logits: the same before a last step that may hide the gradient. The attack follows these.
        dtype: that of the search's arithmetic.
        input_dtype: the type in which the real model takes its rows.
        tie: a margin up to this may come out as a tie in the model's last step.
    """

    scores: Callable[[Tensor], Tensor]
    logits: Callable[[Tensor], Tensor]
    device: torch.device
    dtype: torch.dtype
    input_dtype: torch.dtype
    tie: float = 0.0


@dataclass(eq=False)
class Problems(Batch):
    """Neighbourhoods low ≤ δ ≤ high of ``x``, which is a row as it stands or after a lie.

    Attributes:
        rows: the row that each belongs to.
        margins, lower: (problems, classes): the margins of ``x``, and lower bounds on the worst ones.
    """

    rows: Tensor
    labels: Tensor
    x: Tensor
    low: Tensor
    high: Tensor
    margins: Tensor
    lower: Tensor


class Findings:
    """Each row's clean margin, the least margin in hand, and the least bound of its finished problems."""

    def __init__(self, target: Target, case: Case) -> None:
        self.target, self.case, self.notes = target, case, dict[str, None]()
        place = {"dtype": target.dtype, "device": target.device}
        self.clean, self.upper, self.lower = torch.full((3, len(case.labels)), torch.inf, **place)  # type: ignore[call-overload]
        self.scale = torch.tensor(case.region.scale, **place)  # type: ignore[arg-type]
        self.inputs: dict[int, Array] = {}

    def first_problems(self, rows: Tensor, X: Array) -> Problems:
        """The problems of some rows as they stand."""
        problems = self.problems(rows, X, fixed=None)
        self.clean[problems.rows] = problems.margins.amin(dim=1)
        return problems

    def problems(self, rows: Tensor, X: Array, fixed: Array | None) -> Problems:
        """The problems of some rows that have become ``X``, by a change to the ``fixed`` columns."""
        device, labels = self.target.device, self.case.labels[rows.numpy()]
        x, moves = torch.tensor(X), torch.from_numpy(self.case.movers[labels])
        exact = Neighbourhood.around(x.double(), self.case.region, moves)
        low, high = (end.to(device, self.target.dtype, copy=True) for end in (exact.low, exact.high))
        rows, labels, x = rows.to(device), torch.tensor(labels, device=device).long(), x.to(device)
        margins = self._margins(x, labels)
        if fixed is None:
            margins = margins.nan_to_num(0.0, torch.inf, -torch.inf)  # a row that is scored NaN is not right
            self.upper[rows] = margins.amin(dim=1)
        else:
            low[:, fixed], high[:, fixed] = 0, 0
            self._note(rows, x, margins.amin(dim=1))
        lower = torch.full_like(margins, -torch.inf).scatter_(1, labels[:, None], torch.inf)
        # A row that is run as it stands and cannot move needs no proof.
        still = (low == high).all(dim=1, keepdim=True) & (fixed is None)
        return Problems(rows, labels, x, low, high, margins, torch.where(still, margins, lower))

    def around(self, problems: Problems) -> Neighbourhood:
        region = self.case.region
        return Neighbourhood(
            region, problems.x.to(self.target.dtype), self.scale, problems.low, problems.high, region.radius
        )

    def undecided(self, problems: Problems) -> Tensor:
        """Flags for the problems that are not proved, and whose row is not broken."""
        return ~(problems.lower > self.target.tie).all(dim=1) & (self.upper[problems.rows] > 0)

    def take_in(self, finished: Problems) -> None:
        self.lower.scatter_reduce_(0, finished.rows, finished.lower.amin(dim=1) - self.target.tie, "amin")

    def attack(self, problems: Problems, budget: Budget) -> None:
        """Attack the pairs of problem and rival that are still open."""
        problems = problems.where(self.undecided(problems))
        if len(problems):
            around, open_pairs = self.around(problems), ~(problems.lower > self.target.tie)
            clean = rival_margins(self.target.logits(around.x), problems.labels)
            deltas, _ = strong_attack(
                self.target.logits, around, problems.labels, clean, open_pairs, len(problems) + 256
            )
            self.try_moves(problems, deltas)

    def try_moves(self, problems: Problems, deltas: Tensor) -> None:
        """Only an input that is allowed as it is rounded, and is wrong then, counts."""
        x = problems.x.cpu()
        exact = Neighbourhood.around(x.double(), self.case.region)
        coarse = min(x.dtype, self.target.input_dtype, key=lambda dtype: dtype.itemsize)
        dtype = coarse if torch.equal(x.to(coarse).to(x.dtype), x) else x.dtype
        deltas = deltas.nan_to_num().clamp(problems.low, problems.high).cpu().double()
        inputs = exact.allowed_inputs(deltas, dtype).to(problems.x)
        self._note(problems.rows, inputs, self._margins(inputs, problems.labels).amin(dim=1))

    def _margins(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return rival_margins(self.target.scores(inputs), labels).to(self.target.dtype)

    def _note(self, rows: Tensor, inputs: Tensor, margins: Tensor) -> None:
        margins = margins.nan_to_num(torch.inf, torch.inf, -torch.inf)  # NaN breaks nothing
        for at in ((margins <= 0) & (self.upper[rows] > 0)).nonzero()[:, 0].tolist():
            self.inputs[int(rows[at])] = inputs[at].cpu().numpy().copy()
        self.upper.scatter_reduce_(0, rows, margins, "amin")

    def margins(self, proved: bool, attacked: bool) -> MarginBounds:
        clean, upper = self.clean.cpu().double().numpy(), self.upper.cpu().double().numpy()
        lower = np.minimum(self.lower.cpu().double().numpy(), upper)
        rows = sorted(self.inputs) if attacked else []
        inputs = np.array([self.inputs[row] for row in rows], self.case.X.dtype).reshape(
            -1, self.case.X.shape[1]
        )
        found = Found(np.array(rows, dtype=int), inputs)
        return MarginBounds(
            clean, lower if proved else None, upper if attacked else None, found, tuple(self.notes)
        )


class Candidates:
    """The best input for each problem among those that branching comes across. It is a ``Witness``."""

    def __init__(self, findings: Findings, problems: Problems) -> None:
        self.findings, self.problems, self.around = findings, problems, findings.around(problems)
        self.deltas, self.least = (
            torch.zeros_like(problems.low),
            torch.full_like(problems.low[:, 0], torch.inf),
        )

    def __call__(self, members: Tensor, inputs: Tensor) -> Tensor:
        around = self.around.take(members)
        deltas = ((inputs - around.x) / around.scale.where(around.scale > 0, 1)).clamp(
            around.low, around.high
        )
        scores = self.findings.target.scores(around.inputs(deltas))
        margins = rival_margins(scores, self.problems.labels[members]).amin(dim=1)
        self.least.scatter_reduce_(0, members, margins, "amin")
        best = margins == self.least[members]
        self.deltas[members[best]] = deltas[best]
        if len(wrong := members[best & (margins <= 0)].unique()):
            self.findings.try_moves(self.problems.take(wrong), self.deltas[wrong])
        return self.findings.upper[self.problems.rows] <= 0

    def polish(self, budget: Budget) -> None:
        """Let the attack go on from them."""
        members = (self.findings.undecided(self.problems) & self.least.isfinite()).nonzero()[:, 0]
        if not len(members):
            return
        problems, around, logits = (
            self.problems.take(members),
            self.around.take(members),
            self.findings.target.scores,
        )
        margins = rival_margins(logits(around.inputs(self.deltas[members])), problems.labels)
        classes = torch.eye(margins.shape[1], dtype=margins.dtype, device=margins.device)
        aim = classes[margins.argmin(dim=1)] - classes[problems.labels]
        self.findings.try_moves(
            problems, climb(logits, aim, around, self.deltas[members], _POLISH, problems.labels)[0]
        )
