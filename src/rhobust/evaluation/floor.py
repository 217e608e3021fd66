"""The least robust error that any classifier can have on some rows (Bhagoji, Cullina and Mittal, 2019)."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import maximum_flow

from rhobust._utils.arrays import Array, Matrix, dense, is_sparse
from rhobust._utils.errors import InputError
from rhobust._utils.frames import Rows, as_frame, as_matrix, distinct, with_numbers
from rhobust._utils.labels import label_vector, numbered_labels
from rhobust.models.base import Case
from rhobust.tabular.columns import Column
from rhobust.tabular.encoder import TableEncoder
from rhobust.tabular.translation import Translation, translate
from rhobust.threat import Threat
from rhobust.threat.conflicts import ConflictGraph

MAX_PAIRS = 10_000_000
#: If pairs had to be left out, the rows left over may still have partners, so they are matched again.
_ATTEMPTS = 4
#: Sparse rows up to this width are made dense, since a k-d tree then finds their neighbours faster.
_DENSE_WIDTH = 64
#: Probabilities become whole capacities in these units, which still sum to less than 2³¹.
_UNITS = 1e9


@dataclass(frozen=True, eq=False)
class Floor:
    """A lower bound on the robust error of every classifier on some rows.

    Attributes:
        error: the bound.
        tight: whether some classifier attains it.
        pairs: (k, 2) positions of differently labelled rows that the attacker can turn into one input.
            No row is in two pairs, so error is k/rows. They often expose bad labels.
        touching: how many such pairs were found in all, counting rows as often as they occur.
        translation: from ``error_floor``, what the threat meant for each column.
    """

    error: float
    tight: bool
    rows: int
    touching: int
    pairs: Array = field(repr=False)
    translation: Translation | None = field(default=None, repr=False)

    def __str__(self) -> str:
        if not self.error:
            found = "no" if self.tight else "a partial search found no"
            return (
                f"The error floor is 0: {found} two differently labelled rows can be made the same. "
                "A floor of 0 tells nothing about what a model can reach on new rows."
            )
        kind = "" if self.tight else " This is a lower bound and not tight: the true floor may be higher."
        return f"No classifier of any kind has a robust error below {self.error:.1%} on these {self.rows:,} rows.{kind}"

    def to_dict(self) -> dict[str, float | bool]:
        """The figures as plain values."""
        return {"error": self.error, "tight": self.tight, "rows": self.rows, "touching": self.touching}


def error_floor(X: Rows, y: ArrayLike, threat: Threat, *, max_pairs: int = MAX_PAIRS) -> Floor:
    """The least robust error that any classifier can have on these rows under a continuous threat.

    It is the size of a maximum matching among the conflicting pairs. With more than two classes, or more
    than about ``max_pairs`` pairs, the result is a valid lower bound that is marked as not tight.
    A scale of "range" or "std" is measured on ``X``. A table is taken as ``TableClassifier`` takes it:
    its text and its 0/1 columns are still, and a missing cell stays missing.

    >>> error_floor([[0], [1], [5], [9]], [0, 1, 0, 1], Threat(0.5)).error
    0.25
    """
    threat.check_continuous()
    X, translation = _table_rows(X, threat) if _is_table(X) else _plain_rows(X, threat)
    translation.region.check(X)
    labels, classes = numbered_labels(label_vector(y, X.shape[0]))
    floor = floor_of(Case(X, labels, translation.region, threat.movers(classes)), max_pairs)
    return replace(floor, translation=translation)


def floor_of(case: Case, max_pairs: int = MAX_PAIRS) -> Floor:
    """The floor of encoded rows. Flips and lies are left out, which only lowers it."""
    X = dense(case.X) if case.X.shape[1] <= _DENSE_WIDTH else case.X
    labels, moves = case.labels, case.movers[case.labels]
    classes = np.unique(labels)
    free, pairs = np.ones(len(labels), dtype=bool), [np.empty((0, 2), int)]
    touching, tight = 0, len(classes) <= 2
    for halves in _cuts(classes):
        for attempt in range(_ATTEMPTS):
            a, b = (np.flatnonzero(free & np.isin(labels, half)) for half in halves)
            if not (len(a) and len(b)):
                tight |= len(classes) == 2  # every row of a class is paired, so no matching is larger
                break
            graph = ConflictGraph(case.region, X[a], X[b], moves[a], moves[b])
            i, j, complete = graph.edges(max(1, max_pairs // len(a)))
            touching += 0 if attempt else len(i)
            i, j = _flow(i, j, np.ones(len(a), np.int32), np.ones(len(b), np.int32)).nonzero()
            pairs.append(np.sort(np.column_stack([a[i], b[j]])))
            free[pairs[-1]] = False
            tight &= complete
            if complete:
                break
    matched = np.vstack(pairs)
    matched = matched[np.argsort(matched[:, 0])]
    return Floor(
        len(matched) / len(labels), tight and not case.region.discrete, len(labels), touching, matched
    )


def _cuts(classes: Array) -> Iterator[list[Array]]:
    """The classes halved, and then each half in turn, until every two have been on opposite sides."""
    if len(classes) > 1:
        halves = np.array_split(classes, 2)
        yield halves
        for half in reversed(halves):
            yield from _cuts(half)


def _is_table(X: Rows) -> bool:
    if hasattr(X, "columns") or is_sparse(X):
        return hasattr(X, "columns")
    cells = np.asarray(X)
    return cells.ndim == 2 and (cells.dtype.kind not in "biuf" or bool(np.isnan(cells).any()))


def _plain_rows(X: Rows, threat: Threat) -> tuple[Matrix, Translation]:
    shape = None if is_sparse(X) or np.ndim(X) < 3 else np.shape(X)[1:]
    matrix = as_matrix(X if shape is None else np.reshape(X, (len(X), -1)))
    return matrix, translate(threat.resolve(matrix), matrix, shape=shape)


def _table_rows(X: Rows, threat: Threat) -> tuple[Matrix, Translation]:
    """Text cannot move, so all that matters is whether two cells are the same: it becomes one column of codes."""
    table = with_numbers(as_frame(X))
    if table.empty:
        raise InputError("X has no rows or no columns.")
    layout = TableEncoder().fit(table).layout_
    columns = [column if column.single else Column(column.name, 0, (None,)) for column in layout.columns]
    layout = replace(layout, columns=tuple(columns), sparse=False)
    matrix = layout.encode(table)
    translation = translate(threat.resolve(table), matrix, layout)
    for position, column in enumerate(columns):
        if not column.single:
            matrix[:, position] = distinct(table[column.name])[0]
    return matrix, translation


def weighted_floor(X: Array, positive: Array, weights: Array, threat: Threat) -> tuple[float, bool]:
    """The floor of two classes whose rows have probabilities, to 1e-9 a row from below, and whether it is tight."""
    a, b = np.flatnonzero(positive), np.flatnonzero(~positive)
    if not (len(a) and len(b)):
        return 0.0, True
    graph = ConflictGraph(threat.region(X.shape[1]), X[a], X[b], np.ones(len(a), bool), np.ones(len(b), bool))
    i, j, complete = graph.edges(max(1, MAX_PAIRS // len(a)))
    units = (weights * _UNITS).astype(np.int32)
    return float(_flow(i, j, units[a], units[b]).sum() / _UNITS), complete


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
