"""Section 6 of the paper: Table 1, and the data behind Figures 2 and 3."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust.losses import Hinge, Logistic, Loss, Ramp, RhoMargin, Sigmoid
from rhobust.losses.catalog import Formula
from rhobust.models.linear.estimator import RobustLinearClassifier
from rhobust.theory.calibration.verdict import audit
from rhobust.theory.distributions import Discrete, Distribution, Segments, UnitCircle
from rhobust.theory.hypotheses import Linear
from rhobust.theory.minimization.consistency import planes
from rhobust.theory.minimization.plane import TURN, Plane
from rhobust.theory.minimization.scan import minimizers
from rhobust.threat import Threat

CASES: dict[str, Any] = {"unit_circle": UnitCircle(math.sqrt(2) / 2), "segments": Segments(0.1)}
_STANDARD: dict[str, Loss] = {
    "hinge": Hinge(0.2),
    "ramp": Ramp(0.2),
    "sigmoid": Sigmoid(0.2),
    "logistic": Logistic(0.2),
}
LOSSES: dict[str, dict[str, Loss]] = {
    "unit_circle": _STANDARD,
    "segments": _STANDARD
    | {"phi1": Formula("max(0, gamma/2 - t)", gamma=0.1), "phi2": RhoMargin(CASES["segments"].offset)},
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
CURVE_SIZES = (5, 10, 25, 50, 100, 175, 250)


@dataclass(frozen=True, eq=False)
class Reproduction:
    """The paper's experiments, computed. Each part is worked out when first asked for."""

    samples: int | None
    seed: int

    @cached_property
    def _truth(self) -> dict[str, tuple[Plane, Plane | None]]:
        return {name: planes(case, Linear(), case.radius) for name, case in CASES.items()}

    @cached_property
    def best(self) -> dict[str, tuple[float, float]]:
        """For each case, the best adversarial risk and an angle that attains it."""
        return {name: plane.best_adversarial(0)[:2] for name, (plane, _) in self._truth.items()}

    @cached_property
    def tables(self) -> dict[str, dict[str, dict[str, Any]]]:
        """Table 1: for each case, each surrogate's row."""
        tables = {}
        for name, case in CASES.items():
            plane, rough = self._truth[name]
            if self.samples:
                plane, rough = Plane(case.monte_carlo(self.samples, self.seed), Linear(), case.radius), None
            best = plane.best_adversarial(0)[0]
            tolerance = case.tolerance + (1 / math.sqrt(self.samples) if self.samples else 0)
            tables[name] = {
                key: _row(loss, plane, rough, best + tolerance, PUBLISHED[name][key])
                for key, loss in LOSSES[name].items()
            }
        return tables

    @cached_property
    def estimator(self) -> dict[str, dict[str, Any]]:
        """For each case, the true risk of rhobust's default estimator, as a mean over ten samples."""
        rows = {}
        for name, case in CASES.items():
            angles = np.array(
                [default_angle(case, ESTIMATOR_ROWS[name], self.seed + run) for run in range(10)]
            )
            risks = self._truth[name][0].adversarial(angles)
            rows[name] = {
                "adversarial_risk": risks.mean(),
                "angle": angles.mean(),
                "rows": ESTIMATOR_ROWS[name],
            }
        return rows

    @cached_property
    def curves(self) -> dict[str, Array]:
        """Figure 3: the true adversarial risk of the worst empirical minimiser on Segments, (sizes, repeats)."""
        case, truth, random = CASES["segments"], self._truth["segments"][0], np.random.default_rng(self.seed)
        risks: dict[str, list[float]] = {"phi2": [], "ramp": []}
        for size in np.repeat(CURVE_SIZES, 20):
            plane = Plane(Discrete(*case.sample(size, random)), Linear(), case.radius)
            for key, found in risks.items():
                arcs = minimizers(plane, LOSSES["segments"][key], False, grid=64, rough=plane).arcs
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


def default_angle(case: Distribution, rows: int, seed: int) -> float:
    """The angle of the default estimator, without intercept, fitted on a sample of a built-in distribution."""
    threat = Threat(vars(case)["radius"], norm=2)
    model = RobustLinearClassifier(threat, fit_intercept=False, random_state=seed).fit(
        *case.sample(rows, seed)
    )
    return math.atan2(model.coef_[0, 1], model.coef_[0, 0])


def _row(
    loss: Loss, plane: Plane, rough: Plane | None, good_enough: float, published: tuple
) -> dict[str, Any]:
    found = minimizers(plane, loss, False, rough)
    low, high = next(
        arc for arc in found.arcs if (found.angle - arc[0] + 1e-9) % TURN <= arc[1] - arc[0] + 2e-9
    )
    many = high - low > 0.01
    # Of many minimisers the paper shows one. If it is among ours, the row is given there too.
    angle = published[2] if many and low <= published[2] <= high else (low + high) / 2
    return {
        "adversarial_risk": float(plane.adversarial(np.array([angle]))[0]),
        "surrogate_risk": found.risk,
        "angle": angle,
        "calibrated": audit(loss, Linear(), plane.radius, supremum=False).calibrated,
        "consistent": found.adversarial_risk <= good_enough,
        **({"angle_range": [low, high], "worst_minimizer_risk": found.adversarial_risk} if many else {}),
        "published": dict(zip(("adversarial_risk", "surrogate_risk", "angle"), published, strict=True)),
    }
