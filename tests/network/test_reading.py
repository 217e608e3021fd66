"""What is proved is the function that really runs, or nothing is."""

import copy
import pickle
import random
from collections import namedtuple

import numpy as np
import pytest
import torch
from sklearn.neural_network import MLPClassifier
from torch import nn
from torch.nn import functional as F

from rhobust import InputError, RobustMLPClassifier, Threat, evaluate
from rhobust.models import network
from rhobust.models.base import UnreadableError, least_margins
from tests.network.modules import Written, random_network, relu_network

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
RADIUS = 0.04
GRID = torch.cartesian_prod(*[torch.linspace(-RADIUS, RADIUS, 11)] * 2)


def rows(count=60):
    return torch.rand(count, 2, generator=torch.Generator().manual_seed(1))


def plain(outputs=3):
    return relu_network([2, 12, outputs], 0, gain=4)


def stretched(x):
    return 3 * x - 1


class Optional(nn.Sequential):
    def forward(self, x, opt=None):
        return super().forward(stretched(x) if opt is None else x)


class Flagged(nn.Sequential):
    def forward(self, x, flag=True):
        return super().forward(stretched(x) if flag is True else x)


class Called(nn.Sequential):
    def __call__(self, x):
        return super().__call__(stretched(x))


def replaced_forward():
    model = plain()
    model[1].forward = lambda x: F.leaky_relu(x, 0.4)
    return model


def hooked(model):
    model.register_forward_pre_hook(lambda module, inputs: stretched(inputs[0]))
    return model


def doubled_weight(x, model):
    weight = model[0].weight.clone()
    weight.mul_(2)
    return model[1:](F.linear(x, weight, model[0].bias))


def exported(model, batch=None):
    shapes = None if batch else ({0: torch.export.Dim("batch")},)
    return torch.export.export(model, (rows(batch or 4),), dynamic_shapes=shapes).module()


def with_unused_output(x, model):
    return model(x), F.layer_norm(x, (2,)).argmax(dim=1)


def made_in_inference_mode():
    with torch.inference_mode():
        return Written(lambda x, model: model(x @ model[0].weight[:2].T.contiguous()), plain())


PROVED = {
    "optional argument": lambda: Optional(*plain()),
    "flag": lambda: Flagged(*plain()),
    "isinstance": lambda: Written(
        lambda x, net: net(stretched(x) if isinstance(x, torch.Tensor) else x), plain()
    ),
    "overridden call": lambda: Called(*plain()),
    "replaced forward": replaced_forward,
    "hook": lambda: hooked(plain()),
    "hook on a compiled wrapper": lambda: hooked(torch.compile(plain(), backend="eager")),
    "weight changed in place": lambda: Written(doubled_weight, plain()),
    "input changed in place": lambda: Written(lambda x, net: net(x.mul_(3).sub_(1)), plain()),
    "scripted": lambda: torch.jit.script(plain()),
    "traced": lambda: torch.jit.trace(plain(), rows(3)),
    "exported": lambda: exported(plain()),
    "squeezed": lambda: Written(lambda x, net: net(x[:, None]).squeeze().log_softmax(dim=1), plain()),
    "unused output": lambda: Written(with_unused_output, plain()),
    "inference mode": made_in_inference_mode,
}


def check_against_grid(model, decide, x=None, undecided=0):
    """Safe rows survive a grid through the real model, and all but a few that do are safe."""
    x = rows() if x is None else x
    with torch.no_grad():
        y = decide(x.clone())
        broken = (
            (decide((x[:, None] + GRID).flatten(0, 1)).reshape(len(x), -1) != y[:, None]).any(dim=1).numpy()
        )
    report = evaluate(model, x, y, Threat(RADIUS))
    status = np.asarray(report.status)
    assert report.clean_error == 0 and 0 < broken.sum() < len(x)
    assert (status[broken] == "broken").all() and (status == "undecided").sum() <= undecided
    with torch.no_grad():
        assert (decide(report.adversarial_examples.clone()) != y)[status == "broken"].all()


def highest(model):
    def decide(x):
        output = model(x)
        return (output[0] if isinstance(output, tuple) else output).argmax(dim=1)

    return decide


@pytest.mark.parametrize("name", PROVED)
def test_the_function_that_runs_is_the_one_that_is_proved(name):
    model = PROVED[name]()
    check_against_grid(model, highest(model))


def test_a_global_hook_counts():
    model = plain()
    hook = nn.modules.module.register_module_forward_hook(
        lambda m, _, out: out.tanh() if m is model[0] else out
    )
    with hook:
        check_against_grid(model, highest(model))


@pytest.mark.parametrize("batch", [1, 4])
def test_an_export_with_a_fixed_batch(batch):
    check_against_grid(exported(plain(), batch), highest(plain()))


def test_a_weight_with_one_axis():
    model = Written(lambda x: F.linear(x - 0.5, torch.tensor([1.0, -2.0])))
    check_against_grid(model, lambda x: (model(x) > 0).long())


PROBABILITIES = {
    "scripted": lambda net: torch.jit.script(nn.Sequential(net, nn.Sigmoid())),
    "exported": lambda net: exported(nn.Sequential(net, nn.Sigmoid())),
    "in place": lambda net: Written(lambda x, net: net(x).sigmoid_(), net),
    "clamped": lambda net: Written(lambda x, net: net(x).sigmoid().clamp(1e-6, 1 - 1e-6)[:, 0], net),
    "by tanh": lambda net: Written(lambda x, net: (net(x).tanh() + 1) / 2, net),
}


@pytest.mark.parametrize("name", PROBABILITIES)
def test_a_single_probability_is_seen_through(name):
    check_against_grid(PROBABILITIES[name](plain(1)), lambda x: (plain(1)(x)[:, 0] > 0).long())


def test_a_probability_is_seen_behind_what_cannot_be_proved():
    model = Written(lambda x, net: net(x.sin()).sigmoid_(), plain(1))
    y = model(rows())[:, 0] > 0.5
    report = evaluate(model, rows(), y, Threat(RADIUS))
    assert 0 < y.sum() < 60 and report.clean_error == 0 < report.attacked_error


def weighted_by_prior(x, net):
    probabilities = net(x).softmax(dim=1)
    probabilities *= torch.tensor([1.0, 9.0, 1.0])
    return probabilities


@pytest.mark.parametrize(
    "model",
    [
        Written(lambda x, net: net(x)[:, :1].softmax(dim=1), plain()),
        Written(lambda x, net: net(x)[:, :, None, None].softmax(dim=-1), plain()),
        Written(lambda x, net: (100 * net(x) + 60).sigmoid(), plain()),
        Written(weighted_by_prior, plain()),
    ],
)
def test_a_last_step_that_changes_decisions_is_kept(model):
    x = rows()
    y, output = plain()(x).argmax(dim=1), model(x).flatten(1).numpy()
    y = y.clamp(max=1) if output.shape[1] == 1 else y
    wrong = least_margins(output, y.numpy()) <= 0
    report = evaluate(model, x, y, Threat(0.001))
    assert 0.1 < wrong.mean() == report.clean_error and "safe" not in np.asarray(report.status)[wrong]


def noisy_weights(x, net):
    return net[1:](F.linear(x, net[0].weight + 0.01 * torch.randn(12, 2), net[0].bias))


OWN_GENERATOR = torch.Generator()


@pytest.mark.parametrize(
    "forward",
    [
        lambda x, net: net(x + 0.1 * torch.randn(2)),
        noisy_weights,
        lambda x, net: net(F.dropout(x, 0.1)),
        lambda x, net: net(x + 0.1 * np.random.default_rng().normal()),
        lambda x, net: net(-x if random.random() < 1e-9 else x),
        lambda x, net: net(x + torch.bernoulli(torch.tensor(1e-9), generator=OWN_GENERATOR)),
    ],
)
def test_a_random_model_gets_no_certificate_and_is_called_random(forward):
    before = torch.get_rng_state(), random.getstate()
    report = evaluate(Written(forward, relu_network([2, 12, 3], 0)), rows(6), [0] * 6, Threat(RADIUS))
    assert report.certified_error is None and "random" in str(report)
    assert random.getstate() == before[1]


def counting(x, net):
    net[0].bias.add_(1e-30)
    return net(x)


@pytest.mark.parametrize(
    ("forward", "named"),
    [
        (Written(lambda x, norm, net: net(norm(x)), nn.LayerNorm(2), plain()), "LayerNorm"),
        (Written(lambda x, net: net(x.sin()), plain()), "sin"),
        (Written(lambda x, net: net(x if x.sum() > -5 else -x), plain()), "control flow"),
        (Written(lambda x, net: net(x if x.tolist()[0][0] > -5 else -x), plain()), "out of Torch"),
        (Written(lambda x, net: net(torch.from_numpy(x.detach().numpy() * 2)), plain()), "out of Torch"),
        (Written(lambda x, net: net(x - x.mean(dim=0)), plain()), "mixes the rows"),
        (Written(lambda x, net: net(x if len(x) == 2 else 2 * x), plain()), "differ"),
        (Written(lambda x, net: net(x.half().view(torch.bfloat16).float()), plain()), "bits"),
        (Written(lambda x, net: net(x.mul(9).long() / 9), plain()), "whole numbers"),
        (Written(lambda x, net: net(x * (len(x[x > -5]) / x.numel())), plain()), "control flow"),
        (Written(counting, plain()), "changes its own"),
        (nn.Sequential(nn.BatchNorm1d(2, track_running_stats=False), plain()), "running statistics"),
    ],
)
def test_what_cannot_be_proved_is_named_and_attacked(forward, named):
    report = evaluate(forward, rows(8), [0, 1] * 4, Threat(RADIUS))
    assert report.certified_error is None and named in str(report) and report.attacked_error is not None


def test_autocast_inside_the_model_is_allowed_for():
    def forward(x, net):
        with torch.autocast("cpu", torch.bfloat16):
            return net(x)

    model, x = Written(forward, plain()), rows(400)
    y = model(x).argmax(dim=1)
    near = (x[:, None] + GRID / 20).flatten(0, 1)
    margins = least_margins(model(near).float().numpy(), y.repeat_interleave(len(GRID)).numpy()).reshape(
        400, -1
    )
    safe = np.asarray(evaluate(model, x, y, Threat(RADIUS / 20), time_limit=0.5).status) == "safe"
    assert (margins[safe] > 0).all() and (margins <= 0).any()


Named = namedtuple("Named", "features logits")


@pytest.mark.parametrize(
    "pack",
    [
        lambda z: (z, -z),
        lambda z: [z],
        lambda z: {"x": -z, "logits": z},
        lambda z: {"y": z},
        lambda z: Named(-z, z),
    ],
)
def test_scores_are_found_among_several_outputs(pack):
    check_against_grid(Written(lambda x, net: pack(net(x)), plain()), highest(plain()))


def test_outputs_that_do_not_name_their_scores_are_refused():
    with pytest.raises(InputError, match="'a', 'b'"):
        evaluate(Written(lambda x: {"a": x, "b": x}), rows(), [0] * 60, Threat(RADIUS))


def test_a_snapshot_is_plain_data_that_shares_nothing(device):
    model, x = random_network(3).to(device), np.random.default_rng(0).random((5, 2, 4, 4), dtype=np.float32)
    classifier = copy.deepcopy(network.adapt(model, x))
    snapshot, expected = network.read(classifier), classifier.decision_function(x)
    for tensor in classifier.module.state_dict().values():
        tensor.zero_()
    scores = pickle.loads(pickle.dumps(snapshot)).scores(x.reshape(5, -1))
    assert (abs(scores - expected).max(axis=1) < snapshot.rounding(x.reshape(5, -1))).all()
    assert abs(scores - expected).max() < 0.01 and snapshot.shape == (2, 4, 4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("activation", "classes"), [("relu", 2), ("tanh", 3), ("logistic", 2), ("identity", 3)]
)
def test_scikit_learns_network(activation, classes):
    x = rows().double()
    model = MLPClassifier((8,), activation, solver="lbfgs", max_iter=40, random_state=0)
    model.fit(x.numpy(), (classes * x[:, 0]).long().numpy())
    y, near = model.predict(x.numpy()), (x[:, None] + GRID).flatten(0, 1).numpy()
    broken = (model.predict(near).reshape(60, -1) != y[:, None]).any(axis=1)
    status = evaluate(model, x.numpy(), y, Threat(RADIUS)).status
    assert broken.any() and list(status) == np.where(broken, "broken", "safe").tolist()


def test_an_estimator_that_replaces_an_inner_method_gets_no_certificate():
    class Clipping(RobustMLPClassifier):
        def _features(self, X):
            return super()._features(X).clip(-9, 9)

    x = rows().numpy()
    with pytest.raises(UnreadableError, match="replaces a method"):
        network.read(Clipping(Threat(RADIUS), steps=1).fit(x, x[:, 0] > 0.5))
