"""How ``fit`` and ``evaluate`` show their result."""

from pathlib import Path

from rhobust._utils.arrays import Array
from rhobust._utils.errors import listing
from rhobust.cli.options import ShowOptions
from rhobust.cli.output import fits, print_json, print_table, progress, say
from rhobust.reporting import threats
from rhobust.reporting.account import Account
from rhobust.reporting.controls import Controls
from rhobust.reporting.verdict import Tone
from rhobust.reporting.words import counted
from rhobust.tabular.translation import Allowance
from rhobust.threat import Threat
from rhobust.workflow.assessment import Assessment

OPTIONS = Controls(
    attacker="--attacker {label}",
    budget="--budget {column}={amount}",
    class_weight="--class-weight balanced",
    flips="--flips K",
    freeze="--freeze",
    group="--group {column}",
    ignore="--ignore",
    lie="--lies 1",
    rate="--max-false-alarms 5%",
)
STYLES = {Tone.PLAIN: "bold", Tone.WARNING: "bold yellow", Tone.BAD: "bold red"}


def present(
    result: Assessment, data: Path, target: str | None, lines: Array, show: ShowOptions, closing: str
) -> None:
    """Print the result for people or as JSON, and write the page if one is asked for.

    ``lines`` says where each evaluated row is in its file.
    """
    if show.report:
        with progress() as step:
            step("Writing the report")
            from rhobust.reporting.page import write_report

            write_report(result, show.report, data.name, lines, OPTIONS)
    account = Account(result, OPTIONS)
    if show.json:
        return print_json(account.to_dict())

    rows = len(lines) + (0 if result.train is None else len(result.train))
    size = f"{counted(rows, 'row')}, {counted(len(result.features), 'feature')}"
    say(
        f"{data.name}: {size}; classes{f' of {target!r}' if target else ''}: {listing(result.report.classes, 5)}",
        "",
    )
    say(*result.report.headline())
    for sentence in account.sentences:
        say(sentence.text, style=STYLES[sentence.tone])
    _print_models(account)
    if show.details:
        _print_details(account)
    else:
        say("", f"Threat: {account.threat_sentence}", *threats.summary(account.allowances))
    say("", *(f"Note: {note}" for note in account.notes), f"The model: {account.description}.", closing)
    if show.report:
        say(f"The report is in {show.report}.")


def print_threat(threat: Threat, allowances: list[Allowance]) -> None:
    """What the threat means for each column."""
    lines = [("feature", "budget, in its own units"), *threats.budget_lines(allowances)]
    print_table(f"Threat: {threats.sentence(threat, allowances)}", lines)


def _print_models(account: Account) -> None:
    result, title = account.result, f"On {account.rows_judged}"
    if result.operating_point and result.baselines:
        title += ", at one rate of false alarms"
    if fits(lines := account.table()):
        print_table(f"{title} (95% intervals in brackets)", lines)
    else:
        print_table(title, account.table(intervals=False))
    if result.floor and round(result.floor.error, 3):
        say(f"No classifier of any kind has a robust error below {result.floor.error:.1%} on these rows.")


def _print_details(account: Account) -> None:
    print_table("Per class", account.class_table())
    if account.result.floor:
        say("", str(account.result.floor))
    print_threat(account.result.report.threat, account.allowances)
