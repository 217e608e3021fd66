"""An attack that needs nothing of a model but its scores, or even only its labels. It proves nothing."""

from rhobust.models.black_box.attack import black_box_attack

__all__ = ["black_box_attack"]
