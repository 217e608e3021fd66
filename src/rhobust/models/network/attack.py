"""One attack loop for every continuous threat, and the plan that spends its steps where they count."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rhobust.models.network.scores import rival_margins
from rhobust.threat.steps import Neighbourhood

#: Maps flat rows to their scores (rows, classes).
Score = Callable[[Tensor], Tensor]


class _Stage(NamedTuple):
    """One run for each row that has at most ``left`` of its clean margin left, on its ``rivals`` nearest classes.

    ``against`` is what the rival's score is raised against: the "label", or the "mean" of all scores. Where
    the label's score has saturated, its slope misleads and the margin stays flat until it falls off a cliff.
    So the run that every row gets is against the mean.
    """

    left: float
    rivals: int
    steps: int
    first_size: float
    against: str = "label"
    restart: bool = True


_PLAN = (
    _Stage(math.inf, 100, 1, 1.0, restart=False),
    _Stage(math.inf, 9, 7, 1.0, "mean"),
    _Stage(0.9, 2, 12, 0.3, restart=False),
    _Stage(0.7, 3, 15, 1.0),
    _Stage(0.5, 4, 15, 1.0, "mean"),
    _Stage(0.2, 9, 20, 1.0),
    _Stage(0.2, 3, 25, 1.0, "mean"),
    _Stage(0.1, 2, 40, 0.2, restart=False),
    *[_Stage(0.05, 3, 40, size) for size in (1.0, 0.5, 0.25)],
)


def pgd(
    score: Score,
    aim: Callable[[Tensor], Tensor] | Tensor,
    around: Neighbourhood,
    delta: Tensor,
    sizes: Sequence[float],
    labels: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Step from δ so as to raise aim·scores. ``aim`` is one row of weights per row, or makes it from the scores.

    With ``labels`` it gives each row's point of least margin and that margin, drops a row once it is broken,
    and blends each gradient with the last. Without, it gives the last point, and costs no further pass.
    """
    rows, pull = torch.arange(len(delta), device=delta.device), torch.zeros_like(delta[:1])
    best, least = delta.clone(), torch.full_like(delta[:, 0], torch.inf)
    for size in sizes if labels is None else (*sizes, 0.0):
        inputs = around.inputs(delta).requires_grad_(bool(size))
        with torch.set_grad_enabled(bool(size)):
            scores = score(inputs)
        gradient = None
        if size and scores.requires_grad:
            weights = aim[rows] if isinstance(aim, Tensor) else aim(scores.detach())
            gradient = torch.autograd.grad(scores, inputs, weights, allow_unused=True)[0]
        gradient = torch.zeros_like(delta) if gradient is None else gradient.nan_to_num(0.0, 1e30, -1e30)
        if labels is not None:
            margins = rival_margins(scores.detach(), labels[rows]).amin(dim=1).to(least.dtype)
            better = (margins < least[rows]).nonzero()[:, 0]
            best[rows[better]], least[rows[better]] = delta[better], margins[better]
            gradient = pull = gradient.add_(pull, alpha=0.5)
            if not (standing := ~(margins < 0)).all():
                rows, around, delta = rows[standing], around.take(standing), delta[standing]
                gradient = pull = gradient[standing]
            if not len(rows):
                break
        if size:
            delta = around.advance(delta, gradient, size)
    return delta if labels is None else best, least


def random_signs(seed: int, count: int, like: Tensor) -> Tensor:
    """Random signs that all rows share, so that a row's result turns neither on its batch nor on the global
    random state. An odd seed gives the opposite of the even one before it."""
    random = torch.Generator().manual_seed(seed // 2)
    signs = 2 * torch.randint(2, (count, like.shape[1]), generator=random, device="cpu") - 1
    return (-signs if seed % 2 else signs).to(like)


def training_attack(
    score: Score,
    around: Neighbourhood,
    own: Tensor,
    steps: int,
    seed: int,
    sharpness: float,
) -> Tensor:
    """Ascent on the cross-entropy of sharpness·scores from a random corner: the inputs that it ends on.

    ``own`` is one-hot labels.
    """
    hidden = own * -1e30

    def aim(scores: Tensor) -> Tensor:  # the cross-entropy's gradient, at a length that never vanishes
        return hidden.add(scores, alpha=sharpness).softmax(dim=1).hardshrink(1e-6).sub_(own)

    sizes = np.geomspace(0.6, 0.1, steps) if around.is_box else 2 / np.arange(2, steps + 2)
    sizes = (sizes / min(1, sizes.sum())).tolist()  # together they can cross the whole region
    start = around.start(random_signs(seed, 1, around.x))
    return around.inputs(pgd(score, 1 - 2 * own if own.shape[1] == 2 else aim, around, start, sizes)[0])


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
    come closest to breaking. ``clean`` holds the margins of the rows as they stand.
    """
    least = clean.amin(dim=1).to(around.x.dtype)
    best, reached = torch.zeros_like(around.x), clean.to(least.dtype).masked_fill(~open_pairs, torch.inf)
    eye = torch.eye(clean.shape[1], dtype=clean.dtype, device=clean.device)
    # With few classes, the runs that other rivals would have had go to further restarts.
    plan = [
        stage
        for stage in _PLAN
        for _ in range(min(max(stage.restart * stage.rivals // (len(eye) - 1), 1), 4))
    ]
    for seed, stage in enumerate(plan, start=1):
        starts = random_signs(seed, min(len(eye), 16), around.x)
        earlier = best.clone()
        hopeful = (least >= 0) & (least <= stage.left * clean.amin(dim=1))
        rows, rivals = _closest(reached, open_pairs & hopeful[:, None], stage.rivals).nonzero(as_tuple=True)
        turns = torch.linspace(0, math.pi, stage.steps + 1)[:-1].cos().add(1).div(2)
        sizes = (stage.first_size * (0.03 + 0.97 * turns)).tolist()
        for part in torch.argsort(reached[rows, rivals], stable=True).split(batch):
            if deadline is not None and time.monotonic() >= deadline:
                return best, least
            if not len(part := part[least[rows[part]] >= 0]):
                continue
            at, local = rows[part], around.take(rows[part])
            start = local.start(starts[rivals[part] % len(starts)]) if stage.restart else earlier[at]
            aim = eye[rivals[part]] - (1 / len(eye) if stage.against == "mean" else eye[labels[at]])
            found, margins = pgd(score, aim, local, start, sizes, labels[at])
            reached[at, rivals[part]] = torch.minimum(reached[at, rivals[part]], margins)
            least.scatter_reduce_(0, at, margins, "amin")
            winners = (margins == least[at]).nonzero()[:, 0]
            winners = winners[at[winners].argsort(stable=True)]
            winners = winners[torch.searchsorted(at[winners], at[winners])]  # of equals, one and the same
            best[at[winners]] = found[winners]
    return best, least


def _closest(margins: Tensor, allowed: Tensor, count: int) -> Tensor:
    """Flags for each row's ``count`` allowed classes of least margin."""
    order = margins.masked_fill(~allowed, torch.inf).argsort(dim=1, stable=True)[:, :count]
    return torch.zeros_like(allowed).scatter(1, order, True) & allowed
