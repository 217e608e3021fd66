"""The moves that an iterative attack or a bound on a network needs, for a batch of dense rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from rhobust._utils.arrays import Array, namespace
from rhobust.threat.ball import best_move, dual_exponent, norm
from rhobust.threat.region import Region

#: The largest dual exponent that bounds work with. Higher powers overflow, and a smaller one only widens a bound.
_LARGEST_EXPONENT = 8
#: Keeps the gradient of a root finite at 0.
_TINY = 1e-30
#: Takes δ from the surface of a ball to inside it, whichever way its norm was rounded.
_INSIDE = 1 - 1e-15


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """The inputs x + scale·δ around flat rows ``x`` (NumPy or Torch), with low ≤ δ ≤ high and ‖δ‖ₚ ≤ radius."""

    region: Region
    x: Array
    scale: Array
    low: Array
    high: Array
    radius: float

    @classmethod
    def around(
        cls, x: Array, region: Region, moves: Array | None = None, share: float = 1.0
    ) -> "Neighbourhood":
        """``moves`` flags the rows that may change; ``share`` is how much of the radius counts."""
        xp, radius = namespace(x), region.radius * share
        down, up = (room.clip(max=radius) for room in region.room(x if region.per_row else x[:1]))
        if moves is not None:
            down, up = down * moves[:, None], up * moves[:, None]
        scale = xp.asarray(region.scale, dtype=x.dtype, device=x.device)
        return cls(region, x, scale, xp.broadcast_to(-down, x.shape), xp.broadcast_to(up, x.shape), radius)

    def outside(self) -> bool:
        """A quick test of whether some row may lie outside the bounds."""
        if not self.region.per_row:
            return False
        least, most = float(self.x.min()), float(self.x.max())
        return least < self.region.low.max() or most > self.region.high.min()

    def take(self, rows: Array) -> "Neighbourhood":
        return replace(self, x=self.x[rows], low=self.low[rows], high=self.high[rows])

    def widened(self, factor: float) -> "Neighbourhood":
        """The same box in a larger ball."""
        return replace(self, radius=factor * self.radius)

    @property
    def is_box(self) -> bool:
        """Whether the box says all."""
        return self.region.p == math.inf or not self.radius

    def inputs(self, delta: Array) -> Array:
        """The inputs for δ, which rounding may take a little outside the threat."""
        return self.x + self.scale * delta

    def best(self, gradient: Array) -> Array:
        """The δ that raises gradient·input most."""
        return best_move(gradient * self.scale, self.radius, self.region.p, -self.low, self.high)

    def ball_extent(self, powered: Callable[[float], Array]) -> Array:
        """How far the ball lets linear outputs move, given ``powered``: q ↦ Σⱼ |wⱼ·scaleⱼ|^q for each."""
        q = min(dual_exponent(self.region.p), _LARGEST_EXPONENT)
        return self.radius * (powered(q) + _TINY) ** (1 / q)

    def start(self, corner: Array) -> Array:
        """The δ towards a corner of the cube, given as signs."""
        return self._fitted(self.radius * corner)

    def advance(self, delta: Array, gradient: Array, size: float) -> Array:
        """One step up the gradient. A size of 1 leads from anywhere to the best point for a linear function."""
        if self.is_box:
            step = (2 * size * self.radius) * namespace(delta).sign(gradient)
            return (delta + step).clip(self.low, self.high)
        return self._fitted(delta + size * (self.best(gradient) - delta))

    def largest_changes(self, delta: Array) -> Array:
        """Of a δ in the box, as many of the largest entries as an ℓ1 ball has room for."""
        return best_move(delta, self.radius, 1, abs(delta), abs(delta))

    def _fitted(self, delta: Array) -> Array:
        """δ moved to the surface of the ball, and then into the box."""
        if not self.is_box:
            length = norm(delta, self.region.p)[..., None]
            delta = delta * (self.radius / (length + (length == 0)))
        return delta.clip(self.low, self.high)

    def allowed_inputs(self, delta: Array, dtype: object) -> Array:
        """The inputs for δ in ``dtype``, rounded towards x, so that rounding takes none outside the threat."""
        xp = namespace(delta)
        delta = delta.clip(self.low, self.high)
        if not self.is_box:
            length = norm(delta, self.region.p)[..., None]
            delta = delta * xp.where(length > self.radius, self.radius / length * _INSIDE, 1.0)
        return rounded_move(self.x, self.scale * delta, self.region.low, self.region.high, dtype)


def rounded_move(x: Array, move: Array, low: Array, high: Array, dtype: object) -> Array:
    """x + move as ``dtype``, no further from x than ``move``, and not carried past the bounds."""
    xp = namespace(x)
    low, high = (xp.asarray(bound, dtype=x.dtype, device=x.device) for bound in (low, high))
    low, high = xp.minimum(low, x), xp.maximum(high, x)
    moved = xp.astype((x + move).clip(low, high), dtype)
    too_far = (abs(moved - x) > abs(move)) | (moved < low) | (moved > high)
    return xp.where(too_far, xp.nextafter(moved, xp.astype(x, dtype)), moved)
