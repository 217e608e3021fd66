"""A linear model as a snapshot."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from rhobust._utils.arrays import Array, Matrix, frozen
from rhobust.models.base import Case, Effort, Found, MarginBounds, Snapshot, UnreadableError, class_scores
from rhobust.models.features import Affine, FeatureMap

if TYPE_CHECKING:
    from rhobust.models.linear.margins import Margins

#: How a score becomes a probability, by scikit-learn's names.
Link: TypeAlias = Literal["logistic", "modified_huber"] | None


@dataclass(frozen=True, eq=False)
class LinearModel(Snapshot):
    """scores = X @ coef.T + intercept. Two classes may share one row of ``coef``: the second's score.

    Attributes:
        single_precision: whether the real model may work in float32.
        inherited_errors: how much rounding before the model adds to a margin, for each unit of each feature's
            size and, in the last entry, in any case.
    """

    coef: Array
    intercept: Array
    link: Link = None
    single_precision: bool = False
    inherited_errors: Array | float = 0.0
    scores_in_threads = True
    breaks_in_one_pass = True

    def __post_init__(self) -> None:
        vars(self).update(coef=frozen(self.coef, float), intercept=frozen(self.intercept, float))
        vars(self).update(n_features=self.coef.shape[1])

    @cached_property
    def error_weights(self) -> Array:
        """Rounding takes a margin at most abs(x) @ error_weights[:-1] + error_weights[-1] from its true value.

        A sum of n products errs by at most n half-units in the last place of the sum of their sizes.
        """
        precision = np.finfo(np.float32 if self.single_precision else float).eps
        terms = np.count_nonzero(self.coef.any(axis=0)) + 2
        half_units = terms * (float(precision) + np.finfo(float).eps) / 2  # the model's, and then our own
        return half_units * margin_sizes(np.column_stack([self.coef, self.intercept])) + self.inherited_errors

    def scores(self, X: Matrix) -> Array:
        return class_scores(X @ self.coef.T + self.intercept)

    def rounding(self, X: Matrix) -> Array:
        return abs(X) @ self.error_weights[:-1] + self.error_weights[-1]

    def probability(self, scores: Array) -> Array:
        if self.link == "logistic":
            return np.exp(-np.logaddexp(0, -scores))
        if self.link == "modified_huber":
            return (scores.clip(-1, 1) + 1) / 2
        return super().probability(scores)

    def bound(self, case: Case, effort: Effort) -> MarginBounds:
        return self._facing(case).bounds()

    def inputs(self, case: Case) -> Matrix:
        return self._facing(case).worst_inputs()

    def breaking(self, case: Case, with_inputs: bool) -> tuple[Array, Found | None]:
        from rhobust.models.linear.breaking import least_strengths

        return least_strengths(self._facing(case), with_inputs)

    def _facing(self, case: Case) -> "Margins":
        # Imported here, since a model that only predicts starts sooner without it.
        from rhobust.models.linear.margins import Margins

        return Margins(self, case)

    def behind(self, features: FeatureMap) -> Snapshot:
        if features.affine is not None:
            return self.folded(features.affine)
        if features.terms is None or features.straight is None:
            raise UnreadableError("the pipeline both bends columns and mixes them, as PCA after log1p does")
        from rhobust.models.linear.additive import AdditiveModel

        return AdditiveModel.of(self, self.folded(features.straight), features.terms)

    def folded(self, affine: Affine) -> "LinearModel":
        """The linear model on the input of an affine map."""
        own, sizes = self.error_weights, margin_sizes(self.coef)
        per_feature = abs(affine.slopes) @ own[:-1] + affine.slope_errors @ sizes
        constant = abs(affine.offsets) @ own[:-1] + affine.offset_errors @ sizes + own[-1]
        return replace(
            self,
            coef=(affine.slopes @ self.coef.T).T,
            intercept=self.intercept + self.coef @ affine.offsets,
            single_precision=False,
            inherited_errors=np.append(per_feature, constant),
        )

    def shifted(self, offsets: Array) -> "LinearModel":
        return replace(
            self, intercept=self.intercept + (np.diff(offsets) if len(self.coef) == 1 else offsets)
        )

    def describe(self) -> str:
        used = np.count_nonzero(self.coef.any(axis=0))
        return f"a linear model on {used:,} of {self.n_features:,} features" if used else "a constant model"

    def to_data(self) -> dict[str, Any]:
        return {"layers": [{"weights": self.coef.tolist(), "offsets": self.intercept.tolist()}]}


def margin_sizes(weights: Array) -> Array:
    """For each column of the scores' weights, the most that it weighs in the two scores of one margin."""
    return min(len(weights), 2) * abs(weights).max(axis=0)
