"""Training a small convolutional network on bounds, against the textbook recipe."""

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
#: The epochs on all of MNIST, in batches of 128: as many as one core does in under ten minutes.
EPOCHS = 20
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
    folder: Path, criterion: Callable, rows: int, steps: int, batch: int, seed: int, device: str = "cpu"
) -> nn.Module:
    """The untrained network after Adam at 0.002 on a cosine schedule, on MNIST's first ``rows`` images."""
    X, labels = data.mnist(folder, "train")
    x = torch.tensor(X[:rows], dtype=torch.float32, device=device).reshape(-1, 1, 28, 28)
    y = torch.tensor(labels[:rows], device=device)
    torch.manual_seed(seed)
    model = small_cnn().to(device)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    order = torch.cat([torch.randperm(rows) for _ in range(steps * batch // rows + 1)]).to(device)
    for step, at in enumerate(order.split(batch)[:steps]):
        optimizer.zero_grad()
        criterion(model, x[at], y[at], progress=step / steps).backward()
        optimizer.step()
        schedule.step()
    return model


def errors(folder: Path, model: nn.Module, radius: float, rows: int) -> list[float]:
    """The figures of ``COLUMNS`` on the first test images."""
    report = evaluate(model, *images(folder, slice(rows)), Threat(radius, bounds=(0, 1)), progress=False)
    classes = report.per_class.values()
    worst = max(part.certified_error for part in classes), max(part.clean_error for part in classes)
    return [100 * error for error in (report.certified_error, report.clean_error, *worst)]


def _short_run(folder: Path, radius: float, recipe: str, seed: int) -> list[float]:
    criterion = default(radius) if recipe == "rhobust" else partial(textbook, radius)
    return errors(folder, trained(folder, criterion, 10_000, 1000, 64, seed), radius, 500)


def bounds_training(folder: Path, seeds: int = 3) -> pd.DataFrame:
    """Errors in per cent on 500 MNIST images after 1,000 batches of 64 from 10,000, as means over seeds."""
    cases = [(radius, recipe) for radius in RADII for recipe in ("rhobust", "textbook")]
    runs = Parallel(-1)(delayed(_short_run)(folder, *case, seed) for case in cases for seed in range(seeds))
    means = np.reshape(runs, (len(cases), seeds, -1)).mean(axis=1)
    return pd.DataFrame(means, [f"ℓ∞ {radius}, {recipe}" for radius, recipe in cases], COLUMNS).round(1)


def long_run(folder: Path, radius: float, seed: int = 0, device: str = "cpu") -> list[float]:
    """The figures of ``COLUMNS`` on all of MNIST, and the processor seconds that training took."""
    start = time.process_time()
    model = trained(folder, default(radius), 60_000, EPOCHS * 60_000 // 128, 128, seed, device)
    seconds = time.process_time() - start
    return [*errors(folder, model, radius, 10_000), round(seconds)]


def bounds_training_mnist(folder: Path) -> pd.DataFrame:
    """Errors in per cent on MNIST's test images after training on bounds on all of it, a core for each radius."""
    runs = Parallel(-1)(delayed(long_run)(folder, radius) for radius in RADII)
    return pd.DataFrame(runs, [f"ℓ∞ {radius}" for radius in RADII], [*COLUMNS, "training, CPU s"]).round(2)
