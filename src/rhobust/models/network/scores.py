"""A module's output as one score per class and as margins."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rhobust._utils.errors import InputError, listing
from rhobust.models.base import UnreadableError
from rhobust.models.network.reading.tracing import trace
from rhobust.models.network.running import untouched, unwrapped

#: The names under which the scores are looked for in a dictionary of outputs, or among its attributes.
SCORE_NAMES = ("logits", "scores", "out", "output", "probabilities", "probs")


class _LastSquash(TorchFunctionMode):
    """Remembers the last softmax or sigmoid of a forward pass, with what went into it."""

    def __init__(self) -> None:
        super().__init__()
        self._before: Tensor | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        if name in ("softmax", "log_softmax", "sigmoid") and args and not result.is_inference():
            axis = (kwargs or {}).get("dim", args[1] if len(args) > 1 else None)
            classes = result[0].numel() if result.dim() > 1 else 1
            over_classes = name == "sigmoid" or 1 < classes == result.shape[1 if axis is None else axis]
            self._before = args[0] if over_classes else None
            self._after, self._version = result, result._version
        return result

    def logits(self, output: Tensor) -> Tensor | None:
        """What went into it, if ``output`` is its result and has not been changed since."""
        if self._before is None or self._after._version != self._version:
            return None
        same = (output.data_ptr(), output.numel()) == (self._after.data_ptr(), self._after.numel())
        return self._before.reshape(output.shape) if same else None


class Scorer:
    """Gives scores (rows, classes) for flat rows, to attack and to train on. One output f means the scores 0 and f.

    A last softmax or sigmoid would hide the gradient, so it is undone: exactly, by taking its input, or else
    for a single probability by the logit.
    """

    def __init__(self, model: nn.Module, shape: tuple[int, ...]) -> None:
        self.model, self.shape = model, shape
        self._squashed = True
        self._threshold: float | None = None

    def __call__(self, rows: Tensor) -> Tensor:
        inputs = rows.reshape(-1, *self.shape).clone()  # the model may change its input in place
        if self._squashed:
            with _LastSquash() as watch:
                output = output_of(self.model(inputs))
            if (logits := watch.logits(output)) is not None:
                return as_scores(logits, len(rows))
            self._squashed = False
        else:
            output = output_of(self.model(inputs))
        if output.numel() == len(rows) and self._threshold is None:
            self._threshold = threshold(unwrapped(self.model), rows[:1].repeat(2, 1).reshape(2, *self.shape))
        if self._threshold:
            output = output.to(torch.promote_types(output.dtype, torch.float32))
            output = output.logit(torch.finfo(output.dtype).eps)
        return as_scores(output, len(rows))


def threshold(module: nn.Module, rows: Tensor) -> float:
    """Above what a module's single output means the second class: ½ for a probability, and else 0."""
    with untouched(module):
        try:
            return trace(lambda batch: output_of(module(batch)), rows).threshold
        except UnreadableError:
            return 0.0


def output_of(output: object) -> Tensor:
    """The scores among a module's outputs: by their name, or else the first of a tuple or a dictionary's only."""
    if isinstance(output, Tensor):
        return output
    for name in SCORE_NAMES:
        named = output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)
        if named is not None:
            return output_of(named)
    if isinstance(output, Mapping):
        if len(output) != 1:
            raise InputError(
                f"The model gives the outputs {listing(output)}. Name the classes' scores 'logits'."
            )
        return output_of(*output.values())
    if not isinstance(output, tuple | list) or not output:
        raise InputError(f"The model must give a tensor of scores, but gave a {type(output).__name__}.")
    return output_of(output[0])


def as_scores(output: Tensor, rows: int, threshold: float = 0.0) -> Tensor:
    """A model's output as (rows, classes), in at least single precision. One output competes with ``threshold``."""
    if output.shape[:1] != (rows,) and rows != 1:
        raise InputError(
            f"The model must give one row of scores for each of {rows} inputs, but gave shape {tuple(output.shape)}."
        )
    if sum(size > 1 for size in output.shape[1:]) > 1:
        raise InputError(
            f"The model must give one score per class, but gave the shape {tuple(output.shape)}."
        )
    scores = output.reshape(rows, -1).to(torch.promote_types(output.dtype, torch.float32))
    return torch.cat([torch.full_like(scores, threshold), scores], dim=1) if scores.shape[1] == 1 else scores


def rival_margins(scores: Tensor, labels: Tensor) -> Tensor:
    """The label's score less each class's, with +inf in the label's own place."""
    return (scores.gather(1, labels[:, None]) - scores).scatter(1, labels[:, None], torch.inf)


def class_labels(y: Tensor, rows: int, classes: int) -> Tensor:
    """``y`` as class indices. For two classes, ±1 and booleans will do."""
    if y.numel() != rows:
        raise InputError(
            f"y has shape {tuple(y.shape)}, but there are {rows} rows. Give one class index per row."
        )
    given = y.reshape(-1)
    labels = given.long().where(given != -1, 0) if classes == 2 else given.long()
    bad = (labels < 0) | (labels >= classes) | (given.long() != given)
    if bad.any():
        raise InputError(f"The label {given[bad][0].item()} is not a class index from 0 to {classes - 1}.")
    return labels
