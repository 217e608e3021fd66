"""The mean loss of worst-case margins, and its gradient, for many starts at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses import Loss
from rhobust.losses.numeric import Program, program
from rhobust.models.linear.solver.descent import Slope
from rhobust.models.linear.solver.sample import Block, Sample
from rhobust.threat.reach import dual_norm, dual_norm_kinks


@dataclass(frozen=True, eq=False)
class Objective:
    """Σ weight·φ(margin) + ridge·‖w‖²/2.

    Attributes:
        strength: the share of the attacker's drop that counts, per start; 0 is the plain loss.
        ridge: the penalty, per start.
        normalised: whether each difference of two scores is divided by its dual norm.
        soft: whether rival classes combine by −log Σ exp(−margin), and not by their minimum. The logistic
            loss of that is the cross-entropy.
        rounding: the width over which the corners of an ℓ∞ drop are rounded off; 0 is exact.
    """

    sample: Sample
    loss: Loss
    strength: Array | float = 1.0
    ridge: Array | float = 0.0
    normalised: bool = False
    soft: bool = False
    rounding: float = 0.0

    @cached_property
    def _program(self) -> Program:
        return program(self.loss.expression, with_slope=True)

    @cached_property
    def _monotone(self) -> bool:
        return self.loss.outline.non_increasing

    def __call__(self, theta: Array, starts: Array | slice = slice(None)) -> Slope:
        """The value and slopes at θ, whose rows are the given starts."""
        problem = self.sample.problem
        strength, ridge = (_per_start(setting, starts) for setting in (self.strength, self.ridge))
        gradient = ridge * theta
        gradient[..., -1] = 0
        value = (gradient * theta).sum(axis=(1, 2)) / 2
        corners = np.zeros((2, *theta.shape))

        def share(block: Block) -> tuple[Array, Array, Array | None]:
            contrast = problem.contrasts[block.label]
            margins, backward = self._margins(block, contrast @ theta, strength)
            margin, shares = _combine(margins, self.soft)
            losses, slopes = self._program(margin)
            slopes = (slopes * block.weights)[:, None]
            change, edges = backward(slopes if shares is None else np.multiply(shares, slopes, out=shares))
            return (
                losses @ block.weights,
                contrast.T @ change,
                edges if block.label or edges is None else edges[::-1],
            )

        for part, change, edges in self.sample.map(share):
            value += part
            gradient += change
            if edges is not None:
                corners[..., :-1] += edges
        gradient *= problem.free
        return Slope(np.where(np.isfinite(gradient).all(axis=(1, 2)), value, np.inf), gradient, corners)

    def margins(self, theta: Array) -> Array:
        """The margin against the nearest rival, shaped (starts, rows)."""
        contrasts, strength = self.sample.problem.contrasts, _per_start(self.strength, slice(None))
        result: Array = np.empty((len(theta), len(self.sample)), self.sample.dtype)

        def least(block: Block) -> tuple[Array, Array]:
            return block.members, self._margins(block, contrasts[block.label] @ theta, strength)[0].min(
                axis=1
            )

        for members, margins in self.sample.map(least):
            result[:, members] = margins
        return result

    def _margins(self, block: Block, V: Array, strength: Array | float) -> tuple[Array, Callable]:
        """Margins (starts, rivals, rows) for score differences V, and the map from their slopes to V's."""
        problem, dtype = self.sample.problem, self.sample.dtype
        pairs, width = V.shape[:2], V.shape[2] - 1
        strength = np.broadcast_to(strength, (*pairs, 1)).reshape(-1, 1) if np.ndim(strength) else strength
        V = V.reshape(-1, width + 1)
        if self.normalised:
            size, growth = dual_norm(self.sample.region, V[:, :-1] * problem.zoom)
            size_corners = dual_norm_kinks(self.sample.region)
            size = np.maximum(size, 1e-12 * abs(V).max(axis=1) + 1e-300)[:, None]  # so 1e12 stands for ∞
            V = V / size
        raw = V[:, :-1] * problem.zoom
        margins = V[:, :-1].astype(dtype) @ block.Z
        reach = block.reach if np.ndim(strength) or strength else None
        upper = None
        if reach is None:
            margins += V[:, -1:].astype(dtype)
        else:
            drop, pull = reach.worst(raw, self.rounding * problem.zoom if self.rounding else None)
            margins += (V[:, -1:] - strength * drop).astype(dtype)
            if not self._monotone:
                rise, push = reach.worst(-raw)
                span = (strength * (drop + rise)).astype(dtype)
                worst = self.loss.worst_margin(margins, margins + span)
                upper, lower, margins = (worst == margins + span) & (span > 0), worst == margins, worst

        def backward(slopes: Array) -> tuple[Array, Array | None]:
            slopes = slopes.reshape(len(V), -1)
            change, edges = np.empty(V.shape), None
            change[:, :-1], change[:, -1] = slopes @ block.Z.T, slopes.sum(axis=1)
            if reach is not None:
                moves = pull(slopes) if upper is None else pull(slopes * lower) + push(slopes * upper)
                change[:, :-1] += strength * moves * problem.zoom
                if problem.classes == 2 and (
                    corners := reach.kinks(-slopes if upper is None else abs(slopes))
                ):
                    edges = strength * problem.zoom * np.array(corners)
            if self.normalised:
                along = (change * V).sum(axis=1, keepdims=True)
                change[:, :-1] -= along * growth * problem.zoom
                change /= size
                if problem.classes == 2 and size_corners.any():
                    flat = np.zeros((2, *raw.shape)) if edges is None else edges
                    edges = (flat - along * size_corners * problem.zoom) / size
            return change.reshape(*pairs, -1), None if edges is None else edges[:, :, None]

        return margins.reshape(*pairs, -1), backward


def _per_start(setting: Array | float, starts: Array | slice) -> Array | float:
    return setting[starts, None, None] if isinstance(setting, np.ndarray) else setting


def _combine(margins: Array, soft: bool) -> tuple[Array, Array | None]:
    """The margin against the nearest rival, and each rival's share in it."""
    if margins.shape[1] == 1:
        return margins[:, 0], None
    least = margins.min(axis=1, keepdims=True)
    if soft:
        shares = np.exp(np.maximum(np.subtract(least, margins, out=margins), -30, out=margins), out=margins)
    else:
        shares = (margins == least).astype(margins.dtype)
    total = shares.sum(axis=1, keepdims=True)
    shares *= 1 / total
    return (least - np.log(total) if soft else least)[:, 0], shares
