"""The HTML report: one page with no script and nothing to fetch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from rhobust import __version__
from rhobust._utils.atomic import write_atomically
from rhobust.workflow.assessment import Assessment
from rhobust.workflow.insight import Insight
from rhobust.workflow.threat_table import amount, grouped

_STYLES = ("own", "convex", "ordinary", "majority")


def write_report(
    result: Assessment, path: str | Path, title: str = "Robustness", lines: Sequence[int] | None = None
) -> None:
    """Write the result of ``compare`` as a page. ``lines`` says where in a file each evaluated row is."""
    pages = Environment(
        loader=PackageLoader("rhobust.reporting", "."), autoescape=True, undefined=StrictUndefined
    )
    pages.filters |= {"amount": amount, "percent": "{:.1%}".format}
    insight, errors = Insight(result), result.report.errors()
    places = lines if lines is not None else result.test if result.test is not None else range(errors.rows)
    page = pages.get_template("report.html").render(
        title=title,
        result=result,
        errors=errors,
        insight=insight,
        chart=_chart(insight),
        allowances=grouped(result.allowances),
        places=places,
        place_name="row" if lines is None else "line in file",
        fitted_on=getattr(result.model, "fitted_on_", None),
        version=__version__,
    )
    write_atomically(path, page.encode())


def _chart(insight: Insight) -> dict[str, Any] | None:
    """The curves in a square of side 100, which the page stretches to fit."""
    if not insight.curves:
        return None
    dial, stated = insight.dial
    right = max(radii[-1] for radii, _ in insight.curves.values())
    highest = max(errors.max() for _, errors in insight.curves.values())
    top = next(limit for limit in (0.04, 0.08, 0.2, 0.4, 0.6, 0.8, 1) if highest <= limit)
    curves = [
        {
            "title": title,
            "style": "floor" if title == "error floor" else _STYLES[place],
            "points": " ".join(
                f"{100 * r / right:.2f},{100 - 100 * e / top:.2f}" for r, e in zip(*curve, strict=True)
            ),
        }
        for place, (title, curve) in enumerate(insight.curves.items())
    ]
    ticks = np.linspace(0, right, 5) if dial == "radius" else np.unique(np.linspace(0, right, 5).round())
    return {
        "curves": curves,
        "dial": dial,
        "stated": stated,
        "mark": 100 * stated / right,
        "across": [(100 * tick / right, amount(tick)) for tick in ticks],
        "up": [(100 - 25 * step, f"{top * step / 4:.0%}") for step in range(5)],
    }
