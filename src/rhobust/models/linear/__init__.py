"""Linear models: exact margins, reading scikit-learn's, the solver and the estimator."""

from typing import TYPE_CHECKING, Any

from rhobust.models.base import layers_from_data

if TYPE_CHECKING:
    from rhobust.models.base import Classifier, Snapshot


def adapt(model: object, X: object) -> None:
    """Every linear model that is understood is a scikit-learn classifier already."""
    return None


def read(classifier: "Classifier") -> "Snapshot | None":
    """The classifier's weights, if it predicts by the highest linear score."""
    from rhobust.models.linear.readers import read_linear

    return read_linear(classifier)


def from_data(data: dict[str, Any]) -> "Snapshot":
    """The linear model in a model file."""
    from rhobust.models.linear.model import LinearModel

    [layer] = layers_from_data(data)
    return LinearModel(*layer)


def estimator_class() -> type:
    """``RobustLinearClassifier``."""
    from rhobust.models.linear.estimator import RobustLinearClassifier

    return RobustLinearClassifier
