"""Sparse rows in the svmlight format."""

import io
import re

import numpy as np
import pandas as pd
from scipy import sparse

from rhobust._utils.errors import InputError
from rhobust._utils.spellings import respelled
from rhobust.io.dataset import Source, Table

MAX_SPARSE_FEATURES = 20_000_000


def is_svmlight(content: str) -> bool:
    """Whether the first line that holds more than a label is made of index:value pairs."""
    for line in content[:1_000_000].splitlines():
        words = line.partition("#")[0].split()
        if len(words) > 1 or (words and not re.fullmatch(r"[+-]?[\d.]+", words[0])):
            return all(re.fullmatch(r"(qid|\d+):[-+\w.]+", word) for word in words[1:50] or words)
    return False


def read_svmlight(content: str, like: Source | None) -> Table:
    """The table. Features count from 1 unless some row has a feature 0."""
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
    for cell in np.flatnonzero(~np.isfinite(X.data)):
        raise InputError(
            f"Line {lines[np.searchsorted(X.indptr, cell, 'right') - 1]} holds a value that is not finite."
        )
    first, stop = like.indices if like and like.indices else (int(X.indices.all()), X.shape[1])
    if stop > MAX_SPARSE_FEATURES:
        raise InputError(f"It has {stop:,} features, and the limit is {MAX_SPARSE_FEATURES:,}.")
    unknown = len(np.unique(X.indices[(X.indices < first) | (X.indices >= stop)]))
    X = sparse.csr_array((X.data, X.indices, X.indptr), (X.shape[0], max(stop, X.shape[1])))[:, first:stop]
    notes = [f"{unknown:,} features are unknown to the model, and have no weight."] if unknown else []
    y = respelled(pd.Series(labels)).to_numpy(dtype=str)
    return Table(X, y, lines, Source(indices=(first, stop)), notes)
