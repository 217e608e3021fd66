"""``rhobust evaluate``."""

from rhobust.cli import options as opt
from rhobust.cli.output import Json, progress


@opt.grouped
def evaluate(
    model: opt.ModelFile,
    data: opt.Data,
    *,
    target: opt.Target = None,
    attack: opt.ThreatOptions,
    report: opt.ReportFile = None,
    json: Json = False,
    reading: opt.FileOptions,
) -> None:
    """Find how robust a saved model is on labelled rows. Threat options change the model's own threat."""
    opt.check_outputs([report], [model, data, attack.threat])
    with progress() as step:
        import rhobust
        from rhobust.cli.assessment import present
        from rhobust.io.models import load_model, source_of
        from rhobust.io.tables import read_table
        from rhobust.io.threats import build_threat
        from rhobust.workflow.assessment import Assessment, sample_floor

        step("Reading")
        fitted = load_model(model)
        table = read_table(data, target, like=source_of(fitted), **vars(reading)).spelled_like(
            fitted.classes_
        )
        threat = build_threat(attack.settings(), table, fitted)
        table.check(threat)
        step("Evaluating")
        found = rhobust.evaluate(fitted, table.features_for(fitted), table.y, threat, progress=False)
        result = Assessment(fitted, found, table.notes, floor=sample_floor(found), names=table.names)
    present(
        result, table, data, json, report, "Rows that the model was fitted on make it look better than it is."
    )
