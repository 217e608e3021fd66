"""Classifiers that provably stay right when their inputs are nudged.

Names load on first use, so ``import rhobust`` itself costs nothing.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from rhobust._utils.lazy import lazy_names

if TYPE_CHECKING:
    from rhobust import losses as losses
    from rhobust import theory as theory
    from rhobust._utils.errors import InputError as InputError
    from rhobust.evaluation.evaluate import evaluate as evaluate
    from rhobust.evaluation.floor import error_floor as error_floor
    from rhobust.evaluation.scorer import robust_accuracy_scorer as robust_accuracy_scorer
    from rhobust.io.models import load_model as load_model
    from rhobust.io.models import save_model as save_model
    from rhobust.io.tables import read_table as read_table
    from rhobust.models.linear.estimator import RobustLinearClassifier as RobustLinearClassifier
    from rhobust.models.network.estimator import RobustMLPClassifier as RobustMLPClassifier
    from rhobust.models.trees.estimator import RobustBoostingClassifier as RobustBoostingClassifier
    from rhobust.reporting.page import write_report as write_report
    from rhobust.tabular.classifier import TableClassifier as TableClassifier
    from rhobust.threat import Threat as Threat
    from rhobust.workflow.comparison import compare as compare
    from rhobust.workflow.radii import sweep as sweep
    from rhobust.workflow.reasons import explain as explain

__version__ = "0.1.0"

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "_utils.errors": ["InputError"],
        "evaluation.floor": ["error_floor"],
        "evaluation.evaluate": ["evaluate"],
        "evaluation.scorer": ["robust_accuracy_scorer"],
        "io.models": ["load_model", "save_model"],
        "io.tables": ["read_table"],
        "models.linear.estimator": ["RobustLinearClassifier"],
        "losses": ["losses"],
        "reporting.page": ["write_report"],
        "tabular.classifier": ["TableClassifier"],
        "theory": ["theory"],
        "threat": ["Threat"],
        "models.network.estimator": ["RobustMLPClassifier"],
        "models.trees.estimator": ["RobustBoostingClassifier"],
        "workflow.comparison": ["compare"],
        "workflow.radii": ["sweep"],
        "workflow.reasons": ["explain"],
    },
)

#: Without ``RobustMLPClassifier`` where Torch is not installed, so that ``import *`` works there too.
__all__ = [name for name in __dir__() if name != "RobustMLPClassifier" or find_spec("torch")]
