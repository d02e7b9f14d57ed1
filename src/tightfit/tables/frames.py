"""Whatever table a user passes in Python, as Polars columns of numbers or of tidy text."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from tightfit.core.types import Data
from tightfit.tables.text import literal_name, tidy
from tightfit.tables.wording import quoted


def as_frame(X: Data) -> pl.DataFrame:
    """A Polars or pandas frame, or a 2-D array, whose columns are then called x0, x1 and so on."""
    if isinstance(X, pl.DataFrame):
        return pl.DataFrame([column.alias(literal_name(column.name)) for column in X])
    if hasattr(X, "iloc") and X.ndim == 2:
        names = [literal_name(str(name)) for name in X.columns]
        for name, count in Counter(names).items():
            if count > 1:
                raise ValueError(f"The table has {count} columns called {quoted(name)}.")
        return pl.DataFrame([_from_pandas(name, X.iloc[:, i]) for i, name in enumerate(names)])
    array = X if isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
    if array.ndim != 2:
        found = "sparse input" if sparse.issparse(X) else f"{array.ndim} dimensions"
        raise ValueError(f"X must be a data frame or a dense 2-D array; got {found}.")
    return pl.DataFrame([_from_array(f"x{i}", column) for i, column in enumerate(array.T)])


def has_names(X: Data) -> bool:
    """Whether the columns of X are known by name, and not by position."""
    return hasattr(X, "columns")


def is_plain(column: pl.Series) -> bool:
    """Whether each cell holds one number or one piece of text."""
    return not (column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary))


def plain_column(column: pl.Series) -> pl.Series:
    """A column of numbers as it is, with null for NaN; any other as tidy text."""
    if not is_plain(column):
        raise ValueError(
            f"The column {quoted(column.name)} holds {column.dtype}, not plain values."
        )
    if column.dtype == pl.Duration:
        return column.dt.total_seconds(fractional=True)
    if column.dtype.is_float():
        return column.fill_nan(None)
    return column if column.dtype.is_numeric() else tidy(column)


def _from_pandas(name: str, column: Any) -> pl.Series:
    # Polars' own conversion needs PyArrow for pandas' text columns.
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return _from_array(name, column.to_numpy())
    return _from_array(name, column.astype(object).where(column.notna(), None).to_numpy())


def _from_array(name: str, values: Any) -> pl.Series:
    if values.dtype.kind in "iuf":
        return pl.Series(name, values)
    return pl.Series(name, [None if v is None else str(v) for v in values], dtype=pl.String)
