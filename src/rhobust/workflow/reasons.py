"""What decides a model's answers, from its scores alone: for one row, and over many.

A part's *effect* on a row is how much less sure the model would be of its answer if that part alone held a
typical value. For a linear model of two classes this is the part's Shapley value.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, chunks, dense, is_sparse, row_cells
from rhobust._utils.errors import InputError
from rhobust._utils.frames import Rows, as_frame, as_matrix
from rhobust.evaluation.report import Report
from rhobust.models.typical import LEVELS, Typical
from rhobust.workflow.parts import Name, Parts, Scores, added, difference

#: A model's reliance on its parts is measured on up to this many rows, and about this many changed cells.
SAMPLE_ROWS, SAMPLE_CELLS = 400, 40_000
#: The commonest categories, among which the most and the least favourable are looked for.
COMMON_CATEGORIES = 8
#: Effects below this share of a row's largest are rounding, or as good as.
NEGLIGIBLE = 0.01


@dataclass(frozen=True)
class Reliance:
    """How much a model rests on one part, and what two of its values do.

    Attributes:
        share: its share of all effects, in size.
        values: a low and a high value, or the two categories that differ most.
        label, answered: the share of rows that get this label if the part holds either value in all of them.
    """

    name: Name
    share: float
    values: tuple[Any, Any]
    label: Any
    answered: tuple[float, float]


def explain(model: Any, X: Rows, most: int = 3) -> pd.DataFrame:
    """The columns, or words, that did most for each row's prediction.

    Args:
        model: one of rhobust's fitted estimators, bare or in a ``TableClassifier``.
        most: how many reasons a row gets at most. One with nothing unusual in favour of its answer gets none.

    Returns:
        A line for each reason, strongest first: the ``row`` (a position), its ``prediction``, the ``column``,
        its ``value`` or else a ``word`` of it, and the ``effect`` on the score.

    >>> from rhobust import RobustLinearClassifier, Threat
    >>> X = pd.DataFrame({"debt": [1, 2, 3, 7, 8, 9], "age": [30, 50, 40, 40, 30, 50]})
    >>> model = RobustLinearClassifier(Threat(0.5), random_state=0).fit(X, [0, 0, 0, 1, 1, 1])
    >>> explain(model, X[-1:], most=1)[["prediction", "column", "value"]].to_numpy().tolist()
    [[1, 'debt', 9.0]]
    """
    estimator = getattr(model, "estimator_", model)
    if not hasattr(estimator, "typical_"):
        raise InputError(f"explain takes one of rhobust's fitted estimators, not a {type(model).__name__}.")
    predictions, layout = model.predict(X), None if estimator is model else model.encoder_.layout_
    matrix = as_matrix(X, model.columns_, allow_nan=True) if layout is None else layout.encode(X)
    parts = Parts(layout, model.columns_ or range(matrix.shape[1]))
    typical = _typical_rows(parts, estimator.typical_ or Typical.of(matrix))
    labels, scores = np.searchsorted(model.classes_, predictions), estimator.snapshot().scores

    found = []
    for some in chunks(len(labels), row_cells(matrix)):
        effects = _effects(parts, scores, matrix[some], labels[some], typical).tocoo()
        found.append(_strongest(effects.row + some.start, effects.col, effects.data, most))
    reasons = pd.concat(found, ignore_index=True)
    table = None if layout is None else as_frame(X, layout.names)
    return _named(reasons.assign(prediction=predictions[reasons.row]), parts, matrix, table)


def reliances(report: Report, parts: Parts, most: int = 8) -> list[Reliance]:
    """The parts that the evaluated model rests on most."""
    X = report.case.X
    parts_in_a_row = row_cells(X) if is_sparse(X) else len(parts.names)
    count = int(np.clip(SAMPLE_CELLS // parts_in_a_row, 10, SAMPLE_ROWS))
    sample = X[np.sort(np.random.default_rng(0).permutation(X.shape[0])[:count])]
    scores = report.matrix_scores
    effects = _effects(
        parts, scores, sample, scores(sample).argmax(axis=1), _typical_rows(parts, Typical.of(X))
    )
    sizes = abs(effects).sum(axis=0)
    leading = [part for part in np.argsort(-sizes)[:most].tolist() if sizes[part] > NEGLIGIBLE * sizes.sum()]
    return [_reliance(report, parts, part, sample, sizes[part] / sizes.sum()) for part in leading]


def _typical_rows(parts: Parts, typical: Typical) -> sparse.csr_array:
    """One row for each of ``LEVELS``. Categories come about as often as they occur, and no word is present."""
    rows = np.zeros((len(LEVELS), len(parts.owners)))
    rows[:, typical.features] = np.nan_to_num(typical.values)
    if (layout := parts.layout) is None:
        return sparse.csr_array(rows)
    rows[:, layout.starts[-1] :] = 0
    for column, start in zip(layout.columns, layout.starts, strict=False):
        if not column.single:
            block = rows[:, start : start + column.width]
            common = np.nonzero(block.T)[0] if block.any() else np.arange(column.width)
            block[:] = 0
            if column.categories is not None:
                block[np.arange(len(LEVELS)), np.resize(common, len(LEVELS))] = 1
    return sparse.csr_array(rows)


def _effects(parts: Parts, scores: Scores, X: Matrix, labels: Array, typical: Matrix) -> sparse.csr_array:
    total = sparse.csr_array(X.shape)
    for level in range(len(LEVELS)):
        alike = typical[np.full(X.shape[0], level)]
        total -= parts.effects(scores, X, labels, difference(alike if is_sparse(X) else dense(alike), X))
    return total / len(LEVELS)


def _strongest(rows: Array, parts: Array, effects: Array, most: int) -> pd.DataFrame:
    reasons = pd.DataFrame({"row": rows, "part": parts, "effect": effects})[effects > 0]
    reasons = reasons[reasons.effect > NEGLIGIBLE * reasons.groupby("row").effect.transform("max")]
    return reasons.sort_values(["row", "effect"], ascending=[True, False]).groupby("row").head(most)


def _named(reasons: pd.DataFrame, parts: Parts, matrix: Matrix, table: pd.DataFrame | None) -> pd.DataFrame:
    """The reasons with each part's name, and its cell as the user gave it."""
    columns, words, values = np.full((3, len(reasons)), None, dtype=object)
    for part, places in reasons.groupby("part").indices.items():
        name, rows = parts.name(part), reasons.row.to_numpy()[places]
        columns[places], words[places] = name
        if name.word is None:
            given = None if table is None else table.get(name.column)
            values[places] = parts.values(part, matrix[rows]) if given is None else given.iloc[rows]
    named = pd.DataFrame({"column": columns, "value": values, "word": words}, dtype=object)
    return pd.concat([reasons[["row", "prediction"]], named, reasons.effect], axis=1)


def _reliance(report: Report, parts: Parts, part: int, sample: Matrix, share: float) -> Reliance:
    features, settings = parts.features(part), _settings(parts, part, report.case.X)
    placed = sparse.eye_array(sample.shape[1], format="csr")[features]  # from the part's columns to all
    held, answered, examples = np.nan_to_num(dense(sample[:, features])), [], []
    for setting in settings:
        rows = added(sample, sparse.csr_array(setting - held) @ placed)
        answers = report.matrix_scores(rows).argmax(axis=1)
        answered.append(np.bincount(answers, minlength=report.known_classes) / len(answers))
        examples.append(parts.values(part, rows[:1])[0])
    shares = np.array(answered)
    label = _label_to_follow(report, shares)
    first, last = (0, 1) if len(settings) == 2 else np.argsort(shares[:, label])[[0, -1]]
    return Reliance(
        parts.name(part),
        float(share),
        (examples[first], examples[last]),
        report.classes.tolist()[label],
        (float(shares[first, label]), float(shares[last, label])),
    )


def _settings(parts: Parts, part: int, X: Matrix) -> Array:
    """What to try in the part's columns: each common category, or a low and a high value."""
    cells = dense(X[:, parts.features(part)])
    if parts.column(part).categories is not None:
        return np.eye(cells.shape[1])[np.argsort(-cells.sum(axis=0))[:COMMON_CATEGORIES]]
    ends = np.nanquantile(cells[:, 0], [0.05, 0.95], method="nearest")
    settings = np.zeros((2, cells.shape[1]))
    settings[:, 0] = ends if ends[0] < ends[1] else (np.nanmin(cells[:, 0]), np.nanmax(cells[:, 0]))
    return settings


def _label_to_follow(report: Report, shares: Array) -> int:
    """Of two classes the attacking one, or else the rarer. Of more, the one whose share moves most."""
    if report.known_classes > 2:
        return int(np.ptp(shares, axis=0).argmax())
    movers = report.threat.movers(report.classes)[:2]
    return int(np.bincount(report.labels, minlength=2)[:2].argmin() if movers.all() else movers.argmax())
