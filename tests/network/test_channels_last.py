"""Holding images cell by cell changes the order of a graph's units, and nothing else."""

import pytest
import torch
from torch import nn

from rhobust import Threat
from rhobust.models.network.bounds import intervals
from rhobust.models.network.bounds.channels_last import channels_last
from rhobust.models.network.operators.affine import Convolution
from rhobust.models.network.reading.live import LiveGraph
from rhobust.threat.steps import Neighbourhood
from tests.network.modules import BLOCKS, SHAPE, Written, network_of, with_statistics


@pytest.mark.parametrize("name", BLOCKS)
def test_the_scores_are_the_modules(name):
    model, x = network_of(["relu", name, "convolution", "relu"], 0).double(), torch.rand(3, *SHAPE).double()
    torch.testing.assert_close(channels_last(LiveGraph(model, x).graph())(x.flatten(1)), model(x))


@pytest.mark.parametrize("norm", ["inf", 2])
def test_bounds_penalty_and_gradients_are_those_of_the_usual_order(norm, monkeypatch):
    torch.manual_seed(0)
    skip = Written(lambda x, layer: (x + layer(x)).relu(), nn.Conv2d(3, 3, 3, padding=1))
    front = [nn.Conv2d(1, 3, 2), with_statistics(nn.BatchNorm2d(3)), nn.ReLU(), skip]
    model = nn.Sequential(*front, nn.Conv2d(3, 2, 2), nn.Flatten(), nn.Linear(12, 3)).eval().double()
    x, y = torch.rand(6, 1, 4, 5).double(), torch.arange(6) % 3
    live, around = LiveGraph(model, x), Neighbourhood.around(x.flatten(1), Threat(1, norm).region((1, 4, 5)))
    operators = [node.operator for node in channels_last(live.graph()).nodes]
    assert [each.channels_last for each in operators if isinstance(each, Convolution)] == [(True, True)] * 3

    def outcome():
        found = intervals.Intervals(live.graph(), around)
        margins, dormancy = found.margins(y), found.dormancy()
        assert dormancy > 0
        return margins, dormancy, torch.autograd.grad(margins.amin(1).sum() + dormancy, [*model.parameters()])

    reordered = outcome()
    monkeypatch.setattr(intervals, "channels_last", lambda graph: graph)
    torch.testing.assert_close(reordered, outcome())
