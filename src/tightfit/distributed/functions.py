"""The public functions: which estimators they take, and how the blocks of rows reach them."""

import copy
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
from tightfit.core.parameters import check_choice, check_tol
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data
from tightfit.diagnostics.verification import at_verifiers_bar
from tightfit.distributed.blocks import (
    Block,
    BlockedTable,
    Target,
    columns_of,
    in_row_blocks,
    is_frame,
    lazy_blocks,
    no_rows,
    require_columns,
)
from tightfit.distributed.rows import DaskRows
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.row_source import require_narrow
from tightfit.proof.certificate import Certificate

Estimator = TypeVar("Estimator")

# What each estimator's y holds. All but SVC and boosting have `_fit_rows` and `_certify_rows`.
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
    "HistGradientBoostingClassifier": "labels",
    "HistGradientBoostingRegressor": "numbers",
}
# These send a covariance from each block. A linear model's design matrix checks its own width.
_BY_COVARIANCE = ("PCA", "LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis")
_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


def fit(estimator: Estimator, X: Data, y: Data = None, *, sample_weight: Data = None) -> Estimator:
    """Fit an estimator to a Dask array or frame, and certify it over all rows.

    The work runs on the current Dask `Client`, or on local threads where there is none.

    Parameters
    ----------
    estimator : estimator
        One of tightfit's linear models, SVC, PCA, a discriminant, naive Bayes or histogram
        boosting. It is fitted in place and returned. A fit that fails leaves it as it was.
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
    """Work a model's certificate out afresh on a Dask array or frame, as `tightfit.verify` does.

    Parameters
    ----------
    model : estimator
        A fitted model of a kind that `fit` takes. It may have been fitted anywhere.
    X : Dask array or frame
        The rows to check it on.
    y, sample_weight : Dask array, series or frame
        Their targets and weights, in the same order.
    tol : float, optional
        The tolerance to certify to. By default it is that of the model's class.
    """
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
    some_rows = certificate.details.get("source") == "validation"
    n_rows = certificate.details["rows"] if some_rows else sum(rows.table.sizes)
    return certificate._with(rows=n_rows, passes=rows.table.passes)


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
    reader, y = None, None if target == "none" else y
    if boosted := name.startswith("HistGradientBoosting"):
        from tightfit.distributed import boosting

        reader = boosting.reader(model, X, reset)
    rows = DaskRows(BlockedTable(X, y, sample_weight, target, progress, reader))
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
    if boosted:
        return partial(boosting.fit if reset else boosting.verify, model), rows
    return model._fit_rows if reset else model._certify_rows, rows


def _require_dense(name: str, block: Block) -> Block:
    if sparse.issparse(block.X):
        raise TypeError(f"Sparse blocks were passed, but {name} needs dense rows.")
    return block


def predict(model: Any, X: Data, *, method: str = "predict") -> Data:
    """A fitted model's predictions for a Dask array or frame. Nothing is computed yet.

    Parameters
    ----------
    model : estimator
        Any fitted model or pipeline.
    X : Dask array or frame
        The rows. An array gives an array, and a frame gives a series or frame with the same index.
    method : "predict", "predict_proba", "predict_log_proba" or "decision_function"
        The model's method to call on each block of rows.
    """
    return _map(model, check_choice("method", method, _METHODS), X)


def transform(model: Any, X: Data) -> Data:
    """A fitted model's `transform` of a Dask array or frame. Nothing is computed yet.

    Parameters
    ----------
    model : estimator
        Any fitted transformer.
    X : Dask array or frame
        The rows. An array gives an array, and a frame gives a series or frame with the same index.
    """
    return _map(model, "transform", X)


def _map(model: Any, method: str, X: Data) -> Data:
    X = in_row_blocks(X)
    from dask.delayed import delayed

    check_is_fitted(model)
    if not hasattr(model, method):
        raise TypeError(f"This {type(model).__name__} has no method {method}.")
    try:
        apply = _Method(model, method, _made_up_row(X))
    except (ValueError, TypeError):
        # That row will not do for a pipeline that takes only known categories, or logarithms.
        blocks = (block.compute() for block in lazy_blocks(X))
        row = next((block[:1] for block in blocks if block.shape[0]), None)
        if row is None:
            raise
        apply = _Method(model, method, row)
    # One task holds the model, so that it is sent once to each worker.
    held, empty = delayed(apply, traverse=False, pure=False), apply(no_rows(X))
    if is_frame(X):
        return X.map_partitions(_apply, held, meta=empty)
    shape = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (X.chunks[0], empty.shape[1:])}
    return X.map_blocks(_apply, held, meta=empty, dtype=empty.dtype, **shape)


def _made_up_row(X: Data) -> Data:
    """A frame's columns keep their types, since a transformer may hand some on as they are."""
    if not is_frame(X):
        return np.zeros((1, X.shape[1]))
    from dask.dataframe.api import meta_nonempty

    return meta_nonempty(no_rows(X))[:1]


class _Method:
    """It has its own copy of the model, which a later fit cannot change."""

    def __init__(self, model: Any, method: str, row: Data) -> None:
        self._model, self._method = copy.deepcopy(model), method
        if hasattr(self._model, "n_jobs"):
            # Dask runs a task on each core.
            self._model.n_jobs = 1
        # One row shows the result's type and width, and whether the columns are the model's.
        self._empty, self._columns = self._compute(row)[:0], columns_of(row)

    def __call__(self, block: Data) -> Data:
        if block.shape[0]:
            require_columns("X", block, self._columns)
        values = self._compute(block) if block.shape[0] else self._empty
        values = values.astype(self._empty.dtype, copy=False)
        if not hasattr(block, "iloc"):
            return values
        import pandas as pd

        if values.ndim == 1:
            return pd.Series(values, block.index, name="prediction")
        return pd.DataFrame(values, block.index, self._column_names(values.shape[1]))

    def _compute(self, block: Data) -> Array:
        return dense(getattr(self._model, self._method)(block))

    def _column_names(self, width: int) -> list[str]:
        """Text, which Parquet needs."""
        names: Any = range(width)
        if self._method == "transform" and hasattr(self._model, "get_feature_names_out"):
            names = self._model.get_feature_names_out()
        elif self._method.endswith("proba"):
            names = self._model.classes_
        return list(map(str, names))


def _apply(block: Data, method: _Method) -> Data:
    return method(block)
