"""Writing a file whole or not at all."""

import os
import secrets
from pathlib import Path

from rhobust._utils.errors import InputError


def check_writable(path: str | Path) -> None:
    """Refuse a destination that cannot be written, before the work that would fill it."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")


def write_atomically(path: str | Path, content: bytes) -> None:
    """Put ``content`` at ``path``. If anything fails, a file that was there is as it was."""
    check_writable(path)
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device cannot be replaced
        Path(path).write_bytes(content)
        return
    path = Path(path).resolve()
    draft = path.with_name(f".rhobust-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)
