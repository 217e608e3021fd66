import itertools

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from rhobust import Threat, evaluate
from rhobust.models.linear.model import LinearCase
from tests.oracles import allowed_moves, fixed_model, is_allowed, lowest_score, subsets

NORMS = [1, 1.5, 2, 3, "inf"]


def random_case(seed, norm, bounded, classes):
    random = np.random.default_rng(seed)
    X = random.uniform(size=(6, 6)) * (random.uniform(size=(6, 6)) < 0.7)
    model = fixed_model(random.normal(size=(1 if classes == 2 else classes, 6)), 0)
    model.intercept_ -= X.mean(axis=0) @ model.coef_.T
    limits = {"frozen": [0], "increase_only": [1], "decrease_only": [2]} if seed % 2 else {}
    scale = random.uniform(0.5, 2, 6)
    threat = Threat(
        random.uniform(0.05, 0.5), norm, scale=scale, bounds=(0, 1) if bounded else None, **limits
    )
    return model, X, model.predict(X), threat


def differences(model, label):
    coef, intercept = model.coef_, model.intercept_
    if len(coef) == 1:
        coef, intercept = np.vstack([0 * coef, coef]), np.append(0, intercept)
    return [(coef[label] - coef[k], intercept[label] - intercept[k]) for k in range(len(coef)) if k != label]


def worst_margins(model, X, y, threat):
    region, movers = threat.region(X.shape[1]), threat.movers(model.classes_)
    case = LinearCase(model.coef_, model.intercept_, X, y.astype(np.uint8), region, movers)
    return case.margins(slice(None)) - case.drops(slice(None))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("norm", NORMS)
def test_against_a_convex_solver(norm, bounded, classes, seed):
    model, X, y, threat = random_case(seed, norm, bounded, classes)
    truth = [
        [lowest_score(v, x, threat) + b for v, b in differences(model, k)] for x, k in zip(X, y, strict=True)
    ]
    for rows in (X, sparse.csr_matrix(X)):
        np.testing.assert_allclose(worst_margins(model, rows, y, threat), truth, atol=1e-6)
        report = evaluate(model, rows, y, threat)
        broken = np.min(truth, axis=1) <= 0
        assert report.attacked_error == report.certified_error == broken.mean()
        examples = report.adversarial_examples
        assert sparse.issparse(examples) == sparse.issparse(rows)
        examples = sparse.csr_array(examples).toarray()
        assert all(is_allowed(x, moved, threat) for x, moved in zip(X, examples, strict=True))
        np.testing.assert_array_equal(model.predict(examples) != y, broken)
        np.testing.assert_array_equal(examples[~broken], X[~broken])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("norm", NORMS)
def test_breaking_radius(norm, bounded, classes):
    model, X, y, threat = random_case(3, norm, bounded, classes)
    report = evaluate(model, X, y, threat)
    for row, (x, label) in enumerate(zip(X, y, strict=True)):
        radius = cp.Variable()
        move, rules = allowed_moves(x, threat, radius)
        problems = [
            cp.Problem(cp.Minimize(radius), [*rules, v @ (x + move) + b <= 0])
            for v, b in differences(model, label)
        ]
        truth = min(problem.solve(solver=cp.CLARABEL) for problem in problems)
        assert report.breaking_radius[row] == pytest.approx(truth, abs=1e-6)
        if np.isfinite(truth):
            moved = report.breaking_examples[row]
            assert is_allowed(x, moved, threat.at(report.breaking_radius[row]))
            assert min(v @ moved + b for v, b in differences(model, label)) == pytest.approx(0, abs=1e-9)
            assert report.breaking_change(row) == {j: (x[j], moved[j]) for j in np.flatnonzero(x != moved)}
    radii = [0, 0.03, 0.1, 0.4, 3]
    assert report.curve(radii).tolist() == [
        evaluate(model, X, y, threat.at(r)).certified_error for r in radii
    ]


@pytest.mark.parametrize("seed", range(24))
def test_mixed_threats_against_enumeration(seed):
    """Columns: 2 numbers, 5 bits, 2 groups of 3 categories, and a marker for gaps in columns 0 and 2."""
    random = np.random.default_rng(seed)
    bits, groups = range(2, 7), [[7, 8, 9], [10, 11, 12]]
    hot = [np.eye(3)[random.integers(3, size=5)] for _ in groups]
    X = np.hstack(
        [random.uniform(size=(5, 2)), random.integers(2, size=(5, 5)), *hot, random.integers(2, size=(5, 1))]
    )
    model = fixed_model(random.normal(size=(3, 14)))
    y = model.predict(X)
    flips, lies, norm = int(random.integers(4)), int(random.integers(3)), NORMS[seed % 5]
    threat = Threat(
        0.2, norm, bounds=(0, 1), flips=flips, binary=list(bits), lies=lies, categories=groups,
        increase_only=[3], decrease_only=[4], frozen=[] if flips else list(bits), missing={0: 13, 2: 13},
    )  # fmt: skip
    truth = []
    for x, label in zip(X, y, strict=True):
        free = [j for j in bits if not ((j == 3 and x[j]) or (j == 4 and not x[j]) or (j == 2 and x[13]))]
        variants = []
        for flipped, picks in itertools.product(subsets(free, flips), itertools.product(*groups)):
            z = x.copy()
            z[list(flipped)] = 1 - z[list(flipped)]
            z[7:13] = np.isin(range(7, 13), picks)
            variants += [z[2:]] if sum(x[pick] == 0 for pick in picks) <= lies else []
        ball = Threat(0.2, norm, bounds=(0, 1), frozen=[0] if x[13] else [])
        truth.append(
            [lowest_score(v[:2], x[:2], ball) + min(variants @ v[2:]) for v, _ in differences(model, label)]
        )
    for rows in (X, sparse.csr_array(X)):
        np.testing.assert_allclose(worst_margins(model, rows, y, threat), truth, atol=1e-6)
        examples = sparse.csr_array(evaluate(model, rows, y, threat).adversarial_examples).toarray()
        np.testing.assert_array_equal(model.predict(examples) != y, np.min(truth, axis=1) <= 0)
        assert np.isin(examples[:, 2:], (0, 1)).all() and (examples[:, 7:13].sum(axis=1) == 2).all()
        assert (examples != X)[:, 2:7].sum(axis=1).max() <= flips


def test_fewest_flips():
    random = np.random.default_rng(0)
    X = sparse.csr_array(random.integers(2, size=(40, 8)).astype(float))
    model = fixed_model(random.normal(size=8), 0.3)
    y = model.predict(X)
    report = evaluate(model, X, y, Threat(flips=1, attackers=[1]))
    cube = np.array(list(itertools.product([0, 1], repeat=8)))
    truth = [
        abs(cube[model.predict(cube) == 0] - x).sum(axis=1).min() if k else np.inf
        for x, k in zip(X.toarray(), y, strict=True)
    ]
    assert report.breaking_radius.tolist() == truth
    assert abs(report.breaking_examples - X).sum(axis=1).tolist() == np.nan_to_num(truth, posinf=0).tolist()
