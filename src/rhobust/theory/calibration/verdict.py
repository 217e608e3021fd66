"""Is a loss calibrated for the adversarial 0/1 loss on a hypothesis set?"""

from copy import copy
from dataclasses import asdict, dataclass

from rhobust.losses import Loss
from rhobust.losses.exact.forms import Unsettled
from rhobust.theory.calibration.landscape import HALF, Landscape
from rhobust.theory.calibration.premises import Facts
from rhobust.theory.calibration.theorems import Setting, first_conclusion
from rhobust.theory.calibration.witness import Witness, search, witness_at
from rhobust.theory.hypotheses import AllFunctions, Hypotheses, Networks

#: How many η above ½ are tried for a witness against a plain loss on networks.
ETA_STEPS = 4


@dataclass(frozen=True)
class Verdict:
    """The result of ``audit``.

    Attributes:
        calibrated: True, False, or None for undecided.
        basis: what it rests on: "theorem", "witness", or "numerical search" for a search that excluded every
            bad model by proved bounds; "none" if undecided.
        theorem: the theorem whose premises were proved and that gives this verdict, if there is one.
        witness: whenever ``calibrated`` is False.
    """

    loss: Loss
    hypotheses: Hypotheses
    radius: float
    supremum: bool
    calibrated: bool | None
    basis: str
    reason: str
    theorem: str | None = None
    witness: Witness | None = None

    @property
    def headline(self) -> str:
        """The verdict in one sentence."""
        findings = {True: "is calibrated", False: "is not calibrated", None: "could not be decided"}
        finding = findings[self.calibrated]
        low, high = self.hypotheses.norms
        inputs = f" on {low:g} ≤ ‖x‖ ≤ {high:g}" if "x_norm" in self.hypotheses.get_params() else ""
        form = "worst-case" if self.supremum else "plain"
        return f"The {form} {self.loss!r} {finding} for {self.hypotheses.title}{inputs}, at radius {self.radius:g}."

    def __str__(self) -> str:
        because = f"{self.theorem}: {self.reason}" if self.theorem else self.reason
        return "\n".join([self.headline, because, *([f"Witness: {self.witness}"] if self.witness else [])])

    def to_dict(self) -> dict[str, object]:
        """The verdict as plain values."""
        witness = self.witness and asdict(self.witness) | {"eta": float(self.witness.eta)}
        return vars(self) | {"loss": repr(self.loss), "hypotheses": repr(self.hypotheses), "witness": witness}


def audit(loss: Loss, hypotheses: Hypotheses, radius: float, supremum: bool = True) -> Verdict:
    """Whether minimising ``loss`` at any one x also minimises the adversarial 0/1 loss there (Definition 2).

    This is for two classes, and calibration alone does not give consistency. A yes is proved, by a theorem or by
    bounds that cover every x, η and model. A no comes with a witness. Anything else is undecided.

    >>> from rhobust.losses import Hinge, RhoMargin
    >>> from rhobust.theory import Linear
    >>> audit(Hinge(), Linear(), 0.1).calibrated, audit(RhoMargin(0.3), Linear(), 0.1).theorem
    (False, 'Theorem 16')
    """
    land = Landscape(loss, hypotheses, radius, supremum)
    question = (copy(loss), copy(hypotheses), radius, supremum)  # set_params must not change a verdict
    conclusion = first_conclusion(Setting(Facts(loss), hypotheses, float(radius), supremum))
    if conclusion and conclusion.calibrated:
        return Verdict(*question, True, "theorem", conclusion.reason, conclusion.theorem)
    try:
        witness = (
            _search_networks(land) if _steepness_matters(land) else search(land, expected=bool(conclusion))
        )
    except Unsettled as doubt:
        return Verdict(*question, None, "none", f"There is neither a proof nor a witness: {doubt}.")
    if witness is None:
        reason = "No theorem covers this case. Bounds exclude every bad model, at every x and η."
        return Verdict(*question, True, "numerical search", reason)
    if conclusion:
        return Verdict(*question, False, "theorem", conclusion.reason, conclusion.theorem, witness)
    return Verdict(
        *question, False, "witness", "No theorem covers this case, and the witness settles it.", None, witness
    )


def _steepness_matters(land: Landscape) -> bool:
    return (
        not land.supremum
        and isinstance(land.hypotheses, Networks)
        and not isinstance(land.hypotheses, AllFunctions)
    )


def _search_networks(land: Landscape) -> Witness:
    """No proof can succeed if a fragile model may have any score, so only a constant can decide, as a witness."""
    for step in range(ETA_STEPS + 1):
        if witness := witness_at(land, land.norms[1], HALF + HALF * step / ETA_STEPS):
            return witness
    raise Unsettled(
        "for a plain loss that is not convex, the answer depends on how steep the networks can be"
    )
