"""``rhobust fit``."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rhobust._utils.errors import InputError
from rhobust.cli import options as opt
from rhobust.cli.commands import Option
from rhobust.cli.output import progress

if TYPE_CHECKING:
    from rhobust.io.dataset import Table


@dataclass
class SplitOptions:
    """Which rows the models are judged on."""

    test_size: Annotated[float, Option(help="The share of rows to hold out.")] = 0.25
    test: Annotated[Path | None, Option(metavar="FILE", help="Judge on this file, and hold nothing out.")] = (
        None
    )
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep each customer's rows, say, on one side of the split.")
    ] = None
    time: Annotated[str | None, Option(metavar="COLUMN", help="Hold out the latest rows by this column.")] = (
        None
    )


def fit(
    data: opt.Data,
    *,
    target: opt.Target = None,
    attack: opt.ThreatOptions,
    max_false_alarms: Annotated[
        str | None, Option(metavar="RATE", help="The share of honest rows that may be refused, such as 5%.")
    ] = None,
    model: Annotated[
        str, Option(help="linear, trees, mlp, or auto to choose between the first two.")
    ] = "auto",
    loss: Annotated[str | None, Option(help="A loss or a formula in t. Default: a calibrated one.")] = None,
    param: opt.Parameters = None,
    plain: opt.Plain = False,
    class_weight: Annotated[list[str] | None, Option(metavar="LABEL=WEIGHT", help="Or: balanced.")] = None,
    ignore: opt.Ignore = None,
    text: opt.Text = None,
    split: SplitOptions,
    baseline: Annotated[
        Path | None,
        Option(metavar="MODEL", help="Compare with this rhobust, XGBoost, LightGBM or ONNX model."),
    ] = None,
    classes: opt.Classes = None,
    refit: Annotated[bool, Option("--refit", help="Save a model fitted on all rows.")] = False,
    seed: Annotated[int, Option(type=opt.SEEDS, help="Decides the split and the model.")] = 0,
    out: Annotated[Path | None, Option(metavar="MODEL", help="Where to save the model.")] = None,
    show: opt.ShowOptions,
    reading: opt.FileOptions,
) -> None:
    """Train a robust model on a table, and compare it with the usual ones on held-out rows."""
    opt.check_outputs([out, show.report], [data, attack.threat, split.test, baseline])
    rate = opt.share(max_false_alarms, "--max-false-alarms")
    with progress() as step:
        from rhobust.cli.assessment import present
        from rhobust.cli.model_files import open_model
        from rhobust.io import threats
        from rhobust.io.models import save_model
        from rhobust.io.tables import read_table
        from rhobust.workflow.comparison import compare

        settings = attack.settings() | _class_weight(class_weight)
        chosen_loss = opt.loss_from(loss, param) if loss else None
        step("Reading")
        table = read_table(data, target, ignore=ignore or (), text=text or (), **vars(reading))
        table, (groups, times) = _set_aside(table, [split.group, split.time])
        threat = threats.build_threat(settings, table)
        if rate is not None and threat.attackers is None:
            raise InputError(
                "--max-false-alarms needs honest rows. Name the class that attacks with --attacker."
            )
        table.check(threat)
        test = _read_test(split.test, table, reading) if split.test else None
        if test:
            test.check(threat)
        result = compare(
            table.X,
            table.y,
            threat,
            model=model,
            loss=chosen_loss,
            supremum=not plain,
            class_weight=threats.class_weight(settings, table),
            max_false_alarms=rate,
            baseline=baseline and open_model(baseline, table.X),
            baseline_classes=opt.labels(classes, table),
            test_size=split.test_size,
            test=(test.X, test.y) if test else None,
            group=groups,
            time=times,
            refit=refit,
            random_state=seed,
            progress=step,
        )
        result.model.source_ = table.source
        if out:
            save_model(result.model, out)
    remarks = [*table.notes, *(test.notes if test else ()), *result.remarks]
    result = replace(result, remarks=remarks, names=table.names)
    lines = test.lines if test else table.lines[result.test]
    saved = f"Saved to {out}." if out else "Not saved: give --out MODEL to keep it."
    present(result, data, table.source.target, lines, show, f"It was fitted on {result.fitted_on}. {saved}")


def _class_weight(given: list[str] | None) -> dict[str, Any]:
    if not given:
        return {}
    return {
        "class_weight": "balanced" if given == ["balanced"] else opt.pairs(given, "--class-weight spam=5")
    }


def _set_aside(table: "Table", wanted: list[str | None]) -> tuple["Table", list[Any]]:
    """The table without the columns that only steer the split, and those columns."""
    if not any(wanted):
        return table, [None] * len(wanted)
    if table.source.indices is not None:
        raise InputError("svmlight has no named columns, so --group and --time do not apply.")
    names = [name and table.feature(name) for name in wanted]
    if absent := [name for name in names if name and name not in table.source.kinds]:
        raise InputError(f"{absent[0]!r} is the target or is left out, so it cannot steer the split.")
    kinds = {name: kind for name, kind in table.source.kinds.items() if name not in names}
    if not kinds:
        raise InputError("No feature is left beside the target and the columns that steer the split.")
    rest = replace(table, X=table.X[list(kinds)], source=replace(table.source, kinds=kinds))
    return rest, [table.X[name] if name else None for name in names]


def _read_test(path: Path, training: "Table", reading: opt.FileOptions) -> "Table":
    import numpy as np

    from rhobust.io.tables import read_table

    return read_table(path, like=training.source, **vars(reading)).spelled_like(np.unique(training.y))
