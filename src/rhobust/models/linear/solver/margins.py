"""The worst-case margins of one block of rows, and the chain rule back to θ. Shapes are as in ``block``."""

from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.losses import Loss
from rhobust.models.linear.solver.block import Block
from rhobust.models.linear.solver.sample import Sample
from rhobust.threat.continuous import Pull
from rhobust.threat.reach import dual_norm, dual_norm_kinks

#: The margin of a row against its own class: beyond any other, and finite in single precision.
_NO_RIVAL = 1e30
#: A dual norm counts as at least this share of the largest parameter, so its inverse stands for ∞,
_LEAST_NORM = 1e-12
#: and as at least this where all parameters are 0.
_TINY = 1e-20


class Attack(NamedTuple):
    """How the attacker counts.

    Attributes:
        strength: (S,): the share of the drop that counts for each start; 0 is the plain margin.
        smoothing: the width, in standardised units, over which the kinks of an ℓ∞ drop are rounded off.
        normalised: whether each difference of two scores is divided by its dual norm.
        loss: None if the least margin is the worst. Otherwise the loss that decides which one is.
    """

    strength: Array
    smoothing: float
    normalised: bool
    loss: Loss | None


class Margins:
    """The worst margins ``values`` (S, K, n) of a block under θ."""

    def __init__(self, sample: Sample, block: Block, theta: Array, attack: Attack) -> None:
        self._sample, self._block, self._attack = sample, block, attack
        self._inverse_scale = sample.problem.standardiser.inverse_scale
        self._share = attack.strength[:, None, None, None] * sample.problem.movers[block.classes, None, None]
        self._reach = block.reach if attack.strength.any() else None
        self.values = block.margins(theta)
        if self._reach or attack.normalised:
            self._directions = block.differences(theta[..., :-1] * self._inverse_scale)
        if self._reach:
            drop, self._pull = self._drop(self._directions)
            self.values -= drop
        if attack.normalised:
            self._normalise(theta)
        if self._reach and attack.loss:
            self._take_worst(attack.loss, drop)
        if theta.shape[1] > 1:
            self.values[block.own] = _NO_RIVAL

    def _drop(self, directions: Array) -> tuple[Array, Pull]:
        assert self._reach
        smoothing = self._attack.smoothing * self._inverse_scale if self._attack.smoothing else None
        drop, pull = self._reach.worst(directions.reshape(-1, directions.shape[3]), smoothing)
        return self._block.to_rows(self._share * drop.reshape(*directions.shape[:3], -1)), pull

    def _normalise(self, theta: Array) -> None:
        directions = self._directions
        norms, gradient = dual_norm(self._sample.region, directions.reshape(-1, directions.shape[3]))
        least = _LEAST_NORM * abs(self._block.differences(theta)).max(axis=3, keepdims=True) + _TINY
        self._norms = self._block.to_rows(np.maximum(norms.reshape(least.shape), least))
        self._norm_gradient = gradient.reshape(directions.shape)
        self.values /= self._norms

    def _take_worst(self, loss: Loss, drop: Array) -> None:
        """The margin may also rise, and be worst at either end of its range or on a peak of the loss."""
        rise, self._push = self._drop(-self._directions)
        low = self.values
        high = low + (drop + rise) / (self._norms if self._attack.normalised else 1)
        self.values = loss.worst_margin(low, high)
        self._at_low, self._at_high = self.values == low, (self.values == high) & (high > low)

    def backward(self, slopes: Array) -> tuple[Array, Array | None]:
        """From a function's slopes in ``values`` to its gradient in θ and, for two classes, its kinks at 0."""
        block, attack = self._block, self._attack
        if attack.normalised:
            slopes = slopes / self._norms
        gradient = block.sums(block.score_slopes(slopes))
        terms = [self._through_drop(slopes)] if self._reach else []
        terms += [self._through_norm(slopes)] if attack.normalised else []
        for in_directions, _ in terms:
            gradient[..., :-1] += block.from_differences(in_directions) * self._inverse_scale
        kinks = [sides for _, sides in terms if sides is not None]
        return gradient, self._kinks_in_theta(sum(kinks)) if kinks else None

    def _through_drop(self, slopes: Array) -> tuple[Array, Array | None]:
        """The drop's part in the gradient and the kinks, in the directions."""
        assert self._reach
        if self._attack.loss:
            moves = self._pull(self._weights(slopes * self._at_low))
            moves = moves + self._push(self._weights(slopes * self._at_high))
            weights = self._weights(-abs(slopes))
        else:
            weights = self._weights(slopes)
            moves = self._pull(weights)
        kinks = self._reach.kinks(-weights) if slopes.shape[1] == 1 else None
        shape = self._directions.shape
        return moves.reshape(shape), None if kinks is None else np.reshape(kinks, (2, *shape))

    def _weights(self, slopes: Array) -> Array:
        """The weight of each direction's drop: one for each row, or their sum if the rows are alike."""
        weights = self._block.class_sums(slopes) if self._sample.alike else slopes[:, None]
        return (self._share.astype(slopes.dtype) * weights).reshape(-1, weights.shape[3])

    def _through_norm(self, slopes: Array) -> tuple[Array, Array | None]:
        """The same for the dual norm."""
        along = -self._block.class_sums(slopes * self.values)
        kinks = dual_norm_kinks(self._sample.region)
        kinked = slopes.shape[1] == 1 and kinks.any()
        return along * self._norm_gradient, np.array([along * kinks] * 2) if kinked else None

    def _kinks_in_theta(self, kinks: Array) -> Array:
        """The first class's direction is −θ, so its two sides change places."""
        total = np.zeros((*kinks.shape[:2], 1, kinks.shape[4] + 1))
        for place, label in enumerate(self._block.classes):
            total[..., :-1] += kinks[:: 1 if label else -1, :, place] * self._inverse_scale
        return total
