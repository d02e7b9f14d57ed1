"""What the reducers share: names for their outputs, and matching rows to the training rows."""

from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from tightfit.core.data import canonical
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.definiteness import asymmetry
from tightfit.numerics.distinct_rows import locate_rows
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import RESIDUAL_TOL, Residual, relative_misfit


class Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, CertifiedEstimator):
    """A certified transformer. Subclasses give `_n_features_out`; float32 rows stay float32."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _read(self, X: Data, *, reset: bool, sample_weight: Data = None) -> Matrix:
        """Checked rows, which may be the caller's own. They may be sparse if the tags say so."""
        if sample_weight is not None:
            raise ValueError(f"{type(self).__name__} is fitted without sample_weight.")
        accepted = self.__sklearn_tags__().input_tags.sparse and "csr"
        floats = (np.float64, np.float32)
        return canonical(validate_data(self, X, reset=reset, dtype=floats, accept_sparse=accepted))


def training_order(X: Matrix, training: Matrix) -> Array | None:
    """The order with X[order] equal to `training`, or None if they are not the same rows."""
    if X.shape != training.shape:
        return None
    given, own = locate_rows(X, training), locate_rows(training, training)
    if not np.array_equal(np.sort(given), np.sort(own)) or given.min() < 0:
        return None
    order = np.empty(len(own), np.intp)
    order[np.argsort(own, kind="stable")] = np.argsort(given, kind="stable")
    return order


def other_rows(tol: float | None) -> Certificate:
    """The verdict on a model that holds a place for each training row, given other rows."""
    claim = "these are not the rows that the model was fitted on."
    return Certificate(
        kind="residual",
        status="refuted",
        value=np.inf,
        tol=tol or RESIDUAL_TOL,
        details={"claim": claim},
    )


def must_be_zero(values: Array) -> Residual:
    """The residual of components for which the data has no dimension left."""
    return Residual(relative_misfit(values, 0.0))


def symmetrised(M: Array, what: str) -> Array:
    """A float64 copy of a square matrix, with the rounding between its triangles averaged out."""
    if M.shape[0] != M.shape[1]:
        raise ValueError(f"The {what} must be square; got shape {M.shape}.")
    size, i, j = asymmetry(M)
    if size > 1e-5 * max(M.max(), -M.min()):
        raise ValueError(
            f"The {what} must be symmetric, but entry [{i}, {j}] is {M[i, j]:.6g} and "
            f"entry [{j}, {i}] is {M[j, i]:.6g}."
        )
    return (
        np.add(M, M.T, dtype=np.float64, order="C") / 2
        if size
        else np.array(M, np.float64, order="C")
    )
