"""Taking off what people wrap around a classifier: searches, pipelines, thresholds and calibration."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.floats import first_true
from rhobust.models.base import Snapshot, UnreadableError
from rhobust.tabular.preprocessing.steps import kind_of, pipeline_steps
from rhobust.threat import Threat

_SEARCHES = ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")
#: Thresholds are looked for among the scores up to this size, which is beyond any model's.
_LARGEST_SCORE = 1e30
#: A probability or a calibrator's input may be off by this many units in the last place.
_ULPS = 16

#: A wrapper's output for two classes, from the core model, its scores, and an error to add to each rounded value.
Response = Callable[[Snapshot, Array, float], Array]


def _own_score(core: Snapshot, scores: Array, error: float) -> Array:
    return scores + error * abs(scores)


def _own_probability(core: Snapshot, scores: Array, error: float) -> Array:
    return core.probability(scores) + error


@dataclass(frozen=True)
class Unwrapped:
    """A classifier as preprocessing ``steps``, a ``core`` model, and a rule that turns its score into a class.

    Attributes:
        probability: the outermost ``predict_proba`` of the second class.
        is_second: where a threshold or calibration decides, whether it picks the second class.
    """

    core: Any
    steps: tuple[Any, ...] = ()
    probability: Response = _own_probability
    is_second: Response | None = None

    def thresholded(self, snapshot: Snapshot, precision: float) -> tuple[Snapshot, float]:
        """The core's snapshot with the rule built in, and how far rounding leaves its threshold in doubt."""
        is_second = self.is_second
        assert is_second is not None
        limits = np.array([[-_LARGEST_SCORE], [_LARGEST_SCORE]])
        earliest, latest = (
            first_true(lambda scores, error=error: is_second(snapshot, scores, error), *limits).item()  # type: ignore[misc]
            for error in (_ULPS * precision, -_ULPS * precision)
        )
        return snapshot.shifted(np.array([0, -(earliest + latest) / 2])), (latest - earliest) / 2


def chosen_model(model: Any) -> Any:
    """The model inside a fitted search, a ``FrozenEstimator`` or a pipeline of one step, which only pass it on."""
    kind = kind_of(model)
    if kind in _SEARCHES and hasattr(model, "best_estimator_"):
        return chosen_model(model.best_estimator_)
    if kind == "FrozenEstimator":
        return chosen_model(model.estimator)
    if kind == "Pipeline" and not pipeline_steps(model)[:-1]:
        return chosen_model(model.steps[-1][1])
    return model


def own_threat(model: Any) -> Threat | None:
    """The threat that one of rhobust's estimators was fitted under, also behind a threshold or a calibration."""
    model = chosen_model(model)
    if kind_of(model) in ("FixedThresholdClassifier", "TunedThresholdClassifierCV"):
        return own_threat(getattr(model, "estimator_", model.estimator))
    if kind_of(model) == "CalibratedClassifierCV":
        return own_threat(model.calibrated_classifiers_[0].estimator)
    threat = getattr(model, "threat_", None)
    return threat if isinstance(threat, Threat) else None


def unwrap(model: Any) -> Unwrapped:
    """The parts of a fitted classifier. ``UnreadableError`` for a wrapper whose decision has no one threshold."""
    model = chosen_model(model)
    if replaced := [
        name for name in ("predict", "decision_function", "predict_proba") if name in _own_names(model)
    ]:
        raise UnreadableError(f"this {type(model).__name__} has had its {replaced[0]} replaced")
    kind = kind_of(model)
    if kind == "Pipeline":
        *steps, last = pipeline_steps(model)
        inner = unwrap(last)
        return replace(inner, steps=(*steps, *inner.steps))
    if kind == "FixedThresholdClassifier":
        return _with_threshold(model, model.threshold, model.pos_label)
    if kind == "TunedThresholdClassifierCV":
        return _with_threshold(model, model.best_threshold_, model._curve_scorer._get_pos_label())
    if kind == "CalibratedClassifierCV":
        return _calibrated(model)
    if kind == "BernoulliNB" and model.binarize is not None:
        from sklearn.preprocessing import Binarizer

        return Unwrapped(copy.copy(model).set_params(binarize=None), (Binarizer(threshold=model.binarize),))
    return Unwrapped(model)


def _own_names(model: object) -> dict[str, Any]:
    return getattr(model, "__dict__", {})


def _with_threshold(wrapper: Any, threshold: float | str, positive: Any) -> Unwrapped:
    """scikit-learn predicts the positive class where that class's response is at least the threshold."""
    estimator = getattr(wrapper, "estimator_", wrapper.estimator)
    inner, method = unwrap(estimator), wrapper.response_method
    by_probability = method == "predict_proba" or (method == "auto" and hasattr(estimator, "predict_proba"))
    response = inner.probability if by_probability else _own_score
    cut = (0.5 if by_probability else 0.0) if isinstance(threshold, str) else threshold
    first_is_positive = positive is not None and positive == estimator.classes_[0]

    def is_second(core: Snapshot, scores: Array, error: float) -> Array:
        second = response(core, scores, error)
        if first_is_positive:
            return (1 - second if by_probability else -second) < cut
        return second >= cut

    return replace(inner, is_second=is_second)


def _calibrated(wrapper: Any) -> Unwrapped:
    """One rising calibrator only moves the threshold. The mean of several models' probabilities is another model."""
    if len(wrapper.calibrated_classifiers_) > 1:
        raise UnreadableError(
            f"this CalibratedClassifierCV averages {len(wrapper.calibrated_classifiers_)} models; "
            "with ensemble=False it has one, and can be proved"
        )
    [member] = wrapper.calibrated_classifiers_
    inner, calibrator = unwrap(member.estimator), member.calibrators[0]
    by_score = hasattr(member.estimator, "decision_function")
    if len(wrapper.classes_) > 2:
        if member.method != "temperature":
            raise UnreadableError("calibrating each of several classes by itself changes which one wins")
        return inner  # one temperature for all classes keeps their order
    if member.method == "sigmoid" and calibrator.a_ > 0:
        raise UnreadableError("the calibration reverses the order of the model's scores")
    response = _own_score if by_score else inner.probability

    def probability(core: Snapshot, scores: Array, error: float) -> Array:
        responses = response(core, scores, error)
        if member.method == "isotonic":  # its plateaus are exact, and one may lie right on the threshold
            return calibrator.predict(responses + error)
        if member.method == "sigmoid":
            return calibrator.predict(responses) + error
        both = responses[:, None] if by_score else np.column_stack([1 - responses, responses]).clip(0, 1)
        return calibrator.predict(both)[:, 1] + error

    def is_second(core: Snapshot, scores: Array, error: float) -> Array:
        second = probability(core, scores, error)
        return second > 1 - second

    return replace(inner, probability=probability, is_second=is_second)
