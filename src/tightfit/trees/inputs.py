"""Frames and categories as the growers read them: floats, with NaN where a value is missing."""

import zlib
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite

from tightfit.core.compile import jit
from tightfit.core.parameters import refuse
from tightfit.core.types import Array, Data, Matrix

# Past this many categories, float32 cannot tell their codes apart.
_FLOAT32_CODES = 2**24
_CHEAP_COPY = 1 << 16


def categorical_mask(wanted: Any, X: Data, names: list[str]) -> Array | None:
    """The mask that `categorical_features` stands for. It may be None if it has no column."""
    width, by_type = X.shape[1], isinstance(wanted, str) and wanted == "from_dtype"
    if by_type and is_frame(X):
        return np.array([_holds_categories(one) for one in columns_of(X)])
    if by_type or wanted is None:
        return None
    listed = np.asarray(wanted)
    if listed.dtype.kind == "b" and listed.shape == (width,):
        return listed.copy()
    choices = names if listed.dtype.kind in "OU" else list(range(width))
    if listed.ndim != 1 or listed.dtype.kind == "b" or not set(listed.tolist()) <= set(choices):
        allowed = f"'from_dtype', None, or a mask, positions or names of X's {width} columns"
        refuse("categorical_features", allowed, wanted)
    return np.isin(np.arange(width), [choices.index(item) for item in listed.tolist()])


def encode(X: Data, categories: list[Any], weight: Array | None = None) -> Matrix:
    """X as floats, with a category as its place in `categories`, or NaN if it is not there.

    That has a list for each categorical column, and else None. Given the rows' weights, the lists
    are first filled from the rows that count.
    """
    if sparse.issparse(X):
        raise ValueError("Sparse X cannot have categorical columns; pass it as a dense array.")
    columns = list(zip(columns_of(X), categories, strict=True))
    narrow = all(
        _fits_float32(column) if known is None else max(len(known), len(X)) <= _FLOAT32_CODES
        for column, known in columns
    )
    table = np.empty(X.shape, np.float32 if narrow else np.float64, order="F")
    for j, (column, known) in enumerate(columns):
        label = repr(getattr(column, "name", j))
        if known is None:
            table[:, j] = _as_numbers(column, label)
            continue
        levels, positions = _as_levels(column)
        if weight is not None:
            seen = {levels[k] for k in np.flatnonzero(np.bincount(positions, weight))} - {None}
            known[:] = sorted(seen, key=lambda level: (isinstance(level, str), level))
        table[:, j] = _codes(levels, known, label)[positions]
    return table


def refuse_infinity(values: Array) -> None:
    """Raise scikit-learn's error. Its own check would take longer than a tree's predictions."""
    if values.flags.forc or values.size <= _CHEAP_COPY:
        flat = values.ravel("K").view()
        flat.flags.writeable = False
        if not _has_infinity(flat):
            return
    assert_all_finite(values, allow_nan=True, input_name="X")


@jit(allocates=False)
def _has_infinity(values: Array) -> bool:
    count = 0
    for i in range(len(values)):
        count += abs(values[i]) == np.inf
    return count > 0


def as_hashable_numbers(column: Any) -> Array:
    """A column of numbers, text, dates or other objects, as numbers that tell its values apart."""
    try:
        return _as_numbers(column, "")
    except ValueError:
        levels, positions = _as_levels(column)
        return np.array([float(zlib.crc32(ascii(level).encode())) for level in levels])[positions]


def is_frame(X: Data) -> bool:
    """Whether X is a pandas or Polars frame."""
    return hasattr(X, "columns") and hasattr(X, "dtypes")


def is_numeric_frame(X: Data) -> bool:
    """Whether a frame is pandas', and all its columns are NumPy's numbers."""
    kinds = set(X.dtypes.tolist()) if hasattr(X, "iloc") else {None}
    return all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in kinds)


def columns_of(X: Data) -> list[Any]:
    """The columns of a frame or a 2-D array, uncopied."""
    if not is_frame(X):
        return list(X.T)
    return [column for _, column in X.items()] if hasattr(X, "iloc") else list(X.get_columns())


def _holds_categories(column: Any) -> bool:
    """Whether a frame's column has a categorical or text type."""
    kind = type(column.dtype).__name__
    if kind in ("Categorical", "Enum", "String", "CategoricalDtype", "StringDtype"):
        return True
    if getattr(column.dtype, "kind", None) not in ("O", "U"):
        return False
    return all(isinstance(value, str) for value in column.dropna()) and bool(column.notna().any())


def _fits_float32(column: Any) -> bool:
    """Whether float32 holds every value of the column's type."""
    narrow = ("float32", "float16", "int8", "int16", "uint8", "uint16", "bool", "boolean")
    return str(column.dtype).lower() in narrow


def _as_numbers(column: Any, label: str) -> Array:
    """The column as float64, with NaN where it is missing."""
    if hasattr(type(column), "cast"):
        column = (column.cast(float) if column.dtype.is_numeric() else column).to_numpy()
    try:
        if column.dtype.kind in "mMc":
            raise TypeError(f"its type is {column.dtype}")
        if isinstance(column, np.ndarray):
            return column.astype(np.float64, copy=False)
        return np.asarray(column.to_numpy(np.float64, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {label} is not categorical, and cannot be read as numbers ({error}). "
            "Convert it, or name it in categorical_features when fitting."
        ) from None


def _as_levels(column: Any) -> tuple[list[Any], Array]:
    """The column's distinct values, and each row's position among them. None is missing."""
    # Polars' own sorting and ranking would hang in a forked process.
    if type(column.dtype).__name__ == "Enum":
        levels, physical = column.dtype.categories.to_list(), column.to_physical().to_numpy()
        positions = np.nan_to_num(physical, nan=len(levels)).astype(np.intp)
    elif hasattr(column, "factorize"):
        positions, distinct = column.factorize()
        levels = distinct.tolist()
        positions = np.where(positions < 0, len(levels), positions)
    elif isinstance(column, np.ndarray) and column.dtype != object:
        distinct, positions = np.unique(column, return_inverse=True)
        levels = distinct.tolist()
    else:
        seen: dict[Any, int] = {}
        values = map(_plain, column) if isinstance(column, np.ndarray) else column.to_list()
        positions = np.array([seen.setdefault(value, len(seen)) for value in values])
        levels = list(seen)
    return [*map(_plain, levels), None], positions


def _plain(value: Any) -> Any:
    """A category as text or a number, which a model file can hold."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value).__name__ in ("NAType", "NaTType") or value != value:
        return None
    return value if isinstance(value, str | Real) else str(value)


def _codes(levels: list[Any], known: list[Any], label: str) -> Array:
    is_text = {isinstance(level, str) for level in levels if level is not None}
    if known and is_text and not is_text & {isinstance(level, str) for level in known}:
        now, then = ("text", "numbers") if True in is_text else ("numbers", "text")
        raise ValueError(f"Column {label} holds {now}, but its categories in training were {then}.")
    code_of = {level: code for code, level in enumerate(known)}
    return np.array([code_of.get(level, np.nan) for level in levels])
