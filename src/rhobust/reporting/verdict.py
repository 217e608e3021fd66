"""The verdict: what was found, worst news first, in sentences that rest on the figures of the table."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rhobust.evaluation.figures import Errors
from rhobust.evaluation.report import Report
from rhobust.reporting.controls import Controls
from rhobust.reporting.words import counted, percent
from rhobust.workflow.assessment import Assessment
from rhobust.workflow.judging import attacking_classes
from rhobust.workflow.standing import Standing

#: Errors from which a figure is shown as a warning, and as bad news.
WORRYING, BAD = 0.2, 0.5
#: Below this share of the rows, the smaller of two classes is hidden by the overall error, and comes first.
RARE = 0.15
#: A class of fewer rows is not singled out as the weakest while a larger one is lost too.
FEW_ROWS = 20


class Tone(IntEnum):
    PLAIN = 0
    WARNING = 1
    BAD = 2

    @classmethod
    def of(cls, error: float) -> "Tone":
        return cls((error >= WORRYING) + (error >= BAD))


class Sentence(NamedTuple):
    text: str
    tone: Tone = Tone.PLAIN


def bounded(errors: Errors) -> str:
    """The figure to show, marked if it is only a bound."""
    if errors.certified_error is None:
        return f"at least {errors.figure:.1%}"
    return (
        f"{'' if errors.attacked_error == errors.certified_error else 'at most '}{errors.certified_error:.1%}"
    )


@dataclass(frozen=True, eq=False)
class Verdict:
    """``titles`` says what the table calls each baseline."""

    result: Assessment
    controls: Controls
    titles: dict[str, str]

    @property
    def report(self) -> Report:
        return self.result.report

    def sentences(self) -> list[Sentence]:
        if "attackers" in self.report.sides:
            opening = self._on_attackers()
        elif self.rare_class is not None:
            opening = self._on_rare_class(self.rare_class)
        else:
            opening = [*self._on_all_rows(), *self._on_weakest_class()]
        return [*opening, *self._on_proof(), *self._on_rate(), *self._on_use(), *self._on_baselines()]

    @cached_property
    def rare_class(self) -> Any:
        """The smaller of two classes, if it is rare and all rows attack."""
        sizes = {label: errors.rows for label, errors in self.report.per_class.items()}
        smaller = min(sizes, key=sizes.__getitem__)
        is_rare = len(sizes) == 2 and sizes[smaller] < RARE * len(self.report.labels)
        return smaller if is_rare and not self.report.sides else None

    @property
    def _rows(self) -> str:
        count = len(self.report.labels)
        return f"these {count:,} rows" if self.result.test is None else f"{count:,} held-out rows"

    @property
    def _if_one_lie(self) -> str:
        still = self.report.still_columns
        if len(still) == 1:
            return f"with one lie about {still[0]!r}, which the threat does not move"
        return f"with one lie about any of the {len(still):,} columns that the threat does not move"

    def _on_all_rows(self) -> list[Sentence]:
        errors, lied = self.report.errors(), self.report.one_lie
        if errors.certified_error is None:
            first = f"The model is wrong on {bounded(errors)} of {self._rows} under the stated threat"
            second = lied and f", and on {bounded(lied.errors())} {self._if_one_lie}"
        else:
            first = f"The model is provably right on {1 - errors.certified_error:.1%} of {self._rows}"
            first += " under the stated threat" if lied else ", whatever the attacker does within the threat"
            second = lied and f", and on {1 - lied.errors().figure:.1%} {self._if_one_lie}"
        return [
            Sentence(f"{first}{second or ''}.", Tone.of((lied or self.report).errors().figure)),
            Sentence(f"With no attack it is right on {1 - errors.clean_error:.1%}."),
        ]

    def _on_attackers(self) -> list[Sentence]:
        sides, lied = self.report.sides, self.report.one_lie
        worst = (lied or self.report).sides["attackers"]
        text = f"Of the attackers among {self._rows}, {bounded(sides['attackers'])} get through"
        text += f" under the stated threat, and {bounded(worst)} {self._if_one_lie}." if lied else "."
        found = [Sentence(text, Tone.of(worst.figure))]
        if "honest" in sides:
            refused = sides["honest"].clean_error
            found.append(Sentence(f"Of the honest rows, {refused:.1%} are refused.", Tone.of(refused)))
            if (
                self.result.baselines
                and not self.result.operating_point
                and max(refused, worst.figure) >= WORRYING
            ):
                found.append(
                    Sentence(f"To train for the refusals that you can afford, give {self.controls.rate}.")
                )
        return found

    def _on_rare_class(self, label: Any) -> list[Sentence]:
        errors, lied = self.report.per_class[label], self.report.one_lie
        worst, everyone = (lied or self.report).per_class[label], self.report.errors()
        first = f"The model misses {bounded(errors)} of the rare class {label!r} under the stated threat" + (
            f", and {bounded(worst)} {self._if_one_lie}." if lied else "."
        )
        overall = (
            f"That class is {errors.rows:,} of {self._rows}, so the overall robust error of {bounded(everyone)}"
            + (f" ({bounded(lied.errors())} with one lie)" if lied else "")
            + f" says little: never predicting it would err on {errors.rows / everyone.rows:.1%}."
        )
        found = [Sentence(first, Tone.of(worst.figure)), Sentence(overall)]
        if self.result.model is not None and errors.figure >= WORRYING:
            controls = self.controls
            trade = f"{controls.attacker.format(label=label)} and {controls.rate}, or with {controls.class_weight}"
            found.append(Sentence(f"To catch more of it at the price of more refusals, fit with {trade}."))
        return found

    def _on_weakest_class(self) -> list[Sentence]:
        lost = {label: errors for label, errors in self.report.per_class.items() if errors.figure > BAD}
        if not lost or len(self.report.per_class) < 2:
            return []
        label = max(lost, key=lambda label: (lost[label].rows >= FEW_ROWS, lost[label].figure))
        errors = lost[label]
        figure = f"wrong on {bounded(errors)}"
        if errors.certified_error is not None:
            figure = f"provably right on only {1 - errors.certified_error:.1%}"
        if len(lost) == 1:
            return [Sentence(f"On its weakest class, {label!r}, it is {figure}.", Tone.BAD)]
        most = f"It loses most rows of {len(lost)} of the {len(self.report.per_class)} classes"
        return [Sentence(f"{most}: on {label!r} it is {figure}.", Tone.BAD)]

    def _on_proof(self) -> list[Sentence]:
        if self.report.certified_error is not None:
            return []
        return [Sentence("Nothing is proved: a better attack may break more rows.", Tone.WARNING)]

    def _on_rate(self) -> list[Sentence]:
        point, honest = self.result.operating_point, self.report.sides.get("honest")
        if point is None:
            return []
        promise = (
            f"The threshold was set on {counted(point.rows, 'honest row')} kept out of the fit, to refuse at most "
            f"{percent(point.max_false_alarms)} of new ones with {point.confidence:.0%} confidence."
        )
        if honest is None or honest.clean_error <= point.max_false_alarms:
            return [Sentence(promise)]
        if np.count_nonzero(~attacking_classes(self.report)) > 1:
            mixed = "The figure above also counts honest rows taken for another honest class, which the limit does not."
            return [Sentence(promise), Sentence(mixed, Tone.WARNING)]
        if honest.interval("clean")[0] > point.max_false_alarms:
            return [
                Sentence(promise),
                Sentence("These rows break that limit by more than chance explains.", Tone.BAD),
            ]
        return [
            Sentence(promise),
            Sentence("These rows pass that limit, by no more than chance could.", Tone.WARNING),
        ]

    def _on_use(self) -> list[Sentence]:
        """A model that is right on one class alone, and on all of it, is a constant."""
        clean = {label: errors.clean_error for label, errors in self.report.per_class.items()}
        right = [label for label, error in clean.items() if error < 1]
        if len(clean) < 2 or len(right) != 1 or clean[right[0]] > 0:
            return []
        text = f"It is right on no class but {right[0]!r}, so it is of no use."
        if self.result.baselines and all(
            found.outcome != "behind" for found in self.result.standings.values()
        ):
            text += " No baseline does better. Try a smaller threat, or freeze what cannot be forged."
        return [Sentence(text, Tone.BAD)]

    def _on_baselines(self) -> list[Sentence]:
        standings = self.result.standings
        if not standings:
            return []
        best = next(iter(standings))
        found = [self._against(best, standings[best], "the best baseline, ")]
        if "own" in standings and best != "own":
            found.append(self._against("own", standings["own"], ""))
        if (
            best != "majority"
            and "majority" in standings
            and standings["majority"].outcome in ("behind", "level")
        ):
            found.append(Sentence(f"It does not beat {self._title('majority')} either.", Tone.BAD))
        return found

    def _title(self, name: str) -> str:
        title = self.titles[name]
        return f"the {title}" if title == "majority class" else title

    def _against(self, name: str, found: Standing, role: str) -> Sentence:
        title, measure = self._title(name), self._measure
        gap = abs(round(100 * found.own, 1) - round(100 * found.rival, 1))  # as the table shows them
        points = f"{'' if found.exact else 'at least '}{gap:.1f} points" if gap else "less than 0.1 points"
        doubt = "." if found.significant else ", a gap that chance could explain."
        useless = name == "majority" and found.own > 0
        if found.outcome == "ahead":
            return Sentence(f"Its {measure} is {points} below that of {role}{title}{doubt}")
        if found.outcome == "behind":
            tone = Tone.BAD if found.significant or useless else Tone.WARNING
            return Sentence(
                f"It does not win here: its {measure} is {points} above that of {title}{doubt}", tone
            )
        if found.outcome == "level":
            tone = Tone.BAD if useless else Tone.WARNING if found.own else Tone.PLAIN
            return Sentence(f"It does not win here: {title} has the same {measure}.", tone)
        return Sentence(f"It is not proved to win here: {title} may have as low a {measure}.", Tone.WARNING)

    @property
    def _measure(self) -> str:
        if self.result.operating_point and "attackers" in self.report.sides:
            return "share of attackers let through"
        return "class-weighted robust error" if self.result.class_weights else "robust error"
