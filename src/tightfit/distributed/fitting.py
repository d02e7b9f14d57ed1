"""`fit` and `verify`: which estimators they take, and how the rows reach them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from sklearn.utils import column_or_1d, get_tags
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_columns
from tightfit.core.estimator import all_or_nothing
from tightfit.core.names import resolve
from tightfit.core.parameters import check_tol
from tightfit.core.progress import Progress
from tightfit.core.types import Data
from tightfit.diagnostics.verification import at_verifiers_bar
from tightfit.distributed.blocks import Block, Target, in_row_blocks, no_rows
from tightfit.distributed.passes import BlockedTable
from tightfit.distributed.rows import DaskRows, require_narrow
from tightfit.proof.certificate import Certificate

Estimator = TypeVar("Estimator")

# What each estimator's y holds. All but SVC have `_fit_rows` and `_certify_rows` for any source.
_TARGETS: dict[str, Target] = {
    "LinearRegression": "numbers",
    "Ridge": "numbers",
    "Lasso": "numbers",
    "ElasticNet": "numbers",
    "LogisticRegression": "labels",
    "PoissonRegressor": "numbers",
    "GammaRegressor": "numbers",
    "TweedieRegressor": "numbers",
    "LinearSVC": "labels",
    "SVC": "labels",
    "PCA": "none",
    "LinearDiscriminantAnalysis": "labels",
    "QuadraticDiscriminantAnalysis": "labels",
    "GaussianNB": "labels",
    "MultinomialNB": "labels",
    "BernoulliNB": "labels",
    "CategoricalNB": "labels",
}
# These send a covariance from each block. A linear model's design matrix checks its own width.
_BY_COVARIANCE = ("PCA", "LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis")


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
    if name not in _TARGETS or kind is not resolve(name):
        raise TypeError(
            f"distributed.{action} cannot take {kind.__module__.split('.')[0]}'s {name}. It takes "
            f"tightfit's {', '.join(_TARGETS)}."
        )


def _prepare(
    model: Any, X: Data, y: Data, sample_weight: Data, *, reset: bool
) -> tuple[Callable[..., Any], DaskRows]:
    """The function that fits (with `reset`) or verifies, and the rows to give it."""
    name = type(model).__name__
    target = _TARGETS[name]
    if target == "none" and sample_weight is not None:
        raise ValueError(f"{name} is fitted without sample_weight.")
    if target != "none" and y is None:
        raise ValueError(f"{name} needs y.")
    X = in_row_blocks(X)
    check_columns(model, no_rows(X), reset=reset)
    progress = Progress(name, getattr(model, "verbose", False))
    table = BlockedTable(X, None if target == "none" else y, sample_weight, target, progress)
    rows = DaskRows(table)
    if name == "SVC":
        from tightfit.distributed import svc

        return partial(svc.fit if reset else svc.verify, model), rows
    if name in _BY_COVARIANCE:
        require_narrow(model.n_features_in_)
    tags = get_tags(model)
    if not tags.input_tags.sparse:
        rows = rows.then(partial(_require_dense, name))
    if target == "numbers" and not tags.target_tags.multi_output:
        rows = rows.then(lambda block: replace(block, y=column_or_1d(block.y)))
    rows = rows.with_classes(model, reset=reset) if target == "labels" else rows
    return model._fit_rows if reset else model._certify_rows, rows


def _require_dense(name: str, block: Block) -> Block:
    if sparse.issparse(block.X):
        raise TypeError(f"Sparse blocks were passed, but {name} needs dense rows.")
    return block
