"""Errors as the attacker gets stronger, and as the threshold moves."""

from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.evaluation.report import Report
from rhobust.models.operating_point import offsets_for, threshold
from rhobust.workflow.assessment import Assessment
from rhobust.workflow.floors import sample_floor
from rhobust.workflow.judging import attacking_classes, honest_alarms, search_share

#: Curves are drawn from a sample of so many rows that attack, which places each point within about 2 points.
CURVE_ROWS = 2500
#: The trade-off has so many honest rows beside them, since it shows small rates of false alarms.
HONEST_ROWS = 10_000
#: An odd number of points puts one of them on the stated threat.
STRENGTHS, FLOOR_STRENGTHS = 9, 5
LEAST_TOP_COUNT = 4
#: The rates of false alarms at which the trade-off is measured, as shares of the highest one shown.
RATE_SHARES = (0, 0.04, 0.1, 0.2, 0.35, 0.5, 0.75, 1)
#: The tops of an axis of shares that divide into four round steps.
_TOPS = (0.02, 0.04, 0.08, 0.2, 0.4, 0.6, 0.8, 1)


class Curve(NamedTuple):
    x: Array
    y: Array


def strength_curves(result: Assessment) -> dict[str, Curve]:
    """Robust error against strength, out to twice the stated threat: for "model", each baseline and "floor"."""
    stated, continuous = result.report.threat.strength, result.report.threat.dial == "radius"
    if not stated:
        return {}
    strengths = np.linspace(0, 2 * stated, STRENGTHS)
    if not continuous:
        strengths = np.unique(np.linspace(0, max(LEAST_TOP_COUNT, 2 * stated), STRENGTHS).round())
    reports = {"model": result.report, **result.baselines}
    curves = {
        name: Curve(strengths, np.maximum(sample.curve(strengths), _least_errors(reports[name], strengths)))
        for name, sample in _sampled(reports, strength_rows(result.report)).items()
    }
    if continuous and result.floor:
        factors = np.linspace(0, 2, FLOOR_STRENGTHS)
        floors = [result.floor if factor == 1 else sample_floor(result.report, factor) for factor in factors]
        curves["floor"] = Curve(
            stated * factors, np.maximum.accumulate([floor.error if floor else 0 for floor in floors])
        )
    return curves


def _least_errors(report: Report, strengths: Array) -> Array:
    """What all the rows have shown, which a lucky sample must not undercut."""
    attacked = report.attacked_error or report.clean_error
    return np.where(strengths >= report.threat.strength, attacked, report.clean_error)


def trade_off_curves(result: Assessment) -> dict[str, Curve]:
    """Attackers let through against honest rows refused, as each model's threshold moves."""
    if len(result.report.sides) < 2 or result.report.snapshot is None:
        return {}
    top = round_top(2 * result.report.sides["honest"].clean_error)
    reports = {"model": result.report, **result.baselines}
    movable = {name: report for name, report in reports.items() if name != "majority" and report.snapshot}
    samples = _sampled(movable, trade_off_rows(result.report))
    return {name: _trade_off(samples[name], operating_at(report), top) for name, report in movable.items()}


def strength_rows(report: Report) -> Array:
    """The rows that the curves of strength are drawn from."""
    return _drawn(np.arange(len(report.labels)), CURVE_ROWS)


def trade_off_rows(report: Report) -> Array:
    """The rows that the trade-off is drawn from."""
    attacks = report.threat.movers(report.classes)[report.labels]
    return np.union1d(
        _drawn(np.flatnonzero(attacks), CURVE_ROWS), _drawn(np.flatnonzero(~attacks), HONEST_ROWS)
    )


def _drawn(rows: Array, most: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def _sampled(reports: dict[str, Report], rows: Array) -> dict[str, Report]:
    """The reports on some of their rows, where each gets the search that a baseline has on so few."""
    share = search_share(len(rows))
    return {
        name: report if len(rows) == len(report.labels) else report.take(rows, share=share)
        for name, report in reports.items()
    }


def round_top(highest: float) -> float:
    """Where an axis of shares ends that must reach ``highest``."""
    return next((top for top in _TOPS if highest <= top), 1)


def operating_at(report: Report) -> tuple[float, float]:
    """The shares of honest rows refused and of attackers let through."""
    attackers, honest = report.sides["attackers"], report.sides["honest"]
    return honest.clean_error, attackers.figure


def _trade_off(report: Report, own: tuple[float, float], top: float) -> Curve:
    movers = attacking_classes(report)
    honest = honest_alarms(report, movers)
    levels = np.unique([threshold(honest, share * top) for share in RATE_SHARES])
    points = [operating_at(report.shifted(offsets_for(level, movers))) for level in levels]
    if own[0] <= top:
        points.append(own)
    return Curve(*np.array(sorted(points, key=lambda point: (point[0], -point[1]))).T)
