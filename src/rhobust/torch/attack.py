"""One attack loop for every continuous threat, and the plan that spends its steps where they count."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from rhobust.threat.steps import Neighbourhood
from rhobust.torch.scores import combined, rival_margins


class _Stage(NamedTuple):
    """One run for each row that has at most ``left`` of its clean margin left, on its ``rivals`` nearest classes.

    ``against`` is what the rival's score is raised against: the "label", or the "mean" of all scores, which
    leads elsewhere when the label's score has saturated.
    """

    left: float
    rivals: int
    steps: int
    first_size: float
    against: str = "label"
    restart: bool = True


_PLAN = (
    _Stage(math.inf, 100, 1, 1.0, restart=False),
    _Stage(math.inf, 9, 7, 1.0),
    _Stage(0.9, 2, 12, 0.3, restart=False),
    _Stage(0.7, 3, 15, 1.0, "mean"),
    _Stage(0.5, 4, 15, 1.0),
    _Stage(0.2, 9, 20, 1.0),
    _Stage(0.2, 3, 25, 1.0, "mean"),
    _Stage(0.1, 2, 40, 0.2, restart=False),
    *[_Stage(0.05, 3, 40, size) for size in (1.0, 0.5, 0.25)],
)


def lower_margin(
    margin: Callable[[Tensor, Tensor | None], Tensor],
    around: Neighbourhood,
    delta: Tensor,
    sizes: Sequence[float],
    until_broken: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Step from δ so as to lower ``margin``, which gets the inputs and their rows' positions.

    With ``until_broken`` it keeps each row's best point and margin, drops a row once that is below 0, and
    blends each gradient with the last. Without, it gives the last point, and costs no further pass.
    """
    rows = torch.arange(len(delta), device=delta.device) if until_broken else None
    best, least, pull = delta.clone(), torch.full_like(delta[:, 0], torch.inf), None
    for size in (*sizes, 0.0) if until_broken else sizes:
        inputs = around.inputs(delta).requires_grad_(bool(size))
        with torch.set_grad_enabled(bool(size)):
            margins = margin(inputs, rows)
        gradient = None
        if size and margins.requires_grad:
            gradient = torch.autograd.grad(margins, inputs, -torch.ones_like(margins), allow_unused=True)[0]
        gradient = torch.zeros_like(delta) if gradient is None else gradient.nan_to_num(0.0, 1e30, -1e30)
        if rows is not None:
            margins = margins.detach().to(least.dtype)
            better = margins < least[rows]
            best[rows[better]], least[rows[better]] = delta[better], margins[better]
            gradient = pull = gradient if pull is None or size >= 1 else gradient.add_(pull, alpha=0.5)
            if not (standing := ~(margins < 0)).all():
                rows, around, delta, gradient, pull = (
                    rows[standing],
                    around.take(standing),
                    delta[standing],
                    gradient[standing],
                    pull[standing],
                )
            if not len(rows):
                break
        if size:
            delta = around.advance(delta, gradient, size)
    return (best, least) if until_broken else (delta, None)


def noise(seed: int, like: Tensor) -> Tensor:
    """One uniform vector that all rows share. So a row's result turns neither on its batch nor on the
    global random state."""
    return (2 * torch.rand(like.shape[1], generator=torch.Generator().manual_seed(seed)) - 1).to(like)


def training_attack(
    score: Callable[[Tensor], Tensor], around: Neighbourhood, labels: Tensor, steps: int, seed: int
) -> Tensor:
    """Projected gradient ascent on the cross-entropy from a random start: the inputs that it ends on."""

    def margin(inputs: Tensor, _: Tensor | None) -> Tensor:
        return combined(rival_margins(score(inputs), labels), soft=True)

    sizes = [min(1.25 / steps, 0.625) if around.is_box else 2 / (step + 2) for step in range(steps)]
    return around.inputs(lower_margin(margin, around, around.start(noise(seed, around.x)), sizes)[0])


def strong_attack(
    score: Callable[[Tensor], Tensor],
    around: Neighbourhood,
    labels: Tensor,
    clean: Tensor,
    open_pairs: Tensor,
    batch: int,
) -> tuple[Tensor, Tensor]:
    """Each row's best δ and its margin, over the (row, rival class) pairs that are still open.

    A short probe tries the nearest classes. Longer runs and restarts then go to the rows and classes that have
    come closest to breaking. ``clean`` holds the margins of the rows as they stand.
    """
    least = clean.amin(dim=1).to(around.x.dtype)
    best, reached = torch.zeros_like(around.x), clean.to(least.dtype).masked_fill(~open_pairs, torch.inf)
    for seed, stage in enumerate(_PLAN):
        earlier = best.clone()
        hopeful = (least >= 0) & (least <= stage.left * clean.amin(dim=1))
        rows, rivals = _closest(reached, open_pairs & hopeful[:, None], stage.rivals).nonzero(as_tuple=True)
        turns = torch.linspace(0, math.pi, stage.steps + 1)[:-1].cos().add(1).div(2)
        sizes = (stage.first_size * (0.03 + 0.97 * turns)).tolist()
        for part in torch.argsort(reached[rows, rivals], stable=True).split(batch):
            if not len(part := part[least[rows[part]] >= 0]):
                continue
            at, local = rows[part], around.take(rows[part])
            start = local.start(noise(seed, local.x).sign()) if stage.restart else earlier[at]
            margin = partial(_targeted, score, labels[at], rivals[part], stage.against)
            found, margins = lower_margin(margin, local, start, sizes, until_broken=True)
            assert margins is not None
            reached[at, rivals[part]] = torch.minimum(reached[at, rivals[part]], margins)
            least.scatter_reduce_(0, at, margins, "amin")
            winners = (margins == least[at]).nonzero()[:, 0]
            winners = winners[at[winners].argsort(stable=True)]
            winners = winners[torch.searchsorted(at[winners], at[winners])]  # of equals, one and the same
            best[at[winners]] = found[winners]
    return best, least


def _targeted(
    score: Callable[[Tensor], Tensor],
    labels: Tensor,
    rivals: Tensor,
    against: str,
    inputs: Tensor,
    at: Tensor | None,
) -> Tensor:
    """The true margin as its value, and the rival's lag as its gradient."""
    scores, own = score(inputs), labels[at]
    lead = scores.mean(dim=1) if against == "mean" else scores.gather(1, own[:, None])[:, 0]
    lag = lead - scores.gather(1, rivals[at, None])[:, 0]
    return rival_margins(scores.detach(), own).amin(dim=1) + (lag - lag.detach())


def _closest(margins: Tensor, allowed: Tensor, count: int) -> Tensor:
    """Flags for each row's ``count`` allowed classes of least margin."""
    order = margins.masked_fill(~allowed, torch.inf).argsort(dim=1, stable=True)[:, :count]
    return torch.zeros_like(allowed).scatter(1, order, True) & allowed
