"""One of two processes that train together. As a script it takes a folder and its rank."""

import copy
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

from rhobust import Threat
from rhobust.torch import AdversarialLoss


def compare_gradients(folder, rank):
    """Those of half the rows, once they are shared, against those of all the rows in one process."""
    x, y, model = torch.load(folder / "problem.pt", weights_only=False)
    halves = [slice(0, None, 2), slice(1, None, 2)]
    own = halves[rank]
    distributed.init_process_group("gloo", (folder / "meeting").as_uri(), timedelta(seconds=200), 2, rank)
    for inner in ("attack", "interval"):
        shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model))
        alone = copy.deepcopy(model)
        criteria = [AdversarialLoss(Threat(0.1), inner=inner) for _ in range(2)]
        for progress in (0.1, 0.6, 1.0):
            criteria[0](shared, x[own], y[own], progress).backward()
            # The penalty on dormant units looks at a whole batch, as batch norm does.
            batches = halves if inner == "interval" and progress < 1 else [slice(None)]
            for rows in batches:
                (criteria[1](alone, x[rows], y[rows], progress) / len(batches)).backward()
            for first, second in zip(shared.parameters(), alone.parameters(), strict=True):
                torch.testing.assert_close(first.grad, second.grad)


if __name__ == "__main__":
    compare_gradients(Path(sys.argv[1]), int(sys.argv[2]))
    distributed.barrier()
    os._exit(0)  # taking Gloo's process group down can deadlock
