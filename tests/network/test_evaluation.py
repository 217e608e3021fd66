"""The pitfalls that are particular to networks."""

import copy
import gc

import numpy as np
import pytest
import torch
from torch import nn

from rhobust import InputError, Threat, evaluate

THREAT = Threat(0.08)


def network(outputs=3, features=6, seed=0):
    torch.manual_seed(seed)
    model = nn.Sequential(
        nn.Flatten(),
        nn.Linear(features, 16),
        nn.BatchNorm1d(16),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(16, outputs),
    )
    x = torch.randn(60, features)
    scores = model.eval()(x).detach()
    model[-1].bias.data -= scores.mean(dim=0)
    scores = model(x)
    return model, x, scores.argmax(dim=1) if outputs > 1 else (scores[:, 0] > 0).long()


def status(*arguments, **options):
    return evaluate(*arguments, **options).status.tolist()


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_few_outputs_against_a_grid(outputs):
    model, x, y = network(outputs, features=2)
    grid = torch.cartesian_prod(*[torch.linspace(-0.3, 0.3, 25)] * 2)
    scores = model((x[:, None] + grid).reshape(-1, 2)).reshape(60, -1, outputs)
    broken = (
        ((scores.argmax(dim=2) if outputs > 1 else (scores[..., 0] > 0)) != y[:, None]).any(dim=1).numpy()
    )
    report = evaluate(model, x, y, Threat(0.3))
    assert 0 < broken.sum() < 60 and np.all(report.status[broken] == "broken")
    assert report.certified_error <= broken.mean() + 0.05


def test_a_saturated_score_does_not_lead_the_attack_astray():
    """The label's score slopes along x₁ and never falls far. Class 7's slopes along x₀, and then leaps."""

    class Cliff(nn.Module):
        def forward(self, x):
            scores = torch.zeros(len(x), 10)
            scores[:, 0] = 1 - 0.01 * x[:, 1]
            scores[:, 7] = 0.01 * x[:, 0] + 50 * torch.relu(x[:, 0] - 0.9)
            return scores

    assert status(Cliff(), torch.zeros(1, 50), [0], Threat(1, 2), certify=False) == ["broken"]


def test_rows_of_the_wrong_shape_are_named():
    model, x, y = network()
    with pytest.raises(InputError, match=r"shape \(5,\)"):
        evaluate(model, x[:, :5], y, THREAT)


def test_one_output_in_any_shape_and_any_labels():
    model, x, y = network(1)
    expected = status(model, x, y, THREAT)
    assert status(nn.Sequential(model, nn.Flatten(0)), x, y, THREAT, certify=False).count(
        "broken"
    ) == expected.count("broken")
    for labels in (2 * y - 1, y.bool(), y[:, None].float(), y.numpy()):
        assert status(model, x, labels, THREAT) == expected
    with pytest.raises(InputError, match="label 2 "):
        evaluate(model, x, y * 2, THREAT)


@pytest.mark.parametrize("shape", [(1, 29), (5, 1), (3, 4, 7)])
def test_any_shape_of_input_and_one_surviving_row(shape):
    model, x, y = network(features=int(np.prod(shape[1:])))
    x, y = x[: shape[0]].reshape(shape), torch.cat([y[:1], (y[1 : shape[0]] + 1) % 3])
    report = evaluate(model, x, y, Threat(1e-3))
    assert report.adversarial_examples.shape == shape and report.status.tolist().count("safe") == 1


def test_the_model_and_the_process_are_left_as_they_were():
    model, x, y = network()
    expected = status(model, x, y, THREAT)
    model.train()[2].eval()
    model[1].weight.grad = torch.ones_like(model[1].weight)
    before, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert status(model, x, y, THREAT) == expected
    assert [module.training for module in model] == [True, True, False, True, True, True]
    assert status(model.train(), x[:8], y[:8], THREAT) == [
        status(model, x[[i]], y[[i]], THREAT)[0] for i in range(8)
    ]
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert (
        torch.equal(random, torch.get_rng_state())
        and model[1].weight.grad.eq(1).all()
        and model[1].bias.grad is None
    )


class Scaled(nn.Module):
    def forward(self, x):
        return x * 1e4


@pytest.mark.parametrize(
    ("outputs", "squash"), [(3, nn.Softmax(1)), (3, nn.LogSoftmax(-1)), (1, nn.Sigmoid()), (3, nn.Identity())]
)
def test_probabilities_and_huge_scores_hide_nothing(outputs, squash):
    model, x, y = network(outputs)
    assert status(nn.Sequential(model, Scaled(), squash), x, y, THREAT) == status(model, x, y, THREAT)


class Root(nn.Module):
    def forward(self, x):
        return x[:, 0].abs().sqrt() + x[:, 1]


def test_one_nan_gradient_spoils_nothing():
    report = evaluate(Root(), torch.tensor([[0, 0.1]]), [1], Threat(0.2, 2, frozen=[0]))
    assert report.attacked_error == 1 and report.adversarial_examples.isfinite().all()


class Corners(nn.Module):
    """Wrong only near the corner that a row's third feature names, and flat elsewhere."""

    def forward(self, x):
        return 0.01 - (x[:, 0] * x[:, 2] - 0.5).relu()


def test_rows_broken_by_different_restarts_both_count():
    x = torch.tensor([[0.0, 0, 1], [0, 0, -1]])
    assert evaluate(Corners(), x, [1, 1], Threat(1, frozen=[2])).attacked_error == 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_called_without_gradients(mode):
    model, x, y = network()
    expected = status(model, x, y, THREAT)
    with mode():
        assert status(model, x.clone(), y.clone(), THREAT) == expected


def test_memory_is_flat_and_results_are_detached():
    model, x, y = network()

    def tensors():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    assert not evaluate(model, x.requires_grad_(), y, THREAT).adversarial_examples.requires_grad
    before = tensors()
    for _ in range(2):
        evaluate(model, x[:16], y[:16], THREAT)
    assert tensors() <= before


def test_each_half_can_be_left_out():
    model, x, y = network()
    both = evaluate(model, x, y, THREAT)
    assert evaluate(model, x, y, THREAT, attack=False).attacked_error is None
    assert evaluate(model, x, y, THREAT, attack=False).certified_error == both.certified_error
    assert evaluate(model, x, y, THREAT, certify=False).certified_error is None
    with pytest.raises(InputError, match="0 and 1"):
        evaluate(model, x, y, Threat(flips=1))
