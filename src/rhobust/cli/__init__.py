"""The command line. Each command is one thin module that imports its heavy parts only when it runs."""

import atexit
import gc
import sys
import warnings

import typer

from rhobust import __version__
from rhobust._utils.errors import InputError, MissingTorchError
from rhobust.cli import audit, consistency, evaluate, fit, floor, paper, predict

_OBJECTS_BETWEEN_COLLECTIONS = 100_000

app = typer.Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    fit.fit,
    predict.predict,
    evaluate.evaluate,
    floor.floor,
    audit.audit,
    consistency.consistency,
    paper.paper,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """Train classifiers that provably stay right when their inputs are nudged, and audit their losses."""
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    """Run one command. Bad input ends with one message and exit status 2."""
    # Looking for cycles among the libraries' objects would take a fifth of a short command, its exit included.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    try:
        app(prog_name="rhobust")
    except (InputError, MissingTorchError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}." if getattr(error, "filename", None) else error  # type: ignore[union-attr]
        print(f"Error: {cause}", file=sys.stderr)
        sys.exit(2)
