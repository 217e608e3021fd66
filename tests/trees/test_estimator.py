import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from rhobust import (
    InputError,
    RobustBoostingClassifier,
    TableClassifier,
    Threat,
    evaluate,
    load_model,
    losses,
    save_model,
    theory,
)
from rhobust.estimators import MajorityClassWarning
from tests.oracles import blobs


def fit(X, y, threat=None, **options):
    return RobustBoostingClassifier(threat or Threat(0.2), random_state=0, **options).fit(X, y)


def ring(rows, seed):
    X = np.random.default_rng(seed).uniform(-2, 2, (rows, 2))
    return X, (abs(X).max(axis=1) < 1.4).astype(int)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([RobustBoostingClassifier(max_iter=25)])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_the_default_loss_is_calibrated_and_is_the_one_minimised():
    X, y = blobs(2000, spread=2)
    default, convex = fit(X, y), fit(X, y, loss=losses.Logistic())
    assert theory.audit(default.loss_, theory.AllFunctions(), 0.2).calibrated is True
    assert theory.audit(convex.loss_, theory.AllFunctions(), 0.2).calibrated is False
    default, convex = (fit(X, y, Threat(0), loss=model.loss_) for model in (default, convex))
    for own, other in ((default, convex), (convex, default)):
        risks = [own.loss_((2 * y - 1) * model.decision_function(X)).mean() for model in (own, other)]
        assert risks[0] < risks[1]


@pytest.mark.parametrize("norm", ["inf", 2, 1])
def test_it_comes_near_the_best_possible_error(norm):
    """The square itself loses a band of 0.1 on each side of its edge, and the best model about as much."""
    band = (3.0**2 - 2.6**2) / 16
    report = evaluate(fit(*ring(3000, 0), Threat(0.1, norm)), *ring(3000, 1))
    assert report.certified_error < band + 0.015


@pytest.mark.parametrize("classes", [2, 4])
def test_it_leaves_a_fragile_feature_alone(classes):
    X, y = blobs(1200, classes=classes, spread=0.6)
    X[:, 0] = 0.05 * y
    threat = Threat(0.1)
    ordinary = HistGradientBoostingClassifier(max_iter=10).fit(X[:800], y[:800])
    robust = fit(X[:800], y[:800], threat)
    assert 0 not in robust.ensemble_.feature
    errors = [evaluate(model, X[800:], y[800:], threat).certified_error for model in (robust, ordinary)]
    assert errors[0] < errors[1] - 0.3


@pytest.mark.parametrize(
    ("threat", "low", "high"),
    [
        (Threat(0.8, attackers=[1]), 0, 0.2),
        (Threat(0.8, attackers=[0]), 0.8, 1),
        (Threat(0.8, increase_only=[0]), 0.8, 1),
        (Threat(5, attackers=[1], bounds=(0, 1), decrease_only=[0], scale=0.1), 0, 0.5),
    ],
)
def test_the_threshold_makes_room_for_those_who_can_move(threat, low, high):
    X, y = np.array([[0.0], [1.0]] * 50), np.arange(100) % 2
    model = fit(X, y, threat)
    assert evaluate(model, X, y).certified_error == 0
    assert model.predict([[low], [high]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    "loss", [losses.Hinge(), losses.Exponential(), losses.Squared(), losses.RhoMargin(1e-3), losses.Ramp(0.5)]
)
def test_any_loss_trains(loss):
    model = fit(*ring(1000, 0), Threat(0.05), loss=loss)
    assert model.loss_ == loss
    assert evaluate(model, *ring(1000, 1)).certified_error < 0.1


def test_missing_cells_go_where_they_belong():
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (600, 2))
    X[random.random(X.shape) < 0.3] = np.nan
    y = ~(X[:, 0] > 0) & ~np.isnan(X[:, 1])
    model = fit(X, y, Threat(0.001))
    assert model.predict([[np.nan, 5], [-1, -5], [1, 0], [-1, np.nan]]).tolist() == [True, True, False, False]
    assert model.score(X, y) > 0.99


def votes(rows, seed):
    """Five text columns that each agree with the label in 19 rows of 20, and a weak number with gaps."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 2, rows)
    agree = random.random((5, rows)) < 0.95
    table = pd.DataFrame({f"vote{k}": np.where(agree[k] == y, "yes", "no") for k in range(5)})
    return table.assign(number=np.where(random.random(rows) < 0.1, np.nan, random.normal(0.3 * y))), y


@pytest.mark.parametrize(("lies", "best"), [(1, 0.0226), (2, 0.2262)])
def test_against_lies_it_does_as_well_as_a_majority_vote(lies, best, tmp_path):
    """The vote is lost with 3 − lies or more wrong columns, which has the binomial chance ``best``."""
    model = TableClassifier(RobustBoostingClassifier(Threat(lies=lies), random_state=0)).fit(*votes(2000, 0))
    table, y = votes(2000, 1)
    assert evaluate(model, table, y).certified_error < best + 0.025
    save_model(model, tmp_path / "model.json")
    loaded = load_model(tmp_path / "model.json")
    np.testing.assert_array_equal(loaded.decision_function(table), model.decision_function(table))


def test_a_column_that_one_lie_forges_is_left_alone():
    X, y = ring(2000, 0)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(claim=np.where(y, "good", "bad"))
    threat = Threat(0.05, lies=1, attackers=[0])
    model = TableClassifier(RobustBoostingClassifier(threat, random_state=0)).fit(table, y)
    assert evaluate(model, table, y).certified_error < 0.05


def test_sparse_words_under_flips_beside_a_dense_number():
    random = np.random.default_rng(0)
    y = np.arange(1500) % 2
    words = random.random((1500, 1300)) < 0.003
    words[:, -20:] |= random.random((1500, 20)) < 0.4 * y[:, None]
    number = np.where(random.random(1500) < 0.3, 2.0 + y, 1.0)
    X = sparse.csr_array(np.column_stack([words, number]))
    model = fit(X[:1000], y[:1000], Threat(flips=2, attackers=[1]), max_iter=600)
    assert 1300 in model.ensemble_.feature
    assert evaluate(model, X[1000:], y[1000:]).certified_error < 0.03


def test_sparse_rows_give_the_same_model():
    X, y = blobs(1500, 6, 3)
    X[abs(X) < 0.7] = 0
    np.testing.assert_array_equal(
        fit(X, y).decision_function(X), fit(sparse.csc_array(X), y).decision_function(X)
    )


def test_the_seed_alone_decides_the_model():
    X, y = blobs(70_000, classes=3)
    models = [fit(X, y, Threat(0.2, 2), max_iter=4, n_jobs=threads) for threads in (1, 3)]
    assert models[0].ensemble_.to_data() == models[1].ensemble_.to_data()


def test_units_of_features_and_weights_do_not_matter():
    X, y = blobs(2000)
    stretched = X * [1e-9, 1, 1e3, 1e12] + [0, 1e6, 0, 0]
    threat = Threat(0.03, scale="range")
    weighted = RobustBoostingClassifier(threat, random_state=0).fit(stretched, y, np.full(2000, 1e-12))
    assert np.mean(fit(X, y, threat).predict(X) == weighted.predict(stretched)) > 0.99


def test_class_weights_move_the_errors():
    X, y = blobs(1000, spread=2)
    plain, weighted = (evaluate(fit(X, y, class_weight=w), X, y).per_class for w in (None, {0: 1, 1: 4}))
    assert weighted[1].certified_error < plain[1].certified_error - 0.1


def test_a_rare_class_gets_its_own_threshold():
    X = np.random.default_rng(0).uniform(size=(100_000, 1))
    model = fit(X, X[:, 0] > 0.9995, Threat(0))
    assert model.predict([[0.9993], [0.9997]]).tolist() == [False, True]


def test_rows_that_repeat_count_each_time():
    """Each of eight patterns has its label in 60% of its rows."""
    X = np.repeat(np.eye(8), 120, axis=0)
    y = (np.arange(960) % 5 < 3) == (X.argmax(axis=1) % 2)
    assert fit(X, y).predict(np.eye(8)).tolist() == [False, True] * 4


def test_the_limits_on_trees_hold():
    X, y = blobs(3000, spread=2)
    trees = fit(X, y, max_iter=7, max_leaf_nodes=5, min_split_gain=0).ensemble_
    assert trees.describe() == "7 trees of up to 5 leaves"
    assert fit(X, y, max_depth=2, min_split_gain=0).ensemble_.describe().endswith("up to 4 leaves")
    assert fit(X, y, min_samples_leaf=1200).ensemble_.describe().endswith("up to 2 leaves")
    trees = fit(X, y, max_bins=3).ensemble_
    assert len(set(trees.threshold[trees.feature == 0])) == 2


def test_a_hopeless_threat_gives_the_majority_and_says_so():
    X, y = blobs(300, classes=3)
    with pytest.warns(MajorityClassWarning, match="'other'"):
        model = fit(X, np.where(y, "other", "first"), Threat(100))
    assert set(model.predict(X)) == {"other"}


@pytest.mark.parametrize(
    "option",
    [{"max_iter": 0}, {"max_iter": 2.5}, {"learning_rate": 0}, {"max_bins": 256}, {"max_features": np.nan}],
)
def test_a_bad_setting_is_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        fit(*blobs(), **option)


def test_a_loss_that_never_falls_is_refused():
    with pytest.raises(InputError, match="does not fall"):
        fit(*blobs(), loss=losses.Formula("max(0, t)"))
