"""A module's graph for training on bounds."""

import torch
from torch import Tensor, nn

from rhobust.models.network.graph import Graph
from rhobust.models.network.reading.tracing import trace, without_last_sigmoid
from rhobust.models.network.running import untouched
from rhobust.models.network.scores import output_of


class LiveGraph:
    """A module traced once, in evaluation mode. ``UnreadableError`` if the bounds do not know all of it."""

    def __init__(self, module: nn.Module, example: Tensor) -> None:
        with untouched(module):
            self._trace = trace(lambda rows: output_of(module(rows)), torch.cat([example[:1], example[:1]]))
            self._trace.decision()

    def graph(self) -> Graph:
        """Up to the logits, on the module's weights as they are now, in at least single precision."""
        return without_last_sigmoid(self._trace.decision(self._trace.with_current_weights()).graph)
