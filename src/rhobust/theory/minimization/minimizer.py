"""Empirical risk minimisation over each hypothesis set, within the paper's own constraints."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rhobust._utils.arrays import Array, dense
from rhobust._utils.errors import InputError
from rhobust._utils.labels import label_vector
from rhobust.losses import Loss
from rhobust.losses.exact.forms import Unsettled
from rhobust.theory.distributions import Discrete
from rhobust.theory.hypotheses import AllFunctions, Hypotheses, Networks, check_question
from rhobust.theory.minimization.descent import least_risk_model, starting_models
from rhobust.theory.minimization.models import LinkModel
from rhobust.theory.minimization.network import Network
from rhobust.theory.minimization.plane.flat import Flat, search_plane
from rhobust.theory.minimization.training import best_network, network_errors

#: If a search in the plane ran out of work, a descent begins at each of this many of its best cells.
RESTARTS = 4


@dataclass(frozen=True, eq=False)
class Minimizer:
    """The result of ``minimize``: a model of the set, and its risks on the rows.

    Attributes:
        surrogate_risk, adversarial_risk: exact, or for a network proved upper bounds. A tie is an error.
        attacked_risk: the share of rows for which a wrong input is known. It is lower only for a network.
        surrogate_floor: in the plane, a proved lower bound on the surrogate risk of every model of the set.
        model: a ``LinkModel`` with ``coef`` and ``bias``, or a ``Network`` with ``weights``, ``biases`` and ``output``.
        classes: the labels that a negative and a positive score stand for.
    """

    model: LinkModel | Network
    classes: tuple[object, object]
    features: int
    surrogate_risk: float
    adversarial_risk: float
    attacked_risk: float
    surrogate_floor: float | None = None

    def decision_function(self, X: ArrayLike) -> Array:
        """The score of each row."""
        rows = Discrete(X, np.ones(len(dense(X)))).X
        if rows.shape[1] != self.features:
            raise InputError(f"X has {rows.shape[1]} features, and the model has {self.features}.")
        return self.model.scores(rows)

    def predict(self, X: ArrayLike) -> Array:
        """The label of each row."""
        return np.array(self.classes)[(self.decision_function(X) > 0).astype(int)]


def minimize(
    loss: Loss,
    hypotheses: Hypotheses,
    X: ArrayLike,
    y: ArrayLike,
    radius: float,
    supremum: bool = True,
    *,
    sample_weight: ArrayLike | None = None,
) -> Minimizer:
    """The model of least surrogate risk that was found in a hypothesis set.

    In the plane, a linear or generalised linear set is searched by branch and bound, and ``surrogate_floor`` shows
    how near the result is to the global minimum. Otherwise it is the best of several local minima.

    >>> from rhobust import losses, theory
    >>> found = minimize(losses.Hinge(), theory.Linear(), [[0.5, 0], [-0.5, 0]], [1, -1], 0.1)
    >>> round(found.surrogate_risk, 9), found.adversarial_risk
    (0.6, 0.0)
    """
    check_question(loss, hypotheses, radius)
    if isinstance(hypotheses, AllFunctions):
        raise InputError("All functions cannot be searched. Use Networks(), which come as near as is wanted.")
    given = Discrete(X, y, sample_weight)
    labels = label_vector(y, len(given.y))
    negative, positive = (next(iter(labels[given.y == label].tolist()), label) for label in (-1, 1))
    points = given.atoms()
    hypotheses = points.within(hypotheses)
    check_question(loss, hypotheses, radius)
    facts = ((negative, positive), points.X.shape[1])
    if isinstance(hypotheses, Networks):
        network, risk = best_network(loss, hypotheses, points, radius, supremum)
        return Minimizer(network, *facts, risk, *map(float, network_errors(network, points, radius)))
    model, floor = best_link_model(loss, hypotheses, points, radius, supremum)
    error = float(points.masses.share(model.wrong(points.X, points.y, radius)))
    return Minimizer(model, *facts, model.risk(loss, points, radius, supremum), error, error, floor)


def best_link_model(
    loss: Loss, hypotheses: Hypotheses, points: Discrete, radius: float, supremum: bool
) -> tuple[LinkModel, float | None]:
    """A minimiser and, in the plane, a proved lower bound on the risk."""
    flat = Flat.of(points, hypotheses.p)
    try:
        search = flat and search_plane(loss, flat.plane(hypotheses, radius), supremum)
    except Unsettled:
        search = None
    if not (flat and search):
        starts = starting_models(loss, hypotheses, points, radius, supremum)
        return least_risk_model(starts, loss, points, radius, supremum), None
    cells = search.leaves.cells[np.argsort(search.leaves.estimates)[:RESTARTS]]
    models = [flat.model(hypotheses, cell.mean(axis=1)) for cell in cells]
    best = least_risk_model(models, loss, points, radius, supremum) if search.budget.spent else models[0]
    return best, float(search.leaves.low.min())
