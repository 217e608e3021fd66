"""A network, which takes only an affine map before it, behind steps that bend single columns.

A monotone step takes a column's range to a range of its features. So the model is given those features as further
columns, each of which moves within a box of its row's own. An input that is found there is then taken back to the
raw column.
"""

import math
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy import sparse

from rhobust._utils.arrays import Array, Matrix, dense, namespace
from rhobust._utils.floats import first_true
from rhobust.models.base import Case, Effort, Found, MarginBounds, Snapshot, UnreadableError, least_margins
from rhobust.models.features import ULPS_OUT_OF_ORDER, Affine, FeatureMap, NumberTerm
from rhobust.threat import Region
from rhobust.threat.discrete import blanking, flipping, locked, single_changes, stepping

_DISORDER = ULPS_OUT_OF_ORDER * np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class _BoxedRegion(Region):
    """The last 3·``boxed`` columns are features, how far each may fall in that row, and how far it may rise."""

    boxed: int = 0

    @property
    def per_row(self) -> bool:
        return True

    def room(self, X: Array) -> tuple[Array, Array]:
        count, xp = self.boxed, namespace(X)
        features = slice(-3 * count, -2 * count)
        scale = xp.asarray(self.scale[features], dtype=X.dtype, device=X.device)
        down, up = super().room(X)
        unit = xp.where(scale > 0, scale, xp.inf)
        down[:, features], up[:, features] = X[:, -2 * count : -count] / unit, X[:, -count:] / unit
        return down, up


@dataclass(frozen=True, eq=False)
class WarpedModel(Snapshot):
    """``inner`` takes the raw columns, the features of the bent ``terms``, and two more columns for each of those."""

    inner: Snapshot
    terms: tuple[NumberTerm, ...]
    width: int

    @classmethod
    def of(cls, model: Snapshot, features: FeatureMap) -> "WarpedModel":
        straight = features.straight
        if straight is None and features.terms is not None:
            raise UnreadableError("a missing cell gets through the pipeline to the model")
        if straight is None or features.terms is None:
            raise UnreadableError("the pipeline both bends columns and mixes them, as PCA after log1p does")
        terms = tuple(term for term in features.terms if isinstance(term, NumberTerm) and term.bent)
        bent = np.concatenate([term.features for term in terms])
        copies = sparse.csr_array(
            (np.ones(len(bent)), (np.arange(len(bent)), bent)), (3 * len(bent), model.n_features)
        )
        affine = Affine(
            sparse.vstack([straight.slopes, copies], format="csr"),
            straight.offsets,
            sparse.vstack([straight.slope_errors, _DISORDER * copies], format="csr"),
            straight.offset_errors,
        )
        return cls(model.behind(FeatureMap(affine.slopes.shape[0], None, affine)), terms, features.width)

    def __post_init__(self) -> None:
        vars(self).update(n_features=self.width)

    def _widened(self, X: Matrix) -> Array:
        """The rows as ``inner`` takes them, with no room to move."""
        features = np.hstack([term.features_at(term.numbers(X)) for term in self.terms])
        return np.hstack([dense(X), features, np.zeros((len(features), 2 * features.shape[1]))])

    def scores(self, X: Matrix) -> Array:
        return self.inner.scores(self._widened(X))

    def rounding(self, X: Matrix) -> Array | float:
        return self.inner.rounding(self._widened(X))

    def probability(self, scores: Array) -> Array:
        return self.inner.probability(scores)

    def shifted(self, offsets: Array) -> "WarpedModel":
        return replace(self, inner=self.inner.shifted(offsets))

    def behind(self, features: FeatureMap) -> Snapshot:
        raise UnreadableError("further steps stand before those that bend the columns")

    def describe(self) -> str:
        return self.inner.describe()

    def bound(self, case: Case, effort: Effort) -> MarginBounds:
        """``inner`` sees to flips and lies in the other columns. Those in a bent column are tried one by one."""
        region, case = case.region, replace(case, X=dense(case.X).astype(float))
        columns = np.array([term.column for term in self.terms])
        if region.p != math.inf and np.any(region.radius * region.scale[columns]):
            raise UnreadableError("behind a step that bends a column, only an ℓ∞ threat can be proved")
        margins = self._bound_in_boxes(case, effort)
        if not (flipping(region) | stepping(region) | blanking(region))[columns].any():
            return margins
        others = np.setdiff1d(np.arange(self.width), columns)

        def is_open() -> Array:
            return case.movers[case.labels] & (
                (margins.clean if margins.upper is None else margins.upper) > 0
            )

        for change in single_changes(locked(region, others), case.X, is_open):
            changed = Case(change.inputs, case.labels[change.rows], change.rest(region), case.movers)
            margins = _worse(
                margins, change.rows, changed, self.bound(changed, replace(effort, progress=False))
            )
        if margins.lower is None or margins.upper is None:
            return margins
        # The changes that were left when a row broke were never tried.
        return replace(margins, lower=np.where(margins.upper > 0, margins.lower, -np.inf))

    def _bound_in_boxes(self, case: Case, effort: Effort) -> MarginBounds:
        X = self._widened(case.X)
        count = (X.shape[1] - self.width) // 3
        points = [term.extreme_points(*term.range_in(case)) for term in self.terms]
        reachable = [term.features_at(at) for term, at in zip(self.terms, points, strict=True)]
        features = X[:, self.width : self.width + count]
        X[:, -2 * count : -count] = features - np.hstack([values.min(axis=1) for values in reachable])
        X[:, -count:] = np.hstack([values.max(axis=1) for values in reachable]) - features
        X[:, -2 * count :] *= 1 + _DISORDER
        widest = X[:, -2 * count :].reshape(-1, count).max(axis=0)
        margins = self.inner.bound(replace(case, X=X, region=self._boxed(case.region, widest)), effort)
        if margins.upper is None or margins.found is None:
            return replace(margins, found=Found(np.empty(0, int), case.X[:0]))
        rows = margins.found.rows
        inputs = self._raw_inputs(margins.found.inputs, [at[rows] for at in points])
        attained = least_margins(self.scores(inputs), case.labels[rows]) if len(rows) else np.empty(0)
        upper = margins.clean.copy()
        upper[rows] = np.minimum(attained, margins.clean[rows])
        return replace(margins, upper=upper, found=Found(rows, inputs).only(attained <= 0))

    def _boxed(self, region: Region, widest: Array) -> _BoxedRegion:
        """The region with the bent columns held still, and their features free within ``widest``."""
        columns, count = np.array([term.column for term in self.terms]), len(widest)
        region = replace(
            locked(region, columns), scale=np.where(np.isin(range(self.width), columns), 0, region.scale)
        )
        added = {"low": -np.inf, "high": np.inf, "rise": True, "fall": True, "absent": -1, "blank": np.nan}
        added |= dict.fromkeys(("zero_one", "binary", "stepped"), False)
        parts = {field.name: getattr(region, field.name) for field in fields(region)}
        parts |= {name: np.append(parts[name], np.full(3 * count, value)) for name, value in added.items()}
        scale = np.concatenate([region.scale, widest / (region.radius or 1), np.zeros(2 * count)])
        parts.update(scale=scale, names=None)
        return _BoxedRegion(**parts, boxed=count)

    def _raw_inputs(self, found: Array, points: list[Array]) -> Array:
        """For each bent column, the number within its range whose features come nearest to those that were found."""
        inputs, start = found[:, : self.width].copy(), self.width
        for term, ends in zip(self.terms, points, strict=True):
            wanted = found[:, start : start + len(term.features)]
            start += len(term.features)
            present = np.flatnonzero(~np.isnan(ends[:, 0]))
            if not len(present):
                continue
            wanted, ends = wanted[present], ends[present]
            inverse = first_true(lambda x: term.features_at(x)[:, 0] >= wanted[:, 0], ends[:, 0], ends[:, -1])  # noqa: B023
            candidates = np.column_stack([ends, inverse])
            nearest = abs(term.features_at(candidates) - wanted[:, None]).sum(axis=2).argmin(axis=1)
            inputs[present, term.column] = candidates[np.arange(len(present)), nearest]
        return inputs


def _worse(margins: MarginBounds, rows: Array, changed: Case, other: MarginBounds) -> MarginBounds:
    """The margins, given that some ``rows`` can also be turned into those of ``changed``, which have ``other``."""
    lower = None if margins.lower is None or other.lower is None else margins.lower.copy()
    if lower is not None and other.lower is not None:
        lower[rows] = np.minimum(lower[rows], other.lower)
    if margins.upper is None or other.upper is None or margins.found is None or other.found is None:
        return replace(margins, lower=lower)
    upper, inputs = margins.upper.copy(), changed.X.copy()
    upper[rows] = np.minimum(upper[rows], other.upper)
    inputs[other.found.rows] = other.found.inputs
    found = np.concatenate([margins.found.rows, rows[other.upper <= 0]])
    order = np.argsort(found)
    inputs = np.concatenate([margins.found.inputs, inputs[other.upper <= 0]])
    return replace(margins, lower=lower, upper=upper, found=Found(found[order], inputs[order]))
