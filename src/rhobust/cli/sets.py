"""The options that state a question of the theory."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rhobust._utils.errors import InputError, choices, number
from rhobust.cli.commands import Argument, Option

if TYPE_CHECKING:
    from rhobust.theory import Hypotheses

LossText = Annotated[str, Argument(help="hinge, 'ramp(shift=0.9)', or a formula in t.")]
TableFile = Annotated[
    Path | None,
    Option("--table", metavar="FILE", help="Also write the table, as FILE.csv or for LaTeX as FILE.tex."),
]
#: The sets of the table that `audit` prints.
SETS = ("linear", "relu", "glm", "networks", "all")
OTHER_SETS = ("bounded-linear", "bounded-networks")


@dataclass
class SetOptions:
    """A hypothesis set."""

    hypotheses: Annotated[
        str | None, Option(help="linear, bounded-linear, relu, glm, networks, bounded-networks or all.")
    ] = None
    link: Annotated[str, Option(help="For glm: identity, relu, tanh, sigmoid or a formula in t.")] = "tanh"
    max_bias: Annotated[float, Option(help="For relu, glm and the bounded sets: the largest bias.")] = 1.5
    max_weight: Annotated[
        float, Option(help="For the bounded sets: W, the largest norm of a weight vector.")
    ] = 1.0
    max_output: Annotated[
        float, Option(help="For bounded-networks: Λ, the largest ℓ1 norm of the last layer.")
    ] = 1.0
    max_score: Annotated[float, Option(help="For networks: the largest |score|.")] = float("inf")
    x_norm: Annotated[str, Option(metavar="LOW:HIGH", help="The range of ‖x‖; 1:1 is the sphere.")] = "0:1"
    norm: Annotated[str, Option(help="The attacker's norm.")] = "2"

    def build(self, name: str) -> "Hypotheses":
        """The set of that name, with these options."""
        from rhobust import theory

        ends = [number(end, "An end of --x-norm") for end in self.x_norm.replace(",", ":").split(":")]
        inputs: dict[str, Any] = {"norm": self.norm, "x_norm": tuple(ends) if len(ends) > 1 else (0, ends[0])}
        match name.lower().replace("_", "-"):
            case "linear":
                return theory.Linear(**inputs)
            case "relu":
                return theory.ReLU(self.max_bias, **inputs)
            case "glm" | "generalized-linear" | "generalised-linear":
                return theory.GeneralizedLinear(self.link, self.max_bias, **inputs)
            case "bounded-linear":
                return theory.BoundedLinear(self.max_weight, self.max_bias, **inputs)
            case "bounded-networks":
                return theory.BoundedNetworks(self.max_output, self.max_weight, self.max_bias, **inputs)
            case "networks":
                return theory.Networks(self.max_score, self.norm)
            case "all" | "all-functions":
                return theory.AllFunctions(self.norm)
        raise InputError(f"Unknown hypothesis set {name!r}. {choices(name, SETS + OTHER_SETS)}")
