"""A printed table as a file: CSV for a spreadsheet, or LaTeX for a paper."""

from collections.abc import Sequence
from pathlib import Path

from rhobust._utils.atomic import write_atomically
from rhobust._utils.errors import InputError

#: Text and symbols as plain LaTeX sets them, with no package.
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "*": "$*$", "‖": r"$\|$", "≤": r"$\le$", "·": r"$\cdot$"}
    | {"−": "$-$", "Λ": r"$\Lambda$", "\n": " "}
)


def check_table_name(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".csv", ".tex"):
        raise InputError(f"Cannot write a table to {path}: the name must end in .csv or .tex.")


def write_table(path: Path, lines: Sequence[Sequence[str]]) -> None:
    """Write a header and its lines in the format that the file's ending names."""
    check_table_name(path)
    write_atomically(path, _latex(lines).encode() if path.suffix.lower() == ".tex" else _csv(lines))


def _csv(lines: Sequence[Sequence[str]]) -> bytes:
    import numpy as np

    from rhobust.io.csv_output import to_csv

    return to_csv(zip(lines[0], np.array(lines[1:], dtype=object).T, strict=True))


def _latex(lines: Sequence[Sequence[str]]) -> str:
    header, *rows = (" & ".join(cell.translate(_LATEX) for cell in line) + r" \\" for line in lines)
    begin = r"\begin{tabular}{" + "l" * len(lines[0]) + "}"
    return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])
