"""Splits on a model's features, restated exactly as splits on the columns that the features are made from.

A split is a list of cuts, at each of which the side changes. So lists combine by symmetric difference, and a
cut at −inf swaps the two sides.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.floats import LARGEST, first_true
from rhobust.models.features import CategoryTerm, NumberTerm
from rhobust.models.trees.sources import Sources

if TYPE_CHECKING:
    from rhobust.models.trees.model import TreeEnsemble


def before(x: Array | float) -> Array:
    """The float just below ``x``."""
    return np.nextafter(x, -np.inf)


def toggled(lists: Iterable[Iterable[float]]) -> list[float]:
    """The cuts that occur in an odd number of the lists, in order.

    >>> toggled([[0, 1], [1, 2]])
    [0, 2]
    """
    odd: set[float] = set()
    for cuts in lists:
        odd ^= set(cuts)
    return sorted(odd)


class Splits:
    """A copy of an ensemble's splits that can be restated node by node."""

    def __init__(self, ensemble: "TreeEnsemble") -> None:
        self.old = ensemble
        self.feature = ensemble.feature.copy()
        self.threshold = ensemble.threshold.astype(float)
        self.missing_left = ensemble.missing_left.copy()
        self.cuts = dict(ensemble.cuts)
        self.swapped = np.zeros(len(self.feature), dtype=bool)
        self.is_set = np.zeros(len(self.feature), dtype=bool)
        self.is_set[list(ensemble.cuts)] = True
        self._order = np.argsort(ensemble.feature)
        self._sorted = ensemble.feature[self._order]

    def nodes_on(self, feature: int) -> Array:
        """The nodes that split on one of the old features."""
        return self._order[slice(*np.searchsorted(self._sorted, [feature, feature + 1]))]

    def old_cuts(self, node: int) -> list[float]:
        """A node's cuts before any change."""
        return self.old.cuts[node].tolist() if self.is_set[node] else [float(self.old.threshold[node])]

    def went_left(self, nodes: Array, values: Array) -> Array:
        """(nodes, values): whether the old split sends the value left."""
        left = values <= self.old.threshold[nodes, None]
        for i in np.flatnonzero(self.is_set[nodes]).tolist():
            left[i] = np.searchsorted(self.old.cuts[nodes[i]], values) % 2 == 0
        return np.where(np.isnan(values), self.old.missing_left[nodes, None], left)

    def set_cuts(self, node: int, cuts: list[float]) -> None:
        """Give a node new cuts, in their simplest form."""
        self.swapped[node] = bool(cuts) and cuts[0] == -np.inf
        cuts = cuts[1:] if self.swapped[node] else cuts
        self.threshold[node] = cuts[0] if cuts else np.inf
        self.cuts.pop(node, None)
        if len(cuts) > 1:
            self.cuts[node] = np.array(cuts)

    def tabulate(self, nodes: Array, values: Array) -> None:
        """Restate splits as ones on a category's position, given the old feature's value for each category."""
        changes = np.diff(self.went_left(nodes, values), axis=1, prepend=True)
        cuts = np.append(-np.inf, np.arange(len(values) - 1))
        for node, changed in zip(nodes.tolist(), changes, strict=True):
            self.set_cuts(node, cuts[changed].tolist())

    def send_missing_as(self, nodes: Array, value: float) -> None:
        """Send a missing cell where the old splits sent ``value``."""
        self.missing_left[nodes] = self.went_left(nodes, np.array([value]))[:, 0]

    def ensemble(self) -> "TreeEnsemble":
        """The ensemble with the new splits."""
        return replace(
            self.old,
            feature=self.feature,
            threshold=self.threshold,
            left=np.where(self.swapped, self.old.right, self.old.left),
            right=np.where(self.swapped, self.old.left, self.old.right),
            missing_left=self.missing_left ^ self.swapped,
            cuts=self.cuts,
        )


def with_missing_range(
    ensemble: "TreeEnsemble", low: float, high: float, nodes: Array | None = None
) -> "TreeEnsemble":
    """The ensemble in which all nodes, or those flagged, send [low, high] where they send a missing value."""
    splits, below = Splits(ensemble), float(before(low))
    as_it_is = np.where(ensemble.missing_left, ensemble.threshold >= high, ensemble.threshold < low)
    changing = (ensemble.feature >= 0) & (splits.is_set | ~as_it_is) & (True if nodes is None else nodes)
    for node in np.flatnonzero(changing).tolist():
        cuts = splits.old_cuts(node)
        lower, upper = [cut for cut in cuts if cut < below], [cut for cut in cuts if cut > high]
        inside_right = not ensemble.missing_left[node]
        entering = [below] if len(lower) % 2 != inside_right else []
        leaving = [high] if (len(cuts) - len(upper)) % 2 != inside_right else []
        splits.set_cuts(node, lower + entering + leaving + upper)
    return splits.ensemble()


def pulled_back(
    ensemble: "TreeEnsemble", terms: Sequence[NumberTerm | CategoryTerm], width: int
) -> "TreeEnsemble":
    """The ensemble on a matrix of ``width`` columns, with one feature for each term."""
    splits = Splits(ensemble)
    sources = Sources(np.full(len(terms), -1), np.full(len(terms), -1), {})
    for position, term in enumerate(terms):
        users = [splits.nodes_on(feature) for feature in term.features.tolist()]
        splits.feature[np.concatenate([np.empty(0, int), *users])] = position
        if isinstance(term, CategoryTerm):
            sources.groups[position] = term.columns
            for nodes, values in zip(users, term.table.T, strict=True):
                splits.tabulate(nodes, values)
        else:
            sources.column[position], sources.marker[position] = term.column, term.marker
            _restate_numbers(splits, term, users)
    return replace(
        splits.ensemble(),
        n_features=width,
        sources=sources,
        absent_is_missing=False,
        categories=None,
        takes_missing=False,
    )


def _restate_numbers(splits: Splits, term: NumberTerm, users: list[Array]) -> None:
    """Restate the splits on a term's features; ``users`` has the nodes that split on each."""
    if term.missing is not None:
        for nodes, value in zip(users, term.missing.tolist(), strict=True):
            splits.send_missing_as(nodes, value)
    if term.values is None:
        return
    cuts_of = {(k, node): splits.old_cuts(node) for k, nodes in enumerate(users) for node in nodes.tolist()}
    levels = sorted({(k, cut) for (k, _), cuts in cuts_of.items() for cut in cuts})
    if not levels:
        return
    pieces = _Pieces(term.values, term.knots)
    crossings = dict(zip(levels, pieces.crossings(*map(np.array, zip(*levels, strict=True))), strict=True))
    gaps = [pieces.gaps(k) for k in range(len(users))]
    for (k, node), cuts in cuts_of.items():
        lists = [crossings[k, cut] for cut in cuts]  # NaN is above no cut, so by these it goes left
        splits.set_cuts(node, toggled(lists if splits.old.missing_left[node] else [*lists, gaps[k]]))


class _Pieces:
    """A term's features as functions of its column, in pieces on which each is monotone or else NaN."""

    def __init__(self, values: Callable[[Array], Array], knots: Array) -> None:
        self._values = values
        self._cut_at(knots)
        piece, feature = np.nonzero(np.isnan(self.first) != np.isnan(self.last))
        if len(piece):  # as for a logarithm, which has no value below 0
            ends_in_nan = np.isnan(self.last[piece, feature])
            edges = self._search(piece, feature, lambda values: np.isnan(values) == ends_in_nan)
            self._cut_at(np.union1d(knots, edges))

    def _cut_at(self, knots: Array) -> None:
        knots = knots[(knots > -LARGEST) & (knots <= LARGEST)]
        self.starts, self.ends = np.append(-LARGEST, knots), np.append(before(knots), LARGEST)
        self.entries = np.append(-np.inf, self.ends[:-1])
        with np.errstate(all="ignore"):
            self.first, self.last = self._values(self.starts), self._values(self.ends)

    def _search(self, piece: Array, feature: Array, holds: Callable[[Array], Array]) -> Array:
        """For each pair, the first number in the piece at which the feature's value passes the test."""
        each = np.arange(len(piece))
        with np.errstate(all="ignore"):
            return first_true(
                lambda x: holds(self._values(x)[each, feature]), self.starts[piece], self.ends[piece]
            )

    def crossings(self, features: Array, levels: Array) -> list[list[float]]:
        """For each pair, the cuts on the column at which "the feature is above the level" changes."""
        at_start, at_end = self.first.T[features] > levels[:, None], self.last.T[features] > levels[:, None]
        cuts = np.full((*at_start.shape, 2), np.nan)
        on_entry = at_start != np.pad(at_end[:, :-1], ((0, 0), (1, 0)))
        cuts[..., 0] = np.where(on_entry, self.entries, np.nan)
        pair, piece = np.nonzero(at_start != at_end)
        if len(pair):
            level, ends_above = levels[pair], at_end[pair, piece]
            changed = self._search(piece, features[pair], lambda values: (values > level) == ends_above)
            cuts[pair, piece, 1] = before(changed)
        return [row[~np.isnan(row)].tolist() for row in cuts]

    def gaps(self, feature: int) -> list[float]:
        """The cuts on the column at which "the feature is NaN" changes."""
        return self.entries[np.diff(np.isnan(self.first[:, feature]), prepend=False)].tolist()
