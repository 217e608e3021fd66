"""The one search over the angle: all global minimisers of a surrogate risk in the plane."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses import Loss
from rhobust.theory.minimization.plane import TURN, Plane

_EVENT_CELLS = 3e7  # how much work trying every kink exactly may take


@dataclass(frozen=True)
class Minimizers:
    """The least surrogate risk, the arcs of angles that attain it, and the minimiser of most adversarial risk."""

    risk: float
    arcs: list[tuple[float, float]]
    angle: float
    bias: float
    adversarial_risk: float


def minimizers(
    plane: Plane, loss: Loss, supremum: bool, rough: Plane | None = None, grid: int = 1024
) -> Minimizers:
    """Scan a grid and the angles at which a point meets a knot of the loss; zoom in on every low valley; then
    follow each plateau to its edges. ``rough`` is the same distribution on fewer points, for the scan."""

    def risks(angles: Array, on: Plane = plane) -> Array:
        return _with_best_bias(on, loss, supremum, angles)[0]

    angles = _candidates(rough or plane, loss, supremum, grid)
    values = risks(angles, rough or plane)
    if rough is not None:
        near = values <= values.min() + 1e-4 * np.ptp(values)
        values[near] = risks(angles[near])
        values[~near] = np.maximum(values[~near], values[near].max() * (1 + 1e-9) + 1e-300)
    before, after = np.roll(values, 1), np.roll(values, -1)
    valleys = np.flatnonzero(
        (values <= before) & (values <= after) & (np.maximum(before, after) > tie_level(values))
    )
    valleys = valleys[
        2 * values[valleys] - np.maximum(before, after)[valleys] <= values.min() + 1e-4 * np.ptp(values)
    ]
    valleys = valleys[np.argsort(values[valleys])[:24]]
    ring = np.concatenate([[angles[-1] - TURN], angles, [angles[0] + TURN]])
    widths = np.maximum(ring[valleys + 2] - angles[valleys], angles[valleys] - ring[valleys])
    found, lows = _zoom(
        lambda at: risks(at.ravel()).reshape(at.shape), angles[valleys], widths, 12 if rough else 22
    )
    angles, order = np.unique(np.append(found % TURN, angles), return_index=True)
    values = np.append(lows, values)[order]

    least, level = float(values.min()), tie_level(values.min())
    arcs = _arcs(angles, values <= level, lambda at: risks(at) <= level, 14 if rough else 34)
    return Minimizers(least, arcs, *_worst(plane, loss, supremum, arcs, angles[values <= level], level))


def tie_level(risk: Array) -> Array:
    """Risks up to here cannot be told from ``risk``."""
    return risk + 1e-13 * abs(risk)


def _candidates(plane: Plane, loss: Loss, supremum: bool, grid: int) -> Array:
    angles, count = [np.arange(grid) * TURN / grid], len(plane.points.y)
    knots = loss.outline.within(plane.hypotheses.reach(plane.radius)).knots if plane.linear else np.zeros(1)
    pushes = [plane.radius * supremum]
    if supremum and not loss.outline.non_increasing:
        pushes.append(-plane.radius)
    levels = np.union1d(
        np.add.outer(knots, pushes), [plane.radius] if plane.linear else [plane.radius, -plane.radius]
    )
    if count <= 50 or (
        not loss.smooth and 2 * len(levels) * count**2 * (1 if plane.linear else 100) < _EVENT_CELLS
    ):
        start, stop, real = plane.crossings(levels)
        events = np.unique(np.concatenate([start[real], stop[real], (start + stop)[0] / 2]) % TURN)
        angles += [events, (events[1:] + events[:-1]) / 2]
    elif plane.linear and not loss.smooth:
        # A sharp loss is nearly the adversarial risk, so try where that is low.
        edges, risks = plane.steps
        angles.append((edges[1:] + edges[:-1])[np.argsort(risks)[: grid // 8]] / 2)
    return np.unique(np.concatenate(angles))


def _zoom(risks: Callable[[Array], Array], centres: Array, widths: Array, rounds: int) -> tuple[Array, Array]:
    """Close in on a minimum near each centre. ``risks`` takes and gives one row of tries for each."""
    each, offsets, lows = np.arange(len(centres)), np.array([0, -1, 1, -2, 2, -3, 3]) / 4, np.empty(0)
    for _ in range(rounds if len(centres) else 0):
        tries = centres[:, None] + widths[:, None] * offsets
        values = risks(tries)
        best = values.argmin(axis=1)
        centres, lows, widths = tries[each, best], values[each, best], widths / 4
    return centres, lows


def _bias_grid(plane: Plane, loss: Loss, supremum: bool, angles: Array) -> Array:
    """For each angle, the biases to try: a grid and, for few points, all that bring one to a knot."""
    bias, y = plane.hypotheses.bias, plane.points.y
    tries = [np.tile(np.linspace(-bias, bias, 33), (len(angles), 1))]
    knots = loss.outline.within(plane.hypotheses.reach(plane.radius)).knots[:4]
    if not loss.smooth:
        some = np.linspace(0, len(y) - 1, min(len(y), 16 if len(y) > 40 else 40)).astype(int)
        margins = plane.margins(angles, plane.radius * supremum)[:, some]
        tries += [y[some] * (knot - margins) for knot in knots]
    return np.hstack(tries).clip(-bias, bias)


def _with_best_bias(plane: Plane, loss: Loss, supremum: bool, angles: Array) -> tuple[Array, Array]:
    """The least risk at each angle and its bias. Only angles that may be the best are worked out to the end."""
    bias = plane.hypotheses.bias
    if not bias:
        return plane.surrogate(loss, supremum, angles), np.zeros(len(angles))
    tries = _bias_grid(plane, loss, supremum, angles)
    risks = plane.surrogate(loss, supremum, angles, tries)
    lows, centres, width = risks.min(axis=1), tries[np.arange(len(angles)), risks.argmin(axis=1)], bias / 16
    live, gain = np.arange(len(angles)), np.ptp(risks, axis=1) / 4
    for rounds in (2, 4, 6, 10):
        live = live[lows[live] - gain[live] <= lows.min()]

        def at(biases: Array, live: Array = live) -> Array:
            return plane.surrogate(loss, supremum, angles[live], biases.clip(-bias, bias))

        centres[live], lows[live] = _zoom(at, centres[live], np.full(len(live), width), rounds)
        width /= 4**rounds
        gain[live] = at(centres[live, None] + [-width, width]).max(axis=1) - lows[live]
        if not len(live := live[gain[live] > 1e-14 * lows[live]]):
            break
    return lows, centres.clip(-bias, bias)


def _edges(inside: Array, outside: Array, holds: Callable[[Array], Array], rounds: int) -> Array:
    for _ in range(rounds):
        middle = (inside + outside) / 2
        good = holds(middle)
        inside, outside = np.where(good, middle, inside), np.where(good, outside, middle)
    return inside


def _arcs(
    angles: Array, low: Array, holds: Callable[[Array], Array], rounds: int
) -> list[tuple[float, float]]:
    """The runs of low angles, each followed out to its edges. They begin in [−π, π)."""
    if low.all():
        return [(-TURN / 2, TURN / 2)]
    shift = int(np.argmin(low))
    ring = np.concatenate([angles[shift:], angles[: shift + 1] + TURN])
    low = np.append(np.roll(low, -shift), False)
    first, last = np.flatnonzero(low[1:] & ~low[:-1]) + 1, np.flatnonzero(low[:-1] & ~low[1:])
    starts, stops = _edges(
        ring[np.append(first, last)], ring[np.append(first - 1, last + 1)], holds, rounds
    ).reshape(2, -1)
    turns = TURN * np.floor(starts / TURN + 0.5)
    return sorted(zip((starts - turns).tolist(), (stops - turns).tolist(), strict=True))


def _worst(
    plane: Plane, loss: Loss, supremum: bool, arcs: list[tuple[float, float]], known: Array, level: float
) -> tuple[float, float, float]:
    """The angle, bias and adversarial risk of the worst minimiser."""
    tries = [known, *(np.linspace(start, stop, 3 if stop - start < 1e-4 else 65) for start, stop in arcs)]
    if plane.linear:
        middles = (plane.steps[0][1:] + plane.steps[0][:-1]) / 2
        tries += [middles[(middles - start) % TURN <= stop - start] for start, stop in arcs]
    angles = np.concatenate(tries)
    biases = np.zeros(len(angles))
    if bias := plane.hypotheses.bias:
        grid = np.column_stack(
            [_with_best_bias(plane, loss, supremum, angles)[1], _bias_grid(plane, loss, supremum, angles)]
        )
        risks = plane.surrogate(loss, supremum, angles, grid)
        rows, columns = np.nonzero(risks <= max(level, risks.min()))
        angles, biases = angles[rows], grid[rows, columns]
        starts = np.unique(rows, return_index=True)[1]  # from one low bias of each angle, out to both edges
        twice = np.tile(angles[starts], 2)

        def holds(at: Array) -> Array:
            return plane.surrogate(loss, supremum, twice, at[:, None])[:, 0] <= level

        ends = _edges(np.tile(biases[starts], 2), np.repeat([-bias, bias], len(starts)), holds, 50)
        angles, biases = np.append(angles, twice), np.append(biases, ends)
    risks = plane.adversarial(angles, biases)
    at = risks.argmax()
    return float((angles[at] + TURN / 2) % TURN - TURN / 2), float(biases[at]), float(risks[at])
