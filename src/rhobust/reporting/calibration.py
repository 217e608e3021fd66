"""The picture of an audit."""

import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust.reporting.style import BLUE, GREEN, GREY, ORANGE, RED, literal, tidy
from rhobust.theory import (
    AllFunctions,
    BoundedNetworks,
    ConsistencyBound,
    GeneralizedLinear,
    Networks,
    Verdict,
    calibration_function,
    inner_risk,
)

#: Points along each curve, and values of η at which δ is worked out.
POINTS, ETAS = 801, 21
#: Where scores have no bound, they are drawn at least this far.
USUAL_REACH = 3.0


def draw_audit(verdict: Verdict, bound: ConsistencyBound | None = None) -> Figure:
    """The loss, the inner risk against the score with the non-robust region shaded, δ against η, and the bound."""
    panels = 4 if bound else 3
    figure = Figure(figsize=(3.8 * panels, 4), layout="constrained")
    all_axes = figure.subplots(1, panels)
    figure.suptitle(literal(textwrap.fill(verdict.headline, 130)), fontsize=12)
    hypotheses, witness = verdict.hypotheses, verdict.witness
    x_norm = witness.x_norm if witness else hypotheses.norms[1]
    reach = float(hypotheses.reach(verdict.radius))
    if reach == math.inf:
        reach = max(USUAL_REACH, 1.2 * abs(witness.score) if witness else 0)
    _loss(all_axes[0], verdict, reach)
    _inner_risks(all_axes[1], verdict, x_norm, reach)
    _calibration(all_axes[2], verdict, x_norm)
    if bound:
        _bound(all_axes[3], bound)
    for axes in all_axes:
        tidy(axes)
        axes.legend(frameon=False, fontsize=9)
    return figure


def _loss(axes: Axes, verdict: Verdict, reach: float) -> None:
    t = np.union1d(np.linspace(-reach, reach, POINTS), verdict.loss.outline.within(reach).grid)
    axes.plot(t, verdict.loss(t), color=BLUE, linewidth=2)
    axes.plot([-reach, 0, 0, reach], [1, 1, 0, 0], color=GREY, linestyle=":", label="0/1 loss")
    axes.set(title="The loss", xlabel="margin t", ylabel="φ(t)")


def _line_of_models(verdict: Verdict, x_norm: float, reach: float) -> tuple[Array, Array, Array]:
    """(lo, score, hi) along one line through the set: through the witness, if there is one."""
    hypotheses, witness, steps = verdict.hypotheses, verdict.witness, np.linspace(-1, 1, POINTS)
    if not isinstance(hypotheses, GeneralizedLinear):
        below, above = (witness.lo - witness.score, witness.hi - witness.score) if witness else (0, 0)
        return steps * reach + below, steps * reach, steps * reach + above
    if hypotheses.bias:
        return hypotheses.scores(witness.s if witness else 0.0, steps * hypotheses.bias, verdict.radius)
    return hypotheses.scores(steps * x_norm, 0.0, verdict.radius)


def _inner_risks(axes: Axes, verdict: Verdict, x_norm: float, reach: float) -> None:
    witness, (lo, score, hi) = verdict.witness, _line_of_models(verdict, x_norm, reach)
    fragile = score[(lo <= 1e-12) & (hi >= -1e-12)]
    if len(fragile):
        axes.axvspan(fragile.min(), fragile.max(), color=RED, alpha=0.15, label="not robust")
    etas = dict.fromkeys([float(witness.eta) if witness else 0.5, 0.5, 0.8])
    for eta, colour in zip(etas, (BLUE, ORANGE, GREEN), strict=False):
        risks = inner_risk(verdict.loss, lo, score, hi, eta, verdict.supremum)
        axes.plot(score, risks, color=colour, linewidth=2, label=f"η = {eta:g}")
    if witness:
        axes.plot(witness.score, witness.surrogate_risk, "o", color=RED, label="witness")
    axes.set(title=f"Inner risk at ‖x‖ = {x_norm or 1:g}", xlabel="score f(x)", ylabel="surrogate inner risk")


def _calibration(axes: Axes, verdict: Verdict, x_norm: float) -> None:
    hypotheses, over = verdict.hypotheses, ""
    if isinstance(hypotheses, BoundedNetworks):
        hypotheses, over = Networks(hypotheses.bias), " over its constants"
    if isinstance(hypotheses, Networks) and not verdict.supremum:
        hypotheses, over = AllFunctions(), " over all functions"
    axes.axhline(0, color=RED, linewidth=1, linestyle="--", label="δ = 0: not calibrated")
    axes.set(title=f"Calibration function{over}", xlabel="η", ylabel="δ(ε, x, η)")
    etas = np.union1d(
        np.linspace(0, 1, ETAS).round(3), [float(verdict.witness.eta)] if verdict.witness else []
    )
    epsilons = np.array([0.05, 0.25, 0.5])
    question = (verdict.loss, hypotheses, verdict.radius, verdict.supremum)
    try:
        deltas = calibration_function(*question, epsilon=epsilons[:, None], x_norm=x_norm, eta=etas)
    except InputError:
        axes.text(0.5, 0.5, "δ could not be worked out", transform=axes.transAxes, ha="center", color=GREY)
        return
    for epsilon, delta, colour, width in zip(
        epsilons, deltas, (BLUE, ORANGE, GREEN), (5, 3, 1.2), strict=True
    ):
        axes.plot(
            etas,
            np.where(np.isfinite(delta), delta, np.nan),
            color=colour,
            linewidth=width,
            label=f"ε = {epsilon:g}",
        )


def _bound(axes: Axes, bound: ConsistencyBound) -> None:
    corners = np.array(bound.points)[:, 0]
    excess = np.append(corners, 1.15 * corners[-1] or 1)
    axes.fill_between(excess, bound(excess), color=BLUE, alpha=0.12, linewidth=0)
    axes.plot(excess, bound(excess), color=BLUE, linewidth=2, label="proved bound")
    if 0 < bound.slope < math.inf:
        axes.plot([0, bound.slope], [0, 1], color=ORANGE, linestyle="--", label=f"slope {bound.slope:.4g}")
    condition = f" if |η − ½| ≥ {bound.noise:g}" if bound.noise else ""
    axes.set(
        title=f"What it guarantees{condition}",
        xlabel="excess surrogate risk + gap",
        ylabel="excess robust error + gap",
        ylim=(0, 1.05),
    )
