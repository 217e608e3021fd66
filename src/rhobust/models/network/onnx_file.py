"""An ONNX file as a classifier, which ONNX Runtime runs, and as a network."""

import math
import os
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, listing
from rhobust.models.base import Snapshot, UnreadableError
from rhobust.models.network.classifier import EXAMPLES, as_tensor, repeated, scores_in_chunks
from rhobust.models.network.readers import traced_network
from rhobust.models.network.reading.onnx_operators import OnnxFunction
from rhobust.models.network.reading.tracing import Trace, trace
from rhobust.models.network.running import plain_arithmetic
from rhobust.models.network.scores import SCORE_NAMES, as_scores

_INPUT_TYPES = {
    "tensor(float)": torch.float32,
    "tensor(double)": torch.float64,
    "tensor(float16)": torch.float16,
}
_KEEP_PROBABILITIES = ("Identity", "Reshape", "Flatten", "Squeeze", "Cast", "Clip")
_ONLY_ERRORS = 3  # ONNX Runtime's level of logging


class OnnxClassifier:
    """The model in an ONNX file, on rows like ``X``. Rows that are flat, or go into a flat input, are reshaped."""

    positional_labels = True

    def __init__(self, path: str | os.PathLike, X: Any) -> None:
        try:
            self._model = onnx.load(path)
            inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        except OSError:
            raise
        except Exception as error:  # the two libraries have many kinds of error, with no common base
            raise InputError(f"{os.fspath(path)} is not an ONNX model that can be run: {error}") from None
        if len(inputs) != 1 or inputs[0].type not in _INPUT_TYPES or not inputs[0].shape:
            names = listing(each.name for each in inputs)
            raise InputError(
                f"An ONNX model must take one batch of floating-point rows, but this takes {names}."
            )
        self._input, self._output = inputs[0].name, _score_output(outputs)
        batch, *sides = (side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape)
        self._batch = batch
        self._examples = as_tensor(X)[:EXAMPLES].to("cpu", _INPUT_TYPES[inputs[0].type], copy=True)
        self._shape = _fitted_shape(tuple(self._examples.shape[1:]), sides)
        try:
            first = self._run(self._examples)
        except Exception as error:  # as above
            raise InputError(f"The model fails on a row of X, of shape {self._shape}: {error}") from None
        self.classes_ = np.arange(as_scores(first, len(first)).shape[1])
        self._threshold = self._single_threshold() if first.numel() == len(first) else 0.0

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ONLY_ERRORS
        options.intra_op_num_threads = torch.get_num_threads()
        return onnxruntime.InferenceSession(
            self._model.SerializeToString(), options, ["CPUExecutionProvider"]
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def _run(self, rows: Tensor) -> Tensor:
        rows = rows.to("cpu", self._examples.dtype).reshape(-1, *self._shape)
        size, outputs = self._batch or len(rows), []
        for part in rows.split(size):
            (output,) = self._session.run([self._output], {self._input: repeated(part, size).numpy()})
            if isinstance(output, list):  # scikit-learn's exporter gives a dictionary for each row
                output = np.array([list(row.values()) for row in output])
            outputs.append(output.reshape(1, -1) if self._batch == 1 else output[: len(part)])
        return torch.from_numpy(np.concatenate(outputs))

    def _scores(self, rows: Tensor) -> Tensor:
        return as_scores(self._run(rows), len(rows), self._threshold)

    def _trace(self) -> Trace:
        function = OnnxFunction(self._model, self._input, self._output)
        batch = repeated(self._examples, self._batch or 2)
        return trace(lambda rows: function(rows.reshape(-1, *self._shape)), batch)

    def _single_threshold(self) -> float:
        """½ if the single output is a probability: by its trace, or else by a sigmoid at the end."""
        try:
            return self._trace().threshold
        except UnreadableError:
            makers, name = {node.output[0]: node for node in self._model.graph.node}, self._output
            while name in makers and makers[name].op_type in _KEEP_PROBABILITIES:
                name = makers[name].input[0]
            return 0.5 if name in makers and makers[name].op_type == "Sigmoid" else 0.0

    def decision_function(self, X: Any) -> Array:
        """The output as (rows, classes). A single output comes after the threshold that it competes with."""
        return scores_in_chunks(self._scores, X)

    def predict(self, X: Any) -> Array:
        """The position of each row's highest score."""
        return self.decision_function(X).argmax(axis=1)

    def read(self) -> Snapshot:
        """The graph, checked against ONNX Runtime."""
        with plain_arithmetic(torch.device("cpu")):
            return traced_network(self._trace(), self._scores, self._examples)


def _score_output(outputs: list[onnxruntime.NodeArg]) -> str:
    """The output that holds the scores: by its name, or else the first with fractional numbers."""
    names = [each.name for each in outputs if "float" in each.type or "double" in each.type]
    if not names:
        raise InputError(
            "This ONNX model gives no scores, only labels. Export it with its scores or probabilities."
        )
    return next((name for name in SCORE_NAMES if name in names), names[0])


def _fitted_shape(given: tuple[int, ...], wanted: list[int | None]) -> tuple[int, ...]:
    """The shape in which rows go into the model. Its sides may be left open as None."""
    if None in wanted:
        return given
    sides = [[side for side in shape if side != 1] for shape in (given, wanted)]
    if math.prod(given) != math.prod(wanted) or (sides[0] != sides[1] and min(map(len, sides)) > 1):  # type: ignore[arg-type]
        raise InputError(f"The model takes rows of shape {tuple(wanted)}, but those of X have shape {given}.")
    return tuple(wanted)  # type: ignore[arg-type]
