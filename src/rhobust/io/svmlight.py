"""Sparse rows in the svmlight format."""

import io
import re

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Matrix
from rhobust._utils.errors import InputError
from rhobust._utils.spellings import respelled
from rhobust.io.dataset import Source, Table

#: Up to this many features, each has a column whether or not a row holds it.
_MANY_FEATURES = 1 << 18


def is_svmlight(text: bytes) -> bool:
    """Whether the first line that holds more than a label is a number and then index:value pairs."""
    for line in text[:1_000_000].decode(errors="ignore").splitlines():
        words = line.partition("#")[0].split()
        pairs = words[1:50] if words and re.fullmatch(r"[+-]?[\d.]+([eE][+-]?\d+)?", words[0]) else words[:50]
        if pairs:
            return all(re.fullmatch(r"(qid|\d+):[-+\w.]+", word) for word in pairs)
    return False


def read_svmlight(content: str, like: Source | None) -> Table:
    """The table. Features count from 1 unless some row has a feature 0."""
    from scipy import sparse
    from sklearn.datasets import load_svmlight_file

    if like is not None and like.indices is None:
        raise InputError("It is an svmlight file, but the model was fitted on named columns.")
    rows = [
        (number, line)
        for number, raw in enumerate(content.splitlines(), 1)
        if (line := raw.partition("#")[0].strip())
    ]
    labels = [line.split(None, 1)[0] for _, line in rows]
    body = "\n".join(
        line if ":" not in label else f"0 {line}" for (_, line), label in zip(rows, labels, strict=True)
    )
    try:
        X = load_svmlight_file(io.BytesIO(body.encode()), zero_based=True)[0]
    except (ValueError, OverflowError) as error:
        raise InputError(f"It cannot be read as svmlight: {error}") from None
    lines = np.array([number for number, _ in rows])
    if not np.isfinite(X.data).all():
        row = np.searchsorted(X.indptr, np.isfinite(X.data).argmin(), "right") - 1
        raise InputError(f"Line {lines[row]} holds a value that is not finite.")
    source = like or _source(X)
    assert source.indices is not None
    first, stop = source.indices
    features = np.arange(first, stop) if source.features is None else np.array(source.features)
    places = np.searchsorted(features, X.indices).clip(max=len(features) - 1)
    known = features[places] == X.indices
    rows_of_cells = np.repeat(np.arange(X.shape[0], dtype=np.int32), np.diff(X.indptr))
    cells = (X.data[known], (rows_of_cells[known], places[known].astype(np.int32)))
    unknown = len(np.unique(X.indices[~known]))
    notes = [f"{unknown:,} features are unknown to the model, and have no weight."] if unknown else []
    y = respelled(pd.Series(labels)).to_numpy(dtype=str)
    return Table(sparse.csr_array(cells, (X.shape[0], len(features))), y, lines, source, notes)


def _source(X: Matrix) -> Source:
    """Of very many features that are mostly in no row, as hashing gives them, only the others become columns."""
    used = np.unique(X.indices)
    if not len(used):
        raise InputError("It has no features.")
    is_hollow = X.shape[1] > max(_MANY_FEATURES, 2 * len(used))
    return Source(indices=(int(used[0] > 0), X.shape[1]), features=used.tolist() if is_hollow else None)
