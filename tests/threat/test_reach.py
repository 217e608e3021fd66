"""The worst moves of a linear score, against enumeration written from the definition of a Region."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import approx_fprime

from rhobust import Threat
from rhobust.threat.ball import best_move
from rhobust.threat.discrete import single_changes
from rhobust.threat.reach import Reach, dual_norm, feature_ranges

NUMBERS, MARKERS, GROUPS = range(6), {0: 6, 1: 7, 4: 8}, (np.array([9, 10, 11]), np.array([12, 13]))
WIDTH = 14


def random_case(seed, p):
    """Features 0 to 2 are whole numbers and 3 to 5 are bits. Any may move, flip, step or go blank."""
    random = np.random.default_rng(seed)

    def some(features, chance):
        return np.isin(np.arange(WIDTH), features) & (random.random(WIDTH) < chance)

    X = np.zeros((7, WIDTH))
    X[:, :3], X[:, 3:6] = random.integers(4, size=(7, 3)), random.integers(2, size=(7, 3))
    fill, absent = np.zeros(WIDTH), np.full(WIDTH, -1)
    for feature, marker in MARKERS.items():
        fill[feature], absent[feature] = random.integers(2), marker
        X[:, marker] = random.random(7) < 0.3
        X[X[:, marker] == 1, feature] = fill[feature]
    for group in GROUPS:
        X[:, group] = np.eye(len(group) + 1)[random.integers(len(group) + 1, size=7), :-1]
    bits = some([3, 4, 5], 1)
    stepped = some(NUMBERS, 0.6)
    bounded = some(NUMBERS, 0.5)
    region = replace(
        Threat(random.choice([0, 0.3, 0.8]), p).region(WIDTH),
        scale=some(NUMBERS, 0.7) * random.uniform(0.5, 1.5, WIDTH),
        low=np.where(bounded, 0, -np.inf),
        high=np.where(bounded, np.where(bits, 1, random.choice([3, 3.2])), np.inf),
        rise=~some(NUMBERS, 0.15),
        fall=~some(NUMBERS, 0.15),
        absent=absent,
        zero_one=bits,
        flips=int(random.integers(3)),
        binary=some([3, 4, 5], 0.7),
        lies=int(random.integers(4)),
        groups=GROUPS[: random.integers(3)],
        stepped=stepped,
        blank=np.where(some(list(MARKERS), 0.6), fill, np.nan),
    )
    return region, X, random.normal(size=(2, WIDTH)) * (random.random((2, WIDTH)) < 0.9)


def variants(region, x):
    """Each row that flips and lies can make of x, with the cells that they set and how many of each it takes."""
    columns = [
        [({}, 0, 0)] + [({j: j == pick for j in g}, 0, 1) for pick in g if not x[pick]] for g in region.groups
    ]
    features, down, up = region.steps(x[None])
    for j in NUMBERS:
        options = [({}, 0, 0)]
        for value in np.append(down[0, features == j], up[0, features == j]):
            if not np.isnan(value):
                options.append(({j: value} | ({MARKERS[j]: 0} if j in MARKERS else {}), 0, 1))
        if j not in MARKERS or not x[MARKERS[j]]:
            if region.binary[j] and (region.fall[j] if x[j] else region.rise[j]):
                options.append(({j: 1 - x[j]}, 1, 0))
            if not np.isnan(region.blank[j]):
                options.append(({j: region.blank[j], MARKERS[j]: 1}, 0, 1))
        columns.append(options)
    for choice in itertools.product(*columns):
        flips, lies = sum(option[1] for option in choice), sum(option[2] for option in choice)
        if flips <= region.flips and lies <= region.lies:
            z, fixed = x.copy(), np.zeros(WIDTH, dtype=bool)
            for cells, _, _ in choice:
                z[list(cells)], fixed[list(cells)] = list(cells.values()), True
            yield z, fixed, flips, lies


@pytest.mark.parametrize("p", ["inf", 2, 1])
@pytest.mark.parametrize("seed", range(30))
def test_drops_and_moves_against_enumeration(seed, p):
    region, X, V = random_case(seed, p)
    starts = [np.array([[z, ~fixed] for z, fixed, _, _ in variants(region, x)]).swapaxes(0, 1) for x in X]
    for rows, trials in itertools.product((X, sparse.csr_array(X)), (0, 30)):
        reach = Reach(region, rows, most_trials=trials)
        drops, pull = reach.worst(V)
        assert reach.exact or p != "inf"
        for k, v in enumerate(V):
            moves = reach.moves(v, len(X)).toarray()
            for x, (Z, free), drop, move in zip(
                X, starts, np.broadcast_to(drops[k], len(X)), moves, strict=True
            ):
                down, up = (np.where(free, room, 0) for room in region.room(Z))
                ends = Z + region.scale * best_move(-v * region.scale, region.radius, region.p, down, up)
                truth = v @ x - (ends @ v).min()
                assert drop >= truth - 1e-12
                delta = (x + move - Z) / np.where(region.scale > 0, region.scale, 1)
                within = np.all((delta >= -down - 1e-12) & (delta <= up + 1e-12), axis=1)
                assert np.any(within & (np.linalg.norm(delta, region.p, axis=1) <= region.radius + 1e-12))
                if reach.exact:
                    assert (drop, -move @ v) == pytest.approx((truth, truth), abs=1e-12)
            if reach.exact and k == 0:
                weights = np.arange(2.0 * len(X)).reshape(2, -1)
                np.testing.assert_allclose(pull(weights)[k], weights[k] @ moves, atol=1e-10)


@pytest.mark.parametrize("seed", range(20))
def test_single_changes_are_all_that_one_flip_or_lie_can_do(seed):
    region, X, _ = random_case(seed, "inf")
    wanted = np.arange(len(X)) != 2
    found = {
        (row, change.budget, *inputs)
        for change in single_changes(region, X, lambda: wanted)
        for row, inputs in zip(change.rows, change.inputs, strict=True)
    }
    assert found == {
        (row, "flips" if flips else "lies", *z)
        for row in np.flatnonzero(wanted)
        for z, _, flips, lies in variants(region, X[row])
        if flips + lies == 1
    }


@pytest.mark.parametrize("density", [0.02, 0.5])
@pytest.mark.parametrize("flips", [1, 5, 700])
def test_many_flips_against_sorting(flips, density):
    random = np.random.default_rng(0)
    X, v = (random.random((40, 600)) < density) * 1.0, random.normal(size=600).round(1)
    truth = -np.sort(-np.maximum(v * (2 * X - 1), 0))[:, :flips].sum(axis=1)
    for rows in (X, sparse.csr_array(X)):
        np.testing.assert_allclose(Reach(Threat(flips=flips).region(600), rows).worst(v[None])[0][0], truth)


@pytest.mark.parametrize("seed", range(10))
def test_the_dual_norm_has_its_gradient_and_sees_whatever_can_change(seed):
    region, X, _ = random_case(seed, 2)
    v = np.random.default_rng(seed).normal(size=WIDTH)
    numeric = approx_fprime(v, lambda v: dual_norm(region, v[None])[0][0])
    np.testing.assert_allclose(dual_norm(region, v[None])[1][0], numeric, atol=1e-5)
    singles = np.eye(WIDTH)
    movable = Reach(region, X).worst(singles)[0].max(axis=1) > 0
    assert np.all(dual_norm(region, singles)[0][movable] > 0)


@pytest.mark.parametrize("seed", range(20))
def test_a_feature_s_range_is_the_reach_along_it(seed):
    region, X, _ = random_case(seed, "inf")
    least, most = feature_ranges(region, sparse.csr_array(X) if seed % 2 else X, np.arange(WIDTH))
    reach = Reach(region, X)
    np.testing.assert_allclose(least, X - reach.worst(np.eye(WIDTH))[0].T, atol=1e-12)
    np.testing.assert_allclose(most, X + reach.worst(-np.eye(WIDTH))[0].T, atol=1e-12)


def test_a_lie_cannot_fill_a_cell_whose_marker_is_shared():
    threat = Threat(lies=1, binary=[0, 1], missing={0: 2, 1: 2})
    drop = Reach(threat.region(3), np.array([[0.0, 0, 1], [0, 0, 0]])).worst(np.array([[-1.0, 0, 5]]))[0]
    assert drop.tolist() == [[0, 1]]
