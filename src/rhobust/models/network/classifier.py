"""A Torch module as a classifier: the user's own model, as it really runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from rhobust._utils.arrays import Array, chunks
from rhobust._utils.errors import InputError
from rhobust.models.network.running import placement, untouched
from rhobust.models.network.scores import as_scores, output_of, threshold

#: How many rows are kept, on which the module is traced and the trace is checked.
EXAMPLES = 7
#: A narrow row counts as this wide when rows are batched, since the layers are then wider than the input.
LEAST_WIDTH = 256


def as_tensor(X: Any) -> Tensor:
    """A tensor, array, frame or list of rows as a tensor that has at least one row."""
    try:
        rows = X.detach() if isinstance(X, Tensor) else torch.tensor(np.ascontiguousarray(X))
    except TypeError:
        raise InputError("For a network, X must hold numbers.") from None
    if not rows.dim() or not rows.numel():
        raise InputError("X has no rows.")
    return rows


def repeated(rows: Tensor, count: int) -> Tensor:
    """Exactly ``count`` rows, by going round ``rows``."""
    return rows[torch.arange(count, device=rows.device) % len(rows)]


def scores_in_chunks(scores: Callable[[Tensor], Tensor], X: Any) -> Array:
    """The scores of any number of rows, within bounded memory."""
    rows = as_tensor(X)
    parts = chunks(len(rows), max(rows[0].numel(), LEAST_WIDTH))
    return torch.cat([scores(rows[part]).detach().cpu() for part in parts]).numpy()


class AnyBatch(nn.Module):
    """A module on any number of rows, though it takes only ``batch`` at a time. Many fail on a single one."""

    def __init__(self, module: nn.Module, batch: int | None) -> None:
        super().__init__()
        self.module, self.batch = module, batch

    def once(self, rows: Tensor) -> Tensor:
        """The scores from one call of the module."""
        return output_of(self.module(rows))

    def forward(self, rows: Tensor) -> Tensor:
        size = self.batch or max(len(rows), 2)
        if size == len(rows) > 1:
            return self.once(rows)
        outputs = []
        for part in rows.split(size):
            output = self.once(repeated(part, size))
            outputs.append(output.reshape(1, -1) if size == 1 else output[: len(part)])
        return torch.cat(outputs)


class ModuleClassifier:
    """Runs a module in evaluation mode on rows like ``X``, and leaves its modes and the random state alone.

    Attributes:
        module: the user's module, on any number of rows.
        shape, place: the shape of a row, and the device and type in which the module takes it.
        examples: the first few rows.
        threshold: above what a single output means the second class.
    """

    positional_labels = True

    def __init__(self, module: nn.Module, X: Any) -> None:
        rows = as_tensor(X)
        self.shape, self.place = tuple(rows.shape[1:]), placement(module, rows)
        with torch.inference_mode(False):
            self.examples = rows[:EXAMPLES].to(**self.place, copy=True)
        self.module, outputs = self._running(_without_synchronising(module), len(rows))
        self.classes_ = np.arange(as_scores(outputs, len(outputs)).shape[1])
        self.threshold = (
            threshold(self.module.module, self.batch()) if outputs.numel() == len(outputs) else 0.0
        )

    def _running(self, module: nn.Module, rows: int) -> tuple[AnyBatch, Tensor]:
        """The module with the size of batch that it needs, if any, and its outputs on a few rows."""
        failure = None
        for batch in (None, *_exported_batch(module), 1, rows):
            running = AnyBatch(module, batch)
            try:
                with untouched(module):
                    running(repeated(self.examples, 2))
                    return running, running(repeated(self.examples, 3))
            except InputError:
                raise
            except Exception as error:  # this runs the user's code, which may raise anything
                failure = failure or error
        raise InputError(f"The model fails on a row of X, of shape {self.shape}: {failure}") from failure

    def batch(self) -> Tensor:
        """The fewest rows that the module takes in one call."""
        return repeated(self.examples, self.module.batch or 2)

    def scores(self, rows: Tensor) -> Tensor:
        """The real output as (rows, classes), for a caller that has entered ``untouched``."""
        inputs = rows.to(**self.place, copy=True).reshape(-1, *self.shape)  # the model may write to them
        return as_scores(self.module(inputs), len(inputs), self.threshold)

    def decision_function(self, X: Any) -> Array:
        """The real output as (rows, classes). A single output comes after the threshold that it competes with."""
        with untouched(self.module):
            return scores_in_chunks(self.scores, X)

    def predict(self, X: Any) -> Array:
        """The position of each row's highest score."""
        return self.decision_function(X).argmax(axis=1)


def _without_synchronising(module: nn.Module) -> nn.Module:
    """The module inside DistributedDataParallel, which would wait for its other processes, unless it is hooked."""
    hooks = (module._forward_hooks, module._forward_pre_hooks, nn.modules.module._global_forward_hooks)
    hooked = any(hooks) or nn.modules.module._global_forward_pre_hooks or "forward" in vars(module)
    return module.module if type(module) is nn.parallel.DistributedDataParallel and not hooked else module


def _exported_batch(module: nn.Module) -> list[int]:
    """The sizes of batch with which parts of the module went through ``torch.export``."""
    graphs = (part.graph for part in module.modules() if isinstance(part, fx.GraphModule))
    inputs = (node.meta.get("val") for graph in graphs for node in graph.nodes if node.op == "placeholder")
    sizes = (value.shape[0] for value in inputs if isinstance(value, Tensor) and value.dim())
    return [size for size in sizes if type(size) is int]
