"""The robust linear classifier."""

import warnings
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from rhobust._utils.arrays import Array
from rhobust._utils.errors import listing
from rhobust._utils.rows import merged_rows
from rhobust.estimators import MajorityClassWarning, RobustClassifier
from rhobust.losses import Loss
from rhobust.models.base import layers_from_data
from rhobust.models.linear.model import LinearModel
from rhobust.models.linear.solver.sample import Sample
from rhobust.models.linear.solver.solve import solve
from rhobust.models.training import Training
from rhobust.threat import Threat


class RobustLinearClassifier(RobustClassifier):
    """A linear classifier trained on each row's exact worst-case margin.

    By default it minimises the weighted mean of ``loss_(worst margin)`` plus ``(ridge_ * coef_**2).sum() / 2``,
    where ``loss_`` is a shifted sigmoid. The ridge falls like 1/rows. It is lowered further where that saves
    more training rows than chance would, and until the weighted robust error on the training rows is no worse
    than that of the majority class, of convex training and, for two classes, of the best single feature.

    Args:
        threat: what the attacker may do. None is ℓ∞ with 2% of each feature's range.
        loss: None is the default above. A given loss has no ridge. A convex one is solved to its optimum
            with w unnormalised; ``losses.Logistic()`` is ordinary adversarial training. For any other, w has
            unit dual norm (with several classes, each difference of two rows is divided by its own), so
            margins are in the radius's units.
        supremum: whether the loss is applied to the worst case. If False, training ignores the attacker.
        beat_rivals: whether the default is held to those three. With many classes that are nearly separable,
            this is most of a fit's time.
        fit_intercept, class_weight, random_state: as in scikit-learn.
        n_jobs: how many joblib workers share the restarts. It does not change the model.
        max_false_alarms: the share of honest rows that may be refused; needs the threat's attackers. With
            two classes the default then minimises the attackers' loss with that of honest rows held at this rate.

    Attributes:
        coef_, intercept_, classes_: as in scikit-learn.
        columns_: the column names, if X was a DataFrame. Later DataFrames are matched to them by name.
        ranges_: each feature's range in training, to state other threats in: ``Threat(0.1, scale=ranges_)``.
        threat_: the threat with "range" and "std" measured on the training rows.
        loss_: the loss that was minimised.
        ridge_: the penalty on each feature's squared weight: one number times the feature's squared spread.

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
        beat_rivals: bool = True,
    ) -> None:
        self.threat = threat
        self.loss = loss
        self.supremum = supremum
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.max_false_alarms = max_false_alarms
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.beat_rivals = beat_rivals

    def _fit(self, data: Training) -> None:
        rows = merged_rows(data.X, data.labels, data.weights)
        sample = Sample.of(*rows, data.region, data.movers, bool(self.fit_intercept))
        solution = solve(
            sample,
            self.loss,
            bool(self.supremum),
            data.random,
            self.n_jobs,
            false_alarms=self.max_false_alarms,
            beat_rivals=bool(self.beat_rivals),
        )
        self.coef_, self.intercept_ = solution.coef, solution.intercept
        self.loss_, self.ridge_ = solution.loss.replace(), solution.ridge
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
        self.intercept_ = self.snapshot().shifted(offsets).intercept.copy()

    def snapshot(self) -> LinearModel:
        return LinearModel(self.coef_, self.intercept_)

    def restore(self, data: dict[str, Any]) -> None:
        [(self.coef_, self.intercept_)] = layers_from_data(data)

    def decision_function(self, X: Any) -> Array:
        """Scores, which are not probabilities: one per row for two classes, else one per row and class."""
        scores = self._features(X) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.coef_) == 1 else scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
