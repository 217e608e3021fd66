"""``rhobust evaluate``."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rhobust._utils.errors import InputError, listing
from rhobust.cli import options as opt
from rhobust.cli.commands import Argument, Option
from rhobust.cli.output import progress

if TYPE_CHECKING:
    from rhobust.evaluation.report import Report
    from rhobust.io.dataset import Table
    from rhobust.workflow.assessment import Assessment


@dataclass
class ForeignOptions:
    """What another library's model file does not say."""

    ignore: opt.Ignore = None
    text: opt.Text = None
    classes: opt.Classes = None
    train: Annotated[
        Path | None,
        Option(metavar="FILE", help="For another library's model: its training rows, for ranges."),
    ] = None


def evaluate(
    model: Annotated[Path, Argument(help="A rhobust, XGBoost, LightGBM or ONNX file.")],
    data: opt.Data,
    *,
    target: opt.Target = None,
    attack: opt.ThreatOptions,
    foreign: ForeignOptions,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="Search for this long. Default: a fixed amount of work.")
    ] = None,
    rows: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Write each row's status, and the change that breaks it."),
    ] = None,
    fail_above: Annotated[
        str | None,
        Option(metavar="RATE", help="Exit with 1 unless the robust error is proved to be at most this."),
    ] = None,
    fail_attackers_above: Annotated[
        str | None, Option(metavar="RATE", help="The same for the share of attackers let through.")
    ] = None,
    show: opt.ShowOptions,
    reading: opt.FileOptions,
) -> None:
    """Find how robust a saved model is on labelled rows. Threat options change a rhobust model's own threat."""
    opt.check_outputs([show.report, rows], [model, data, attack.threat, foreign.train])
    limits = opt.share(fail_above, "--fail-above"), opt.share(fail_attackers_above, "--fail-attackers-above")
    with progress() as step:
        from rhobust.cli.assessment import present
        from rhobust.cli.model_files import is_own
        from rhobust.workflow.floors import sample_floor

        step("Evaluating")
        assess = _assess_own if is_own(model) else _assess_foreign
        result, table = assess(model, data, target, attack, foreign, time_limit, reading)
        failures = _failures(result.report, *limits)
        result = replace(result, floor=sample_floor(result.report), names=table.names)
        if rows:
            step("Writing the rows")
            _write_rows(result, table, rows)
    closing = "Rows that it was fitted on make it look better than it is."
    present(result, data, table.source.target, table.lines, show, closing)
    if failures:
        print(*failures, sep="\n", file=sys.stderr)
        sys.exit(1)


def _assess_own(
    path: Path,
    data: Path,
    target: str | None,
    attack: opt.ThreatOptions,
    foreign: ForeignOptions,
    time_limit: float | None,
    reading: opt.FileOptions,
) -> tuple["Assessment", "Table"]:
    from rhobust.io.models import load_model, source_of
    from rhobust.io.tables import read_table
    from rhobust.io.threats import build_threat
    from rhobust.workflow.assessment import Assessment
    from rhobust.workflow.judging import judge

    if given := [name for name, value in vars(foreign).items() if value]:
        raise InputError(
            f"--{given[0]} is for another library's model. One of rhobust's remembers its training."
        )
    model = load_model(path)
    table = read_table(data, target, like=source_of(model), **vars(reading)).spelled_like(model.classes_)
    threat = build_threat(attack.settings(), table, model)
    table.check(threat)
    report = judge(model, table.features_for(model), table.y, threat, time_limit=time_limit)
    return Assessment(model, report, table.notes), table


def _assess_foreign(
    path: Path,
    data: Path,
    target: str | None,
    attack: opt.ThreatOptions,
    foreign: ForeignOptions,
    time_limit: float | None,
    reading: opt.FileOptions,
) -> tuple["Assessment", "Table"]:
    from rhobust.cli.model_files import for_foreign, open_model
    from rhobust.io.tables import read_table
    from rhobust.io.threats import build_threat
    from rhobust.workflow.assessment import Assessment
    from rhobust.workflow.judging import class_names, judge, on_own_columns

    table = read_table(data, target, ignore=foreign.ignore or (), text=foreign.text or (), **vars(reading))
    model = open_model(path, table.X)
    if not (settings := attack.settings()):
        raise InputError(f"{path} has no threat of its own. State one, such as --radius 2%.")
    threat = build_threat(settings, table)
    table.check(threat)
    threat = on_own_columns(threat, model, table.X)
    table, notes = for_foreign(table, model), list(table.notes)
    measured = (
        read_table(foreign.train, like=table.source, labelled=False, **vars(reading))
        if foreign.train
        else table
    )
    if isinstance(threat.scale, str) and not foreign.train:
        notes.append(
            "Ranges are measured on these rows. Give --train FILE to use those of the training rows."
        )
    labels = class_names(model, table.y, opt.labels(foreign.classes, table))
    if labels and not foreign.classes and labels != list(map(str, range(len(labels)))):
        notes.append(
            f"The model's classes 0, 1, … are taken to be {listing(labels)}. If not, give --classes."
        )
    report = judge(model, table.X, table.y, threat.resolve(measured.X), labels=labels, time_limit=time_limit)
    return Assessment(None, report, notes), table


def _failures(report: "Report", on_all: float | None, on_attackers: float | None) -> list[str]:
    """A line for each limit that is not proved to hold."""
    if on_attackers is not None and "attackers" not in report.sides:
        raise InputError(
            "--fail-attackers-above needs attackers among the rows. Name their class with --attacker."
        )
    gates = [
        ("robust error", report.errors(), on_all),
        ("share of attackers let through", report.sides.get("attackers"), on_attackers),
    ]
    failures = []
    for what, errors, limit in gates:
        if errors is None or limit is None:
            continue
        if errors.certified_error is None:
            failures.append(f"Failed: the {what} has no proof, so it may be above {100 * limit:g}%.")
        elif errors.certified_error > limit:
            failures.append(
                f"Failed: the {what} is {errors.certified_error:.2%}, above the limit of {100 * limit:g}%."
            )
    return failures


def _write_rows(result: "Assessment", table: "Table", path: Path) -> None:
    from rhobust._utils.atomic import write_atomically
    from rhobust.io.csv_output import to_csv
    from rhobust.reporting.rows import change_column

    columns = [("line", table.lines), *result.report.to_frame().items(), ("change", change_column(result))]
    write_atomically(path, to_csv(columns))
