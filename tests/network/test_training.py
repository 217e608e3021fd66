import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn
from torch.nn import functional as F

from rhobust import InputError, RobustMLPClassifier, TableClassifier, Threat, evaluate, losses, theory
from rhobust.models.network.schedule import Stage
from rhobust.torch import CALIBRATED, CALIBRATED_LOGISTIC, AdversarialLoss, worst_case_input
from tests.network import distributed
from tests.oracles import blobs, is_allowed


def data(classes=2, rows=256):
    X, y = blobs(rows, 4, classes, spread=0.5)
    return torch.tensor(X, dtype=torch.float32), torch.tensor(y)


def network(outputs):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, outputs))


def last_loss(inner, progress):
    """What the manual says that the default ends on."""
    if progress is None:
        return CALIBRATED_LOGISTIC
    return CALIBRATED if inner == "attack" else CALIBRATED_LOGISTIC.replace(sharpness=10)


@pytest.mark.parametrize("inner", ["attack", "interval"])
@pytest.mark.parametrize(("norm", "dual"), [(1, torch.inf), (2, 2), ("inf", 1)])
@pytest.mark.parametrize(
    ("loss", "progress"),
    [
        (losses.RhoMargin(2), None),
        (losses.Logistic(), 0.0),
        (lambda t: (-t).exp(), None),
        (None, 0.98),
        (None, None),
    ],
)
def test_on_a_linear_model_it_is_the_closed_form(loss, progress, norm, dual, inner):
    (x, y), model = data(), nn.Linear(4, 1)
    value = AdversarialLoss(Threat(0.2, norm), loss, inner)(model, x, y, progress)
    truth = (loss or last_loss(inner, progress))(
        (2 * y - 1) * model(x)[:, 0] - 0.2 * model.weight.norm(dual)
    ).mean()
    torch.testing.assert_close(value, truth)
    torch.testing.assert_close(*(torch.autograd.grad(v, model.weight)[0] for v in (value, truth)))


def test_the_default_starts_on_cross_entropy():
    (x, y), model = data(3), network(3)
    plain = AdversarialLoss(Threat(0), losses.Logistic(), reduction="none")(model, x, y)
    torch.testing.assert_close(plain * np.log(2), F.cross_entropy(model(x), y, reduction="none"))
    torch.testing.assert_close(
        AdversarialLoss(Threat(9), inner="interval")(model, x, y, 0), F.cross_entropy(model(x), y)
    )


@pytest.mark.parametrize(("inner", "progress"), [("attack", 0.98), ("interval", 0.98), ("attack", None)])
def test_the_default_ends_on_a_calibrated_loss(inner, progress):
    assert theory.audit(last_loss(inner, progress), theory.AllFunctions(), 0.1).calibrated
    # Where both labels are equally likely a score of 0 is wrong for both, and so must not be best.
    model, criterion = nn.Linear(1, 1, bias=False), AdversarialLoss(Threat(0), inner=inner, reduction="none")
    model.weight.data.fill_(1)
    scores = torch.linspace(0, 2, 201)[:, None]
    risks = sum(criterion(model, scores, torch.full((201,), label), progress) for label in (0, 1))
    assert risks.min() < risks[0] - 0.05


def test_the_estimator_ends_on_the_calibrated_loss_that_it_reports(monkeypatch):
    stages, objective = [], Stage.objective
    monkeypatch.setattr(
        Stage, "objective", lambda stage, worst: stages.append(stage) or objective(stage, worst)
    )
    model = RobustMLPClassifier(Threat(0.1), steps=20, random_state=0).fit(*blobs(60, 2))
    margins = torch.stack([torch.linspace(-2, 2, 9), torch.full((9,), torch.inf)], dim=1)
    for stage in stages[-4:]:
        torch.testing.assert_close(objective(stage, margins), model.loss_(margins[:, 0]))
        assert stage.radius == 1
    assert theory.audit(model.loss_, theory.AllFunctions(), 0.1).calibrated


@pytest.mark.parametrize(("weight", "grows"), [(1.0, True), (-1.0, False)])
def test_the_radius_overshoots_only_where_the_training_rows_are_proved(weight, grows):
    model, x, y = nn.Linear(1, 1, bias=False), torch.tensor([[0.3], [-0.3]]), torch.tensor([1, 0])
    model.weight.data.fill_(weight)
    criterion = AdversarialLoss(Threat(0.1), inner="interval")
    with torch.no_grad():
        validated = [criterion(model, x, y, 0.8) for _ in range(3)]
    trained = [criterion(model, x, y, 0.8) for _ in range(20)]
    assert validated[-1] == trained[0] and bool(trained[-1] > trained[0]) == grows
    torch.testing.assert_close(
        criterion(model, x, y, 1.0), last_loss("interval", 1)(torch.tensor(0.3 * weight - 0.1))
    )


@pytest.mark.parametrize(("progress", "revived"), [(0.6, True), (1.0, False)])
def test_units_that_are_always_off_are_pushed_on_until_the_aids_fade(progress, revived):
    layers = nn.Conv1d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4, 2), nn.BatchNorm1d(2), nn.ReLU()
    model = nn.Sequential(*layers, nn.Linear(2, 2))
    for layer in (model[0], model[3]):
        layer.bias.data = torch.tensor([9.0, -99.0])
    AdversarialLoss(Threat(0.01), inner="interval")(
        model, torch.rand(8, 1, 4), torch.arange(8) % 2, progress
    ).backward()
    assert [bool(layer.bias.grad[1] < 0) for layer in (model[0], model[3])] == [revived] * 2
    assert model[4].num_batches_tracked == 1


def test_the_default_ends_on_the_documented_objective_for_several_classes():
    (x, y), model = data(3), network(3)
    scores = model(x)
    rivals = scores.masked_fill(F.one_hot(y).bool(), -torch.inf)
    m = scores[range(len(y)), y] - torch.logsumexp(2 * rivals, dim=1) / 2
    truth = 3 * torch.sigmoid(0.25 - 4 * m) + 0.2 * F.softplus(-2 * m)
    torch.testing.assert_close(AdversarialLoss(Threat(0), reduction="none")(model, x, y, 1.0), truth)


@pytest.mark.parametrize("inner", ["attack", "interval"])
@pytest.mark.parametrize("scheduled", [True, False])
@pytest.mark.parametrize(("classes", "outputs"), [(2, 1), (5, 5)])
def test_the_default_does_not_collapse(classes, outputs, scheduled, inner, device):
    (x, y), model, threat = data(classes), network(outputs).to(device), Threat(0.1)
    model[-1].bias.data[0] = 12  # every row of all but one class starts far wrong
    criterion, optimizer = AdversarialLoss(threat, inner=inner), torch.optim.Adam(model.parameters(), 0.03)
    for step in range(100):
        optimizer.zero_grad()
        criterion(model, x, y, step / 100 if scheduled else None).backward()
        optimizer.step()
    assert max(errors.certified_error for errors in evaluate(model, x, y, threat).per_class.values()) < 0.45


@pytest.mark.parametrize("inner", ["attack", "interval"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_it_follows_the_models_type_and_autocast(dtype, inner):
    x, y = data()
    model = nn.Sequential(network(2), nn.BatchNorm1d(2)).to(dtype)
    random = torch.get_rng_state()
    with torch.autocast("cpu", enabled=dtype == torch.float32):
        AdversarialLoss(Threat(0.1), losses.Formula("1/(1 + exp(2*t))**2"), inner)(
            model, x * 1e4, y
        ).backward()
    assert all(p.grad.dtype == dtype and p.grad.isfinite().all() for p in model.parameters())
    assert model.training and model[1].num_batches_tracked == 1 and torch.equal(random, torch.get_rng_state())


@pytest.mark.parametrize("norm", [1, 2, "inf"])
def test_worst_case_input(norm):
    (x, y), model = data(3), network(3)
    x, threat = x.clamp(-1, 1), Threat(0.3, norm, bounds=(-1, 1), frozen=[0], attackers=[0, 1])
    moved = worst_case_input(model, x, y, threat)
    assert all(is_allowed(*pair, threat, 1e-5) for pair in zip(x.numpy(), moved.numpy(), strict=True))
    assert torch.equal(moved[y == 2], x[y == 2]) and not moved.requires_grad
    assert F.cross_entropy(model(moved), y) > F.cross_entropy(model(x), y) + 0.01


@pytest.mark.parametrize("norm", [1, 2, "inf"])
@pytest.mark.parametrize(("radius", "move"), [(0.04, 0), (0.1, 0.0625)])
def test_rounding_takes_no_worst_case_input_outside_the_radius(radius, move, norm, device):
    model, x = nn.Linear(1, 1).to(device), torch.full((2, 1), 1e6, device=device)
    moved = worst_case_input(model, x, torch.tensor([0, 1]), Threat(radius, norm))
    assert moved.dtype == x.dtype and moved.device == x.device and (moved - x).abs().eq(move).all()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((Threat(flips=1),), "continuous"),
        ((Threat(0.1, scale="range"),), "resolve"),
        ((Threat(0.1), losses.Squared()), "never rises"),
        ((Threat(0.1), None, "exact"), "inner"),
        ((Threat(0.1, bounds=(0, 1)),), "outside the bounds"),
    ],
)
def test_bad_input(arguments, cause):
    with pytest.raises(InputError, match=cause):
        AdversarialLoss(*arguments)(network(2), *data())


def test_two_processes_give_the_gradients_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.save((*data(3), network(3)), tmp_path / "problem.pt")
    ranks = [subprocess.Popen([sys.executable, distributed.__file__, tmp_path, rank]) for rank in "01"]
    try:
        assert [rank.wait(timeout=200) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


_BATCHES = "Batches are drawn at random, so a repeated row and a weighted one give equally good but different models."


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [RobustMLPClassifier(steps=20, batch_size=32, hidden_layer_sizes=(32,))],
    expected_failed_checks=lambda _: {"check_sample_weight_equivalence_on_dense_data": _BATCHES},
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("norm", "steps"), [(2, 250), ("inf", None)])
def test_the_estimator_proves_what_no_linear_model_can(norm, steps):
    X = np.random.default_rng(0).uniform(-1, 1, (2000, 2)) * [1, 1000] + [0, 1e6]
    y = X[:, 0] * (X[:, 1] - 1e6) > 0
    threat = Threat(0.02, norm, scale="range")
    model = RobustMLPClassifier(threat, steps=steps, random_state=0).fit(X[::2], y[::2])
    report = evaluate(model, X[1::2], y[1::2])
    assert (
        0.05 < report.attacked_error <= report.certified_error < 0.13
    )  # 8% lie within the radius of an axis
    assert np.array_equal(model.predict(report.adversarial_examples) != y[1::2], report.status == "broken")


@pytest.mark.parametrize("norm", [2, "inf"])
def test_a_seed_repeats_the_fit(norm):
    X, y = blobs(300, 2)
    models = [RobustMLPClassifier(Threat(0.1, norm), steps=10, random_state=0).fit(X, y) for _ in range(2)]
    np.testing.assert_array_equal(*(model.decision_function(X) for model in models))


def test_one_lie_against_a_network():
    X, y = blobs(300, 2)
    table = pd.DataFrame({"x": X[:, 0], "kind": pd.qcut(X[:, 1], 3, labels=list("abc"))})
    model = TableClassifier(RobustMLPClassifier(Threat(0.1), steps=60, random_state=0)).fit(table, y)
    each = np.array([evaluate(model, table.assign(kind=kind), y).status for kind in "abc"])
    lied = evaluate(model, table, y).one_lie
    assert np.array_equal(lied.status == "safe", (each == "safe").all(axis=0))
    assert np.array_equal(model.predict(lied.adversarial_examples) != y, (each == "broken").any(axis=0))
