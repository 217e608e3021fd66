"""``rhobust floor``."""

from pathlib import Path
from typing import Annotated

from rhobust.cli import options as opt
from rhobust.cli.commands import Option
from rhobust.cli.output import Json, print_json, print_table, progress, say


def floor(
    data: opt.Data,
    *,
    target: opt.Target = None,
    attack: opt.ThreatOptions,
    ignore: opt.Ignore = None,
    text: opt.Text = None,
    pairs: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Write all conflicting pairs here.")
    ] = None,
    json: Json = False,
    reading: opt.FileOptions,
) -> None:
    """Find the least robust error that any classifier can have on these rows."""
    opt.check_outputs([pairs], [data, attack.threat])
    with progress() as step:
        from rhobust._utils.atomic import write_atomically
        from rhobust.cli.assessment import print_threat
        from rhobust.evaluation.floor import error_floor
        from rhobust.io.tables import read_table
        from rhobust.io.threats import build_threat
        from rhobust.reporting.threats import named

        step("Reading")
        table = read_table(data, target, ignore=ignore or (), text=text or (), **vars(reading))
        threat = build_threat(attack.settings(), table)
        table.check(threat)
        step("Matching conflicting rows")
        found = error_floor(table.X, table.y, threat)
    lines = table.lines[found.pairs]
    if pairs:
        write_atomically(pairs, "".join(f"{a},{b}\n" for a, b in [("line", "other_line"), *lines]).encode())
    if json:
        return print_json(found.to_dict() | {"pair_lines": lines, "notes": table.notes})
    say(str(found), style="bold")
    if len(lines):
        shown = zip(lines[:10], table.y[found.pairs[:10]], strict=True)
        print_table(
            f"{len(lines):,} separate pairs of rows can be made the same but are labelled differently. The first:",
            [("line", "label", "line", "label"), *((str(a), x, str(b), z) for (a, b), (x, z) in shown)],
        )
    assert found.translation is not None
    print_threat(found.translation.threat, named(found.translation.allowances(), table.names))
    say(*(f"Note: {note}" for note in table.notes))
