"""Bounds on each row's worst margin, and the inputs that break rows."""

import numpy as np

from rhobust._utils.arrays import Array, Matrix
from rhobust.models.base import Case, Effort, Found, MarginBounds, least_margins
from rhobust.models.trees.compiling import compiling
from rhobust.models.trees.model import TreeEnsemble
from rhobust.models.trees.verifier.moves import DIALS
from rhobust.models.trees.verifier.problem import Batch, Problem
from rhobust.models.trees.verifier.rounds import Rounds, default_work, rankings


def start(
    ensemble: TreeEnsemble, case: Case, progress: bool | None, nearest: bool
) -> tuple[Problem, Batch, Array]:
    """The problem, the rows with the strength of the attacker on each, and their margins as they stand."""
    problem, first = Problem(ensemble, case.region, case.X, nearest), case.X[:1]
    classes = np.arange(len(ensemble.intercept))[None]
    with compiling("the tree verifier", progress):  # here, and not in each worker
        ensemble.walk.add_leaves_compiled(first, np.zeros(classes.shape))
        problem.decide(Batch(first, classes, np.zeros((1, len(DIALS)))), 0)
    scores = ensemble.scores(case.X)
    strengths = np.outer(case.movers[case.labels], [float(getattr(case.region, dial)) for dial in DIALS])
    return (
        problem,
        Batch(case.X, rankings(scores, case.labels), strengths),
        least_margins(scores, case.labels),
    )


def confirmed(ensemble: TreeEnsemble, case: Case, rows: Array, inputs: Matrix) -> tuple[Found, Array]:
    """The inputs that mislead, with their margins. Others come from a cell too narrow to hold a float32."""
    margins = least_margins(ensemble.scores(inputs), case.labels[rows]) if len(rows) else np.empty(0)
    misleading = np.flatnonzero(margins <= 0)
    return Found(rows[misleading], inputs[misleading]), margins[misleading]


def bound_margins(ensemble: TreeEnsemble, case: Case, effort: Effort) -> MarginBounds:
    """Decide each row, as far as the effort allows."""
    problem, batch, clean = start(ensemble, case, effort.progress, nearest=False)
    search = Rounds(problem, batch, effort, default_work(len(clean))).run()
    upper = np.where(search.upper > 0, np.minimum(search.upper, clean), clean)
    rows = np.flatnonzero(search.broken & (clean > 0))
    found, margins = confirmed(ensemble, case, rows, problem.moves.inputs(case.X[rows], search.values[rows]))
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
