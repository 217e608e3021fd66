"""``evaluate`` on tables and pipelines, against a fine grid of raw rows put through the pipeline itself.

No row may be undecided, no point of the grid may break a safe row, and each example must be allowed and wrong.
Together these make the result exact.
"""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn import preprocessing as steps
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

from rhobust import Threat, evaluate

TOWNS = ["Ayr", "Bath", "Cork", "Diss"]
NUMBERS = ["income", "debt"]


def table(seed, count, gaps):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "town": pd.Categorical(random.choice(TOWNS, count), TOWNS),
            "income": random.uniform(1, 4, count).round(2),
            "owner": random.integers(0, 2, count),
            "debt": random.uniform(1, 4, count).round(2),
        }
    )
    missing = (random.random(count) < 0.2) & gaps
    signal = frame.income - frame.debt + 0.7 * frame.owner + 0.8 * frame.town.isin(["Ayr", "Cork"]) - missing
    frame.loc[missing, "debt"] = np.nan
    return frame, (signal + 0.3 * random.normal(size=count) > 0.6).to_numpy(int)


def columns(numbers, text, **options):
    return make_column_transformer((numbers, NUMBERS), (text, ["town"]), remainder="passthrough", **options)


def xgb(**options):
    return XGBClassifier(n_estimators=10, max_depth=3, n_jobs=1, **options)


def lgb():
    return LGBMClassifier(n_estimators=15, num_leaves=6, min_data_per_group=3, n_jobs=1, verbose=-1)


def forest():
    return RandomForestClassifier(6, max_depth=6, random_state=0)


IMPUTED = make_pipeline(SimpleImputer(add_indicator=True), steps.StandardScaler())
FALLING = make_pipeline(steps.FunctionTransformer(np.log1p), steps.MinMaxScaler())
#: Each model, and whether its table has gaps.
MODELS = {
    "xgboost": (xgb(enable_categorical=True), True),
    "lightgbm": (lgb(), True),
    "histogram": (HistGradientBoostingClassifier(max_iter=15, max_leaf_nodes=6), True),
    "imputed, xgboost": (make_pipeline(columns(IMPUTED, steps.OneHotEncoder()), xgb()), True),
    "sparse, xgboost": (
        make_pipeline(columns(steps.RobustScaler(), steps.OneHotEncoder(), sparse_threshold=1), xgb()),
        False,
    ),
    "logarithm, lightgbm": (make_pipeline(columns(FALLING, steps.OrdinalEncoder()), lgb()), True),
    "bins, boosting": (
        make_pipeline(
            columns(steps.KBinsDiscretizer(6, strategy="uniform"), steps.OneHotEncoder(drop="first")),
            GradientBoostingClassifier(n_estimators=15, random_state=0),
        ),
        False,
    ),
    "imputed, forest": (make_pipeline(columns(IMPUTED, steps.OrdinalEncoder()), forest()), True),
    "threshold, xgboost": (FixedThresholdClassifier(xgb(enable_categorical=True), threshold=0.3), False),
    "threshold, forest": (
        FixedThresholdClassifier(
            make_pipeline(columns("passthrough", steps.OneHotEncoder()), forest()), threshold=0.6
        ),
        False,
    ),
}
THREATS = [
    Threat(0.2),
    Threat(0.35, 2, increase_only=["income"], bounds={"debt": (1, 4)}),
    Threat(0.3, 1, flips=1, frozen=["debt"]),
    Threat(0.1, lies=1),
    Threat(0.15, 2, lies=2, frozen=["owner"]),
]


@cache
def fitted(name):
    model, gaps = MODELS[name]
    X, y = table(0, 400, gaps)
    return model.__sklearn_clone__().fit(X, y), X


def allowed(threat, old, new, gaps):
    """Which of the rows ``new`` each row of ``old`` may become. The radius moves only the two amounts here."""
    blanked = new.debt.isna() & old.debt.notna()
    moves = (new[NUMBERS] - old[NUMBERS]).fillna(0)
    flipped, moved = new.owner != old.owner, new.town != old.town
    lies = 1 * blanked + moved + (0 if threat.flips else flipped)
    fits = np.linalg.norm(moves, threat.p, axis=1) <= threat.radius * (1 + 1e-9)
    fits &= (lies <= threat.lies) & (new.debt.isna() == (old.debt.isna() | blanked & gaps))
    for column in threat.frozen or ():
        fits &= (new[column] == old[column]) | (new[column].isna() & old[column].isna())
    if threat.bounds:
        fits &= (moves.income >= 0) & ~(new.debt < 1) & ~(new.debt > 4)
    return fits.to_numpy()


def grid(threat, X, gaps):
    """Allowed rows, and the row of X that each comes from."""
    steps = np.linspace(-threat.radius, threat.radius, 13)
    changes = pd.DataFrame(product(TOWNS, steps, [0, 1], [*steps, np.nan]), columns=X.columns)
    origins = np.repeat(np.arange(len(X)), len(changes))
    old = X.iloc[origins].reset_index(drop=True)
    new = pd.concat([changes] * len(X), ignore_index=True).astype(X.dtypes)
    new[NUMBERS] += old[NUMBERS]
    kept = allowed(threat, old, new, gaps)
    return new[kept], origins[kept]


@pytest.mark.parametrize("name", MODELS)
def test_tables_and_pipelines_are_exact(name):
    (model, training), gaps = fitted(name), MODELS[name][1]
    X, y = table(1, 25, gaps)
    safe = []
    for threat in THREATS:
        threat = threat.replace(budget={"owner": 0}).resolve(training)
        report = evaluate(model, X, y, threat)
        assert report.exact, report
        safe.append(report.status == "safe")
        points, origins = grid(threat, X, gaps)
        assert not safe[-1][origins[model.predict(points) != y[origins]]].any()
        examples = report.adversarial_examples
        assert allowed(threat, X, examples, gaps).all()
        assert np.array_equal(model.predict(examples) == y, safe[-1])
    assert 0.2 < np.mean(safe) < 0.8


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "scaler", [steps.StandardScaler(), steps.MinMaxScaler(), steps.QuantileTransformer(n_quantiles=9)]
)
def test_rows_that_lie_on_xgboosts_thresholds_keep_their_side_behind_a_scaler(scaler, dtype):
    X, y = table(0, 400, False)
    X = (X[NUMBERS] * 1e3 / 7).to_numpy(dtype)
    model = make_pipeline(scaler, xgb(learning_rate=1, min_child_weight=0)).fit(X, y)
    y = model.predict(X)
    report = evaluate(model, X, y, Threat(0.001))
    assert np.array_equal(report.scores(X)[:, 1], model.predict(X, output_margin=True))
    on_a_threshold = model.predict(X - dtype(0.001)) != y
    assert on_a_threshold.any() and report.exact and np.all(report.status[on_a_threshold] == "broken")


def test_trees_behind_a_mixing_step_are_only_attacked():
    X, y = table(0, 60, False)
    model = make_pipeline(PCA(), forest()).fit(X[NUMBERS], y)
    report = evaluate(model, X[NUMBERS][:5], y[:5], Threat(0.2))
    assert report.certified_error is None and "mixes columns" in str(report)


@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_a_model_file_gives_what_its_classifier_gives(name, tmp_path):
    model, (X, y) = fitted(name)[0], table(1, 60, True)
    getattr(model, "booster_", model).save_model(tmp_path / "model.json")
    expected = evaluate(model, X, y, Threat(0.2, lies=1))
    report = evaluate(tmp_path / "model.json", X.astype({"town": str}).iloc[:, ::-1], y, Threat(0.2, lies=1))
    assert report.exact and np.array_equal(report.status, expected.status)
    broken = report.breaking_radius <= 0.2
    assert np.array_equal(broken, report.status == "broken")
