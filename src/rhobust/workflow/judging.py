"""Evaluating any model on the terms of a comparison: its labels, its columns and its rate of false alarms."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, listing
from rhobust._utils.frames import Rows
from rhobust.evaluation.evaluate import evaluate, evaluate_as_requested
from rhobust.evaluation.reading import as_classifier
from rhobust.evaluation.report import Report
from rhobust.evaluation.search import Request
from rhobust.models.operating_point import alarms, offsets_for, threshold
from rhobust.threat import Threat
from rhobust.threat.features import as_list

#: Threads share the rows of a search, which changes no figure.
ALL_CORES = -1
#: Ordinary trees are far harder to decide than robust ones. Beyond this many rows, a baseline's search does not
#: grow, and the table shows what it leaves open as a range.
FULLY_SEARCHED_ROWS = 1000
_BY_COLUMN = ("scale", "budget", "bounds", "frozen", "increase_only", "decrease_only", "binary")


def judge(
    model: Any,
    X: Rows,
    y: Array,
    threat: Threat,
    rate: float | None = None,
    labels: Sequence[Any] | None = None,
    time_limit: float | None = None,
    share: float = 1.0,
    earlier: Report | None = None,
) -> Report:
    """The model's report.

    Args:
        rate: moves the threshold, so that at most this share of these honest rows is refused. That of a model
            that cannot be read stays where it is.
        labels: what a model that knows its classes only as 0, 1, … means by each. See ``class_names``.
        share: how much of the usual search it gets.
        earlier: another model's report on the same ``X``.
    """
    model = as_classifier(model, X)
    threat = on_own_columns(threat, model, X)
    request = Request(time_limit=time_limit, progress=False, n_jobs=ALL_CORES, share=share)
    if rate is None and labels is None:
        return evaluate_as_requested(model, threat, X, y, request, earlier)
    no_attack = Threat(0, profile=threat.profile)
    if labels is None:
        at_rest = evaluate_as_requested(model, no_attack, X, y, Request(progress=False), earlier)
    else:
        names = pd.unique(np.array([*labels, *y], dtype=object))
        numbers = pd.Index(names).get_indexer(y)
        known = np.where(numbers < len(labels), numbers, 0)
        at_rest = evaluate(model, X, known, no_attack, progress=False).relabelled(names, numbers)
    if rate is not None and at_rest.snapshot is not None:
        movers = threat.movers(at_rest.classes)[: at_rest.known_classes]
        if len(honest := honest_alarms(at_rest, movers)):
            at_rest = at_rest.shifted(offsets_for(threshold(honest, rate), movers))
    return at_rest.under(threat, **vars(request))


def search_share(rows: int) -> float:
    """How much of the usual search a baseline gets on so many rows."""
    return min(1, FULLY_SEARCHED_ROWS / rows)


def class_names(model: Any, y: Array, given: Sequence[Any] | None = None) -> list[Any] | None:
    """For a model whose classes are 0, 1, …, as XGBoost's are, the label of each. None if it knows the labels.

    Unless they are given, they are the labels of ``y`` in sorted order, as ``LabelEncoder`` numbers them.
    """
    classes, present = np.asarray(getattr(model, "classes_", y)).tolist(), pd.unique(y).tolist()
    if given is not None:
        if classes != list(range(len(given))) or len(set(given)) < len(given):
            raise InputError(
                f"The model's classes are {listing(classes)}, so {listing(given)} cannot name them."
            )
        return list(given)
    if classes != list(range(len(classes))) or set(present) <= set(classes):
        return None
    numbers = pd.to_numeric(pd.Series(present), errors="coerce")
    if numbers.isin(classes).all():
        spelled = dict(zip(numbers, present, strict=True))
        return [spelled.get(number, str(number)) for number in classes]
    if len(present) != len(classes):
        raise InputError(
            f"The model knows its {len(classes)} classes only by number, and the labels are {listing(present)}. "
            "Say which label each number stands for."
        )
    return sorted(present) if numbers.hasnans else [present[place] for place in numbers.argsort()]


def attacking_classes(report: Report) -> Array:
    """For each of the model's classes, whether it attacks."""
    return report.threat.movers(report.classes)[: report.known_classes]


def honest_alarms(report: Report, movers: Array) -> Array:
    """The alarm of each honest row."""
    honest = np.flatnonzero(np.isin(report.labels, np.flatnonzero(~movers)))
    return alarms(report.matrix_scores(report.case.X[honest]), movers) if len(honest) else np.empty(0)


def on_own_columns(threat: Threat, model: Any, X: Rows) -> Threat:
    """The threat without what it says of columns that the model does not take."""
    taken: list[Hashable] = list(getattr(model, "feature_names_in_", ()))
    unused = set(getattr(X, "columns", ())) - set(taken)
    if not (taken and unused):
        return threat
    changes: dict[str, Any] = {}
    for key in _BY_COLUMN:
        given = getattr(threat, key)
        if hasattr(given, "items"):
            changes[key] = {name: value for name, value in given.items() if name not in unused}
        elif key not in ("scale", "budget", "bounds") and given is not None:
            changes[key] = [name for name in as_list(given) if name not in unused]
    return threat.replace(**changes)
