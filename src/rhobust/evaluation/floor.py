"""The least robust error that any classifier can have on some rows (Bhagoji, Cullina and Mittal, 2019)."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import maximum_flow
from sklearn.utils import check_array

from rhobust._utils.arrays import Array, Matrix, dense, is_sparse
from rhobust._utils.errors import InputError
from rhobust._utils.labels import label_vector
from rhobust.estimators import FLOATS, canonical
from rhobust.tabular.encoder import with_numbers
from rhobust.tabular.layout import Column, Layout
from rhobust.threat import Region, Threat
from rhobust.threat.conflicts import ConflictGraph
from rhobust.threat.features import as_list

MAX_PAIRS = 10_000_000


@dataclass(frozen=True, eq=False)
class Floor:
    """A lower bound on the robust error of every classifier on some rows.

    Attributes:
        error: the bound.
        tight: whether some classifier attains it.
        pairs: (k, 2) positions of differently labelled rows that the attacker can turn into one input.
            No row is in two pairs, so error is k/rows. They often expose bad labels.
        touching: how many such pairs were found in all, counting rows as often as they occur.
    """

    error: float
    tight: bool
    rows: int
    touching: int
    pairs: Array = field(repr=False)

    def __str__(self) -> str:
        if not self.error:
            found = "no" if self.tight else "a partial search found no"
            return (
                f"The error floor is 0: {found} two differently labelled rows can be made the same. "
                "A floor of 0 tells nothing about what a model can reach on new rows."
            )
        kind = "" if self.tight else " This is a lower bound and not tight: the true floor may be higher."
        return f"No classifier of any kind has a robust error below {self.error:.1%} on these {self.rows:,} rows.{kind}"

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain values."""
        return {"error": self.error, "tight": self.tight, "rows": self.rows, "touching": self.touching}


def error_floor(X: Any, y: Any, threat: Threat, *, max_pairs: int = MAX_PAIRS) -> Floor:
    """The least robust error that any classifier can have on these rows under a continuous threat.

    It is the size of a maximum matching among the conflicting pairs. With more than two classes, or more
    than about ``max_pairs`` pairs, the result is a valid lower bound that is marked as not tight.
    A scale of "range" or "std" is measured on ``X``. Text columns are frozen; a missing cell stays missing.

    >>> error_floor([[0], [1], [5], [9]], [0, 1, 0, 1], Threat(0.5)).error
    0.25
    """
    threat.check_continuous()
    X, region = _numbers(X, threat)
    labels, classes = pd.factorize(label_vector(y, X.shape[0]))
    if labels.min() < 0:
        raise InputError(f"Row {labels.argmin()} (counting from 0) has no label.")
    moves = threat.movers(classes)[labels]
    free, pairs = np.ones(len(labels), dtype=bool), [np.empty((0, 2), int)]
    touching, tight = 0, len(classes) <= 2
    groups = [np.arange(len(classes))]
    while groups:  # halve the classes, match across the cut, and go on with what is left in each half
        halves = np.array_split(groups.pop(), 2)
        groups += [half for half in halves if len(half) > 1]
        for attempt in range(4):  # if pairs had to be left out, the rows left over may still have partners
            a, b = (np.flatnonzero(free & np.isin(labels, half)) for half in halves)
            if not (len(a) and len(b)):
                tight |= len(classes) == 2  # every row of a class is paired, so no matching is larger
                break
            graph = ConflictGraph(region, X[a], X[b], moves[a], moves[b])
            i, j, complete = graph.touching(max(1, max_pairs // len(a)))
            touching += 0 if attempt else len(i)
            i, j = _flow(i, j, np.ones(len(a), np.int32), np.ones(len(b), np.int32)).nonzero()
            pairs.append(np.sort(np.column_stack([a[i], b[j]])))
            free[pairs[-1]] = False
            tight &= complete
            if complete:
                break
    matched = np.vstack(pairs)
    return Floor(len(matched) / len(labels), tight, len(labels), touching, matched[np.argsort(matched[:, 0])])


def _numbers(X: Any, threat: Threat) -> tuple[Matrix, Region]:
    if isinstance(X, pd.DataFrame) and len(X):
        X = with_numbers(X)
        threat, text = threat.resolve(X), X.columns.difference(X.select_dtypes(["number", "bool"]).columns)
        for name in text:
            X[name] = pd.factorize(X[name])[0]
        layout = Layout(tuple(Column(name, 0.0) for name in X.columns)).marking(X)
        X = layout.encode(X)
        threat = layout.encode_threat(threat.replace(frozen=[*as_list(threat.frozen), *text]))
        region = threat.region(layout.width, layout.encoded_names())
    else:
        X = X if is_sparse(X) or np.ndim(X) < 3 else np.reshape(X, (len(X), -1))
        X = canonical(check_array(X, accept_sparse="csr", dtype=FLOATS, input_name="X"))
        region = threat.resolve(X).region(X.shape[1])
    region.check(X)
    return dense(X) if X.shape[1] <= 64 else X, region


def weighted_floor(X: Array, positive: Array, weights: Array, threat: Threat) -> tuple[float, bool]:
    """The floor of two classes whose rows have probabilities, to 1e-9 a row from below, and whether it is tight."""
    a, b = np.flatnonzero(positive), np.flatnonzero(~positive)
    if not (len(a) and len(b)):
        return 0.0, True
    graph = ConflictGraph(threat.region(X.shape[1]), X[a], X[b], np.ones(len(a), bool), np.ones(len(b), bool))
    i, j, complete = graph.touching(max(1, MAX_PAIRS // len(a)))
    units = (weights * 1e9).astype(np.int32)
    return float(_flow(i, j, units[a], units[b]).sum() / 1e9), complete


def _flow(i: Array, j: Array, left: Array, right: Array) -> Matrix:
    """A maximum flow along the pairs, as a matrix, where each row passes at most its own capacity.

    With capacities of 1 it is a maximum matching.
    """
    source, sink = len(left) + len(right), len(left) + len(right) + 1
    inner, outer = np.arange(len(left), dtype=i.dtype), np.arange(len(left), source, dtype=i.dtype)
    tails = np.concatenate([i, outer, np.full_like(inner, source)])
    heads = np.concatenate([j + len(left), np.full_like(outer, sink), inner])
    graph = sparse.csr_array((np.concatenate([left[i], right, left]), (tails, heads)), (sink + 1, sink + 1))
    return maximum_flow(graph, source, sink).flow[: len(left), len(left) : source]
