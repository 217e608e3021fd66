"""The attack on a network, with checks that its gradients can be trusted and ways on where they cannot."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhobust._utils.arrays import Array
from rhobust.models.base import Case, Effort
from rhobust.models.black_box import black_box_attack
from rhobust.models.network.attack.pgd import Score, random_signs, strong_attack
from rhobust.models.network.attack.straight_through import straight_through
from rhobust.threat.steps import Neighbourhood

#: The checks look at so many rows, and at each along so many random directions.
_CHECKED_ROWS, _DIRECTIONS = 16, 4
#: The share of the radius over which a gradient must foretell the scores.
_CHECKED_SHARE = 0.25
#: A gradient is useless if its forecasts are off by more than this share of the true changes. One that is zero
#: is off by exactly 1, and that of a linear model by 0.
_MOST_MISFIT = 0.8
#: Two passes differ by chance if they differ by more than this share of the largest score. The order of a GPU's
#: sums explains less.
_ROUNDING = 1e-4
#: Passes over which a random model's scores and gradients are averaged (expectation over transformation).
_DRAWS = 8

_RANDOM = (
    f"The model is random: the same input gets different scores. The attack followed the mean of {_DRAWS} passes, "
    "and a row counts as broken if one further pass was wrong, so the figures vary from run to run."
)
_MASKED = (
    "The model's gradients are {}, which hides weaknesses from a gradient attack and is no defence. The attack "
    "went on with straight-through gradients where it could, and then with the scores alone."
)


class Attacked(NamedTuple):
    """Each row's best δ, and sentences for the reader of the report."""

    deltas: Tensor
    notes: tuple[str, ...]


def attack_network(
    score: Score,
    around: Neighbourhood,
    labels: Tensor,
    clean: Tensor,
    open_pairs: Tensor,
    batch: int,
    *,
    deadline: float | None = None,
    shape: tuple[int, ...] | None = None,
    opaque: bool = True,
) -> Attacked:
    """``strong_attack``, for a model that may be random or mask its gradients.

    Args:
        deadline: when to stop, by ``time.monotonic``.
        shape: that of one row.
        opaque: False for a network that was read as a graph. That is not random, and may be truly flat.
    """
    notes, sample = [], around.take(torch.arange(min(len(labels), _CHECKED_ROWS), device=labels.device))
    random = opaque and _is_random(score, sample.x)
    if random:
        score = _averaged(score)
        notes.append(_RANDOM)
    fault = _gradient_fault(score, sample, labels[:_CHECKED_ROWS], opaque, random)
    if not fault:
        deltas, _ = strong_attack(score, around, labels, clean, open_pairs, batch, deadline)
        return Attacked(deltas, tuple(notes))
    deltas, least, passing = torch.zeros_like(around.x), clean.amin(dim=1), straight_through(score)
    if _gradient(passing, sample.x, torch.ones_like(clean[:_CHECKED_ROWS])) is not None:
        halfway = None if deadline is None else (time.monotonic() + deadline) / 2
        deltas, least = strong_attack(passing, around, labels, clean, open_pairs, batch, halfway)
    standing = ((least > 0) & open_pairs.any(dim=1)).nonzero()[:, 0]
    if len(standing):
        case = _as_case(around.take(standing), labels[standing], clean.shape[1])
        rows, inputs = _by_scores_alone(score, case, Effort(deadline=deadline), shape, around.x.device)
        moves = inputs - around.x[standing[rows]]
        deltas[standing[rows]] = moves / around.scale.where(around.scale > 0, math.inf)
    return Attacked(deltas, (*notes, _MASKED.format(fault)))


def _is_random(score: Score, rows: Tensor) -> bool:
    first, second = (score(rows.repeat(_DIRECTIONS, 1)).detach() for _ in range(2))
    return bool((first - second).abs().max() > _ROUNDING * first.abs().max())


def _averaged(score: Score) -> Score:
    return lambda rows: torch.stack([score(rows) for _ in range(_DRAWS)]).mean(dim=0)


def _gradient(score: Score, rows: Tensor, weights: Tensor) -> Tensor | None:
    """The gradient of weights·scores, or None if there is none."""
    rows = rows.detach().requires_grad_()
    try:
        with torch.enable_grad():
            return torch.autograd.grad(score(rows), rows, weights)[0].nan_to_num(0.0, 0.0, 0.0)
    except RuntimeError:  # no path leads back to the input, or a step refuses a tensor that has a gradient
        return None


def _gradient_fault(score: Score, sample: Neighbourhood, labels: Tensor, opaque: bool, random: bool) -> str:
    """What is wrong with the gradients, if anything, judged by the change of the scores between near inputs."""
    count = len(labels)
    repeated = torch.arange(count, device=labels.device).repeat_interleave(_DIRECTIONS)
    around, signs = sample.take(repeated), random_signs(0, len(repeated), sample.x)
    first, second = (around.inputs(_CHECKED_SHARE * around.start(side * signs)) for side in (1, -1))
    changes = (score(second) - score(first)).detach()
    weights = (
        torch.nn.functional.one_hot(labels[repeated], changes.shape[1]).to(changes) - 1 / changes.shape[1]
    )
    gradient = _gradient(score, (first + second) / 2, weights)
    if gradient is None:
        return "missing"
    if opaque and not gradient.any():
        return "zero"
    actual = (changes * weights).sum(dim=1).reshape(count, -1)
    forecast = (gradient * (second - first)).sum(dim=1).reshape(count, -1)
    misfits = (actual - forecast).norm(dim=1) / actual.norm(dim=1)
    misfits = misfits[misfits.isfinite()]  # rows whose scores do not change say nothing
    if random or len(misfits) < (1 if opaque else _CHECKED_ROWS // 2):
        return ""
    return "misleading" if misfits.median() > _MOST_MISFIT else ""


def _as_case(around: Neighbourhood, labels: Tensor, classes: int) -> Case:
    """Rows that may all move, in the features that the neighbourhood leaves free."""
    free = (around.high > around.low).any(dim=0).cpu().numpy()
    region = replace(around.region, scale=around.region.scale * free, flips=0, lies=0)
    return Case(around.x.cpu().numpy(), labels.cpu().numpy(), region, np.ones(classes, dtype=bool))


def _by_scores_alone(
    score: Score, case: Case, effort: Effort, shape: tuple[int, ...] | None, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The rows that the black-box attack breaks, and their inputs."""

    def scores(rows: Array) -> Array:
        with torch.no_grad():
            return score(torch.from_numpy(rows).to(device)).cpu().numpy()

    found = black_box_attack(scores, case, effort, shape).found
    assert found is not None
    return torch.from_numpy(found.rows).to(device), torch.from_numpy(found.inputs).to(device)
