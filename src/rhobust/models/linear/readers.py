"""scikit-learn's classifiers that predict by the highest linear score, as ``LinearModel``."""

from typing import Any

import numpy as np

from rhobust._utils.arrays import Array, dense
from rhobust._utils.errors import InputError
from rhobust.models.base import UnreadableError, runs_as
from rhobust.models.linear.estimator import RobustLinearClassifier
from rhobust.models.linear.model import LinearModel, Link

#: Outside ``sklearn.linear_model``. Classes are known by name, so that none has to be imported.
_WITH_COEFFICIENTS = ("LinearSVC", "SVC", "NuSVC", "LinearDiscriminantAnalysis")
_NAIVE_BAYES = ("MultinomialNB", "ComplementNB", "BernoulliNB")


def read_linear(classifier: Any) -> LinearModel | None:
    """None for any other kind of classifier. A subclass is another kind: it may predict as it likes."""
    if runs_as(classifier, RobustLinearClassifier):
        return classifier.snapshot()
    kind = type(classifier)
    if not kind.__module__.startswith("sklearn."):
        return None
    if kind.__name__ == "OneVsRestClassifier":
        return _one_against_the_rest(classifier)
    if kind.__name__ in _NAIVE_BAYES:
        return _model(*_log_likelihoods(classifier), "logistic")
    if kind.__name__ in ("SVC", "NuSVC") and (classifier.kernel != "linear" or len(classifier.classes_) > 2):
        raise UnreadableError(f"an {kind.__name__} is linear only with kernel='linear' and two classes")
    is_linear = kind.__module__.startswith("sklearn.linear_model.") and hasattr(kind, "decision_function")
    if is_linear or kind.__name__ in _WITH_COEFFICIENTS:
        return _model(np.atleast_2d(dense(classifier.coef_)), classifier.intercept_, _link(classifier))
    return None


def _model(coef: Array, intercept: Array | float, link: Link) -> LinearModel:
    intercept = np.broadcast_to(intercept, len(coef))
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise InputError("The model's weights hold NaN or infinite values, so nothing can be said of it.")
    return LinearModel(coef, intercept, link, single_precision=coef.dtype == np.float32)


def _link(classifier: Any) -> Link:
    name, loss = type(classifier).__name__, getattr(classifier, "loss", None)
    if getattr(classifier, "multi_class", None) == "multinomial":  # with two classes it doubles the score
        return None
    if name.startswith("LogisticRegression") or name == "LinearDiscriminantAnalysis" or loss == "log_loss":
        return "logistic"
    return "modified_huber" if loss == "modified_huber" else None


def _one_against_the_rest(classifier: Any) -> LinearModel | None:
    parts = [part for part in map(read_linear, classifier.estimators_) if part is not None]
    if len(parts) < len(classifier.estimators_):
        return None
    if not all(hasattr(part, "decision_function") for part in classifier.estimators_):
        raise UnreadableError("this OneVsRestClassifier compares probabilities, which round to ties")
    coef = np.vstack([part.coef for part in parts])
    intercept = np.concatenate([part.intercept for part in parts])
    single = any(part.single_precision for part in parts)
    return LinearModel(coef, intercept, parts[0].link, single_precision=single)


def _log_likelihoods(classifier: Any) -> tuple[Array, Array]:
    """The joint log-likelihood of naive Bayes, as one linear score for each class."""
    name, present = type(classifier).__name__, classifier.feature_log_prob_
    if name == "ComplementNB":
        return present, np.zeros(len(present))
    if name == "MultinomialNB":
        coef, intercept = present, classifier.class_log_prior_
    elif classifier.binarize is not None:
        raise UnreadableError("a BernoulliNB inside another classifier turns its features into 0 and 1 first")
    else:
        absent = np.log(1 - np.exp(present))
        coef, intercept = present - absent, classifier.class_log_prior_ + absent.sum(axis=1)
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise UnreadableError(f"this {name} gives some event a probability of exactly 0 or 1")
    return coef, intercept
