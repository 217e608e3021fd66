"""The benchmarks' data, read from a folder whose layout docs/benchmarks.md gives."""

from pathlib import Path

import numpy as np
import pandas as pd

BINARY = (
    *("wdbc", "banknote", "phoneme", "htru2", "spambase", "magic"),
    *("qsar_biodeg", "australian", "wine_quality", "pima", "ionosphere", "transfusion"),
)


def table(folder: Path, name: str, distinct: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """A table scaled to [0, 1] without its constant columns, and its labels as class indices."""
    frame = pd.read_csv(folder / "tables" / f"{name}.csv")
    frame = frame.drop_duplicates() if distinct else frame
    y = np.unique(frame.pop("label"), return_inverse=True)[1]
    X = frame.to_numpy(float)
    X = np.ascontiguousarray(X[:, np.ptp(X, axis=0) > 0])
    return (X - X.min(axis=0)) / np.ptp(X, axis=0), y


def mnist(
    folder: Path, part: str, digits: tuple[int, ...] = tuple(range(10))
) -> tuple[np.ndarray, np.ndarray]:
    """Flat images in [0, 1], labelled by their position in ``digits``."""
    with np.load(folder / "mnist.npz") as arrays:
        images, labels = arrays[f"x_{part}"], arrays[f"y_{part}"]
    kept = np.isin(labels, digits)
    return images[kept].reshape(-1, 784) / 255, np.searchsorted(digits, labels[kept])


def synthetic(rows: int, features: int, dtype: type = np.float64) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian rows with noisy linear labels."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, features), dtype=dtype)
    weights = (random.normal(size=features) / np.arange(1, features + 1)).astype(dtype)
    return X, (X @ weights / np.linalg.norm(weights) + 0.4 * random.normal(size=rows) > 0).astype(int)
