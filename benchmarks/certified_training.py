"""Training a small convolutional network on bounds, against the textbook recipe."""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks import data
from benchmarks.networks import images, small_cnn
from rhobust import Threat, evaluate
from rhobust.torch import AdversarialLoss

RADII = (0.1, 0.3)
#: The training on all of MNIST goes by the clock.
SECONDS, LONG_BATCH = 600, 128
COLUMNS = ["certified", "clean", "worst class, certified", "worst class, clean"]


def textbook(radius: float, model: nn.Sequential, x: Tensor, y: Tensor, progress: float) -> Tensor:
    """Interval bound propagation as in Gowal et al. (2018), with the last layer folded into the margins.

    Over 40% of training the radius rises, and the weight on the clean cross-entropy falls from 1 to a half.
    """
    ramp = min(progress / 0.4, 1)
    low, high = (x - ramp * radius).clamp(min=0), (x + ramp * radius).clamp(max=1)
    for layer in model[:-1]:
        centre, half = (high + low) / 2, (high - low) / 2
        if isinstance(layer, nn.Conv2d):
            half = F.conv2d(half, layer.weight.abs(), None, layer.stride, layer.padding)
        elif isinstance(layer, nn.Linear):
            half = half @ layer.weight.abs().T
        else:
            low, high = layer(low), layer(high)
            continue
        centre = layer(centre)
        low, high = centre - half, centre + half
    last = model[-1]
    differences = (last.weight - last.weight[y, None]).abs()
    worst = last((high + low) / 2) + (differences @ (high - low)[..., None])[..., 0] / 2
    return F.cross_entropy(model(x), y).lerp(F.cross_entropy(worst, y), ramp / 2)


def default(radius: float) -> AdversarialLoss:
    return AdversarialLoss(Threat(radius, bounds=(0, 1)), inner="interval")


def trained(
    folder: Path, criterion: Callable, rows: int, batch: int, seed: int, progress_at: Callable[[int], float]
) -> tuple[nn.Module, float]:
    """The untrained network after Adam at 0.002 on a cosine schedule, and the number of its epochs.

    It sees MNIST's first ``rows`` images until ``progress_at`` a step is 1.
    """
    X, labels = data.mnist(folder, "train")
    x, y = torch.tensor(X[:rows], dtype=torch.float32).reshape(-1, 1, 28, 28), torch.tensor(labels[:rows])
    torch.manual_seed(seed)
    model = small_cnn().to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    order, step = torch.empty(0, dtype=torch.long), 0
    while (progress := progress_at(step)) < 1:
        order = order if len(order) >= batch else torch.cat([order, torch.randperm(rows)])
        at, order, step = order[:batch], order[batch:], step + 1
        optimizer.param_groups[0]["lr"] = 2e-3 * (1 + math.cos(math.pi * progress)) / 2
        optimizer.zero_grad()
        criterion(model, x[at], y[at], progress=progress).backward()
        optimizer.step()
    return model, step * batch / rows


def errors(folder: Path, model: nn.Module, radius: float, rows: int) -> list[float]:
    """The figures of ``COLUMNS`` on the first test images."""
    report = evaluate(model, *images(folder, slice(rows)), Threat(radius, bounds=(0, 1)), progress=False)
    classes = report.per_class.values()
    worst = max(part.certified_error for part in classes), max(part.clean_error for part in classes)
    return [100 * error for error in (report.certified_error, report.clean_error, *worst)]


def _short_run(folder: Path, radius: float, recipe: str, seed: int) -> list[float]:
    criterion = default(radius) if recipe == "rhobust" else partial(textbook, radius)
    model = trained(folder, criterion, 10_000, 64, seed, lambda step: step / 1000)[0]
    return errors(folder, model, radius, 500)


def bounds_training(folder: Path, seeds: int = 3) -> pd.DataFrame:
    """Errors in per cent on 500 MNIST images after 1,000 batches of 64 from 10,000, as means over seeds."""
    cases = [(radius, recipe) for radius in RADII for recipe in ("rhobust", "textbook")]
    runs = Parallel(-1)(delayed(_short_run)(folder, *case, seed) for case in cases for seed in range(seeds))
    means = np.reshape(runs, (len(cases), seeds, -1)).mean(axis=1)
    return pd.DataFrame(means, [f"ℓ∞ {radius}, {recipe}" for radius, recipe in cases], COLUMNS).round(1)


def long_run(folder: Path, radius: float, seed: int = 0) -> list[float]:
    """The figures of ``COLUMNS`` on all of MNIST, and the epochs that there was time for."""
    start = time.monotonic()
    model, epochs = trained(
        folder, default(radius), 60_000, LONG_BATCH, seed, lambda _: (time.monotonic() - start) / SECONDS
    )
    return [*errors(folder, model, radius, 10_000), epochs]


def bounds_training_mnist(folder: Path) -> pd.DataFrame:
    """Errors in per cent on MNIST's test images after ten minutes of training on bounds on all of it."""
    runs = [long_run(folder, radius) for radius in RADII]
    return pd.DataFrame(runs, [f"ℓ∞ {radius}" for radius in RADII], [*COLUMNS, "epochs"]).round(2)
