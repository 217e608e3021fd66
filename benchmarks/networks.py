"""Training and evaluating networks."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from torch import nn

from benchmarks import data, peers
from benchmarks.peers import timed
from rhobust import Threat, evaluate, losses
from rhobust.torch import AdversarialLoss

#: The ℓ∞ radius and the epochs.
TRAINING = {
    "MNIST": (0.1, 10),
    "magic": (0.05, 20),
    "phoneme": (0.05, 60),
    "letter": (0.05, 25),
    "satimage": (0.05, 50),
    "spambase": (0.02, 50),
    "dry_bean": (0.05, 25),
}
#: The network, the norm, the radius, and how many rows CROWN certifies in auto_LiRPA 0.7.1.
EVALUATION = [
    ("fc_256x2", "inf", 0.03, 154),
    ("fc_256x4", "inf", 0.03, 169),
    ("cnn", "inf", 0.1, 447),
    ("cnn", "inf", 0.3, 10),
    ("fc_256x2", 2, 1.0, ""),
    ("cnn", 2, 2.0, ""),
]


class Standardise(nn.Module):
    def __init__(self, x: torch.Tensor) -> None:
        super().__init__()
        axes = (0, 1) if x.shape[1] == 784 else 0  # pixels share one mean and one spread
        self.register_buffer("mean", x.mean(dim=axes))
        self.register_buffer("std", x.std(dim=axes))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x - self.mean) / self.std


def _split(folder: Path, name: str, seed: int) -> list[torch.Tensor]:
    if name == "MNIST":
        parts = [
            array[:count]
            for part, count in (("train", 20_000), ("test", 2000))
            for array in data.mnist(folder, part)
        ]
    else:
        X, y = data.table(folder, name)
        train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [int(0.7 * len(y))])
        parts = [X[train], y[train], X[test], y[test]]
    return [
        torch.tensor(part, dtype=torch.long if at % 2 else torch.float32) for at, part in enumerate(parts)
    ]


def _network(x: torch.Tensor, y: torch.Tensor) -> nn.Module:
    hidden = [nn.Linear(x.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()]
    return nn.Sequential(Standardise(x), *hidden, nn.Linear(128, int(y.max()) + 1))


def _train(
    model: nn.Module, criterion: AdversarialLoss, x: torch.Tensor, y: torch.Tensor, epochs: int
) -> None:
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(y)).split(128)]
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=len(batches))
    for step, rows in enumerate(batches):
        optimizer.zero_grad()
        criterion(model, x[rows], y[rows], progress=step / len(batches)).backward()
        optimizer.step()
        schedule.step()


def _accuracies(folder: Path, name: str, seed: int) -> list[float]:
    (radius, epochs), (x, y, x_test, y_test), figures = TRAINING[name], _split(folder, name, seed), []
    threat = Threat(radius, bounds=(0, 1))
    for loss in (None, losses.Logistic()):
        torch.manual_seed(seed)
        _train(model := _network(x, y), AdversarialLoss(threat, loss, warmup=True), x, y, epochs)
        report = evaluate(model, x_test, y_test, threat, certify=False, progress=False)
        figures += [100 - 100 * report.clean_error, 100 - 100 * report.attacked_error]
    return figures


def training(folder: Path) -> pd.DataFrame:
    """Accuracy in per cent, as a mean over three seeds: the default against cross-entropy PGD training."""
    runs = Parallel(-1)(delayed(_accuracies)(folder, name, seed) for name in TRAINING for seed in range(3))
    columns = ["default, clean", "default, attacked", "PGD, clean", "PGD, attacked"]
    frame = pd.DataFrame(np.reshape(runs, (len(TRAINING), 3, 4)).mean(axis=1), list(TRAINING), columns)
    frame.loc["mean"] = frame.mean()
    return frame.assign(gain=frame[columns[1]] - frame[columns[3]]).round(2)


def epoch(folder: Path) -> pd.DataFrame:
    """One epoch with five attack steps, against ART's PGD trainer."""
    rows = {}
    for name in ("MNIST", "magic", "letter"):
        x, y, _, _ = _split(folder, name, 0)
        criterion = AdversarialLoss(Threat(TRAINING[name][0], bounds=(0, 1)))
        own = timed(partial(_train, _network(x, y), criterion, x, y, 1), 3)[0]
        art = partial(
            peers.art_training, _network(x, y), x.numpy(), y.numpy(), TRAINING[name][0], epochs=1, steps=5
        )
        rows[name] = own, timed(art, 3)[0], ""
    return peers.speed_table(rows)


def small_cnn() -> nn.Module:
    front = [nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()]
    return nn.Sequential(*front, nn.Flatten(), nn.Linear(1568, 100), nn.ReLU(), nn.Linear(100, 10))


def pretrained(folder: Path, name: str) -> nn.Module:
    if name == "cnn":
        model = small_cnn()
    else:
        hidden = [
            part
            for depth in range(int(name[-1]))
            for part in (nn.Linear(256 if depth else 784, 256), nn.ReLU())
        ]
        model = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(256, 10))
    with np.load(folder / "nets" / f"mnist_{name}.npz") as arrays:
        model.load_state_dict({key: torch.tensor(values) for key, values in arrays.items()})
    return model.eval()


def images(folder: Path, rows) -> tuple[torch.Tensor, torch.Tensor]:
    X, y = data.mnist(folder, "test")
    return torch.tensor(X[rows], dtype=torch.float32).reshape(-1, 1, 28, 28), torch.tensor(y[rows])


def evaluation(folder: Path) -> pd.DataFrame:
    """Of the first 500 MNIST test images: how many an attack leaves standing, and how many are certified."""
    (x, y), rows = images(folder, slice(500)), {}
    for name, norm, radius, crown in EVALUATION:
        model, threat = pretrained(folder, name), Threat(radius, norm, bounds=(0, 1))
        own, attacked = timed(partial(evaluate, model, x, y, threat, certify=False, progress=False))
        peer, left = timed(partial(peers.apgd, model, x, y, radius, f"L{norm}"))
        whole, report = timed(partial(evaluate, model, x, y, threat, progress=False))
        standing, safe = np.sum(attacked.status != "broken"), np.sum(report.status == "safe")
        rows[f"{name}, ℓ{'∞' if norm == 'inf' else norm} {radius}"] = (
            standing,
            left,
            round(own, 1),
            round(peer, 1),
            safe,
            crown,
            round(whole, 1),
        )
    columns = [
        "left by rhobust",
        "left by APGD",
        "attack, s",
        "APGD, s",
        "certified",
        "by CROWN",
        "attack and bounds, s",
    ]
    return pd.DataFrame(list(rows.values()), list(rows), columns)
