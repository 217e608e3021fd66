"""The ℓp ball cut by a box. Everything works along the last axis, on NumPy arrays and Torch tensors."""

import math
from collections.abc import Callable

import numpy as np

from rhobust._utils.arrays import Array, namespace


def dual_exponent(p: float) -> float:
    """q with 1/p + 1/q = 1."""
    return math.inf if p == 1 else 1.0 if p == math.inf else p / (p - 1)


def norm(v: Array, p: float) -> Array:
    """‖v‖ₚ, without overflow or underflow at any p."""
    xp = namespace(v)
    size = abs(v)
    if p == 1:
        return xp.sum(size, axis=-1)
    top = xp.max(size, axis=-1)
    if p == math.inf:
        return top
    return top * xp.sum(_share(size, top[..., None]) ** p, axis=-1) ** (1 / p)


def best_move(
    direction: Array, radius: float, p: float, down: Array | None = None, up: Array | None = None
) -> Array:
    """The δ that maximises direction·δ over ‖δ‖ₚ ≤ radius and −down ≤ δ ≤ up.

    ``down`` and ``up`` are at least 0, may be infinite, and broadcast against ``direction``. Without
    them there is no box. The answer is exact, and δ is 0 wherever the direction is.
    """
    xp = namespace(direction)
    sign = xp.sign(direction)
    if down is None or up is None:
        return sign * (radius if p == math.inf else radius * _spend(abs(direction), p))
    cap = xp.minimum(xp.where(direction > 0, up, down), radius)
    if p == math.inf or radius == 0:
        return sign * cap
    gain = abs(direction) * (cap > 0)
    if p == 1:
        return sign * _fill_in_order(gain, cap, radius)

    def level(fixed: Array, shape: Array) -> Array:
        return xp.maximum(1 - xp.sum(fixed**p, axis=-1, keepdims=True), 0.0) ** (1 / p)

    return sign * radius * _fill_evenly(gain, cap / radius, p, level)


def least_move(direction: Array, need: Array, p: float, down: Array, up: Array) -> Array:
    """The δ of least norm in the box with direction·δ = need, for one direction and a NumPy column of needs.

    Where the box does not hold such a δ, the result falls short.
    """
    cap: Array = np.where(direction > 0, up, down)
    gain = abs(direction) * (cap > 0)
    if p == 1:
        worth = np.minimum(np.where(gain > 0, cap, 0) * gain, need)
        return np.sign(direction) * _share(_fill_in_order(gain, worth, need), gain)

    def level(fixed: Array, shape: Array) -> Array:
        return _share(np.maximum(need - np.vecdot(gain, fixed)[:, None], 0), np.vecdot(gain, shape)[:, None])

    return np.sign(direction) * _fill_evenly(gain, cap, p, level)


def _share(part: Array, whole: Array) -> Array:
    """part / whole, where 0 / 0 is 0."""
    return part / (whole + (whole == 0))


def _spend(gain: Array, p: float) -> Array:
    """The point of the unit ball that earns most from non-negative gains."""
    xp = namespace(gain)
    if p == math.inf:
        return xp.sign(gain)
    top = xp.max(gain, axis=-1, keepdims=True)
    shape = xp.astype((gain == top) & (top > 0), gain.dtype) if p == 1 else _share(gain, top) ** (1 / (p - 1))
    return _share(shape, xp.sum(shape**p, axis=-1, keepdims=True) ** (1 / p))


def _fill_in_order(gain: Array, cap: Array, budget: Array | float) -> Array:
    """ℓ1: fill the coordinates to their caps, best gain first, until the budget is spent."""
    xp = namespace(gain)
    order = xp.argsort(-gain, axis=-1)
    caps = xp.take_along_axis(cap * (gain > 0), order, axis=-1)
    left = budget - (xp.cumulative_sum(caps, axis=-1) - caps)
    taken = xp.minimum(caps, xp.maximum(left, 0.0))
    return xp.take_along_axis(taken, xp.argsort(order, axis=-1), axis=-1)


def _fill_evenly(gain: Array, cap: Array, p: float, level: Callable[[Array, Array], Array]) -> Array:
    """p > 1: spend as if there were no caps, pin what overshoots, and share out the rest again.

    ``level`` says how far the free coordinates go, given the pinned ones. A pinned coordinate stays pinned,
    because each round only raises the others. So this ends, exactly, and in practice after a few rounds.
    """
    xp = namespace(gain)
    cap = xp.minimum(cap, float(xp.finfo(cap.dtype).max))
    pinned = xp.zeros_like(gain, dtype=xp.bool)
    while True:
        fixed, shape = cap * pinned, _spend(gain * ~pinned, p)
        move = fixed + level(fixed, shape) * shape
        over = move > cap
        if not xp.any(over):
            return move
        pinned = pinned | over
