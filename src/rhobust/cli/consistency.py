"""``rhobust consistency``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rhobust._utils.errors import InputError
from rhobust.cli import options as opt
from rhobust.cli.commands import Argument, Option
from rhobust.cli.output import Json, print_json, print_table, progress, say
from rhobust.cli.sets import LossText, SetOptions, TableFile
from rhobust.io.exports import check_table_name, write_table

if TYPE_CHECKING:
    from rhobust.theory import Consistency, Distribution

_CHOICES = "unit-circle, segments, counterexample, or a table's file"
_PAPERS_RADII = {"circle": 0.5**0.5, "segments": 0.1}
_WORDS = {True: "yes", False: "no", None: "not known"}
#: At most so many arcs of minimisers are printed, and one narrower than this as a single angle.
MOST_ARCS, NARROW_ARC = 6, 1e-4


def consistency(
    loss: LossText,
    data: Annotated[str | None, Argument(help="The same as --distribution.")] = None,
    *,
    distribution: Annotated[str | None, Option("--distribution", "--data", help=f"{_CHOICES}.")] = None,
    radius: Annotated[float | None, Option(help="In the data's own units. Default: the paper's.")] = None,
    plain: opt.Plain = False,
    param: opt.Parameters = None,
    sets: SetOptions,
    target: opt.Target = None,
    ignore: opt.Ignore = None,
    table_file: TableFile = None,
    json: Json = False,
    reading: opt.FileOptions,
) -> None:
    """Decide whether minimising a loss reaches the best robust error on a distribution or a table."""
    where = distribution or data
    if where is None:
        raise InputError(f"Name a distribution with --distribution: {_CHOICES}.")
    opt.check_outputs([table_file], [Path(where)])
    check_table_name(table_file)
    with progress() as step:
        from rhobust import theory

        chosen, name = opt.loss_from(loss, param), where.lower().replace("_", "-").removeprefix("unit-")
        radius = _PAPERS_RADII.get(name) if radius is None else radius
        if radius is None:
            raise InputError("Give the attacker's reach with --radius, in the data's own units.")
        notes: list[str] = []
        points: Distribution
        if name in _PAPERS_RADII:
            points = (theory.UnitCircle if name == "circle" else theory.Segments)(radius)
        elif name == "counterexample":
            points = theory.counterexample(chosen, radius, not plain, sets.norm)
        else:
            from rhobust.io.tables import read_table

            table = read_table(Path(where), target, ignore=ignore or (), **vars(reading))
            points, notes = theory.Discrete(table.numbers("the theory"), table.y), table.notes
        step("Searching for the minimisers")
        result = theory.consistency(
            chosen, sets.build(sets.hypotheses or "linear"), points, radius, not plain
        )
    if table_file:
        write_table(table_file, _figures(result))
    if json:
        return print_json(result.to_dict() | {"distribution": repr(points), "notes": notes})
    say(f"{points!r}", result.calibration.headline, "")
    _print(result)
    say(*(f"Note: {note}" for note in notes), *([f"The table is in {table_file}."] if table_file else []))


def _print(result: "Consistency") -> None:
    headline, *details = str(result).splitlines()
    say(headline, style="bold")
    say(*details)
    if result.angle_ranges:
        arcs = (
            f"{low:.4f}" if high - low < NARROW_ARC else f"[{low:.4f}, {high:.4f}]"
            for low, high in result.angle_ranges[:MOST_ARCS]
        )
        say(
            f"The minimisers' w lie at the angles {', '.join(arcs)}; a best model's lies at {result.best_angle:.4f}."
        )
    premises = ((premise.statement, premise.theorems, _WORDS[premise.holds]) for premise in result.premises)
    print_table("", [("premise", "of Theorems", "holds"), *premises])


def _figures(result: "Consistency") -> list[tuple[str, str]]:
    risks = {
        "best adversarial risk, at least": result.best_bracket[0],
        "best adversarial risk, at most": result.best_bracket[1],
        "adversarial risk of the worst minimiser": result.worst_minimizer_risk,
        "surrogate risk": result.surrogate_risk,
        "slack": result.slack,
    }
    return [
        ("figure", "value"),
        ("consistent", _WORDS[result.consistent]),
        ("guarantee", result.guarantee or "none"),
        *((name, "" if risk is None else f"{risk:.6g}") for name, risk in risks.items()),
        *((premise.statement, _WORDS[premise.holds]) for premise in result.premises),
    ]
