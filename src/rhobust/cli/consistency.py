"""``rhobust consistency``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rhobust._utils.errors import InputError
from rhobust.cli import options as opt
from rhobust.cli.output import Json, print_json, print_table, progress, say
from rhobust.cli.sets import LossText, SetOptions

_CHOICES = "unit-circle, segments, counterexample, or a table's file"


@opt.grouped
def consistency(
    loss: LossText,
    data: Annotated[str | None, Argument(help="The same as --distribution.", show_default=False)] = None,
    *,
    distribution: Annotated[str | None, Option("--distribution", "--data", help=f"{_CHOICES}.")] = None,
    radius: Annotated[float | None, Option(help="In the data's own units. Default: the paper's.")] = None,
    plain: opt.Plain = False,
    param: opt.Parameters = None,
    sets: SetOptions,
    target: opt.Target = None,
    ignore: opt.Ignore = None,
    json: Json = False,
    reading: opt.FileOptions,
) -> None:
    """Decide whether minimising a loss reaches the best robust error on a distribution or a table."""
    where = distribution or data
    if where is None:
        raise InputError(f"Name a distribution with --distribution: {_CHOICES}.")
    with progress() as step:
        from rhobust import theory

        chosen, name = opt.loss_from(loss, param), where.lower().replace("_", "-").removeprefix("unit-")
        radius = {"circle": 0.5**0.5, "segments": 0.1}.get(name) if radius is None else radius
        if radius is None:
            raise InputError("Give the attacker's reach with --radius, in the data's own units.")
        notes: list[str] = []
        points: Any
        if name in ("circle", "segments"):
            points = (theory.UnitCircle if name == "circle" else theory.Segments)(radius)
        elif name == "counterexample":
            points = theory.counterexample(chosen, radius, not plain)
        else:
            from rhobust.io.tables import read_table

            table = read_table(Path(where), target, ignore=ignore or (), **vars(reading))
            points, notes = theory.Discrete(table.numbers("the theory"), table.y), table.notes
        step("Searching for the minimisers")
        result = theory.consistency(
            chosen, sets.build(sets.hypotheses or "linear"), points, radius, not plain
        )
    if json:
        return print_json(result.to_dict() | {"distribution": repr(points), "notes": notes})
    headline, *details = str(result).splitlines()
    say(f"{points!r}", result.calibration.headline, "")
    say(headline, style="bold")
    say(*details)
    if result.angle_ranges:
        arcs = (
            f"{low:.4f}" if high - low < 1e-4 else f"[{low:.4f}, {high:.4f}]"
            for low, high in result.angle_ranges[:6]
        )
        say(
            f"The minimisers' w lie at the angles {', '.join(arcs)}; a best model's lies at {result.best_angle:.4f}."
        )
    if result.premises:
        words = {True: "yes", False: "no", None: "not known"}
        print_table(
            "",
            [
                ("premise", "of Theorems", "holds"),
                *((p.statement, p.theorems, words[p.holds]) for p in result.premises),
            ],
        )
    say(*(f"Note: {note}" for note in notes))
