"""Building an estimator of a named family, and choosing a family on training rows alone."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from rhobust._utils.arrays import Array, is_sparse
from rhobust._utils.errors import InputError
from rhobust._utils.frames import Rows, take
from rhobust.models.base import family
from rhobust.models.false_alarms import first_guess
from rhobust.tabular.classifier import TableClassifier
from rhobust.tabular.encoder import holds_messages
from rhobust.threat import Threat
from rhobust.workflow.judging import judge
from rhobust.workflow.split import folds, held_out
from rhobust.workflow.standing import deciding_weights

#: What "auto" chooses between. Neither needs Torch, so the choice is the same wherever it is made.
SIMPLE, FLEXIBLE = "linear", "trees"
#: With fewer rows, a validation says nothing and the simple family stands.
LEAST_ROWS = 30
#: The trial runs on a sample of at most this many rows, and ends once this many have been judged.
SAMPLE_ROWS, ENOUGH_JUDGED = 6000, 1200
FOLDS = 3
#: The lead, in standard errors, that trees need. Their splits fit a box exactly, so there they lose little
#: when they lose, and gain much when they win. Under other norms, and on words, either family may win by far.
LEAD_IN_A_BOX, LEAD_ELSEWHERE = -2.0, 1.0


@dataclass(frozen=True)
class Settings:
    """What ``compare`` hands to whichever estimator it fits."""

    threat: Threat
    loss: Any = None
    supremum: bool = True
    class_weight: Any = None
    max_false_alarms: float | None = None
    random_state: int | None = None
    n_jobs: int | None = None
    beat_rivals: bool = True

    def estimator(self, kind: str) -> Any:
        """An unfitted estimator of one family."""
        estimator = family(kind).estimator_class()()
        known = estimator.get_params(deep=False)
        if not self.supremum and "supremum" not in known:
            raise InputError(
                "Only the linear model can be trained on the plain score, and not its worst case."
            )
        return estimator.set_params(**{name: value for name, value in vars(self).items() if name in known})


@dataclass(frozen=True)
class Choice:
    """The family chosen and, if there was a trial, each one's certified error on the ``rows`` that judged it."""

    kind: str
    errors: dict[str, float] | None = None
    rows: int = 0


def fit_copy(estimator: Any, X: Rows, y: Array, groups: Array | None = None) -> Any:
    """A fitted copy, behind an encoder if X is a table."""
    model = TableClassifier(estimator) if isinstance(X, pd.DataFrame) else clone(estimator)
    return model.fit(X, y) if groups is None else model.fit(X, y, groups=groups)


def choose(
    settings: Settings, X: Rows, y: Array, class_weights: dict | None = None, groups: Array | None = None
) -> Choice:
    """The family that certifies more rows that it has not seen, by the figure that will rank the models."""
    labels = pd.factorize(y)[0]
    units = len(y) if groups is None else len(np.unique(groups))
    if units < LEAST_ROWS or np.sort(np.bincount(labels))[-2] < FOLDS or not settings.supremum:
        return Choice(SIMPLE)
    threat = settings.threat.resolve(X)  # on all the rows, so that each trial meets the same attacker
    settings = replace(settings, beat_rivals=labels.max() < 2)  # with more classes it costs most of a trial
    random = np.random.default_rng(settings.random_state)
    if len(y) > SAMPLE_ROWS:
        sample = np.flatnonzero(~held_out(X, labels, 1 - SAMPLE_ROWS / len(y), random))
        X, y, labels, groups = (
            take(X, sample),
            y[sample],
            labels[sample],
            None if groups is None else groups[sample],
        )

    numbers = folds(X, labels, FOLDS, random, groups)
    trials = []
    for fold in range(FOLDS - 1, -1, -1):
        trials.append(_trial(settings, threat, X, y, numbers == fold, class_weights))
        if np.sum(numbers >= fold) >= ENOUGH_JUDGED:
            break
    simple, flexible, weights = np.hstack(trials)

    gains = weights * (simple - flexible)
    in_a_box = threat.p == math.inf and threat.dial != "flips" and not _has_words(X)
    is_flexible = gains.sum() > (LEAD_IN_A_BOX if in_a_box else LEAD_ELSEWHERE) * np.linalg.norm(gains)
    errors = {SIMPLE: np.average(simple, weights=weights), FLEXIBLE: np.average(flexible, weights=weights)}
    return Choice(FLEXIBLE if is_flexible else SIMPLE, errors, len(weights))


def _weights_for(rate: float, threat: Threat, y: Array) -> dict[Any, float]:
    classes, sizes = np.unique(y, return_counts=True)
    movers = threat.movers(classes)
    weights = np.where(movers, 1, first_guess(rate) * sizes[movers].sum() / sizes[~movers].sum())
    return dict(zip(classes.tolist(), weights / np.average(weights, weights=sizes), strict=True))


def _has_words(X: Rows) -> bool:
    if isinstance(X, pd.DataFrame):
        return any(holds_messages(cells) for _, cells in X.items())
    return is_sparse(X)


def _trial(
    settings: Settings, threat: Threat, X: Rows, y: Array, out: Array, class_weights: dict | None
) -> Array:
    """For the flagged rows: which each family leaves unproved when fitted on the others, and their weights.

    At a rate of false alarms, the first guess at the weights and a moved threshold stand in for the search.
    """
    inner, outer, rate = np.flatnonzero(~out), np.flatnonzero(out), settings.max_false_alarms
    changes = (
        {} if rate is None else {"max_false_alarms": None, "class_weight": _weights_for(rate, threat, y)}
    )
    unproved = []
    for kind in (SIMPLE, FLEXIBLE):
        estimator = settings.estimator(kind).set_params(threat=threat, **changes)
        model = fit_copy(estimator, take(X, inner), y[inner])
        report = judge(model, take(X, outer), y[outer], model.threat_, rate)
        unproved.append(report.status != "safe")
    return np.array([*unproved, deciding_weights(report, class_weights, rate is not None)])
