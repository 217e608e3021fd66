"""A model file as one JSON document with a format version and a list of typed steps. Nothing in it is run."""

import hashlib
import json
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rhobust._utils.atomic import write_atomically
from rhobust._utils.errors import InputError
from rhobust.io.dataset import Source
from rhobust.io.migrations import MIGRATIONS, Document
from rhobust.io.plain_data import from_json, to_json
from rhobust.tabular.columns import Column
from rhobust.tabular.layout import Layout
from rhobust.tabular.words import Words

FORMAT = "rhobust-model"
VERSION = 2


def write_document(path: str | Path, document: Document) -> None:
    """Write the document with its checksum, whole or not at all."""
    content = _canonical(to_json(document))
    write_atomically(path, _stamp(_digest(content)) + content.removeprefix(b"{"))


@contextmanager
def opened_document(path: str | Path) -> Iterator[Document]:
    """The document in today's version. Whatever goes wrong in making a model of it means that it is damaged."""
    damaged = InputError(f"{path} is damaged, or is not a rhobust model file. Fit the model again.")
    try:
        text = Path(path).read_bytes()
        document = json.loads(text)
        kind, version, digest = (document.pop(key, None) for key in ("format", "version", "sha256"))
        if kind != FORMAT or type(version) is not int:
            raise damaged
        if version > VERSION:
            raise InputError(
                f"{path} has format version {version}, which is newer than the {VERSION} that this rhobust "
                "reads. Upgrade rhobust."
            )
        is_as_written = digest == _digest(b"{" + text.removeprefix(_stamp(digest)))
        if not is_as_written and digest != _digest(_canonical(document)):
            raise damaged
        for earlier in range(version, VERSION):
            MIGRATIONS[earlier](document)
        yield from_json(document)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise damaged from None


def _canonical(content: Document) -> bytes:
    """The spelling that the checksum is of. It is also the one written, since spelling it anew is slow."""
    return json.dumps(content, sort_keys=True, allow_nan=False).encode()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _stamp(digest: str) -> bytes:
    """What a file holds before its content."""
    return f'{{"format": "{FORMAT}", "version": {VERSION}, "sha256": "{digest}", '.encode()


def layout_step(layout: Layout) -> Document:
    """The part of a table step that says how rows become numbers."""
    columns = [
        {
            "name": column.name,
            "fill": column.fill,
            "categories": column.categories,
            "levels": column.levels,
            "words": column.words and column.words.vocabulary,
            "pooled": column.pooled,
        }
        for column in layout.columns
    ]
    return {"type": "table", "columns": columns, "marked": layout.marked, "sparse": layout.sparse}


def layout_of(step: Document) -> Layout:
    """The layout in a table step."""
    columns = tuple(
        Column(
            column["name"],
            column["fill"],
            column["categories"] and tuple(column["categories"]),
            column["levels"] and tuple(column["levels"]),
            column["words"] and Words(tuple(column["words"])),
            column["pooled"],
        )
        for column in step["columns"]
    )
    marked = tuple(step["marked"])
    return Layout(columns, marked, gaps=marked, exact=False, sparse=step["sparse"])


def source_in(document: Document) -> Source | None:
    """How the training file was read. The features' order is that of the columns, since JSON's keys have none."""
    if not (fields := document["source"]):
        return None
    kinds = {name: fields["kinds"][name] for name in fields["columns"] if name in fields["kinds"]}
    return Source(**fields | {"kinds": kinds})


def python_source(columns: Sequence[Hashable] | None, width: int, layout: Layout | None) -> Source:
    """How to read files for a model that was fitted in Python: it takes the columns that it was given."""
    names = [str(name) for name in columns or ()] or [f"column_{number + 1}" for number in range(width)]
    text = map(str, layout.text) if layout else ()
    return Source(None, names, dict.fromkeys(names, "number") | dict.fromkeys(text, "text"), bool(columns))
