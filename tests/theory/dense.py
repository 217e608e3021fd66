"""Random questions, and answers to them by dense search. Nothing here uses the theory's own code."""

import numpy as np

from rhobust import losses, theory

DUAL = {1: np.inf, 2: 2, np.inf: 1}


def random_loss(random):
    """Built-in, steep, or with a bump or a dip."""
    shift, rho = int(random.integers(-4, 12)) / 20, int(random.integers(2, 16)) / 20
    at, height = int(random.integers(-18, 19)) / 20 + 0.01, int(random.integers(1, 9)) / 10
    k = random.choice([3, 10, 50, 200])
    plain = [f"clip(1 - t/{rho}, 0, 1)", f"clip(1 - t/{rho}, 0, 1)**2", f"sigmoid({k}*({shift} - t))"]
    base = plain[random.integers(3)]
    others = [
        f"1 - tanh({k}*(t - {shift}))",
        f"{base} + {height / 4}*softplus(-2*t)",
        f"{base} + {height}*relu(1 - 10*abs(t - {at}))",
        f"{base} * (1 - {height}*relu(1 - 10*abs(t - {at})))",
        f"{base} + {height}*exp(-(8*(t - {at}))**2)",
        f"min(1, ({rho} - t)**2/{rho}**2)",
    ]
    if random.random() < 0.15:
        return list(losses.BUILT_IN.values())[random.integers(1, 8)](shift)
    return losses.Formula([*plain, *others][random.integers(9)])


def random_set(random, norm=2):
    bias = float(random.choice([0.1, 0.4, 1, 1.5]))
    return [
        theory.Linear(norm),
        theory.GeneralizedLinear("identity", bias, norm),
        theory.ReLU(bias, norm),
        theory.GeneralizedLinear("tanh", bias, norm),
        theory.BoundedLinear(float(random.choice([0.5, 2])), bias, norm),
    ][random.integers(5)]


def largest(loss, low, high):
    """The greatest loss on each range, from its ends and a table with steps of 0.0005."""
    step, reach = 0.0005, np.ceil(max(abs(low).max(), abs(high).max()))
    tables = [loss(np.arange(-reach, reach + step, step).round(6))]
    first, last = np.ceil((low + reach) / step).astype(int), np.floor((high + reach) / step).astype(int)
    result, count = np.maximum(loss(low), loss(high)), last - first + 1
    for level in range(int(max(count.max(), 1)).bit_length()):
        size = 1 << level
        use = (size <= count) & (count < 2 * size)
        result[use] = np.maximum.reduce(
            [result[use], tables[-1][first[use]], tables[-1][last[use] - size + 1]]
        )
        tables.append(np.maximum(tables[-1][:-size], tables[-1][size:]))
    return result


def triples(hypotheses, s, b, length, radius):
    """(lo, score, hi) where the unit vector along w has the product s with x."""
    return np.broadcast_arrays(*(hypotheses.g(length * (s + move)) + b for move in (-radius, 0, radius)))


def at_one_point(hypotheses, x_norm, radius):
    """(lo, score, hi) of a grid of models."""
    if isinstance(hypotheses, theory.Networks):
        scores = np.linspace(-1, 1, 12001) * min(hypotheses.max_score, 30)
        return scores, scores, scores
    if isinstance(hypotheses, theory.BoundedLinear):
        s, lengths = np.linspace(-x_norm, x_norm, 21)[:, None], np.linspace(0, hypotheses.max_weight, 9)
        biases = np.linspace(-1, 1, 201)[:, None, None] * hypotheses.bias
    else:
        s, lengths = np.linspace(-x_norm, x_norm, 101 if hypotheses.bias else 8001), 1
        biases = np.linspace(-1, 1, 301 if hypotheses.bias else 1)[:, None] * hypotheses.bias
    return [part.ravel() for part in triples(hypotheses, s, biases, lengths, radius)]


def label_losses(loss, lo, score, hi, supremum):
    """The loss on the label +1, and on −1."""
    return (largest(loss, lo, hi), largest(loss, -hi, -lo)) if supremum else (loss(score), loss(-score))


def risks_of(loss, hypotheses, points, radius, supremum, angles, biases, lengths):
    """The surrogate and adversarial risks of the models that three flat arrays give."""
    w = np.column_stack([np.cos(angles), np.sin(angles)])
    s = w @ points.X.T / np.linalg.norm(w, DUAL[hypotheses.p], axis=1, keepdims=True)
    lo, score, hi = triples(hypotheses, s, biases[:, None], lengths[:, None], radius)
    positive = points.y > 0
    low, high = np.where(positive, lo, -hi), np.where(positive, hi, -lo)
    surrogate = largest(loss, low, high) if supremum else loss(points.y * score)
    return surrogate @ points.weights, (low <= 1e-12) @ points.weights


def in_the_plane(loss, hypotheses, points, radius, supremum):
    """Both risks on a grid of models, and on ever finer clouds around the best model at each adversarial risk."""
    bounded, random = isinstance(hypotheses, theory.BoundedLinear), np.random.default_rng(0)
    low = np.array([-10, -hypotheses.bias, 0 if bounded else 1])
    high = np.array([10, hypotheses.bias, hypotheses.max_weight if bounded else 1])
    counts = (120, 31, 6) if bounded else (240, 81, 1) if hypotheses.bias else (7200, 1, 1)
    axes = [np.arange(counts[0]) * 2 * np.pi / counts[0], *map(np.linspace, low[1:], high[1:], counts[1:])]
    models = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    surrogate, adversarial = risks_of(loss, hypotheses, points, radius, supremum, *models.T)
    for spread in 0.1 / 3.0 ** np.arange(9):
        levels = adversarial.round(9)
        leaders = [np.where(levels == level, surrogate, np.inf).argmin() for level in np.unique(levels)]
        cloud = (models[leaders, None] + spread * random.normal(size=(len(leaders), 150, 3))).reshape(-1, 3)
        found = risks_of(loss, hypotheses, points, radius, supremum, *(cloud := cloud.clip(low, high)).T)
        models, surrogate, adversarial = map(
            np.concatenate, zip((models, surrogate, adversarial), (cloud, *found), strict=True)
        )
    return surrogate, adversarial
