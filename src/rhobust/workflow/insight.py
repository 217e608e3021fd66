"""What lies behind the figures: error against radius, the features attacked, and the most fragile rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, is_sparse
from rhobust.evaluation.rows import changes
from rhobust.workflow.assessment import Assessment, sample_floor
from rhobust.workflow.split import take
from rhobust.workflow.threat_table import amount

_ROWS, _FEATURES = 300, 150


@dataclass(frozen=True)
class Fragile:
    """A row that is right as it stands and easy to break. ``size`` is its breaking radius, for a linear model."""

    row: int
    label: Any
    size: float | None
    change: str


@dataclass(frozen=True, eq=False)
class Insight:
    """Each part is worked out when first asked for."""

    result: Assessment

    @property
    def dial(self) -> tuple[str, float]:
        """What measures the attacker's strength, and its stated value."""
        threat = self.result.report.threat
        if threat.radius or threat.budget is not None or not (threat.flips or threat.lies):
            return "radius", float(threat.radius or threat.budget is not None)
        return ("flips", threat.flips) if threat.flips else ("lies", threat.lies)

    @cached_property
    def curves(self) -> dict[str, tuple[Array, Array]]:
        """Radii and robust errors for each model and for the floor, out to twice the stated threat."""
        (dial, stated), result = self.dial, self.result
        top = 2 * stated if dial == "radius" else max(4, 2 * stated)
        if not top:
            return {}
        curves = {}
        for title, report in result.reports.items():
            count = int(top) + 1 if dial != "radius" else 81 if report.has_breaking_radii else 9
            curves[title] = (radii := np.linspace(0, top, count)), report.curve(radii)
        if dial == "radius":
            radii = np.linspace(0, top, 5)
            floors = [
                result.floor if radius == stated and result.floor else sample_floor(result.report, radius)
                for radius in radii
            ]
            curves["error floor"] = (
                radii,
                np.maximum.accumulate([floor.error if floor else 0 for floor in floors]),
            )
        return curves

    @cached_property
    def _attacked(self) -> tuple[Array, Any, Any, Array | None]:
        """The rows that are easiest to break: their positions, before and after, and their breaking radii."""
        report = self.result.report
        if not report.has_breaking_radii:
            rows = np.flatnonzero((report.status == "broken") & ~report.wrong)
            rows = (
                rows[np.argsort(self._margins(take(report.X, rows), report.labels[rows]))[:_ROWS]]
                if len(rows)
                else rows
            )
            return rows, take(report.X, rows), take(report.adversarial_examples, rows), None
        radii = report.breaking_radius
        rows = np.flatnonzero(~report.wrong & np.isfinite(radii))
        rows = rows[np.argsort(radii[rows], kind="stable")[:_ROWS]]
        return rows, take(report.X, rows), take(report.breaking_examples, rows), radii[rows]

    def _margins(self, X: Any, labels: Array) -> Array:
        scores = (self.result.judged or self.result.model).decision_function(X)
        if scores.ndim == 1:
            return np.where(labels, scores, -scores)
        own = np.arange(scores.shape[1]) == labels[:, None]
        return scores[own] - np.where(own, -np.inf, scores).max(axis=1)

    @cached_property
    def _changes(self) -> list[dict[Any, tuple[Any, Any]]]:
        rows, before, after, _ = self._attacked
        return [changes(before, after, row) for row in range(len(rows))]

    @cached_property
    def _leverage(self) -> dict[Any, float]:
        rows, before, after, _ = self._attacked
        features, counts = np.unique([str(f) for change in self._changes for f in change], return_counts=True)
        known = {str(feature): feature for change in self._changes for feature in change}
        if not known:
            return {}
        labels = self.result.report.labels[rows]
        attacked, regained = self._margins(after, labels), {}
        for feature in (known[name] for name in features[np.argsort(-counts, kind="stable")[:_FEATURES]]):
            if is_sparse(after):
                undone = after + (before - after) @ sparse.diags_array(
                    np.arange(after.shape[1]) == feature, dtype=float
                )
            else:
                undone, place = after.copy(), feature if hasattr(after, "iloc") else (slice(None), feature)
                undone[place] = before[place]
            regained[feature] = max(0.0, float(np.sum(self._margins(undone, labels) - attacked)))
        total = sum(regained.values()) or 1
        return {
            feature: gain / total for feature, gain in sorted(regained.items(), key=lambda item: -item[1])
        }

    def _name(self, feature: Any) -> str:
        return str(feature if hasattr(self.result.report.X, "iloc") else self.result.features[feature])

    @property
    def leaned_on(self) -> dict[str, float]:
        """Each feature's share of the margin that the attacker takes from the most fragile rows."""
        return {
            self._name(feature): share
            for feature, share in list(self._leverage.items())[:10]
            if share >= 0.001
        }

    @property
    def fragile(self) -> list[Fragile]:
        """The ten most fragile rows, each with the main parts of the change that breaks it."""
        report, (rows, _, _, sizes) = self.result.report, self._attacked
        found = []
        for at, row in enumerate(rows[:10]):
            change = self._changes[at]
            main = sorted(change, key=lambda feature: -self._leverage.get(feature, 0))[:3]
            words = "; ".join(f"{self._name(feature)} {_from_to(*change[feature])}" for feature in main)
            more = f"; and {len(change) - 3} more" if len(change) > 3 else ""
            found.append(
                Fragile(
                    int(row),
                    report.classes[report.labels[row]],
                    None if sizes is None else sizes[at],
                    words + more,
                )
            )
        return found


def _from_to(before: Any, after: Any) -> str:
    if isinstance(before, str) or {before, after} == {0, 1}:
        return f"{amount(before)} → {'missing' if after != after else amount(after)}"
    return f"{'up' if after > before else 'down'} by {amount(abs(after - before))}"
