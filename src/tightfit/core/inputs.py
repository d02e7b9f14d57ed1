"""Checks of the data that users pass, shared by every estimator."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tightfit.core.types import Array, Data, Matrix

_FLOATS = (np.float64, np.float32)


def check_rows(model: Any, X: Data, *, accept_sparse: bool = True) -> Matrix:
    """Rows for a fitted model, as float64 or float32, dense or CSR."""
    check_is_fitted(model)
    X = validate_data(model, X, reset=False, dtype=_FLOATS, accept_sparse=accept_sparse and "csr")
    return canonical(X)


def check_training_data(
    model: Any,
    X: Data,
    y: Data,
    sample_weight: Data,
    *,
    reset: bool,
    accept_sparse: bool = True,
    **options: Any,
) -> tuple[Matrix, Array, Array]:
    """X, y and the weights, for `fit` (`reset=True`) or for `verify`.

    X and y may be the caller's own arrays, so they must not be written to. `options` go to
    scikit-learn's `check_X_y`.
    """
    X, y = validate_data(
        model, X, y, reset=reset, dtype=_FLOATS, accept_sparse=accept_sparse and "csr", **options
    )
    return canonical(X), y, check_weights(sample_weight, X.shape[0])


def canonical(X: Matrix) -> Matrix:
    """Sparse X as a CSR array with sorted indices and no repeats. Dense X is left as it is."""
    if not sparse.issparse(X):
        return X
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def check_weights(sample_weight: Data, n_rows: int) -> Array:
    """A fresh float64 array with one non-negative weight per row."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight: Array = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight"
    )
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but there are {n_rows} rows.")
    if weight.min() < 0:
        raise ValueError(
            f"Negative values in sample_weight are not allowed; row {weight.argmin()} has "
            f"{weight.min():g}."
        )
    if not weight.any():
        raise ValueError("Every sample_weight is zero, which leaves no rows.")
    return weight


def find_classes(y: Array, weight: Array) -> Array:
    """The sorted labels of the rows that count: a weight of zero makes a row absent."""
    check_classification_targets(y)
    classes: Array = np.unique(y[weight > 0])
    if len(classes) < 2:
        rows = "y has" if weight.all() else "The rows with a weight above zero have"
        raise ValueError(
            f"{rows} only one class ({classes.tolist()[0]!r}); a classifier needs at least two."
        )
    return classes


def encode_labels(y: Array, classes: Array, weight: Array) -> Array:
    """Each row's position in `classes`. An absent row may have any label, and then gets 0."""
    labels, inverse = np.unique(y, return_inverse=True)
    position = {label: code for code, label in enumerate(classes.tolist())}
    codes: Array = np.array([position.get(label, -1) for label in labels.tolist()])[inverse]
    unknown = np.flatnonzero((codes < 0) & (weight > 0))
    if len(unknown):
        raise ValueError(
            f"y has the label {y[unknown[:1]].tolist()[0]!r}, which the model was not fitted on; "
            f"its classes are {classes.tolist()}."
        )
    return np.maximum(codes, 0)


def class_multipliers(class_weight: Any, classes: Array, codes: Array, weight: Array) -> Array:
    """The factor that `class_weight` (None, "balanced" or a dict) gives each class."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weight, len(classes))
        share = totals.sum() / np.count_nonzero(totals)
        return np.asarray(share / np.where(totals > 0, totals, share))
    if isinstance(class_weight, dict) and class_weight.keys() <= set(classes.tolist()):
        # scikit-learn would look the label "1" up as the number 1.
        factors = np.array([class_weight.get(label, 1) for label in classes.tolist()], dtype=float)
    else:
        factors = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(factors).all() and factors.min() >= 0):
        raise ValueError(f"class_weight must be finite and not negative; got {class_weight!r}.")
    return factors
