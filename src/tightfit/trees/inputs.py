"""Users' tables as the tree engine reads them: floats, with NaN for gaps and codes for categories.

A float array with no categorical column is used as it is. The model keeps `is_categorical_` (None
if no column is) and `categories_` (for each column None, or its categories in the order of codes).
"""

from collections import Counter
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from tightfit.core.data import canonical, check_weights
from tightfit.core.parameters import refuse
from tightfit.core.types import Array, Data, Matrix
from tightfit.trees import columns

# With the code for a gap, a category fits in one byte.
MAX_CATEGORIES = 255


def read_labelled(
    model: Any,
    X: Data,
    y: Data,
    sample_weight: Data,
    *,
    reset: bool,
    numeric: bool,
    multi_output: bool = False,
    allow_inf: bool = False,
) -> tuple[Matrix, Array, Array]:
    """X, y and the weights, for `fit` (`reset=True`) or for `verify`. Do not write to X or y."""
    if y is None:
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is None."
        )
    X = _as_table(model, X, reset)
    y = check_array(y, ensure_2d=False, dtype=np.float64 if numeric else None, input_name="y")
    if not multi_output:
        y = column_or_1d(y, warn=True)
    if len(y) != X.shape[0]:
        raise ValueError(f"X has {X.shape[0]} rows, but y has {len(y)}.")
    weight = check_weights(sample_weight, len(y))
    if reset:
        chosen = _chosen_columns(model, X)
        model.is_categorical_ = chosen if chosen.any() else None
        model.categories_ = [None] * len(chosen)
    return _encoded(model, X, weight if reset else None, allow_inf), y, weight


def read_rows(model: Any, X: Data, *, allow_inf: bool = False) -> Matrix:
    """Rows for a fitted model. A category that it has not seen becomes a gap."""
    check_is_fitted(model)
    return _encoded(model, _as_table(model, X, False), None, allow_inf)


def category_counts(model: Any) -> Array:
    """For each column its number of categories, or −1 if it is numeric."""
    return np.array([-1 if known is None else len(known) for known in model.categories_])


def check_categories(model: Any) -> None:
    """Raise ValueError unless a loaded model's description of its columns fits together."""
    known = getattr(model, "categories_", None)
    if not isinstance(known, list) or len(known) != getattr(model, "n_features_in_", None):
        raise ValueError("categories_ does not have one entry for each column")
    for levels in known:
        if levels is not None and not (
            isinstance(levels, list)
            and len(levels) <= MAX_CATEGORIES
            and all(isinstance(level, str | int | float) for level in levels)
        ):
            raise ValueError("categories_ holds something other than a short list of categories")
    chosen = category_counts(model) >= 0
    expected: Any = chosen if chosen.any() else None
    if not np.array_equal(getattr(model, "is_categorical_", ()), expected):
        raise ValueError("is_categorical_ does not match categories_")


def _as_table(model: Any, X: Data, reset: bool) -> Data:
    """A frame, a 2-D array or a CSR matrix, whose width and column names have been checked."""
    if columns.is_frame(X):
        if 0 in X.shape:
            raise ValueError(f"X has shape {X.shape}; at least one row and column are required.")
    else:
        declared = getattr(model, "categorical_features", None)
        any_categorical = not (declared is None or isinstance(declared, str))
        dtype: Any = (np.float64, np.float32)
        if any_categorical if reset else model.is_categorical_ is not None:
            dtype = object if isinstance(X, list | tuple) else None
        X = check_array(X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False)
    validate_data(model, X, reset=reset, skip_check_array=True)
    return canonical(X)


def _chosen_columns(model: Any, X: Data) -> Array:
    """The mask that `categorical_features` stands for."""
    wanted, width = getattr(model, "categorical_features", "from_dtype"), X.shape[1]
    if isinstance(wanted, str) and wanted == "from_dtype":
        if columns.is_frame(X):
            return np.array([columns.holds_categories(one) for one in columns.columns_of(X)])
        wanted = None
    listed = np.asarray([] if wanted is None else wanted)
    names = list(getattr(model, "feature_names_in_", ()))
    if listed.dtype.kind == "b" and listed.shape == (width,):
        return listed.copy()
    choices = names if listed.dtype.kind in "OU" else list(range(width))
    if listed.ndim != 1 or listed.dtype.kind == "b" or not set(listed.tolist()) <= set(choices):
        allowed = f"'from_dtype', None, or a mask, positions or names of X's {width} columns"
        refuse("categorical_features", allowed, wanted)
    return np.isin(np.arange(width), [choices.index(item) for item in listed.tolist()])


def _encoded(model: Any, X: Data, weight: Array | None, allow_inf: bool) -> Matrix:
    """X as floats. Given the weights, it also learns the categories."""
    if columns.is_frame(X) or model.is_categorical_ is not None:
        if sparse.issparse(X):
            raise ValueError("Sparse X cannot have categorical columns; pass it as a dense array.")
        X = _by_columns(model, X, weight)
    elif X.dtype not in (np.float64, np.float32):
        X = X.astype(np.float64)
    if not allow_inf:
        assert_all_finite(X, allow_nan=True, input_name="X")
    return X


def _by_columns(model: Any, X: Data, weight: Array | None) -> Array:
    parts = columns.columns_of(X)
    chosen = np.zeros(len(parts), bool) if model.is_categorical_ is None else model.is_categorical_
    narrow = all(chosen[j] or columns.fits_float32(part) for j, part in enumerate(parts))
    table = np.empty(X.shape, np.float32 if narrow else np.float64, order="F")
    for j, part in enumerate(parts):
        label = repr(getattr(part, "name", j))
        if not chosen[j]:
            table[:, j] = columns.as_numbers(part, label)
            continue
        levels, positions = columns.as_levels(part)
        if weight is not None:
            model.categories_[j] = _commonest(levels, np.bincount(positions, weight, len(levels)))
        table[:, j] = _codes(levels, model.categories_[j], label)[positions]
    return table


def _commonest(levels: list[Any], totals: Array) -> list[Any]:
    """The categories that get a code, in sorted order."""
    weight_of: Counter[Any] = Counter()
    for level, total in zip(levels, totals.tolist(), strict=True):
        if level is not None and total > 0:
            weight_of[level] += total
    ordered = sorted(weight_of, key=lambda level: (isinstance(level, str), level))
    kept = set(sorted(ordered, key=lambda level: -weight_of[level])[:MAX_CATEGORIES])
    return [level for level in ordered if level in kept]


def _codes(levels: list[Any], known: list[Any], label: str) -> Array:
    is_text = {isinstance(level, str) for level in levels if level is not None}
    if known and is_text and not is_text & {isinstance(level, str) for level in known}:
        now, then = ("text", "numbers") if True in is_text else ("numbers", "text")
        raise ValueError(f"Column {label} holds {now}, but its categories in training were {then}.")
    code_of = {level: code for code, level in enumerate(known)}
    return np.array([code_of.get(level, np.nan) for level in levels])
