"""An assessment in words, tables and plain values, for the terminal, the page and JSON alike."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rhobust._utils.text_tables import as_plain_text
from rhobust.evaluation.report import Report
from rhobust.reporting import notes, threats
from rhobust.reporting.controls import Controls
from rhobust.reporting.verdict import Sentence, Verdict
from rhobust.reporting.words import some
from rhobust.tabular.translation import Allowance
from rhobust.workflow.assessment import Assessment
from rhobust.workflow.baselines import MANY_CLASSES_ROWS, is_sampled
from rhobust.workflow.standing import error_range

TITLES = {
    "own": "your own model",
    "convex": "convex adversarial training",
    "ordinary": "ordinary logistic regression",
    "boosting": "ordinary gradient boosting",
    "unforgeable": "boosting on unforgeable columns",
    "majority": "majority class",
    "floor": "error floor",
}
SPLITS = {
    "random": "held out at random",
    "group": "held out by whole groups",
    "time": "held out as the latest",
    "given": "given for testing",
}
#: JSON lists the budgets of at most this many features.
JSON_FEATURES = 1000

Lines = list[tuple[str, ...]]


@dataclass(frozen=True, eq=False)
class Account:
    """``controls`` says how the reader would state each remedy."""

    result: Assessment
    controls: Controls = field(default_factory=Controls)

    @cached_property
    def titles(self) -> dict[str, str]:
        """What to call the model, each baseline and the floor."""
        titles = {"model": "rhobust" if self.result.baselines else "the model", **TITLES}
        if constant := self.result.baselines.get("majority"):
            predicted, commonest = (
                constant.predictions[0],
                constant.classes[np.bincount(constant.labels).argmax()],
            )
            if predicted != commonest and (self.result.class_weights or self.result.operating_point):
                titles["majority"] = f"always answering {str(predicted)!r}"
        return titles

    @property
    def reports(self) -> dict[str, Report]:
        """The model's report and the baselines', by their titles."""
        named = {"model": self.result.report, **self.result.baselines}
        return {self.titles[name]: report for name, report in named.items()}

    # Sentences

    @cached_property
    def judgement(self) -> Verdict:
        return Verdict(self.result, self.controls, self.titles)

    @cached_property
    def sentences(self) -> list[Sentence]:
        """The verdict, with each sentence's tone."""
        return self.judgement.sentences()

    @property
    def verdict(self) -> list[str]:
        return [sentence.text for sentence in self.sentences]

    @property
    def warnings(self) -> list[str]:
        """The notes that say how the figures may mislead."""
        result, controls = self.result, self.controls
        found = [*notes.on_findings(result.findings, controls), *result.report.margins.notes]
        if still := result.report.still_columns:
            found.append(
                f"The threat does not move {some(still, 4)}, and a robust model leans on such columns. Allow "
                f"{controls.lie} if they can be misreported, or name them in {controls.freeze} if not."
            )
        if own := result.baselines.get("own"):
            found += [f"Of your own model: {note}" for note in own.margins.notes]
            if result.operating_point and own.snapshot is None:
                found.append("Your own model's threshold cannot be moved, so it is not at the same rate.")
        return found

    @property
    def remarks(self) -> list[str]:
        """The other notes: what was done with the data, and what was chosen."""
        result = self.result
        method = [notes.on_choice(result.choice)] if result.choice else []
        if result.train is not None and is_sampled(result.report.known_classes, len(result.train)):
            method.append(
                f"With so many classes, the baselines were fitted on {MANY_CLASSES_ROWS:,} of the rows."
            )
        return [*result.remarks, *notes.on_gaps(result.findings), *method]

    @property
    def notes(self) -> list[str]:
        return [*self.warnings, *self.remarks]

    @cached_property
    def allowances(self) -> list[Allowance]:
        """What the threat means for each feature."""
        return threats.named(self.result.report.translation.allowances(), self.result.features)

    @property
    def threat_sentence(self) -> str:
        return threats.sentence(self.result.report.threat, self.allowances)

    @property
    def description(self) -> str:
        """What the model is and, for one of ours, what was minimised."""
        estimator, words = self.result.estimator, self.result.report.description
        if not hasattr(estimator, "loss_"):
            return words
        case = "worst-case" if getattr(estimator, "supremum", True) else "plain"
        return f"{words}, trained on the {case} {estimator.loss_!r}"

    @property
    def fitted_on(self) -> str:
        """Which rows the model of a comparison was fitted on."""
        result = self.result
        if result.train is None or result.test is None:
            return getattr(result.model, "fitted_on_", "")
        if result.model is result.judged:
            return f"the {len(result.train):,} training rows only, so the held-out figures are its own"
        return (
            f"all {len(result.train) + len(result.test):,} rows; the held-out figures are those of a model "
            f"fitted on {len(result.train):,} of them"
        )

    @property
    def rows_judged(self) -> str:
        """Such as "250 rows held out at random"."""
        count, split = len(self.result.report.labels), self.result.split
        return f"{count:,} rows" + (f" {SPLITS[split]}" if split else "")

    # Tables

    def table(self, intervals: bool = True) -> Lines:
        """A header and a line for each model. The figure that ranks them is always among the columns."""
        columns = {title: self._cells(report, intervals) for title, report in self.reports.items()}
        header = next(iter(columns.values()))
        return [("", *header), *((title, *cells.values()) for title, cells in columns.items())]

    def _cells(self, report: Report, intervals: bool) -> dict[str, str]:
        columns = {
            "attackers": ("attackers let through", "robust"),
            "honest": ("honest rows refused", "clean"),
        }
        cells = {columns[side][0]: errors.text(columns[side][1]) for side, errors in report.sides.items()}
        if not cells:
            cells["clean error"] = report.errors().text("clean")
        if not (report.sides and self.result.operating_point):
            cells["robust error"] = report.errors().text()
        if (rare := self.judgement.rare_class) is not None:
            cells[f"{rare!r} missed"] = report.per_class[rare].text()
        if self.result.class_weights and not self.result.operating_point:
            least, most = error_range(report, self.result.weights)
            cells["class-weighted robust error"] = (
                f"{most:.1%}" if least == most else f"{least:.1%} to {most:.1%}"
            )
        return cells if intervals else {name: text.partition(" (")[0] for name, text in cells.items()}

    def class_table(self) -> Lines:
        """The errors of each class."""
        lines: Lines = [("class", "rows", "clean error", "robust error")]
        for label, errors in self.result.report.per_class.items():
            lines.append((str(label), f"{errors.rows:,}", errors.text("clean"), errors.text()))
        return lines

    # Plain values

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values. The model's own errors also stand at the top level."""
        result, own = self.result, self.result.report.to_dict()
        judged, trained = len(result.report.labels), 0 if result.train is None else len(result.train)
        split = {"train_rows": trained, "held_out_rows": judged, "split": result.split} if trained else {}
        loss = getattr(result.estimator, "loss_", None)
        return {
            "rows": judged + trained,
            "features": len(result.features),
            "classes": result.report.classes.tolist(),
            **split,
            **{key: own[key] for key in ("clean_error", "attacked_error", "certified_error")},
            "verdict": " ".join(self.verdict),
            "threat": self._threat_values(),
            "model": {"kind": result.kind, "loss": loss and repr(loss), **own},
            "fitted_on": self.fitted_on or None,
            "operating_point": result.operating_point and asdict(result.operating_point),
            "choice": result.choice and asdict(result.choice),
            "baselines": {name: report.to_dict() for name, report in result.baselines.items()},
            "floor": result.floor and result.floor.to_dict(),
            "notes": self.notes,
        }

    def _threat_values(self) -> dict[str, Any]:
        threat = self.result.report.threat
        features = [
            {"feature": str(entry.name), "budget": entry.budget or None, "text": threats.in_words(entry)}
            for entry in self.allowances[:JSON_FEATURES]
        ]
        stated = {key: getattr(threat, key) for key in ("radius", "norm", "attackers", "flips", "lies")}
        return {"summary": self.threat_sentence, **stated, "features": features}

    def __str__(self) -> str:
        return "\n".join([*self.verdict, as_plain_text(self.table()), self.threat_sentence, *self.notes])
