"""A model and its labelled rows: the model as it really runs, beside what could be read of it."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array, Matrix, chunks, column_extremes, dense, frozen, row_cells
from rhobust._utils.errors import InputError, listing
from rhobust._utils.labels import positions_among
from rhobust.evaluation.rows import Rows
from rhobust.models.base import Case, Classifier, Found, Snapshot, UnreadableError, class_scores
from rhobust.tabular.translation import Translation, translate
from rhobust.threat import Threat

#: The model is asked about this many cells at a time, and narrower rows count as this wide: a call on more rows
#: is no faster, and makes several copies of them.
_CALL_CELLS, _LEAST_WIDTH = 1 << 22, 128
#: A model is asked twice about this many rows, to see whether it is random.
_REPEATED_ROWS = 64
#: A black box's own scores are cut off here, so that its prediction can be made to outweigh them.
_LARGEST_SCORE = 1e5


class ModelFailedError(InputError):
    """The user's own model raised an exception."""


@dataclass(frozen=True, eq=False)
class Subject:
    """What stays the same from one threat to the next.

    Attributes:
        classes: the model's. ``all_classes`` goes on with the labels that it lacks, and ``labels`` point into that.
        snapshot: the whole model on ``rows.matrix``. None if it could not be read, and ``obstacle`` says why.
        doubt: how far rounding leaves a decision threshold in doubt.
        floors: for each column of the matrix, the least number that the preprocessing is defined for.
        fitted: the rhobust estimator whose memory of its training the threat goes by.
        is_own: whether the snapshot is such an estimator's own, with nothing before or after it.
        offsets: what has been added to the snapshot's scores, which then stands in for the model.
        front: for a threat on preprocessed features, the preprocessing and the raw rows.
        whole: the rows that these were taken from, which decide what a threat means.
    """

    classifier: Classifier
    rows: Rows
    classes: Array
    all_classes: Array
    labels: Array
    snapshot: Snapshot | None
    obstacle: str = ""
    description: str = ""
    doubt: float = 0.0
    floors: Array | None = None
    fitted: Any = None
    is_own: bool = False
    offsets: Array | None = None
    front: tuple[Any, Rows] | None = None
    notes: tuple[str, ...] = ()
    whole: Rows | None = None

    def take(self, rows: Array) -> "Subject":
        """The same model on some of the rows."""
        front = self.front and (self.front[0], self.front[1].take(rows))
        whole = self.whole or self.rows
        return replace(
            self, rows=self.rows.take(rows), labels=frozen(self.labels[rows]), front=front, whole=whole
        )

    def translate(self, threat: Threat) -> Translation:
        """The threat, laid out over the matrix."""
        rows = self.whole or self.rows
        return translate(threat, rows.matrix, rows.layout, rows.names, self.fitted, shape=rows.shape or (1,))

    def case(self, translation: Translation) -> Case:
        """A label that the model lacks stands as its first class here."""
        known = len(self.classes)
        labels = (
            self.labels if len(self.all_classes) == known else np.where(self.labels < known, self.labels, 0)
        )
        movers = translation.threat.movers(self.all_classes)[:known]
        translation.region.check(self.rows.matrix)
        return Case(self.rows.matrix, labels, translation.region, movers)

    def shifted(self, offsets: Array) -> "Subject":
        if self.snapshot is None:
            raise InputError(f"The model's threshold cannot be moved: {self.obstacle}.")
        return replace(self, snapshot=self.snapshot.shifted(offsets), offsets=offsets)

    def detached(self) -> "Subject":
        """With a copy of the model, so that refitting it changes no report."""
        subject = copy.copy(self)
        steps = self.front and self.front[0]
        classifier, fitted, steps = copy.deepcopy((self.classifier, self.fitted, steps))
        vars(subject).update(
            classifier=classifier, fitted=fitted, front=self.front and (steps, self.front[1])
        )
        return subject

    def check_unchanged(self) -> None:
        """Refuse to go on from rows that could not be copied, and have since been changed."""
        if self.rows.has_changed:
            raise InputError(
                "X has changed since it was evaluated, and was too large to copy. Evaluate again."
            )

    # The model as it really runs

    @cached_property
    def predictions(self) -> Array:
        """Each row's predicted class, as a position."""
        return frozen(self.decide(np.arange(len(self.rows))))

    def decide(self, rows: Array, inputs: Matrix | None = None) -> Array:
        """The predicted classes of some rows, or of ``inputs`` in their place."""
        if self.offsets is not None:
            return self.scores(self.rows.matrix[rows] if inputs is None else inputs).argmax(axis=1)
        predicted = np.ravel(self._ask("predict", rows, inputs))
        if len(predicted) != len(rows):
            raise InputError(
                f"This {type(self.classifier).__name__} does not predict exactly one class for each row."
            )
        positions = positions_among(predicted, self.classes)
        if (positions == len(self.classes)).any():
            strange = np.unique(predicted[positions == len(self.classes)])
            raise InputError(
                f"The model predicts {listing(strange, 3)}, but its classes are {listing(self.classes)}."
            )
        return positions

    def real_scores(self, rows: Array, inputs: Matrix | None = None) -> Array:
        """The predicted class scores highest. Within that, the model's own scores show how near a change is."""
        soft = self._soft_scores(rows, inputs)
        return 2 * self._predicted(rows, inputs) + soft / (1 + abs(soft)) / 2

    def guiding_scores(self, inputs: Matrix) -> Array:
        """The same for an attack, which steers best by scores that are not squashed. Any row may stand behind them."""
        rows = np.zeros(inputs.shape[0], dtype=int)
        return 10 * _LARGEST_SCORE * self._predicted(rows, inputs) + self._soft_scores(rows, inputs)

    def _predicted(self, rows: Array, inputs: Matrix | None) -> Array:
        return np.eye(len(self.classes))[self.decide(rows, inputs)]

    def _soft_scores(self, rows: Array, inputs: Matrix | None) -> Array:
        if self._soft_method is None:
            return np.zeros((len(rows), len(self.classes)))
        soft = class_scores(self._ask(self._soft_method, rows, inputs)).astype(float)
        if self._soft_method == "predict_proba":
            soft = np.log(soft.clip(np.finfo(float).tiny))
        return np.nan_to_num(soft).clip(-_LARGEST_SCORE, _LARGEST_SCORE)

    @cached_property
    def _soft_method(self) -> str | None:
        for method in ("decision_function", "predict_proba"):
            with suppress(ModelFailedError):
                if class_scores(self._ask(method, np.zeros(2, dtype=int))).shape == (2, len(self.classes)):
                    return method
        return None

    def is_random(self) -> bool:
        rows = np.arange(min(len(self.rows), _REPEATED_ROWS))
        return not np.allclose(self.real_scores(rows), self.real_scores(rows), rtol=1e-9, atol=0)

    def _ask(self, method: str, rows: Array, inputs: Matrix | None = None) -> Array:
        answers, width = [], row_cells(self.rows.matrix if inputs is None else inputs)
        for part in chunks(len(rows), max(width, _LEAST_WIDTH), _CALL_CELLS):
            X = self.rows.for_model(rows[part], None if inputs is None else inputs[part])
            with running_model():
                answers.append(np.asarray(getattr(self.classifier, method)(X)))
        return np.concatenate(answers)

    # The model as it was read

    def scores(self, inputs: Matrix) -> Array:
        if self.snapshot is not None:
            return self.snapshot.scores(inputs)
        return self.real_scores(np.zeros(inputs.shape[0], dtype=int), inputs)

    def rounding(self, inputs: Matrix) -> Array | float:
        assert self.snapshot is not None
        return self.snapshot.rounding(inputs) + self.doubt

    def within_domain(self, case: Case) -> tuple[Case, tuple[str, ...]]:
        """The case without the inputs that the model refuses, such as those that have no logarithm, and a note."""
        if self.floors is None or not np.isfinite(self.floors).any():
            return case, ()
        region = case.region
        step = np.maximum(region.radius * region.scale, bool(region.lies) * region.stepped, dtype=float)
        step = np.maximum(step, bool(region.flips) * region.binary) * region.fall
        limited = []
        for column in np.flatnonzero(region.low < self.floors).tolist():
            present = np.flatnonzero(self._is_present(case, column))
            numbers = dense(case.X[present][:, [column]]).ravel()
            lowest = max(numbers.min(initial=np.inf) - step[column], region.low[column])
            if lowest < self.floors[column]:
                self._check_refused(
                    case, present[:1], column, [lowest, np.nextafter(self.floors[column], -np.inf)]
                )
                limited.append(column)
        if not limited:
            return case, ()
        low = region.low.copy()
        low[limited] = self.floors[limited]
        note = (
            f"The pipeline refuses {region.name(limited[0])} below {low[limited[0]]:g}"
            f"{f' and {len(limited) - 1} more columns likewise' if len(limited) > 1 else ''}, so the attacker goes "
            "right up to that edge. If real values stay further from it, state bounds."
        )
        return replace(case, region=replace(region, low=low)), (note,)

    @staticmethod
    def _is_present(case: Case, column: int) -> Array:
        marker = case.region.absent[column]
        return np.ones(len(case.labels), bool) if marker < 0 else dense(case.X[:, [marker]]).ravel() == 0

    def _check_refused(self, case: Case, row: Array, column: int, numbers: list[float]) -> None:
        for number in numbers:
            inputs = dense(case.X[row]).astype(float)
            inputs[0, column] = number
            with suppress(ModelFailedError):
                self.decide(row, inputs)
                raise UnreadableError(
                    f"the threat takes {case.region.name(column)} to {number:g}, where the pipeline's step is not "
                    "defined and the model still answers; state bounds for it"
                )

    def within_own_range(self, case: Case) -> Case:
        """The case with each feature held within the range of the rows."""
        least, most = column_extremes(case.X)
        low, high = np.maximum(case.region.low, least), np.minimum(case.region.high, most)
        return replace(case, region=replace(case.region, low=low, high=high))

    # The rows as the user gave them

    @property
    def shown_rows(self) -> Any:
        return (self.rows if self.front is None else self.front[1]).given

    def shown_with(self, found: Found) -> Any:
        """Those rows, with the found inputs in place of theirs."""
        if self.front is None:
            return self.rows.replaced(found)
        steps, raw = self.front
        if not hasattr(steps, "inverse_transform") or raw.shape != self.rows.shape or raw.numbers is None:
            raise InputError(f"The examples cannot be turned back into rows of X. {' '.join(self.notes)}")
        if not len(found.rows):
            return raw.replaced(found)
        inputs = steps.inverse_transform(self.rows.for_model(found.rows, found.inputs))
        return raw.replaced(Found(found.rows, raw.encoded(inputs)))


@contextmanager
def running_model() -> Iterator[None]:
    """Around a call of the user's model on rows of our making: its warnings are not the user's concern."""
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise ModelFailedError(f"The model fails on X: {error}") from error
