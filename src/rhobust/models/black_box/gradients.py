"""Frank-Wolfe steps along gradients that are estimated by finite differences."""

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.black_box.search import Search
from rhobust.models.black_box.space import Moves

#: Probes for one gradient. A 28 × 28 image gets one for each pixel; wider rows are probed in runs of features.
_MOST_PROBES = 800
#: The probes of one row must fit in memory together.
_MOST_CELLS = 1 << 22
#: The nearest classes that each get a step of their own: all of them, for up to ten classes.
_RIVALS = 9
#: How much of the way to the steepest move a step goes. A whole step is exact for a linear model.
_STEP_SIZES = (1.0, 0.5, 0.2)


def gradient_step(search: Search, rows: Array) -> None:
    """Estimate each row's gradient where it stands, and try steps along it against the nearest classes."""
    space, width = search.space, len(search.space.moving)
    probes = min(width, _MOST_PROBES, max(1, _MOST_CELLS // space.cells))
    runs = np.arange(width) * probes // width
    for part in search.parts(rows, probes + 1):
        here = search.here.take(part)
        slopes = _slopes(search, part, here, runs)
        steepest = space.steepest(part, slopes)
        way = np.where(slopes != 0, steepest - here.delta, 0) if space.p == np.inf else steepest - here.delta
        steps = [here.delta + size * way for size in _STEP_SIZES]
        if space.p == np.inf:  # a corner is better than a point on the way to one
            gains = way * slopes
            cuts = np.quantile(gains, 1 - np.array(_STEP_SIZES[1:]) ** 2, axis=2, keepdims=True)
            steps += [here.delta + way * (gains >= cut) for cut in cuts]
        search.offer(part, Moves(np.concatenate(steps, axis=1), here.edits))


def _slopes(search: Search, rows: Array, here: Moves, runs: Array) -> Array:
    """How fast the leads over the nearest classes fall, as (rows, rivals, features).

    ``runs`` gives each feature's probe. Probes are long, so that they cross the steps of rounding and of trees.
    """
    space, random, probes = search.space, search.random, runs[-1] + 1
    length = len(runs) ** (-random.random() / space.p)
    rise, fall = (
        space.boxed(rows, (here.delta + side * length).clip(-1, 1)) - here.delta for side in (1, -1)
    )
    upwards = random.random((len(rows), 1, probes))[..., runs] * (rise - fall) < rise
    change = np.where(upwards, rise, fall)
    delta = np.repeat(here.delta, probes + 1, axis=1)
    delta[:, runs, np.arange(len(runs))] += change[:, 0]
    leads = search.probe(rows, Moves(delta, here.edits))
    rivals = leads[:, -1:].argsort(axis=2)[..., : min(_RIVALS, search.classes - 1)]
    leads = np.take_along_axis(leads, rivals, axis=2).swapaxes(1, 2)
    with np.errstate(invalid="ignore"):
        drops = np.nan_to_num(leads[..., -1:] - leads[..., :-1], posinf=0, neginf=0)
    squares = np.add.reduceat(change**2, np.searchsorted(runs, np.arange(probes)), axis=2)
    return (drops / np.where(squares > 0, squares, np.inf))[..., runs] * change
