"""The attack on networks that hide their gradients or are random, and in ℓ1 balls."""

import time
from functools import cache

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from rhobust import Threat, evaluate
from rhobust.models.network.attack.masking import attack_network
from rhobust.models.network.attack.pgd import strong_attack
from rhobust.models.network.attack.straight_through import straight_through
from rhobust.models.network.scores import rival_margins
from rhobust.threat.steps import Neighbourhood
from tests.network.modules import Written

THREAT = Threat(0.06, bounds=(0, 1))

#: Forward passes that decide as the network does, or nearly, and whose gradient can be got back.
CUT = {
    "rounding": lambda x, net: net((x * 255).round() / 255),
    "bytes": lambda x, net: net((x * 255 + 0.5).to(torch.uint8).float() / 255),
    "detach": lambda x, net: net(x.detach()),
    "data": lambda x, net: net(x.data),
    "no_grad": lambda x, net: torch.no_grad()(net)(x),
    "NumPy first": lambda x, net: net(torch.tensor(x.cpu().numpy(), device=x.device)),
    "NumPy last": lambda x, net: torch.from_numpy(net(x).detach().cpu().numpy()).to(x.device),
}
#: And some whose gradient cannot.
LOST = {
    "shattered": lambda x, net: net(x + 2e-4 * torch.sin(1e5 * x.flip(1))),
    "labels": lambda x, net: F.one_hot(net(x).argmax(dim=1), 3).float(),
}


def problem(device="cpu"):
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 3)), torch.rand(60, 12)
    net[-1].bias.data -= net(x).detach().mean(dim=0)
    return net.to(device), x.to(device), net(x.to(device)).argmax(dim=1)


def arguments(score, x, y, threat):
    clean = rival_margins(score(x), y).detach()
    return score, Neighbourhood.around(x, threat.region(x.shape[1])), y, clean, clean.isfinite(), 256


@cache
def bare_report(device):
    return evaluate(*problem(device), THREAT)


@pytest.mark.parametrize("name", CUT | LOST)
def test_masked_gradients_hide_nothing_and_are_reported(name, device):
    net, x, y = problem(device)
    bare, model = bare_report(device), Written((CUT | LOST)[name], net)
    report = evaluate(model, x, y, THREAT)
    assert 0.3 < bare.attacked_error == bare.certified_error < 0.9 and "gradients" not in str(bare)
    assert report.attacked_error >= 0.9 * bare.attacked_error
    assert report.certified_error is not None or "gradients are" in " ".join(report.notes)
    examples = report.adversarial_examples
    assert (examples.double() - x.double()).abs().max() <= 0.06
    assert (model(examples).argmax(dim=1) != y).tolist() == (report.status == "broken").tolist()


@pytest.mark.parametrize("name", CUT)
def test_straight_through_keeps_the_values_and_gives_the_bare_gradient(name, device):
    net, x, _ = problem(device)
    x = ((x * 255).round() / 255).requires_grad_()
    scores = straight_through(lambda rows: CUT[name](rows, net))(x)
    torch.testing.assert_close(scores, net(x))
    torch.testing.assert_close(*(torch.autograd.grad(s[:, 0].sum(), x)[0] for s in (scores, net(x))))


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_network():
    net, x, y = problem()
    report = evaluate(torch.ao.quantization.quantize_dynamic(net, {nn.Linear}), x, y, THREAT)
    assert report.attacked_error >= 0.9 * bare_report(x.device).attacked_error
    assert "gradients are missing" in " ".join(report.notes)


def test_noise_is_averaged_out_and_reported():
    net, x, y = problem()

    def noisy(rows):
        return net(rows + 0.1 * torch.randn_like(rows))

    def errors(score):
        deltas, notes = attack_network(score, *arguments(net, x, y, THREAT)[1:])
        return (net(x + deltas).argmax(dim=1) != y).sum(), notes

    (bare, silence), (found, notes) = errors(net), errors(noisy)
    assert found >= 0.8 * bare and not silence and len(notes) == 1 and "random" in notes[0]


def test_no_work_is_begun_after_the_deadline():
    net, x, y = problem()
    for score in (net, lambda rows: net(rows.detach())):
        assert not attack_network(*arguments(score, x, y, THREAT), deadline=time.monotonic()).deltas.any()


def test_l1_finds_the_feature_that_pays_only_past_a_threshold():
    """Feature 0 has the steepest slope but is capped. Feature 1 slopes gently, and leaps at 0.9."""

    def score(rows):
        fall = 0.5 * rows[:, 0] + 0.1 * rows[:, 1] + 20 * (rows[:, 1] - 0.9).relu()
        return torch.stack([1 - fall, torch.zeros_like(fall)], dim=1)

    x, y = torch.zeros(1, 30), torch.tensor([0])
    delta, margin = strong_attack(*arguments(score, x, y, Threat(1, 1, bounds={0: (0, 0.8), 1: (0, 1)})))
    assert margin < 0 and delta.abs().sum() <= 1 + 1e-6
