"""Bounds on each row's worst margin, and the inputs that break rows."""

import time
from dataclasses import replace

import numpy as np

from rhobust._utils.arrays import Array, Matrix, stack_rows
from rhobust.models.base import Case, Effort, Found, MarginBounds, least_margins
from rhobust.models.trees.compiling import compiling
from rhobust.models.trees.model import TreeEnsemble
from rhobust.models.trees.verifier.moves import DIALS
from rhobust.models.trees.verifier.problem import Batch, Problem
from rhobust.models.trees.verifier.rounds import Rounds, default_work


def load_kernels(ensemble: TreeEnsemble, problem: Problem, X: Matrix, progress: bool | None) -> float:
    """Compile or load the kernels here, and not in each worker. Return the seconds that it took."""
    started, classes = time.monotonic(), np.arange(len(ensemble.intercept))[None]
    with compiling("the tree verifier", progress):
        ensemble.walk.add_leaves_compiled(X[:1], np.zeros(classes.shape))
        problem.decide(Batch(X[:1], classes, np.zeros((1, len(DIALS)))), 0)
    return time.monotonic() - started


def as_batch(ensemble: TreeEnsemble, case: Case) -> tuple[Batch, Array]:
    """The rows with their rivals and the strength of the attacker on each, and their margins as they stand."""
    scores = ensemble.scores(case.X)
    own = np.arange(scores.shape[1]) == case.labels[:, None]
    rankings = np.argsort(np.where(own, -np.inf, -scores), axis=1, kind="stable")
    strengths = np.outer(case.movers[case.labels], [float(getattr(case.region, dial)) for dial in DIALS])
    return Batch(case.X, rankings, strengths), least_margins(scores, case.labels)


def joined(pieces: list[Found], case: Case, wanted: Array) -> Found:
    """The last input for each ``wanted`` row that has any. The list is emptied, so that its memory is freed."""
    rows = np.concatenate([np.empty(0, int), *(piece.rows for piece in pieces)])
    inputs = stack_rows([case.X[:0], *(piece.inputs for piece in pieces)])
    pieces.clear()
    latest = np.full(len(wanted), -1)
    np.maximum.at(latest, rows, np.arange(len(rows)))
    places = latest[wanted & (latest >= 0)]
    return Found(rows[places], inputs[places])


def confirmed(ensemble: TreeEnsemble, case: Case, found: Found) -> tuple[Found, Array]:
    """The inputs that mislead, with their margins. Others come from a cell too narrow to hold a float32."""
    if not len(found.rows):
        return found, np.empty(0)
    margins = least_margins(ensemble.scores(found.inputs), case.labels[found.rows])
    misleading = margins <= (0.0 if ensemble.arithmetic.ordered else ensemble.rounding(found.inputs))
    return found.only(misleading), margins[misleading].clip(max=0)


def bound_margins(ensemble: TreeEnsemble, case: Case, effort: Effort) -> MarginBounds:
    """Decide each row, as far as the effort allows. Compiling does not count against a deadline."""
    problem = Problem(ensemble, case.region, case.X, nearest=False)
    waited = load_kernels(ensemble, problem, case.X, effort.progress)
    if effort.deadline is not None:
        effort = replace(effort, deadline=effort.deadline + waited)
    batch, clean = as_batch(ensemble, case)
    allowance = int(effort.share * default_work(len(clean)))
    search = Rounds(problem, batch, effort, allowance).run(np.flatnonzero(clean >= 0))
    upper = np.where(search.upper > 0, np.minimum(search.upper, clean), clean)
    found, margins = confirmed(ensemble, case, joined(search.found, case, clean > 0))
    upper[found.rows] = margins
    anywhere = -2 * ensemble.partial_sums.max() / ensemble.arithmetic.divisor - ensemble.rounding(case.X)
    lower = np.clip(search.lower, anywhere, upper)
    notes = _notes(int(np.sum((lower <= 0) & (upper > 0))))
    return MarginBounds(clean, lower, upper, found, notes)


def _notes(undecided: int) -> tuple[str, ...]:
    if not undecided:
        return ()
    rows = "1 row" if undecided == 1 else f"{undecided:,} rows"
    return (f"The search through the trees left {rows} undecided. A longer time limit may decide more.",)
