"""Lower bounds on the margins of a chain of layers: by intervals, and by linear relaxation (CROWN)."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from rhobust.models.network.layers import Affine, Layer, ReLU
from rhobust.models.network.windows import Patch, Whole
from rhobust.threat.steps import Neighbourhood

_CELLS = 1 << 20  # of one matrix of coefficients
_SLOPE_STEPS = 12


@dataclass
class Box:
    """Bounds on one layer's input, and how far rounding may move its output."""

    centre: Tensor
    spread: Tensor
    rounding: Tensor | None = None
    lines: tuple[Tensor, Tensor, Tensor] | None = None

    @property
    def ends(self) -> tuple[Tensor, Tensor]:
        return self.centre - self.spread, self.centre + self.spread


class Bounds:
    """Bounds for a batch. They are differentiable, so training can use them.

    ``unit`` is the relative error of one floating-point operation in the model, or 0 to ignore rounding. A sum
    of n terms is then allowed (n + 2)·unit of the sum of their sizes: the worst case for the model's own
    arithmetic, and as much again for this one's.
    """

    def __init__(
        self, layers: list[Layer], around: Neighbourhood, shape: tuple[int, ...], unit: float = 0.0
    ) -> None:
        self.layers, self.around, self.shape, self.unit = layers, around, shape, unit
        self.boxes: list[Box] = []
        self._hinges = [at for at, layer in enumerate(layers) if isinstance(layer, ReLU)]

    def propagate(self, tighten: bool = False) -> "Bounds":
        """Intervals for each layer's input. With ``tighten``, each ReLU that may switch gets linear bounds."""
        around, self.boxes = self.around, []
        centre = around.inputs((around.low + around.high) / 2).reshape(-1, *self.shape)
        spread = (around.scale * (around.high - around.low) / 2).reshape(centre.shape)
        # Up to the first layer that mixes features the ball stays a ball: its centre, scale and rounding so far.
        scale = around.scale.reshape(1, *self.shape)
        ball = None if around.is_box else (around.x.reshape(centre.shape), scale, torch.zeros_like(scale))
        mixed = 0
        for at, layer in enumerate(self.layers):
            self.boxes.append(box := Box(centre, spread))
            if isinstance(layer, ReLU):
                if tighten and (mixed > 1 or at > self._hinges[0] or not around.is_box):
                    self._tighten(at)
                low, high = (end.relu() for end in box.ends)
                centre, spread, ball = (high + low) / 2, (high - low) / 2, None
                continue
            if self.unit and layer.fan_in:
                size = layer.magnitude(centre.abs() + spread) + (
                    0 if layer.bias is None else layer.bias.abs()
                )
                box.rounding = (layer.fan_in + 2) * self.unit * size
            centre, spread, mixed = layer(centre), layer.magnitude(spread), mixed + layer.mixes
            if ball is not None:
                ball = (
                    layer(ball[0]),
                    ball[1] if layer.mixes else layer.magnitude(ball[1]),
                    layer.magnitude(ball[2]),
                )
                if layer.mixes:
                    reach = around.spread(partial(_powered_sum, layer, ball[1])) + ball[2]
                    low = (centre - spread).maximum(ball[0] - reach)
                    high = (centre + spread).minimum(ball[0] + reach)
                    centre, spread, ball = (high + low) / 2, (high - low) / 2, None
            if box.rounding is not None:
                spread, ball = spread + box.rounding, ball and (*ball[:2], ball[2] + box.rounding)
        self.boxes.append(Box(centre, spread))
        self.outputs = centre.shape[1:]
        return self

    def margins(self, labels: Tensor, pairs: Tensor, method: str) -> Tensor:
        """Lower bounds on the margins (rows, classes) of the flagged pairs; +inf for the others.

        "interval" uses the intervals after the last ReLU. "linear" goes back to the input along lines under
        and over each ReLU. "tuned" then improves the lower lines' slopes by gradient ascent, as α-CROWN does.
        """
        rows, rivals = pairs.nonzero(as_tuple=True)
        eye = torch.eye(pairs.shape[1], dtype=self.around.x.dtype, device=rows.device)
        eye = eye[:, -self.outputs.numel() :]  # one output stands for the scores 0 and f
        stop = self._hinges[-1] + 1 if self._hinges and method == "interval" else 0
        found = [eye.new_empty(0)]
        for part in self._parts(len(rows)):
            differences = (eye[labels[rows[part]]] - eye[rivals[part]]).reshape(-1, *self.outputs)
            found.append(bound := self._lower(Whole(rows[part]), differences, len(self.layers), stop))
            if method == "tuned" and self._hinges and (short := ~(bound > 0)).any():
                bound[short] = self._tuned(rows[part][short], differences[short], bound[short])
        result = torch.full(pairs.shape, torch.inf, dtype=eye.dtype, device=rows.device)
        return result.index_put((rows, rivals), torch.cat(found).to(eye.dtype))

    def _parts(self, count: int, factor: int = 1) -> tuple[Tensor, ...]:
        widest = max(box.centre[0].numel() for box in self.boxes)
        return (
            torch.arange(count, device=self.around.x.device).split(max(1, factor * _CELLS // widest))
            if count
            else ()
        )

    def _tuned(self, rows: Tensor, differences: Tensor, start: Tensor) -> Tensor:
        slopes = {at: (self.boxes[at].centre[rows] > 0).to(differences.dtype) for at in self._hinges}
        best = start.clone()
        live = torch.arange(len(rows), device=rows.device)
        for step in range(_SLOPE_STEPS):
            with torch.enable_grad():
                free = [slope.requires_grad_() for slope in slopes.values()]
                bound = self._lower(Whole(rows[live]), differences[live], len(self.layers), slopes=slopes)
                gradients = torch.autograd.grad(bound.sum(), free)
            bound = bound.detach()
            best[live] = torch.fmax(best[live], bound)
            hopeful = ~(bound > 0) & (step < 3 or best[live] > 0.5 * start)
            size = 0.5 * 0.8**step
            slopes = {
                at: (slopes[at].detach() + size * g.sign()).clamp(0, 1)[hopeful]
                for at, g in zip(slopes, gradients, strict=True)
            }
            live, start = live[hopeful], start[hopeful]
            if not len(live):
                break
        return best

    def _tighten(self, at: int) -> None:
        box = self.boxes[at]
        shape, (low, high) = box.centre.shape[1:], (end.flatten(1) for end in box.ends)
        local = Patch.pays(self.layers[:at], [box.centre.shape[1:] for box in self.boxes])

        def bound(rows: Tensor, units: Tensor, sign: float) -> Tensor:
            area = shape[1:].numel() if local else 1
            picks = low.new_zeros(len(rows), low.shape[1] // area).scatter_(1, units[:, None] // area, sign)
            window = Patch(rows, units % area, shape) if local else Whole(rows)
            return sign * self._lower(window, picks.reshape(len(rows), *((-1, 1, 1) if local else shape)), at)

        rows, units = ((low < 0) & (high > 0)).nonzero(as_tuple=True)
        for part in self._parts(len(rows), 8 if local else 1):
            cells = rows[part], units[part]
            low[cells] = torch.maximum(low[cells], bound(*cells, 1.0))
            high[cells] = torch.minimum(high[cells], bound(*cells, -1.0))
        box.centre, box.spread = (((high + sign * low) / 2).reshape(box.centre.shape) for sign in (1, -1))

    def _lower(
        self, window: Whole, weights: Tensor, top: int, stop: int = 0, slopes: dict[int, Tensor] | None = None
    ) -> Tensor:
        """For each row of the window, a lower bound on weights·(input of layer ``top``), going back to ``stop``."""

        def dot(a: Tensor, b: Tensor) -> Tensor:
            return (a * b).sum(dim=tuple(range(1, a.dim()))) if a.dim() > 1 else a * b

        total: Tensor | float = 0.0
        for at in range(top - 1, stop - 1, -1):
            layer, box = self.layers[at], self.boxes[at]
            if isinstance(layer, Affine):
                if layer.bias is not None:
                    total = total + dot(weights, window.shared(layer.bias))
                if box.rounding is not None:
                    total = total - dot(weights.abs(), window.of_rows(box.rounding))
                weights = window.back(layer, weights, box.centre.shape[1:])
                continue
            upper, lift, lower = map(window.of_rows, self._lines(at))
            lower = lower if slopes is None else torch.where(lift > 0, slopes[at], upper)
            against = weights.clamp(max=0)
            total = total + dot(against, lift)
            weights = torch.addcmul(weights * lower, against, upper - lower)
        if stop or self.around.is_box:
            box = self.boxes[stop]
            return (
                total
                + dot(weights, window.of_rows(box.centre))
                - dot(weights.abs(), window.of_rows(box.spread))
            )
        around, flat = self.around, (len(weights), -1)
        x, low, high = (
            window.of_rows(v.reshape(-1, *self.shape)).reshape(flat)
            for v in (around.x, around.low, around.high)
        )
        scale = window.shared(around.scale.reshape(self.shape)).expand(weights.shape).reshape(flat)
        around, weights = replace(around, x=x, low=low, high=high, scale=scale), weights.reshape(flat)
        return total + dot(weights, around.inputs(around.best(-weights.detach())))

    def _lines(self, at: int) -> tuple[Tensor, Tensor, Tensor]:
        """Over a ReLU: the slope and the offset of the line above it, and the slope of the line below."""
        box = self.boxes[at]
        if box.lines is None:
            low, high = box.ends
            low, high = low.clamp(max=0), high.clamp(min=0)
            upper = torch.where(low == 0, 1.0, high / (high - low))
            box.lines = upper, -low * upper, torch.where(low == 0, 1.0, (box.centre > 0).to(upper.dtype))
        return box.lines


def _powered_sum(layer: Affine, scale: Tensor, power: float) -> Tensor:
    return layer.magnitude(scale**power, power)
