"""The errors on some rows, with their confidence intervals."""

from dataclasses import dataclass
from typing import Any

from scipy.special import betaincinv

from rhobust._utils.errors import InputError


@dataclass(frozen=True)
class Errors:
    """Shares of some rows. The true robust error on them lies between attacked and certified."""

    rows: int
    clean_error: float
    attacked_error: float | None
    certified_error: float | None

    @property
    def robust_error(self) -> float | None:
        """The certified error. None where there is no proof, since an attack alone gives only a lower bound."""
        return self.certified_error

    @property
    def figure(self) -> float:
        """The most that is known: the certified error, or else the attacked one, or else the clean one."""
        known = (self.certified_error, self.attacked_error, self.clean_error)
        return next(error for error in known if error is not None)

    def interval(self, of: str = "robust", confidence: float = 0.95) -> tuple[float, float]:
        """Clopper and Pearson's interval for the "clean" or "robust" error on new rows like these.

        The robust one runs from below the attacked error to above the certified error, or to 1 without one.
        """
        if of not in ("clean", "robust") or not 0 < confidence < 1:
            raise InputError("An interval is of 'clean' or 'robust', at a confidence between 0 and 1.")
        least = most = self.clean_error
        if of == "robust":
            least = least if self.attacked_error is None else self.attacked_error
            most = 1.0 if self.certified_error is None else self.certified_error
        low, high, tail = round(least * self.rows), round(most * self.rows), (1 - confidence) / 2
        return (
            float(betaincinv(low, self.rows - low + 1, tail)) if low else 0.0,
            float(betaincinv(high + 1, self.rows - high, 1 - tail)) if high < self.rows else 1.0,
        )

    def text(self, of: str = "robust") -> str:
        """One error with its 95% interval, in words for a table."""
        attacked, certified = self.attacked_error, self.certified_error
        if of == "robust" and attacked is None and certified is None:
            return "unknown"
        if of == "clean" or attacked == certified:
            figure = f"{self.clean_error if of == 'clean' else certified:.1%}"
        elif attacked is None or certified is None:
            figure = f"≥ {attacked:.1%}" if certified is None else f"≤ {certified:.1%}"
        else:
            figure = f"{attacked:.1%} to {certified:.1%}"
        low, high = self.interval(of)
        return f"{figure} ({100 * low:.1f}–{100 * high:.1f})"

    def to_dict(self) -> dict[str, Any]:
        """The figures and their 95% intervals as plain values."""
        return vars(self) | {"clean_interval": self.interval("clean"), "robust_interval": self.interval()}
