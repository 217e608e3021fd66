"""Made-up problems on which a worst-case linear fit is hardest to make fast."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from rhobust import Threat

Case = tuple[np.ndarray | sparse.csr_array, np.ndarray, Threat]


def _labels(scores: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Two classes of equal size, with noise of 0.4 deviations on the scores."""
    noisy = scores / scores.std() + 0.4 * random.normal(size=len(scores))
    return (noisy > np.median(noisy)).astype(int)


def flips(rows: int = 100_000) -> Case:
    """Each 0/1 feature leans towards its row's class by an amount of its own."""
    random = np.random.default_rng(0)
    y = random.integers(2, size=rows)
    chances = 0.4 + np.outer(y - 0.5, random.normal(0, 0.2, 50))
    return (random.random((rows, 50)) < chances) * 1.0, y, Threat(flips=2)


def lies(rows: int = 100_000) -> Case:
    """Text columns have eight values each, and are one-hot encoded."""
    random = np.random.default_rng(0)
    text = np.eye(8)[random.integers(8, size=(rows, 10))].reshape(rows, -1)
    X = np.hstack([random.normal(size=(rows, 10)), text])
    groups = np.arange(10, 90).reshape(10, 8).tolist()
    return X, _labels(X @ random.normal(size=90), random), Threat(0.05, lies=1, categories=groups)


def bounded(rows: int = 100_000) -> Case:
    random = np.random.default_rng(0)
    X = random.random((rows, 20))
    return X, _labels(X @ random.normal(size=20), random), Threat(0.1, 2, bounds=(0, 1))


def sparse_moves(rows: int = 100_000) -> Case:
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 20))
    return X, _labels(X @ random.normal(size=20), random), Threat(0.5, 1)


def words(rows: int = 20_000, width: int = 100_000) -> Case:
    """Up to 30 words in a row, half of them drawn evenly and half by Zipf's law."""
    random = np.random.default_rng(0)
    drawn = np.hstack([random.integers(width, size=(rows, 15)), width ** random.random((rows, 15)) - 1])
    cells = (np.arange(rows, dtype=np.int32).repeat(30), drawn.ravel().astype(np.int32))
    X = sparse.csr_array((np.ones(drawn.size), cells), (rows, width)).sign()
    return X, _labels(X @ random.normal(size=width), random), Threat(flips=1)


def classes(rows: int = 10_000) -> Case:
    random = np.random.default_rng(0)
    y = random.integers(100, size=rows)
    return random.normal(size=(100, 20))[y] + random.normal(size=(rows, 20)), y, Threat(0.1)


CASES: dict[str, Callable[..., Case]] = {
    "50 0/1 features, 2 flips": flips,
    "10 numbers and 10 text columns, 1 lie": lies,
    "20 features, ℓ2 with bounds": bounded,
    "20 features, ℓ1": sparse_moves,
    "20,000 rows of 100,000 sparse features, 1 flip": words,
    "10,000 rows, 100 classes": classes,
}
