"""The one result that the terminal, JSON and HTML all render."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rhobust._utils.arrays import Array
from rhobust.evaluation.floor import Floor
from rhobust.evaluation.report import Report
from rhobust.models.base import FAMILIES
from rhobust.models.operating_point import OperatingPoint
from rhobust.workflow.choice import Choice
from rhobust.workflow.findings import Findings
from rhobust.workflow.partition import Method
from rhobust.workflow.standing import Standing, deciding_weights, standing

if TYPE_CHECKING:
    from rhobust.reporting.account import Account


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """A model with its report and, after ``compare``, the baselines on the same rows.

    Attributes:
        model: the fitted model. Its ``fitted_on_`` says on which rows. None for a bare report.
        report, baselines: reports on the held-out rows. The baselines are "convex", "ordinary", "boosting",
            "majority" and, where they apply, "unforgeable" and "own".
        remarks: warnings that were raised, and other sentences to pass on.
        floor: the error floor of those rows; None for a threat of flips or lies alone.
        class_weights: {label: weight}, if the classes weigh differently.
        train, test, split: the positions of the training and the held-out rows, and how they were chosen.
        judged: the model that the report is about, if that is not ``model``.
        choice: how "auto" chose.
        names: what to call the features, where the rows themselves do not say.
    """

    model: Any
    report: Report
    remarks: list[str] = field(default_factory=list)
    baselines: dict[str, Report] = field(default_factory=dict)
    floor: Floor | None = None
    class_weights: dict[Any, float] | None = None
    train: Array | None = None
    test: Array | None = None
    split: Method | None = None
    judged: Any = None
    choice: Choice | None = None
    findings: Findings = field(default_factory=Findings)
    names: list[str] | None = None

    @property
    def estimator(self) -> Any:
        """The judged model without its encoding step."""
        model = self.model if self.judged is None else self.judged
        return getattr(model, "estimator_", model)

    @property
    def kind(self) -> str | None:
        """The name of the model's family. None for a model that could not be read."""
        home = type(self.report.snapshot).__module__
        return next((name for name, package in FAMILIES.items() if home.startswith(package)), None)

    @property
    def operating_point(self) -> OperatingPoint | None:
        """What the model's threshold promises, if it was fitted for a rate of false alarms."""
        return getattr(self.estimator, "operating_point_", None)

    @cached_property
    def features(self) -> list[Any]:
        """The features' names, in the model's order."""
        return self.names or list(self.report.translation.raw.labels)

    @cached_property
    def weights(self) -> Array:
        """Each row's weight in the figure that ranks the models."""
        return deciding_weights(self.report, self.class_weights, self.operating_point is not None)

    @cached_property
    def standings(self) -> dict[str, Standing]:
        """How the model stands against each baseline. The one that it does worst against comes first."""
        found = {name: standing(self.report, rival, self.weights) for name, rival in self.baselines.items()}
        return dict(sorted(found.items(), key=lambda item: (item[1].outcome != "behind", item[1].rival)))

    # The result in words, for those who hold it in Python

    @property
    def _account(self) -> "Account":
        from rhobust.reporting.account import Account

        return Account(self)

    @property
    def reports(self) -> dict[str, Report]:
        """The model's report and the baselines', by their titles."""
        return self._account.reports

    @property
    def verdict(self) -> list[str]:
        """The finding in plain words. It never claims a win that the rows do not show."""
        return self._account.verdict

    @property
    def notes(self) -> list[str]:
        """What a reader must know to take the figures rightly."""
        return self._account.notes

    @property
    def fitted_on(self) -> str:
        """Which rows ``model`` was fitted on."""
        return self._account.fitted_on

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values. The model's own errors also stand at the top level."""
        return self._account.to_dict()

    def __repr__(self) -> str:
        return str(self._account)
