"""What a threat says of raw columns, as a threat on the columns of a layout's matrix."""

from collections.abc import Hashable

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.tabular.layout import Layout
from rhobust.threat import Threat
from rhobust.threat.profile import Kind, Profile
from rhobust.threat.terms import Terms

_REMEDY = "Text changes through lies, and yes/no columns and words also through flips."


def encoded_threat(terms: Terms, layout: Layout) -> Threat:
    """The same threat on the layout's matrix. ``terms`` must have a profile."""
    assert terms.profile is not None
    threat, starts, widths = terms.threat, layout.starts.tolist(), np.diff(layout.starts)
    numeric = np.array([column.numeric for column in layout.columns])
    text = np.array([column.categories is not None for column in layout.columns])
    single = np.array([column.single for column in layout.columns])
    _check_statements(terms, terms.profile, numeric, single, text & (widths > 1))
    bounded = numeric | (terms.features.singles_out(threat.bounds) & single)

    def expand(values: Array, for_markers: float) -> Array:
        return np.append(np.repeat(values, widths), np.full(len(layout.marked), for_markers))

    def positions(flags: Array) -> list[int]:
        return np.flatnonzero(expand(flags, False)).tolist()

    def start(feature: Hashable) -> int:
        return starts[terms.features.position(feature, "missing")]

    groups = [list(range(starts[position], starts[position + 1])) for position in np.flatnonzero(text)]
    groups += [positions(terms.features.mask(group, "categories")) for group in threat.categories]
    missing = {starts[position]: marker for position, marker in layout.markers.items()}
    missing |= {start(feature): start(marker) for feature, marker in (threat.missing or {}).items()}
    # `binary` keeps the radius off its features, so those that have a size of their own need it as a budget.
    sized = np.flatnonzero(terms.sized & (False if terms.binary is None else terms.binary))
    has_radius = threat.dial == "radius"
    return Threat(
        terms.radius if has_radius else None,
        threat.norm,
        scale=expand(terms.scale * numeric, 0.0) if has_radius else None,
        bounds=(
            expand(np.where(bounded, terms.low, -np.inf), -np.inf),
            expand(np.where(bounded, terms.high, np.inf), np.inf),
        ),
        frozen=positions(terms.frozen),
        increase_only=positions(terms.rise & ~terms.fall),
        decrease_only=positions(terms.fall & ~terms.rise),
        attackers=threat.attackers,
        budget={starts[position]: terms.radius * terms.scale[position] for position in sized} or None,
        flips=threat.flips,
        binary=None if terms.binary is None else positions(terms.binary & ~text),
        lies=threat.lies,
        categories=groups,
        missing=missing,
        profile=_encoded_profile(terms.profile, layout),
    )


def _check_statements(
    terms: Terms, profile: Profile, numeric: Array, single: Array, categories: Array
) -> None:
    """Refuse what a threat says of a column that is not of a kind to take it.

    The flags say which columns hold numbers, are one value in the matrix, and hold more than one category.
    """
    text = f"but these hold text: {{}}. {_REMEDY}"
    terms.refuse(terms.sized & ~numeric, f"A budget or a scale needs numbers, {text}")
    terms.refuse(categories & (terms.rise != terms.fall), f"A direction needs numbers, {text}")
    if terms.features.singles_out(terms.threat.bounds):
        bounded = np.isfinite([terms.low, terms.high]).any(axis=0)
        terms.refuse(bounded & ~single, f"Bounds need numbers, {text}")
    flipping = (
        (profile.kinds == Kind.ZERO_ONE) & bool(terms.threat.flips) if terms.binary is None else terms.binary
    )
    terms.refuse(
        flipping & categories & ~terms.frozen,
        f"Flips and `binary` need 0/1 columns, but the model takes these as text: {{}}. {_REMEDY}",
    )


def _encoded_profile(raw: Profile, layout: Layout) -> Profile:
    """It counts as measured, so that the estimator keeps it and does not judge the matrix's columns afresh."""
    kinds = np.full(layout.width, Kind.TEXT, dtype=np.int8)
    gaps, had_gaps = {}, set(layout.gaps)
    for position, column in enumerate(layout.columns):
        start, kind = int(layout.starts[position]), raw.kinds[position]
        if column.categories is None:
            kinds[start : start + column.width] = kind if column.numeric else min(kind, Kind.ZERO_ONE)
        if position in layout.markers and (position in raw.gaps or column.name in had_gaps):
            gaps[start] = float(column.fill)
        elif not np.isnan(stand_in := raw.gaps.get(position, np.nan)):
            gaps[start] = stand_in
    return Profile(kinds, gaps, measured=("profile", *({"scale"} & set(raw.measured))))
