"""How ``fit`` and ``evaluate`` show their result."""

from pathlib import Path

from rhobust._utils.errors import listing
from rhobust.cli.output import print_json, print_table, progress, say
from rhobust.io.dataset import Table
from rhobust.workflow.assessment import Assessment
from rhobust.workflow.threat_table import Allowance, grouped


def present(
    result: Assessment, table: Table, data: Path, json: bool, page: Path | None, closing: str
) -> None:
    """Print the result for people or as JSON, and write the page if one is asked for."""
    if page:
        with progress() as step:
            step("Writing the report")
            from rhobust.reporting.page import write_report

            lines = table.lines if result.test is None else table.lines[result.test]
            write_report(result, page, title=data.name, lines=lines)
    if json:
        return print_json(result.to_dict())
    target = f" of {table.source.target!r}" if table.source.target else ""
    size = f"{len(table.y):,} rows, {len(result.features):,} features"
    say(f"{data.name}: {size}; classes{target}: {listing(result.report.classes)}")
    say("", *result.report.headline(), *result.verdict, style="bold")
    for title, lines in result.tables().items():
        print_table(f"{title} (95% intervals in brackets)", lines)
    if result.floor:
        say("", str(result.floor))
    print_threat(result.threat_sentence, result.allowances)
    say("", *(f"Note: {note}" for note in result.notes), f"The model is {result.description}.", closing)
    if page:
        say(f"The report is in {page}.")


def print_threat(sentence: str, allowances: list[Allowance]) -> None:
    """What the threat means for each column."""
    print_table(f"Threat: {sentence}", [("feature", "budget, in its own units"), *grouped(allowances)])
