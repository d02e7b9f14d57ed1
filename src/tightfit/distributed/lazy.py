"""`predict` and `transform`: a model's own method, on each block when it is asked for."""

import copy
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.parameters import check_choice
from tightfit.core.types import Array, Data
from tightfit.distributed.blocks import (
    columns_of,
    in_row_blocks,
    is_frame,
    lazy_blocks,
    no_rows,
    require_columns,
)
from tightfit.numerics.row_blocks import dense

_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


def predict(model: Any, X: Data, *, method: str = "predict") -> Data:
    """A fitted model's predictions for a Dask array or frame. Nothing is computed yet.

    `method` may also be "predict_proba", "predict_log_proba" or "decision_function". An array gives
    an array, and a frame gives a series or frame with the same index and partitions.
    """
    return _map(model, check_choice("method", method, _METHODS), X)


def transform(model: Any, X: Data) -> Data:
    """A fitted model's `transform` of a Dask array or frame. Nothing is computed yet."""
    return _map(model, "transform", X)


def _map(model: Any, method: str, X: Data) -> Data:
    X = in_row_blocks(X)
    from dask.delayed import delayed

    check_is_fitted(model)
    if not hasattr(model, method):
        raise TypeError(f"This {type(model).__name__} has no method {method}.")
    try:
        apply = _Method(model, method, _zeros(no_rows(X)))
    except (ValueError, TypeError):
        # Zeros will not do for a pipeline that takes text or logarithms.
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


def _zeros(columns: Data) -> Data:
    row = np.zeros((1, columns.shape[1]))
    return type(columns)(row, columns=columns.columns) if hasattr(columns, "iloc") else row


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
