"""What linear estimators share: scores, and the shapes of their parameters."""

from typing import Any

import numpy as np

from tightfit.core.data import check_rows
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.numerics.row_blocks import RowBlocks, dense


class LinearModel(CertifiedEstimator):
    """A model whose scores are X·coef_ᵀ + intercept_."""

    coef_: Array
    intercept_: Any
    n_jobs: int | None

    def _scores(self, X: Data) -> Array:
        X = check_rows(self, X)
        coef = np.asarray(dense(self.coef_), dtype=np.float64).T
        with thread_pool(self.n_jobs) as workers:
            products = RowBlocks(X, workers).stack(lambda rows: X[rows] @ coef)
        return np.asarray(products + self.intercept_)

    def _parameters(self, n_outputs: int) -> tuple[Array, Array]:
        """`coef_` and `intercept_` as they are now, with a row and an entry for each output."""
        coef = np.atleast_2d(np.asarray(dense(self.coef_), dtype=np.float64))
        intercept = np.asarray(self.intercept_, dtype=np.float64).ravel()
        if coef.shape != (n_outputs, self.n_features_in_) or len(intercept) not in (1, n_outputs):
            raise ValueError(
                f"coef_ has shape {coef.shape} and intercept_ has {len(intercept)} values, but the "
                f"data needs {n_outputs} outputs of {self.n_features_in_} columns each."
            )
        return coef, np.broadcast_to(intercept, n_outputs).copy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
