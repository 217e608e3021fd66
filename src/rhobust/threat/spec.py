"""A threat as a person states it."""

import math
import sys
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError, choices
from rhobust._utils.parameters import Parameters
from rhobust.threat.features import Features, PerFeature, Selection, as_list
from rhobust.threat.profile import Kind, Observed, Profile
from rhobust.threat.region import Region
from rhobust.threat.terms import NOTHING_TO_FLIP, Terms

if TYPE_CHECKING:
    from rhobust._utils.frames import Rows

#: What ``threat=None`` means to an estimator, as a share of each feature's range.
DEFAULT_RADIUS = 0.02
_MEASURES = ("range", "std")
_SELECTIONS = ("frozen", "increase_only", "decrease_only", "attackers", "binary")


class Threat(Parameters):
    """What the attacker may do: turn x into x + scale·δ with ‖δ‖ ≤ radius, and flip or lie.

    Features are named by position or by column name. Threats compare by value, and an assignment is checked
    as the constructor's arguments are.

    Args:
        radius: the size of δ. May be left out if ``budget``, ``flips`` or ``lies`` is given.
        norm: 1, 2, "inf", or any p ≥ 1.
        scale: None (the data's own units), "range", "std", or a value per feature. Features that a
            mapping leaves out keep their own units. "range" and "std" leave 0/1 features still.
        bounds: (low, high), each a number, None or a value per feature; or {feature: (low, high)}.
            Nothing is clipped unless bounds are given.
        frozen: features that cannot change.
        increase_only, decrease_only: features that change in one direction only.
        attackers: the labels whose rows may change. None is all.
        budget: {feature: how far it can move, in its own units}, in place of radius·scale.
        flips: how many 0/1 features, or words of a message, may be flipped.
        binary: the features that flip, and that the radius leaves still. By default, flips take those that
            hold only 0 and 1 in training.
        lies: how many columns may be misreported: text as another category or as blank, a 0/1 column as
            the other value, a whole number that has a budget by one step, a column with gaps as blank.
        categories: for an encoded matrix, the groups of one-hot columns that each stand for a text column.
        missing: for an encoded matrix, {feature: the 0/1 column that marks it as missing}.
        profile: what the training rows held. ``resolve`` sets it.

    >>> Threat(0.1, scale="range").resolve([[0, 10], [2, 50]]).scale.tolist()
    [2.0, 40.0]
    """

    profile: Profile | None = None

    def __init__(
        self,
        radius: float | None = None,
        norm: float | str = "inf",
        *,
        scale: PerFeature = None,
        bounds: tuple[PerFeature, PerFeature]
        | Mapping[Hashable, tuple[float | None, float | None]]
        | None = None,
        frozen: Selection = (),
        increase_only: Selection = (),
        decrease_only: Selection = (),
        attackers: Selection = None,
        budget: PerFeature = None,
        flips: int = 0,
        binary: Selection = None,
        lies: int = 0,
        categories: Iterable[Selection] = (),
        missing: Mapping[Hashable, Hashable] | None = None,
        profile: Profile | None = None,
    ) -> None:
        self.radius = radius
        self.norm = norm
        self.scale = scale
        self.bounds = bounds
        self.frozen = frozen
        self.increase_only = increase_only
        self.decrease_only = decrease_only
        self.attackers = attackers
        self.budget = budget
        self.flips = flips
        self.binary = binary
        self.lies = lies
        self.categories = categories
        self.missing = missing
        self.profile = profile
        self._validate()

    def _validate(self) -> None:
        for name, count in (("flips", self.flips), ("lies", self.lies)):
            if not isinstance(count, Integral) or not 0 <= int(count) <= sys.maxsize:
                raise InputError(f"{name} must be a whole number, at least 0, not {count!r}.")
        if self.radius is None and not (self.flips or self.lies or self.budget is not None):
            raise InputError("A threat needs a radius, a budget, flips or lies.")
        radius = 0 if self.radius is None else self.radius
        if not (isinstance(radius, Real) and 0 <= radius < 1e308):
            raise InputError(f"The radius must be a finite number and not negative, but it is {radius!r}.")
        if isinstance(self.scale, str) and self.scale not in _MEASURES:
            raise InputError(
                f"Unknown scale {self.scale!r}. Use 'range', 'std', None or a value per feature."
            )
        if self.scale is not None and self.radius is None:
            raise InputError("A scale gives the units of the radius, and there is no radius. Give one.")
        if self.attackers is not None and not as_list(self.attackers):
            raise InputError("attackers is empty, so no row could change. Name a label, or leave it out.")
        exponent(self.norm)

    def __setattr__(self, name: str, value: object) -> None:
        if "profile" in vars(self):  # the constructor is done
            self.set_params(**{name: value})
        else:
            super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, Threat) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return super().__repr__() if self.profile is None else repr(self.replace(profile=None))

    def _key(self) -> Hashable:
        """The arguments by value. The profile counts only where flips or lies go by it."""
        values = self.get_params() | {"norm": self.p, "profile": None}
        if self.profile is not None and (self.flips or self.lies):
            values["profile"] = (self.profile.kinds, list(self.profile.gaps), self.profile.names)
        for name in _SELECTIONS:
            items = as_list(values[name])
            if values[name] is not None and np.asarray(items).dtype != bool:  # flags go by their order
                values[name] = frozenset(items)
        return _hashable(values)

    @property
    def p(self) -> float:
        """The norm's exponent as a number."""
        return exponent(self.norm)

    @property
    def dial(self) -> str:
        """Which of "radius", "flips" and "lies" says how strong the attacker is. ``at`` turns it."""
        if self.radius or self.budget is not None:
            return "radius"
        if self.flips:
            return "flips"
        return "lies" if self.radius is None else "radius"

    @property
    def strength(self) -> float:
        """Where the dial stands: the radius (1 for budgets alone), or else the number of flips or lies."""
        if self.dial == "radius":
            return float(self.radius or self.budget is not None)
        return float(getattr(self, self.dial))

    def movers(self, classes: Sequence[Hashable] | Array) -> Array:
        """For each class, whether its rows may change."""
        known = np.asarray(classes).tolist()
        if self.attackers is None:
            return np.ones(len(known), dtype=bool)
        attackers = as_list(self.attackers)
        for label in attackers:
            if label not in known:
                raise InputError(f"The attacker {label!r} is not a class. {choices(label, known)}")
        return np.array([label in attackers for label in known])

    def resolve(self, X: "Rows") -> "Threat":
        """This threat with all that it needs to know of the training rows ``X``.

        That is the scale for "range" and "std", and which features are 0/1, are whole or have gaps. Missing
        cells are left out of the measurement. A feature that is constant gets scale 0, and a warning names it.
        For a DataFrame the result goes by column name. What has been measured before is not measured again.
        """
        before = () if self.profile is None else self.profile.measured
        if self.profile is not None and before and not isinstance(self.scale, str):
            return self._knowing(self.profile)
        observed = Observed.of(X)
        profile = observed.profile(self.missing)
        if not isinstance(self.scale, str):
            return self._knowing(profile)
        spread = observed.spread(self.scale)
        constant = (spread == 0) & (profile.kinds != Kind.TEXT)
        if constant.any() and self.radius:
            warnings.warn(
                f"Constant in the training rows, so scale={self.scale!r} lets them not move: "
                f"{observed.features.listing(constant)}. "
                "A model that rhobust fits on these rows puts no weight on them.",
                stacklevel=2,
            )
        afresh = self.replace(binary=None) if "binary" in before else self
        return afresh._knowing(profile).scaled(spread, pixels=len(observed.features.shape) > 1)

    def _knowing(self, profile: Profile) -> "Threat":
        """This threat with ``profile``, and with ``binary`` filled in from it if flips need that."""
        if not self.flips or self.binary is not None:
            return self.replace(profile=profile)
        if not (profile.zero_one.any() or Kind.TEXT in profile.kinds):  # text may turn out to be messages
            raise InputError(NOTHING_TO_FLIP)
        binary = Features(len(profile.kinds), profile.names).chosen(profile.zero_one)
        return self.replace(binary=binary, profile=replace(profile, measured=(*profile.measured, "binary")))

    def scaled(self, spread: Array, pixels: bool = False) -> "Threat":
        """This threat in units of ``spread``, which was measured on the rows of its profile.

        A share of its spread means nothing to text or to a 0/1 feature, so those stay still, unless the
        features are ``pixels``.
        """
        profile = self.profile
        if profile is None:
            return self.replace(scale=spread)
        scale = np.where((profile.zero_one & (not pixels)) | (profile.kinds == Kind.TEXT), 0.0, spread)
        if profile.names is not None:
            import pandas as pd

            scale = pd.Series(scale, profile.names)[profile.kinds != Kind.TEXT]
        return self.replace(scale=scale, profile=replace(profile, measured=(*profile.measured, "scale")))

    def at(self, strength: float) -> "Threat":
        """This threat at another radius, with the budgets grown or shrunk alike.

        For a threat of flips or lies alone, ``strength`` is their number.
        """
        if self.dial != "radius":
            count = int(strength) if math.isfinite(strength) and strength % 1 == 0 else strength
            nothing_left = {} if count else {"radius": 0}
            return self.replace(**{self.dial: count}, **nothing_left)
        if self.budget is None:
            return self.replace(radius=strength)
        factor = strength / (self.radius or 1)
        if isinstance(self.budget, Mapping):
            budget = {name: None if size is None else size * factor for name, size in self.budget.items()}
        else:
            budget = np.multiply(self.budget, factor)
        return self.replace(radius=strength if self.radius else self.radius, budget=budget)

    def check_continuous(self) -> None:
        """Refuse flips and lies, for a user that moves inputs continuously."""
        if self.flips or self.lies:
            raise InputError(
                "The training of networks and the error floor take continuous threats only. Flips and lies are "
                "discrete: leave them out, or fit a linear model or trees."
            )

    def check_resolved(self) -> None:
        """Refuse a scale that would have to be measured on whatever rows come along."""
        if isinstance(self.scale, str):
            raise InputError(
                f"scale={self.scale!r} must be measured on the training rows, never on test rows. "
                "Pass the result of Threat.resolve: threat.resolve(X_train)."
            )

    def terms(self, shape: int | Sequence[int], names: Iterable[Hashable] | None = None) -> Terms:
        """What this threat says of each feature of rows of the given shape. It must be resolved."""
        self.check_resolved()
        return Terms.of(self, Features(shape, names))

    def region(self, shape: int | Sequence[int], names: Iterable[Hashable] | None = None) -> Region:
        """This threat laid out over rows of the given shape, flattened. It must be resolved."""
        return self.terms(shape, names).region()


def default_threat() -> Threat:
    """What ``threat=None`` means to an estimator: ℓ∞, with 2% of each feature's range."""
    return Threat(DEFAULT_RADIUS, scale="range")


def check_threat(threat: object) -> None:
    """Refuse anything else where a threat is expected."""
    if not isinstance(threat, Threat):
        raise InputError(f"threat must be a Threat, such as Threat(0.1), not {threat!r}.")


def threat_or_default(threat: Threat | None) -> Threat:
    """An estimator's ``threat`` argument, checked."""
    if threat is None:
        return default_threat()
    check_threat(threat)
    return threat


def exponent(norm: float | str) -> float:
    """p from 1, 2, "inf", "l2", "linf" and the like."""
    try:
        p = float(norm.lower().removeprefix("l") if isinstance(norm, str) else norm)
    except (TypeError, ValueError, OverflowError):
        p = math.nan
    if not p >= 1:
        raise InputError(f"The norm must be 1, 2, 'inf' or any number of at least 1, not {norm!r}.")
    return p


def _hashable(value: Any) -> Hashable:
    """``value`` with arrays, lists and mappings as tuples and sets of their contents."""
    if hasattr(value, "items"):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple | range) else value
