"""Fitted steps as a layout of the raw columns and a map from its matrix to the model's features.

Following the steps shows which features each column decides. The steps' own output on a few probe rows then gives
the slopes and the tables, so their arithmetic is not written a second time here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, chunks, is_sparse
from rhobust.models.base import Snapshot, UnreadableError
from rhobust.models.features import Affine, CategoryTerm, FeatureMap, NumberTerm
from rhobust.tabular.layout import Layout
from rhobust.tabular.preprocessing.columns import pipeline_layout
from rhobust.tabular.preprocessing.curves import first_to_reach, side_by_side
from rhobust.tabular.preprocessing.steps import Signal, Usage, follow_all

#: A step so long that the offsets vanish beside it, which gives slopes to the last digit.
_FAR = 2.0**100
_PROBE_CELLS = 1 << 22


class Preprocessing(NamedTuple):
    """``floors`` holds, for each column of the matrix, the least number that the steps are defined for."""

    layout: Layout | None
    features: FeatureMap
    floors: Array


class Probe(NamedTuple):
    """The base row with the raw column at ``position`` set to ``cell``, which adds ``step`` to a matrix column."""

    position: int
    cell: Any
    column: int
    step: float = 1.0


def read_steps(
    steps: Sequence[Any],
    rows: pd.DataFrame | Matrix,
    as_input: Callable[[pd.DataFrame], Any],
    model: Snapshot,
    had_gaps: bool,
) -> Preprocessing:
    """Read the steps for rows like these.

    Args:
        as_input: turns a DataFrame into what the first step takes.
        model: what follows the steps. It may take categories and missing cells itself.
        had_gaps: whether the training rows are known to have had gaps, which a lie may then make.
    """
    categories = model.categories or {}
    dtypes = [rows.dtype] * rows.shape[1] if is_sparse(rows) else rows.dtypes
    raw = [
        Signal(position, kind if _is_number(kind) else np.dtype(float))
        for position, kind in enumerate(dtypes)
    ]
    usage = Usage()
    signals = follow_all(list(steps), raw, usage)
    for feature, known in categories.items():
        if signals[feature].is_raw:
            usage.as_categories(signals[feature], [*known, np.nan], open_ended=False)
            signals[feature] = Signal(signals[feature].column, np.dtype(float), encoded=True)
        elif not signals[feature].encoded:
            raise UnreadableError("the model takes a number that a step has changed for a category")
    usage.as_numbers(signals)
    if both := usage.numbers & {*usage.categories, *usage.vectorizers}:
        raise UnreadableError(f"the pipeline uses column {min(both)} both as a number and as text")
    if is_sparse(rows) and (usage.categories or usage.vectorizers):
        raise UnreadableError("the pipeline encodes categories, and the rows are sparse")
    unmixed = {signal.column for signal in signals if signal.column is not None and not signal.encoded}
    may_be_empty = usage.imputed | (unmixed if model.takes_missing else set())
    layout = pipeline_layout(rows, usage, may_be_empty if had_gaps else set())
    reading = _Reading(tuple(steps), rows, as_input, categories, signals, usage, layout)
    is_plain = not layout.marked and not layout.text
    return Preprocessing(None if is_plain else layout, reading.feature_map(), reading.floors)


def _is_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


@dataclass(frozen=True, eq=False)
class _Reading:
    steps: tuple[Any, ...]
    rows: pd.DataFrame | Matrix
    as_input: Callable[[pd.DataFrame], Any]
    categories: dict[int, list[Any]]
    signals: list[Signal]
    usage: Usage
    layout: Layout

    @cached_property
    def _features_of(self) -> dict[int | None, list[int]]:
        """The features that each raw column decides. Under None are those that several decide together."""
        features: dict[int | None, list[int]] = {}
        for feature, signal in enumerate(self.signals):
            features.setdefault(signal.column, []).append(feature)
        return features

    @cached_property
    def _bent(self) -> set[int | None]:
        return {signal.column for signal in self.signals if signal.bent}

    @cached_property
    def floors(self) -> Array:
        floors = np.full(self.layout.width, -np.inf)
        for signal in self.signals:
            for depth, curve in enumerate(signal.curves):
                if curve.least > -np.inf and signal.column is not None and not signal.encoded:
                    at = self.layout.starts[signal.column]
                    floors[at] = max(
                        floors[at], first_to_reach(signal.curves[:depth], np.array([curve.least]))[0]
                    )
        return floors

    @cached_property
    def _base_and_probes(self) -> tuple[dict[int, Any], list[Probe]]:
        """The base row's cell in each column that is in use, and one probe for each matrix column of those."""
        base: dict[int, Any] = {}
        probes = []
        for position in sorted({*self.usage.numbers, *self.usage.categories, *self.usage.vectorizers}):
            column, start = self.layout.columns[position], int(self.layout.starts[position])
            if column.words is not None:
                base[position] = ""
                words = column.words.vocabulary
                probes += [Probe(position, word, start + number) for number, word in enumerate(words)]
            elif column.levels is not None:
                base[position] = column.levels[0]
                probes.append(Probe(position, column.levels[1], start))
            elif column.categories is not None:
                base[position] = column.categories[0]
                probes += [
                    Probe(position, cell, start + number) for number, cell in enumerate(column.categories)
                ]
            elif position in self._bent:
                base[position] = max(0.0, 2 * self.floors[start] + 1)
            else:
                base[position] = 0.0
                probes.append(Probe(position, _FAR, start, _FAR))
            if position in self.layout.markers:
                cells = self.rows.iloc[:, position]
                gap = None if cells.dtype == object and None in cells[cells.isna()].tolist() else np.nan
                probes.append(Probe(position, gap, self.layout.markers[position]))
        return base, probes

    def _run(self, probes: list[Probe]) -> Any:
        """The steps' output on the base row, and then on each probe."""
        base, count = self._base_and_probes[0], len(probes) + 1
        if is_sparse(self.rows):
            at = (
                np.arange(1, count, dtype=np.int32),
                np.array([probe.position for probe in probes], np.int32),
            )
            X = sparse.csr_matrix(([probe.cell for probe in probes], at), (count, self.rows.shape[1]))
        else:
            cells = {at: np.full(count, cell, dtype=object) for at, cell in base.items()}
            for row, probe in enumerate(probes, start=1):
                cells[probe.position][row] = probe.cell
            X = self.as_input(self._table(cells, count))
        try:
            for step in self.steps:
                X = step.transform(X)
        except (ValueError, TypeError) as error:
            raise UnreadableError(f"the pipeline fails on some rows like these ({error})") from None
        return X

    def _table(self, cells: dict[int, Array], count: int) -> pd.DataFrame:
        """The given cells, and the first row's in the columns that are not in use."""
        first = self.rows.iloc[np.zeros(count, dtype=int)].reset_index(drop=True)
        columns = {at: first.iloc[:, at] for at in range(first.shape[1]) if at not in cells}
        for at, values in cells.items():
            column = pd.Series(values, dtype=object)
            stays_object = any(isinstance(cell, str) or cell is None for cell in values)
            columns[at] = column if stays_object else column.infer_objects()
        return pd.DataFrame(dict(sorted(columns.items()))).set_axis(first.columns, axis=1)

    def _as_numbers(self, output: Any) -> Matrix:
        if output.shape[1] != len(self.signals):
            raise UnreadableError("the pipeline gives another number of features than its steps should")
        if self.categories:
            output = pd.DataFrame(output.toarray() if is_sparse(output) else output)
            for feature, known in self.categories.items():
                codes = pd.Index(known, dtype=object).get_indexer(output.iloc[:, feature].astype(object))
                output.isetitem(feature, np.where(codes < 0, np.nan, codes))
        return sparse.csr_array(output if is_sparse(output) else np.asarray(output, dtype=float), dtype=float)

    @cached_property
    def _probed(self) -> tuple[Array, Matrix, Matrix, bool]:
        """The base row's features; by matrix column, what it adds to them and the features that its own raw
        column then has; and whether the output is sparse."""
        probes, sources = (
            self._base_and_probes[1],
            np.array([signal.column for signal in self.signals], float),
        )
        output = self._run([])
        origin, is_sparse_output = self._as_numbers(output), is_sparse(output)
        shape = (self.layout.width, len(self.signals))
        slopes, own = sparse.csr_array(shape), sparse.csr_array(shape)
        cells = origin.nnz + 1 if is_sparse(self.rows) and is_sparse_output else self.rows.shape[1]
        for part in chunks(len(probes), cells if is_sparse_output else max(cells, shape[1]), _PROBE_CELLS):
            positions, _, columns, steps = (
                np.array(field, object) for field in zip(*probes[part], strict=True)
            )
            columns, features = columns.astype(int), self._as_numbers(self._run(probes[part]))[1:]
            added = (features - origin[np.zeros(len(columns), dtype=int)]).tocoo()
            slopes += sparse.csr_array(
                (added.data / steps.astype(float)[added.row], (columns[added.row], added.col)), shape
            )
            features = features.tocoo()
            mine = sources[features.col] == positions.astype(float)[features.row]
            own += sparse.csr_array(
                (features.data[mine], (columns[features.row[mine]], features.col[mine])), shape
            )
        return origin.toarray()[0], slopes, own, is_sparse_output

    def feature_map(self) -> FeatureMap:
        straight = None if None in self._bent else self._straight()
        terms = None
        if None not in self._features_of:
            terms = tuple(
                term for at, features in self._features_of.items() for term in self._terms(at, features)
            )
        affine = None if self._bent else straight
        return FeatureMap(self.layout.width, terms, affine, sparse=self._probed[3], straight=straight)

    def _straight(self) -> Affine | None:
        """The map with the features of bent columns set to 0. None if a missing cell gets through."""
        origin, slopes = self._probed[:2]
        kept = np.array([signal.column not in self._bent for signal in self.signals])
        origin, slopes = np.where(kept, origin, 0), slopes.copy()
        slopes.data[~kept[slopes.indices]] = 0
        if not (np.isfinite(origin).all() and np.isfinite(slopes.data).all()):
            return None
        dtypes = {
            dtype for signal in self.signals for dtype in (signal.dtype, *(c.dtype for c in signal.curves))
        }
        single = np.dtype(np.float32) in dtypes
        # The probes carry two roundings of their own.
        error = (
            self.usage.operations * float(np.finfo(np.float32 if single else float).eps)
            + 2 * np.finfo(float).eps
        )
        return Affine(slopes, origin, error * abs(slopes), error * abs(origin))

    def _terms(self, position: Any, listed: list[int]) -> list[NumberTerm | CategoryTerm]:
        column, features = self.layout.columns[position], np.array(listed)
        start, origin = int(self.layout.starts[position]), self._probed[0]

        def own(columns: Array | list[int], features: Array = features) -> Array:
            return self._probed[2][columns][:, features].toarray()

        if column.words is not None:
            words = np.array([self.signals[feature].word for feature in listed])
            present = self._probed[2][start + words, features]
            tables = np.stack([origin[features], present], axis=1)[..., None]
            return [
                NumberTerm(features[[at]], start + word, partial(_either, table))
                for at, (word, table) in enumerate(zip(words.tolist(), tables, strict=True))
            ]
        if column.categories is not None:
            columns = start + np.arange(column.width)
            return [CategoryTerm(features, columns, own(columns))]
        marker = self.layout.markers.get(position, -1)
        missing = own([marker])[0] if marker >= 0 else None
        if column.levels is not None:
            table = np.vstack([origin[features], own([start])])
            return [NumberTerm(features, start, partial(_either, table), marker=marker, missing=missing)]
        paths = tuple(self.signals[feature].curves for feature in listed)
        knots = [
            first_to_reach(path[:depth], np.array(curve.knots))
            for path in paths
            for depth, curve in enumerate(path)
            if curve.knots
        ]
        values = None if paths == ((),) else partial(side_by_side, paths)
        all_knots = np.unique(np.concatenate([np.empty(0), *knots]))
        return [NumberTerm(features, start, values, all_knots, marker, missing, bent=position in self._bent)]


def _either(table: Array, numbers: Array) -> Array:
    """The features of a column that is 0 or 1."""
    return table[(numbers > 0.5).astype(int)]
