"""Bounding each row's margin, and holding the result against the model itself.

Nothing that was read is trusted. A snapshot must decide as the user's own ``predict`` does on the evaluated rows,
on moved rows and on the inputs that it finds. Otherwise there is no certificate, and the model is only attacked.
"""

import time
from dataclasses import dataclass, replace

import numpy as np

from rhobust._utils.arrays import Array, Matrix, chunks, dense, frozen, is_sparse, row_cells, stack_rows
from rhobust._utils.errors import InputError, listing
from rhobust.evaluation.subject import ModelFailedError, Subject
from rhobust.models.base import Case, Effort, Found, MarginBounds, UnreadableError, least_margins
from rhobust.threat.reach import Reach

#: A margin that is this close to 0, and that rounding explains, is a tie.
_TIE = 1e-9
#: The rows are moved to the corners of their regions in this many random directions, with this many rows each.
_DIRECTIONS, _MOVED_ROWS = 4, 64
#: Inputs that are made on demand are checked at once up to this many cells, and the rest when they are asked for.
_CHECKED_CELLS = 1 << 24
#: rhobust's own estimators predict by their snapshot's very arithmetic, so this many of their rows are enough.
_OWN_ROWS = 1000
_JUST_ABOVE_0 = np.finfo(float).tiny


@dataclass(frozen=True)
class Request:
    """The options of ``evaluate``."""

    attack: bool = True
    certify: bool = True
    time_limit: float | None = None
    progress: bool | None = None
    n_jobs: int | None = None
    share: float = 1.0

    def effort(self) -> Effort:
        """The same, with the clock started."""
        deadline = None if self.time_limit is None else time.monotonic() + self.time_limit
        return Effort(self.attack, self.certify, deadline, self.progress, self.n_jobs, self.share)


def find_margins(subject: Subject, case: Case, request: Request) -> tuple[Case, MarginBounds]:
    """Each row's margins, and the case that they hold for: the attacker stays where the model is defined."""
    effort = request.effort()
    try:
        if subject.snapshot is None:
            raise UnreadableError(subject.obstacle)
        case, notes = subject.within_domain(case)
        margins = _proved(subject, case, effort)
    except UnreadableError as obstacle:
        notes, margins = (), _attacked(subject, case, effort, str(obstacle))
    margins = _without_unknown_labels(subject, margins)
    if margins.lower is None and effort.attack and effort.certify:
        notes = (*notes, "The attacked error is a lower bound with no proof: the robust error may be higher.")
    for part in (margins.clean, margins.lower, margins.upper):
        if part is not None:
            part.flags.writeable = False
    return case, replace(margins, notes=(*margins.notes, *notes, *subject.notes))


def _proved(subject: Subject, case: Case, effort: Effort) -> MarginBounds:
    assert subject.snapshot is not None
    margins = subject.snapshot.bound(case, effort)
    margins = replace(
        margins, clean=_own(margins.clean), lower=_own(margins.lower), upper=_own(margins.upper)
    )
    rows = _spread(np.arange(len(case.labels)), _OWN_ROWS) if subject.is_own else np.arange(len(case.labels))
    predictions = subject.decide(rows) if subject.is_own else subject.predictions
    if margins.lower is not None:
        _check(
            subject,
            case.X if len(rows) == len(case.labels) else case.X[rows],
            rows,
            predictions,
            "as it stands",
        )
        _check_moved_rows(subject, case)
        margins.lower[:] -= subject.doubt
    _settle_clean(margins, rows, predictions == case.labels[rows])
    return _confirmed(subject, case, margins)


def _own(values: Array | None) -> Array:
    """An array that may be written to, in double precision."""
    return None if values is None else np.require(values, float, "W")


def _spread(rows: Array, most: int) -> Array:
    return rows[:: max(1, -(-len(rows) // most))]


def _check(subject: Subject, inputs: Matrix, rows: Array, predictions: Array, where: str) -> None:
    """The class that the model predicts must be the snapshot's best, but for rounding."""
    assert subject.snapshot is not None
    for part in chunks(len(rows), max(row_cells(inputs), len(subject.classes)), _CHECKED_CELLS):
        margins = least_margins(subject.snapshot.scores(inputs[part]), predictions[part])
        behind = part.start + np.flatnonzero(margins < 0)
        if not len(behind):
            continue
        differing = behind[-margins[behind - part.start] > subject.rounding(inputs[behind])]
        if len(differing):
            raise UnreadableError(
                f"the model's own predictions differ from those of what was read from it, as on row "
                f"{rows[differing[0]]} (counting from 0) {where}"
            )


def _check_moved_rows(subject: Subject, case: Case) -> None:
    random, width = np.random.default_rng(0), case.X.shape[1]
    count = int(np.clip(_CHECKED_CELLS // (16 * width), 1, _MOVED_ROWS))
    rows = random.integers(len(case.labels), size=(_DIRECTIONS, count))
    moved = []
    for some in rows:
        moves = Reach(case.region, case.X[some]).moves(random.normal(size=width), count)
        moved.append((case.X[some] + moves).tocsr() if is_sparse(case.X) else case.X[some] + dense(moves))
    inputs = stack_rows(moved)
    if not is_sparse(inputs):  # rounding may have carried a cell past a bound, where the model is not defined
        is_blank = np.isclose(inputs, case.region.blank) & bool(case.region.lies)
        floors = np.minimum(case.region.low, case.X[rows.ravel()])
        inputs = np.where(is_blank, case.region.blank, inputs.clip(floors, None))
    inputs = inputs.astype(case.X.dtype)
    _check(subject, inputs, rows.ravel(), _answers(subject, rows.ravel(), inputs), "after a move")


def _answers(subject: Subject, rows: Array, inputs: Matrix) -> Array:
    """The model's own predictions for inputs of our making."""
    try:
        return subject.decide(rows, inputs)
    except ModelFailedError as error:
        raise UnreadableError(
            f"the model fails on some inputs that the threat allows ({error.__cause__})"
        ) from None


def _settle_clean(margins: MarginBounds, rows: Array, right: Array) -> None:
    """Where rounding sets the two apart, a row is right or wrong as the model itself has it."""
    clean = margins.clean[rows]
    saved, lost = rows[right & (clean < -_TIE)], rows[~right & (clean > 0)]
    margins.clean[saved], margins.clean[lost] = _JUST_ABOVE_0, 0.0
    if margins.upper is not None:
        margins.upper[saved], margins.upper[lost] = _JUST_ABOVE_0, np.minimum(margins.upper[lost], 0)
    if margins.lower is not None:
        margins.lower[lost] = np.minimum(margins.lower[lost], 0)


def _confirmed(subject: Subject, case: Case, margins: MarginBounds) -> MarginBounds:
    """A row stays broken only if the model itself gets its input wrong, or ties on it."""
    assert subject.snapshot is not None
    if margins.upper is None:
        return margins
    found = margins.found
    if found is None:
        broken = np.flatnonzero((margins.upper <= 0) & (margins.clean > 0))
        most = max(1, _CHECKED_CELLS // _input_cells(case))
        rows = _spread(broken, min(most, _OWN_ROWS) if subject.is_own else most)
        found = Found(
            rows, subject.snapshot.inputs(case.take(rows)) if len(rows) else case.X[:0].astype(float)
        )
    keep = margins.clean[found.rows] > 0
    keep[keep] = _really_wrong(subject, case, found.only(keep), check=margins.lower is not None)
    spared = found.rows[~keep & (margins.clean[found.rows] > 0)]
    margins.upper[spared] = _JUST_ABOVE_0
    is_whole = margins.found is not None or len(found.rows) == len(broken)
    return replace(margins, found=found.only(keep) if is_whole else None)


def _input_cells(case: Case) -> int:
    """About how many cells an attacked row holds. A radius fills a sparse row."""
    return case.X.shape[1] if case.region.radius else row_cells(case.X)


def _really_wrong(subject: Subject, case: Case, found: Found, check: bool) -> Array:
    assert subject.snapshot is not None
    if not len(found.rows):
        return np.zeros(0, dtype=bool)
    labels, predictions = case.labels[found.rows], _answers(subject, found.rows, found.inputs)
    if check:
        _check(subject, found.inputs, found.rows, predictions, "at the input that should break it")
    wrong = predictions != labels
    if len(right := np.flatnonzero(~wrong)):
        inputs = found.inputs[right]
        margins = least_margins(subject.snapshot.scores(inputs), labels[right])
        wrong[right] = abs(margins) <= np.minimum(_TIE, subject.rounding(inputs))
    return wrong


def make_inputs(subject: Subject, case: Case, rows: Array) -> Found:
    """The inputs that break some rows, for a family that makes them on demand."""
    assert subject.snapshot is not None
    found = Found(rows, subject.snapshot.inputs(case.take(rows)))
    try:
        return found.only(_really_wrong(subject, case, found, check=True))
    except UnreadableError as error:
        raise InputError(f"This report cannot be relied on: {error}.") from None


def _attacked(subject: Subject, case: Case, effort: Effort, obstacle: str) -> MarginBounds:
    """By the model's answers alone."""
    from rhobust.models.black_box import black_box_attack

    everyone = np.arange(len(case.labels))
    clean = least_margins(subject.real_scores(everyone), case.labels)
    notes = [f"No certificate: {obstacle}."] if effort.certify else []
    if subject.is_random():
        notes.append("The model is random: it scores the same row differently from one call to the next.")
    if not effort.attack:
        return MarginBounds(clean, None, None, Found(everyone[:0], case.X[:0]), tuple(notes))

    scores = subject.guiding_scores
    shape = subject.rows.shape if len(subject.rows.shape) > 1 else None
    try:
        found = black_box_attack(scores, case, effort, shape).found
    except ModelFailedError as error:
        notes.append(
            f"The attack kept within the range of these rows, since beyond it the model fails: {error.__cause__}"
        )
        found = black_box_attack(scores, subject.within_own_range(case), effort, shape).found
    assert found is not None
    upper = clean.copy()
    if len(found.rows):
        attained = least_margins(subject.real_scores(found.rows, found.inputs), case.labels[found.rows])
        upper[found.rows] = np.minimum(attained, clean[found.rows])
        found = found.only((attained <= 0) & (clean[found.rows] > 0))
    return MarginBounds(clean, None, upper, found, tuple(notes))


def _without_unknown_labels(subject: Subject, margins: MarginBounds) -> MarginBounds:
    """A row whose label the model lacks is wrong, whatever it predicts."""
    if len(subject.all_classes) == len(subject.classes):
        return margins
    unknown = subject.labels >= len(subject.classes)
    clean, lower, upper = (
        None if part is None else frozen(np.where(unknown, -np.inf, part))
        for part in (margins.clean, margins.lower, margins.upper)
    )
    note = (
        f"{np.count_nonzero(unknown):,} rows have a label that the model does not know, and count as errors: "
        f"{listing(subject.all_classes[len(subject.classes) :])}."
    )
    found = margins.found and margins.found.only(~unknown[margins.found.rows])
    return MarginBounds(clean, lower, upper, found, (*margins.notes, note))
