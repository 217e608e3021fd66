"""Each kind of network as a snapshot."""

import pickle
import random
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rhobust.models.base import Snapshot, UnreadableError, runs_as
from rhobust.models.network.classifier import EXAMPLES, ModuleClassifier, repeated
from rhobust.models.network.model import Network, OpaqueNetwork, dense_network
from rhobust.models.network.operators.activations import ReLU, Sigmoid, Tanh
from rhobust.models.network.reading.tracing import Trace, trace
from rhobust.models.network.running import untouched
from rhobust.models.network.scores import as_scores

if TYPE_CHECKING:
    from sklearn.neural_network import MLPClassifier

    from rhobust.models.network.estimator import RobustMLPClassifier

_SKLEARN_ACTIVATIONS = {"identity": None, "relu": ReLU(), "logistic": Sigmoid(), "tanh": Tanh()}
_RANDOM = "the model is random, or changes from one call to the next"
#: A trace is checked on the examples, and on copies scaled by this first and last factor, which it has not seen.
_FADING = (0.9, 0.3)
#: Its scores may be off by this many times the root of one rounding: that leaves about half of the digits alike,
#: where rounding leaves far more and another function leaves few.
_MISMATCH = 4


def read_module(classifier: ModuleClassifier) -> Snapshot:
    """The graph of what the module really runs, or the module itself if that cannot be proved."""
    with untouched(classifier.module):
        try:
            if _is_random(classifier):
                raise UnreadableError(_RANDOM)
            recorded = trace(classifier.module.once, classifier.batch())
            return traced_network(recorded, classifier.scores, classifier.examples)
        except UnreadableError as obstacle:
            return OpaqueNetwork(classifier, str(obstacle))


def traced_network(recorded: Trace, real_scores: Callable[[Tensor], Tensor], examples: Tensor) -> Network:
    """The network of a trace, once it has given the model's real scores on other rows than it was made from."""
    if recorded.draws:
        raise UnreadableError(_RANDOM)
    graph, tie = recorded.decision()
    dtype, rows = recorded.builder.dtype, repeated(examples, EXAMPLES)
    fading = torch.linspace(*_FADING, EXAMPLES).to(rows).reshape(-1, *[1] * (rows.dim() - 1))
    rows = torch.cat([rows, fading * rows])
    real, outputs = real_scores(rows), recorded.graph(rows.reshape(len(rows), -1).to(dtype))
    read = as_scores(outputs, len(rows), recorded.threshold).to(real)
    share = _MISMATCH * max(node.precision.of_sum(1) for node in graph.nodes) ** 0.5
    tolerance = share * float(real.nan_to_num(0, 0, 0).abs().max())
    if not torch.allclose(read, real, rtol=0, atol=tolerance, equal_nan=True):
        raise UnreadableError("the model's scores differ from those of the operators that it was seen to run")
    return Network(graph, tuple(examples.shape[1:]), dtype, examples.dtype, examples.device, tie)


def _is_random(classifier: ModuleClassifier) -> bool:
    """Whether a call draws from one of the global generators, or gives other scores than the call before."""
    device = classifier.place["device"]

    def states() -> bytes:
        on_device = (
            torch.get_rng_state()
            if device.type == "cpu"
            else getattr(torch, device.type).get_rng_state(device)
        )
        generators = (torch.get_rng_state().tolist(), on_device.tolist(), random.getstate())
        return pickle.dumps((generators, np.random.get_state()))  # noqa: NPY002

    before, first = states(), classifier.scores(classifier.examples).clone()
    second = classifier.scores(classifier.examples)
    return states() != before or not torch.allclose(first, second, 0, 0, equal_nan=True)


def read_estimator(estimator: "RobustMLPClassifier") -> Snapshot:
    from rhobust.models.network.estimator import RobustMLPClassifier

    _refuse_overrides(estimator, RobustMLPClassifier)
    return estimator.snapshot()


def read_sklearn(model: "MLPClassifier") -> Snapshot:
    from sklearn.neural_network import MLPClassifier

    if type(model) is not MLPClassifier:
        raise UnreadableError(f"{type(model).__name__} may not predict as MLPClassifier does")
    _refuse_overrides(model, MLPClassifier)
    if model._label_binarizer.y_type_.startswith("multilabel") or len(model.classes_) < 2:
        raise UnreadableError("this MLPClassifier does not choose one of several classes")
    layers = [(weights.T, offsets) for weights, offsets in zip(model.coefs_, model.intercepts_, strict=True)]
    return dense_network(layers, _SKLEARN_ACTIVATIONS[model.activation], squashed=True)


def _refuse_overrides(model: object, kind: type) -> None:
    if not runs_as(model, kind):
        raise UnreadableError(f"this {type(model).__name__} replaces a method of {kind.__name__}")
