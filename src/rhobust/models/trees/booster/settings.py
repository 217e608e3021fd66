"""The booster's settings, and what they are where the user leaves them to the data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

from rhobust._utils.errors import InputError
from rhobust.models.trees.sweep import MAX_BINS

#: A tree keeps a histogram for each of its leaves.
MAX_LEAVES = 1024
#: The least number above 0.
POSITIVE = math.ulp(0.0)
#: What each setting may be: its type, and its least and greatest value.
RANGES: dict[str, tuple[type, float, float]] = {
    "learning_rate": (Real, POSITIVE, 10),
    "max_iter": (Integral, 1, math.inf),
    "max_leaf_nodes": (Integral, 2, MAX_LEAVES),
    "max_depth": (Integral, 1, math.inf),
    "min_samples_leaf": (Integral, 1, math.inf),
    "l2_regularization": (Real, 0, math.inf),
    "max_features": (Real, POSITIVE, 1),
    "max_bins": (Integral, 2, MAX_BINS),
    "min_split_gain": (Real, 0, math.inf),
}

#: The learning rate. Fewer, bolder trees give the attacker fewer thresholds to cross.
RATE = 0.3
#: About what the best split of pure noise gains. It is what keeps trees small on small or noisy tables.
GAIN = 1.0
#: Up to this many rows, ``ROUNDS`` trees of ``LEAVES`` leaves do. Beyond, both grow with the fourth root.
MODEST_ROWS = 20_000
ROUNDS, LEAVES = 100, 31
#: With many classes a tree needs this many leaves for each, up to ``MOST_LEAVES``.
LEAVES_PER_CLASS, MOST_LEAVES = 2.5, 127
#: A tree sees all features up to this many. What a tree costs rows near its thresholds is never won back, so
#: a tree that lacks its best feature does more harm than in ordinary boosting.
FEATURES_PER_TREE = 100
#: With more features, there are up to this many times the trees, with smaller steps and weaker splits.
MOST_REPEATS = 3
#: A tree is fitted to this share of the rows, but to at least and at most these many.
SAMPLE_SHARE, SAMPLE_LIMITS = 0.2, (5_000, 100_000)
#: The search for a split reads each bin once for each class, so many classes share this many bins a feature.
BINS_FOR_ALL_CLASSES, FEWEST_BINS = 1000, 32

#: Against flips and lies the score must be spread evenly over many columns, which takes many small trees.
SPREAD_ROUNDS, SPREAD_LEAVES = 400, 8
#: More columns that can change than this are taken for words: each is rare, and gets a few bold steps.
MANY_COLUMNS = 100
ROUNDS_PER_WORD, WORD_RATE, WORD_GAIN = 2.5, 1.0, 0.1
#: Each round weighs each word for each row. Rounds are cut so that this happens at most so many times.
MAX_WORD_WORK = 2e10


@dataclass(frozen=True)
class Settings:
    """The estimator's arguments of the same names, with none left open, and the rows that a tree is fitted to."""

    max_iter: int
    max_leaf_nodes: int
    max_features: float
    sample: int
    learning_rate: float = RATE
    max_depth: int = 12
    min_samples_leaf: int = 0
    l2_regularization: float = 1.0
    min_split_gain: float = GAIN


def given_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are not None among an estimator's arguments, checked."""
    return {name: _checked(name, arguments[name]) for name in RANGES if arguments[name] is not None}


def default_bins(classes: int) -> int:
    """How many bins a feature gets."""
    return min(MAX_BINS, max(FEWEST_BINS, BINS_FOR_ALL_CLASSES // classes))


def default_settings(rows: int, classes: int, features: int) -> Settings:
    """The settings for a table of this size."""
    growth = max(1, rows / MODEST_ROWS) ** 0.25
    repeats = min(max(1, features / FEATURES_PER_TREE), MOST_REPEATS)
    return Settings(
        learning_rate=RATE / math.sqrt(repeats),
        min_split_gain=GAIN / math.sqrt(repeats),
        max_iter=round(ROUNDS * growth * repeats),
        max_leaf_nodes=round(min(MOST_LEAVES, max(LEAVES * growth, LEAVES_PER_CLASS * classes))),
        max_features=min(1.0, FEATURES_PER_TREE / max(1, features)),
        sample=round(min(max(SAMPLE_SHARE * rows, SAMPLE_LIMITS[0]), SAMPLE_LIMITS[1])),
    )


def spread_settings(usual: Settings, columns: int, margins: int) -> Settings:
    """The settings where flips or lies can change ``columns`` features, to harm any of ``margins`` margins."""
    spread = replace(
        usual,
        learning_rate=RATE,
        max_iter=SPREAD_ROUNDS,
        max_leaf_nodes=round(usual.max_leaf_nodes * SPREAD_LEAVES / LEAVES),
        max_features=min(usual.max_features, columns**-0.5),
    )
    if columns <= MANY_COLUMNS:
        return spread
    rounds = min(ROUNDS_PER_WORD * columns, MAX_WORD_WORK / (columns * margins))
    return replace(
        spread, max_iter=max(SPREAD_ROUNDS, round(rounds)), learning_rate=WORD_RATE, min_split_gain=WORD_GAIN
    )


def _checked(name: str, value: float) -> float:
    kind, least, most = RANGES[name]
    if issubclass(type(value), kind) and least <= value <= most and math.isfinite(value):
        return int(value) if kind is Integral else float(value)
    what = "a whole number" if kind is Integral else "a number"
    lower = "above 0" if least == POSITIVE else f"of at least {least}"
    upper = f" and at most {most}" if most < math.inf else ""
    raise InputError(f"{name} must be None or {what} {lower}{upper}, not {value!r}.")
