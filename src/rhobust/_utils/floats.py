"""Searching all floating-point numbers."""

from collections.abc import Callable

import numpy as np

from rhobust._utils.arrays import Array

LARGEST = float(np.finfo(float).max)
_SIGN = np.int64(-(2**63))


def first_true(holds: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """For each entry, the least float64 in [low, high] at which ``holds`` is true; ``high`` if there is none.

    ``holds`` must stay true from there on. It is called about 64 times.

    >>> first_true(lambda x: 3 * x > 1, np.array([-9.0]), np.array([9.0])).item()
    0.3333333333333334
    """
    below, above = _ranks(low) - 1, _ranks(high)
    while (below + 1 < above).any():
        middle = np.maximum((below >> 1) + (above >> 1) + (below & above & 1), below + 1)
        true = holds(_ranks(middle).view(float))
        below, above = np.where(true, below, np.minimum(middle, above - 1)), np.where(true, middle, above)
    return _ranks(above).view(float)


def _ranks(values: Array) -> Array:
    """Floats as whole numbers in the same order, or those numbers back as the floats' bits."""
    bits = np.ascontiguousarray(values).view(np.int64)
    return np.where(bits < 0, _SIGN - bits, bits)
