"""One column of a pandas frame, a Polars frame or an array, read as numbers or as categories."""

from numbers import Real
from typing import Any

import numpy as np

from tightfit.core.types import Array, Data


def is_frame(X: Data) -> bool:
    """Whether X is a pandas or Polars frame."""
    return hasattr(X, "columns") and hasattr(X, "dtypes")


def columns_of(X: Data) -> list[Any]:
    """The columns of a frame or a 2-D array, uncopied."""
    if not is_frame(X):
        return list(X.T)
    return [column for _, column in X.items()] if hasattr(X, "iloc") else list(X.get_columns())


def holds_categories(column: Any) -> bool:
    """Whether a frame's column has a categorical or text type."""
    kind = type(column.dtype).__name__
    if kind in ("Categorical", "Enum", "String", "CategoricalDtype", "StringDtype"):
        return True
    if getattr(column.dtype, "kind", None) not in ("O", "U"):
        return False
    return all(isinstance(value, str) for value in column.dropna()) and bool(column.notna().any())


def fits_float32(column: Any) -> bool:
    """Whether float32 holds every value of the column's type."""
    narrow = ("float32", "float16", "int8", "int16", "uint8", "uint16", "bool", "boolean")
    return str(column.dtype).lower() in narrow


def as_numbers(column: Any, label: str) -> Array:
    """The column as float64, with NaN for its gaps."""
    if _is_polars(column):
        if column.dtype.is_numeric():
            column = column.cast(float)
        column = column.to_numpy()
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


def as_levels(column: Any) -> tuple[list[Any], Array]:
    """The column's distinct values, and each row's position among them. A gap is None."""
    if _is_polars(column) and holds_categories(column):
        column = column.cast(str)
        levels = column.drop_nulls().unique().sort().to_list()
        positions = (column.rank("dense").cast(int) - 1).fill_null(len(levels)).to_numpy()
    elif hasattr(column, "factorize"):
        positions, distinct = column.factorize()
        levels = distinct.tolist()
        positions = np.where(positions < 0, len(levels), positions)
    elif isinstance(column, np.ndarray) and column.dtype != object:
        distinct, positions = np.unique(column, return_inverse=True)
        levels = distinct.tolist()
    else:
        seen: dict[Any, int] = {}
        values = column.to_list() if _is_polars(column) else column
        positions = np.array([seen.setdefault(_plain(value), len(seen)) for value in values])
        levels = list(seen)
    return [*map(_plain, levels), None], positions


def _plain(value: Any) -> Any:
    """A category as text or a number, which a model file can hold."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value).__name__ in ("NAType", "NaTType") or value != value:
        return None
    return value if isinstance(value, str | Real) else str(value)


def _is_polars(column: Any) -> bool:
    return hasattr(column, "null_count")
