"""The least inner risk at each point of a distribution, in floating point."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from rhobust._utils.arrays import Array, chunks
from rhobust.losses import Loss
from rhobust.losses.exact.forms import exact
from rhobust.losses.outline import FAR
from rhobust.theory.calibration.inner_risks import inner_risk
from rhobust.theory.distributions import Discrete
from rhobust.theory.hypotheses import BoundedLinear, GeneralizedLinear, Hypotheses, Networks
from rhobust.threat.ball import norm

#: A minimum is followed for so many rounds, each of which narrows it fourfold, from a grid of this many steps a side.
REFINEMENTS, GRID = 16, 129

#: (lo, f(x), hi) as a function of t.
Triples = Callable[..., tuple[Array, Array, Array]]


def _refined(risks: Callable[..., Array], tries: Array) -> Array:
    """The least of each row's risks near the best of its tries, which are (rows, tries) and rise along each row."""
    rows = np.arange(len(tries))[:, None]
    for _ in range(REFINEMENTS):
        found = np.nan_to_num(risks(tries), nan=np.inf)
        low, middle, high = tries[
            rows, (found.argmin(axis=1)[:, None] + [-1, 0, 1]).clip(0, tries.shape[1] - 1)
        ].T
        tries = np.hstack([np.linspace(low, middle, 4, False, axis=1), np.linspace(middle, high, 5, axis=1)])
    return found.min(axis=1)


def _by_location(points: Discrete) -> tuple[Array, Array, Array]:
    places, place, etas = points.locations
    return places, etas.astype(float), np.bincount(place, points.weights)


def best_constant_risk(loss: Loss, points: Discrete, largest: float = FAR) -> float:
    """The least plain risk of any function whose scores are at most ``largest`` in size."""
    _, etas, masses = _by_location(points)
    kinds, kind = np.unique(etas, return_inverse=True)
    grid = np.union1d(loss.outline.grid, -loss.outline.grid).clip(-largest, largest)
    least = []
    for part in chunks(len(kinds), len(grid)):
        eta = kinds[part, None]
        tries = np.tile(np.unique(grid), (len(eta), 1))
        least.append(_refined(lambda t, eta=eta: inner_risk(loss, t, t, t, eta, False), tries))
    return float(masses @ np.concatenate(least)[kind])


def mean_least_inner_risk(
    loss: Loss, hypotheses: Hypotheses, points: Discrete, radius: float, supremum: bool
) -> float:
    """E[C*(x)]: the risk if each x could have a model of its own."""
    if isinstance(hypotheses, Networks):
        return best_constant_risk(loss, points, min(hypotheses.bias, FAR))
    places, etas, masses = _by_location(points)
    cases, case = np.unique(np.column_stack([norm(places, hypotheses.p), etas]), axis=0, return_inverse=True)
    least = np.full(len(cases), np.inf)

    def risks(t: Array, arc: Triples, eta: Array) -> Array:
        lo, score, hi = arc(t)
        return inner_risk(loss, lo, score, hi, eta, supremum)

    for part in chunks(len(cases), GRID):
        sizes, eta = cases[part, :1], cases[part, 1:]
        tries = np.tile(np.linspace(-1, 1, GRID), (len(eta), 1))
        for arc in _arcs(hypotheses, sizes, radius, supremum, on_a_line=places.shape[1] == 1):
            least[part] = np.minimum(least[part], _refined(partial(risks, arc=arc, eta=eta), tries))
    return float(masses @ least[case])


def _arcs(
    hypotheses: Hypotheses, sizes: Array, radius: float, supremum: bool, on_a_line: bool
) -> Iterator[Triples]:
    """The arcs of ``Hypotheses.arcs`` for many ‖x‖ at once, each with its t running from −1 to 1."""
    bias = hypotheses.bias
    if isinstance(hypotheses, BoundedLinear):
        weight = hypotheses.weight

        def slanted(t: Array, side: int) -> tuple[Array, Array, Array]:
            score, move = side * (bias + weight * abs(t) * sizes), weight * abs(t) * radius
            return score - move, score, score + move

        yield lambda t: (bias * t, bias * t, bias * t)
        yield from (partial(slanted, side=side) for side in (1, -1))
    elif isinstance(hypotheses, GeneralizedLinear):
        turns = [] if on_a_line or not bias else hypotheses.turns(exact(radius), supremum)
        for s in (sizes, -sizes, *(np.clip(float(turn), -sizes, sizes) for turn in turns)):
            yield lambda t, s=s: hypotheses.scores(s, bias * t, radius)
        for b in () if on_a_line else {bias, -bias}:
            yield lambda t, b=b: hypotheses.scores(sizes * t, b, radius)
