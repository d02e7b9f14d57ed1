"""`read_table`: a file as a Polars frame."""

import os

import numpy as np
import polars as pl

from tightfit.core.estimator import warn
from tightfit.tables import dates
from tightfit.tables.formats.files import read_cells
from tightfit.tables.formats.typed import LARGEST_EXACT_INTEGER
from tightfit.tables.reading import Conventions, Markers, Values
from tightfit.tables.text import Text


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
    sheet: str | int | None = None,
    date_order: str | None = None,
    missing: Markers = None,
) -> pl.DataFrame:
    """Read delimited text, a workbook, Parquet or LIBSVM by the same rules as the command line.

    Messages name the command line's options: `--header-line 3` is `header_line=3` here.

    Parameters
    ----------
    path : str or path
    encoding : str
        Never guessed. A byte-order mark is allowed.
    separator : str, optional
        One character, "tab" or "space". By default it is found from the first rows.
    decimal : "." or ",", optional
        Needed only where the file does not show whether 1,234 is above one thousand.
    header_line : int, optional
        The line that holds the column names, counted from 1. By default, the first below any
        titles.
    sheet : str or int, optional
        A workbook's sheet, by name or counted from 1. By default, the first that holds a table.
    date_order : "dmy", "mdy" or "ymd", optional
        Needed only where the file does not show whether 01/02/2024 is in January.
    missing : value or list of values, optional
        More values that mean "missing", such as -200 or "unknown", in any column.

    Returns
    -------
    polars.DataFrame
        Int64, Float64, Date, Datetime, Time and String columns, with null for missing values.

    Raises
    ------
    ValueError
        If the file is empty, ragged or ambiguous. The message names the place and the fix.

    Warns
    -----
    UserWarning
        If stray words among numbers or dates became null, or something that could be data was
        skipped, such as a row of totals or another sheet.
    """
    cells = read_cells(path, encoding, separator, decimal, header_line, sheet, date_order, missing)
    conventions = Conventions((cells.hints.column(c.name, c) for c in cells.frame), cells.hints)
    columns, notes = {}, list(cells.losses)
    for name in cells.frame.columns:
        values, _, strays = conventions.read(name)
        columns[name] = _narrowest(values)
        notes += strays
    for note in notes:
        warn(note)
    return pl.DataFrame(columns)


def _narrowest(values: Values) -> pl.Series:
    if isinstance(values, Text):
        return pl.Series([None, *values.spellings], dtype=pl.String)[values.codes + 1]
    if values.dtype.kind == "M":
        return dates.narrowest(values)
    # NaN passes, as no comparison holds of it.
    whole = not ((values > np.floor(values)) | (abs(values) > LARGEST_EXACT_INTEGER)).any()
    return pl.Series(values, nan_to_null=True).cast(pl.Int64 if whole else pl.Float64)
