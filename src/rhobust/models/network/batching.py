"""Batches: how many items go through a graph together, and records with one entry for each."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from rhobust.models.network.graph import Graph

#: On a CPU, a batch of passes holds few enough units to stay in the cache, and little enough work to end soon
#: after a deadline. A GPU takes this many times as much.
_BATCH_UNITS, _BATCH_WORK, _GPU_FACTOR = 1 << 20, 2e9, 16


def batch_size(graph: Graph, top: int, device: torch.device, passes: float = 1) -> int:
    """How many items go in one batch, if each takes so many passes between the input and ``top``."""
    count = min(_BATCH_UNITS / graph.units(top), _BATCH_WORK / graph.work(top)) / passes
    return max(1, int(count * (1 if device.type == "cpu" else _GPU_FACTOR)))


def batches(items: Tensor, size: int) -> tuple[Tensor, ...]:
    """``items`` in nearly equal parts of at most ``size``, and no part if there is no item."""
    return items.tensor_split(math.ceil(len(items) / size)) if len(items) else ()


class Batch:
    """A dataclass of tensors that all have one entry for each member of a batch."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, members: Tensor) -> Self:
        """The members at some positions."""
        return type(self)(*(field.index_select(0, members) for field in vars(self).values()))

    def where(self, flags: Tensor) -> Self:
        """The flagged members."""
        return self.take(flags.nonzero()[:, 0])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Several batches as one. Matrices with fewer columns are filled up with 0."""
        return cls(*map(_stacked, zip(*(vars(part).values() for part in parts), strict=True)))


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    if parts[0].dim() == 1:
        return torch.cat(list(parts))
    width = max(part.shape[1] for part in parts)
    return torch.cat(
        [part if part.shape[1] == width else F.pad(part, (0, width - part.shape[1])) for part in parts]
    )
