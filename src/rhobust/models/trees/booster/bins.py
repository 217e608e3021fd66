"""The features that trees split on, and the bins of each."""

from dataclasses import dataclass

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees import compiled_sweep
from rhobust.models.trees.compiling import kernel
from rhobust.models.trees.sweep import MAX_BINS

#: Edges are chosen from about this many rows.
EDGE_SAMPLE = 20_000
#: A class counts as at least this share of them, or the few bins that hold a rare one would be too coarse.
LEAST_CLASS_SHARE = 0.05
#: Ends of boxes that differ by less than this many roundings count as equal, and no edge goes between them.
ROUNDINGS = 8
#: But only if that is less than this share of a box's width: large numbers may be exact, and close together.
NEGLIGIBLE_WIDTH = 1e-3
#: The threshold that parts missing cells from all others.
BELOW_ALL = float(np.finfo(np.float32).min)

find_bins = kernel(compiled_sweep.find_bins.py_func)


@dataclass(frozen=True, eq=False)
class Number:
    """One column of the matrix. Bin 0 is NaN, and bin k ends at ``edges[k - 1]``."""

    column: int
    edges: Array

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    @property
    def is_discrete(self) -> bool:
        return len(self.edges) <= 1

    def bins(self, values: Array) -> Array:
        padded = np.full(MAX_BINS, np.inf)
        padded[: len(self.edges)] = self.edges
        bins = np.empty(len(values), np.uint8)
        find_bins(np.ascontiguousarray(values, float), padded, bins)
        return bins

    def test(self, last: int) -> tuple[int, float]:
        """The column and the threshold of the split whose left side ends with the bin ``last``."""
        return self.column, self.edges[last - 1] if last else BELOW_ALL


@dataclass(frozen=True, eq=False)
class Category:
    """A group of one-hot columns. Bin k is ``columns[k - 1]``, and bin 0 is any category not among them."""

    columns: Array
    is_discrete = True

    @property
    def size(self) -> int:
        return len(self.columns) + 1

    def test(self, last: int) -> tuple[int, float]:
        """The column and the threshold that tell the bin ``last``, which lies above it, from the others."""
        return self.columns[last - 1], 0.5


def edge_rows(labels: Array) -> Array:
    """The rows to choose edges from, where ``labels`` is grouped by class. Those of a rare class repeat."""
    _, starts, sizes = np.unique(labels, return_index=True, return_counts=True)
    shares = np.maximum(sizes / len(labels), min(LEAST_CLASS_SHARE, 1 / len(sizes)))
    counts = np.rint(shares * min(len(labels), EDGE_SAMPLE)).astype(int)
    spread = zip(starts, sizes, counts, strict=True)
    return np.concatenate([start + np.arange(count) * size // count for start, size, count in spread])


def choose_edges(ends: list[Array], rows: Array, max_bins: int, precision: float) -> Array:
    """Edges midway between neighbouring ends of the rows' boxes, which is where a split's cost changes.

    ``ends`` holds the low ends, the high ends, and then those of any moves. If there are too many gaps, those are
    taken that share the ends out most evenly. A value that many rows have, such as 0, keeps an edge on both sides.

    >>> choose_edges([np.array([0.0, 1.0, np.nan]), np.array([1.0, 3.0, np.nan])], np.arange(3), 255, 1e-16).tolist()
    [0.5, 2.0]
    """
    values = np.concatenate([_sample(part, rows) for part in ends])
    values = np.sort(values[np.isfinite(values)])
    below, above = values[:-1], values[1:]
    width = np.fmax.reduce(ends[1] - ends[0], initial=0.0)
    # An end near 0 may have come from numbers as large as the box.
    rounding = precision * (abs(below) + width)
    gaps = np.flatnonzero(above - below > np.minimum(ROUNDINGS * rounding, NEGLIGIBLE_WIDTH * width))
    if len(gaps) >= max_bins:
        counts = np.diff(gaps, prepend=-1, append=len(values) - 1)
        counts = np.minimum(counts, 2 * len(values) / max_bins)
        shares = np.cumsum(counts[:-1] + counts[1:])
        targets = (np.arange(max_bins - 1) + 0.5) * shares[-1] / (max_bins - 1)
        gaps = gaps[np.unique(np.searchsorted(shares, targets))]
    return below[gaps] / 2 + above[gaps] / 2


def _sample(values: Array, rows: Array) -> Array:
    """The values of ``rows``, as far as they go, and the two extremes if the table is only sampled."""
    sample = values[rows[rows < len(values)]]
    if len(values) <= EDGE_SAMPLE:
        return sample
    return np.append(sample, [np.fmin.reduce(values), np.fmax.reduce(values)])
