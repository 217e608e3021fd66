"""Options that several commands share."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import click

from rhobust._utils.errors import InputError, number
from rhobust.cli.commands import Argument, Option
from rhobust.cli.output import Json

if TYPE_CHECKING:
    from rhobust.io.dataset import Table

SEEDS = click.IntRange(0, 2**31)

Data = Annotated[
    Path,
    Argument(
        help="CSV, TSV, Excel, Parquet, ARFF, JSON Lines or svmlight, also compressed; - is standard input."
    ),
]
ModelFile = Annotated[Path, Argument(help="A file that `rhobust fit` wrote.")]
Target = Annotated[
    str | None, Option(metavar="COLUMN", help="The labels: a name, or a position from 1; -1 is last.")
]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave a column out.")]
Text = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Read a column as categories, even if numeric.")
]
Classes = Annotated[
    str | None,
    Option(
        metavar="LABEL,LABEL",
        help="What another library's model means by its classes 0, 1, … Default: sorted.",
    ),
]
Plain = Annotated[bool, Option("--plain", help="Apply the loss to the score itself, not to its worst case.")]
Parameters = Annotated[
    list[str] | None, Option("--param", metavar="NAME=VALUE", help="A parameter of the loss.")
]


@dataclass
class ShowOptions:
    """How to show a result."""

    details: Annotated[bool, Option("--details", help="Also print each class's errors and every budget.")] = (
        False
    )
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a page for people to read.")
    ] = None
    json: Json = False


@dataclass
class FileOptions:
    """How to read a file. Each is worked out from the file unless given."""

    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row holds names.")
    ] = None
    separator: Annotated[str | None, Option(help="The character between cells, or tab, or space.")] = None
    decimal: Annotated[str | None, Option(help="The decimal mark: . or ,")] = None
    encoding: Annotated[str | None, Option(help="The text's encoding, such as cp1252.")] = None
    sheet: Annotated[str | None, Option(help="The sheet of a spreadsheet.")] = None


@dataclass
class ThreatOptions:
    """What the attacker may do."""

    radius: Annotated[
        str | None, Option(help="5% is of each feature's range; a bare number is in its units.")
    ] = None
    norm: Annotated[str | None, Option(help="inf (the default), 1, 2 or any p ≥ 1.")] = None
    budget: Annotated[
        list[str] | None, Option(metavar="COLUMN=AMOUNT", help="How far one feature can move.")
    ] = None
    freeze: Annotated[list[str] | None, Option(metavar="COLUMN", help="A feature that cannot change.")] = None
    increase_only: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A feature that only rises.")
    ] = None
    decrease_only: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A feature that only falls.")
    ] = None
    bounds: Annotated[list[str] | None, Option(metavar="[COLUMN=]LOW:HIGH", help="Limits on values.")] = None
    attacker: Annotated[
        list[str] | None, Option(metavar="LABEL", help="A class that attacks. Default: all.")
    ] = None
    flips: Annotated[int | None, Option(metavar="K", help="Up to K 0/1 features or words may flip.")] = None
    lies: Annotated[
        int | None,
        Option(metavar="K", help="Up to K columns that the radius cannot move may be misreported."),
    ] = None
    threat: Annotated[
        Path | None, Option(metavar="FILE.toml", help="All of these in a file; options add to it.")
    ] = None

    def settings(self) -> dict[str, Any]:
        """The threat file's settings, with the options on top."""
        from rhobust.io.threats import merged, read_settings

        options = {
            "radius": self.radius,
            "norm": self.norm,
            "budget": _once(self.budget, "--budget") and pairs(self.budget, "--budget amount=500"),
            "frozen": self.freeze,
            "increase_only": self.increase_only,
            "decrease_only": self.decrease_only,
            "bounds": _once(self.bounds, "--bounds"),
            "attackers": self.attacker,
            "flips": self.flips,
            "lies": self.lies,
        }
        given = {key: value for key, value in options.items() if value not in (None, [], {})}
        return merged(read_settings(self.threat) if self.threat else {}, given)


def _once(texts: list[str] | None, option: str) -> dict[str, str]:
    """[COLUMN=]VALUE options by column. Two for one column are refused."""
    values: dict[str, str] = {}
    for text in texts or ():
        name, _, value = text.rpartition("=")
        if values.setdefault(name.strip(), value) != value:
            raise InputError(
                f"{option} {text} contradicts an earlier {option}, {values[name.strip()]}. Keep one."
            )
    return values


def pairs(texts: list[str] | None, example: str) -> dict[str, str]:
    """NAME=VALUE options as a mapping."""
    for text in texts or ():
        if "=" not in text:
            raise InputError(f"Cannot read {text!r}. Write it like {example}.")
    return {name.strip(): value for name, _, value in (text.rpartition("=") for text in texts or ())}


def share(text: str | None, option: str) -> float | None:
    """A rate that was typed as 5% or as 0.05."""
    if text is None:
        return None
    digits = text.strip().removesuffix("%")
    value = round(number(digits, option) / (100 if digits != text.strip() else 1), 15)
    if not 0 <= value <= 1:
        raise InputError(f"{option} takes a share, such as 5% or 0.05, not {text}.")
    return value


def labels(text: str | None, table: "Table") -> list[Any] | None:
    """The labels that --classes lists, as the table spells them."""
    return None if text is None else [table.label(name.strip()) for name in text.split(",")]


def loss_from(text: str, parameters: list[str] | None) -> Any:
    """The loss that LOSS and --param state."""
    from rhobust.losses import from_text

    return from_text(
        text, **{name: number(value, name) for name, value in pairs(parameters, "--param rho=0.3").items()}
    )


def check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Before any work: each output can be written, and is neither an input nor another output."""
    from rhobust._utils.atomic import check_writable

    taken = [os.path.realpath(path) for path in inputs if path]
    for path in filter(None, outputs):
        check_writable(path)
        if os.path.realpath(path) in taken:
            raise InputError(
                f"{path} would be overwritten, and this command also uses it. Choose another name."
            )
        taken.append(os.path.realpath(path))
