"""``rhobust audit``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rhobust._utils.errors import InputError
from rhobust.cli import options as opt
from rhobust.cli.commands import Option
from rhobust.cli.output import Json, print_json, print_table, say
from rhobust.cli.sets import SETS, LossText, SetOptions, TableFile
from rhobust.io.exports import check_table_name, write_table

if TYPE_CHECKING:
    from rhobust.theory import ConsistencyBound, Verdict
    from rhobust.theory.calibration.ranges import Ranges

_MEANING = (
    "Calibrated means that at any one input, minimising the loss also minimises the robust error. "
    "The theory is for two classes. Calibration is needed for consistency but alone does not give it: "
    "see `rhobust consistency`."
)
_WHY_NO_SLOPE = "Inputs only just beyond the radius cause that: try --hypotheses bounded-linear."
_WORDS = {True: "calibrated", False: "not calibrated", None: "undecided"}


def audit(
    loss: LossText,
    *,
    radius: Annotated[float, Option(help="How far the attacker moves x.")],
    plain: opt.Plain = False,
    param: opt.Parameters = None,
    sets: SetOptions,
    noise: Annotated[float, Option(help="For the slope: assume |η − ½| is at least this at every x.")] = 0.0,
    span: Annotated[
        str | None, Option("--range", metavar="PARAMETER", help="Also find its calibrated values.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw the loss, the inner risk, δ and the bound.")
    ] = None,
    table_file: TableFile = None,
    json: Json = False,
) -> None:
    """Prove whether a loss is calibrated for robust error, and how much it guarantees.

    Without --hypotheses it also gives the table over the paper's sets, plain and worst-case.
    """
    opt.check_outputs([plot, table_file], [])
    check_table_name(table_file)
    if not 0 <= noise <= 0.5:
        raise InputError(f"--noise must be from 0 to 0.5, not {noise:g}.")
    from rhobust import theory

    chosen, hypotheses = opt.loss_from(loss, param), sets.build(sets.hypotheses or "linear")
    verdict = theory.audit(chosen, hypotheses, radius, not plain)
    compared = [sets.build(name) for name in SETS] if not sets.hypotheses else [hypotheses] * bool(table_file)
    table = [[theory.audit(chosen, own, radius, supremum) for supremum in (False, True)] for own in compared]
    bound, about_bound = _bound(verdict, noise)
    other = None if verdict.calibrated else theory.suggest(verdict)
    intervals = None if span is None else theory.calibrated_range(chosen, span, hypotheses, radius, not plain)
    if table_file:
        write_table(table_file, _lines(table))
    if plot:
        from rhobust.reporting.calibration import draw_audit
        from rhobust.reporting.style import save

        save(draw_audit(verdict, bound), plot)
    if json:
        extras = {
            "slope": bound and bound.slope,
            "bound": bound and bound.to_dict(),
            "suggestion": other and other.to_dict(),
            "calibrated_range": intervals,
            "undecided_range": None if intervals is None else intervals.undecided,
            "table": [cell.to_dict() for row in table for cell in row],
        }
        return print_json(verdict.to_dict() | extras)
    headline, *details = str(verdict).splitlines()
    say(headline, style="bold")
    say(*details, about_bound)
    if other:
        say(f"Use instead: {other.headline} It rests on {other.theorem or other.basis}.")
    if intervals is not None:
        _print_range(str(span), intervals)
    if table:
        print_table("", _lines(table))
    written = [f"The {what} is in {path}." for what, path in (("plot", plot), ("table", table_file)) if path]
    say("", _MEANING, *written)


def _bound(verdict: "Verdict", noise: float) -> tuple["ConsistencyBound | None", str]:
    """The bound and its sentence. A loss too rough for one still has its verdict."""
    from rhobust import theory

    try:
        bound = theory.consistency_bound(
            verdict.loss, verdict.hypotheses, verdict.radius, verdict.supremum, noise
        )
    except InputError as error:
        return None, str(error)
    hint = verdict.calibrated and not bound.slope and isinstance(verdict.hypotheses, theory.Linear)
    return bound, f"{bound} {_WHY_NO_SLOPE}" if hint else str(bound)


def _print_range(parameter: str, intervals: "Ranges") -> None:
    if not intervals:
        say(f"No {parameter} makes it calibrated.")
    for word, found in (("calibrated", intervals), ("undecided", intervals.undecided)):
        if found:
            say(f"It is {word} for {parameter} in {' and '.join(map(str, found))}.")


def _lines(table: list[list["Verdict"]]) -> list[list[str]]:
    def cell(verdict: "Verdict") -> str:
        basis = "" if verdict.calibrated is None else f" ({verdict.theorem or verdict.basis})"
        return _WORDS[verdict.calibrated] + basis

    rows = ([row[0].hypotheses.title, *map(cell, row)] for row in table)
    return [["hypothesis set", "plain", "worst-case (sup)"], *rows]
