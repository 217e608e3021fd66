"""What people use today, and a stopwatch."""

import contextlib
import io
import logging
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median time in seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return float(np.median(times)), result


def speed_table(rows: dict[str, tuple[float, float, str]]) -> pd.DataFrame:
    """From rhobust's time, the peer's time, and what shows that both did the same job."""
    lines = [(f"{own:.3g}", f"{peer:.3g}", round(peer / own, 2), check) for own, peer, check in rows.values()]
    frame = pd.DataFrame(lines, list(rows), ["rhobust, s", "peer, s", "times faster", "check"])
    return frame if frame.check.any() else frame.drop(columns="check")


def scipy_logistic(X: np.ndarray, y: np.ndarray, radius: float) -> float:
    """Convex ℓ∞ adversarial training by L-BFGS-B, with w split by sign. Gives the objective, in nats."""
    signs, width = 2.0 * y - 1, X.shape[1]

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signs * (X @ (theta[:width] - theta[width:-1]) + theta[-1]) - radius * theta[:-1].sum()
        pull = expit(-margins) / len(y)
        along, penalty = -(pull * signs) @ X, radius * pull.sum()
        return np.logaddexp(0, -margins).mean(), np.concatenate(
            [penalty + along, penalty - along, [-pull @ signs]]
        )

    limits = [(0, None)] * (2 * width) + [(None, None)]
    return minimize(objective, np.zeros(2 * width + 1), jac=True, method="L-BFGS-B", bounds=limits).fun


def cvxpy_hinge(X: np.ndarray, y: np.ndarray, radius: float) -> float:
    """Convex ℓ∞ adversarial training on the hinge loss, by CVXPY and Clarabel."""
    import cvxpy as cp

    w, b = cp.Variable(X.shape[1]), cp.Variable()
    margins = cp.multiply(2 * y - 1, X @ w + b) - radius * cp.norm1(w)
    return cp.Problem(cp.Minimize(cp.mean(cp.pos(1 - margins)))).solve(solver=cp.CLARABEL)


def art_training(model: Any, X: np.ndarray, y: np.ndarray, radius: float, epochs: int, steps: int) -> None:
    """The Adversarial Robustness Toolbox's PGD trainer."""
    import torch
    from art.defences.trainer import AdversarialTrainerMadryPGD
    from art.estimators.classification import PyTorchClassifier

    classes, optimizer = int(y.max()) + 1, torch.optim.AdamW(model.parameters(), 3e-3)
    wrapped = PyTorchClassifier(
        model, torch.nn.CrossEntropyLoss(), X.shape[1:], classes, optimizer, clip_values=(0, 1)
    )
    trainer = AdversarialTrainerMadryPGD(wrapped, epochs, 128, radius, 2.5 * radius / steps, steps)
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bars cannot be switched off
        trainer.fit(X.astype(np.float32), np.eye(classes, dtype=np.float32)[y])


def apgd(model: Any, x: Any, y: Any, radius: float, norm: str) -> int:
    """How many rows APGD-CE and APGD-T, from pyautoattack, leave standing."""
    from pyautoattack import AutoAttack

    logging.disable(logging.WARNING)  # it warns of each zero gradient
    attack = AutoAttack(model, norm=norm, eps=radius, seed=0)
    attack.attacks_to_run = ["apgd-ce", "apgd-t"]
    return int((model(attack.run_standard_evaluation(x, y, batch_size=500)[0]).argmax(dim=1) == y).sum())


def l1_apgd(model: Any, x: Any, y: Any, radius: float) -> int:
    """How many rows one run of ℓ1 APGD-CE, from pyautoattack, leaves standing."""
    from pyautoattack import AutoAttack

    logging.disable(logging.WARNING)
    attack = AutoAttack(model, norm="L1", eps=radius, seed=0).apgd
    attack.n_restarts = 1
    return int((model(attack.perturb(x, y)).argmax(dim=1) == y).sum())
