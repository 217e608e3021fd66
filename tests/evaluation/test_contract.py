"""What every family, reader and wrapper owes: no safe row can be broken, and every input found is allowed and wrong.

The truth is a dense search through the model's own ``predict``, written from the threat's definition.
"""

import itertools
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn import ensemble, naive_bayes, svm
from sklearn import preprocessing as pp
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from rhobust import TableClassifier, Threat, evaluate
from rhobust.models.base import FAMILIES, family
from tests.oracles import blobs, is_allowed

pytestmark = pytest.mark.filterwarnings("ignore")

LINEAR = LogisticRegression()
MLP = MLPClassifier((6,), solver="lbfgs", max_iter=40, random_state=0)
FOREST = ensemble.RandomForestClassifier(5, max_depth=3, random_state=0)
XGBOOST = xgboost.XGBClassifier(n_estimators=8, max_depth=2, n_jobs=1)
LIGHTGBM = lightgbm.LGBMClassifier(n_estimators=8, num_leaves=4, min_child_samples=5, n_jobs=1, verbose=-1)
HISTOGRAM = ensemble.HistGradientBoostingClassifier(max_iter=8, max_depth=2)
QUICK = {"mlp": {"steps": 60, "hidden_layer_sizes": (8,)}, "trees": {"max_iter": 8}}


def own(name):
    return family(name).estimator_class()(Threat(0.1), random_state=0, **QUICK.get(name, {}))


class Module:
    """A random Torch network behind ``fit``, which gives what ``evaluate`` takes."""

    def fit(self, X, y):
        torch.manual_seed(int(y.sum()))
        layers = [torch.nn.Linear(3, 6), torch.nn.ReLU(), torch.nn.Linear(6, y.max() + 1)]
        network = torch.nn.Sequential(*layers).double()
        network[2].bias.data -= network(torch.tensor(X)).mean(dim=0).detach()
        return network


def predict(model, X):
    return (
        model(torch.tensor(X)).argmax(dim=1).numpy()
        if isinstance(model, torch.nn.Module)
        else model.predict(X)
    )


PROVED = [
    *map(own, FAMILIES),
    LINEAR,
    svm.LinearSVC(),
    LinearDiscriminantAnalysis(),
    naive_bayes.MultinomialNB(),
    naive_bayes.ComplementNB(),
    MLP,
    Module(),
    DecisionTreeClassifier(max_depth=4, random_state=0),
    FOREST,
    ensemble.GradientBoostingClassifier(n_estimators=5, max_depth=2),
    HISTOGRAM,
    XGBOOST,
    LIGHTGBM,
    GridSearchCV(LINEAR, {"C": [0.1, 1]}, cv=2),
    make_pipeline(pp.StandardScaler(), PCA(2), MLP),
    make_pipeline(pp.StandardScaler(), XGBOOST),
    make_pipeline(pp.QuantileTransformer(n_quantiles=20), FOREST),
    make_sampling_pipeline(pp.StandardScaler(), RandomUnderSampler(random_state=0), LINEAR),
]
PROVED_FOR_TWO_CLASSES = [
    *(FixedThresholdClassifier(model, threshold=0.31) for model in (LINEAR, MLP, FOREST, XGBOOST, LIGHTGBM)),
    FixedThresholdClassifier(svm.LinearSVC(), threshold=0.4, pos_label=0),
    FixedThresholdClassifier(SGDClassifier("modified_huber", random_state=0), threshold=0.8, pos_label=0),
    TunedThresholdClassifierCV(make_pipeline(pp.StandardScaler(), LINEAR), scoring="f1", cv=2),
    CalibratedClassifierCV(svm.LinearSVC(), ensemble=False, cv=2),
    CalibratedClassifierCV(naive_bayes.MultinomialNB(), method="isotonic", ensemble=False, cv=2),
    FixedThresholdClassifier(CalibratedClassifierCV(HISTOGRAM, ensemble=False, cv=2), threshold=0.7),
]
PROVED_UNDER_A_BOX = [
    naive_bayes.BernoulliNB(binarize=9),
    make_pipeline(pp.FunctionTransformer(np.log1p), pp.StandardScaler(), LINEAR),
    make_pipeline(pp.PowerTransformer(), LINEAR),
    make_pipeline(pp.PowerTransformer("box-cox"), MLP),
    make_pipeline(pp.QuantileTransformer(n_quantiles=20, output_distribution="normal"), LINEAR),
    make_pipeline(pp.StandardScaler(), pp.KBinsDiscretizer(8), LINEAR),
    make_pipeline(pp.KBinsDiscretizer(6, encode="ordinal"), pp.MinMaxScaler(clip=True), LINEAR),
    make_pipeline(pp.KBinsDiscretizer(6, encode="onehot-dense"), FOREST),
]
ATTACKED = [KNeighborsClassifier(3), make_pipeline(pp.PolynomialFeatures(), pp.StandardScaler(), LINEAR)]


def name(model):
    return "".join(letter for letter in repr(model).split(" object")[0] if letter.isupper())[:24]


def random_threat(random, X, norm):
    options = [
        {},
        {"scale": random.uniform(0.5, 2, 3)},
        {"bounds": (X.min(), X.max()), "frozen": [1]},
        {"increase_only": [0], "decrease_only": [2], "attackers": [1]},
    ]
    return Threat(random.uniform(0.15, 0.5), norm, **options[random.integers(len(options))])


def allowed_inputs(random, X, threat):
    """Corners, axes and random points of each row's region."""
    grid = np.array(list(itertools.product([-1, -0.5, 0, 0.5, 1], repeat=3)))
    deltas = np.vstack([grid, random.uniform(-1, 1, (200, 3))])
    deltas[:, list(threat.frozen)] = 0
    deltas[:, list(threat.increase_only)] = abs(deltas[:, list(threat.increase_only)])
    deltas[:, list(threat.decrease_only)] = -abs(deltas[:, list(threat.decrease_only)])
    deltas /= np.maximum(np.linalg.norm(deltas, threat.p, axis=1, keepdims=True), 1)
    moves = deltas * threat.radius * (1 - 1e-6) * (1 if threat.scale is None else threat.scale)
    return (X[:, None] + moves).clip(*(threat.bounds or (None, None)))


def check(template, classes, norm, seed, proved=True):
    random = np.random.default_rng(seed)
    X, y = blobs(150, 3, classes, seed)
    X += 9
    model = clone(template, safe=False).fit(X, y)
    X, y = X[:40], y[:40]
    threat = random_threat(random, X, norm)
    report = evaluate(model, X, y, threat)

    inputs = allowed_inputs(random, X, threat)
    moves = np.isin(y, threat.attackers or y)
    wrong = predict(model, X) != y
    broken = wrong | moves & (predict(model, inputs.reshape(-1, 3)).reshape(len(X), -1) != y[:, None]).any(
        axis=1
    )
    assert (report.certified_error is not None) == proved, report.notes
    assert not (broken & (report.status == "safe")).any()
    assert report.wrong.tolist() == wrong.tolist()
    assert np.mean(broken & (report.status != "broken")) <= 0.05
    assert not proved or np.mean(report.status == "undecided") <= 0.05
    assert not proved or np.all(report.margins.lower <= report.margins.upper + 1e-9)

    examples = np.asarray(pickle.loads(pickle.dumps(report)).adversarial_examples)
    assert all(is_allowed(x, moved, threat) for x, moved in zip(X, examples, strict=True))
    assert (examples[~moves] == X[~moves]).all()
    assert (predict(model, examples) != y).tolist() == (report.status == "broken").tolist()


@pytest.mark.parametrize(("classes", "norm"), [(2, "inf"), (3, "inf"), (2, 2), (3, 1)])
@pytest.mark.parametrize("model", PROVED, ids=name)
def test_every_reader(model, classes, norm):
    check(model, classes, norm, seed=PROVED.index(model) + classes)


@pytest.mark.parametrize("norm", ["inf", 2])
@pytest.mark.parametrize("model", PROVED_FOR_TWO_CLASSES, ids=name)
def test_thresholds_and_calibration(model, norm):
    check(model, 2, norm, seed=PROVED_FOR_TWO_CLASSES.index(model))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", PROVED_UNDER_A_BOX, ids=name)
def test_monotone_steps(model, classes):
    check(model, classes, "inf", seed=PROVED_UNDER_A_BOX.index(model) + classes)


@pytest.mark.parametrize(("classes", "norm"), [(2, "inf"), (3, 2)])
@pytest.mark.parametrize("model", ATTACKED, ids=name)
def test_black_boxes(model, classes, norm):
    check(model, classes, norm, seed=classes, proved=False)


def mixed_table(seed):
    X, y = blobs(200, 4, seed=seed)
    table = pd.DataFrame(
        {
            "amount": np.exp(X[:, 0] / 2) + 1,
            "visits": (X[:, 1] * 1.5 + 8).round(),
            "colour": pd.cut(X[:, 2], 3, labels=list("rgb")).astype(object),
            "member": np.where(X[:, 3] > 0, "yes", "no"),
        }
    )
    table.loc[::9, "amount"], table.loc[::11, "colour"] = np.nan, np.nan
    return table, y


def behind_steps(model, *steps):
    numbers = make_pipeline(*steps, SimpleImputer(add_indicator=True))
    columns = make_column_transformer(
        (numbers, ["amount", "visits"]), (pp.OneHotEncoder(), ["colour", "member"])
    )
    return make_pipeline(columns, model)


def with_categories(table):
    kinds = {"colour": pd.CategoricalDtype(list("bgr")), "member": pd.CategoricalDtype(["no", "yes"])}
    return table.astype(kinds)


TABLE_MODELS = [
    *((TableClassifier(own(name).set_params(threat=Threat(0.02, scale="range"))), None) for name in FAMILIES),
    *((behind_steps(model, pp.StandardScaler()), None) for model in (LINEAR, MLP, FOREST, LIGHTGBM)),
    *((behind_steps(model, pp.FunctionTransformer(np.log1p)), None) for model in (LINEAR, MLP, XGBOOST)),
    (
        FixedThresholdClassifier(behind_steps(LINEAR, pp.QuantileTransformer(n_quantiles=9)), threshold=0.4),
        None,
    ),
    (clone(XGBOOST).set_params(enable_categorical=True), with_categories),
    (LIGHTGBM, with_categories),
    (HISTOGRAM, with_categories),
]


@pytest.mark.parametrize("lies", [0, 1])
@pytest.mark.parametrize(("template", "typed"), TABLE_MODELS, ids=[name(model) for model, _ in TABLE_MODELS])
def test_tables_with_text_gaps_and_lies(template, typed, lies):
    typed = typed or (lambda table: table)
    table, y = mixed_table(seed=lies)
    model = clone(template).fit(typed(table), y)
    threat = Threat(budget={"amount": 0.2, "visits": 0.25}, lies=lies).resolve(table)
    table, y = table[:45], y[:45]
    report = evaluate(model, typed(table), y, threat)

    told = [{}]
    if lies:
        told += [{"colour": colour} for colour in (*"rgb", np.nan)] + [{"member": "yes"}, {"member": "no"}]
        told += [{"visits": table.visits + 1}, {"visits": table.visits - 1}, {"amount": np.nan}]
    nudged = [
        table.assign(amount=table.amount + a, visits=table.visits + v)
        for a, v in itertools.product(np.linspace(-0.19999, 0.19999, 9), [-0.24999, 0, 0.24999])
    ]
    inputs = pd.concat([rows.assign(**lie) for rows in nudged for lie in told]).astype({"colour": object})
    broken = (model.predict(typed(inputs)).reshape(-1, len(y)) != y).any(axis=0)
    assert report.certified_error is not None, report.notes
    assert not (broken & (report.status == "safe")).any()
    assert np.mean(broken != (report.status == "broken")) <= 0.05

    examples = report.adversarial_examples
    assert (model.predict(examples) != y).tolist() == (report.status == "broken").tolist()
    texts = [frame[["colour", "member"]].astype(object).fillna("") for frame in (table, examples)]
    amount, visits = (abs(examples[column] - table[column]) for column in ("amount", "visits"))
    lied = (
        (texts[0] != texts[1]).sum(axis=1) + (visits == 1) + (examples.amount.isna() & table.amount.notna())
    )
    assert (
        lied.max() <= lies and not (amount > 0.2 + 1e-12).any() and ((visits <= 0.25) | (visits == 1)).all()
    )
    assert examples.amount[table.amount.isna()].isna().all()
