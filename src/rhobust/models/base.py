"""What every family of model offers, and the one table of families.

A family is a package with four functions, whose own import costs next to nothing:

``adapt(model, X) -> Classifier | None``
    For what is not a scikit-learn classifier (a Torch module, a booster, the path of a model file), an object
    that runs the user's own model on rows like ``X``. None if the model is not of this family's kind.
``read(classifier) -> Snapshot | None``
    The classifier as plain data. None if it is not of this family's kind. ``UnreadableError`` if it is, but
    cannot be read exactly.
``estimator_class() -> type``
    The family's own robust estimator.
``from_data(data) -> Snapshot``
    That estimator's snapshot again, from what its ``to_data`` gave.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, Protocol

import numpy as np

from rhobust._utils.arrays import Array, Matrix
from rhobust.models.features import FeatureMap
from rhobust.threat import Region

#: Each family's package, by the name that ``--model`` and model files give it.
FAMILIES = {
    "linear": "rhobust.models.linear",
    "trees": "rhobust.models.trees",
    "mlp": "rhobust.models.network",
}


def family(name: str) -> ModuleType:
    """The package of one family."""
    return import_module(FAMILIES[name])


def families() -> Iterator[ModuleType]:
    """Each family's package in turn."""
    return map(family, FAMILIES)


class UnreadableError(Exception):
    """No proof can be given for this model. The message is a clause that follows "No certificate: "."""


class Classifier(Protocol):
    """The user's own model as it really runs, against which every snapshot is held."""

    classes_: Array

    def predict(self, X: Any) -> Array: ...


@dataclass(frozen=True, eq=False)
class Case:
    """Labelled rows facing an attacker.

    Attributes:
        X: flat, finite rows: a float32 or float64 array, or a CSR matrix. Never written to.
        labels: each row's position among the model's classes.
        region: what one row can be turned into.
        movers: for each class, whether its rows may change.
    """

    X: Matrix
    labels: Array
    region: Region
    movers: Array

    def take(self, rows: Array | slice) -> "Case":
        """The same case on some of the rows."""
        return replace(self, X=self.X[rows], labels=self.labels[rows])


@dataclass(frozen=True)
class Effort:
    """How much work a search may do.

    Attributes:
        attack, certify: whether wrong inputs, and proofs, are wanted. An exact method may give both anyway.
        deadline: when to stop, by ``time.monotonic``. None is a fixed and repeatable amount of work.
        progress: whether to show progress on standard error. None shows it on a terminal.
        n_jobs: how many joblib workers may share the rows.
        share: how much of the fixed amount of work a tree search may do.
    """

    attack: bool = True
    certify: bool = True
    deadline: float | None = None
    progress: bool | None = None
    n_jobs: int | None = None
    share: float = 1.0

    @property
    def seconds_left(self) -> float:
        return math.inf if self.deadline is None else max(0.0, self.deadline - time.monotonic())


@dataclass(frozen=True, eq=False)
class Found:
    """Allowed inputs that a search found: ``inputs[i]`` belongs to the row ``rows[i]``, and ``rows`` rises."""

    rows: Array
    inputs: Matrix

    def only(self, keep: Array) -> "Found":
        """The inputs of a mask, which are not copied if they are all."""
        return self if keep.all() else Found(self.rows[keep], self.inputs[np.flatnonzero(keep)])


@dataclass(frozen=True, eq=False)
class MarginBounds:
    """Where each row's worst margin lies. A margin is the label's score less the best rival's; 0 is an error.

    Attributes:
        clean: the margin of the row as it stands. 0 or less is wrong.
        lower: at most the worst margin, with the model's own rounding allowed for. Above 0 is safe.
            None where nothing is proved.
        upper: the margin of the best input in hand, so at most ``clean``. 0 or less is broken.
            None without an attack.
        found: an input for each row that is right as it stands and broken. None if ``Snapshot.inputs`` makes
            them on demand.
        notes: sentences that the reader of the report must see.
    """

    clean: Array
    lower: Array | None
    upper: Array | None
    found: Found | None
    notes: tuple[str, ...] = ()


class Snapshot(ABC):
    """A model as immutable, picklable data that shares no memory with the model that it was read from.

    Attributes:
        n_features: the width of the flat rows that it takes.
        shape: the shape of one row, where that is not flat.
        categories: for a model that takes a DataFrame's categories itself, {feature: its categories}. The
            feature's value is then the position in that list, and NaN for any other cell.
        takes_missing: whether the model has its own rule for NaN, which ``behind`` then builds in.
        scores_in_threads: whether several threads may ask for ``scores`` at once, and gain by it.
        breaks_in_one_pass: whether ``breaking`` costs about as much as ``bound``, and is no search.
    """

    n_features: int
    shape: tuple[int, ...] | None = None
    categories: dict[int, list[Any]] | None = None
    takes_missing: bool = False
    scores_in_threads: ClassVar[bool] = False
    breaks_in_one_pass: ClassVar[bool] = False

    @abstractmethod
    def scores(self, X: Matrix) -> Array:
        """One score for each row and class; the highest is the prediction. Two classes have two columns."""

    @abstractmethod
    def bound(self, case: Case, effort: Effort) -> MarginBounds:
        """Bound each row's worst margin. ``UnreadableError`` if this kind of threat is beyond the family."""

    @abstractmethod
    def behind(self, features: FeatureMap) -> "Snapshot":
        """The model that applies ``features`` and then this one. ``UnreadableError`` if that is not exact."""

    @abstractmethod
    def shifted(self, offsets: Array) -> "Snapshot":
        """The model with ``offsets`` added to the classes' scores, which is what a decision threshold does."""

    @abstractmethod
    def describe(self) -> str:
        """What it is in a few words, such as "200 trees of up to 64 leaves"."""

    def to_data(self) -> dict[str, Any]:
        """Lists and numbers for a model file, from which the family's estimator can ``restore`` itself."""
        raise NotImplementedError

    def rounding(self, X: Matrix) -> Array | float:
        """For each row, how far the real model's arithmetic may take a margin from that of ``scores``."""
        return 0.0

    def probability(self, scores: Array) -> Array:
        """For two classes, the model's own probability of the second, from that class's score less the first's.

        It never falls as the score rises. Thresholds and calibration on ``predict_proba`` are read through it.
        """
        raise UnreadableError("it is not known how this model turns its scores into probabilities")

    def inputs(self, case: Case) -> Matrix:
        """The worst input of each row, for a family whose ``bound`` leaves ``found`` out."""
        raise NotImplementedError

    #: Where the family can give them: for each row the least value of the region's dial that breaks it (0 if
    #: it is wrong, inf if none does, never too high) and, if the flag is set, the inputs that do it.
    breaking: Callable[[Case, bool], tuple[Array, Found | None]] | None = None


def runs_as(model: object, kind: type) -> bool:
    """Whether ``model`` is a ``kind`` in which neither a subclass nor the object replaces a method but ``fit``."""
    if not isinstance(model, kind):
        return False
    additions = [vars(model), *(vars(parent) for parent in type(model).__mro__ if parent not in kind.__mro__)]
    harmless = ("fit", "score", "__init__", "__repr__", "__sklearn_tags__")
    replaced = {name for addition in additions for name in addition if callable(getattr(kind, name, None))}
    return all(name in harmless or name.endswith("_request") for name in replaced)


def layers_from_data(data: dict[str, Any]) -> list[tuple[Array, Array]]:
    """The weights and offsets that a model file holds for a linear model or a network."""
    return [
        (np.array(layer["weights"], float), np.array(layer["offsets"], float)) for layer in data["layers"]
    ]


def class_scores(scores: Array) -> Array:
    """Scores as (rows, classes). A single score f stands for the two scores 0 and f."""
    scores = scores.reshape(len(scores), -1)
    return np.column_stack([np.zeros(len(scores)), scores[:, 0]]) if scores.shape[1] == 1 else scores


def least_margins(scores: Array, labels: Array) -> Array:
    """Each row's score for its label less its highest other score.

    >>> least_margins(np.array([[1.0, 4.0, 3.0]]), np.array([1])).tolist()
    [1.0]
    """
    scores = class_scores(scores)
    own = np.arange(scores.shape[1]) == labels[:, None]
    return scores[own] - np.where(own, -np.inf, scores).max(axis=1)
