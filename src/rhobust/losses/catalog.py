"""The built-in losses, and the user's own."""

import ast
from typing import Any

from rhobust._utils.errors import InputError, choices
from rhobust.losses.base import Loss
from rhobust.losses.parser import parse, syntax_tree


class RhoMargin(Loss):
    """min(1, max(0, 1 − t/ρ)): 1 for a wrong or tied row, 0 from margin ρ on.

    Its worst-case form is calibrated for every symmetric hypothesis set (Theorem 16).

    >>> RhoMargin(0.5)([-1, 0.25, 2]).tolist()
    [1.0, 0.5, 0.0]
    """

    formula = "min(1, max(0, 1 - t/rho))"

    def __init__(self, rho: float) -> None:
        parse(self.formula, {"rho": rho})
        if rho <= 0:
            raise InputError(f"rho must be above 0, not {rho}.")
        self.rho = rho


class _Shifted(Loss):
    def __init__(self, shift: float = 0) -> None:
        parse(self.formula, {"shift": shift})
        self.shift = shift


class Ramp(_Shifted):
    """min(1, max(0, (1 − t + shift)/2))."""

    formula = "min(1, max(0, (1 - t + shift)/2))"


class Sigmoid(_Shifted):
    """1/(1 + exp(t − shift))."""

    formula = "1/(1 + exp(t - shift))"


class ModifiedSquared(_Shifted):
    """min(1, max(0, 1 − t + shift))²."""

    formula = "min(1, max(0, 1 - t + shift))**2"


class Hinge(_Shifted):
    """max(0, 1 − t + shift). Convex."""

    formula = "max(0, 1 - t + shift)"


class Logistic(_Shifted):
    """log₂(1 + exp(shift − t)). Convex: on the worst case, this is ordinary adversarial training."""

    formula = "log2(1 + exp(shift - t))"


class Exponential(_Shifted):
    """exp(shift − t). Convex."""

    formula = "exp(shift - t)"


class Squared(_Shifted):
    """(1 − t + shift)². Convex and not monotone, so its worst case may be the largest margin."""

    formula = "(1 - t + shift)**2"


class Formula(Loss):
    """Your own loss or link, as text in ``t`` with named parameters. The text is parsed, never run.

    >>> Formula("min(1, max(0, 1 - t/rho))", rho=0.5)(0.25).item()
    0.5
    """

    def __init__(self, formula: str, **parameters: float) -> None:
        parse(formula, parameters)
        for name in parameters:
            if hasattr(Formula, name):
                raise InputError(f"{name!r} cannot name a parameter: losses already give it a meaning.")
        self.formula = formula
        vars(self).update(parameters)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The text and the parameters."""
        return dict(vars(self))


#: The built-in losses by the names that the command line and model files use.
BUILT_IN: dict[str, type[Loss]] = {
    "rho_margin": RhoMargin,
    "ramp": Ramp,
    "sigmoid": Sigmoid,
    "modified_squared": ModifiedSquared,
    "hinge": Hinge,
    "logistic": Logistic,
    "exponential": Exponential,
    "squared": Squared,
}


def from_text(text: str, **parameters: float) -> Loss:
    """The loss that a person types: ``hinge``, ``ramp(shift=0.9)``, ``rho_margin(0.3)`` or a formula.

    >>> from_text("rho-margin(0.3)"), from_text("exp(-k*t)", k=2)
    (RhoMargin(rho=0.3), Formula(formula='exp(-k*t)', k=2))
    """
    head, bracket, rest = text.partition("(")
    key = "".join(head.lower().replace("-", "").replace("_", "").split())
    kind = {name.replace("_", ""): kind for name, kind in BUILT_IN.items()}.get(key)
    tree = syntax_tree(f"loss{bracket}{rest}" if kind else text)
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    if "t" in names:
        return Formula(text, **parameters)
    if kind is None:
        raise InputError(f"{text!r} is neither a built-in loss nor a formula in t. {choices(head, BUILT_IN)}")
    name = "rho" if kind is RhoMargin else "shift"
    try:
        if isinstance(tree, ast.Name):
            return kind(**parameters)
        if isinstance(tree, ast.Call):
            named = {str(word.arg): ast.literal_eval(word.value) for word in tree.keywords}
            return kind(*map(ast.literal_eval, tree.args), **named, **parameters)
    except InputError:
        raise
    except (TypeError, ValueError):
        pass
    raise InputError(f"Cannot read the loss {text!r}. It takes one number: write {head.strip()}({name}=0.3).")
