"""How a model stands against a baseline on the same rows. Only what is proved counts as a lead."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.evaluation.report import Report

#: A two-sided test at 5%.
CRITICAL_Z = 1.96


@dataclass(frozen=True)
class Standing:
    """The outcome of one comparison.

    Attributes:
        outcome: "open" if undecided rows leave either model possibly the better.
        own, rival: the two errors that the outcome rests on.
        exact: whether those are the true errors, and not bounds.
        significant: whether a paired test finds a lead or a lag beyond chance.
    """

    outcome: Literal["ahead", "level", "behind", "open"]
    own: float
    rival: float
    exact: bool
    significant: bool = False


def error_range(report: Report, weights: Array) -> tuple[float, float]:
    """The least and the most that the robust error can be, with a weight for each row."""
    broken, unproved = report.status == "broken", report.status != "safe"
    return float(np.average(broken, weights=weights)), float(np.average(unproved, weights=weights))


def standing(own: Report, rival: Report, weights: Array) -> Standing:
    """Each side's lead is its proved error against the other's attacked error."""
    (own_least, own_most), (rival_least, rival_most) = (
        np.round(error_range(report, weights), 12).tolist() for report in (own, rival)
    )
    exact = own_least == own_most and rival_least == rival_most
    if own_most < rival_least:
        sure = beyond_chance(own.status != "safe", rival.status == "broken", weights)
        return Standing("ahead", own_most, rival_least, exact, sure)
    if rival_most < own_least:
        sure = beyond_chance(own.status == "broken", rival.status != "safe", weights)
        return Standing("behind", own_least, rival_most, exact, sure)
    return Standing("level" if exact else "open", own_most, rival_least, exact)


def beyond_chance(errors: Array, other_errors: Array, weights: Array) -> bool:
    """McNemar's test with a continuity correction, on weighted rows."""
    differences = weights * (errors.astype(float) - other_errors)
    least = weights[weights > 0].min()
    return bool(abs(differences.sum()) - least > CRITICAL_Z * np.linalg.norm(differences))


def deciding_weights(report: Report, class_weights: dict | None, at_rate: bool) -> Array:
    """Each row's weight in the figure that ranks models. At a rate of false alarms, only attackers count."""
    weights = np.array([(class_weights or {}).get(label, 1.0) for label in report.classes.tolist()])
    if at_rate:
        weights = report.threat.movers(report.classes) * 1.0
    return weights[report.labels] if weights[report.labels].any() else np.ones(len(report.labels))
