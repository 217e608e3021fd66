"""Each training row's worst margins, kept up to date as trees are added."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rhobust._utils.arrays import Array
from rhobust.models.trees.booster.bins import Category
from rhobust.models.trees.booster.boxes import Boxes, Mapper
from rhobust.models.trees.booster.growth import Tree
from rhobust.models.trees.booster.kernels import best_moves, gather, worst_leaves

#: A thread is given this many blocks at a time, which is enough to be worth handing over.
BLOCKS_PER_TASK = 64
#: The attacker misjudges each move's effect by about this much. Moves that are nearly tied are then each taken
#: by some rows, and one tree answers them all. Without it, the trees chase the same few moves to and fro.
BLUR = 0.1


class Attack(NamedTuple):
    """The moves that each row makes against each rival class, and the margins that they leave.

    Attributes:
        margins: (rivals, rows). Rival k is class k if that is below the row's label, and otherwise class k + 1.
        moves: (slots, rivals, rows that may change), with -1 for no move.
    """

    margins: Array
    moves: Array


class Margins:
    """The sum of each tree's worst leaf within each row's box, and what each move would add to it.

    A move's effect is summed over the trees before any move is chosen, so all trees face the same lie.
    """

    def __init__(self, boxes: Boxes, start: Tree, random: np.random.Generator, each: Mapper) -> None:
        self._boxes, self._random, self._each = boxes, random, each
        self._mover_blocks = boxes.blocks[boxes.blocks[:, 0] < boxes.movers]
        rivals = start.values.shape[1] - 1
        self._boxed = self._worst(start, start.feature, boxes.blocks)
        self._budgets = np.array([move.budget for move in boxes.moves], np.int64)
        self._features = np.array([move.features for move in boxes.moves], np.int64).reshape(-1, 2)
        self._lines = np.array([move.lines for move in boxes.moves], np.int64).reshape(-1, 2)
        self._effects = np.zeros((len(boxes.moves), rivals, boxes.movers), np.float32)
        self._in_play = np.zeros(len(boxes.moves), bool)
        draws = 2 * rivals * boxes.movers + len(boxes.moves) if boxes.moves else 0
        self._noise = random.standard_normal(draws, np.float32)

    def add(self, tree: Tree) -> None:
        """Count in a tree whose values are those of every class."""
        boxes = self._boxes
        worst = self._worst(tree, tree.feature, boxes.blocks)
        self._boxed += worst
        for moves in self._alike(tree):
            lines = tree.feature.copy()
            for feature, line in zip(self._features[moves[0]], self._lines[moves[0]], strict=True):
                lines[tree.feature == feature] = line
            effect = self._worst(tree, lines, self._mover_blocks)
            effect -= worst[:, : boxes.movers]
            for move in moves:
                self._effects[move] += effect
            self._in_play[moves] = True

    def _alike(self, tree: Tree) -> Iterator[list[int]]:
        """The moves that matter to a tree, with those together that it cannot tell apart."""
        inner = tree.child >= 0
        tested = set(zip(tree.feature[inner].tolist(), tree.first[inner].tolist(), strict=True))
        used = np.zeros(len(self._boxes.features), bool)
        used[tree.feature[inner]] = True
        untested: dict[int, list[int]] = {}
        for move in np.flatnonzero(used[self._features].any(axis=1)).tolist():
            feature, line = self._features[move, 0], self._lines[move, 0]
            is_category = isinstance(self._boxes.features[feature], Category)
            if is_category and (feature, self._boxes.low[line, 0]) not in tested:
                untested.setdefault(feature, []).append(move)
            else:
                yield [move]
        yield from untested.values()

    def _worst(self, tree: Tree, lines: Array, blocks: Array) -> Array:
        low, high, values = self._boxes.low, self._boxes.high, tree.values.astype(np.float32)
        margins = np.empty((values.shape[1] - 1, blocks[:, 1].max(initial=0)), np.float32)

        def task(start: int) -> None:
            part = blocks[start : start + BLOCKS_PER_TASK]
            worst_leaves(low, high, part, lines, tree.first, tree.span, tree.child, values, margins)

        each = self._each if len(blocks) > BLOCKS_PER_TASK else map
        list(each(task, range(0, len(blocks), BLOCKS_PER_TASK)))
        return margins

    def attack(self, blur: float = BLUR) -> Attack:
        """Spend each budget on the moves that harm each margin most."""
        rivals, movers = self._effects.shape[1:]
        if not self._in_play.any():
            return Attack(self._boxed, np.empty((0, rivals, movers), np.int32))
        effects, units = self._effects.reshape(len(self._effects), -1), self._features[:, 0].copy()
        harm = np.zeros(rivals * movers, np.float32)
        slots: list[Array] = []
        for budget, allowance in enumerate(self._boxes.allowances):
            moves = np.flatnonzero(self._in_play & (self._budgets == budget))
            if len(moves):
                chosen = np.empty((min(allowance, len(moves)), len(harm)), np.int32)
                starts = self._random.integers(len(self._noise) - len(harm), size=len(moves))
                best_moves(effects, moves, units, self._noise, np.float32(blur), starts, chosen, harm)
                slots.extend(chosen.reshape(len(chosen), rivals, movers))
        margins = self._boxed.copy()
        margins[:, :movers] += harm.reshape(rivals, movers)
        return Attack(margins, np.array(slots))

    def cells(self, attack: Attack, rows: Array, rivals: Array, features: Array) -> Array:
        """``Pulls.cells`` on some features for rows that have made their moves against these rivals."""
        low, high = self._boxes.low, self._boxes.high
        cells = np.empty((len(rows), len(features), 2), np.uint8)
        gather(low, high, features, rows, cells)
        if not len(attack.moves):
            return cells
        position = np.full(len(self._boxes.features), -1)
        position[features] = np.arange(len(features))
        moving = np.flatnonzero(rows < self._boxes.movers)
        for moves in attack.moves[:, rivals[moving], rows[moving]]:
            for positions, lines in zip(position[self._features.T], self._lines.T, strict=True):
                shown = (moves >= 0) & (positions[moves] >= 0)
                at, made = moving[shown], moves[shown]
                cells[at, positions[made], 0] = low[lines[made], rows[at]]
                cells[at, positions[made], 1] = high[lines[made], rows[at]]
        return cells
