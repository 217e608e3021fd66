"""A table of text cells, a header and its lines, as plain text or HTML."""

import html
from collections.abc import Iterable, Sequence


def as_plain_text(table: Sequence[Sequence[str]]) -> str:
    """The columns aligned by spaces."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


def as_html(table: Sequence[Sequence[str]]) -> str:
    header, *lines = table
    body = "".join(f"<tr>{tagged('td', line)}</tr>" for line in lines)
    return f"<table><tr>{tagged('th', header)}</tr>{body}</table>"


def tagged(tag: str, texts: Iterable[str]) -> str:
    """Each text, escaped, in an element of its own."""
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)
