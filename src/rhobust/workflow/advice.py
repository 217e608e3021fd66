"""What is worth telling a person about a table and the threat that they stated for it."""

from typing import Any

import numpy as np
import pandas as pd

from rhobust._utils.errors import listing
from rhobust.threat import Threat
from rhobust.threat.region import zero_one_columns


def advice(X: Any, threat: Threat, identifiers: list[Any]) -> list[str]:
    """Sentences on identifiers, missing cells and 0/1 features."""
    notes = []
    if identifiers:
        notes.append(
            f"These columns look like identifiers, which say nothing of new rows: {listing(identifiers)}. "
            "Leave them out with --ignore."
        )
    numbers = X
    if isinstance(X, pd.DataFrame):
        numbers = X.select_dtypes(["number", "bool"]).fillna(0).to_numpy(float)
        if gaps := X.columns[X.isna().any()].tolist():
            notes.append(
                f"{int(X.isna().sum().sum()):,} cells are missing, in {listing(gaps)}. A missing number becomes the "
                "training median and is marked; missing text is a category. A missing cell stays missing under attack."
            )
    if not threat.flips and numbers.shape[1] and np.mean(zero_one_columns(numbers)) > 0.5:
        notes.append(
            "Most features are 0 or 1, and a small radius does not flip them. If an attacker can, "
            "state it with --flips K."
        )
    return notes
