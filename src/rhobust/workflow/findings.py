"""What in a table, or in the threat stated for it, may make the figures mislead."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array
from rhobust._utils.frames import Rows
from rhobust.tabular.encoder import identifier_like
from rhobust.tabular.translation import Allowance
from rhobust.threat import Threat

#: A column identifies customers only if it has at least this many values, none in over a fifth of the rows.
LEAST_GROUPS, LARGEST_GROUP = 10, 0.2
#: Above this share of distinct values a column names single rows, and repeats do not matter.
MOSTLY_DISTINCT = 0.9
#: Without a telling name, it takes this many values, and rows of one value agreeing this far beyond chance.
UNNAMED_GROUPS, AGREEMENT = 30, 0.8
_SUBJECTS = "customer|cust|client|user|account|acct|card|member|patient|device|merchant|borrower|applicant"
_TELLING_NAME = re.compile(
    rf"(?i:(^|[\W_])(id|uuid|key)$|^({_SUBJECTS})[\W_]?(id|no|num|number|name)?$)|[a-z]I[Dd]$"
)
#: A column has outliers if its range is this many times the spread of its values without this share at each end.
OUTLIER_RANGE, TAIL = 10, 0.1


@dataclass(frozen=True)
class Outlier:
    """A column whose range, and so its budget, is set by a few extreme values.

    Attributes:
        low, high: the ends of its values without their tails.
        fitting_budget: the same share of that spread as ``budget`` is of the whole range.
    """

    name: Hashable
    budget: float
    low: float
    high: float
    fitting_budget: float


@dataclass(frozen=True)
class Findings:
    """All that was found.

    Attributes:
        identifiers: columns that name single rows.
        repeated: {a column that seems to name customers: the share of held-out rows with a known one}.
        gaps: {column: how many of its cells are missing}.
        mostly_zero_one: whether most features are 0/1, though the threat has no flips or lies.
    """

    identifiers: list[Hashable] = field(default_factory=list)
    repeated: dict[Hashable, float] = field(default_factory=dict)
    gaps: dict[Hashable, int] = field(default_factory=dict)
    outliers: list[Outlier] = field(default_factory=list)
    mostly_zero_one: bool = False


def examine(
    X_train: Rows, y_train: Array, X_test: Rows, threat: Threat, allowances: list[Allowance]
) -> Findings:
    """The findings on one split. ``threat`` is as the user stated it."""
    zero_one = np.mean([entry.kind in ("0/1", "words") for entry in allowances]) > 0.5
    mostly_zero_one = bool(zero_one) and not (threat.flips or threat.lies)
    outliers = _outliers(X_train, threat, allowances)
    if not isinstance(X_train, pd.DataFrame):
        return Findings(outliers=outliers, mostly_zero_one=mostly_zero_one)
    gaps = X_train.isna().sum() + X_test.isna().sum()
    repeated = {
        name: float(X_test[name].isin(cells.dropna()).mean())
        for name, cells in X_train.items()
        if _names_customers(cells, y_train)
    }
    return Findings(
        identifiers=identifiers(X_train),
        repeated={name: share for name, share in repeated.items() if share > 1 - MOSTLY_DISTINCT},
        gaps=gaps[gaps > 0].to_dict(),
        outliers=outliers,
        mostly_zero_one=mostly_zero_one,
    )


def identifiers(X: Rows) -> list[Hashable]:
    """The columns that seem to name single rows. A plain matrix has none."""
    return identifier_like(X) if isinstance(X, pd.DataFrame) else []


def _names_customers(cells: pd.Series, y: Array) -> bool:
    named = bool(_TELLING_NAME.search(str(cells.name)))
    if not named and cells.dtype.kind in "biuf":
        return False
    groups = pd.factorize(cells)[0]
    groups, y = groups[groups >= 0], y[groups >= 0]
    sizes = np.bincount(groups)
    if not LEAST_GROUPS <= len(sizes) < MOSTLY_DISTINCT * len(groups) or sizes.max() > LARGEST_GROUP * len(
        groups
    ):
        return False
    return named or (len(sizes) >= UNNAMED_GROUPS and _agreement(groups, pd.factorize(y)[0]) > AGREEMENT)


def _agreement(groups: Array, labels: Array) -> float:
    """How often two rows of one group share their label: 0 is chance and 1 is always."""

    def pairs(keys: Array) -> float:
        sizes = np.unique(keys, return_counts=True)[1].astype(float)
        return float(sizes @ (sizes - 1))

    chance = pairs(labels) / pairs(np.zeros(len(labels)))
    within = pairs(groups * (labels.max() + 1) + labels) / pairs(groups)
    return (within - chance) / (1 - chance) if chance < 1 else 0.0


def _outliers(X: Rows, threat: Threat, allowances: list[Allowance]) -> list[Outlier]:
    """The columns whose budget comes from their range, and is over half the spread of most of their values."""
    if not (isinstance(threat.scale, str) and threat.scale == "range" and threat.radius):
        return []
    if not isinstance(X, pd.DataFrame | np.ndarray):
        return []
    found = []
    for entry, (_, cells) in zip(allowances, pd.DataFrame(X, copy=False).items(), strict=True):
        if not entry.budget or cells.dtype.kind not in "iuf":
            continue
        values = cells.dropna().to_numpy(float)
        low, high = np.quantile(values, TAIL, method="higher"), np.quantile(values, 1 - TAIL, method="lower")
        by_range = np.isclose(entry.budget, threat.radius * np.ptp(values))
        if by_range and 0 < high - low < min(np.ptp(values) / OUTLIER_RANGE, 2 * entry.budget):
            found.append(Outlier(entry.name, entry.budget, low, high, threat.radius * (high - low)))
    return sorted(found, key=lambda outlier: outlier.fitting_budget / outlier.budget)
