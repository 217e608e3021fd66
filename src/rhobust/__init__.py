"""Classifiers that provably stay right when their inputs are nudged.

Names load on first use, so ``import rhobust`` itself costs nothing.
"""

from typing import TYPE_CHECKING

from rhobust.lazy import lazy_names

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
    from rhobust.plots.page import write_report as write_report
    from rhobust.tabular.classifier import TableClassifier as TableClassifier
    from rhobust.threat import Threat as Threat
    from rhobust.torch.estimator import RobustMLPClassifier as RobustMLPClassifier
    from rhobust.workflow.comparison import compare as compare
    from rhobust.workflow.radii import sweep as sweep

__version__ = "0.1.0"

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "errors": ["InputError"],
        "evaluation.floor": ["error_floor"],
        "evaluation.judge": ["evaluate"],
        "evaluation.scorer": ["robust_accuracy_scorer"],
        "files.models": ["load_model", "save_model"],
        "files.tables": ["read_table"],
        "linear.estimator": ["RobustLinearClassifier"],
        "losses": ["losses"],
        "plots.page": ["write_report"],
        "tabular.classifier": ["TableClassifier"],
        "theory": ["theory"],
        "threat": ["Threat"],
        "torch.estimator": ["RobustMLPClassifier"],
        "workflow.comparison": ["compare"],
        "workflow.radii": ["sweep"],
    },
)
