import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from rhobust import InputError, Threat, error_floor
from tests.oracles import allowed_moves, subsets


def can_meet(a, b, a_moves, b_moves, threat):
    (first, rules), (second, more) = (
        allowed_moves(x, threat, threat.radius * m) for x, m in ((a, a_moves), (b, b_moves))
    )
    return (
        cp.Problem(cp.Minimize(cp.norm1(a + first - b - second)), rules + more).solve(solver=cp.CLARABEL)
        < 1e-6
    )


@pytest.mark.parametrize("seed", range(20))
def test_against_brute_force(seed):
    random = np.random.default_rng(seed)
    classes = 3 if seed % 7 == 6 else 2
    X, y = np.column_stack([random.uniform(size=(8, 3)), random.integers(2, size=8)]), np.arange(8) % classes
    limits = [
        {},
        {"frozen": [3]},
        {"increase_only": [0], "decrease_only": [1]},
        {"attackers": [1], "increase_only": [2]},
    ]
    threat = Threat(
        0.45, [1, 1.5, 2, 4, "inf"][seed % 5], scale=[1, 0.7, 1.5, 1], bounds=(0, 1), **limits[seed % 4]
    )
    moves = threat.movers(range(classes))[y]
    pairs = [
        (i, j)
        for i, j in itertools.combinations(range(8), 2)
        if y[i] != y[j] and can_meet(X[i], X[j], moves[i], moves[j], threat)
    ]
    fewest_errors = next(
        len(lost) for lost in subsets(range(8), 8) if all(i in lost or j in lost for i, j in pairs)
    )
    floor = error_floor(X, y, threat)
    assert floor.tight == (classes == 2) and set(map(tuple, floor.pairs)) <= set(pairs)
    assert floor.error == fewest_errors / 8 if floor.tight else floor.error <= fewest_errors / 8


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("norm", "radius"), [(2, 1.3), (1, 6.0), ("inf", 0.45)])
def test_against_the_dense_method_in_high_dimension(norm, radius, form):
    random = np.random.default_rng(0)
    X, y = random.uniform(size=(300, 80)) * (random.uniform(size=(300, 80)) < 0.2), np.arange(300) % 2
    threat = Threat(radius, norm)
    touching = cdist(X[y == 0], X[y == 1], "minkowski", p=threat.p) <= 2 * radius
    floor = error_floor(form(X), y, threat)
    assert floor.tight and floor.touching == touching.sum() > 50
    assert floor.error == touching[linear_sum_assignment(touching, maximize=True)].sum() / 300


def test_too_many_pairs_give_a_lower_bound():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(2000, 2)), np.arange(2000) % 2
    X[y == 1] += 2
    full, partial = (error_floor(X, y, Threat(0.3), max_pairs=most) for most in (10**6, 1000))
    assert full.tight and not partial.tight and 0 < partial.error <= full.error


def test_rows_with_the_same_nearest_partners_are_still_all_matched():
    floor = error_floor(np.zeros((2000, 3)), np.arange(2000) % 2, Threat(0.1), max_pairs=10_000)
    assert floor.error == 0.5 and floor.tight and len(np.unique(floor.pairs)) == 2000


def test_regions_that_just_touch_conflict():
    assert error_floor([[0.1], [0.4]], [0, 1], Threat(0.15)).error == 0.5
    assert error_floor([[0.1], [0.4]], [0, 1], Threat(0.1499999)).error == 0
    assert error_floor([[1, 2], [1, 2], [0, 0]], [0, 1, 1], Threat(0)).error == 1 / 3


def test_text_and_missing_cells_do_not_move():
    table = pd.DataFrame({"x": [0, 0.1, 0, 0.1, np.nan, 0, np.nan, np.nan], "kind": list("aabcddee")})
    assert error_floor(table, [0, 1] * 4, Threat(5)).pairs.tolist() == [[0, 1], [6, 7]]


def test_discrete_threats_are_refused():
    with pytest.raises(InputError, match="continuous"):
        error_floor([[0], [1]], [0, 1], Threat(flips=1))
