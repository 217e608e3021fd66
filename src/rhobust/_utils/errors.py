"""Errors that a person can mend, and wording that their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and the remedy."""


class MissingTorchError(ImportError):
    """Networks were asked for, and PyTorch is not installed."""

    def __str__(self) -> str:
        return "Networks need PyTorch, the extra rhobust[torch]. Run `pip install torch`."


def listing(items: Iterable[Any], most: int = 8) -> str:
    """The first few items, quoted and joined for a message."""
    shown = [repr(item.item() if hasattr(item, "item") else item) for item in items]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def choices(wanted: Any, known: Iterable[Any]) -> str:
    """A sentence that offers what an unknown name may have meant."""
    known = list(known)
    close = get_close_matches(str(wanted), [str(name) for name in known], n=1, cutoff=0.75)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listing(known, 20)}."


def number(value: Any, what: str) -> float:
    """What a person typed for ``what``, as a number."""
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be a number, such as 0.5, not {value!r}.") from None
