"""Each kind of network as a snapshot."""

from typing import Any

import torch
from sklearn.neural_network import MLPClassifier

from rhobust.models.base import Snapshot, UnreadableError
from rhobust.models.network.chain import Chain, UnknownLayerError
from rhobust.models.network.classifier import ModuleClassifier
from rhobust.models.network.estimator import RobustMLPClassifier
from rhobust.models.network.model import Network, dense_network


def read_module(classifier: ModuleClassifier) -> Snapshot:
    place = classifier.place
    try:
        chain = Chain(classifier.module, classifier.example)
    except UnknownLayerError as error:
        return Network([], classifier.shape, place, classifier.module, f"the bounds do not know {error}")
    dtype = torch.promote_types(place["dtype"], torch.float32)
    with torch.no_grad():
        layers = [
            make(lambda value: value.detach().to(dtype, copy=True) if torch.is_tensor(value) else value)
            for make in chain._makers
        ]
    return Network(layers, classifier.shape, place)


def read_estimator(estimator: RobustMLPClassifier) -> Snapshot:
    for method in ("predict", "decision_function"):
        if getattr(type(estimator), method) is not getattr(RobustMLPClassifier, method):
            raise UnreadableError(f"{type(estimator).__name__} has a {method} of its own")
    return estimator.snapshot()


def read_sklearn(model: Any) -> Snapshot:
    if type(model) is not MLPClassifier or model.activation != "relu":
        raise UnreadableError(f"this {type(model).__name__} is not a plain ReLU network")
    return dense_network([(w.T, b) for w, b in zip(model.coefs_, model.intercepts_, strict=True)])
