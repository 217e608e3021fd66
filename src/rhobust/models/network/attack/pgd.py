"""Projected gradient descent (PGD) for every continuous threat, and the plan that spends its steps where they count.

In a ball other than ℓ∞ a step goes towards the best point for the gradient, as in Frank and Wolfe's method.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhobust.models.network.scores import rival_margins
from rhobust.threat.steps import Neighbourhood

#: Maps flat rows to their scores (rows, classes).
Score = Callable[[Tensor], Tensor]

#: The weight that the gradients so far keep at each step. It carries a row across flat stretches.
_MOMENTUM = 0.5
#: Stands for an infinite gradient, with room to add several.
_HUGE = 1e30
#: A run's steps shrink along a cosine to this share of the first.
_LAST_STEP_SHARE = 0.03
#: The first and last step of training's attack in a box: a few steps must both cross it and settle.
_TRAINING_STEPS = (0.6, 0.1)
#: In training's attack, a rival with less than this probability is left out: its gradient would underflow.
_LEAST_PROBABILITY = 1e-6
#: Rivals start from so many different corners.
_CORNERS = 16
#: With few classes, the runs that other rivals would have had go to up to this many restarts.
_MOST_RESTARTS = 4
#: In an ℓ1 ball a gradient says little about which few features to spend on. So a restart first attacks in
#: balls that are so many times larger, and keeps the largest changes, as in ℓ1-APGD (Croce and Hein, ICML 2021).
_L1_WIDENINGS = (4, 2)
#: The steps in each larger ball, and the factor on the run's own steps, which must not undo that start.
_L1_WIDE_STEPS, _L1_STEP_FACTOR = np.geomspace(0.6, 0.2, 5).tolist(), 0.5


class _Run(NamedTuple):
    """One run for each row that has at most ``left`` of its clean margin left, on its ``rivals`` nearest classes.

    ``against`` is what the rival's score is raised against: the "label", or the "mean" of all scores. Where
    the label's score has saturated, its slope misleads and the margin stays flat until it falls off a cliff.
    So the run that every row gets is against the mean.
    """

    left: float
    rivals: int
    steps: int
    first_size: float
    against: Literal["label", "mean"] = "label"
    restart: bool = True

    @property
    def sizes(self) -> list[float]:
        cosine = torch.linspace(0, math.pi, self.steps + 1)[:-1].cos().add(1).div(2)
        return (self.first_size * (_LAST_STEP_SHARE + (1 - _LAST_STEP_SHARE) * cosine)).tolist()


#: A probe of every class, then ever longer runs on ever fewer rows, because the rows that a long run breaks are
#: nearly all close to breaking after a short one.
_PLAN = (
    _Run(left=math.inf, rivals=100, steps=1, first_size=1.0, restart=False),
    _Run(left=math.inf, rivals=9, steps=7, first_size=1.0, against="mean"),
    _Run(left=0.9, rivals=2, steps=12, first_size=0.3, restart=False),
    _Run(left=0.7, rivals=3, steps=15, first_size=1.0),
    _Run(left=0.5, rivals=4, steps=15, first_size=1.0, against="mean"),
    _Run(left=0.2, rivals=9, steps=20, first_size=1.0),
    _Run(left=0.2, rivals=3, steps=25, first_size=1.0, against="mean"),
    _Run(left=0.1, rivals=2, steps=40, first_size=0.2, restart=False),
    *[_Run(left=0.05, rivals=3, steps=40, first_size=size) for size in (1.0, 0.5, 0.25)],
)


def pgd(
    score: Score, aim: Tensor, around: Neighbourhood, delta: Tensor, sizes: Sequence[float], labels: Tensor
) -> tuple[Tensor, Tensor]:
    """Step from δ with momentum so as to raise aim·scores: each row's δ of least margin, and that margin.

    ``aim`` has one row of weights for each row. A row stops once it is broken.
    """
    rows, momentum = torch.arange(len(delta), device=delta.device), torch.zeros_like(delta)
    best, least = delta.clone(), torch.full_like(delta[:, 0], torch.inf)

    def keep_if_better(scores: Tensor) -> Tensor:
        margins = rival_margins(scores, labels[rows]).amin(dim=1).to(least.dtype)
        better = (margins < least[rows]).nonzero()[:, 0]
        best[rows[better]], least[rows[better]] = delta[better], margins[better]
        return margins

    for size in sizes:
        scores, gradient = _scores_and_gradient(score, around.inputs(delta), aim[rows])
        momentum = gradient.add_(momentum, alpha=_MOMENTUM)
        standing = ~(keep_if_better(scores) < 0)
        if not standing.all():
            rows, around = rows[standing], around.take(standing)
            delta, momentum = delta[standing], momentum[standing]
        if not len(rows):
            return best, least
        delta = around.advance(delta, momentum, size)
    with torch.no_grad():
        keep_if_better(score(around.inputs(delta)))
    return best, least


def _plain_pgd(
    score: Score,
    aim: Tensor | Callable[[Tensor], Tensor],
    around: Neighbourhood,
    delta: Tensor,
    sizes: Sequence[float],
) -> Tensor:
    """The δ that plain steps end on. It is not scored, which saves a pass."""
    for size in sizes:
        delta = around.advance(delta, _scores_and_gradient(score, around.inputs(delta), aim)[1], size)
    return delta


def _scores_and_gradient(
    score: Score, inputs: Tensor, aim: Tensor | Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The scores, and the finite gradient of aim·scores. A function as ``aim`` makes the weights from the scores."""
    with torch.enable_grad():
        scores = score(inputs.requires_grad_())
    gradient = None
    if scores.requires_grad:
        weights = aim if isinstance(aim, Tensor) else aim(scores.detach())
        gradient = torch.autograd.grad(scores, inputs, weights, allow_unused=True)[0]
    if gradient is None:
        return scores.detach(), torch.zeros_like(inputs)
    return scores.detach(), gradient.nan_to_num(0.0, _HUGE, -_HUGE)


def random_signs(seed: int, count: int, like: Tensor) -> Tensor:
    """``count`` corners of the cube. An odd seed gives the opposite of the even one before it.

    All rows share them, so that a row's result turns neither on its batch nor on the global random state.
    """
    random = torch.Generator().manual_seed(seed // 2)
    signs = 2 * torch.randint(2, (count, like.shape[1]), generator=random, device="cpu") - 1
    return (-signs if seed % 2 else signs).to(like)


def training_attack(
    score: Score, around: Neighbourhood, own: Tensor, steps: int, seed: int, sharpness: float
) -> Tensor:
    """The δ that PGD on the cross-entropy of sharpness·scores ends on. ``own`` is one-hot labels."""
    without_label = own * -_HUGE

    def aim(scores: Tensor) -> Tensor:  # the cross-entropy's gradient, at a length that never vanishes
        rivals = without_label.add(scores, alpha=sharpness).softmax(dim=1)
        return rivals.hardshrink(_LEAST_PROBABILITY).sub_(own)

    sizes = np.geomspace(*_TRAINING_STEPS, steps) if around.is_box else 2 / np.arange(2, steps + 2)
    sizes = sizes / min(1, sizes.sum())  # together they can cross the whole region
    start = around.start(random_signs(seed, 1, around.x))
    return _plain_pgd(score, 1 - 2 * own if own.shape[1] == 2 else aim, around, start, sizes.tolist())


def strong_attack(
    score: Score,
    around: Neighbourhood,
    labels: Tensor,
    clean: Tensor,
    open_pairs: Tensor,
    batch: int,
    deadline: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Each row's best δ and its margin, over the (row, rival class) pairs that are still open.

    A short probe tries the nearest classes. Longer runs and restarts then go to the rows and classes that have
    come closest to breaking. ``clean`` holds the margins of the rows as they stand, ``batch`` is how many pairs
    run together, and ``deadline`` is by ``time.monotonic``.
    """
    classes, least = clean.shape[1], clean.amin(dim=1).to(around.x.dtype)
    best, reached = torch.zeros_like(around.x), clean.to(least.dtype).masked_fill(~open_pairs, torch.inf)
    eye = torch.eye(classes, dtype=clean.dtype, device=clean.device)
    for seed, run in enumerate(_runs(classes), start=1):
        corners, earlier = random_signs(seed, min(classes, _CORNERS), around.x), best.clone()
        hopeful = (least >= 0) & (least <= run.left * clean.amin(dim=1))
        rows, rivals = _closest(reached, open_pairs & hopeful[:, None], run.rivals).nonzero(as_tuple=True)
        for pairs in torch.argsort(reached[rows, rivals], stable=True).split(batch):
            if deadline is not None and time.monotonic() >= deadline:
                return best, least
            pairs = pairs[least[rows[pairs]] >= 0]
            if not len(pairs):
                continue
            at, rival = rows[pairs], rivals[pairs]
            local, sizes = around.take(at), run.sizes
            aim = eye[rival] - (1 / classes if run.against == "mean" else eye[labels[at]])
            start = local.start(corners[rival % len(corners)]) if run.restart else earlier[at]
            if run.restart and around.region.p == 1:
                start, sizes = _l1_start(score, aim, local, start), [_L1_STEP_FACTOR * size for size in sizes]
            found, margins = pgd(score, aim, local, start, sizes, labels[at])
            reached[at, rival] = torch.minimum(reached[at, rival], margins)
            _keep_best(best, least, at, found, margins)
    return best, least


def _runs(classes: int) -> list[_Run]:
    """The plan, with each restart repeated where there are fewer rivals than it has room for."""
    runs = []
    for run in _PLAN:
        spare = run.rivals // (classes - 1) if run.restart else 1
        runs += [run] * min(max(spare, 1), _MOST_RESTARTS)
    return runs


def _closest(margins: Tensor, allowed: Tensor, count: int) -> Tensor:
    """Flags for each row's ``count`` allowed classes of least margin."""
    order = margins.masked_fill(~allowed, torch.inf).argsort(dim=1, stable=True)[:, :count]
    return torch.zeros_like(allowed).scatter(1, order, True) & allowed


def _l1_start(score: Score, aim: Tensor, around: Neighbourhood, delta: Tensor) -> Tensor:
    for factor in _L1_WIDENINGS:
        wide = around.widened(factor)
        delta = _plain_pgd(score, aim, wide, wide.largest_changes(delta), _L1_WIDE_STEPS)
    return around.largest_changes(delta)


def _keep_best(best: Tensor, least: Tensor, rows: Tensor, found: Tensor, margins: Tensor) -> None:
    """Update each row's best δ and least margin. A row may occur several times, and of equals the first wins."""
    least.scatter_reduce_(0, rows, margins, "amin")
    winners = (margins == least[rows]).nonzero()[:, 0]
    winners = winners[rows[winners].argsort(stable=True)]
    winners = winners[torch.searchsorted(rows[winners], rows[winners])]
    best[rows[winners]] = found[winners]
