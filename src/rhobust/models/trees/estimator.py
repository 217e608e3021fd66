"""The robust gradient-boosted trees."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from rhobust._utils.arrays import Array
from rhobust._utils.errors import listing
from rhobust._utils.rows import SMALL_TABLE, merged_rows
from rhobust.estimators import MajorityClassWarning, RobustClassifier
from rhobust.losses import Loss
from rhobust.models.training import Training
from rhobust.models.trees.booster.objective import DEFAULT_LOSS, Objective
from rhobust.models.trees.booster.settings import given_settings
from rhobust.models.trees.model import TreeEnsemble
from rhobust.threat import Threat


class RobustBoostingClassifier(RobustClassifier):
    """Gradient-boosted trees, trained on each row's worst-case margin.

    It takes any number of classes, NaN for missing cells, sparse rows, and every kind of threat.

    Args:
        threat: what the attacker may do. None is ℓ∞ with 2% of each feature's range.
        loss: applied to each row's lowest margin. None is a shifted sigmoid, which is calibrated.
            ``losses.Logistic()`` is ordinary adversarial training. A loss that is not convex takes over from
            the logistic loss during the first 70% of the rounds.
        max_false_alarms: the share of honest rows that may be refused; needs the threat's attackers.
        learning_rate, max_iter, max_leaf_nodes, max_depth, min_samples_leaf, l2_regularization, max_features,
            max_bins: as in scikit-learn's ``HistGradientBoostingClassifier``, but None is chosen from the
            data. A round grows one tree for all classes, and ``max_features`` is drawn once for each tree.
        min_split_gain: what a split must gain. None is about what the best split of pure noise gains.
        class_weight, random_state: as in scikit-learn.
        n_jobs: how many threads share the work on a large table. It does not change the model.

    Attributes:
        ensemble_: the trees.
        n_iter_: the number of rounds. One that finds no split adds no tree.
        classes_: as in scikit-learn.
        columns_: the column names, if X was a DataFrame. Later DataFrames are matched to them by name.
        ranges_: each feature's range in training, to state other threats in: ``Threat(0.1, scale=ranges_)``.
        threat_: the threat with "range" and "std" measured on the training rows.
        loss_: the loss that the last rounds minimised.

    >>> model = RobustBoostingClassifier(Threat(0.4), random_state=0)
    >>> model.fit([[0], [1], [2], [3]], ["no", "yes", "yes", "no"]).predict([[0.4], [0.6], [2.6]]).tolist()
    ['no', 'yes', 'no']
    """

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        loss: Loss | None = None,
        max_false_alarms: float | None = None,
        learning_rate: float | None = None,
        max_iter: int | None = None,
        max_leaf_nodes: int | None = None,
        max_depth: int | None = None,
        min_samples_leaf: int | None = None,
        l2_regularization: float | None = None,
        max_features: float | None = None,
        max_bins: int | None = None,
        min_split_gain: float | None = None,
        class_weight: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.threat = threat
        self.loss = loss
        self.max_false_alarms = max_false_alarms
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.max_features = max_features
        self.max_bins = max_bins
        self.min_split_gain = min_split_gain
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit(self, data: Training) -> None:
        # Numba is slow to import, and a model that is only loaded can do without it.
        from rhobust.models.trees.booster.boosting import boost
        from rhobust.models.trees.compiling import compiling

        settings = given_settings(self.get_params(deep=False))
        loss = DEFAULT_LOSS if self.loss is None else self.loss
        threads = effective_n_jobs(self.n_jobs)
        with compiling("the booster"), ThreadPoolExecutor(threads) as pool:
            each = pool.map if threads > 1 else map
            self.ensemble_, self.n_iter_ = boost(_spelt_out(data), Objective(loss), settings, each)
        self.loss_ = loss.replace()
        if not len(self.ensemble_.roots):
            majority = self.classes_[[self.ensemble_.intercept.argmax()]]
            warnings.warn(
                "No split was found that beats the majority class under this threat and loss, "
                f"so the model always predicts {listing(majority)}. Try a smaller radius.",
                MajorityClassWarning,
                stacklevel=3,
            )

    def _shift(self, offsets: Array) -> None:
        self.ensemble_ = replace(self.ensemble_, intercept=self.ensemble_.intercept + offsets)

    def snapshot(self) -> TreeEnsemble:
        return self.ensemble_

    def restore(self, data: dict[str, Any]) -> None:
        self.ensemble_ = TreeEnsemble.from_data(data)

    def decision_function(self, X: Any) -> Array:
        """Scores, which are not probabilities: one per row for two classes, else one per row and class."""
        rows = self._features(X)
        scores = self.ensemble_.scores(rows)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        return tags


def _spelt_out(data: Training) -> Training:
    """A small table with whole weights as repeated rows in an order of their own, and any other as it is.

    Rows are drawn at random, so only then does a weight of 2 give the same model as a row that is there twice.
    """
    if data.weights.sum() > SMALL_TABLE or np.any(data.weights % 1):
        return data
    X, labels, counts = merged_rows(data.X, data.labels, data.weights)
    rows = np.repeat(np.arange(len(counts)), counts.astype(int))
    return data._replace(X=X[rows], labels=labels[rows], weights=np.ones(len(rows)))
