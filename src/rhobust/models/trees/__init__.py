"""Tree ensembles: XGBoost's, LightGBM's, scikit-learn's and our own booster's."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rhobust.models.base import UnreadableError, runs_as

if TYPE_CHECKING:
    from rhobust.models.base import Classifier, Snapshot

#: (a library's module, a class in it): the module under ``readers`` and its function that reads the class.
#: A subclass comes before its parent.
_READERS = {
    ("xgboost", "XGBRFClassifier"): ("xgboost", "read_wrapper"),
    ("xgboost", "XGBClassifier"): ("xgboost", "read_wrapper"),
    ("lightgbm", "LGBMClassifier"): ("lightgbm", "read_wrapper"),
    ("sklearn.tree", "ExtraTreeClassifier"): ("sklearn", "read_tree"),
    ("sklearn.tree", "DecisionTreeClassifier"): ("sklearn", "read_tree"),
    ("sklearn.ensemble", "RandomForestClassifier"): ("sklearn", "read_forest"),
    ("sklearn.ensemble", "ExtraTreesClassifier"): ("sklearn", "read_forest"),
    ("sklearn.ensemble", "BaggingClassifier"): ("sklearn", "read_bagging"),
    ("sklearn.ensemble", "AdaBoostClassifier"): ("sklearn", "read_adaboost"),
    ("sklearn.ensemble", "GradientBoostingClassifier"): ("sklearn", "read_gradient_boosting"),
    ("sklearn.ensemble", "HistGradientBoostingClassifier"): ("sklearn", "read_histogram_boosting"),
    (f"{__name__}.readers.xgboost", "BoosterClassifier"): ("xgboost", "read_booster"),
    (f"{__name__}.readers.lightgbm", "BoosterClassifier"): ("lightgbm", "read_booster"),
    (f"{__name__}.estimator", "RobustBoostingClassifier"): ("own", "read_estimator"),
}


def adapt(model: object, X: Any) -> "Classifier | None":
    """XGBoost's or LightGBM's ``Booster``, or the path of its model file, as a classifier."""
    if isinstance(model, str | os.PathLike):
        return _reader("files", "open_model")(model, X)
    for library in ("xgboost", "lightgbm"):
        if isinstance(model, _imported(library, "Booster")):
            return _reader(library, "BoosterClassifier")(model, X)
    return None


def read(classifier: Any) -> "Snapshot | None":
    """A classifier that is made of trees, as plain data."""
    for (module, name), reader in _READERS.items():
        kind = _imported(module, name)
        if not isinstance(classifier, kind):
            continue
        if not runs_as(classifier, kind):
            raise UnreadableError(f"this {type(classifier).__name__} replaces a method of {name}")
        return _reader(*reader)(classifier)
    return None


def from_data(data: dict[str, Any]) -> "Snapshot":
    """The trees in a model file."""
    from rhobust.models.trees.model import TreeEnsemble

    return TreeEnsemble.from_data(data)


def estimator_class() -> type:
    """``RobustBoostingClassifier``."""
    return import_module(f"{__name__}.estimator").RobustBoostingClassifier


def _imported(module: str, name: str) -> Any:
    """A class for ``isinstance``. No model can be of one that was never imported, so nothing is imported here."""
    return getattr(sys.modules.get(module), name, ())


def _reader(module: str, name: str) -> Any:
    return getattr(import_module(f"{__name__}.readers.{module}"), name)
