"""What a threat says of each feature, as arrays, and the Region that follows from it.

Every statement either takes effect here or is an error that names it.
"""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, listing
from rhobust.threat.features import Features, PerFeature
from rhobust.threat.profile import Kind, Profile
from rhobust.threat.region import Region

if TYPE_CHECKING:
    from rhobust.threat.spec import Threat

NOTHING_TO_FLIP = "Flips need features that hold only 0 and 1, and there are none."


@dataclass(frozen=True, eq=False)
class Terms:
    """A threat's statements, with one entry per feature.

    Attributes:
        profile: what the features held in training, or None if that is not known.
        radius, scale, low, high, rise, fall: as in ``Region``.
        frozen: the features that are frozen by name.
        sized: those that are given a budget or a scale by name.
        binary: those that the user lists as 0/1, or None if the profile is left to say.
    """

    threat: "Threat"
    features: Features
    profile: Profile | None
    radius: float
    scale: Array
    low: Array
    high: Array
    rise: Array
    fall: Array
    frozen: Array
    sized: Array
    binary: Array | None

    @classmethod
    def of(cls, threat: "Threat", features: Features) -> "Terms":
        """Look up every feature that ``threat`` names. Statements that contradict each other are refused."""
        profile = profile_on(threat.profile, features)
        frozen = features.mask(threat.frozen, "frozen")
        up_only = features.mask(threat.increase_only, "increase_only")
        down_only = features.mask(threat.decrease_only, "decrease_only")
        radius, scale, sized = _sizes(threat, features)
        low, high = _bounds(threat, features)
        rise, fall = ~frozen & ~down_only, ~frozen & ~up_only
        binary = _listed_binary(threat, features, profile)
        terms = cls(threat, features, profile, radius, scale, low, high, rise, fall, frozen, sized, binary)
        terms.refuse(up_only & down_only, "increase_only and decrease_only both name {}. Keep one of them.")
        terms.refuse(frozen & sized, "frozen names {}, and so does a budget or a scale. Keep one of them.")
        terms.refuse(low > high, "The lower bound is above the upper bound for {}.")
        return terms if binary is None else terms.stilled(binary)

    def refuse(self, flags: Array, message: str) -> None:
        """Raise ``message`` with the flagged features in its braces, if there are any."""
        if flags.any():
            raise InputError(message.format(self.features.listing(flags)))

    def stilled(self, flags: Array) -> "Terms":
        """These terms with the radius kept off the flagged features, unless they are sized by name."""
        return replace(self, scale=np.where(flags & ~self.sized, 0.0, self.scale))

    def region(self) -> Region:
        """The region on a matrix whose columns are these features."""
        threat, features = self.threat, self.features
        groups = [np.flatnonzero(features.mask(group, "categories")) for group in threat.categories]
        grouped = self._flags(groups)
        absent = np.full(features.count, -1)
        for feature, marker in (threat.missing or {}).items():
            absent[features.position(feature, "missing")] = features.position(marker, "missing")
        absent[grouped] = -1  # "missing" is one of a group's categories
        numbers = ~grouped & ~self._flags([absent[absent >= 0]])
        self._check_numbers(numbers, grouped)

        kinds = self._kinds()
        zero_one = numbers & (kinds <= Kind.ZERO_ONE)
        whole = numbers & (kinds == Kind.WHOLE)
        flipping = zero_one if self.binary is None else self.binary
        if threat.flips and not flipping.any():
            raise InputError(NOTHING_TO_FLIP)
        can_step = zero_one.any() or (whole.any() and threat.dial == "radius")
        had_gaps = self.profile is not None and bool(self.profile.gaps)
        if threat.lies and not (groups or can_step or had_gaps):
            raise InputError(
                "Lies misreport text columns, 0/1 columns, whole numbers that have a budget and columns with "
                "gaps, and there are none. Use TableClassifier on a table with text, or list the groups of "
                "one-hot columns in `categories`."
            )

        free = numbers & ~self.frozen
        scale = np.where(free, self.scale, 0.0)
        lying = free & bool(threat.lies)
        return Region(
            radius=self.radius,
            p=threat.p,
            scale=scale,
            low=self.low,
            high=self.high,
            rise=self.rise,
            fall=self.fall,
            absent=absent,
            zero_one=zero_one,
            flips=int(threat.flips),
            binary=flipping & free & bool(threat.flips),
            lies=int(threat.lies),
            groups=tuple(group for group in groups if not self.frozen[group].all()),
            stepped=lying & (zero_one | (whole & (scale > 0))),
            blank=np.where(lying & self.rise & self.fall, self._blanks(absent), np.nan),
            names=features.names,
        )

    def _flags(self, positions: Sequence[Array]) -> Array:
        flags = np.zeros(self.features.count, dtype=bool)
        for some in positions:
            flags[some] = True
        return flags

    def _check_numbers(self, numbers: Array, grouped: Array) -> None:
        where = "{}, which `categories` or `missing` also names. Such a column changes only through lies."
        self.refuse(self.sized & ~numbers, f"A budget or a scale names {where}")
        if self.profile is not None and "scale" in self.profile.measured:
            unmeasured = numbers & ~self.frozen & (self.profile.kinds == Kind.TEXT)
            self.refuse(
                unmeasured, "The model takes {} as numbers, but the threat was resolved on text there."
            )
        if self.binary is not None:
            self.refuse(self.binary & ~numbers, f"binary names {where}")
        if self.threat.lies:
            self.refuse(grouped & (self.rise != self.fall), f"A direction names {where}")

    def _kinds(self) -> Array:
        """Each feature's kind. With nothing else to go by, flips take every feature for 0/1."""
        if self.profile is not None:
            kinds = self.profile.kinds
        else:
            all_flip = self.threat.flips and self.binary is None
            kinds = np.full(self.features.count, Kind.ZERO_ONE if all_flip else Kind.REAL)
        return kinds if self.binary is None else np.where(self.binary, Kind.ZERO_ONE, kinds)

    def _blanks(self, absent: Array) -> Array:
        """What stands in for an empty cell, for the features that had gaps and have a marker of their own."""
        blank = np.full(self.features.count, np.nan)
        gaps = {} if self.profile is None else self.profile.gaps
        for feature, value in gaps.items():
            if absent[feature] >= 0 and np.count_nonzero(absent == absent[feature]) == 1:
                blank[feature] = value
        return blank


def profile_on(
    profile: Profile | None, features: Features, optional: Collection[Hashable] = ()
) -> Profile | None:
    """The profile in the order of ``features``, or None if it lacks one that is not ``optional``.

    That is an error if the threat rests on the profile.
    """
    if profile is None:
        return None
    lacking = [name for name in profile.lacks(features) if profile.names is None or name not in optional]
    if lacking and profile.measured:
        rows = f"rows of {len(profile.kinds)} features, but the model has {features.count}"
        if profile.names and features.names:
            rows = f"rows without {listing(lacking)}"
        raise InputError(f"The threat was resolved on {rows}. Resolve it on all the model's columns.")
    return None if lacking else profile.on(features)


def _sizes(threat: "Threat", features: Features) -> tuple[float, Array, Array]:
    """The radius, each feature's scale with the budgets worked in, and which features are sized by name."""
    radius = float(threat.radius or 0)
    scale = features.values(threat.scale, 1, "scale")
    budget = features.values(threat.budget, math.nan, "budget")
    budgeted = ~np.isnan(budget)
    sizes = np.append(scale, budget[budgeted])
    if not np.all((sizes >= 0) & np.isfinite(sizes)):
        raise InputError("Every scale and budget must be a finite number and not negative.")

    sized = (budget > 0) & (not np.isscalar(threat.budget))
    if features.singles_out(threat.scale):
        sized |= features.values(threat.scale, 0, "scale") > 0
    if threat.radius is None or (radius == 0 and budgeted.any()):
        radius, scale = float(budgeted.any()), np.zeros(features.count)
    if budgeted.any():
        scale = np.where(budgeted, budget / radius, scale)
    return radius, scale, sized


def _bounds(threat: "Threat", features: Features) -> tuple[Array, Array]:
    given: PerFeature = (None, None) if threat.bounds is None else threat.bounds
    try:
        if hasattr(given, "items"):
            pairs = {feature: (low, high) for feature, (low, high) in given.items()}
            given = [{feature: pair[side] for feature, pair in pairs.items()} for side in (0, 1)]
        lows, highs = given
    except (TypeError, ValueError):
        raise InputError("bounds must be (low, high), or {feature: (low, high)}.") from None
    return features.values(lows, -math.inf, "bounds"), features.values(highs, math.inf, "bounds")


def _listed_binary(threat: "Threat", features: Features, profile: Profile | None) -> Array | None:
    """The features in ``binary``, unless that is just the list that ``resolve`` filled in."""
    if threat.binary is None:
        return None
    listed = features.mask(threat.binary, "binary")
    filled_in = profile is not None and "binary" in profile.measured and np.all(listed == profile.zero_one)
    return None if filled_in else listed
