"""Every kind of bound against the values that the real module reaches."""

import numpy as np
import pytest
import torch
from torch import nn

from rhobust import Threat, evaluate
from rhobust.models import network
from rhobust.models.base import Case, Effort
from rhobust.models.network.bounds.coefficients import Whole, patch_layout
from rhobust.models.network.bounds.intervals import Intervals
from rhobust.models.network.bounds.relaxation import Relaxation, margin_functions
from rhobust.models.network.branching import tightening
from rhobust.models.network.branching.activation_splitting import branch_and_bound
from rhobust.models.network.branching.budget import Budget
from rhobust.models.network.branching.goals import Goals
from rhobust.models.network.branching.tightening import Tightener
from rhobust.models.network.operators import activations
from rhobust.models.network.operators.base import Box
from rhobust.models.network.precision import Precision
from rhobust.models.network.reading.live import LiveGraph
from rhobust.models.network.scores import rival_margins
from rhobust.threat.steps import Neighbourhood
from rhobust.torch import worst_case_input
from tests.network.modules import BLOCKS, SHAPE, Written, network_of, random_network, with_statistics
from tests.oracles import fixed_model

SMOOTH = ("Sigmoid", "Tanh", "Erf", "GELU", "TanhGELU", "SiLU", "ELU", "Square")


def graph_of(model, x):
    snapshot = network.read(network.adapt(model, x))
    assert hasattr(snapshot, "graph"), snapshot.obstacle
    return snapshot.graph


def margin_goals(relaxation, y):
    rows, rivals = (y[:, None] != torch.arange(3, device=y.device)).nonzero(as_tuple=True)
    functions = margin_functions(y[rows], rivals, 3, relaxation.around.x)
    return Goals(relaxation, relaxation.graph.output, rows, functions, torch.inf), (rows, rivals)


def linear_bounds(goals, intervals=False):
    return goals.relaxation.backward(
        goals.top, Whole(goals.functions, goals.rows), intervals=intervals
    ).bounds


@pytest.mark.parametrize("name", ["ReLU", *SMOOTH])
def test_lines_and_intervals_enclose_each_activation(name):
    torch.manual_seed(0)
    activation, middle = getattr(activations, name)(), 3 * torch.randn(1, 3000, dtype=torch.float64)
    half = 10 ** torch.empty_like(middle).uniform_(-9, 2) * (torch.arange(3000) > 10)
    box = Box(middle - half, middle + half)
    x = box.lower + (box.upper - box.lower) * torch.linspace(0, 1, 301, dtype=torch.float64)[:, None]
    values, lines, interval = activation(x), activation.lines(box), activation.interval(box)
    under = values - lines.lower_slope * x - lines.lower_intercept
    over = lines.upper_slope * x + lines.upper_intercept - values
    assert (
        min(under.min(), over.min(), (values - interval.lower).min(), (interval.upper - values).min())
        > -1e-11
    )
    assert (under.amin(dim=0).maximum(over.amin(dim=0)) < 0.01 * half + 1e-11).all(), (
        "a line misses the curve"
    )
    assert ((under + over).amax(dim=0) <= 2 * half**2 + 1e-11).all() or name == "ReLU"


@pytest.mark.parametrize("name", BLOCKS)
def test_at_radius_0_the_bounds_are_the_margins(name, device):
    model, x, y = (
        network_of([name], 0).to(device),
        torch.rand(4, *SHAPE, device=device),
        torch.arange(4, device=device) % 3,
    )
    around = Neighbourhood.around(x.flatten(1), Threat(0).region(SHAPE))
    with torch.no_grad():
        goals, pairs = margin_goals(Relaxation(graph_of(model, x), around).propagate(), y)
        shortfall = rival_margins(model(x), y)[pairs] - linear_bounds(goals)
    assert 0 < shortfall.min() <= shortfall.max() < 0.002


@pytest.mark.parametrize("kernel", ["conv", "matmul"])
def test_factors_that_are_cut_short_are_allowed_for(kernel, device, set_precision):
    libraries = (
        (torch.backends.cudnn, torch.backends.cuda) if device.type == "cuda" else [torch.backends.mkldnn] * 2
    )
    set_precision(getattr(libraries[kernel == "matmul"], kernel), "tf32")
    model, x = network_of(["residual"], 0).to(device), torch.rand(64, *SHAPE, device=device)
    around, y = Neighbourhood.around(x.flatten(1), Threat(0).region(SHAPE)), x.new_zeros(64).long()
    with torch.no_grad():
        goals, pairs = margin_goals(Relaxation(graph_of(model, x), around).propagate(), y)
        assert (rival_margins(model(x), y)[pairs] - linear_bounds(goals) > 0.002).all()


def test_a_convolution_may_run_as_a_matrix_product(set_precision):
    set_precision(torch.backends.mkldnn.matmul, "bf16")
    assert Precision.of(torch.float32, torch.device("cpu"), "conv").factor_unit == 2**-7


def test_proofs_do_not_convolve_by_winograds_method(monkeypatch):
    """Without oneDNN, Torch gives batches to NNPACK, where a huge pixel upsets outputs that do not read it."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    torch.manual_seed(0)
    model = Written(lambda x, layer: layer(x).relu()[:, :, 5, 5], nn.Conv2d(1, 2, 3)).requires_grad_(False)
    model.layers[0].bias.fill_(9)
    x, y = torch.rand(64, 1, 8, 8), torch.zeros(64).long()
    x[:, :, 3, 3] *= 1e6
    case = Case(x.flatten(1).numpy(), y.numpy(), Threat(0.001).region(x.shape[1:]), np.ones(2, bool))
    lower = network.read(network.adapt(model, x / 1e6)).bound(case, Effort(attack=False)).lower
    exact = rival_margins(model.double()(x.double()), y)[:, 1].numpy()
    assert (lower > 0).any() and (lower <= exact).all() and torch.backends.cudnn.enabled


def check_against_inputs(model, norm, seed, device):
    features, model = int(np.prod(SHAPE)), model.to(device)
    limits = {"bounds": (0, 1), "frozen": [0], "increase_only": [1]} if seed % 2 else {}
    radius = 0.1 * features ** (1 / Threat(1, norm).p)
    threat = Threat(radius, norm, scale=torch.rand(SHAPE).numpy() + 0.5, **limits)
    x, y = torch.rand(3, *SHAPE).to(device), torch.arange(3, device=device)
    graph, around = graph_of(model, x), Neighbourhood.around(x.flatten(1), threat.region(SHAPE))
    inputs = [around.inputs(around.best(torch.randn_like(around.x))).view_as(x) for _ in range(10)]
    inputs = torch.stack(
        inputs + [worst_case_input(model, x, (y + shift) % 3, threat, 10) for shift in range(3)]
    )
    with torch.no_grad():
        reached = (
            rival_margins(model(inputs.flatten(0, 1)), y.repeat(len(inputs)))
            .unflatten(0, (-1, 3))
            .amin(dim=0)
        )
        assert (Intervals(graph, around).margins(y) <= reached + 1e-5).all()
        relaxation = Relaxation(graph, around).propagate(Tightener(Budget(), 3e8))
        goals, pairs = margin_goals(relaxation, y)
        branched = branch_and_bound(goals, linear_bounds(goals), 1e9, Budget()).bounds
        assert (linear_bounds(goals, intervals=True) <= reached[pairs]).all()
        assert branched.isfinite().all() and (branched <= reached[pairs]).all()
        for at, box in relaxation.boxes.items():
            values = relaxation.graph.up_to(at)(inputs.flatten(0, 1).flatten(1)).unflatten(0, (-1, 3))
            assert (box.lower <= values + 1e-6).all() and (values <= box.upper + 1e-6).all()


@pytest.mark.parametrize("name", BLOCKS)
def test_no_input_is_outside_the_bounds_of_any_operator(name, device):
    check_against_inputs(network_of([name], 1), "inf", len(name), device)


@pytest.mark.parametrize("seed", range(10))
def test_no_input_is_outside_the_bounds_of_a_random_graph(seed, device):
    check_against_inputs(random_network(seed), ["inf", 2, "inf", 1, 1.5][seed % 5], seed, device)


@pytest.mark.parametrize("norm", [2, "inf"])
def test_patches_give_what_whole_layers_give(norm, monkeypatch, device):
    torch.manual_seed(0)

    def forward(x, first, norm, second, third, shortcut, head):
        x = norm(first((x - 0.5) / torch.linspace(1, 2, 26).to(x))).relu()
        x = nn.functional.max_pool2d(x, 2, 1)
        return head((third(second(x).tanh()) + shortcut(x)).relu().flatten(1))

    front = nn.Conv2d(2, 2, (3, 2), padding=(1, 0)), with_statistics(nn.BatchNorm2d(2))
    block = (
        nn.Conv2d(2, 4, 3, 2, 2, dilation=2, groups=2),
        nn.Conv2d(4, 3, 3, padding=1),
        nn.Conv2d(2, 3, 1, 2),
    )
    model, x = (
        Written(forward, *front, *block, nn.Linear(3 * 11 * 12, 3)).to(device),
        torch.rand(1, 2, 22, 26).to(device),
    )
    around = Neighbourhood.around(
        x.flatten(1).double(), Threat(0.02, norm, bounds=(0, 1)).region(x.shape[1:])
    )
    graph = graph_of(model, x).to(torch.float64)
    assert all(patch_layout(graph, graph.nodes[at].inputs[0]) for at in graph.activations(graph.output))
    patched = Relaxation(graph, around).propagate(Tightener(Budget(), 0))
    monkeypatch.setattr(tightening, "patch_layout", lambda *_: None)
    torch.testing.assert_close(
        patched.boxes, Relaxation(graph, around).propagate(Tightener(Budget(), 0)).boxes
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_allowance_covers_sums_that_lose_every_small_term(dtype):
    """From the left, 1 + u + u + … stays at 1, where u is just under half of the gap above 1."""
    count, small = 200, 0.99 * torch.finfo(dtype).eps / 2
    layer = nn.Linear(count + 1, 1, bias=False).to(dtype)
    layer.weight.data = torch.tensor([[1.0] + [small] * count], dtype=dtype)
    x = torch.ones(2, count + 1, dtype=dtype)
    graph = graph_of(layer, x).to(torch.float64)
    relaxation = Relaxation(graph, Neighbourhood.around(x.double(), Threat(0).region(count + 1))).propagate()
    bounds = relaxation.backward(1, Whole(torch.ones(2, 1, dtype=torch.float64), None)).bounds
    assert (relaxation.boxes[1].lower <= 1).all() and (bounds <= 1).all()
    assert (bounds > 1 - count * small / 2).all() or dtype == torch.bfloat16


@pytest.mark.parametrize("unit", [1e-6, 3e4, 1e7])
def test_a_ball_on_features_in_extreme_units_is_not_lost_to_underflow(unit):
    layer = nn.Linear(3, 2, bias=False).requires_grad_(False)
    layer.weight.copy_(torch.tensor([[0.03, 0.01, 0.0], [0.0, 0.02, 0.04]]) / unit)
    x = torch.zeros(2, 3)
    around = Neighbourhood.around(x, Threat(1, 1, scale=unit).region(3))
    upper = Relaxation(graph_of(layer, x), around).propagate().boxes[1].upper
    assert (upper >= torch.tensor([0.03, 0.04])).all() and (upper < 0.061).all()


@pytest.mark.parametrize("bounds", [None, (0, 1)])
@pytest.mark.parametrize(("classes", "norm"), [(2, 1), (3, 2), (3, 3), (30, "inf")])
def test_a_linear_module_gets_the_exact_answer(classes, norm, bounds):
    torch.manual_seed(classes)
    model, x = nn.Linear(8, classes).double(), torch.rand(150, 8).double()
    y, threat = model(x).argmax(dim=1), Threat(0.05, norm, bounds=bounds, decrease_only=[2])
    weights = [tensor.detach().numpy() for tensor in (model.weight, model.bias)]
    twin = fixed_model(*(np.diff(part, axis=0) if classes == 2 else part for part in weights))
    assert list(evaluate(model, x, y, threat).status) == list(
        evaluate(twin, x.numpy(), y.numpy(), threat).status
    )


@pytest.mark.parametrize("seed", range(4))
def test_training_bounds_follow_the_live_weights(seed, device):
    model = network_of(["last axis", "batch norm", *list(BLOCKS)[seed::9]], seed).to(device, torch.float64)
    x, y = torch.rand(4, *SHAPE).to(device, torch.float64), torch.arange(4, device=device) % 3
    live, around = LiveGraph(model, x), Neighbourhood.around(x.flatten(1), Threat(1e-7).region(SHAPE))
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    bounds, margins = Intervals(live.graph(), around).margins(y), rival_margins(model(x), y)
    torch.testing.assert_close(bounds, margins, atol=1e-3, rtol=0)
    gradients = (
        torch.autograd.grad(each.amin(dim=1).sum(), list(model.parameters()), materialize_grads=True)
        for each in (bounds, margins)
    )
    torch.testing.assert_close(*gradients, atol=1e-2, rtol=0)
