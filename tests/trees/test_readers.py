"""Each library's traps: the snapshot must give the library's own scores, at the edges of its splits too."""

import copy
import json
import pickle
import subprocess
import sys
from importlib import import_module

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from rhobust import InputError, Threat
from rhobust.models import trees
from rhobust.models.base import Case, Effort, UnreadableError, class_scores

RANDOM = np.random.default_rng(0)
#: Two measurements, a count with many zeros, and a category's code.
X = np.column_stack([RANDOM.normal(size=(500, 2)), RANDOM.integers(-2, 3, 500), RANDOM.integers(0, 40, 500)])
SIGNAL = X[:, 0] - X[:, 1] + 1.5 * (X[:, 2] == 0) + 2 * (X[:, 3] % 3 == 0) + RANDOM.normal(size=500)
LABELS = {2: (SIGNAL > 1.5).astype(int), 3: np.digitize(SIGNAL, [0, 2])}
GAPPY = np.where(RANDOM.random(X.shape) < [0.2, 0, 0, 0.1], np.nan, X)
ODD_NUMBERS = [
    0,
    -0.0,
    1e-36,
    -1e-36,
    1e-35,
    -1e-35,
    1e-34,
    -1e-34,
    1e-50,
    -1e-50,
    -0.5,
    -1,
    2.5,
    40,
    64,
    1e6,
]


def xgb(**options):
    return xgboost.XGBClassifier(**{"n_estimators": 8, "max_depth": 3, "n_jobs": 1} | options)


def lgb(**options):
    small = {"n_estimators": 8, "num_leaves": 8, "min_data_per_group": 3, "cat_smooth": 1}
    return lightgbm.LGBMClassifier(**small | {"n_jobs": 1, "verbose": -1} | options)


def probes(snapshot):
    """Rows with a cell on or next to a cut, in either precision, or odd, or missing."""
    cuts = [(snapshot.feature[node], cut) for node, cuts in snapshot.cuts.items() for cut in cuts[:6]]
    cuts += [pair for pair in zip(snapshot.feature, snapshot.threshold, strict=True) if pair[0] >= 0]
    cells = [(j, value) for j in range(4) for value in ODD_NUMBERS + [np.nan] * snapshot.takes_missing]
    for j, cut in sorted({(j, cut) for j, cut in cuts if abs(cut) < 1e30})[:: 1 + len(cuts) // 200]:
        for value in (cut, np.float32(cut)):
            cells += [
                (j, near) for near in (np.nextafter(value, -np.inf), value, np.nextafter(value, np.inf))
            ]
    rows = X[np.random.default_rng(1).integers(len(X), size=8 * len(cells))]
    columns, values = np.repeat(np.array(cells, dtype=float), 8, axis=0).T
    rows[np.arange(len(rows)), columns.astype(int)] = values
    return np.vstack([X, rows])


def own_scores(model, rows):
    if isinstance(model, xgboost.XGBClassifier):
        return model.predict(rows, output_margin=True).astype(float)
    if isinstance(model, lightgbm.LGBMClassifier):
        return model.predict(rows, raw_score=True) / (
            model.n_estimators if model.boosting_type == "rf" else 1
        )
    return getattr(model, "decision_function", model.predict_proba)(rows)


def assert_read_exactly(model, rows=None):
    snapshot = trees.read(model)
    rows = probes(snapshot) if rows is None else rows
    scores, theirs = snapshot.scores(rows), class_scores(own_scores(model, rows))
    if getattr(model, "objective", None) == "binary:logitraw":
        theirs[:, 0] = 0.5
    assert np.array_equal(model.classes_[scores.argmax(axis=1)], model.predict(rows))
    # A sum that the verifier replays must be right to the last bit, but for the step that settles a tie.
    tolerance = 1e-15 if snapshot.arithmetic.ordered else snapshot.rounding(rows)
    assert abs((scores - scores[:, :1]) - (theirs - theirs[:, :1])).max() <= tolerance
    if len(model.classes_) == 2:
        probabilities = snapshot.probability(scores[:, 1] - scores[:, 0])
        assert probabilities == pytest.approx(model.predict_proba(rows)[:, 1], abs=1e-6)
    return snapshot


CATEGORICAL = {"enable_categorical": True, "feature_types": ["q", "q", "q", "c"]}
MODELS = {
    "xgboost": xgb(),
    "xgboost exact and pruned": xgb(tree_method="exact", gamma=3, max_depth=6),
    "xgboost dart": xgb(booster="dart", rate_drop=0.5),
    "xgboost base score": xgb(base_score=0.2),
    "xgboost zero is missing": xgb(missing=0),
    "xgboost parallel trees": xgb(num_parallel_tree=3, subsample=0.6),
    "xgboost forest": xgboost.XGBRFClassifier(n_estimators=4, max_depth=3, n_jobs=1),
    "xgboost sets": xgb(**CATEGORICAL),
    "xgboost single categories": xgb(max_cat_to_onehot=99, **CATEGORICAL),
    "lightgbm": lgb(),
    "lightgbm zero is missing": lgb(zero_as_missing=True),
    "lightgbm nothing is missing": lgb(use_missing=False),
    "lightgbm forest": lgb(boosting_type="rf", subsample=0.5, subsample_freq=1),
    "lightgbm dart": lgb(boosting_type="dart", drop_rate=0.5),
    "lightgbm sets": lgb(cat_column=[3]),
    "tree": DecisionTreeClassifier(random_state=0),
    "extra tree": ExtraTreeClassifier(max_depth=6, random_state=0),
    "forest": ensemble.RandomForestClassifier(4, class_weight="balanced", random_state=0),
    "extra trees": ensemble.ExtraTreesClassifier(4, min_samples_leaf=9, random_state=0),
    "bagging": ensemble.BaggingClassifier(
        n_estimators=9, max_samples=5, bootstrap_features=True, random_state=0
    ),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=6),
    "histogram sets": ensemble.HistGradientBoostingClassifier(max_iter=6, categorical_features=[2, 3]),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("classes", "rows"), [(2, X), (3, GAPPY), (2, GAPPY)], ids=["2", "3 gappy", "2 gappy"]
)
@pytest.mark.parametrize("name", MODELS)
def test_scores_are_the_librarys(name, classes, rows):
    model = MODELS[name].__sklearn_clone__()
    if name == "xgboost zero is missing":
        rows = np.nan_to_num(rows)
    snapshot = assert_read_exactly(model.fit(rows, LABELS[classes]))
    assert bool(snapshot.cuts) == any(word in name for word in ("sets", "categories", "zero"))


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (xgb(objective="binary:logitraw"), 2),
        (xgb(objective="binary:hinge"), 2),
        (xgb(objective="multi:softmax"), 3),
        (lgb(sigmoid=2.5), 2),
        (lgb(objective="cross_entropy"), 2),
        (lgb(objective="multiclassova"), 3),
        (ensemble.AdaBoostClassifier(n_estimators=9), 2),
        (ensemble.AdaBoostClassifier(n_estimators=9), 3),
        (ensemble.GradientBoostingClassifier(n_estimators=9, learning_rate=0.3), 3),
        (ensemble.GradientBoostingClassifier(n_estimators=9, loss="exponential"), 2),
        (ensemble.GradientBoostingClassifier(n_estimators=9, init="zero"), 2),
    ],
)
def test_other_objectives(model, classes):
    assert_read_exactly(model.fit(X, LABELS[classes]))


@pytest.mark.parametrize("options", [CATEGORICAL, {}], ids=["walked", "swept"])
def test_numpy_and_numba_give_the_same_sums(options):
    snapshot = trees.read(xgb(**options).fit(GAPPY, LABELS[3]))
    rows = probes(snapshot)
    by_numpy, by_numba = np.tile(snapshot.intercept, (2, len(rows), 1))
    snapshot.walk.add_leaves(rows, by_numpy)
    snapshot.walk.add_leaves_compiled(rows, by_numba)
    assert (snapshot.walk.sweep is None) == bool(options)
    assert np.array_equal(by_numpy, by_numba)


@pytest.mark.parametrize(
    ("leaves", "count", "swept"), [(255, 1, True), (256, 1, False), (128, 2, True), (86, 3, False)]
)
def test_trees_at_the_limits_of_a_byte(leaves, count, swept):
    """Staircases on one feature, each with thresholds of its own: 254 thresholds still fit."""
    steps = np.arange(leaves, dtype=float)[:, None]
    forest = ensemble.RandomForestClassifier(count).fit([[0], [1]], [0, 1])
    forest.estimators_ = [
        DecisionTreeClassifier().fit(steps + shift / 4, np.arange(leaves) % 2) for shift in range(count)
    ]
    snapshot, rows = trees.read(forest), np.arange(-2, leaves + 2, 1 / 8)[:, None]
    sums = np.zeros((len(rows), 2))
    snapshot.walk.add_leaves_compiled(rows, sums)
    assert (snapshot.walk.sweep is not None) == swept
    assert np.array_equal(sums / count, forest.predict_proba(rows))


@pytest.mark.parametrize(("leaves", "swept"), [(256, True), (257, False)])
def test_a_sweep_marks_up_to_256_leaves_with_gaps_sent_either_way(leaves, swept):
    random = np.random.default_rng(leaves)
    X, y = random.normal(size=(5000, 6)), random.integers(3, size=5000)
    X[random.random(X.shape) < 0.1] = np.nan
    X[:2048, 0] = np.nan_to_num(X[:2048, 0])  # a block of rows without gaps
    tree = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0).fit(X, y)
    snapshot, sums = trees.read(tree), np.zeros((len(X), 3))
    snapshot.walk.add_leaves_compiled(X, sums)
    assert tree.get_n_leaves() == leaves and (snapshot.walk.sweep is not None) == swept
    assert np.array_equal(sums, tree.predict_proba(X))


def test_absent_cells_are_missing_to_xgboost_alone():
    rows = sparse.csr_matrix(X)
    for model in (lgb(), MODELS["forest"], xgb()):
        snapshot = assert_read_exactly(model.fit(rows, LABELS[2]), rows)
        assert np.array_equal(snapshot.scores(rows), snapshot.scores(X)) != isinstance(
            model, xgboost.XGBModel
        )
    rows.data[0] = 0
    with pytest.raises(UnreadableError, match="eliminate_zeros"):
        snapshot.bound(Case(rows, LABELS[2], Threat(0.1).region(4), np.ones(2, dtype=bool)), Effort())


@pytest.mark.parametrize(
    "model", [xgb(enable_categorical=True), lgb(), ensemble.HistGradientBoostingClassifier(max_iter=6)]
)
def test_a_frames_categories(model):
    words = pd.Categorical.from_codes(X[:, 3].astype(int), [f"word {-code}" for code in range(40)])
    frame = pd.DataFrame(
        {"a": X[:, 0], "count": pd.Categorical(X[:, 2].astype(int)), "b": X[:, 1], "word": words}
    )
    snapshot = trees.read(model.fit(frame, LABELS[2]))
    codes = frame.copy()
    for feature, categories in snapshot.categories.items():
        codes.isetitem(feature, pd.Index(categories).get_indexer(frame.iloc[:, feature]))
    assert list(snapshot.categories) == [1, 3]
    assert snapshot.scores(codes.to_numpy(float)) == pytest.approx(class_scores(own_scores(model, frame)))


@pytest.fixture(scope="module")
def stopped_early():
    data = {"X": X[:300], "y": LABELS[2][:300], "eval_set": [(X[300:], LABELS[2][300:])]}
    model = xgb(n_estimators=60, learning_rate=1, early_stopping_rounds=9).fit(**data, verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    return model


def test_only_xgboosts_wrapper_stops_at_the_best_round(stopped_early):
    assert len(assert_read_exactly(stopped_early).roots) == stopped_early.best_iteration + 1
    booster = stopped_early.get_booster()
    scores = trees.read(trees.adapt(booster, X)).scores(X)
    assert np.array_equal(scores[:, 1], booster.predict(xgboost.DMatrix(X), output_margin=True))


def test_lightgbm_stops_at_its_best_iteration():
    parts = [lightgbm.Dataset(X[rows], LABELS[2][rows]) for rows in (slice(300), slice(300, None))]
    options = {"objective": "binary", "learning_rate": 0.9, "verbose": -1, "early_stopping_round": 9}
    booster = lightgbm.train(options, parts[0], valid_sets=parts[1:], keep_training_booster=True)
    snapshot = trees.read(trees.adapt(booster, X))
    assert len(snapshot.roots) == booster.best_iteration < booster.num_trees()
    assert np.array_equal(copy.deepcopy(trees.adapt(booster, X)).predict(X), booster.predict(X) > 0.5)
    assert np.array_equal(snapshot.scores(X)[:, 1], booster.predict(X, raw_score=True))


def decisions(model, rows):
    """By the adapted model, which must agree with its snapshot."""
    classifier = trees.adapt(model, rows)
    assert np.array_equal(trees.read(classifier).scores(rows).argmax(axis=1), classifier.predict(rows))
    return classifier.predict(rows)


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_xgboosts_files(name, tmp_path, stopped_early):
    for model in (stopped_early, xgb().fit(X, LABELS[3]), xgb(objective="multi:softmax").fit(X, LABELS[3])):
        model.save_model(tmp_path / name)
        assert np.array_equal(decisions(tmp_path / name, X), model.predict(X))
    stopped_early.get_booster().save_model(tmp_path / name)
    everything = stopped_early.get_booster().predict(xgboost.DMatrix(X)) > 0.5
    assert np.array_equal(decisions(str(tmp_path / name), X), everything)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_lightgbms_files(line_end, tmp_path):
    model = lgb().fit(GAPPY, LABELS[3])
    (tmp_path / "model").write_text(model.booster_.model_to_string(), newline=line_end)
    assert np.array_equal(decisions(tmp_path / "model", GAPPY), model.predict(GAPPY))


def test_files_that_cannot_be_used(tmp_path, monkeypatch):
    path, model = tmp_path / "model", xgb().fit(X, LABELS[2])
    regressor = xgboost.XGBRegressor(n_estimators=1).fit(X, SIGNAL)
    for content, message in [
        (pickle.dumps(model), "is a pickle"),
        (model.get_booster().save_raw("json")[:900], "XGBoost cannot open"),
        (lgb().fit(X, LABELS[2]).booster_.model_to_string()[:900].encode(), "cut short"),
        (regressor.get_booster().save_raw(), "not a classifier"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            trees.adapt(path, X)
    monkeypatch.setattr(import_module("rhobust.models.trees.readers.files"), "find_spec", lambda _: None)
    with pytest.raises(InputError, match="pip install xgboost"):
        trees.adapt(path, X)
    path.write_text('{"format": 1}')
    assert trees.adapt(path, X) is None


class Contrary(ensemble.RandomForestClassifier):
    def predict_proba(self, X):
        return 1 - super().predict_proba(X)


@pytest.mark.parametrize(
    ("model", "labels", "reason"),
    [
        (Contrary(2), LABELS[2], "replaces a method"),
        (lgb(linear_tree=True), LABELS[2], "not constant"),
        (lgb(pred_early_stop=True), LABELS[2], "leaves trees out"),
        (xgb(booster="gblinear", max_depth=None), LABELS[2], "gblinear"),
        (xgb(multi_strategy="multi_output_tree"), LABELS[3], "several values"),
        (xgb(), np.eye(3)[LABELS[3]], "several labels"),
        (DecisionTreeClassifier(), np.eye(3)[LABELS[3]], "several labels"),
        (
            ensemble.GradientBoostingClassifier(n_estimators=2, init=LogisticRegression()),
            LABELS[2],
            "start from",
        ),
    ],
)
def test_what_cannot_be_read_exactly_is_refused(model, labels, reason):
    with pytest.raises(UnreadableError, match=reason):
        trees.read(model.fit(X, labels))


def test_other_models_are_not_trees():
    for model in (LogisticRegression(), ensemble.BaggingClassifier(LogisticRegression(), 2)):
        assert trees.read(model.fit(X, LABELS[2])) is None and trees.adapt(model, X) is None


def robust(model, rows, labels, radius):
    case = Case(rows, np.array(labels), Threat(radius).region(rows.shape[1]), np.ones(2, dtype=bool))
    bounds = trees.read(model).bound(case, Effort())
    assert np.array_equal(bounds.lower > 0, bounds.upper > 0)
    return (bounds.lower > 0).tolist()


@pytest.mark.parametrize(
    ("model", "winner"),
    [
        (ensemble.GradientBoostingClassifier(n_estimators=3), 1),
        (ensemble.HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=1), 0),
        (ensemble.RandomForestClassifier(3, bootstrap=False), 0),
        (ensemble.RandomForestClassifier(3, bootstrap=False, n_jobs=2), 0),
        (xgb(min_child_weight=0), 0),
        (lgb(min_child_samples=1, min_data_in_bin=1), 0),
    ],
)
def test_a_tie_goes_where_the_library_sends_it(model, winner):
    """The classes lie at 0 and 2, and half of each at 1."""
    rows = np.array([[0.0], [1], [1], [2]])
    model.fit(np.repeat(rows, 4, axis=0), np.repeat([0, 0, 1, 1], 4))
    assert model.predict_proba(rows[1:2]).tolist() == [[0.5, 0.5]] and model.predict(rows[1:2]) == winner
    assert robust(model, rows[[0, 3]], [0, 1], 1.1) == [winner == 0, winner == 1]


def test_a_float32_sum_decides_where_the_exact_sum_would_not():
    """Three stumps add up to 2⁻²⁰ on the right, which XGBoost loses in 64 + 2⁻²⁰."""
    rows = np.repeat([[0.0], [1]], 20, axis=0)
    model = xgb(n_estimators=3, max_depth=1, base_score=0.5).fit(rows, rows[:, 0])
    saved = json.loads(model.get_booster().save_raw("json"))
    stumps = saved["learner"]["gradient_booster"]["model"]["trees"]
    for stump, right in zip(stumps, [64, 2.0**-20, -64], strict=True):
        stump["split_conditions"][1:] = [1.0, float(right)]
    model.load_model(bytearray(json.dumps(saved).encode()))
    assert model.predict(rows[[0, -1]]).tolist() == [1, 0]
    assert robust(model, rows[[0]], [1], 1.5) == [False]
    assert robust(model, rows[[-1]] + 1, [0], 0.5) == [True]


def test_reading_and_a_few_scores_import_no_more_than_the_model_did():
    program = """
import sys, numpy
from sklearn.tree import DecisionTreeClassifier
from rhobust.models import trees
trees.read(DecisionTreeClassifier().fit([[0], [1]], [0, 1])).scores(numpy.zeros((9, 1)))
assert not {"numba", "xgboost", "lightgbm", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_split_that_no_root_reaches_changes_no_score():
    stump_and_stray = {
        "feature": [0, -1, -1, 0, -1, -1],
        "threshold": [0.5, 0, 0, -1, 0, 0],
        "left": [1, 0, 0, 4, 0, 0],
        "right": [2, 0, 0, 5, 0, 0],
        "values": [[0], [-1], [2], [0], [7], [9]],
        "missing_left": [False] * 6,
    }
    data = {"n_features": 1, "roots": [0], "outputs": [1], "intercept": [0, 0], **stump_and_stray}
    sums = np.zeros((3, 2))
    trees.from_data(data).walk.add_leaves_compiled(np.array([[-2.0], [0], [1]]), sums)
    assert sums[:, 1].tolist() == [-1, -1, 2]
