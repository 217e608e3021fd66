import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from rhobust import Threat, evaluate
from rhobust.models.network.bounds import Bounds
from rhobust.models.network.chain import Chain
from rhobust.models.network.scores import rival_margins
from rhobust.models.network.windows import Patch
from rhobust.threat.steps import Neighbourhood
from rhobust.torch import worst_case_input
from tests.oracles import fixed_model


class Written(nn.Module):
    """A chain as people write one: normalisation by buffers, and functions in place of modules."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.rand(2, 1, 1))
        self.std = torch.rand(2) + 0.5
        self.first, self.second, self.head = (
            nn.Conv2d(2, 4, 3, 2, 1),
            nn.Conv2d(4, 4, 2, groups=2),
            nn.Linear(36, 3),
        )

    def forward(self, x):
        x = F.relu(self.first((x - self.mean) / self.std.view(2, 1, 1)))
        x = F.avg_pool2d(self.second(1 - 2 * x).relu(), 2)
        return F.log_softmax(self.head(F.dropout(x.view(x.size(0), -1), 0.5, self.training)), dim=1)


def with_statistics(norm):
    for tensor, (low, high) in zip(
        norm.state_dict().values(), [(-2, 2), (-1, 1), (-1, 1), (0.5, 2)], strict=False
    ):
        tensor.uniform_(low, high)
    return norm


NETWORKS = {
    "dense": lambda: (
        (6,),
        nn.Sequential(
            nn.Linear(6, 12), nn.ReLU(True), nn.Dropout(), nn.Linear(12, 9), nn.ReLU(), nn.Linear(9, 3)
        ),
    ),
    "norm": lambda: (
        (6,),
        nn.Sequential(
            with_statistics(nn.BatchNorm1d(6)),
            nn.Linear(6, 8),
            nn.Linear(8, 8),
            nn.ReLU(),
            nn.Linear(8, 3),
            nn.ReLU(),
        ),
    ),
    "images": lambda: (
        (1, 12, 12),
        nn.Sequential(
            nn.Conv2d(1, 3, 3, padding=1),
            with_statistics(nn.BatchNorm2d(3)),
            nn.ReLU(),
            nn.Conv2d(3, 4, 3, 2, 2, dilation=2),
            nn.ReLU(),
            nn.Conv2d(4, 4, 3, padding="same"),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(2),
            nn.Flatten(),
            nn.Linear(16, 3),
        ),
    ),
    "written": lambda: ((2, 14, 14), Written()),
}


def case(name, norm, seed):
    torch.manual_seed(seed)
    shape, model = NETWORKS[name]()
    features = int(np.prod(shape))
    radius = 0.08 * features ** (1 / Threat(1, norm).p)
    limits = {"bounds": (0, 1), "frozen": [0], "increase_only": [1]} if seed % 2 else {}
    threat = Threat(radius, norm, scale=torch.rand(shape).numpy() + 0.5, **limits)
    x, y = torch.rand(5, *shape), torch.arange(5) % 3
    return model.eval(), x, y, threat, Neighbourhood.around(x.flatten(1), threat.region(shape))


def bounds_of(model, x, around, tighten):
    return Bounds(Chain(model, x).layers(x.dtype), around, x.shape[1:], 1e-7).propagate(tighten)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("norm", [1, 1.5, 2, "inf"])
@pytest.mark.parametrize("name", NETWORKS)
def test_no_sampled_or_attacked_input_is_outside_the_bounds(name, norm, seed):
    model, x, y, threat, around = case(name, norm, seed)
    inputs = [around.inputs(around.best(torch.randn_like(around.x))).view_as(x) for _ in range(30)]
    inputs += [worst_case_input(model, x, (y + shift) % 3, threat, steps=20) for shift in range(3)]
    with torch.no_grad():
        reached = torch.stack([rival_margins(model(moved), y) for moved in inputs]).amin(dim=0)
        rivals, tight = reached < torch.inf, bounds_of(model, x, around, True)
        for bounds, method in itertools.product(
            (bounds_of(model, x, around, False), tight), ("interval", "linear", "tuned")
        ):
            assert torch.all(bounds.margins(y, rivals, method) <= reached)
        for values in inputs:
            for layer, box in zip(tight.layers, tight.boxes, strict=False):
                assert torch.all((values - box.centre).abs() <= box.spread * (1 + 1e-6) + 1e-6)
                values = layer(values) if callable(layer) else values.relu()


@pytest.mark.parametrize("name", NETWORKS)
def test_at_radius_0_the_bounds_are_the_margins(name):
    model, x, y, _, _ = case(name, 2, 0)
    around = Neighbourhood.around(x.flatten(1), Threat(0).region(x.shape[1:]))
    with torch.no_grad():
        margins = rival_margins(model(x), y)
        torch.testing.assert_close(
            bounds_of(model, x, around, True).margins(y, margins < torch.inf, "linear"),
            margins,
            atol=1e-3,
            rtol=0,
        )


@pytest.mark.parametrize("norm", [2, "inf"])
@pytest.mark.parametrize("name", ["images", "written"])
def test_patches_give_what_whole_layers_give(name, norm, monkeypatch):
    model, x, _, _, around = case(name, norm, 1)
    with torch.no_grad():
        patched = bounds_of(model, x, around, True)
        assert Patch.pays(patched.layers[:3], [box.centre.shape[1:] for box in patched.boxes])
        monkeypatch.setattr(Patch, "pays", lambda *_: False)
        for first, second in zip(patched.boxes, bounds_of(model, x, around, True).boxes, strict=True):
            torch.testing.assert_close(first.ends, second.ends, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("bounds", [None, (0, 1)])
@pytest.mark.parametrize("norm", [1, 2, 3, "inf"])
@pytest.mark.parametrize("classes", [2, 3, 15])
def test_a_linear_module_gets_the_exact_answer(classes, norm, bounds):
    torch.manual_seed(classes)
    model, x = nn.Linear(8, classes).double(), torch.rand(150, 8).double()
    y, threat = model(x).argmax(dim=1), Threat(0.1, norm, bounds=bounds, decrease_only=[2])
    weights = [tensor.detach().numpy() for tensor in (model.weight, model.bias)]
    twin = fixed_model(*(np.diff(part, axis=0) if classes == 2 else part for part in weights))
    assert (
        evaluate(model, x, y, threat).status.tolist()
        == evaluate(twin, x.numpy(), y.numpy(), threat).status.tolist()
    )


class Residual(nn.Linear):
    def forward(self, x):
        return x + super().forward(x)


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x) if x.sum() > 0 else -super().forward(x)


def hooked():
    layer = nn.Linear(2, 2)
    layer.register_forward_hook(lambda module, inputs, output: output.sin())
    return layer


@pytest.mark.parametrize(
    ("layer", "named"),
    [
        (nn.Tanh, "Tanh"),
        (lambda: nn.LayerNorm(2), "LayerNorm"),
        (lambda: nn.Sigmoid(), "Sigmoid"),
        (lambda: nn.BatchNorm1d(2, track_running_stats=False), "BatchNorm1d"),
        (lambda: Residual(2, 2), "not a chain"),
        (lambda: Branching(2, 2), "cannot trace"),
        (hooked, "hook"),
    ],
)
def test_any_other_layer_gives_no_certificate_and_is_named(layer, named):
    if named == "BatchNorm1d":
        model, x = nn.Sequential(layer(), nn.Flatten(), nn.Linear(6, 2)), torch.rand(4, 2, 3)
    else:
        model, x = nn.Sequential(layer(), nn.Linear(2, 2)), torch.rand(4, 2)
    report = evaluate(model, x, [0, 1, 0, 1], Threat(0.01))
    assert report.certified_error is None and named in str(report) and "safe" not in report.status
