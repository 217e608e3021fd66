"""``compare``: fit, and judge on held-out rows beside the usual alternatives."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from rhobust._utils.arrays import row_cells
from rhobust._utils.errors import InputError, listing
from rhobust._utils.frames import Rows, take
from rhobust._utils.labels import class_weights
from rhobust.estimators import MajorityClassWarning
from rhobust.evaluation.evaluate import evaluate
from rhobust.evaluation.report import Report
from rhobust.losses import Loss
from rhobust.models.base import FAMILIES
from rhobust.models.operating_point import check_rate
from rhobust.threat import Threat, threat_or_default
from rhobust.workflow.assessment import Assessment
from rhobust.workflow.baselines import baseline_fitters, fitted_own, in_place_of
from rhobust.workflow.choice import Settings, choose, fit_copy
from rhobust.workflow.findings import examine
from rhobust.workflow.floors import sample_floor
from rhobust.workflow.judging import (
    ALL_CORES,
    attacking_classes,
    class_names,
    honest_alarms,
    judge,
    search_share,
)
from rhobust.workflow.partition import Partition, partition
from rhobust.workflow.threads import side_by_side

#: So many held-out rows settle the few parameters of the probabilities.
CALIBRATION_ROWS = 50_000


def compare(
    X: Rows,
    y: Any,
    threat: Threat | None = None,
    *,
    model: str = "auto",
    loss: Loss | None = None,
    supremum: bool = True,
    class_weight: Any = None,
    max_false_alarms: float | None = None,
    baseline: Any = None,
    baseline_classes: Sequence[Any] | None = None,
    test_size: float = 0.25,
    test: tuple[Rows, Any] | None = None,
    group: Any = None,
    time: Any = None,
    refit: bool = False,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: Callable[[str], None] = lambda step: None,
) -> Assessment:
    """Fit a robust model and the models that people would ship in its place, and judge them on held-out rows.

    Args:
        X: a DataFrame, which may hold text and missing cells, or a dense or sparse matrix.
        model: "linear", "trees", "mlp", or "auto", which chooses between the first two on training rows.
        loss, supremum, class_weight, n_jobs: as for the estimators.
        max_false_alarms: the share of honest rows that may be refused. The baselines' thresholds are then
            moved to refuse as many held-out rows as the model does.
        baseline: a model of your own, as ``evaluate`` takes it. An unfitted one is fitted on the training rows.
        baseline_classes: the label of each class, for a baseline that knows them only as 0, 1, …
            By default they are the labels in sorted order.
        test_size: the share of rows held out. Identical rows stay on one side, unless they are very many.
        test: (X_test, y_test), to be judged on in place of a share of ``X``.
        group: a column's name, or a value per row. Rows of one group, such as a customer, stay on one side.
        time: the same for a number or a date. The latest rows are held out. A named column is no feature.
        refit: whether the returned model is fitted again on all rows. The figures are then not its own.
        progress: is told each step as it begins.
    """
    if model not in ("auto", *FAMILIES):
        raise InputError(f"The model must be one of {listing(['auto', *FAMILIES])}, not {model!r}.")
    threat = threat_or_default(threat)
    seed = random_state if isinstance(random_state, int) else check_random_state(random_state).randint(2**31)
    rows = partition(X, y, test_size, test, group, time, np.random.default_rng(seed))
    classes, sizes = np.unique(rows.y_train, return_counts=True)
    if max_false_alarms is not None:
        check_rate(max_false_alarms, threat.movers(classes))
    weights = class_weights(class_weight, classes, sizes)
    by_label = dict(zip(classes.tolist(), weights.tolist(), strict=True)) if np.ptp(weights) else None
    settings = Settings(threat, loss, supremum, class_weight, max_false_alarms, seed, n_jobs)
    own = None if baseline is None else fitted_own(baseline, rows.X_train, rows.y_train)
    own_labels = None if own is None else class_names(own, rows.y_train, baseline_classes)

    choice = None
    if model == "auto":
        progress("Choosing between a linear model and trees")
        with warnings.catch_warnings(action="ignore"):  # they would speak of models that nobody gets
            choice = choose(settings, rows.X_train, rows.y_train, by_label, rows.training_groups)
    estimator = settings.estimator(choice.kind if choice else model)
    progress("Fitting the robust model")
    fitted, remarks = _fit_noting_warnings(estimator, rows.X_train, rows.y_train, rows.training_groups)
    progress("Evaluating on the held-out rows")
    report = evaluate(fitted, rows.X_test, rows.y_test, progress=False, n_jobs=ALL_CORES)
    findings = examine(rows.X_train, rows.y_train, report.X, threat, report.translation.allowances())
    progress("Fitting and evaluating the baselines, and finding the error floor")
    with warnings.catch_warnings(action="ignore"):  # the report's notes name unseen categories
        rate = _matching_rate(fitted, report)
        judged = partial(judge, X=report.X, y=rows.y_test, threat=report.threat, rate=rate, earlier=report)
        baselines = {} if own is None else {"own": judged(own, labels=own_labels)}
        fitters = baseline_fitters(fitted, rows.X_train, rows.y_train, weights, seed)
        names, share = list(fitters), search_share(len(rows.test))

        def rival(name: str) -> Report:
            model = fitters.pop(name)()  # which frees the rows that only this one needs
            return judged(in_place_of(fitted, model), share=share)

        steps = [partial(rival, name) for name in names]
        others: list[Callable[[], Any]] = [
            lambda: report.one_lie,
            partial(sample_floor, report),
            partial(_calibrate, fitted, rows),
        ]
        *reports, _, floor, _ = side_by_side([*steps, *others], len(rows.y) * row_cells(report.case.X))
        baselines |= zip(names, reports, strict=True)
    final = fitted
    if refit:
        progress("Fitting again on all rows")
        final = _fit_noting_warnings(estimator, rows.X, rows.y, rows.groups)[0]
    result = Assessment(
        model=final,
        report=report,
        remarks=remarks,
        baselines=baselines,
        floor=floor,
        class_weights=by_label,
        train=rows.train,
        test=rows.test,
        split=rows.method,
        judged=fitted,
        choice=choice,
        findings=findings,
    )
    final.fitted_on_ = result.fitted_on
    return result


def _fit_noting_warnings(estimator: Any, X: Rows, y: Any, groups: Any) -> tuple[Any, list[str]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", MajorityClassWarning)  # the verdict says it
        fitted = fit_copy(estimator, X, y, groups)
    return fitted, list(dict.fromkeys(str(warning.message) for warning in caught))


def _calibrate(fitted: Any, rows: Partition) -> None:
    """Fit the probabilities on the held-out rows of the classes that the model knows."""
    known = rows.test[np.isin(rows.y_test, fitted.classes_)]
    known = known[:: max(1, len(known) // CALIBRATION_ROWS)]
    if len(np.unique(rows.y[known])) > 1:
        fitted.calibrate(take(rows.X, known), rows.y[known])


def _matching_rate(fitted: Any, report: Report) -> float | None:
    """The share of honest rows that a baseline may refuse: as many as the model does, or was allowed to."""
    point = getattr(fitted, "estimator_", fitted).operating_point_
    if point is None:
        return None
    refused = honest_alarms(report, attacking_classes(report)) > 0
    return max(point.allowed, refused.mean() if len(refused) else 0)
