"""`read_table`: a file as a Polars frame."""

import os

import polars as pl

from tightfit.core.estimator import warn
from tightfit.tables import dates
from tightfit.tables.formats.files import read_cells
from tightfit.tables.meanings import Hints, Meanings
from tightfit.tables.missing import Markers, blank, check_markers
from tightfit.tables.numbers import table_mark

_LARGEST_EXACT_INTEGER = 2**53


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
    hints = Hints(decimal, date_order, check_markers(missing))
    cells = read_cells(
        path, encoding=encoding, separator=separator, header_line=header_line, sheet=sheet
    )
    mark = table_mark(cells.frame) if hints.missing else None
    texts = [blank(column, hints.missing, decimal, mark) for column in cells.frame]
    meanings = Meanings(texts, hints, mark)
    read = [meanings.read(column) for column in texts]
    for note in (*cells.losses, *(note for _, _, notes in read for note in notes)):
        warn(note)
    return pl.DataFrame([_narrowest(values) for values, _, _ in read])


def _narrowest(values: pl.Series) -> pl.Series:
    if values.dtype == pl.String:
        return values
    if values.dtype == pl.Datetime:
        return dates.narrowest(values)
    whole = (values == values.round()) & (values.abs() <= _LARGEST_EXACT_INTEGER)
    return values.cast(pl.Int64) if whole.all() else values
