"""Networks: bounds, attacks, training and the estimator. The only package that imports Torch, on first use."""

import os
import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from rhobust._utils.errors import InputError, MissingTorchError
from rhobust.models.base import UnreadableError, layers_from_data

if TYPE_CHECKING:
    from rhobust.models.base import Classifier, Snapshot


def adapt(model: object, X: Any) -> "Classifier | None":
    """A Torch module, or the path of an ONNX file, as a classifier of rows like ``X``."""
    if _loaded("torch.nn", "Module", model):
        from rhobust.models.network.classifier import ModuleClassifier

        return ModuleClassifier(model, X)  # type: ignore[arg-type]
    if isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".onnx"):
        try:
            from rhobust.models.network.onnx_file import OnnxClassifier
        except ModuleNotFoundError:
            raise InputError(
                "ONNX files need the extra rhobust[onnx]. Run `pip install onnx onnxruntime torch`."
            ) from None
        return OnnxClassifier(model, X)
    return None


def read(classifier: Any) -> "Snapshot | None":
    """What ``adapt`` gave, a ``RobustMLPClassifier`` or scikit-learn's ``MLPClassifier``, as plain data."""
    if _loaded(f"{__name__}.classifier", "ModuleClassifier", classifier):
        return _readers().read_module(classifier)
    if _loaded(f"{__name__}.onnx_file", "OnnxClassifier", classifier):
        return classifier.read()
    if _loaded(f"{__name__}.estimator", "RobustMLPClassifier", classifier):
        return _readers().read_estimator(classifier)
    if _loaded("sklearn.neural_network", "MLPClassifier", classifier):
        return _readers().read_sklearn(classifier)
    return None


def from_data(data: dict[str, Any]) -> "Snapshot":
    """The network in a model file."""
    import_module(f"{__name__}.requires_torch")
    from rhobust.models.network.model import dense_network

    return dense_network(layers_from_data(data))


def estimator_class() -> type:
    """``RobustMLPClassifier``."""
    from rhobust.models.network.estimator import RobustMLPClassifier

    return RobustMLPClassifier


def _loaded(module: str, name: str, model: object) -> bool:
    """Whether ``model`` is of the named class, which it cannot be if that was never imported."""
    return isinstance(model, getattr(sys.modules.get(module), name, ()))


def _readers() -> ModuleType:
    try:
        import_module(f"{__name__}.requires_torch")
    except MissingTorchError:
        raise UnreadableError("bounds on a network need PyTorch; run `pip install torch`") from None
    return import_module(f"{__name__}.readers")
