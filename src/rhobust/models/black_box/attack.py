"""The plan of the black-box attack: which searches run, on which rows, and for how long."""

import math
import time
from collections.abc import Callable

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, chunks, is_sparse, row_cells
from rhobust.models.base import Case, Effort, Found, MarginBounds, class_scores, least_margins
from rhobust.models.black_box.boundary import BoundaryWalk
from rhobust.models.black_box.discrete import EditRanking, greedy_edits
from rhobust.models.black_box.edits import Edits
from rhobust.models.black_box.gradients import gradient_step
from rhobust.models.black_box.mutation import Mutation, random_search
from rhobust.models.black_box.neighbours import approach, imitate
from rhobust.models.black_box.search import CALL_CELLS, Search
from rhobust.models.black_box.space import Space

#: Rows are attacked in blocks, within which they learn from each other. A block is held as a dense array.
_BLOCK_ROWS, _BLOCK_CELLS = 2048, 1 << 22
#: Rounds without a deadline, and the most with one: by then more of the same finds next to nothing.
_ROUNDS, _MOST_ROUNDS = 8, 200
#: The share of the open rows that each further round works on, those nearest to breaking first, and the
#: number of rows below which it is all of them.
_FOCUS, _FEW_ROWS = 0.6, 32
#: Steps of random search in a round, and candidates in a step. More at once would waste queries, and fewer
#: would waste calls.
_STEPS, _CANDIDATES = 12, 8
#: A row's scores have flat stretches if more than this share of random changes leave them as they are. In a cube
#: the share is higher, since many a change there picks the corner that the row is already in.
_FLAT_IN_BALL, _FLAT_IN_CUBE = 0.1, 0.5
#: Above this share the scores say nothing at all, and no gradient is estimated.
_MUTE = 0.99
#: A row starts afresh after this many rounds without progress.
_PATIENCE = 1


def black_box_attack(
    scores: Callable[[Matrix], Array], case: Case, effort: Effort, shape: tuple[int, ...] | None = None
) -> MarginBounds:
    """Look for allowed, wrong inputs by calling the model alone. The result has no lower bounds.

    Args:
        scores: maps flat rows, sparse if ``case.X`` is, to (rows, classes) scores. They may be probabilities,
            piecewise constant, or one-hot labels. It also gets inputs beyond the radius, but none beyond the
            bounds, and none with a change that is not allowed.
        case, effort: the rows and the deadline. Without one, the work and the result are always the same.
        shape: the shape of one row, which tells images from tables.
    """
    count, width = case.X.shape
    calls = chunks(count, row_cells(case.X), CALL_CELLS)
    clean_scores = np.vstack([class_scores(np.asarray(scores(case.X[rows].copy()), float)) for rows in calls])
    clean = least_margins(clean_scores, case.labels)
    if not effort.attack:
        return MarginBounds(clean, None, None, None)
    upper, edits, random = clean.copy(), Edits(case.region), np.random.default_rng(0)
    found = [(np.empty(0, dtype=int), case.X[:0])]
    # Blocks are random samples, so that each holds every class even if the rows are sorted.
    blocks = np.array_split(random.permutation(count), math.ceil(count / _block_rows(width)))
    for done, rows in enumerate(blocks):
        if not effort.seconds_left:
            break
        block, deadline = case.take(rows), time.monotonic() + effort.seconds_left / (len(blocks) - done)
        space, may_move = Space(block, edits), case.movers[block.labels]
        search = Search(scores, space, block.labels, clean_scores[rows], may_move, deadline, random)
        _run_rounds(search, _ROUNDS if effort.deadline is None else _MOST_ROUNDS, shape)
        upper[rows] = search.upper
        found += [(rows[broken], inputs) for broken, inputs in search.found]
    return MarginBounds(clean, None, upper, _gathered(found))


def _block_rows(width: int) -> int:
    return min(_BLOCK_ROWS, max(1, _BLOCK_CELLS // width))


def _run_rounds(search: Search, rounds: int, shape: tuple[int, ...] | None) -> None:
    continuous, ranking = len(search.space.moving) > 0, EditRanking(search)
    if not continuous and not len(search.space.edits):
        return
    mutation = Mutation(search, ranking, shape)
    boundary = BoundaryWalk(search, mutation)
    ties, stalls = np.zeros((2, len(search.labels)))
    flat = _FLAT_IN_CUBE if search.space.p == math.inf else _FLAT_IN_BALL
    for turn in range(rounds):
        rows = _most_hopeful(search, boundary, _FOCUS ** (turn % _ROUNDS))
        if not len(rows) or search.out_of_time:
            return
        if continuous:
            stalled = stalls[rows] >= _PATIENCE
            approach(search, rows[stalled], restart=True)
        before = search.level.copy()
        greedy_edits(search, rows, ranking)
        if continuous:
            gradient_step(search, rows[ties[rows] < _MUTE])
            approach(search, rows[~stalled], restart=False)
        imitate(search, np.flatnonzero(search.open))
        ties[rows] = random_search(search, rows, mutation, _STEPS, _CANDIDATES)[rows]
        if continuous:
            boundary.advance(rows[ties[rows] > flat], _STEPS, _CANDIDATES)
        stalls[rows] = np.where(search.level < before, 0, stalls + 1)[rows]
    imitate(search, np.flatnonzero(search.open))


def _most_hopeful(search: Search, boundary: BoundaryWalk, share: float) -> Array:
    """The given share of the open rows: those of least margin, and those nearest to a wrong input."""
    rows = search.random.permutation(np.flatnonzero(search.open))
    count = max(_FEW_ROWS, math.ceil(share * len(rows)))
    by_margin = rows[np.lexsort((boundary.shortest[rows], search.upper[rows]))][:count]
    by_distance = rows[np.lexsort((search.upper[rows], boundary.shortest[rows]))][:count]
    return np.union1d(by_margin, by_distance)


def _gathered(found: list[tuple[Array, Matrix]]) -> Found:
    rows, parts = np.concatenate([rows for rows, _ in found]), [inputs for _, inputs in found]
    inputs = sparse.vstack(parts, format="csr") if is_sparse(parts[0]) else np.vstack(parts)
    order = np.argsort(rows)
    return Found(rows[order], inputs[order])
