"""Branch and bound against an exact mixed-integer program."""

import itertools
import time

import numpy as np
import pytest
import torch
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import nn

from rhobust import Threat
from rhobust.models import network
from rhobust.models.base import Case, Effort, least_margins
from rhobust.models.network.branching import activation_splitting, budget, tuning
from rhobust.models.network.verification import findings, proving, rationing
from tests.network.modules import SHAPE, network_of, relu_network


def least_margin(model, x, label, threat):
    """By a program on δ⁺, δ⁻, and an output and a switch for each ReLU."""
    layers = [
        (layer.weight.double().cpu().numpy(), layer.bias.double().cpu().numpy()) for layer in model[::2]
    ]
    n, hidden = len(x), sum(len(bias) for _, bias in layers[:-1])
    unit = np.eye(2 * n + 2 * hidden)
    slopes, offsets, used, big = unit[:n] - unit[n : 2 * n], x, 2 * n, np.ones(n)
    constraints = [LinearConstraint(unit[: 2 * n].sum(axis=0), ub=threat.radius)] if threat.p == 1 else []
    for weight, bias in layers[:-1]:
        slopes, offsets, big = weight @ slopes, weight @ offsets + bias, abs(weight) @ big + abs(bias)
        outputs, switches = unit[used : used + len(bias)], big[:, None] * unit[used + hidden :][: len(bias)]
        constraints += [
            LinearConstraint(outputs - slopes, lb=offsets),
            LinearConstraint(outputs - slopes + switches, ub=offsets + big),
            LinearConstraint(outputs - switches, ub=0),
        ]
        slopes, offsets, used = outputs, np.zeros(len(bias)), used + len(bias)
    slopes, offsets = layers[-1][0] @ slopes, layers[-1][0] @ offsets + layers[-1][1]
    ceilings = np.concatenate(
        [np.minimum([*(1 - x), *x], threat.radius), np.full(hidden, np.inf), np.ones(hidden)]
    )
    program = {"integrality": np.arange(len(unit)) >= 2 * n + hidden, "constraints": constraints}
    return min(
        milp(slopes[label] - slopes[rival], bounds=Bounds(0, ceilings), **program).fun
        + offsets[label]
        - offsets[rival]
        for rival in range(len(offsets))
        if rival != label
    )


def bound(model, x, threat, **effort):
    classifier = network.adapt(model, x)
    y, region = classifier.predict(x), threat.region(x.shape[1:])
    case = Case(x.flatten(1).numpy(), y, region, np.ones(len(classifier.classes_), bool))
    return y, network.read(classifier).bound(case, Effort(**effort))


def check_against_the_program(widths, threat, device, seed=0, rows=10):
    model, x = relu_network(widths, seed).to(device), torch.rand(rows, widths[0])
    y, margins = bound(model, x, threat)
    exact = np.array([least_margin(model, *row, threat) for row in zip(x.double().numpy(), y, strict=True)])
    assert (margins.lower <= exact + 1e-5).all() and (exact <= margins.upper + 1e-4).all()
    assert np.array_equal(margins.lower > 0, exact > 0) and np.array_equal(margins.upper <= 0, exact <= 0)
    found, moves = margins.found, margins.found.inputs.astype(float) - x.numpy()[margins.found.rows]
    assert (np.linalg.norm(moves, threat.p, axis=1) <= threat.radius).all()
    scores = network.adapt(model, x).decision_function(found.inputs)
    assert 0 < len(found.rows) < rows and (least_margins(scores, y[found.rows]) <= 0).all()


@pytest.fixture
def no_attack(monkeypatch):
    """Branching must find the counter-examples by itself."""
    monkeypatch.setattr(findings.Findings, "attack", lambda *_: None)
    monkeypatch.setattr(findings.Candidates, "polish", lambda *_: None)


@pytest.mark.parametrize(
    ("widths", "radius", "norm"),
    [([3, 8, 6, 3], 0.1, "inf"), ([12, 8, 6, 2], 0.08, "inf"), ([12, 6, 6, 2], 0.4, 1)],
)
def test_tiny_networks_are_decided_as_the_program_decides_them(widths, radius, norm, device, no_attack):
    check_against_the_program(widths, Threat(radius, norm, bounds=(0, 1)), device)


@pytest.mark.parametrize(("tuned", "seed"), [(True, 0), (False, 1)])
@pytest.mark.parametrize(("radius", "norm"), [(0.25, "inf"), (0.9, 1)])
def test_rows_on_the_brink_are_decided_also_by_linear_programs_alone(
    radius, norm, tuned, seed, no_attack, monkeypatch
):
    if not tuned:
        monkeypatch.setattr(tuning, "_RATE", 0)
    solved, solve = [], activation_splitting.solve_leaves
    monkeypatch.setattr(
        activation_splitting, "solve_leaves", lambda *given: solved.append(len(given[1])) or solve(*given)
    )
    threat = Threat(radius, norm, bounds=(0, 1))
    for margin in (1e-4, -1e-4):
        model, x = relu_network([10, 5, 4, 2], seed).double(), torch.rand(1, 10).double()
        model[-1].bias[0] += margin - least_margin(model, x[0].numpy(), 0, threat)
        margins = bound(model, x, threat)[1]
        assert margins.lower[0] > 0 if margin > 0 else margins.upper[0] <= 0
    assert sum(solved) or tuned


@pytest.mark.parametrize(("radius", "norm"), [(0.1, "inf"), (0.13, 2)])
def test_halving_the_inputs_decides_by_itself(radius, norm, device, no_attack, monkeypatch):
    model, x, threat = relu_network([2, 24, 24, 3], 2).to(device), torch.rand(30, 2), Threat(radius, norm)
    model[1] = nn.GELU()
    monkeypatch.setattr(proving.Attempt, "_on_activations", lambda self, *_, **__: self.problems.rows >= 0)
    y, margins = bound(model, x, threat)
    grid = torch.cartesian_prod(*[torch.linspace(-radius, radius, 61)] * 2)
    near = (x[:, None] + grid[grid.norm(threat.p, dim=1) <= radius]).flatten(0, 1)
    scores = network.adapt(model, x).decision_function(near)
    reached = least_margins(scores, y.repeat(len(near) // len(x))).reshape(len(x), -1).min(axis=1)
    assert (margins.lower <= reached).all() and ((margins.lower > 0) | (margins.upper <= 0)).all()
    assert 0 < (reached > 0).sum() < len(x)


def test_branching_decides_rows_on_smooth_and_pooling_layers(device, monkeypatch):
    model, x = network_of(["tanh", "residual", "max pool", "leaky"], 5).to(device), torch.rand(30, *SHAPE)
    model[-1].bias.data -= model(x.to(device)).mean(dim=0).detach()
    monkeypatch.setattr(rationing, "default_work", lambda *_: 4e9)
    after = bound(model, x, Threat(0.03))[1]
    monkeypatch.setattr(rationing, "default_work", lambda *_: 1)
    before = bound(model, x, Threat(0.03))[1]
    assert (before.lower <= after.lower).all() and (before.lower > 0).sum() < (after.lower > 0).sum()


def test_the_default_work_is_repeatable_and_can_show_its_progress(capsys, monkeypatch):
    monkeypatch.setattr(rationing, "default_work", lambda *_: 3e9)
    model, x = relu_network([12, 16, 16, 3], 0), torch.rand(12, 12)
    first, second = (bound(model, x, Threat(0.06), progress=shown)[1] for shown in (False, True))
    assert np.array_equal(first.lower, second.lower) and not capsys.readouterr().out


@pytest.mark.parametrize("ticks", [0, 30, 600])
def test_work_stops_soon_after_the_deadline_and_stays_sound(ticks, monkeypatch):
    """On a clock that moves on by 1 with each batch of passes."""
    model, x, clock = relu_network([20, 40, 40, 40, 3], 0), torch.rand(20, 20), itertools.count(1)
    now, spend = [0], budget.Budget.spend
    monkeypatch.setattr(budget.Budget, "spend", lambda *a, **k: now.append(next(clock)) or spend(*a, **k))
    monkeypatch.setattr(time, "monotonic", lambda: now[-1])
    margins = bound(model, x, Threat(0.05), deadline=ticks)[1]
    assert ticks <= now[-1] <= ticks + 8 and ((margins.lower <= 0) & (margins.upper > 0)).any()
    assert (margins.lower > 0).sum() <= (bound(model, x, Threat(0.05), certify=False)[1].upper > 0).sum()


def test_branches_stay_within_their_memory(monkeypatch):
    monkeypatch.setattr(activation_splitting, "_MOST_BYTES", 20_000)
    held, first = [], activation_splitting._first_of_each_goal

    def watched(branches, *given, **named):
        held.append(sum(field.nbytes for field in vars(branches).values()))
        return first(branches, *given, **named)

    monkeypatch.setattr(activation_splitting, "_first_of_each_goal", watched)
    monkeypatch.setattr(rationing, "default_work", lambda *_: 5e9)
    bound(relu_network([20, 40, 40, 3], 0), torch.rand(6, 20), Threat(0.06))
    assert 10_000 < max(held) <= 20_000


@pytest.mark.parametrize("seed", range(2))
def test_one_flip_on_top_of_the_radius_against_a_grid(seed, device):
    model, x = relu_network([5, 12, 8, 2], seed).to(device), torch.rand(40, 5)
    x[:, 2:] = x[:, 2:].round()
    threat = Threat(0.05, scale=[1, 1, 0, 0, 0], flips=1, binary=[2, 3, 4])
    y, margins = bound(model, x, threat)
    moves = nn.functional.pad(torch.cartesian_prod(*[torch.linspace(-0.05, 0.05, 15)] * 2), (0, 3))
    flips = torch.eye(5)[:, None] * (torch.arange(5) >= 2)
    near = (x + flips * (1 - 2 * x))[:, None] + moves[:, None]
    scores = network.adapt(model, x).decision_function(near.reshape(-1, 5))
    reached = least_margins(scores, np.resize(y, len(scores))).reshape(-1, len(x)).min(axis=0)
    assert np.array_equal(margins.lower > 0, reached > 0) and np.array_equal(margins.upper <= 0, reached <= 0)
    changes = abs(margins.found.inputs - x.numpy()[margins.found.rows])
    assert changes[:, :2].max() <= 0.05 and set(changes[:, 2:].sum(axis=1)) <= {0, 1} and (reached > 0).any()
