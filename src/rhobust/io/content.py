"""A file's bytes, unpacked, and its text."""

import codecs
import io
import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rhobust._utils.errors import InputError, listing

#: What an archive may unpack to. A table takes a few times this much memory.
MAX_UNPACKED_BYTES = 4 << 30
#: The module that unpacks each kind of stream, by the stream's first bytes.
_STREAMS = {b"\x1f\x8b": "gzip", b"BZh91AY": "bz2", b"\xfd7zXZ\x00": "lzma"}
#: A table of numbers holds too few words to tell one legacy encoding from another, so only the commonest is tried.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_BLOCK = 1 << 24


class Content(NamedTuple):
    """``suffix`` is that of the file inside any archive, in lower case."""

    data: bytes
    suffix: str


class ReadAhead(os.PathLike[str]):
    """A path whose file is read in the background from now on, so that imports and reading overlap."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._reading: Future[bytes] | None = None
        if str(path) != "-" and os.path.isfile(path):  # a pipe might never end
            background = ThreadPoolExecutor(1)
            self._reading = background.submit(path.read_bytes)
            background.shutdown(wait=False)

    def __fspath__(self) -> str:
        return str(self._path)

    def take(self) -> bytes:
        """The bytes, which are then no longer kept here."""
        reading, self._reading = self._reading, None
        return _bytes_of(self._path) if reading is None else reading.result()


def _bytes_of(path: Path) -> bytes:
    return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()


def read_content(file: str | os.PathLike[str]) -> Content:
    """What a file holds, or standard input if the path is "-"."""
    path = Path(file)
    data = file.take() if isinstance(file, ReadAhead) else _bytes_of(path)
    if path.suffix.lower() == ".zip":
        return _unzipped(data)
    for start, module in _STREAMS.items():
        if data.startswith(start):
            with import_module(module).open(io.BytesIO(data)) as stream:
                return Content(_unpacked(stream), Path(path.stem).suffix.lower())
    return Content(data, path.suffix.lower())


def _unzipped(data: bytes) -> Content:
    import zipfile

    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        names = [
            name
            for name in archive.namelist()
            if not name.endswith("/") and not Path(name).name.startswith(".")
        ]
        if len(names) != 1:
            raise InputError(
                f"The archive must hold one table, but it holds {listing(names) or 'nothing'}. Unpack it."
            )
        with archive.open(names[0]) as stream:
            return Content(_unpacked(stream), Path(names[0]).suffix.lower())  # type: ignore[arg-type]
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(f"It cannot be read as a zip archive: {error}.") from None


def _unpacked(stream: BinaryIO) -> bytes:
    unpacked = io.BytesIO()
    try:
        while unpacked.tell() <= MAX_UNPACKED_BYTES and (block := stream.read(_BLOCK)):
            unpacked.write(block)
    except Exception as error:  # each kind of archive has errors of its own
        raise InputError(f"The archive is damaged: {error}.") from None
    if unpacked.tell() > MAX_UNPACKED_BYTES:
        raise InputError(f"It unpacks to more than {MAX_UNPACKED_BYTES >> 30} GB, which is the limit.")
    return unpacked.getvalue()


def as_utf8(data: bytes, encoding: str | None) -> tuple[bytes, list[str]]:
    """The text in UTF-8 with no byte-order mark, and a note if its encoding is a guess."""
    if encoding is None and b"\0" not in data and _is_utf8(data):
        return data.removeprefix(codecs.BOM_UTF8), []
    import chardet

    options = {"include_encodings": _ENCODINGS, "no_match_encoding": None, "compat_names": False}
    found = encoding or chardet.detect(data, max_bytes=len(data) + 1, **options)["encoding"]  # type: ignore[arg-type]
    if found is None:
        raise InputError(
            "It is not text in Unicode or Windows-1252. If it is text, name its encoding with --encoding."
        )
    try:
        text = data.decode(found).encode().removeprefix(codecs.BOM_UTF8)
    except (UnicodeError, LookupError) as error:
        raise InputError(f"It cannot be read as {found}: {error}.") from None
    guess = "Read as Windows-1252. If names or labels look wrong, give --encoding, such as cp1251 or gbk."
    return text, [guess] if found == "cp1252" and not encoding else []


def _is_utf8(data: bytes) -> bool:
    """Arrow checks the bytes where they lie, and Python would make a copy."""
    import pyarrow as pa

    ends = pa.array([0, len(data)], pa.int64()).buffers()[1]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, [None, ends, pa.py_buffer(data)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
