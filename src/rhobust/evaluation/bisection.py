"""How many rows fail at each of several radii, with each row tried at only a few."""

from collections.abc import Callable

import numpy as np
from joblib import Parallel, delayed

from rhobust._utils.arrays import Array


def failures_by_bisection(
    fails: Callable[[float, Array], Array],
    radii: Array,
    passes_at: Array,
    fails_at: Array,
    n_jobs: int | None,
) -> Array:
    """A proof also holds at every smaller radius, and an attack at every larger one.

    Args:
        fails: takes a radius and some rows, and says which of them fail there.
        passes_at, fails_at: for each row, a radius at which it is known to pass, and one at which it fails.

    >>> least, far = np.array([0.0, 0.5, 2.5, 9.0]), np.full(4, np.inf)
    >>> failures_by_bisection(lambda radius, rows: least[rows] <= radius, [3, 0, 1], -far, far, None).tolist()
    [3, 1, 2]
    """
    grid, places = np.unique(radii, return_inverse=True)
    # The position in the grid at which each row first fails is between these two.
    low: Array = np.searchsorted(grid, passes_at, "right")
    high: Array = np.searchsorted(grid, fails_at)
    while (is_open := low < high).any():
        middle = (low + high) // 2
        tries = {at: np.flatnonzero(is_open & (middle == at)) for at in np.unique(middle[is_open]).tolist()}
        results = Parallel(n_jobs)(delayed(fails)(float(grid[at]), rows) for at, rows in tries.items())
        for (at, rows), failed in zip(tries.items(), results, strict=True):
            high[rows[failed]], low[rows[~failed]] = at, at + 1
    return np.bincount(low, minlength=len(grid)).cumsum()[places]
