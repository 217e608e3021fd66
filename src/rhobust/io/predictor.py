"""A model file opened only to predict. It does without scikit-learn, whose import would take most of the time."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rhobust._utils.arrays import Array
from rhobust._utils.errors import InputError
from rhobust.io.dataset import Source, Table
from rhobust.io.documents import layout_of, opened_document, python_source, source_in
from rhobust.models.base import Snapshot, family
from rhobust.models.probabilities import ProbabilityMap
from rhobust.tabular.layout import Layout


@dataclass(frozen=True, eq=False)
class Predictor:
    """What a model file holds for predicting. ``layout`` is None for a model that was fitted on a plain matrix."""

    source: Source
    layout: Layout | None
    snapshot: Snapshot
    classes: Array
    probabilities: ProbabilityMap | None

    @classmethod
    def open(cls, path: str | Path) -> "Predictor":
        with opened_document(path) as document:
            *front, step = document["steps"]
            layout = layout_of(front[0]) if front else None
            snapshot = family(step["type"]).from_data(step["model"])
            names = layout.names if layout else step["columns"]
            source = source_in(document) or python_source(names, snapshot.n_features, layout)
            probabilities = step["extras"].get("probabilities")
            return cls(
                source,
                layout,
                snapshot,
                np.array(step["classes"]),
                probabilities and ProbabilityMap(**probabilities),
            )

    def scores(self, table: Table) -> tuple[Array, list[str]]:
        """One score for each row and class, and notes on the categories that the model has no place for."""
        if self.layout is None:
            return self.snapshot.scores(table.numbers("this model", self.snapshot.takes_missing)), []
        reading = self.layout.read(table.X.set_axis(self.layout.names, axis=1))
        if self.snapshot.scores_in_threads:
            parts = reading.in_parallel(self.snapshot.scores)
        else:
            parts = list(map(self.snapshot.scores, reading.matrices()))
        return np.concatenate(parts), reading.notes

    def columns(self, scores: Array, with_scores: bool, with_probabilities: bool) -> dict[str, Array]:
        """``prediction`` and, if asked, ``probability_LABEL``, and ``score`` or ``score_LABEL``.

        Two classes have one score, which is above 0 for the second.
        """
        columns = {"prediction": pd.Categorical.from_codes(scores.argmax(axis=1), self.classes)}
        if with_probabilities:
            if self.probabilities is None:
                raise InputError("This model was saved without probabilities. Fit it again.")
            columns |= self._by_class("probability", self.probabilities(scores))
        if with_scores:
            columns |= (
                {"score": scores[:, 1] - scores[:, 0]}
                if len(self.classes) == 2
                else self._by_class("score", scores)
            )
        return columns

    def _by_class(self, title: str, values: Array) -> dict[str, Array]:
        return {f"{title}_{label}": column for label, column in zip(self.classes, values.T, strict=True)}
