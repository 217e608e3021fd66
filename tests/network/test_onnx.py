"""ONNX files against ONNX Runtime, and against the modules that they were exported from."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper

from rhobust import InputError, Threat, evaluate
from rhobust.models import network
from tests.network.modules import SHAPE, Written, network_of, relu_network

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning"
)
RANDOM = np.random.default_rng(0)


def export(model, x, path, batch=1, opset=17):
    axes = None if batch else {"x": {0: "batch"}}
    torch.onnx.export(
        model, x[: batch or 2], path, input_names=["x"], dynamic_axes=axes, opset_version=opset, dynamo=False
    )
    return path


def assert_read_exactly(path, x):
    classifier = copy.deepcopy(network.adapt(path, x))
    scores = network.read(classifier).scores(x.reshape(len(x), -1))
    np.testing.assert_allclose(scores, classifier.decision_function(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("blocks", "batch", "opset"),
    [
        (["residual", "batch norm", "relu6", "concatenation"], 1, 9),
        (["gelu", "silu", "prelu", "reductions", "last axis"], None, 17),
        (["gelu", "tanh gelu", "hardswish", "elu", "abs", "reflected"], 3, 20),
        (["leaky", "clamp", "tanh", "1d", "dropout", "square", "from the left"], None, 13),
    ],
)
def test_exported_modules_are_read(blocks, batch, opset, tmp_path):
    x = torch.rand(5, *SHAPE)
    assert_read_exactly(export(network_of(blocks, 0), x, tmp_path / "net.onnx", batch, opset), x.numpy())


def single(operator, path, *constants, opset=18, **attributes):
    """A model of one operator on (1, 2, 5, 6), whose result is flattened into the scores."""
    names = [f"c{at}" for at in range(len(constants))]
    nodes = [
        helper.make_node(operator, ["x", *names], ["z"], **attributes),
        helper.make_node("Flatten", ["z"], ["y"], axis=0),
    ]
    arrays = (np.asarray(c, np.float32 if np.asarray(c).dtype.kind == "f" else np.int64) for c in constants)
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("x", [1, 2, 5, 6]), ("y", None))
    ]
    graph = helper.make_graph(nodes, "net", *ends, list(map(numpy_helper.from_array, arrays, names)))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9), path)
    return path


@pytest.mark.parametrize(
    ("operator", "constants", "attributes"),
    [
        ("Conv", [RANDOM.normal(size=(3, 2, 2, 3))], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        ("Conv", [RANDOM.normal(size=(3, 2, 2, 3))], {"auto_pad": "SAME_LOWER"}),
        ("Conv", [RANDOM.normal(size=(2, 1, 2, 2))], {"pads": [0, 1, 2, 0], "group": 2, "dilations": [2, 1]}),
        ("MaxPool", [], {"kernel_shape": [2, 3], "pads": [1, 0, 0, 2], "strides": [2, 2]}),
        ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("AveragePool", [], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
        ("GlobalMaxPool", [], {}),
        ("ReduceSum", [[-1, 1]], {"keepdims": 0}),
        ("Slice", [[4, 1], [-9, 99], [2, -1], [-2, 2]], {}),
        ("Gather", [[[0, -1], [2, 2]]], {"axis": -2}),
        ("Pad", [[0, 0, 1, 0, 0, 1, 0, 2], 0.5], {}),
        ("Transpose", [], {}),
        ("Reshape", [[0, -1, 3]], {}),
        ("Unsqueeze", [[-1, 0]], {}),
        ("Min", [RANDOM.normal(size=6)], {}),
        ("HardSigmoid", [], {}),
    ],
)
def test_single_operators(operator, constants, attributes, tmp_path):
    x = 3 * np.random.default_rng(1).normal(size=(3, 2, 5, 6)).astype(np.float32)
    assert_read_exactly(single(operator, tmp_path / "net.onnx", *constants, **attributes), x)


@pytest.mark.parametrize(("outputs", "last"), [(3, lambda z: z.softmax(dim=1)), (1, torch.sigmoid)])
def test_a_file_gets_the_verdicts_of_its_module_also_on_flat_rows(outputs, last, tmp_path):
    model = Written(lambda x, net: last(net(x.flatten(1))), relu_network([6, 10, outputs], 0))
    x, path = torch.rand(40, 2, 3), tmp_path / "net.onnx"
    y = network.adapt(model, x).predict(x)
    expected = list(evaluate(model, x, y, Threat(0.05)).status)
    assert {"safe", "broken"} == set(expected)
    assert list(evaluate(export(model, x, path), x.numpy(), y, Threat(0.05)).status) == expected
    assert list(evaluate(str(path), x.flatten(1).double().numpy(), y, Threat(0.05)).status) == expected
    with pytest.raises(InputError, match=r"shape \(2, 3\)"):
        evaluate(path, x.mT, y, Threat(0.05))


def test_an_unknown_operator_is_named_and_the_file_is_attacked(tmp_path):
    model, x = Written(lambda x, net: net(x.sin()).sigmoid(), relu_network([2, 8, 1], 0)), torch.rand(20, 2)
    report = evaluate(
        export(model, x, tmp_path / "net.onnx"), x.numpy(), model(x)[:, 0].numpy() > 0.5, Threat(0.2)
    )
    assert report.certified_error is None and "Sin" in str(report)
    assert report.clean_error == 0 < report.attacked_error


def test_a_module_that_calls_onnx_runtime_is_attacked(tmp_path):
    inner, x = relu_network([2, 8, 3], 0), torch.rand(20, 2)
    session = onnxruntime.InferenceSession(export(inner, x, tmp_path / "net.onnx", batch=None))
    model = Written(lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0]))
    report, truth = (evaluate(each, x, inner(x).argmax(dim=1), Threat(0.1)) for each in (model, inner))
    assert report.certified_error is None and 0 < 0.8 * truth.certified_error <= report.attacked_error


def test_a_broken_file_is_named(tmp_path):
    (path := tmp_path / "net.onnx").write_text("not a model")
    with pytest.raises(InputError, match=r"net\.onnx is not an ONNX model"):
        evaluate(path, np.zeros((2, 2)), [0, 1], Threat(0.1))
