"""Choosing between a linear model and a network."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

import rhobust
from rhobust._utils.arrays import Array, is_sparse
from rhobust._utils.errors import InputError
from rhobust._utils.labels import class_weights
from rhobust.evaluation.evaluate import evaluate
from rhobust.models.linear.estimator import RobustLinearClassifier
from rhobust.tabular.classifier import TableClassifier
from rhobust.workflow.split import held_out, take


def fit_copy(estimator: Any, X: Any, y: Array) -> Any:
    """A fitted copy, behind an encoder if X is a table."""
    return (TableClassifier(estimator) if isinstance(X, pd.DataFrame) else clone(estimator)).fit(X, y)


def network_like(linear: RobustLinearClassifier) -> Any:
    """The network estimator with the same settings."""
    if not linear.supremum:
        raise InputError("A network is always trained on the worst case. Leave out --plain (supremum=False).")
    shared = {"loss": linear.loss, "class_weight": linear.class_weight, "random_state": linear.random_state}
    return rhobust.RobustMLPClassifier(linear.threat, **shared)


def choose(linear: RobustLinearClassifier, X: Any, y: Array) -> tuple[str, str]:
    """ "linear" or "mlp", whichever certifies more rows that it has not seen, and a sentence that says so."""
    if is_sparse(X) or (linear.threat and (linear.threat.flips or linear.threat.lies)):
        return (
            "linear",
            "Chose the linear model, because networks take neither sparse rows nor flips or lies.",
        )
    kinds = {"linear": linear, "mlp": network_like(linear)}
    classes, labels, sizes = np.unique(y, return_inverse=True, return_counts=True)
    out = held_out(X, labels, 0.25, np.random.default_rng(linear.random_state + 1))
    inner, outer = np.flatnonzero(~out), np.flatnonzero(out)
    weights, errors = class_weights(linear.class_weight, classes, sizes)[labels[outer]], {}
    for kind, estimator in kinds.items():
        fitted = fit_copy(estimator, take(X, inner), y[inner])
        report = evaluate(fitted, take(X, outer), y[outer], attack=False, progress=False)
        errors[kind] = np.average(report.status != "safe", weights=weights)
    best = "mlp" if errors["mlp"] < errors["linear"] else "linear"
    return best, (
        f"Chose the {'network' if best == 'mlp' else 'linear model'} on a quarter of the training rows, where the "
        f"network's certified error was {errors['mlp']:.1%} and the linear model's {errors['linear']:.1%}."
    )
