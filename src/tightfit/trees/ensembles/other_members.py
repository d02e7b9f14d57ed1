"""Any estimator as a member of an ensemble. It gets the caller's columns as they are."""

import zlib
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import check_array, column_or_1d, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import has_fit_parameter, validate_data

from tightfit.core.data import check_weights, encode_labels
from tightfit.core.fingerprint import row_keys
from tightfit.core.types import Array, Data
from tightfit.proof.estimate import are_counts
from tightfit.trees import columns
from tightfit.trees.cart.base import Rows
from tightfit.trees.ensembles.tree_members import is_everything


def read_table(model: Any, X: Data, *, reset: bool) -> Data:
    """A frame stays a frame, since a member may need its names and types."""
    if not columns.is_frame(X):
        X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    validate_data(model, X, reset=reset, skip_check_array=True)
    return X


def read_examples(model: Any, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> Rows:
    """The table with class codes, or with a column for each target."""
    if y is None:
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is None."
        )
    X, classifying = read_table(model, X, reset=reset), is_classifier(model)
    y = check_array(y, ensure_2d=False, dtype=None if classifying else np.float64, input_name="y")
    if not get_tags(model).target_tags.multi_output:
        y = column_or_1d(y, warn=True)
    if len(y) != X.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows, but y has {len(y)}.")
    weight = check_weights(sample_weight, len(y))
    if reset:
        model.n_outputs_ = y.size // len(y)
    if y.size != len(y) * model.n_outputs_:
        raise ValueError(f"y has shape {y.shape}, but the model has {model.n_outputs_} targets.")
    if not classifying:
        return Rows(X, y.reshape(len(y), -1), weight)
    if reset:
        check_classification_targets(y)
        model.classes_ = np.unique(y[weight > 0])
        model.n_classes_ = len(model.classes_)
    return Rows(X, encode_labels(y, model.classes_, weight), weight)


def table_keys(rows: Rows) -> Array:
    """`row_keys` for a table that may hold text, dates or other objects."""
    X = rows.X
    if columns.is_frame(X) or X.dtype.kind not in "biuf":
        X = np.column_stack([_as_figures(column) for column in columns.columns_of(X)])
    return row_keys(X, rows.y)


def _as_figures(column: Any) -> Array:
    try:
        return columns.as_numbers(column, "")
    except ValueError:
        levels, positions = columns.as_levels(column)
        return np.array([float(zlib.crc32(ascii(level).encode())) for level in levels])[positions]


def take_rows(X: Data, rows: Array) -> Data:
    """These rows, by position."""
    return (X.iloc if hasattr(X, "iloc") else X)[rows]


def take_columns(X: Data, features: Array) -> Data:
    """These columns, by position. A frame cannot repeat a name, so then it becomes an array."""
    if is_everything(features, X.shape[1]):
        return X
    if columns.is_frame(X) and len(np.unique(features)) < len(features):
        X = X.to_numpy()
    return (X.iloc if hasattr(X, "iloc") else X)[:, features]


def takes_weights(estimator: Any) -> bool:
    """Whether its `fit` has a `sample_weight`."""
    return bool(has_fit_parameter(estimator, "sample_weight"))


def train_other(
    template: Any, X: Data, y: Array, weight: Array, features: Array, seed: int
) -> tuple[Any, Array]:
    """A fitted clone, and the columns that it reads.

    It never sees a row of weight zero, which some estimators would still learn from.
    """
    member, chosen, options = clone(template), np.flatnonzero(weight), {}
    seeded = (name for name in member.get_params() if name.split("__")[-1] == "random_state")
    member.set_params(**dict.fromkeys(seeded, seed))
    if takes_weights(member):
        options["sample_weight"] = weight[chosen]
    elif are_counts(weight):
        chosen = chosen.repeat(weight[chosen].astype(np.int64))
    else:
        raise ValueError(
            f"{type(member).__name__} takes no sample_weight, so fractional weights need "
            "bootstrap=True."
        )
    if get_tags(member).input_tags.pairwise:
        if X.shape[0] != X.shape[1] or not is_everything(features, X.shape[1]):
            raise ValueError("A precomputed X must be square, and its columns cannot be sampled.")
        features = chosen
    member.fit(take_columns(take_rows(X, chosen), features), y[chosen], **options)
    return member, features


def class_codes(labels: Array, classes: Array) -> Array:
    """The positions in `classes` of the labels that a member gave."""
    labels = np.ravel(labels)
    return encode_labels(labels, classes, np.ones(len(labels)))


def member_values(member: Any, X: Data, classes: Array | None) -> Array:
    """A row of targets or class probabilities for each row of X. A bare label is one vote."""
    if classes is None:
        return np.asarray(member.predict(X), np.float64).reshape(X.shape[0], -1)
    values = np.zeros((X.shape[0], len(classes)))
    if hasattr(member, "predict_proba"):
        values[:, class_codes(member.classes_, classes)] = member.predict_proba(X)
    else:
        values[np.arange(len(values)), class_codes(member.predict(X), classes)] = 1
    return values
