"""Holding rows out: at random with twins together, by group, or the latest ones."""

from typing import Any

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array, is_sparse
from rhobust._utils.errors import InputError
from rhobust._utils.frames import as_frame, take, with_numbers
from rhobust._utils.rows import fingerprints

#: How far, as a share of the size asked for, a split may miss it in order to keep rows together.
TOLERANCE = 0.2
#: Twins are parted if they outnumber this share of their class's held-out rows: so common a row recurs in
#: new data too. Each limit is tried in turn until the split has the right size.
TWIN_LIMITS = (1, 1 / 4, 0)
#: How many further groups are tried for the room that the first ones leave.
FILLERS = 200


def held_out(
    X: Any, labels: Array, share: float, random: np.random.Generator, groups: Array | None = None
) -> Array:
    """A flag per row. Each class gives about ``share`` of its rows, and keeps some for training.

    Rows with the same number in ``groups`` always stay together. Without groups, identical rows do, as far
    as the size allows.
    """
    _check_share(share)
    if groups is not None:
        out = _stratified(groups, labels, share, random)
    else:
        twins = twin_numbers(X)
        crowding = _twins_in_class(twins, labels) / (share * np.bincount(labels)[labels])
        for limit in TWIN_LIMITS:
            parted = np.isin(twins, twins[crowding > limit])
            units = pd.factorize(np.where(parted, -1 - np.arange(len(twins)), twins))[0]
            out = _stratified(units, labels, share, random)
            if _about(out.sum(), share * len(out)):
                break
    if not out.any():
        kind = "rows" if groups is None else "groups"
        raise InputError(f"There are too few {kind} to hold any out. Each class needs at least two.")
    return out


def latest(times: Array, share: float, groups: Array | None = None) -> tuple[Array, Array]:
    """The positions of the training rows, and of about ``share`` of the rows that come after them all.

    With ``groups``, the groups that begin last are held out, and the others' rows from then on are left out.
    """
    _check_share(share)
    starts = times if groups is None else pd.Series(times).groupby(groups).transform("min").to_numpy()
    order = np.argsort(starts, kind="stable")
    wanted = int(np.clip(round(share * len(order)), 1, len(order) - 1))
    sizes = len(order) - 1 - np.flatnonzero(np.diff(starts[order]))  # those that part no equal times
    if not len(sizes):
        raise InputError("All rows, or all groups, begin at the same time, so none is later than the others.")
    size = sizes[np.argmin(abs(sizes - wanted))]
    if groups is None and not _about(size, wanted):
        size = wanted  # among equal times, the order of the rows decides
    train, test = np.sort(order[:-size]), np.sort(order[-size:])
    return train[times[train] <= times[test].min()], test


def folds(
    X: Any, labels: Array, count: int, random: np.random.Generator, groups: Array | None = None
) -> Array:
    """A fold number per row, each fold as ``held_out`` would choose it."""
    if count < 2:
        raise InputError(f"Cross-validation needs at least 2 folds, not {count}.")
    numbers, left = np.zeros(len(labels), dtype=int), np.arange(len(labels))
    for fold in range(count - 1, 0, -1):
        out = held_out(
            take(X, left), labels[left], 1 / (fold + 1), random, None if groups is None else groups[left]
        )
        numbers[left[out]], left = fold, left[~out]
    return numbers


def rows_of(X: Any) -> Any:
    """X as something that rows can be taken from: a pandas DataFrame, a CSR matrix or an array."""
    if is_sparse(X):
        return X.tocsr()
    if not hasattr(X, "columns") and (array := np.asarray(X)).dtype.kind in "biuf":
        return array
    return with_numbers(as_frame(X))


def twin_numbers(X: Any) -> Array:
    """A number per row, from 0, that identical rows share."""
    if is_sparse(X):
        return pd.factorize(fingerprints(X), use_na_sentinel=False)[0]
    table = pd.DataFrame(X, copy=False)
    total = np.zeros(len(table), dtype=np.uint64)
    for _, cells in table.items():
        cells = cells + 0.0 if cells.dtype.kind == "f" else cells  # −0 is 0
        total = total * np.uint64(1_000_003) + pd.util.hash_pandas_object(cells, index=False).to_numpy()
    return pd.factorize(total)[0]


def _check_share(share: float) -> None:
    if not 0 < share < 1:
        raise InputError(f"The share of rows to hold out must lie between 0 and 1, not {share}.")


def _about(size: int, wanted: float) -> bool:
    return abs(size - wanted) <= max(1, TOLERANCE * wanted)


def _twins_in_class(twins: Array, labels: Array) -> Array:
    """For each row, how many rows of its class are identical to it."""
    cells = pd.factorize(twins * (int(labels.max()) + 1) + labels)[0]
    return np.bincount(cells)[cells]


def _stratified(groups: Array, labels: Array, share: float, random: np.random.Generator) -> Array:
    """Flags for whole groups that hold about ``share`` of each class. The rarest class chooses first."""
    chosen, settled = np.zeros((2, groups.max() + 1), dtype=bool)
    turns = _turns(groups, labels, random)
    for label in np.argsort(np.bincount(labels), kind="stable"):
        members, sizes = np.unique(groups[labels == label], return_counts=True)
        free = np.flatnonzero(~settled[members])
        free = free[np.argsort(turns[members[free]], kind="stable")]
        if len(free) and np.all(chosen[members] | ~settled[members]):  # the class must still be learnt
            too_large = sizes[free].max() > share * sizes.sum()
            free = np.delete(free, np.argmax(sizes[free]) if too_large else -1)
        taken = sizes[chosen[members]].sum()
        chosen[members[free[_fill(sizes[free], share * sizes.sum() - taken, at_least_one=not taken)]]] = True
        settled[members] = True
    unlearnt = np.setdiff1d(labels, labels[~chosen[groups]])
    chosen[groups[np.isin(labels, unlearnt)]] = False
    return chosen[groups]


def _turns(groups: Array, labels: Array, random: np.random.Generator) -> Array:
    """For each group, its place from 0 to 1 in a random order of the groups of its class."""
    group_labels, turns = np.zeros(groups.max() + 1, dtype=int), np.zeros(groups.max() + 1)
    group_labels[groups] = labels
    for label in np.unique(group_labels):
        members = random.permutation(np.flatnonzero(group_labels == label))
        turns[members] = np.arange(len(members)) / len(members)
    return turns


def _fill(sizes: Array, room: float, at_least_one: bool) -> list[int]:
    """The positions of the first sizes that fit in ``room``, and of later ones that bring the sum nearer."""
    first = int(np.searchsorted(sizes.cumsum(), room, "right"))
    picked, room = list(range(first)), room - sizes[:first].sum()
    for place in range(first, min(first + FILLERS, len(sizes))):
        if sizes[place] <= 2 * room:
            picked.append(place)
            room -= sizes[place]
    return picked or ([int(np.argmin(sizes))] if at_least_one and len(sizes) else [])
