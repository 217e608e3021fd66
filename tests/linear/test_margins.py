import itertools

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from rhobust import Threat, evaluate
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


def assert_worst_margins(model, X, y, threat, truth):
    margins = evaluate(model, X, y, threat).margins
    np.testing.assert_allclose([margins.lower, margins.upper], [np.min(truth, axis=1)] * 2, atol=1e-6)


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
        assert_worst_margins(model, rows, y, threat, truth)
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
    """Columns: 2 numbers, 4 bits, 2 groups of 3 categories, and a marker for gaps in column 0."""
    random = np.random.default_rng(seed)
    bits, groups = range(2, 6), [[6, 7, 8], [9, 10, 11]]
    hot = [np.eye(3)[random.integers(3, size=4)] for _ in groups]
    X = np.hstack([random.uniform(size=(4, 2)), random.integers(2, size=(4, 4)), *hot, np.zeros((4, 1))])
    X[0, [0, 12]] = 0.5, 1
    model = fixed_model(random.normal(size=(3, 13)))
    y = model.predict(X)
    flips, lies, norm = int(random.integers(3)), int(random.integers(3)), NORMS[seed % 5]
    threat = Threat(
        0.2, norm, scale=np.arange(13) < 2, bounds=(0, 1), flips=flips, binary=list(bits), lies=lies,
        categories=groups, increase_only=[3], decrease_only=[4], missing={0: 12},
    )  # fmt: skip

    def lowest(v, x, blanked):
        start = np.array([0.5 if blanked else x[0], x[1]])
        ball = Threat(0.2, norm, bounds=(0, 1), frozen=[0] if blanked or x[12] else [])
        free = [j for j in bits if not ((j == 3 and x[j]) or (j == 4 and not x[j]))]
        scores = [np.inf]
        for flipped, picks in itertools.product(subsets(free, flips + lies), itertools.product(*groups)):
            z = x.copy()
            z[list(flipped)], z[6:12], z[12] = (
                1 - z[list(flipped)],
                np.isin(range(6, 12), picks),
                z[12] or blanked,
            )
            told = blanked + sum(x[pick] == 0 for pick in picks) + max(len(flipped) - flips, 0)
            scores += [z[2:] @ v[2:]] if told <= lies else []
        return lowest_score(v[:2], start, ball) + min(scores)

    truth = [
        [
            min(lowest(v, x, blanked) for blanked in range(1 + bool(lies)))
            for v, _ in differences(model, label)
        ]
        for x, label in zip(X, y, strict=True)
    ]
    for rows in (X, sparse.csr_array(X)):
        assert_worst_margins(model, rows, y, threat, truth)
        report = evaluate(model, rows, y, threat)
        examples = sparse.csr_array(report.adversarial_examples).toarray()
        np.testing.assert_array_equal(model.predict(examples) != y, np.min(truth, axis=1) <= 0)
        assert np.isin(examples[:, 2:], (0, 1)).all() and (examples[:, 6:12].sum(axis=1) == 2).all()
        assert (examples != X)[:, 2:6].sum(axis=1).max() <= flips + lies
        assert (report.breaking_radius <= 0.2).tolist() == (report.status == "broken").tolist()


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
