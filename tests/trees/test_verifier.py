"""The verifier against enumeration, for every library and every kind of threat."""

import pickle
import time
import tracemalloc
from dataclasses import replace
from functools import cache

import joblib
import numpy as np
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from rhobust import RobustBoostingClassifier, Threat
from rhobust.models import trees
from rhobust.models.base import Case, Effort, UnreadableError, least_margins
from rhobust.models.features import FeatureMap, NumberTerm
from rhobust.models.trees.arithmetic import Arithmetic, Ties
from rhobust.models.trees.model import TreeEnsemble
from rhobust.models.trees.verifier import rounds, transfer
from tests.trees.enumeration import HALVES, is_allowed, least_sizes, reachable

#: Three whole numbers, three flags, a group of three one-hot columns, and markers for columns 0 and 3.
NUMBERS, FLAGS, GROUP, MARKERS = [0, 1, 2], [3, 4, 5], [6, 7, 8], {0: 9, 3: 10}
WIDTH = 11
SMALL = {"max_depth": 4, "random_state": 0}
MODELS = {
    "xgboost": lambda: XGBClassifier(n_estimators=12, n_jobs=1, **SMALL),
    "lightgbm": lambda: LGBMClassifier(n_estimators=12, min_child_samples=5, n_jobs=1, verbose=-1, **SMALL),
    "tree": lambda: DecisionTreeClassifier(random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(6, random_state=0),
    "extra trees": lambda: ensemble.ExtraTreesClassifier(3, **SMALL),
    "bagging": lambda: ensemble.BaggingClassifier(n_estimators=4, max_features=0.7, random_state=0),
    "adaboost": lambda: ensemble.AdaBoostClassifier(
        DecisionTreeClassifier(**SMALL), n_estimators=8, random_state=0
    ),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=10, learning_rate=0.4, **SMALL),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=10, min_samples_leaf=5, **SMALL),
}


def rows(classes, seed, count=400):
    random = np.random.default_rng(seed)
    X = np.zeros((count, WIDTH))
    X[:, NUMBERS], X[:, FLAGS] = random.integers(0, 6, (count, 3)), random.integers(0, 2, (count, 3))
    X[:, GROUP] = np.eye(3)[random.integers(0, 3, count)]
    for column, marker in MARKERS.items():
        X[:, marker] = random.random(count) < 0.2
        X[X[:, marker] == 1, column] = 2 * (column == 0)
    signal = X @ [1, -1, 0.6, 1, -1, 0.7, 0, 1, -1, 1.5, -1] + random.normal(size=count) * 0.6
    return X, np.searchsorted(np.quantile(signal, np.arange(1, classes) / classes), signal)


@cache
def fitted(name, classes, seed=0):
    return MODELS[name]().fit(*rows(classes, seed))


def flagged(*columns):
    return np.isin(np.arange(WIDTH), columns)


def region(radius=0.0, p=np.inf, flips=0, lies=0, **changes):
    """The numbers move, the flags flip, and every kind of lie can be told."""
    base = Threat(1.0, missing=MARKERS).region(WIDTH)
    plain = {
        "radius": radius,
        "p": p,
        "scale": 1.0 * flagged(*NUMBERS),
        "flips": flips,
        "binary": flagged(*FLAGS) & bool(flips),
        "zero_one": flagged(*FLAGS),
        "lies": lies,
        "groups": (np.array(GROUP),),
        "stepped": flagged(1, *FLAGS) & bool(lies),
        "blank": np.where(flagged(0), 2.0, np.nan),
    }
    return replace(base, **(plain | changes))


LIMITS = {
    "low": np.where(flagged(0, 1), 0.0, -np.inf),
    "high": np.where(flagged(0), 5.0, np.inf),
    "rise": ~flagged(1, 4),
    "fall": ~flagged(2, 5),
}
SCALES = np.array([0.5, 1.7, 0, 1, 0, 0, 0, 0, 0, 0, 0])
REGIONS = {
    "box": region(0.73),
    "box to the edge": region(1.0),
    "l1": region(1.37, 1),
    "l2": region(1.13, 2),
    "l3 scaled": region(0.93, 3, scale=SCALES),
    "limited box": region(1.21, **LIMITS),
    "limited l1": region(2.23, 1, **LIMITS),
    "flips": region(flips=2),
    "one-way flips": region(flips=1, **LIMITS),
    "lies": region(lies=2),
    "box and flips": region(0.6, flips=1),
    "box and lies": region(0.3, lies=1, **LIMITS),
    "l2 and flips": region(0.61, 2, flips=1, scale=SCALES),
    "l1 and lies": region(0.77, 1, lies=1),
    "everything": region(0.61, 2, flips=1, lies=1, **LIMITS),
}


def cuts_of(model):
    if not isinstance(model, ensemble.ExtraTreesClassifier):
        return HALVES
    return np.unique([cut for tree in model.estimators_ for cut in tree.tree_.threshold if cut >= 0])


def check(snapshot, predict, X, labels, threat, cuts=HALVES):
    """Hold the verdicts and the inputs against enumeration, and return which rows are robust."""
    case = Case(X, labels, threat, np.ones(snapshot.scores(X[:1]).shape[1], dtype=bool))
    bounds = snapshot.bound(case, Effort())
    rows, inputs = (part.toarray() if sparse.issparse(part) else part for part in (X, bounds.found.inputs))
    robust = np.isinf(least_sizes(predict, rows, labels, threat, cuts)[:, 0])
    assert np.array_equal(bounds.clean > 0, predict(rows) == labels)
    assert np.array_equal(bounds.lower > 0, robust)
    assert np.array_equal(bounds.upper > 0, robust)
    assert np.all(bounds.lower <= bounds.upper) and np.all(bounds.upper <= bounds.clean)
    assert np.array_equal(bounds.found.rows, np.flatnonzero(~robust & (bounds.clean > 0)))
    assert inputs.dtype == X.dtype
    if len(inputs):
        assert np.all(predict(inputs) != labels[bounds.found.rows])
    assert all(is_allowed(threat, x, new) for x, new in zip(rows[bounds.found.rows], inputs, strict=True))
    return robust


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_every_threat_equals_enumeration(name, classes):
    model, (X, labels) = fitted(name, classes), rows(classes, 1, 14)
    snapshot = trees.read(model)
    robust = [
        check(snapshot, model.predict, X, labels, threat, cuts_of(model)) for threat in REGIONS.values()
    ]
    assert 0.05 < np.mean(robust) < 0.9


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "forest"])
def test_inputs_that_are_passed_on_to_other_rows_equal_enumeration(name, dtype, monkeypatch):
    passed_on, attack = [], transfer.Transfer.attack
    monkeypatch.setattr(rounds, "_FIRST_WAVE", 8)
    monkeypatch.setattr(transfer, "_STAKE", 1e6)
    monkeypatch.setattr(
        transfer.Transfer, "attack", lambda *given: passed_on.append(attack(*given)) or passed_on[-1]
    )
    model, (X, labels) = fitted(name, 3), rows(3, 4, 60)
    for threat in ("box to the edge", "limited box", "box and lies"):
        check(trees.read(model), model.predict, X.astype(dtype), labels, REGIONS[threat])
    assert sum(len(found.rows) for pieces in passed_on for found in pieces) >= 5


def case_of(threat, classes=2, count=30, movers=None):
    X, labels = rows(classes, 2, count)
    return Case(X, labels, threat, np.ones(classes, dtype=bool) if movers is None else np.array(movers))


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "forest"])
def test_float32_rows_get_float32_inputs(name):
    model, (X, labels) = fitted(name, 2), rows(2, 3, 20)
    for threat in ("box", "l2", "box and lies"):
        check(trees.read(model), model.predict, X.astype(np.float32), labels, REGIONS[threat])


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "forest"])
def test_sparse_rows_whose_absent_cells_xgboost_takes_for_missing(name):
    (X, y), (tested, labels) = rows(2, 0), rows(2, 4, 14)
    model = MODELS[name]().fit(sparse.csr_matrix(X), y)
    if name == "xgboost":
        assert np.any(model.predict(X) != model.predict(sparse.csr_matrix(X)))

    def predict(dense):
        return model.predict(sparse.csr_matrix(dense))

    for threat in ("box", "flips", "l1 and lies"):
        check(trees.read(model), predict, sparse.csr_matrix(tested), labels, REGIONS[threat])


SETS = {
    "xgboost categories": lambda: MODELS["xgboost"]().set_params(
        enable_categorical=True, feature_types=list("cqc" + 8 * "q")
    ),
    "xgboost missing 2": lambda: MODELS["xgboost"]().set_params(missing=2),
    "lightgbm categories": lambda: MODELS["lightgbm"]().set_params(cat_column=[0, 2], min_data_per_group=3),
    "lightgbm missing 0": lambda: MODELS["lightgbm"]().set_params(zero_as_missing=True),
    "histogram categories": lambda: MODELS["histogram"]().set_params(categorical_features=[0, 2]),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SETS)
def test_numbers_that_move_across_splits_on_sets(name):
    model, (X, labels) = SETS[name]().fit(*rows(2, 0)), rows(2, 6, 12)
    assert trees.read(model).cuts
    for threat in ("limited box", "l1", "everything"):
        check(trees.read(model), model.predict, X, labels, REGIONS[threat])


def test_moves_that_cost_next_to_nothing():
    """The least step away from 0, which is 5e-324, changes the side of a split here."""
    random = np.random.default_rng(0)
    X = random.integers(0, 2, (400, WIDTH)) * flagged(*NUMBERS) * 1.0
    y = (X[:, 0] + X[:, 1] + X[:, 2] + random.normal(size=400) > 2).astype(int)
    model = MODELS["xgboost"]().set_params(max_depth=1, learning_rate=0.1).fit(sparse.csr_matrix(X), y)
    tested = sparse.csr_matrix(np.unique(X, axis=0))
    for p in (1, 2):
        check(
            trees.read(model),
            lambda dense: model.predict(sparse.csr_matrix(dense)),
            tested,
            model.predict(tested),
            region(0.7, p),
        )


def test_our_own_booster_equals_enumeration():
    (X, y), (tested, labels) = rows(3, 0), rows(3, 5, 10)
    model = RobustBoostingClassifier(Threat(0.2), max_iter=15, random_state=0).fit(X, y)
    snapshot = trees.read(model)
    cuts = np.unique(snapshot.threshold[snapshot.feature >= 0])
    for threat in ("box", "l2", "box and lies"):
        check(snapshot, model.predict, tested, labels, REGIONS[threat], cuts)


@pytest.mark.parametrize("name", ["xgboost", "histogram", "forest"])
@pytest.mark.parametrize(
    "threat", ["box", "l1", "limited box", "l2 and flips", "box and lies", "flips", "lies"]
)
def test_breaking_sizes_equal_enumeration(name, threat):
    model, case = fitted(name, 3), case_of(REGIONS[threat], 3, 10)
    dial = case.region.dial
    widest = replace(case.region, **{dial: 1.9 if dial == "radius" else 6})
    truth = least_sizes(model.predict, case.X, case.labels, widest)[
        :, ("radius", "flips", "lies").index(dial)
    ]
    sizes, found = trees.read(model).breaking(case, True)
    within = np.isfinite(truth)
    assert np.all(sizes <= truth)
    assert sizes[within] == pytest.approx(truth[within], abs=4e-4)
    assert np.all(sizes[~within] > getattr(widest, dial))
    assert np.array_equal(
        found.rows, np.flatnonzero(np.isfinite(sizes) & (model.predict(case.X) == case.labels))
    )
    for row, new in zip(found.rows, found.inputs, strict=True):
        assert model.predict(new[None]) != case.labels[row]
        least = sizes[row] * (1 + 1e-8) + 1e-15 if dial == "radius" else sizes[row]
        assert is_allowed(replace(case.region, **{dial: least}), case.X[row], new)


def test_the_bounds_hold_the_worst_margin():
    snapshot = trees.read(fitted("xgboost", 3))
    for threat in ("box", "l2", "lies"):
        case = case_of(REGIONS[threat], 3, 12)
        bounds = snapshot.bound(case, Effort())
        for row, (x, label) in enumerate(zip(case.X, case.labels, strict=True)):
            scores = fitted("xgboost", 3).predict(reachable(case.region, x)[0], output_margin=True)
            worst = least_margins(scores.astype(float), np.full(len(scores), label)).min()
            assert bounds.lower[row] <= worst <= bounds.upper[row]


def test_only_attackers_move():
    snapshot, case = trees.read(fitted("lightgbm", 2)), case_of(region(9.0), movers=[False, True])
    bounds = snapshot.bound(case, Effort())
    assert np.array_equal(bounds.lower > 0, (bounds.clean > 0) & (case.labels == 0))
    assert np.array_equal(np.isinf(snapshot.breaking(case, False)[0]), bounds.lower > 0)


def test_what_the_work_does_not_settle_is_undecided(monkeypatch):
    snapshot, case = trees.read(fitted("boosting", 3)), case_of(REGIONS["l1"], 3, 150)
    exact, sizes = snapshot.bound(case, Effort()), snapshot.breaking(case, False)[0]
    for name in ("LEAST_WORK", "AMPLE_WORK", "DEFAULT_WORK", "ROW_WORK"):
        monkeypatch.setattr(rounds, name, 1)
    rough = snapshot.bound(case, Effort())
    assert np.any((rough.lower <= 0) & (rough.upper > 0)) and "undecided" in rough.notes[0]
    assert np.all(exact.lower[rough.lower > 0] > 0) and np.all(exact.upper[rough.upper <= 0] <= 0)
    assert np.all(snapshot.breaking(case, False)[0] <= sizes * (1 + 1e-8))


def test_a_deadline_that_has_passed_proves_nothing_and_a_distant_one_everything():
    snapshot, case = trees.read(fitted("xgboost", 2)), case_of(REGIONS["l2"])
    late = snapshot.bound(case, Effort(deadline=time.monotonic()))
    assert np.all(np.isfinite(late.lower) & (late.lower < 0)) and np.array_equal(late.upper, late.clean)
    ample = snapshot.bound(case, Effort(deadline=time.monotonic() + 600))
    assert np.array_equal(ample.lower > 0, snapshot.bound(case, Effort()).lower > 0)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_give_the_same_result(backend):
    snapshot, case = trees.read(fitted("xgboost", 3)), case_of(REGIONS["everything"], 3)
    alone = snapshot.bound(case, Effort())
    with joblib.parallel_config(backend, **({"max_nbytes": 1} if backend == "loky" else {})):
        shared = pickle.loads(pickle.dumps(snapshot)).bound(case, Effort(n_jobs=2))
    assert np.array_equal(shared.lower, alone.lower) and np.array_equal(
        shared.found.inputs, alone.found.inputs
    )


def test_trees_without_a_split():
    X, y = rows(2, 0, 40)
    model = LGBMClassifier(n_estimators=2, min_child_samples=99, verbose=-1).fit(X[1:], y[1:])
    check(trees.read(model), model.predict, X[:6], y[:6], REGIONS["everything"])
    sizes = trees.read(model).breaking(Case(X, y, REGIONS["box"], np.ones(2, dtype=bool)), True)[0]
    assert np.array_equal(sizes, np.where(model.predict(X) == y, np.inf, 0))


def test_a_threat_that_moves_a_marker_of_the_preprocessing_is_refused():
    terms = tuple(
        NumberTerm(np.array([j]), j, marker=1 if j == 0 else -1, missing=np.zeros(1)) for j in range(WIDTH)
    )
    snapshot = trees.read(fitted("xgboost", 2)).behind(FeatureMap(WIDTH, terms, None))
    with pytest.raises(UnreadableError, match="missing cells"):
        snapshot.bound(case_of(REGIONS["box"]), Effort())


def random_ensemble(random):
    """Trees that no training would give: paths that contradict themselves, many ties, and sums that round."""
    count, classes, width = random.integers(1, 14), random.integers(2, 4), random.integers(1, 3)
    position = np.tile(np.arange(15), count)
    roots = np.arange(count) * 15
    feature = np.where(position < 7, random.integers(0, WIDTH, len(position)), -1)
    threshold = np.where(feature < 3, random.choice(HALVES[2:-3], len(position)), 0.5)
    sets = np.flatnonzero((feature >= 0) & (feature < 3) & (random.random(len(position)) < 0.3))
    leaves = random.choice([[-1, 0, 1], [-64, 2.0**-20, 64], np.float32([0.1, 0.2, -0.3])])
    left = np.repeat(roots, 15) + 2 * position + 1
    return TreeEnsemble(
        WIDTH,
        roots,
        feature,
        threshold,
        left,
        left + 1,
        values=random.choice(leaves, (len(position), width)),
        outputs=random.integers(0, classes - width + 1, count),
        intercept=np.zeros(classes),
        missing_left=random.random(len(position)) < 0.5,
        cuts={node: np.sort(random.choice(HALVES, 3, replace=False)) for node in sets.tolist()},
        arithmetic=Arithmetic(
            random.choice([np.float32, np.float64]), ties=random.choice([Ties.FIRST, Ties.LAST])
        ),
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_ensembles_equal_enumeration(seed):
    random = np.random.default_rng(seed)
    for threat in REGIONS.values():
        snapshot, X = random_ensemble(random), rows(2, random, 8)[0]

        def predict(inputs, snapshot=snapshot):
            return snapshot.scores(inputs).argmax(axis=1)

        check(snapshot, predict, X, predict(X), threat)


def test_sparse_rows_stay_sparse_however_many_columns_the_trees_split_on():
    count, width = 40_000, 400
    ones = np.random.default_rng(0).integers(width, size=count)
    X = sparse.csr_array((np.ones(count), ones, np.arange(count + 1)), (count, width))
    nodes = 3 * np.arange(width)
    stumps = TreeEnsemble(  # each column that is set adds 1 to a score that begins at -0.5
        n_features=width,
        roots=nodes,
        feature=np.column_stack([np.arange(width), [-1] * width, [-1] * width]).ravel(),
        threshold=np.full(3 * width, 0.5),
        left=np.repeat(nodes + 1, 3),
        right=np.repeat(nodes + 2, 3),
        values=np.tile([0.0, 0.0, 1.0], width)[:, None],
        outputs=np.ones(width, int),
        intercept=np.array([0, -0.5]),
        missing_left=np.zeros(3 * width, bool),
    )
    region = Threat(0.6, frozen=list(range(4, width))).region(width)
    case = Case(X, np.ones(count, int), region, np.ones(2, bool))
    stumps.bound(case.take(np.arange(5)), Effort())  # which loads the kernels
    tracemalloc.start()
    margins = stumps.bound(case, Effort())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(margins.found.rows, np.flatnonzero(ones < 4))
    assert np.array_equal(margins.lower > 0, ones >= 4)
    assert peak < 8 * count * width / 2
