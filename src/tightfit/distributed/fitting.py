"""`fit` and `verify`: which module handles each estimator, and what they all share."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_columns
from tightfit.core.estimator import all_or_nothing
from tightfit.core.names import resolve
from tightfit.core.parameters import check_tol
from tightfit.core.progress import Progress
from tightfit.core.types import Data
from tightfit.diagnostics.verification import at_verifiers_bar
from tightfit.distributed.blocks import Target, in_row_blocks, no_rows
from tightfit.distributed.passes import BlockedTable
from tightfit.distributed.rows import DaskRows
from tightfit.proof.certificate import Certificate

Estimator = TypeVar("Estimator")

# What each estimator's y holds, and the module with its `fit` and `verify`. None stands for the
# estimator's own `_fit_rows` and `_certify_rows`, which take any `RowSource`.
_HANDLERS: dict[str, tuple[str | None, Target]] = {
    "LinearRegression": (None, "numbers"),
    "Ridge": (None, "numbers"),
    "Lasso": (None, "numbers"),
    "ElasticNet": (None, "numbers"),
    "LogisticRegression": (None, "labels"),
    "PoissonRegressor": (None, "numbers"),
    "GammaRegressor": (None, "numbers"),
    "TweedieRegressor": (None, "numbers"),
    "LinearSVC": (None, "labels"),
    "SVC": ("svc", "labels"),
    "PCA": ("pca", "none"),
    "LinearDiscriminantAnalysis": ("discriminant", "labels"),
    "QuadraticDiscriminantAnalysis": ("discriminant", "labels"),
    "GaussianNB": (None, "labels"),
    "MultinomialNB": (None, "labels"),
    "BernoulliNB": (None, "labels"),
    "CategoricalNB": (None, "labels"),
}


def fit(estimator: Estimator, X: Data, y: Data = None, *, sample_weight: Data = None) -> Estimator:
    """Fit an estimator to a Dask array or frame, and certify it over all rows.

    The work runs on the current Dask `Client`, or on local threads where there is none.

    Parameters
    ----------
    estimator : estimator
        One of tightfit's linear models, SVC, PCA, a discriminant or naive Bayes. It is fitted in
        place and returned. A fit that fails leaves it as it was.
    X : Dask array or frame
        It is read once for each pass, unless it has been persisted.
    y, sample_weight : Dask array, series or frame
        With the same rows as X, in the same order.
    """
    _require_known("fit", estimator)
    _fit(estimator, X, y, sample_weight)
    return estimator


def verify(
    model: Any, X: Data, y: Data = None, *, sample_weight: Data = None, tol: float | None = None
) -> Certificate:
    """`tightfit.verify` for a Dask array or frame. The model may have been fitted anywhere."""
    tol = None if tol is None else check_tol(tol)
    _require_known("verify", model)
    check_is_fitted(model)

    def certify(judged: Any) -> Certificate:
        handle, rows = _prepare(judged, X, y, sample_weight, reset=False)
        return _stamped(handle(rows, tol), rows)

    with np.errstate(all="ignore"):
        return at_verifiers_bar(model, tol, certify)


@all_or_nothing
def _fit(model: Any, X: Data, y: Data, sample_weight: Data) -> None:
    with np.errstate(all="ignore"):
        handle, rows = _prepare(model, X, y, sample_weight, reset=True)
        handle(rows)
    model.certificate_ = _stamped(model.certificate_, rows)


def _stamped(certificate: Certificate, rows: DaskRows) -> Certificate:
    return certificate._with(rows=sum(rows.sizes), passes=rows.table.passes)


def _require_known(action: str, model: Any) -> None:
    kind = type(model)
    name = kind.__name__
    # A subclass may have another objective.
    if name not in _HANDLERS or kind is not resolve(name):
        raise TypeError(
            f"distributed.{action} cannot take {kind.__module__.split('.')[0]}'s {name}. It takes "
            f"tightfit's {', '.join(_HANDLERS)}."
        )


def _prepare(
    model: Any, X: Data, y: Data, sample_weight: Data, *, reset: bool
) -> tuple[Callable[..., Any], DaskRows]:
    """The function that fits (with `reset`) or verifies, and the rows to give it."""
    name = type(model).__name__
    module, target = _HANDLERS[name]
    if target == "none" and sample_weight is not None:
        raise ValueError(f"{name} is fitted without sample_weight.")
    if target != "none" and y is None:
        raise ValueError(f"{name} needs y.")
    X = in_row_blocks(X)
    check_columns(model, no_rows(X), reset=reset)
    progress = Progress(name, getattr(model, "verbose", False))
    table = BlockedTable(X, None if target == "none" else y, sample_weight, target, progress)
    rows = DaskRows(table)
    if module is not None:
        handler = import_module(f"tightfit.distributed.{module}")
        return partial(handler.fit if reset else handler.verify, model), rows
    rows = rows.with_classes(model, reset=reset) if target == "labels" else rows
    return model._fit_rows if reset else model._certify_rows, rows
