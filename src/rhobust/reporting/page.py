"""The HTML report: one page with no script and nothing to fetch."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from rhobust import __version__
from rhobust._utils.atomic import check_writable, write_atomically
from rhobust._utils.errors import InputError
from rhobust.evaluation.report import Report
from rhobust.reporting import threats
from rhobust.reporting.account import Account
from rhobust.reporting.charts import strength_chart, trade_off_chart
from rhobust.reporting.controls import Controls
from rhobust.reporting.verdict import Tone, bounded
from rhobust.reporting.words import amount, change_in_words, part_name, percent
from rhobust.workflow.assessment import Assessment
from rhobust.workflow.attacks import Attacks
from rhobust.workflow.curves import strength_rows, trade_off_rows
from rhobust.workflow.parts import Parts
from rhobust.workflow.reasons import Reliance, reliances

#: The attacks on this many rows are studied, and this many rows, or parts of a row, are shown.
STUDIED, SHOWN = 300, 8
#: A part that gains the attacker less than this share is not shown.
LEAST_GAIN = 0.001


class Tile(NamedTuple):
    """A figure in large type."""

    figure: str
    caption: str
    tone: Tone = Tone.PLAIN


def write_report(
    result: Assessment | Report,
    path: str | Path,
    title: str = "Robustness",
    lines: Sequence[int] | None = None,
    controls: Controls | None = None,
) -> None:
    """Write the result of ``compare`` or of ``evaluate`` as a page for whoever decides whether the model ships.

    Args:
        lines: where in a file each evaluated row is.
        controls: how the reader would state the remedies that the page suggests. By default, in Python.
    """
    if not isinstance(result, Assessment | Report):
        raise InputError(
            f"write_report takes the result of compare or evaluate, not a {type(result).__name__}."
        )
    check_writable(path)
    result = Assessment(None, result) if isinstance(result, Report) else result
    account, report = Account(result, controls or Controls()), result.report
    parts = Parts(report.layout, result.features)
    attacks = Attacks.of(report, parts, STUDIED)
    in_steps = [attack for attack in attacks.plain() if attack.in_steps]
    gains = {
        parts.name(part): gain for part, gain in list(attacks.gains.items())[:SHOWN] if gain >= LEAST_GAIN
    }
    places = (
        lines if lines is not None else result.test if result.test is not None else range(len(report.labels))
    )

    pages = Environment(
        loader=PackageLoader("rhobust.reporting", "."), autoescape=True, undefined=StrictUndefined
    )
    pages.filters |= {
        "share": "{:.1%}".format,
        "percent": percent,
        "name": part_name,
        "change": change_in_words,
    }
    page = pages.get_template("report.html").render(
        title=title,
        account=account,
        result=result,
        report=report,
        tiles=_tiles(account),
        trade_off=trade_off_chart(result),
        strength=strength_chart(result),
        trade_off_rows=len(trade_off_rows(report)),
        strength_rows=len(strength_rows(report)),
        reliances=[(entry, _effect(entry)) for entry in reliances(report, parts, SHOWN)],
        gains=gains,
        fragile=sorted(in_steps, key=lambda attack: (len(attack.change), -report.margins.clean[attack.row]))[
            :SHOWN
        ],
        budget_summary=threats.summary(account.allowances),
        budgets=threats.budget_lines(account.allowances),
        places=places,
        place_name="row" if lines is None else "line in file",
        version=__version__,
    )
    write_atomically(path, page.encode())


def _tiles(account: Account) -> list[Tile]:
    report, rare = account.result.report, account.judgement.rare_class
    stated, lied = report, report.one_lie or report
    if "attackers" in report.sides:
        caption, both = "of attackers get through", [each.sides["attackers"] for each in (stated, lied)]
    elif rare is not None:
        caption, both = f"of {rare!r} is missed", [each.per_class[rare] for each in (stated, lied)]
    else:
        caption, both = "wrong under attack", [each.errors() for each in (stated, lied)]
    captions = [caption, f"{caption} with one lie"][: 2 if report.one_lie else 1]
    tiles = [
        Tile(bounded(errors).replace("at least", "≥").replace("at most", "≤"), words, Tone.of(errors.figure))
        for words, errors in zip(captions, both, strict=False)
    ]
    if honest := report.sides.get("honest"):
        return [
            *tiles,
            Tile(f"{honest.clean_error:.1%}", "of honest rows are refused", Tone.of(honest.clean_error)),
        ]
    unattacked = both[0].clean_error
    caption = "wrong with no attack" if rare is None else f"{caption} with no attack"
    return [*tiles, Tile(f"{unattacked:.1%}", caption, Tone.of(unattacked))]


def _effect(entry: Reliance) -> str:
    values = ("absent", "present") if entry.name.word is not None else map(amount, entry.values)
    low, high = (f"{share:.0%} if {value}" for value, share in zip(values, entry.answered, strict=True))
    return f"judged {str(entry.label)!r}: {low}, {high}"
