"""The result of ``evaluate``."""

import pickle
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array, Matrix, frozen
from rhobust._utils.errors import InputError
from rhobust._utils.text_tables import as_html, as_plain_text, tagged
from rhobust.evaluation.bisection import failures_by_bisection
from rhobust.evaluation.figures import Errors
from rhobust.evaluation.rows import Rows, changes
from rhobust.evaluation.search import Request, find_margins, make_inputs
from rhobust.evaluation.subject import Subject
from rhobust.evaluation.wording import change_in_words, threat_in_words
from rhobust.models.base import Case, Found, MarginBounds, Snapshot
from rhobust.tabular.layout import Layout
from rhobust.tabular.translation import Translation
from rhobust.threat import Threat

#: A radius that only rounding sets above the one asked about counts as reached.
_REACHED = 1 + 1e-12


@dataclass(frozen=True, eq=False)
class Trial:
    """What a report needs to make inputs, or to evaluate its model again under another threat."""

    subject: Subject
    translation: Translation
    case: Case
    request: Request


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """How a model fares on some rows under a threat. A tie is an error. A report never changes.

    Attributes:
        threat: the threat, resolved.
        classes, labels: the model's classes and then any that it lacks, and each row's position among them.
        known_classes: how many of ``classes`` are the model's.
        margins: each row's ``clean`` margin, and a ``lower`` and an ``upper`` bound on its worst one.
        description: what the model is, in a few words.
        still_columns: the columns that the threat leaves still, though it does not name them and a lie moves them.
    """

    threat: Threat
    classes: Array
    labels: Array
    known_classes: int
    margins: MarginBounds
    description: str
    still_columns: tuple[Any, ...]
    _trial: Trial | None

    @classmethod
    def of(cls, subject: Subject, threat: Threat, request: Request) -> "Report":
        """Evaluate the subject's rows."""
        translation = subject.translate(threat)
        case, margins = find_margins(subject, subject.case(translation), request)
        return cls(
            threat=translation.threat,
            classes=frozen(subject.all_classes),
            labels=subject.labels,
            known_classes=len(subject.classes),
            margins=margins,
            description=subject.description,
            still_columns=tuple(translation.still),
            _trial=Trial(subject, translation, case, request),
        )

    def detached(self) -> "Report":
        """With a copy of the model for later questions. If none can be made, the usual ones are answered now."""
        trial = self._kept
        try:
            return replace(self, _trial=replace(trial, subject=trial.subject.detached()))
        except Exception:  # copying runs the user's code, which may raise anything
            _ = self.one_lie, self.predictions, self.found
            return self

    def figures_only(self) -> "Report":
        """Without the model and the rows."""
        report = replace(self, margins=replace(self.margins, found=None), still_columns=(), _trial=None)
        vars(report)["predictions"] = self.predictions
        return report

    # The figures

    @cached_property
    def wrong(self) -> Array:
        """For each row, whether it is wrong or tied with no attack."""
        return frozen(~(self.margins.clean > 0))

    @cached_property
    def _broken(self) -> Array:
        return self.wrong if self.margins.upper is None else self.wrong | (self.margins.upper <= 0)

    @cached_property
    def _safe(self) -> Array:
        return ~self._broken & (False if self.margins.lower is None else self.margins.lower > 0)

    @cached_property
    def status(self) -> Array:
        """ "safe", "broken" or "undecided" for each row. A row that is wrong as it stands is broken."""
        return frozen(np.select([self._broken, self._safe], ["broken", "safe"], "undecided"))

    @property
    def exact(self) -> bool:
        """Whether every row is decided, so that the attacked and the certified error are one figure."""
        return self.certified_error is not None and bool(np.all(self._broken | self._safe))

    def errors(self, rows: Array | slice = slice(None)) -> Errors:
        """The figures for some of the rows."""
        count = len(self.wrong[rows])
        attacked = None if self.margins.upper is None else np.count_nonzero(self._broken[rows]) / count
        certified = (
            None if self.margins.lower is None else (count - np.count_nonzero(self._safe[rows])) / count
        )
        shares = (np.count_nonzero(self.wrong[rows]) / count, attacked, certified)
        return Errors(count, *(None if share is None else float(share) for share in shares))  # type: ignore[arg-type]

    @property
    def clean_error(self) -> float:
        """The share of rows that are wrong as they stand."""
        return self.errors().clean_error

    @property
    def attacked_error(self) -> float | None:
        """The share of rows for which a wrong input is in hand. The truth is at least this."""
        return self.errors().attacked_error

    @property
    def certified_error(self) -> float | None:
        """The share of rows not proved safe. The truth is at most this. None where no proof applies."""
        return self.errors().certified_error

    @property
    def robust_error(self) -> float | None:
        """The figure to quote, which is the certified error."""
        return self.certified_error

    def interval(self, of: str = "robust", confidence: float = 0.95) -> tuple[float, float]:
        """A confidence interval for the "clean" or "robust" error on new rows from the same source."""
        return self.errors().interval(of, confidence)

    @property
    def per_class(self) -> dict[Any, Errors]:
        """The figures for each class that has rows."""
        present = np.flatnonzero(np.bincount(self.labels))
        return {self.classes.tolist()[label]: self.errors(self.labels == label) for label in present}

    @property
    def sides(self) -> dict[str, Errors]:
        """Where only some classes attack: the "attackers" and the "honest" rows, as far as there are any.

        A label that the model lacks is on neither side, unless the threat names it as an attacker.
        """
        attacks = self.threat.movers(self.classes)
        honest = ~attacks & (np.arange(len(attacks)) < self.known_classes)
        groups = {"attackers": attacks[self.labels], "honest": honest[self.labels]} if honest.any() else {}
        return {name: self.errors(rows) for name, rows in groups.items() if rows.any()}

    # The model and the rows

    @property
    def _kept(self) -> Trial:
        if self._trial is None:
            raise InputError(
                "This report holds only its figures: its rows were too many to keep, or its model could not be "
                "pickled with it. Evaluate the rows that you need again."
            )
        self._trial.subject.check_unchanged()
        return self._trial

    @property
    def X(self) -> Any:
        """The rows that were evaluated."""
        return self._kept.subject.shown_rows

    @property
    def rows(self) -> Rows:
        """The rows as the model was given them, with their matrix."""
        return self._kept.subject.rows

    @property
    def case(self) -> Case:
        """The rows as the matrix that the attacker moves, with the threat laid out over it."""
        return self._kept.case

    @property
    def layout(self) -> Layout | None:
        """How the table became that matrix. None if it was numbers already."""
        return self.rows.layout

    @property
    def translation(self) -> Translation:
        """What the threat means for each raw column."""
        return self._kept.translation

    @property
    def snapshot(self) -> Snapshot | None:
        """The model on that matrix, with its preprocessing and threshold. None if it could not be read."""
        return self._kept.subject.snapshot

    @cached_property
    def predictions(self) -> Array:
        """The model's own prediction for each row."""
        return frozen(self.classes[self._kept.subject.predictions])

    def scores(self, X: Any) -> Array:
        """One score for each class, for rows like the evaluated ones."""
        subject = self._kept.subject
        return subject.scores(subject.rows.encoded(X))

    def matrix_scores(self, inputs: Matrix) -> Array:
        """The same for rows of the matrix."""
        return self._kept.subject.scores(inputs)

    def decide(self, inputs: Found) -> Array:
        """The model's own answer to each input, as a position among ``classes``."""
        return self._kept.subject.decide(inputs.rows, inputs.inputs)

    def relabelled(self, classes: Array, labels: Array) -> "Report":
        """The same evaluation with other names for the model's classes and any it lacks, and other labels."""
        trial = self._kept
        subject = replace(trial.subject, all_classes=classes, labels=frozen(labels))
        return Report.of(subject, self.threat, trial.request)

    def under(self, threat: Threat, **options: Any) -> "Report":
        """The same model and rows under another threat, and with other options of ``evaluate`` if any are given."""
        trial = self._kept
        return Report.of(trial.subject, threat, replace(trial.request, **options))

    def take(self, rows: Array, **options: Any) -> "Report":
        """The evaluation of some of the rows, with other options of ``evaluate`` if any are given."""
        trial, rows = self._kept, np.arange(len(self.labels))[rows].ravel()
        if not len(rows):
            raise InputError("No rows were chosen.")
        return Report.of(trial.subject.take(rows), self.threat, replace(trial.request, **options))

    def shifted(self, offsets: Array) -> "Report":
        """The same evaluation of the model with ``offsets`` added to its classes' scores."""
        trial = self._kept
        return Report.of(trial.subject.shifted(offsets), self.threat, trial.request)

    @cached_property
    def one_lie(self) -> "Report | None":
        """The same evaluation with one lie allowed, if the threat leaves columns still that it does not name."""
        return self.under(self._kept.translation.with_one_lie()) if self.still_columns else None

    # The inputs that break it

    @cached_property
    def found(self) -> Found:
        """The inputs that break rows which are right as they stand, as rows of the matrix."""
        if self.margins.found is not None:
            return self.margins.found
        return make_inputs(self._kept.subject, self.case, np.flatnonzero(self._broken & ~self.wrong))

    @property
    def adversarial_examples(self) -> Any:
        """X with each broken row replaced by an allowed input that the model gets wrong or ties on."""
        return self._kept.subject.shown_with(self.found)

    def change(self, row: int) -> dict[Any, tuple[Any, Any]]:
        """The change that breaks a row, as {feature: (from, to)}. Empty unless the attack broke it."""
        return self._changes(self.found, [row])[0]

    def _changes(self, found: Found, rows: list[int]) -> list[dict[Any, tuple[Any, Any]]]:
        wanted = np.arange(len(self.labels))[rows]
        among = np.flatnonzero(np.isin(found.rows, wanted))
        at = found.rows[among]
        before, after = self.rows.for_model(at), self.rows.for_model(at, found.inputs[among])
        changed = {row: changes(before, after, place) for place, row in enumerate(at.tolist())}
        return [changed.get(row, {}) for row in wanted.tolist()]

    @property
    def has_breaking_radii(self) -> bool:
        """Whether the model's family can give each row's breaking radius."""
        snapshot = self._trial.subject.snapshot if self._trial else None
        return snapshot is not None and snapshot.breaking is not None and self.margins.lower is not None

    def _breaking(self, with_inputs: bool) -> tuple[Array, Found | None]:
        trial = self._kept
        if not self.has_breaking_radii:
            raise InputError("Breaking radii are known for linear models and trees only. Use `curve`.")
        strengths, found = trial.subject.snapshot.breaking(trial.case, with_inputs)  # type: ignore[misc, union-attr]
        return np.where(self.wrong, 0.0, strengths), found

    @cached_property
    def breaking_radius(self) -> Array:
        """The least radius that breaks each row: 0 if it is wrong, inf if none does.

        For a threat of flips or lies alone it is their number, and 101 means more than 100.
        """
        return frozen(self._breaking(False)[0])

    @cached_property
    def _least_inputs(self) -> Found:
        found = self._breaking(True)[1]
        assert found is not None
        return found.only(~self.wrong[found.rows])

    @property
    def breaking_examples(self) -> Any:
        """X with each row moved just onto the boundary, if the threat can get it there."""
        return self._kept.subject.shown_with(self._least_inputs)

    def breaking_change(self, row: int) -> dict[Any, tuple[Any, Any]]:
        """The least change that breaks a row: {feature: (from, to)}."""
        return self._changes(self._least_inputs, [row])[0]

    def curve(self, radii: Any, n_jobs: int | None = None) -> Array:
        """The robust error at each radius or, for a threat without one, at each number of flips or lies.

        Without a proof it is the attacked error.
        """
        radii, trial = np.asarray(radii, dtype=float), self._kept
        region = trial.case.region
        one_kind_of_change = region.dial == self.threat.dial and not (region.discrete and region.radius)
        is_quick = self.has_breaking_radii and self.snapshot is not None and self.snapshot.breaks_in_one_pass
        if is_quick and one_kind_of_change:
            failures = np.searchsorted(np.sort(self.breaking_radius), radii * _REACHED, "right")
        else:
            attack, stated = self.margins.lower is None, self.threat.strength
            fails = partial(
                _fails, trial.subject, self.threat, replace(trial.request, attack=attack, progress=False)
            )
            failed = self._failed(attack)
            passes_at = np.where(failed, -np.inf, stated)
            fails_at = np.select([self.wrong, failed], [-np.inf, stated], np.inf)
            failures = failures_by_bisection(fails, radii, passes_at, fails_at, n_jobs)
        return failures / len(self.labels)

    def _failed(self, by_attack: bool) -> Array:
        """The rows that count in the attacked error, or in the certified one."""
        return self._broken if by_attack else ~self._safe

    # For people and programs

    @property
    def threat_summary(self) -> str:
        """The threat in one sentence, with its units."""
        return threat_in_words(self.threat)

    @property
    def notes(self) -> list[str]:
        """What a reader must know to take the figures rightly."""
        notes = list(self.margins.notes)
        if self.one_lie is not None:
            notes.append(self._one_lie_note(self.one_lie))
        return notes

    def _one_lie_note(self, lied: "Report") -> str:
        names, through = ", ".join(map(str, self.still_columns[:12])), lied.sides.get("attackers")
        more = f" and {len(self.still_columns) - 12:,} more" if len(self.still_columns) > 12 else ""
        layout = self._trial.subject.rows.layout if self._trial else None
        only_text = layout is not None and set(self.still_columns) <= set(layout.text)
        subject = "Text columns are frozen" if only_text else "The threat leaves these columns still"
        return (
            f"{subject}: {names}{more}. If one of them can be misreported, the robust "
            f"error is {lied.errors().text()}"
            + (f", and {through.text()} of attackers get through." if through else ".")
        )

    def headline(self) -> list[str]:
        """Where only some classes attack, the two figures that matter most."""
        wording = {"attackers": "Attackers let through", "honest": "Honest rows refused"}
        return [f"{wording[side]}: {errors.text()} of {errors.rows:,}" for side, errors in self.sides.items()]

    def table(self) -> list[tuple[str, ...]]:
        """A header, a line for all rows and a line for each class."""
        groups = {"all rows": self.errors()} | {f"class {label}": e for label, e in self.per_class.items()}
        lines = [(name, f"{e.rows:,}", e.text("clean"), e.text()) for name, e in groups.items()]
        return [("", "rows", "clean error (95% interval)", "robust error (95% interval)"), *lines]

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain values."""
        return self.errors().to_dict() | {
            "per_class": {str(label): errors.to_dict() for label, errors in self.per_class.items()},
            **{side: errors.to_dict() for side, errors in self.sides.items()},
            **({"one_lie": self.one_lie.to_dict()} if self.one_lie else {}),
            "notes": self.notes,
        }

    def to_frame(self, changes: bool = False) -> pd.DataFrame:
        """One line for each row: its label, prediction, status and margins and, if asked, the change that breaks it."""
        margins, unknown = self.margins, np.full(len(self.labels), np.nan)
        columns = {
            "label": self.classes[self.labels],
            "prediction": self.predictions,
            "status": self.status,
            "clean_margin": margins.clean,
            "lower_margin": unknown if margins.lower is None else margins.lower,
            "upper_margin": unknown if margins.upper is None else margins.upper,
        }
        if changes:
            columns["change"] = list(
                map(change_in_words, self._changes(self.found, list(range(len(unknown)))))
            )
        given = self._trial and self._trial.subject.shown_rows
        return pd.DataFrame(
            columns, index=given.index if isinstance(given, pd.DataFrame | pd.Series) else None
        )

    def __repr__(self) -> str:
        return "\n".join([*self.headline(), as_plain_text(self.table()), self.threat_summary, *self.notes])

    def _repr_html_(self) -> str:
        return (
            tagged("p", self.headline())
            + as_html(self.table())
            + tagged("p", [self.threat_summary, *self.notes])
        )

    def __getstate__(self) -> dict[str, Any]:
        """A model that cannot be pickled, such as one that holds a lambda, is left out, and the figures stay."""
        with suppress(Exception):  # pickling runs the user's code, which may raise anything
            pickle.dumps(self._trial and self._trial.subject.classifier)
            return vars(self)
        figures = {"one_lie": self.one_lie, "predictions": self.predictions}
        return vars(self) | figures | {"_trial": None}


def _fails(subject: Subject, threat: Threat, request: Request, radius: float, rows: Array) -> Array:
    return Report.of(subject.take(rows), threat.at(radius), request)._failed(request.attack)
