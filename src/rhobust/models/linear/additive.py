"""A linear model behind steps that bend single columns, such as log1p, quantiles or bins.

Its score is a sum of one term for each raw column. So under a box each column has a worst case of its own, at
an end of its range or of one of its monotone pieces.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, chunks, dense, is_sparse, stack_rows
from rhobust.models.base import Case, Effort, Found, MarginBounds, Snapshot, UnreadableError, class_scores
from rhobust.models.features import ULPS_OUT_OF_ORDER, CategoryTerm, FeatureMap, NumberTerm
from rhobust.models.linear.margins import NEGLIGIBLE, Margins
from rhobust.models.linear.model import LinearModel
from rhobust.threat import Region
from rhobust.threat.region import zero_one_columns

#: Rows go in chunks of about this many (row, bend, class) cells, since each chunk calls every step again.
_CELLS = 1 << 20


class Worst(NamedTuple):
    """A bend's least share in each margin, shaped (rows, classes): proved, attained, and where (NaN is blank)."""

    lower: Array
    upper: Array
    value: Array

    def or_else(self, other: "Worst", allowed: Array) -> "Worst":
        """The worse of two choices, of which only the ``allowed`` rows have the second."""
        better = allowed[:, None] & (other.upper < self.upper)
        return Worst(
            np.where(allowed[:, None], np.minimum(self.lower, other.lower), self.lower),
            np.where(better, other.upper, self.upper),
            np.where(better, other.value, self.value),
        )


@dataclass(frozen=True, eq=False)
class Bend:
    """One bent column, with its features' ``weights`` (features, classes) and the rounding that they carry."""

    term: NumberTerm
    weights: Array
    error_weights: Array

    def worst(self, low: Array, high: Array, labels: Array) -> Worst:
        """Over the numbers from ``low`` to ``high``."""
        points = self.term.extreme_points(low, high)
        features = self.term.features_at(points)
        directions = self.weights.T[labels][:, :, None] - self.weights
        shares = features[..., None] * directions[:, None]  # (rows, points, features, classes)
        rounding = (abs(features) @ self.error_weights).max(axis=1, keepdims=True)
        lower = np.minimum(shares[:, 0::2], shares[:, 1::2]).sum(axis=2).min(axis=1) - rounding
        attained = shares.sum(axis=2)
        return Worst(lower, attained.min(axis=1), np.take_along_axis(points, attained.argmin(axis=1), axis=1))

    def choices(self, case: Case, steps: dict[int, Array]) -> tuple[Worst, Worst]:
        """The worst that each row can do with this column: by the radius alone, and if it may lie instead.

        ``steps`` holds, by column, the values (2, rows) that a lie can step to, or NaN.
        """
        region, column, moves = case.region, self.term.column, case.movers[case.labels]
        honest = lying = self.worst(*self.term.range_in(case), case.labels)
        for values in steps.get(column, ()):
            lying = lying.or_else(self.worst(values, values, case.labels), moves & ~np.isnan(values))
        if region.lies and not np.isnan(region.blank[column]):
            nothing = np.full(len(moves), np.nan)
            lying = lying.or_else(self.worst(nothing, nothing, case.labels), moves)
        return honest, lying


@dataclass(frozen=True, eq=False)
class AdditiveModel(Snapshot):
    """The scores of ``straight``, which has no weight on a bent column, plus those of the ``bends``."""

    straight: LinearModel
    bends: tuple[Bend, ...]

    @classmethod
    def of(
        cls, model: LinearModel, straight: LinearModel, terms: tuple[NumberTerm | CategoryTerm, ...]
    ) -> "AdditiveModel":
        """From the model on the features, and its part on the columns that are not bent."""
        weights = class_scores(model.coef.T)
        error_weights = ULPS_OUT_OF_ORDER * model.error_weights
        bent = [term for term in terms if isinstance(term, NumberTerm) and term.bent]
        return cls(
            straight, tuple(Bend(term, weights[term.features], error_weights[term.features]) for term in bent)
        )

    def __post_init__(self) -> None:
        vars(self).update(n_features=self.straight.n_features)

    def scores(self, X: Matrix) -> Array:
        model = self._without(zero_one_columns(X))
        scores, columns = model.straight.scores(X), X.tocsc() if is_sparse(X) else X
        for bend in model.bends:
            scores += bend.term.features_at(bend.term.numbers(columns)) @ bend.weights
        return scores

    def rounding(self, X: Matrix) -> Array:
        model = self._without(zero_one_columns(X))
        rounding, columns = model.straight.rounding(X), X.tocsc() if is_sparse(X) else X
        for bend in model.bends:
            rounding += abs(bend.term.features_at(bend.term.numbers(columns))) @ bend.error_weights
        return rounding

    def probability(self, scores: Array) -> Array:
        return self.straight.probability(scores)

    def shifted(self, offsets: Array) -> "AdditiveModel":
        return replace(self, straight=self.straight.shifted(offsets))

    def behind(self, features: FeatureMap) -> Snapshot:
        raise UnreadableError("further steps stand before those that bend the columns")

    def describe(self) -> str:
        return f"a linear model with {len(self.bends):,} of its columns transformed"

    @cached_property
    def _at_0_and_1(self) -> tuple[Array, Array]:
        """Each bend's scores (bends, 2, classes) at 0 and at 1, and their rounding (bends,)."""
        features = [bend.term.features_at(np.array([0.0, 1.0])) for bend in self.bends]
        pairs = list(zip(features, self.bends, strict=True))
        scores = np.array([ends @ bend.weights for ends, bend in pairs])
        return scores, np.array([(abs(ends) @ bend.error_weights).sum() for ends, bend in pairs])

    def _without(self, zero_or_one: Array) -> "AdditiveModel":
        """With the bends of the flagged columns made straight, as any function of two points is."""
        columns = np.array([bend.term.column for bend in self.bends])
        chosen = zero_or_one[columns] & np.array([bend.term.marker < 0 for bend in self.bends])
        if not chosen.any():
            return self
        scores, rounding = (part[chosen] for part in self._at_0_and_1)
        scores = scores[..., -len(self.straight.coef) :]
        coef = self.straight.coef.copy()
        coef[:, columns[chosen]] = (scores[:, 1] - scores[:, 0]).T
        errors = self.straight.error_weights.copy()
        errors[-1] += rounding.sum()
        intercept = self.straight.intercept + scores[:, 0].sum(axis=0)
        straight = replace(self.straight, coef=coef, intercept=intercept, inherited_errors=errors)
        return AdditiveModel(
            straight, tuple(bend for bend, gone in zip(self.bends, chosen, strict=True) if not gone)
        )

    def bound(self, case: Case, effort: Effort) -> MarginBounds:
        model = self._without(zero_one_columns(case.X) & _stays_zero_or_one(case.region))
        model._check(case.region)
        rows = case.X.shape[0]
        width = (len(model.bends) + 1) * len(case.movers)
        parts = [(part.start, *model._bound_chunk(case.take(part))) for part in chunks(rows, width, _CELLS)]
        starts, clean, lower, upper, found = zip(*parts, strict=True)
        broken = np.concatenate([start + some.rows for start, some in zip(starts, found, strict=True)])
        inputs = stack_rows([some.inputs for some in found])
        return MarginBounds(
            np.concatenate(clean), np.concatenate(lower), np.concatenate(upper), Found(broken, inputs)
        )

    def _check(self, region: Region) -> None:
        for column in (bend.term.column for bend in self.bends):
            if region.p != math.inf and region.radius * region.scale[column]:
                raise UnreadableError(
                    f"{region.name(column)} is transformed, which only ℓ∞ threats are exact behind"
                )
            if region.flips and region.binary[column]:
                raise UnreadableError(
                    f"{region.name(column)} is transformed, and may flip as well as change otherwise"
                )

    def _bound_chunk(self, case: Case) -> tuple[Array, Array, Array, Found]:
        """The lies are shared in every way between the bends, which take their best few, and the other columns."""
        each, classes = np.arange(len(case.labels)), len(case.movers)
        rivals = np.array([np.delete(np.arange(classes), label) for label in range(classes)])[case.labels]
        by_column = replace(case, X=case.X.tocsc()) if is_sparse(case.X) else case
        steps = {}
        if self.bends and case.region.lies:
            columns, *values = case.region.steps(dense(case.X))
            steps = dict(zip(columns.tolist(), np.transpose(values, (2, 0, 1)), strict=True))
        choices = np.array([bend.choices(by_column, steps) for bend in self.bends]).reshape(
            -1, 2, 3, len(each), classes
        )
        choices = np.take_along_axis(choices, rivals[None, None, None], axis=-1)
        honest, lying = (Worst(*choices[:, side].swapaxes(0, 1)) for side in (0, 1))  # (bends, rows, rivals)

        bent_lies = range(min(case.region.lies, len(self.bends)) + 1)
        rests = [Margins(self.straight, _with_lies(case, case.region.lies - count)) for count in bent_lies]
        rest = np.array([margins.clean(each) - margins.drops(each) for margins in rests])
        lower = rest + _after_lies(honest.lower, lying.lower, len(rests))
        lower = lower.min(axis=(0, 2)) - rests[0].rounding(each)
        attained = rest + _after_lies(honest.upper, lying.upper, len(rests))
        count, rival = np.divmod(attained.swapaxes(0, 1).reshape(len(each), -1).argmin(axis=1), classes - 1)
        upper = attained[count, each, rival]

        scores = self.scores(case.X)
        clean = scores[each, case.labels] - np.take_along_axis(scores, rivals, axis=1).max(axis=1)
        tied = (lower <= 0) & (upper - lower <= NEGLIGIBLE * (1 + abs(clean)))
        upper = np.where(tied, np.minimum(upper, 0), upper)

        broken = np.flatnonzero((upper <= 0) & (clean > 0))
        pieces = [case.X[:0].astype(float)]
        order = broken[np.argsort(count[broken], kind="stable")]
        for told in np.unique(count[broken]):
            rows = order[count[order] == told]
            at = (slice(None), rows, rival[rows])
            rank = (lying.upper[at] - honest.upper[at]).argsort(axis=0).argsort(axis=0)
            numbers = np.where(rank < told, lying.value[at], honest.value[at])
            inputs = Margins(self.straight, rests[told].case.take(rows)).worst_inputs(rival[rows])
            pieces.append(self._with_numbers(inputs, numbers, case.region))
        return clean, lower, upper, Found(broken, stack_rows(pieces)[np.argsort(order)])

    def _with_numbers(self, inputs: Matrix, numbers: Array, region: Region) -> Matrix:
        """``inputs`` with the bent columns set to ``numbers`` (bends, rows)."""
        if not self.bends:
            return inputs
        result = dense(inputs)
        for bend, values in zip(self.bends, numbers, strict=True):
            blank = np.isnan(values)
            result[:, bend.term.column] = np.where(
                blank, np.nan_to_num(region.blank[bend.term.column]), values
            )
            if bend.term.marker >= 0:
                result[:, bend.term.marker] = blank
        return sparse.csr_array(result) if is_sparse(inputs) else result


def _stays_zero_or_one(region: Region) -> Array:
    """Which columns of 0 and 1 the attacker cannot take to a third value."""
    may_step_out = region.stepped & ~region.zero_one & bool(region.lies)
    return (region.radius * region.scale == 0) & ~may_step_out


def _with_lies(case: Case, lies: int) -> Case:
    return replace(case, region=replace(case.region, lies=lies))


def _after_lies(honest: Array, lying: Array, counts: int) -> Array:
    """The sum over the bends (the first axis) with 0, 1, … of them lied about, the most harmful first."""
    harm = np.sort(lying - honest, axis=0)[: counts - 1].cumsum(axis=0)
    return honest.sum(axis=0) + np.concatenate([np.zeros((1, *honest.shape[1:])), harm])
