"""The look that all figures share. Nothing here touches pyplot or Matplotlib's global settings."""

import io
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rhobust._utils.atomic import write_atomically
from rhobust._utils.errors import InputError

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
GREY = "#6b7280"


def tidy(axes: Axes) -> None:
    """A light grid and no box."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e5e7eb", linewidth=0.7)
    axes.set_axisbelow(True)


def literal(text: str) -> str:
    """Users' text, which Matplotlib must not read as mathematics."""
    return text.replace("$", r"\$")


def save(figure: Figure, path: str | Path, dpi: int = 150) -> None:
    """Write a figure, whole or not at all, in the format that the file's ending names."""
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in ("png", "svg", "pdf"):
        raise InputError(f"Cannot draw to {path}: the name must end in .png, .svg or .pdf.")
    drawing = io.BytesIO()
    figure.savefig(drawing, format=kind, dpi=dpi)
    write_atomically(path, drawing.getvalue())
