"""Line charts as coordinates in a square of side 100, which the page stretches to fit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rhobust.reporting.words import amount, percent
from rhobust.workflow.assessment import Assessment
from rhobust.workflow.curves import (
    Curve,
    operating_at,
    round_top,
    strength_curves,
    trade_off_curves,
)


@dataclass(frozen=True)
class Chart:
    """All that the page needs to draw one chart.

    Attributes:
        lines: each curve's points by its name, as SVG takes them.
        across, up: the ticks, as a position and a text.
        mark: where a vertical line stands, if anywhere.
        dot: the point to stress, if any.
    """

    lines: dict[str, str]
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]
    mark: float | None = None
    dot: tuple[float, float] | None = None


def strength_chart(result: Assessment) -> Chart | None:
    """Robust error against the attacker's strength, with the stated threat marked."""
    curves, stated = strength_curves(result), result.report.threat.strength
    if not curves:
        return None
    right = curves["model"].x[-1]
    ticks = np.linspace(0, right, 5)
    if result.report.threat.dial == "radius":
        return _chart(
            curves, right, ticks.tolist(), lambda radius: percent(round(radius / stated, 2)), stated
        )
    return _chart(curves, right, np.unique(ticks.round()).tolist(), amount, stated)


def trade_off_chart(result: Assessment) -> Chart | None:
    """Attackers let through against honest rows refused, with the model's own point and its limit marked."""
    curves, point = trade_off_curves(result), result.operating_point
    if not curves:
        return None
    limit = point.max_false_alarms if point else None
    right = round_top(max(limit or 0, *(curve.x.max() for curve in curves.values())))
    ticks = np.linspace(0, right, 5).tolist()
    return _chart(curves, right, ticks, percent, limit, operating_at(result.report))


def _chart(
    curves: dict[str, Curve],
    right: float,
    ticks: list[float],
    label: Callable[[float], str],
    mark: float | None,
    dot: tuple[float, float] | None = None,
) -> Chart:
    top = round_top(max(curve.y.max() for curve in curves.values()))

    def place(x: float, y: float) -> tuple[float, float]:
        return round(100 * x / right, 2), round(100 - 100 * y / top, 2)

    return Chart(
        lines={
            name: " ".join("{},{}".format(*point) for point in map(place, *curve))
            for name, curve in curves.items()
        },
        across=[(place(tick, 0)[0], label(tick)) for tick in ticks],
        up=[(place(0, tick)[1], percent(tick)) for tick in np.linspace(0, top, 5).tolist()],
        mark=None if mark is None else place(mark, 0)[0],
        dot=dot and place(*dot),
    )
