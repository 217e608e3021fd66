import pickle

import numpy as np
import pytest
from scipy.special import expit, softmax

from rhobust import RobustBoostingClassifier, RobustLinearClassifier, Threat, load_model, save_model
from rhobust.models.probabilities import ProbabilityMap


def logistic_rows(rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 3))
    truth = expit(2 * X[:, 0] - X[:, 1] - 1)
    return X, (random.random(rows) < truth) * 1, truth


@pytest.mark.parametrize(
    "settings",
    [{}, {"class_weight": {1: 5}}, {"threat": Threat(0.1, attackers=[1]), "max_false_alarms": 0.05}],
)
def test_probabilities_are_the_true_ones_wherever_the_threshold_is(settings, tmp_path):
    X, y, truth = logistic_rows(5000)
    model = RobustLinearClassifier(**{"threat": Threat(0.1)} | settings, random_state=0).fit(
        X[:4000], y[:4000]
    )
    before = model.decision_function(X)
    assert np.mean(abs(model.predict_proba(X[4000:])[:, 1] - truth[4000:])) < 0.04
    np.testing.assert_array_equal(model.decision_function(X), before)
    save_model(model, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.operating_point_ == model.operating_point_


def test_a_model_that_learnt_noise_by_heart_is_not_sure_of_new_rows():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(600, 8)), random.integers(2, size=600)
    settings = {
        "min_split_gain": 0,
        "min_samples_leaf": 1,
        "learning_rate": 0.5,
        "max_iter": 60,
        "max_depth": 8,
    }
    model = RobustBoostingClassifier(Threat(0), **settings, random_state=0).fit(X[:400], y[:400])
    assert model.score(X[:400], y[:400]) > 0.9
    assert np.mean(abs(model.predict_proba(X[400:]) - 0.5)) < 0.08
    assert np.mean(abs(model.calibrate(X[:400], y[:400]).predict_proba(X[400:]) - 0.5)) > 0.25


def test_several_classes():
    random = np.random.default_rng(0)
    scores = random.normal(size=(20_000, 3))
    truth = softmax(2 * scores + [1, 0, -1], axis=1)
    labels = (random.random((len(truth), 1)) > truth.cumsum(axis=1)).sum(axis=1)
    fitted = ProbabilityMap.fit(100 * scores, labels, np.ones(len(labels)))
    assert abs(fitted(100 * scores) - truth).max() < 0.04


def test_the_training_rows_are_let_go_once_they_have_served():
    X, y, _ = logistic_rows(5000)
    model = RobustLinearClassifier(Threat(0.1), random_state=0).fit(X, y)
    model.predict_proba(X[:1])
    assert len(pickle.dumps(model)) < X.nbytes / 10


def test_a_large_table_is_not_kept():
    X, y, truth = logistic_rows(60_000)
    model = RobustLinearClassifier(Threat(0.1), random_state=0).fit(X, y)
    assert len(pickle.dumps(model)) < X.nbytes / 10
    assert np.mean(abs(model.predict_proba(X)[:, 1] - truth)) < 0.03
