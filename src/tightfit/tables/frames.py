"""Whatever table a user passes in Python, as named columns, and finding a column by name."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from scipy import sparse

from tightfit.core.types import Data
from tightfit.tables.text import fold
from tightfit.tables.wording import first_few, quoted

# Each column is a Polars or pandas Series, or an array.
Table: TypeAlias = dict[str, Any]


def as_table(X: Data) -> Table:
    """A Polars, pandas or Arrow table, or a 2-D array, whose columns become x0, x1 and so on."""
    if isinstance(X, pl.DataFrame):
        return named_columns(X.columns, X)
    if hasattr(X, "column_names"):
        return named_columns(X.column_names, map(np.asarray, X.columns))
    if hasattr(X, "iloc") and X.ndim == 2:
        return named_columns(X.columns, (column for _, column in X.items()))
    array = X if isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
    if array.ndim != 2:
        found = "sparse input" if sparse.issparse(X) else f"{array.ndim} dimensions"
        raise ValueError(f"X must be a data frame or a dense 2-D array; got {found}.")
    return {f"x{i}": column for i, column in enumerate(array.T)}


def is_plain(column: pl.Series) -> bool:
    """Whether each cell holds one number, moment or piece of text."""
    return not (column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary))


def plain_column(name: str, cells: Any, *, as_spelled: bool = False) -> pl.Series:
    """A column of numbers, moments or text. A duration is a number of seconds.

    `as_spelled` keeps the moments and objects of NumPy and pandas as those libraries print them.
    """
    column = cells if isinstance(cells, pl.Series) else _converted(cells, as_spelled)
    if not is_plain(column):
        raise ValueError(f"The column {quoted(name)} holds {column.dtype}, not plain values.")
    if column.dtype == pl.Duration:
        column = pl.Series(column.to_numpy() / np.timedelta64(1, "s"))
    typed = column.dtype.is_numeric() or column.dtype.is_temporal()
    return (column if typed else column.cast(pl.String)).alias(name)


def named_columns(labels: Iterable[Any], columns: Iterable[Any]) -> Table:
    """The columns under these labels, of which no two may be the same."""
    names = [literal_name(str(label)) for label in labels]
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"The table has {count} columns called {quoted(name)}.")
    return dict(zip(names, columns, strict=True))


def _converted(cells: Any, as_spelled: bool) -> pl.Series:
    # Polars' own conversion needs PyArrow for pandas' text columns.
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iuf":
        return pl.Series(getattr(cells, "values", cells))
    if cells.dtype.kind in "Mm" and not as_spelled:
        return pl.Series(np.asarray(cells, f"{cells.dtype.kind}8[us]"))
    if hasattr(cells, "isna"):
        # Beside a missing value, whole numbers among categories would become floats.
        cells = cells.astype(object) if hasattr(cells.dtype, "categories") else cells
        cells = cells.array.to_numpy(object, na_value=None)
    if not as_spelled and set(map(type, cells)) <= {int, float, type(None)}:
        return pl.Series(cells.astype(float))
    return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)


def literal_name(name: str) -> str:
    """Polars takes the names * and ^...$ for patterns, so those get a space at the end."""
    return f"{name} " if name == "*" or (name.startswith("^") and name.endswith("$")) else name


def match_name(wanted: str, names: Collection[str]) -> str | None:
    """The column called `wanted`, or else the only one that differs in case or spacing alone."""
    if wanted in names:
        return wanted
    alike = [name for name in names if _name_key(name) == _name_key(wanted)]
    return alike[0] if len(alike) == 1 else None


def find_column(wanted: str, names: Collection[str]) -> str:
    """As `match_name`, but a column that is not there is an error."""
    if (found := match_name(wanted, names)) is None:
        raise ValueError(
            f"The table has no column {quoted(wanted)}. Its columns are {first_few(names, 25)}."
        )
    return found


def free_name(name: str, taken: Collection[str]) -> str:
    """The heading for one of the user's columns, beside columns of tightfit's own."""
    return free_name(f"{name} (table)", taken) if name in taken else name


def _name_key(name: str) -> str:
    return fold(name.removeprefix("# ").replace("_", " ")).casefold()
