"""``rhobust predict``."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from rhobust.cli import options as opt
from rhobust.cli.output import say


@opt.grouped
def predict(
    model: opt.ModelFile,
    data: opt.Data,
    *,
    scores: Annotated[bool, Option("--scores", help="Add scores. They are not probabilities.")] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Write here, not to standard output.")
    ] = None,
    reading: opt.FileOptions,
) -> None:
    """Write CSV with a prediction for each row, in order. Columns are matched by name."""
    opt.check_outputs([out], [model, data])
    from rhobust._utils.atomic import write_atomically
    from rhobust.io.models import load_model, source_of
    from rhobust.io.predictions import predictions_csv, unseen_categories
    from rhobust.io.tables import read_table

    fitted = load_model(model)
    table = read_table(data, like=source_of(fitted), labelled=False, **vars(reading))
    X = table.features_for(fitted)
    content = predictions_csv(fitted, X, scores).encode()
    say(*(f"Note: {note}" for note in [*table.notes, *unseen_categories(fitted, X)]), stderr=True)
    if out:
        write_atomically(out, content)
    else:
        sys.stdout.buffer.write(content)
