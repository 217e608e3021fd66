"""Our own booster."""

from typing import Any

from rhobust.models.trees.model import TreeEnsemble


def read_estimator(model: Any) -> TreeEnsemble:
    """The ensemble of a fitted ``RobustBoostingClassifier``."""
    return model.snapshot()
