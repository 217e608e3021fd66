"""Evaluating rows that come in batches, in bounded memory."""

import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array, frozen, namespace
from rhobust._utils.errors import InputError
from rhobust.evaluation.report import Report
from rhobust.evaluation.rows import COPIED_BYTES
from rhobust.evaluation.search import Request
from rhobust.models.base import MarginBounds


def evaluate_batches(
    evaluate: Callable[[Any, Any, Request], Report], batches: Any, request: Request
) -> Report:
    """Batches are joined into blocks. If there is more than one block, the report keeps its figures and no rows."""
    if hasattr(batches, "shape") or not isinstance(batches, Iterable):
        raise InputError(
            "y is missing. Only batches of (rows, labels), such as a DataLoader gives, can do without."
        )
    deadline, left = request.effort().deadline, _length(batches)
    if deadline is not None and left is None:
        raise InputError(
            "A time limit cannot be shared among batches whose number is not known. Leave it out."
        )
    parts: list[Report] = []
    for X, y, count, is_last in _blocks(batches):
        if deadline is not None and left is not None:
            request = replace(
                request, time_limit=max(0.0, deadline - time.monotonic()) * count / max(left, count)
            )
            left -= count
        report = evaluate(X, y, request)
        if is_last and not parts:
            return report
        parts.append(report.figures_only())
    if not parts:
        raise InputError("X has no rows.")
    return _joined(parts)


def _length(batches: Iterable[Any]) -> int | None:
    with suppress(TypeError):  # a DataLoader has a length only if its data set has one
        return len(batches) if isinstance(batches, Sized) else None
    return None


def _blocks(batches: Iterable[Any]) -> Iterator[tuple[Any, Any, int, bool]]:
    """Rows, labels, the number of batches that they come from, and whether these are the last."""
    waiting: list[tuple[Any, Any]] = []
    size = 0
    for batch in batches:
        if not isinstance(batch, tuple | list) or len(batch) < 2 or not hasattr(batch[0], "nbytes"):
            raise InputError(
                f"Without y, X must give batches of (rows, labels), but it gave a {type(batch).__name__}."
            )
        if waiting and size + batch[0].nbytes > COPIED_BYTES:
            yield *_stacked(waiting), len(waiting), False
            waiting, size = [], 0
        waiting.append((batch[0], batch[1]))
        size += batch[0].nbytes
    if waiting:
        yield *_stacked(waiting), len(waiting), True


def _stacked(batches: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    X, y = (namespace(parts[0]).concat(parts) for parts in zip(*batches, strict=True))
    return X, y


def _joined(parts: list[Report]) -> Report:
    def column(values: Iterable[Array]) -> Array:
        arrays = list(values)
        return None if any(array is None for array in arrays) else frozen(np.concatenate(arrays))

    if any(len(part.classes) > part.known_classes for part in parts):
        raise InputError("Some of the batches hold a label that the model does not know.")
    clean, lower, upper = (
        column(getattr(part.margins, side) for part in parts) for side in ("clean", "lower", "upper")
    )
    notes = tuple(dict.fromkeys(note for part in parts for note in part.margins.notes))
    margins = MarginBounds(clean, lower, upper, None, notes)
    report = replace(
        parts[0], labels=column(part.labels for part in parts), margins=margins, still_columns=()
    )
    vars(report)["predictions"] = column(part.predictions for part in parts)
    return report
