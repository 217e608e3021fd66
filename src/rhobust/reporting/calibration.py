"""The picture of an audit."""

import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rhobust.reporting.style import BLUE, GREEN, GREY, ORANGE, RED, literal, tidy
from rhobust.theory import AllFunctions, Networks, Verdict, calibration_function, inner_risk


def draw_audit(verdict: Verdict) -> Figure:
    """The loss, the inner risk against the score with the non-robust region shaded, and δ against η."""
    figure = Figure(figsize=(12, 4), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    figure.suptitle(literal(textwrap.fill(verdict.headline, 130)), fontsize=12)
    hypotheses, witness = verdict.hypotheses, verdict.witness
    x_norm = witness.x_norm if witness else hypotheses.norms[1]
    reach = hypotheses.reach(verdict.radius)
    reach = reach if reach < math.inf else max(3, 1.2 * abs(witness.score) if witness else 0)

    t = np.union1d(np.linspace(-reach, reach, 400), verdict.loss.outline.within(reach).grid)
    left.plot(t, verdict.loss(t), color=BLUE, linewidth=2)
    left.plot([-reach, 0, 0, reach], [1, 1, 0, 0], color=GREY, linestyle=":", label="0/1 loss")
    left.set(title="The loss", xlabel="margin t", ylabel="φ(t)")
    _inner_risks(middle, verdict, x_norm, reach)
    _calibration(right, verdict, x_norm)
    for axes in (left, middle, right):
        tidy(axes)
        axes.legend(frameon=False, fontsize=9)
    return figure


def _inner_risks(axes: Axes, verdict: Verdict, x_norm: float, reach: float) -> None:
    """Along one line through the set: through the witness, if there is one."""
    hypotheses, witness, radius = verdict.hypotheses, verdict.witness, verdict.radius
    if isinstance(hypotheses, Networks):
        score = np.linspace(-reach, reach, 801)
        lo, hi = (
            (score + witness.lo - witness.score, score + witness.hi - witness.score)
            if witness
            else (score, score)
        )
    elif hypotheses.bias:
        lo, score, hi = hypotheses.scores(
            witness.s if witness else 0.0, np.linspace(-1, 1, 801) * hypotheses.bias, radius
        )
    else:
        lo, score, hi = hypotheses.scores(np.linspace(-x_norm, x_norm, 801), 0.0, radius)
    fragile = score[(lo <= 1e-12) & (hi >= -1e-12)]
    if len(fragile):
        axes.axvspan(fragile.min(), fragile.max(), color=RED, alpha=0.15, label="not robust")
    etas = dict.fromkeys([float(witness.eta) if witness else 0.5, 0.5, 0.8])
    for eta, colour in zip(etas, (BLUE, ORANGE, GREEN), strict=False):
        axes.plot(
            score,
            inner_risk(verdict.loss, lo, score, hi, eta, verdict.supremum),
            color=colour,
            linewidth=2,
            label=f"η = {eta:g}",
        )
    if witness:
        axes.plot(witness.score, witness.surrogate_risk, "o", color=RED, label="witness")
    axes.set(title=f"Inner risk at ‖x‖ = {x_norm or 1:g}", xlabel="score f(x)", ylabel="surrogate inner risk")


def _calibration(axes: Axes, verdict: Verdict, x_norm: float) -> None:
    loose = isinstance(verdict.hypotheses, Networks) and not verdict.supremum
    etas = np.union1d(np.linspace(0, 1, 41).round(3), [float(verdict.witness.eta)] if verdict.witness else [])
    epsilons = np.array([0.05, 0.25, 0.5])
    deltas = calibration_function(
        verdict.loss, AllFunctions() if loose else verdict.hypotheses, verdict.radius, verdict.supremum,
        epsilon=epsilons[:, None], x_norm=x_norm, eta=etas,
    )  # fmt: skip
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
    axes.axhline(0, color=RED, linewidth=1, linestyle="--", label="δ = 0: not calibrated")
    axes.set(title="Calibration function" + " over all functions" * loose, xlabel="η", ylabel="δ(ε, x, η)")
