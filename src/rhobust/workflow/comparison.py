"""``compare``: fit, and judge on held-out rows beside the usual alternatives."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from rhobust._utils.errors import InputError, listing
from rhobust._utils.labels import class_weights, label_vector
from rhobust.estimators import MAX_CLASSES, MajorityClassWarning
from rhobust.evaluation.evaluate import evaluate
from rhobust.losses import Logistic, Loss
from rhobust.models.linear.estimator import RobustLinearClassifier
from rhobust.tabular.encoder import identifier_like
from rhobust.threat import Threat, default_threat
from rhobust.workflow.advice import advice
from rhobust.workflow.assessment import Assessment, sample_floor
from rhobust.workflow.baselines import majority, ordinary
from rhobust.workflow.choice import choose, fit_copy, network_like
from rhobust.workflow.split import held_out, rows_of, take

MODELS = ("linear", "mlp", "auto")


def compare(
    X: Any,
    y: Any,
    threat: Threat | None = None,
    *,
    model: str = "linear",
    loss: Loss | None = None,
    supremum: bool = True,
    class_weight: Any = None,
    test_size: float = 0.25,
    refit: bool = False,
    random_state: int = 0,
    n_jobs: int | None = None,
    progress: Callable[[str], None] = lambda step: None,
) -> Assessment:
    """Fit a robust model, convex adversarial training and ordinary logistic regression, and judge them all.

    Args:
        X: a DataFrame, which may hold text and missing cells, or a dense or sparse matrix.
        model: "linear", "mlp", or "auto", which chooses between the two on a part of the training rows.
        test_size: the share of rows held out. Identical rows never fall on both sides.
        refit: whether the returned model is fitted again on all rows. The figures are then not its own.
        n_jobs: as for ``RobustLinearClassifier``.
        progress: is told each step as it begins.
    """
    if model not in MODELS:
        raise InputError(f"The model must be one of {listing(MODELS)}, not {model!r}.")
    X = rows_of(X)
    y, threat = label_vector(y, X.shape[0]), threat or default_threat()
    labels, classes = pd.factorize(y)
    if len(classes) < 2:
        raise InputError(f"The target holds only one class, {listing(classes)}. Two are needed.")
    if len(classes) > min(MAX_CLASSES, max(10, len(y) // 3)):
        raise InputError(
            f"The target has {len(classes):,} different values in {len(y):,} rows, so it is not a column of "
            "classes. Name another target, or group its values."
        )
    identifiers = identifier_like(X) if isinstance(X, pd.DataFrame) else []
    keys = X.drop(columns=identifiers) if 0 < len(identifiers) < X.shape[1] else X
    out = held_out(keys, labels, test_size, np.random.default_rng(random_state))
    train, test = np.flatnonzero(~out), np.flatnonzero(out)
    X_train, X_test = take(X, train), take(X, test)

    settings = {"class_weight": class_weight, "random_state": random_state}
    linear = RobustLinearClassifier(threat, loss=loss, supremum=supremum, n_jobs=n_jobs, **settings)
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", MajorityClassWarning)  # the verdict says it
        if model == "auto":
            progress("Choosing between a linear model and a network")
            model, reason = choose(linear, X_train, y[train])
            notes.append(reason)
        chosen = linear if model == "linear" else network_like(linear)
        progress("Fitting the robust model")
        fitted = fit_copy(chosen, X_train, y[train])
        notes += dict.fromkeys(str(warning.message) for warning in caught if warning.category is UserWarning)
        progress("Fitting convex adversarial training")
        convex = fit_copy(clone(linear).set_params(loss=Logistic(), supremum=True), X_train, y[train])
        progress("Fitting ordinary logistic regression")
        weights = class_weights(class_weight, *np.unique(y[train], return_counts=True))
        rivals = {
            "convex": convex,
            "ordinary": ordinary(convex, X_train, y[train], weights),
            "majority": majority(convex, y[train], weights),
        }
        progress("Evaluating on the held-out rows")
        report = evaluate(fitted, X_test, y[test], progress=False)
        baselines = {name: evaluate(rival, X_test, y[test]) for name, rival in rivals.items()}
        progress("Finding the error floor")
        floor = sample_floor(report)
        if refit:
            progress("Fitting again on all rows")
        final = fit_copy(chosen, X, y) if refit else fitted
    final.fitted_on_ = (
        f"all {len(y):,} rows; the held-out figures are those of a model fitted on {len(train):,} of them"
        if refit
        else f"the {len(train):,} training rows only, so the held-out figures are its own"
    )
    notes += advice(X, threat, identifiers)
    return Assessment(final, report, notes, baselines, floor, weights, train, test, judged=fitted)
