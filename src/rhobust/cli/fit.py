"""``rhobust fit``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from rhobust.cli import options as opt
from rhobust.cli.output import Json, progress


@opt.grouped
def fit(
    data: opt.Data,
    *,
    target: opt.Target = None,
    attack: opt.ThreatOptions,
    model: Annotated[str, Option(help="linear, mlp, or auto to choose by validation.")] = "linear",
    loss: Annotated[str | None, Option(help="A loss or a formula in t. Default: the ρ-margin loss.")] = None,
    param: opt.Parameters = None,
    plain: opt.Plain = False,
    class_weight: Annotated[list[str] | None, Option(metavar="LABEL=WEIGHT", help="Or: balanced.")] = None,
    ignore: opt.Ignore = None,
    text: opt.Text = None,
    test_size: Annotated[float, Option(help="The share of rows to hold out.")] = 0.25,
    refit: Annotated[bool, Option("--refit", help="Save a model fitted on all rows.")] = False,
    seed: Annotated[int, Option(min=0, max=2**31, help="Decides the split and the model.")] = 0,
    out: Annotated[Path | None, Option(metavar="MODEL", help="Where to save the model.")] = None,
    report: opt.ReportFile = None,
    json: Json = False,
    reading: opt.FileOptions,
) -> None:
    """Train a robust model on a table, and compare it with the usual ones on held-out rows."""
    opt.check_outputs([out, report], [data, attack.threat])
    with progress() as step:
        from dataclasses import replace

        from rhobust.cli.assessment import present
        from rhobust.io import threats
        from rhobust.io.models import save_model
        from rhobust.io.tables import read_table
        from rhobust.workflow.comparison import compare

        settings = attack.settings()
        if class_weight:
            balanced = class_weight == ["balanced"]
            settings["class_weight"] = (
                "balanced" if balanced else opt.pairs(class_weight, "--class-weight spam=5")
            )
        chosen_loss = opt.loss_from(loss, param) if loss else None
        step("Reading")
        table = read_table(data, target, ignore=ignore or (), text=text or (), **vars(reading))
        threat = threats.build_threat(settings, table)
        table.check(threat)
        result = compare(
            table.X,
            table.y,
            threat,
            model=model,
            loss=chosen_loss,
            supremum=not plain,
            class_weight=threats.class_weight(settings, table),
            test_size=test_size,
            refit=refit,
            random_state=seed,
            progress=step,
        )
        result.model.source_ = table.source
        if out:
            save_model(result.model, out)
    saved = f"Saved to {out}." if out else "Not saved: give --out MODEL to keep it."
    result = replace(result, remarks=[*table.notes, *result.remarks], names=table.names)
    present(result, table, data, json, report, f"The model was fitted on {result.model.fitted_on_}. {saved}")
