"""The error floor of a report's rows, at a cost that suits a comparison."""

import math
from dataclasses import replace

import numpy as np

from rhobust._utils.arrays import Array, is_sparse, row_cells
from rhobust.evaluation.floor import Floor, floor_of
from rhobust.evaluation.report import Report
from rhobust.models.base import Case
from rhobust.tabular.codes import codable_groups, coded, ungrouped

#: Rows are matched in blocks, so that about this many cells are compared in all.
CELL_COMPARISONS = 2e9
LEAST_BLOCK_ROWS, MOST_BLOCKS = 200, 200
#: The conflicting pairs that the first twenty blocks may hold between them.
PAIRS, BLOCKS_SHARING_PAIRS = 2_000_000, 20
#: A cell of a sparse row costs about as much as this many dense ones, and no row costs less.
SPARSE_COST = 8


def sample_floor(report: Report, strength: float = 1) -> Floor | None:
    """The floor of a report's rows, at ``strength`` times its radius. None if there is no radius to speak of.

    Many rows are matched in separate blocks, and flips and lies are left out. Both only lower the bound.
    """
    case, count = report.case, len(report.labels)
    if report.threat.dial != "radius" or (is_sparse(case.X) and not case.region.scale.any()):
        return None
    if is_sparse(case.X) and report.layout and (groups := codable_groups(report.layout)):
        case = _on_codes(case, groups)
    case = replace(case, region=replace(case.region, radius=strength * case.region.radius))
    known = np.flatnonzero(report.labels < report.known_classes)
    cells = SPARSE_COST * row_cells(case.X) if is_sparse(case.X) else max(case.X.shape[1], SPARSE_COST)
    blocks = math.ceil(count / max(LEAST_BLOCK_ROWS, CELL_COMPARISONS / cells / count))
    tight, touching, pairs = blocks == 1 and len(known) == count, 0, []
    for rows in map(
        np.sort, np.array_split(np.random.default_rng(0).permutation(known), blocks)[:MOST_BLOCKS]
    ):
        floor = floor_of(case.take(rows), PAIRS // min(blocks, BLOCKS_SHARING_PAIRS))
        touching, tight = touching + floor.touching, tight and floor.tight
        pairs.append(rows[floor.pairs])
    matched = np.vstack(pairs)
    return Floor(len(matched) / count, tight, count, touching, matched)


def _on_codes(case: Case, groups: list[Array]) -> Case:
    """The case with one still column for each column of categories, since the radius moves none of them."""
    columns = np.append([group[0] for group in groups], ungrouped(case.X.shape[1], groups))
    region = replace(case.region.take(columns), flips=case.region.flips, lies=case.region.lies, groups=())
    return replace(case, X=coded(case.X, groups), region=region)
