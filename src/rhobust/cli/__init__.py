"""The command line. Each command is one thin module that imports its heavy parts only when it runs."""

import atexit
import gc
import sys
import warnings
from collections.abc import Callable

import click

from rhobust import __version__
from rhobust._utils.errors import InputError, MissingTorchError
from rhobust.cli import audit, consistency, evaluate, fit, floor, paper, predict
from rhobust.cli.commands import command

_OBJECTS_BETWEEN_COLLECTIONS = 100_000

_COMMANDS: tuple[Callable[..., None], ...] = (
    fit.fit,
    predict.predict,
    evaluate.evaluate,
    floor.floor,
    audit.audit,
    consistency.consistency,
    paper.paper,
)


class _InOrder(click.Group):
    """Lists the commands in the order of their use, and not of the alphabet."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    commands=list(map(command, _COMMANDS)),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="%(version)s", help="Print the version.")
def app() -> None:
    """Train classifiers that provably stay right when their inputs are nudged, and audit their losses."""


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
