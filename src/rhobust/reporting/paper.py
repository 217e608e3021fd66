"""Figures 2 and 3 of the paper."""

import numpy as np
from matplotlib.figure import Figure

from rhobust.reporting.style import GREEN, GREY, ORANGE, PURPLE, RED, SKY, tidy
from rhobust.theory.experiments.reproduction import CASES, CURVE_SIZES, Reproduction

_LINES = {
    "hinge": ("hinge", ORANGE, "-"),
    "ramp": ("ramp", RED, (0, (5, 3))),
    "sigmoid": ("sigmoid", PURPLE, (0, (1, 2))),
    "logistic": ("logistic", "#7a5c00", (0, (6, 3, 1, 3))),
    "phi1": ("φ₁", GREY, "-."),
    "phi2": ("φ₂", GREEN, (0, (4, 4))),
}


def draw_boundaries(result: Reproduction) -> Figure:
    """Figure 2: samples, with each surrogate's boundary and the optimal one."""
    figure = Figure(figsize=(12, 4.7), layout="constrained")
    panels = (("unit_circle", 1000), ("unit_circle", 2000), ("segments", 500))
    for axes, (name, rows) in zip(figure.subplots(1, 3), panels, strict=True):
        X, y = CASES[name].sample(rows, result.seed)
        for label, colour, marker, size in ((-1, SKY, "o", 26), (1, "#0b2545", "+", 16)):
            axes.scatter(
                *X[y == label].T,
                s=size,
                c=colour,
                marker=marker,
                linewidths=0.7 * (label > 0),
                label=f"y = {label:+d}".replace("-", "−"),
            )

        def across(angle: float) -> np.ndarray:
            return np.outer([-np.sin(angle), np.cos(angle)], [-1.7, 1.7])

        optimal = result.tables[name]["phi2"]["angle"] if name == "segments" else result.best[name][1]
        axes.plot(*across(optimal), color="black", linewidth=3, label="optimal")
        for key, row in result.tables[name].items():
            title, colour, dashes = _LINES[key]
            axes.plot(*across(row["angle"]), color=colour, linestyle=dashes, linewidth=1.8, label=title)
        tidy(axes)
        ticks = [-1, -0.5, 0, 0.5, 1]
        axes.set(
            xlim=(-1.15, 1.15),
            ylim=(-1.15, 1.15),
            xticks=ticks,
            yticks=ticks,
            aspect="equal",
            xlabel="x₁",
            ylabel="x₂",
        )
        axes.set_title(f"{name.replace('_', ' ').title()}, {rows:,} samples")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=9, frameon=False, markerscale=1.6
    )
    return figure


def draw_sample_sizes(result: Reproduction) -> Figure:
    """Figure 3: the true adversarial risk of the worst empirical minimiser against the size of the sample."""
    figure = Figure(figsize=(6.5, 4), layout="constrained")
    axes = figure.subplots()
    for key, verdict in (("ramp", "not consistent"), ("phi2", "consistent")):
        risks, (title, colour, _) = result.curves[key], _LINES[key]
        axes.fill_between(
            CURVE_SIZES, *np.quantile(risks, [0.1, 0.9], axis=1), color=colour, alpha=0.18, linewidth=0
        )
        axes.plot(
            CURVE_SIZES, risks.mean(axis=1), "o-", color=colour, markersize=4, label=f"{title} ({verdict})"
        )
    tidy(axes)
    axes.legend(frameon=False, title=f"mean of {risks.shape[1]} samples; bands from 10% to 90%")
    axes.set(
        xlabel="sample size",
        ylabel="true adversarial risk",
        title="Segments: the worst empirical minimiser",
        xlim=(0, 255),
    )
    return figure
