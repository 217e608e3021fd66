"""How a reader states each remedy that the wording suggests."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Controls:
    """Format strings, by default for Python. The command line passes its own."""

    attacker: str = "Threat(attackers=[{label!r}])"
    budget: str = "Threat(budget={{{column!r}: {amount}}})"
    class_weight: str = "class_weight='balanced'"
    flips: str = "Threat(flips=K)"
    freeze: str = "Threat(frozen=[...])"
    group: str = "group={column!r}"
    ignore: str = "X.drop(columns=...)"
    lie: str = "Threat(lies=1)"
    rate: str = "max_false_alarms=0.05"
