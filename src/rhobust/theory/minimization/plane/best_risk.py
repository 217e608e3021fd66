"""The least adversarial risk in the plane: branch and bound over the direction, with an exact sweep over the bias."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses.intervals import HUGE
from rhobust.theory.hypotheses import BoundedLinear
from rhobust.theory.minimization.plane.bounds import BIAS, SCALE, Plane
from rhobust.theory.minimization.plane.cells import Budget, Table, centres, relative_widths, split


class BestRisk(NamedTuple):
    """Proved bounds on the least adversarial risk, an estimate between them, and the coordinates of a best model."""

    low: Fraction
    high: Fraction
    estimate: float
    place: Array


@dataclass(frozen=True)
class _Errors(Table):
    """The least error mass in each cell at any bias; one model of the cell, and bounds on its error mass."""

    least: Array
    place: Array
    low: Array
    high: Array


def best_bias(margins: Array, y: Array, masses: Array, largest: float) -> tuple[Array, Array]:
    """For each row of margins without bias: the least mass that an allowed bias leaves wrong, and that bias."""
    rows = np.arange(len(margins))
    cuts = -y * margins  # a point is right if y·bias is above y·cut
    order = np.argsort(cuts, axis=1)
    edges = np.pad(cuts[rows[:, None], order], [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    wrong = masses[y > 0].sum() - np.insert((y * masses)[order].cumsum(axis=1), 0, 0, axis=1)
    usable = (edges[:, :-1] < edges[:, 1:]) & (edges[:, :-1] < largest) & (edges[:, 1:] > -largest)
    gap = np.where(usable, wrong, 2 * np.full_like(wrong, masses.sum())).argmin(axis=1)
    limit = largest if largest < math.inf else 2 * abs(cuts).max() + 1
    return wrong[rows, gap], edges[rows[:, None], gap[:, None] + [0, 1]].clip(-limit, limit).mean(axis=1)


def _bound(plane: Plane, cells: Array) -> _Errors:
    hypotheses, pieces, models = plane.hypotheses, plane.pieces, centres(cells)
    if not hypotheses.bias:
        least = plane.errors(plane.projection(cells))[0]
    else:
        # A bounded linear model may shrink w instead of raising its bias, so for it every offset is within reach.
        shrinks = isinstance(hypotheses, BoundedLinear)
        sweep = partial(
            best_bias,
            y=pieces.y,
            masses=pieces.masses.counts,
            largest=math.inf if shrinks else hypotheses.bias,
        )
        least = sweep(np.where(plane.hopeless, -HUGE, plane.worst_margins(cells).high))[0]
        bias = sweep(plane.worst_margins(models).low)[1]
        shrink = hypotheses.bias / np.maximum(abs(bias), hypotheses.bias)
        models[:, BIAS], models[:, SCALE] = (
            (bias * shrink).clip(*plane.limits[BIAS])[:, None],
            models[:, SCALE] * shrink[:, None],
        )
    return _Errors(cells, least, models[:, :, 0], *plane.errors(plane.projection(models)))


def _first_cells(plane: Plane) -> Array:
    """Without bias. A bounded linear model's sign is the same at any scale; elsewhere the greatest goes first."""
    cells = plane.first_cells()
    cells[:, BIAS] = 0
    longest = cells.copy()
    longest[:, SCALE] = plane.limits[SCALE, 1]
    return (
        np.concatenate([longest, cells])
        if plane.dimension > 2 and not isinstance(plane.hypotheses, BoundedLinear)
        else longest
    )


def best_adversarial_risk(plane: Plane) -> BestRisk:
    budget, bound = Budget(plane), partial(_bound, plane)
    leaves = _Errors.joined(budget.in_chunks(bound, _first_cells(plane)))
    best = leaves[:1]
    while True:
        best = _Errors.joined([best, leaves])
        best = best[np.array([best.high.argmin()])]
        low, high = best.low[0], best.high[0]
        leaves = leaves[leaves.least < high]
        widths = relative_widths(plane, leaves.cells)
        blur = 0 if plane.pieces.atomic else (high - low) * 3 // 2
        rows, parts = budget.chosen(
            (leaves.least < high - blur) & widths.any(axis=1), leaves.least + leaves.high
        )
        if not len(rows):
            break
        children = budget.in_chunks(bound, split(leaves.cells[rows], widths[rows], parts))
        leaves = _Errors.joined([leaves.without(rows), *children])
    total, missing = plane.pieces.masses.total, plane.pieces.left_out
    least = Fraction(min(leaves.least, default=high), total) * (1 - missing)
    most = Fraction(high, total) * (1 - missing) + missing
    return BestRisk(least, most, (high if plane.pieces.atomic else (low + high) / 2) / total, best.place[0])
