"""The one result that the terminal, JSON and HTML all render."""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array, is_sparse, row_cells
from rhobust.evaluation.floor import Floor, error_floor
from rhobust.evaluation.report import Report
from rhobust.models.linear.estimator import RobustLinearClassifier
from rhobust.threat.features import as_list
from rhobust.workflow.split import take
from rhobust.workflow.threat_table import Allowance, allowances, sentence

TITLES = {
    "model": "rhobust",
    "convex": "convex adversarial training",
    "ordinary": "ordinary logistic regression",
    "majority": "majority class",
}


@dataclass(frozen=True, eq=False)
class Assessment:
    """A model with its report and, after ``compare``, the baselines on the same rows.

    Attributes:
        model: the fitted model. Its ``fitted_on_`` says on which rows.
        report, baselines: reports on the held-out rows; the baselines are "convex", "ordinary", "majority".
        floor: the error floor of those rows; None for a threat of flips or lies alone.
        train, test: the positions of the training and the held-out rows.
        judged: the model that the report is about, if that is not ``model``.
        names: what to call the features, where the rows themselves do not say.
    """

    model: Any
    report: Report
    remarks: list[str] = field(default_factory=list)
    baselines: dict[str, Report] = field(default_factory=dict)
    floor: Floor | None = None
    class_weights: Array | None = None
    train: Array | None = None
    test: Array | None = None
    judged: Any = None
    names: list[str] | None = None

    @property
    def estimator(self) -> Any:
        """The judged model without its encoding step."""
        model = self.judged or self.model
        return getattr(model, "estimator_", model)

    @property
    def kind(self) -> str:
        return "linear" if isinstance(self.estimator, RobustLinearClassifier) else "mlp"

    @property
    def description(self) -> str:
        """What the model is, and what was minimised."""
        estimator = self.estimator
        if self.kind == "mlp":
            widths = "×".join(str(len(offsets)) for _, offsets in estimator.layers_[:-1])
            return f"a {widths} network trained on bounds"
        return f"linear, trained on the {'worst-case' if estimator.supremum else 'plain'} {estimator.loss_!r}"

    @property
    def reports(self) -> dict[str, Report]:
        """The model's report and the baselines', by their titles."""
        return {TITLES[name]: report for name, report in {"model": self.report, **self.baselines}.items()}

    @property
    def notes(self) -> list[str]:
        return [*self.report.notes, *self.remarks]

    @cached_property
    def features(self) -> list[Any]:
        """The features' names, in the model's order."""
        return self.names or self.model.columns_ or list(range(self.report.X.shape[1]))

    @property
    def threat_sentence(self) -> str:
        return sentence(self.report.threat)

    @cached_property
    def allowances(self) -> list[Allowance]:
        """What the threat means for each feature."""
        threat = self.report.threat
        if layout := getattr(getattr(self.model, "encoder_", None), "layout_", None):
            return allowances(
                threat,
                threat.replace(lies=0, flips=0, radius=threat.radius or 0, profile=None).region(
                    len(layout.names), layout.names
                ),
                self.features,
                layout.text,
            )
        return allowances(threat, threat.region(len(self.features), self.model.columns_), self.features, [])

    @property
    def verdict(self) -> list[str]:
        """The finding in plain words. It never claims a win that the rows do not show."""
        errors = self.report.errors()
        assert errors.certified_error is not None  # an attack alone proves nothing
        rows = f"{errors.rows:,} held-out rows" if self.baselines else f"these {errors.rows:,} rows"
        words = [
            f"The model is provably right on {1 - errors.certified_error:.1%} of {rows}, whatever the attacker does "
            f"within the threat. With no attack it is right on {1 - errors.clean_error:.1%}."
        ]
        lost = {label: e.certified_error or 0 for label, e in self.report.per_class.items()}
        if lost[worst := max(lost, key=lost.__getitem__)] > 0.5 and len(lost) > 1:
            words.append(
                f"On its weakest class, {worst!r}, it is provably right on only {1 - lost[worst]:.1%}."
            )
        if not self.baselines:
            return words
        if self.kind == "linear" and not self.estimator.coef_.any():
            return [
                *words,
                "No model was found that beats the majority class under this threat, so this one always "
                "predicts that class and is of no use. Try a smaller radius, or freeze what cannot be forged.",
            ]
        gaps = {name: self._gap(report) for name, report in self.baselines.items()}
        rival = min(gaps, key=lambda name: gaps[name][0])
        gap, sure = gaps[rival]
        title = ("the " if rival == "majority" else "") + TITLES[rival]
        measure = (
            "robust error"
            if self.class_weights is None or np.ptp(self.class_weights) == 0
            else "class-weighted robust error"
        )
        doubt = "." if sure else ", a gap that chance could explain."
        points = f"{100 * abs(gap):.1f} points" if abs(gap) >= 0.0005 else "less than 0.1 points"
        if gap > 0:
            words.append(f"Its {measure} is {points} below that of the best baseline, {title}{doubt}")
        elif gap == 0:
            words.append(f"It does not win here: {title} has the same {measure}.")
        else:
            words.append(f"It does not win here: {title} has a {measure} {points} lower{doubt}")
        if rival != "majority" and gaps["majority"][0] <= 0:
            words.append("It does not beat always predicting the majority class either.")
        return words

    def _gap(self, rival: Report) -> tuple[float, bool]:
        """How much more the rival errs, and whether a paired test at 5% finds that real."""
        weights = np.ones(len(rival.classes)) if self.class_weights is None else self.class_weights
        weights = weights[rival.labels]
        gains = weights * ((self.report.status == "safe") * 1.0 - (rival.status == "safe"))
        sure = abs(gains.sum()) - weights.min() > 1.96 * np.linalg.norm(gains)
        return round(gains.sum() / weights.sum(), 12), sure

    def tables(self) -> dict[str, list[tuple[str, ...]]]:
        """Tables by title, each a header and its lines. Where only some classes attack, that comes first."""
        reports, tables = self.reports, {}
        if self.report.sides:
            wording = {"attackers": "attackers let through", "honest": "honest rows refused"}
            tables["Attackers and honest rows"] = [
                ("", *(f"{wording[side]}, of {e.rows:,}" for side, e in self.report.sides.items())),
                *((title, *(e.text() for e in report.sides.values())) for title, report in reports.items()),
            ]
        robust = "exact robust error" if self.kind == "linear" else "robust error (attacked to certified)"
        tables["All rows"] = [
            ("", "clean error", robust),
            *(
                (title, report.errors().text("clean"), report.errors().text())
                for title, report in reports.items()
            ),
        ]
        lines: list[tuple[str, ...]] = [("class", "rows", "", "clean error", robust)]
        for label, own in self.report.per_class.items():
            for title, report in reports.items():
                lead = (str(label), f"{own.rows:,}") if report is self.report else ("", "")
                lines.append(
                    (*lead, title, report.per_class[label].text("clean"), report.per_class[label].text())
                )
        tables["Per class"] = lines
        return tables

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values. The model's own errors also stand at the top level."""
        threat, own = self.report.threat, self.report.to_dict()
        held_out = len(self.report.labels)
        split = {} if self.train is None else {"train_rows": len(self.train), "held_out_rows": held_out}
        return {
            "rows": held_out + (0 if self.train is None else len(self.train)),
            "features": len(self.features),
            "classes": self.report.classes.tolist(),
            **split,
            **{key: own[key] for key in ("clean_error", "attacked_error", "certified_error")},
            "verdict": " ".join(self.verdict),
            "threat": {
                "summary": self.threat_sentence,
                **{key: getattr(threat, key) for key in ("radius", "norm", "attackers", "flips", "lies")},
                "features": [asdict(entry) for entry in self.allowances[:1000]],
            },
            "model": {"kind": self.kind, "loss": repr(self.estimator.loss_), **own},
            "fitted_on": getattr(self.model, "fitted_on_", None),
            "baselines": {name: report.to_dict() for name, report in self.baselines.items()},
            "floor": self.floor and self.floor.to_dict(),
            "notes": self.notes,
        }


def sample_floor(report: Report, radius: float | None = None) -> Floor | None:
    """The floor of a report's rows, in about a second. None for a threat of flips or lies alone.

    Many rows are matched in separate blocks, and flips and lies are left out. Both only lower the bound.
    """
    threat, labels, X = report.threat if radius is None else report.threat.at(radius), report.labels, report.X
    if report.threat.radius is None and threat.budget is None:
        return None
    tight = not (threat.flips or threat.lies)
    movers = np.flatnonzero(threat.movers(report.classes))
    frozen = [*as_list(threat.frozen), *as_list(threat.binary if threat.flips else None)]
    cells = 8 * row_cells(X) if is_sparse(X) else max(X.shape[1], 8)
    blocks = math.ceil(len(labels) / max(200, 2e9 / cells / len(labels)))
    touching, pairs = 0, []
    for rows in map(np.sort, np.array_split(np.random.default_rng(0).permutation(len(labels)), blocks)[:200]):
        local = threat.replace(flips=0, lies=0, frozen=frozen, attackers=np.intersect1d(movers, labels[rows]))
        floor = error_floor(take(X, rows), labels[rows], local, max_pairs=2_000_000 // min(blocks, 20))
        touching, tight = touching + floor.touching, tight and floor.tight and blocks == 1
        pairs.append(rows[floor.pairs])
    matched = np.vstack(pairs)
    return Floor(len(matched) / len(labels), tight, len(labels), touching, matched)
