"""The robust linear classifier."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rhobust._utils.arrays import Array, Matrix, is_sparse
from rhobust._utils.errors import listing
from rhobust.estimators import MajorityClassWarning, RobustClassifier, Training
from rhobust.losses import Loss
from rhobust.models.linear.model import LinearModel
from rhobust.models.linear.solver.sample import Sample
from rhobust.models.linear.solver.solve import solve
from rhobust.threat import Threat


class RobustLinearClassifier(RobustClassifier):
    """A linear classifier trained on each row's exact worst-case margin.

    Args:
        threat: what the attacker may do. None is ℓ∞ with 2% of each feature's range.
        loss: None is the ρ-margin loss, with ρ chosen from the data and shrinking as the sample grows.
            A convex loss is solved to its optimum with w unnormalised; ``losses.Logistic()`` is ordinary
            adversarial training. For any other loss w has unit dual norm (with several classes, each
            difference of two rows is divided by its own), so margins are in the radius's units.
        supremum: whether the loss is applied to the worst case. If False, training ignores the attacker.
        fit_intercept, class_weight, random_state: as in scikit-learn.
        n_jobs: how many joblib workers share the restarts. It does not change the model.

    Attributes:
        coef_, intercept_, classes_: as in scikit-learn.
        columns_: the column names, if X was a DataFrame. Later DataFrames are matched to them by name.
        ranges_: each feature's range in training, to state other threats in: ``Threat(0.1, scale=ranges_)``.
        threat_: the threat with "range" and "std" measured on the training rows.
        loss_: the loss that was minimised, with its ρ.

    >>> model = RobustLinearClassifier(Threat(0.5)).fit([[-2], [-1], [1], [2]], ["no", "no", "yes", "yes"])
    >>> model.predict([[-0.6], [0.6]]).tolist()
    ['no', 'yes']
    """

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        loss: Loss | None = None,
        supremum: bool = True,
        fit_intercept: bool = True,
        class_weight: Any = None,
        max_false_alarms: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.threat = threat
        self.loss = loss
        self.supremum = supremum
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.max_false_alarms = max_false_alarms
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit(self, data: Training) -> None:
        rows = _merged(data.X, data.labels, data.weights)
        sample = Sample.of(*rows, data.region, data.movers, bool(self.fit_intercept))
        solution = solve(sample, self.loss, bool(self.supremum), data.random, self.n_jobs)
        self.coef_, self.intercept_ = solution.coef, solution.intercept
        self.loss_ = solution.loss.replace()
        if not solution.converged:
            warnings.warn(
                "The solver stopped short of the optimum of the loss.", ConvergenceWarning, stacklevel=3
            )
        if not self.coef_.any():
            majority = self.classes_[[sample.class_weights.argmax()]]
            warnings.warn(
                "No linear model was found that beats the majority class under this threat and loss, "
                f"so the model always predicts {listing(majority)}. Try a smaller radius.",
                MajorityClassWarning,
                stacklevel=3,
            )

    def _shift(self, offsets: Array) -> None:
        self.intercept_ = self.intercept_ + (np.diff(offsets) if len(self.coef_) == 1 else offsets)

    def snapshot(self) -> LinearModel:
        return LinearModel(self.coef_, self.intercept_)

    def restore(self, data: dict[str, Any]) -> None:
        [layer] = data["layers"]
        self.coef_, self.intercept_ = np.array(layer["weights"], float), np.array(layer["offsets"], float)

    def decision_function(self, X: Any) -> Array:
        """Scores, which are not probabilities: one per row for two classes, else one per row and class."""
        scores = self._features(X) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.coef_) == 1 else scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _merged(X: Matrix, labels: Array, weights: Array) -> tuple[Matrix, Array, Array]:
    """A small table with equal rows merged and in an order of their own.

    On few rows many models are about equally good. This keeps the choice among them from turning on the
    order of the rows, or on whether a row is repeated or weighted.
    """
    if X.shape[0] > 1000:
        return X, labels, weights
    probe = np.random.default_rng(0).uniform(1, 2, X.shape[1])
    order = np.lexsort((X @ probe if is_sparse(X) else (X * probe).sum(axis=1), labels))
    order = order[weights[order] > 0]
    X, labels = X[order], labels[order]
    differs = np.asarray((X[1:] != X[:-1]).sum(axis=1)).ravel() > 0
    first = np.flatnonzero(np.append(True, differs | (labels[1:] != labels[:-1])))
    return X[first], labels[first], np.add.reduceat(weights[order], first)
