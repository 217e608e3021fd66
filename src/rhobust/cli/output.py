"""What commands print: results on standard output, progress on standard error."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from rhobust.cli.commands import Option

if TYPE_CHECKING:
    from rich.console import Console

Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
#: Output to a file or a pipe is laid out for this many characters a line.
PIPE_WIDTH = 120
COLUMN_GAP = 3
#: In a log, steps are shown only once the work has taken this many seconds.
QUIET_SECONDS = 5


def console(stderr: bool = False) -> "Console":
    """A console that prints users' text as it is, with no markup read into it."""
    from rich.console import Console

    screen = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not screen.is_terminal:
        screen.width = PIPE_WIDTH
    return screen


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Shows the step in hand: as a spinner on a terminal, and in a log once the work has become long."""
    screen, start = console(stderr=True), time.monotonic()
    if screen.is_terminal:
        with screen.status("Starting") as status:
            yield status.update
    else:
        yield lambda step: screen.print(f"{step}…") if time.monotonic() - start > QUIET_SECONDS else None


def fits(lines: Sequence[Sequence[str]]) -> bool:
    """Whether a table's lines fit the screen's width without folding. Its header may fold."""
    widths = [max(map(len, column)) for column in zip(*lines[1:], strict=True)]
    return sum(widths) + COLUMN_GAP * (len(widths) - 1) <= console().width


def print_table(title: str, lines: Sequence[Sequence[str]]) -> None:
    """Print a header and its lines."""
    from rich import box
    from rich.table import Column, Table

    table = Table(
        *(Column(name, overflow="fold") for name in lines[0]),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for line in lines[1:]:
        table.add_row(*line)
    say("")
    if title:
        say(title, style="bold")
    console().print(table)


def say(*paragraphs: str, style: str | None = None, stderr: bool = False) -> None:
    """Print each paragraph, wrapped only on a terminal."""
    screen = console(stderr)
    for paragraph in paragraphs:
        screen.print(paragraph, style=style, soft_wrap=not screen.is_terminal)


def print_json(result: dict[str, Any]) -> None:
    """Print strict JSON: NumPy values become plain ones, and what is not finite becomes null."""
    print(json.dumps(_plain(result), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
