"""Section 6 of the paper: Table 1, and the data behind Figures 2 and 3."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust.losses import Formula, Hinge, Logistic, Loss, Ramp, RhoMargin, Sigmoid
from rhobust.models.linear.estimator import RobustLinearClassifier
from rhobust.theory.calibration.verdict import audit
from rhobust.theory.distributions import Discrete, Segments, UnitCircle
from rhobust.theory.experiments.scan import Circle, minimizers
from rhobust.theory.hypotheses import Linear
from rhobust.theory.minimization.plane.best_risk import best_adversarial_risk
from rhobust.theory.minimization.plane.flat import Flat, search_plane
from rhobust.threat import Threat

CASES: dict[str, UnitCircle | Segments] = {
    "unit_circle": UnitCircle(math.sqrt(2) / 2),
    "segments": Segments(0.1),
}
_STANDARD: dict[str, Loss] = {
    "hinge": Hinge(0.2),
    "ramp": Ramp(0.2),
    "sigmoid": Sigmoid(0.2),
    "logistic": Logistic(0.2),
}
LOSSES: dict[str, dict[str, Loss]] = {
    "unit_circle": _STANDARD,
    "segments": _STANDARD
    | {"phi1": Formula("max(0, gamma/2 - t)", gamma=0.1), "phi2": RhoMargin(Segments(0.1).offset)},
}
#: The paper's adversarial risk, surrogate risk and angle.
PUBLISHED: dict[str, dict[str, tuple]] = {
    "unit_circle": {
        "hinge": (0.5257, None, 0.1420),
        "ramp": (0.5263, None, 0.1288),
        "sigmoid": (0.5261, None, 0.1320),
        "logistic": (0.5258, None, 0.1414),
    },
    "segments": {
        "hinge": (0.0781, 0.6907, 1.3548),
        "ramp": (0.0781, 0.3454, 1.3548),
        "sigmoid": (0.0777, 0.4247, 1.3498),
        "logistic": (0.0763, 0.8078, 1.3341),
        "phi1": (0.0111, 0.0, math.pi / 6),
        "phi2": (0.0, 0.0, 0.0),
    },
}
#: How many samples the default estimator is fitted on.
ESTIMATOR_ROWS = {"unit_circle": 20_000, "segments": 250}
ESTIMATOR_REPEATS = 10
CURVE_SIZES, CURVE_REPEATS = (5, 10, 25, 50, 100, 175, 250), 20
#: The points of the quadrature, which make it good to five decimals, and of the rough one that is scanned first.
FINE_ATOMS, ROUGH_ATOMS = 40_000, 1500
#: How many angles are scanned for Table 1, and for each of the small samples of Figure 3.
TABLE_GRID, CURVE_GRID = 1024, 64
#: Minimisers that fill an arc wider than this are reported as a range.
WIDE_ARC = 0.01


@dataclass(frozen=True, eq=False)
class Reproduction:
    """The paper's experiments, computed. Each part is worked out when first asked for."""

    samples: int | None
    seed: int

    @cached_property
    def _truth(self) -> dict[str, Circle]:
        return {name: Circle(case.atoms(FINE_ATOMS), case.radius) for name, case in CASES.items()}

    @cached_property
    def best(self) -> dict[str, tuple[float, float]]:
        """For each case, the best adversarial risk and an angle that attains it."""
        return {name: circle.best for name, circle in self._truth.items()}

    @cached_property
    def tables(self) -> dict[str, dict[str, dict[str, Any]]]:
        """Table 1: for each case, each surrogate's row. Its two verdicts are about the distribution itself."""
        tables = {}
        for name, case in CASES.items():
            circle = (
                Circle(case.monte_carlo(self.samples, self.seed), case.radius)
                if self.samples
                else self._truth[name]
            )
            rough = circle if self.samples else Circle(case.atoms(ROUGH_ATOMS), case.radius)
            plane = Flat(case, np.eye(2)).plane(Linear(), case.radius)
            best = best_adversarial_risk(plane)
            tables[name] = {
                key: _figures(loss, circle, rough, PUBLISHED[name][key])
                | {
                    "calibrated": audit(loss, Linear(), case.radius, supremum=False).calibrated,
                    "consistent": search_plane(loss, plane, False, best, figures=False).consistent,
                }
                for key, loss in LOSSES[name].items()
            }
        return tables

    @cached_property
    def estimator(self) -> dict[str, dict[str, Any]]:
        """For each case, the true risk of rhobust's default estimator, as a mean over ten samples."""
        rows = {}
        for name, case in CASES.items():
            angles = np.array(
                [
                    default_angle(case, ESTIMATOR_ROWS[name], self.seed + run)
                    for run in range(ESTIMATOR_REPEATS)
                ]
            )
            risks = self._truth[name].adversarial(angles)
            rows[name] = {
                "adversarial_risk": risks.mean(),
                "angle": angles.mean(),
                "rows": ESTIMATOR_ROWS[name],
            }
        return rows

    @cached_property
    def curves(self) -> dict[str, Array]:
        """Figure 3: the true adversarial risk of the worst empirical minimiser on Segments, (sizes, repeats)."""
        case, truth, random = CASES["segments"], self._truth["segments"], np.random.default_rng(self.seed)
        risks: dict[str, list[float]] = {"phi2": [], "ramp": []}
        for size in np.repeat(CURVE_SIZES, CURVE_REPEATS):
            sample = Circle(Discrete(*case.sample(size, random)), case.radius)
            for key, found in risks.items():
                arcs = minimizers(sample, sample, LOSSES["segments"][key], CURVE_GRID)[1]
                found.append(truth.adversarial(np.ravel(arcs)).max())
        return {key: np.reshape(found, (len(CURVE_SIZES), -1)) for key, found in risks.items()}

    def to_dict(self) -> dict[str, Any]:
        """The tables as plain values."""
        best = {name: risk for name, (risk, _) in self.best.items()}
        return {
            **self.tables,
            "rhobust": self.estimator,
            "best_adversarial_risk": best,
            "samples": self.samples,
        }


def reproduce(samples: int | None = None, random_state: int = 0) -> Reproduction:
    """The paper's experiments: by quadrature or, as in the paper, on ``samples`` Monte Carlo samples."""
    if samples is not None and not 100 <= samples <= 10**9:
        raise InputError(f"The number of samples must be from 100 to 1,000,000,000, not {samples}.")
    return Reproduction(samples, random_state)


def default_angle(case: UnitCircle | Segments, rows: int, seed: int) -> float:
    """The angle of the default estimator, without intercept, fitted on a sample of a built-in distribution."""
    threat = Threat(case.radius, norm=2)
    model = RobustLinearClassifier(threat, fit_intercept=False, random_state=seed).fit(
        *case.sample(rows, seed)
    )
    return math.atan2(model.coef_[0, 1], model.coef_[0, 0])


def _figures(loss: Loss, circle: Circle, rough: Circle, published: tuple) -> dict[str, Any]:
    risk, arcs = minimizers(circle, rough, loss, TABLE_GRID)
    low, high = max(arcs, key=lambda arc: circle.adversarial(np.array(arc)).max())
    many = high - low > WIDE_ARC
    # Of many minimisers the paper shows one. If it is among ours, the row is given there too.
    angle = published[2] if many and low <= published[2] <= high else (low + high) / 2
    worst = float(circle.adversarial(np.linspace(low, high)).max())
    return {
        "adversarial_risk": float(circle.adversarial(np.array([angle]))[0]),
        "surrogate_risk": risk,
        "angle": angle,
        **({"angle_range": [low, high], "worst_minimizer_risk": worst} if many else {}),
        "published": dict(zip(("adversarial_risk", "surrogate_risk", "angle"), published, strict=True)),
    }
