"""Independent truth for trees: every input that matters, put through the library's own ``predict``.

The rows hold whole numbers, so the libraries cut at multiples of a half, and a point just beyond each of those
stands for everything up to the next.
"""

from itertools import product

import numpy as np

BEYOND = 1e-4
HALVES = np.arange(-1, 7, 0.5)


def _moves(region, x, j, cuts):
    """(new cells, distance, flips, lies) for each thing that can happen to column j."""
    marker = region.absent[j]
    missing = marker >= 0 and x[marker] == 1
    options = [({}, 0.0, 0, 0)]

    def allowed(value):
        direction = region.rise[j] if value > x[j] else region.fall[j]
        return direction and region.low[j] <= value <= region.high[j]

    if region.scale[j] and not missing:
        for value in (*cuts[cuts >= x[j]] + BEYOND, *cuts[cuts <= x[j]] - BEYOND, *cuts[cuts != x[j]]):
            distance = abs(value - x[j]) / region.scale[j]
            if distance <= region.radius and allowed(value):
                options.append(({j: value}, distance, 0, 0))
    if region.flips and region.binary[j] and not missing and allowed(1 - x[j]):
        options.append(({j: 1 - x[j]}, 0.0, 1, 0))
    if region.lies and region.stepped[j]:
        if missing:
            options += [({j: value, marker: 0}, 0.0, 0, 1) for value in (0, 1) if region.zero_one[j]]
        elif region.zero_one[j] or region.radius * region.scale[j]:
            values = [1 - x[j]] if region.zero_one[j] else [x[j] - 1, x[j] + 1]
            options += [({j: value}, 0.0, 0, 1) for value in values if allowed(value)]
    if region.lies and not np.isnan(region.blank[j]) and not missing:
        options.append(({j: region.blank[j], marker: 1}, 0.0, 0, 1))
    return options


def reachable(region, x, cuts=HALVES):
    """The inputs that the row can become, and the radius, flips and lies that each takes."""
    choices = [_moves(region, x, j, cuts) for j in range(len(x))]
    for group in region.groups if region.lies else ():
        others = [dict(zip(group, group == column, strict=True)) for column in group if not x[column]]
        choices.append([({}, 0.0, 0, 0)] + [(cells, 0.0, 0, 1) for cells in others])
    inputs, sizes = x[None].astype(float), np.zeros((1, 3))
    for options in choices:
        grown = []
        for cells, distance, flips, lies in options:
            changed, size = inputs.copy(), sizes + np.array([0, flips, lies])
            changed[:, list(cells)] = list(cells.values())
            size[:, 0] = np.linalg.norm([sizes[:, 0], np.full(len(sizes), distance)], region.p, axis=0)
            kept = (size <= [region.radius + 1e-13, region.flips, region.lies]).all(axis=1)
            grown.append((changed[kept], size[kept]))
        inputs, sizes = map(np.vstack, zip(*grown, strict=True))
    return inputs, sizes


def least_sizes(predict, X, labels, region, cuts=HALVES):
    """(rows, 3): the least radius, flips and lies among each row's wrong inputs; inf for a robust row."""
    inputs, sizes = zip(*(reachable(region, x, cuts) for x in X), strict=True)
    predictions = np.split(predict(np.vstack(inputs)), np.cumsum([len(part) for part in inputs])[:-1])
    return np.array(
        [
            size[predicted != label].min(axis=0, initial=np.inf)
            for size, predicted, label in zip(sizes, predictions, labels, strict=True)
        ]
    )


def is_allowed(region, x, new):
    """Whether some way of paying for each changed cell fits the budgets."""
    changed = set(np.flatnonzero(new != x).tolist())
    choices = []
    for group in region.groups:
        if changed & set(group.tolist()):
            assert sorted(new[group]) == [0] * (len(group) - 1) + [1]
            changed -= set(group.tolist())
            choices.append([(0.0, 0, 1)])
    markers = {int(marker): j for j, marker in enumerate(region.absent) if marker >= 0}
    for j in {markers.get(j, j) for j in changed}:
        ways = []
        for cells, *size in _moves(region, x, j, new[[j]]):
            result = x.copy()
            result[list(cells)] = list(cells.values())
            if all(result[k] == new[k] for k in (j, region.absent[j]) if k >= 0):
                ways.append(size)
        choices.append(ways)
    return any(
        np.linalg.norm(sizes[:, 0], region.p) <= region.radius * (1 + 1e-6)
        and sizes[:, 1].sum() <= region.flips
        and sizes[:, 2].sum() <= region.lies
        for sizes in (np.array([(0, 0, 0), *ways]) for ways in product(*choices))
    )
