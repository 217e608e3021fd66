"""``evaluate``: one entry for every kind of model."""

import copy
import math
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from rhobust._utils.errors import InputError
from rhobust.evaluation.batches import evaluate_batches
from rhobust.evaluation.reading import as_classifier, read_subject
from rhobust.evaluation.report import Report
from rhobust.evaluation.rows import Rows
from rhobust.evaluation.search import Request
from rhobust.evaluation.subject import running_model
from rhobust.evaluation.wrappers import chosen_model, own_threat
from rhobust.tabular.preprocessing.steps import kind_of
from rhobust.threat import Threat

_PREPROCESSED = (
    "The threat is the last step's own, so it is in the units of the preprocessed features. "
    "Pass a threat to evaluate in the units of X."
)


def evaluate(
    model: Any,
    X: Any,
    y: Any = None,
    threat: Threat | None = None,
    *,
    time_limit: float | None = None,
    attack: bool = True,
    certify: bool = True,
    progress: bool | None = None,
    n_jobs: int | None = None,
) -> Report:
    """How robust ``model`` is on the rows ``X`` with labels ``y``. The model and the rows are left as they were.

    What is proved is first held against the model's own ``predict``. A model that cannot be read exactly is
    attacked as a black box, and the report says why it has no certificate.

    Args:
        model: a fitted classifier, bare or wrapped; a ``torch.nn.Module``, for which ``y`` holds class indices;
            the path of an XGBoost, LightGBM or ONNX file; or any other object with ``predict``.
        X: an array, a sparse matrix, a tensor, or a pandas or Polars table. Without ``y``, batches of
            (rows, labels), such as a ``DataLoader`` gives.
        threat: in the units of ``X``, and resolved. None is the threat that the model was fitted under.
        time_limit: seconds for the whole search. None is a fixed amount of work, which gives the same figures
            on any machine. Rows that are left are undecided, and count against the certificate.
        attack, certify: whether to search for wrong inputs, and to prove that there are none. For a linear model
            both come at once.
        progress: whether to show a progress bar. None shows it on a terminal.
        n_jobs: how many joblib workers share the rows of a tree ensemble.

    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = [[-3], [-1], [1], [3]], [0, 0, 1, 1]
    >>> evaluate(LogisticRegression().fit(X, y), X, y, Threat(2)).robust_error
    0.5
    """
    if not (attack or certify):
        raise InputError("With attack=False and certify=False there is nothing to evaluate.")
    if isinstance(y, Threat) or not isinstance(threat, Threat | None):
        given = y if isinstance(y, Threat) else threat
        raise InputError(
            f"threat must be a Threat, such as threat=Threat(0.1), and follow y. It is {given!r}."
        )
    if not (time_limit is None or (isinstance(time_limit, Real) and 0 <= time_limit < math.inf)):
        raise InputError(f"time_limit must be a number of seconds, not {time_limit!r}.")
    request = Request(attack, certify, time_limit, progress, n_jobs)
    if y is None:
        return evaluate_batches(partial(evaluate_as_requested, model, threat), X, request)
    return evaluate_as_requested(model, threat, X, y, request)


def evaluate_as_requested(
    model: Any, threat: Threat | None, X: Any, y: Any, request: Request, earlier: Report | None = None
) -> Report:
    """``evaluate``, with its options checked and in one piece.

    ``earlier`` is another model's report on the very same ``X``, whose copy of the rows is shared if it can be.
    """
    classifier = as_classifier(model, X)
    pipeline = chosen_model(classifier)
    if threat is None and kind_of(pipeline) == "Pipeline" and (threat := own_threat(pipeline[-1])):
        with running_model():
            features = pipeline[:-1].transform(copy.deepcopy(X))
        subject = read_subject(pipeline[-1], features, y, threat)
        subject = replace(
            subject, front=(pipeline[:-1], Rows.of(X, None)), notes=(*subject.notes, _PREPROCESSED)
        )
    elif threat := threat or own_threat(classifier):
        subject = read_subject(classifier, X, y, threat)
    else:
        raise InputError(f"A {type(model).__name__} has no threat of its own. Pass one, such as Threat(0.1).")
    if earlier is not None and earlier.rows.is_read_like(subject.rows):
        subject = replace(subject, rows=earlier.rows)
    return Report.of(subject, threat, request).detached()
