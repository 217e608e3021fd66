"""``rhobust predict``."""

import gc
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

from rhobust.cli import options as opt
from rhobust.cli.commands import Option


def predict(
    model: opt.ModelFile,
    data: opt.Data,
    *,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Copy a column, such as an identifier, to the output."),
    ] = None,
    probabilities: Annotated[
        bool,
        Option("--probabilities", help="Add each class's chance, for rows that no attacker has changed."),
    ] = False,
    explain: Annotated[
        bool, Option("--explain", help="Add the three columns that decided each row.")
    ] = False,
    scores: Annotated[bool, Option("--scores", help="Add scores. They are not probabilities.")] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Write here, not to standard output.")
    ] = None,
    reading: opt.FileOptions,
) -> None:
    """Write CSV with a prediction for each row, in order. Columns are matched by name."""
    opt.check_outputs([out], [model, data])
    gc.set_threshold(0)  # never: a prediction leaves no cycles worth the search
    os.environ.setdefault(
        "OPENBLAS_NUM_THREADS", "1"
    )  # its idle threads spin, and the rows are shared out anyway
    from rhobust.io.content import ReadAhead

    rows = ReadAhead(data)
    from rhobust._utils.atomic import write_atomically
    from rhobust.io.csv_output import to_csv
    from rhobust.io.predictor import Predictor
    from rhobust.io.tables import read_table

    predictor = Predictor.open(model)
    table = read_table(rows, like=predictor.source, labelled=False, keep=keep or (), **vars(reading))
    class_scores, unseen = predictor.scores(table)
    columns = [*table.kept.items(), *predictor.columns(class_scores, scores, probabilities).items()]
    if explain:
        from rhobust.io.models import load_model
        from rhobust.reporting.rows import reason_columns

        fitted = load_model(model)
        with warnings.catch_warnings(action="ignore"):  # the notes below tell of unseen categories
            columns += reason_columns(fitted, table.features_for(fitted), table.names).items()
    content = to_csv(columns)
    for note in [*table.notes, *unseen]:
        print(f"Note: {note}", file=sys.stderr)
    if out:
        write_atomically(out, content)
    else:
        sys.stdout.buffer.write(content)
