import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from rhobust import RobustLinearClassifier, Threat, evaluate, losses, robust_accuracy_scorer
from tests.oracles import blobs


def fit(X, y, threat=None, **options):
    return RobustLinearClassifier(threat or Threat(0.2), random_state=0, **options).fit(X, y)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([RobustLinearClassifier()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_seed_alone_decides_the_model(classes):
    X, y = blobs(5000, classes=classes)
    np.testing.assert_array_equal(fit(X, y).coef_, fit(X, y, n_jobs=2).coef_)


def test_units_do_not_matter():
    X, y = blobs(2000)
    stretched = X * [1e-6, 1, 1e3, 1e9] + [0, 1e6, 0, 0]
    errors = [evaluate(fit(Z, y, Threat(0.03, scale="range")), Z, y).certified_error for Z in (X, stretched)]
    assert errors[0] == pytest.approx(errors[1], abs=0.003)


@pytest.mark.parametrize("classes", [2, 4])
def test_sparse_and_single_precision_do_as_well(classes):
    X, y = blobs(1500, 6, classes)
    X[abs(X) < 0.7] = 0
    forms = (X, X.astype(np.float32), sparse.csc_matrix(X))
    assert np.ptp([evaluate(fit(rows, y), rows, y).certified_error for rows in forms]) < 0.015


def test_class_weights_move_the_errors():
    X, y = blobs(1000, spread=1.5)
    plain, weighted = (evaluate(fit(X, y, class_weight=w), X, y).per_class for w in (None, {0: 1, 1: 4}))
    assert weighted[1].certified_error < plain[1].certified_error - 0.1


def test_searching_the_threat_and_the_loss():
    X, y = blobs()
    pipeline = make_pipeline(StandardScaler(), RobustLinearClassifier(Threat(0.1), loss=losses.RhoMargin(1)))
    grid = {
        "robustlinearclassifier__threat__radius": [0.3, 30],
        "robustlinearclassifier__loss__rho": [0.1, 0.3],
    }
    search = GridSearchCV(
        pipeline, grid, scoring=robust_accuracy_scorer(Threat(0.3)), cv=2, error_score="raise"
    )
    with pytest.warns(UserWarning, match="majority"):
        search.fit(X, y)
    assert search.best_estimator_[-1].threat_.radius == 0.3
    assert pipeline[-1].threat.radius == 0.1
    assert evaluate(search, X, y).certified_error < 0.3


def test_a_constant_column_is_named_and_gets_no_weight():
    X, y = blobs()
    table = pd.DataFrame(X, columns=list("abcd")).assign(flat=0.1)
    for options in ({}, {"fit_intercept": False}, {"loss": losses.Logistic()}):
        with pytest.warns(UserWarning, match="Constant.*'flat'"):
            assert fit(table, y, Threat(0.02, scale="range"), **options).coef_[0, -1] == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda X, y: (X * np.nan, y, Threat(1)), "NaN"),
        (lambda X, y: (X * np.inf, y, Threat(1)), "infinity"),
        (lambda X, y: (X, 0 * y, Threat(1)), "one class"),
        (lambda X, y: (X, y, Threat(-1)), "radius"),
        (lambda X, y: (X, y, Threat(1, 0.5)), "norm"),
        (lambda X, y: (X, y, Threat(1, bounds=(0, 1))), "outside the bounds"),
        (lambda X, y: (X, y, Threat(1, attackers=["spam"])), "'spam' is not a class"),
        (lambda X, y: (X, y, Threat(1, frozen=["age"])), "no column names"),
        (lambda X, y: (X, y, Threat(1, scale=[1, 2])), "each of the 4 features"),
        (lambda X, y: (X, y, Threat(flips=1)), "only 0 and 1"),
        (lambda X, y: (X, y, Threat(1, lies=1)), "text columns"),
        (lambda X, y: (X, y, 0.1), "must be a Threat"),
    ],
)
def test_bad_input(change, cause):
    with pytest.raises(ValueError, match=cause):
        fit(*change(*blobs()))
