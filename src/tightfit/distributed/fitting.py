"""`fit` and `verify`: which module handles each estimator, and what they all share."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from tightfit.core.estimator import all_or_nothing
from tightfit.core.names import resolve
from tightfit.core.parameters import check_tol
from tightfit.core.progress import Progress
from tightfit.core.types import Data
from tightfit.distributed.blocks import Target, in_row_blocks, no_rows
from tightfit.distributed.rows import Rows
from tightfit.proof.certificate import Certificate

Estimator = TypeVar("Estimator")

# Each estimator's module, which has its `fit` and `verify`, and what its y holds.
_HANDLERS: dict[str, tuple[str, Target]] = {
    "LinearRegression": ("ridge", "numbers"),
    "Ridge": ("ridge", "numbers"),
    "Lasso": ("lasso", "numbers"),
    "ElasticNet": ("lasso", "numbers"),
    "LogisticRegression": ("logistic", "labels"),
    "LinearSVC": ("linear_svc", "labels"),
    "SVC": ("svc", "labels"),
    "PCA": ("pca", "none"),
    "LinearDiscriminantAnalysis": ("discriminant", "labels"),
    "QuadraticDiscriminantAnalysis": ("discriminant", "labels"),
    "GaussianNB": ("naive_bayes", "labels"),
    "MultinomialNB": ("naive_bayes", "labels"),
    "BernoulliNB": ("naive_bayes", "labels"),
    "CategoricalNB": ("naive_bayes", "labels"),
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
    handle, rows = _prepare("verify", model, X, y, sample_weight)
    with np.errstate(all="ignore"):
        return rows.stamped(handle(model, rows, tol))


@all_or_nothing
def _fit(model: Any, X: Data, y: Data, sample_weight: Data) -> None:
    handle, rows = _prepare("fit", model, X, y, sample_weight)
    with np.errstate(all="ignore"):
        handle(model, rows)
    model.certificate_ = rows.stamped(model.certificate_)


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
    action: str, model: Any, X: Data, y: Data, sample_weight: Data
) -> tuple[Callable[..., Any], Rows]:
    name = type(model).__name__
    module, target = _HANDLERS[name]
    if target == "none" and sample_weight is not None:
        raise ValueError(f"{name} is fitted without sample_weight.")
    if target != "none" and y is None:
        raise ValueError(f"{name} needs y.")
    if action == "verify":
        check_is_fitted(model)
    X = in_row_blocks(X)
    validate_data(model, no_rows(X), reset=action == "fit", skip_check_array=True)
    progress = Progress(name, getattr(model, "verbose", False))
    rows = Rows(X, None if target == "none" else y, sample_weight, target, progress)
    return getattr(import_module(f"tightfit.distributed.{module}"), action), rows
