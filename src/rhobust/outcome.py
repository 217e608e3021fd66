"""What a model family hands to ``evaluate``: facts per row, and nothing summed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rhobust.arrays import Array


@dataclass(frozen=True)
class Outcome:
    """One NumPy flag per row. A tie is wrong.

    Attributes:
        wrong: the row is misclassified as it stands.
        broken: an allowed, misclassified input is in hand. Includes ``wrong``. None without an attack.
        safe: every allowed input is proved to be classified rightly. None where no proof applies.
        examples: makes the inputs behind ``broken``, shaped like X, with the other rows unchanged.
        notes: sentences that the reader of the report must see.
    """

    wrong: Array
    broken: Array | None
    safe: Array | None
    examples: Callable[[], Any]
    notes: tuple[str, ...] = ()
