"""A network's rows from both sides: proved safe by bounds, or broken by an attack."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from rhobust._utils.arrays import Array, chunks, dense
from rhobust._utils.errors import InputError
from rhobust.models.network.attack import strong_attack
from rhobust.models.network.bounds import Bounds
from rhobust.models.network.chain import Chain, UnknownLayerError
from rhobust.models.network.scores import Scorer, class_labels, placement, probing, rival_margins, unwrapped
from rhobust.models.outcome import Outcome
from rhobust.threat import Region, Threat
from rhobust.threat.discrete import single_changes
from rhobust.threat.steps import Neighbourhood

_INPUT_CELLS = 1 << 19  # of one batch


def assess_module(
    model: nn.Module, X: Any, y: Any, threat: Threat, **options: Any
) -> tuple[Array, Array, Outcome]:
    """The classes, each row's class index, and the outcome, for rows of any shape."""
    threat.check_continuous()
    model = unwrapped(model)
    with _untouched(model):
        try:
            inputs, labels = (
                t.detach() if isinstance(t, Tensor) else torch.tensor(np.asarray(t)) for t in (X, y)
            )
        except TypeError:
            raise InputError("For a Torch module, X must hold numbers and y class indices.") from None
        if not inputs.dim() or not inputs.numel():
            raise InputError("X has no rows.")
        place, shape = placement(model, inputs), tuple(inputs.shape[1:])
        rows = (inputs if inputs.is_floating_point() else inputs.to(place["dtype"])).reshape(len(inputs), -1)
        region = threat.region(shape or 1, getattr(X, "columns", None))
        for part in chunks(*rows.shape):
            for row in (~rows[part].isfinite().all(dim=1)).nonzero()[:, 0].tolist():
                raise InputError(f"Row {part.start + row} (counting from 0) holds NaN or an infinite value.")
        if np.isfinite([region.low, region.high]).any():
            region.check(rows.cpu().to(torch.promote_types(rows.dtype, torch.float32)).numpy())
        try:
            classes = np.arange(Scorer(model, shape)(rows[:1].to(**place)).shape[1])
        except RuntimeError as error:
            raise InputError(f"The model fails on a row of X, of shape {shape}: {error}") from error
        indices = class_labels(labels.cpu(), len(rows), len(classes)).numpy().copy()
        outcome = _assess(model, rows, shape, indices, region, threat.movers(classes)[indices], **options)

    def shaped(moved: Tensor) -> Any:
        return moved.reshape(inputs.shape) if isinstance(X, Tensor) else moved.reshape(inputs.shape).numpy()

    return classes, indices, outcome.decoded(shaped)


def assess_layers(
    layers: list[tuple[Array, Array]], X: Array, labels: Array, region: Region, movers: Array, **options: Any
) -> Outcome:
    """The outcome for dense layers with a ReLU between each two. One lie is handled by trying them all."""
    if region.flips or region.lies > 1:
        raise InputError(
            "A network can be evaluated under one lie at most, and under no flips. Use a linear model."
        )
    parts: list[nn.Module] = []
    for weights, offsets in layers:
        layer = nn.Linear(weights.shape[1], len(weights), device="meta")
        layer.weight, layer.bias = (
            nn.Parameter(torch.tensor(values), False) for values in (weights, offsets)
        )
        parts += [layer, nn.ReLU()]
    model, X, labels = nn.Sequential(*parts[:-1]), np.array(dense(X), dtype=float), labels.astype(np.int64)

    def assess(rows: Array, at: Array | slice, **changes: Any) -> Outcome:
        settings = options | changes
        with _untouched(model):
            found = _assess(
                model,
                torch.from_numpy(rows),
                X.shape[1:],
                labels[at],
                replace(region, lies=0),
                movers[labels[at]],
                **settings,
            )
        return found.decoded(Tensor.numpy)

    outcome = assess(X, slice(None))
    if not region.lies:
        return outcome
    examples = outcome.examples()
    lost = outcome.wrong if outcome.broken is None else outcome.broken
    for _, _, rows, lied in single_changes(region, X, lambda: movers[labels] & ~lost):
        found = assess(lied, rows, progress=False)
        if outcome.safe is not None:
            outcome.safe[rows] &= found.safe
        if outcome.broken is not None:
            outcome.broken[rows] = found.broken
            examples[rows[found.broken]] = found.examples()[found.broken]
    return replace(outcome, examples=lambda: examples)


@contextmanager
def _untouched(model: nn.Module) -> Iterator[None]:
    """Evaluation mode in the model's own precision, with its modes and the random state put back afterwards."""
    device = placement(model, torch.empty(0))["device"]
    devices = [] if device.type == "cpu" else [device]
    with (
        probing(model),
        torch.random.fork_rng(devices, device_type=device.type),
        torch.autocast(device.type, enabled=False),
        torch.no_grad(),
    ):
        yield


def _assess(
    model: nn.Module,
    rows: Tensor,
    shape: tuple[int, ...],
    labels: Array,
    region: Region,
    moves: Array,
    *,
    attack: bool,
    certify: bool,
    progress: bool | None,
) -> Outcome:
    judge = _Judge(model, rows, shape, region, certify)
    flags, found = np.zeros((3, len(rows)), dtype=bool), []
    batches, console = list(chunks(len(rows), max(rows.shape[1], 256), _INPUT_CELLS)), Console(stderr=True)
    hidden = not (console.is_terminal if progress is None else progress)
    for part in batches if hidden else track(batches, "Evaluating", console=console, transient=True):
        *verdicts, at, examples = judge.batch(
            rows[part], torch.from_numpy(labels[part]), torch.from_numpy(moves[part]), attack
        )
        flags[:, part] = torch.stack(verdicts).cpu().numpy()
        found.append((at.to(rows.device) + part.start, examples.to(rows.device)))

    def all_examples() -> Tensor:
        result = rows.clone()
        for at, examples in found:
            result[at] = examples
        return result

    notes = (f"No certificate: the bounds do not know {judge.obstacle}.",) if judge.obstacle else ()
    return Outcome(
        flags[0], flags[1] if attack else None, flags[2] if judge.chain else None, all_examples, notes=notes
    )


class _Judge:
    """Works through batches: quick bounds, then the attack on what is still open, then tight bounds."""

    def __init__(
        self, model: nn.Module, rows: Tensor, shape: tuple[int, ...], region: Region, certify: bool
    ) -> None:
        self.place, self.shape, self.region = placement(model, rows), shape, region
        self.dtype = torch.promote_types(self.place["dtype"], torch.float32)
        self._scorer, self.chain, self.obstacle = Scorer(model, shape), None, ""
        self.unit = torch.finfo(self.place["dtype"]).eps
        if self.place["device"].type == "cuda" and self.dtype == torch.float32:
            self.unit = max(self.unit, 2.0**-10 / 16)  # TF32 rounds each factor, though not the sums
        try:
            self.chain = Chain(model, rows[:1].to(**self.place).reshape(1, *shape)) if certify else None
        except UnknownLayerError as error:
            self.obstacle = str(error)

    def score(self, rows: Tensor) -> Tensor:
        return self._scorer(rows.to(**self.place))

    def batch(self, rows: Tensor, labels: Tensor, moves: Tensor, attack: bool) -> tuple[Tensor, ...]:
        """Flags for wrong, broken and safe, then the positions and inputs of the rows that the attack broke."""
        rows, labels, moves = (part.to(self.place["device"], copy=True) for part in (rows, labels, moves))
        clean = rival_margins(self.score(rows), labels)
        wrong = ~(clean > 0).all(dim=1)
        around = Neighbourhood.around(rows.to(self.dtype), self.region, moves)
        unproved = ~wrong[:, None] & (labels[:, None] != torch.arange(clean.shape[1], device=rows.device))
        # A row that cannot move needs no proof.
        unproved &= (around.high > around.low).any(dim=1, keepdim=True)
        self._prove(around, labels, clean, unproved, ("interval", "linear"), tighten=False)
        broken, at, examples = wrong.clone(), labels[:0], rows[:0]
        if attack and unproved.any():
            deltas, least = strong_attack(self.score, around, labels, clean, unproved, len(rows) + 256)
            at = (~wrong & (least <= 0)).nonzero()[:, 0]
        if len(at):  # only an input that is allowed as rounded, and then wrong, counts
            exact = Neighbourhood.around(rows[at].cpu().double(), self.region)
            examples = exact.allowed_inputs(deltas[at].cpu().double(), rows.dtype).to(rows.device)
            real = (rival_margins(self.score(examples), labels[at]) <= 0).any(dim=1)
            at, examples = at[real], examples[real]
            broken[at], unproved[at] = True, False
        self._prove(around, labels, clean, unproved, ("tuned",), tighten=True)
        return wrong, broken, ~broken & ~unproved.any(dim=1), at, examples

    def _prove(
        self,
        around: Neighbourhood,
        labels: Tensor,
        clean: Tensor,
        unproved: Tensor,
        methods: tuple[str, ...],
        tighten: bool,
    ) -> None:
        """Clear the flags of the pairs whose margin is proved to be above 0."""
        for at in (
            unproved.any(dim=1).nonzero()[:, 0].split(128 if tighten else 1024) if unproved.any() else ()
        ):
            if self.chain is None:
                return
            bounds = Bounds(self.chain.layers(self.dtype), around.take(at), self.shape, self.unit).propagate(
                tighten
            )
            for method in methods:
                lower = bounds.margins(labels[at], unproved[at], method)
                if (unproved[at] & (lower > clean[at])).any():
                    self.chain = None
                    self.obstacle = "this model: its output differs from that of its traced layers"
                    return
                unproved[at] &= ~(lower > 0)
