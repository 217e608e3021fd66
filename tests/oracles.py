"""Independent truth for the tests: a convex solver, enumeration, and data that needs no files."""

import itertools

import cvxpy as cp
import numpy as np


def blobs(rows=300, features=4, classes=2, seed=0, spread=1.0):
    random = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    centres = random.normal(size=(classes, features))
    centres *= 1.5 / np.linalg.norm(centres - centres.mean(axis=0), axis=1).mean()
    return centres[y] + spread * random.normal(size=(rows, features)), y


def allowed_moves(x, threat, radius=None):
    """A CVXPY variable for the change of x, and its constraints, straight from the threat's definition."""
    delta = cp.Variable(len(x))
    move = cp.multiply(np.broadcast_to(1.0 if threat.scale is None else threat.scale, len(x)), delta)
    size = cp.norm(delta, threat.p) if threat.p in (1, 2, np.inf) else cp.pnorm(delta, threat.p)
    rules = [size <= (threat.radius if radius is None else radius)]
    rules += [move[j] == 0 for j in threat.frozen]
    rules += [move[j] >= 0 for j in threat.increase_only] + [move[j] <= 0 for j in threat.decrease_only]
    if threat.bounds is not None:
        rules += [x + move >= threat.bounds[0], x + move <= threat.bounds[1]]
    return move, rules


def lowest_score(v, x, threat):
    move, rules = allowed_moves(x, threat)
    return cp.Problem(cp.Minimize(v @ (x + move)), rules).solve(solver=cp.CLARABEL)


def is_allowed(x, moved, threat, slack=1e-12):
    change = np.asarray(moved, float) - np.asarray(x, float)
    scale = np.broadcast_to(1.0 if threat.scale is None else threat.scale, len(change))
    low, high = threat.bounds or (-np.inf, np.inf)
    return bool(
        np.linalg.norm(change / scale, threat.p) <= threat.radius * (1 + slack)
        and not change[list(threat.frozen)].any()
        and np.all(change[list(threat.increase_only)] >= 0)
        and np.all(change[list(threat.decrease_only)] <= 0)
        and np.all((moved >= np.asarray(low)) & (moved <= np.asarray(high)))
    )


def subsets(items, most):
    return itertools.chain.from_iterable(itertools.combinations(items, k) for k in range(most + 1))


def fixed_model(coef, intercept=0.0, classes=None):
    """A scikit-learn logistic regression with given weights."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression()
    model.coef_ = np.atleast_2d(np.asarray(coef, float))
    model.intercept_ = np.broadcast_to(np.asarray(intercept, float), len(model.coef_)).copy()
    model.classes_ = np.arange(max(2, len(model.coef_))) if classes is None else np.asarray(classes)
    return model
