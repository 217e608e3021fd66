"""A line for each row: why it got its prediction, and how it fares under attack."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.frames import Rows
from rhobust.reporting.words import change_in_words, reason_in_words
from rhobust.workflow.assessment import Assessment
from rhobust.workflow.attacks import Attacks
from rhobust.workflow.parts import Parts
from rhobust.workflow.reasons import explain

REASONS = 3


def reason_columns(model: Any, X: Rows, names: Sequence[Hashable]) -> dict[str, Array]:
    """``reason_1`` and on, strongest first. ``names`` serve a model that knows its features by position."""
    reasons = explain(model, X, REASONS)
    columns = reasons.column if model.columns_ else [names[position] for position in reasons.column]
    texts = np.full((REASONS, X.shape[0]), "", dtype=object)
    ranks = reasons.groupby("row").cumcount()
    texts[ranks, reasons.row] = list(map(reason_in_words, columns, reasons.value, reasons.word))
    return {f"reason_{rank}": cells for rank, cells in enumerate(texts, start=1)}


def change_column(result: Assessment) -> Array:
    """For each row that the attack broke, the change that breaks it. It is in whole steps where those suffice."""
    report = result.report
    texts = np.full(len(report.labels), "", dtype=object)
    for attack in Attacks.of(report, Parts(report.layout, result.features)).plain():
        texts[attack.row] = change_in_words(attack.change)
    return texts
