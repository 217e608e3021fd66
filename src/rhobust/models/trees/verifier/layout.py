"""The arrays that the kernels read and work in.

A variable's cell 0 is its missing value, and its other cells rise. A row's states lie end to end, sorted by
variable and cell. *Split* s, for a state s, is the threshold just after that state; the splits on sets are
numbered after the states. *Literal* 2s is the left side of split s, and 2s + 1 the right.
"""

from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.model import TreeEnsemble
from rhobust.models.trees.verifier.moves import Moves

#: A cost may pass its budget by this share, so that rounding in a sum of costs never hides an input.
SLACK = 1e-12


def _record(**kinds: str) -> np.dtype:
    """A record from {NumPy type: names}."""
    return np.dtype([(name, kind) for kind, names in kinds.items() for name in names.split()], align=True)


#: A threshold sends the cells up to ``cut`` left. A split on a set has a ``split`` of 0 or more.
_NODE = _record(i4="variable cut split left right missing_left")
_CELL = _record(f8="low high")
#: ``start`` and ``stop`` delimit the states, ``sets`` is the first of a list of splits, and ``pick`` a state.
_VARIABLE = _record(f8="scale", i4="first_cell cells start stop lowest highest sets pick live")
#: ``removed`` is the depth of the branch that ruled the state out, or 0. ``effort`` breaks ties.
_STATE = _record(f8="gain effort", i4="cell mode removed")
#: ``table`` is where the split's line of ``goes_left`` begins, and ``row`` the last row that met the split.
#: ``lone`` is the cell that has one side to itself, as a category has in a one-hot column, or -1.
_SPLIT = _record(i8="table", i4="variable next row lone")
#: ``start`` and ``stop`` delimit the literals that the leaf needs. ``value`` is its part of the margin.
_LEAF = _record(f8="value price", i4="node start stop")
_NEED = _record(i4="literal variable")
#: ``start`` and ``stop`` delimit the leaves, by rising value, and ``worst`` is the first still within reach.
_TREE = _record(i4="start stop worst")
_STEP = _record(f8="spent", i4="node depth literal variable")
#: A branch keeps the states in ``literal`` or, if that is negative, the ones that are or are not in one mode.
#: It is the ``last`` if its other side needs no more search.
_BRANCH = _record(f8="bound", i4="variable literal trail last")
#: ``constant`` is the part of the margin that no change affects. The others are counts.
_TALLY = _record(f8="constant", i8="work nodes", i4="live active trail leaves needs")
_RULES = _record(f8="p doubt blur divisor", i4="ties single ordered budgeted lies")


class Forest(NamedTuple):
    """An ensemble on cells, and the prices of a threat. ``rules`` has one record, with ``doubt`` as the
    distance from 0 within which a margin's sign depends on the library's rounding."""

    nodes: Array
    cells: Array
    goes_left: Array
    roots: Array
    outputs: Array
    values: Array
    intercept: Array
    fees: Array
    ball: Array
    rules: Array


class Space(NamedTuple):
    """One row's problem, and the search's stacks.

    Attributes:
        last_state: for each cell of ``Forest.cells``, the last state that is not above it.
        cost: (states, resources)
        least: (variables, resources) the least cost among the states that are left.
        price: (literals, resources) how much more than ``least`` the literal costs; inf if no state is in it.
        spare: (resources,) the budget less every ``least``.
        want, share: for each literal, its weight with all the trees and with the present one.
        live, active: the variables and trees that make a difference.
        trail: pairs of a tree and an earlier value of its ``worst``.
    """

    variables: Array
    states: Array
    splits: Array
    last_state: Array
    spans: Array
    cost: Array
    least: Array
    price: Array
    spare: Array
    want: Array
    share: Array
    leaves: Array
    needs: Array
    trees: Array
    live: Array
    active: Array
    path: Array
    pending: Array
    trail: Array
    branches: Array
    tally: Array


class Layout:
    """A ``Forest`` from an ensemble on variables, with what it takes to make a ``Space`` for it."""

    def __init__(self, ensemble: TreeEnsemble, moves: Moves) -> None:
        self.variables = np.zeros(len(moves.scale), _VARIABLE)
        self.variables["scale"] = moves.scale
        nodes = np.zeros(len(ensemble.feature), _NODE)
        nodes["variable"], nodes["split"] = ensemble.feature, -1
        nodes["left"], nodes["right"] = ensemble.left, ensemble.right
        nodes["missing_left"] = ensemble.missing_left
        cells = self._cut_into_cells(ensemble, nodes)
        self.most_states = len(cells) + moves.modes * len(self.variables)
        goes_left = self._tabulate_sets(ensemble, nodes, cells, moves.modes > 1)
        self.depth, self.most_needs = _depths(ensemble)
        arithmetic, rules = ensemble.arithmetic, np.zeros(1, _RULES)
        rules["p"], rules["budgeted"] = moves.region.p, moves.resources.any()
        rules["lies"] = moves.region.lies > 0
        rules["doubt"] = ensemble.sum_error + arithmetic.blur * arithmetic.divisor
        rules["blur"], rules["divisor"], rules["ties"] = arithmetic.blur, arithmetic.divisor, arithmetic.ties
        rules["single"], rules["ordered"] = arithmetic.dtype is np.float32, arithmetic.ordered
        self.forest = Forest(
            nodes,
            cells,
            goes_left,
            ensemble.roots.astype(np.int64),
            ensemble.outputs.astype(np.int64),
            np.array(ensemble.values, dtype=float, order="C"),
            ensemble.intercept.astype(float),
            np.ascontiguousarray(moves.fees),
            moves.resources[:, 0].copy(),
            rules,
        )

    def _cut_into_cells(self, ensemble: TreeEnsemble, nodes: Array) -> Array:
        """Every variable's cells, end to end; fills in the nodes' ``cut``."""
        inner = np.flatnonzero(ensemble.feature >= 0)
        counts = [len(cuts) for cuts in ensemble.cuts.values()]
        owners = np.repeat(ensemble.feature[list(ensemble.cuts)], counts)
        each = np.arange(len(self.variables))
        # A cell is known by its upper end, which is −inf for the missing cell.
        variable = np.concatenate([ensemble.feature[inner], owners, each, each])
        ends = np.repeat([-np.inf, np.inf], len(each))
        thresholds = ensemble.threshold[inner].clip(min=-np.finfo(float).max)
        numbers, rank = np.unique(
            np.concatenate([thresholds, *ensemble.cuts.values(), ends]), return_inverse=True
        )
        keys, cell = np.unique(variable.astype(np.int64) * len(numbers) + rank, return_inverse=True)
        self.variables["first_cell"] = first = np.searchsorted(keys, each * len(numbers))
        self.variables["cells"] = np.diff(first, append=len(keys))
        nodes["cut"][inner] = cell[: len(inner)] - first[ensemble.feature[inner]]
        cells = np.empty(len(keys), _CELL)
        cells["high"] = numbers[keys % max(len(numbers), 1)]
        cells["low"] = np.nextafter(np.roll(cells["high"], 1), np.inf)
        return cells

    def _tabulate_sets(self, ensemble: TreeEnsemble, nodes: Array, cells: Array, discrete: bool) -> Array:
        """For each distinct split that is no threshold on the cells, which of them go left.

        The missing cell comes first. So a threshold that sends it right is one of these, wherever a lie can
        give a row both that cell and others.
        """
        assert ensemble.sources is not None
        may_be_missing = (ensemble.sources.marker >= 0) | (ensemble.sources.column < 0)
        tabled = np.append(may_be_missing & discrete, False)[ensemble.feature] & ~ensemble.missing_left
        tabled[list(ensemble.cuts)] = True
        numbers: dict[tuple, int] = {}
        tables: list[Array] = []
        for node in np.flatnonzero(tabled).tolist():
            cuts = ensemble.cuts.get(node, ensemble.threshold[node : node + 1])
            key = (ensemble.feature[node], ensemble.missing_left[node], cuts.tobytes())
            if key not in numbers:
                numbers[key] = self.most_states + len(tables)
                first, count = self.variables[["first_cell", "cells"]][key[0]]
                tables.append(np.searchsorted(cuts, cells["high"][first : first + count]) % 2 == 0)
                tables[-1][0] = ensemble.missing_left[node]
            nodes["split"][node] = numbers[key]
        sizes = np.array([len(table) for table in tables], dtype=int)
        self.sets = np.zeros(len(tables), _SPLIT)
        self.sets["table"], self.sets["row"] = sizes.cumsum() - sizes, -1
        self.sets["variable"] = [key[0] for key in numbers]
        self.sets["lone"] = [_lone_cell(table) for table in tables]
        return np.concatenate([np.empty(0, bool), *tables])

    def space(self) -> Space:
        """Room for any row. The system hands out only the pages that are used."""
        modes, resources = self.forest.fees.shape
        splits = np.zeros(self.most_states + len(self.sets), _SPLIT)
        splits["table"][: self.most_states], splits[self.most_states :] = -1, self.sets
        leaves, trees = np.count_nonzero(self.forest.nodes["variable"] < 0), len(self.forest.roots)
        return Space(
            variables=self.variables.copy(),
            states=np.empty(self.most_states, _STATE),
            splits=splits,
            last_state=np.empty(len(self.forest.cells), np.int32),
            spans=np.empty((modes, 2), np.int32),
            cost=np.empty((self.most_states, resources)),
            least=np.empty((len(self.variables), resources)),
            price=np.empty((2 * len(splits), resources)),
            spare=np.empty(resources),
            want=np.zeros(2 * len(splits)),
            share=np.zeros(2 * len(splits)),
            leaves=np.empty(leaves + 1, _LEAF),  # the last is for swapping
            needs=np.empty(self.most_needs + 1, _NEED),
            trees=np.empty(trees, _TREE),
            live=np.empty(len(self.variables), np.int32),
            active=np.empty(trees, np.int32),
            path=np.empty(self.depth + 1, _STEP),
            pending=np.empty(self.depth + 2, _STEP),
            trail=np.empty((leaves, 2), np.int32),
            branches=np.empty(self.most_states + 1, _BRANCH),
            tally=np.zeros(1, _TALLY),
        )


def _lone_cell(goes_left: Array) -> int:
    for side in (goes_left, ~goes_left):
        if np.count_nonzero(side) == 1:
            return int(side.argmax())
    return -1


def _depths(ensemble: TreeEnsemble) -> tuple[int, int]:
    """The greatest depth of a leaf, and the sum of all their depths."""
    level, depth, total = ensemble.roots, 0, 0
    while len(inner := level[ensemble.feature[level] >= 0]):
        total += depth * (len(level) - len(inner))
        level, depth = np.concatenate([ensemble.left[inner], ensemble.right[inner]]), depth + 1
    return depth, total + depth * len(level)
