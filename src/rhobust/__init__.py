"""Classifiers that provably stay right when their inputs are nudged.

Names load on first use, so ``import rhobust`` itself costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rhobust import losses as losses
    from rhobust import theory as theory
    from rhobust.errors import InputError as InputError
    from rhobust.evaluation.floor import error_floor as error_floor
    from rhobust.evaluation.judge import evaluate as evaluate
    from rhobust.evaluation.scorer import robust_accuracy_scorer as robust_accuracy_scorer
    from rhobust.files.models import load_model as load_model
    from rhobust.files.models import save_model as save_model
    from rhobust.files.tables import read_table as read_table
    from rhobust.linear.estimator import RobustLinearClassifier as RobustLinearClassifier
    from rhobust.tabular.classifier import TableClassifier as TableClassifier
    from rhobust.threat import Threat as Threat
    from rhobust.torch.estimator import RobustMLPClassifier as RobustMLPClassifier
    from rhobust.workflow.comparison import compare as compare

__version__ = "0.1.0"

_HOMES = {
    "InputError": "errors",
    "RobustLinearClassifier": "linear.estimator",
    "RobustMLPClassifier": "torch.estimator",
    "TableClassifier": "tabular.classifier",
    "Threat": "threat",
    "compare": "workflow.comparison",
    "error_floor": "evaluation.floor",
    "evaluate": "evaluation.judge",
    "load_model": "files.models",
    "read_table": "files.tables",
    "robust_accuracy_scorer": "evaluation.scorer",
    "save_model": "files.models",
}
_MODULES = ("losses", "theory")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"rhobust.{name}")
    if name in _HOMES:
        return getattr(import_module(f"rhobust.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'rhobust' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_MODULES, "__version__"])
