"""``rhobust audit``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rhobust.cli import options as opt
from rhobust.cli.output import Json, print_json, print_table, say
from rhobust.cli.sets import SETS, LossText, SetOptions

_MEANING = (
    "Calibrated means that at any one input, minimising the loss also minimises the robust error. "
    "The theory is for two classes. Calibration is needed for consistency but alone does not give it: "
    "see `rhobust consistency`."
)


@opt.grouped
def audit(
    loss: LossText,
    *,
    radius: Annotated[float, Option(help="How far the attacker moves x.", show_default=False)],
    plain: opt.Plain = False,
    param: opt.Parameters = None,
    sets: SetOptions,
    span: Annotated[
        str | None, Option("--range", metavar="PARAMETER", help="Also find its calibrated values.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw the loss, the inner risk and δ.")
    ] = None,
    json: Json = False,
) -> None:
    """Decide whether a loss is calibrated for robust error, by a theorem or a witness.

    Without --hypotheses it also gives the table over all sets, plain and worst-case.
    """
    opt.check_outputs([plot], [])
    from rhobust import theory

    chosen, hypotheses = opt.loss_from(loss, param), sets.build(sets.hypotheses or "linear")
    verdict = theory.audit(chosen, hypotheses, radius, not plain)
    table = [
        [theory.audit(chosen, sets.build(name), radius, supremum) for supremum in (False, True)]
        for name in (() if sets.hypotheses else SETS)
    ]
    other = None if verdict.calibrated else theory.suggest(verdict)
    intervals = None if span is None else theory.calibrated_range(chosen, span, hypotheses, radius, not plain)
    if plot:
        from rhobust.reporting.calibration import draw_audit
        from rhobust.reporting.style import save

        save(draw_audit(verdict), plot)
    if json:
        extras = {"suggestion": other and other.to_dict(), "calibrated_range": intervals}
        return print_json(
            verdict.to_dict() | extras | {"table": [cell.to_dict() for row in table for cell in row]}
        )
    headline, *details = str(verdict).splitlines()
    say(headline, style="bold")
    say(*details)
    if other:
        say(f"Use instead: {other.headline} It rests on {other.theorem or other.basis}.")
    if intervals is not None:
        say(
            f"It is calibrated for {span} in {' and '.join(map(str, intervals))}."
            if intervals
            else f"No {span} makes it calibrated."
        )
    if table:
        words = {True: "calibrated", False: "not calibrated", None: "undecided"}
        lines = [
            (
                row[0].hypotheses.title,
                *(words[v.calibrated] + f" ({v.theorem or v.basis})" * (v.basis != "none") for v in row),
            )
            for row in table
        ]
        print_table("", [("hypothesis set", "plain", "worst-case (sup)"), *lines])
    say("", _MEANING, *([f"The plot is in {plot}."] if plot else []))
