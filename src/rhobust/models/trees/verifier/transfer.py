"""A transfer attack under ℓ∞: the input that broke one row often breaks others that can get near it.

Trying it costs one walk down each tree, where a search first lists every leaf within reach.
"""

from dataclasses import dataclass

import numpy as np

from rhobust._utils.arrays import Array, chunks, stack_rows
from rhobust.models.base import Found, least_margins
from rhobust.models.trees.verifier.moves import Mode
from rhobust.models.trees.verifier.problem import Batch, Problem

#: What a try costs in the search's steps: for each tree and variable of each row, and however few the rows are.
_WALK_WORK, _CALL_WORK = 1, 1 << 13
#: Tries may cost this share of what the search would spend on the rows that can be broken, and this share of
#: what they have saved. So they never add much to a search that they do not shorten.
_STAKE, _REINVESTED = 0.1, 0.5
#: A move stops at this share of its budget, so that no rounding takes it outside.
_WITHIN = 1 - 1e-6
#: A wave adds at most so many donors: each holds a value for every variable, and the credit pays for few.
_NEW_DONORS = 2000


@dataclass
class _Donor:
    """The values that a broken row's variables were moved to, NaN for the others, and their record on other rows."""

    label: int
    targets: Array
    tries: int = 0
    hits: int = 0


class Transfer:
    """Keeps the inputs that the search has found, and tries them on the rows that it has not come to.

    Attributes:
        work: the steps that the tries have taken.
    """

    def __init__(self, problem: Problem, batch: Batch) -> None:
        self._problem, self._batch, self._labels = problem, batch, batch.rankings[:, 0]
        self._row_work = _WALK_WORK * (len(problem.trees.roots) + len(problem.moves.scale))
        self._donors: list[_Donor] = []
        self._broken_share = self._search_work = 0.0
        self.work = 0

    def learn(self, found: list[Found], searched: int, work: int) -> None:
        """Take in what was found for so many rows, which were ``searched`` with this work."""
        broken = sum(len(piece.rows) for piece in found)
        self._broken_share, self._search_work = broken / max(searched, 1), work / max(searched, 1)
        if not broken:
            return
        rows = np.concatenate([piece.rows for piece in found])[:_NEW_DONORS]
        inputs = stack_rows([piece.inputs for piece in found])[:_NEW_DONORS]
        starts, values = map(self._problem.moves.sources.gather, (self._batch.X[rows], inputs))
        moved = abs(values - starts) > 0
        proven = sorted((donor for donor in self._donors if donor.hits), key=lambda d: -d.hits / d.tries)
        useful = np.flatnonzero(moved.any(axis=1))
        self._donors = proven + [
            _Donor(self._labels[rows[i]], np.where(moved[i], values[i], np.nan)) for i in useful
        ]

    def attack(self, rows: Array) -> list[Found]:
        """Inputs for those of the rows that some donor breaks."""
        parts = chunks(len(rows), len(self._problem.moves.scale)) if self._donors else ()
        return [self._attack_chunk(rows[part]) for part in parts]

    def _attack_chunk(self, rows: Array) -> Found:
        batch, trees, labels = self._batch.take(rows), self._problem.trees, self._labels[rows]
        ranges = self._problem.moves.ranges(batch.X, _WITHIN * batch.strengths[:, 0])[:, :, Mode.MOVE]
        attacking = batch.strengths[:, 0] > 0
        standing, breaking_values = attacking.copy(), np.empty(ranges.shape[:2])
        credit = _STAKE * self._search_work * self._broken_share * len(rows)
        for donor in self._donors:
            tried = np.flatnonzero(standing & (labels == donor.label))
            if not len(tried):
                continue
            work = _CALL_WORK + self._row_work * len(tried)
            if work > credit:
                break
            values = _towards(donor.targets, ranges[tried], batch.X.dtype)
            hit = least_margins(trees.scores(values), labels[tried]) < -trees.rounding(values)
            standing[tried[hit]], breaking_values[tried[hit]] = False, values[hit]
            donor.tries, donor.hits = donor.tries + len(tried), donor.hits + int(hit.sum())
            credit += _REINVESTED * self._search_work * hit.sum() - work
            self.work += work
        broken = np.flatnonzero(attacking & ~standing)
        return Found(rows[broken], self._problem.moves.inputs(batch.X[broken], breaking_values[broken]))


def _towards(targets: Array, ranges: Array, dtype: np.dtype) -> Array:
    """Each row's values as near to the targets as its ranges allow, in numbers that ``dtype`` can hold."""
    starts, low, high = np.moveaxis(ranges, -1, 0)
    wanted = np.minimum(np.maximum(targets, low), high)
    values = wanted.astype(dtype)
    overshot = abs(values - starts) > abs(wanted - starts)
    values[overshot] = np.nextafter(values[overshot], starts[overshot].astype(dtype))
    return np.where(np.isnan(wanted - starts), starts, values)
