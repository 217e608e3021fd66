"""XGBoost's and LightGBM's model files, told by their first bytes. Nothing is ever unpickled."""

import os
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rhobust._utils.errors import InputError
from rhobust.models.base import Classifier

_HEAD = 256
#: XGBoost writes JSON or UBJSON whose first key is "learner", and LightGBM text whose first line is "tree".
_LIBRARIES = {
    "XGBoost": re.compile(rb'\s*\{(\s*"|L\0{7}\x07|[iU]\x07)learner'),
    "LightGBM": re.compile(rb"tree\r?\n"),
}
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")


def open_model(name: str | os.PathLike, X: Any) -> Classifier | None:
    """The classifier in a file, for rows like ``X``, or None if the file is not of either library."""
    path = Path(name)
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(_HEAD)
    for library, start in _LIBRARIES.items():
        if start.match(head):
            return _load(library, path, X)
    if _PICKLE.match(head) or path.suffix.lower() in _PICKLE_SUFFIXES:
        raise InputError(
            f"{path} is a pickle, which can run any code, so rhobust does not open it. Save the model with "
            "XGBoost's or LightGBM's save_model, or load it yourself and pass it to rhobust.evaluate."
        )
    return None


def _load(library: str, path: Path, X: Any) -> Classifier:
    package = library.lower()
    if find_spec(package) is None:
        raise InputError(
            f"{path} is a model of {library}, which is not installed. Run `pip install {package}`."
        )
    reader = import_module(f"{__package__}.{package}")
    try:
        return reader.BoosterClassifier.load(path.read_bytes(), X)
    except InputError:
        raise
    except Exception as error:  # LightGBM's own error has no narrower parent
        reason = str(error).partition("\n")[0]
        raise InputError(f"{library} cannot open {path}: {reason}") from error
