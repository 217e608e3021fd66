"""What a model family hands to ``evaluate``: facts per row, and nothing summed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from rhobust._utils.arrays import Array


@dataclass(frozen=True)
class Outcome:
    """One NumPy flag per row. A tie is wrong.

    Attributes:
        wrong: the row is misclassified as it stands.
        broken: an allowed, misclassified input is in hand. Includes ``wrong``. None without an attack.
        safe: every allowed input is proved to be classified rightly. None where no proof applies.
        examples: makes the inputs behind ``broken``, shaped like X, with the other rows unchanged.
        breaking: for linear models, gives each row's smallest breaking radius, and the inputs that go with it
            if its argument is true.
        notes: sentences that the reader of the report must see.
    """

    wrong: Array
    broken: Array | None
    safe: Array | None
    examples: Callable[[], Any]
    breaking: Callable[[bool], tuple[Array, Any]] | None = None
    notes: tuple[str, ...] = ()

    def decoded(self, decode: Callable[[Any], Any]) -> "Outcome":
        """The same, with ``decode`` applied to every matrix of inputs that it makes."""

        def breaking(with_inputs: bool) -> tuple[Array, Any]:
            assert self.breaking is not None
            sizes, inputs = self.breaking(with_inputs)
            return sizes, decode(inputs) if with_inputs else None

        return replace(self, examples=lambda: decode(self.examples()), breaking=self.breaking and breaking)
