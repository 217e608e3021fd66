"""The least radius, or number of flips or lies, that breaks each row, by a search over strengths."""

import numpy as np

from rhobust._utils.arrays import Array, chunks
from rhobust.models.base import Case, Effort, Found
from rhobust.models.trees.model import TreeEnsemble
from rhobust.models.trees.verifier.margins import as_batch, confirmed, joined, load_kernels
from rhobust.models.trees.verifier.moves import DIALS
from rhobust.models.trees.verifier.problem import Problem
from rhobust.models.trees.verifier.rounds import Rounds, default_work
from rhobust.threat.ball import norm

#: A radius is reported this share below the nearest input that breaks the row, where it has been proved safe.
PRECISION = 1e-9
#: Where the search runs out of work, a radius is followed up to within this share.
_ROUGH_PRECISION = 0.05
#: Rows take about ten tries. This only ends the bisection for a radius that is lost in the rounding of its row.
_MOST_TRIES = 100
#: One try may use this share of the work that is left.
_SHARE_OF_WORK = 0.25


def breaking_sizes(ensemble: TreeEnsemble, case: Case, with_inputs: bool) -> tuple[Array, Found | None]:
    """Each row's least breaking strength or, if the work runs out, a lower one; and the nearest inputs found."""
    problem = Problem(ensemble, case.region, case.X, nearest=True)
    load_kernels(ensemble, problem, case.X, progress=None)
    batch, clean = as_batch(ensemble, case)
    dial = DIALS.index(case.region.dial)
    brackets = _Brackets(_farthest(problem, case), getattr(case.region, case.region.dial), dial > 0)
    found: list[Found] = []
    rows, work = np.flatnonzero((clean > 0) & case.movers[case.labels]), default_work(len(clean))
    for attempt in range(_MOST_TRIES):
        if not len(rows):
            break
        tried = batch.take(rows)
        tried.strengths[:, dial] = strengths = brackets.next_try(rows, attempt)
        search = Rounds(problem, tried, Effort(progress=False), int(work * _SHARE_OF_WORK)).run()
        work -= search.work
        if with_inputs:
            found += [Found(rows[piece.rows], piece.inputs) for piece in search.found]
            found = [joined(found, case, clean > 0)]
        brackets.update(rows, strengths, search.lower > 0, search.broken, search.sizes[:, dial])
        rows = rows[brackets.is_open(rows)]
    sizes = np.where(clean <= 0, 0.0, np.where(case.movers[case.labels], brackets.results(), np.inf))
    return sizes, confirmed(ensemble, case, joined(found, case, clean > 0))[0] if with_inputs else None


def _farthest(problem: Problem, case: Case) -> Array:
    """For each row, a strength beyond which more gains nothing."""
    moves, variables, ends = problem.moves, problem.layout.variables, problem.layout.forest.cells["high"]
    farthest = np.full(len(case.labels), float(len(variables)))
    if case.region.dial != "radius" or not len(variables):
        return farthest
    first = variables["first_cell"]
    cuts = np.where(abs(ends) < np.finfo(np.float32).max, ends, np.nan)
    lowest, highest = np.fmin.reduceat(cuts, first), np.fmax.reduceat(cuts, first)
    for rows in chunks(len(farthest), len(variables)):
        values = moves.sources.gather(case.X[rows])
        distances = np.nan_to_num(np.maximum(values - lowest, highest - values) + 2 * np.spacing(abs(values)))
        farthest[rows] = 2 * norm(distances / np.where(moves.scale > 0, moves.scale, np.inf), case.region.p)
    return farthest


class _Brackets:
    """For each row, the greatest strength that is proved safe, and the least that is broken or left undecided."""

    def __init__(self, farthest: Array, first: float, whole: bool) -> None:
        self.farthest, self.first, self.whole = farthest, first, whole
        self.safe = np.full(len(farthest), -1.0)
        self.broken, self.undecided = np.full((2, len(farthest)), np.inf)

    def next_try(self, rows: Array, attempt: int) -> Array:
        """Double until something gives. Then halve the bracket, and in turn try just below the best input."""
        safe, broken = self.safe[rows], self.broken[rows]
        ceiling = np.minimum(broken, self.undecided[rows])
        grown = np.where(safe > 0, 2 * safe, self.first or self.farthest[rows] / 1000)
        middle = (safe.clip(min=0) + ceiling) / 2
        if self.whole:
            middle = np.floor((safe + ceiling) / 2)
        elif attempt % 2:
            middle = np.where(broken < self.undecided[rows], broken * (1 - PRECISION), middle)
        return np.where(np.isinf(ceiling), np.minimum(grown, self.farthest[rows]), middle)

    def update(self, rows: Array, strengths: Array, safe: Array, broken: Array, sizes: Array) -> None:
        self.safe[rows[safe]] = strengths[safe]
        self.broken[rows[broken]] = np.minimum(sizes[broken], strengths[broken])
        self.undecided[rows[~safe & ~broken]] = strengths[~safe & ~broken]

    def is_open(self, rows: Array) -> Array:
        safe, broken, undecided = self.safe[rows], self.broken[rows], self.undecided[rows]
        if self.whole:
            closed = safe + 1 >= np.minimum(broken, undecided)
        else:
            closed = safe.clip(min=0) >= np.minimum(
                broken * (1 - PRECISION), undecided * (1 - _ROUGH_PRECISION)
            )
        return ~closed & (safe < self.farthest[rows])

    def results(self) -> Array:
        least = self.safe + 1 if self.whole else self.safe.clip(min=0)
        return np.where(self.safe >= self.farthest, np.inf, least)
