"""The result of ``evaluate``."""

import html
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.special import betaincinv

from rhobust._utils.arrays import Array, is_sparse
from rhobust._utils.errors import InputError
from rhobust.models.outcome import Outcome
from rhobust.threat import Threat


@dataclass(frozen=True)
class Errors:
    """Shares of some rows. The true robust error on them lies between attacked and certified."""

    rows: int
    clean_error: float
    attacked_error: float | None
    certified_error: float | None

    @property
    def robust_error(self) -> float | None:
        """The certified error if there is one, and otherwise the attacked error."""
        return self.attacked_error if self.certified_error is None else self.certified_error

    def interval(self, of: str = "robust", confidence: float = 0.95) -> tuple[float, float]:
        """Clopper and Pearson's interval for the "clean" or "robust" error on new rows like these.

        The robust one runs from below the attacked error to above the certified error, or to 1 without one.
        """
        if of not in ("clean", "robust") or not 0 < confidence < 1:
            raise InputError("An interval is of 'clean' or 'robust', at a confidence between 0 and 1.")
        least = most = self.clean_error
        if of == "robust":
            least = least if self.attacked_error is None else self.attacked_error
            most = 1.0 if self.certified_error is None else self.certified_error
        low, high, tail = round(least * self.rows), round(most * self.rows), (1 - confidence) / 2
        return (
            float(betaincinv(low, self.rows - low + 1, tail)) if low else 0.0,
            float(betaincinv(high + 1, self.rows - high, 1 - tail)) if high < self.rows else 1.0,
        )

    def text(self, of: str = "robust") -> str:
        """One error with its 95% interval, in words for a table."""
        attacked, certified = self.attacked_error, self.certified_error
        if of == "clean" or attacked == certified:
            figure = f"{self.clean_error if of == 'clean' else certified:.1%}"
        elif attacked is None or certified is None:
            figure = f"≥ {attacked:.1%}" if certified is None else f"≤ {certified:.1%}"
        else:
            figure = f"{attacked:.1%} to {certified:.1%}"
        low, high = self.interval(of)
        return f"{figure} ({100 * low:.1f}–{100 * high:.1f})"

    def to_dict(self) -> dict[str, Any]:
        """The figures and their 95% intervals as plain values."""
        return vars(self) | {"clean_interval": self.interval("clean"), "robust_interval": self.interval()}


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """How a model fares on some rows under a threat. A tie is an error.

    Attributes:
        threat: the threat, resolved.
        classes, labels: the model's classes, and each row's position among them.
        X: the rows that were evaluated; not a copy.
    """

    threat: Threat
    classes: Array
    labels: Array
    X: Any
    outcome: Outcome
    #: Evaluates the same model and rows under another threat, and with other options if any are given.
    under: Callable[..., "Report"]
    #: The text columns that the threat leaves frozen only because it allows no lie.
    frozen_text: list[Any] = field(default_factory=list)

    def errors(self, rows: Array | slice = slice(None)) -> Errors:
        """The figures for some of the rows."""
        outcome, count = self.outcome, len(self.outcome.wrong[rows])
        broken, safe = (
            None if f is None else np.count_nonzero(f[rows]) for f in (outcome.broken, outcome.safe)
        )
        return Errors(
            count,
            float(np.count_nonzero(outcome.wrong[rows]) / count),
            None if broken is None else float(broken / count),
            None if safe is None else float((count - safe) / count),
        )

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

    def interval(self, of: str = "robust", confidence: float = 0.95) -> tuple[float, float]:
        """A confidence interval for the "clean" or "robust" error on new rows from the same source."""
        return self.errors().interval(of, confidence)

    @cached_property
    def status(self) -> Array:
        """ "safe", "broken" or "undecided" for each row. A row that is wrong as it stands is broken."""
        outcome = self.outcome
        broken = outcome.wrong if outcome.broken is None else outcome.broken
        return np.where(
            broken, "broken", np.where(False if outcome.safe is None else outcome.safe, "safe", "undecided")
        )

    @cached_property
    def per_class(self) -> dict[Any, Errors]:
        """The figures for each class that has rows."""
        present = np.flatnonzero(np.bincount(self.labels))
        return {self.classes.tolist()[label]: self.errors(self.labels == label) for label in present}

    @cached_property
    def sides(self) -> dict[str, Errors]:
        """Where only some classes attack: the "attackers" and the "honest" rows, as far as there are any."""
        movers = self.threat.movers(self.classes)
        groups = {} if movers.all() else {"attackers": movers[self.labels], "honest": ~movers[self.labels]}
        return {name: self.errors(rows) for name, rows in groups.items() if rows.any()}

    @cached_property
    def one_lie(self) -> "Report | None":
        """The same evaluation with one lie allowed, if text columns are frozen here."""
        return self.under(self.threat.replace(lies=1)) if self.frozen_text else None

    @cached_property
    def adversarial_examples(self) -> Any:
        """X with each broken row replaced by an allowed input that the model gets wrong or ties on."""
        return self.outcome.examples()

    def _breaking(self, with_inputs: bool) -> tuple[Array, Any]:
        if self.outcome.breaking is None:
            raise InputError("Breaking radii are exact for linear models only. For a network, use `curve`.")
        return self.outcome.breaking(with_inputs)

    @cached_property
    def breaking_radius(self) -> Array:
        """For a linear model, the least radius that breaks each row: 0 if it is wrong, inf if none does.

        For a threat of flips or lies alone it is their number, and 101 means more than 100.
        """
        return self._breaking(False)[0]

    @cached_property
    def breaking_examples(self) -> Any:
        """For a linear model, X with each row moved just onto the boundary, if the threat can get it there."""
        return self._breaking(True)[1]

    def breaking_change(self, row: int) -> dict[Any, tuple[Any, Any]]:
        """For a linear model, the least change that breaks a row: {feature: (from, to)}."""
        return changes(self.X, self.breaking_examples, row)

    def curve(self, radii: Any, n_jobs: int | None = None) -> Array:
        """The robust error at each radius: exact, from one pass, for a linear model; certified for a network."""
        radii = np.asarray(radii, dtype=float)
        if self.outcome.breaking is None:
            jobs = (
                delayed(_error_under)(self.under, self.threat.at(r), self.outcome.safe is None) for r in radii
            )
            return np.array(Parallel(n_jobs)(jobs))
        return np.searchsorted(np.sort(self.breaking_radius), radii * (1 + 1e-12), "right") / len(self.labels)

    @property
    def notes(self) -> list[str]:
        """What a reader must know to take the figures rightly."""
        notes = list(self.outcome.notes)
        if self.one_lie is not None:
            through = self.one_lie.sides.get("attackers")
            notes.append(
                f"Text columns are frozen: {', '.join(map(str, self.frozen_text))}. If one of them can be "
                f"misreported, the robust error is {self.one_lie.errors().text()}"
                + (f", and {through.text()} of attackers get through." if through else ".")
            )
        return notes

    def headline(self) -> list[str]:
        """Where only some classes attack, the two figures that matter most."""
        wording = {"attackers": "Attackers let through", "honest": "Honest rows refused"}
        return [f"{wording[side]}: {errors.text()} of {errors.rows:,}" for side, errors in self.sides.items()]

    def table(self) -> list[tuple[str, ...]]:
        """A header, a line for all rows and a line for each class."""
        groups = [
            ("all rows", self.errors()),
            *((f"class {label}", e) for label, e in self.per_class.items()),
        ]
        lines = [(name, f"{e.rows:,}", e.text("clean"), e.text()) for name, e in groups]
        return [("", "rows", "clean error (95% interval)", "robust error (95% interval)"), *lines]

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain values."""
        return self.errors().to_dict() | {
            "per_class": {str(label): errors.to_dict() for label, errors in self.per_class.items()},
            **{side: errors.to_dict() for side, errors in self.sides.items()},
            **({"one_lie": self.one_lie.to_dict()} if self.one_lie else {}),
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        table = self.table()
        widths = [max(len(line[column]) for line in table) for column in range(4)]
        lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
        return "\n".join([*self.headline(), *lines, *self.notes])

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Any) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        header, *lines = self.table()
        rows = "".join(f"<tr>{tagged('td', line)}</tr>" for line in lines)
        table = f"<table><tr>{tagged('th', header)}</tr>{rows}</table>"
        return tagged("p", self.headline()) + table + tagged("p", self.notes)


def _error_under(evaluate: Callable[..., Report], threat: Threat, attack: bool) -> float | None:
    return evaluate(threat, attack=attack).errors().robust_error


def changes(X: Any, moved: Any, row: int) -> dict[Any, tuple[Any, Any]]:
    """{feature: (from, to)} for the cells of one row that differ."""
    if hasattr(X, "iloc"):
        before, after = X.iloc[row].dropna(), moved.iloc[row]
        return {name: (value, after[name]) for name, value in before.items() if value != after[name]}
    before, after = (np.ravel(M.tocsr()[[row]].toarray() if is_sparse(M) else M[row]) for M in (X, moved))
    return {int(j): (before[j], after[j]) for j in np.flatnonzero((before != after) & (before == before))}
