"""The one translation from a threat on raw columns to a Region on the matrix that a model takes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Protocol

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array, Matrix
from rhobust._utils.spellings import two_levels
from rhobust.tabular.encoded_threat import encoded_threat
from rhobust.tabular.layout import Layout
from rhobust.threat import Region, Threat
from rhobust.threat.features import Features
from rhobust.threat.profile import Kind, Observed, Profile, column_kinds
from rhobust.threat.terms import Terms, profile_on


class Fitted(Protocol):
    """What rhobust's own estimators remember of their training rows."""

    @property
    def threat_(self) -> Threat: ...

    @property
    def n_features_in_(self) -> int: ...

    @property
    def ranges_(self) -> Array: ...

    @property
    def columns_(self) -> list[Hashable] | None: ...


@dataclass(frozen=True)
class Allowance:
    """What the attacker may do to one raw column.

    Attributes:
        kind: "number", "whole", "0/1", "text" or "words".
        budget: how far the radius can take it, in its own units; 0 if the radius leaves it still.
        rise, fall, low, high: its directions and its bounds.
        frozen: whether it is frozen by name.
        flips: whether it, or any of its words, may flip.
        lies: whether a lie may change its value: to another category, by one step, or by one word.
        blanks: whether a lie may empty it.
    """

    name: Hashable
    kind: str
    budget: float
    rise: bool
    fall: bool
    low: float
    high: float
    frozen: bool
    flips: bool
    lies: bool
    blanks: bool

    @property
    def step(self) -> float | None:
        """The least change that the column can take, or None if it has no steps."""
        return 1.0 if self.kind in ("whole", "0/1") else None


@dataclass(frozen=True, eq=False)
class Translation:
    """A threat on raw columns, and the same threat on the matrix.

    Attributes:
        threat: on the raw columns, resolved.
        raw: the raw columns.
        layout: None if the raw columns are the matrix's own.
        encoded: the threat on the matrix, with a profile of the matrix's columns.
        region: what one row of the matrix can be turned into.
        silent: the matrix's columns that are not worth pointing out as still, such as an image's blank border.
    """

    threat: Threat
    raw: Features
    layout: Layout | None
    encoded: Threat
    region: Region
    silent: Array

    def with_one_lie(self) -> Threat:
        """The threat on the raw columns, with one lie allowed."""
        return self.threat.replace(lies=1)

    @cached_property
    def still(self) -> list[Hashable]:
        """The raw columns that are not frozen by name, that the threat cannot move by a step, and that one
        lie would move. Empty if the threat allows lies."""
        region, kinds = self.region, self._kinds
        if region.lies:
            return []
        budget = region.radius * region.scale
        liable = region.zero_one | ((kinds == Kind.WHOLE) & (budget > 0))
        liable[[feature for feature in self._profile.gaps if region.absent[feature] >= 0]] = True
        for group in region.groups:
            liable[group] = len(group) > 1
        moving = region.binary | (budget >= 1) | ((budget > 0) & (kinds == Kind.REAL))
        return self.raw.chosen(self._any(liable & ~moving & ~self.silent & (region.rise | region.fall)))

    def allowances(self) -> list[Allowance]:
        """What the attacker may do to each raw column."""
        region = self.region
        lying = np.zeros(len(region.scale), dtype=bool)
        lying[region.stepping] = True
        for group in region.groups if region.lies else ():
            lying[group] = True
        first = slice(None) if self.layout is None else self.layout.starts[:-1]
        frozen = ~region.rise & ~region.fall
        shared = (region.radius * region.scale, region.rise, region.fall, region.low, region.high, frozen)
        fields = [
            *(values[first].tolist() for values in shared),
            *(self._any(flags).tolist() for flags in (region.binary, lying, ~np.isnan(region.blank))),
        ]
        return list(map(Allowance, self.raw.labels, self._kind_names(), *fields))

    @property
    def _profile(self) -> Profile:
        assert self.encoded.profile is not None
        return self.encoded.profile

    @cached_property
    def _kinds(self) -> Array:
        """The kind of each column of the matrix."""
        kinds = np.where(self.region.zero_one, Kind.ZERO_ONE, self._profile.kinds)
        for group in self.region.groups:
            kinds[group] = Kind.TEXT
        return kinds

    def _kind_names(self) -> list[str]:
        names = np.array(["0/1", "0/1", "whole", "number", "text"])[self._kinds]
        if self.layout is None:
            return names.tolist()
        columns = zip(self.layout.columns, names[self.layout.starts[:-1]].tolist(), strict=True)
        return [name if column.words is None else "words" for column, name in columns]

    def _any(self, flags: Array) -> Array:
        """For each raw column, whether any of its columns in the matrix is flagged."""
        if self.layout is None:
            return flags
        return np.logical_or.reduceat(flags[: self.layout.starts[-1]], self.layout.starts[:-1])


def translate(
    threat: Threat,
    rows: Matrix,
    layout: Layout | None = None,
    names: Sequence[Hashable] | None = None,
    fitted: Fitted | None = None,
    shape: Sequence[int] | None = None,
) -> Translation:
    """Lay a threat on raw columns out over a matrix.

    Which columns are 0/1, are whole or have gaps is what the threat learnt when it was resolved, or else what
    ``fitted`` remembers, or else what ``rows`` show. The last never takes a move away from the attacker.

    Args:
        rows: the matrix, encoded by ``layout`` if there is one.
        names, shape: for a plain matrix, its columns' names, or the shape of a row before it was flattened.
        fitted: the model, if it is one of rhobust's. Its ranges then serve ``scale="range"``.
    """
    raw = (
        Features(shape or rows.shape[1], names)
        if layout is None
        else Features(len(layout.columns), layout.names)
    )
    threat = threat if fitted is None else remembering(threat, fitted)
    threat.check_resolved()
    learnt = profile_on(threat.profile, raw, optional=() if layout is None else layout.text)
    informed = threat.replace(profile=learnt or _guess(threat, rows, layout, raw))
    if layout is None:
        encoded, region = informed, informed.region(raw.shape, names)
    else:
        terms = informed.terms(raw.shape, raw.names)
        encoded = encoded_threat(_in_table(terms) if learnt and not layout.exact else terms, layout)
        region = encoded.region(layout.width, layout.encoded_names())
    assert encoded.profile is not None
    silent = (encoded.profile.kinds == Kind.CONSTANT) & (learnt is not None)
    if raw.names is None and _are_pictures(rows, raw, region):
        silent |= region.radius * region.scale > 0
    return Translation(threat, raw, layout, encoded, region, silent)


def features_of(fitted: Fitted) -> Features:
    """The raw columns that a model takes."""
    return Features(fitted.n_features_in_, fitted.columns_)


def remembering(threat: Threat, fitted: Fitted) -> Threat:
    """``threat`` with what the model knows of its training rows."""
    known = fitted.threat_.profile
    unmeasured = known and profile_on(replace(known, measured=()), features_of(fitted))
    if isinstance(threat.scale, str) and threat.scale == "range":
        filled_in = threat.profile is not None and "binary" in threat.profile.measured
        threat = threat.replace(profile=unmeasured, binary=None if filled_in else threat.binary)
        return threat.scaled(fitted.ranges_)
    rests_on_its_own = threat.profile is not None and (threat.profile.measured or unmeasured is None)
    return threat if rests_on_its_own else threat.replace(profile=unmeasured)


def _guess(threat: Threat, rows: Matrix, layout: Layout | None, raw: Features) -> Profile:
    """A profile of the raw columns from the rows at hand, for want of the training rows."""
    kinds = column_kinds(rows)
    if layout is None:
        return Profile(kinds, Observed([rows], raw).stand_ins(threat.missing))
    markers = layout.markers if layout.exact else {}
    gaps = {position: np.nan for position, marker in markers.items() if rows[:, [marker]].sum()}
    raw_kinds = np.full(raw.count, Kind.TEXT)
    for position, (column, start) in enumerate(zip(layout.columns, layout.starts, strict=False)):
        varying = kinds[start : start + column.width] != Kind.CONSTANT
        held = [value for value in compress(column.categories or (), varying) if not pd.isna(value)]
        if column.numeric:
            raw_kinds[position] = kinds[start]
        elif len(held) == 2 and two_levels(held):
            raw_kinds[position] = Kind.ZERO_ONE
    return Profile(raw_kinds, gaps)


def _are_pictures(rows: Matrix, raw: Features, region: Region) -> bool:
    """Whether the rows are images, in which a pixel that happens to be 0 or 1 is no yes or no."""
    return len(raw.shape) > 1 or bool(region.zero_one.any() and rows.min() >= 0 and rows.max() <= 1)


def _in_table(terms: Terms) -> Terms:
    """The radius leaves a table's 0/1 columns still, as it does yes and no, unless they are all there is."""
    assert terms.profile is not None
    return terms if terms.profile.zero_one.all() else terms.stilled(terms.profile.zero_one)
