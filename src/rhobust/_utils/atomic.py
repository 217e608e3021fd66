"""Writing a file whole or not at all."""

import os
import secrets
import stat
from pathlib import Path

from rhobust._utils.errors import InputError

ANYONE_MAY_WRITE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def check_writable(path: str | Path) -> None:
    """Refuse a destination that cannot be written, before the work that would fill it."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        mode = None
    except OSError as error:  # such as a loop of links, or too long a name
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    if mode is not None and stat.S_ISDIR(mode):
        raise InputError(f"{path} is a folder. Give the name of a file.")
    # Replacing a file needs no leave to write to it, and root needs none at all, so its mode is asked too.
    if mode is not None and not (mode & ANYONE_MAY_WRITE and os.access(path, os.W_OK)):
        raise InputError(f"Cannot write {path}: it is read-only. Choose another name.")
    if mode is None or stat.S_ISREG(mode):
        folder = Path(os.path.realpath(path)).parent
        if not folder.is_dir():
            raise InputError(f"Cannot write {path}: the folder {folder} does not exist.")
        if not os.access(folder, os.W_OK):
            raise InputError(f"Cannot write {path}: the folder {folder} is read-only.")


def write_atomically(path: str | Path, content: bytes) -> None:
    """Put ``content`` at ``path``. If anything fails, a file that was there is as it was."""
    check_writable(path)
    path = Path(path)
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        path.write_bytes(content)
        return
    path = path.resolve()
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
